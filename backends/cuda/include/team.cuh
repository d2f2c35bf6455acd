// What the threads of a block, or the lanes of a warp, do together.
// Every thread of a team must reach each call that shuffles or waits.

constexpr int THREADS = 256, WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(unroll times)
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// The optimiser cannot see through it. Otherwise it would compute what every routine of a class
// derives from the thread's number once, before the loop over work items, and run out of registers.
DEVICE u32 thread_number() {
#ifdef EMULATED
    return threadIdx.x;
#else
    u32 number;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
    __builtin_assume(number < THREADS);
    return number;
#endif
}

// Adjacent elements, which move in as few instructions as their alignment allows.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

GENERIC T* array(char* memory) { return reinterpret_cast<T*>(memory); }

// These move the first `count` elements, if those are fewer than N.
template <int N, class T> DEVICE Pack<T, N> load(const T* from, i64 count) {
    if (count >= N && u64(from) % alignof(Pack<T, N>) == 0) return *reinterpret_cast<const Pack<T, N>*>(from);
    Pack<T, N> pack;
    UNROLLED(e, N) pack.at[e] = e < count ? from[e] : T();
    return pack;
}

template <int N, class T> DEVICE void store(T* to, const Pack<T, N>& pack, i64 count) {
    if (count >= N && u64(to) % alignof(Pack<T, N>) == 0) *reinterpret_cast<Pack<T, N>*>(to) = pack;
    else UNROLLED(e, N) if (e < count) to[e] = pack.at[e];
}

GENERIC T from_lane(T x, int lane) {
    return from_bits<T>(__shfl_sync(ALL_LANES, Word<T>(reinterpret<Bits<T>>(x)), lane));
}

// The least power of two that is at least `count`, or else `most`, which is one.
DEVICE int power_of_two(i64 count, int most) {
    return count >= most ? most : count <= 1 ? 1 : 1 << (32 - __clz(int(count) - 1));
}

// The threads that share one of `rows` contiguous rows. Past a warp, only those that would idle.
DEVICE int row_lanes(i64 rows, i64 length, int team) {
    return power_of_two(length, Max(WARP, team / power_of_two(rows, team)));
}

// Folds x over `lanes` threads that are `stride` apart, both powers of two. The first has the total.
template <class T, class Fold> DEVICE T fold_lanes(T x, int stride, int lanes, char* workspace, Fold fold) {
    const int thread = thread_number(), span = stride * lanes;
    for (int apart = stride; apart < span && apart < WARP; apart *= 2)
        x = fold(x, from_lane(x, (thread ^ apart) % WARP));
    if (span > WARP && lanes > 1) {
        T* parts = array<T>(workspace);
        parts[thread] = x;
        __syncthreads();
        const int step = Max(stride, WARP);
        if (thread % span < stride)
            for (int apart = step; apart < span; apart += step) x = fold(x, parts[thread + apart]);
        __syncthreads();
    }
    return x;
}

// Among `lanes` adjacent threads: `carry` folded with the x of those before this one.
// All of their x are then folded into `carry`.
template <class T, class Fold> DEVICE T scan_lanes(T x, T& carry, int lanes, char* workspace, Fold fold) {
    const int thread = thread_number(), lane = thread % WARP, width = Min(lanes, WARP), own = lane % width;
    T before = carry;
    if (lanes == 1) {
        carry = fold(carry, x);
        return before;
    }
    for (int apart = 1; apart < width; apart *= 2) {
        const T earlier = from_lane(x, (lane - apart) & (WARP - 1));
        if (own >= apart) x = fold(earlier, x);
    }
    const T previous = from_lane(x, (lane - 1) & (WARP - 1));
    if (lanes > WARP) {
        T* totals = array<T>(workspace);
        if (lane == WARP - 1) totals[thread / WARP] = x;
        __syncthreads();
        const int first = thread / lanes * lanes / WARP;
        for (int warp = first; warp < first + lanes / WARP; ++warp) {
            if (warp == thread / WARP) before = carry;
            carry = fold(carry, totals[warp]);
        }
        __syncthreads();
    } else {
        carry = fold(carry, from_lane(x, lane - own + width - 1));
    }
    return own ? fold(before, previous) : before;
}

// The same with no regrouping: the lanes only fetch together, and each folds all that they fetched.
template <class T, class Fold> DEVICE T scan_in_order(T x, T& carry, int lanes, char* workspace, Fold fold) {
    const int thread = thread_number(), first = thread / lanes * lanes;
    T before = carry, *terms = array<T>(workspace);
    if (lanes > WARP) {
        terms[thread] = x;
        __syncthreads();
    }
    for (int other = first; other < first + lanes; ++other) {
        if (other == thread) before = carry;
        carry = fold(carry, lanes > WARP ? terms[other] : lanes > 1 ? from_lane(x, other % WARP) : x);
    }
    if (lanes > WARP) __syncthreads();
    return before;
}

// The sum over a warp or a block, which all its threads get.
template <int TEAM> DEVICE i64 team_sum(i64 x, char* workspace) {
    i64 total = 0;
    scan_lanes(x, total, TEAM, workspace, [](i64 a, i64 b) { return a + b; });
    return total;
}

// `seen` plus the flags of the team's earlier threads. All their flags are then added to `seen`.
template <int TEAM> DEVICE i64 rank_in_team(bool flag, i64& seen, char* workspace) {
    const u32 flags = __ballot_sync(ALL_LANES, flag);
    i64 rank = __popc(flags & ((1u << thread_number() % WARP) - 1));
    if constexpr (TEAM == WARP) {
        rank += seen;
        seen += __popc(flags);
    } else {
        int* counts = array<int>(workspace);
        if (thread_number() % WARP == 0) counts[thread_number() / WARP] = __popc(flags);
        __syncthreads();
        UNROLLED(warp, TEAM / WARP) {
            if (warp == thread_number() / WARP) rank += seen;
            seen += counts[warp];
        }
        __syncthreads();
    }
    return rank;
}

// The last row from `first` to `last` whose offset plus its number is at most `point`.
DEVICE i64 row_at(const i64* offsets, i64 first, i64 last, i64 point) {
    while (first < last) {
        const i64 middle = last - (last - first) / 2;
        if (offsets[middle] + middle <= point) first = middle;
        else last = middle - 1;
    }
    return first;
}

// The same among all rows, by a warp: each round reads 32 offsets at once.
DEVICE i64 row_at_together(const i64* offsets, i64 rows, i64 point) {
    i64 first = 0;
    while (rows > 1) {
        const i64 step = (rows + WARP - 1) / WARP, ahead = thread_number() % WARP * step;
        const bool is_reached = ahead < rows && offsets[first + ahead] + first + ahead <= point;
        const i64 skipped = (__popc(__ballot_sync(ALL_LANES, is_reached)) - 1) * step;
        first += skipped;
        rows = Min(step, rows - skipped);
    }
    return first;
}

// Folds x into `*to`, unless that is null, in the order of `lanes` threads that are `stride` apart.
// The first of those that have one address does it for them all.
template <class T, class Fold> DEVICE void update_in_order(T* to, T x, int stride, int lanes, char* workspace, Fold fold) {
    const int thread = thread_number();
    T** places = array<T*>(workspace);
    T* values = array<T>(workspace + THREADS * sizeof(T*));
    if (lanes > 1) {
        places[thread] = to;
        values[thread] = x;
        __syncthreads();
        for (int other = thread - stride; to && other >= 0; other -= stride)
            if (places[other] == to) to = nullptr;
    }
    if (to) {
        T total = fold(*to, x);
        for (int other = thread + stride; other < stride * lanes; other += stride)
            if (places[other] == to) total = fold(total, values[other]);
        *to = total;
    }
    if (lanes > 1) __syncthreads();
}

// A bitonic sort of the least `count` keys of each line, by a team. Once its runs have that many,
// a merge keeps only the lower half. Every comparison puts the lesser key first, so those with a key
// past the end can be left out. The second word of a pair lies `stride` after the first.
template <int TEAM, bool PAIRS, class T>
DEVICE void sort_lines(T* keys, i64 lines, i64 stride, i64 pitch, i64 length, i64 count) {
    int bits = 0, kept = 0;
    while (i64(1) << bits < length) ++bits;
    while (i64(1) << kept < count) ++kept;
    for (int level = 0; level < bits; ++level)
        for (int run = Min(level, kept), bit = run; bit >= 0; --bit) {
            // Each merge has 2^width comparisons in this step, and each line 2^all.
            const int width = run - (bit < run && level >= kept), all = bits - 1 - level + width;
            const i64 apart = i64(1) << bit, flip = bit == run ? (i64(1) << level) + apart - 1 : apart;
            for (i64 pair = thread_number() % TEAM; pair < lines << all; pair += TEAM) {
                const i64 line = pair >> all, merge = (pair - (line << all)) >> width;
                const i64 own = pair & ((i64(1) << width) - 1);
                const i64 low = (merge << (level + 1)) + own + (own & -apart), high = low ^ flip;
                if (high >= length) continue;
                T *a = keys + line * pitch + low, *b = keys + line * pitch + high;
                if (*a > *b || (PAIRS && *a == *b && a[stride] > b[stride]))
                    UNROLLED(word, 1 + PAIRS) {
                        const T first = a[word * stride];
                        a[word * stride] = b[word * stride];
                        b[word * stride] = first;
                    }
            }
            if constexpr (TEAM == WARP) __syncwarp();
            else __syncthreads();
        }
}

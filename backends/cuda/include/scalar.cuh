// The elementwise functions, under the graph's names. NVRTC has no standard headers.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// The 16-bit floats are only stored and cast.
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

#define METHOD __device__ __forceinline__
#define DEVICE static METHOD
#define GENERIC template <class T> DEVICE
#ifndef MATH
#define MATH(name) name
#endif

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Bits; typedef u32 Word; };
template <> struct Unsigned<2> { typedef u16 Bits; typedef u32 Word; };
template <> struct Unsigned<4> { typedef u32 Bits; typedef u32 Word; };
template <> struct Unsigned<8> { typedef u64 Bits; typedef u64 Word; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Bits;
// Integers are computed in an unsigned type that C++ does not promote, so they wrap.
template <class T> using Word = typename Unsigned<sizeof(T)>::Word;

template <class T> constexpr bool FLOAT = false;
template <> constexpr bool FLOAT<f32> = true;
template <> constexpr bool FLOAT<f64> = true;
template <class T> constexpr bool HALF = false;
template <> constexpr bool HALF<f16> = true;
template <> constexpr bool HALF<bf16> = true;
template <class T> constexpr bool BOOL = false;
template <> constexpr bool BOOL<bool> = true;
template <class T> constexpr bool SIGNED = T(-1) < T(0);

template <class To, class From> DEVICE To reinterpret(From a) {
    To result;
    MATH(memcpy)(&result, &a, sizeof(To));
    return result;
}

GENERIC T from_bits(u64 bits) {
    if constexpr (BOOL<T>) return bits & 1;
    else return reinterpret<T>(Bits<T>(bits));
}

#define UNARY(Name, name)                          \
    DEVICE f32 Name(f32 a) { return MATH(name##f)(a); } \
    DEVICE f64 Name(f64 a) { return MATH(name)(a); }
#define BINARY(Name, name)                                   \
    DEVICE f32 Name(f32 a, f32 b) { return MATH(name##f)(a, b); } \
    DEVICE f64 Name(f64 a, f64 b) { return MATH(name)(a, b); }
UNARY(Abs, fabs) UNARY(Floor, floor) UNARY(Ceil, ceil) UNARY(Trunc, trunc) UNARY(Round, rint)
UNARY(Sqrt, sqrt) UNARY(Exp, exp) UNARY(Expm1, expm1) UNARY(Log, log) UNARY(Log1p, log1p)
UNARY(Erf, erf) UNARY(Tanh, tanh) UNARY(Sinh, sinh) UNARY(Cosh, cosh) UNARY(Sin, sin)
UNARY(Cos, cos) UNARY(Tan, tan) UNARY(Asin, asin) UNARY(Acos, acos) UNARY(Atan, atan)
BINARY(Pow, pow) BINARY(Atan2, atan2) BINARY(Fmod, fmod) BINARY(with_sign, copysign)

#define WRAPPING(Name, op)                      \
    GENERIC T Name(T a, T b) {                  \
        if constexpr (FLOAT<T>) return a op b;  \
        else return T(Word<T>(a) op Word<T>(b)); \
    }
WRAPPING(Add, +) WRAPPING(Sub, -) WRAPPING(Mul, *)

#define OPERATOR(Result, Name, op) GENERIC Result Name(T a, T b) { return Result(a op b); }
OPERATOR(bool, Equal, ==) OPERATOR(bool, Less, <) OPERATOR(bool, LessOrEqual, <=)
OPERATOR(bool, Before, <)
OPERATOR(bool, Greater, >) OPERATOR(bool, GreaterOrEqual, >=)
OPERATOR(bool, And, &) OPERATOR(bool, Or, |) OPERATOR(bool, Xor, ^)
OPERATOR(T, BitwiseAnd, &) OPERATOR(T, BitwiseOr, |) OPERATOR(T, BitwiseXor, ^)

DEVICE f32 MultiplyAdd(f32 a, f32 b, f32 c) { return MATH(fmaf)(a, b, c); }
DEVICE f64 MultiplyAdd(f64 a, f64 b, f64 c) { return MATH(fma)(a, b, c); }
GENERIC T MultiplyAdd(T a, T b, T c) { return Add(Mul(a, b), c); }

GENERIC bool negative(T a) {
    if constexpr (SIGNED<T>) return a < 0;
    else return false;
}

GENERIC T Neg(T a) {
    if constexpr (FLOAT<T>) return -a;
    else return Sub(T(0), a);
}

GENERIC T Abs(T a) { return negative(a) ? Neg(a) : a; }
GENERIC T Sign(T a) { return a > 0 ? T(1) : negative(a) ? T(-1) : Abs(a); }
GENERIC bool IsNaN(T a) { return a != a; }
GENERIC bool IsInf(T a) { return Abs(a) == T(from_bits<f32>(0x7f800000)); }
DEVICE bool Not(bool a) { return !a; }
GENERIC T BitwiseNot(T a) { return T(~a); }
GENERIC T Max(T a, T b) { return a > b || IsNaN(a) ? a : b; }
GENERIC T Min(T a, T b) { return a < b || IsNaN(a) ? a : b; }
GENERIC T Where(bool condition, T a, T b) { return condition ? a : b; }

GENERIC T Div(T a, T b) {
    if constexpr (FLOAT<T>) return a / b;
    else return b == 0 ? T(0) : SIGNED<T> && b == T(-1) ? Neg(a) : T(a / b);
}

GENERIC T Fmod(T a, T b) { return b == 0 || (SIGNED<T> && b == T(-1)) ? T(0) : T(a % b); }

// Whether the truncating division that left `rest` gave more than the true quotient.
GENERIC bool rounded_up(T rest, T b) { return rest != 0 && negative(rest) != negative(b); }

GENERIC T Mod(T a, T b) {
    T rest = Fmod(a, b);
    if (rounded_up(rest, b)) rest = Add(rest, b);
    if constexpr (FLOAT<T>) return with_sign(rest, b);
    else return rest;
}

GENERIC T FloorDiv(T a, T b) {
    const T rest = Fmod(a, b), ratio = Div(a, b);
    if constexpr (FLOAT<T>) {
        const T near = (a - rest) / b - T(rounded_up(rest, b)), whole = Floor(near);
        return b == 0 ? ratio : with_sign(near - whole > T(0.5) ? whole + 1 : whole, ratio);
    } else {
        return Sub(ratio, T(rounded_up(rest, b)));
    }
}

GENERIC T Pow(T a, T b) {
    if (negative(b) && Abs(a) != 1) return 0;
    T result = 1;
    for (Bits<T> rest = negative(b) ? b & 1 : b; rest; rest >>= 1, a = Mul(a, a))
        if (rest & 1) result = Mul(result, a);
    return result;
}

GENERIC T ShiftLeft(T a, T b) { return Bits<T>(b) < 8 * sizeof(T) ? T(Word<T>(a) << b) : T(0); }
GENERIC T ShiftRight(T a, T b) { return Bits<T>(b) < 8 * sizeof(T) ? T(a >> b) : T(-negative(a)); }

DEVICE u64 Threefry(u64 counter, u64 key) {
    const u32 keys[] = {u32(key), u32(key >> 32), u32(key) ^ u32(key >> 32) ^ 0x1BD11BDAu};
    const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    u32 a = u32(counter) + keys[0], b = u32(counter >> 32) + keys[1];
#pragma unroll
    for (u32 round = 1; round <= 20; round++) {
        const int rotation = rotations[(round - 1) % 8];
        a += b;
        b = (b << rotation | b >> (32 - rotation)) ^ a;
        if (round % 4 == 0) a += keys[round / 4 % 3], b += keys[(round / 4 + 1) % 3] + round / 4;
    }
    return u64(b) << 32 | a;
}

DEVICE f32 widen(bf16 a) { return from_bits<f32>(u32(a.bits) << 16); }

#ifndef EMULATED
DEVICE f32 widen(f16 a) {
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.bits));
    return wide;
}
DEVICE void narrow(f32 a, f16& to) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(a)); }
DEVICE void narrow(f32 a, bf16& to) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(a)); }
#else
DEVICE f32 widen(f16 a) { return reinterpret<_Float16>(a); }
DEVICE void narrow(f32 a, f16& to) { to = reinterpret<f16>(_Float16(a)); }
DEVICE void narrow(f32 a, bf16& to) {
    const u32 bits = reinterpret<u32>(a);
    to.bits = IsNaN(a) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif

// Integers wrap; a float truncates and saturates, and NaN becomes 0.
template <class To, class T> DEVICE To Cast(T a) {
    if constexpr (HALF<T>) {
        return Cast<To>(widen(a));
    } else if constexpr (HALF<To>) {
        To result;
        narrow(f32(a), result);
        return result;
    } else if constexpr (FLOAT<T> && !FLOAT<To> && !BOOL<To>) {
        constexpr To most = To(Bits<To>(-1) >> int(SIGNED<To>)), least = To(~most);
        constexpr T beyond = T(most / 2 + 1) * 2;
        return IsNaN(a) ? To(0) : a >= beyond ? most : a <= T(least) ? least : To(a);
    } else {
        return To(a);
    }
}

// Division of indices that are known not to be negative.
GENERIC T quotient(T a, T b) { return T(Div(Bits<T>(a), Bits<T>(b))); }
GENERIC T leftover(T a, T b) { return T(Fmod(Bits<T>(a), Bits<T>(b))); }

// How many of some ascending bounds come before x. NaN is greater than any number.
template <bool RIGHT, class T> DEVICE i64 rank_among(const T* bounds, i64 count, T x) {
    i64 base = 0;
    for (; count > 0; count /= 2) {
        const i64 beyond = base + (count + 1) / 2;
        const T low = RIGHT ? x : bounds[beyond - 1], high = RIGHT ? bounds[beyond - 1] : x;
        if ((low < high || (IsNaN(high) && !IsNaN(low))) != RIGHT) base = beyond;
    }
    return base;
}

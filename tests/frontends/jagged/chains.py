"""Random chains of operations on columns, each with its meaning on plain lists of rows."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from hypothesis import strategies

import saturant as st
from saturant.graph.dtypes import COMPUTED

MODES = ("none", "flip_before", "flip_after", "flip_before_and_after")
#: How the lengths of a batch are drawn, given a generator and a number of rows.
BATCHES = {
    "short": lambda random, rows: random.integers(0, 7, rows),
    "mixed": lambda random, rows: random.integers(0, 90, rows) * (random.random(rows) < 0.6),
    "empty": lambda random, rows: np.zeros(rows, int),
    "huge": lambda random, rows: np.where(np.arange(rows) == rows // 2, 20_000, 1),
    "sparse": lambda random, rows: 3 * (random.random(rows) < 0.01),
}


def flipped(row, cap, mode, pad=None):
    row = (row[::-1] if "before" in mode else row)[:cap]
    row = row[::-1] if "after" in mode else row
    return row if pad is None else row + [pad] * (cap - len(row))


def regrouped(rows, lengths):
    values = [x for row in rows for x in row]
    return [values[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def selected(rows, mask):
    flags = iter(mask)
    return [[x for x in row if next(flags)] for row in rows]


def is_picked(x):
    """A predicate on any dtype, for numbers and arrays alike."""
    return x % 3 != 1


def changed(x, dtype):
    """An elementwise function that keeps the dtype, and is exact."""
    return x ^ True if dtype == np.bool_ else x // 2 + 3


@dataclass(frozen=True)
class Link:
    """One operation. It reads the column made `back` operations ago, and perhaps an `other`."""

    kind: str
    back: int = 0
    other: int = 0
    cap: int = 2
    mode: str = "none"
    pad: int | None = None

    def by_rows(self, rows, others, dtype, given):
        """Its meaning. `given(draw)` makes a further argument of the program."""
        count, total = len(rows), sum(map(len, rows))
        match self.kind:
            case "flip":
                return [flipped(row, self.cap, self.mode, self.pad) for row in rows]
            case "adaptive":
                caps = [min(self.cap, 2) if x else self.cap for x in given("flags", count)]
                return [flipped(r, c, self.mode, self.pad) for r, c in zip(rows, caps, strict=True)]
            case "map":
                return [[changed(x, dtype) for x in row] for row in rows]
            case "positions":
                return [[x if j % 2 else 1 for j, x in enumerate(row)] for row in rows]
            case "filter":
                return [[x for x in row if is_picked(x)] for row in rows]
            case "select":
                return selected(rows, given("flags", total))
            case "twin":
                flags = regrouped([given("flags", total)], map(len, rows))
                cut = [[flipped(r, self.cap, self.mode) for r in x] for x in (rows, flags)]
                return selected(cut[0], [flag for row in cut[1] for flag in row])
            case "guard":
                return [row[: len(other)] for row, other in zip(rows, others, strict=True)]
            case "permute":
                return [rows[at] for at in given("picks", count)]
            case "slice":
                starts = given("small", count)
                return [row[at : at + self.cap] for row, at in zip(rows, starts, strict=True)]
            case "stride":
                return [row[:: self.cap + 1] for row in rows]
            case "repeat":
                times = iter(given("small", total))
                return [[y for x in row for y in [x] * next(times)] for row in rows]
            case "sort":
                return [sorted(row, reverse="after" in self.mode) for row in rows]
            case "top":
                return [sorted(row, key=is_picked, reverse=True)[: self.cap] for row in rows]
            case "unique":
                return [sorted({*r}) if self.pad is None else [*dict.fromkeys(r)] for r in rows]
            case "misalign":
                return regrouped(rows, [len(row) for row in reversed(rows)])
        raise AssertionError(self.kind)

    def by_columns(self, column, other, given):
        """The same with `st.jagged`. `given` yields those further arguments."""
        jagged, values, lengths = st.jagged, column.values, column.lengths
        match self.kind:
            case "flip":
                return jagged.flip_and_truncate([column], self.cap, self.mode, self.pad)[0]
            case "adaptive":
                flags = next(given)
                return jagged.flip_and_truncate(column, self.cap, self.mode, self.pad, 2, flags)
            case "map":
                return st.Jagged(changed(values, values.dtype), lengths)
            case "positions":
                one = values.dtype.type(1)
                return st.Jagged(np.where(jagged.positions(column) % 2, values, one), lengths)
            case "filter":
                return jagged.masked_select([column], is_picked(values))[0]
            case "select":
                return jagged.masked_select([column], next(given))[0]
            case "twin":
                pair = [column, st.Jagged(next(given), lengths)]
                cut, flags = jagged.flip_and_truncate(pair, self.cap, self.mode)
                return jagged.masked_select([cut, flags], flags.values)[0]
            case "guard":
                return jagged.length_guard([column, other])[0]
            case "permute":
                return jagged.permute(column, next(given))
            case "slice":
                return jagged.slice(column, next(given), self.cap)
            case "stride":
                every = self.cap + 1
                return jagged.step(
                    column, lambda n, p: (n + p - 1) // p, lambda n, p, j: j * p, every
                )
            case "repeat":
                return jagged.repeat_interleave(column, next(given))
            case "sort":
                return jagged.sort(column, descending="after" in self.mode)
            case "top":
                return jagged.top_k(column, self.cap, by=is_picked(column))
            case "unique":
                return jagged.unique(column, sorted=self.pad is None)
            case "misalign":
                return st.Jagged(values, lengths[::-1])
        raise AssertionError(self.kind)


@dataclass(frozen=True)
class Chain:
    """Links over two input columns. It gives the last column, those `kept`, and an ending."""

    links: tuple[Link, ...]
    dtypes: tuple[str, str] = ("int64", "int64")
    length_dtype: str = "int64"
    kept: tuple[int, ...] = ()
    ending: str = "none"

    def __call__(self, columns, extras):
        made, given = list(columns), iter(extras)
        for link in self.links:
            made.append(link.by_columns(_ago(made, link.back), _ago(made, link.other), given))
        last = made[-1]
        endings = {
            "none": lambda: None,
            "max": lambda: st.jagged.pool(last, "max"),
            "dense": lambda: st.jagged.to_padded_dense(last, 3, 1),
            "concat": lambda: np.concatenate([x.values.astype(float) for x in made[-3:]]),
            "stack": lambda: np.stack([x.lengths for x in made[-3:]]),
            "size": lambda: last.values.size,
        }
        return [_ago(made, back) for back in (0, *self.kept)], endings[self.ending]()

    def case(self, kind, count, seed):
        """A batch's arguments, the rows and dtype of each resulting column, and the ending."""
        random, extras = np.random.default_rng(seed), []
        draws = {
            "flags": lambda size: random.random(size) < 0.7,
            "picks": lambda size: random.integers(-size, max(size, 1), size),
            "small": lambda size: random.integers(0, 3, size, np.int32),
        }

        def given(draw, size):
            extras.append(draws[draw](size))
            return extras[-1].tolist()

        columns = []
        for dtype in self.dtypes:
            lengths = BATCHES[kind](random, count).astype(self.length_dtype)
            values = random.integers(0, 2 if dtype == "bool" else 100, int(lengths.sum()))
            columns.append(st.Jagged(values.astype(dtype), lengths))
        made = [
            (regrouped([c.values.tolist()], c.lengths.tolist()), c.values.dtype) for c in columns
        ]
        for link in self.links:
            (rows, dtype), (others, _) = _ago(made, link.back), _ago(made, link.other)
            made.append((link.by_rows(rows, others, dtype, given), dtype))
        last, recent = made[-1][0], [rows for rows, _ in made[-3:]]
        endings = {
            "none": lambda: None,
            "max": lambda: [max(row, default=0) for row in last],
            "dense": lambda: [flipped(row, 3, "none", 1) for row in last],
            "concat": lambda: [x for rows in recent for row in rows for x in row],
            "stack": lambda: [[len(row) for row in rows] for rows in recent],
            "size": lambda: sum(map(len, last)),
        }
        results = [_ago(made, back) for back in (0, *self.kept)]
        return (columns, extras), results, endings[self.ending]()

    def check(self, run, kind, count, seed=0):
        """Assert that `run`, which computes this chain, agrees with the rows on one batch."""
        arguments, expected, ending = self.case(kind, count, seed)
        columns, last = run(*arguments)
        for column, (rows, dtype) in zip(columns, expected, strict=True):
            assert (column.values.dtype, column.lengths.dtype) == (dtype, self.length_dtype)
            assert column.lengths.tolist() == [len(row) for row in rows], (kind, count)
            is_same = column.tolist() == rows
            assert is_same, (kind, count)
        is_same = np.asarray(last).tolist() == ending
        assert is_same, (kind, count)

    def compile(self, **options):
        return st.compile(self, self.case("mixed", 50, 0)[0], cache=False, **options)


def _ago(made, back):
    return made[-1 - back % len(made)]


KINDS = """
    flip flip filter select twin guard map adaptive permute slice stride positions repeat misalign
    sort top unique
"""
_links = strategies.builds(
    Link,
    kind=strategies.sampled_from(KINDS.split()),
    back=strategies.sampled_from([0, 0, 0, 1, 2]),
    other=strategies.integers(0, 3),
    cap=strategies.sampled_from([2, 0, 1, 3, 5, 17, 64]),
    mode=strategies.sampled_from(MODES),
    pad=strategies.sampled_from([None, None, 0, 1]),
)
_dtypes = strategies.sampled_from(["int64", *(dtype.value for dtype in COMPUTED)])
chains = strategies.builds(
    Chain,
    links=strategies.lists(_links, min_size=1, max_size=6).map(tuple),
    dtypes=strategies.tuples(_dtypes, _dtypes),
    length_dtype=strategies.sampled_from(["int64", "int32", "uint32"]),
    kept=strategies.lists(strategies.integers(1, 5), max_size=2).map(tuple),
    ending=strategies.sampled_from(["none", "max", "dense", "concat", "stack", "size"]),
)

"""The programs on which kernel rules are tried: a motif or a rule's patterns, in a context."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce

from saturant.backends.cpu.host import host_target
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook, builtin_rules, is_required
from saturant.engine.logical.space import Optimised
from saturant.graph.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.target import Target
from saturant.tools.check.kernels import blocks, cascades, columns, lines
from saturant.tools.check.kernels.draft import Motif, SeededDraft
from saturant.tools.check.kernels.patterns import (
    Patterns,
    mentioned_dtypes,
    mentioned_sizes,
    words_of,
)
from saturant.tools.check.lowered.running import expand
from saturant.tools.check.opt_in import usual
from saturant.tools.generate import arrays, motifs
from saturant.tools.generate.draft import Draft, Run

#: Caches so small that even these programs are cut into blocks, chunks, tiles and pieces.
_TINY_CACHES = (128, 8 << 10, 64 << 10)

#: What an operation may cost where others cost 1. These decide how far encodings spread.
_PRICES: dict[type[Op], tuple[float, ...]] = {
    core.Contract: (1.0, 1000.0, 1000.0),
    core.SetEncoding: (1.0, 1.0, 10.0),
    core.UnsetEncoding: (1.0, 10.0),
    core.View: (1.0, 1.0, 10.0),
}


@dataclass(frozen=True, eq=False)
class Example:
    """A program as the kernel e-graph gets it, its runs, and what it is compiled for."""

    program: Optimised
    runs: Sequence[Run]
    exact: bool
    """Whether the runs hold special values, and admit only what `exact` rules may give."""
    target: Target
    threads: int
    requests: bool = False
    """Whether the rules on request are in force."""
    bare: bool = False
    """Whether the optional built-in rules are left out, as `without` may leave them."""


def _keep(d: SeededDraft, x: int) -> int:
    """Makes `x` an output too."""
    d.outputs.append(x)
    return x


def _consume(d: Draft, x: int) -> int:
    consumers = [motifs.matmul, motifs.reduce, motifs.arithmetic, motifs.view, motifs.centre]
    return d.choose(consumers)(d, x)


def _shared(d: SeededDraft, x: int) -> int:
    """A value, or a view of it, that two kernels need."""
    x = d.choose([motifs.arithmetic, motifs.dense, motifs.centre])(d, x)
    x = d.choose([motifs.unchanged, motifs.view])(d, x)
    _keep(d, _consume(d, x))
    return _consume(d, motifs.arithmetic(d, x))


def _several_results(d: SeededDraft, x: int) -> int:
    """Outputs that stem from one value or two, in other layouts and dtypes and for each row."""
    x = d.choose([motifs.unchanged, motifs.arithmetic, motifs.dense])(d, d.among(x, NUMBERS))
    if d.chance(3):
        other = _keep(d, motifs.arithmetic(d, d.variable(d.dtype(x), d.shape(x))))
        x = d.apply("Add", _keep(d, x), other) if d.type(other) == d.type(x) else x
    steps = [motifs.arithmetic, motifs.reduce, motifs.centre, motifs.view, motifs.unchanged]
    for _ in range(d.between(1, 3)):
        _keep(d, d.choose([motifs.unchanged, motifs.view])(d, d.choose(steps)(d, x)))
    return motifs.arithmetic(d, x)


def _shared_mask(d: SeededDraft, x: int) -> int:
    """A computed row that two kernels broadcast."""
    x = motifs.at_least_rank(d, d.among(x, NUMBERS), 2)
    row = motifs.arithmetic(d, d.variable(d.dtype(x), d.shape(x)[-1:]))
    _keep(d, d.apply("Add", x, row))
    return d.apply("Sub", row, x)


def _weighted_sum(d: Draft, x: int) -> int:
    """Attention written out, perhaps with a mask on either side of its exponentials."""
    x = motifs.at_least_rank(d, d.among(x, FLOATS), 2)
    scores = d.apply("Mul", motifs.matmul(d, x), d.number(0.125, x))

    def masked(y: int) -> int:
        mask = d.variable(DType.bool, d.shape(y)[-d.between(1, 2) :])
        return d.apply("Where", mask, y, d.number(0.25, y)) if d.chance(2) else y

    weights = masked(d.apply("Exp", masked(scores)))
    total = d.add(core.Reduce("Add", (d.type(weights).rank - 1,)), weights)
    if d.chance(2):
        values = d.leaf(d.dtype(x), (d.shape(weights)[-1], d.extent()))
        return d.apply("Div", d.add(named.MatMul(), weights, values), total)
    weights = d.apply("Div", weights, total)
    weights = motifs.view(d, weights) if d.chance(6) else weights
    weights = motifs.at_least_rank(d, weights, 2)
    values = d.leaf(d.dtype(x), (d.shape(weights)[-1], d.extent()))
    return d.add(named.MatMul(), weights, values)


def _two_layers(d: Draft, x: int) -> int:
    """A product of what a norm or another product gives."""
    return motifs.dense(d, d.choose([motifs.dense, motifs.root_mean_square])(d, x))


def _residual(d: SeededDraft, x: int) -> int:
    """An operand that two kernels multiply, and that one of them adds to its product."""
    x = motifs.arithmetic(d, motifs.at_least_rank(d, d.among(x, FLOATS), 2))
    _keep(d, motifs.matmul(d, x))
    square = d.leaf(d.dtype(x), d.shape(x)[-1:] * 2)
    return d.apply("Add", d.add(named.MatMul(), x, square), x)


def _shared_epilogue(d: SeededDraft, x: int) -> int:
    """What follows a product with short or long sums, and two more products need."""
    rows, depth, width = d.extent(), d.choose([3, 17, 24]), d.between(2, 9)
    dtype = d.dtype(d.among(x, FLOATS))
    y = d.add(named.MatMul(), d.variable(dtype, (rows, depth)), d.leaf(dtype, (depth, width)))
    y = d.apply(d.choose(["Add", "Mul", "Max"]), y, d.leaf(dtype, (width,)))
    _keep(d, d.add(named.MatMul(), y, d.leaf(dtype, (width, d.between(1, 9)))))
    return _consume(d, motifs.matmul(d, y))


def _running_sum(d: SeededDraft, x: int) -> int:
    """A sum of three products or more."""
    dtype, depth, width = d.dtype(d.among(x, FLOATS)), d.between(2, 9), d.between(2, 9)
    x = d.variable(dtype, (d.extent(), depth))
    weights = [d.variable(dtype, (depth, width)) for _ in range(d.between(3, 5))]
    return reduce(partial(d.apply, "Add"), [d.add(named.MatMul(), x, w) for w in weights])


def _stored_reshape(d: SeededDraft, x: int) -> int:
    x = d.choose([motifs.normalise, motifs.dense, motifs.centre])(d, x)
    return _keep(d, motifs.reshape(d, x))


def _regrouped_rows(d: SeededDraft, x: int) -> int:
    """An output that merges the leading axes of something computed, or splits its last."""
    first, second, width = (d.between(2, 6) for _ in range(3))
    x = d.variable(d.dtype(d.among(x, FLOATS)), (first, second, 2 * width))
    x = d.apply("Sub", x, d.add(core.Reduce("Max", (2,)), x)) if d.chance(2) else d.apply("Neg", x)
    shapes = (first * second, 2 * width), (first, second, 2, width)
    return _keep(d, d.reshape(x, d.choose(shapes)))


def _bands(d: Draft, x: int) -> int:
    """A concatenation of something computed."""
    return motifs.concat(d, _consume(d, x))


def _table(d: Draft, x: int) -> int:
    """A gather from something computed."""
    return motifs.gather(d, _consume(d, x))


def _formula_mask(d: SeededDraft, x: int) -> int:
    """A mask that is computed from its own indices, and that two kernels broadcast."""
    x = motifs.at_least_rank(d, d.among(x, NUMBERS), 2)
    index = d.iota(d.shape(x)[-1])
    inside = d.apply("Less", index, d.number(d.between(1, 4), index))
    row = d.apply("Where", inside, d.number(1, x), d.number(3, x))
    _keep(d, d.apply("Add", x, row))
    return d.apply("Mul", row, x)


def _ranged(d: SeededDraft, x: int) -> int:
    """A computed matrix over its range, which is found row by row."""
    x = d.choose([motifs.arithmetic, motifs.dense, motifs.centre])(d, d.among(x, FLOATS))
    x = motifs.at_least_rank(d, d.apply("Abs", d.among(x, FLOATS)), 2)
    *rest, last = range(d.type(x).rank)
    rows = {f: d.add(core.Reduce(f, (last,)), x) for f in ("Min", "Max")}
    low, high = (d.add(core.Reduce(f, tuple(rest)), y) for f, y in rows.items())
    scale = d.apply("Sub", high, low)
    _keep(d, d.apply("Mul", low, scale))
    return d.apply("Mul", d.apply("Sub", x, low), scale)


def _modulated(d: SeededDraft, x: int) -> int:
    """Any number of rows, times a vector that follows a product with long sums."""
    dtype, width = d.dtype(d.among(x, FLOATS)), d.between(2, 9)
    y = d.add(named.MatMul(), d.variable(dtype, (1, 17)), d.leaf(dtype, (17, width)))
    return d.apply("Mul", d.variable(dtype, (d.extent(), width)), d.apply("Neg", y))


def _anything(d: Draft, x: int) -> int:
    return d.choose(motifs.STEPS)(d, x)


MOTIFS: tuple[Motif, ...] = (
    *(_anything, _shared, _shared_mask, _weighted_sum, _stored_reshape, _bands, _table),
    *(motifs.dense, motifs.attention, motifs.root_mean_square, motifs.normalise, motifs.contract),
    *(_formula_mask, motifs.lookup, motifs.diamond, motifs.index, columns.chain),
    cascades.cascade,
    *(_several_results, _two_layers, _residual, _shared_epilogue),
)


@cache
def _preparation(composes_views: bool, folds: bool) -> RuleBook:
    """The built-in logical rules that give programs the form in which kernel rules meet them."""

    def is_wanted(rule: Rule) -> bool:
        atoms = rule.query + rule.actions
        constructors = {atom.symbol.name for atom in atoms if atom.is_constructor}
        only_views = constructors == {"View"} and rule.family == "algebra"
        is_optional = rule.family == "encoding" or (composes_views and only_views)
        is_optional = is_optional or (folds and rule.name == "fold-constant")
        return is_required(rule) or (is_optional and rule.promise == "exact")

    return replace(builtin_rules(), rules=tuple(filter(is_wanted, usual(builtin_rules()).rules)))


def _motif_for(rule: Rule) -> Motif | None:
    """What to draw for a rule whose facts are too far from tensors for its patterns to serve."""
    names = {atom.symbol.name for atom in rule.query}
    if motif := blocks.motif_for(rule):
        return motif
    if {"row-ranges", "of-range"} & {atom.symbol.name for atom in rule.query + rule.actions}:
        return _ranged
    if {"dear", "is-broadcast"} <= names:
        return _modulated
    if {"streamed", "follows-product"} <= names:
        return _residual
    if {"follows-product", "border", "Add"} <= words_of(rule):
        return _running_sum
    if {"is-reshape", "inverse", "Flat"} <= words_of(rule):
        return _regrouped_rows
    if {"Lines", "View"} <= words_of(rule):
        return lines.reshaped
    if "formula-depth" in names:
        return _formula_mask
    if {"shared", "is-broadcast"} <= names and vocab.UNFOLDABLE.name not in names:
        return _shared_mask
    is_shared_epilogue = "shared" in names and names & {"follows-product", "dear"}
    return _shared_epilogue if is_shared_epilogue else cascades.motif_for(rule)


def has_own_motif(rule: Rule) -> bool:
    return _motif_for(rule) is not None


def draw_example(
    rng: random.Random,
    sources: Sequence[Motif | Rule],
    patterns: Patterns,
    turn: int = 0,
    runs: int = 3,
) -> Example:
    """A program that holds each source, with producers before and consumers after.

    Special values and integers come round with `turn`, so that no short check goes without them.
    """
    rules = [source for source in sources if isinstance(source, Rule)]
    d = SeededDraft(rng, all(rule.promise == "exact" for rule in rules) and turn % 2 == 1)
    d.wanted_sizes = [size for rule in rules for size in mentioned_sizes(rule)]
    usual = d.draw(arrays.dtypes(INTEGERS if turn % 4 == 2 else ALL))
    x = d.start(rng.choice([usual, *(t for rule in rules for t in mentioned_dtypes(rule) * 2)]))
    for source in (*[_anything] * d.chance(3), *sources, *[_anything] * d.chance(2)):
        start = d.choose(d.results) if d.chance(4) else x
        step = partial(patterns.plant, source) if isinstance(source, Rule) else source
        own = _motif_for(source) if isinstance(source, Rule) else None
        d.words = words_of(source) if isinstance(source, Rule) else frozenset()
        x = d.extend(own or step, start)
    outputs = list(dict.fromkeys([x, *d.outputs, *d.unused()]))
    outputs += [d.choose(sorted(d.ranges)) for _ in range(d.choose([0, 0, 0, 1, 2]))]
    graph = d.finish((f"y{number}", y) for number, y in enumerate(outputs))
    found = d.runs(outputs, graph.symbols, runs)
    prices = {kind: rng.choice(choices) for kind, choices in _PRICES.items()}
    folds = any(atom.symbol is vocab.UNFOLDABLE for rule in rules for atom in rule.query)
    book = _preparation(d.chance(2), folds)
    program = expand(graph, book, price=lambda op: prices.get(type(op), 1.0))
    is_tiny = d.chance(4) or any(map(cascades.motif_for, rules))
    target = replace(host_target(), caches=_TINY_CACHES) if is_tiny else host_target()
    return Example(program, found, d.special, target, d.choose([1, 1, 4]))

"""Builds what a kernel rule looks for, from its patterns and those of the rules that it reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from saturant.engine.egraph.runs import LONG_RUN
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import (
    ConstantTerm,
    Declaration,
    Kind,
    Rule,
    RuleAtom,
    Sort,
    Term,
)
from saturant.graph.dtypes import FLOATS, HALVES, SIGNED, Array, DType, Scalar
from saturant.graph.ops import core, mixes, named
from saturant.graph.ops.elementwise import FUNCTIONS, reducers
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, evaluate_shape
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Encoding
from saturant.tools.check.instances.branches import numbers_of
from saturant.tools.check.kernels import columns, lines
from saturant.tools.check.kernels.draft import Motif, SeededDraft
from saturant.tools.generate import motifs
from saturant.tools.generate.draft import MAX_ELEMENTS, Draft, Unpredictable

#: How many rules deep a relation is traced.
_DEPTH = 4


@dataclass(eq=False)
class _Hole:
    """A tensor in a pattern. With no constructor it may be anything."""

    constructor: str = ""
    literal: Any = None
    """The constructor's first attribute, where the rule spells it out."""
    operands: list[_Hole] = field(default_factory=list)
    is_output: bool = False
    numbers: Sequence[float] = ()
    """Those in the rule, which a splat may have to equal."""


class Patterns:
    """The left sides of a book's rules. Guards are met by chance, helped by their literals."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._writers: dict[Declaration, list[tuple[Rule, RuleAtom]]] = defaultdict(list)
        for rule in rules:
            for atom in rule.actions:
                if atom.symbol.kind in (Kind.RELATION, Kind.FUNCTION):
                    self._writers[atom.symbol].append((rule, atom))

    def plant(self, rule: Rule, d: SeededDraft, x: int) -> int:
        """Add tensors that fit the rule's patterns, computed from `x`, and give the last."""
        holes: list[_Hole] = []
        self._trace(d, rule, {}, holes, _DEPTH)
        for hole in holes:
            hole.numbers = [x for x in _literals(rule) if type(x) in (int, float)]
        built: dict[_Hole, int] = {}
        inner = {operand for hole in holes for operand in hole.operands}
        for root in (hole for hole in holes if hole not in inner):
            x = _build(d, root, x, built)
            d.outputs.append(x)
        if d.outputs and d.outputs[-1] == x:
            d.outputs.pop()
        d.outputs += [tensor for hole, tensor in built.items() if hole.is_output]
        return x

    def _trace(
        self, d: SeededDraft, rule: Rule, bound: dict[Term, _Hole], holes: list[_Hole], depth: int
    ) -> None:
        def holes_of(terms: Iterable[Term]) -> list[_Hole]:
            tensors = [term for term in terms if term.sort is Sort.Tensor]
            holes.extend(bound.setdefault(t, _Hole()) for t in tensors if t not in bound)
            return [bound[term] for term in tensors]

        atoms = [atom for atom in rule.query if not atom.negated]
        for atom in atoms:
            if atom.symbol.name in vocab.TENSOR_CONSTRUCTORS:
                *operands, hole = holes_of(atom.terms)
                if not hole.constructor:
                    hole.constructor, hole.operands = atom.symbol.name, operands
                    hole.literal = (
                        atom.args[0].value if isinstance(atom.args[0], ConstantTerm) else None
                    )
            elif atom.symbol is vocab.OUTPUT:
                holes_of(atom.args)[0].is_output = True
            elif atom.symbol is vocab.ALIAS:
                output, input = holes_of(atom.args)
                output.constructor, output.is_output = atom.symbol.name, True
                output.operands, input.constructor = [input], "Input"
            elif atom.symbol.name in (vocab.RUN_END.name, vocab.UNFOLDABLE.name, "is-half"):
                holes_of(atom.args)[0].constructor = atom.symbol.name
        for atom in atoms if depth else ():
            if atom.symbol in self._writers and (given := holes_of(atom.args)):
                writer, fact = d.choose(self._writers[atom.symbol])
                tensors = [term for term in fact.args if term.sort is Sort.Tensor]
                self._trace(d, writer, dict(zip(tensors, given, strict=True)), holes, depth - 1)


def _literals(rule: Rule) -> Iterator[Any]:
    for term in (term for atom in rule.query for term in atom.terms):
        if isinstance(term, ConstantTerm):
            yield from term.value if isinstance(term.value, tuple) else [term.value]


def mentioned_sizes(rule: Rule) -> list[int]:
    """The whole numbers that a rule names or computes, and their neighbours."""
    found = dict.fromkeys([*_literals(rule), *numbers_of(rule.query + rule.actions)])
    numbers = (x for x in found if type(x) is int and 1 < x < MAX_ELEMENTS)
    return [size for x in numbers for size in (x, x, x + 1, x - 1)]


def words_of(rule: Rule) -> frozenset[str]:
    """The tables, helpers and functions that a rule names."""
    names = (atom.symbol.name for atom in rule.query + rule.actions)
    return frozenset([*names, *(x for x in _literals(rule) if isinstance(x, str))])


def mentioned_dtypes(rule: Rule) -> list[DType]:
    found = (x.dtype if isinstance(x, Scalar) else x for x in _literals(rule))
    return [x for x in found if isinstance(x, DType)]


def _build(d: SeededDraft, hole: _Hole, x: int, built: dict[_Hole, int]) -> int:
    """The hole's tensor, whose first leaf is `x`. In a pattern that loops, that stands for it."""
    if hole not in built and hole.constructor in columns.MAKERS:
        # Offsets, heads and masks must fit the values, so they are made with the operation.
        built[hole], last = x, hole.operands[-1]
        values = x if last.constructor == "Offsets" else _build(d, last, x, built)
        built[hole] = columns.MAKERS[hole.constructor](d, _widened(d, values))
    if hole not in built:
        built[hole] = x
        first = _build(d, hole.operands[0], x, built) if hole.operands else x
        if hole.operands and hole.constructor not in vocab.GENERIC.values():
            first = _widened(d, first)

        def operand(position: int, like: int) -> int:
            return _build(d, hole.operands[position], like, built)

        make = _MAKERS.get(hole.constructor)
        built[hole] = make(d, hole, first, operand) if make else first
    return built[hole]


def _widened(d: SeededDraft, x: int) -> int:
    """16-bit floats can only be moved and cast."""
    return d.cast(x, DType.f32) if d.dtype(x) in HALVES else x


_Operand = Callable[[int, int], int]
"""Builds the operand at a position, starting from a tensor that would fit there."""


def _elementwise(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    arity = len(hole.operands)
    if d.dtype(x) in HALVES:
        return d.cast(x, DType.f32)
    if isinstance(hole.literal, DType):
        return d.add(core.Cast(hole.literal), x)
    if hole.literal is None and arity == 1 and d.chance(6) != d.names("cast-dtype"):
        return motifs.cast(d, x)
    fitting: Sequence[Any] = [f for f in FUNCTIONS.values() if f.arity == arity]
    fitting = [f for f in fitting if d.dtype(x) in f.dtypes] or fitting
    function = FUNCTIONS[hole.literal] if hole.literal else d.choose(fitting)
    dtype = d.dtype(x := d.among(x, function.dtypes))
    others = [operand(position, d.leaf(dtype, d.shape(x))) for position in range(1, arity)]
    if function.name == "Where" and dtype is not DType.bool:
        x = d.apply("Less", x, d.number(0, x))
    return d.apply(
        function.name, x, *(d.cast(y, d.dtype(others[0] if arity > 2 else x)) for y in others)
    )


def _reduce(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    function = hole.literal or d.choose(reducers(d.dtype(x)))
    y = d.add(core.Reduce(function, motifs.axes_of(d, x)), d.among(x, FUNCTIONS[function].dtypes))
    return d.broadcast(y, d.shape(x)) if d.chance(3) else y


def _mix(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    """Mixes new leading axes. Its rows may then take turns along another axis, which is cut."""
    x, count = d.among(x, mixes.DTYPES), d.between(1, 2)
    shape = (*[3] * count, *d.shape(x))
    x = d.broadcast(x, shape)
    x = d.apply("Add", x, d.variable(d.dtype(x), shape)) if d.chance(2) else x
    rows = d.shuffled(["1 0 -1", "1/2 2 0", "0 -1 0", "1 1 1"])[: d.between(2, 3)]
    y = d.add(mixes.Mix(tuple(range(count)), "; ".join(rows)), x)
    if len(source := d.shape(y)) < 2 or d.chance(3):
        return y
    domain = (ar.maximum(source[0] * source[1] - d.between(0, 1), 0), *source[2:])
    first, *rest = shape_index(domain)
    index = (ar.mod(first, len(rows)), ar.floordiv(first, len(rows)), *rest)
    return d.add(core.View(IndexMap(domain, source, index)), y)


def _splat(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    numbers = hole.numbers if hole.numbers and not d.chance(4) else [0, 1, 1, -1, 2, 0.5]
    value = hole.literal or Scalar.of(d.choose(numbers), d.dtype(x))
    return d.add(core.Splat(value, d.shape(x)))


def _index(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    return d.iota(d.shape(motifs.at_least_rank(d, x, 1))[-1])


def _long_run(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    x = d.among(x, SIGNED)
    for _ in range(LONG_RUN + 1):
        x = d.apply(d.choose(["Neg", "BitwiseNot"]), x)
    return x


def _appended(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    """x beside something else, or after a corner of itself."""
    if not (shape := d.shape(x)) or d.chance(2):
        return motifs.concat(d, x)
    domain = (ar.maximum(shape[0] - 1, 0), *shape[1:])
    corner = d.add(core.View(IndexMap(domain, shape, shape_index(domain))), x)
    return d.add(core.Concat(0), corner, x)


def _half(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    """An input in place of x, of small numbers that 16 bits hold exactly."""
    dtype, random = d.choose([DType.f16, DType.bf16]), d.generator()

    def values(_: int, shape: Shape) -> Array:
        return (random.integers(-16, 17, evaluate_shape(shape, {})) / 8).astype(dtype.numpy)

    return d.variable(dtype, d.shape(x), values)


def _decoded(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
    """A product of x with scaled bytes, or with two halves of each, which grow when folded."""
    x = motifs.at_least_rank(d, d.among(x, FLOATS), 2)
    depth, width = d.shape(x)[-1], d.between(130, 150)
    if not isinstance(depth, int) or depth < 2:
        depth = d.between(2, 9)
        x = d.variable(d.dtype(x), (d.extent(), depth))
    weights = d.weight(DType.u8, (depth, width))
    if d.chance(2):
        halves = (d.apply("BitwiseAnd", weights, d.number(bits, weights)) for bits in (3, 12))
        weights = d.add(core.Concat(1), *halves)
    scale = d.weight(d.dtype(x), d.shape(weights)[-1:])
    weights = d.apply("Mul", d.cast(weights, d.dtype(x)), scale)
    if d.chance(3):  # Two kernels broadcast them too.
        stack = d.variable(d.dtype(x), (2, *d.shape(weights)))
        d.outputs += [d.apply(function, stack, weights) for function in ("Add", "Mul")]
    return d.add(named.MatMul(), x, weights)


def _joining(step: motifs.Motif) -> Callable[[SeededDraft, _Hole, int, _Operand], int]:
    """Lets a step choose a binary operation, then builds its operand from the one it made."""

    def make(d: SeededDraft, hole: _Hole, x: int, operand: _Operand) -> int:
        node = d.nodes[step(d, x)]
        first, second = node.inputs
        if x == second != first and (hole.operands[0].constructor or d.chance(2)):
            raise Unpredictable
        return d.add(node.op, first, operand(1, second))

    return make


def _of_first(motif: Motif) -> Callable[[SeededDraft, _Hole, int, _Operand], int]:
    return lambda d, hole, x, operand: motif(d, x)


def _contraction(d: Draft, x: int) -> int:
    return d.choose([motifs.matmul, motifs.matmul, motifs.contract])(d, x)


def _decoded_image(d: Draft, x: int) -> int:
    """x, by way of an image."""
    if len(shape := d.shape(x)) < 3:
        raise Unpredictable
    encoding = Encoding.image(len(shape)).without_units(shape)
    image = d.add(core.EncodedView(IndexMap.identity(shape), encoding), x)
    return d.add(core.UnsetEncoding(encoding), image)


#: Other encodings are left out: they come with the contractions that are tiled later.
_MAKERS: dict[str, Callable[[SeededDraft, _Hole, int, _Operand], int]] = {
    **dict.fromkeys(vocab.GENERIC.values(), _elementwise),
    **dict.fromkeys(("Contract", "TiledContract"), _joining(_contraction)),
    "Gather": _joining(motifs.gather),
    "Concat": _joining(motifs.concat),
    **{name: _of_first(motif) for name, motif in lines.MAKERS.items()},
    "Reduce": _reduce,
    "Mix": _mix,
    "UnsetEncoding": _of_first(_decoded_image),
    vocab.RUN_END.name: _long_run,
    vocab.ALIAS.name: _appended,
    vocab.UNFOLDABLE.name: _decoded,
    "is-half": _half,
    "Splat": _splat,
    "Index": _index,
    "View": lambda d, hole, x, operand: motifs.view(d, x),
    "Input": lambda d, hole, x, operand: d.variable(d.dtype(x), d.shape(x)),
    "Constant": lambda d, hole, x, operand: d.weight(d.dtype(x), d.shape(x)),
}

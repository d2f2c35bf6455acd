"""Labels mutants of logical rules, by means that share nothing with `saturant check`.

Small programs are built bottom-up by blind guessing. The engine saturates them as in a compile,
unions included, and NumPy evaluates every node of every e-class. The comparison is a fixed
tolerance, and leaves out whatever a promise might excuse, so a label of unsound can be trusted.
"""

from __future__ import annotations

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.mutation.decoded import decoding_programs
from saturant.engine.egraph import saturation
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term
from saturant.engine.language.rulebook import LOGICAL, RuleBook, is_required
from saturant.engine.language.stages import step
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType, Scalar
from saturant.graph.errors import Error, RuleError
from saturant.graph.ops import core, named
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Encoding, TensorType
from saturant.tools.check.logical.panels import decodes_weights

_GUESSES, _PROGRAMS = 1500, 30
_BUDGET = Budget(nodes=5000, seconds=20)
_DTYPES = [DType.f64] * 4 + [DType.f32, DType.i32, DType.i32, DType.i8, DType.u8, DType.bool]
_NUMBERS = [0, 1, -1, 2, 3, 4, 7, -2, 0.5, -1.5]
_CONSTANT_FACTS = ("is-constant", "computes-constant", "folded")
_TABLES = (*vocab.TENSOR_CONSTRUCTORS, "type", "splat-value", *_CONSTANT_FACTS)

_Shape = tuple[int, ...]


def _with(size: int) -> Callable[[random.Random, _Shape], _Shape]:
    def changed(rng: random.Random, shape: _Shape) -> _Shape:
        axis = rng.randrange(len(shape))
        return (*shape[:axis], size, *shape[axis + 1 :])

    return changed


#: What becomes of the usual shape for the kinds of mutant that are true of small tensors.
_EDGES: dict[str, Callable[[random.Random, _Shape], _Shape]] = {
    **dict.fromkeys(("truncated reduction", "narrow accumulator", "bounded size"), _with(300)),
    "bounded rank": lambda rng, shape: (2,) * 5,
    "empty axis": _with(0),
}


class IllTyped(Exception):
    """The mutant builds something without a type, which any compile would report."""


class _Guess:
    """One attempt to build a rule's patterns, at the edge for a kind of mutant, if it has one."""

    def __init__(self, rule: Rule, program: Builder, rng: random.Random, kind: str = "") -> None:
        self._rule, self._program, self._rng = rule, program, rng
        casts = (x for x in rule.query if x.symbol.name == "cast-dtype")
        self._values: dict[Term, Any] = {
            x.args[0]: x.result.value for x in casts if isinstance(x.result, ConstantTerm)
        }
        self._tensors: dict[Term, int] = {}
        self._dtype, self._size = rng.choice(_DTYPES), rng.choice([2, 3])
        self._shape: tuple[int, ...] = (self._size,) * rng.choice([1, 2, 2, 3])
        self._is_at_edge = kind in _EDGES
        if self._is_at_edge:
            self._shape = _EDGES[kind](rng, self._shape)

    def give(self, witness: Mapping[str, Any]) -> dict[int, Array]:
        """Settle some variables. Returns the values of the inputs that have their own."""
        arrays = {}
        for variable in (x for x in self._rule.variables if x.name in witness):
            value, number = witness[variable.name], len(self._program.nodes)
            if variable.sort is Sort.Scalar:
                self._values[variable] = Scalar.of(value, DType.of(value.dtype))
            elif variable.sort is not Sort.Tensor:
                self._values[variable] = value
            elif isinstance(value, str):
                dtype, *sizes = re.findall(r"\w+", value)
                kind = TensorType(DType[dtype], tuple(map(int, sizes)))
                self._bind(variable, self._program.add(core.Input(number, kind)))
            else:
                kind, arrays[number] = TensorType(DType.of(value.dtype), value.shape), value
                self._bind(variable, self._program.add(core.Input(number, kind)))
        return arrays

    def build(self) -> list[int] | None:
        waiting = [a for a in self._rule.query if a.symbol.kind in (Kind.HELPER, Kind.CONSTRUCTOR)]
        while atom := next((a for a in waiting if self._is_ready(a, waiting)), None):
            waiting.remove(atom)
            for term in atom.args:
                if term.sort is Sort.Tensor and term not in self._tensors:
                    self._bind(term, self._leaf())
            if atom.symbol.kind is Kind.CONSTRUCTOR:
                if atom.result not in self._tensors and not any(self._add(atom) for _ in range(6)):
                    return None
            elif not step(self._rule, atom, self._values):
                return None
        return list(self._tensors.values())

    def _is_ready(self, atom: RuleAtom, waiting: list[RuleAtom]) -> bool:
        pending = {other.result for other in waiting if other is not atom}
        unknown = [
            t for t in atom.args if not isinstance(t, ConstantTerm) and t not in self._values
        ]
        guesses = atom.symbol.kind is Kind.CONSTRUCTOR
        return all(t not in pending and (guesses or t.sort is Sort.Tensor) for t in unknown)

    def _bind(self, term: Term, tensor: int) -> None:
        self._tensors[term], self._values[term] = tensor, self._program.type(tensor)

    def _some_shape(self) -> tuple[int, ...]:
        rng = self._rng
        if rng.random() < 0.6:
            return self._shape
        if self._is_at_edge and rng.random() < 0.6:
            return rng.choice([self._shape[::-1], self._shape[-1:], (self._shape[-1], self._size)])
        sizes = [1, self._size, self._size, 2 * self._size]
        return tuple(rng.choices(sizes, k=rng.choice([1, 2, len(self._shape), 3])))

    def _leaf(self) -> int:
        rng, number = self._rng, len(self._program.nodes)
        dtype = self._dtype if rng.random() < 0.8 else rng.choice([DType.bool, DType.i32])
        kind = TensorType(dtype, self._some_shape())
        splat = core.Splat(Scalar.of(rng.choice(_NUMBERS), dtype), kind.shape)
        leaves = [core.Input(number, kind), core.Constant(str(number), kind), splat]
        return self._program.add(rng.choices(leaves, [3, 2, 1])[0])

    def _add(self, atom: RuleAtom) -> bool:
        assert atom.symbol.call is not None and atom.result is not None
        operands = [self._tensors[term] for term in atom.args if term.sort is Sort.Tensor]
        shapes = [self._program.shape(x) for x in operands] or [self._shape]
        try:
            attributes = {
                term: self._values.get(term, getattr(term, "value", None))
                if isinstance(term, ConstantTerm) or term in self._values
                else self._attribute(atom, term.sort, shapes)
                for term in atom.args
                if term.sort is not Sort.Tensor
            }
            op = atom.symbol.call(*(attributes[term] for term in atom.args if term in attributes))
            self._bind(atom.result, self._program.add(op, *operands))
        except (Error, ValueError, LookupError):
            return False
        self._values |= attributes
        return True

    def _attribute(self, atom: RuleAtom, sort: Sort, shapes: list[Any]) -> Any:
        rng, rank = self._rng, len(shapes[0])
        if sort is Sort.Function:
            names = [name for name, f in FUNCTIONS.items() if f.arity == len(shapes)]
            casts = _DTYPES * (len(shapes) == 1)
            return rng.choice(REDUCERS if atom.symbol.name == "Reduce" else names + casts)
        if sort is Sort.Contraction:
            return named.matmul_contraction(shapes[0], shapes[-1])
        if sort is Sort.Encoding:
            groups = (), tuple(range(rank - 1)), (rank - 1,)
            return (
                Encoding("rhs", *groups) if rng.random() < 0.4 else Encoding("activation", *groups)
            )
        if sort is Sort.Map:
            return self._map(shapes[0], atom.symbol.name == "Index")
        axes = rng.sample(range(rank), rank)
        lists = [axes, sorted(axes[:1]), sorted(axes[:2]), rng.choices([1, 2], k=max(rank - 2, 0))]
        return {
            Sort.Number: rng.choice([0, 0, 1, 1, 2, -1]),
            Sort.Axes: tuple(rng.choice(lists)),
            Sort.Shape: self._some_shape(),
            Sort.Scalar: Scalar.of(rng.choice(_NUMBERS), self._dtype),
        }[sort]

    def _map(self, source: tuple[int, ...], is_range: bool) -> IndexMap:
        rng, rank = self._rng, len(source)
        if is_range:
            return IndexMap(source, (9,), (rng.choice([*shape_index(source), 2]),))
        stretched = tuple(self._size if size == 1 else size for size in source)
        return rng.choice(
            [
                IndexMap.transpose(source, rng.sample(range(rank), rank)),
                IndexMap.broadcast(source, stretched),
                IndexMap.broadcast(source, (self._size, *source)),
                IndexMap.reshape(source, source[::-1]),
                IndexMap.slice(source, 0, source[0] - 1, -1, source[0]),
            ]
        )


def _values(kind: TensorType, rng: np.random.Generator, special: bool) -> Array:
    shape: Any = kind.shape
    if kind.dtype.numpy.kind != "f":
        return np.asarray(rng.integers(-128, 128, shape) if special else rng.integers(0, 2, shape))
    values = rng.uniform(0.3, 2, shape) * (rng.choice([-1, 1], shape) if rng.random() < 0.5 else 1)
    odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1.0], shape)
    return np.where(rng.random(shape) < 0.3 * special, odd, values)


class _Classes:
    """A saturated e-graph, evaluated node by node."""

    def __init__(self, program: Builder, snapshot: Snapshot, arrays: Mapping[int, Array]) -> None:
        self._arrays, self._constants = arrays, program.constants
        self._types = {row.args[0]: row.result for row in snapshot.rows("type")}
        classes = snapshot.classes
        own = [
            (eclass, ENode(node.op, tuple(classes[x] for x in node.inputs)))
            for eclass, node in zip(classes, program.nodes, strict=True)
        ]
        self._nodes = list(dict.fromkeys([*own, *tensor_nodes(snapshot)]))

    def evaluate(self, seed: int, special: bool) -> dict[int, list[tuple[ENode, Array]]]:
        """The value of each node, from the first values of its operands' classes."""
        found: dict[int, list[tuple[ENode, Array]]] = defaultdict(list)
        waiting = self._nodes
        while True:
            later = []
            for eclass, node in waiting:
                if not all(child in found for child in node.children):
                    later.append((eclass, node))
                    continue
                kind = self._types[eclass]
                if isinstance(node.op, core.Input) and node.op.position in self._arrays:
                    value = self._arrays[node.op.position]
                elif isinstance(node.op, core.Input):
                    value = _values(kind, np.random.default_rng([seed, node.op.position]), special)
                elif isinstance(node.op, core.Constant) and node.op.digest in self._constants:
                    value = self._constants[node.op.digest]
                elif isinstance(node.op, core.Constant):
                    value = _values(kind, np.random.default_rng(int(node.op.digest)), False)
                else:
                    try:
                        value = node.op.evaluate({}, *(found[x][0][1] for x in node.children))
                    except (Error, IndexError, ValueError):
                        continue
                found[eclass].append((node, np.asarray(value).astype(kind.dtype.numpy)))
            if len(later) == len(waiting):
                return found
            waiting = later


def _differ(a: Array, b: Array, promise: str, plain: bool) -> bool:
    """`plain` says that there is no sum, extreme, mask or padding to excuse a difference."""
    if a.shape != b.shape or a.dtype.kind != "f":
        return not np.array_equal(a, b)
    both = np.isfinite(a) & np.isfinite(b)
    if promise == "exact" and (np.isinf(a) & (a == -b)).any():
        return True
    if promise == "exact" and plain:
        signs = (np.signbit(a) != np.signbit(b)) & both
        return not np.array_equal(a, b, equal_nan=True) or bool(signs.any())
    if promise != "fast" and plain and (np.isfinite(a) != np.isfinite(b)).any():
        return True
    return not np.allclose(a[both], b[both], rtol=0.01, atol=0.01)


def _errors(
    rule: Rule, program: Builder, snapshot: Snapshot, arrays: Mapping[int, Array]
) -> Iterator[bool]:
    classes = _Classes(program, snapshot, arrays)
    free = ("Max", "Min", "Relu", "Where", "Concat", "Reduce", "Contract", "MatMul", "Conv")
    words = [atom.symbol.name for atom in rule.query + rule.actions]
    words += [node.op.name for node in program.nodes]
    words += [str(getattr(t, "value", "")) for atom in rule.actions for t in atom.args]
    plain = not any(part in word for word in words for part in (*free, "oftmax", "Norm"))
    runs = [classes.evaluate(seed, seed > 2 and rule.promise != "fast") for seed in range(5)]
    for found in runs:
        for (_, first), *others in found.values():
            yield any(_differ(first, value, rule.promise, plain) for _, value in others)
        for row in snapshot.rows("splat-value"):
            yield any((value != row.result).any() for _, value in found.get(row.args[0], [])[:1])
    for (eclass,) in (row.args for name in _CONSTANT_FACTS for row in snapshot.rows(name)):
        values = [found[eclass][0][1] for found in runs if eclass in found]
        yield any(not np.array_equal(values[0], x, equal_nan=True) for x in values)


def logical_mutant_is_unsound(book: RuleBook, rule: Rule, kind: str = "") -> bool | None:
    """Whether the mutant `rule` makes an e-graph inconsistent. None if it never fires."""
    if decodes_weights(rule):
        return _is_inconsistent(book, rule, *decoding_programs())
    rng, scratch = random.Random(0), Builder()
    guesses = filter(None, (_Guess(rule, scratch, rng, kind).build() for _ in range(_GUESSES)))
    roots = [x for _, tensors in zip(range(_PROGRAMS), guesses, strict=False) for x in tensors]
    program, moved = Builder(), dict[int, int]()
    for at in sorted(set(roots)):
        node = scratch.nodes[at]
        moved[at] = program.add(node.op, *(moved[x] for x in node.inputs))
    return _is_inconsistent(book, rule, program, {})


def is_refuted_by(witness: Mapping[str, Any], book: RuleBook, rule: Rule) -> bool:
    """Whether the rule's sides differ, or have other types, with these values."""
    guess = _Guess(rule, program := Builder(), random.Random(0))
    arrays = guess.give(witness)
    try:
        return guess.build() is not None and bool(_is_inconsistent(book, rule, program, arrays))
    except IllTyped:
        return True


def _is_inconsistent(
    book: RuleBook, rule: Rule, program: Builder, arrays: Mapping[int, Array]
) -> bool | None:
    def is_needed(other: Rule) -> bool:
        unites = any(atom.symbol is vocab.UNION for atom in other.actions)
        is_partner = decodes_weights(rule) and decodes_weights(other)
        return other is rule or is_required(other) or is_partner or not unites

    alone = replace(book, rules=tuple(filter(is_needed, book.rules)))
    try:
        run = saturation.saturate(
            program.nodes, [], alone, LOGICAL, _BUDGET, _TABLES, [rule], program.constants
        )
    except RuleError:
        raise IllTyped from None
    if not run.snapshot.firings.get(rule.name):
        return None
    with np.errstate(all="ignore"):
        return any(_errors(rule, program, run.snapshot, arrays))

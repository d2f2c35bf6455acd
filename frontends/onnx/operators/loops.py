"""Translates the body of a `Loop` or a `Scan`, until the sizes that it carries are settled.

A carried axis whose size changes becomes a symbol of the body, and a count of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import field, replace

from saturant.frontends.common import tasks
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.items import Items, tensors_of
from saturant.frontends.onnx.operators.passages import Passage, names_of
from saturant.frontends.onnx.operators.subgraphs import Subgraph, condition
from saturant.frontends.onnx.scope import inputs_of
from saturant.frontends.onnx.shape_values import GUESS
from saturant.frontends.onnx.values import Value, tensors_only
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, format_shape, symbols_of
from saturant.graph.tasks import control_flow
from saturant.graph.types import TensorType

#: Each carried tensor's sizes in outer terms. One that varies is None.
Shapes = list[tuple[Size | None, ...]]


@dataclass(frozen=True)
class Form:
    """A loop's own operands."""

    trips: Tensor
    starts: Sequence[Value]
    """The carried values, before the first iteration."""
    scanned: Sequence[Tensor]
    is_counted: bool
    """Whether the body also takes a number and a condition, and gives a condition."""
    passages: Sequence[Passage] = ()
    carried: Sequence[Tensor] = ()
    """The tensors of `starts`."""
    shapes: Shapes = field(default_factory=list)
    """Theirs, without the length of any run of items."""

    def through(self, passages: Sequence[Passage]) -> Form:
        carried, shapes = list[Tensor](), Shapes()
        for passage, value in zip(passages, self.starts, strict=True):
            carried += (tensors := passage.packed(value, self.trips.builder))
            shapes += [(None, *x.shape[1:]) if passage.type else x.shape for x in tensors]
        return replace(self, passages=passages, carried=carried, shapes=shapes)


class _Outgrown(Exception):
    """A body gives sequences that need these other passages."""

    def __init__(self, passages: list[Passage]) -> None:
        self.passages = passages


class Iteration:
    """The body, translated for carried tensors of these shapes."""

    def __init__(self, call: OnnxCall, form: Form, shapes: Shapes, by_size: bool) -> None:
        self.body = Subgraph(call, "body")
        self.form, self.shapes, self.by_size = form, shapes, by_size
        self.varying: dict[Size, Size] = {}
        """For each symbol of a size that varies, that size before the first iteration."""
        self.carried: list[Tensor] = []
        self.stacked: list[Tensor] = []
        self.flag: list[Tensor] = []
        """Whether to go on, unless it always does."""

    def translate(self, is_first: bool = False) -> None:
        """If it `is_first`, its number is the constant 0."""
        form, body, start = self.form, self.body, int(self.form.is_counted)
        counter, arguments = self._arguments(is_first)
        outputs, stop = body.translate(arguments, counter), start + len(form.starts)
        require(len(outputs) >= stop, "its body has too few outputs")
        names = [str(x.name) for x in body.graph.output]
        for flag in map(condition, tensors_only(names[:start], outputs[:start])):
            known = body.host.value(flag)
            self.flag = [flag] * (known is None or known.item() != 1)
        self.stacked = tensors_only(names[stop:], outputs[stop:])
        self.carried = self._packed(outputs[start:stop])
        for number, (old, new) in enumerate(zip(form.carried, self.carried, strict=True)):
            if old.dtype is not new.dtype or old.rank != new.rank:
                a, b = (f"{x.dtype.value}{format_shape(x.shape)}" for x in (old, new))
                raise ModelError(
                    f"its body turns carried value {number} from {a} into {b}; "
                    "a change of dtype or rank is not supported"
                )

    def _packed(self, values: Sequence[Value]) -> list[Tensor]:
        form, body, computed = self.form, self.body, self.outputs
        pairs = list(zip(form.passages, values, strict=True))
        for passage, value in pairs:
            parts = value.parts[len(passage.kept) :] if isinstance(value, Items) else [value]
            computed += [x for part in parts for x in tensors_of(part)]
        starts = zip(pairs, form.starts, strict=True)
        wider = [passage.widened(start, body, new, computed) for (passage, new), start in starts]
        if wider != form.passages:
            raise _Outgrown(wider)
        return [x for passage, new in pairs for x in passage.packed(new, body.host.builder, body)]

    def close(self, operands: list[int], stops: bool) -> control_flow.Body:
        form, builder = self.form, self.body.closure.builder
        declared, start = self.body.graph.output, int(form.is_counted)
        others = [*declared[start + len(form.starts) :], *declared[: start * stops]]
        names = [*names_of(form.passages, declared[start:]), *(str(x.name) for x in others)]
        goes_on = self.flag or [scalar(builder, True, DType.bool)]
        return self.body.close(names, [*self.carried, *self.stacked, *goes_on * stops], operands)

    @property
    def next_shapes(self) -> Shapes:
        return [tuple(map(self.body.outside, x.shape)) for x in self.carried]

    @property
    def may_broadcast(self) -> bool:
        """Whether it compares a varying size that starts as 1, which a symbol cannot stretch."""
        units = symbols_of(*(size for size, first in self.varying.items() if first == 1))
        checks = self.body.closure.builder.finish(("", x.node) for x in self.outputs).checks
        return any(check.equal and units & symbols_of(check.left, check.right) for check in checks)

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.carried, *self.stacked, *self.flag]

    def _arguments(self, is_first: bool) -> tuple[Tensor, list[Value]]:
        """The iteration's number, and what the body is given."""
        form, closure, declared = self.form, self.body.closure, inputs_of(self.body.graph)
        skipped = 2 * form.is_counted
        wanted = skipped + len(form.starts) + len(form.scanned)
        require(len(declared) == wanted, f"its body has {len(declared)} inputs, not {wanted}")
        number = self._number(str(declared[0].name) if form.is_counted else "")
        number = number.like(0) if is_first else number
        controls = zip(
            (number, scalar(closure.builder, True, DType.bool)), declared[:skipped], strict=False
        )
        given = [x.reshape((1,) * len(v.type.tensor_type.shape.dim)) for x, v in controls]
        shapes = [*self.shapes, *(x.shape[1:] for x in form.scanned)]
        passages = [*form.passages, *[Passage()] * len(form.scanned)]
        names, arguments = names_of(passages, declared[skipped:]), []
        for name, x, shape in zip(names, (*form.carried, *form.scanned), shapes, strict=True):
            sizes = []
            for axis, size in enumerate(shape):
                if size is None:
                    sizes.append(closure.symbol(f"{name}.{axis}"))
                    self.varying[sizes[-1]] = x.shape[axis]
                else:
                    sizes.append(closure.inside(size))
            arguments.append(closure.argument(name, x.dtype, tuple(sizes)))
        tensors = iter(arguments)
        return number, [*given, *(passage.unpacked(tensors, self.body) for passage in passages)]

    def _number(self, name: str) -> Tensor:
        closure = self.body.closure
        if not self.by_size:
            return closure.argument(name, DType.i64, ())
        closure.argument(name, DType.bool, (closure.symbol(name), 0))
        return scalar(closure.builder, closure.symbol(name), DType.i64)


def _translated(call: OnnxCall, form: Form, shapes: Shapes, by_size: bool) -> Iteration:
    """The iteration's number is data, unless a size turns out to depend on it."""
    iteration = Iteration(call, form, shapes, by_size)
    try:
        iteration.translate()
    except ModelError:
        if by_size or not _needs_number(iteration):
            raise
    if by_size or not _needs_number(iteration):
        return iteration
    return _translated(call, form, shapes, by_size=True)


def _needs_number(iteration: Iteration) -> bool:
    """Whether a tensor that was wanted as a size follows from the number, the body's first node."""
    nodes = iteration.body.closure.builder.nodes
    reached = reachable((x.node for x in iteration.body.host.wanted), lambda at: nodes[at].inputs)
    return iteration.form.is_counted and 0 in reached


def _common(a: Shapes, b: Shapes) -> Shapes:
    pairs = (zip(x, y, strict=True) for x, y in zip(a, b, strict=True))
    return [tuple(m if m == n else None for m, n in pair) for pair in pairs]


def _settled(call: OnnxCall, iteration: Iteration) -> Iteration:
    """The translation whose shapes hold for this iteration and all after it."""
    while (shapes := _common(iteration.shapes, iteration.next_shapes)) != iteration.shapes:
        iteration = _translated(call, iteration.form, shapes, iteration.by_size)
    return iteration


def _iterations(call: OnnxCall, form: Form) -> list[Iteration]:
    """One translation for all iterations, or else the first by itself and one for the rest."""
    first = _translated(call, form, form.shapes, by_size=False)
    every = _settled(call, first)
    if not every.may_broadcast:
        return [every]
    rest = _settled(call, _translated(call, form, first.next_shapes, every.by_size))
    if rest.by_size != first.by_size:
        first = _translated(call, form, first.shapes, by_size=True)
    return [first, rest]


def _after_refusal(call: OnnxCall, form: Form) -> list[Passage]:
    """A body may be refused only because a sequence is taken to be as short as it starts.

    An empty one has no type until the body adds to it, which the first iteration alone may show.
    """
    with suppress(ModelError):
        looser = [x.loosened(start) for x, start in zip(form.passages, form.starts, strict=True)]
        if looser != form.passages or not any(x == Passage(True, 0) for x in looser):
            return looser
        try:
            Iteration(call, form, form.shapes, by_size=False).translate(is_first=True)
        except _Outgrown as outgrown:
            return outgrown.passages
    return list(form.passages)


def run_loop(call: OnnxCall, form: Form) -> list[Value]:
    """The carried values after the last iteration, and then the stacked tensors."""
    passages, source = [Passage.into_loop(x) for x in form.starts], call.builder.source
    while True:
        call.builder.source = source
        try:
            iterations = _iterations(call, form := form.through(passages))
        except _Outgrown as outgrown:
            passages = outgrown.passages
        except ModelError:
            if (passages := _after_refusal(call, form)) == form.passages:
                raise
        else:
            results = iter(_run(call, form, iterations))
            return [*(passage.unpacked(results) for passage in passages), *results]


def _run(call: OnnxCall, form: Form, iterations: Sequence[Iteration]) -> list[Tensor]:
    builder, last = call.builder, iterations[-1]
    count = len(form.starts) + len(last.stacked)
    require(call.outputs <= count, f"it has {call.outputs} outputs, but its body gives {count}")
    stops = any(iteration.flag for iteration in iterations)
    known = call.host.value(form.trips)
    limit: Size | None = None if known is None else ar.maximum(known.item(), 0)
    require(
        stops or limit != control_flow.UNBOUNDED,
        "it never ends: it has no trip count, and never stops",
    )
    finals: Shapes = [x.shape for x in form.carried]
    slices = _slices(last)
    for iteration in iterations:
        finals, slices = _common(finals, iteration.next_shapes), _common(slices, _slices(iteration))
    empties = [
        scalar(builder, 0, x.dtype).broadcast((0, *(0 if n is None else n for n in shape)))
        for x, shape in zip(last.stacked, slices, strict=True)
    ]
    if limit == 0:
        return [*form.carried, *empties]
    operands = [x.node for x in (form.trips, *form.carried, *form.scanned, *empties)]
    bodies = tuple(iteration.close(operands, stops) for iteration in iterations)
    sizes = len(form.carried), len(form.scanned), len(empties)
    task = control_flow.Loop(bodies, *sizes, stops, last.by_size)

    def results(unknown: Callable[[Size], Size]) -> list[TensorType]:
        is_open = bool(empties) and (stops or limit is None)
        trips = unknown(GUESS) if is_open else limit
        shapes = [*finals, *((trips, *shape) for shape in slices)]
        return [
            TensorType(x.dtype, tuple(unknown(GUESS) if n is None else n for n in shape))
            for x, shape in zip((*form.carried, *empties), shapes, strict=True)
        ]

    return tasks.run(task, [Tensor(builder, node) for node in operands], results)


def _slices(iteration: Iteration) -> Shapes:
    return [tuple(map(iteration.body.outside, x.shape)) for x in iteration.stacked]

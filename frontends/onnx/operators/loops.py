"""Translates the body of a `Loop` or a `Scan`, until the sizes that it carries are settled.

A carried axis whose size changes becomes a symbol of the body, and a count of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from saturant.frontends.common import tasks
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.operators.subgraphs import Subgraph, condition
from saturant.frontends.onnx.scope import inputs_of
from saturant.frontends.onnx.shape_values import GUESS
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, format_shape, symbols_of
from saturant.graph.tasks import control_flow
from saturant.graph.types import TensorType

#: The trip count of a loop that has none.
UNBOUNDED = 2**63 - 1

#: Each carried tensor's sizes in outer terms. One that varies is None.
Shapes = list[tuple[Size | None, ...]]


@dataclass(frozen=True)
class Form:
    """A loop's own operands."""

    trips: Tensor
    carried: Sequence[Tensor]
    scanned: Sequence[Tensor]
    is_counted: bool
    """Whether the body also takes a number and a condition, and gives a condition."""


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

    def translate(self) -> None:
        form, count = self.form, len(self.form.carried)
        number, arguments = self._arguments()
        outputs = self.body.translate(arguments, number)
        require(len(outputs) >= count + form.is_counted, "its body has too few outputs")
        if form.is_counted:
            flag = condition(outputs.pop(0))
            known = self.body.host.value(flag)
            self.flag = [flag] * (known is None or known.item() != 1)
        self.carried, self.stacked = outputs[:count], outputs[count:]
        for number, (old, new) in enumerate(zip(form.carried, self.carried, strict=True)):
            if old.dtype is not new.dtype or old.rank != new.rank:
                a, b = (f"{x.dtype.value}{format_shape(x.shape)}" for x in (old, new))
                raise ModelError(
                    f"its body turns carried value {number} from {a} into {b}; "
                    "a change of dtype or rank is not supported"
                )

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

    def _arguments(self) -> tuple[Tensor, list[Tensor]]:
        """The iteration's number, and what the body is given."""
        form, closure, declared = self.form, self.body.closure, inputs_of(self.body.graph)
        skipped = 2 * form.is_counted
        wanted = skipped + len(form.carried) + len(form.scanned)
        require(len(declared) == wanted, f"its body has {len(declared)} inputs, not {wanted}")
        number = self._number(str(declared[0].name) if form.is_counted else "")
        controls = zip(
            (number, scalar(closure.builder, True, DType.bool)), declared[:skipped], strict=False
        )
        arguments = [x.reshape((1,) * len(v.type.tensor_type.shape.dim)) for x, v in controls]
        shapes = [*self.shapes, *(x.shape[1:] for x in form.scanned)]
        for value, x, shape in zip(
            declared[skipped:], (*form.carried, *form.scanned), shapes, strict=True
        ):
            sizes = []
            for axis, size in enumerate(shape):
                if size is None:
                    sizes.append(closure.symbol(f"{value.name}.{axis}"))
                    self.varying[sizes[-1]] = x.shape[axis]
                else:
                    sizes.append(closure.inside(size))
            arguments.append(closure.argument(str(value.name), x.dtype, tuple(sizes)))
        return number, arguments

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
    first = _translated(call, form, [x.shape for x in form.carried], by_size=False)
    every = _settled(call, first)
    if not every.may_broadcast:
        return [every]
    rest = _settled(call, _translated(call, form, first.next_shapes, every.by_size))
    if rest.by_size != first.by_size:
        first = _translated(call, form, first.shapes, by_size=True)
    return [first, rest]


def run_loop(call: OnnxCall, form: Form) -> list[Tensor]:
    """The carried tensors after the last iteration, and then the stacked ones."""
    iterations = _iterations(call, form)
    builder, last = call.builder, iterations[-1]
    count = len(last.carried) + len(last.stacked)
    require(call.outputs <= count, f"it has {call.outputs} outputs, but its body gives {count}")
    stops = any(iteration.flag for iteration in iterations)
    known = call.host.value(form.trips)
    limit: Size | None = None if known is None else ar.maximum(known.item(), 0)
    require(stops or limit != UNBOUNDED, "it never ends: it has no trip count, and never stops")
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
    bodies = []
    for iteration in iterations:
        goes_on = iteration.flag or [scalar(iteration.body.closure.builder, True, DType.bool)]
        outputs = [*iteration.carried, *iteration.stacked, *goes_on * stops]
        bodies.append(iteration.body.close(outputs, operands, skipped=form.is_counted))
    sizes = len(form.carried), len(form.scanned), len(empties)
    task = control_flow.Loop(tuple(bodies), *sizes, stops, last.by_size)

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

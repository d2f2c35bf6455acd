"""Shrinks a failing program, and writes it out with its plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from saturant.backends.binding import Binder
from saturant.engine.tolerance.estimates import Estimate
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.interpreter import walk
from saturant.graph.ops import core, jagged
from saturant.graph.plan import Kernel, KernelOp
from saturant.graph.sizes.expr import Axis, format_shape
from saturant.tools.check.kernels.programs import Example
from saturant.tools.check.kernels.trials import Failure
from saturant.tools.check.lowered.running import as_program
from saturant.tools.generate.draft import Run, Unpredictable, predict

#: How many smaller programs are tried.
_ATTEMPTS = 30
#: How many elements of an array are printed.
_SHOWN = 8


class _Part(NamedTuple):
    """What some outputs need, where the node `cut`, if any, becomes an input."""

    outputs: tuple[int, ...]
    cut: int = -1

    def nodes(self, graph: Graph) -> list[int]:
        wanted = set(self.outputs)
        for at in reversed(range(len(graph.nodes))):
            if at in wanted and at != self.cut:
                wanted.update(graph.nodes[at].inputs, graph.behind(graph.nodes[at].op.symbols()))
        return sorted(wanted)


def shrink(failure: Failure, retry: Callable[[Example], Failure | None]) -> Failure:
    """A failure of a program with fewer nodes, as far as a fixed number of attempts gets."""
    left = 0 if failure.hung else _ATTEMPTS
    while left:
        for part in _parts(failure.example)[:left]:
            left -= 1
            try:
                smaller = retry(_extract(failure.example, part))
            except Unpredictable:
                continue
            if smaller:
                failure = smaller
                break
        else:
            break
    return failure


def _parts(example: Example) -> list[_Part]:
    """The smaller programs, those nearest to half the size first."""
    graph, folded = example.program.graph, example.program.folded
    outputs = tuple(port.node for port in graph.outputs)
    computed = [
        at
        for at, node in enumerate(graph.nodes)
        if node.inputs and at not in folded and not node.type.encoding
        if not isinstance(node.op, core.Copy)
    ]
    parts = [_Part((at,)) for at in computed]
    # Offsets that came as an input would be the rows of no column.
    cuts = (at for at in computed if not isinstance(graph.nodes[at].op, jagged.Offsets))
    parts += [_Part(outputs, at) for at in cuts if at not in outputs and not graph.counts]
    parts += [_Part(tuple(x for x in outputs if x != at)) for at in outputs if len(outputs) > 2]
    whole = len(_Part(outputs).nodes(graph))
    sizes = {part: len(part.nodes(graph)) for part in parts}
    smaller = (part for part in sizes if sizes[part] < whole)
    return sorted(smaller, key=lambda part: abs(2 * sizes[part] - whole))


def _extract(example: Example, part: _Part) -> Example:
    graph, builder = example.program.graph, Builder()
    # An input that brings in a symbol stays, whether or not it is read.
    symbolic = (port.node for port in graph.inputs if not graph.nodes[port.node].type.is_static)
    kept = sorted({*part.nodes(graph), *symbolic})
    new: dict[int, int] = {}
    inputs: dict[str, int] = {}
    builder.constants = dict(graph.constants)
    for at in kept:
        node = graph.nodes[at]
        if at == part.cut or isinstance(node.op, core.Input):
            new[at] = builder.input(name := f"x{len(inputs)}", node.type)
            inputs[name] = at
        elif isinstance(node.op, core.Copy):
            new[at] = new[node.inputs[0]]
        else:
            new[at] = builder.add(node.op, *(new[x] for x in node.inputs))
    for count in graph.counts:
        if count.node in new:
            builder.adopt(replace(count, node=new[count.node]))
    smaller = builder.finish((f"y{number}", new[at]) for number, at in enumerate(part.outputs))
    runs = []
    for run in example.runs:
        arrays = [run.feeds[port.name] for port in graph.inputs]
        symbols = Binder(graph).bind(arrays)[1].symbols
        values = dict(walk(graph, list(inputs.values()), arrays, symbols))
        feeds = {name: values[at] for name, at in inputs.items()}
        expected = _expect(smaller, list(feeds.values()), dict(symbols), example.exact)
        runs.append(Run(feeds, expected))
    folded = {new[at] for at in example.program.folded if at in new}
    return replace(example, program=as_program(smaller, folded), runs=runs)


def _expect(
    graph: Graph, inputs: Sequence[Array], symbols: dict[str, int], exact: bool
) -> list[Estimate]:
    """What each output may be. Raises `Unpredictable`."""
    ranges: list[Estimate] = []
    counted = {count.node: count.name for count in graph.counts}
    for at, node in enumerate(graph.nodes):
        if isinstance(node.op, core.Input):
            ranges.append(Estimate(inputs[node.op.position]))
        elif isinstance(node.op, core.Constant):
            ranges.append(Estimate(graph.constants[node.op.digest]))
        else:
            operands = [ranges[x] for x in node.inputs]
            ranges.append(predict(graph.nodes, at, operands, symbols, exact))
        if at in counted:
            symbols[counted[at]] = int(ranges[at].value.flat[-1])
    return [ranges[port.node] for port in graph.outputs]


def describe(failure: Failure) -> str:
    """What went wrong, then the program with its inputs, then the plan's kernels."""
    example = failure.example
    graph = example.program.graph
    arrays = {f"constant {digest[:8]}": array for digest, array in graph.constants.items()}
    arrays |= {f"t{port.node}": example.runs[failure.run].feeds[port.name] for port in graph.inputs}
    lines = [failure.problem, "the program:", *(f"  {line}" for line in str(graph).splitlines())]
    for name, array in arrays.items():
        shown = " ".join(map(str, array.flat[:_SHOWN])) + " ..." * (array.size > _SHOWN)
        lines.append(f"  {name} {list(array.shape)} holds {shown or 'nothing'}")
    if failure.plan:
        lines.append(f"its plan, for {example.target.name} and {example.threads} thread(s):")
        lines += [f"  {line}" for kernel in failure.plan.kernels for line in _listing(kernel)]
    return "\n".join(lines)


def _listing(kernel: Kernel) -> Iterator[str]:
    rows = f" with rows {_show(kernel.rows)}" if kernel.rows != kernel.axes else ""
    yield f"{kernel.kind} kernel over {_show(kernel.axes)}{rows}:"
    for number, step in enumerate(kernel.steps):
        yield f"  v{number} = {type(step).__name__}({', '.join(_arguments(step))})"
    for result in kernel.results:
        yield f"  t{result.tensor}{format_shape(result.index)} = v{result.value}"


def _arguments(step: KernelOp) -> Iterator[str]:
    for name in (field.name for field in fields(step) if field.name not in ("dtype", "args")):
        value = getattr(step, name)
        if name == "rounds":
            yield from ["rounded"] * value
        else:
            yield f"t{value}" if name in ("tensor", "gather") else _show(value)
    yield from (f"v{arg}" for arg in step.args)


def _show(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value))}]"
    return f"{value} < {value.extent}" if isinstance(value, Axis) else str(value)

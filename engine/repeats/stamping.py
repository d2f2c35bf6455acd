"""Makes the plan of a whole model from that of a shortened one.

It starts at the outputs, with the greatest shift, and goes back through the template. Whenever
it passes the `cut` it goes on one layer later in the template, with one shift less.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from saturant.engine.kernels.needs import stored_for_the_host
from saturant.engine.repeats.renumbering import Renumbering
from saturant.engine.repeats.shortening import Shortened
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.ops import core, lists
from saturant.graph.plan import Kernel, KernelPlan

KernelNotes = tuple[int, bool, frozenset[str]]
"""The node at whose place a kernel runs, whether it is right at every shift, and those of its
sources that name only what the layers share."""
Stamp = tuple[int, int]
"""A node or a kernel of a template, and a shift."""


class Template(NamedTuple):
    """The plan of a shortened model, without weights, and what is proved of it."""

    plan: KernelPlan
    notes: tuple[KernelNotes, ...]
    own: int
    """How many nodes the program has. The rest are parts of its chains."""
    general: frozenset[int]
    onward: Mapping[int, int]
    """Both as in `Induction`."""
    late: frozenset[int]
    """The source's nodes that follow from the run."""
    cut: int
    """The place of the first kernel that repeats."""


class _Misfit(Exception):
    """The kernels on the two sides of a cut do not fit together, or are not proved to."""


def _require(fits: bool) -> None:
    if not fits:
        raise _Misfit


def stamped(template: Template, short: Shortened) -> KernelPlan | None:
    """None unless each tensor is written once, before it is read, and only if it is needed."""
    if not short.dropped:
        return _with_weights(template.plan, short)
    try:
        return _Stamper(template, short).plan()
    except _Misfit:
        return None


def _with_weights(plan: KernelPlan, short: Shortened) -> KernelPlan:
    digests, whole = short.digests(0), short.whole

    def named(node: Node) -> Node:
        if isinstance(op := node.op, core.Constant):
            return replace(node, op=core.Constant(digests[op.digest], op.type))
        return node

    nodes = tuple(map(named, plan.graph.nodes))
    graph = replace(
        plan.graph, nodes=nodes, constants=_constants(whole, nodes), header=whole.header
    )
    return replace(plan, graph=graph)


def _constants(whole: Graph, nodes: Iterable[Node]) -> dict[str, Array]:
    digests = {node.op.digest for node in nodes if isinstance(node.op, core.Constant)}
    return {name: array for name, array in whole.constants.items() if name in digests}


class _Stamper:
    def __init__(self, template: Template, short: Shortened) -> None:
        self._template, self._short, self._old = template, short, template.plan.graph
        self._writers: dict[int, list[int]] = defaultdict(list)
        for number, kernel in enumerate(template.plan.kernels):
            for tensor in kernel.written:
                self._writers[tensor].append(number)
        self._memory = {x for kernel in template.plan.kernels for x in kernel.reads}
        self._memory.update(self._writers, stored_for_the_host(self._old))
        whole = short.whole
        self._nodes = [whole.nodes[port.node] for port in whole.inputs]
        self._sources = [whole.sources[port.node] for port in whole.inputs]
        self._inputs = {port.node: at for at, port in enumerate(whole.inputs)}
        self._made: dict[Stamp, int] = {}
        self._equal: dict[tuple[object, ...], int] = {}
        self._needs: list[Stamp] = []
        self._digests, self._names = cache(short.digests), cache(self._names_at)

    def plan(self) -> KernelPlan:
        old, whole = self._old, self._short.whole
        ends = list(map(self._output, self._short.outputs))
        asserts = [self._node(*self._home(at)) for at in old.asserts]
        self._needs += map(self._home, (*old.asserts, *old.checked))
        for at, shift in (*self._needs, *ends):
            is_copy = isinstance(old.nodes[at].op, core.Copy)
            self._node(old.nodes[at].inputs[0] if is_copy else at, shift)
        counts = [replace(x, node=self._node(*self._home(x.node))) for x in old.counts]
        outputs = [self._port(number, *end) for number, end in enumerate(ends)]
        _require(len(set(outputs)) == len(outputs) and all(x in self._writers for x, _ in ends))
        self._needs += ends
        kernels = self._kernels()
        graph = replace(
            whole,
            nodes=tuple(self._nodes),
            inputs=tuple(Port(port.name, at) for at, port in enumerate(whole.inputs)),
            outputs=tuple(map(Port, (port.name for port in whole.outputs), outputs)),
            constants=_constants(whole, self._nodes),
            sources=tuple(self._sources),
            counts=tuple(sorted(counts, key=lambda count: count.node)),
            asserts=tuple(asserts),
        )
        plan, kept = self._template.plan, self._short.kept
        cost, layers = sum(x.cost for x in kernels), ((kept, kept + self._short.dropped),)
        search = replace(plan.search, cost=cost, lower_bound=0.0, layers=layers)
        return replace(plan, graph=graph, kernels=kernels, search=search)

    def _is_early(self, tensor: int) -> bool:
        return tensor in self._writers and self._writers[tensor][-1] < self._template.cut

    @cached_property
    def _steps(self) -> dict[int, int]:
        """The nodes that give way to their counterparts in the next layer, if they have a shift."""
        general, writers = self._template.general, self._writers
        return {
            at: later
            for at, later in self._template.onward.items()
            if at == later or at not in general or (self._is_early(at) and later in writers)
        }

    def _settled(self, at: int, shift: int, steps: Mapping[int, int] | None = None) -> Stamp:
        steps = steps or self._steps
        while shift and at in steps:
            at, shift = steps[at], 0 if steps[at] == at else shift - 1
        return at, shift

    def _home(self, at: int) -> Stamp:
        """A node that the whole has just once."""
        return self._settled(at, self._short.dropped * (at in self._template.late))

    def _output(self, options: Iterable[tuple[int, int]]) -> Stamp:
        stamps = [(self._old.outputs[number].node, shift) for number, shift in options]
        return next((x for x in stamps if not self._is_early(x[0])), self._settled(*stamps[-1]))

    def _port(self, number: int, at: int, shift: int) -> int:
        node = self._old.nodes[at]
        if not isinstance(node.op, core.Copy):
            return self._node(at, shift)
        _require((at, shift) not in self._made)
        return self._add(at, shift, replace(node, op=core.Copy(number)))

    def _node(self, at: int, shift: int) -> int:
        """Its position in the whole. Nodes are added in the order that extraction gives them."""
        made, old = self._made, self._old
        stack = [root := self._settled(at, shift)]
        while stack:
            at, shift = top = stack.pop()
            if top not in made:
                node = old.nodes[at]
                counted = map(self._home, old.behind(node.op.symbols())) if old.counts else ()
                needed = (*counted, *(self._settled(x, shift) for x in node.inputs))
                if missing := [x for x in needed if x not in made]:
                    stack += top, *reversed(missing)
                else:
                    self._add(at, shift, node)
        return made[root]

    def _add(self, at: int, shift: int, node: Node) -> int:
        _require(at in self._template.general or not shift)
        op, short = node.op, self._short
        if isinstance(op, core.Input):
            self._made[at, shift] = self._inputs[short.origin(short.graph.inputs[at].node, shift)]
            return self._made[at, shift]
        if isinstance(op, core.Constant):
            op = core.Constant(self._digests(shift)[op.digest], node.type)
        if isinstance(op, lists.Host):
            self._needs += (self._settled(x, shift) for x in self._old.task_operands(at))
        inputs = tuple(self._made[self._settled(x, shift)] for x in node.inputs)
        key = (op, inputs) if at < self._template.own else (at, shift)
        position = self._made[at, shift] = self._equal.setdefault(key, len(self._nodes))
        if position == len(self._nodes):
            self._nodes.append(Node(op, inputs, node.type, node.is_sensitive))
            sources = self._old.sources[at]
            shared = set(sources if self._template.onward.get(at) == at else ())
            self._sources.append(self._renamed(shift, shared, sources))
        return position

    def _renamed(self, shift: int, shared: Set[str], sources: tuple[str, ...]) -> tuple[str, ...]:
        """What is `shared` is named after the first layer, after the last, or after them all."""
        names, last = self._names(shift), self._short.dropped
        if not shared:
            return tuple(dict.fromkeys(names.get(x, x) for x in sources))
        before = {later: x for x, later in self._names(1).items() if later in shared}
        common = [x for x in sources if before.get(x) in shared]
        moved = {x: self._names(last).get(x, x) for x in before.keys() - common}
        own = (moved.get(x, x) if x in shared else names.get(x, x) for x in sources)
        others = (self._names(n).get(x, x) for n in range(1, last + 1) for x in common)
        return tuple(dict.fromkeys((*own, *others)))

    def _names_at(self, shift: int) -> dict[str, str]:
        """The source operations at a shift, by their names in the template."""
        short, sources = self._short, self._short.whole.sources
        run = (x for at, x in enumerate(short.origins) if len(x) > 1 and at not in short.hidden)
        return dict(
            pair for x in run for pair in zip(sources[x[0]], sources[x[shift]], strict=False)
        )

    def _kernels(self) -> tuple[Kernel, ...]:
        stamps = sorted(self._needed(), key=self._place)
        kernels = tuple(self._kernel(*x) for x in stamps)
        last = {x: place for place, kernel in enumerate(kernels) for x in kernel.written}
        for place, kernel in enumerate(kernels):
            _require(all(last.get(x, -1) < place for x in kernel.reads if x not in kernel.written))
        return kernels

    def _place(self, kernel: Stamp) -> tuple[int, int]:
        number, shift = kernel
        return self._node(self._template.notes[number][0], shift), number

    def _needed(self) -> Iterator[Stamp]:
        """The kernels that write what is needed in memory, and what those read in turn."""
        template, wanted = self._template, set[int]()
        written, values = dict[int, Stamp](), dict[Stamp, int]()
        for at, shift in self._needs:
            _require(at in self._memory)
            wanted.add(tensor := self._node(at, shift))
            for number in self._writers.get(at, ()) if tensor not in written else ():
                _require(template.notes[number][1] or not shift)
                kernel = template.plan.kernels[number]
                for result in kernel.written:
                    own = self._node(result, shift)
                    _require(written.setdefault(own, (result, shift)) == (result, shift))
                    value = self._settled(result, shift, template.onward)
                    _require(values.setdefault(value, own) == own)
                self._needs += (self._settled(x, shift) for x in kernel.reads)
                yield number, shift
        _require(wanted.issuperset(written))

    def _kernel(self, number: int, shift: int) -> Kernel:
        rename = partial(self._renamed, shift, self._template.notes[number][2])
        return Renumbering(partial(self._node, shift=shift), rename).kernel(
            self._template.plan.kernels[number]
        )

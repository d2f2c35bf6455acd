"""What must run before what. The order comes from reads, writes and counts alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from saturant.graph.graph import Graph
from saturant.graph.ops import lists
from saturant.graph.records import dataclass
from saturant.graph.schedule import RoutineCall
from saturant.graph.sizes.expr import Atom, Size, Symbol
from saturant.graph.sizes.valuation import factors, inside_out, parts
from saturant.graph.tasks.control_flow import with_passed


class Work(NamedTuple):
    """A call, with the tensors that it reads and those that it writes."""

    call: RoutineCall
    reads: tuple[int, ...]
    writes: Mapping[int, Size]
    """With the bytes of each."""
    nodes: tuple[int, ...]
    """What its kernel computes: `writes`, unless that only holds totals on the way."""
    overwritable: Mapping[int, tuple[int, ...]] = {}
    """For what it writes, the operands whose place that can take."""


@dataclass(eq=False)
class Job:
    """A call, a task, or a gate: a job that takes no time, and stands for all that it needs."""

    work: Work | None = None
    host: int | None = None
    reads: tuple[int, ...] = ()
    """With each operand of a region that one of them may lie in."""
    needs: list[Job] = field(default_factory=list)
    """What must have ended before it starts."""
    sizers: list[Job] = field(default_factory=list)
    """Those of them whose counts its memory is allocated by."""
    stage: int = 0
    settled: int = 0
    """The first stage that can allocate by what it computed."""

    @property
    def writes(self) -> tuple[int, ...]:
        return tuple(self.work.writes) if self.work else ()

    def overwritten(
        self, dying: Collection[int], is_whole: Callable[[int], bool]
    ) -> dict[int, int]:
        """For the whole buffers that it writes, which of the `dying` ones each replaces."""
        found: dict[int, int] = {}
        for tensor, operands in self.work.overwritable.items() if self.work else ():
            free = [x for x in operands if x in dying and x not in found.values()]
            if free and is_whole(tensor):
                found[tensor] = free[0]
        return found

    @property
    def is_gate(self) -> bool:
        return self.work is None and self.host is None


def host_of(graph: Graph, tensor: int) -> int | None:
    """The `Host` node whose result a tensor is, if it is one."""
    node = graph.nodes[tensor]
    is_result = isinstance(node.op, lists.At) and graph.nodes[node.inputs[0]].op
    return node.inputs[0] if isinstance(is_result, lists.Host) else None


def order_jobs(graph: Graph, works: Sequence[Work]) -> list[Job]:
    """The jobs of a plan, each after those that it needs, and in the earliest stage that can be."""
    jobs = _Linker(graph, works).jobs
    for job in jobs:
        passed = (need.stage + (need.host is not None and job.host is None) for need in job.needs)
        job.stage = max([0, *passed, *(sizer.settled for sizer in job.sizers)])
        own = (need.settled for need in job.needs) if job.is_gate else [job.stage + 1]
        job.settled = max(own)
    return sorted(jobs, key=lambda job: job.stage)


class _Linker:
    """Gives each job its needs. Gates keep their number linear in the plan."""

    def __init__(self, graph: Graph, works: Sequence[Work]) -> None:
        self._graph = graph
        self._shapes = {x.node: graph.nodes[x.node].type.shape for x in graph.outputs}
        self._writers: dict[int, list[Job]] = {}
        self._hosts: dict[int, Job] = {}
        self._unlinked: list[Job] = []
        self._gates: dict[tuple[int, int], Job] = {}
        self._atoms: dict[Atom, Job | None] = {}
        calls = [Job(work, reads=with_passed(graph, work.reads)) for work in works]
        for job in calls:
            for tensor in job.writes:
                self._writers.setdefault(tensor, []).append(job)
        written: dict[int, int] = {}
        for job, work in zip(calls, works, strict=True):
            self._link_call(job, work, written)
            written |= {tensor: written.get(tensor, 0) + 1 for tensor in work.writes}
        for tensor in graph.roots:
            self._source(tensor)
        while self._unlinked:
            self._link_host(self._unlinked.pop())
        jobs = [*calls, *self._hosts.values()]
        self._await_checks(jobs)
        self.jobs = _sorted(jobs)

    def _link_call(self, job: Job, work: Work, written: dict[int, int]) -> None:
        call = work.call
        # An output needs its whole shape, even if an empty axis settles its bytes.
        shapes = (size for tensor in work.writes for size in self._shapes.get(tensor, ()))
        job.sizers = self._counters([*work.writes.values(), *shapes, call.scratch_bytes])
        sources = (self._source(tensor, written.get(tensor)) for tensor in work.reads)
        used = self._counters([call.blocks, *call.sizes, *call.units])
        job.needs = list(dict.fromkeys([*filter(None, sources), *job.sizers, *used]))

    def _link_host(self, job: Job) -> None:
        assert job.host is not None
        results = self._graph.nodes[job.host].type
        assert isinstance(results, lists.ListType)
        used = self._counters([size for item in results.items for size in item.shape])
        sources = filter(None, map(self._source, job.reads))
        job.needs = [need for need in dict.fromkeys([*sources, *used]) if need is not job]

    def _source(self, tensor: int, bands: int | None = None) -> Job | None:
        """The job after which a tensor is in memory, or else its first `bands` are."""
        if writers := self._writers.get(tensor):
            key = tensor, bands or len(writers)
            if key not in self._gates:
                self._gates[key] = _gate(writers[: key[1]])
            return self._gates[key]
        if (host := host_of(self._graph, tensor)) is None:
            return None
        if host not in self._hosts:
            reads = with_passed(self._graph, self._graph.task_operands(host))
            self._hosts[host] = Job(host=host, reads=reads)
            self._unlinked.append(self._hosts[host])
        return self._hosts[host]

    def _counters(self, sizes: Sequence[Size]) -> list[Job]:
        """The jobs after which the sizes are known."""
        if not self._graph.counts:
            return []
        for size in sizes:
            for atom in inside_out(size, self._atoms):
                if isinstance(atom, Symbol):
                    node = self._graph.count_nodes.get(atom.name)
                    self._atoms[atom] = None if node is None else self._source(node)
                else:
                    inner = self._known(parts(atom))
                    self._atoms[atom] = _gate(inner) if inner else None
        return self._known(sizes)

    def _known(self, sizes: Sequence[Size]) -> list[Job]:
        return list(dict.fromkeys(filter(None, map(self._atoms.__getitem__, factors(*sizes)))))

    def _await_checks(self, jobs: list[Job]) -> None:
        """Any job may rely on a check, once rules have moved things, so all wait that can.

        One that leads to a checked count waits for the checks on the counts that lead to it.
        """
        sides = ((check.left, check.right) for check in self._graph.checks)
        checks = [counters for pair in sides if (counters := self._counters(pair))]
        if not checks:
            return
        feeders = _sorted(job for counters in checks for job in counters)
        everything = _gate([job for counters in checks for job in counters])
        leading = set(feeders)
        for job in jobs:
            if job not in leading:
                job.needs.append(everything)
        self._await_earlier_checks([job for job in feeders if not job.is_gate])

    def _await_earlier_checks(self, feeders: list[Job]) -> None:
        graph = self._graph
        nodes = graph.checked
        bits = {node: 1 << number for number, node in enumerate(nodes)}
        ancestors: list[int] = []
        for node in graph.nodes:
            mask = 0
            for operand in (*node.inputs, *graph.behind(node.op.symbols())):
                mask |= ancestors[operand] | bits.get(operand, 0)
            ancestors.append(mask)
        for job in feeders:
            mask = 0
            for tensor in job.work.nodes if job.work else [job.host]:
                assert tensor is not None
                mask |= ancestors[tensor]
            while mask:
                source = self._source(nodes[mask.bit_length() - 1])
                job.needs += [source] if source else []
                mask ^= 1 << mask.bit_length() - 1


def _gate(jobs: Sequence[Job]) -> Job:
    return jobs[0] if len(jobs) == 1 else Job(needs=list(dict.fromkeys(jobs)))


def _sorted(roots: Iterable[Job]) -> list[Job]:
    """The jobs and all that they need, in their own order as far as it can be kept."""
    done: dict[Job, None] = {}
    entered: set[Job] = set()
    pending = list(roots)[::-1]
    while pending:
        job = pending[-1]
        if job in entered:
            done[pending.pop()] = None
            continue
        entered.add(job)
        missing = [need for need in reversed(job.needs) if need not in done]
        assert entered.isdisjoint(missing), "the kernels wait for each other in a cycle"
        pending += missing
    return list(done)

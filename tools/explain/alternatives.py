"""`plan --why`: what else could have computed a value, at what cost, and from which rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from saturant.driver.choosing import chooser
from saturant.driver.sources import onnx_model
from saturant.driver.stages import Scheduled
from saturant.engine.costs.streams import StreamForm
from saturant.engine.explain.alternatives import Inquiry, Placement
from saturant.engine.explain.derivations import Derivation, FusionStep
from saturant.graph.chains import whole_tensors
from saturant.graph.errors import OptionError, RuleError, suggest
from saturant.graph.objective import MEMORY
from saturant.graph.plan import Frame
from saturant.runtime.reports.formatting import amount, counted, flow, memory, printable
from saturant.runtime.reports.record import as_json

_FRAMES = {
    None: "not stored",
    "Resident": "in place already",
    "Both": "stored band by band",
    Frame.Flat: "stored by a loop over its elements",
    Frame.Rows: "stored by a loop over rows",
    Frame.Tiles: "stored from the tiles of a contraction",
    Frame.Segments: "stored by a loop over jagged rows",
    Frame.Folds: "stored by a fold of jagged rows",
    Frame.Scans: "stored by a scan",
    Frame.Lines: "stored by a scatter or a sort of its lines",
    StreamForm.Streams: "stored by a loop over rows, which folds them tile by tile",
    StreamForm.Pieces: "stored by a merge of pieces of its rows",
    StreamForm.ScanPieces: "stored by a scan in pieces",
}


@dataclass(frozen=True)
class Alternative:
    """One way to have a value, with everything else chosen anew to suit it."""

    stage: str
    """"logical" for another formula or layout, and "kernel" for another fusion."""
    text: str
    chosen: bool
    extra: float
    """What it adds to the cost in its e-graph."""
    rules: tuple[str, ...]
    kernels: int | None = None
    pool_bytes: int | None = None


@dataclass(frozen=True)
class Alternatives:
    name: str
    type: str
    model: str
    unit: str
    options: tuple[Alternative, ...]
    untried: int = 0
    """How many dearer formulas were left out."""
    derivation: Derivation | None = None
    """The rewrites from the source's expression to the chosen one, if the plan has the value."""
    fusion: tuple[FusionStep, ...] = ()
    """The kernel rules behind the kernels that compute it, each after those that it builds on."""

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = as_json(asdict(self))
        return data

    def __str__(self) -> str:
        lines = [printable(f"{self.name}: {self.type}, with costs by {self.model}")]
        for stage, title in (("logical", "ways to compute it"), ("kernel", "ways to fuse it")):
            if options := [x for x in self.options if x.stage == stage]:
                lines += ["", title, *(line for x in options for line in self._lines(x))]
            if stage == "logical" and self.untried:
                lines.append(f"{'':14}and {self.untried} more")
        if not any(option.chosen for option in self.options):
            lines += ["", "the plan does without this value"]
        if self.derivation:
            lines += ["", "derivation", *map(printable, _derived(self.derivation, self.fusion))]
        return "\n".join(lines)

    def _lines(self, option: Alternative) -> Iterator[str]:
        extra = ("-" if option.extra < 0 else "+") + amount(abs(option.extra), self.unit)
        yield f"{'chosen' if option.chosen else extra:>12}  {printable(option.text)}"
        if option.kernels is not None and option.pool_bytes is not None:
            yield f"{'':14}{counted(option.kernels, 'kernel')}, pool {memory(option.pool_bytes)}"
        for line in flow("rules", option.rules or ["none"], 86):
            yield f"{'':14}{line}"


def _derived(derivation: Derivation, fusion: Sequence[FusionStep]) -> Iterator[str]:
    yield f"{'source':>12}  {derivation.source}"
    for number, step in enumerate(derivation.steps, 1):
        direction = ", from right to left" * (step.kind == "reversed")
        yield f"{number:>12}  {step.rule} ({step.promise}){direction}"
        if step.kind == "fold":
            yield f"{'':16}{step.before} is evaluated at compile time"
        else:
            yield from (f"{'':16}{step.before}", f"{'':14}= {step.after}")
    yield f"{'chosen':>12}  {derivation.chosen}"
    for number, fused in enumerate(fusion):
        yield f"{'' if number else 'fused by':>12}  {fused.rule} ({fused.promise})"
        yield from (f"{'':16}{fact}" for fact in fused.facts)


def alternatives(scheduled: Scheduled, name: str) -> Alternatives:
    """For a tensor or a kernel of the plan, or a tensor or an operation of the source."""
    space, solution = scheduled.search
    choosing = chooser(scheduled.loaded, space)
    inquiry, program = Inquiry(space, solution, choosing.request), solution.fusions.program
    eclass = _find(scheduled, name)
    formulas, untried = inquiry.formulas(eclass)
    options = [
        Alternative("logical", x.text, x.is_chosen, _settled(x.extra, solution.cost), (*x.rules,))
        for x in formulas
    ]
    fusion: list[FusionStep] = []
    family = inquiry.layouts(eclass)
    computed = {way.tensor for way in solution.ways.values() if way.constructor == "Compute"}
    tensors = [at for at, own in enumerate(program.classes) if own in family and at in computed]
    stored = {tensor for kernel in solution.plan.kernels for tensor in kernel.written}
    for tensor in sorted(tensors, key=lambda at: at not in stored)[:1]:
        for placement in inquiry.placements(tensor):
            try:
                plan = placement.solution.plan
            except RuleError:  # A user's rule offered a kernel that validation refuses.
                continue
            extra = _settled(placement.solution.cost - solution.cost, solution.cost)
            rules = tuple(sorted(step.rule for step in placement.steps))
            head = _describe(placement, tensor), placement.is_chosen, extra, rules
            fusion += placement.steps if placement.is_chosen else ()
            pool = choosing.gauge.footprint(plan).pool
            options.append(Alternative("kernel", *head, len(plan.kernels), pool))
    objective = scheduled.loaded.options.objective.without(MEMORY)
    model, unit = (objective.name, objective.unit) if objective.terms else ("roofline", "seconds")
    type = str(space.logical.type_of(eclass))
    found = tuple(options), untried, inquiry.narrator.derivation(eclass), tuple(fusion)
    return Alternatives(name, type, model, unit, *found)


def _settled(extra: float, whole: float) -> float:
    """Sums in another order differ in their last digits."""
    return extra if abs(extra) > 1e-12 * whole else 0.0


def _find(scheduled: Scheduled, name: str) -> int:
    """The logical e-class behind a name. The plan's own names come before the source's."""
    space, solution = scheduled.search
    graph, classes = space.graph, space.run.snapshot.classes
    known = {source: classes[at] for at, names in enumerate(graph.sources) for source in names}
    # An operation's result goes before the nodes of its definition, which have its name too.
    known |= {x: classes[at] for at in graph.needed(graph.roots) for x in graph.sources[at]}
    own = solution.fusions.program.classes
    chosen = [own[tensor] for tensor in whole_tensors(scheduled.plan, len(own))]
    listed = [kernel for launch in scheduled.report.launches for kernel in launch.kernels]
    known |= {k.name: known[x] for k in listed if k.kind == "task" for x in k.sources if x in known}
    reports = [kernel for kernel in listed if kernel.kind != "task"]
    for report, call in zip(reports, scheduled.lowered.schedule.calls, strict=True):
        kernel = scheduled.plan.kernels[call.kernel]
        known[report.name] = chosen[kernel.writes]
        known |= {x: chosen[at] for x, at in zip(report.writes, kernel.written, strict=False)}
        if len(report.reads) == len(kernel.reads):
            known |= {x: chosen[at] for x, at in zip(report.reads, kernel.reads, strict=True)}
    known |= {port.name: classes[port.node] for port in (*graph.inputs, *graph.outputs)}
    if isinstance(name, str) and name not in known:
        known = {
            value: known[x] for value, x in _producers(scheduled).items() if x in known
        } | known
    if not isinstance(name, str) or name not in known:
        raise OptionError(
            f"no tensor, kernel or source operation is called {name!r}{suggest(str(name), known)}"
        )
    return known[name]


def _producers(scheduled: Scheduled) -> dict[str, str]:
    """For each tensor of an ONNX source that is its operation's only result, that operation."""
    if (model := onnx_model(scheduled.loaded.source)) is None:
        return {}
    from saturant.frontends.onnx.order import node_name

    return {node.output[0]: node_name(node) for node in model.graph.node if len(node.output) == 1}


def _describe(placement: Placement, tensor: int) -> str:
    """How a tensor is stored, and which operations share a kernel with it."""
    solution, text = placement.solution, _FRAMES.get(placement.frame, str(placement.frame))
    results = (kernel.also for kernel in solution.plan.kernels if tensor in kernel.written)
    if others := len(next(results, ())):
        text += f" with {counted(others, 'other result')}"
    nodes, kernels = solution.fusions.program.graph.nodes, list[list[str]]()
    for launch in solution.launches:
        ways = (solution.ways[member] for member in solution.members(launch))
        computed = sorted({way.tensor for way in ways if way.constructor == "Compute"})
        if tensor in computed:
            own = (nodes[at] for at in computed if nodes[at].inputs)
            kernels.append([node.op.name for node in own if "View" not in node.op.name])
    if len(kernels) != 1:
        return f"{text}, and computed in {counted(len(kernels), 'kernel')}" if kernels else text
    counts = Counter(kernels[0]).items()
    fused = " ".join(op if count == 1 else f"{op}*{count}" for op, count in counts)
    return f"{text}, in a kernel of {fused or 'moves alone'}"

"""A compiled program, as far as it needs no compiler. `saturant.Program` adds the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, cast

from saturant.backends import Executable, allocating
from saturant.graph.dtypes import Array
from saturant.graph.errors import FixedAxisError, InputError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.records import dataclass
from saturant.runtime.calling import ByName, Convention, Retraceable, TensorInfo, selected
from saturant.runtime.reports.report import PlanReport
from saturant.runtime.seeds import Seeds

if TYPE_CHECKING:
    from saturant.backends.cpu.executable import CpuExecutable
    from saturant.runtime.reports.profile import Profile


class OtherPrograms(Protocol):
    """Those of the same model, for the calls that one program cannot serve."""

    def rescue(self, arrays: Sequence[Any], error: InputError) -> list[Array]:
        """The outputs of a call that was refused, or else the error again."""

    def run(
        self, feeds: Mapping[str, Any], refusal: InputError | None = None, *, lenient: bool = False
    ) -> list[Array]:
        """The outputs of any call that the model takes."""


@dataclass(frozen=True)
class Origin:
    """What a program was compiled from, so that a variant of it can be compiled."""

    read_graph: Callable[[], Graph]
    options: Mapping[str, Any]
    """`compile`'s options, as plain data."""
    rules: Mapping[str, str] | None
    """The text of the rules that are not built in, by file, if that is known."""
    unsaved: Mapping[str, Any] = field(default_factory=dict)
    """Options that no file holds, such as a cost with its Python functions."""
    files: frozenset[str] = frozenset()
    """What the compile read, and the program is not saved over."""
    saved_at: str = ""
    """The file that the program was loaded from, whose place only that program may take."""
    variants: OtherPrograms | None = None
    pinned: Mapping[str, int] = field(default_factory=dict)
    """The sizes that `shapes` fixed, which no file holds."""

    @cached_property
    def graph(self) -> Graph:
        """The source's graph, less the weights that the program has packed."""
        return self.read_graph()


class RunsCompiled:
    """What calls compiled code, and so is no source to trace: a program or a jitted function."""


@dataclass(frozen=True, eq=False, repr=False)
class CompiledProgram(RunsCompiled):
    executable: Executable
    convention: Convention
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    plan: PlanReport
    origin: Origin
    seeds: Seeds | None = None
    """If it draws random numbers."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The one output or a tuple of them; a traced function's result keeps its structure."""
        convention = self.convention
        return convention.unflatten(self._run(convention.flatten(args, kwargs), self._run_for_call))

    def call_flat(self, arrays: list[Any]) -> Any:
        """What a call returns, given its arrays in the order of `inputs`."""
        return self.convention.unflatten(self._run(arrays))

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Array]:
        """The named outputs, or with `None` all of them, as onnxruntime gives them."""
        positions = selected(names, self._positions) if names else None
        outputs = self._run(self._arrays(feeds))
        return outputs if positions is None else [outputs[position] for position in positions]

    def time_launches(self, feeds: Mapping[str, Any]) -> list[float]:
        """Run once, and give the seconds that each launch of the plan took."""
        return self._measurable().profile(self.seeded(self._arrays(feeds)))

    def time_kernels(self, feeds: Mapping[str, Any]) -> list[float]:
        """Run once, and divide each launch's seconds among its kernels as their blocks took."""
        from saturant.runtime.reports.profile import describe_trace

        arrays = self.seeded(self._arrays(feeds))
        profile = describe_trace(self.plan, self._measurable().trace(arrays))
        return [
            launch.seconds * kernel.seconds / (sum(launch.busy) or 1)
            for launch in profile.launches
            for kernel in launch.kernels
        ]

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Make this call a few times, and give the fastest run's launches, kernels and blocks."""
        from saturant.runtime.rebalance import traces
        from saturant.runtime.reports.profile import describe_trace

        arrays = self.seeded(self.convention.flatten(args, kwargs))
        profile = describe_trace(self.plan, traces(self._measurable(), arrays)[0])
        return replace(profile, files=(*self.origin.files, *filter(None, [self.origin.saved_at])))

    def rebalance(self, /, *args: Any, **kwargs: Any) -> Self:
        """A program whose work is dealt by the times measured in this call, if it is faster.

        Otherwise it is this program. Nothing is compiled, and the weights are shared.
        """
        from saturant.runtime.rebalance import rebalanced

        arrays = self.seeded(self.convention.flatten(args, kwargs))
        found = rebalanced(self._measurable(), self.plan, arrays)
        return replace(self, executable=found[0], plan=found[1]) if found else self

    def seeded(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """What `executable` takes for the next call with these inputs."""
        return arrays if self.seeds is None else [*arrays, next(self.seeds)]

    def _run(
        self, arrays: Sequence[Any], run: Callable[..., list[Array]] | None = None
    ) -> list[Array]:
        arrays = self.seeded(arrays)
        try:
            return (run or self.executable.run)(arrays)
        except InputError as error:
            if isinstance(error, FixedAxisError):
                error.args = (f"{error}{self._how_to_free(error)}",)
            if self.origin.variants is None:
                raise
            refusal = error
        return self.origin.variants.rescue(arrays, refusal)

    def _how_to_free(self, error: FixedAxisError) -> str:
        """A clause that says how to compile a program which takes other sizes on an axis."""
        shapes = {info.name: info.shape for info in self.inputs}
        if error.input not in shapes:
            return ""
        size = shapes[error.input][error.axis]
        pins = [repr(name) for name, n in self.origin.pinned.items() if n == size]
        ways = [f"if it is {' or '.join(pins)}, leave that out of shapes="] if pins else []
        if isinstance(self.convention, Retraceable):
            ways += [self.convention.how_to_free(shapes, error.input, error.axis)]
        return f". To free the axis, {'; or else '.join(ways)}" if ways else ""

    def _measurable(self) -> CpuExecutable:
        if not hasattr(self.executable, "trace"):
            raise OptionError(f"the target {self.plan.target!r} has no launches to time")
        return cast("CpuExecutable", self.executable)

    def _arrays(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, dict | Mapping):
            raise InputError(
                f"feeds must map input names to arrays, not be a {type(feeds).__name__}"
            )
        return self._by_name.flatten((), feeds)

    @cached_property
    def _run_for_call(self) -> Callable[..., list[Array]]:
        """A module's results lie in PyTorch's memory."""
        return allocating(self.executable, getattr(self.convention, "allocate", None))

    @cached_property
    def _by_name(self) -> ByName:
        return ByName(info.name for info in self.inputs)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {info.name: position for position, info in enumerate(self.outputs)}

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in side] for side in (self.inputs, self.outputs))
        return f"<saturant.Program {inputs} -> {outputs} for {self.plan.target}>"

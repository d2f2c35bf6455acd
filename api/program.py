"""A compiled program."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, OptionError
from saturant.runtime.calling import ByName, Convention, TensorInfo, unknown_name
from saturant.runtime.reports.record import PlanReport

if TYPE_CHECKING:
    from saturant.backends.cpu import executable as cpu
    from saturant.driver.kv_cache import Appending, Pairs
    from saturant.runtime.origin import Origin
    from saturant.runtime.reports.profile import Profile
    from saturant.sessions import Session


class Executable(Protocol):
    """What a back end builds."""

    def run(self, arrays: Sequence[Any], /) -> list[Array]:
        """Check the inputs and compute the outputs."""


class Program:
    """What `compile` returns. Call it as its source is called, from any number of threads.

    Outputs belong to the caller, and inputs are never written.
    """

    def __init__(
        self,
        executable: Executable,
        convention: Convention,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
        plan: PlanReport,
        origin: Origin,
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.plan = plan
        self.executable = executable
        self.convention = convention
        self.origin = origin
        self._appending: dict[Pairs, Appending] = {}
        self._by_name = ByName(info.name for info in inputs)
        self._positions = {info.name: position for position, info in enumerate(outputs)}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The one output or a tuple of them; a traced function's result keeps its structure."""
        convention = self.convention
        return convention.unflatten(self.executable.run(convention.flatten(args, kwargs)))

    def call_flat(self, arrays: list[Any]) -> Any:
        """What a call returns, given its arrays in the order of `inputs`."""
        return self.convention.unflatten(self.executable.run(arrays))

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Array]:
        """The named outputs, or with `None` all of them, as onnxruntime gives them."""
        positions = self._select(names) if names else None
        outputs = self.executable.run(self._arrays(feeds))
        return outputs if positions is None else [outputs[position] for position in positions]

    def bind(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Program:
        """A new program in which these inputs are constants, folded and packed once.

        It takes the other arguments. The arrays are copied, and the symbolic dimensions that they
        fix are pinned. `values` serves for names that are not identifiers.
        """
        if not isinstance(values, Mapping | None):
            raise InputError(f"bind takes arrays by name, not a {type(values).__name__}")
        if twice := [name for name in named if name in (values or {})]:
            raise InputError(f"the input {twice[0]!r} is given twice")
        from saturant.driver.bind import bind_inputs, check_values, split_call

        given, graph = {**(values or {}), **named}, self.origin.graph
        values, convention = split_call(self.convention, [x.name for x in self.inputs], given)
        arrays = check_values(graph, values)
        return self.origin.compile(self, bind_inputs(self.origin.whole(self), arrays), convention)

    def session(self, state: Mapping[str, str]) -> Session:
        """A way to call it in which each of these outputs is the next call's input of that name.

        If any appends to its input, as a key-value cache does, the first session with that state
        compiles the program again, so that it does so in place.
        """
        from saturant.driver.kv_cache import Appending
        from saturant.sessions import Session, checked_pairs

        pairs = checked_pairs(self, state)
        if pairs not in self._appending:
            self._appending[pairs] = Appending(self, pairs)
        return Session(self, self._appending[pairs])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its machine code and weights for `saturant.load`, whole or not at all."""
        from saturant.runtime.formats.programs import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        from saturant.runtime.formats.programs import pickled, unpickle

        return unpickle, pickled(self)

    def __copy__(self) -> Program:
        parts = self.executable, self.convention, self.inputs, self.outputs, self.plan, self.origin
        return Program(*parts)

    def __deepcopy__(self, memo: Any) -> Program:
        return self

    def time_launches(self, feeds: Mapping[str, Any]) -> list[float]:
        """Run once, and give the seconds that each launch of the plan took."""
        return self._measurable().profile(self._arrays(feeds))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Make this call a few times, and give the fastest run's launches, kernels and blocks."""
        from saturant.runtime.rebalance import traces
        from saturant.runtime.reports.profile import describe_trace

        arrays = self.convention.flatten(args, kwargs)
        profile = describe_trace(self.plan, traces(self._measurable(), arrays)[0])
        return replace(profile, files=(*self.origin.files, *filter(None, [self.origin.saved_at])))

    def rebalance(self, /, *args: Any, **kwargs: Any) -> Program:
        """A program whose work is dealt by the times measured in this call, if it is faster.

        Otherwise it is this program. Nothing is compiled, and the weights are shared.
        """
        from saturant.runtime.rebalance import rebalanced

        found = rebalanced(self._measurable(), self.plan, self.convention.flatten(args, kwargs))
        if found is None:
            return self
        program = copy.copy(self)
        program.executable, program.plan = found
        return program

    def _measurable(self) -> cpu.CpuExecutable:
        if not hasattr(self.executable, "trace"):
            raise OptionError(f"the target {self.plan.target!r} has no launches to time")
        return cast("cpu.CpuExecutable", self.executable)

    def _arrays(self, feeds: Mapping[str, Any]) -> list[Any]:
        if not isinstance(feeds, dict | Mapping):
            raise InputError(
                f"feeds must map input names to arrays, not be a {type(feeds).__name__}"
            )
        return self._by_name.flatten((), feeds)

    def _select(self, names: Sequence[str]) -> list[int]:
        if not isinstance(names, list | tuple):
            raise InputError(f"the outputs to return must be None or a list, not {names!r}")
        positions: list[int] = []
        for name in names:
            if not isinstance(name, str) or name not in self._positions:
                raise unknown_name("output", name, list(self._positions))
            if self._positions[name] in positions:
                raise InputError(f"the output {name!r} is asked for twice")
            positions.append(self._positions[name])
        return positions

    def __repr__(self) -> str:
        inputs, outputs = ([info.name for info in side] for side in (self.inputs, self.outputs))
        return f"<saturant.Program {inputs} -> {outputs} for {self.plan.target}>"

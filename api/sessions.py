"""State that passes from each call of a program to the next, such as a key-value cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturant.frontends.common.assumptions import breaks_assumption
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.tasks.pytorch import on_host
from saturant.runtime.calling import ByName, unknown_name
from saturant.runtime.positions import Cursor
from saturant.runtime.program import CompiledProgram
from saturant.runtime.state import State
from saturant.system.forks import new_lock


def checked_pairs(program: CompiledProgram, state: Any) -> dict[str, str]:
    """Each output with the input that it feeds."""
    if not isinstance(state, Mapping):
        raise InputError(f"state must map outputs to inputs, not be a {type(state).__name__}")
    inputs, outputs = ({x.name: x for x in side} for side in (program.inputs, program.outputs))
    fed: set[str] = set()
    for output, input in state.items():
        for kind, name, known in (("output", output, outputs), ("input", input, inputs)):
            if not isinstance(name, str) or name not in known:
                raise unknown_name(kind, name, list(known))
        if input in fed:
            raise InputError(f"two outputs feed the input {input!r}")
        fed.add(input)
        a, b = outputs[output], inputs[input]
        if (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)):
            raise InputError(
                f"the output {output!r} is {a.dtype}{list(a.shape)}, and cannot feed "
                f"the input {input!r}, which is {b.dtype}{list(b.shape)}"
            )
    return dict(state)


class Session:
    """Calls a program, and keeps some of its outputs as the next call's inputs.

    An output that appends to its input is written in place, after what is already there. A state
    starts empty if it is appended to, and as zeros otherwise. A call that raises changes no state.
    """

    def __init__(self, program: CompiledProgram, feeds: Mapping[str, str]) -> None:
        self._program, self._feeds, self._lock = program, feeds, new_lock()
        fed = set(feeds.values())
        self.inputs = tuple(x for x in program.inputs if x.name not in fed)
        self.outputs = tuple(x for x in program.outputs if x.name not in feeds)
        self._by_name = ByName(x.name for x in self.inputs)
        self._state = State(program, feeds)
        self._broken: InputError | None = None
        """Why the usual program no longer serves this state."""
        self._positions = Cursor.of(self.inputs if self._state.axes else ())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The outputs that are not state, for the inputs that are not."""
        return self._by_name.unflatten(
            self._step(self._by_name.match(args, kwargs) if args else kwargs)
        )

    def run(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Array]:
        """The same as `Program.run` gives it."""
        if not isinstance(feeds, Mapping) or isinstance(names, str):
            raise InputError("run takes a list of outputs or None, and a dict of inputs")
        known = [x.name for x in self.outputs]
        for name in names or ():
            if name not in known:
                raise unknown_name("output", name, known)
        outputs = dict(zip(known, self._step(self._by_name.match((), feeds)), strict=True))
        return [outputs[name] for name in names or known]

    @property
    def state(self) -> dict[str, Array]:
        """A copy of what the next call will be given, by input and on the host."""
        with self._lock:
            return self._state.copied()

    @property
    def length(self) -> int:
        """How many positions its cache holds."""
        with self._lock:
            return self._state.length

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Start again, with these values by input, and the others as at first."""
        if not isinstance(state, Mapping | None):
            raise InputError(f"state must map inputs to arrays, not be a {type(state).__name__}")
        new, infos = State(self._program, self._feeds), {x.name: x for x in self._program.inputs}
        for name, value in (state or {}).items():
            if name not in self._feeds.values():
                raise unknown_name("state", name, list(self._feeds.values()))
            array, wanted = np.asarray(on_host(value)), infos[name]
            sizes = zip(wanted.shape, array.shape, strict=False)
            fits = all(n == m for n, m in sizes if isinstance(n, int))
            if not fits or (array.dtype, array.ndim) != (wanted.dtype, len(wanted.shape)):
                raise InputError(
                    f"the state {name!r} must be {wanted.dtype}{list(wanted.shape)}, "
                    f"not {array.dtype}{list(array.shape)}"
                )
            new.assign(name, array)
        with self._lock:
            self._state, self._positions = new, self._positions.restarted(new.length)
            self._broken = None

    def truncate(self, length: int) -> None:
        """Forget all but the first `length` positions, as if the later ones had never been given.

        Nothing is copied or computed. Every state must be a cache of one length.
        """
        with self._lock:
            held = self._state.length
            if isinstance(length, bool) or not isinstance(length, int | np.integer):
                raise InputError(f"the length must be a whole number, not {length!r}")
            if not 0 <= length <= held:
                raise InputError(f"the length must be from 0 to the cache's {held}, not {length}")
            self._state.truncate(int(length))
            self._positions = self._positions.truncated(int(length))

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _resumed, (self._program, self._feeds, self._state.copied(), self._positions)

    def _step(self, given: dict[str, Any]) -> list[Array]:
        with self._lock:
            positions = self._positions
            if positions.optional:
                positions = positions.fill(given, self._state.length)
            arrays = self._by_name.flatten((), given)
            try:
                outputs = self._run(arrays)
            except InputError as error:
                error.args = (f"{error}{self._advice(error)}",)
                raise
            self._positions = positions
        return outputs

    def _run(self, arrays: Sequence[Any]) -> list[Array]:
        """Once a call breaks an assumption, as a padded batch does, the later ones would too."""
        if (broken := self._broken) is None:
            try:
                return self._state.run(arrays)
            except InputError as error:
                if not (breaks_assumption(error) and self._state.has_started):
                    raise
                broken = InputError(str(error))
        if (variants := self._program.origin.variants) is None:
            raise broken
        outputs = self._state.run_by(lambda inputs: variants.rescue(inputs, broken), arrays)
        self._broken = broken
        return outputs

    def _advice(self, error: InputError) -> str:
        """What to do about an error that speaks of things which the caller never gave."""
        if breaks_assumption(error):
            return "; call a program that was compiled from the model itself, with the cache"
        if any(f" of input {name!r} must " in str(error) for name in self._feeds.values()):
            return "; the session holds that input from before, and reset() starts again"
        return ""


def _resumed(
    program: Any,
    feeds: Mapping[str, str],
    state: Mapping[str, Any],
    positions: Cursor | None = None,
) -> Session:
    """Pickles hold this function's name."""
    session: Session = program.session(feeds)
    session.reset(state)
    session._positions = positions or session._positions
    return session

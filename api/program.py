"""`saturant.Program` and `saturant.load`."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from saturant.graph.errors import InputError, OptionError
from saturant.runtime.program import CompiledProgram
from saturant.runtime.seeds import checked_seed

if TYPE_CHECKING:
    from saturant.driver.objectives import Cost
    from saturant.sessions import Session


class Program(CompiledProgram):
    """What `compile` returns. Call it as its source is called, from any number of threads.

    Outputs belong to the caller, and inputs are never written.
    """

    @classmethod
    def of(cls, compiled: CompiledProgram) -> Program:
        return cls(*(getattr(compiled, field.name) for field in fields(compiled)))

    def bind(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Program:
        """A new program in which these inputs are constants, folded and packed once.

        It takes the other arguments. The arrays are copied, and the symbolic dimensions that they
        fix are pinned. `values` serves for names that are not identifiers.
        """
        if not isinstance(values, Mapping | None):
            raise InputError(f"bind takes arrays by name, not a {type(values).__name__}")
        if twice := [name for name in named if name in (values or {})]:
            raise InputError(f"the input {twice[0]!r} is given twice")
        from saturant.driver.bind import bind

        return Program.of(bind(self, {**(values or {}), **named}))

    def session(self, state: Mapping[str, str] | None = None) -> Session:
        """A way to call it in which each of these outputs is the next call's input of that name.

        By default they are those that append to an input, as a key-value cache does, or that are
        named as one is. A session runs this program's code, on its weights.
        """
        from saturant.driver.kv_cache import state_of
        from saturant.sessions import Session, checked_pairs

        if state is None and not (state := state_of(self.origin.graph)):
            raise InputError(
                "no output appends to an input, or is named as 'present.0.key' is for "
                "'past_key_values.0.key'; give the session its state={output: input}"
            )
        return Session(self, checked_pairs(self, state))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its machine code and weights for `saturant.load`, whole or not at all."""
        from saturant.runtime.formats.programs import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """A cost's function goes by its name, if it has one."""
        from saturant.runtime.formats.programs import pieces

        cost = None
        with suppress(Exception):  # A user's object may raise anything.
            cost = pickle.dumps(self.origin.unsaved["cost"])
        return unpickle, (b"".join(pieces(self)), cost, sorted(self.origin.files))

    def __copy__(self) -> Program:
        return Program.of(self)

    def __deepcopy__(self, memo: Any) -> Program:
        return self


def load(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    mmap: bool = False,
    cost: Cost | None = None,
    seed: int | None = None,
) -> Program:
    """The program that `Program.save` wrote. The file holds machine code: trust it as code.

    Args:
        path: The file. Every byte of it is checked before any code is linked.
        threads: By default as `compile` was told, or else every usable core of this machine.
        mmap: Whether the weights are mapped and not read, so that processes share them. The file
            may then be replaced or removed, but must not be written to.
        cost: For `bind`, in place of the program's own. A function is not saved.
        seed: For its random numbers, in place of the one that `compile` was given.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"load takes a path, not {path!r}")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise OptionError(f"threads must be a whole number, 1 or more, not {threads!r}")
    from saturant.runtime.formats import programs

    return _with_cost(programs.load(path, threads, mmap, checked_seed(seed)), cost)


def unpickle(data: bytes, cost: bytes | None = None, files: Iterable[str] = ()) -> Program:
    """Pickles hold this function's name, so it must stay where it is."""
    from saturant.runtime.formats.programs import read

    found = None
    with suppress(Exception):  # The program runs without it.
        found = pickle.loads(cost) if cost else None
    program = read(io.BytesIO(data), "the pickled program", None, False)
    origin = replace(program.origin, files=frozenset(files))
    return _with_cost(replace(program, origin=origin), found)


def _with_cost(program: CompiledProgram, cost: Cost | None) -> Program:
    if cost is None:
        return Program.of(program)
    from saturant.driver.objectives import as_data, parse_cost

    objective = parse_cost(cost)
    options = {**program.origin.options, "cost": as_data(objective)}
    origin = replace(program.origin, options=options, unsaved={"cost": objective})
    return Program.of(replace(program, origin=origin))

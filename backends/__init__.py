"""Code generation and run times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol

from saturant.graph.dtypes import Array, NewArray
from saturant.graph.errors import OptionError
from saturant.graph.target import Target, is_gpu


class Executable(Protocol):
    """What a back end builds."""

    def run(self, arrays: Sequence[Any], /) -> list[Array]:
        """The graph's outputs for its inputs, which it checks. Both are in the graph's order.

        Each output is writable, C-contiguous and the caller's alone. No input is written.
        """


def allocating(
    executable: Any, allocate: NewArray | None
) -> Callable[[Sequence[Any]], list[Array]]:
    """An executable's `run`, with large outputs in the caller's memory if it is a CPU's."""
    takes_memory = allocate is not None and hasattr(executable, "run_in")
    return partial(executable.run, allocate=allocate) if takes_memory else executable.run


def resolve_target(name: str) -> Target:
    """The target called `name`, where "cpu" is this machine and "cuda" its current GPU."""
    if is_gpu(name):
        from saturant.backends.cuda import building

        return building.resolve_target(name)
    from saturant.backends.cpu import host

    return host.resolve_target(name)


def require_runnable(name: str) -> None:
    """Raise `OptionError` unless this machine runs the code of a target."""
    if is_gpu(name):
        from saturant.backends.cuda.building import open_device

        open_device(resolve_target(name))
        return
    from saturant.backends.cpu.host import can_run

    if not can_run(resolve_target(name)):
        raise OptionError(
            f"this machine cannot run the target {name!r}; `saturant plan` can still show its plan"
        )


def on_gpu(number: int | None) -> AbstractContextManager[object]:
    """A block in which the GPU with this number is the current one. `None` changes nothing."""
    if number is None:
        return nullcontext()
    from saturant.backends.cuda import gpu

    return gpu.selected(number)

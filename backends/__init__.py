"""Code generation and run times."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from saturant.graph.target import Target, is_gpu


def resolve_target(name: str) -> Target:
    """The target called `name`, where "cpu" is this machine and "cuda" its current GPU."""
    if is_gpu(name):
        from saturant.backends.cuda import building

        return building.resolve_target(name)
    from saturant.backends.cpu import host

    return host.resolve_target(name)


def on_gpu(number: int | None) -> AbstractContextManager[object]:
    """A block in which the GPU with this number is the current one. `None` changes nothing."""
    if number is None:
        return nullcontext()
    from saturant.backends.cuda import gpu

    return gpu.selected(number)

"""Leaves to PyTorch what saturant cannot do, so that `torch.compile` raises only as eager does."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch._dynamo.exc import TorchDynamoException, exceptions_allowed_to_be_fallback

from saturant.frontends.torch.partition import cuts
from saturant.frontends.torch.partition.cuts import Run
from saturant.frontends.torch.proofs.sizes import guard_sizes
from saturant.frontends.torch.walk import NodeError, operator_name
from saturant.graph.errors import AllocationError, Error, InputError, OptionError, RuleError

#: These are about what the user asked of saturant, and not about the model. A warning is raised
#: only by a filter that says so.
_DELIBERATE = (OptionError, RuleError, Warning)


class EagerWarning(UserWarning):
    """Part of a model runs in PyTorch, and not in saturant."""


def warn(message: str) -> None:
    warnings.warn(message, EagerWarning, stacklevel=2)


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def traced_or_eager(compiler: Callable[..., Any], module: Any, examples: Any) -> Any:
    """What a compiler makes of Dynamo's graph, or else that graph as it is."""
    try:
        return compiler(module, examples)
    except (*_DELIBERATE, TorchDynamoException, *exceptions_allowed_to_be_fallback):
        raise  # Dynamo answers the last two by tracing again.
    except Exception as error:
        warn(f"PyTorch runs this whole graph, since it cannot trace it to ATen: {_reason(error)}")
        return module.forward


class Resilient:
    """A graph of ATen operators, which writes to no argument and so can be run again.

    `compiler` makes a function of a graph module. It may leave the compile to the first call.
    """

    _boxed_call = True

    def __init__(self, module: Any, compiler: Callable[[Any], Run]) -> None:
        self._module, self._compiler = module, compiler
        self._has_warned = False
        guard_sizes(module)
        obstacles = cuts.obstacles(module.graph)
        self._is_whole = not obstacles
        self._run = self._around(obstacles) if obstacles else compiler(module)

    def __call__(self, args: list[Any]) -> Any:
        if not self._is_whole:
            return self._run(args)
        try:
            return self._run([*args])
        except _DELIBERATE:
            raise
        except Exception as error:
            failure = error
        if isinstance(failure, InputError | AllocationError):
            return self._refused(args, failure)
        obstacles = {failure.name: str(failure)} if isinstance(failure, NodeError) else {}
        self._run = self._around(obstacles) if obstacles else self._eager(_reason(failure))
        self._is_whole = False
        return self._run(args)

    def _refused(self, args: list[Any], refusal: Error) -> Any:
        """The results of a call that the program refused. If it is a bad one, PyTorch raises."""
        try:
            results = self._module.forward(*args)
        except Exception as error:
            if isinstance(refusal, type(error)):
                raise refusal from None
            error.add_note(f"saturant refused the call too: {refusal}")
            raise
        if not self._has_warned:
            self._has_warned = True
            warn(f"PyTorch runs the calls of this graph that saturant refuses, as here: {refusal}")
        return results

    def _eager(self, reason: str) -> Run:
        warn(f"PyTorch runs this whole graph, since saturant cannot: {reason}")
        return lambda args: self._module.forward(*args)

    def _around(self, obstacles: Mapping[str, str]) -> Run:
        nodes = self._module.graph.nodes
        reasons = {cuts.producer(x): obstacles[x.name] for x in nodes if x.name in obstacles}
        work = list(filter(cuts.is_work, nodes))
        left = [node for node in work if node in reasons]
        if left and left == work:
            return self._eager(reasons[left[0]])
        if left:
            names = ", ".join(sorted(set(map(operator_name, left))))
            why = reasons[left[0]]
            warn(f"PyTorch runs these operators between compiled parts: {names}; {why}")
        return cuts.cut(self._module, reasons, lambda piece: Resilient(piece, self._compiler))


class Recalled(Resilient):
    """The same for a graph of which an earlier trace left only the translation.

    PyTorch runs Dynamo's `module` in its place, which also does what `finish` does after `run`.
    """

    def __init__(self, module: Any, run: Run, finish: Callable[[list[Any], Any], Any]) -> None:
        self._module, self._is_whole, self._has_warned = module, True, False
        self._run = lambda args: partial(finish, args, run(args))

    def __call__(self, args: list[Any]) -> Any:
        outcome = super().__call__(args)
        return outcome() if isinstance(outcome, partial) else outcome

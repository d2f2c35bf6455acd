"""The back end of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from saturant.backends import allocating, resolve_target
from saturant.driver.options import Options, options_from
from saturant.driver.pipeline import compile_source
from saturant.driver.sources import Model
from saturant.engine.costs.roofline import nominal_profile
from saturant.frontends.torch.captured import Captured
from saturant.frontends.torch.convention import ResultLeaf
from saturant.frontends.torch.operators.resampling import kept_whole
from saturant.frontends.torch.partition.cuts import Run
from saturant.frontends.torch.partition.recovery import Resilient, traced_or_eager, warn
from saturant.frontends.torch.training.decompositions import decompositions
from saturant.frontends.torch.training.dropout import with_keys
from saturant.frontends.torch.training.halves import keeping_saved_tensors, partition
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.graph.ops.lists import Host
from saturant.graph.tasks.pytorch import TorchOperator, array_of, new_array, own_tensor
from saturant.system.forks import new_lock
from saturant.torch import freezing

#: How many sets of parameters one graph is compiled for. Any others are then inputs.
MAX_FROZEN = 8


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="saturant")` calls with each graph that it captures.

    `options` are those of `saturant.compile`, and `freeze`, which makes parameters constants.
    """
    from torch._dynamo.backends.common import aot_autograd

    keywords = dict(options or {})
    freeze = bool(keywords.pop("freeze", False))
    if mode is not None or keywords.keys() & {"shapes", "dynamic_shapes"}:
        raise OptionError(
            "the saturant back end has no modes, and torch.compile chooses the shapes"
        )
    checked = options_from("the saturant back end", keywords)

    def compiled(graph: Any, _: Any, trains: bool = True) -> Any:
        make = partial(_Compiled, options=checked, freeze=freeze, trains=trains)
        return with_keys(graph, partial(Resilient, compiler=make))

    device = nominal_profile(resolve_target("cpu"), 1)
    compiler: Callable[..., Callable[..., Any]] = aot_autograd(
        inference_compiler=partial(compiled, trains=False),
        fw_compiler=compiled,
        partition_fn=partial(partition, device, checked.memory_limit),
        decompositions=decompositions(checked.ops or ()),
    )
    with kept_whole(), keeping_saved_tensors():
        return traced_or_eager(compiler, module, example_inputs)


class _Compiled:
    """A graph, which is compiled at its first call, since that has the real parameters.

    If it `trains`, those that need gradients are about to change, and are never constants.
    """

    _boxed_call = True

    def __init__(self, module: Any, options: Options, freeze: bool, trains: bool) -> None:
        self._options, self._freeze, self._trains = options, freeze, trains
        self._captured = Captured(module)
        self._runs: dict[Hashable, Run] = {}
        self._filters: dict[int, bytes] = {}
        self._parameters: list[int] | None = None
        """Their positions. PyTorch gives a graph the same kinds of argument in each call."""
        self._lock = new_lock()

    def __call__(self, args: list[Any]) -> Any:
        frozen, key = self._constants(args)
        if key not in self._runs:
            with self._lock:
                if key not in self._runs and len(self._runs) >= MAX_FROZEN:
                    frozen, key = {}, ()
                if key not in self._runs:
                    self._runs[key] = self._compile(frozen)
        return self._runs[key](args)

    def _constants(self, args: Sequence[Any]) -> tuple[dict[int, Any], Hashable]:
        """The arguments to compile in, and what tells that program from the others.

        Packing a convolution's filters takes longer than comparing them with those of the first
        call, so they are constants even without `freeze`, for as long as they are the same.
        """
        if self._parameters is None:
            plain = (at for at, x in enumerate(args) if _is_plain_parameter(x))
            self._parameters = [at for at in plain if not (self._trains and args[at].requires_grad)]
        found = {at: args[at] for at in self._parameters}
        has_room = len(self._runs) < MAX_FROZEN
        held = freezing.contents(found, renew=has_room) if self._freeze else {}
        filters = {at: found[at] for at in self._captured.filters if at in found and at not in held}
        if filters and self._are_first(filters):
            held |= dict.fromkeys(filters)
        return {at: found[at] for at in held}, tuple(held.items())

    def _are_first(self, filters: Mapping[int, Any]) -> bool:
        with self._lock:
            first = self._filters
            first |= {at: _bytes(x).tobytes() for at, x in filters.items() if at not in first}
        return all(
            len(first[at]) == x.nbytes and first[at].startswith(_bytes(x).data)
            for at, x in filters.items()
        )

    def _compile(self, frozen: Mapping[int, Any]) -> Run:
        translated = self._captured.translate(frozen, self._options.ops or {})
        graph = translated.graph
        tasks = (node.op.task for node in graph.nodes if isinstance(node.op, Host))
        names = sorted({task.name for task in tasks if isinstance(task, TorchOperator)})
        if names and not self._runs:
            warn(f"PyTorch runs these operators, which saturant lacks: {', '.join(names)}")
        model = replace(Model.of(graph), examples=translated.examples)
        program, views = compile_source(model, None, self._options), self._captured.views
        execute = allocating(program.executable, new_array)
        return partial(_run, execute, translated.positions, translated.outputs, views)


def _is_plain_parameter(x: Any) -> bool:
    return isinstance(x, torch.nn.Parameter) and x.is_cpu and x.layout is torch.strided


def _bytes(x: Any) -> Array:
    array: Array = x.detach().reshape(-1).contiguous().view(torch.uint8).numpy()
    return array


def _array(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return np.array(x)
    return array_of(x) if x.dtype is torch.bfloat16 else np.from_dlpack(x.detach().resolve_neg())


def _run(
    execute: Callable[[Sequence[Any]], list[Array]],
    positions: Sequence[int],
    outputs: Sequence[ResultLeaf],
    views: Callable[..., Any],
    args: list[Any],
) -> Any:
    arrays = execute([_array(args[at]) for at in positions])
    results = (
        value if at is None else arrays[at].item() if is_number else own_tensor(arrays[at])
        for at, is_number, value in outputs
    )
    return views(*args, *results)

"""The back end of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch

from saturant.backends import allocating, resolve_target
from saturant.backends.cpu.executable import CpuExecutable
from saturant.driver.cache.entries import Cache
from saturant.driver.options import Options, options_from
from saturant.driver.pipeline import compile_source
from saturant.driver.sources import Model
from saturant.engine.costs.roofline import nominal_profile
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.torch.captured import Translated
from saturant.frontends.torch.entry.arguments import Lender, borrowed, is_plain_parameter
from saturant.frontends.torch.entry.backend import Capture
from saturant.frontends.torch.partition.cuts import Run
from saturant.frontends.torch.partition.recovery import warn
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.graph.ops.lists import Host
from saturant.graph.substitution import Substitution
from saturant.graph.tasks.pytorch import TorchOperator, new_array, own_tensor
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
    keywords = dict(options or {})
    freeze = bool(keywords.pop("freeze", False))
    if mode is not None or keywords.keys() & {"shapes", "dynamic_shapes"}:
        raise OptionError(
            "the saturant back end has no modes, and torch.compile chooses the shapes"
        )
    checked = options_from("the saturant back end", keywords)
    compiler = partial(_Compiled, checked, freeze)
    capture = Capture(module, example_inputs, compiler, checked.ops or {}, Cache.open(checked))
    device = nominal_profile(resolve_target("cpu"), 1)
    return capture.recalled() or capture.traced(device, checked.memory_limit)


class _Compiled:
    """A graph, which is compiled at its first call, since that has the real parameters.

    If it `trains`, those that need gradients are about to change, and are never constants.
    """

    _boxed_call = True

    def __init__(
        self, options: Options, freeze: bool, translate: Callable[[], Translated], trains: bool
    ) -> None:
        self._options, self._freeze, self._trains = options, freeze, trains
        self._translate = translate
        self._runs: dict[Hashable, Run] = {}
        self._filters: dict[int, bytes] = {}
        self._parameters: list[int] | None = None
        """Their positions. PyTorch gives a graph the same kinds of argument in each call."""
        self._lock = new_lock()

    @cached_property
    def _translated(self) -> Translated:
        return self._translate()

    def __call__(self, args: list[Any]) -> Any:
        frozen, key = self._constants(args)
        if key not in self._runs:
            with self._lock:
                if key not in self._runs and len(self._runs) >= MAX_FROZEN:
                    frozen, key = {}, ()
                if key not in self._runs:
                    self._runs[key] = self._compile(args, frozen)
        return self._runs[key](args)

    def _constants(self, args: Sequence[Any]) -> tuple[dict[int, Any], Hashable]:
        """The arguments to compile in, and what tells that program from the others.

        Packing a convolution's filters takes longer than comparing them with those of the first
        call, so they are constants even without `freeze`, for as long as they are the same.
        """
        if self._parameters is None:
            wanted = self._translated.positions if self._freeze else self._translated.filters
            plain = (at for at in wanted if is_plain_parameter(args[at]))
            self._parameters = [at for at in plain if not (self._trains and args[at].requires_grad)]
        found = {at: args[at] for at in self._parameters}
        has_room = len(self._runs) < MAX_FROZEN
        held = freezing.contents(found, renew=has_room) if self._freeze else {}
        filters = {
            at: found[at] for at in self._translated.filters if at in found and at not in held
        }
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

    def _compile(self, args: Sequence[Any], frozen: Mapping[int, Any]) -> Run:
        translated = self._translated
        graph, positions, orders = translated.graph, translated.positions, translated.orders
        if frozen:
            ports = zip(graph.inputs, positions, strict=True)
            arrays = {
                x.name: borrowed(frozen[at], orders.get(at)) for x, at in ports if at in frozen
            }
            graph = Substitution({}).graph(graph, arrays)
            positions = tuple(at for at in positions if at not in frozen)
        tasks = (node.op.task for node in graph.nodes if isinstance(node.op, Host))
        names = sorted({task.name for task in tasks if isinstance(task, TorchOperator)})
        if names and not self._runs:
            warn(f"PyTorch runs these operators, which saturant lacks: {', '.join(names)}")
        types = [graph.nodes[port.node].type for port in graph.inputs]
        examples = {
            port.name: Spec(type.dtype.numpy, translated.examples[port.name])
            for port, type in zip(graph.inputs, types, strict=True)
            if port.name in translated.examples
        }
        model = replace(Model.of(graph), examples=examples)
        executable = compile_source(model, None, self._options).executable
        if isinstance(executable, CpuExecutable):
            executable = executable.sharing() if frozen else executable
            executable.use_openmp(torch._C.__file__, torch.get_num_threads)
        execute = allocating(executable, new_array)
        fixed = (at for at, type in zip(positions, types, strict=True) if type.is_static)
        lender = Lender(positions, orders, [at for at in fixed if is_plain_parameter(args[at])])
        return partial(_run, execute, lender, translated.outputs, translated.views())


def _bytes(x: Any) -> Array:
    array: Array = x.detach().reshape(-1).contiguous().view(torch.uint8).numpy()
    return array


def _run(
    execute: Callable[[Sequence[Any]], list[Array]],
    lender: Lender,
    outputs: Sequence[tuple[Any, ...]],
    views: Callable[..., Any],
    args: list[Any],
) -> Any:
    arrays = execute(lender(args))
    results = (
        value if at is None else arrays[at].item() if is_number else own_tensor(arrays[at])
        for at, is_number, value in outputs
    )
    return views(*args, *results)

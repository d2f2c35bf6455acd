"""Takes a graph from Dynamo to a function, by way of AOTAutograd or of an earlier trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from saturant.frontends.torch.captured import Translated, translate
from saturant.frontends.torch.entry import aliasing, growing
from saturant.frontends.torch.entry.epilogue import (
    Effects,
    Epilogue,
    has_plain_arguments,
    take_epilogue,
    traced_effects,
)
from saturant.frontends.torch.entry.traces import Handover
from saturant.frontends.torch.operators.resampling import kept_whole
from saturant.frontends.torch.partition.cuts import Run
from saturant.frontends.torch.partition.recovery import Recalled, Resilient, traced_or_eager, warn
from saturant.graph.graph import Graph
from saturant.graph.objective import DeviceProfile
from saturant.system.forks import collector_paused

#: With fewer nodes, a graph has too few that recur.
_LONG = 200


class Traces(Protocol):
    """The compile cache."""

    def find_trace(self, name: object) -> tuple[Graph, Any] | None: ...
    def keep_trace(self, name: object, graph: Graph, rest: object) -> None: ...


class Capture:
    """One graph. `compiler` gets a function that translates a part of it, and whether it trains."""

    def __init__(
        self,
        module: Any,
        examples: Sequence[Any],
        compiler: Callable[[Callable[[], Translated], bool], Run],
        ops: Mapping[str, Callable[..., Any]],
        traces: Traces | None,
    ) -> None:
        self._module, self._examples, self._compiler, self._ops = module, examples, compiler, ops
        self._is_plain = has_plain_arguments(examples) and not module.state_dict()
        aliasing.remove_idle_dropouts(module)
        if self._is_plain:
            aliasing.declare_cuts(module)
        growing.equate_lengths(module)
        self._handover, self._traces = Handover(module, examples), traces
        self._name = self._handover.name() if self._is_plain and not ops else None

    def recalled(self) -> Callable[..., Any] | None:
        """The function, if the graph was traced before under assumptions that hold now."""
        if not (self._traces and self._name and (found := self._traces.find_trace(self._name))):
            return None
        graph, (fields, epilogue, assumptions) = found
        if not self._handover.assume(assumptions):
            return None
        program = self._compiler(partial(Translated, graph, *fields), False)
        run = Recalled(self._module, program, Epilogue(*epilogue).finish)
        return self._guarded(lambda *args: run([*args]), Epilogue(*epilogue).written)

    def traced(self, device: DeviceProfile, memory_limit: int | None) -> Callable[..., Any]:
        """The function. The arguments decide where a graph that needs gradients is cut in two."""
        if aliasing.unsafe_cuts(self._module):
            warn("PyTorch runs this whole graph, since it has an unsafe_chunk or an unsafe_split")
            eager: Callable[..., Any] = self._module.forward
            return eager
        # A graph that is recalled needs none of these, which are slow to import.
        from saturant.frontends.torch.entry.abridging import abridged
        from saturant.frontends.torch.training.decompositions import decompositions

        with collector_paused(), kept_whole():
            table = decompositions(self._ops)
            is_long = self._name and len(self._module.graph.nodes) >= _LONG
            if is_long and (short := abridged(self._module, self._examples, table)):
                return self._directly(*short)
            return self._whole(table, device, memory_limit)

    def _whole(self, table: Mapping[Any, Any], *cut: Any) -> Callable[..., Any]:
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch._aot_autograd.utils import make_boxed_func

        from saturant.frontends.torch.training.halves import keeping_saved_tensors, partition

        direct: list[Callable[..., Any]] = []

        def for_inference(module: Any, _: Any) -> Run:
            if not (self._is_plain and (effects := traced_effects(module, self._examples))):
                return _compiled(self._compiler, self._ops, False, None, module)
            direct.append(self._directly(module, effects))
            unused: Run = make_boxed_func(module.forward)
            return unused

        compiler = aot_autograd(
            inference_compiler=for_inference,
            fw_compiler=partial(_compiled, self._compiler, self._ops, True, None),
            partition_fn=partial(partition, *cut),
            decompositions=table,
        )
        with keeping_saved_tensors():
            wrapped: Callable[..., Any] = traced_or_eager(compiler, self._module, self._examples)
        if direct:
            return direct[0]
        return self._guarded(wrapped, aliasing.traced_writes(self._examples))

    def _guarded(self, function: Callable[..., Any], written: Sequence[int]) -> Callable[..., Any]:
        return aliasing.guarding_overlap(function, self._module, self._examples, written)

    def _directly(self, module: Any, effects: Effects) -> Callable[..., Any]:
        """The function of an ATen graph and its epilogue. It holds none of the examples."""
        epilogue = take_epilogue(module, effects, growing.new_caches(self._module))
        traces, name, count, rest = self._traces, self._name, len(self._examples), list[object]()

        def keep(translated: Translated) -> None:
            if traces and name and len(module.graph.find_nodes(op="placeholder")) == count:
                traces.keep_trace(name, translated.graph, (translated[1:], *rest))

        run = _compiled(self._compiler, self._ops, False, keep, module)
        rest += epilogue, self._handover.assumptions() if name else ()
        return self._guarded(lambda *args: epilogue.finish(args, run([*args])), epilogue.written)


def _compiled(
    compiler: Callable[[Callable[[], Translated], bool], Run],
    ops: Mapping[str, Callable[..., Any]],
    trains: bool,
    keep: Callable[[Translated], None] | None,
    module: Any,
    *_: Any,
) -> Run:
    """The function of an ATen graph. `keep` is given its translation, unless it has to be cut."""
    from saturant.frontends.torch.training.dropout import with_keys

    def translated(part: Any) -> Translated:
        result = translate(part, ops)
        if keep and part is module:
            keep(result)
        return result

    def resilient(whole: Any) -> Run:
        return Resilient(whole, lambda part: compiler(partial(translated, part), trains))

    run: Run = with_keys(module, resilient)
    return run

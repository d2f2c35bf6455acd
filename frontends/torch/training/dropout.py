"""Dropout's masks, as functions of a key that PyTorch's generator gives in each call.

A mask then fuses like any other map, and the backward graph can compute it again from its key.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten
_KEYS = 2**63 - 1


def _draw_keys(*shape: int) -> Any:
    return torch.randint(_KEYS, shape, device="cpu")


def _mask(key: Any, shape: Sequence[int], chance: float) -> Any:
    """For a graph that PyTorch runs. Its masks are not those of compiled code."""
    generator = torch.Generator().manual_seed(int(key))
    return torch.empty(shape, dtype=torch.bool, device="cpu").bernoulli_(
        chance, generator=generator
    )


_LIBRARY = torch.library.Library("saturant", "FRAGMENT")
_LIBRARY.define("_key() -> Tensor", tags=(torch.Tag.nondeterministic_seeded,))
_LIBRARY.define("_mask(Tensor key, SymInt[] shape, float chance) -> Tensor")
_LIBRARY.impl("_key", _draw_keys, "CompositeExplicitAutograd")
_LIBRARY.impl("_mask", _mask, "CompositeExplicitAutograd")
torch.library.register_fake(
    "saturant::_key", lambda: torch.empty((), dtype=torch.int64, device="cpu"), lib=_LIBRARY
)
torch.library.register_fake(
    "saturant::_mask", lambda key, shape, _: key.new_empty(shape, dtype=torch.bool), lib=_LIBRARY
)


def _kept(x: Any, chance: float) -> Any:
    return torch.ops.saturant._mask(torch.ops.saturant._key(), x.shape, chance)


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    if not x.is_cpu or train is False or not x.is_floating_point():
        return NotImplemented
    kept = _kept(x, 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept


def _bernoulli(x: Any, p: float, *, generator: Any = None) -> Any:
    """The dropout of whole channels and of residual branches draws so."""
    is_plain = x.is_cpu and generator is None and 0 <= p <= 1
    return _kept(x, p).to(x.dtype) if is_plain else NotImplemented


DECOMPOSITIONS: dict[Any, Any] = {
    aten.native_dropout.default: _dropout,
    aten.bernoulli.p: _bernoulli,
}


def _take_keys(module: Any) -> int:
    """Makes a graph's keys the elements of one more input, and says how many it has."""
    graph = module.graph
    draws = graph.find_nodes(op="call_function", target=torch.ops.saturant._key.default)
    if draws:
        with graph.inserting_before(next(x for x in graph.nodes if x.op != "placeholder")):
            keys = graph.placeholder("dropout_keys")
        keys.meta["val"] = draws[0].meta["val"].new_empty(len(draws))
        for at, node in enumerate(draws):
            with graph.inserting_before(node):
                key = graph.call_function(aten.select.int, (keys, 0, at))
            node.replace_all_uses_with(key, propagate_meta=True)
            graph.erase_node(node)
        module.recompile()
    return len(draws)


def with_keys(module: Any, compile: Callable[[Any], Any]) -> Any:
    """What `compile` makes of a graph, with all its keys drawn at once before each call."""
    count = _take_keys(module)
    run = compile(module)

    def keyed(args: list[Any]) -> Any:
        return run([*args, _draw_keys(count)] if count else args)

    keyed._boxed_call = True  # type: ignore[attr-defined]
    return keyed

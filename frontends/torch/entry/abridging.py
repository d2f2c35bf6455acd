"""Traces a long graph for inference to ATen by tracing each distinct call in it once.

AOTAutograd runs every call twice, though a model's layers make the same ones. Here each is traced
and functionalised alone, and copied wherever it recurs. Its writes then reach no other call, so a
graph that writes to a view, or to a tensor that has one, is left to AOTAutograd.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch._aot_autograd.functional_utils import from_fun, to_fun
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from saturant.frontends.torch.entry.epilogue import Effects, storages
from saturant.frontends.torch.mutation import may_be_view
from saturant.frontends.torch.walk import operator_name
from saturant.graph.reachability import reachable

#: These depend on more than the sizes and strides of their operands.
_UNSEEN = ("as_strided", "storage_offset", "_local_scalar_dense", "aten::item")


class _Unsuited(Exception):
    """The graph needs a trace of the whole."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unsuited


def _is_idle(node: Any) -> bool:
    if node.target is torch._C._set_grad_enabled:
        return bool(node.args == (torch.is_grad_enabled(),))
    return node.target is torch._C._log_api_usage_once


def _layout(x: Any) -> str:
    is_tensor = isinstance(x, torch.Tensor)
    return str((x.dtype, x.device, tuple(x.shape), x.stride()) if is_tensor else (type(x), x))


def _like(x: Any) -> Any:
    """A traced value with memory of its own."""
    if not isinstance(x, torch.Tensor):
        return x
    _require(x.layout is torch.strided and not (x.is_conj() or x.is_neg()))
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _viewed_by(values: Sequence[Any]) -> set[Any]:
    """The other nodes whose memory some values of an ATen graph may have."""

    def operands(node: Any) -> list[Any]:
        has_memory = isinstance(node.meta["val"], torch.Tensor | list | tuple)
        is_view = has_memory and node.op == "call_function" and may_be_view(node)
        return node.all_input_nodes if is_view else []

    nodes = (x for x in values if isinstance(x, torch.fx.Node))
    return set(reachable([x for node in nodes for x in operands(node)], operands))


class _Piece(NamedTuple):
    module: Any
    """It gives the leaves of the call's result, and then the operands that were written."""
    structure: Any
    written: list[int]


def _traced(node: Any, given: Any, operands: Sequence[Any], table: Mapping[Any, Any]) -> _Piece:
    """One of Dynamo's calls, on the arguments `given`, whose nodes are the `operands`."""
    found: list[Any] = []

    def call(*values: Any) -> list[Any]:
        own = dict(zip(operands, map(to_fun, values), strict=True))
        args, kwargs = map_arg(given, own.__getitem__)
        if node.op == "call_method":
            result = getattr(args[0], node.target)(*args[1:], **kwargs)
        else:
            result = node.target(*args, **kwargs)
        tensors = {at: x for at, x in enumerate(own.values()) if isinstance(x, torch.Tensor)}
        for x in tensors.values():
            _require(not torch._functionalize_has_metadata_mutation(x.elem))
            _require(not torch._functionalize_was_storage_changed(x.elem))
        written = [
            at for at, x in tensors.items() if torch._functionalize_has_data_mutation(x.elem)
        ]
        leaves, structure = pytree.tree_flatten(result)
        _require(not written or all(x is None or x is tensors[written[0]] for x in leaves))
        found[:] = structure, written
        return [from_fun(x) for x in (*leaves, *(tensors[at] for at in written))]

    values = [_like(x.meta["val"]) for x in operands]
    with FunctionalTensorMode():
        module = make_fx(call, decomposition_table=table)(*values)
    _require(not any(x in operator_name(part) for part in module.graph.nodes for x in _UNSEEN))
    return _Piece(module, *found)


class _Abridger:
    def __init__(self, decompositions: Mapping[Any, Any]) -> None:
        self.root, self.graph, self._table = torch.nn.Module(), torch.fx.Graph(), decompositions
        self._pieces: dict[str, _Piece] = {}
        self._values: dict[Any, Any] = {}
        """For each of Dynamo's nodes, a nest of the new graph's."""
        self.rewritten: dict[Any, Any] = {}
        """For a tensor that was written, its next value."""
        self._viewed: set[Any] = set()

    def latest(self, node: Any) -> Any:
        while node in self.rewritten:
            node = self.rewritten[node]
        return node

    def read(self, nest: Any) -> Any:
        return map_arg(nest, lambda x: map_arg(self._values[x], self.latest))

    def argument(self, node: Any) -> Any:
        new = self._values[node] = self.graph.placeholder(f"arg{len(self._values)}")
        new.meta["val"] = _like(node.meta["example_value"])
        return new

    def call(self, node: Any) -> None:
        given = self.read((node.args, node.kwargs))
        if node.target is operator.getitem and isinstance(given[0][0], tuple | list):
            self._values[node] = operator.getitem(*given[0])
            return
        # A call that takes no value and gives none changes PyTorch's state.
        _require(node.all_input_nodes or isinstance(node.meta.get("example_value"), torch.Tensor))
        places: dict[Any, int] = {}
        form = map_arg(given, lambda x: (places.setdefault(x, len(places)), _layout(x.meta["val"])))
        operands, key = list(places), repr((node.op, node.target, form))
        if key not in self._pieces:
            self._pieces[key] = _traced(node, given, operands, self._table)
        piece = self._pieces[key]
        results = self._copy(piece.module, operands, node.meta.get("nn_module_stack"))
        count = piece.structure.num_leaves
        self._values[node] = pytree.tree_unflatten(results[:count], piece.structure)
        self._viewed |= _viewed_by(results)
        for at, new in zip(piece.written, results[count:], strict=True):
            old = operands[at]
            _require(old not in self._viewed and not _viewed_by([old, new]))
            _require(_layout(old.meta["val"]) == _layout(new.meta["val"]) and new not in operands)
            self.rewritten[old] = new

    def _copy(self, module: Any, operands: Sequence[Any], stack: Any) -> list[Any]:
        copies = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        for node in (x for x in module.graph.nodes if x.op in ("call_function", "get_attr")):
            if node.op == "get_attr":
                name = f"constant{len(self.graph.nodes)}"
                setattr(self.root, name, getattr(module, node.target))
                new = self.graph.get_attr(name)
            else:
                args, kwargs = map_arg((node.args, node.kwargs), copies.__getitem__)
                new = self.graph.call_function(node.target, args, kwargs)
            new.meta, copies[node] = {"val": node.meta.get("val"), "nn_module_stack": stack}, new
        return list(map_arg(module.graph.output_node().args[0], copies.__getitem__))

    def finish(
        self, arguments: Sequence[Any], outputs: Sequence[Any], owners: Sequence[int]
    ) -> Effects:
        """Ends the graph as AOTAutograd would, with the written arguments' values first."""
        finals = {self.latest(x): at for at, x in enumerate(arguments)}
        written = [at for at, x in enumerate(arguments) if x in self.rewritten]
        _require(all(owners.count(owners[at]) == 1 for at in written))
        same, dynamic = {}, {}
        for at, node in enumerate(outputs):
            _require(node is None or isinstance(node, torch.fx.Node | int))
            if isinstance(node, torch.fx.Node) and isinstance(node.meta["val"], torch.Tensor):
                sizes = enumerate(node.meta["val"].shape)
                dynamic[at] = {axis for axis, n in sizes if isinstance(n, torch.SymInt)}
                if node in finals:
                    same[at] = finals[node]
                else:
                    _require(all(finals.get(x) not in written for x in _viewed_by([node])))
        self.graph.output((*(self.latest(arguments[at]) for at in written), *outputs))
        return Effects(written, same, dynamic)


def abridged(
    module: Any, examples: Sequence[Any], decompositions: Mapping[Any, Any]
) -> tuple[Any, Effects] | None:
    """The ATen graph of one of Dynamo's that has a name, unless it needs a trace of the whole."""
    mode, abridger = torch._guards.TracingContext.get().fake_mode, _Abridger(decompositions)
    graph, symbols = module.graph, len(mode.shape_env.var_to_range)
    try:
        with mode, enable_python_dispatcher():
            ends = graph.output_node().all_input_nodes
            _require(
                not any(getattr(x.meta.get("example_value"), "requires_grad", 0) for x in ends)
            )
            arguments = [abridger.argument(x) for x in graph.find_nodes(op="placeholder")]
            for node in graph.nodes:
                if node.op in ("call_function", "call_method") and not _is_idle(node):
                    abridger.call(node)
            _require(len(mode.shape_env.var_to_range) == symbols)
            outputs = abridger.read(graph.output_node().args[0])
            effects = abridger.finish(arguments, outputs, storages(examples))
    except Exception:  # Whatever is wrong with a call, the trace of the whole says it better.
        mode.shape_env.pending_fresh_unbacked_symbols.clear()
        return None
    result = _LazyGraphModule(abridger.root, abridger.graph)
    result.graph.eliminate_dead_code()
    return result, effects

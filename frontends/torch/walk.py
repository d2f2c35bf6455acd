"""Translates the nodes of an FX graph, in order."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch import control_flow, fallback, formulas, mutation, scalars
from saturant.frontends.torch.call import AtenCall, Declined, constant, dtype_of, widened
from saturant.frontends.torch.operators import division
from saturant.frontends.torch.operators.indexing import at_most
from saturant.frontends.torch.operators.table import converter_for
from saturant.frontends.torch.proofs.sizes import unified
from saturant.graph.builder import Builder
from saturant.graph.errors import Error, ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, symbols_of

#: No axis is this long. Export compares sizes with the greatest i64, which ends an open slice.
ENDLESS = 1 << 47
_ITEMS = frozenset({"aten::item", "aten::_local_scalar_dense"})
_QUERIES = frozenset({"aten::sym_size", "aten::sym_numel"})
#: These ask where a tensor lies in PyTorch's memory, which only the trace knows.
_OF_MEMORY = frozenset({"aten::sym_stride", "aten::sym_storage_offset", "aten::sym_is_contiguous"})
_ASSERT = "aten::_assert_scalar"
_DATA_ASSERT = "aten::_assert_async"
#: Assertions of what export knew of a tensor, which the graph's types hold.
_IDLE = frozenset({"aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size"})
#: These keep floats of 16 bits as they are, so that a table of them is never widened whole.
_MOVES = frozenset(
    f"aten::{name}"
    for name in ("embedding", "index", "index_select", "permute", "slice", "t", "transpose", "view")
)
_INTEGER_TYPES = frozenset({"int", "List[int]", "Optional[int]", "Optional[List[int]]"})
#: Where a tensor lies is for the plan to choose.
_PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory"})
#: For the operators that only wrap a graph, the position of that graph. Its operands follow.
_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}
HIGHER_ORDER = frozenset({"cond", "map_impl", "scan", "while_loop", *_WRAPPERS})


class NodeError(ModelError):
    """One node of an FX graph can be neither translated nor made a task."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name
        """The node's, in the outermost graph."""


def operator_name(node: Any) -> str:
    target = node.target
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name)
    return str(getattr(target, "__name__", target))


def is_built_in(target: Any) -> bool:
    """Whether the walk deals with an operator itself."""
    return target._schema.name in {*_ITEMS, *_IDLE, _ASSERT, _DATA_ASSERT}


def is_known_function(node: Any) -> bool:
    """Whether the walk has a meaning for a node that is no operator on tensors."""
    name = operator_name(node)
    return node.target is operator.getitem or name in HIGHER_ORDER or name in scalars.ON_TENSORS


def _source(node: Any) -> str:
    """A node's name, after the path of the submodule that it is in."""
    stack = node.meta.get("nn_module_stack") or {}
    path = next(reversed(stack.values()))[0] if stack else ""
    return f"{path}/{node.name}" if path else str(node.name)


def live_nodes(graph: Any, roots: Sequence[Any] | None = None) -> set[Any]:
    """The nodes that `roots` need, or else the outputs. A guard on sizes keeps nothing alive."""
    live = {graph.output_node()} if roots is None else set(roots)
    for node in reversed(graph.nodes):
        if node in live or operator_name(node) == _DATA_ASSERT or mutation.written(node):
            live.update((node, *node.all_input_nodes))
    return live


@cache
def _parameters(target: Any) -> list[tuple[str, bool, bool, Any]]:
    """For each, its name, whether it goes by keyword, whether it holds ints, and its default."""
    return [
        (p.name, p.kwarg_only, str(p.type) in _INTEGER_TYPES, p.default_value)
        for p in target._schema.arguments
    ]


@dataclass(frozen=True)
class Walk:
    """What the graphs of one program share."""

    builder: Builder
    symbols: dict[str, Size]
    """The value of each of PyTorch's symbols that has been met."""
    limits: dict[Size, Size]
    """The upper bounds of the inputs' symbols."""
    ranges: Mapping[Any, Any]
    ops: Mapping[str, Callable[..., Any]]
    absent: Container[str]
    """The operators of which this process has only a stand-in."""
    kept: list[int]
    """The counts that are computed for the checks on them."""
    depth: int = 0
    """How many regions the graph is in."""
    is_guarded: bool = False
    """Whether PyTorch holds each call to what the trace assumed, as under `torch.compile`."""

    def _branch(self, builder: Builder, module: Any, operands: Sequence[Any]) -> list[Any]:
        inner = replace(self, builder=builder, symbols={}, kept=[], depth=self.depth + 1)
        return (self if builder is self.builder else inner).run(module, operands)

    def run(
        self, module: Any, operands: Sequence[Any], roots: Sequence[Any] | None = None
    ) -> list[Any]:
        """The outputs of a graph module, or the values of `roots`. An idle operand may be None."""
        graph, live = module.graph, live_nodes(module.graph, roots)
        given = zip(graph.find_nodes(op="placeholder"), operands, strict=True)
        values = {node: x for node, x in given if x is not None or node in live}
        for node, value in values.items() if self.depth else ():
            self._learn(node.meta.get("val"), value)
        values = {node: self._proved(node, x) for node, x in values.items()}
        owners: dict[Any, Any] = {}

        def read(nest: Any) -> Any:
            return torch.fx.node.map_arg(nest, lambda x: values[owners.get(x, x)])

        for node in graph.nodes:
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(held, torch.Tensor)
                values[node] = constant(self.builder, held) if is_tensor else held
            elif node.op == "call_function":
                known = all(owners.get(x, x) in values for x in node.all_input_nodes)
                if node not in live and not (known and _is_guard(node)):
                    continue
                call = AtenCall(self.builder, node, live)
                values[node], changed = self._step(call, read(node.args), read(node.kwargs))
                for target, value in zip(mutation.written(node), changed, strict=True):
                    values[owners.get(target, target)] = value
                if mutation.returns_operand(node):
                    owners[node] = owners.get(node.args[0], node.args[0])
        found = read(graph.output_node().args[0] if roots is None else roots)
        return list(found) if isinstance(found, list | tuple) else [found]

    def _step(self, call: AtenCall, args: Any, kwargs: Any) -> tuple[Any, list[Tensor]]:
        """A node's value, and the new values of the arguments that it writes."""
        node = call.node
        self.builder.source = source = _source(node)
        where = f"node {source!r} ({operator_name(node)})"
        try:
            if isinstance(node.target, torch._ops.OpOverload):
                value, changed = self._operator(call, args, kwargs)
            else:
                value, changed = self._function(call, args), []
            self._learn(node.meta.get("val"), value)
            return self._proved(node, value), changed
        except ModelError as error:
            raise NodeError(f"{where}: {error}", node.name) from None
        except (Error, MemoryError):
            raise
        except Exception as error:
            problem = f"this use of it is not supported ({type(error).__name__}: {error})"
            raise NodeError(f"{where}: {problem}", node.name) from error

    def _proved(self, node: Any, value: Any) -> Any:
        if not self.is_guarded:
            return value
        return unified(self.builder, value, node.meta.get("val"), self.symbols)

    def _function(self, call: AtenCall, args: Any) -> Any:
        node, name = call.node, operator_name(call.node)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if name == "cond":
            return control_flow.cond(
                self.builder, self.depth, self.symbols, self._branch, node.meta["val"], args
            )
        if name == "while_loop":
            return control_flow.while_loop(self.builder, self.depth, self._branch, args)
        if name in ("scan", "map_impl"):
            given = args if name == "scan" else (args[0], [], *args[1:])
            return control_flow.scan(self.builder, self.depth, self._branch, given)
        if name in _WRAPPERS:
            require(name != "wrap_with_autocast" or not args[2], "autocast is not supported")
            return self.run(args[_WRAPPERS[name]], args[_WRAPPERS[name] + 1 :])
        require(name in scalars.ON_TENSORS, "it is not supported")
        if name in ("floordiv", "mod", "truediv") and node in call.live:
            division.require_nonzero(args[1], scalars.as_tensor(self.builder, args[1]))
        numbers = [x for x in pytree.tree_leaves(args) if x is not None]
        require(name != "round" or len(numbers) == 1, "a number of digits is not supported")
        return scalars.compute(self.builder, name, *numbers)

    def _operator(self, call: AtenCall, args: Any, kwargs: Any) -> tuple[Any, list[Tensor]]:
        node, name = call.node, operator_name(call.node)
        if name in _ITEMS:
            return self.item(args[0], node.meta.get("val")), []
        if name in _OF_MEMORY:
            traced = node.meta["val"]
            is_int = isinstance(traced, torch.SymInt | int)
            size = formulas.known_size(traced, self.symbols) if is_int else None
            require(size is not None, "it asks how its operand lies in memory")
            return size, []
        if name in (_ASSERT, _DATA_ASSERT):
            self.builder.source = args[1] if len(args) > 1 else self.builder.source
            holds = args[0] if name == _ASSERT else scalars.Number(args[0].reshape(()))
            self.require(scalars.fact_of(holds))
            return None, []
        is_absent = name in self.absent
        is_guessed = is_absent and not converter_for(node.target)
        filled = (args, kwargs) if is_guessed else _filled(node.target, args, kwargs)
        if function := self.ops.get(node.target.name()) or self.ops.get(name):
            require(not mutation.written(node), "it writes in place, which a mapped one cannot")
            return fallback.to_function(call, function, *filled, self.symbols), []
        if converter := converter_for(node.target):
            try:
                sized = _sized(node.target, *filled)
                if name not in _MOVES:
                    sized = widened(sized[0]), {key: widened(x) for key, x in sized[1].items()}
                value = _conformed(call, converter(call, *sized[0], **sized[1]), node.meta["val"])
                return value, [value] * len(mutation.written(node))
            except Declined:
                pass
            except Exception:  # Under `torch.compile` nothing is refused, so it becomes a task.
                if not self.is_guarded:
                    raise
        require(
            not is_absent,
            "the operator is not registered in this process; import the library that defines it, "
            f"or give it a meaning with ops={{{name!r}: function}}",
        )
        return fallback.to_pytorch(call, args, kwargs, self.symbols)

    def item(self, x: Tensor, traced: Any) -> scalars.Number:
        """The one element of a tensor, as the number that export knew as `traced`."""
        if not isinstance(traced, torch.SymInt):
            return scalars.item(x)
        bounds = self.ranges.get(traced.node.expr)
        is_signed = bounds is None or bool(bounds.lower < 0)
        return scalars.item(x, signed=is_signed, typical=traced.node.hint)

    def require_size(self, number: scalars.Number, traced: Any) -> None:
        """Hold an int among the inputs to what export found out about it."""
        size, known = scalars.size_of(number), formulas.known_size(traced, self.symbols)
        self._learn(traced, number)
        facts = [] if known is None else [scalars.Fact(size, known, equal=True)]
        bounds = self.ranges.get(traced.node.expr)
        if bounds is not None and bounds.lower > 2:
            facts.append(scalars.Fact(int(bounds.lower), size))
        if bounds is not None and bounds.upper < ENDLESS:
            facts.append(scalars.Fact(size, int(bounds.upper)))
        for fact in facts:
            self.require(fact)

    def _learn(self, traced: Any, value: Any) -> None:
        """Note the sizes for which export made up symbols."""
        if isinstance(traced, tuple | list) and isinstance(value, tuple | list):
            for pair in zip(traced, value, strict=False):
                self._learn(*pair)
        elif isinstance(traced, torch.Tensor) and isinstance(value, Tensor):
            self._learn(tuple(traced.shape), value.shape)
        elif isinstance(traced, torch.SymInt):
            formula = formulas.expression(traced)
            if not isinstance(formula, int) and formula.is_Symbol:
                self.symbols.setdefault(formula.name, scalars.size_of(value))

    def require(self, fact: scalars.Fact) -> None:
        """Check a condition in each call, unless the way that its sizes were made proves it."""
        if fact.left == fact.right or (not fact.equal and self._is_proven(fact.left, fact.right)):
            return
        scalars.require_fact(self.builder, fact)
        read = scalars.read_counts(self.builder)
        self.kept.extend(read[name] for name in symbols_of(fact.left, fact.right) if name in read)

    def _is_proven(self, size: Size, bound: Size) -> bool:
        if ar.at_most(size, bound) or (isinstance(bound, int) and bound >= ENDLESS):
            return True
        above = self.builder.notes.get(at_most(size), self.limits.get(size))
        return above is not None and above != size and self._is_proven(above, bound)


def _is_guard(node: Any) -> bool:
    """Whether a node asks about sizes, computes with them or checks them."""
    name = operator_name(node)
    return name in scalars.ON_TENSORS or name in _QUERIES or name == _ASSERT


def _filled(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """Every argument of an operator, each by position unless it must go by keyword."""
    positional, keywords = list(args), {}
    for name, by_keyword, _, default in _parameters(target)[len(args) :]:
        if by_keyword:
            keywords[name] = kwargs.get(name, default)
        else:
            positional.append(kwargs.get(name, default))
    return positional, keywords


def _sized(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, Any]:
    """The arguments as converters take them."""
    integers = {name: holds_ints for name, _, holds_ints, _ in _parameters(target)}

    def convert(name: str, value: Any) -> Any:
        return scalars.size_of(value) if integers[name] else value

    keywords = {name: convert(name, x) for name, x in kwargs.items() if name not in _PLACEMENT}
    return list(map(convert, integers, args)), keywords


def _conformed(call: AtenCall, value: Any, traced: Any) -> Any:
    """A converter's results in the dtypes that export recorded."""
    if isinstance(value, tuple | list):
        return [_conformed(call, *pair) for pair in zip(value, traced, strict=False)]
    if isinstance(value, Tensor) and isinstance(traced, torch.Tensor):
        require(value.rank == traced.ndim, f"export saw rank {traced.ndim}, not {value.rank}")
        return call.tensor(value, dtype_of(traced.dtype))
    return value

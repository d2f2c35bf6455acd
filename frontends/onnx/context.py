"""What all the graphs of a model share: its operators, its path and the limits on loading it."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import onnx

from saturant.frontends.onnx.bodies import has_body
from saturant.frontends.onnx.files import nested_graphs
from saturant.frontends.onnx.order import node_name
from saturant.graph.dtypes import Array
from saturant.graph.errors import ModelError
from saturant.graph.formats import WeightFormat
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size, symbol_name

OLDEST_OPSET = 7
#: Each call of a function, and each translation of a loop's body, counts its nodes again.
MAX_NODES = 250_000
#: Of one tensor, counting its fixed sizes. Addresses then stay far from overflow.
MAX_ELEMENTS = 2**44
#: Of subgraphs, and of calls of functions.
MAX_DEPTH, MAX_CALLS = 12, 32
#: The operators that onnxruntime wrote before the standard had them, with the opset that did.
_EARLY = {"LayerNormalization": 17}
#: How the names of some operators start, and why they are refused.
_OUT_OF_SCOPE = (
    (("ai.onnx.ml.",), "ai.onnx.ml is out of scope"),
    (("String", "RegexFullMatch"), "strings are out of scope"),
)


@contextmanager
def place(where: str) -> Iterator[None]:
    """Say where an error arose."""
    try:
        yield
    except ModelError as error:
        error.args = (f"{where}: {error}",)
        raise


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else str(name)


def operator_of(node: onnx.NodeProto) -> str:
    """The name of a node's operator, after its domain unless that is the standard one."""
    domain = _domain(node.domain)
    return f"{domain}.{node.op_type}" if domain else str(node.op_type)


def _require_few(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise ModelError(
            f"the model has more than {MAX_NODES} nodes, with its functions written out"
        )


@lru_cache(1024)
def _schema(name: str, version: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(name, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


@dataclass(frozen=True)
class Context:
    converters: Mapping[str, Callable[[Any], Any]]
    schemas: Mapping[str, onnx.defs.OpSchema]
    """Those of the converters' operators that `onnx` does not know."""
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    """The model's own, by domain, name and overload."""
    path: Path | None
    formats: Mapping[str, WeightFormat]
    measures: bool
    """Whether a size may come from data."""
    opsets: Mapping[str, int] = field(default_factory=dict)
    calls: int = 0
    caller: str = ""
    """The name that plans give to the nodes of the function that is being called."""
    weights: Sequence[Array] = ()
    """The large initialisers' bytes, if they were read apart from the model."""
    assumes: bool = False
    """Whether the graph may hold only for the usual calls, which it then checks for."""
    fixed: dict[str, int] = field(default_factory=dict)
    """The symbolic dimensions of inputs that can have only one size."""
    claims: list[str] = field(default_factory=list)
    """What has been assumed about ranks."""
    _nodes: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _draws: Iterator[int] = field(default_factory=itertools.count)

    def importing(self, imports: Iterable[onnx.OperatorSetIdProto]) -> Context:
        """With the opsets that a model or a function names."""
        opsets = {**self.opsets, **{_domain(x.domain): int(x.version) for x in imports}}
        version, newest = opsets.get("", OLDEST_OPSET), onnx.defs.onnx_opset_version()
        problem = f"opset {version} is not supported; the opsets are {OLDEST_OPSET} to {newest}"
        require(1 <= version <= newest, problem)
        return replace(self, opsets=opsets)

    def calling(self, function: onnx.FunctionProto, caller: str) -> Context:
        deep = f"functions call each other more than {MAX_CALLS} deep"
        require(self.calls < MAX_CALLS, deep)
        return replace(self.importing(function.opset_import), calls=self.calls + 1, caller=caller)

    def fix(self, size: Size, value: Size) -> None:
        """Note that a size must have a value, if one is a symbol and the other a number."""
        if (name := symbol_name(size)) and isinstance(value, int):
            self.fixed.setdefault(name, value)

    def count_node(self) -> None:
        _require_few(next(self._nodes))

    def refuse_large(self, graph: onnx.GraphProto) -> None:
        """Count the nodes that can be counted before any is translated."""

        @cache
        def of_function(key: tuple[str, str, str], calls: int) -> int:
            is_written_out = key in self.functions and calls < MAX_CALLS
            return of_nodes(self.functions[key].node, calls + 1) if is_written_out else 0

        def of_nodes(nodes: Sequence[onnx.NodeProto], calls: int) -> int:
            _require_few(total := len(nodes))
            for node in nodes if self.functions else ():
                total += of_function((node.domain, node.op_type, node.overload), calls)
            return total

        _require_few(of_nodes(graph.node, 0))

    def count_draw(self) -> int:
        """A number that no other random node has."""
        return next(self._draws)

    def function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self.functions.get((node.domain, node.op_type, node.overload))

    def opset(self, node: onnx.NodeProto) -> int:
        domain = _domain(node.domain)
        named = f"the domain {domain!r}" if domain else "the standard operators"
        require(domain in self.opsets, f"the model names no opset of {named}")
        return self.opsets[domain]

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema:
        """An operator of an older opset will do if it had not changed by the oldest supported."""
        if schema := self.schemas.get(operator_of(node)):
            return schema
        domain, opset = _domain(node.domain), self.opset(node)
        schema = _schema(str(node.op_type), max(opset, _EARLY.get(operator_of(node), 0)), domain)
        if schema is None:
            raise ModelError(f"opset {opset} has no such operator")
        if not domain and opset < OLDEST_OPSET:
            later = _schema(node.op_type, OLDEST_OPSET, domain)
            same = later is not None and later.since_version == schema.since_version
            require(same, f"opset {opset} is not supported; the oldest is {OLDEST_OPSET}")
        return schema

    def refuse_unsupported(self, graph: onnx.GraphProto) -> None:
        """If this graph has such an operator, list those of its subgraphs too."""
        if all(map(self._supports, graph.node)):
            return
        users: dict[str, list[str]] = defaultdict(list)
        for node in (node for nested in nested_graphs(graph) for node in nested.node):
            if not self._supports(node):
                users[operator_of(node) or "''"].append(node_name(node))
        listed = [
            f"{op} (node {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for op, names in sorted(users.items())
        ]
        reasons = [why for starts, why in _OUT_OF_SCOPE if any(x.startswith(starts) for x in users)]
        raise ModelError("; ".join([f"unsupported operators: {', '.join(listed)}", *reasons]))

    def _supports(self, node: onnx.NodeProto) -> bool:
        if operator_of(node) in self.converters or self.function(node) is not None:
            return True
        domain = _domain(node.domain)
        newest = _schema(str(node.op_type), onnx.defs.onnx_opset_version(), domain)
        return newest is not None and has_body(newest)

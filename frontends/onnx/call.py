"""One ONNX node, as its converter sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar

import onnx

from saturant.frontends.common.assumptions import MAX_FIXED_ELEMENTS, assuming
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.context import Context
from saturant.frontends.onnx.files import Stored, read_tensor
from saturant.frontends.onnx.items import Items
from saturant.frontends.onnx.shape_values import DataNeeded, ShapeEvaluator, inputs_behind
from saturant.frontends.onnx.values import (
    AMONG_SEQUENCES,
    MOVES,
    ON_HALVES,
    ON_OPTIONALS,
    ON_SEQUENCES,
    TYPED,
    EmptyOptional,
    Value,
)
from saturant.graph.builder import Builder
from saturant.graph.dtypes import HALVES, INTEGERS, Array, DType
from saturant.graph.errors import CallNeeded, ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

T = TypeVar("T")


def _parameter(parameters: Sequence[T], at: int) -> T:
    """The last may be variadic."""
    return parameters[min(at, len(parameters) - 1)]


def _check(node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
    """Refuse inputs, outputs or attributes that the operator cannot have."""
    inputs, outputs = len(node.input), len(node.output)
    require(schema.min_input <= inputs <= schema.max_input, f"it has {inputs} inputs")
    require(1 <= outputs <= schema.max_output, f"it has {outputs} outputs")
    for at in (at for at, name in enumerate(node.input) if not name):
        parameter = _parameter(schema.inputs, at)
        optional = parameter.option == onnx.defs.OpSchema.FormalParameterOption.Optional
        require(optional, f"the input {parameter.name!r} is omitted")
    attributes = {attribute.name: attribute for attribute in node.attribute}
    declarations: Mapping[str, Any] = schema.attributes
    for name, declared in declarations.items():
        if name in attributes:
            fits = attributes[name].type == declared.type.value
            require(fits, f"the attribute {name!r} is not of type {declared.type.name}")
        else:
            require(not declared.required, f"the attribute {name!r} is missing")


class Scope(Protocol):
    """What a converter may ask of the graph that its node is in."""

    host: ShapeEvaluator
    context: Context
    depth: int

    def inner(
        self,
        graph: onnx.GraphProto,
        host: ShapeEvaluator,
        capture: Callable[[Tensor], Tensor] = ...,
        iteration: Tensor | None = None,
    ) -> Scope: ...

    def seed(self) -> Tensor: ...

    def translate(self, arguments: Sequence[Value]) -> list[Value]: ...


class OnnxCall:
    """A node's inputs and attributes.

    An argument is asked for by name, so a converter need not know in which opset it turned from
    an attribute into an input. An attribute that the converter never reads is refused.
    """

    def __init__(
        self,
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        values: Sequence[Value | None],
        scope: Scope,
    ) -> None:
        _check(node, schema)
        self.scope = scope
        self.host: ShapeEvaluator = scope.host
        self.builder: Builder = scope.host.builder
        self.version: int = schema.since_version
        self.outputs = len(node.output)
        self.first: Value | None = values[0] if values else None
        self.node, self.values = node, values
        """The inputs as they are given. Only here and as `first` may one be a sequence."""
        self._schema = schema
        self._special: dict[str, DType | narrow.Format] = {}
        """The type that each of the schema's type variables had, if the converter sees another."""
        inputs = [None if x is None else self._taken(at, x) for at, x in enumerate(values)]
        self.positions = inputs
        """The inputs, with None for each that is omitted."""
        self.inputs: list[Tensor] = [x for x in inputs if x is not None]
        """The inputs that are present."""
        self.rest: list[Tensor] = [x for x in inputs[len(schema.inputs) - 1 :] if x is not None]
        """The inputs that stand for its last parameter, which may be variadic."""
        self._declared: Mapping[str, Any] = schema.attributes
        self._attributes: Mapping[str, Any] = {
            attribute.name: attribute for attribute in node.attribute
        }
        self._unread = set(self._attributes)
        self._named = {p.name: x for p, x in zip(schema.inputs, inputs, strict=False)}

    def _taken(self, at: int, x: Value) -> Tensor | None:
        """An input as the converter gets it."""
        operator = self._schema.name
        if isinstance(x, EmptyOptional):
            require(operator in ON_OPTIONALS, "an empty optional as its input is not supported")
        if isinstance(x, Items):
            fits = operator in AMONG_SEQUENCES or (at == 0 and operator in ON_SEQUENCES)
            require(fits, "a sequence as its input is not supported")
            return None
        if isinstance(x, narrow.NarrowTensor) and operator not in TYPED:
            require(operator in MOVES, f"an input of dtype {x.format.name} is not supported")
        elif x.dtype not in HALVES or operator in ON_HALVES:
            return x
        type = narrow.type_of(x)
        agreed = self._special.setdefault(_parameter(self._schema.inputs, at).type_str, type)
        require(agreed is type, "the dtypes differ")
        return x.cast(DType.f32 if x.dtype in HALVES else x.dtype)

    def share_types(self) -> None:
        """Give a widened input's type to each type variable that no input settles."""
        settled = {p.type_str for p in self._schema.inputs if self.optional(p.name) is not None}
        for type in list(self._special.values())[:1]:
            free = (p.type_str for p in self._schema.outputs if p.type_str not in settled)
            self._special |= dict.fromkeys(free, type)

    def restored(self, at: int, result: Value) -> Value:
        """A result in the type of that output."""
        if not self._special or isinstance(result, Items):
            return result
        type = self._special.get(_parameter(self._schema.outputs, at).type_str)
        return result if type is None else narrow.typed(result.cast(narrow.carrier(type)), type)

    @property
    def x(self) -> Tensor:
        """The first input."""
        return self.inputs[0]

    def replace_first(self, x: Tensor) -> None:
        """Have converters see another tensor as the first input."""
        self.inputs[0] = self.positions[0] = self._named[self._schema.inputs[0].name] = x

    @property
    def may_assume(self) -> bool:
        """Whether the graph may hold only for the usual calls. A body may not."""
        return self.scope.context.assumes and self.scope.depth == 0

    def assuming_rank(self, claim: str) -> AbstractContextManager[None]:
        """`assuming`, of a claim that settles a rank. Later nodes may turn out to need another."""
        self.scope.context.claims.append(f"{claim} at the node {self.builder.source!r}")
        return assuming(self.builder, claim)

    def optional(self, name: str) -> Tensor | None:
        """An input that may be omitted."""
        return self._named.get(name)

    def given(self, name: str) -> Tensor:
        """An input that is needed here."""
        if (x := self.optional(name)) is None:
            raise ModelError(f"the input {name!r} is omitted")
        return x

    def __getitem__(self, name: str) -> Any:
        """An attribute, its default in this opset, or None."""
        if name not in self._declared:
            return None
        self._unread.discard(name)
        attribute = self._attributes.get(name, self._declared[name].default_value)
        if attribute.type == onnx.AttributeProto.UNDEFINED:
            return None
        require(not attribute.ref_attr_name, f"the attribute {name!r} has no value")
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, Stored):
            return read_tensor(value, self.scope.context.path)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choose(self, name: str, choices: Mapping[Any, T]) -> T:
        """What a table gives for an attribute's value. Any other value is refused."""
        if self[name] not in choices:
            raise ModelError(f"{name}={self[name]!r} is not supported")
        return choices[self[name]]

    def allow(self, *names: str) -> None:
        """Accept attributes that cannot change the result."""
        self._unread -= set(names)

    def finish(self) -> None:
        """Refuse the attributes that were not read."""
        for name in sorted(self._unread, key=str):
            raise ModelError(f"the attribute {name!r} is not supported")

    def known(self, x: Tensor, name: str) -> Array:
        """The elements of an input that must follow from constants and shapes."""
        value = self.host.value(x)
        if value is None:
            self.host.wanted.append(x)
            raise DataNeeded(f"its {name!r} depends on data; it must follow from shapes alone", [x])
        return value

    def sizes(self, name: str, *, from_data: bool = False) -> list[Size] | None:
        """An attribute or input of integers, which may be symbolic, or even `amounts`."""
        x = self.optional(name)
        if x is None:
            return None if self[name] is None else list(self[name])
        require(x.dtype in INTEGERS and x.rank <= 1, f"its {name!r} is no list of integers")
        return self.amounts(x, name) if from_data else self.known(x, name).reshape(-1).tolist()

    def amounts(self, x: Tensor, name: str) -> list[Size]:
        """Integers that are best compiled in. If a variant could not do that, they are counts."""
        if self.host.value(x) is None and self.scope.context.measures:
            sizes = (op.type.elements for op in inputs_behind([x]))
            are_small = all(ar.at_most(size, MAX_FIXED_ELEMENTS) for size in sizes)
            if self.scope.depth > 0 or not are_small:
                return self.host.counted(x)
        return list(self.known(x, name).reshape(-1).tolist())

    def lengths(self, name: str) -> list[Size] | None:
        """`sizes`, of which any may come from data, and must then not be negative."""
        x = self.optional(name)
        if x is None or not self.scope.context.measures or self.host.value(x) is not None:
            return self.sizes(name)
        require(x.dtype in INTEGERS and x.rank <= 1, f"its {name!r} is no list of integers")
        return self.host.counted(x)

    def measured(self, name: str, limits: Sequence[Size]) -> list[Size]:
        """`sizes`, which may come from data. Those are first brought within their `limits` of 0."""
        x = self.optional(name)
        if x is None or self.host.value(x) is not None:
            return self.sizes(name) or []
        is_long_enough = product(x.shape) == len(limits) or not x.builder.type(x.node).is_static
        fits = x.dtype in INTEGERS and x.rank <= 1 and is_long_enough
        require(fits, f"its {name!r} is no list of {len(limits)} integers")
        flat = x.cast(DType.i64).reshape((len(limits),))
        return [self.host.measure(layout.pick(flat, 0, at), n) for at, n in enumerate(limits)]

    def integers(self, name: str) -> list[int] | None:
        """An attribute or input of constant integers."""
        sizes = self.sizes(name)
        if sizes is None:
            return None
        numbers = [size for size in sizes if isinstance(size, int)]
        if len(numbers) < len(sizes):
            raise CallNeeded(f"its {name!r} must be constant")
        return numbers

    def constant(self, array: Array) -> Tensor:
        return narrow.constant(self.builder, array)


Converter: TypeAlias = Callable[[OnnxCall], Value | Sequence[Value]]


def single(x: Tensor) -> Tensor:
    """A tensor of one element, with rank 0."""
    return x.reshape(())

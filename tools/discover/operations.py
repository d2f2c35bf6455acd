"""The operations that terms are made of, and the values that are tried for their attributes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Kind, Macro, Sort
from saturant.engine.language.scope import Scope
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.errors import OptionError, suggest
from saturant.graph.ops import jagged, lists
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS
from saturant.tools.discover.building import expansion, sorts_of
from saturant.tools.discover.terms import Call, Tree, parse

_TRIED = {Sort.Axes, Sort.Number, Sort.Shape, Sort.DType, Sort.Function, Sort.Scalar, Sort.Text}

#: What is tried for a number that is no axis, by the parameter's name.
_NUMBERS = {"start": (0, 1), "step": (1,), "extent": (2, 1), "groups": (1,), "block": (2,)}

_REASONS = {
    **dict.fromkeys(vocab.GENERIC.values(), "it stands for any function, so name those"),
    **dict.fromkeys((*vocab.LEAVES, "Splat", "Index"), "it has no operand"),
    **dict.fromkeys(("Gather", "Scatter", "Search"), "not every value is valid for its operands"),
    **dict.fromkeys(
        (name for name in vars(jagged) | vars(lists) if name not in ("Scan", "Search")),
        "it works on lists or on jagged columns",
    ),
}


@dataclass(frozen=True)
class Parameter:
    """An attribute, as the constructor that takes it knows it."""

    owner: str
    name: str
    sort: Sort

    def choices(self, shape: tuple[int, ...], dtypes: Sequence[DType]) -> list[Any]:
        """The values to try on operands of about this shape. Type rules refuse the unfit."""
        rank, axes, spatial = len(shape), range(len(shape)), max(len(shape) - 2, 0)
        if self.sort is Sort.Axes and self.name == "order":
            return [*itertools.permutations(axes)][1:] or [tuple(axes)]
        if self.sort is Sort.Axes and self.name == "axes":
            return [x for n in axes for x in itertools.combinations(axes, n + 1)] or [()]
        if self.sort is Sort.Axes:
            return [(n,) * spatial for n in ((2,) if self.name == "sizes" else (1, 2))]
        if self.sort is Sort.Shape and self.name == "shape":
            return [shape, (1, *shape), (*shape, 1)]
        if self.sort is Sort.Shape:
            return [(n,) * length for n in (0, 1, 2) for length in (rank, spatial)]
        if self.sort is Sort.Number:
            return [*(axes if self.name == "axis" else _NUMBERS.get(self.name, (2, 1)))] or [0]
        if self.sort is Sort.Scalar:
            return [Scalar.of(0.25, dtypes[0])]
        if self.sort is Sort.Text:
            return [*getattr(vocab.DEFINED.get(self.owner), "choices", {}).get(self.name, ())]
        return [*(dtypes if self.sort is Sort.DType else REDUCERS)]


@dataclass(frozen=True)
class OperationSignature:
    """What an operation takes: attributes, and then so many operands."""

    head: str
    parameters: tuple[Parameter, ...]
    arity: int

    def spellings(self, shape: tuple[int, ...], dtypes: Sequence[DType]) -> list[tuple[Tree, ...]]:
        """Each combination of its attributes' values."""
        values = ([spell(x, p.sort) for x in p.choices(shape, dtypes)] for p in self.parameters)
        return list(itertools.product(*map(dict.fromkeys, values)))


def spell(value: Any, sort: Sort) -> Tree:
    """An attribute as a rule writes it. A scalar is its number."""
    if sort in (Sort.Axes, Sort.Shape):
        return parse(f"({'axes' if sort is Sort.Axes else 'dims'} {' '.join(map(str, value))})")
    if sort is Sort.Scalar:
        return spell_number(value)
    return str(value) if sort is Sort.Number else f'"{value}"'


def spell_number(value: Scalar) -> str:
    """The shortest digits that give it again."""
    text = str(int(value.value)) if value.dtype is DType.bool else str(value.array)
    return {"nan": "NaN", "-0.0": "-0.0"}.get(text, text.removesuffix(".0"))


def signature(name: str, scope: Scope) -> OperationSignature:
    """Raises `OptionError` unless terms can be made with the operation."""
    symbol = scope.get(name)
    is_constructor = isinstance(symbol, Declaration) and name in vocab.TENSOR_CONSTRUCTORS
    if not (name in FUNCTIONS or name == "Cast" or is_constructor or isinstance(symbol, Macro)):
        if symbol is not None:
            raise refusal(name, "it makes no tensor")
        known = [*FUNCTIONS, "Cast", *(x for x in scope if x[0].isupper())]
        raise OptionError(f"there is no operation {name!r}{suggest(name, known)}")
    if name in _REASONS:
        raise refusal(name, _REASONS[name])
    count = len(symbol.parameters if isinstance(symbol, Macro) else sorts_of(name))
    words = tuple(f"_{n}" for n in range(count))
    found = dict(reversed([*_uses(Call(name, (), words), Parameter("", "", Sort.Tensor), scope)]))
    if "" in found:
        raise refusal(name, "it makes no tensor")
    attributes = tuple(found[x] for x in words if found[x].sort is not Sort.Tensor)
    if len(attributes) == count:
        raise refusal(name, "it has no operand")
    if attributes != tuple(found[x] for x in words[: len(attributes)]):
        raise refusal(name, "its attributes do not come before its operands")
    for x in attributes:
        if x.sort not in _TRIED or not x.choices((2, 2), [DType.f32]):
            raise refusal(name, f"there are no values to try for its {x.name}, {x.sort.value}")
    return OperationSignature(name, attributes, count - len(attributes))


def refusal(name: str, reason: str) -> OptionError:
    return OptionError(f"discover cannot use {name!r}: {reason}")


def _uses(tree: Tree, place: Parameter, scope: Scope) -> Iterator[tuple[str, Parameter]]:
    """Each word with the parameter that takes it, and an empty word if a tensor is lacking."""
    if isinstance(tree, str):
        yield tree, place
        return
    symbol, args = scope.get(tree.head), tree.attributes + tree.operands
    if isinstance(symbol, Macro):
        yield from _uses(expansion(symbol, tree), place, scope)
        return
    if symbol and symbol.kind is not Kind.CONSTRUCTOR and place.sort is Sort.Tensor:
        yield "", place
    declared = symbol.parameters if symbol else [("to", sort) for sort in sorts_of(tree.head)]
    for arg, (name, sort) in zip(args, [*declared, *declared[-1:] * len(args)], strict=False):
        yield from _uses(arg, Parameter(tree.head, name, sort), scope)

"""Reads the command `encoding`, which declares how weights are stored."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from saturant.engine.language.commands import split_options
from saturant.engine.language.flatten import Flattener
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.literals import literal_value, require_variable
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term
from saturant.engine.language.scope import Scope, is_built_in
from saturant.engine.language.syntax import Command, Group, Literal, RuleFileError, Syntax, Word
from saturant.graph.builder import Builder
from saturant.graph.dtypes import ANY_FLOATS, Array, DType, cast
from saturant.graph.errors import ModelError
from saturant.graph.formats import BLOCKS, StoredField, WeightFormat
from saturant.graph.graph import Graph
from saturant.graph.ops.base import infer, require
from saturant.graph.ops.core import Cast
from saturant.graph.ops.named import Reshape
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import product, symbol, symbols_of
from saturant.graph.types import TensorType

#: The most weights in a block, and the most elements in a field or a table.
MAX_LENGTH = 1 << 16
#: The most elements that a step of an expression may have for each block.
MAX_STEP = 1 << 20
#: What `:encode` calls the weights.
WEIGHTS = "w"
#: The family under which encodings are listed and checked.
FORMATS = "formats"

_SHAPE = "(encoding name :block count :storage (fields...) :decode expression)"
_NEEDED, _OPTIONAL = (":block", ":storage", ":decode"), (":tables", ":encode")
_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_PRECISIONS = ("f32", "bf16", "int8")


@dataclass(frozen=True, eq=False)
class DeclaredFormat:
    """An `encoding` command. A built-in one is read only when it is used."""

    name: Word
    command: Command
    scope: Scope

    @cached_property
    def format(self) -> WeightFormat:
        try:
            return _read(self.name.text, self.command, self.scope)
        except RuleFileError as error:
            assert error.span is not None
            raise error.span.error(f"{error.problem} (in encoding {self.name.text!r})") from None

    @cached_property
    def rule(self) -> Rule:
        """How it is listed among the rules. It has no query or actions."""
        name, comment, span = self.name.text, self.command.comment, self.command.form.span
        return Rule(name, FORMATS, "encoding", comment, (), (), span, is_built_in(span.file))


def with_formats(
    known: Mapping[str, DeclaredFormat], commands: Sequence[Command], scope: Scope
) -> dict[str, DeclaredFormat]:
    """The known encodings and those that the commands declare. A user's hides a built-in one."""
    formats = dict(known)
    for command in commands:
        if command.form.head.text != "encoding":
            continue
        name = command.form.items[:2][-1]
        if name is command.form.head or name.span.text.startswith(":"):
            raise command.form.span.error(f"expected {_SHAPE}")
        if not isinstance(name, Word) or not _NAME.fullmatch(name.text):
            raise name.span.error("expected a name of small letters, digits, '_' and '-'")
        if name.text in _PRECISIONS:
            raise name.span.error(f"{name.text!r} is a precision already; choose another name")
        if (earlier := formats.get(name.text)) and not is_built_in(earlier.name.span.file):
            raise name.span.error(f"{name.text!r} is already declared, at {earlier.name.span}")
        formats[name.text] = DeclaredFormat(name, command, scope)
        if not is_built_in(name.span.file):
            formats[name.text].format  # noqa: B018  A mistake is told at once.
    return formats


def _read(name: str, command: Command, scope: Scope) -> WeightFormat:
    form = command.form
    _, options = split_options(form, 1, _SHAPE, (*_NEEDED, *_OPTIONAL))
    if missing := [key for key in _NEEDED if key not in options]:
        raise form.span.error(f"{missing[0]} is missing")
    block = _length(options[":block"], "the number of weights in a block")
    weights = TensorType(DType.f32, (symbol(BLOCKS), block))
    fields = dict(_fields(options[":storage"]))
    tables = dict(_tables(options[":tables"])) if ":tables" in options else {}
    taken = [WEIGHTS]
    for word in (*fields, *tables):
        _claim(word, taken)
    types = {x.name: TensorType(x.dtype, (symbol(BLOCKS), x.length)) for x in fields.values()}
    decoder = _Program(scope, types, tables)
    decoder.define(WEIGHTS, options[":decode"], weights)
    encoder = None
    if steps := options.get(":encode"):
        encoder = _encoder(steps, _Program(scope, {WEIGHTS: weights}, tables), types)
    parts = tuple(fields.values()), decoder.finish([WEIGHTS]), encoder
    return WeightFormat(name, block, *parts, str(form.span))


def _encoder(steps: Syntax, program: _Program, fields: Mapping[str, TensorType]) -> Graph:
    taken = list(program.names)
    for name, (expression,) in _entries(steps, "(name expression)", 1):
        _claim(name, taken)
        program.define(name.text, expression, fields.get(name.text))
    if missing := [name for name in fields if name not in taken]:
        raise steps.span.error(f":encode gives the field {missing[0]!r} no value")
    return program.finish(list(fields))


def _entries(
    syntax: Syntax, shape: str, count: int | None = None
) -> Iterator[tuple[Word, Sequence[Syntax]]]:
    """Each item of a list, as its name and the `count` forms after that."""
    if not isinstance(syntax, Group) or not syntax.items:
        raise syntax.span.error(f"expected a list of {shape}")
    for item in syntax.items:
        if not isinstance(item, Group) or count not in (None, len(item.items) - 1):
            raise item.span.error(f"expected {shape}, in a list of such")
        yield item.head, item.items[1:]


def _claim(name: Word, taken: list[str]) -> None:
    require_variable(name, Sort.Tensor)
    if name.text in taken:
        meaning = "stands for the weights" if name.text == WEIGHTS else "is in use"
        raise name.span.error(f"the name {name.text!r} {meaning}")
    taken.append(name.text)


def _length(syntax: Syntax, what: str) -> int:
    value = syntax.value if isinstance(syntax, Literal) else None
    if not isinstance(value, int) or not 1 <= value <= MAX_LENGTH:
        raise syntax.span.error(f"expected {what}, from 1 to {MAX_LENGTH:,}")
    return value


def _dtype(syntax: Syntax) -> DType:
    if not isinstance(syntax, Literal):
        raise syntax.span.error('expected a dtype in quotes, such as "u8"')
    dtype: DType = literal_value(syntax, Sort.DType).value
    if dtype is DType.bool:
        raise syntax.span.error('bool has no stored form; use "u8"')
    return dtype


def _fields(syntax: Syntax) -> Iterator[tuple[Word, StoredField]]:
    for name, (dtype, length) in _entries(syntax, '(name "dtype" count)', 2):
        yield name, StoredField(name.text, _dtype(dtype), _length(length, "a number of elements"))


def _tables(syntax: Syntax) -> Iterator[tuple[Word, Array]]:
    for name, items in _entries(syntax, '(name "dtype" numbers...)'):
        if not 2 <= len(items) <= MAX_LENGTH + 1:
            raise name.span.error(f"a table has a dtype, and from 1 to {MAX_LENGTH:,} numbers")
        dtype = _dtype(items[0])
        yield name, np.array([_element(item, dtype) for item in items[1:]], dtype.numpy)


def _element(syntax: Syntax, dtype: DType) -> Array:
    if not isinstance(syntax, Literal):
        raise syntax.span.error("expected a number")
    number = literal_value(syntax, Sort.Number).value
    if dtype in ANY_FLOATS:
        element = cast(np.array(float(number)), dtype)
        if np.isfinite(element) or not np.isfinite(float(number)):
            return element
    elif scalar := _call(HELPERS["scalar"].call, [number, TensorType(dtype, ())]):
        return np.asarray(scalar.array)
    raise syntax.span.error(f"{dtype} cannot hold {syntax.span.text}")


class _Program:
    """Builds a graph from expressions, each of which may name the inputs and the earlier ones."""

    def __init__(
        self, scope: Scope, inputs: Mapping[str, TensorType], tables: Mapping[Word, Array]
    ) -> None:
        self._scope, self._builder = scope, Builder()
        self.names = {name: self._builder.input(name, type) for name, type in inputs.items()}
        self.names |= {name.text: self._builder.constant(x) for name, x in tables.items()}

    def define(self, name: str, expression: Syntax, wanted: TensorType | None) -> None:
        flattener = Flattener(self._scope)
        values: dict[Term, Any] = {flattener.given(x): node for x, node in self.names.items()}
        result = flattener.term(expression, Sort.Tensor)
        for atom in flattener.finish()[1]:
            assert atom.result is not None
            args = [x.value if isinstance(x, ConstantTerm) else values[x] for x in atom.args]
            try:
                values[atom.result] = self._value(atom, args)
            except ModelError as error:
                raise atom.span.error(f"this builds an ill-typed {error}") from None
        self.names[name] = values[result]
        if wanted not in (None, found := self._builder.type(values[result])):
            raise expression.span.error(f"this gives {found}, and has to give {wanted}")

    def finish(self, outputs: Sequence[str]) -> Graph:
        return self._builder.finish((name, self.names[name]) for name in outputs)

    def _value(self, atom: RuleAtom, args: Sequence[Any]) -> Any:
        pairs = zip(atom.args, args, strict=True)
        typed = [self._builder.type(x) if term.sort is Sort.Tensor else x for term, x in pairs]
        if atom.symbol.kind is Kind.HELPER:
            if (value := _call(atom.symbol.call, typed)) is None:
                shown = " ".join(map(str, (atom.symbol.name, *typed)))
                raise atom.span.error(f"({shown}) has no value")
            return value
        if atom.symbol.result is not Sort.Tensor or atom.symbol.call is None:
            raise atom.span.error(f"{atom.symbol.name} is no arithmetic on tensors")
        count = len(atom.attributes)
        op, operands = atom.symbol.call(*args[:count]), typed[count:]
        result = infer(op, operands)
        if isinstance(op, Reshape):
            problem = f"Reshape of {operands[0]}: {result} holds another element count"
            require(result.elements == operands[0].elements, problem)
        if problem := _unfit(result, operands):
            raise atom.span.error(f"this gives {result}, but {problem}")
        if isinstance(op, Cast):
            return self._builder.cast(args[-1], op.dtype)
        return self._builder.add(op, *args[count:])


def _call(helper: Any, args: Sequence[Any]) -> Any:
    try:
        return helper(*args)
    except (ArithmeticError, LookupError, ValueError):
        return None  # As in a rule, arguments that do not fit each other have no answer.


def _unfit(result: TensorType, operands: Sequence[TensorType]) -> str:
    """Why a step cannot be taken one block at a time, if it cannot."""
    if result.encoding or result.is_list:
        return "only plain tensors may be built here"
    has_blocks = result.shape[:1] == (symbol(BLOCKS),)
    within = result.shape[1:] if has_blocks else result.shape
    if symbols_of(*within) or not (has_blocks or all(x.is_static for x in operands)):
        return "the blocks have to stay apart, along the first axis"
    size = product(within)
    is_large = isinstance(size, int) and size > MAX_STEP
    return f"a step may have at most {MAX_STEP:,} elements for a block" if is_large else ""

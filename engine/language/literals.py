"""What a number or a string in a rule means, by the sort that its place expects."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.helpers.numbers import normal
from saturant.engine.language.model import ConstantTerm, RuleAtom, Sort, Term
from saturant.engine.language.syntax import Literal, SourceSpan, Word
from saturant.graph.definitions.sampling import ROUNDINGS
from saturant.graph.dtypes import DType
from saturant.graph.errors import suggest
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import Contraction

_CONTRACTION = re.compile(r"([a-zA-Z1]*),([a-zA-Z1]*)->([a-zA-Z]*)")
_DTYPES = {name: dtype for dtype in DType for name in (dtype.name, dtype.value)}
_QUOTED = {Sort.DType: set(_DTYPES), Sort.Function: set(FUNCTIONS)}
_VARIABLE = re.compile(r"[?$]?[^\W\d][\w'*?.-]*")
_NUMERAL = re.compile(r"\W*(\d.*|inf|infinity|nan)", re.IGNORECASE)

#: The words that a parameter takes, where there are only some.
_CHOICES = {
    **{vocab.TABLES[name]: cls.choices for name, cls in vocab.DEFINED.items()},
    HELPERS["sampling"]: {"rounding": ROUNDINGS},
}


def require_variable(word: Word, sort: Sort) -> None:
    """Refuse a misspelt literal, which as a variable would match anything."""
    text = word.text
    if _NUMERAL.fullmatch(text):
        raise word.span.error(f"{text} is not a number; they look like -2, 0.5, -inf and NaN")
    if text.lower() in ("true", "false"):
        raise word.span.error(f"{text} is written as the number {int(text.lower() == 'true')}")
    if text in _QUOTED.get(sort, ()):
        raise word.span.error(f'write "{text}" in quotes; without them it is a variable')
    if not _VARIABLE.fullmatch(text):
        raise word.span.error(f"expected {sort.value} or a variable, not {text!r}")


def require_known_words(atoms: Sequence[RuleAtom]) -> None:
    """Refuse a misspelt mode, which would never match, and never be ruled out by `!=`."""
    tests = [atom for atom in atoms if atom.symbol is HELPERS["!="]]
    for atom in atoms:
        for name, term, words in _worded(atom):
            uses = [(x, test.span) for test in tests if term in test.args for x in test.args]
            for x, span in ((term, atom.span), *uses):
                if isinstance(x, ConstantTerm) and x.value not in words:
                    *most, last = (f'"{word}"' for word in words)
                    raise span.error(
                        f"the {name} of {atom.symbol.name} can be {', '.join(most)} or {last},"
                        f' but not "{x.value}"'
                    )


def _worded(atom: RuleAtom) -> Iterator[tuple[str, Term, Collection[str]]]:
    choices = _CHOICES.get(atom.symbol, {})
    for (name, _), term in zip(atom.symbol.parameters, atom.args, strict=False):
        if name in choices:
            yield name, term, choices[name]


def literal_value(literal: Literal, sort: Sort | None) -> ConstantTerm:
    value, span = literal.value, literal.span
    if not isinstance(value, str):
        if sort not in (None, Sort.Number):
            hint = "; write (splat number like)" if sort is Sort.Tensor else ""
            raise span.error(f"expected {sort.value}, but {span.text} is a number{hint}")
        # Only a literal keeps the sign of a zero, for (Add x -0.0).
        number = value if repr(value) == "-0.0" else normal(value)
        if number is None:
            raise span.error("this number is too large")
        return ConstantTerm(number, Sort.Number)
    if sort in (None, Sort.Text):
        return ConstantTerm(value, Sort.Text)
    if sort is Sort.DType:
        if value not in _DTYPES:
            raise span.error(f"unknown dtype {value!r}{suggest(value, _DTYPES)}")
        return ConstantTerm(_DTYPES[value], sort)
    if sort is Sort.Function:
        if value not in FUNCTIONS:
            raise span.error(f"unknown function {value!r}{suggest(value, FUNCTIONS)}")
        return ConstantTerm(value, sort)
    if sort is Sort.Contraction:
        return ConstantTerm(_contraction(value, span), sort)
    raise span.error(f"expected {sort.value}, but {span.text} is a string")


def _contraction(text: str, span: SourceSpan) -> Contraction:
    if not (subscripts := _CONTRACTION.fullmatch(text.replace(" ", ""))):
        raise span.error(f'expected a contraction\'s letters, such as "mk,kn->mn", not {span.text}')
    for letter in filter(str.isalpha, text):
        if sorted(field.count(letter) for field in subscripts.groups())[1:] != [1, 1]:
            raise span.error(f"{letter!r} must be once each in two or three of the subscripts")
    return Contraction(*subscripts.groups())

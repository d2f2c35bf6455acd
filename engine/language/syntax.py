"""Reads a rule file into S-expressions that know where they were written."""

from __future__ import annotations

import re
from dataclasses import field
from pathlib import Path
from typing import TypeAlias

from saturant.graph.errors import RuleError
from saturant.graph.records import dataclass

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 64
DOTS = "..."
"""What follows a form that is repeated. `x ...` is read as the call `(... x)`."""
_SHOWN_COLUMNS = 120

_TOKEN = re.compile(r';[^\n]*|[()]|"(?:[^"\\\n]|\\.)*"|[^\s;()"]+|"')
_INTEGER = re.compile(r"[-+]?[0-9]{1,40}")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|inf)|NaN")
_FAMILY = re.compile(r";+\s*family\s*:\s*([^;]*?)\s*(;.*)?", re.IGNORECASE)


# A frozen class takes three times as long to make, and these are made for every token.
@dataclass(slots=True, unsafe_hash=True)
class SourceSpan:
    """A stretch of a rule file."""

    file: str
    source: str = field(repr=False)
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def error(self, problem: str) -> RuleError:
        """An error that shows the line, with a caret under this stretch."""
        line_start = self.source.rfind("\n", 0, self.start) + 1
        first = max(line_start, self.start - _SHOWN_COLUMNS)
        shown = self.source[first : self.start + _SHOWN_COLUMNS].partition("\n")[0]
        shown = "".join(c if c.isprintable() else " " for c in shown)
        place = f"{self}:{self.start - line_start + 1}"
        message = f"{place}: {problem}\n    {shown}\n    {' ' * (self.start - first)}^"
        return RuleFileError(message, problem, self)

    def holds(self, other: SourceSpan) -> bool:
        return self.file == other.file and self.start <= other.start and other.end <= self.end


class RuleFileError(RuleError):
    """An error whose `problem` can be told again, at a better place than `span`."""

    def __init__(self, message: str, problem: str = "", span: SourceSpan | None = None) -> None:
        super().__init__(message)
        self.problem, self.span = problem, span


@dataclass(slots=True, unsafe_hash=True)
class Word:
    text: str
    span: SourceSpan


@dataclass(slots=True, unsafe_hash=True)
class Literal:
    value: int | float | str
    span: SourceSpan


@dataclass(slots=True, unsafe_hash=True)
class Group:
    items: tuple[Syntax, ...]
    span: SourceSpan

    @property
    def head(self) -> Word:
        """The name that a call starts with."""
        if not self.items or not isinstance(self.items[0], Word):
            raise self.span.error("expected a name after the opening parenthesis")
        return self.items[0]


Syntax: TypeAlias = Word | Literal | Group


@dataclass(frozen=True)
class Command:
    """A top-level form, with the comment just above it and the family line in force."""

    form: Group
    comment: str
    family: Word | None


def read_file(path: Path) -> str:
    """The text of a file in UTF-8."""
    try:
        if path.exists() and not path.is_file():
            raise RuleError(f"{path}: not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise RuleError(f"{path}: cannot read the rule file: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise RuleError(f"{path}: a rule file may hold at most {MAX_FILE_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        problem = f"the byte {byte:#04x} is not UTF-8; save the rule file as UTF-8"
        raise RuleError(f"{path}:{line}: {problem}") from None


def read_commands(text: str, file: str) -> list[Command]:
    """The top-level forms of a rule file."""
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    commands: list[Command] = []
    opened: list[tuple[SourceSpan, list[Syntax]]] = []
    comment: list[str] = []
    family = None
    previous_end = 0
    for match in _TOKEN.finditer(text):
        token, span = match[0], SourceSpan(file, text, *match.span())
        breaks = 0 if opened else text.count("\n", previous_end, span.start) + (previous_end == 0)
        previous_end = span.end
        if breaks > 1:
            comment = []
        if token[0] == ";":
            if not opened and (named := _FAMILY.fullmatch(token)):
                family, comment = Word(named[1], SourceSpan(file, text, span.start, span.end)), []
            elif breaks:
                comment += token.lstrip(";").split()
        elif token == "(":
            if len(opened) == MAX_DEPTH:
                raise span.error(f"nested more than {MAX_DEPTH} deep")
            opened.append((span, []))
        elif not opened:
            stray = "a closing parenthesis that closes nothing"
            raise span.error(stray if token == ")" else f"expected '(', not {token[:40]!r}")
        elif token == ")":
            start, items = opened.pop()
            group = Group(tuple(items), SourceSpan(file, text, start.start, span.end))
            if opened:
                opened[-1][1].append(group)
            else:
                commands.append(Command(group, " ".join(comment), family))
                comment = []
        elif token == DOTS:
            _repeat_last(opened[-1][1], span)
        else:
            opened[-1][1].append(_leaf(token, span))
    if opened:
        raise opened[0][0].error("this parenthesis is never closed")
    return commands


def _repeat_last(items: list[Syntax], dots: SourceSpan) -> None:
    if not items or (len(items) == 1 and isinstance(items[0], Word)):
        raise dots.error("... repeats the argument before it, and there is none")
    span = SourceSpan(dots.file, dots.source, items[-1].span.start, dots.end)
    items[-1] = Group((Word(DOTS, dots), items[-1]), span)


def repeated(syntax: Syntax) -> Syntax | None:
    """The x of `x ...`."""
    if isinstance(syntax, Group) and syntax.items and getattr(syntax.items[0], "text", "") == DOTS:
        return syntax.items[1]
    return None


def _leaf(token: str, span: SourceSpan) -> Syntax:
    if token[0].isalpha() and token not in ("inf", "NaN"):
        return Word(token, span)
    if token == '"':
        raise span.error("this string is never closed")
    if token.startswith('"'):
        return Literal(re.sub(r"\\(.)", r"\1", token[1:-1]), span)
    if _INTEGER.fullmatch(token):
        return Literal(int(token), span)
    if _FLOAT.fullmatch(token):
        return Literal(float(token), span)
    return Word(token, span)

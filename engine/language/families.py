"""Families that a rule file declares, and where they run among the built-in ones."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from saturant.engine.language.syntax import Command, Group, SourceSpan, Syntax, Word
from saturant.graph.errors import suggest
from saturant.graph.records import dataclass

DEFAULT = "algebra"

Position: TypeAlias = tuple[int, ...]
"""Where a stage runs: its number in the schedule, -1 or 1 for each step before or after, and 0.

Positions sort in the order in which their stages run.
"""

_STEPS = {":with": 0, ":before": -1, ":after": 1}
_SHAPE = "(family name), or that with one of :with, :before and :after and another family's name"
_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True, eq=False)
class Family:
    """A named group of rules, with its stages in each e-graph."""

    name: str
    logical: tuple[Position, ...]
    kernel: tuple[Position, ...]
    span: SourceSpan | None = None
    """Its declaration. A family of the schedule has none."""


class _Written(NamedTuple):
    name: Word
    step: int
    anchor: Word


def is_declaration(command: Command) -> bool:
    return command.form.head.text == "family"


def with_declared(
    known: Mapping[str, Family], commands: Sequence[Command], reserved: Sequence[str]
) -> dict[str, Family]:
    """The known families and those that the commands declare, in any order.

    `reserved` are the families that have no stage of their own.
    """
    families = dict(known)
    waiting: dict[str, _Written] = {}
    for written in (_read(command.form) for command in commands if is_declaration(command)):
        name, span = written.name.text, written.name.span
        if name in waiting or name in families or name in reserved:
            first = waiting[name].name.span if name in waiting else None
            first = families[name].span if name in families else first
            problem = f"already declared, at {first}" if first else "built in"
            raise span.error(
                f"the family {name!r} is {problem}; to add rules to it, write '; family: {name}'"
            )
        waiting[name] = written
    for _, _, anchor in waiting.values():
        if anchor.text in reserved:
            raise anchor.span.error(
                f"{anchor.text} has no stage to run with, before or after;"
                f" name one of {', '.join(families)}"
            )
        if anchor.text not in families and anchor.text not in waiting:
            raise anchor.span.error(_unknown(anchor.text, [*families, *waiting]))
    while ready := [x for x in waiting.values() if x.anchor.text in families]:
        for written in ready:
            del waiting[written.name.text]
            families[written.name.text] = _placed(written, families[written.anchor.text])
    if waiting:
        circle = [next(iter(waiting))]
        while (name := waiting[circle[-1]].anchor.text) not in circle:
            circle.append(name)
        names = " -> ".join([*circle[circle.index(name) :], name])
        raise waiting[name].anchor.span.error(f"these families are placed by each other: {names}")
    return families


def with_families(
    commands: Sequence[Command], names: Sequence[str]
) -> Iterator[tuple[Command, str]]:
    """A file's other commands, each with the family of the last line or declaration above it."""
    declared = None
    for command in commands:
        if is_declaration(command):
            declared = _read(command.form).name
            continue
        words = filter(None, (command.family, declared))
        word = max(words, key=lambda x: x.span.start, default=None)
        if word and word.text not in names:
            advice = f". Declare one of your own with (family {word.text})"
            raise word.span.error(
                _unknown(word.text, names) + advice * bool(_NAME.fullmatch(word.text))
            )
        yield command, word.text if word else DEFAULT


def _unknown(name: str, names: Sequence[str]) -> str:
    return f"unknown family {name!r}{suggest(name, names)} (the families are {', '.join(names)})"


def _read(form: Group) -> _Written:
    if len(form.items) == 1:
        raise form.span.error(f"expected {_SHAPE}")
    name, options = _name(form.items[1]), form.items[2:]
    if not options:
        return _Written(name, 0, Word(DEFAULT, form.span))
    key = options[0].span.text
    if key not in _STEPS:
        raise options[0].span.error(f"expected one of {', '.join(_STEPS)}{suggest(key, _STEPS)}")
    if len(options) != 2:
        raise options[:3][-1].span.error(f"expected {_SHAPE}")
    return _Written(name, _STEPS[key], _name(options[1]))


def _name(syntax: Syntax) -> Word:
    if not isinstance(syntax, Word) or not _NAME.fullmatch(syntax.text):
        raise syntax.span.error("expected a family's name, of letters, digits, '-', '_' and '.'")
    return syntax


def _placed(written: _Written, anchor: Family) -> Family:
    name, step, word = written
    if not step:
        return Family(name.text, anchor.logical, anchor.kernel, name.span)
    if not anchor.logical:
        raise word.span.error(
            f"the rules of the kernel e-graph all run together; write :with {anchor.name}"
        )
    nearest = max(anchor.logical) if step > 0 else min(anchor.logical)
    return Family(name.text, ((*nearest[:-1], step, 0),), (), name.span)

"""The family that is plain egglog. It has an e-graph of integers, and is no part of a book."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from saturant.engine.language.model import PROMISES, Rule
from saturant.engine.language.scope import FOLDER
from saturant.engine.language.syntax import Command, Literal, Word, read_commands, read_file

CHAINS = "chains"


@cache
def plain_commands(family: str) -> list[Command]:
    files = sorted((FOLDER / family).glob("*.egg"))
    return [command for file in files for command in read_commands(read_file(file), str(file))]


def _name(command: Command) -> str | None:
    return next((str(x.value) for x in command.form.items if isinstance(x, Literal)), None)


def _promise(command: Command) -> str:
    words = (x.text for x in command.form.items if isinstance(x, Word))
    return next((word for word in words if word in PROMISES), "exact")


@cache
def plain_rules(family: str) -> list[Rule]:
    """Their names and places. They have no query or actions in the rule language."""
    return [
        Rule(name, family, _promise(command), command.comment, (), (), command.form.span, True)
        for command in plain_commands(family)
        if (name := _name(command))
    ]


def plain_text(family: str, left_out: Collection[str]) -> str:
    """What egglog is to run: the family, less the rules with some names."""
    return "\n".join(x.form.span.text for x in plain_commands(family) if _name(x) not in left_out)

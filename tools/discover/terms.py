"""The sides of a rule as trees, spelled as a rule file spells them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from saturant.engine.language.syntax import Group, Syntax, read_commands

#: The variable that stands for a splat of any number.
CONSTANT = "c"

#: The least and the greatest number of a dtype, each with the fold of nothing that gives it.
EXTREMES = {"lowest": "Max", "highest": "Min"}

#: What a rule calls its tensors, and those of them that are bools.
TENSORS, FLAGS = "xyzuvw", "pqrsab"


class Call(NamedTuple):
    """An operation or a helper, with its arguments."""

    head: str
    attributes: tuple[Tree, ...]
    operands: tuple[Tree, ...]

    def __str__(self) -> str:
        return f"({' '.join(map(str, (self.head, *self.attributes, *self.operands)))})"


Tree: TypeAlias = Call | str
"""A word is a variable, a number or a quoted string."""


@lru_cache(1 << 12)
def parse(text: str) -> Tree:
    """Every argument is taken for an operand."""
    return of_syntax(read_commands(f"(tree {text})", "a term")[0].form.items[1])


def of_syntax(syntax: Syntax) -> Tree:
    if isinstance(syntax, Group):
        return Call(syntax.head.text, (), tuple(map(of_syntax, syntax.items[1:])))
    return syntax.span.text


def is_literal(tree: Tree) -> bool:
    return isinstance(tree, str) and (not tree[0].isalpha() or tree in ("inf", "NaN", *EXTREMES))


@lru_cache(1 << 16)
def subtrees(tree: Tree) -> tuple[Tree, ...]:
    """The tree and its operands, as they are written from left to right."""
    return (tree,) if isinstance(tree, str) else sum(map(subtrees, tree.operands), (tree,))


def calls(tree: Tree) -> list[Call]:
    return [x for x in subtrees(tree) if isinstance(x, Call)]


@lru_cache(1 << 16)
def variables(tree: Tree) -> tuple[str, ...]:
    """Its tensors, each once and in order."""
    words = (x for x in subtrees(tree) if isinstance(x, str))
    return tuple(x for x in dict.fromkeys(words) if x != CONSTANT and not is_literal(x))


def substitute(tree: Tree, values: Mapping[str, Tree]) -> Tree:
    if isinstance(tree, str):
        return values.get(tree, tree)
    parts = (tuple(substitute(x, values) for x in part) for part in tree[1:])
    return Call(tree.head, *parts)


def depth(tree: Tree) -> int:
    return 0 if isinstance(tree, str) else 1 + max(map(depth, tree.operands))

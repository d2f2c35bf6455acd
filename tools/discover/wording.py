"""A rule as text: its name, a comment that states its identity, and the command."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Container, Sequence
from itertools import count

from saturant.engine.language import vocabulary as vocab
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.tools.discover.building import is_splat
from saturant.tools.discover.generalising import GuardedIdentity
from saturant.tools.discover.terms import CONSTANT, EXTREMES, Call, Tree, is_literal, subtrees

WIDTH = 100

#: Each sign, and how tightly it binds.
_INFIX = {
    "Or": ("or", 2),
    "And": ("and", 2),
    "Xor": ("xor", 2),
    "Equal": ("==", 2),
    "Less": ("<", 2),
    "LessOrEqual": ("<=", 2),
    "Greater": (">", 2),
    "GreaterOrEqual": (">=", 2),
    "BitwiseOr": ("|", 3),
    "BitwiseAnd": ("&", 3),
    "BitwiseXor": ("^", 3),
    "ShiftLeft": ("<<", 3),
    "ShiftRight": (">>", 3),
    "Add": ("+", 4),
    "Sub": ("-", 4),
    "Mul": ("*", 5),
    "Div": ("/", 5),
    "MatMul": ("@", 5),
    "FloorDiv": ("//", 5),
    "Mod": ("mod", 5),
    "Pow": ("**", 7),
}
_PREFIX = {"Neg": "-", "Not": "not ", "BitwiseNot": "~"}
_CAVEATS = {"exact": "", "rounding": ", up to rounding", "fast": ", for ordinary finite values"}


def _words(head: str, joint: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", joint, head.replace("NaN", "Nan")).lower()


def formula(tree: Tree, context: int = 0) -> str:
    """As mathematics, in parentheses if it binds no tighter than its context."""
    if isinstance(tree, str):
        return tree.strip('"')
    if tree.head in _INFIX:
        sign, level = _INFIX[tree.head]
        text = f" {sign} ".join(formula(x, level) for x in tree.operands)
    elif tree.head in _PREFIX:
        text, level = (
            _PREFIX[tree.head] + formula(tree.operands[0], 6),
            2 if tree.head == "Not" else 6,
        )
    else:
        arguments = [*map(formula, tree.operands), *(str(x).strip('"') for x in tree.attributes)]
        return f"{_words(tree.head, '_')}({', '.join(arguments)})"
    return f"({text})" if level <= context else text


def name_of(identity: GuardedIdentity, taken: Container[str]) -> str:
    """A verb, and then the left side as it is read."""
    left, right = identity.left, identity.right
    if is_splat(right):
        verb = "fold"
    elif right in subtrees(left):
        verb = "drop" if right in left.operands else "cancel"
    else:
        verb = "rewrite"
    parts = (_words(x.head, "-") if isinstance(x, Call) else x for x in subtrees(left))
    name = "-".join([verb, *(re.sub("^-", "minus-", x) for x in parts)])
    others = (f"{name}-{n}" for n in count(2))
    return next(x for group in ([name], others) for x in group if x not in taken)


def _like(tree: Tree) -> Tree:
    """The simplest part of a term that has its type."""
    if isinstance(tree, str):
        return tree
    function = FUNCTIONS.get(tree.head)
    keeps = not function.predicate if function else tree.head in vocab.COMPOSITES
    return _like(_sibling(tree)) if keeps else tree


def _sibling(call: Call) -> Tree:
    """The operand whose type a splat among the others has."""
    return next(x for x in call.operands[call.head == "Where" :] if not is_splat(x))


def _scalar(tree: Tree, like: str) -> str:
    if isinstance(tree, Call):
        return f'(evaluate "{tree.head}" {" ".join(_scalar(x, like) for x in tree.operands)})'
    if tree in EXTREMES:
        return f'(empty-fold "{EXTREMES[tree]}" {like})'
    return tree if tree == CONSTANT else f"(scalar {tree} {like})"


def _side(tree: Tree, like: Tree, is_pattern: bool) -> str:
    if is_splat(tree) and (tree in EXTREMES or not is_literal(tree)):
        typed = _side(like, like, is_pattern)
        return f"(Splat {_scalar(tree, typed)} {'_' if is_pattern else f'(shape {typed})'})"
    if isinstance(tree, str):
        return tree
    like = _like(_sibling(tree))
    operands = (_side(x, like, is_pattern) for x in tree.operands)
    return f"({' '.join([tree.head, *map(str, tree.attributes), *operands])})"


def _filled(parts: Sequence[str]) -> str:
    lines = [parts[0]]
    for part in filter(None, parts[1:]):
        if len(lines[-1]) + len(part) < WIDTH:
            lines[-1] += f" {part}"
        else:
            lines.append(f"  {part}")
    return "\n".join(lines)


def comment(text: str) -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent="; ", subsequent_indent="; ", break_on_hyphens=False
    )


def statement(identity: GuardedIdentity) -> str:
    """The identity, and where it holds."""
    sides = " = ".join(formula(x, 2) for x in (identity.left, identity.right))
    conditions = [guard.words for guard in identity.guards]
    if CONSTANT in subtrees(identity.left):
        conditions.insert(0, f"{CONSTANT} is a splat")
    where = f", where {' and '.join(conditions)}" if conditions else ""
    return f"{sides}{_CAVEATS[identity.promise]}{where}."


def rule_text(identity: GuardedIdentity, name: str) -> str:
    like = _like(identity.left)
    like = like if isinstance(like, str) else "t"
    left, right = _side(identity.left, like, True), _side(identity.right, like, False)
    written = [f"(is-written {_side(x, like, True)})" for x in identity.written[1:]]
    written[:0] = ["(is-written t)"] * bool(identity.written)
    facts = [*(guard.text for guard in identity.guards), *written]
    options = f':name "{name}" :ruleset {identity.promise})'
    if re.search(r" t\)", " ".join([right, *written])):
        facts = [f"(rule ((= t {left})", *facts]
        parts = [*facts[:-1], f"{facts[-1]})", f"((union t {right}))", options]
    else:
        parts = [f"(rewrite {left}", right, f":when ({' '.join(facts)})" * bool(facts), options]
    return f"{comment(statement(identity))}\n{_filled(parts)}\n"

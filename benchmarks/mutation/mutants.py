"""Small edits to the text of a rule."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from saturant.engine.language.model import Rule, Sort
from saturant.engine.language.rulebook import KERNEL, RuleBook
from saturant.engine.language.syntax import Group, Literal, Syntax, Word, read_commands
from saturant.graph.errors import RuleError

#: Each name may become the next of its row.
_RINGS = """
    Add Sub Mul Div
    Max Min
    Exp Log Sqrt Tanh Erf
    Neg Abs
    And Or Xor
    BitwiseAnd BitwiseOr BitwiseXor
    Less LessOrEqual Equal
    FloorDiv Mod Fmod
    ShiftLeft ShiftRight
    ReduceSum ReduceMax ReduceMean
    Softmax LogSoftmax
    Sigmoid Relu Gelu GeluTanh
    + - *
    < <= >= >
    is-float is-integer
    is-signed is-unsigned
    lhs-of rhs-of
    min max
"""
_NEXT = {
    name: other
    for ring in map(str.split, _RINGS.strip().splitlines())
    for name, other in zip(ring, [*ring[1:], ring[0]], strict=True)
}

#: For the kinds of mistake that small tensors do not show, what a right side R may become. X is a
#: tensor that the rule matches.
_RESULTS = (
    ("unstable right side", "(Sub (Add {R} 1e30) 1e30)"),
    ("unstable right side", "(Sub (Add {R} 1e7) 1e7)"),
    ("bounded rank", "(Mul {R} (splat (max 1 (- (rank {R}) 3)) {R}))"),
    ("bounded size", "(Mul {R} (splat (+ 1 (min 1 (// (elements {X}) 250))) {R}))"),
    ("empty axis", "(Sub {R} (splat (- 1 (min 1 (elements {X}))) {R}))"),
)

#: The same for a call on the right side, by its name. A is its last argument but one, B its last,
#: and F all that comes before B.
_FOLDS = (
    ("truncated reduction", "({F} (Slice (nth {A} 0) 0 1 (min 16 (dim {B} (nth {A} 0))) {B}))"),
    ("narrow accumulator", '(Cast (dtype {B}) ({F} (Cast "i8" {B})))'),
    ("empty axis", "(Where (Less (ReduceMax {A} {B}) (ReduceMin {A} {B})) 7 ({F} {B}))"),
)
_COUNTS = (("narrow accumulator", "(% ({F} {B}) 256)"),)
_CALLS = {
    **dict.fromkeys(("Reduce", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean"), _FOLDS),
    **dict.fromkeys(("dim", "elements", "elements-along"), _COUNTS),
    "MatMul": (
        (
            "truncated reduction",
            """(MatMul (Slice (last-axis {A}) 0 1 (min 32 (dim {A} -1)) {A})
                       (Slice (- (rank {B}) 2) 0 1 (min 32 (dim {A} -1)) {B}))""",
        ),
        ("narrow accumulator", '(Cast (dtype {B}) (Cast "i16" ({F} {B})))'),
    ),
    "rank": (("bounded rank", "(min 4 (rank {B}))"),),
    "unless-none": (("empty axis", "{B}"),),
}

EDGE_KINDS = tuple(
    dict.fromkeys(kind for edits in (*_CALLS.values(), _RESULTS) for kind, _ in edits)
)


@dataclass(frozen=True)
class Mutant:
    """A rule with one stretch of its text replaced."""

    original: Rule
    kind: str
    before: str
    after: str
    text: str

    def load(self, book: RuleBook) -> tuple[RuleBook, Rule] | None:
        """The book with the mutant in the original's place, or None if it does not load."""
        others = tuple(rule for rule in book.rules if rule.span != self.original.span)
        text = f"; family: {self.original.family}\n{self.text}"
        try:
            mutated = replace(book, rules=others).extended({"mutant.egg": text}, builtin=True)
        except RuleError:
            return None
        named = (rule for rule in mutated.rules if rule.name == self.original.name)
        return mutated, next(named)

    def __str__(self) -> str:
        before, after = (" ".join(text.split()) or "nothing" for text in (self.before, self.after))
        return f"{self.original.name}, {self.kind}: {before} became {after}"


def mutants(rule: Rule) -> Iterator[Mutant]:
    """Every mutant, whether or not it loads."""
    text = rule.span.text
    (command,) = read_commands(text, rule.name)
    for kind, part, after in (*_edits(command.form), *_edge_edits(command.form, rule)):
        edited = text[: part.span.start] + after + text[part.span.end :]
        yield Mutant(rule, kind, part.span.text, after, edited)


def _edits(form: Group) -> Iterator[tuple[str, Syntax, str]]:
    items = form.items
    guards = [b for a, b in itertools.pairwise(items) if a.span.text == ":when"]
    for conditions in guards + [items[1]] * (form.head.text == "rule"):
        assert isinstance(conditions, Group)
        yield from (("drop a guard", guard, "") for guard in conditions.items)
    for part in (part for top in (*items[1:3], *guards) for part in _parts(top)):
        text = part.span.text
        if text.strip('"') in _NEXT:
            name = text.strip('"')
            yield "change an operator", part, text.replace(name, _NEXT[name])
        elif isinstance(part, Literal) and not isinstance(part.value, str):
            yield "shift a constant", part, str(part.value + 1)
        elif isinstance(part, Word) and text in ("axis", "start"):
            yield "shift an axis", part, f"(+ {text} 1)"
        elif isinstance(part, Group) and len(part.items) > 2 and isinstance(part.items[0], Word):
            *rest, a, b = (item.span.text for item in part.items)
            if a != b and rest[0] not in ("=", "!=", "union"):
                yield "swap operands", part, f"({' '.join([*rest, b, a])})"


def _edge_edits(form: Group, rule: Rule) -> Iterator[tuple[str, Syntax, str]]:
    """Those that leave a rule over tensors true of small ones, or of moderate values."""
    if KERNEL.holds(rule):
        return
    unions = (x for x in _parts(form) if isinstance(x, Group) and x.span.text.startswith("(union "))
    results = [form.items[2]] if form.head.text == "rewrite" else [x.items[2] for x in unions]
    words = {x.text for x in _parts(form.items[1]) if isinstance(x, Word)}
    tensors = [x.name for x in rule.variables if x.sort is Sort.Tensor and x.name in words - {"_"}]
    for result, (kind, edit) in itertools.product(results if tensors else (), _RESULTS):
        yield kind, result, edit.format(R=result.span.text, X=tensors[-1])
    for call in _parts(form.items[2]):
        if isinstance(call, Group) and len(call.items) > 1:
            *before, last = (item.span.text for item in call.items)
            for kind, edit in _CALLS.get(before[0], ()):
                yield kind, call, edit.format(F=" ".join(before), A=before[-1], B=last)


def _parts(syntax: Syntax) -> Iterator[Syntax]:
    yield syntax
    for item in syntax.items if isinstance(syntax, Group) else ():
        yield from _parts(item)

"""Flattens a rule that repeats some of its forms with `...`.

The result is one rule with two kinds of variables: those in `Rule.each` have a value for each part
of the lists, and the others are shared. An atom that mentions one of the first kind holds for each
part, unless it is a `OverParts`. All of a rule's lists have one length.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.flatten import Flattener, require_count
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.helpers.functions import is_associative
from saturant.engine.language.helpers.lists import LENGTH
from saturant.engine.language.model import (
    ConstantTerm,
    Declaration,
    Kind,
    RuleAtom,
    Sort,
    Term,
    Variable,
)
from saturant.engine.language.scope import Scope, built_in, find
from saturant.engine.language.syntax import Group, SourceSpan, Syntax, Word, repeated
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass

#: The first atom of a rule over lists. It names a part's position, and the number of parts.
POSITIONS = Declaration(
    "positions", Kind.RELATION, (("i", Sort.Number), ("n", Sort.Number)), None, ""
)
CONCAT, PACK = vocab.TABLES["Concat"], vocab.TABLES["Pack"]
_ARITHMETIC = [HELPERS[name] for name in ("+", "*", "min", "max")]


@dataclass(frozen=True)
class OverParts(RuleAtom):
    """A call with one argument for each part, where `args` has the one at `at`.

    A symbol that takes two is applied along a balanced tree, as front ends join tensors.
    """

    at: int = 0


def has_dots(syntax: Syntax) -> bool:
    return isinstance(syntax, Group) and bool(repeated(syntax) or any(map(has_dots, syntax.items)))


def _words(syntax: Syntax, heads: bool = False) -> Iterator[Word]:
    """The words that are not under `...`. With `heads`, the names that are called too."""
    if isinstance(syntax, Word):
        yield syntax
    elif isinstance(syntax, Group) and not repeated(syntax):
        for at, item in enumerate(syntax.items):
            if at or heads or not isinstance(item, Word):
                yield from _words(item, heads)


class ListFlattener(Flattener):
    """A variable is shared by the parts if the rule also uses it outside every `...`."""

    def __init__(self, scope: Scope, form: Group) -> None:
        super().__init__(scope)
        self._shared = {word.text: word for word in _words(form) if word.text != "_"}
        self._dots: SourceSpan | None = None
        self._first_dots = form.span
        self._has_list = False
        self._index, self._length = self._fresh(Sort.Number), self._fresh(Sort.Number)
        self.each.add(self._index)
        self._add(RuleAtom(POSITIONS, (self._index, self._length), None, form.span))

    def fact(self, syntax: Syntax) -> None:
        with self._repeating(syntax) as form:
            super().fact(form)

    def action(self, syntax: Syntax) -> None:
        with self._repeating(syntax) as form:
            super().action(form)

    def union(self, left: Term, right: Syntax, span: SourceSpan) -> None:
        """Two lists are equal item by item."""
        if not (isinstance(right, Group) and self._is_pack(right) and left.sort is Sort.Tensor):
            super().union(left, right, span)
            return
        if not any(left in atom.terms for atom in self._query):
            raise span.error("a Pack can only replace a list that the rule matched")
        self._query.append(RuleAtom(LENGTH[Sort.Tensor], (left,), self._length, span))
        self._acting = True
        decomposed = built_in(self._scope, "decomposed")
        assert isinstance(decomposed, Declaration)
        with self._repeating(_only_list(right, 1)) as form:
            item = self._emit(vocab.TABLES["At"], [self._index, left], span)
            super().union(item, form, span)
            self._add(RuleAtom(decomposed, (item,), None, span))

    def subsume(self, node: Term, span: SourceSpan) -> None:
        if any(isinstance(atom, OverParts) and atom.result == node for atom in self._atoms()):
            raise span.error("a call with ... stands for several nodes, and cannot be subsumed")
        super().subsume(node, span)

    def finish(self) -> tuple[tuple[RuleAtom, ...], tuple[RuleAtom, ...]]:
        if not self._has_list:
            raise self._first_dots.error(
                "... repeats this for each part of a list, but the rule matches no list;"
                " match (Concat axis x ...) or (Pack x ...)"
            )
        return super().finish()

    @contextmanager
    def _repeating(self, syntax: Syntax) -> Iterator[Syntax]:
        """Within this, the x of `x ...` is flattened for each part. Any other form is itself."""
        if (form := repeated(syntax)) is None:
            yield syntax
            return
        if self._dots or has_dots(form):
            raise syntax.span.error("one ... cannot be inside another")
        self._require_variation(form, syntax.span)
        self._dots = self._first_dots = syntax.span
        yield form
        self._dots = None

    def _require_variation(self, form: Syntax, span: SourceSpan) -> None:
        names = [word.text for word in _words(form)]
        calls = {find(self._scope, word) for word in _words(form, heads=True)}
        if self._shared.keys() >= set(names) and not calls & {vocab.PART_INDEX, vocab.SUM_BEFORE}:
            lines = (f"{x!r} on line {self._shared[x].span.line}" for x in dict.fromkeys(names))
            why = f"; the parts share what is also used without ...: {', '.join(lines)}"
            raise span.error(f"nothing here differs from part to part{why * bool(names)}")

    def _fresh(self, sort: Sort, name: str = "") -> Variable:
        variable = super()._fresh(sort, name)
        if self._dots and name not in self._shared:
            self.each.add(variable)
        return variable

    def _emit(
        self,
        symbol: Declaration,
        args: Sequence[Term],
        span: SourceSpan,
        position: int | None = None,
    ) -> Variable:
        result = super()._emit(symbol, args, span, position)
        if self._acting and symbol is not vocab.SUM_BEFORE and self.each.isdisjoint(args):
            self.each.discard(result)  # It is built once for all the parts.
        return result

    def _precedence(self, term: Term) -> int:
        return super()._precedence(term) + 2 * (term not in self.each)

    def _word(self, word: Word, sort: Sort | None) -> Term:
        term = super()._word(word, sort)
        if term in self.each and not self._dots:
            raise word.span.error(f"{word.text!r} has a value for each part, so it needs ...")
        return term

    def _is_pack(self, group: Group) -> bool:
        return any(map(repeated, group.items)) and find(self._scope, group.head) is PACK

    def _application(self, group: Group, sort: Sort | None) -> Term:
        name, symbol = group.head.text, find(self._scope, group.head)
        if isinstance(symbol, Declaration) and symbol.kind is Kind.PRIMITIVE:
            return self._of_parts(symbol, group)
        if not any(map(repeated, group.items)):
            return super()._application(group, sort)
        if symbol is PACK:
            return self._pack(group)
        if symbol is CONCAT:
            return self._concat(group)
        if name in FUNCTIONS and is_associative(name):
            if not self._acting:
                raise group.span.error(f"only Concat and Pack match a list, and {name} builds one")
            function = ConstantTerm(name, Sort.Function)
            return self._chain(group, vocab.TABLES["Binary"], 1, function)
        if isinstance(symbol, Declaration) and symbol in _ARITHMETIC:
            return self._chain(group, symbol, 1)
        if isinstance(symbol, Declaration) and symbol.variadic:
            return self._spliced(group, symbol)
        return super()._application(group, sort)

    def _of_parts(self, symbol: Declaration, group: Group) -> Term:
        args, zero = self._terms(symbol, group), ConstantTerm(0, Sort.Number)
        if symbol is vocab.PART_COUNT:
            return self._emit(HELPERS["+"], [self._length, zero], group.span)
        if not self._dots:
            raise group.span.error(f"{symbol.name} has a value for each part, so it needs ...")
        if symbol is vocab.PART_INDEX:
            return self._emit(HELPERS["+"], [self._index, zero], group.span)
        return self._emit(symbol, args, group.span)

    def _pack(self, group: Group) -> Term:
        if self._acting:
            raise group.span.error("a Pack can only replace a list, as the right side of a rewrite")
        whole, position = self._fresh(Sort.Tensor), len(self._query)
        with self._repeating(_only_list(group, 1)) as form:
            item = self.term(form, Sort.Tensor)
        self._add(RuleAtom(vocab.ITEM, (whole, self._index, item), None, group.span), position)
        self._add(RuleAtom(LENGTH[Sort.Tensor], (whole,), self._length, group.span))
        self._has_list = True
        return whole

    def _concat(self, group: Group) -> Term:
        if repeated(group.items[1]):
            raise group.span.error("expected (Concat axis part ...), with the axis first")
        position, axis = len(self._query), self.term(group.items[1], Sort.Number)
        if self._acting:
            return self._chain(group, CONCAT, 2, axis)
        self._has_list = True
        return self._fold(CONCAT, [axis], _only_list(group, 2), group.span, position=position)

    def _chain(self, group: Group, symbol: Declaration, first: int, *attributes: Term) -> Term:
        """OverParts each list among the operands, and then combine the operands from the left."""

        def named(term: Term) -> Word:
            self._names[name := f"list {len(self._names)}"] = term  # No word holds a space.
            return Word(name, group.span)

        head = [group.head, *map(named, attributes[: first - 1])]
        operands = [
            named(self._fold(symbol, attributes, x, group.span)) if repeated(x) else x
            for x in group.items[first:]
        ]
        return self.term(reduce(lambda a, b: Group((*head, a, b), group.span), operands), None)

    def _spliced(self, group: Group, symbol: Declaration) -> Term:
        """A helper that takes any number of arguments gets the list among them."""
        args = group.items[1:]
        at, *others = (at for at, arg in enumerate(args) if repeated(arg))
        if others or at < len(symbol.sorts) - 1:
            require_count(group, len(args))
        before = list(map(self.term, args[:at], symbol.sorts + symbol.sorts[-1:] * at))
        after = [self.term(arg, symbol.sorts[-1]) for arg in args[at + 1 :]]
        return self._fold(symbol, before, args[at], group.span, after)

    def _fold(
        self,
        symbol: Declaration,
        before: Sequence[Term],
        parts: Syntax,
        span: SourceSpan,
        after: Sequence[Term] = (),
        position: int | None = None,
    ) -> Term:
        assert symbol.result is not None
        with self._repeating(parts) as form:
            part = self.term(form, symbol.sorts[-1])
        result = self._fresh(symbol.result)
        self._add(
            OverParts(symbol, (*before, part, *after), result, span, at=len(before)), position
        )
        return result


def _only_list(group: Group, at: int) -> Syntax:
    if len(group.items) != at + 1:
        name = group.head.text
        raise group.span.error(f"here {name} takes one form with ..., and no other parts")
    return group.items[at]

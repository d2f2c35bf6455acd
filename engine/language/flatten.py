"""Checks one rule's syntax against the declarations, and flattens it into atoms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.helpers.axes import relettered
from saturant.engine.language.helpers.lists import OVERLOADS
from saturant.engine.language.literals import literal_value, require_known_words, require_variable
from saturant.engine.language.model import (
    ConstantTerm,
    Declaration,
    Kind,
    Macro,
    RuleAtom,
    Sort,
    Term,
    Variable,
)
from saturant.engine.language.scope import Scope, find
from saturant.engine.language.syntax import (
    DOTS,
    MAX_DEPTH,
    Group,
    Literal,
    RuleFileError,
    SourceSpan,
    Syntax,
    Word,
    repeated,
)
from saturant.graph.errors import suggest
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass

#: The calls on each side of a rule. Among its actions, a call that is repeated counts once.
MAX_ATOMS = 200
#: The calls that are read for one rule, as its operations are expanded.
MAX_EXPANDED = 50 * MAX_ATOMS

#: Words that an author may well try, where the nearest spelling would mislead.
_ADVICE = {
    **dict.fromkeys(("=", "!=", "not"), "is a condition of its own; among actions, use union"),
    **dict.fromkeys(("union", "let", "set", "subsume"), "is an action of its own, in a rule"),
    **dict.fromkeys(("panic", "delete", "extract"), "is not among the actions a rule may take"),
    DOTS: "is out of place: it repeats an argument, a condition or an action, within a rule",
    "and": "is not needed: list the conditions. The elementwise function is And",
    "or": "is no condition: write a rule for each case. The elementwise function is Or",
}


#: Rules share their equal variables, which makes the stored ones quicker to read.
_variable = lru_cache(1 << 12)(Variable)


@dataclass
class _Argument:
    """A macro's argument, which is flattened once, where the body first uses it."""

    syntax: Syntax
    arguments: Mapping[str, _Argument] | None
    term: Term | None = None


class Flattener:
    """Takes a rule's facts, then its actions."""

    def __init__(self, scope: Scope) -> None:
        self.each: set[Variable] = set()
        """The variables that have a value for each part of a list."""
        self._scope = scope
        self._query: list[RuleAtom] = []
        self._actions: list[RuleAtom] = []
        self._acting = False
        self._names: dict[str, Term] = {}
        self._first_use: dict[Term, SourceSpan] = {}
        self._same: dict[Term, Term] = {}
        self._count = 0
        self._depth = self._expanded = 0
        self._built: dict[tuple[Declaration, tuple[Term, ...]], Variable] = {}
        self._arguments: Mapping[str, _Argument] | None = None

    def fact(self, syntax: Syntax) -> None:
        """Add a condition to the query."""
        group = _call(syntax, "a fact in parentheses, such as (= a b)")
        name, args = group.head.text, group.items[1:]
        if name in ("=", "!="):
            require_count(group, 2)
            first, second = sorted(args, key=self._vagueness)
            a = self.term(first, None)
            b = self.term(second, a.sort)
            if name == "=":
                self._unify(a, self._any_letters(b, group.span), group.span)
            else:
                symbol = vocab.DISTINCT if a.sort.is_class else HELPERS["!="]
                self._add(RuleAtom(symbol, (a, b), None, group.span))
        elif name == "not":
            require_count(group, 1)
            self._statement(_call(args[0], "a guard or a relation"), negated=True)
        else:
            self._statement(group)

    def action(self, syntax: Syntax) -> None:
        """Add an action. No fact may follow."""
        self._acting = True
        group = _call(syntax, "an action in parentheses, such as (union a b)")
        name, args = group.head.text, group.items[1:]
        if name == "union":
            require_count(group, 2)
            self.union(self.term(args[0], None), args[1], group.span)
        elif name == "let":
            require_count(group, 2)
            if not isinstance(args[0], Word) or args[0].text in self._names:
                raise args[0].span.error("let takes a name that is not in use")
            self._names[args[0].text] = self.term(args[1], None)
        elif name == "set":
            require_count(group, 2)
            call = _call(args[0], "a function's call")
            symbol = self._symbol(call)
            if not isinstance(symbol, Declaration) or symbol.kind is not Kind.FUNCTION:
                raise call.span.error(f"set takes a declared function, and {symbol.name} is none")
            terms = self._terms(symbol, call)
            self._add(RuleAtom(symbol, terms, self.term(args[1], symbol.result), group.span))
        elif name == "subsume":
            require_count(group, 1)
            self.subsume(self.term(args[0], Sort.Tensor), group.span)
        else:
            self._statement(group)

    def union(self, left: Term, right: Syntax, span: SourceSpan) -> None:
        """Add the action that unites a term with what `right` builds."""
        self._acting = True
        if not left.sort.is_class:
            raise span.error(f"only tensors can be rewritten, and this is {left.sort.value}")
        if isinstance(right, Literal) and left.sort is Sort.Tensor:
            built = self._splat(right, left)
        else:
            built = self.term(right, left.sort)
        self._add(RuleAtom(vocab.UNION, (left, built), None, span))

    def given(self, name: str) -> Variable:
        """Name a tensor that no pattern finds, for results that stand outside a rule."""
        self._acting = True
        self._names[name] = variable = self._fresh(Sort.Tensor, name)
        return variable

    def any_tensor(self, variable: Term, span: SourceSpan) -> None:
        """Let a variable range over every tensor."""
        self._emit(vocab.TYPE, [variable], span)

    def subsume(self, node: Term, span: SourceSpan) -> None:
        if not any(a.result == node and a.symbol.kind is Kind.CONSTRUCTOR for a in self._atoms()):
            raise span.error("only a constructor's call can be subsumed")
        self._add(RuleAtom(vocab.SUBSUME, (node,), None, span))

    def term(self, syntax: Syntax, sort: Sort | None) -> Term:
        """Flatten a pattern or, once the actions have begun, a result."""
        term = self._uncoerced(syntax, sort)
        if sort is Sort.Contents and term.sort is Sort.Tensor:
            return self._contents(term, syntax.span)
        return term

    def _uncoerced(self, syntax: Syntax, sort: Sort | None) -> Term:
        if isinstance(syntax, Literal):
            return literal_value(syntax, sort)
        if isinstance(syntax, Word):
            term = self._word(syntax, sort)
        else:
            self._depth += 1
            if self._depth > MAX_DEPTH:
                raise syntax.span.error(f"nested more than {MAX_DEPTH} deep, once expanded")
            self._expanded += 1
            if self._expanded > MAX_EXPANDED:
                raise syntax.span.error(f"a rule may expand to at most {MAX_EXPANDED:,} calls")
            term = self._application(syntax, sort)
            self._depth -= 1
        if sort not in (None, term.sort) and (sort, term.sort) != (Sort.Contents, Sort.Tensor):
            assert sort is not None
            shown = syntax.head.text if isinstance(syntax, Group) else syntax.text
            raise syntax.span.error(f"expected {sort.value}, but {shown} is {term.sort.value}")
        return term

    def check_expansion(self, syntax: Syntax, parameters: Sequence[str]) -> None:
        """Check the names and counts in an operation's body. Its sorts depend on each use."""
        if isinstance(syntax, Word) and syntax.text not in parameters:
            raise syntax.span.error(f"unbound variable {syntax.text!r}: it is no parameter")
        if not isinstance(syntax, Group):
            return
        if syntax.head.text in FUNCTIONS:
            require_count(syntax, FUNCTIONS[syntax.head.text].arity)
        elif syntax.head.text == "Cast":
            require_count(syntax, 2, ["dtype", "x"])
        elif isinstance(symbol := self._symbol(syntax), Macro):
            require_count(syntax, len(symbol.parameters), symbol.parameters)
        elif not _joins_several(symbol, syntax):
            argument_sorts(symbol, syntax)
        for item in syntax.items[1:]:
            self.check_expansion(item, parameters)

    def finish(self) -> tuple[tuple[RuleAtom, ...], tuple[RuleAtom, ...]]:
        """The query, in an order that binds before it uses, and the actions."""
        waiting = [self._resolved(atom) for atom in self._query]
        ordered: list[RuleAtom] = []
        bound: set[Term] = set()

        def missing(atom: RuleAtom) -> list[Term]:
            binds = atom.symbol.kind not in (Kind.HELPER, Kind.PRIMITIVE) and not atom.negated
            free = [t for t in atom.args if isinstance(t, Variable) and t not in bound]
            return [] if binds else list(free)

        while waiting:
            ready = next((atom for atom in waiting if not missing(atom)), None)
            if ready is None:
                unbound = [t for atom in waiting for t in missing(atom) if t in self._first_use]
                if not unbound:
                    raise waiting[0].span.error("this needs its own result")
                span = self._first_use[unbound[0]]
                raise span.error(f"unbound variable {span.text!r}: no pattern gives it a value")
            waiting.remove(ready)
            ordered.append(ready)
            bound.update(ready.terms)
        actions = tuple(map(self._resolved, self._actions))
        require_known_words([*ordered, *actions])
        return tuple(ordered), actions

    def _contents(self, tensor: Term, span: SourceSpan) -> Variable:
        """A tensor stands for its elements where a helper takes those."""
        if self._acting:
            raise span.error("look at a constant's elements among the rule's conditions")
        return self._emit(vocab.CONTENTS, [tensor], span)

    def _atoms(self) -> list[RuleAtom]:
        return self._query + self._actions

    def _add(self, atom: RuleAtom, position: int | None = None) -> None:
        atoms = self._actions if self._acting else self._query
        if len(atoms) >= MAX_ATOMS:
            raise atom.span.error(f"a rule may hold at most {MAX_ATOMS} calls on each side")
        if self._acting and (atom.symbol in vocab.READ_ONLY or atom.symbol.name in vocab.LEAVES):
            raise atom.span.error(f"a rule can match {atom.symbol.name}, but cannot create it")
        atoms.insert(len(atoms) if position is None or self._acting else position, atom)

    def _fresh(self, sort: Sort, name: str = "") -> Variable:
        self._count += 1
        return _variable(self._count, sort, name)

    def _find(self, term: Term) -> Term:
        while term in self._same:
            term = self._same[term]
        return term

    def _precedence(self, term: Term) -> int:
        """Of two terms that are equal, the higher stands for both."""
        return 2 if isinstance(term, ConstantTerm) else int(bool(term.name))

    def _unify(self, a: Term, b: Term, span: SourceSpan) -> None:
        a, b = self._find(a), self._find(b)
        if self._precedence(a) > self._precedence(b):
            a, b = b, a
        if isinstance(a, ConstantTerm) and a != b:
            raise span.error("this can never hold")
        if a != b:
            self._same[a] = b

    def _resolved(self, atom: RuleAtom) -> RuleAtom:
        if self._same.keys().isdisjoint(atom.terms):
            return atom
        result = None if atom.result is None else self._find(atom.result)
        return replace(atom, args=tuple(map(self._find, atom.args)), result=result)

    def _vagueness(self, syntax: Syntax) -> int:
        """How little a term says of its own sort."""
        if isinstance(syntax, Word):
            return 0 if syntax.text in self._names else 2
        return 1 if isinstance(syntax, Literal) else 0

    def _word(self, word: Word, sort: Sort | None) -> Term:
        if self._arguments is not None:
            argument = self._arguments[word.text]
            if argument.term is None:
                outer, self._arguments = self._arguments, argument.arguments
                argument.term = self._uncoerced(argument.syntax, sort)
                self._arguments = outer
            return argument.term
        if word.text in self._names:
            return self._names[word.text]
        _refuse_option(word)
        require_variable(word, sort or Sort.Tensor)
        if self._acting or sort is None:
            hint = suggest(word.text, self._names)
            raise word.span.error(
                f"unbound variable {word.text!r}: no pattern gives it a value{hint}"
            )
        variable = self._fresh(sort, word.text)
        self._first_use[variable] = word.span
        if word.text != "_":
            self._names[word.text] = variable
        return variable

    def _symbol(self, group: Group) -> Declaration | Macro:
        name = group.head.text
        if (symbol := find(self._scope, group.head)) is None:
            if name in _ADVICE:
                raise group.head.span.error(f"{name!r} {_ADVICE[name]}")
            what = "constructor" if name[0].isupper() else "name"
            hint = suggest(name, [*self._scope, *FUNCTIONS, "Cast"])
            raise group.head.span.error(f"unknown {what} {name!r}{hint}")
        return symbol

    def _terms(self, symbol: Declaration, group: Group) -> tuple[Term, ...]:
        args, sorts = group.items[1:], argument_sorts(symbol, group)
        if symbol.name in vocab.COMPOSITES and set(sorts) == {Sort.Tensor}:
            return tuple(self._operands(group))
        terms = (self.term(arg, sort) for arg, sort in zip(args, sorts, strict=True))
        if self._acting or symbol.kind is not Kind.CONSTRUCTOR:
            return tuple(terms)
        return tuple(self._any_letters(term, group.span) for term in terms)

    def _any_letters(self, term: Term, span: SourceSpan) -> Term:
        """In a pattern, subscripts stand for a contraction whatever its letters are."""
        if not isinstance(term, ConstantTerm) or term.sort is not Sort.Contraction:
            return term
        variable, plain = self._fresh(term.sort), replace(term, value=relettered(term.value))
        self._add(RuleAtom(HELPERS["relettered"], (variable,), plain, span))
        return variable

    def _statement(self, group: Group, negated: bool = False) -> None:
        """A call that stands alone: a guard, a relation's row, or a term for its own sake."""
        symbol = find(self._scope, group.head)
        if isinstance(symbol, Declaration) and symbol.result is None:
            if self._acting and symbol.kind is Kind.HELPER:
                raise group.span.error(f"{symbol.name} is a guard, not an action")
            position = len(self._query) if symbol.kind is Kind.RELATION and not negated else None
            terms = self._terms(symbol, group)
            self._add(RuleAtom(symbol, terms, None, group.span, negated), position)
        elif negated:
            if group.head.text not in ("=", "!=", "not", "Cast", *FUNCTIONS):
                self._symbol(group)
            raise group.span.error("not takes a guard or a relation")
        else:
            self.term(group, None)

    def _application(self, group: Group, sort: Sort | None) -> Term:
        name, position = group.head.text, len(self._query)
        if name in FUNCTIONS:
            return self._elementwise(group, position)
        if name == "Cast":
            return self._cast(group, position)
        symbol = self._symbol(group)
        if isinstance(symbol, Macro):
            require_count(group, len(symbol.parameters), symbol.parameters)
            outer = self._arguments
            pairs = zip(symbol.parameters, group.items[1:], strict=True)
            self._arguments = {parameter: _Argument(arg, outer) for parameter, arg in pairs}
            with self._called_at(group.span, symbol):
                term = self.term(symbol.body, sort)
            self._arguments = outer
            return term
        if symbol.result is None:
            raise group.span.error(f"{name} is a condition, and has no value")
        if self._acting and symbol.kind is Kind.FUNCTION:
            raise group.span.error(f"look {name} up among the rule's conditions, with (= v ...)")
        if symbol.kind is Kind.PRIMITIVE:
            raise group.span.error(f"{name} is for a rule that matches a list with ...")
        if _joins_several(symbol, group):
            return self.term(_balanced(group, group.items[2:]), sort)
        if symbol in OVERLOADS:
            return self._of_list(symbol, group)
        return self._emit(symbol, self._terms(symbol, group), group.span, position)

    @contextmanager
    def _called_at(self, call: SourceSpan, macro: Macro) -> Iterator[None]:
        """What an operation from another file expands to is located where the rule calls it."""
        if macro.span.file == call.file:
            yield
            return
        try:
            yield
        except RuleFileError as error:
            if error.span and error.span.file == macro.span.file:
                raise call.error(f"in {macro.name}, {error.problem}") from None
            raise
        for atoms in (self._query, self._actions):
            atoms[:] = (
                replace(x, span=call) if x.span.file == macro.span.file else x for x in atoms
            )

    def _of_list(self, symbol: Declaration, group: Group) -> Term:
        """A helper that takes a list of any of several sorts."""
        sorts, (first, *rest) = argument_sorts(symbol, group), group.items[1:]
        whole = self.term(first, None)
        if (meant := OVERLOADS[symbol].get(whole.sort)) is None:
            *most, last = (sort.value for sort in OVERLOADS[symbol])
            raise first.span.error(f"expected {', '.join(most)} or {last}, not {whole.sort.value}")
        return self._emit(meant, [whole, *map(self.term, rest, sorts[1:])], group.span)

    def _emit(
        self,
        symbol: Declaration,
        args: Sequence[Term],
        span: SourceSpan,
        position: int | None = None,
    ) -> Variable:
        """Add a call. In a query a table's atom goes before those of its arguments."""
        assert symbol.result is not None
        call = symbol, tuple(args)
        if call in self._built and not any(map(_is_signed_zero, args)):
            return self._built[call]
        result = self._fresh(symbol.result)
        if self._acting and not any(map(_is_signed_zero, args)):
            self._built[call] = result
        place = None if symbol.kind is Kind.HELPER else position
        self._add(RuleAtom(symbol, tuple(args), result, span), place)
        return result

    def _literal(self, syntax: Syntax) -> Literal | None:
        """The literal that is written here, or passed here as a macro's argument."""
        arguments = self._arguments
        while isinstance(syntax, Word) and arguments and (passed := arguments.get(syntax.text)):
            syntax, arguments = passed.syntax, passed.arguments
        return syntax if isinstance(syntax, Literal) else None

    def _elementwise(self, group: Group, position: int) -> Term:
        """`(Sub a 1)` is `(Binary "Sub" a one)`, where `one` is a splat of a's type."""
        name, args = group.head.text, group.items[1:]
        require_count(group, FUNCTIONS[name].arity)
        operands = [ConstantTerm(name, Sort.Function), *self._operands(group, int(name == "Where"))]
        return self._emit(vocab.TABLES[vocab.GENERIC[len(args)]], operands, group.span, position)

    def _operands(self, group: Group, first: int = 0) -> list[Term]:
        """Tensors of one type from the `first` on, among which a number stands for a splat."""
        args = group.items[1:]
        numbers = {i: n for i, arg in enumerate(args) if i >= first and (n := self._literal(arg))}
        if len(numbers) == len(args) - first:
            raise group.span.error("a number here has no type to take; write (splat number like)")
        terms = {i: self.term(arg, Sort.Tensor) for i, arg in enumerate(args) if i not in numbers}
        like = terms[max(terms)]
        terms |= {i: self._splat(number, like) for i, number in numbers.items()}
        return [terms[i] for i in range(len(args))]

    def _cast(self, group: Group, position: int) -> Term:
        require_count(group, 2, ["dtype", "x"])
        dtype, x = self.term(group.items[1], Sort.DType), self.term(group.items[2], Sort.Tensor)
        if self._acting:
            function = self._emit(HELPERS["cast-to"], [dtype], group.span)
        else:
            function = self._fresh(Sort.Function)
            self._add(RuleAtom(HELPERS["cast-dtype"], (function,), dtype, group.span))
        return self._emit(vocab.TABLES["Unary"], [function, x], group.span, position)

    def _splat(self, number: Literal, like: Term) -> Term:
        position, span = len(self._query), number.span
        value = self._emit(HELPERS["scalar"], [literal_value(number, Sort.Number), like], span)
        shape = self._emit(HELPERS["shape"], [like], span)
        return self._emit(vocab.TABLES["Splat"], [value, shape], span, position)


def _joins_several(symbol: Declaration, group: Group) -> bool:
    return symbol is vocab.TABLES["Concat"] and len(group.items[2:]) > 2


def _balanced(concat: Group, parts: Sequence[Syntax]) -> Syntax:
    """A concatenation as front ends write it: a balanced tree of joins of two."""
    if not (half := len(parts) // 2):
        return parts[0]
    halves = _balanced(concat, parts[:half]), _balanced(concat, parts[half:])
    return Group((*concat.items[:2], *halves), concat.span)


def _is_signed_zero(term: Term) -> bool:
    """-0.0 equals 0, but makes another splat."""
    return isinstance(term, ConstantTerm) and isinstance(term.value, float) and not term.value


def _call(syntax: Syntax, expected: str) -> Group:
    if not isinstance(syntax, Group):
        raise syntax.span.error(f"expected {expected}")
    return syntax


def argument_sorts(symbol: Declaration, group: Group) -> tuple[Sort, ...]:
    given, sorts = len(group.items) - 1, symbol.sorts
    if symbol.variadic and given >= len(sorts) - 1:
        sorts = sorts[:-1] + sorts[-1:] * (given - len(sorts) + 1)
    require_count(group, len(sorts), [name for name, _ in symbol.parameters])
    return sorts


def _refuse_option(syntax: Syntax) -> None:
    if isinstance(syntax, Word) and syntax.text.startswith(":"):
        raise syntax.span.error(f"{syntax.text} is out of place; is a parenthesis missing?")


def require_count(group: Group, count: int, names: Sequence[str] = ()) -> None:
    for item in group.items:
        _refuse_option(item)
        if repeated(item):
            raise item.span.error(f"... cannot repeat an argument of {group.head.text} here")
    given = len(group.items) - 1
    if given != count:
        listed = f" ({' '.join(names)})" if names else ""
        takes = f"{count} argument{'s' * (count != 1)}{listed}"
        joined = any(isinstance(x, Word) and x.text.endswith(DOTS) for x in group.items)
        hint = "; put a space before ..." * joined
        raise group.head.span.error(f"{group.head.text} takes {takes}, not {given}{hint}")

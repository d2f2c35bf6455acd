"""The commands that a rule file may hold: rules and declarations, and nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import PurePath

from saturant.engine.language.flatten import Flattener
from saturant.engine.language.lists.ellipses import ListFlattener, has_dots
from saturant.engine.language.model import PROMISES, Declaration, Kind, Macro, Rule, Sort
from saturant.engine.language.scope import Scope, bind
from saturant.engine.language.syntax import Command, Group, Literal, RuleFileError, Syntax, Word
from saturant.graph.errors import suggest

RULES = ("rewrite", "birewrite", "rule")
DECLARATIONS = ("operation", "relation", "function")
_SORTS = {**Sort.__members__, "i64": Sort.Number, "f64": Sort.Number, "String": Sort.Text}
del _SORTS[Sort.Parts.name]
_MERGES = {"old": "old", "(min old new)": "min", "(max old new)": "max"}


def declare(commands: Sequence[Command], scope: dict[str, Declaration | Macro]) -> None:
    """Add the commands' declarations to the scope, and refuse what is no rule or declaration."""
    macros: list[Macro] = []
    for command in commands:
        head = command.form.head
        if head.text in (*RULES, "family", "encoding"):
            continue
        if head.text not in DECLARATIONS:
            allowed = (*RULES, *DECLARATIONS, "family", "encoding")
            raise head.span.error(
                f"a rule file cannot hold {head.text!r}, only {', '.join(allowed)}"
                + suggest(head.text, allowed)
            )
        symbol = _macro(command) if head.text == "operation" else _table(command)
        bind(scope, symbol, command.form.items[1].span)
        macros += [symbol] if isinstance(symbol, Macro) else []
    for macro in macros:
        Flattener(scope).check_expansion(macro.body, macro.parameters)


def rules_of(command: Command, scope: Scope, family: str, builtin: bool) -> Iterator[Rule]:
    """The rules of a command: none for a declaration, and two for a birewrite."""
    form, kind = command.form, command.form.head.text
    if kind not in RULES:
        return
    shape = "(rule (facts...) (actions...))" if kind == "rule" else f"({kind} pattern result)"
    allowed = [":name", ":ruleset"] + ([] if kind == "rule" else [":when", ":subsume"])
    (left, right), options = split_options(form, 2, shape, allowed)
    name = f"{PurePath(form.span.file).name}:{form.span.line}"
    name = _text(options[":name"]) if ":name" in options else name
    promise = _text(options[":ruleset"]) if ":ruleset" in options else "rounding"
    if promise not in PROMISES:
        raise options[":ruleset"].span.error(
            f"unknown ruleset {promise!r}; a rule promises {', '.join(PROMISES)}"
        )
    sides = [(name, left, right), (f"{name}-reversed", right, left)]
    for title, first, second in sides[: 1 + (kind == "birewrite")]:
        flattener = ListFlattener(scope, form) if has_dots(form) else Flattener(scope)
        if kind == "rule":
            for fact in _items(first, "facts"):
                flattener.fact(fact)
            for action in _items(second, "actions"):
                flattener.action(action)
        else:
            _rewrite(flattener, first, second, options)
        query, actions = flattener.finish()
        each = frozenset(flattener.each)
        yield Rule(
            title, family, promise, command.comment, query, actions, form.span, builtin, each
        )


@contextmanager
def naming_rules(commands: Sequence[Command]) -> Iterator[None]:
    """Make an error inside one of some commands name its rule, if that has a name."""
    try:
        yield
    except RuleFileError as error:
        span = error.span
        items = next((x.form.items for x in commands if span and x.form.span.holds(span)), ())
        given = (value for key, value in pairwise(items) if key.span.text == ":name")
        name = next((x.value if isinstance(x, Literal) else x.span.text for x in given), None)
        if span and name and repr(name) not in error.problem:
            raise span.error(f"{error.problem} (in rule {name!r})") from None
        raise


def _rewrite(flattener: Flattener, left: Syntax, right: Syntax, options: dict[str, Syntax]) -> None:
    root = flattener.term(left, None if isinstance(left, Group) else Sort.Tensor)
    if isinstance(left, Word):
        flattener.any_tensor(root, left.span)
    for fact in _items(options[":when"], "conditions") if ":when" in options else ():
        flattener.fact(fact)
    flattener.union(root, right, right.span)
    if ":subsume" in options:
        flattener.subsume(root, left.span)


def split_options(
    form: Group, count: int, shape: str, allowed: Sequence[str] = ()
) -> tuple[Sequence[Syntax], dict[str, Syntax]]:
    """A command's fixed arguments and its options."""
    fixed, rest = form.items[1 : count + 1], iter(form.items[count + 1 :])
    if len(fixed) < count or any(isinstance(x, Word) and x.text[0] == ":" for x in fixed):
        raise form.span.error(f"expected {shape}")
    options: dict[str, Syntax] = {}
    for key in rest:
        if not isinstance(key, Word) or key.text not in allowed:
            expected = f"one of {', '.join(allowed)}" if allowed else "a closing parenthesis"
            hint = suggest(key.text, allowed) if isinstance(key, Word) else ""
            raise key.span.error(f"expected {expected}{hint}")
        value = key if key.text == ":subsume" else next(rest, None)
        if value is None or key.text in options:
            raise key.span.error(f"{key.text} takes one value, once")
        options[key.text] = value
    return fixed, options


def _items(syntax: Syntax, what: str) -> Sequence[Syntax]:
    if not isinstance(syntax, Group) or not all(isinstance(x, Group) for x in syntax.items):
        raise syntax.span.error(f"expected a list of {what}, each in parentheses of its own")
    return syntax.items


def _text(syntax: Syntax) -> str:
    text = syntax.text if isinstance(syntax, Word) else getattr(syntax, "value", None)
    if not isinstance(text, str) or not text.strip() or not text.isprintable():
        raise syntax.span.error("expected a name")
    return text


def _word(syntax: Syntax) -> str:
    if not isinstance(syntax, Word):
        raise syntax.span.error("expected a name")
    return syntax.text


def _sort(syntax: Syntax) -> Sort:
    name = _word(syntax)
    if name not in _SORTS:
        raise syntax.span.error(f"unknown sort {name!r}{suggest(name, _SORTS)}")
    return _SORTS[name]


def _macro(command: Command) -> Macro:
    shape = "(operation (Name parameter...) expansion)"
    (call, body), _ = split_options(command.form, 2, shape)
    if not isinstance(call, Group) or isinstance(body, Literal):
        raise command.form.span.error(f"expected {shape}")
    if has_dots(command.form):
        raise command.form.span.error("an operation cannot hold ...; write that in the rule")
    parameters = tuple(map(_word, call.items[1:]))
    used = set(_words(body))
    for item, parameter in zip(call.items[1:], parameters, strict=True):
        if parameters.count(parameter) > 1 or parameter not in used:
            raise item.span.error(f"the parameter {parameter!r} must be named once, and used")
    return Macro(call.head.text, parameters, body, command.comment, command.form.span)


def _words(syntax: Syntax) -> Iterator[str]:
    if isinstance(syntax, Word):
        yield syntax.text
    for item in syntax.items[1:] if isinstance(syntax, Group) else ():
        yield from _words(item)


def _table(command: Command) -> Declaration:
    form, result, merge = command.form, None, ""
    if form.head.text == "relation":
        kind = Kind.RELATION
        (name, columns), _ = split_options(form, 2, "(relation name (Sort...))")
    else:
        kind, shape = Kind.FUNCTION, "(function name (Sort...) Sort :merge how)"
        (name, columns, returned), options = split_options(form, 3, shape, [":merge"])
        result, how = _sort(returned), options.get(":merge", form)
        merge = _MERGES.get(" ".join(how.span.text.split()), "")
        if not merge or (merge != "old" and result is not Sort.Number):
            raise how.span.error(
                "expected :merge old or, for numbers, (min old new), (max old new)"
            )
    if not isinstance(columns, Group):
        raise columns.span.error("expected a list of sorts")
    parameters = tuple((sort.name.lower(), sort) for sort in map(_sort, columns.items))
    return Declaration(
        _word(name), kind, parameters, result, command.comment, merge=merge, span=form.span
    )

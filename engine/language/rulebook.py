"""Finds, checks and selects rules: the built-in ones, those of rule packs, and the user's."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cache, lru_cache
from pathlib import Path

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.commands import declare, naming_rules, rules_of
from saturant.engine.language.families import Family, Position, with_declared, with_families
from saturant.engine.language.formats import DeclaredFormat, with_formats
from saturant.engine.language.lists.phases import phases_of
from saturant.engine.language.lists.unrolling import unrolled
from saturant.engine.language.model import PROMISES, Declaration, Macro, Rule, RuleAtom, Sort
from saturant.engine.language.plain import CHAINS, plain_rules
from saturant.engine.language.scope import BASE_SCOPE, FOLDER, Scope
from saturant.engine.language.stored import remembered
from saturant.engine.language.syntax import Command, read_commands, read_file
from saturant.graph.errors import OptionError, RuleError, suggest
from saturant.graph.records import dataclass
from saturant.system.entry_points import RULE_PACKS, entry_points

PLACEMENT = "placement"
#: The families that have an e-graph of their own, and are no part of a book.
APART = (PLACEMENT, CHAINS)


@dataclass(frozen=True)
class RuleSchedule:
    """How one e-graph is saturated, from `rules/schedule.toml`."""

    name: str
    required: str
    """The family that defines the language. It is never left out or cut short."""
    stages: tuple[tuple[str, ...], ...]
    matches_per_node: int

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys([self.required, *(f for stage in self.stages for f in stage)]))

    def positions(self, family: str) -> tuple[Position, ...]:
        return tuple((at, 0) for at, stage in enumerate(self.stages) if family in stage)

    def stages_of(self, rules: Sequence[Rule]) -> Iterator[tuple[Rule, ...]]:
        """The rules of each stage in turn, with the stages of their declared families."""
        stages: dict[Position, set[str]] = {
            (at, 0): {*stage} for at, stage in enumerate(self.stages)
        }
        for family in {rule.declared for rule in rules if rule.declared}:
            for position in family.kernel if self is KERNEL else family.logical:
                stages.setdefault(position, set()).add(family.name)
        for _, names in sorted(stages.items()):
            yield tuple(x for x in rules if x.family in names or x.family == self.required)

    def holds(self, rule: Rule) -> bool:
        """Whether a rule runs in this e-graph."""
        return in_kernels(rule) == (self is KERNEL)


_SETTINGS = tomllib.loads((FOLDER / "schedule.toml").read_text("utf-8"))


def _schedule(name: str) -> RuleSchedule:
    table = _SETTINGS[name]
    stages = tuple(map(tuple, table["stages"]))
    return RuleSchedule(name, table["required"], stages, table["matches_per_node"])


LOGICAL, KERNEL = _schedule("logical"), _schedule("kernel")
OPTIONS: Mapping[str, Mapping[str, Mapping[str, list[str]]]] = _SETTINGS["options"]
"""For each option and each of its values, the first being the default, the rules it changes."""
BOUNDS: Sequence[str] = _SETTINGS["kernel"]["bounds"]
"""The rules that only keep the search for kernels small."""
PERMITTED: Sequence[str] = _SETTINGS["logical"]["permitted"]
"""The rules that lower a precision where a model allows it."""
REQUIRED = (LOGICAL.required, KERNEL.required)
FAMILIES = [f for f in dict.fromkeys(LOGICAL.families + KERNEL.families) if f not in REQUIRED]
_SCHEDULED = {x: Family(x, LOGICAL.positions(x), KERNEL.positions(x)) for x in FAMILIES}
_KERNEL_FOLDERS = [FOLDER / family for family in KERNEL.families if family not in LOGICAL.families]


@lru_cache(1 << 12)
def in_kernels(rule: Rule) -> bool:
    """Whether a rule runs in the kernel e-graph. In a family that both have, its names decide."""
    if (family := rule.declared or _SCHEDULED.get(rule.family)) is None:
        return rule.family == KERNEL.required
    if not (family.logical and family.kernel):
        return bool(family.kernel)
    symbols = {atom.symbol for atom in rule.query + rule.actions}
    return any(_has_kernel_sort(symbol) for symbol in symbols) or any(
        symbol.span and Path(symbol.span.file).parent in _KERNEL_FOLDERS for symbol in symbols
    )


def _has_kernel_sort(symbol: Declaration) -> bool:
    return any(sort.is_of_kernels for sort in symbol.columns)


@dataclass(frozen=True)
class RuleBook:
    """Checked rules, and the names that they may use."""

    rules: tuple[Rule, ...]
    scope: Mapping[str, Declaration | Macro]
    left_out: frozenset[str] = frozenset()
    """The names of the rules and families that were deselected."""
    families: Mapping[str, Family] = field(default_factory=_SCHEDULED.copy)
    """Those that can be left out: the schedule's, and those that files declare."""
    formats: Mapping[str, DeclaredFormat] = field(default_factory=dict)
    """The encodings of weights that files declare."""

    @property
    def written(self) -> list[Rule]:
        """The rules as their authors know them. One over lists runs as several."""
        return list(dict.fromkeys(rule.written for rule in self.rules))

    def at_length(self, length: int) -> RuleBook:
        """With each rule over lists written out for one length."""
        rules = (unrolled(rule, length) if rule.each else rule for rule in self.written)
        return replace(self, rules=tuple(rules))

    def extended(self, texts: Mapping[str, str], builtin: bool = False) -> RuleBook:
        """With the rules of more files, given as text by name. They may use each other's names."""
        if not texts:
            return self
        files = [read_commands(text, file) for file, text in texts.items()]
        with naming_rules([command for file in files for command in file]):
            return self._with_commands(files, builtin)

    def _with_commands(self, files: Sequence[Sequence[Command]], builtin: bool) -> RuleBook:
        commands = [command for file in files for command in file]
        scope = dict(self.scope)
        declare(commands, scope)
        families = with_declared(self.families, commands, (*REQUIRED, *APART))
        rules = {rule.name: rule for rule in self.rules}
        for command, name in (
            x for file in files for x in with_families(file, [*families, *REQUIRED])
        ):
            own = None if name in (*FAMILIES, *REQUIRED) else families[name]
            for rule in rules_of(command, scope, name, builtin):
                _add(replace(rule, declared=own) if own else rule, rules)
        for name, family in families.items():
            if family.span and name in rules:
                raise family.span.error(f"{name!r} is the name of a rule, at {rules[name].span}")
        if not builtin:
            for rule in _facts_for_kernels(list(rules.values())):
                rules.setdefault(rule.name, rule)
            _check_facts(list(rules.values()))
        ordered = tuple(sorted(rules.values(), key=lambda rule: not rule.builtin))
        formats = with_formats(self.formats, commands, scope)
        for name, declared in formats.items():
            if name in rules and not declared.rule.builtin:
                raise declared.name.span.error(
                    f"{name!r} is the name of a rule, at {rules[name].span}"
                )
        return RuleBook(ordered, scope, families=families, formats=formats)

    def select(
        self, without: Sequence[str] = (), math: str = "rounding", **options: str
    ) -> RuleBook:
        """The rules that keep the promise `math` and suit `options`, less those named."""
        off = set(_switched_off(options))
        on = {x for name, value in options.items() for x in OPTIONS[name][value].get("adds", ())}
        on.update(PERMITTED if math != "exact" else ())
        if math not in PROMISES:
            raise OptionError(f"math is one of {', '.join(PROMISES)}, not {math!r}")
        without = [name for given in without for name in self._named_by(given)]
        optional = [rule.name for rule in self.written if rule.family not in REQUIRED]
        optional += [*self.families, *(rule.name for rule in plain_rules(CHAINS))]
        for name in without:
            if name not in (*optional, *APART):
                if name in REQUIRED or any(rule.name == name for rule in self.written):
                    raise OptionError(f"without: {name!r} defines the language, and has to stay")
                raise OptionError(
                    f"without: no rule or family is called {name!r}{suggest(str(name), optional)}"
                    f" (the families are {', '.join(self.families)})"
                )
        promises = PROMISES[PROMISES.index(math) + 1 :]
        loose = (rule.name for rule in plain_rules(CHAINS) if rule.promise in promises)
        kept = (
            rule
            for rule in self.rules
            if rule.written.name not in without and rule.family not in without
            if not (rule.builtin and {rule.name, _short_path(rule.span.file)} & off)
            if PROMISES.index(rule.promise) <= PROMISES.index(math)
            or is_required(rule)
            or (rule.builtin and {rule.name, _short_path(rule.span.file)} & on)
        )
        return replace(self, rules=tuple(kept), left_out=self.left_out.union(without, loose))

    def _named_by(self, name: str) -> list[str]:
        """The name itself or, for a file or the end of its path, its optimising rules."""
        if not name.endswith(".egg") or any(rule.name == name for rule in self.written):
            return [name]
        files, parts = {rule.span.file for rule in self.rules}, Path(name).parts
        found = [x for x in sorted(files) if os.path.realpath(x) == os.path.realpath(name)]
        found = found or [x for x in sorted(files) if Path(x).parts[-len(parts) :] == parts]
        if len(found) > 1:
            raise OptionError(f"without: {name!r} may be {' or '.join(map(_short_path, found))}")
        if not found:
            hint = suggest(name, map(_short_path, files))
            raise OptionError(f"without: no rule comes from a file {name!r}{hint}")
        own = [rule for rule in self.written if rule.span.file == found[0]]
        return [rule.name for rule in own if not is_required(rule)] or [own[0].name]


@cache
def _short_path(file: str) -> str:
    """A built-in file as `schedule.toml` names it."""
    return "/".join(Path(file).parts[-2:])


def _switched_off(options: Mapping[str, str]) -> Iterator[str]:
    for option, values in OPTIONS.items():
        chosen = options.get(option, next(iter(values)))
        if chosen not in values:
            raise OptionError(f"{option} is one of {', '.join(values)}, not {chosen!r}")
        added = values[chosen].get("adds", ())
        for value, changes in values.items():
            names = changes.get("drops" if value == chosen else "adds", ())
            yield from (name for name in names if name not in added)


def is_required(rule: Rule) -> bool:
    """Whether a rule is part of the language's definition, which no option or budget stops."""
    return rule.builtin and rule.family in REQUIRED


def _add(rule: Rule, rules: dict[str, Rule]) -> None:
    """Check that a rule suits its e-graph, and file it under a name of its own."""
    is_late = in_kernels(rule)
    if is_late and rule.each:
        raise rule.span.error(
            f"... is for rules that rewrite tensors, and not for those of the family {rule.family}"
        )
    for atom in rule.query + rule.actions:
        if _has_kernel_sort(atom.symbol) and not is_late:
            raise atom.span.error(
                f"{atom.symbol.name} belongs to the kernel e-graph;"
                " put the line '; family: fusion' above the rule"
            )
    for atom in rule.actions if is_late else ():
        unites = atom.symbol is vocab.UNION and atom.args[0].sort is Sort.Tensor
        if unites or atom.symbol is vocab.SUBSUME or atom.symbol.name in vocab.TENSOR_CONSTRUCTORS:
            raise atom.span.error(
                f"a rule of the family {rule.family} runs after the tensors are settled;"
                " put the line '; family: algebra' above a rule that rewrites them"
            )
    for atom in rule.query if is_late else ():
        if atom.symbol.name in vocab.NAMED:
            raise atom.span.error(
                f"{atom.symbol.name} is expanded before a rule of the family {rule.family} runs;"
                " match what it expands to, such as View, Reduce, Max or the relation contracts"
            )
        if atom.symbol is vocab.CONTENTS:
            raise atom.span.error(
                f"constants are folded before a rule of the family {rule.family} runs,"
                " and it cannot see their contents"
            )
    name, place = rule.name, 1
    while name in rules and rule.name.endswith(f":{rule.span.line}"):
        place += 1
        name = f"{rule.name}#{place}"  # Unnamed rules can share a line, or a file's name.
    if name in rules:
        raise rule.span.error(f"duplicate rule name {name!r}, first used at {rules[name].span}")
    if name in (*FAMILIES, *REQUIRED):
        raise rule.span.error(f"{name!r} is the name of a family")
    rule = rule if name == rule.name else replace(rule, name=name)
    rules |= {made.name: made for made in _as_run(rule)}


def _as_run(rule: Rule) -> Iterable[Rule]:
    return phases_of(rule) if rule.each else [rule]


def _facts(atoms: Iterable[RuleAtom]) -> set[Declaration]:
    """The relations and functions among some atoms that a rule file declared."""
    return {atom.symbol for atom in atoms if atom.symbol.span}


def _facts_for_kernels(rules: Sequence[Rule]) -> Iterator[Rule]:
    """Copies of the core rules behind each fact, such as `is-constant`, that a kernel rule reads.

    So the kernel e-graph derives such a fact only when some rule asks for it.
    """
    wanted = _facts(a for rule in rules if in_kernels(rule) for a in rule.query)
    core = [rule for rule in rules if rule.builtin and rule.family == LOGICAL.required]
    while writer := next((rule for rule in core if _facts(rule.actions) & wanted), None):
        core.remove(writer)
        wanted |= _facts(writer.query)
        yield replace(writer, name=f"{writer.name}-in-kernels", family=KERNEL.required)


def _check_facts(rules: Sequence[Rule]) -> None:
    """Refuse a fact in one e-graph whose readers, or whose writers, are all in the other."""
    logical = [rule for rule in rules if not in_kernels(rule)]
    kernel = [rule for rule in rules if in_kernels(rule)]
    for here, there, family in ((logical, kernel, "fusion"), (kernel, logical, "algebra")):
        for side, other, verb in (("query", "actions", "derive"), ("actions", "query", "read")):
            near, far = (_facts(a for r in g for a in getattr(r, other)) for g in (here, there))
            for atom in (a for rule in here if not rule.builtin for a in getattr(rule, side)):
                if atom.symbol in far and atom.symbol not in near:
                    raise atom.span.error(
                        f"only rules of the other e-graph {verb} {atom.symbol.name}, and facts do"
                        f" not cross over; is the line '; family: {family}' missing above the rule?"
                    )


def rule_files(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Each file, and the `.egg` files beneath each folder, once."""
    files: dict[Path, Path] = {}
    for given in paths:
        if not isinstance(given, str | os.PathLike):
            raise OptionError(f"rules takes paths of files or folders, not {given!r}")
        path = Path(given)
        found = [path]
        if path.is_dir():
            found = sorted(
                file
                for file in path.rglob("*.[eE][gG][gG]")
                if file.is_file() and not any(p[0] == "." for p in file.relative_to(path).parts)
            )
            if not found:
                raise RuleError(f"{path}: the folder holds no .egg file")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _texts(paths: Sequence[str | os.PathLike[str]]) -> dict[str, str]:
    return {str(file): read_file(file) for file in rule_files(paths)}


@cache
def builtin_rules() -> RuleBook:
    """Every rule in `rules/` that is about tensors or kernels."""
    written, scope, formats = remembered(_read_builtin)
    return RuleBook(tuple(x for rule in written for x in _as_run(rule)), scope, formats=formats)


def _read_builtin() -> tuple[list[Rule], Scope, Mapping[str, DeclaredFormat]]:
    files = [file for file in rule_files([FOLDER]) if file.parent.name not in APART]
    book = RuleBook((), BASE_SCOPE).extended(_texts(files), builtin=True)
    return book.written, book.scope, book.formats


def _pack_paths() -> Iterator[str | os.PathLike[str]]:
    """What installed packages offer: an entry point is a package of rule files, or a path."""
    for entry in entry_points(RULE_PACKS):
        try:
            pack = entry.load()
            yield from getattr(pack, "__path__", None) or [Path(pack)]
        except Exception as error:
            raise RuleError(f"the rule pack {entry.name!r} did not load: {error}") from error


def outside_texts(paths: Sequence[str | os.PathLike[str]] = ()) -> dict[str, str]:
    """The rule files of installed packs and those in `paths`, as text by name."""
    return _texts([*_pack_paths(), *paths])


def all_rules(paths: Sequence[str | os.PathLike[str]] = ()) -> RuleBook:
    """The built-in rules, those of installed packs, and those in `paths`."""
    return builtin_rules().extended(outside_texts(paths))

"""Orders rules so that each reads a table only once the rules that write it have finished."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from saturant.engine.components import components
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Kind, Rule, Sort
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Stratum:
    """Rules that run together until nothing changes."""

    rules: tuple[Rule, ...]
    last_resorts: frozenset[Rule]
    """Those that negate a relation which is still growing. They wait until the rest are stuck."""


@lru_cache(1 << 12)
def _reads(rule: Rule) -> set[Declaration | Sort]:
    tables = {atom.symbol for atom in rule.query if atom.symbol.kind is not Kind.HELPER}
    return tables | {sort for table in tables for sort in table.columns if sort.is_class}


@lru_cache(1 << 12)
def _writes(rule: Rule) -> set[Declaration | Sort]:
    """Tables, and the sorts that it unites: a union changes every table over its sort."""
    tables = {atom.symbol for atom in rule.actions if atom.symbol.kind is not Kind.HELPER}
    return tables | {atom.args[0].sort for atom in rule.actions if atom.symbol is vocab.UNION}


def trusting(writers: Sequence[Rule], rules: Sequence[Rule]) -> list[Rule]:
    """The rules that negate a fact which `writers` derive, or which follows from such a fact."""

    def facts(writer: Rule) -> set[Declaration]:
        return {x.symbol for x in writer.actions if x.symbol.kind in (Kind.RELATION, Kind.FUNCTION)}

    def following(fact: Declaration) -> set[Declaration]:
        return {x for reader in rules if fact in _reads(reader) for x in facts(reader)}

    derived = set(reachable({x for writer in writers for x in facts(writer)}, following))
    return [x for x in rules if any(atom.negated and atom.symbol in derived for atom in x.query)]


@lru_cache(64)
def stratify(rules: tuple[Rule, ...]) -> Sequence[Stratum]:
    """The strata, in the order in which they run."""
    vertices: dict[object, int] = {rule: number for number, rule in enumerate(rules)}
    needs: dict[int, list[int]] = defaultdict(list)
    for number, rule in enumerate(rules):
        needs[number] = [vertices.setdefault(read, len(vertices)) for read in _reads(rule)]
        for written in _writes(rule):
            needs[vertices.setdefault(written, len(vertices))].append(number)
    component = components([needs[vertex] for vertex in range(len(vertices))])
    depth: dict[int, int] = defaultdict(int)
    for vertex in sorted(vertices.values(), key=component.__getitem__):
        own = component[vertex]
        for other in {component[x] for x in needs[vertex]} - {own}:
            depth[own] = max(depth[own], depth[other] + 1)
    levels: dict[int, list[Rule]] = defaultdict(list)
    for number, rule in enumerate(rules):
        levels[depth[component[number]]].append(rule)
    waiting = frozenset(
        rule
        for rule in rules
        for atom in rule.query
        if atom.negated and atom.symbol.kind is Kind.RELATION
        if component[vertices[atom.symbol]] == component[vertices[rule]]
    )
    return [Stratum(tuple(level), waiting & set(level)) for _, level in sorted(levels.items())]

"""Takes plans that hold what a rule made, whatever a cost model would think of it."""

from __future__ import annotations

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.problem import Choice, Option, Problem
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Kind, Rule, RuleAtom, Sort, Term
from saturant.tools.check.lowered.running import Plans

Place: TypeAlias = tuple[int, int]
"""A node of the kernel e-graph: its e-class, and its position there."""

_COMPUTES = tuple(f"Compute{count}" for count in range(4))
_WAYS = ("Given", "Resident", "Both", "Launch", "StoreResult", "Load", *_COMPUTES)

#: The way to a tensor that a fact about it opens. Any other fact may open either.
_OPENS = dict.fromkeys(("border", "loadable", "stored"), "Load")
_OPENS |= dict.fromkeys(("fusible", "streamed", "free"), "Compute")

#: What is dear in each kind of random plan: nothing much, launching, or computing.
_LAUNCHES = ("Launch", "Started")
_AVERSIONS = ((), _LAUNCHES, _LAUNCHES, ("Compute",))


def _products(rule: Rule) -> list[RuleAtom]:
    """The actions that make a rule's node: its ways, or else its kernels, unions or e-classes."""
    constructors = [atom for atom in rule.actions if atom.is_constructor]
    return (
        [atom for atom in constructors if atom.symbol.name in _WAYS]
        or [atom for atom in constructors if atom.symbol.name == "Kernel"]
        or [a for a in rule.actions if a.symbol is vocab.UNION and a.args[0].sort is not Sort.Frame]
        or [atom for atom in constructors if atom.symbol.result is not Sort.Frame]
    )


class Forcing:
    """Relates the firings of traced rules to the nodes of one kernel e-graph."""

    def __init__(self, plans: Plans) -> None:
        self._plans, self._ways = plans, plans.space.ways
        self._buildable = plans.any_choice()
        self._by_site: dict[object, list[Place]] = defaultdict(list)
        self._by_tensor: dict[int, list[Place]] = defaultdict(list)
        self._places: dict[Rule, set[Place]] = {}
        for eclass, ways in enumerate(self._ways):
            for position, way in enumerate(ways):
                if way.constructor in _LAUNCHES:
                    self._by_site[way.site].append((eclass, position))
                elif way.site and way.tensor != way.site.writes:
                    tensor = plans.run.snapshot.classes[way.tensor]
                    self._by_tensor[tensor].append((eclass, position))

    def places(self, rule: Rule) -> set[Place]:
        """The nodes that a rule made or, if it only states facts, those that they are about."""
        if rule not in self._places:
            atoms = _products(rule) or [a for a in rule.actions if a.symbol.kind is not Kind.HELPER]
            rows = self._plans.run.snapshot.firings.get(rule.name, ())
            firings = (dict[Term, Any](zip(rule.variables, row, strict=True)) for row in rows)
            self._places[rule] = {
                place
                for values in firings
                for atom in atoms
                for place in self._about(atom, values)
                if not self._is_replaced(place, rule, atom, values)
            }
        return self._places[rule]

    def chosen(self, choice: Choice) -> frozenset[Place]:
        return frozenset((c, choice[c]) for c in self._plans.problem.needed(choice))

    def exercises(self, chosen: frozenset[Place], rule: Rule) -> bool:
        """Whether a rule that fired has its node in the plan, if it makes one."""
        return not (_products(rule) and self.places(rule).isdisjoint(chosen))

    def _is_replaced(
        self, place: Place, rule: Rule, atom: RuleAtom, values: Mapping[Term, Any]
    ) -> bool:
        """Whether a node gives the very value for which a union offers another."""
        if atom.symbol is not vocab.UNION:
            return False
        matched = [a for a in rule.query if a.symbol.name == "Value" and a.result in atom.args]
        tensor = self._plans.run.snapshot.classes[self._ways[place[0]][place[1]].tensor]
        others = [a for a in rule.actions if a.symbol.name == "Value" and a.result in atom.args]
        return len(matched) == len(others) == 1 and (
            tensor == values[matched[0].args[2]] != values[others[0].args[2]]
        )

    def _about(self, atom: RuleAtom, values: Mapping[Term, Any]) -> Iterator[Place]:
        name = atom.symbol.name
        for term in atom.terms[-1:] if atom.is_constructor else atom.args:
            if term.sort is Sort.Kernel:
                yield from self._by_site.get(self._plans.space.sites.get(values[term]), ())
            elif term.sort is Sort.Tensor:
                for eclass, position in self._by_tensor.get(values[term], ()):
                    if _OPENS.get(name) in (None, self._ways[eclass][position].constructor):
                        yield eclass, position
            elif term.sort in (Sort.Memory, Sort.Element) and values[term] < len(self._ways):
                eclass = values[term]
                inner = (x for x in atom.args if x.sort in (Sort.Memory, Sort.Element))
                node = (name.rstrip("0123"), tuple(values[x] for x in inner))
                for position, way in enumerate(self._ways[eclass]):
                    children = () if way.constructor == "Resident" else way.children
                    if name not in _WAYS or (way.constructor, children) == node:
                        yield eclass, position

    def force(self, rules: Iterable[Rule], rng: random.Random) -> Choice:
        """A plan at random costs, with a node of each rule that the earlier ones leave room for."""
        classes, roots = self._random_costs(rng), self._plans.problem.roots
        choice, pins = estimate(Problem(classes, roots)), dict[int, int]()
        for rule in rules:
            places = self.places(rule)
            if places.isdisjoint(pins.items()) and (path := self._path(places, pins, rng)):
                trial = estimate(Problem(_pinned(classes, pins | path), roots))
                if all(trial[root] >= 0 for root in roots):
                    choice, pins = trial, pins | path
        return choice

    def _random_costs(self, rng: random.Random) -> list[list[Option]]:
        averse = rng.choice(_AVERSIONS)
        return [
            [
                Option(math.exp(rng.uniform(0, 4) + 6 * (way.constructor in averse)), o.children)
                for way, o in zip(ways, options, strict=True)
            ]
            for ways, options in zip(self._ways, self._plans.problem.classes, strict=True)
        ]

    def _path(
        self, places: set[Place], pins: Mapping[int, int], rng: random.Random
    ) -> dict[int, int]:
        """Choices that agree with `pins` and lead from an output to one of the places, if any."""
        problem = self._plans.problem
        parents: dict[int, Place | None] = dict.fromkeys(problem.roots)
        queue, reached = deque(parents), []
        while queue:
            eclass = queue.popleft()
            options = list(enumerate(problem.classes[eclass]))
            for position, option in rng.sample(options, len(options)):
                is_buildable = all(self._buildable[child] >= 0 for child in option.children)
                if is_buildable and pins.get(eclass, position) == position:
                    reached += [(eclass, position)] * ((eclass, position) in places)
                    for child in option.children:
                        if child not in parents:
                            parents[child] = eclass, position
                            queue.append(child)
        path, place = {}, rng.choice(reached) if reached else None
        while place:
            path[place[0]] = place[1]
            place = parents[place[0]]
        return path


def _pinned(classes: list[list[Option]], pins: Mapping[int, int]) -> list[list[Option]]:
    """Every other option of a pinned class is made to need that class, and so cannot be chosen."""
    pinned = list(classes)
    for eclass, kept in pins.items():
        barred = Option(0.0, (eclass,))
        pinned[eclass] = [o if at == kept else barred for at, o in enumerate(classes[eclass])]
    return pinned

"""Extraction problems in the egraph-serialize JSON format, which egg and egglog also write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.pieces import usable_options
from saturant.engine.extraction.problem import MAX_COST, Choice, Option, Problem
from saturant.graph.errors import ModelError
from saturant.graph.records import dataclass

Label = Callable[[int, int], tuple[str, Sequence[int]]]
"""From a class and a position, the option's operation and its operands, repeated ones too."""


@dataclass(frozen=True)
class NamedProblem:
    """A problem, and what a file calls its classes and their options."""

    problem: Problem
    classes: Sequence[str]
    nodes: Sequence[Sequence[str]]

    def choices(self, choice: Choice) -> dict[str, str]:
        """The chosen node of each class that the roots need."""
        return {self.classes[c]: self.nodes[c][choice[c]] for c in self.problem.needed(choice)}


def read(document: Any, wanted: Sequence[str] = ()) -> NamedProblem:
    """The problem in a parsed file, for the classes `wanted` or else for its own roots.

    A child names a node of its class, or else the class.
    """
    nodes = document.get("nodes") if isinstance(document, dict) else None
    if not isinstance(nodes, dict):
        raise ModelError("it has no object called 'nodes'")
    numbers: dict[str, int] = {}
    for name, node in nodes.items():
        if not isinstance(node, dict) or not isinstance(node.get("eclass"), str):
            raise ModelError(f"the node {name!r} has no 'eclass' string")
        numbers.setdefault(node["eclass"], len(numbers))
    owners = numbers | {name: numbers[node["eclass"]] for name, node in nodes.items()}
    classes: list[list[Option]] = [[] for _ in numbers]
    names: list[list[str]] = [[] for _ in numbers]
    for name, node in nodes.items():
        children = _resolve(node.get("children", []), owners, f"the children of the node {name!r}")
        option = Option(_cost(name, node.get("cost", 1.0)), children)
        if node.get("subsumed") is not True:
            classes[owners[name]].append(option)
            names[owners[name]].append(name)
    bound = _bound(document.get("class_data"), numbers)
    if wanted:
        roots = _resolve(list(wanted), bound | numbers, "the roots that were asked for")
    else:
        roots = _resolve(document.get("root_eclasses", []), numbers, "'root_eclasses'")
        roots = roots or tuple(dict.fromkeys(bound.values()))
    if not roots:
        raise ModelError("it lists no 'root_eclasses'; name a class with --root")
    choice = estimate(problem := Problem(classes, roots))
    if stuck := [root for root in roots if choice[root] < 0]:
        raise ModelError(f"the root {list(numbers)[stuck[0]]!r} cannot be built without a cycle")
    return NamedProblem(problem, list(numbers), names)


def _bound(data: Any, numbers: Mapping[str, int]) -> dict[str, int]:
    """The classes that egglog's `let` has named, with and without its dollar sign."""
    found = {}
    for eclass, facts in data.items() if isinstance(data, dict) else ():
        if eclass in numbers and isinstance(facts, dict) and isinstance(facts.get("let"), str):
            for name in facts["let"].split(", "):
                found[name] = found[name.removeprefix("$")] = numbers[eclass]
    return found


def _resolve(names: Any, numbers: Mapping[str, int], place: str) -> tuple[int, ...]:
    if not isinstance(names, list):
        raise ModelError(f"{place} must be a list")
    for name in names:
        if not isinstance(name, str) or name not in numbers:
            raise ModelError(f"{place} hold {name!r}, which is not defined")
    return tuple(dict.fromkeys(numbers[name] for name in names))


def _cost(name: str, cost: Any) -> float:
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost <= MAX_COST:
        raise ModelError(f"the node {name!r} costs {cost!r}, not a number from 0 to {MAX_COST:g}")
    return float(cost)


def write(problem: Problem, label: Label, types: Mapping[int, str]) -> dict[str, Any]:
    """The part of a problem that its roots reach and that can be built, as JSON's types."""
    usable = usable_options(problem, estimate(problem))
    names = {number: f"c{place}" for place, number in enumerate(usable)}
    nodes = {}
    for number, options in usable.items():
        for place, (position, option) in enumerate(options.items()):
            op, operands = label(number, position)
            nodes[f"{names[number]}.{place}"] = {
                "op": op,
                "children": [f"{names[child]}.0" for child in operands],
                "eclass": names[number],
                "cost": min(option.cost, MAX_COST),
            }
    return {
        "nodes": nodes,
        "root_eclasses": [names[root] for root in problem.roots],
        "class_data": {names[c]: {"type": types[c]} for c in usable if c in types},
    }

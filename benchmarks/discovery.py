"""How much of a file of `rules/algebra` `saturant discover` finds again, once it is left out.

    python -m benchmarks.discovery [FILE...]

The operations are those in the instances that `saturant check` draws of the file's rules, and all
else is as by default. A rule counts as derived if each of its instances is: from the left side
alone, and by rules that keep its promise, the e-graph gets the right side or a form as light.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import saturant as st
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook, builtin_rules
from saturant.engine.tolerance.estimates import needed
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.runtime.reports.formatting import table
from saturant.tools.check.instances.stream import Instances
from saturant.tools.check.logical.matching import Matcher
from saturant.tools.discover.derivation import Equation, deriving
from saturant.tools.discover.operations import signature

FILES = ("arithmetic", "comparisons", "exponentials", "negation")
_INSTANCES = 30
_FOLDS = {"Add": "ReduceSum", "Mul": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}


def equations(rule: Rule, book: RuleBook) -> Iterator[Equation]:
    """Instances of a rule that have static sizes and some elements."""
    union = next(atom for atom in rule.actions if atom.symbol is vocab.UNION)
    source = Instances(rule, book, ragged=False)
    stream = itertools.chain(source.ordinary(_INSTANCES), source.others(0))
    instances = list(itertools.islice(stream, _INSTANCES))
    for match in Matcher(rule, book).matches(instances):
        left, right = (match.values[term] for term in union.args)
        order = dict.fromkeys([*needed(match.nodes, left), *needed(match.nodes, right)])
        place = {old: new for new, old in enumerate(order)}
        own = [match.nodes[at] for at in order]
        if all(x.type.is_static and x.type.elements and not x.op.symbols() for x in own):
            nodes = [replace(x, inputs=tuple(map(place.__getitem__, x.inputs))) for x in own]
            yield Equation(nodes, place[left], place[right])


def operations(nodes: Sequence[Node], book: RuleBook) -> Iterator[str]:
    """Those that `discover` takes."""
    for op in dict.fromkeys(node.op for node in nodes):
        name = _FOLDS.get(op.function, op.name) if isinstance(op, core.Reduce) else op.name
        with suppress(st.OptionError):
            yield signature(name, book.scope).head


def derived(cases: dict[Rule, list[Equation]], book: RuleBook, file: str) -> dict[Rule, float]:
    """The share of each rule's instances that a book derives without the file."""
    shares = {}
    for promise in dict.fromkeys(rule.promise for rule in cases):
        own = [(rule, x) for rule in cases if rule.promise == promise for x in cases[rule]]
        apart = [x.apart(number) for number, (_, x) in enumerate(own)]
        with deriving(apart, book.select([file], promise).rules) as deriver:
            results = [deriver.derived(*pair) for pair in enumerate(apart)]
        for rule in (rule for rule in cases if rule.promise == promise):
            found = [result for (x, _), result in zip(own, results, strict=True) if x is rule]
            shares[rule] = sum(found) / max(len(found), 1)
    return shares


def measure(name: str, max_rules: int) -> list[str]:
    book, file = builtin_rules(), f"algebra/{name}.egg"
    left_out = book.select([file], "fast").left_out
    rules = [rule for rule in book.written if rule.name in left_out]
    rules = [rule for rule in rules if any(atom.symbol is vocab.UNION for atom in rule.actions)]
    cases = {rule: list(equations(rule, book)) for rule in rules}
    nodes = [node for found in cases.values() for equation in found for node in equation.nodes]
    ops = sorted(set(operations(nodes, book)))
    wall, cpu = time.monotonic(), time.process_time()
    found = st.discover(ops=ops, without=file, max_rules=max_rules)
    wall, cpu = time.monotonic() - wall, time.process_time() - cpu
    before = derived(cases, book, file)
    after = derived(cases, book.extended({"found.egg": found.text}, builtin=True), file)
    missed = [f"{rule.name} ({share:.0%})" for rule, share in after.items() if share < 1]
    print(f"{name}: {','.join(ops)}\n{found}\nnot derived: {', '.join(missed) or 'none'}\n")
    counts = [sum(share == 1 for share in x.values()) for x in (before, after)]
    figures = len(rules), *counts, f"{counts[1] / len(rules):.0%}", len(ops), len(found.rules)
    return [name, *map(str, figures), f"{cpu:.0f} s", f"{wall:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=FILES, help="names in rules/algebra")
    parser.add_argument("--max-rules", type=int, default=300)
    arguments = parser.parse_args()
    head = ["file", "rules", "derived before", "after", "share", "ops", "found", "CPU", "wall"]
    rows = [measure(name.removesuffix(".egg"), arguments.max_rules) for name in arguments.files]
    print(*table([head, *rows], "<" + ">" * 8), sep="\n")


if __name__ == "__main__":
    main()

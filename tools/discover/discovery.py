"""`saturant.discover`: from some operations or a model to a file of rules."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from saturant.driver import pipeline
from saturant.driver.options import REFERENCE, Options, options_from
from saturant.driver.sources import Source, split_inputs
from saturant.driver.stages import Loaded
from saturant.engine.costs.logical import Guesses
from saturant.engine.costs.models import cost_model
from saturant.engine.language.rulebook import builtin_rules, outside_texts
from saturant.graph.dtypes import DType
from saturant.graph.errors import OptionError
from saturant.graph.plan import SearchStats
from saturant.runtime.reports.formatting import amount, counted
from saturant.system.progress import Progress, quiet
from saturant.system.writing import StrPath, require_unread, write_file
from saturant.tools.discover.domains import LITERALS, domains
from saturant.tools.discover.enumeration import Conjecture, Domain, Enumeration
from saturant.tools.discover.fragments import fragments
from saturant.tools.discover.operations import signature
from saturant.tools.discover.selection import FoundRule, Selector
from saturant.tools.discover.terms import Call, calls
from saturant.tools.discover.wording import comment

MAX_SIZE, MAX_RULES, MAX_CONSTANTS = 5, 2000, 16

#: How many of a model's subgraphs are looked at.
_FRAGMENTS = 120

_HEADING = (
    "Each rule passed `saturant check`. One that builds a new operand asks `is-written`, so that"
    " it fires on what the program wrote and does not feed on its own results."
)
_FILE = "discovered.egg"


@dataclass(frozen=True)
class DiscoveryBounds:
    """How far a discovery goes."""

    size: int = 3
    """The operations and distinct constants in a term."""
    constants: Sequence[float] | None = None
    max_rules: int = 300
    max_seconds: float = 240
    """A backstop: runs repeat only within it."""
    seed: int = 0

    def __post_init__(self) -> None:
        ranges = {"size": (1, MAX_SIZE), "max_rules": (1, MAX_RULES), "seed": (0, 2**63 - 1)}
        for name, (low, high) in ranges.items():
            if type(value := getattr(self, name)) is not int or not low <= value <= high:
                raise OptionError(f"{name} is a whole number from {low} to {high}, not {value!r}")
        if not _is_number(self.max_seconds) or self.max_seconds <= 0:
            raise OptionError(f"max_seconds is a number above 0, not {self.max_seconds!r}")
        given = () if self.constants is None else self.constants
        is_list = isinstance(given, list | tuple) and len(given) <= MAX_CONSTANTS
        if not is_list or not all(map(_is_number, given)):
            raise OptionError(
                f"constants is a list of up to {MAX_CONSTANTS} numbers, not {given!r}"
            )

    @property
    def literals(self) -> Sequence[tuple[str, int]]:
        if self.constants is None:
            return LITERALS
        words = (repr(x if isinstance(x, int) else float(x)) for x in self.constants)
        return [(x if x == "-0.0" else x.removesuffix(".0"), 1) for x in words]


def _is_number(value: Any) -> bool:
    is_whole = type(value) is int and abs(value) < 1 << 64
    return is_whole or (isinstance(value, float) and not math.isnan(value))


@dataclass(frozen=True)
class Discovery:
    """The rules that were found. Printing it gives an account of the search."""

    rules: tuple[FoundRule, ...]
    subject: str
    """What they were found for."""
    terms: int
    guesses: Mapping[str, int]
    """How many other guesses were "derived", "false", "refused" by the checker, or "left"."""
    limits: tuple[str, ...]
    """Why the search ended early, as sentences."""
    costs: tuple[float, float] | None = None
    """Of a model, the predicted cost without the rules and with them."""
    unit: str = ""
    reads: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def text(self) -> str:
        """The rule file."""
        title = f"What `saturant discover` found for {self.subject}. " + _HEADING
        return "\n".join([f"{comment(title)}\n", *(rule.text for rule in self.rules)])

    def save(self, path: StrPath) -> None:
        """Write the rule file, whole or not at all, and never over a file that the search read."""
        require_unread(path, self.reads)
        write_file(path, self.text.encode())

    def __str__(self) -> str:
        derived, false, refused = (self.guesses.get(x, 0) for x in ("derived", "false", "refused"))
        lines = [
            f"{counted(len(self.rules), 'rule')} from {counted(self.terms, 'term')}",
            f"other guesses: {derived:,} derived by other rules, {false + refused:,} false",
        ]
        if self.costs and self.rules:
            before, after = (amount(cost, self.unit) for cost in self.costs)
            saving = 1 - self.costs[1] / self.costs[0]
            lines.append(
                f"predicted cost: {before} without them, {after} with them: {saving:.1%} less"
            )
        elif self.costs:
            lines.append(f"no rule lowers the predicted cost of {amount(self.costs[0], self.unit)}")
        return "\n".join([*lines, *self.limits])


class _Quest:
    """One discovery."""

    def __init__(
        self,
        options: Options,
        texts: Mapping[str, str],
        names: Sequence[str],
        bounds: DiscoveryBounds,
        progress: Progress,
    ) -> None:
        if not all(isinstance(name, str) for name in names):
            raise OptionError(f"ops takes the names of operations, not {names!r}")
        whole = builtin_rules().extended(texts)
        self.book = whole.select(options.left_out, options.math)
        self.operations = [signature(x, whole.scope) for x in sorted(set(names))]
        self._bounds, self._terms, self._is_crowded, self._is_late = bounds, 0, False, False
        self._reads = frozenset(texts)
        self.selector = Selector(
            self.book,
            options.rule_paths,
            {*(rule.name for rule in whole.written), *whole.families},
            options.math,
            bounds.seed,
            bounds.max_rules,
            time.monotonic() + bounds.max_seconds,
            progress,
        )

    def domains(self) -> list[Domain]:
        return [*domains(self.operations, self._bounds.literals, self.book.scope)]

    def is_half_over(self) -> bool:
        """Building terms stops then, so that there is time to make rules of them."""
        return time.monotonic() > self.selector.deadline - self._bounds.max_seconds / 2

    def guesses(self, domain: Domain, rivals: Sequence[Call] = ()) -> list[Conjecture]:
        """About every term of a domain, or about some alone."""
        size, seed = self._bounds.size, self._bounds.seed
        terms = Enumeration(domain, self.book.scope, size, seed, self.is_half_over, rivals)
        found = [x for tree in rivals for x in terms.lighter_than(tree, len(calls(tree)))]
        found += () if rivals else terms.conjectures()
        self._terms += terms.count
        self._is_crowded |= terms.is_crowded
        self._is_late |= terms.is_late
        return found

    def result(self, subject: str) -> Discovery:
        selector, limits = self.selector, []
        left, is_full = selector.tally["left"], len(selector.found) == selector.limit
        if left and is_full:
            limit = counted(selector.limit, "rule")
            limits.append(f"it stopped at {limit}, with {left:,} guesses untried")
        if self._is_late or (left and not is_full):
            limits.append(f"{self._bounds.max_seconds:g} s ran out before it had finished")
        if self._is_crowded:
            limits.append("there were too many terms to try all; name fewer operations")
        found = tuple(selector.found), subject, self._terms, dict(selector.tally), tuple(limits)
        return Discovery(*found, reads=self._reads)


def for_operations(
    names: Sequence[str], options: Options, bounds: DiscoveryBounds, progress: Progress = quiet
) -> Discovery:
    """The rules among small terms of some operations."""
    if not names:
        raise OptionError("discover needs a model or some operations, such as Max,Min,Neg,Abs")
    quest = _Quest(options, outside_texts(options.rule_paths), names, bounds, progress)
    conjectures: list[Conjecture] = []
    for domain in quest.domains():
        progress(f"building terms of {domain.splat or DType.bool}")
        conjectures += quest.guesses(domain)
    quest.selector.take(conjectures)
    return quest.result(", ".join(x.head for x in quest.operations))


def for_model(loaded: Loaded, names: Sequence[str], bounds: DiscoveryBounds) -> Discovery:
    """The rules for a model's costliest subgraphs that lower its cost."""
    if loaded.options.target == REFERENCE:
        raise OptionError("the reference target runs no rules, so no rule can lower its cost")
    quest = _Quest(loaded.options, loaded.rules, names, bounds, loaded.progress)
    more = [x for domain in quest.domains() for x in domain.stencils] if names else []
    before = after = _search(loaded, ())
    quest.selector.deadline = time.monotonic() + bounds.max_seconds
    _, model = cost_model(loaded.options.objective, loaded.target, loaded.threads)
    sizes, expired = loaded.sizes.values, quest.is_half_over
    price = Guesses(model, loaded.target, sizes).likely
    costliest = fragments(loaded.model.graph, sizes, price, more, quest.book.scope, expired)
    shared: dict[Domain, list[Call]] = {}
    for tree, domain in costliest[:_FRAGMENTS]:
        extra = tuple(x for x in bounds.literals if bounds.constants and x not in domain.literals)
        shared.setdefault(replace(domain, literals=domain.literals + extra), []).append(tree)
    conjectures: list[Conjecture] = []
    for done, (domain, trees) in enumerate(shared.items()):
        loaded.progress(f"building terms for subgraphs: {done} of {len(shared)}")
        conjectures += quest.guesses(domain, trees)
    quest.selector.take(conjectures)
    rules, tried = quest.selector.found, list[FoundRule]()
    while rules and rules != tried:
        after, tried = _search(loaded, rules), rules
        used = {use.name for use in after.rules if use.used}
        rules = [x for x in rules if x.name in used and after.cost < before.cost]
    costs = before.cost, (after if rules else before).cost
    found = replace(quest.result("a model"), rules=tuple(rules), costs=costs, unit=before.unit)
    return replace(found, reads=loaded.files)


def _search(loaded: Loaded, rules: Sequence[FoundRule]) -> SearchStats:
    texts = {**loaded.rules, **({_FILE: "\n".join(x.text for x in rules)} if rules else {})}
    return pipeline.extract(pipeline.saturate(replace(loaded, rules=texts))).plan.search


def discover(
    source: Source | None = None,
    inputs: Any = None,
    *,
    ops: str | Iterable[str] | Mapping[str, Any] = (),
    size: int = DiscoveryBounds.size,
    constants: Sequence[float] | None = None,
    max_rules: int = DiscoveryBounds.max_rules,
    max_seconds: float = DiscoveryBounds.max_seconds,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> Discovery:
    """Find new rules: among small terms of the operations in `ops`, or for a model.

    It takes `compile`'s arguments, of which `rules`, `without` and `math` count without a model.
    `math` is then "fast" by default. A mapping as `ops` is `compile`'s.
    """
    bounds = DiscoveryBounds(size, constants, max_rules, max_seconds, seed)
    if isinstance(ops, Mapping):
        options, ops = {**options, "ops": ops}, ()
    if not isinstance(ops, Iterable):
        raise OptionError(f"ops takes the names of operations, not {ops!r}")
    if progress is not None and not callable(progress):
        raise OptionError(f"progress must be a callable that takes a string, not {progress!r}")
    names = ops.replace(",", " ").split() if isinstance(ops, str) else list(ops)
    if source is None:
        checked = options_from("discover", {"math": "fast", **options})
        return for_operations(names, checked, bounds, progress or quiet)
    checked = options_from("discover", options)
    return for_model(pipeline.load(source, split_inputs(inputs), checked, progress), names, bounds)

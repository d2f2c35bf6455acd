"""Plans a model by a search of only what is distinct in it, or by an earlier search of that."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import replace
from functools import cached_property, partial

from saturant.driver.stages import Chosen, Explored, Prepared
from saturant.engine.language.stages import Reader
from saturant.engine.repeats.readings import Questionnaire, WeightFindings, WeightReader
from saturant.engine.repeats.shortening import shortened
from saturant.engine.repeats.stamping import Template, stamped
from saturant.engine.repeats.templates import omitted, templates
from saturant.graph.objective import ROOFLINE, Objective
from saturant.graph.ops import lists
from saturant.graph.plan import KernelPlan
from saturant.system.progress import timed

#: A smaller program is searched about as soon as its template is read.
_LEAST_CACHED = 32
#: A search of so many times the nodes is a better bet than a plan that may need a doubtful match.
_NEAR = 1.75

Saturate = Callable[[Prepared, Reader], Explored]
Extract = Callable[[Explored], Chosen]


def by_template(prepared: Prepared, saturate: Saturate, extract: Extract) -> Chosen | Prepared:
    """The plan, or else what is to be searched as a whole.

    Memory, measured times and forced rules are matters of a whole plan. So is what `ilp` promises.
    """
    options = prepared.loaded.options
    is_whole = options.memory_limit is not None or options.forced or options.extractor == "ilp"
    if is_whole or options.objective != Objective.of(ROOFLINE):
        return prepared
    attempt = partial(
        _Attempt, prepared, dict(prepared.seconds), WeightFindings(), saturate, extract
    )
    first = attempt()
    attempts = [first]
    if first.explored and first.reader.odd:
        # The layers that are not like the others can be left out of the run, and searched too.
        apart = attempt(first.reader.odd)
        is_near = len(apart.short.graph.nodes) <= _NEAR * len(first.short.graph.nodes)
        attempts = [apart] if is_near else [first, apart]
    if plan := next(filter(None, (x.plan() for x in attempts)), None):
        return Chosen(prepared.loaded, plan, first.seconds)
    return replace(prepared, seconds=first.seconds)


class _Attempt:
    """One way to shorten a model. It adds its times to `seconds`."""

    def __init__(
        self,
        prepared: Prepared,
        seconds: dict[str, float],
        known: WeightFindings,
        saturate: Saturate,
        extract: Extract,
        odd: Set[str] = frozenset(),
    ) -> None:
        self._prepared, self._loaded, self.seconds = prepared, prepared.loaded, seconds
        self._saturate, self._extract = saturate, extract
        with timed("repeats", seconds, self._loaded.progress):
            self.short = shortened(prepared.graph, odd)
            reader = partial(WeightReader, self.short, prepared.book.rules, known)
            self.reader, self._recalled = reader(), self._recall(reader())

    @cached_property
    def explored(self) -> Explored | None:
        """None if no search is needed, or none but that of the whole."""
        if self._recalled or not (self.short.dropped or self._key):
            return None
        part = replace(self._prepared, graph=self.short.graph, seconds=self.seconds)
        explored = self._saturate(part, self.reader.answer)
        self.seconds.update(explored.seconds)
        return replace(explored, space=replace(explored.space, omitted=omitted(self.short)))

    def plan(self) -> KernelPlan | None:
        loaded, reader = self._loaded, self.reader
        if self.explored is None:
            return self._recalled
        if loaded.rules and (reader.doubts or reader.has_outside_rules):
            return None  # A rule from outside is tested where it fired, on the elements it saw.
        chosen = self._extract(replace(self.explored, seconds=self.seconds))
        self.seconds.update(chosen.seconds)
        with timed("repeats", self.seconds, loaded.progress):
            return self._stamped(chosen)

    def _stamped(self, chosen: Chosen) -> KernelPlan | None:
        assert chosen.search
        cache, reader = self._loaded.cache, self.reader
        for template in templates(self.short, *chosen.search, chosen.plan, reader.doubts):
            if plan := stamped(template, self.short):
                if cache and self._key and not plan.search.limits:
                    cache.keep_template(self._key, (template, reader.questionnaire))
                return plan
        return None

    @cached_property
    def _key(self) -> str | None:
        """None if it is not kept: a task may hold weights, and outside rules are tested on them."""
        loaded, short, graph = self._loaded, self.short, self.short.graph
        is_closed = not any(isinstance(node.op, lists.Host) for node in graph.nodes)
        is_worth = graph.constants and len(graph.nodes) >= _LEAST_CACHED
        if not (loaded.cache and is_closed and is_worth) or loaded.rules:
            return None
        run = short.dropped, short.following, short.hidden, short.moving, short.outputs
        subject = replace(graph, constants={}), short.marks, run, loaded.sizes
        return loaded.cache.template_key(subject, loaded.options, loaded.target, loaded.threads)

    def _recall(self, reader: WeightReader) -> KernelPlan | None:
        cache, short = self._loaded.cache, self.short
        if not (cache and self._key and (found := cache.find_template(self._key))):
            return None
        if not reader.agrees(Questionnaire(*found[1])):
            return None
        plan = stamped(Template(*found[0]), short)
        return plan and replace(plan, search=replace(plan.search, seconds={}))

"""Checks the rules of some files, or the built-in ones, each in the way that its family needs."""

from __future__ import annotations

import gc
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

from saturant.engine.judging.conclusions import conclusions
from saturant.engine.language.model import Rule
from saturant.engine.language.plain import CHAINS, plain_rules
from saturant.engine.language.rulebook import (
    KERNEL,
    PLACEMENT,
    RuleBook,
    all_rules,
    builtin_rules,
    rule_files,
)
from saturant.engine.placement.language import placement_rules
from saturant.graph.errors import OptionError, RuleError, suggest
from saturant.tools.check.chains import check_chain_rules
from saturant.tools.check.formats import check_format
from saturant.tools.check.logical.checker import EXAMPLES, Credits, readers_of
from saturant.tools.check.logical.lengths import check_any_length
from saturant.tools.check.logical.panels import decodes_weights
from saturant.tools.check.verdict import Coverage, Status, Verdict
from saturant.tools.prove import Proof, prove

PathLike: TypeAlias = str | os.PathLike[str]

#: Starting a process costs about as much as this many examples.
_EXAMPLES_PER_PROCESS = 1000

#: New objects between two collections in a worker, which otherwise take an eighth of its time.
_YOUNG_OBJECTS = 200_000

_THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


@dataclass(frozen=True)
class Report:
    """What testing a rule found, and what z3 did if it was asked."""

    verdict: Verdict
    proof: Proof | None = None

    @property
    def ok(self) -> bool:
        refuted = self.proof is not None and self.proof.status == "refuted"
        return self.verdict.status == "passed" and not refuted

    def explain(self) -> str:
        """Why it is not ok, with the rule's place."""
        verdict, rule = self.verdict, self.verdict.rule
        title = f"{rule.span}: rule {rule.name!r} ({rule.promise})"
        lines = []
        if verdict.status != "passed":
            outcome = "failed" if verdict.status == "failed" else "is untested"
            lines.append(f"{title} {outcome}: {verdict.detail}")
        if verdict.weaker:
            lines.append(f"  it would pass with :ruleset {verdict.weaker}")
        if self.proof is not None and self.proof.status == "refuted":
            lines.append(f"{title} is refuted: {self.proof.detail}")
        return "\n".join(lines)


#: A report as it crosses between processes, which cannot share a rule.
_Row: TypeAlias = tuple[tuple[Status, int, str, str | None, int, Coverage], Proof | None]


@dataclass(frozen=True)
class Suite:
    """The rules of `paths`, or with none the built-in rules, and how hard to try them."""

    paths: tuple[PathLike, ...] = ()
    examples: int | None = None
    seed: int = 0
    only: tuple[str, ...] = ()
    """Names of rules or families. With none, all are checked."""
    proofs: bool = False

    def __post_init__(self) -> None:
        for name, value, least in (("examples", self.examples, 1), ("seed", self.seed, 0)):
            if (value is not None or name == "seed") and (type(value) is not int or value < least):
                raise OptionError(f"{name} is a whole number from {least} up, not {value!r}")

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if name not in ("book", "rules", "jobs")}

    @cached_property
    def book(self) -> RuleBook:
        return all_rules(self.paths) if self.paths else builtin_rules()

    @cached_property
    def rules(self) -> list[Rule]:
        files = set(map(str, rule_files(self.paths)))
        written = [*self.book.written, *(x.rule for x in self.book.formats.values())]
        rules = [rule for rule in written if not files or rule.span.file in files]
        rules += [] if files else [*placement_rules(), *plain_rules(CHAINS)]
        if not rules:
            raise RuleError(f"{', '.join(sorted(files))}: there is no rule to check")
        names = [*(rule.name for rule in rules), *(rule.family for rule in rules)]
        for name in self.only:
            if name not in names:
                raise OptionError(f"no rule or family is called {name!r}{suggest(name, names)}")
        return [r for r in rules if not self.only or r.name in self.only or r.family in self.only]

    @cached_property
    def jobs(self) -> list[tuple[str, ...]]:
        """The names of rules that share their examples, and so are checked together.

        Those are the kernel rules, each family outside the two e-graphs, the rules that decode
        weights, and the writers and readers of a fact. The longest jobs come first.
        """
        whole = [[rule for rule in self.rules if KERNEL.holds(rule)]]
        whole += [[x for x in self.rules if x.family == family] for family in (CHAINS, PLACEMENT)]
        whole.append(list(filter(decodes_weights, self.rules)))
        taken = {rule for job in whole for rule in job}
        groups = {rule: [rule] for rule in self.rules if rule not in taken}
        for rule in list(groups):
            for reader in (x for x in readers_of(rule, self.book) if x in groups):
                if groups[reader] is not groups[rule]:
                    joined = groups[rule] + groups[reader]
                    groups |= dict.fromkeys(joined, joined)
        found = dict.fromkeys(map(tuple, filter(None, (*whole, *groups.values()))))
        return [tuple(x.name for x in job) for job in sorted(found, key=len, reverse=True)]

    def run(
        self, processes: int = 1, progress: Callable[[str], None] | None = None
    ) -> list[Report]:
        """A report for each rule. The verdicts do not depend on the number of processes."""
        jobs = self.jobs
        worthwhile = len(self.rules) * self._examples // _EXAMPLES_PER_PROCESS
        reports: dict[Rule, Report] = {}
        for done in self._finished(jobs, min(processes, len(jobs), worthwhile)):
            reports |= {report.verdict.rule: report for report in done}
            if progress:
                progress(f"{len(reports)} of {len(self.rules)}")
        return [reports[rule] for rule in self.rules]

    @property
    def _examples(self) -> int:
        return self.examples or EXAMPLES

    def _finished(self, jobs: Sequence[Sequence[str]], processes: int) -> Iterator[list[Report]]:
        if processes < 2:
            yield from map(self.check, jobs)
            return
        named = {rule.name: rule for rule in self.rules}
        pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
        try:
            with _one_thread_each():
                futures = [pool.submit(_work, self, job) for job in jobs]
            for future in as_completed(futures):
                rows = future.result().items()
                yield [Report(Verdict(named[name], *row), proof) for name, (row, proof) in rows]
        finally:
            pool.shutdown(cancel_futures=True)

    def check(self, names: Sequence[str]) -> list[Report]:
        """Check some logical rules, or some for kernels, or those for chains."""
        rules = [rule for rule in self.rules if rule.name in names]
        if rules[0].family == CHAINS:
            proof = Proof("not applicable", "it is plain egglog") if self.proofs else None
            return [Report(x, proof) for x in check_chain_rules(rules, self._examples, self.seed)]
        if rules[0].family == PLACEMENT:
            from saturant.tools.check.placement import check_placement_rules

            proof = Proof("not applicable", "it changes no value") if self.proofs else None
            family = check_placement_rules(placement_rules(), self._examples, self.seed)
            return [Report(x, proof) for x in family if x.rule in rules]
        if (declared := self.book.formats.get(names[0])) and declared.rule is rules[0]:
            proof = Proof("not applicable", "it is an encoding") if self.proofs else None
            return [Report(check_format(declared, self._examples, self.seed), proof)]
        proofs = [prove(rule, self.book) if self.proofs else None for rule in rules]
        if KERNEL.holds(rules[0]):
            from saturant.tools.check.kernels.checker import check_kernel_rules

            verdicts = check_kernel_rules(rules, self.book, self._examples, self.seed)
        else:
            credits: Credits = {}
            found = {
                rule: check_any_length(rule, self.book, self._examples, self.seed, credits)
                for rule in sorted(rules, key=lambda rule: not conclusions(rule))
            }
            verdicts = [found[rule] for rule in rules]
        pairs = zip(verdicts, proofs, strict=True)
        return [Report(x, proof and proof.beside(x.status)) for x, proof in pairs]


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """Processes that start here get one BLAS thread. Idle ones would spin on the others' cores."""
    unset = [name for name in _THREAD_COUNTS if name not in os.environ]
    os.environ.update(dict.fromkeys(unset, "1"))
    try:
        yield
    finally:
        for name in unset:
            del os.environ[name]


@lru_cache(1)
def _loaded(suite: Suite) -> Suite:
    """The process's own copy, which reads the rule files once."""
    gc.set_threshold(_YOUNG_OBJECTS)
    return suite


def _work(suite: Suite, names: Sequence[str]) -> dict[str, _Row]:
    reports = _loaded(suite).check(names)
    pairs = ((report.verdict, report.proof) for report in reports)
    return {
        v.rule.name: ((v.status, v.examples, v.detail, v.weaker, v.instances, v.coverage), proof)
        for v, proof in pairs
    }


def check_rules(
    paths: PathLike | Sequence[PathLike] | None = None,
    examples: int | None = None,
    *,
    seed: int = 0,
    only: str | Sequence[str] = (),
    prove: bool = False,
) -> list[Verdict]:
    """Test the rules of files and folders, by default the built-in ones, as `saturant check` does.

    Raises `AssertionError`, with a shrunk counterexample for each, if any fails or is untested.
    """
    __tracebackhide__ = True
    if paths is None:
        listed: tuple[PathLike, ...] = ()
    elif isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        listed = (paths,)
    elif not (listed := tuple(paths)):
        raise OptionError("check_rules was given no path; None checks the built-in rules")
    names = (only,) if isinstance(only, str) else tuple(only)
    reports = Suite(listed, examples, seed, names, prove).run()
    if problems := [report.explain() for report in reports if not report.ok]:
        raise AssertionError("\n\n".join(problems))
    return [report.verdict for report in reports]

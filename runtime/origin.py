"""What a program was compiled from, so that a variant of it can be compiled."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from saturant.graph.budget import Budget
from saturant.graph.graph import Graph
from saturant.runtime.calling import Convention

if TYPE_CHECKING:
    from saturant.driver.options import Cost, Options
    from saturant.program import Program

#: The options that are plain data as they stand.
_PORTABLE = (
    *("extractor", "math", "precision", "threads", "without"),
    *("tiling", "materialize", "planner", "max_memory", "debug"),
)


class Origin:
    """A source's graph, which holds no weights that the program has packed, and its options."""

    saved_at = ""
    """The file that the program was loaded from, whose place only that program may take."""

    def __init__(
        self,
        graph: Callable[[], Graph],
        options: Options | Mapping[str, Any],
        rules: Mapping[str, str] | None,
        files: Iterable[str] = (),
    ) -> None:
        """`rules` is the text of those that are not built in, by file, if that is known."""
        self._graph, self._options, self.rules = graph, options, rules
        self.files = tuple(files)
        """What the compile read, and the program is not saved over."""

    @cached_property
    def graph(self) -> Graph:
        return self._graph()

    @property
    def cost(self) -> Cost | None:
        options = self._options
        return options.get("cost") if isinstance(options, Mapping) else options.cost

    def portable_options(self) -> dict[str, Any]:
        """The options as plain data. They name no rule file, and a cost has no function."""
        from saturant.driver.objectives import as_data, parse_cost

        options = self._options
        if isinstance(options, Mapping):
            found = dict(options)
        else:
            found = {name: getattr(options, name) for name in _PORTABLE}
            if options.budget:
                found["budget"] = asdict(options.budget)
        if self.cost is not None:
            found["cost"] = as_data(parse_cost(self.cost))
        return found

    def whole(self, program: Program) -> Graph:
        """A graph that computes the program, with its constants."""
        from saturant.backends import resolve_target
        from saturant.driver.options import REFERENCE
        from saturant.driver.unpack_weights import recover

        if program.plan.target == REFERENCE:
            return self.graph
        built: Any = program.executable
        target = resolve_target(program.plan.target)
        return recover(self.graph, built.graph, built.packed_constants(), target)

    def compile(self, program: Program, graph: Graph, convention: Convention) -> Program:
        """Another graph, with the options and the example sizes of a program."""
        from saturant.backends import on_gpu
        from saturant.driver.options import Options
        from saturant.driver.pipeline import Compilation
        from saturant.driver.sources import Model

        options, report = self._options, program.plan
        if isinstance(options, Mapping):
            has_cost = "cost" in options or report.cost.model == Options.cost
            if not has_cost or "without" not in options:
                message = "this program's file lacks its rules or cost, so the defaults are used"
                warnings.warn(f"{message}; compile and save it again", stacklevel=3)
            budget = Budget(**options["budget"]) if "budget" in options else None
            options = Options(target=report.target, **{**options, "budget": budget})
        hinted = (name for name in graph.symbols if name not in report.assumed)
        shapes: dict[str, Any] = {name: (report.sizes[name],) * 3 for name in hinted}
        job = Compilation(Model(graph, convention, {}), None, replace(options, shapes=shapes))
        job.note_files([*self.files, self.saved_at])
        if self.rules is not None:
            job.outside_rules = dict(self.rules)
        with on_gpu(getattr(getattr(program.executable, "device", None), "number", None)):
            return job.program()

"""Runs a function on tracers."""

from __future__ import annotations

import math
import os
import time
import traceback
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from saturant.frontends.common import columns
from saturant.frontends.common.dimensions import pin
from saturant.frontends.numpy import dimensions, trees
from saturant.frontends.numpy.arguments import (
    InputSlot,
    bind,
    describe,
    signature_of,
    with_fixed_defaults,
)
from saturant.frontends.numpy.borrowing import Loans
from saturant.frontends.numpy.constants import Constants
from saturant.frontends.numpy.convention import Traced
from saturant.frontends.numpy.fast_paths import ResultSlot
from saturant.frontends.numpy.jagged import Jagged, from_foreign, unchecked
from saturant.frontends.numpy.lifting import Lifter
from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.numpy.state.adoption import Adoption, Birthplace
from saturant.frontends.numpy.state.watching import Findings, Watch
from saturant.frontends.numpy.tracer import Tracer
from saturant.frontends.numpy.values import ColumnsMet, NumpyValue, TraceScope, activity, is_users
from saturant.graph.dtypes import DType
from saturant.graph.errors import Error, ModelError
from saturant.graph.graph import Graph
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.types import TensorType
from saturant.system.forks import collector_paused

#: An array of up to this many bytes is always compared with a copy, to see whether it has changed.
_ALLOWANCE = 1 << 28
#: A larger one is only if that, at about this rate, is quicker than tracing.
_BYTES_PER_SECOND = 4e9
#: A smaller one is quickly compared, and does more good as a constant.
_LEAST_LENT = 1 << 18

_ON_HOST = (np.ndarray, np.generic, float)


@dataclass(frozen=True)
class Recording:
    """One run of a function on tracers."""

    traced: Traced
    findings: Findings
    constants: Constants
    seconds: float
    adopted: frozenset[Birthplace]
    """Where real arrays had to be replaced by stand-ins."""


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    pinned: Mapping[str, int] = MappingProxyType({}),
) -> Traced:
    """Trace a function on example arguments. `pinned` gives some symbolic dimensions a size.

    If it takes or makes a column, the first axis of each example array is symbolic too, unless
    the function cannot be traced that way.
    """
    return snapshot(function, args, kwargs, pinned).traced


def snapshot(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    pinned: Mapping[str, int],
) -> Recording:
    """A recording that stands for every later call, for as long as nothing else changes anything.

    A second run tells a function that fills a cache once from one that differs each time.
    """
    first = record(function, args, kwargs, pinned)
    if first.findings.guards:
        return first
    outline, found = _outline(first.traced), first.findings
    del first
    second = record(function, args, kwargs, pinned)
    _require_settled(second.findings)
    if _outline(second.traced) != outline:
        cause = [*found.draws, *found.changes, *found.doubts][0]
        raise ModelError(
            f"the function's result changes from call to call, with {cause}; {_ADVICE}"
        )
    return second


def record(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    pinned: Mapping[str, int],
    earlier: Recording | None = None,
    may_borrow: bool = False,
) -> Recording:
    """A recording that stands for this one call, and for others while its guards hold.

    The constants that differ from the `earlier` one's are inputs, which follow the arguments. If it
    `may_borrow`, so are the large arrays that only the program reads.
    """
    job = _Job(function, args, kwargs, pinned, earlier, _LEAST_LENT if may_borrow else math.inf)
    if not job.has_columns and job.plain.keys().isdisjoint(pinned):
        with suppress(ColumnsMet):
            return job.attempt((), is_provisional=bool(job.plain))
    try:
        return job.attempt(job.plain)
    except ModelError:
        if not job.plain:
            raise
    return job.attempt(())


_ADVICE = "compute that outside, and pass it as an argument"


def _require_settled(findings: Findings) -> None:
    for source in findings.draws:
        raise ModelError(f"the function draws from {source}, which a program cannot; {_ADVICE}")
    for name in findings.changes:
        raise ModelError(
            f"the function reads and changes {name}, which a program cannot; {_ADVICE}"
        )


def _outline(traced: Traced) -> Any:
    return traced.outline, repr(traced.result)


class _Job:
    """One function with its example."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        pinned: Mapping[str, int],
        earlier: Recording | None,
        least_lent: float,
    ) -> None:
        self.least_lent = least_lent
        self.function, self.pinned, self.earlier = function, pinned, earlier
        self.signature = with_fixed_defaults(signature_of(function))
        self.changed: set[str] = set()
        """What the attempts that were given up have changed."""
        self.classes: dict[str, type] = {}
        """The class of each input's example."""
        self.adopted = earlier.adopted if earlier else frozenset()
        self.has_columns = False
        self.columns: dict[str, int] = {}
        """The example size of each symbol that a column gets."""
        self.plain: dict[str, int] = {}
        """The same for other arrays, which may get one."""
        self.slots: dict[str, InputSlot] = {}
        self.bound = bind(self.signature, args, kwargs)
        self.patterns = {
            name: trees.map_leaves(self._describe, x, name, whole=True)
            for name, x in self.bound.arguments.items()
        }

    def _describe(self, path: str, leaf: Any, is_part: bool = False) -> Any:
        leaf = from_foreign(leaf, f"the argument {path}")
        if isinstance(leaf, Jagged):
            self.has_columns = True
            return trees.map_leaves(lambda at, x: self._describe(at, x, True), leaf, path)
        slot = describe(path, leaf)
        if isinstance(slot, InputSlot):
            self.slots[path] = slot
            self.classes[path] = type(leaf) if isinstance(leaf, _ON_HOST) else np.ndarray
            first = slot.spec.shape[0] if slot.spec.shape else None
            if isinstance(first, int) and (is_part or not isinstance(leaf, Spec)):
                (self.columns if is_part else self.plain)[dimensions.leading_name(path)] = first
        return slot

    def attempt(self, loose: Collection[str], is_provisional: bool = False) -> Recording:
        """Trace, with these symbols for the first axes of plain arrays.

        Start again for each array of the function's own that turns out to take traced values.
        """
        while True:
            adoption = Adoption(self.adopted)
            try:
                return self._attempt(loose, is_provisional, adoption)
            except ModelError:
                if adoption.wanted <= self.adopted:
                    raise
                self.adopted |= adoption.wanted

    def _attempt(
        self, loose: Collection[str], is_provisional: bool, adoption: Adoption
    ) -> Recording:
        sizes = self.columns | {name: self.plain[name] for name in loose}
        earlier, start = self.earlier, time.perf_counter()
        constants = Constants(earlier.constants.uses if earlier else None, Loans(self.least_lent))
        scope = TraceScope({name: self.plain[name] for name in loose}, is_provisional, constants)
        memories = {
            path: Storage(is_input=True, kind=np.memmap if kind is np.memmap else np.ndarray)
            for path, kind in self.classes.items()
        }
        self.bound.arguments.update(self._declare(scope, sizes, memories))
        allowance = max(_ALLOWANCE, earlier.seconds * _BYTES_PER_SECOND if earlier else 0)
        watch = Watch(allowance, constants)
        try:
            with adoption.during(scope):
                result = _run(self.function, self.bound.args, self.bound.kwargs, watch, scope)
            graph, result = _collect(scope, result)
        finally:
            scope.is_open = False
            findings = watch.findings()
            twice = self.changed.intersection(findings.changes)
            self.changed.update(findings.changes)
        _require_no_refusal(scope)
        for name in sorted(twice):
            raise ModelError(f"the function had to run twice, and changed {name} twice; {_ADVICE}")
        if units := dimensions.stretched(graph, loose, sizes):
            return self.attempt([name for name in loose if name not in units])
        free = [name for name in sizes if name not in self.pinned]
        paths = [path for path in self.slots if dimensions.leading_name(path) in sizes]
        graph = dimensions.unified(graph, free)
        # An example need not have the sizes that were pinned.
        symbolic = {port.name for port in graph.inputs if not graph.nodes[port.node].type.is_static}
        examples = {p: self.slots[p].spec for p in paths if p in symbolic or not self.pinned}
        traced = Traced(graph, self.signature, self._patterns(scope, memories), result, examples)
        return Recording(traced, findings, constants, time.perf_counter() - start, self.adopted)

    def _patterns(self, scope: TraceScope, memories: Mapping[str, Storage]) -> dict[str, Any]:
        """The arguments, whose classes are fixed where the function may have branched on them."""
        asked = scope.questions.values()
        shared, of_scalars = {x.memory for x in asked}, any(not x.form.rank for x in asked)
        if scope.has_subclasses and any(not x.weak and not x.memory.is_input for x in asked):
            raise ModelError(
                "the function looks at the type of a result, and uses a subclass of np.ndarray; "
                "convert that with np.asarray"
            )

        def fixed(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, InputSlot):
                return leaf
            is_asked = memories[path] in shared if leaf.spec.shape else of_scalars
            return replace(leaf, exact=self.classes[path].__name__) if is_asked else leaf

        return {name: trees.map_leaves(fixed, x, name) for name, x in self.patterns.items()}

    def _declare(
        self, scope: TraceScope, symbolic: Collection[str], memories: Mapping[str, Storage]
    ) -> dict[str, Any]:
        """The arguments, with a tracer of a new input in each slot."""
        declared = []
        for path, slot in self.slots.items():
            name, shape = dimensions.leading_name(path), slot.spec.shape
            declared.append((name, *shape[1:]) if name in symbolic else shape)
        shapes, builder = iter(pin(declared, self.pinned)), scope.builder

        def declare(path: str, leaf: Any) -> Any:
            if isinstance(leaf, Jagged):
                column = trees.map_leaves(declare, leaf, path)
                builder.source = path
                items = (
                    column.values.lengths if isinstance(column.values, Jagged) else column.values
                )
                columns.column_of(items.tensor, column.lengths.tensor)
                return column
            if not isinstance(leaf, InputSlot):
                return leaf
            builder.source = path
            node = builder.input(path, TensorType(DType.of(leaf.spec.dtype), next(shapes)))
            tensor, memory = Tensor(builder, node), memories[path]
            is_scalar = leaf.kind is np.generic
            return Tracer(scope, tensor, memory, is_scalar=is_scalar, weak=leaf.kind is float)

        patterns = self.patterns.items()
        return {name: trees.map_leaves(declare, x, name, whole=True) for name, x in patterns}


def run_traced(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call a function on the tracers of another front end, for a result that is always the same."""
    leaves = trees.leaves([*args, *kwargs.values()], "")
    scope = next((x.scope for _, x in leaves if isinstance(x, NumpyValue)), TraceScope())
    for _ in range(2):
        result = _run(function, args, kwargs, watch := Watch(_ALLOWANCE, Constants()))
        _require_no_refusal(scope)
        findings = watch.findings()
        if not findings.draws and not findings.changes:
            break
    _require_settled(findings)
    return result


def _require_no_refusal(scope: TraceScope) -> None:
    """A function that caught one has taken a branch that it would not take on arrays."""
    for error in scope.refusals.values():
        raise ModelError(str(error)) from error


def _run(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    watch: Watch,
    scope: TraceScope | None = None,
) -> Any:
    """Whatever the function raises becomes an error that names its line."""
    was_tracing, activity.is_tracing = activity.is_tracing, True
    outer, activity.scope = activity.scope, scope
    try:
        with collector_paused():  # What a collection would run is not the function's doing.
            return watch.run(function, args, kwargs)
    except Error:
        raise
    except Exception as error:
        if isinstance(error.__cause__, Error):  # NumPy rewords what a conversion raises.
            raise error.__cause__ from None
        places = [
            f"{os.path.basename(frame.f_code.co_filename)}:{line}: "
            for frame, line in traceback.walk_tb(error.__traceback__)
            if is_users(frame.f_globals)
        ]
        problem = f"the function raised {type(error).__name__} while it was traced: {error}"
        raise ModelError("".join(places[-1:]) + problem) from error
    finally:
        activity.is_tracing, activity.scope = was_tracing, outer


def _collect(scope: TraceScope, result: Any) -> tuple[Graph, Any]:
    """The graph of what a function returned, and its result with an `ResultSlot` for each array."""
    outputs: list[int] = []
    shared: dict[int, ResultSlot] = {}

    def output(tensor: Tensor, is_scalar: bool = False, weak: bool = False) -> ResultSlot:
        outputs.append(tensor.node)
        return ResultSlot(len(outputs) - 1, is_scalar, weak)

    def column(path: str, leaf: Jagged) -> Jagged:
        """Columns with the same lengths share that array."""
        scope.meet_columns()
        scope.builder.source = "the function"
        rows = Lifter(scope).column(leaf, path).rows
        values = output(scope.tensor(leaf.values))
        lengths = columns.lengths_as(rows, DType.of(leaf.lengths.dtype))
        if lengths.node not in shared:
            shared[lengths.node] = output(lengths)
        return unchecked(values, shared[lengths.node])

    def collect(path: str, leaf: Any) -> Any:
        if leaf is None or type(leaf) in (bool, int, float, str):
            return leaf
        try:
            if isinstance(leaf, Jagged):
                return column(path, leaf)
            known = isinstance(leaf, NumpyValue | np.ndarray | np.generic)
            require(known, f"a {type(leaf).__name__} is no array, number, list, tuple or dict")
            if isinstance(leaf, NumpyValue):
                return output(scope.tensor(leaf), leaf.is_scalar, leaf.weak)
            return output(scope.tensor(leaf), isinstance(leaf, np.generic))
        except ModelError as error:
            raise ModelError(f"the function's {path}: {error}") from None

    nest = trees.map_leaves(collect, result, "result", whole=True)
    require(len(outputs) > 0, "the function returns no array")
    names = ["output"] if len(outputs) == 1 else [f"output{at}" for at in range(len(outputs))]
    return scope.builder.finish(zip(names, outputs, strict=True)), nest

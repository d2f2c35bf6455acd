"""`assert_equivalent`: a property test that two programs compute the same."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import hypothesis
import numpy as np
from hypothesis import configuration

from saturant.driver.measure.comparison import (
    Difference,
    Tolerance,
    difference,
    disturb,
    spread_of,
)
from saturant.driver.measure.trials import Trial
from saturant.driver.options import Options, options_from
from saturant.driver.pipeline import build, load, with_weights
from saturant.driver.sources import Arguments, Model
from saturant.engine.tolerance.estimates import identical
from saturant.frontends.numpy import Jagged, signature_key, trees
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, ModelError, OptionError
from saturant.runtime.program import RunsCompiled
from saturant.system.scratch import scratch_folder
from saturant.tools.verify.equivalence_inputs import Inputs, show, simplify

__tracebackhide__ = True


def assert_equivalent(
    f: Any,
    g: Any,
    inputs: Any,
    *,
    math: str = "rounding",
    examples: int = 100,
    rtol: float | None = None,
    atol: float | None = None,
    **compile_options: Any,
) -> None:
    """Raise `AssertionError`, with a shrunk counterexample, unless f and g compute the same.

    Args:
        f: A NumPy function, a jitted one, a `Program`, or anything else that `compile` takes. A
            function is compiled, or is called as it is if it cannot be traced.
        g: Another.
        inputs: A tuple or dict of example arrays, `Spec`s or Hypothesis strategies, or one
            strategy of such. The examples are tried first, and then others of their dtypes and
            shapes, with integers inside the example's range.
        math: With "exact" the results must be the same, signed zeros included, and the inputs hold
            NaN, infinities and extremes. With "rounding" and "fast" the inputs are moderate.
        examples: How many inputs are drawn.
        rtol: The relative tolerance, as for `verify`.
        atol: The absolute tolerance, as for `verify`.
        compile_options: `compile`'s options. With `rules`, whatever is compiled here must also
            agree with its own reference, since a faulty rule may change f and g alike.
    """
    options = options_from("assert_equivalent", {"math": math, **compile_options})
    if type(examples) is not int or examples < 0:
        raise OptionError(f"examples must be a whole number, zero or more, not {examples!r}")
    space = Inputs(inputs, options.pinned, special=math == "exact")
    sides = _Side("f", f, space, options), _Side("g", g, space, options)
    judge = _Judge(*sides, Tolerance(rtol, atol, math))
    failure = space.example
    if failure is None or not judge.problem(failure):
        failure = _search(space, judge, examples)
    if failure is not None:
        failure = simplify(space, failure, judge.problem)
        raise AssertionError("\n".join([judge.problem(failure), *show(failure)]))
    if not judge.comparisons:
        raise AssertionError(f"nothing was compared: {judge.refusal or 'no input was drawn'}")


class _Found(Exception):
    pass


def _search(space: Inputs, judge: _Judge, examples: int) -> Arguments | None:
    """The least failing input that Hypothesis finds."""
    failures: list[Arguments] = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=max(examples, 1),
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(space.strategy())
    def compare(arguments: Arguments) -> None:
        if judge.problem(arguments):
            failures.append(arguments)
            raise _Found

    try:
        with _scratch_home():
            if examples:
                compare()
    except _Found:
        return failures[-1]
    return None


@contextmanager
def _scratch_home() -> Iterator[None]:
    """Keeps Hypothesis's caches out of the working folder."""
    home = configuration.storage_directory(intent_to_write=False)
    with scratch_folder("Hypothesis") as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(getattr(home, "path", home))  # type: ignore[arg-type]


class _Side:
    """One of the two programs, compiled once for each signature that it is called with."""

    def __init__(self, name: str, source: Any, space: Inputs, options: Options) -> None:
        # What a false rule does to the results is for this test to show.
        self.name, self.options = name, replace(options, check_rules=False)
        self._source, self._space = source, space
        self._compiled: dict[Hashable, tuple[Callable[..., Any], Model | None]] = {}

    def prepare(self, arguments: Arguments) -> tuple[Callable[..., Any], Model | None]:
        """What to call, and the model behind it if it was compiled here."""
        source = self._source
        if isinstance(source, RunsCompiled):
            return self._source, None
        if not callable(source):
            return self._compile((), None)
        if self._space.template is not None:
            return self._compile((), self._space.template)
        return self._compile(signature_key(source, *arguments), arguments)

    def _compile(
        self, key: Hashable, arguments: Arguments | None
    ) -> tuple[Callable[..., Any], Model | None]:
        if key not in self._compiled:
            try:
                loaded = with_weights(load(self._source, arguments, self.options, cached=True))
            except (InputError, ModelError):
                if not callable(self._source):
                    raise
                self._compiled[key] = self._source, None
            else:
                self._compiled[key] = build(loaded), loaded.model
        return self._compiled[key]


class _Call:
    """One side's result for some arguments, as leaves by their path."""

    def __init__(self, side: _Side, arguments: Arguments) -> None:
        self.name, self._arguments = side.name, arguments
        self._function, self._model = side.prepare(arguments)
        self.has_own_rules = self._model is not None and bool(side.options.rule_paths)
        self.error: Exception | None = None
        self.spreads = cache(self._spreads)
        try:
            self.result = self._call(arguments)
        except Exception as error:
            self.error = error
        else:
            self.leaves = _arrays(self.result)

    def _call(self, arguments: Arguments) -> Any:
        args, kwargs = copy.deepcopy(arguments)  # A plain function may write to them.
        with np.errstate(all="ignore"):
            return self._function(*args, **kwargs)

    def reference(self) -> dict[str, Array]:
        return self._from_model(lambda trial: trial.reference.values)

    def _from_model(self, outputs: Callable[[Trial], list[Array]]) -> dict[str, Array]:
        assert self._model is not None
        convention = self._model.convention
        trial = Trial(self._model.graph, convention.flatten(*self._arguments), is_given=True)
        return _arrays(convention.unflatten(outputs(trial)))

    def _spreads(self) -> Mapping[str, Array]:
        """Where there is no graph whose roundings could be disturbed, the inputs are."""
        if self._model is not None:
            return self._from_model(lambda trial: trial.reference.spreads())

        def run(random: np.random.Generator) -> list[Array]:
            def move(path: str, x: Any) -> Any:
                return disturb(x, random, 4) if isinstance(x, np.ndarray) else x

            moved = self._call(trees.map_leaves(move, self._arguments, ""))
            return list(_arrays(moved).values())

        return dict(zip(self.leaves, spread_of(run, list(self.leaves.values())), strict=True))


def _is_array(leaf: Any) -> bool:
    return (
        isinstance(leaf, np.ndarray | np.generic | int | float)
        and np.asarray(leaf).dtype.kind in "biuf"
    )


def _arrays(result: Any) -> dict[str, Array]:
    return {path: np.asarray(x) for path, x in trees.leaves(result, "result") if _is_array(x)}


class _Signature(str):
    """A dtype and shape, which print without quotes."""

    __repr__ = str.__str__


def _structure(result: Any) -> Any:
    def describe(path: str, leaf: Any) -> Any:
        if isinstance(leaf, Jagged):
            return _Signature(
                f"Jagged({describe(path, leaf.values)}, {describe(path, leaf.lengths)})"
            )
        if _is_array(leaf):
            return _Signature(f"{np.asarray(leaf).dtype}{list(np.shape(leaf))}")
        if not isinstance(leaf, str | None):
            raise InputError(f"{path} is a {type(leaf).__name__} that cannot be compared")
        return leaf

    return trees.map_leaves(describe, result, "result", whole=True)


class _Judge:
    def __init__(self, f: _Side, g: _Side, tolerance: Tolerance) -> None:
        self.comparisons = 0
        self.refusal = ""
        """What both sides last raised. Such an input is outside their domain."""
        self._sides, self._tolerance = (f, g), tolerance

    def problem(self, arguments: Arguments) -> str:
        """How the two differ on these arguments, or nothing."""
        f, g = (_Call(side, arguments) for side in self._sides)
        raised = [
            f"{c.name} raises {type(c.error).__name__} ({c.error})" for c in (f, g) if c.error
        ]
        if len(raised) == 2:
            self.refusal = " and ".join(raised)
            return ""
        if raised:
            return f"only {raised[0]}"
        self.comparisons += 1
        if _structure(f.result) != _structure(g.result):
            return f"f returns {_structure(f.result)}, but g returns {_structure(g.result)}"
        return next(self._differences(f, g), "")

    def _differences(self, f: _Call, g: _Call) -> Iterator[str]:
        tolerance = self._tolerance
        for path, expected in f.leaves.items():
            actual = g.leaves[path]
            if tolerance == Tolerance(math="exact") or expected.dtype.kind != "f":
                found = difference(actual, expected, ~identical(actual, expected))
            else:
                found = tolerance.compare(actual, expected, _spread(path, f, g))
            if found.wrong:
                yield _describe(path, found, "f", "g", expected.size)
        for call in (call for call in (f, g) if call.has_own_rules):
            for path, expected in call.reference().items():
                found = tolerance.compare(call.leaves[path], expected, _spread(path, call))
                if found.wrong:
                    names = f"{call.name} as written", f"{call.name} with the rules"
                    yield _describe(path, found, *names, expected.size)


def _spread(path: str, *calls: _Call) -> Callable[[], Array]:
    """It is capped, since a disturbance flips a comparison of ties, and would excuse anything."""

    def spread() -> Array:
        x = calls[0].leaves[path]
        if x.dtype.kind != "f":
            return np.zeros(x.shape)
        scale = max(1.0, float(np.abs(x[np.isfinite(x)]).max(initial=0)))
        moved = sum(call.spreads()[path] for call in calls)
        return np.asarray(np.minimum(moved, scale * float(np.finfo(x.dtype).eps) ** 0.5))

    return spread


def _describe(path: str, found: Difference, first: str, second: str, size: int) -> str:
    place = f"{path} at {list(found.index)}" if found.index else path
    values = f"{found.expected!s} for {first}, but {found.actual!s} for {second}"
    return f"{place} is {values} ({found.wrong} of {size} elements differ)"

"""Finds the rule from outside the package that makes a compile fail.

What such a rule builds can be refused long after it fired: by a built-in rule, by validation, or
by a back end. None of those knows where it came from, so the stages run again with fewer rules.
"""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from saturant.driver.stages import Loaded
from saturant.graph.errors import Error, InputError, OptionError, RuleError
from saturant.system.progress import quiet

_is_searching = ContextVar("is_searching", default=False)


@contextmanager
def blaming(loaded: Loaded, stages: Callable[[Loaded], object]) -> Iterator[None]:
    """Locate an error at the rule that it is due to, if any. `stages` runs up to this point."""
    try:
        yield
    except (OptionError, InputError, MemoryError):
        raise
    except Exception as error:
        if not loaded.rules or loaded.saved or _is_searching.get():
            raise
        token = _is_searching.set(True)
        try:
            located = _located(loaded, stages, error)
        finally:
            _is_searching.reset(token)
        if located is None:
            raise
        raise located from (None if isinstance(error, Error) else error)


def _located(
    loaded: Loaded, stages: Callable[[Loaded], object], error: Exception
) -> RuleError | None:
    from saturant.engine.language.rulebook import builtin_rules
    from saturant.engine.language.syntax import RuleFileError

    if isinstance(error, RuleFileError) and error.span and error.span.file in loaded.rules:
        return None
    rules = [rule for rule in builtin_rules().extended(loaded.rules).written if not rule.builtin]

    def fails(count: int) -> bool:
        """Whether it does with only the first so many of those rules."""
        without = (*loaded.options.left_out, *(rule.name for rule in rules[count:]))
        force = [name for name in loaded.options.forced if name not in without]
        options = replace(loaded.options, without=without, force=force, check_rules=False)
        try:
            with warnings.catch_warnings(action="ignore"):
                stages(replace(loaded, options=options, progress=quiet, cache=None))
        except Exception as other:
            return isinstance(other, type(error))
        return False

    loaded.progress("finding the rule at fault")
    count = bisect_left(range(len(rules) + 1), True, key=fails)
    if not 0 < count <= len(rules):
        return None
    cause = getattr(error, "problem", None) or str(error)
    cause = cause if isinstance(error, Error) else f"{type(error).__name__}: {cause}"
    culprit = rules[count - 1]
    return culprit.span.error(f"{cause}. That is due to rule {culprit.name!r}")

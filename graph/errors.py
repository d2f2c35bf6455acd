"""The errors and warnings that users can cause."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Anything that a user can cause. The message names the cause and the place."""


class ModelError(Error):
    """A model or traced function cannot be read, is ill-typed or is unsupported."""


class CallNeeded(ModelError):
    """A model has no one graph: what a program must know is decided by each call."""


class InputError(Error):
    """The arguments of a call do not fit the program."""


class OutOfRangeError(InputError, IndexError):
    """An index lies outside its axis."""


class FixedAxisError(InputError):
    """An argument has another size on an axis that the program takes at one size alone."""

    def __init__(self, message: str, input: str = "", axis: int = 0) -> None:
        super().__init__(message)
        self.input, self.axis = input, axis


class RuleError(Error):
    """A rule file cannot be loaded, or one of its rules built something ill-typed."""


class OptionError(Error):
    """An option has a value that it does not take."""


class AllocationError(Error):
    """The memory that a program needs cannot be had."""


class BudgetWarning(UserWarning):
    """A search stopped at its budget. The plan is valid but may not be the best."""


def raised_by(who: str, error: Exception) -> InputError:
    """The error of a call in which a library's function raised."""
    kind = OutOfRangeError if isinstance(error, IndexError) else InputError
    return kind(f"{who} raised {type(error).__name__}: {error}")


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause that offers the known word nearest to `word`, or nothing."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[nearest[0]]!r}?" if nearest else ""

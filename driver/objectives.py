"""Reads the `cost` and `max_memory` options."""

from __future__ import annotations

import numbers
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from saturant.driver.devices import SHIPPED, load_profile
from saturant.graph.errors import OptionError, suggest
from saturant.graph.objective import ROOFLINE, UNITS, Objective, Term

Model: TypeAlias = str | os.PathLike[str] | Callable[[Any], float]
Cost: TypeAlias = Model | Mapping[Any, float] | Objective

NAMES = (*UNITS, *SHIPPED)

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_TERM = re.compile(rf"\s*(?:({_NUMBER})\s*\*)?([^+]*)(\+|$)")
_FUNCTION = re.compile(r"(.+\.py):(\w+)", re.DOTALL)
_AMOUNT = re.compile(rf"\s*({_NUMBER})\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LARGEST = 1e100


def parse_cost(cost: Cost) -> Objective:
    """A model, a sum such as "roofline + 1e-9*memory", or a mapping from models to weights."""
    if isinstance(cost, Objective):
        return cost
    if isinstance(cost, Mapping):
        weighted = list(cost.items())
    elif isinstance(cost, str) and not os.path.isfile(cost.rpartition(":")[0] or cost):
        weighted = list(_summands(cost))
    else:
        weighted = [(cost, 1.0)]
    terms = [replace(_term(model), weight=_weight(model, weight)) for model, weight in weighted]
    if not any(term.weight for term in terms):
        raise OptionError("a weighted cost needs a model whose weight is above 0")
    return Objective(tuple(term for term in terms if term.weight))


def files_of(objective: Objective) -> Iterator[str]:
    """The profiles and the Python files that a cost was read from."""
    for term in objective.terms:
        if match := _FUNCTION.fullmatch(term.name):
            yield match[1]
        elif term.profile and term.name not in SHIPPED:
            yield term.name


def as_data(objective: Objective) -> Cost:
    """A cost as plain data: each model's weight, or else its terms without their functions."""
    weights: dict[str, float] = {}
    for term in objective.terms:
        if not term.kind or term.name not in NAMES:
            return Objective(tuple(replace(term, function=None) for term in objective.terms))
        weights[term.name] = weights.get(term.name, 0.0) + term.weight
    return weights


def require_functions(objective: Objective) -> None:
    """Refuse a cost whose function was lost when it was saved."""
    for term in objective.terms:
        if not term.kind and term.function is None:
            raise OptionError(
                f"the cost {term.name!r} is Python code, which is not saved, and compiling again "
                "needs it; give `cost` to load or load_plan"
            )


def parse_bytes(amount: object) -> int | None:
    """A count of bytes, or a text such as "64MiB" or "1.5 GB"."""
    if amount is None:
        return None
    value = amount
    if isinstance(amount, str) and (match := _AMOUNT.fullmatch(amount)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        value = float(number) * (1024 if binary else 1000) ** power
    if not _is_amount(value):
        raise OptionError(f"max_memory must be bytes, as in 1000000 or '64MiB', not {amount!r}")
    return int(value)  # type: ignore[call-overload, no-any-return]


def _is_amount(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and bool(0 <= value <= _LARGEST)


def _summands(text: str) -> Iterator[tuple[str, float]]:
    for match in _TERM.finditer(text):
        weight, model, more = match.groups()
        yield model.strip(), float(weight or 1)
        if not more:
            return


def _weight(model: object, weight: Any) -> float:
    if not _is_amount(weight):
        raise OptionError(f"the weight of {model!r} must be a number from 0 up, not {weight!r}")
    return float(weight)


def _term(model: object) -> Term:
    if callable(model) or (isinstance(model, str) and model in UNITS):
        return Objective.of(model).terms[0]
    name = os.fsdecode(model) if isinstance(model, str | os.PathLike) else ""
    if match := _FUNCTION.fullmatch(name):
        return Term(name, "", function=_function(Path(match[1]), match[2]))
    if name.endswith(".py"):
        raise OptionError(f"name the cost function in the file, as in {name + ':cost'!r}")
    if name in SHIPPED or name.endswith(".json") or os.path.isfile(name):
        return Term(name, ROOFLINE, profile=load_profile(name))
    raise OptionError(
        f"there is no cost {model!r}; the choices are {', '.join(NAMES)}, a device profile's path, "
        f"FILE.py:NAME, a weighted sum of those, or a Python callable{suggest(name, NAMES)}"
    )


def _function(path: Path, name: str) -> Callable[[Any], float]:
    """Run a Python file, which may import the modules beside it, and take a function from it."""
    import runpy

    if not os.path.isfile(path):
        raise OptionError(f"there is no file {str(path)!r} for the cost {name!r}")
    usual = sys.path[:]
    sys.path.append(str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path), run_name="saturant_cost")
    except (Exception, SystemExit) as error:
        raise OptionError(f"running {str(path)!r} raised {error!r}") from error
    finally:
        sys.path[:] = usual
    if not callable(names.get(name)):
        raise OptionError(f"{str(path)!r} has no function {name!r}{suggest(name, names)}")
    function: Callable[[Any], float] = names[name]
    return function

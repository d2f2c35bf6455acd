"""The guards that a rule might need, and the weakest of them that rule out its bad cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from operator import and_
from typing import NamedTuple

from saturant.engine.language.model import Sort
from saturant.engine.language.scope import Scope
from saturant.tools.discover.building import Assembler, Values
from saturant.tools.discover.operations import Parameter, spell
from saturant.tools.discover.terms import CONSTANT, parse, subtrees

_MOST = 3

_OF_A_DTYPE = {
    "(is-float {})": "{} is a float",
    "(is-integer {})": "{} is an integer",
    "(is-bool {})": "{} is a bool",
    "(is-signed {})": "{} is a signed integer",
    "(is-unsigned {})": "{} is unsigned",
    "(not (is-unsigned {}))": "{} is not unsigned",
    "(not (is-float {}))": "{} is no float",
    "(not (is-bool {}))": "{} is no bool",
    "(not (is-half {}))": "{} is not f16 or bf16",
    "(not (is-signed {}))": "{} is no signed integer",
}
_BOUNDS = [(">=", 0), ("<=", 0), (">", 0), ("<", 0), ("!=", 0), (">=", 1), ("<=", 1), (">", 1)]
_BOUNDS += [(">=", -1), ("<=", -1), ("<", -1)]


class GuardText(NamedTuple):
    text: str
    words: str
    """For the rule's comment."""


def _of_tensors(names: Sequence[str], is_elementwise: bool) -> Iterator[tuple[str, str]]:
    for (text, words), x in itertools.product(_OF_A_DTYPE.items(), names):
        yield text.format(x), words.format(x)
    for x, y in itertools.combinations(names, 2):
        for what in ("dtype",) if is_elementwise else ("dtype", "rank", "shape"):
            yield f"(= ({what} {x}) ({what} {y}))", f"{x} and {y} have one {what}"
    for x in () if is_elementwise else names:
        yield f"(>= (rank {x}) 2)", f"{x} has two axes or more"
        yield f"(= (rank {x}) 2)", f"{x} is a matrix"


def _of_splat() -> Iterator[tuple[str, str]]:
    c = CONSTANT
    yield f"(number {c})", f"{c} is not NaN"
    yield f"(is-finite (number {c}))", f"{c} is finite"
    for test, bound in _BOUNDS:
        yield f"({test} (number {c}) {bound})", f"{c} {test} {bound}"
    yield f"(is-normal {c})", f"{c} is a normal float"
    yield f"(is-moderate {c})", f"{c} is neither huge nor tiny"


def _of_attribute(
    a: str, parameter: Parameter, others: Mapping[str, Parameter], names: Sequence[str]
) -> Iterator[tuple[str, str]]:
    for x in names:
        last = f"(- (rank {x}) 1)"
        if parameter.sort is Sort.DType:
            yield f"(= {a} (dtype {x}))", f"{a} is the dtype of {x}"
            yield f"(holds {a} (dtype {x}))", f"{a} holds every value of {x}"
            for b in (b for b in others if others[b].sort is Sort.DType):
                yield f"(casts-compose (dtype {x}) {a} {b})", f"{a} loses nothing that {b} keeps"
        elif parameter.sort is Sort.Shape:
            yield f"(= {a} (shape {x}))", f"{a} is that of {x}"
        elif parameter.name == "order":
            yield f"(= {a} (matrix-transpose {x}))", f"{a} swaps the last two axes"
        elif parameter.name == "axes":
            yield f"(>= (elements-along {x} {a}) 1)", f"{x} is not empty along {a}"
            yield f"(not (has-axis {a} {last}))", f"{a} lacks the last axis"
            yield f"(= {a} (only-axis {last}))", f"{a} is the last axis"
            yield f"(= {a} (only-axis (- (rank {x}) 2)))", f"{a} is the last axis but one"
        elif parameter.name == "axis":
            yield f"(< {a} {last})", f"{a} is not the last"
            yield f"(= {a} {last})", f"{a} is the last"
            yield f"(= {a} (- (rank {x}) 2))", f"{a} is the last but one"
            yield f"(>= (dim {x} {a}) 1)", f"{x} is not empty along {a}"
    for b in (b for b in others if others[b].name == "axes" and parameter.name == "axis"):
        yield f"(has-axis {b} {a})", f"{a} is among {b}"
        yield f"(not (has-axis {b} {a}))", f"{a} is not among {b}"


def candidates(
    names: Sequence[str], seen: Values, parameters: Mapping[str, Parameter], is_elementwise: bool
) -> list[GuardText]:
    """The plainest first. The last resort is to fix an attribute as it was `seen`."""
    found = [*_of_tensors(names, is_elementwise), *(_of_splat() if CONSTANT in seen else ())]
    for name, parameter in parameters.items():
        others = {other: x for other, x in parameters.items() if other != name}
        found += _of_attribute(name, parameter, others, names)
    found += ((f"(>= (elements {x}) 1)", f"{x} is not empty") for x in names if not is_elementwise)
    for name, parameter in parameters.items():
        is_axis = parameter.name in ("axis", "axes")
        if parameter.sort in (Sort.DType, Sort.Axes, Sort.Number) and not is_axis:
            value = spell(seen[name], parameter.sort)
            found.append((f"(= {name} {value})", f"{name} is {str(value).strip(chr(34))}"))
    if any(x.sort is Sort.DType for x in parameters.values()):
        found += ((f'(= (dtype {x}) "{seen[x].dtype}")', f"{x} is {seen[x].dtype}") for x in names)
    return [GuardText(*pair) for pair in found]


@lru_cache(1 << 12)
def _words(text: str) -> list[str]:
    return [x for x in subtrees(parse(text)) if isinstance(x, str)]


class GuardSearch:
    """Chooses guards. A set of cases is a number, with a bit for each."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._known: dict[tuple[object, ...], bool] = {}

    def admitted(
        self, guards: Sequence[GuardText], cases: Sequence[Values]
    ) -> dict[int, GuardText]:
        """Each guard that admits the first case, by all that it admits."""
        found: dict[int, GuardText] = {}
        for guard in guards:
            if self._holds(guard, cases[0]):
                bits = (self._holds(guard, case) << at for at, case in enumerate(cases))
                found.setdefault(sum(bits), guard)
        return found

    def admits(self, guards: Sequence[GuardText], case: Values) -> bool:
        return all(self._holds(guard, case) for guard in guards)

    def _holds(self, guard: GuardText, case: Values) -> bool:
        key = guard.text, *map(case.get, _words(guard.text))
        if key not in self._known:
            self._known[key] = Assembler(self._scope, case).holds(parse(guard.text))
        return self._known[key]


def weakest(
    guards: Mapping[int, GuardText], count: int, bad: int, own: int
) -> tuple[int, tuple[GuardText, ...]] | None:
    """The fewest guards that admit the most of so many cases and none of the `bad`, with those.

    The `own` cases count before all others.
    """

    def width(admitted: int) -> tuple[int, int]:
        return (admitted & own).bit_count(), admitted.bit_count()

    useful = [admitted for admitted in guards if bad & ~admitted]
    best: tuple[int, tuple[GuardText, ...]] | None = None
    for some in (x for n in range(_MOST + 1) for x in itertools.combinations(useful, n)):
        admitted = reduce(and_, some, (1 << count) - 1)
        if not admitted & bad and (best is None or width(admitted) > width(best[0])):
            best = admitted, tuple(guards[x] for x in some)
    return best

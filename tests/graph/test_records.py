"""The compiler's data classes behave as the standard ones do."""

from __future__ import annotations

import dataclasses
import inspect
from dataclasses import field
from typing import ClassVar

import pytest

from saturant.graph import records

DECORATORS = [dataclasses.dataclass, records.dataclass]


def outcome(function):
    try:
        return function()
    except (AttributeError, TypeError) as error:
        return type(error), str(error)


def behaviour(above, below, **options):
    @above(**options)
    class Base:
        kind: ClassVar[str] = "base"
        a: int
        b: int = 2
        late: int = field(default=3, kw_only=True)

    @below(**options)
    class Derived(Base):
        b: int = 5
        notes: tuple = field(default_factory=tuple, compare=False, repr=False)
        memory: dict = field(default_factory=dict, init=False, compare=False)

        def __post_init__(self):
            self.memory["sum"] = self.a + self.b

    x, parameters = Derived(1, notes=(1,), late=4), inspect.signature(Derived).parameters
    return [
        repr(x),
        vars(x).copy(),
        [(p.name, p.kind) for p in parameters.values()],
        [x.name for x in dataclasses.fields(Derived)],
        (Derived.__match_args__, Derived.late, hasattr(Derived, "notes")),
        (x == Derived(1, late=4), x == Derived(1), x == Base(1, 5, late=4), x == 1),
        outcome(lambda: hash(x) == hash((1, 5, 4))),
        repr(dataclasses.replace(x, a=7)),
        outcome(Derived),
        outcome(lambda: setattr(x, "a", 0)),
        outcome(lambda: setattr(x, "other", 0)),
        outcome(lambda: delattr(x, "b")),
    ]


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"frozen": True, "eq": False}], ids=str)
@pytest.mark.parametrize("above", DECORATORS, ids=["standard", "ours"])
@pytest.mark.parametrize("below", DECORATORS, ids=["standard", "ours"])
def test_any_mix_of_the_two_decorators_behaves_as_the_standard_one(above, below, options):
    standard = DECORATORS[0]
    assert behaviour(above, below, **options) == behaviour(standard, standard, **options)


def test_a_class_keeps_the_methods_that_it_defines():
    @records.dataclass(frozen=True)
    class Own:
        a: int

        def __hash__(self):
            return 7

        def __repr__(self):
            return "own"

    assert (hash(Own(1)), repr(Own(1)), Own(1) == Own(1)) == (7, "own", True)

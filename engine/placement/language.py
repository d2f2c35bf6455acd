"""The names that the rules of the family `placement` may call, and those rules."""

from __future__ import annotations

from functools import cache

from saturant.engine.language.commands import naming_rules, rules_of
from saturant.engine.language.model import Declaration, Kind, Rule, Sort
from saturant.engine.language.rulebook import PLACEMENT
from saturant.engine.language.scope import BASE_SCOPE, FOLDER
from saturant.engine.language.syntax import read_commands, read_file

RULES = FOLDER / PLACEMENT / "devices.egg"

_T, _DEVICE, _MADE = ("t", Sort.Tensor), ("device", Sort.Text), ("made", Sort.Memory)


def _constructor(name: str, doc: str, *parameters: tuple[str, Sort]) -> Declaration:
    return Declaration(name, Kind.CONSTRUCTOR, parameters, Sort.Memory, doc)


def _relation(name: str, doc: str, *parameters: tuple[str, Sort]) -> Declaration:
    return Declaration(name, Kind.RELATION, parameters, None, doc)


ON = _constructor("On", "t in the device's memory.", _T, _DEVICE)
MADE = _constructor("Made", "t, computed by the device.", _T, _DEVICE)
KEPT = _constructor("Kept", "A way to have a tensor: it lies where it was made.", _MADE)
TRANSFER = _constructor("Transfer", "Another way: it crosses to the device.", _MADE, _DEVICE)
CONSTRUCTORS = (ON, MADE, KEPT, TRANSFER)

OFFERED = _relation("offered", "The device may compute t.", _T, _DEVICE)
# The engine fills the rest.
HAS_OPERAND = _relation("has-operand", "t reads x, which is no constant.", _T, ("x", Sort.Tensor))
CAN_COMPUTE = _relation("can-compute", "A kernel on the device can compute t.", _T, _DEVICE)
IS_WANTED = _relation("is-wanted", "A call needs t on the device.", _T, _DEVICE)
IS_TASK = _relation("is-task", "t is a task, or a list that one takes, or its result.", _T)
CROSSES = _relation("crosses", "Tensors can be sent from one to the other.", _DEVICE, _DEVICE)

_NAMES = (*CONSTRUCTORS, OFFERED, HAS_OPERAND, CAN_COMPUTE, IS_WANTED, IS_TASK, CROSSES)


def rules_in(text: str, file: str) -> tuple[Rule, ...]:
    commands, scope = read_commands(text, file), {**BASE_SCOPE, **{x.name: x for x in _NAMES}}
    with naming_rules(commands):
        return tuple(rule for x in commands for rule in rules_of(x, scope, PLACEMENT, True))


@cache
def placement_rules() -> tuple[Rule, ...]:
    """They are no part of a book, so that a compile for the CPU does not read them."""
    return rules_in(read_file(RULES), str(RULES))

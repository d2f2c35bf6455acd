"""What a piece of code may read from outside itself, as its instructions tell.

Only a few sequences of instructions are known. Any other use of a name counts as reading all of
its value, so a release of Python with new instructions costs speed, and misses nothing.
"""

from __future__ import annotations

import dis
import enum
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from operator import attrgetter
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias


class Attribute(NamedTuple):
    name: str


class Item:
    """A constant subscript."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and repr(other.key) == repr(self.key)

    def __hash__(self) -> int:
        return hash(repr(self.key))


class Write(enum.Enum):
    """A use whose result does not depend on the value."""

    item = "x[key] = ..."
    update = "x += ..."


class Site(NamedTuple):
    """The instruction that leaves a value for an operator, a call or anything else to consume."""

    code: CodeType
    offset: int


#: What is done to a value, step by step. Whatever the last step gives may be used in any way.
Path: TypeAlias = tuple[Attribute | Item | Write | Site, ...]
UPDATE: Path = (Write.update,)


class Mention(NamedTuple):
    space: str
    """One of "global", "cell", "attribute" and "import"."""
    name: str
    path: Path


_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_VARIABLES = ("LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_GLOBAL")


@lru_cache(1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [x for x in dis.get_instructions(code) if x.opname not in _FILLERS]


def _path(code: CodeType, steps: Sequence[dis.Instruction]) -> Path:
    """What the rest of these instructions do to the value that the first one gives."""
    rest, end = steps[1:], (Site(code, steps[0].offset),)
    names = [x.opname for x in rest]
    if names and names[0] in ("LOAD_ATTR", "LOAD_METHOD"):
        return (Attribute(rest[0].argval), *_path(code, rest))
    if len(rest) < 2 or names[0] not in _CONSTANTS + _VARIABLES:
        return end
    item = Item(rest[0].argval) if names[0] in _CONSTANTS else None
    if item and (names[1], rest[1].argrepr) in (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]")):
        return (item, *_path(code, rest[1:]))
    at = next((at for at in range(1, len(rest)) if names[at] != "LOAD_ATTR"), 0)
    if names[at] == "STORE_SUBSCR":
        return (Write.item,)
    if [(x.opname, x.arg) for x in rest[at : at + 2]] == [("COPY", 2)] * 2:
        return (item if item and at == 1 else Write.item, Write.update)
    return end


def _space(x: dis.Instruction, code: CodeType) -> str | None:
    if x.opname.startswith(("STORE", "DELETE")):
        return None
    if "DEREF" in x.opname:
        return "cell" if x.argval in code.co_freevars else None
    if x.opcode not in dis.hasname:
        return None
    if "GLOBAL" in x.opname or x.opname == "LOAD_NAME":
        return "global"
    return "import" if x.opname == "IMPORT_NAME" else "attribute"


@lru_cache(1024)
def mentions(code: CodeType) -> tuple[Mention, ...]:
    """Each name that the code loads, other than its own variables, with what it does to it."""
    steps = _instructions(code)
    # The load and the store of `x += 1` come from the same place in the source.
    stores = {
        (x.argval, x.positions)
        for x in steps
        if x.opname.startswith("STORE") and x.positions and x.positions.col_offset is not None
    }

    def found() -> Iterator[Mention]:
        for at, x in enumerate(steps):
            if space := _space(x, code):
                is_update = (x.argval, x.positions) in stores and x.opname != "IMPORT_FROM"
                path = UPDATE if is_update else _path(code, steps[at : at + 16])
                yield Mention(space, x.argval, path)
                if x.argval in ("getattr", "vars") and "NULL" not in x.argrepr:
                    yield Mention("attribute", "__dict__", ())  # Native code will call it.
            elif x.opname == "MATCH_CLASS":
                names = (*steps[at - 1].argval, *["__dict__"] * bool(x.arg))
                yield from (Mention("attribute", name, ()) for name in names)

    return tuple(dict.fromkeys(found()))


def is_consuming(frame: FrameType, site: Site) -> bool:
    """Whether a frame is evaluating the expression around a site, which is in no loop."""
    if frame.f_code != site.code:
        return False
    span = next(islice(site.code.co_positions(), frame.f_lasti // 2, None))
    return bool(span == _around(site))


@lru_cache(1024)
def _around(site: Site) -> Any:
    steps = _instructions(site.code)
    if any(x.opcode in dis.hasjrel and x.argval <= site.offset < x.offset for x in steps):
        return None
    inner, *later = (x.positions or (None,) for x in steps if x.offset >= site.offset)
    spans: Iterator[Any] = (x for x in later if None not in (*x, *inner))
    start, end = inner[::2], inner[1::2]
    return next((x for x in spans if x[::2] <= start and end <= x[1::2]), None)


@lru_cache(1024)
def second_argument(code: CodeType, offset: int) -> Any:
    """The second of two or three arguments of the call at this offset, if it is a constant."""
    steps = _instructions(code)
    *before, call = (x for x in steps if x.offset <= offset and x.opname != "PRECALL")
    if call.opname != "CALL" or call.arg not in (2, 3):
        return None
    second, *later = before[1 - call.arg :]
    is_straight = not any(x.is_jump_target for x in steps if second.offset < x.offset <= offset)
    is_simple = all(x.opname in _CONSTANTS + _VARIABLES for x in later)
    return second.argval if is_straight and is_simple and second.opname in _CONSTANTS else None


def _current(frame: FrameType) -> dis.Instruction:
    steps = _instructions(frame.f_code)
    return steps[bisect_right(steps, frame.f_lasti, key=attrgetter("offset")) - 1]


def is_assigning(frame: FrameType) -> bool:
    """Whether a frame is at `x[key] = value`."""
    return _current(frame).opname in ("STORE_SLICE", "STORE_SUBSCR")


def _start(x: dis.Instruction) -> tuple[int, int]:
    return (x.positions.lineno or 0, x.positions.col_offset or 0) if x.positions else (0, 0)


@lru_cache(1024)
def _by_start(code: CodeType) -> dict[tuple[int, int], list[dis.Instruction]]:
    """The instructions of the expressions that start at each place in the source."""
    found = defaultdict(list)
    for x in _instructions(code):
        found[_start(x)].append(x)
    return dict(found)


def is_calling(frame: FrameType, name: str) -> bool:
    """Whether a frame is at a call of something that it knows by this name."""
    heads = _by_start(frame.f_code)[_start(_current(frame))]
    return any(x.argval == name for x in heads if x.opname.startswith("LOAD"))


def subject(frame: FrameType) -> tuple[set[str], set[str]]:
    """The variables that a frame's current expression may start with, and the names in it."""
    start, span = _start(here := _current(frame)), here.positions
    end = (span.end_lineno or 0, span.end_col_offset or 0) if span else start
    first, named = set[str](), set[str]()
    for x in _instructions(frame.f_code):
        is_pair = "FAST" in x.opname and isinstance(x.argval, tuple)  # It has its first's place.
        if start <= _start(x) <= end and isinstance(x.argval, str):
            named.add(x.argval)
        if is_pair and _start(x)[0] == start[0]:
            first.add(x.argval[_start(x) != start])
        elif _start(x) == start and x.opname in _VARIABLES:
            first.add(x.argval)
    return first, named


@lru_cache(1024)
def after_stores(code: CodeType) -> frozenset[int]:
    """The offsets of the instructions that follow a store to a variable."""
    pairs = pairwise(_instructions(code))
    return frozenset(b.offset for a, b in pairs if a.opname in ("STORE_DEREF", "STORE_FAST"))


def has_identity_test_of_bools(code: CodeType) -> bool:
    """Whether it has `x is True`, `case False:` or the like."""
    pairs = pairwise(_instructions(code))
    return any(type(a.argval) is bool and b.opname == "IS_OP" for a, b in pairs)

"""The instances at a rule's edges, which are the same for every seed.

Each is an ordinary instance with a few dials pinned: to a rank, a dtype, an empty or a long axis,
or to what takes one of the rule's branches either way.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from saturant.engine.language.model import RuleAtom, Sort, Term, Variable
from saturant.engine.tolerance.definitions import value_of
from saturant.graph.dtypes import BOOLS, COMPUTED, FLOATS, INTEGERS, DType
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS
from saturant.graph.sizes.expr import symbol
from saturant.tools.check.instances.branches import RuleBranch
from saturant.tools.check.instances.choices import Dial, Pins, varied
from saturant.tools.check.instances.palette import EVEN, MAX_ELEMENTS, SYMBOLS
from saturant.tools.check.instances.search import InstanceSearch, Knob, knobs
from saturant.tools.check.instances.solver import Instance

#: Axes whose counts overflow a byte, and 16 bits. Both fill whole words of narrow operands.
LONG, VERY_LONG = 300, 70_000

#: How many flags, and how many bytes, an f32 can no longer add up exactly.
_BEYOND_F32 = {DType.bool: (1 << 24) + 1, DType.u8: (1 << 19) + 1, DType.i8: (1 << 19) + 1}

_SUMS = ("Reduce", "Scan", "MatMul", "Contract", "Conv")

#: The size of axes that must be equal, where `LONG` would make too many elements.
_SIDE = 19

#: A stride, a window, a count of groups or the like that is beyond the usual ones.
_WIDE = 7

#: The lengths of the cycles that move axes, in every permutation of up to six.
_CYCLES = ((2,), (3,), (4,), (5,), (6,), (2, 2), (3, 2), (4, 2), (3, 3), (2, 2, 2), ())

#: Ranks, each with an axis for the operations that take one.
_HIGH_AXES = ((5, 4), (6, 5), (6, 0), (5, 2), (6, 4))

#: The probes in a row that may find no axis with a new role.
_PATIENCE = 12

#: The dtypes in which a very long axis is tried, for a rule that names a dtype.
_NARROW = (DType.bool, DType.u8, DType.i16, DType.i64, DType.f64)

#: An instance of up to so many elements is small. A larger one is paid for from an allowance.
SMALL = 10_000

#: How many allowances may go to sizes at which the right side computes otherwise.
_OVERDRAFT = 10

#: The instances from which a branch's edges are sought.
_BRANCH_BASES = 3

_Edges: TypeAlias = Iterator[Instance | None]


class _Axis(NamedTuple):
    """An axis of one of a rule's tensors."""

    tensor: Term
    is_named: bool
    """Whether an operation on the tensor has it among its attributes."""
    ends: tuple[bool, ...]
    """Whether it is the first, and whether it is the last."""


_Role: TypeAlias = frozenset[_Axis]
"""The axes that one dial gives their size, such as both of those that a product sums over."""


def _role(instance: Instance, least: int) -> _Role:
    """The axes that have so many elements or more."""
    named: set[tuple[Term, int]] = set()
    for atom in instance.goal.nodes.values():
        for term, (name, _) in zip(atom.args, atom.symbol.parameters, strict=False):
            value = value_of(term, instance.values)
            axes = (value,) if name == "axis" else value if name == "axes" else ()
            named.update(itertools.product(atom.terms, axes))
    return frozenset(
        _Axis(term, (term, axis) in named, (axis == 0, axis == x.rank - 1))
        for term, x in instance.types.items()
        for axis, size in enumerate(x.shape)
        if isinstance(size, int) and size >= least
    )


def _is_folded(role: _Role, instance: Instance) -> bool:
    """Whether an operation works along it, and does not merely repeat its work."""
    held = {axis.tensor for axis in role}
    lost = (x not in held and held & {*atom.operands} for x, atom in instance.goal.nodes.items())
    return any(axis.is_named for axis in role) or any(lost)


def _counts_in_f32(instance: Instance) -> int:
    """The terms at which a sum of integers that the right side takes in f32 goes wrong, or 0."""
    actions, values = instance.goal.actions, instance.values
    summed = {x for atom in actions if atom.symbol.name in _SUMS for x in atom.operands}
    casts = (x for x in actions if x.result in summed and value_of(x.args[0], values) is DType.f32)
    sources = (values[x.operands[0]].dtype for x in casts if x.result in values and x.operands)
    is_whole = all(x.dtype not in FLOATS for x in instance.types.values())
    return min((_BEYOND_F32.get(dtype, 0) for dtype in sources if is_whole), default=0)


def _is_full(instance: Instance) -> bool:
    return all(0 not in x.shape for x in instance.types.values())


class EdgeSurvey:
    """The edges around some ordinary instances, to which the caller adds those that it keeps."""

    def __init__(self, search: InstanceSearch, found: list[Instance], allowance: int) -> None:
        """The `allowance` counts the elements of all the tensors in large instances."""
        self._search, self._found = search, found
        self._allowance, self._spent = allowance, 0
        full = [*filter(_is_full, found)] or found
        self._bases = sorted(full, key=lambda base: (not base.is_static, -min(base.largest, 24)))
        self._roles_dialled = {dial.role for base in found for dial in base.dials}
        self._turns = itertools.count()
        self._small = max(SMALL, 2 * min(base.largest for base in self._bases))

    def edges(self) -> _Edges:
        """One of each kind in turn, so that a survey that is cut short has some of every kind."""
        free = (self._branches(), self._long_axes())  # They pay for themselves.
        others = (
            *(self._empty_axes(), self._ranks(), self._dtypes(), self._functions()),
            *(self._orders(), self._symbols(), self._steps(), self._splits(), self._rows()),
        )
        return _in_turn([*free, *(map(self._paid, kind) for kind in others)])

    def _can_pay(self, is_needed: bool) -> bool:
        return self._spent < self._allowance * (_OVERDRAFT if is_needed else 1)

    def _paid(self, instance: Instance | None, is_needed: bool = False) -> Instance | None:
        """The instance, unless it is too large for what is left of the allowance."""
        if instance is None or (size := max(instance.largest, instance.length)) <= self._small:
            return instance
        is_needed |= instance.length > 0
        if not self._can_pay(is_needed) or (size > 4 * VERY_LONG and not is_needed):
            return None
        self._spent += size * instance.weight
        return instance

    def _pinned(self, base: Instance, pins: Pins) -> Instance | None:
        pins = {**EVEN, **pins}
        found = self._search.attempt(base.recipe, {**base.pins, **pins})
        if found or not base.goal.branches:
            return found
        return self._search.repaired(self._search.attempt(base.recipe, pins, True), pins)

    def _any(self, pins: Pins, test: Callable[[Instance], bool] = _is_full) -> Instance | None:
        """An instance with these pins that passes a test: a fresh one, or else one like a base."""
        search, turn = self._search, next(self._turns)
        first, second = (self._bases[(turn + more) % len(self._bases)] for more in (0, 1))
        attempts: Sequence[Callable[[], Instance | None]] = (
            lambda: search.attempt(
                varied(first.recipe, search.rng), {**EVEN, **first.pins, **pins}
            ),
            lambda: self._pinned(second, pins),
            lambda: search.attempt({}, {**EVEN, **pins}),
        )
        return next((x for attempt in attempts if (x := attempt()) and test(x)), None)

    def _lacking(self, pins: Pins, test: Callable[[Instance], bool]) -> Instance | None:
        """The same, unless one has been found already."""

        def suits(instance: Instance) -> bool:
            return test(instance) and _is_full(instance)

        return None if any(map(suits, self._found)) else self._any(pins, suits)

    def _ranks(self) -> _Edges:
        for rank in sorted({*self._search.theme.ranks}, reverse=True):
            yield self._lacking(
                {"rank": rank, "size": 2}, _has(lambda x, rank=rank: x.rank == rank)
            )
        for rank, axis in _HIGH_AXES if "axis" in self._roles_dialled else ():
            test = _has(lambda x, rank=rank: x.rank >= rank and 0 not in x.shape)
            yield self._any({"rank": rank, "axis": axis, "sizes": (2, 3)}, test)

    def _dtypes(self) -> _Edges:
        possible = frozenset[DType]().union(
            *(x for b in self._bases for x in b.goal.dtypes.values())
        )
        for dtype in (dtype for dtype in COMPUTED if dtype in possible):
            yield self._lacking({"dtype": dtype}, _has(lambda x, dtype=dtype: x.dtype is dtype))

    def _functions(self) -> _Edges:
        """Each function that a variable may be, on floats and on integers."""
        goal = self._bases[0].goal
        for result, atom in goal.nodes.items():
            if not isinstance(term := atom.args[0], Variable) or term.sort is not Sort.Function:
                continue
            assert isinstance(result, Variable)
            guards = [x for x in goal.helpers if x.args == (term,) and x.symbol.call]
            dtypes = goal.dtypes.get(atom.operands[-1], frozenset())
            for name, kind in itertools.product(_functions_of(atom), (FLOATS, INTEGERS, BOOLS)):
                among = [x for x in COMPUTED if x in FUNCTIONS[name].dtypes & kind & dtypes]
                if among and all(_admits(guard, name) for guard in guards):
                    dial = Dial(result.number, "function", 0)
                    pins: Pins = {dial: name, "dtype": self._search.rng.choice(among)}
                    yield self._lacking(pins, _applies(term, name, atom.operands[-1], kind))

    def _orders(self) -> _Edges:
        """Equal sizes let any order meet a guard on shapes."""
        for cycles in _CYCLES if "cycles" in self._roles_dialled else ():
            yield self._any({"cycles": cycles, "rank": max(sum(cycles), 2), "size": 2})

    def _steps(self) -> _Edges:
        for base, dial in self._dials("step"):
            yield self._pinned(base, {dial: _WIDE})

    def _splits(self) -> _Edges:
        """Concatenations with every part filled, and with each one empty."""
        for size in (LONG, _SIDE) if "split" in self._roles_dialled else ():
            yield self._any({"sizes": (size, 1, 2), "rank": 1 + (size == _SIDE)})
        for (base, dial), share in itertools.product(self._dials("split"), (0, 1)):
            yield self._pinned(base, {dial: share})

    def _dials(self, role: str) -> list[tuple[Instance, Dial]]:
        found = {x: base for base in reversed(self._bases) for x in base.dials if x.role == role}
        return [(base, dial) for dial, base in found.items()]

    def _rows(self) -> _Edges:
        """Long jagged rows, and those just beyond each number in the rule."""
        theme = self._search.theme
        beyond = (x for n in theme.lengths for x in (n + 1, 2 * n + 3) if x <= MAX_ELEMENTS)
        for length in (LONG, LONG, VERY_LONG, *beyond, LONG) if theme.columns else ():
            yield self._any({"length": length, "sizes": (2, 1, 3)})

    @cached_property
    def _roles(self) -> dict[_Role, tuple[Instance, Knob]]:
        """For each role that an axis can have, a knob that sets its size."""
        roles: dict[_Role, tuple[Instance, Knob]] = {}
        idle = 0
        for base in self._bases:
            held, stuck = _role(base, _SIDE // 2), False
            for knob in knobs(base, ["size"]):
                if len(knob) > 1 and not stuck:
                    break
                draft = self._search.probe(base, knob, LONG)
                role = _role(draft, LONG // 8) - held if draft else None
                stuck |= not role and len(knob) == 1 and (not draft or draft.recipe != base.recipe)
                idle = 0 if role and role not in roles else idle + 1
                if role:
                    roles.setdefault(role, (base, knob))
            if idle > _PATIENCE:
                break
        return roles

    @cached_property
    def _kinds(self) -> list[tuple[Instance, Knob]]:
        """The same for roles that differ by more than their place. Folded ones come first."""
        kinds: dict[Hashable, tuple[Instance, Knob]] = {}
        for role in sorted(self._roles, key=lambda x: not _is_folded(x, self._roles[x][0])):
            kinds.setdefault(frozenset(axis[:2] for axis in role), self._roles[role])
        return list(kinds.values())

    def _sized(
        self, base: Instance, knob: Knob, size: int, most: int, dtype: DType | None = None
    ) -> Instance | None:
        """With a long axis, and with the others cut as far as it takes to have few elements."""
        pins: Pins = {**dict.fromkeys(knob, size), **({"dtype": dtype} if dtype else {})}
        cuts: Sequence[Pins] = ({}, {"size": 2}, {"size": 1})
        found = []
        for cut in cuts[base.largest * size > 8 * most :]:
            if (instance := self._pinned(base, {**cut, **pins})) and instance.largest >= size // 2:
                found.append(instance)
                if instance.largest <= most:
                    break
        return min(found, key=lambda x: x.largest, default=None)

    def _long_axes(self) -> _Edges:
        is_narrow = self._search.theme.names_dtypes
        for number, (base, knob) in enumerate(self._kinds):
            yield self._paid(self._sized(base, knob, LONG if len(knob) == 1 else _SIDE, 16 * LONG))
            if (is_narrow or not number) and self._can_pay(is_narrow):
                yield self._paid(self._sized(base, knob, VERY_LONG, VERY_LONG), is_narrow)
        # What overflows depends on the dtype too.
        for (base, knob), dtype in itertools.product(self._kinds[: 2 * is_narrow], _NARROW):
            if self._can_pay(True) and any(dtype in x for x in base.goal.dtypes.values()):
                found = self._sized(base, knob, VERY_LONG, VERY_LONG, dtype)
                if found and any(x.dtype is dtype for x in found.types.values()):
                    yield self._paid(found, True)
                    if terms := _counts_in_f32(found):
                        pins = {**found.pins, "size": 1, knob[0]: terms}
                        yield self._paid(self._pinned(base, pins), True)

    def _empty_axes(self) -> _Edges:
        for base, knob in dict.fromkeys([*self._kinds, *self._roles.values()]):
            yield self._pinned(base, dict.fromkeys(knob, 0))

    def _symbols(self) -> _Edges:
        for base, knob in self._kinds:
            pins: Pins = dict.fromkeys(knob, symbol(SYMBOLS[0]))
            yield self._pinned(base, {**pins, "length": LONG if len(knob) == 1 else _SIDE})

    def _branches(self) -> _Edges:
        seen: set[RuleAtom] = set()
        waiting = []
        for base in self._bases:
            new = [branch for branch in base.goal.branches if branch.atom not in seen]
            seen.update(branch.atom for branch in new)
            waiting += [self._around(branch, base) for branch in new]
        return _in_turn(waiting)

    def _around(self, branch: RuleBranch, first: Instance) -> _Edges:
        """Beyond the turn a size may matter in one instance and not in another, so it has two."""
        search = self._search
        bases = [base for base in self._bases if base.goal is first.goal][:_BRANCH_BASES]
        known = (x.values for x in self._starts(bases, 0) if branch.sides(x.values))
        for gap in branch.edges(values := next(known, {})):
            met = (x for x in self._found if x.goal is first.goal and branch.gap(x.values) == gap)
            lacking = 1 + (gap > 0) - sum(map(_is_full, met))
            reach = abs(gap - (branch.gap(values) or 0))
            for base in self._starts(bases[next(self._turns) % len(bases) :] + bases, reach):
                if lacking <= 0:
                    break
                drafts = itertools.islice(search.steered(base, branch, gap), 2)
                for draft in drafts:
                    if found := search.repaired(draft, draft.pins.keys() - base.pins.keys()):
                        lacking -= 1 + (found.largest > SMALL)
                        yield self._paid(found, not branch.is_guard)
                        break
            if abs(gap) <= 1 and _SIDE < reach <= MAX_ELEMENTS:
                yield self._paid(self._along_one_axis(branch, gap, first), not branch.is_guard)

    def _along_one_axis(self, branch: RuleBranch, gap: int, like: Instance) -> Instance | None:
        """Where a branch counts all the elements, a fold has most terms if it has them all."""
        for base, knob in self._kinds[:1]:
            start = self._search.attempt(base.recipe, {**base.pins, "size": 1}, True)
            if start and start.goal is like.goal and knob[0] in start.dials:
                return self._search.repaired(self._search.turned(start, knob, branch, gap), knob)
        return None

    def _starts(self, bases: Sequence[Instance], reach: int) -> Iterator[Instance]:
        """The bases, with small static sizes if they have symbolic ones or one has far to go."""
        for base in dict.fromkeys(bases):
            if base.is_static and reach <= LONG:
                yield base
                continue
            size = 2 if reach <= SMALL or base is not bases[0] else 1
            if draft := self._search.attempt(base.recipe, {**base.pins, "size": size}, True):
                yield draft


def _in_turn(kinds: Sequence[_Edges]) -> _Edges:
    return itertools.chain.from_iterable(itertools.zip_longest(*(filter(None, x) for x in kinds)))


def _has(test: Callable[..., bool]) -> Callable[[Instance], bool]:
    return lambda instance: any(map(test, instance.types.values()))


def _applies(
    term: Term, name: str, operand: Term, kind: frozenset[DType]
) -> Callable[[Instance], bool]:
    def test(instance: Instance) -> bool:
        x = instance.values.get(operand)
        return instance.values.get(term) == name and getattr(x, "dtype", None) in kind

    return test


def _functions_of(atom: RuleAtom) -> Sequence[str]:
    if atom.symbol.name not in ("Unary", "Binary", "Ternary"):
        return list(REDUCERS)
    return [name for name, function in FUNCTIONS.items() if function.arity == len(atom.operands)]


def _admits(guard: RuleAtom, function: Any) -> bool:
    assert guard.symbol.call is not None
    return bool(guard.symbol.call(function)) != guard.negated

"""Makes a rule of a conjecture: for any attributes and types that it can be, and with a promise."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from saturant.engine.language.model import PROMISES, Sort
from saturant.engine.language.scope import Scope
from saturant.graph.errors import ModelError
from saturant.graph.ops import core
from saturant.tools.discover import guards
from saturant.tools.discover.building import Assembler, Values, is_splat, type_of
from saturant.tools.discover.cases import cases_of
from saturant.tools.discover.enumeration import Conjecture
from saturant.tools.discover.guards import GuardSearch, GuardText
from saturant.tools.discover.operations import Parameter, signature
from saturant.tools.discover.terms import CONSTANT, Call, Tree, calls, parse, subtrees, variables
from saturant.tools.discover.trials import SideBySide

#: The most ways to write the attributes of one right side that are tried.
_RIGHT_SIDES = 6

#: How often the guards of one right side are chosen.
_ATTEMPTS = 3

#: The cases that a stronger promise is tried on, where each needs a comparison of its own.
_PROMISE_CASES = 16


@dataclass(frozen=True)
class GuardedIdentity:
    """A rule, but for its name."""

    left: Call
    right: Tree
    guards: tuple[GuardText, ...]
    promise: str
    written: tuple[Tree, ...]
    """What the program itself must compute: nothing, or the left side and some of its parts."""


class _Pattern(NamedTuple):
    """A left side whose attributes are variables."""

    left: Call
    seen: Values
    parameters: Mapping[str, Parameter]


class _Cover(NamedTuple):
    """A right side, with the cases in which its guards hold."""

    sides: SideBySide
    right: Tree
    guards: tuple[GuardText, ...]
    cases: Sequence[Values]
    share: float


class Generaliser:
    """It remembers what the guards say of each type."""

    def __init__(self, scope: Scope, seed: int) -> None:
        self._scope, self._seed, self._search = scope, seed, GuardSearch(scope)

    def promise(self, conjecture: Conjecture, among: tuple[str, ...]) -> str | None:
        """The first of some promises that it keeps where it was seen."""
        seen = _varying(conjecture)
        sides = SideBySide(conjecture.left, conjecture.right, self._scope, seen)
        return next((promise for promise in among if sides.keeps(promise, seen)), None)

    def identity(self, conjecture: Conjecture, promise: str) -> GuardedIdentity | None:
        """With the weakest guards under which it keeps a promise, and then the strongest promise.

        Equal attributes have variables of their own, unless it is then false in most cases.
        """
        apart, together = (self._pattern(conjecture, shares) for shares in (False, True))
        if apart.left != together.left:
            share, found = self._widest(conjecture, apart, promise)
            if share >= 0.5:
                return found
        return self._widest(conjecture, together, promise)[1]

    def _widest(
        self, conjecture: Conjecture, pattern: _Pattern, promise: str
    ) -> tuple[float, GuardedIdentity | None]:
        """With the share of the cases that it covers."""
        left, seen, parameters = pattern
        cases = cases_of(left, seen, parameters, self._scope, self._seed)
        best: _Cover | None = None
        for right in itertools.islice(self._rights(conjecture.right, pattern), _RIGHT_SIDES):
            found = self._cover(pattern, right, promise, cases)
            if found and (best is None or found.share > best.share):
                best = found
            if best and best.share == 1:
                break
        if best is None:
            return 0, None
        sides, inside = best.sides, best.cases
        tried = inside if sides.is_elementwise else inside[:: len(inside) // _PROMISE_CASES + 1]
        stronger = PROMISES[: PROMISES.index(promise)]
        kept = (x for x in stronger if all(sides.keeps(x, case) is not False for case in tried))
        chosen, written = (*best.guards, *_constants(conjecture)), _written(left, best.right)
        return best.share, GuardedIdentity(left, best.right, chosen, next(kept, promise), written)

    def _cover(
        self, pattern: _Pattern, right: Tree, promise: str, first: Sequence[Values]
    ) -> _Cover | None:
        """Guards may fit a sample by chance, so it is drawn again within them until they hold."""
        left, seen, parameters = pattern
        sides, cases = SideBySide(left, right, self._scope, seen), list(first)
        offered = guards.candidates(variables(left), seen, parameters, sides.is_elementwise)
        broken = [sides.breaks(promise, case) for case in cases]
        for attempt in range(1, _ATTEMPTS + 1):
            bad = sum(is_broken << at for at, is_broken in enumerate(broken))
            admitted = self._search.admitted(offered, cases) if bad else {}
            own = sum(_is_alike(case, seen) << at for at, case in enumerate(cases))
            if (found := guards.weakest(admitted, len(cases), bad, own)) is None:
                break
            covered, chosen = found
            more: Sequence[Values] = ()
            if chosen and (parameters or not sides.is_elementwise):
                admits = partial(self._search.admits, chosen)
                more = cases_of(left, seen, parameters, self._scope, self._seed + attempt, admits)
            breaks = [sides.breaks(promise, case) for case in more]
            if not any(breaks):
                inside = [case for at, case in enumerate(cases) if covered >> at & 1]
                share = (covered % (1 << len(first))).bit_count() / len(first)
                return _Cover(sides, right, chosen, [*inside, *more], share)
            cases, broken = [*cases, *more], broken + breaks
        return None

    def _attributes(self, call: Call) -> Iterator[tuple[Tree, Parameter]]:
        return zip(call.attributes, signature(call.head, self._scope).parameters, strict=True)

    def _pattern(self, conjecture: Conjecture, shares: bool) -> _Pattern:
        seen, parameters = dict(_varying(conjecture)), dict[str, Parameter]()
        names: dict[object, str] = {}
        own = Assembler(self._scope, dict(seen))

        def variable(call: Call, value: Tree, parameter: Parameter) -> Tree:
            if parameter.sort in (Sort.Text, Sort.Function):
                return value
            key = parameter.name, value if shares else call
            if key not in names:
                taken = [name for name, x in parameters.items() if x.name == parameter.name]
                name = names[key] = parameter.name + (str(len(taken) + 1) if taken else "")
                like = own.nodes[own.tensor(call)].type
                seen[name], parameters[name] = own.plain(value, parameter.sort, like), parameter
            return names[key]

        def general(tree: Tree) -> Any:
            if isinstance(tree, str):
                return tree
            attributes = tuple(variable(tree, *pair) for pair in self._attributes(tree))
            return Call(tree.head, attributes, tuple(map(general, tree.operands)))

        return _Pattern(general(conjecture.left), seen, parameters)

    def _rights(self, right: Tree, pattern: _Pattern) -> Iterator[Tree]:
        """With each attribute as a formula in the left side's variables that has its value."""
        own = Assembler(self._scope, pattern.seen)
        ways: dict[tuple[Tree, str], list[Tree]] = {}
        for call in calls(right):
            for value, parameter in self._attributes(call):
                wanted = own.plain(value, parameter.sort, own.nodes[own.tensor(call)].type)
                formulas = map(parse, _formulas(parameter, pattern))
                equal = [x for x in formulas if _value(own, x) == wanted]
                is_literal = parameter.sort not in (Sort.Shape, Sort.Scalar)
                ways[value, parameter.name] = equal or [value] * is_literal

        def written(tree: Tree, chosen: Mapping[tuple[Tree, str], Tree]) -> Tree:
            if isinstance(tree, str):
                return tree
            attributes = tuple(chosen[value, x.name] for value, x in self._attributes(tree))
            return Call(tree.head, attributes, tuple(written(x, chosen) for x in tree.operands))

        for choice in itertools.product(*ways.values()):
            yield written(right, dict(zip(ways, choice, strict=True)))


def _varying(conjecture: Conjecture) -> Values:
    """Its values, with an input for each constant tensor."""
    return {k: type_of(x) for k, x in conjecture.values.items()}


def _is_alike(case: Values, seen: Values) -> bool:
    """Whether it differs only in its splat. Other dtypes get rules of their own if need be."""
    return all(case[name] == x for name, x in seen.items() if name != CONSTANT)


def _value(own: Assembler, formula: Tree) -> Any:
    try:
        return own.plain(formula)
    except ModelError:
        return None


def _formulas(wanted: Parameter, pattern: _Pattern) -> Iterator[str]:
    def named(name: str) -> list[str]:
        return [variable for variable, x in pattern.parameters.items() if x.name == name]

    tensors, orders = variables(pattern.left), named("order")
    yield from named(wanted.name)
    if wanted.sort is Sort.DType:
        yield from (f"(dtype {x})" for x in tensors)
    elif wanted.sort is Sort.Shape:
        yield from (f"(shape {x})" for x in tensors)
    elif wanted.name == "order":
        yield from (f"(matrix-transpose {x})" for x in tensors)
    elif wanted.name == "axes":
        yield from (f"(joined-axes {a} {b})" for a, b in itertools.combinations(named("axes"), 2))
        yield from (f"(axes-before-transpose {a} {x})" for a in named("axes") for x in orders)
        yield from (f"(only-axis {axis})" for axis in named("axis"))
        yield from (f"(only-axis (- (rank {x}) {back}))" for back in (1, 2) for x in tensors)
    elif wanted.name == "axis":
        yield from (f"(nth {order} {axis})" for axis in named("axis") for order in orders)
        yield from (f"(- (rank {x}) {back})" for back in (1, 2) for x in tensors)


def _constants(conjecture: Conjecture) -> Iterator[GuardText]:
    """For the tensors on which the right side counts on working at compile time."""
    known = {name for name, x in conjecture.values.items() if isinstance(x, core.Constant)}
    folded = [x for x in map(variables, calls(conjecture.right)) if known.issuperset(x)]
    for name in dict.fromkeys(itertools.chain(*folded)):
        yield GuardText(f"(is-constant {name})", f"{name} is constant")


def _written(left: Call, right: Tree) -> tuple[Tree, ...]:
    """What keeps a rule from feeding on its own results.

    One that builds an operand adds e-classes, so it fires only on what the program wrote. Nor may
    it match the operand that it built: (x / y) / z = x / (y * z) would join every pair of links.
    """
    if not isinstance(right, Call):
        return ()
    built = [x for x in calls(right)[1:] if x not in subtrees(left) and not is_splat(x)]
    links = [x for x in calls(left) if x.head == left.head == right.head]
    pairs = (pair for link in links for pair in zip(link.operands, right.operands, strict=True))
    joined = (x for x, new in pairs if new in built and not is_splat(x))
    return tuple(dict.fromkeys([left, *joined])) if built else ()

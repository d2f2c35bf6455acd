"""Other types and attributes at which a left side is well-typed."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from saturant.engine.language.model import Sort
from saturant.engine.language.scope import Scope
from saturant.graph.dtypes import COMPUTED, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.types import TensorType
from saturant.tools.discover.building import Assembler, Values, is_pointwise
from saturant.tools.discover.operations import Parameter
from saturant.tools.discover.terms import CONSTANT, Tree, variables
from saturant.tools.discover.trials import splats

#: One of each kind that a guard can tell apart, with narrow and wide integers.
_DTYPES = (DType.f32, DType.i8, DType.i64, DType.u8, DType.u64, DType.bool, DType.f16)

_SIZES = ((2,), (3,), (2, 3), (2, 3), (1, 2, 3), (1, 2), (0, 2, 3), (0, 2))
_RANKS = (0, 1, 2, 2, 2, 3, 3, 3, 4)

#: The random cases of a rule that is not elementwise, of one with casts, and the draws for each.
_SHAPED, _CAST, _DRAWS = 70, 150, 25


def cases_of(
    left: Tree,
    seen: Values,
    parameters: Mapping[str, Parameter],
    scope: Scope,
    seed: int,
    admits: Callable[[Values], bool] = lambda _: True,
) -> list[Values]:
    """The case that was `seen` comes first. `parameters` has the variables that are attributes."""
    names, rng = variables(left), random.Random(seed)

    def fits(case: Values) -> bool:
        if not admits(case):
            return False
        try:
            Assembler(scope, case).tensor(left)
        except ModelError:
            return False
        return True

    own = Assembler(scope, seen)
    own.tensor(left)
    retyped = [case for case in _distinct(_retyped(seen, names)) if fits(case)]
    if is_elementwise := all(is_pointwise(node.op) for node in own.nodes):
        count = _CAST * bool(parameters)
        drawn = (_recast(seen, rng) for _ in range(count * _DRAWS))
    else:
        count = _SHAPED
        starts = (rng.choice([seen, rng.choice(retyped)]) for _ in range(count * _DRAWS))
        drawn = (_reshaped(case, names, parameters, rng) for case in starts)
    found = [*retyped, *itertools.islice(filter(fits, _distinct(drawn)), count)]
    if CONSTANT in seen:
        # A splat that is special may matter only where a tensor is empty.
        empty = [x for x in found if any(0 in x[name].shape for name in names)]
        varied = found if is_elementwise else [seen, *empty[:: len(empty) // 4 + 1]]
        found += [{**x, CONSTANT: c} for x in varied for c in splats(x[CONSTANT].dtype)]
    return [*filter(admits, _distinct(iter(found)))]


def _distinct(cases: Iterator[Values]) -> Iterator[Values]:
    known = set()
    for case in cases:
        if (key := tuple(case.values())) not in known:
            known.add(key)
            yield case


def _with_dtype(value: Any, dtype: DType) -> Any:
    if isinstance(value, Scalar):
        return Scalar.of(value.array, dtype)
    return replace(value, dtype=dtype) if isinstance(value, TensorType) else dtype


def _retyped(seen: Values, names: Sequence[str]) -> Iterator[Values]:
    """With some of the tensors in another dtype, and the scalars that had theirs."""
    yield seen
    for count, dtype in itertools.product(range(len(names), 0, -1), _DTYPES):
        for some in itertools.combinations(names, count):
            old = {seen[name].dtype for name in some}
            scalars = [k for k, x in seen.items() if isinstance(x, Scalar) and x.dtype in old]
            for changed in dict.fromkeys([(*some, *scalars), some]):
                yield {**seen, **{name: _with_dtype(seen[name], dtype) for name in changed}}


def _recast(seen: Values, rng: random.Random) -> Values:
    """Each dtype becomes another, in most of the places that have it."""
    dtypes = [*COMPUTED, DType.f32, DType.f64, DType.f16]
    new = {dtype: rng.choice(dtypes) for dtype in DType}
    case = {}
    for name, x in seen.items():
        usual = new[x if isinstance(x, DType) else x.dtype]
        case[name] = _with_dtype(x, rng.choice(dtypes) if rng.random() < 0.3 else usual)
    return case


def _reshaped(
    seen: Values, names: Sequence[str], parameters: Mapping[str, Parameter], rng: random.Random
) -> Values:
    """Each size becomes another, or else the shapes are new and take after one."""
    sizes, case, keeps_ranks = rng.choice(_SIZES), dict(seen), rng.random() < 0.3
    new = {size: rng.choice(sizes) for name in names for size in seen[name].shape} | {1: 1}
    base = tuple(rng.choice(sizes) for _ in range(rng.choice(_RANKS)))
    for name in names:
        shape = [*(map(new.__getitem__, seen[name].shape) if keeps_ranks else base)]
        while shape and rng.random() < 0.35:
            shape[rng.randrange(len(shape))] = rng.choice([*sizes, 1])
        case[name] = replace(seen[name], shape=tuple(shape[rng.random() < 0.15 :]))
    shapes = [case[name].shape for name in names]
    for name, parameter in parameters.items():
        if parameter.sort is Sort.Shape and keeps_ranks:
            case[name] = tuple(new.get(size, size) for size in seen[name])
        elif parameter.sort is not Sort.Scalar and not (keeps_ranks and rng.random() < 0.5):
            case[name] = rng.choice(parameter.choices(rng.choice([base, *shapes]), _DTYPES))
    return case

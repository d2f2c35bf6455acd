"""One assignment of dtypes and functions to a rule's variables. Shapes play no part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.tensors import scalar
from saturant.engine.language.model import ConstantTerm, Kind, RuleAtom, Sort, Term
from saturant.graph.dtypes import (
    ALL,
    BOOLS,
    COMPUTED,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    DType,
    Scalar,
)
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import infer
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS
from saturant.graph.types import TensorType
from saturant.tools.prove.pattern import (
    GENERIC,
    Bindings,
    Explorer,
    Hidden,
    NoMatch,
    Pattern,
    call_helper,
)

_I64 = frozenset({DType.i64})
#: The operands that have dtypes of their own. All the others of an operation share one.
_OWN_DTYPES = {
    "indices": INTEGERS,
    "mask": BOOLS,
    **dict.fromkeys(("rows", "out", "parameter", "lengths"), _I64),
}
#: The operations that take only some dtypes, unless their class or their function says which.
_SHARED_DTYPES = {
    **dict.fromkeys(("MatMul", "Contract", "TiledContract", "Conv", "MaxPool"), NUMBERS),
    **dict.fromkeys(("ReduceMean", "ReduceLogSumExp"), FLOATS),
    **{name: cls.dtypes for name, cls in (vocab.COMPOSITES | vocab.DEFINED).items()},
}


class _OfDType:
    """A tensor's type, of which a helper may see only the dtype."""

    def __init__(self, find: Callable[[], DType]) -> None:
        self._find = find

    @property
    def dtype(self) -> DType:
        return self._find()

    def __getattr__(self, name: str) -> Any:
        raise Hidden

    def __eq__(self, other: object) -> bool:
        raise Hidden

    def __len__(self) -> int:
        raise Hidden

    __hash__ = object.__hash__


@dataclass(frozen=True)
class Unknown:
    """A scalar of which only the dtype is settled."""

    dtype: DType


@cache
def _powers_of_two(dtype: DType) -> list[Scalar]:
    if dtype in FLOATS:
        real = np.finfo(dtype.numpy)
        return [Scalar.of(2.0**k, dtype) for k in range(real.minexp - real.nmant, real.maxexp)]
    count = int(np.iinfo(dtype.numpy).max).bit_length() if dtype in INTEGERS else 1
    return [Scalar(dtype, 1 << k) for k in range(count)]


@lru_cache(256)
def _own_dtypes(atom: RuleAtom) -> dict[int, frozenset[DType]]:
    """By position among a constructor's operands."""
    names = [name for name, sort in atom.symbol.parameters if sort is Sort.Tensor]
    own = {at: _OWN_DTYPES[name] for at, name in enumerate(names) if name in _OWN_DTYPES}
    return {0: BOOLS} if atom.symbol.name == GENERIC[2] else own


@cache
def _result_dtype(function: str | DType, *dtypes: DType) -> DType | None:
    try:
        op = vocab.elementwise_op(function)
        return infer(op, [TensorType(dtype, ()) for dtype in dtypes]).dtype
    except ModelError:
        return None


class Typing:
    """Raises `NoMatch` where the left side is ill-typed or a guard on dtypes fails."""

    def __init__(self, pattern: Pattern, choose: Explorer) -> None:
        self.dtypes: dict[Term, DType] = {}
        self.values = Bindings()
        """Functions, dtypes and scalars, and the numbers that follow from them."""
        self.chosen: list[Term] = []
        self.deferred: list[RuleAtom] = []
        """The helpers whose answers depend on more than this."""
        self.is_ill_typed = False
        """Whether the right side is."""
        self.gap = ""
        """What keeps the right side from being typed."""
        self._pattern, self._choose = pattern, choose
        for atom in pattern.query:
            self._step(atom, NoMatch)
        for leaf in pattern.leaves:
            self._dtype(leaf)
        unanswered, self.deferred = self.deferred, []
        for atom in unanswered:
            self._step(atom, NoMatch)
        try:
            for atom in pattern.actions:
                self._step(atom, ModelError)
        except ModelError:
            self.is_ill_typed = True
        except Hidden:
            self.gap = "the right side needs a helper that cannot be encoded"
        if not HALVES.isdisjoint(self.dtypes.values()):
            self.gap = "f16 and bf16 cannot be encoded"

    @cached_property
    def label(self) -> str:
        """The dtypes of the rule's operands. Bool, as of a condition, counts only by itself."""
        own = [self.dtypes.get(term) or self.values[term] for term in self.chosen]
        dtypes = [getattr(x, "dtype", x) for x in own if not isinstance(x, str)]
        return "/".join(dict.fromkeys(d.name for d in dtypes if d is not DType.bool)) or "bool"

    @property
    def effort(self) -> tuple[bool, int]:
        """Orders typings by how hard they are for the solver."""
        used = set(self.dtypes.values())
        return not used.isdisjoint(FLOATS), sum(dtype.bytes for dtype in used)

    def _step(self, atom: RuleAtom, misfit: type[Exception]) -> None:
        for at, operand in enumerate(atom.operands if atom.is_constructor else ()):
            if operand not in self.dtypes:
                self._dtype(operand, self._options(atom, at))
        if atom.symbol is vocab.UNION:
            if self.dtypes[atom.args[0]] is not self.dtypes[atom.args[1]]:
                raise misfit
        elif atom.is_constructor:
            assert atom.result is not None
            dtype = self._result(atom, free=misfit is NoMatch)
            if misfit is NoMatch and dtype in HALVES:
                raise NoMatch
            if dtype is None or self.dtypes.setdefault(atom.result, dtype) is not dtype:
                raise misfit
        elif atom.symbol.kind is Kind.HELPER:
            try:
                self._ask(atom)
            except Hidden:
                self.deferred.append(atom)
                self._type_scalar(atom)

    def _scalar(self, term: Term, dtype: DType) -> Scalar | Unknown:
        """Where guards leave it few values, each is a case, on which helpers simply run."""
        atoms = self._pattern.atoms
        numbers = [x.result for x in atoms if x.symbol.name == "number" and term in x.args]
        for number in (x.value for x in numbers if isinstance(x, ConstantTerm)):
            like = TensorType(dtype, ())
            values = (scalar(x, like) for x in ((0, -0.0) if number == 0 else (number,)))
            return self._choose([*dict.fromkeys(filter(None, values))])
        if any(x.symbol.name == "log2" and x.args[0] in numbers for x in atoms):
            return self._choose(_powers_of_two(dtype))
        return Unknown(dtype)

    def _dtype(self, tensor: Term, options: Sequence[DType] = tuple(COMPUTED)) -> DType:
        """A variable's dtype is chosen only when it is first needed, which prunes the most."""
        if tensor not in self.dtypes:
            if tensor not in self._pattern.leaves:
                raise Hidden
            self.dtypes[tensor] = self._choose(options)
            self.chosen.append(tensor)
        return self.dtypes[tensor]

    def _options(self, atom: RuleAtom, at: int) -> list[DType]:
        """The dtypes that an operand can have, given those of the others."""
        own = _own_dtypes(atom)
        shared = [self.dtypes.get(x) for k, x in enumerate(atom.operands) if k not in own]
        allowed = own.get(at) or {x for x in shared if x is not None} or ALL
        return [dtype for dtype in COMPUTED if dtype in allowed]

    def _result(self, atom: RuleAtom, free: bool) -> DType | None:
        name, dtypes = atom.symbol.name, [self.dtypes[x] for x in atom.operands]
        own = _own_dtypes(atom)
        shared = {dtype for at, dtype in enumerate(dtypes) if at not in own}
        if len(shared) > 1 or any(dtypes[at] not in own[at] for at in own):
            return None
        allowed = _SHARED_DTYPES.get(name, ALL)
        for term in (x for x in atom.attributes if x.sort in (Sort.Function, Sort.Scalar)):
            if not self.values.knows(term):
                if not free:
                    raise Hidden
                self.chosen.append(term)
                self.values[term] = self._free(name, term, [*shared] or list(COMPUTED))
            value = self.values[term]
            if name in GENERIC:
                return _result_dtype(value, *dtypes)
            if term.sort is Sort.Scalar:
                shared.add(value.dtype)
            else:
                allowed = FUNCTIONS[value].dtypes if value in REDUCERS else frozenset()
        if not shared:
            return DType.i64
        is_valid = len(shared) == 1 and (allowed is ALL or shared <= allowed)
        return shared.pop() if is_valid else None

    def _free(self, name: str, term: Term, dtypes: list[DType]) -> Any:
        if term.sort is Sort.Scalar:
            return self._scalar(term, self._choose(dtypes))
        arity = GENERIC.index(name) + 1 if name in GENERIC else 2
        fitting = (f for f in FUNCTIONS.values() if f.arity == arity and dtypes[0] in f.dtypes)
        return self._choose([*(f.name for f in fitting), *list(COMPUTED) * (arity == 1)])

    def _argument(self, term: Term) -> Any:
        if term.sort is Sort.Tensor:
            return _OfDType(partial(self._dtype, term))
        if not self.values.knows(term) or isinstance(self.values[term], Unknown):
            raise Hidden
        return self.values[term]

    def _ask(self, atom: RuleAtom) -> None:
        result = call_helper(atom, [self._argument(term) for term in atom.args])
        if atom.result is None:
            return
        vague = Unknown(result.dtype) if isinstance(result, Scalar) else None
        if not self.values.knows(atom.result) or self.values[atom.result] == vague:
            self.values[atom.result] = result
        elif self.values[atom.result] != result:
            raise NoMatch

    def _type_scalar(self, atom: RuleAtom) -> None:
        """Settle the dtype of a scalar whose value is unknown."""
        name = atom.symbol.name
        if name not in ("scalar", "evaluate") or atom.result is None:
            return
        with suppress(KeyError, Hidden):
            if name == "scalar":
                dtype = self._dtype(atom.args[1])
            else:
                function, *scalars = (self.values[term] for term in atom.args)
                dtype = call_helper(atom, [function, *(Scalar(x.dtype, 0) for x in scalars)]).dtype
            if self.values.setdefault(atom.result, Unknown(dtype)).dtype is not dtype:
                raise NoMatch

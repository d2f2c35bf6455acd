"""The domains in which terms of some operations are built: one for each kind of dtype."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from saturant.engine.language.model import Sort
from saturant.engine.language.scope import Scope
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.types import TensorType
from saturant.tools.discover.building import Assembler, is_pointwise
from saturant.tools.discover.enumeration import Domain, Stencil
from saturant.tools.discover.operations import OperationSignature, refusal
from saturant.tools.discover.terms import EXTREMES, FLAGS, TENSORS, Call

#: Each kind's dtype, and then those that it is cast to.
_KINDS = (
    (DType.f32, DType.f64, DType.i32, DType.bool),
    (DType.i32, DType.i64, DType.f32, DType.bool),
    (DType.u32, DType.u64),
    (DType.bool, DType.f32, DType.i32),
)

#: For elementwise operations, for those on matrices, and for those on images.
_SHAPES = ((24,), (3, 3), (1, 1, 4, 4), (1, 4, 2, 2))

#: The numbers in terms, with what each adds to a size. So the rarer have only small rules.
LITERALS = (
    *((word, 1) for word in ("0", "1", "-1")),
    *((word, 2) for word in ("2", "3", "4", "0.5", "-0.5", "-0.0", *EXTREMES)),
)

#: The most combinations of attributes for one operation.
_STENCILS = 4


def domains(
    operations: Sequence[OperationSignature], literals: Sequence[tuple[str, int]], scope: Scope
) -> Iterator[Domain]:
    """Raises `OptionError` for an operation that applies to none of their tensors."""
    needs = []
    for operation in operations:
        fitting = (x for x in _SHAPES if any(_stencils(operation, x, k, scope) for k in _KINDS))
        if (shape := next(fitting, None)) is None:
            raise refusal(operation.head, "it takes no operands of one small shape and dtype")
        needs.append(shape)
    shape = max(needs, key=_SHAPES.index)
    for operation in operations:
        if not any(_stencils(operation, shape, kind, scope) for kind in _KINDS):
            other = operations[needs.index(shape)].head
            raise refusal(operation.head, f"it does not apply to the tensors that {other!r} needs")
    for kind in _KINDS:
        own = [x for operation in operations for x in _stencils(operation, shape, kind, scope)]
        if not own:
            continue
        of_flags = (x for op in operations for x in _stencils(op, shape, _KINDS[-1], scope))
        dtype, is_bool = kind[0], kind[0] is DType.bool
        tensors = [(x, TensorType(dtype, shape)) for x in (FLAGS if is_bool else TENSORS)[:3]]
        if not is_bool and any(x.head == "Where" for x in own):
            tensors.append((FLAGS[0], TensorType(DType.bool, shape)))
        stencils = tuple(dict.fromkeys([*own, *of_flags]))
        yield Domain(tuple(tensors), stencils, tuple(literals), None if is_bool else dtype)


def _stencils(
    operation: OperationSignature, shape: tuple[int, ...], kind: Sequence[DType], scope: Scope
) -> list[Stencil]:
    """The first few ways to give it attributes with which it applies to tensors of a shape."""
    names = tuple(TENSORS[: operation.arity])
    own, flags = (TensorType(dtype, shape) for dtype in (kind[0], DType.bool))

    def applies(stencil: Stencil) -> bool:
        for first in (own, flags)[: 1 + (operation.arity > 2)]:
            assembler = Assembler(scope, {**dict.fromkeys(names, own), names[0]: first})
            try:
                assembler.tensor(Call(stencil.head, stencil.attributes, names))
            except ModelError:
                continue
            nodes = assembler.nodes
            is_flat = all(is_pointwise(node.op) for node in nodes)
            return bool(nodes[-1].inputs) and (len(shape) > 1 or is_flat)
        return False

    spellings = operation.spellings(shape, kind)
    stencils = (Stencil(operation.head, x, operation.arity) for x in spellings)
    most = None if any(x.sort is Sort.Function for x in operation.parameters) else _STENCILS
    return [*itertools.islice(filter(applies, stencils), most)]

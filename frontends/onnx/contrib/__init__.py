"""onnxruntime's own operators, which its quantisers, its optimiser and its model builder write."""

from saturant.frontends.onnx.contrib import (
    blocks,
    cached_attention,
    fused,
    images,
    multi_head,
    norms,
    qlinear,
    rotary,
)

_FAMILIES = (blocks, cached_attention, fused, images, multi_head, norms, qlinear, rotary)
_OPERATORS = [operator for family in _FAMILIES for operator in family.OPERATORS]
CONVERTERS = {operator.name: operator.converter for operator in _OPERATORS}
SCHEMAS = {operator.name: operator.schema for operator in _OPERATORS}

"""Signatures for the operators that `onnx` does not know."""

from __future__ import annotations

from typing import NamedTuple

import onnx
from onnx.defs import OpSchema

from saturant.frontends.onnx.call import Converter

INT, INTS = OpSchema.AttrType.INT, OpSchema.AttrType.INTS
FLOAT, FLOATS = OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS
STRING, STRINGS = OpSchema.AttrType.STRING, OpSchema.AttrType.STRINGS

_Option = OpSchema.FormalParameterOption
_OPTIONS = {"?": _Option.Optional, "*": _Option.Variadic}


class ContribOperator(NamedTuple):
    name: str
    """After its domain, unless that is the standard one."""
    schema: OpSchema
    converter: Converter


def _parameter(word: str) -> OpSchema.FormalParameter:
    name, _, type = word.rstrip("?*").partition(":")
    option = _OPTIONS.get(word[-1], _Option.Single)
    return OpSchema.FormalParameter(name, type or "T", param_option=option)


def define(
    name: str,
    signature: str,
    converter: Converter,
    *,
    domain: str = "com.microsoft",
    required: str = "",
    **attributes: float | str | OpSchema.AttrType,
) -> ContribOperator:
    """An operator with a signature such as "A B? -> Y Z:U?", and by default the one output Y.

    A parameter ends in `?` if it is optional, or in `*` if there may be many. Its type variable
    is T unless a colon gives another. An attribute has a default or a type.
    """
    sides = signature.partition("->")[::2]
    inputs, outputs = ([*map(_parameter, side.split() or ["Y"])] for side in sides)
    declared = [
        OpSchema.Attribute(key, value, required=key in required.split())
        if isinstance(value, OpSchema.AttrType)
        else OpSchema.Attribute(key, onnx.helper.make_attribute(key, value))
        for key, value in attributes.items()
    ]
    variables = sorted({parameter.type_str for parameter in (*inputs, *outputs)})
    schema = OpSchema(
        name,
        domain,
        1,
        inputs=inputs,
        outputs=outputs,
        type_constraints=[(variable, ["tensor(float)"], "") for variable in variables],
        attributes=declared,
    )
    return ContribOperator(f"{domain}.{name}" if domain else name, schema, converter)

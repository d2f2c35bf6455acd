"""The converter of each operator."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from saturant.frontends.torch import recurrent_twins
from saturant.frontends.torch.call import Converter
from saturant.frontends.torch.export import TWINS
from saturant.frontends.torch.operators import (
    creation,
    distances,
    elementwise,
    fbgemm,
    gradients,
    indexing,
    networks,
    ordering,
    recurrent,
    reductions,
    resampling,
    segments,
    shapes,
    sparse,
    special,
    updates,
    windows,
)

_ATEN = (
    creation,
    distances,
    elementwise,
    gradients,
    indexing,
    networks,
    ordering,
    recurrent,
    reductions,
    resampling,
    segments,
    shapes,
    special,
    updates,
    windows,
)

#: By namespace and name. A name that ends in an overload is preferred to one without.
CONVERTERS: dict[str, dict[str, Converter]] = {
    "aten": {name: f for module in _ATEN for name, f in module.CONVERTERS.items()},
    "fbgemm": fbgemm.CONVERTERS,
    "prims": gradients.PRIMS,
    TWINS: fbgemm.CONVERTERS,
    recurrent_twins.NAMESPACE: recurrent.CONVERTERS,
    "saturant": sparse.CONVERTERS | gradients.OWN,
}


@cache
def _lookup(qualified: str, overload: str) -> Converter | None:
    namespace, _, name = qualified.partition("::")
    table = CONVERTERS.get(namespace, {})
    if namespace == "aten" and name not in table:
        # An operator in place, and the copying form of a view, mean what the plain one does.
        name = re.sub(r"^__i(\w+)__$", r"__\1__", name)
        name = name if name in table else name.removesuffix("_")
        name = name if name in table else name.removesuffix("_copy")
    return table.get(f"{name}.{overload or 'default'}") or table.get(name)


def converter_for(target: Any) -> Converter | None:
    return _lookup(target._schema.name, target._schema.overload_name)

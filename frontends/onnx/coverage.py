"""The manual's table of operators. `python -m saturant.frontends.onnx.coverage` prints it."""

from __future__ import annotations

import onnx

from saturant.frontends.onnx.bodies import has_body
from saturant.frontends.onnx.loader import CONVERTERS

_IN_REGIONS = frozenset(
    {"GRU", "If", "LSTM", "Loop", "RNN", "Scan", "SequenceMap", "Det", "NonMaxSuppression"}
)


def table() -> str:
    """Every standard operator, and each other that is supported, by how it enters a program."""
    schemas = {
        f"{x.domain}.{x.name}" if x.domain else x.name: x for x in onnx.defs.get_all_schemas()
    }
    expanded = {name for name, schema in schemas.items() if has_body(schema)} - {*CONVERTERS}
    standard = {name for name, schema in schemas.items() if not schema.domain}
    rows = {
        "as core operations": {*CONVERTERS} - _IN_REGIONS,
        "by the standard's function": expanded,
        "as regions": _IN_REGIONS,
        "refused": standard - {*CONVERTERS} - expanded,
    }
    lines = [f"| in opset {onnx.defs.onnx_opset_version()} | operators |", "| --- | --- |"]
    for label, names in rows.items():
        lines.append(f"| {label} | {' '.join(f'`{name}`' for name in sorted(names))} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())

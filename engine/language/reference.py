"""The reference page of the rule language, generated from the definitions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from saturant.engine.language.model import Declaration, Kind, Macro, Sort
from saturant.engine.language.scope import Scope
from saturant.graph import dtypes
from saturant.graph.ops.elementwise import FUNCTIONS

_DTYPES = {
    dtypes.ALL: "any",
    dtypes.NUMBERS: "numbers",
    dtypes.FLOATS: "floats",
    dtypes.INTEGERS: "integers",
    dtypes.BOOLS: "bool",
    frozenset({dtypes.DType.i64}): "i64",
    frozenset({dtypes.DType.u64}): "u64",
}

_INTRODUCTION = """\
# Rule language reference

Every name that a rule can use. `saturant rules --reference` generates this page, and with
`--rules` it adds your own declarations. The [guide](../rules/README.md) gives the syntax."""

_CONSTRUCTORS = """\
Attributes come first, then operands.

A Contraction is written as the subscripts of `np.einsum`, in quotes, with a letter for each axis.
`(Contract "mk,kn->mn" a b)` is a matrix product, and `(Contract "bik,bjk->bij" q k)` is a batch of
products with k transposed. The letters that the result lacks are summed over, and both operands
have them. A `1` stands for an axis of size 1 that the result drops. In a pattern, subscripts match
whichever letters the program chose for the same contraction.

`(Concat axis a b c)` joins three tensors or more, as a balanced tree of joins of two.
`(Concat axis x ...)` and `(Pack x ...)` match and build [lists](../rules/README.md#lists)."""

_SECTIONS = {
    "Tensor constructors": _CONSTRUCTORS,
    "Operations by expansion": "Each stands for its expansion, in patterns and results alike.",
    "Guards": "A guard holds only where it is proven, for every value of the symbolic sizes.",
    "Helpers": (
        "A helper sees only a tensor's type, or where it takes Contents, a constant's elements. "
        "Where it has no value, the rule does not fire."
    ),
    "Lists": "For a rule that matches [a list of any length](../rules/README.md#lists) with `...`.",
    "Kernel constructors": "They exist in the kernel e-graph, for the families fusion and concat.",
    "Facts": "Rules derive these, and other rules read them.",
}


def _section(symbol: Declaration | Macro) -> str:
    if isinstance(symbol, Macro):
        return "Operations by expansion"
    if symbol.kind is Kind.CONSTRUCTOR:
        return "Tensor constructors" if symbol.result is Sort.Tensor else "Kernel constructors"
    if symbol.kind is Kind.HELPER:
        return "Helpers" if symbol.result else "Guards"
    return "Lists" if symbol.kind is Kind.PRIMITIVE else "Facts"


def _row(symbol: Declaration | Macro) -> tuple[str, str, str]:
    if isinstance(symbol, Macro):
        body = " ".join(symbol.body.span.text.split())
        return f"`({' '.join([symbol.name, *symbol.parameters])})`", f"`{body}`", symbol.doc
    words = [
        s.name if name == s.name.lower() else f"{name}:{s.name}" for name, s in symbol.parameters
    ]
    call = f"`({' '.join([symbol.name, *words])}{'...' * symbol.variadic})`"
    return call, symbol.result.name if symbol.result else "", symbol.doc


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    for row in (header, ("---",) * len(header), *rows):
        yield "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |"


def reference_page(scope: Scope) -> str:
    """Markdown for every sort, elementwise function and declaration."""
    lines = [_INTRODUCTION, "", "## Sorts", ""]
    lines += _table(
        ("sort", "stands for"), ((x.name, x.value) for x in Sort if x is not Sort.Parts)
    )
    operands = "Operands have one shape and one dtype. A number stands for a splat of that type."
    lines += ["", "## Elementwise functions", "", operands, ""]
    functions = [
        (f"`({f.name} {' '.join('abc'[: f.arity])})`", _DTYPES[f.dtypes], f.doc)
        for f in FUNCTIONS.values()
    ]
    cast = ('`(Cast "f32" a)`', "any", "integers wrap; floats truncate and saturate, and NaN is 0")
    lines += _table(("form", "dtypes", "meaning"), [*functions, cast])
    order = list(_SECTIONS)
    symbols = sorted(scope.values(), key=lambda symbol: order.index(_section(symbol)))
    for title, group in groupby(symbols, _section):
        lines += ["", f"## {title}", "", _SECTIONS[title], ""]
        lines += _table(("form", "gives", "meaning"), map(_row, group))
    return "\n".join(lines)

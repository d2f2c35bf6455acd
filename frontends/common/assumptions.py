"""What a graph takes for granted because it is usual, and makes the program faster.

Each call checks it. The error says so, which tells the driver to turn to the general program.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from saturant.frontends.common.sparse import blaming
from saturant.graph.builder import Builder
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph

#: An input with up to this many elements is compiled into a variant, if it decides a shape.
MAX_FIXED_ELEMENTS = 64

_CLAUSE = ", where this program assumes that "


def assuming(builder: Builder, claim: str) -> AbstractContextManager[None]:
    """The checks and asserts that are added meanwhile test this claim."""
    return blaming(builder, f"{builder.source}{_CLAUSE}{claim}")


def has_assumptions(graph: Graph) -> bool:
    sources = (name for at in graph.asserts for name in graph.sources[at])
    return any(_CLAUSE in name for name in (*sources, *(check.source for check in graph.checks)))


def breaks_assumption(error: InputError) -> bool:
    return _CLAUSE in str(error)

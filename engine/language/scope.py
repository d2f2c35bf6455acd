"""The names that rules may call.

A user's declaration hides a built-in operation, activation, norm, fact or helper of its name from
users' files. So a release can add such names without breaking a file that had them first.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

import saturant.rules
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.model import Declaration, Macro
from saturant.engine.language.syntax import SourceSpan, Word
from saturant.graph.ops.elementwise import FUNCTIONS

FOLDER = Path(saturant.rules.__file__).parent
_RESERVED = {*FUNCTIONS, *vocab.TABLES, "Cast", "=", "!=", "not", "union", "let", "set", "subsume"}
_RESERVED -= {vocab.SENSITIVE.name, vocab.CONTENTS.name}
_RESERVED -= {*vocab.COMPOSITES, *vocab.DEFINED, "ReduceLogSumExp"}

Scope = Mapping[str, Declaration | Macro]
#: What is declared before any rule file.
BASE_SCOPE: Scope = {**vocab.TABLES, **HELPERS, **vocab.OF_PARTS}


def find(scope: Scope, word: Word) -> Declaration | Macro | None:
    """What a name means in the file where it is written."""
    return built_in(scope, word.text) if is_built_in(word.span.file) else scope.get(word.text)


def built_in(scope: Scope, name: str) -> Declaration | Macro | None:
    """What a name means in the built-in files."""
    return scope.get(_hidden(name), scope.get(name))


def bind(
    scope: dict[str, Declaration | Macro], symbol: Declaration | Macro, at: SourceSpan
) -> None:
    """Add a declaration, whose name is written at `at`."""
    name, earlier = symbol.name, scope.get(symbol.name)
    span = earlier.span if earlier else None
    may_hide = not is_built_in(at.file) and (span is None or is_built_in(span.file))
    if name in _RESERVED or (earlier and not may_hide):
        raise at.error(f"{name!r} is already declared{f', at {span}' if span else ''}")
    if earlier:
        scope[_hidden(name)] = earlier
        symbol = replace(symbol, name=f"your {name}")  # The checker knows built-in ones by name.
    scope[name] = symbol


def _hidden(name: str) -> str:
    return f"built-in {name}"  # No word holds a space.


@cache
def is_built_in(file: str) -> bool:
    return FOLDER in Path(file).parents

"""The helpers that rules call: guards, and functions that compute attributes."""

from saturant.engine.language.helpers import (  # noqa: F401 - Importing one registers it.
    axes,
    blocks,
    contents,
    division,
    encodings,
    functions,
    jagged,
    kernels,
    lists,
    maps,
    masks,
    mixes,
    numbers,
    precision,
    tensors,
    windows,
)
from saturant.engine.language.helpers.registry import HELPERS

__all__ = ["HELPERS"]

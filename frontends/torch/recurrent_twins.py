"""Operators that stand for the recurrent layers during export, which would fix their length."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

NAMESPACE = "saturant_recurrent"
_NAMES = ("gru", "lstm", "rnn_relu", "rnn_tanh")


def _results(x: Any, starts: Any, *rest: Any) -> tuple[Any, ...]:
    starts, is_bidirectional = starts if isinstance(starts, list | tuple) else [starts], rest[-2]
    y = x.new_empty((*x.shape[:2], starts[0].shape[2] * (1 + is_bidirectional)))
    return y, *(start.new_empty(start.shape) for start in starts)


def _call(original: Any, twin: Any, *args: Any, **kwargs: Any) -> Any:
    """A packed sequence, which has two axes, stays PyTorch's. So does dropout in training."""
    is_plain = not kwargs and args[0].ndim == 3 and not all(args[5:7])
    return twin(*args) if is_plain else original(*args, **kwargs)


@cache
def twins() -> tuple[Any, dict[Any, Callable[..., Any]]]:
    """The library, which must be kept, and what to call in place of each of PyTorch's functions."""
    library = torch.library.Library(NAMESPACE, "FRAGMENT")
    found: dict[Any, Callable[..., Any]] = {}
    for name in _NAMES:
        operator = getattr(torch.ops.aten, name).input
        library.define(str(operator._schema).partition("::")[2])
        library.impl(f"{name}.input", operator, "CPU")
        torch.library.register_fake(f"{NAMESPACE}::{name}.input", _results, lib=library)
        original, twin = getattr(torch, name), getattr(getattr(torch.ops, NAMESPACE), name).input
        found[original] = partial(_call, original, twin)
    return library, found

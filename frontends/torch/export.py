"""Exports a module on example arguments, leaving dynamic the axes that vary from batch to batch."""

from __future__ import annotations

import copy
import inspect
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental import _config
from torch.utils import _pytree as pytree

from saturant.frontends.torch import recurrent_twins
from saturant.frontends.torch.shape_env import Branch, watching
from saturant.graph.errors import InputError, ModelError

#: Export cannot trace some fbgemm operators. It records their twins in this namespace instead.
TWINS = "saturant_fbgemm"


class Exported(NamedTuple):
    program: Any
    branches: Sequence[Branch]
    is_watched: bool
    """Whether those are all that its code took, so that its other guards are the operators'."""


def _tensor(x: Any) -> Any:
    """An example of its own: export takes a tensor that is passed twice for one input."""
    if isinstance(x, np.ndarray | np.generic):
        try:
            return torch.from_numpy(np.array(x))
        except (TypeError, ValueError) as error:
            raise InputError(f"an example is no tensor: {error}") from None
    return x.detach().clone() if isinstance(x, torch.Tensor) else x


def is_torchrec_jagged(kind: Any) -> bool:
    """Whether a class is TorchRec's for a column, or for columns by key."""
    return str(kind.__module__).startswith("torchrec.") and hasattr(kind, "offsets_or_none")


def _by_lengths(x: Any) -> Any:
    """TorchRec's columns with lengths alone. Its code would fix the number of offsets."""
    if is_torchrec_jagged(type(x)):
        x = copy.copy(x)
        x._lengths, x._offsets = x.lengths(), None
    return x


def _varying_axes(x: Any, units_vary: bool) -> list[int]:
    """The first axis, and those of ids, masks and sequences. Features and pixels stay fixed."""
    count = x.ndim if not x.is_floating_point() else 2 if x.ndim == 3 else min(x.ndim, 1)
    return [axis for axis in range(count) if x.shape[axis] != 1 or (axis == 0 and units_vary)]


def _chosen_shapes(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], units_vary: bool
) -> Any:
    """Export's `dynamic_shapes`."""
    shapes = torch.export.ShapesCollection()
    for x in pytree.tree_leaves((args, kwargs)):
        if isinstance(x, torch.Tensor):
            shapes[x] = dict.fromkeys(_varying_axes(x, units_vary), torch.export.Dim.AUTO)
    return shapes.dynamic_shapes(module, args, kwargs)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the warnings that PyTorch's tracing gives about its own use of itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", r"The tensor attributes? \S*\._flat_weights")
        yield


@contextmanager
def _unlogged() -> Iterator[None]:
    """PyTorch logs the traceback of an operator that refuses a size, besides raising it."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _jagged_slice(x_values: Any, x_lengths: Any, start: Any, slice_length: int) -> Any:
    count = torch.library.get_ctx().new_dynamic_size()
    return x_values.new_empty(count), x_lengths.new_empty(x_lengths.shape)


def _bucketize_sparse_features(
    lengths: Any, indices: Any, bucketize_pos: bool, my_size: int, weights: Any = None
) -> Any:
    return (
        lengths.new_empty(lengths.numel() * my_size),
        indices.new_empty(indices.shape),
        None if weights is None else weights.new_empty(weights.shape),
        indices.new_empty(indices.shape) if bucketize_pos else None,
    )


_FAKES = {"jagged_slice": _jagged_slice, "bucketize_sparse_features": _bucketize_sparse_features}


@cache
def _twins() -> tuple[Any, dict[Any, Any]]:
    """The library, which must be kept, and the twin of each way to name an operator."""
    library, twins = torch.library.Library(TWINS, "FRAGMENT"), dict[Any, Any]()
    for name, fake in _FAKES.items():
        if (original := getattr(torch.ops.fbgemm, name, None)) is not None:
            library.define(str(original.default._schema).partition("::")[2])
            library.impl(name, original, "CPU")
            torch.library.register_fake(f"{TWINS}::{name}", fake, lib=library)
            twin = getattr(getattr(torch.ops, TWINS), name)
            twins |= {original: twin, original.default: twin}
    return library, twins


class _Swap(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Dynamo traces it for `torch.cond`, so it holds plain pairs."""

    def __init__(self, twins: Mapping[Any, Any]) -> None:
        super().__init__()
        self._pairs = tuple(twins.items())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for original, twin in self._pairs:
            if func is original:
                return twin(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def exportable() -> AbstractContextManager[Any]:
    """A context in which a call of an operator that has a twin goes to that."""
    return _Swap(_twins()[1]) if "fbgemm_gpu" in sys.modules and _twins()[1] else nullcontext()


def export(
    module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, *, oblivious: bool
) -> Exported:
    """Unless `oblivious`, export fixes a size of 0 or 1, and takes the example's side of each
    slice's bound. Some code needs it to.
    """
    setting = _config.patch(backed_size_oblivious=oblivious)
    is_recurrent = any(isinstance(x, torch.nn.RNNBase) for x in module.modules())
    layers = _Swap(recurrent_twins.twins()[1]) if is_recurrent else nullcontext()
    with quietly(), _unlogged(), exportable(), layers, watching() as branches, setting:
        program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    return Exported(program, branches, True)


def export_module(
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any = None,
    *,
    units_vary: bool = True,
) -> Exported:
    """Export a module. Without `dynamic_shapes` they are chosen.

    A first axis whose example has the size 1 is then dynamic only if `units_vary`.
    """
    try:
        bound = inspect.signature(module.forward).bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        raise InputError(f"the examples do not fit the module's forward: {error}") from None
    given = bound.args, bound.kwargs
    if dynamic_shapes is None:
        given = pytree.tree_map(_by_lengths, given, is_leaf=lambda x: is_torchrec_jagged(type(x)))
    args, kwargs = pytree.tree_map(_tensor, given)
    try:
        if dynamic_shapes is None:
            with quietly():
                dynamic_shapes = _chosen_shapes(module, args, kwargs, units_vary)
            with suppress(Exception):
                return export(module, args, kwargs, dynamic_shapes, oblivious=True)
        return export(module, args, kwargs, dynamic_shapes, oblivious=False)
    except Exception as error:  # A module may raise anything.
        reason = "\n".join(str(error).strip().splitlines()[:12])
        raise ModelError(
            f"torch.export could not trace the {type(module).__name__}: "
            f"{type(error).__name__}: {reason}"
        ) from error

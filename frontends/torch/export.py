"""Exports a module on example arguments, leaving dynamic the axes that vary from batch to batch."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental import _config as tracing
from torch.utils import _pytree as pytree

from saturant.frontends.torch.twins import exportable
from saturant.frontends.torch.watching import Branch, watching
from saturant.graph.errors import InputError, ModelError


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


def export(
    module: Any, args: Any, kwargs: Any, dynamic_shapes: Any, *, oblivious: bool
) -> Exported:
    """Unless `oblivious`, export fixes a size of 0 or 1, and takes the example's side of each
    slice's bound. Some code needs it to.
    """
    setting = tracing.patch(backed_size_oblivious=oblivious)
    with quietly(), _unlogged(), exportable(), watching() as branches, setting:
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
    args, kwargs = pytree.tree_map(_tensor, (bound.args, bound.kwargs))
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

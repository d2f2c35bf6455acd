"""Reads each kind of PyTorch source."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.numpy.spec import Spec
from saturant.frontends.torch import dropped_branches, specialisation
from saturant.frontends.torch.export import Exported, export_module
from saturant.frontends.torch.loader import TranslatedProgram, load
from saturant.frontends.torch.pt2.files import opened
from saturant.graph.errors import InputError, OptionError
from saturant.graph.sizes.expr import Symbol, as_atom, evaluate, symbols_of


def _relies_on_unit(exported: Exported, ops: Mapping[str, Callable[..., Any]]) -> bool:
    """Whether the example has a first axis of size 1 that is broadcast or squeezed away."""
    leaves = pytree.tree_leaves(exported.program.example_inputs)
    shapes = [x.shape for x in leaves if isinstance(x, torch.Tensor)]
    if not any(shape[:1] == (1,) for shape in shapes):
        return False
    graph, values = load(exported, {}, ops).graph, dict[str, int]()
    for port, shape in zip(graph.inputs, shapes, strict=True):
        for size, actual in zip(graph.nodes[port.node].type.shape, shape, strict=True):
            atom = as_atom(size)
            if isinstance(atom, Symbol) and values.setdefault(atom.name, actual) != actual:
                return True
    checks = (c for c in graph.checks if symbols_of(c.left, c.right) <= values.keys())
    gaps = ((c.equal, evaluate(c.left - c.right, values)) for c in checks)
    return any(gap > 0 or (is_equation and gap) for is_equation, gap in gaps)


def read(
    source: Any,
    arguments: tuple[tuple[Any, ...], dict[str, Any]] | None,
    pinned: Mapping[str, int],
    ops: Mapping[str, Callable[..., Any]],
    dynamic_shapes: Any = None,
) -> TranslatedProgram:
    """Translate a module, an `ExportedProgram` or the path of a `.pt2` file."""
    if isinstance(source, torch.nn.Module):
        if arguments is None:
            raise InputError("a module needs example arguments: compile(module, (x, y))")
        exported = export_module(source, *arguments, dynamic_shapes)
        if dynamic_shapes is None and _relies_on_unit(exported, ops):
            exported = export_module(source, *arguments, units_vary=False)
        loaded = load(exported, pinned, ops)
        return specialisation.checked(loaded, specialisation.alike(source, exported, loaded, ops))
    if dynamic_shapes is not None:
        raise OptionError("dynamic_shapes is for a module; this program is already exported")
    if isinstance(source, str | os.PathLike):
        with opened(Path(os.fsdecode(source))) as (program, absent):
            loaded = load(dropped_branches.of(program), pinned, ops, absent)
    else:
        loaded = load(dropped_branches.of(source), pinned, ops)
    loaded = specialisation.checked(loaded, [])
    if arguments is None:
        return loaded
    with torch.no_grad():
        arrays = loaded.calling.flatten(*arguments)
    names = (port.name for port in loaded.graph.inputs)
    examples: dict[str, Spec] = dict(zip(names, arrays, strict=True))
    return replace(loaded, examples=examples)

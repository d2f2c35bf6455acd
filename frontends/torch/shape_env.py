"""Notes each branch that a module takes on a size while it is exported.

Export answers from its assumption that sizes are at least 1 or 2 without leaving a guard, and it
notes a condition only for whoever asks first, which may be an operator's rule for its shape.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._export import non_strict_utils
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges
from torch.utils.weak import WeakIdKeyDictionary

from saturant.system.forks import new_lock

TORCH = os.path.join(os.path.dirname(torch.__file__), "")
#: These only pass a question on.
_RELAYS = {
    __file__,
    torch.__file__,
    torch.overrides.__file__,
    torch._tensor.__file__,
    symbolic_shapes.__file__,
    torch.fx.experimental.sym_node.__file__,
    torch.fx.experimental.recording.__file__,
}
#: Export's own code, as opposed to the layers and functions that PyTorch writes in Python.
_TRACERS = tuple(TORCH + part for part in ("_", "export", "fx", "utils"))
_READS = frozenset({"__len__", "nelement", "numel", "size"})
#: Export says no to these, and asks nothing, where a size of 0 or 1 would make them hold.
_DENIALS = frozenset({"is_contiguous", "is_same_size"})
#: These clamp a size at 0, which export leaves out where its assumption makes it idle.
_CLAMPS = frozenset({"diagonal", "diff", "slice", "slice.Tensor", "tensor_split"})
#: Export changes the whole process while it runs, and so does watching it.
_LOCK = new_lock()


class Branch(NamedTuple):
    """A condition on sizes that held when some code asked."""

    source: str
    formula: str
    """In Python, over PyTorch's symbols."""

    @classmethod
    def taken(cls, place: str, condition: Any) -> Branch:
        formula = symbolic_shapes.SymExprPrinter().doprint(condition)
        return cls(f"the branch that the example took at {place}", formula)


def _place(*, through_modes: bool = False) -> str | None:
    """Where the module's code asks. None if it is export that asks, or an operator."""
    # No frame is kept: PyTorch loses track of a new tensor that something else refers to.
    stack = [(x.f_code, line) for x, line in traceback.walk_stack(sys._getframe())]
    if any(code.co_name == "__torch_dispatch__" for code, _ in stack):
        return None
    for code, line in stack:
        path = code.co_filename
        if code.co_name == "__torch_function__":
            if not through_modes:
                return None
        elif path not in _RELAYS:
            return None if path.startswith(_TRACERS) else f"{os.path.basename(path)}:{line}"
    return None


def _condition(question: Any, answer: Any) -> Any:
    if getattr(answer, "is_Number", False):
        return (question >= answer) & (question <= answer)
    return question if answer else ~question


class _Watched(symbolic_shapes.ShapeEnv):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.answers: dict[Any, str] = {}
        """The place that first relied on each condition."""
        self.floors: dict[Any, int] = {}
        """The least value that export assumes of each size."""
        self.empty: list[Any] = []
        """The sizes that are 0 in the example, and of which no question about 0 is seen."""

    def create_symbol(
        self,
        val: Any,
        source: Any,
        dynamic_dim: Any = symbolic_shapes.DimDynamic.DUCK,
        constraint_dim: Any = None,
        positive: bool | None = True,
        do_not_specialize_zero_one: bool = False,
        symbolic_context: Any = None,
    ) -> Any:
        """With its sign in its range. Were it in the symbol, sympy would erase `size == 0`."""
        is_empty = bool(positive) and val == 0  # No range may leave out the example.
        settings = (positive if is_empty else None), do_not_specialize_zero_one, symbolic_context
        size = super().create_symbol(val, source, dynamic_dim, constraint_dim, *settings)
        if positive and size.is_Symbol:
            self.floors[size] = 1 if do_not_specialize_zero_one else 2
            if is_empty:
                self.empty.append(size)
            else:
                self._update_var_to_range(size, ValueRanges(self.floors[size], int_oo))
        return size

    def evaluate_expr(self, question: Any, *rest: Any, **keywords: Any) -> Any:
        answer = super().evaluate_expr(question, *rest, **keywords)
        symbols, known = question.free_symbols, self.backed_var_to_val
        if symbols <= known.keys():
            if symbols and (place := _place()):
                self.answers.setdefault(_condition(question, answer), place)
        elif self._maybe_evaluate_static(question, axioms=()) is not None:
            self.rely_on(symbols, _place())
        return answer

    def rely_on(self, symbols: set[Any], place: str | None, least: int = 0) -> None:
        """Note that the module was told something which holds if these sizes are as assumed."""
        for size in sorted(symbols & self.floors.keys(), key=str) if place else ():
            self.answers.setdefault(size >= max(self.floors[size], least), str(place))


def _symbols(*sizes: Any) -> set[Any]:
    return {x for n in sizes if isinstance(n, torch.SymInt) for x in n.node.expr.free_symbols}


def _is_bounded(index: Any) -> bool:
    return isinstance(index, slice) and not (index.start is None and index.stop is None)


class _Slices(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Export gives `x[:1]` the size 1, so a branch on that asks nothing. This notes who reads."""

    def __init__(self, environments: list[_Watched]) -> None:
        super().__init__()
        self._environments = environments
        self._relies = WeakIdKeyDictionary()
        """For a tensor, the sizes whose assumption its shape may rest on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not torch.compiler.is_dynamo_compiling():
            self._note(func, (args, kwargs), result)
        return result

    def _note(self, func: Any, given: Any, result: Any) -> None:
        name, leaves = getattr(func, "__name__", ""), pytree.tree_leaves(given)
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        relies = set().union(*(self._relies.get(x, ()) for x in tensors))
        if name in _DENIALS and result is False:
            sizes = _symbols(*(size for x in tensors for size in x.shape))
            for environment in self._environments:
                environment.rely_on(sizes, _place(through_modes=True), least=2)
        if name in _READS or isinstance(result, torch.Size):
            for environment in self._environments if relies else ():
                environment.rely_on(relies, _place(through_modes=True))
            return
        is_slice = name == "__getitem__" and any(map(_is_bounded, leaves))
        for x in pytree.tree_leaves(result):
            if not isinstance(x, torch.Tensor):
                continue
            if is_slice or name in _CLAMPS:
                kept = {str(size) for size in x.shape}
                relies |= _symbols(*(size for size in tensors[0].shape if str(size) not in kept))
            if relies:
                self._relies[x] = relies


@contextmanager
def watching() -> Iterator[list[Branch]]:
    """A context for one export. The list is filled when it ends."""
    environments, branches = list[_Watched](), list[Branch]()

    def make(**settings: Any) -> _Watched:
        environments.append(_Watched(**settings))
        return environments[-1]

    with _LOCK, mock.patch.object(non_strict_utils, "ShapeEnv", make), _Slices(environments):
        yield branches
    for environment in environments:
        answers = environment.answers.items()
        branches += (Branch.taken(place, environment.replace(held)) for held, place in answers)
        for size in filter(lambda x: x.free_symbols, map(environment.replace, environment.empty)):
            formula = f"{symbolic_shapes.SymExprPrinter().doprint(size)} > 0"
            branches.append(Branch("a branch on the size of an empty example", formula))

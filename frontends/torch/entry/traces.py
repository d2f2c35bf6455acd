"""Names a graph that Dynamo captured by all that its trace to ATen depends on.

The compile cache keeps the translation under that name, so a new process need not trace again.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from types import BuiltinFunctionType, EllipsisType, NoneType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SymExprPrinter

from saturant.frontends.torch.entry.epilogue import storages
from saturant.frontends.torch.entry.growing import new_caches

_FOLDER = os.path.dirname(torch.__file__) + os.sep
#: The modules whose functions do the same in every process.
_NATIVE = ("torch", "_operator", "math", "builtins")
_IN_PYTHON = ("torch", "torch.functional", "torch.nn.functional", "torch._tensor")
_LITERALS = (
    *(NoneType, EllipsisType, bool, int, float, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)


class _Unnamed(Exception):
    """Part of a graph may mean something else in another process."""


def _function_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        is_fixed = str(target).startswith("aten.")
    elif isinstance(target, BuiltinFunctionType):
        is_fixed = (target.__module__ or "").partition(".")[0] in _NATIVE
    else:
        file = getattr(getattr(target, "__code__", None), "co_filename", "")
        is_fixed = file.startswith(_FOLDER) and target.__module__ in _IN_PYTHON
    if not is_fixed:
        raise _Unnamed
    return f"{target.__module__}.{target.__name__}"


def _operand(x: Any) -> str:
    if isinstance(x, torch.fx.Node):
        return f"%{x.name}"
    if isinstance(x, slice):
        return f"slice{_operand((x.start, x.stop, x.step))}"
    if isinstance(x, tuple | list):
        return f"{type(x).__name__}({','.join(map(_operand, x))})"
    if type(x) not in _LITERALS:
        raise _Unnamed
    return repr(x)


def _argument(traced: Any, example: Any) -> str:
    if isinstance(traced, torch.SymInt):
        return str(traced)
    if not isinstance(traced, torch.Tensor):
        raise _Unnamed
    place = tuple(traced.shape), traced.stride(), traced.storage_offset()
    marks = example.requires_grad, example.is_inference(), torch._C._dispatch_keys(example)
    return str((type(example).__name__, example.dtype, example.device, place, marks))


def _settings() -> str:
    """The state by which PyTorch picks among ways to spell an operator."""
    attention = torch._C._get_flash_sdp_enabled(), torch._C._get_math_sdp_enabled()
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
    ways = torch.are_deterministic_algorithms_enabled(), torch._C._get_mkldnn_enabled()
    build = torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability()
    narrow = torch._C._get_math_sdp_allow_fp16_bf16_reduction()
    return str((attention, modes, ways, build, narrow, torch.get_num_threads() > 1))


class Handover:
    """A graph that Dynamo has just handed over, with plain arguments."""

    def __init__(self, module: Any, examples: Sequence[Any]) -> None:
        self._module, self._examples = module, examples
        context = torch._guards.TracingContext.try_get()
        self._sizes: Any = context and context.fake_mode and context.fake_mode.shape_env
        self._known = len(self._sizes.guards) if self._sizes else 0

    def name(self) -> tuple[object, ...] | None:
        """None if the graph has a part that only this process can explain."""
        sizes = self._sizes
        # Only the sizes of arguments are named by an s. Other symbols come from data or floats.
        if not sizes or any(not x.name.startswith("s") for x in sizes.var_to_range):
            return None
        try:
            nodes = tuple(self._lines())
        except _Unnamed:
            return None
        facts = sizes.var_to_range.items(), sizes.replacements.items(), self._guards(0)
        known = [sorted(map(str, x)) for x in facts]
        return nodes, storages(self._examples), known, new_caches(self._module), _settings()

    def _lines(self) -> list[str]:
        lines, examples = [], iter(self._examples)
        for node in self._module.graph.nodes:
            if node.op == "placeholder":
                what = _argument(node.meta.get("example_value"), next(examples))
            elif node.op in ("call_function", "call_method", "output"):
                what = _function_name(node.target) if node.op == "call_function" else node.target
            else:
                raise _Unnamed
            lines.append(f"{node.name} {what} {_operand((node.args, *node.kwargs.items()))}")
        return lines

    def _guards(self, first: int) -> tuple[str, ...]:
        return tuple(SymExprPrinter().doprint(x.expr) for x in self._sizes.guards[first:])

    def assumptions(self) -> tuple[str, ...]:
        """What the trace has assumed of the sizes since."""
        return self._guards(self._known)

    def assume(self, assumptions: Sequence[str]) -> bool:
        """Whether an earlier trace's assumptions hold now. PyTorch then guards them."""
        if not all(map(self._sizes.evaluate_symexpr, assumptions)):
            return False
        return all(map(self._sizes.deserialize_symexpr, assumptions))

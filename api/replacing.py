"""`saturant.replace_onnxruntime`, which makes an unmodified client of onnxruntime use saturant."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from saturant import inference
from saturant.driver.options import options_from
from saturant.io_binding import IOBinding


def replace_onnxruntime(**options: Any) -> ExitStack:
    """From now on, onnxruntime's `InferenceSession` and `IOBinding` are saturant's.

    That holds too in the modules that have imported them already. The options are `compile`'s.
    The result undoes it, by its `close` or at the end of a `with` block.
    """
    import onnxruntime

    options_from("replace_onnxruntime", options)

    class ReplacedSession(inference.InferenceSession):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **options | kwargs)

    undo = ExitStack()
    for name, ours in (("InferenceSession", ReplacedSession), ("IOBinding", IOBinding)):
        theirs = getattr(onnxruntime, name)
        _rebind(name, theirs, ours)
        undo.callback(_rebind, name, ours, theirs)
    return undo


def _rebind(name: str, old: type, new: type) -> None:
    """Both packages keep their own classes inside."""
    for place, module in list(sys.modules.items()):
        is_inside = place.startswith(("onnxruntime.", "saturant"))
        if isinstance(module, ModuleType) and not is_inside and vars(module).get(name) is old:
            setattr(module, name, new)

"""A tensor compiler whose optimiser is a folder of rules.

Each public name is imported when it is first used, so `import saturant` loads no compiler stage.
"""

import concurrent.futures.thread  # noqa: F401
import importlib
import os
from typing import TYPE_CHECKING


def _at_fork(step: str) -> None:
    getattr(importlib.import_module("saturant.system.forks"), step)()


# Hooks run last to first. So this one waits for other threads before `concurrent.futures` and
# `logging`, imported above, take the locks that those threads may need.
os.register_at_fork(
    before=lambda: _at_fork("prepare"),
    after_in_parent=lambda: _at_fork("resume"),
    after_in_child=lambda: _at_fork("resume_in_child"),
)

_HOMES = {
    "AllocationError": "graph.errors",
    "Budget": "graph.budget",
    "BudgetWarning": "graph.errors",
    "Discovery": "tools.discover.discovery",
    "Error": "graph.errors",
    "InferenceSession": "inference",
    "InputError": "graph.errors",
    "Jagged": "frontends.numpy",
    "ModelError": "graph.errors",
    "OptionError": "graph.errors",
    "Plan": "space",
    "PlanReport": "runtime.reports.report",
    "Profile": "runtime.reports.profile",
    "Program": "program",
    "RuleError": "graph.errors",
    "Session": "sessions",
    "SessionOptions": "session_options",
    "Space": "space",
    "Spec": "frontends.numpy",
    "TensorInfo": "runtime.calling",
    "VerifyReport": "tools.verify.report",
    "compare": "space",
    "compile": "compiler",
    "cond": "frontends.numpy",
    "discover": "tools.discover.discovery",
    "encoding": "driver.formats",
    "jit": "decorator",
    "load": "program",
    "load_plan": "space",
    "optimize": "optimizer",
    "plan_memory": "lowering.memory.pools",
    "replace_onnxruntime": "replacing",
    "saturate": "space",
    "verify": "tools.verify.verifier",
    "while_loop": "frontends.numpy",
}

if TYPE_CHECKING:
    from saturant import jagged as jagged
    from saturant.compiler import compile as compile
    from saturant.decorator import jit as jit
    from saturant.driver.formats import encoding as encoding
    from saturant.frontends.numpy import Jagged as Jagged
    from saturant.frontends.numpy import Spec as Spec
    from saturant.frontends.numpy import cond as cond
    from saturant.frontends.numpy import while_loop as while_loop
    from saturant.graph.budget import Budget as Budget
    from saturant.graph.errors import AllocationError as AllocationError
    from saturant.graph.errors import BudgetWarning as BudgetWarning
    from saturant.graph.errors import Error as Error
    from saturant.graph.errors import InputError as InputError
    from saturant.graph.errors import ModelError as ModelError
    from saturant.graph.errors import OptionError as OptionError
    from saturant.graph.errors import RuleError as RuleError
    from saturant.inference import InferenceSession as InferenceSession
    from saturant.lowering.memory.pools import plan_memory as plan_memory
    from saturant.optimizer import optimize as optimize
    from saturant.program import Program as Program
    from saturant.program import load as load
    from saturant.replacing import replace_onnxruntime as replace_onnxruntime
    from saturant.runtime.calling import TensorInfo as TensorInfo
    from saturant.runtime.reports.profile import Profile as Profile
    from saturant.runtime.reports.report import PlanReport as PlanReport
    from saturant.session_options import SessionOptions as SessionOptions
    from saturant.sessions import Session as Session
    from saturant.space import Plan as Plan
    from saturant.space import Space as Space
    from saturant.space import compare as compare
    from saturant.space import load_plan as load_plan
    from saturant.space import saturate as saturate
    from saturant.system.version import __version__ as __version__
    from saturant.tools.discover.discovery import Discovery as Discovery
    from saturant.tools.discover.discovery import discover as discover
    from saturant.tools.verify.report import VerifyReport as VerifyReport
    from saturant.tools.verify.verifier import verify as verify
else:
    __all__ = list(_HOMES)
    _HOMES["__version__"] = "system.version"

    def __getattr__(name):
        if name in ("jagged", "testing"):
            return importlib.import_module(f"saturant.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'saturant' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"saturant.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_HOMES})

"""Property tests for programs and rules, for use in a test suite of your own.

Each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

_HOMES = {"assert_equivalent": "verify.equivalence", "check_rules": "check.suite"}

if TYPE_CHECKING:
    from saturant.testing import strategies as strategies
    from saturant.tools.check.suite import check_rules as check_rules
    from saturant.tools.verify.equivalence import assert_equivalent as assert_equivalent
else:
    __all__ = [*_HOMES, "strategies"]

    def __getattr__(name):
        if name == "strategies":
            return importlib.import_module(f"{__name__}.strategies")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"saturant.tools.{_HOMES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})

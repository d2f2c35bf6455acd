import math

import pytest

from saturant.system import version


@pytest.fixture(autouse=True)
def _settled_source(monkeypatch):
    """Editing the checkout while the tests run must not stop them from filling the cache."""
    monkeypatch.setattr(version, "_imported_at", math.inf)

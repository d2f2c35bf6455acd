from dataclasses import replace

import pytest

from saturant.engine.costs import kernel as kernel_costs
from saturant.engine.costs.streams import along_axis


@pytest.fixture
def force(monkeypatch):
    """Makes every other way to go along a long axis dear."""

    def only(form):
        def priced(node, role, *rest):
            node = along_axis(node, role, *rest)
            return node if role.axis.form is form else replace(node, launches=10**6)

        monkeypatch.setattr(kernel_costs, "along_axis", priced)

    return only

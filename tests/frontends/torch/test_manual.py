"""The manual's page on PyTorch lists every operator, and its examples run."""

import re
from pathlib import Path

import pytest

from tests.frontends.torch.checking import needed

PAGE = (Path(__file__).parents[3] / "docs" / "pytorch.md").read_text()


def test_every_public_operator_is_listed():
    tables = needed("saturant.frontends.torch.operators.table").CONVERTERS.values()
    public = {name.partition(".")[0] for table in tables for name in table if name[0] != "_"}
    assert public <= set(re.findall(r"`(\w+)[`(]", PAGE))


@pytest.mark.slow
def test_the_examples_run(capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": "__main__"})
    assert "tensor([2, 1, 3, 0, 3])" in capsys.readouterr().out

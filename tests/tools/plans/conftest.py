import onnx
import pytest

import saturant as st
from saturant.cli.app import execute
from tests.tools.plans import programs


@pytest.fixture(scope="session")
def space():
    return st.saturate(programs.shared(), threads=2)


@pytest.fixture
def saturant(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder that holds shared.onnx and products.onnx."""
    monkeypatch.chdir(tmp_path)
    onnx.save(programs.shared(), "shared.onnx")
    onnx.save(programs.products(), "products.onnx")

    def invoke(*arguments, status=0):
        actual = execute(arguments)
        output = capsys.readouterr()
        assert actual == status, output.err
        return output

    return invoke

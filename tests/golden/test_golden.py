"""Small versions of the published models give right answers from known plans."""

import onnx
import pytest

import saturant as st
from benchmarks.workloads.workload import relative_error
from saturant.tools.bench.peers import open_onnxruntime
from tests.golden.architectures import ARCHITECTURES
from tests.golden.text import compare


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_answers(name, tmp_path):
    (model, feeds), path = ARCHITECTURES[name](), tmp_path / "model.onnx"
    onnx.save(model, path)
    expected = open_onnxruntime(path, threads=1, optimise=False)(feeds)
    for target in ("reference", "cpu"):
        program = st.compile(model, feeds, target=target, cache=False)
        assert relative_error(program.run(None, feeds), expected) < 1e-5


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_plan(name):
    _, diff = compare(name)
    if diff:
        pytest.fail(f"{diff}\n\nif the change is meant, run `python -m tests.golden`", False)

"""The manual's table of operators is current, and true."""

from pathlib import Path

import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.frontends.onnx.coverage import table
from saturant.graph.ops.lists import Host
from tests.frontends.onnx.conformance import cases


def test_the_manual_has_the_table():
    manual = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    if "| in opset" in manual and table().splitlines()[0] not in manual:
        pytest.skip("the table is for another release of onnx")
    assert table() in manual, "run `python -m saturant.frontends.onnx.coverage`"


def test_no_operator_runs_in_numpy():
    single = (case for case in reversed(cases()) if len(case.model.graph.node) == 1)
    found = set()
    for name, case in {case.model.graph.node[0].op_type: case for case in single}.items():
        try:
            nodes = load(case.model).nodes
        except st.ModelError:
            continue
        if any(isinstance(x.op, Host) and x.op.task.device == "numpy" for x in nodes):
            found.add(name)
    assert not found

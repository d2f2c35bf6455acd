"""E-graphs, plans and models as files."""

import json
from pathlib import Path

import onnx
import pytest
from egglog import bindings

from benchmarks.extraction import best_known, checked_cost
from saturant.driver.devices import load_profile, profile_document

GYM = Path(__file__).parents[4] / "shared" / "extraction-gym"


def node(eclass, cost, *children):
    return {"op": "f", "eclass": eclass, "cost": cost, "children": list(children)}


@pytest.mark.parametrize("stage", ["logical", "kernel"])
def test_a_written_e_graph_can_be_extracted_from(saturant, stage):
    flags = "--egraph", "out.json", "--stage", stage, "--json"
    plan = json.loads(saturant("plan", "products.onnx", *flags).out)
    found = json.loads(saturant("extract", "out.json", "--json").out)
    cost = checked_cost(json.loads(Path("out.json").read_text()), found["choices"])
    assert found["lower_bound"] <= found["cost"] == pytest.approx(cost)
    assert stage == "logical" or cost == pytest.approx(plan["cost"]["value"])


def test_sharing_and_cycles_in_a_file_as_windows_saves_it(saturant):
    nodes = {
        "a0": node("a", 7),
        "a1": node("a", 1, "c0"),
        "b0": node("b", 7),
        "b1": node("b", 1, "c0", "c0"),
        "c0": node("c", 9),
        "c1": node("c", 0, "a0", "b0"),
    }
    text = json.dumps({"nodes": nodes, "root_eclasses": ["a", "b"]}, indent=1)
    Path("in.json").write_text(text, "utf-8-sig", newline="\r\n")
    found = json.loads(saturant("extract", "in.json", "--extractor", "ilp", "--json").out)
    assert (found["cost"], found["lower_bound"]) == (11, 11)
    assert found["choices"] == {"a": "a1", "b": "b1", "c": "c0"}


def test_a_file_from_egglog_has_its_lets_for_roots(saturant):
    egraph = bindings.EGraph()
    program = """
        (datatype Term (Leaf :cost 3) (Dear :cost 9) (Pair Term Term))
        (let $pair (Pair (Dear) (Dear)))
        (let $leaf (Leaf))
        (let $same (Dear))
        (union (Dear) (Leaf))
    """
    egraph.run_program(*egraph.parse_program(program))
    Path("in.json").write_text(egraph.serialize([]).to_json())
    for flags, cost in ([], 4), (["--root", "leaf"], 3), (["--root", "$same"], 3):
        assert json.loads(saturant("extract", "in.json", "--json", *flags).out)["cost"] == cost
    assert "'gone'" in saturant("extract", "in.json", "--root", "gone", status=2).err


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([], "no object called 'nodes'"),
        ({"n": node("a", -1)}, "the node 'n' costs -1"),
        ({"n": node("a", float("nan"))}, "the node 'n' costs nan"),
        ({"n": node("a", 1, "gone")}, "'gone', which is not defined"),
        ({"n": node("b", 1)}, "'root_eclasses' hold 'a'"),
        ({"n": node("a", 1, "n")}, "the root 'a' cannot be built"),
    ],
)
def test_a_bad_file_is_refused(saturant, nodes, message):
    Path("in.json").write_text(json.dumps({"nodes": nodes, "root_eclasses": ["a"]}))
    assert message in saturant("extract", "in.json", status=2).err


@pytest.mark.slow
@pytest.mark.skipif(not GYM.exists(), reason="the extraction-gym files are not here")
@pytest.mark.parametrize(("name", "known"), best_known(GYM).items())
def test_extraction_gym(saturant, name, known):
    path = GYM / f"{name}.json"
    found = json.loads(saturant("extract", str(path), "--json", "--max-seconds", "60").out)
    assert found["cost"] == pytest.approx(
        checked_cost(json.loads(path.read_text()), found["choices"])
    )
    assert found["lower_bound"] <= found["cost"] <= 1.01 * known


def test_a_saved_plan_runs(saturant):
    saturant("plan", "shared.onnx", "--cost", "memory", "--save", "plan.json")
    assert (
        saturant("run", "plan.json").out == saturant("run", "shared.onnx", "--cost", "memory").out
    )
    assert json.loads(saturant("plan", "plan.json", "--json").out)["summary"]["pool_bytes"] == 0


def test_optimize_writes_a_model_and_never_over_its_input(saturant):
    assert "factor-left-matrix" in saturant("optimize", "products.onnx", "-o", "out.onnx").err
    kinds = [node.op_type for node in onnx.load("out.onnx").graph.node]
    assert kinds == ["Add", "MatMul", "Tanh", "MatMul"]
    saturant("optimize", "products.onnx", "-o", "products.onnx", status=2)


@pytest.mark.parametrize(
    ("name", "encoding"), [("PLAN.JSON", "utf-8"), ("mine.plan", "utf-8-sig"), ("plan", "utf-16")]
)
def test_a_saved_plan_is_known_by_its_contents(saturant, name, encoding):
    expected = saturant("plan", "shared.onnx", "--save", name, "--json").out
    text = json.dumps(json.loads(Path(name).read_text()), indent=2)
    Path(name).write_text(text, encoding, newline="\r\n")
    assert saturant("plan", name, "--json").out == expected
    assert "no e-graph" in saturant("optimize", name, "-o", "out.onnx", status=2).err


def test_a_document_in_a_code_page_is_refused_with_the_remedy(saturant):
    Path("plan.json").write_text('{"name": "größer"}', "cp1252")
    message = saturant("plan", "plan.json", status=2).err
    assert "0xf6 in position 12" in message and "save it as UTF-8" in message


def test_no_output_replaces_a_cost_or_another_output(saturant):
    profile = json.dumps(profile_document(load_profile("a100")))
    files = {"device.json": profile, "mine.py": "def cost(node): return node.flops"}
    for name, text in files.items():
        Path(name).write_text(text)
    for name, text in files.items():
        flags = "--cost", "device.json + mine.py:cost", "--save", name
        assert "would overwrite" in saturant("plan", "shared.onnx", *flags, status=2).err
        assert Path(name).read_text() == text
    flags = "--save", "out.json", "--egraph", "./out.json"
    assert "two outputs" in saturant("plan", "shared.onnx", *flags, status=2).err


@pytest.mark.parametrize("saving", [("plan", "--save"), ("compile", "-o")])
def test_bench_checks_a_saved_plan_or_program_against_the_reference(saturant, saving):
    saturant(saving[0], "products.onnx", saving[1], "saved")
    found = json.loads(saturant("bench", "saved", "--rounds", "1", "--json").out)
    assert (found["oracle"], found["absent"]) == ("the reference", {})
    assert found["runtimes"]["saturant"]["error"] < 1e-3

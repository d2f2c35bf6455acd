"""`compare` and `plan --why`."""

import json
from pathlib import Path

import onnx.parser
import pytest

import saturant as st
from tests.tools.plans import programs
from tests.tools.plans.programs import BUFFER


def test_compare_prices_each_plan_by_every_model(saturant):
    found = json.loads(saturant("compare", "shared.onnx", "--run", "--json").out)
    plans = {plan["name"]: plan for plan in found["plans"]}
    assert list(plans) == ["roofline", "memory", "flops"]
    for name, plan in plans.items():
        assert set(plan["costs"]) == {*plans, "launches"}
        assert plan["costs"][name] == min(other["costs"][name] for other in plans.values())
        assert (
            plan["costs"]["memory"]
            == plan["summary"]["pool_bytes"] + plan["summary"]["scratch_bytes"]
        )
        assert plan["measured_seconds"] > 0
    (dear,) = (x["outcomes"] for x in found["decisions"] if "dear" in x["sources"])
    assert dear[0] == "512x256 Sin Exp" != dear[1] and dear[2] == "512x256 Abs Sin Exp"


def test_the_table_marks_the_least_of_each_row(space):
    text = str(st.compare([space.extract(cost) for cost in ("flops", "memory")]))
    assert ["cost", "by", "memory", "1", "MiB", "*", "0", "B"] in map(str.split, text.splitlines())
    assert "decisions that differ" in text
    assert "the same kernels" in str(st.compare({"a": space.extract(), "b": space.extract()}))
    with pytest.raises(st.OptionError, match="one or more plans"):
        st.compare([])


def test_compare_shows_the_plan_without_a_rule_file(saturant):
    Path("mine.egg").write_text('(rewrite (Exp (Sin a)) (Abs a) :name "cheat")')
    flags = "--rules", "mine.egg", "--no-check-rules", "--json"
    found = json.loads(saturant("compare", "shared.onnx", *flags).out)
    mine, plain = found["plans"]
    assert plain["name"] == "roofline without mine.egg"
    assert mine["costs"]["flops"] < plain["costs"]["flops"]
    assert found["rules"]["cheat"] == [True, False]


def test_compare_shows_the_front(saturant):
    options = "--pareto", "--cost", "flops", "--without", "chains"
    lines = saturant("compare", "shared.onnx", *options).out.splitlines()
    assert [line.count("#") for line in lines[1:]] == [30, 15, 0]
    both = ("--cost", "flops", "--cost", "a100")
    assert "once" in saturant("compare", "shared.onnx", "--pareto", *both, status=2).err


def test_a_cost_may_come_from_a_file(saturant):
    Path("mine.py").write_text("def stores(node): return node.launches\ndef bad(node): return -1")
    assert json.loads(saturant("plan", "shared.onnx", "--cost", "mine.py:stores", "--json").out)[
        "cost"
    ]["value"] == pytest.approx(2)
    assert "logical node" in saturant("plan", "shared.onnx", "--cost", "mine.py:bad", status=2).err


def test_why_prices_other_formulas_and_names_their_rules():
    plan = st.saturate(programs.products()).extract()
    formulas = {x.text: x for x in plan.why("s").options if x.stage == "logical"}
    factored, written = formulas["MatMul(a, Add(b, c))"], formulas["Add(p, q)"]
    assert (factored.chosen, factored.extra) == (True, 0)
    assert factored.rules == ("factor-left-matrix",)
    assert not written.chosen and written.extra > 0 and written.rules == ()
    assert "does without this value" in str(plan.why("p")) and plan.why("p").derivation is None


def test_why_finds_the_result_of_an_operation_that_has_a_definition():
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) {
        p = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)
        y = Exp(p)
    }""")
    derivation = st.saturate(model).extract().why("p").derivation
    assert derivation.source.endswith("Pool(x)") and derivation.steps[0].before == derivation.source


def test_why_gives_a_derivation_as_text_and_as_data(saturant):
    found = json.loads(saturant("plan", "products.onnx", "--why", "s", "--json").out)["why"]
    derivation = found["derivation"]
    assert (derivation["source"], derivation["chosen"]) == ("Add(p, q)", "Contract(a, Add(b, c))")
    assert derivation["steps"][0] == {
        "rule": "factor-left-matrix",
        "promise": "rounding",
        "before": "Add(MatMul(a, b), MatMul(a, c))",
        "after": "MatMul(a, Add(b, c))",
        "kind": "rewrite",
    }
    fusion = [step["rule"] for step in found["fusion"]]
    assert fusion.index("fuse-epilogue") < fusion.index("inline-within-reach")
    assert "1  factor-left-matrix (rounding)" in saturant("plan", "products.onnx", "--why", "s").out


def test_why_prices_other_fusions_as_the_plans_that_take_them(space):
    plan = space.extract()
    stored, recomputed = (x for x in plan.why("dear").options if x.stage == "kernel")
    assert (stored.chosen, stored.pool_bytes, recomputed.pool_bytes) == (True, BUFFER, 0)
    assert "computed in 2 kernels" in recomputed.text
    other = space.extract("memory").cost_under("roofline")
    assert recomputed.extra == pytest.approx(other - plan.cost.value)
    assert plan.why("b0").options == plan.why("k0").options == plan.why("dear").options


def test_why_on_the_command_line(saturant):
    assert "ways to fuse it" in saturant("plan", "shared.onnx", "--why", "cheap").out
    assert "'cheap'" in saturant("plan", "shared.onnx", "--why", "chaep", status=2).err


def test_why_takes_the_name_of_a_tensor_whose_operation_has_another():
    model = programs.products()
    model.graph.node[2].name = "/block/Add"
    plan = st.saturate(model).extract()
    assert plan.why("s").options == plan.why("/block/Add").options
    assert "MatMul(a, Add(b, c))" in str(plan.why("s"))


def test_why_does_not_hide_the_pools(saturant):
    text = saturant("plan", "shared.onnx", "--why", "dear", "--pools").out
    assert "ways to fuse it" in text and "pool cpu: 512 KiB" in text


def test_costs_that_share_a_name_each_have_a_row_and_a_column(space):
    plans = [space.extract(lambda node: node.launches), space.extract(lambda node: node.flops)]
    first, second = st.compare(plans).entries
    assert (first.name, second.name) == ("<lambda>", "<lambda> #2")
    assert (first.costs["<lambda>"], second.costs["<lambda> #2"]) == (2, plans[1].summary.flops)


def test_a_cost_file_may_import_its_neighbours_and_return_what_numpy_does(saturant):
    Path("costs").mkdir()
    Path("costs/price_list.py").write_text("LAUNCH = 7")
    Path("costs/mine.py").write_text(
        "import numpy, price_list\n"
        "def cost(node): return numpy.where(node.launches, price_list.LAUNCH, 0)"
    )
    found = saturant("plan", "shared.onnx", "--cost", "costs/mine.py:cost", "--json")
    assert json.loads(found.out)["cost"]["value"] == 14

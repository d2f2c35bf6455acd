"""One saturation, and plans for any cost, budget or target."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import saturant as st
from saturant.driver.measure import stopwatch
from saturant.engine.egraph import saturation
from saturant.engine.language.rulebook import LOGICAL
from saturant.graph.budget import Budget
from saturant.tools.generate.strategies import programs as generated
from tests.api.models import normal, parse
from tests.frontends.onnx import regions
from tests.golden.architectures import ARCHITECTURES
from tests.tools.plans import programs
from tests.tools.plans.programs import BUFFER, assert_computes_shared


def forbid(monkeypatch, stages):
    real = saturation.saturate

    def saturate(nodes, outputs, book, stage, *rest, **named):
        assert stages is not None and stage not in stages
        return real(nodes, outputs, book, stage, *rest, **named)

    monkeypatch.setattr(saturation, "saturate", saturate)


def test_extractions_rewrite_nothing_and_leave_each_other_alone(space, monkeypatch):
    forbid(monkeypatch, [LOGICAL])
    first = space.extract().to_dict()
    for options in ({"cost": "h100"}, {"extractor": "greedy"}, {"target": "cpu:neon"}):
        plan = space.extract(**options)
        reported = {
            "cost": plan.cost.model,
            "extractor": plan.cost.extractor,
            "target": plan.target,
        }
        assert options.items() <= reported.items()
        assert 0 < plan.cost.lower_bound <= plan.cost.value
    assert space.extract().to_dict() == first


@pytest.mark.parametrize(
    ("cost", "pool"), [("roofline", BUFFER), ("memory", 0), ("launches", 0), ("flops", 2 * BUFFER)]
)
def test_each_model_gets_its_own_plan(space, cost, pool):
    plan = space.extract(cost)
    assert (plan.summary.pool_bytes, plan.cost.gap) == (pool, 0)
    assert_computes_shared(plan.compile())


def test_counts_are_exact_and_their_ties_go_to_the_faster_plan():
    space = st.saturate(lambda x: np.tanh(x * 2 + x.T).sum(0), (normal(64, 64),))
    flops, launches = space.extract("flops"), space.extract("launches")
    assert (flops.cost.value, launches.cost.value) == (flops.summary.flops, 1)
    assert flops.summary.kernels == 1


def test_a_copy_is_dropped_however_small_it_is_beside_the_count():
    def moving(x):
        both = np.concatenate([x.T, x[::-1]], 1)
        dear = np.exp(np.sin(both))
        return (both * dear).sum(0), (both + dear).max(1), both[:, ::2] @ x

    space = st.saturate(moving, (st.Spec("float32", (4096, 4096)),), threads=2)
    plain, weighted = space.extract("flops"), space.extract("flops + 1e9*roofline")
    assert plain.summary.flops <= weighted.summary.flops
    assert plain.summary.kernels == weighted.summary.kernels


@pytest.fixture(scope="module")
def unchained():
    return st.saturate(programs.shared(), threads=2, without="chains")


def test_a_weighted_sum_moves_between_its_models(space):
    assert space.extract("roofline + 1e-15*memory").summary.pool_bytes == BUFFER
    assert space.extract({"roofline": 1, "memory": 1}).summary.pool_bytes == 0
    plan = space.extract("2*flops + 3*launches")
    assert plan.cost.value == 2 * plan.summary.flops + 3 * plan.summary.kernels


def test_max_memory_gives_the_cheapest_plan_that_fits(unchained):
    for limit, pool in [("1MiB", 2 * BUFFER), (2 * BUFFER - 1, BUFFER), (BUFFER - 1, 0), (0, 0)]:
        assert unchained.extract("flops", max_memory=limit).summary.pool_bytes == pool
    assert_computes_shared(st.compile(programs.shared(), max_memory=0))


def test_a_pool_out_of_reach_is_an_error_with_the_smallest_one():
    space = st.saturate(programs.products())
    smallest = space.extract("memory").summary.memory_bytes
    with pytest.raises(st.OptionError, match=f"smallest found takes {smallest} bytes"):
        space.extract(max_memory=smallest - 1)
    assert space.extract(max_memory=smallest).summary.memory_bytes == smallest


def test_memory_knows_that_a_later_pool_cannot_reuse_the_first():
    w = normal(24, 24) / 5

    def selecting(x):
        e = np.exp(np.tanh(x))
        first = e / e.sum(-1, keepdims=True)
        second = first[:, np.arange(24) * 5 % 24] + first
        rows = x[:, 0] > 0
        kept = np.tanh(first[rows] @ w)
        third = second - second.max(-1, keepdims=True) + kept.sum(0)
        e = np.exp(np.tanh(second + np.tanh(third[rows] @ w).sum(0)))
        return e / e.sum(-1, keepdims=True), kept * 2

    x = normal(2000, 24)
    plan = st.saturate(selecting, (x,), threads=2).extract("memory")
    first, _ = plan.pools
    assert first.bytes < 1.1 * x.nbytes
    for actual, expected in zip(plan.compile()(x), selecting(x), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_chain_saves_memory_with_no_more_arithmetic(space):
    whole, small = space.extract("flops"), space.extract("flops", max_memory=BUFFER - 1)
    assert small.summary.pool_bytes > 0 and small.cost.value == pytest.approx(whole.cost.value)


def test_the_front_trades_cost_for_memory(unchained):
    plans = unchained.pareto("flops")
    assert [plan.summary.pool_bytes for plan in plans] == [2 * BUFFER, BUFFER, 0]
    assert plans[0].cost.value < plans[1].cost.value < plans[2].cost.value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": "roofine"}, "did you mean 'roofline'"),
        ({"cost": "0*flops"}, "above 0"),
        ({"cost": {"flops": -1}}, "weight of 'flops'"),
        ({"cost": "missing.py:cost"}, "no file 'missing.py'"),
        ({"cost": "missing.json"}, "cannot read 'missing.json'"),
        ({"cost": {"flops": 1, (lambda node: -1): 1e-9}}, "gave -1 for the logical node"),
        ({"cost": lambda node: 1 / (node.stage != "kernel")}, "raised .* on the kernel node"),
        ({"cost": lambda node: 1e308}, r"gave 1e\+308 for the logical node"),
        ({"max_memory": "plenty"}, "max_memory must be bytes"),
        ({"max_memory": -1}, "max_memory must be bytes"),
        ({"rules": "x.egg"}, "extract has no option 'rules'"),
        ({"target": "reference"}, "runs no rules"),
    ],
)
def test_bad_options_are_named(space, options, message):
    with pytest.raises(st.OptionError, match=message):
        space.extract(**options)


def test_a_time_limit_is_reported(space, monkeypatch):
    monkeypatch.setattr(
        space,
        "_explored",
        replace(space._explored, space=replace(space._explored.space, budget=Budget(seconds=1e-9))),
    )
    with pytest.warns(st.BudgetWarning):
        plan = space.extract(extractor="ilp")
    assert plan.limits
    assert_computes_shared(plan.compile())


def test_measured_follows_the_clock_and_not_the_estimate(space, monkeypatch):
    def stores_are_slow(self, plan):
        outputs = {port.node for port in plan.graph.outputs}
        return [k.cost * (1 if k.writes in outputs else 100) for k in plan.kernels]

    monkeypatch.setattr(stopwatch.Stopwatch, "__call__", stores_are_slow)
    plan = space.extract("measured")
    assert (space.extract().summary.kernels, plan.summary.kernels) == (3, 2)
    assert plan.cost.value == pytest.approx(plan.cost_under("roofline"))


def test_measured_times_are_cached(monkeypatch):
    first = st.saturate(programs.shared()).extract("measured")
    assert_computes_shared(first.compile())
    if not first.scheduled.loaded.stopwatch._cache._is_writable:
        pytest.skip("the compiler's source changed while it ran")
    monkeypatch.setattr(stopwatch.Stopwatch, "_run", None)
    assert st.saturate(programs.shared()).extract("measured").to_dict() == first.to_dict()


def test_a_saved_plan_compiles_with_no_search(tmp_path, monkeypatch):
    model, path, bare = programs.products(), tmp_path / "plan.json", tmp_path / "bare.json"
    plan, inputs = st.saturate(model).extract(), (normal(5, 64), normal(64, 64), normal(64, 64))
    plan.save(path)
    plan.save(bare, weights=False)
    expected = plan.compile()(*inputs)
    forbid(monkeypatch, None)
    for loaded in (st.load_plan(path), st.load_plan(bare, model)):
        assert loaded.to_dict() == plan.to_dict()
        np.testing.assert_array_equal(loaded.compile()(*inputs), expected)
    np.testing.assert_array_equal(st.compile(path)(*inputs), expected)
    with pytest.raises(st.ModelError, match="without its weights"):
        st.load_plan(bare)
    with pytest.raises(st.ModelError, match="another program"):
        st.load_plan(path, programs.shared())
    with pytest.raises(st.OptionError, match=r"already chosen.*'max_memory'"):
        st.compile(path, max_memory=0)
    with pytest.raises(st.OptionError, match="no e-graph"):
        st.load_plan(path).why("y")


def test_a_saved_plan_keeps_its_options_for_its_layout_and_its_regions(tmp_path):
    model = parse("""
        f (float[8, 8] a, float[8, 8] b, float[8, 8] c, bool go) => (float[8, 8] y) {
            e = Exp (a)
            y = If (go) <
                then_branch = t () => (float[8, 8] s) {
                    p = MatMul (e, b) q = MatMul (e, c) s = Add (p, q)
                },
                else_branch = u () => (float[8, 8] n) { n = Neg (e) }
            >
        }""")
    plan = st.saturate(model, math="exact", planner="groups").extract()
    plan.save(path := tmp_path / "plan.json")
    assert st.load_plan(path).to_dict() == plan.to_dict()
    assert st.load_plan(path, math="exact", planner="groups").to_dict() == plan.to_dict()
    for name, value in {"math": "fast", "tiling": "full", "shapes": {"n": 3}}.items():
        with pytest.raises(st.OptionError, match=f"to change '{name}'"):
            st.compile(path, **{name: value})


@pytest.mark.parametrize("name", regions.CASES)
def test_a_plan_with_regions_loads_with_its_source(name, tmp_path):
    model, calls = regions.CASES[name]
    st.saturate(model).extract().save(path := tmp_path / "plan.json", weights=False)
    program = st.load_plan(path, model).compile()
    reference = st.compile(model, target="reference")
    for inputs in calls:
        feeds = {info.name: x for info, x in zip(program.inputs, inputs, strict=True)}
        for got, wanted in zip(program.run(None, feeds), reference.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_plan_refuses_a_source_that_differs_only_inside_a_body(tmp_path):
    def nested(function="Mul", weights="1.0, 2.0", operands="v, w"):
        then = f"w = Constant<value_floats = [{weights}]>() a = {function}({operands})"
        body = f"{regions.GO_ON} u = {regions.branch(then, 'b = Neg(v)')}(c)"
        loop = regions.loop("float[2] v", "float[2] u", body)
        return parse(f"f (int64 m, bool c, float[2] x) => (float[2] y) {{ y = {loop}(m, c, x) }}")

    st.saturate(nested()).extract().save(path := tmp_path / "plan.json", weights=False)
    program = st.load_plan(path, nested()).compile()
    assert program(np.array(3), np.array(True), np.ones(2, "f4")).tolist() == [1, 8]
    for other in (nested("Add"), nested(weights="1.0, 3.0"), nested(operands="w, w")):
        with pytest.raises(st.ModelError, match="another program"):
            st.load_plan(path, other)


def test_a_debug_mode_leaves_the_kernels_as_they_are():
    def chain(x):
        for _ in range(4):
            x = np.tanh(x @ x)
        return x

    x = normal(32, 32)
    plain = st.saturate(chain, (x,)).extract("memory")
    limit = plain.summary.memory_bytes
    debugged = st.saturate(chain, (x,), debug="memory").extract("memory", max_memory=limit)
    assert debugged.launches == plain.launches
    assert debugged.summary.memory_bytes > limit


def test_a_saved_plan_that_was_edited_is_refused(space, tmp_path):
    space.extract().save(path := tmp_path / "plan.json")
    document = json.loads(path.read_text())
    document["saved"]["body"]["table"].pop()
    for text, message in [
        (json.dumps(document), "checksum"),
        (json.dumps(space.extract().to_dict()), "not a saved plan"),
        ("{", "not JSON"),
    ]:
        path.write_text(text)
        with pytest.raises(st.ModelError, match=message):
            st.load_plan(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_plan_of_a_model_is_equivalent_and_none_is_below_the_smallest(name):
    model, feeds = ARCHITECTURES[name]()
    space = st.saturate(model, feeds)
    plans = [space.extract(cost) for cost in ("roofline", "memory", "flops", "launches")]
    assert space.extract(extractor="ilp").cost.value <= space.extract(extractor="greedy").cost.value
    expected = plans[0].compile().run(None, feeds)
    for plan in plans[1:]:
        assert plans[1].summary.memory_bytes <= plan.summary.memory_bytes
        np.testing.assert_allclose(plan.compile().run(None, feeds), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@settings(max_examples=settings().max_examples // 3)
@given(generated())
def test_every_plan_of_a_generated_program_is_right(case):
    space = st.saturate(case.graph)
    plans = [space.extract(cost) for cost in ("memory", "flops", "launches")]
    for plan in plans:
        case.check(lambda feeds, program=plan.compile(): program.run(None, feeds))  # noqa: B008
    for port in case.graph.outputs:
        assert any(option.chosen for option in plans[0].why(port.name).options)

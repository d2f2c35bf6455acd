"""Blocks through chains of kernels."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import saturant as st
from saturant.engine.language import plain
from saturant.engine.language.syntax import read_commands
from saturant.graph.chains import chain_of
from saturant.tools.check.chains import faults
from saturant.tools.generate.networks import network
from tests.api.models import inverted_residual, normal
from tests.frontends.onnx.models import model


def encoder_layer(x):
    w = normal(4, 32, 32) / 8
    q, k, v = x @ w[0], x @ w[1], x @ w[2]
    e = np.exp(q @ k.swapaxes(1, 2))
    return (e / e.sum(-1, keepdims=True)) @ v @ w[3] + x


def chains(plan):
    return [x for launch in plan.launches for x in launch.kernels if "Chain" in x.ops]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(initial=1))


@pytest.fixture(scope="module")
def striped():
    return st.saturate(inverted_residual(), threads=2).extract(max_memory="300KiB")


@pytest.mark.slow
def test_a_stripe_of_an_image_goes_through_a_block_with_its_halo(striped):
    (kernel,) = (x for x in striped.scheduled.plan.kernels if chain_of(x))
    expanded = max(chain_of(kernel).slabs, key=lambda slab: slab.stripe.count)
    assert (expanded.axis, expanded.stripe.count) == (2, expanded.stripe.step + 2)
    x = normal(1, 16, 64, 48)
    assert_close(striped.compile()(x), st.compile(inverted_residual(), target="reference")(x))


def test_a_chain_is_saved_bound_priced_and_explained(striped, tmp_path):
    x, program = normal(1, 16, 64, 48), striped.compile()
    striped.save(tmp_path / "plan.json")
    program.save(tmp_path / "program")
    for other in (st.load_plan(tmp_path / "plan.json").compile(), st.load(tmp_path / "program")):
        np.testing.assert_array_equal(other(x), program(x))
    assert_close(program.bind(x=x)(), program(x))
    assert striped.cost_under("roofline") == pytest.approx(striped.cost.value)
    assert "chosen" in str(striped.why(chains(striped)[0].name))
    assert "call" in striped.html(run=False)
    assert "offer-chain" in [rule.name for rule in striped.rules if rule.used]


@pytest.mark.slow
def test_without_the_family_the_expanded_image_is_whole():
    with pytest.raises(st.OptionError, match="no plan fits"):
        st.compile(inverted_residual(), threads=2, max_memory="300KiB", without="chains")


def test_a_short_symbolic_axis_is_cut_only_to_save_memory():
    model, x = inverted_residual("h"), normal(1, 16, 64, 48)
    found = st.saturate(model, x, threads=2)
    usual = filter(None, map(chain_of, found.extract().scheduled.plan.kernels))
    assert all(isinstance(chain.blocks, int) for chain in usual)
    program, reference = (
        found.extract(max_memory="300KiB").compile(),
        st.compile(model, target="reference"),
    )
    assert chains(program.plan)
    for height in (1, 2, 7, 64, 131):
        assert_close(program(x := normal(1, 16, height, 48)), reference(x))


@pytest.mark.slow
def test_a_vocoder_is_chained_along_a_length_that_sums_durations():
    layers = " ".join(
        f"a{i} = LeakyRelu(h{i}) "
        f"c{i} = Conv<dilations = [{d}], pads = [{2 * d}, {2 * d}]>(a{i}, w) "
        f"h{i + 1} = Add(h{i}, c{i})"
        for i, d in enumerate((1, 3))
    )
    built = model(
        "float[n] durations, float[1, 64, 1] voice, float[64, 1, 256] up, float[64, 64, 5] w",
        "zero = Constant<value_float = 0.0>() one = Constant<value_float = 1.0>() "
        "total = ReduceSum<keepdims = 0>(durations) frames = Range(zero, total, one) "
        "waves = Sin(frames) x = Mul(voice, waves) "
        f"h0 = ConvTranspose<strides = [256], group = 64>(x, up) {layers} y = GlobalMaxPool(h2)",
    )
    weights = {"voice": normal(1, 64, 1), "up": normal(64, 1, 256), "w": normal(64, 64, 5) / 18}
    for name, array in weights.items():
        built.graph.input.pop()
        built.graph.initializer.append(numpy_helper.from_array(array, name))
    program, reference = st.compile(built, threads=2), st.compile(built, target="reference")
    assert chains(program.plan)
    for durations in ([1], [2, 1], [4, 3, 6]):
        assert_close(program(np.float32(durations)), reference(np.float32(durations)))


@pytest.mark.slow
def test_a_sequence_goes_through_a_whole_layer():
    spec = st.Spec("float32", ("batch", 40, 32))
    program = st.compile(
        encoder_layer, spec, shapes={"batch": (1, 64, 64)}, threads=2, cost="memory"
    )
    assert program.plan.summary.pool_bytes == 0 and program.plan.summary.kernels == 1
    for batch in (0, 1, 5):
        assert_close(program(x := normal(batch, 40, 32)), encoder_layer(x))


W1, W2, W3 = normal(16, 512) / 4, normal(512, 128) / 16, normal(512, 24) / 16
ROWS = {"shapes": {"n": (0, 4096, 4096)}, "threads": 2, "without": "streams"}


def hidden(x):
    return np.maximum(np.pad(x, ((1, 0), (0, 0)))[:-1] @ W1, 0)


def used(plan):
    return {rule.name for rule in plan.rules if rule.used and rule.family == "chains"}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.tanh(np.abs(hidden(x) @ W2).sum(0) / 999),
        lambda x: (hidden(x) @ W2, hidden(x) @ W3),
        pytest.param(lambda x: ((hidden(x) @ W2 - 1) ** 2).sum(), marks=pytest.mark.slow),
        pytest.param(lambda x: x.T @ np.tanh(hidden(x) @ W2), marks=pytest.mark.slow),
        pytest.param(
            lambda x: (y := hidden(x) @ W2, y.max(0, initial=0), hidden(x).sum(0)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["pooled", "two heads", "loss", "product", "all"],
)
def test_a_chain_ends_in_a_fold_along_its_cut_or_in_several_results(function):
    program = st.compile(function, st.Spec("f4", ("n", 16)), max_memory="1MiB", **ROWS)
    assert chains(program.plan)
    for rows in (0, 1, 1001):
        results = program(x := normal(rows, 16)), function(x)
        for pair in zip(*(r if isinstance(r, tuple) else [r] for r in results), strict=True):
            assert_close(*pair)


APART = "offer-chain", "fuse-prologue"


def wide(x):
    x = x @ W2[:128]
    x = x + np.maximum(np.cumsum(x, 1) @ np.tile(W2.T, 2), 0) @ np.tile(W2[::-1], (2, 1))
    return x.T @ x


@pytest.mark.parametrize(
    ("math", "rule"),
    [
        ("rounding", "offer-accumulating-chain"),
        pytest.param("exact", "offer-chain-in-turn", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_blocks_of_hidden_units_run_in_turn_and_share_routines(math, rule, tmp_path):
    x = normal(96, 128)
    plan = st.saturate(wide, x, threads=2, math=math, without=APART).extract(cost="memory")
    assert used(plan) == {rule}
    assert plan.summary.pool_bytes <= (2.5 if math == "rounding" else 3.5) * x.nbytes
    assert len(plan.scheduled.lowered.routines) <= 8 < 16 < plan.summary.kernels
    assert plan.cost_under("flops") > 0 and "chosen" in str(plan.why("k4"))
    plan.save(tmp_path / "plan.json")
    assert_close(st.load_plan(tmp_path / "plan.json").compile()(x), wide(x))


@pytest.mark.slow
def test_heads_go_in_turn_from_their_projections_on():
    w = normal(4, 256, 256) / 16

    def attention(x):
        x = x @ w[0]
        normed = x / np.abs(x).sum(-1, keepdims=True)
        q, k, v = ((normed @ m).reshape(96, 4, 64).swapaxes(0, 1) for m in w[:3])
        scores = (q * 9) @ k.mT
        e = np.exp(scores - scores.max(-1, keepdims=True))
        x = x + (e / e.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(96, 256) @ w[3]
        return x @ x.T

    x = normal(96, 256)
    plan = st.saturate(attention, x, threads=2, without=APART).extract(cost="memory")
    assert used(plan) and plan.summary.pool_bytes <= 3 * x.nbytes
    nodes = plan.scheduled.plan.graph.nodes
    pieces = {nodes[k.writes].type.shape for k in plan.scheduled.plan.kernels if k.is_block}
    assert (1, 96, 64) in pieces  # The scaled queries lie head by head.
    assert_close(plan.compile()(x), attention(x))


@pytest.mark.slow
def test_a_chain_works_in_place():
    def layers(x):
        x = x @ W2[:16]
        x = x - x.mean(0)
        x = x + np.maximum(x @ W2.T, 0) @ W2
        return x - x.mean(0)

    x = normal(1024, 16)
    program = st.compile(layers, x, threads=2, without="fuse-prologue", max_memory="1000KiB")
    assert chains(program.plan) and program.plan.summary.pool_bytes < 1.01 * 1024 * 128 * 4
    assert_close(program(x), layers(x))


def test_a_chain_is_the_default_for_a_tensor_beyond_the_shared_cache():
    plan = st.saturate(inverted_residual(1024), threads=2, target="cpu:avx2").extract()
    assert chains(plan) and plan.summary.memory_bytes < 96 * 1024 * 48


def test_small_tensors_are_offered_no_chain():
    plan = st.saturate(inverted_residual(), threads=2).extract()
    assert "offer-chain" not in plan.rules_fired


@pytest.mark.slow
def test_on_a_gpu_the_blocks_run_in_turn():
    found = st.saturate(inverted_residual(16), target="cuda-emulated")
    whole, small = found.extract(), found.extract(cost="memory")
    assert small.summary.memory_bytes < whole.summary.memory_bytes / 2
    assert "chosen" in str(small.why("k1"))
    assert small.cost_under("flops") >= whole.cost_under("flops")
    x = normal(1, 16, 16, 48)
    assert_close(small.compile()(x), st.compile(inverted_residual(16), target="reference")(x))


@pytest.mark.slow
def test_on_a_gpu_the_blocks_of_a_fold_add_up():
    x = normal(96, 128)
    program = st.compile(wide, x, target="cuda-emulated", without=APART, max_memory=4 * x.nbytes)
    assert used(program.plan)
    assert_close(program(x), wide(x))


@pytest.mark.slow
@pytest.mark.parametrize(("target", "count"), [("cpu", 30), ("cuda-emulated", 3)])
def test_drawn_networks(target, count):
    draws = map(random.Random, range(count))
    found = [fault for own in draws for fault in faults(*network(own), own, target)]
    assert len(found) > count and not any(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("(+ high 1)", "high"),
        ("(max after over)", "after"),
        ("(* stride before) low)", "before 0)"),
    ],
)
def test_check_finds_a_halo_that_is_too_small(right, wrong, monkeypatch):
    text = plain.plain_text("chains", ())
    assert right in text
    commands = read_commands(text.replace(right, wrong), "wrong.egg")
    monkeypatch.setattr(plain, "plain_commands", lambda _: commands)
    with pytest.raises(AssertionError, match="the chain"):
        st.testing.check_rules(only="chains")


def test_the_manual():
    text = (Path(__file__).parents[2] / "docs" / "chains.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})

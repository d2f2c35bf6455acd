"""Blocks through chains of kernels."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.engine.chains import space
from saturant.graph.chains import chain_of
from saturant.tools.check.chains import faults
from saturant.tools.generate.networks import network
from tests.api.models import inverted_residual, normal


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


def test_without_the_family_the_expanded_image_is_whole():
    with pytest.raises(st.OptionError, match="no plan fits"):
        st.compile(inverted_residual(), threads=2, max_memory="300KiB", without="chains")


def test_a_symbolic_axis_is_cut_only_to_save_memory():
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


def test_a_sequence_goes_through_a_whole_layer():
    spec = st.Spec("float32", ("batch", 40, 32))
    program = st.compile(
        encoder_layer, spec, shapes={"batch": (1, 64, 64)}, threads=2, cost="memory"
    )
    assert program.plan.summary.pool_bytes == 0 and program.plan.summary.kernels == 1
    for batch in (0, 1, 5):
        assert_close(program(x := normal(batch, 40, 32)), encoder_layer(x))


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
def test_check_finds_a_halo_that_is_too_small(right, wrong, tmp_path, monkeypatch):
    (tmp_path / "wrong.egg").write_text(space.RULES.read_text().replace(right, wrong))
    monkeypatch.setattr(space, "RULES", tmp_path / "wrong.egg")
    with pytest.raises(AssertionError, match="the chain"):
        st.testing.check_rules(only="chains")


def test_the_manual():
    text = (Path(__file__).parents[2] / "docs" / "chains.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})

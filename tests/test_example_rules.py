"""The rule files in examples/ are true, and are picked where they pay. So are the guide's."""

import re
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from benchmarks import example_rules
from benchmarks.example_rules import EXAMPLES
from saturant.lowering.ir import DecodingPhase

OPTIONS = {"target": "cpu:avx2", "threads": 1}


def used(plan):
    return {rule.name for rule in plan.rules if rule.used}


@pytest.mark.parametrize("name", ["embedding_layer", "constant_base", "strassen"])
@pytest.mark.slow
def test_an_example_passes_check(name):
    st.testing.check_rules(EXAMPLES / f"{name}.egg", examples=12)


@pytest.mark.parametrize(
    ("name", "rule", "math"),
    [
        ("embedding_layer", "fold-layer-into-embeddings", "rounding"),
        ("constant_base", "raise-small-bases", "rounding"),
        pytest.param("strassen", "multiply-by-strassen", "fast", marks=pytest.mark.slow),
    ],
)
def test_an_example_is_picked_where_it_wins_and_gives_the_same_values(name, rule, math):
    function, inputs = getattr(example_rules, name)()
    own, plain = (
        st.saturate(function, inputs, rules=rules, math=math, **OPTIONS).extract()
        for rules in (EXAMPLES / f"{name}.egg", ())
    )
    assert rule in used(own)
    assert own.cost.value < plain.cost.value
    expected = function(*inputs)
    tolerance = 1e-5 * abs(expected).max()
    np.testing.assert_allclose(own.compile()(*inputs), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("side", "is_picked"), [(4096, True), (64, False)])
def test_strassen_is_picked_only_for_large_matrices(side, is_picked):
    matrices = [st.Spec("float32", (side, side))] * 2
    rules = EXAMPLES / "strassen.egg"
    options = {"rules": rules, "math": "fast", "check_rules": False, **OPTIONS}
    plan = st.saturate(np.matmul, tuple(matrices), **options).extract()
    assert ("multiply-by-strassen" in used(plan)) == is_picked


@pytest.mark.slow
def test_a_base_on_the_wrong_side_keeps_its_power():
    bases, x = np.array([0.5, -2], np.float32), np.full((64, 2), 2, np.float32)
    program = st.compile(lambda x: bases**x, (x,), rules=EXAMPLES / "constant_base.egg")
    np.testing.assert_array_equal(program(x), bases**x)


@pytest.mark.slow
def test_the_guides_rules_for_lists_and_constants_pass_check(tmp_path):
    guide = (Path(__file__).parents[1] / "rules" / "README.md").read_text("utf-8")
    sections = guide[guide.index("## Lists") : guide.index("## Families")]
    (tmp_path / "guide.egg").write_text("".join(re.findall(r"```lisp\n(.*?)```", sections, re.S)))
    assert len(st.testing.check_rules(tmp_path / "guide.egg", examples=45)) == 5


def test_nf4_stays_small_and_is_decoded_in_registers():
    nf4, x = st.encoding("nf4", EXAMPLES / "nf4.egg"), st.Spec("float32", (1, 4096))
    data = np.random.default_rng(0).integers(256, size=(1024, 64 * nf4.block_bytes), dtype=np.uint8)
    data[:, 1 :: nf4.block_bytes] &= 0x3F  # The scales are then finite.
    own = st.saturate(lambda x: x @ nf4.decode(data, coarse=True).T, (x,), **OPTIONS).extract()
    assert isinstance(own.scheduled.lowered.routines[-1].phases[-1], DecodingPhase)
    assert own.summary.constant_bytes < 1.01 * data.nbytes

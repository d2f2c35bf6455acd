"""What a GGUF file computes."""

import json
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.driver.options import Options
from saturant.driver.pipeline import load
from saturant.graph.ops.named import Coarse
from tests.frontends.gguf.tiny import CONTEXT, assert_agrees, tiny, tokens

ALL_BIASES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
#: The relative error of logits, when products round their other operand to 8 bits.
COARSE = 0.03
MANUAL = (Path(__file__).parents[3] / "docs" / "language-models.md").read_text("utf-8")
Q4_1 = MANUAL.split("```lisp")[1].split("```")[0]


def reference(model, folder, **options):
    return st.compile(model.write(folder / "model.gguf"), target="reference", **options)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"layers": 2}),
        ("llama", {"tied": False, "biases": ALL_BIASES, "size": 6}),
        ("qwen2", {"tied": False, "biases": ("attn_q", "attn_k", "attn_v", "output")}),
        ("qwen3", {"layers": 2, "size": 16}),
        ("llama", {"format": "F16"}),
        ("qwen2", {"format": "BF16"}),
        *(("llama", {"format": x}) for x in ("Q8_0", "Q4_0", "Q5_0")),
        *(("llama", {"format": x, "width": 256, "size": 64}) for x in ("Q4_K", "Q5_K", "Q6_K")),
        *(("llama", {"format": x}) for x in ("Q5_1", "MXFP4")),
    ],
)
def test_networks_agree_with_numpy(tmp_path, architecture, options):
    model = tiny(architecture, **options)
    assert_agrees(reference(model, tmp_path), model)


def test_a_rule_file_can_declare_another_format(tmp_path):
    model = tiny(format="Q4_1")
    with pytest.raises(st.ModelError, match=r"format Q4_1, .* a rule file can declare q4_1"):
        reference(model, tmp_path)
    (rules := tmp_path / "q4_1.egg").write_text(Q4_1)
    assert_agrees(reference(model, tmp_path, rules=rules), model)
    rules.write_text(Q4_1.replace('(m "f16" 1)', '(m "f32" 1)'))
    with pytest.raises(st.ModelError, match=r"1280 weights in 800 bytes, .*egg.* has 32 in 22"):
        reference(model, tmp_path, rules=rules)


def test_the_cache_reads_a_file_again_when_its_format_is_declared_anew(tmp_path):
    path, rules = tiny(format="Q4_1").write(tmp_path / "model.gguf"), tmp_path / "q4_1.egg"

    def loaded(text):
        rules.write_text(text)
        return load(path, None, Options(rules=rules), cached=True).model

    outlines = [loaded(text).is_outline for text in (Q4_1, Q4_1, Q4_1.replace("Add", "Sub"))]
    assert outlines == [False, True, False]


def test_only_products_with_quantised_weights_may_round(tmp_path):
    model = tiny(format="Q8_0")
    model.tensors["blk.0.ffn_up.weight"] = model["blk.0.ffn_up.weight"].astype(np.float16)
    graph = reference(model, tmp_path).origin.graph
    products = [(at, x) for at, x in enumerate(graph.nodes) if x.op.name == "MatMul"]
    exact = [graph.sources[at] for at, x in products if graph.nodes[x.inputs[1]].op != Coarse()]
    assert (len(products), exact) == (8, [("blk.0.ffn_up",)])


def test_scales_are_honoured(tmp_path):
    model = tiny()
    model.settings |= {"attention.scale": 0.125, "rope.scaling.factor": 4.0}
    model.tensors["rope_freqs.weight"] = np.float32([1, 1.5, 8, 8])
    assert_agrees(reference(model, tmp_path), model)


def test_settings_that_change_nothing_are_accepted(tmp_path):
    model = tiny()
    model.settings |= {"expert_count": 0, "attention.causal": True, "use_parallel_residual": True}
    model.settings |= {"attention.sliding_window": CONTEXT, "rope.scaling.type": "none"}
    assert_agrees(reference(model, tmp_path), model)


def test_the_inputs_and_outputs_are_named_as_in_an_onnx_file(tmp_path):
    program = reference(tiny(), tmp_path, shapes={"batch": 3})
    assert [(x.name, x.shape) for x in program.inputs] == [
        ("input_ids", (3, "length")),
        ("past_key_values.0.key", (3, 2, "past", 8)),
        ("past_key_values.0.value", (3, 2, "past", 8)),
    ]
    assert [x.name for x in program.outputs] == ["logits", "present.0.key", "present.0.value"]
    assert program.outputs[0].shape == (3, 1, 40)


def test_a_compiled_program_outlives_its_file_and_refuses_bad_tokens(tmp_path):
    model = tiny("qwen2", "F16", biases=ALL_BIASES)
    program = st.compile(path := model.write(tmp_path / "no-ending"))
    path.write_bytes(b"")
    assert_agrees(program, model)
    session = program.session()
    session(tokens(1, CONTEXT - 1))
    with pytest.raises(st.InputError, match=f"context length.* 49 and {CONTEXT}"):
        session(tokens(1, 2))
    with pytest.raises(st.InputError, match=r"last token.*1 <= length"):
        session(tokens(1, 0))
    with pytest.raises(st.InputError, match=r"token_embd.*40"):
        session([[40]])
    expected = model.logits([*tokens(1, CONTEXT - 1)[0], 7])[-1]
    np.testing.assert_allclose(session([[7]])[0, 0], expected, atol=1e-4)


@pytest.mark.slow
def test_bench_takes_a_file_and_allows_for_its_rounding(tmp_path, capsys):
    path = tiny(format="Q8_0").write(tmp_path / "model.gguf")
    assert execute(["bench", str(path), "--json", "--rounds=1"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["oracle"], found["absent"]) == ("the reference", {})
    assert found["runtimes"]["saturant"]["error"] < COARSE


@pytest.mark.slow
def test_a_compiled_quantised_network_agrees_with_numpy(tmp_path):
    model = tiny("qwen3", "Q4_K", width=256, size=64)
    assert_agrees(st.compile(model.write(tmp_path / "model.gguf")), model, COARSE)

"""`DequantizePacked`, against the `gguf` package."""

import numpy as np
import onnx
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, graph, node, normal
from tests.frontends.running import assert_same

pytestmark = pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="onnx is too old")


def packed(name, data, is_fed, shape=(4, 64)):
    nodes = [node("DequantizePacked", "data", format=f"gguf:{name}", shape=shape)]
    model = graph(nodes, *(({"data": data}, {}) if is_fed else ({}, {"data": data})))
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    return model


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("name", ["q8_0", "q5_1", "iq4_nl", "mxfp4", "q6_k"])
def test_bytes_are_decoded(name, is_fed, target):
    kind = GGMLQuantizationType[name.upper()]
    block, size = GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(256, size=512 // block * size, dtype="u1")
    data[1::2] &= 0xBF  # Every scale is then finite.
    data[::size] &= 0xBF
    program = st.compile(packed(name, data, is_fed, (2, 256)), target=target)
    expected = quants.dequantize(data, kind).reshape(2, 256)
    assert_same(program(*[data] * is_fed), expected)


def test_a_rule_file_adds_a_format(tmp_path):
    data = quants.quantize(normal(4, 64), GGMLQuantizationType.Q4_1).ravel()
    with pytest.raises(st.ModelError, match=r"'gguf:q4_1' is not supported.*can declare q4_1"):
        st.compile(model := packed("q4_1", data, False))
    (rules := tmp_path / "q4_1.egg").write_text(
        """(encoding q4_1 :block 32 :storage ((d "f16" 1) (m "f16" 1) (qs "u8" 16))
             :decode (plus-each m (scaled d (unpack-bits 4 16 qs))))"""
    )
    expected = quants.dequantize(data, GGMLQuantizationType.Q4_1).reshape(4, 64)
    assert_same(st.compile(model, rules=rules, target="reference")(), expected)


@pytest.mark.parametrize(
    ("size", "shape", "message"), [(35, (32,), "35 and 34 differ"), (34, (2, 16), "whole blocks")]
)
def test_bytes_that_do_not_fit_are_refused(size, shape, message):
    with pytest.raises(st.ModelError, match=message):
        st.compile(packed("q8_0", np.zeros(size, "u1"), True, shape))

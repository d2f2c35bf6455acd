"""The built-in encodings, against the `gguf` package's own conversions."""

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

import saturant as st
from saturant.driver.formats import Formats
from saturant.graph.builder import Builder
from saturant.graph.errors import ModelError

FORMATS = Formats({})
GGUF = ["q8_0", "q4_0", "q5_0", "q5_1", "iq4_nl", "mxfp4", "q2_k", "q4_k", "q5_k", "q6_k"]


def stored(format, blocks):
    """Any bytes, but for the scales, which are finite."""
    rng = np.random.default_rng(0)
    data = rng.integers(256, size=(blocks, format.layout.itemsize), dtype=np.uint8)
    fields = format.split(data)
    return format.join([np.nan_to_num(x) if x.dtype.kind == "f" else x for x in fields])


@pytest.mark.parametrize("name", GGUF)
@pytest.mark.parametrize("blocks", [1, 6])
def test_a_decoding_is_bit_for_bit_that_of_gguf(name, blocks):
    format, kind, builder = FORMATS[name], GGMLQuantizationType[name.upper()], Builder()
    assert (format.block, format.layout.itemsize) == GGML_QUANT_SIZES[kind]
    data = stored(format, blocks)
    expected = quants.dequantize(data, kind)
    assert format.decode(format.split(data)).tobytes() == expected.tobytes()
    graph = builder.finish([("w", format.weights(builder, data, expected.shape).node)])
    assert st.compile(graph, target="reference")().tobytes() == expected.tobytes()
    tables = sum(x.nbytes for x in format.decoder.constants.values())
    assert sum(x.nbytes for x in graph.constants.values()) <= data.size + tables


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q5_0"])
def test_an_encoding_is_as_close_as_that_of_gguf(name):
    w = np.random.default_rng(0).standard_normal((2500, 32), np.float32)
    format, kind = FORMATS[name], GGMLQuantizationType[name.upper()]
    ours, theirs = format.join(format.encode(w).fields), quants.quantize(w, kind)
    errors = [np.linalg.norm(quants.dequantize(data, kind) - w) for data in (ours, theirs)]
    assert errors[0] <= errors[1]


def test_bytes_that_do_not_fit_the_shape_are_refused():
    with pytest.raises(ModelError, match="q4_0 has 18 bytes, and 20 bytes are no whole number"):
        FORMATS["q4_0"].weights(Builder(), np.zeros(20, np.uint8), (32,))
    with pytest.raises(ModelError, match=r"36 bytes of q4_0 hold 64 weights, and not \[3, 32\]"):
        FORMATS["q4_0"].weights(Builder(), np.zeros(36, np.uint8), (3, 32))

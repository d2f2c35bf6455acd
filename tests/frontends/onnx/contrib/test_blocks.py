"""Products and lookups with weights that are quantised in blocks."""

import ml_dtypes
import numpy as np
import pytest

import saturant as st
from saturant.frontends.onnx import load
from tests.frontends.onnx.contrib.nodes import (
    TARGETS,
    assert_agrees,
    check,
    graph,
    node,
    normal,
    octets,
)


def product(bits=4, block=16, depth=48, zeros=None, more="", dtype="f", **attributes):
    blocks = -(-depth // block)
    weights = {"b": octets(6, blocks, block * bits // 8), "s": normal(6, blocks, dtype=dtype)}
    if zeros:
        packed = octets(6, -(-blocks * bits // 8))
        weights["z"] = packed if zeros == "packed" else normal(6, blocks, dtype=dtype, seed=1) + 7
    weights |= {"g": octets(depth).astype("i4") % blocks, "bias": normal(6, dtype=dtype)}
    sizes = {"K": depth, "N": 6, "bits": bits, "block_size": block, **attributes}
    nodes = [node("MatMulNBits", f"x b s {'z' if zeros else '-'} {more}", **sizes)]
    feeds = {"x": normal(2, 3, depth, dtype=dtype)}
    return graph(nodes, feeds, weights, x=("n", 3, depth)), feeds


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(("block", "depth"), [(16, 48), (32, 70), (128, 100), (64, 128)])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_product_in_each_format(bits, block, depth, zeros):
    check(*product(bits, block, depth, zeros))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "case",
    [
        {"zeros": "floats"},
        {"more": "- bias", "depth": 40, "zeros": "packed", "bits": 8},
        {"more": "g"},
        {"more": "g bias", "zeros": "floats"},
        {"dtype": "f2", "zeros": "packed", "bits": 2},
    ],
    ids=str,
)
def test_a_product_with_its_optional_inputs(case, target):
    check(*product(**case), target, 2e-3 if "dtype" in case else 1e-5)


def test_packed_zero_points_follow_the_groups_as_floats_do():
    """onnxruntime ignores packed ones beside 'g_idx', so it is given floats."""
    (packed, feeds), (floats, _) = (product(zeros=x, more="g") for x in ("packed", "floats"))
    zeros = np.stack([octets(6, 2) & 15, octets(6, 2) >> 4], 2).reshape(6, 4)[:, :3]
    floats.graph.initializer[2].raw_data = zeros.astype("f").tobytes()
    assert_agrees(st.compile(packed, target="reference"), floats, feeds)


def test_parameters_may_be_flat_and_weights_empty():
    model, feeds = product(zeros="packed", more="- bias")
    for tensor in model.graph.initializer[1:3]:
        tensor.dims[:] = [np.prod(tensor.dims)]
    check(model, feeds)
    model.graph.initializer[0].dims[0], model.graph.initializer[0].raw_data = 0, b""
    check(model, feeds)


@pytest.mark.parametrize("level", range(5))
def test_only_the_lowest_accuracy_lets_the_other_operand_be_rounded(level):
    model, feeds = product(accuracy_level=level)
    assert any(x.op.name == "Coarse" for x in load(model).nodes) == (level == 4)
    check(model, feeds, tolerance=2e-2 if level > 1 else 1e-5)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"weight_prepacked": 1}, "weight_prepacked=1 is not supported"),
        ({"bits": 3}, "bits=3 is not supported"),
        ({"N": 5}, r"its 'B' has the shape \[6, 3, 8\], but needs \[5, 24\]"),
        ({"order": 1}, "the attribute 'order' is not supported"),
    ],
)
def test_what_a_product_cannot_do_is_refused(case, message):
    with pytest.raises(st.ModelError, match=f"MatMulNBits node 'y': {message}"):
        load(product(**case)[0])


IDS = {"ids": np.array([[4, 0, -1], [2, 2, 1]])}


@pytest.mark.parametrize("dtype", ["f", "f2"])
@pytest.mark.parametrize("zeros", ["", "z"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_a_lookup_in_bytes(bits, zeros, dtype):
    weights = {"t": octets(5, 5 * bits), "s": normal(5, 3, dtype=dtype)}
    weights["z"] = octets(5, -(-3 * bits // 8))
    lookup = node("GatherBlockQuantized", f"t ids s {zeros}", bits=bits, block_size=16)
    check(graph([lookup], IDS, weights), IDS, tolerance=1e-6 if dtype == "f" else 1e-3)


@pytest.mark.parametrize(
    ("dtype", "zeros", "gathered", "quantised"),
    [("int4", "", 0, 1), ("uint4", "z", 1, -1), ("uint4", "", 0, 0), ("float8_e4m3fn", "", 0, 2)],
)
def test_a_lookup_in_a_narrow_type(dtype, zeros, gathered, quantised):
    shape = [18, 20, 32]
    table = (octets(*shape) % 16).astype(getattr(ml_dtypes, dtype))
    shape[quantised] = 2
    weights = {"t": table, "s": normal(*shape), "z": (octets(*shape) % 16).astype(table.dtype)}
    axes = {"gather_axis": gathered, "quantize_axis": quantised}
    lookup = node("GatherBlockQuantized", f"t ids s {zeros}", block_size=16, **axes)
    check(graph([lookup], IDS, weights), IDS)


@pytest.mark.parametrize("zeros", ["", "z"])
def test_a_tied_head_and_its_lookup_decode_one_table(zeros):
    weights = {"b": octets(5, 2, 8), "s": normal(5, 2), "z": octets(5, 1), "rows": [5, 16]}
    nodes = [
        node("Reshape", "b rows", "t"),
        node("GatherBlockQuantized", f"t ids s {zeros}", "x", block_size=16),
        node("MatMulNBits", f"x b s {zeros}", K=32, N=5, block_size=16),
    ]
    check(model := graph(nodes, IDS, weights), IDS)
    assert [x.op.name for x in load(model).nodes].count("DequantizeLinear") == 1
    with pytest.raises(st.InputError, match=r"index 5 .*input 'ids'"):
        st.compile(model, target="reference")(IDS["ids"] + 1)

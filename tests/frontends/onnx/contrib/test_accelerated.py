"""The fused operators that onnxruntime runs only on a GPU, against the nodes that they replace."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, graph, node, normal, oracle
from tests.frontends.running import assert_same

WEIGHTS = {
    **{name: normal(6, seed=at) for at, name in enumerate(("gamma", "beta", "bias"))},
    "w": normal(6, 6),
    "filters": normal(4, 3, 2, 6),
    "skip": normal(2, 1, 1, 6),
    "inner": normal(2, 1, 1, 6, seed=1),
    "outer": normal(5, 7, 6),
}
FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]
WINDOW = {"strides": [2, 1], "auto_pad": "SAME_UPPER"}
BIASED = node("Add", "x bias", "a")
NORMED = [
    node("Transpose", "s", "t", perm=FIRST),
    node("GroupNormalization", "t gamma beta", "n", num_groups=3),
]
CASES = {
    "BiasAdd": (node("BiasAdd", "x bias x"), [BIASED, node("Add", "a x")]),
    "BiasSplitGelu": (
        node("BiasSplitGelu", "x bias"),
        [
            BIASED,
            node("Split", "a", "p q", axis=-1, num_outputs=2),
            node("Gelu", "q", "g"),
            node("Mul", "p g"),
        ],
    ),
    "GemmFastGelu": (
        node("GemmFastGelu", "x w bias"),
        [node("MatMul", "x w", "m"), node("FastGelu", "m bias")],
    ),
    "TransposeMatMul": (node("TransposeMatMul", "x w", transB=1, alpha=0.5),) * 2,
    **{
        f"BiasSoftmax-{bias}": (
            node("BiasSoftmax", f"x {bias}", axis=3, is_inner_broadcast=int(bias == "inner")),
            [node("Add", f"x {bias}", "a"), node("Softmax", "a")],
        )
        for bias in ("inner", "outer")
    },
    "NhwcConv": (
        node("NhwcConv", "x filters", **WINDOW),
        [
            *(node("Transpose", name, f"{name}T", perm=FIRST) for name in ("x", "filters")),
            node("Conv", "xT filtersT", "c", **WINDOW),
            node("Transpose", "c", perm=LAST),
        ],
    ),
    "GroupNorm": (
        node("GroupNorm", "x gamma beta", groups=3, activation=1),
        [
            node("Identity", "x", "s"),
            *NORMED,
            node("QuickGelu", "n", "z", alpha=1.0),
            node("Transpose", "z", perm=LAST),
        ],
    ),
    "SkipGroupNorm": (
        node("SkipGroupNorm", "x gamma beta skip bias", "y s", groups=3, activation=0),
        [BIASED, node("Add", "a skip", "s"), *NORMED, node("Transpose", "n", perm=LAST)],
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_it_equals_its_parts(name, target):
    (fused, parts), feeds = CASES[name], {"x": normal(2, 5, 7, 6)}
    ours = st.compile(graph([fused], feeds, WEIGHTS, x=("b", "h", "w", 6)), target=target)
    theirs = graph(
        parts if isinstance(parts, list) else [parts], feeds, WEIGHTS, " ".join(fused.output)
    )
    for a, b in zip(ours.run(None, feeds), oracle(theirs).run(None, feeds), strict=True):
        assert_same(a, b, atol=2e-5)


@pytest.mark.parametrize(
    ("is_bidirectional", "buckets"),
    [(1, [3, 3, 3, 2, 2, 2, 2, 1, 0, 5, 6, 6]), (0, [5, 5, 5, 4, 4, 3, 2, 1, 0, 0, 0, 0])],
)
def test_a_relative_bias_has_wider_buckets_farther_off(is_bidirectional, buckets):
    table, feeds = np.arange(16, dtype="f").reshape(8, 2), {"q": np.array(9), "k": np.array(12)}
    bias = node(
        "RelativePositionBias", "table q k", max_distance=17, is_bidirectional=is_bidirectional
    )
    y = st.compile(graph([bias], feeds, {"table": table}), target="reference")(**feeds)
    assert y.shape == (1, 2, 9, 12)
    assert y[0, :, 8].tolist() == [buckets, [n + 8 for n in buckets]]

"""Norms with a residual sum, and rotary embedding."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, check, graph, node, normal

TOLERANCES = {"f": 1e-5, "f2": 2e-3}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("skip", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize(
    ("operator", "inputs"),
    [
        ("SkipLayerNormalization", "x skip g"),
        ("SkipLayerNormalization", "x skip g beta bias"),
        ("SkipLayerNormalization", "x skip g - bias"),
        ("SkipSimplifiedLayerNormalization", "x skip g"),
        ("SkipSimplifiedLayerNormalization", "x skip g bias"),
    ],
)
def test_a_norm_of_a_residual_sum(operator, inputs, skip, dtype):
    feeds = {"x": normal(2, 3, 8, dtype=dtype, seed=1), "skip": normal(*skip, dtype=dtype)}
    weights = {x: normal(8, dtype=dtype, seed=n) for n, x in enumerate(("g", "beta", "bias"))}
    norm = node(operator, inputs, "y mean inverse sum", epsilon=0.25)
    check(graph([norm], feeds, weights), feeds, tolerance=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("axis", "scale"), [(-1, (8,)), (1, (3, 8))])
def test_an_rms_norm(axis, scale, dtype):
    feeds, weights = {"x": normal(2, 3, 8, dtype=dtype)}, {"g": normal(*scale, dtype=dtype)}
    norm = node("SimplifiedLayerNormalization", "x g", "y inverse", axis=axis, epsilon=0.25)
    check(graph([norm], feeds, weights), feeds, tolerance=TOLERANCES[dtype])


def rotation(shape, pairs, positions, **attributes):
    feeds = {"x": normal(*shape), "at": np.array(positions)}
    weights = {"cos": normal(9, pairs), "sin": normal(9, pairs, seed=1)}
    return graph([node("RotaryEmbedding", "x at cos sin", **attributes)], feeds, weights), feeds


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [[4], [[8, 0, 2], [1, 1, 5]]])
@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 4, 3, 8)])
@pytest.mark.parametrize("attributes", [{}, {"num_heads": 4, "rotary_embedding_dim": 4}], ids=str)
def test_rotary_embedding(attributes, shape, positions, interleaved):
    check(
        *rotation(shape, 2 if attributes else 4, positions, interleaved=interleaved, **attributes)
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_position_beyond_the_tables_is_an_error(target):
    partial = {"num_heads": 4, "rotary_embedding_dim": 4, "interleaved": 1}
    model, feeds = rotation((2, 3, 32), 2, [6], **partial)
    check(model, feeds, target)
    with pytest.raises(st.InputError, match=r"index 9 .*input 'at'"):
        st.compile(model, target=target)(feeds["x"], [7])


@pytest.mark.parametrize("attribute", ["is_packed_batching", "scale"])
def test_what_a_rotation_cannot_do_is_refused(attribute):
    value = {"is_packed_batching": 1, "scale": 2.0}[attribute]
    with pytest.raises(st.ModelError, match=f"{attribute}={value} is not supported"):
        st.compile(rotation((2, 3, 32), 4, [0], **{attribute: value})[0])

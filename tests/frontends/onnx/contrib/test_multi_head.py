"""The attention that onnxruntime's optimiser writes."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import check, graph, node, normal, octets

HEADS, WIDTH = 2, 8


def masks(queries, keys):
    flags = octets(2, queries, keys).astype("i4") % 2
    flags[..., 0] = 1
    return {
        "-": np.int32([0]),
        "ends": np.int32([keys, 2]),
        "spans": np.int32([keys, 2, 0, 0]),
        "flags": flags[:, 0],
        "each": flags,
    }


@pytest.mark.parametrize("mask", ["-", "ends", "spans", "flags", "each"])
@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention_with_its_projections(unidirectional, past, mask):
    feeds = {"x": normal(2, 3, 6), "mask": masks(3, 3 + past)[mask]}
    feeds |= {"past": normal(2, 2, HEADS, past, 4), "shift": normal(1, HEADS, 3, 3)}
    if mask == "spans" and not unidirectional:
        feeds["mask"][2:] = 1
    inputs = f"x w b {'-' if mask == '-' else 'mask'} {'past' if past else '- shift'}"
    settings = {"num_heads": HEADS, "unidirectional": unidirectional, "mask_filter_value": -3.0}
    nodes = [node("Attention", inputs, "y present" if past else "y", **settings)]
    check(graph(nodes, feeds, {"w": normal(6, 3 * WIDTH), "b": normal(3 * WIDTH)}), feeds)


def test_values_may_have_another_width():
    feeds, weights = {"x": normal(2, 3, 6)}, {"w": normal(6, 20), "b": normal(20)}
    nodes = [node("Attention", "x w b", num_heads=HEADS, qkv_hidden_sizes=[8, 8, 4], scale=0.1)]
    check(graph(nodes, feeds, weights, x=("b", "s", 6)), feeds)


@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_quantised_attention(columns):
    feeds = {"x": octets(2, 3, 6), "mask": masks(3, 3)["flags"]}
    weights = {"w": octets(6, 3 * WIDTH) // 2, "b": normal(3 * WIDTH), "xs": np.float32(0.01)}
    weights |= {"ws": np.abs(normal(*columns)) / 100, "xz": np.uint8(120)}
    weights["wz"] = octets(*columns, 1)[..., 0] // 2
    check(
        graph([node("QAttention", "x w b xs ws mask xz wz", num_heads=HEADS)], feeds, weights),
        feeds,
    )


@pytest.mark.parametrize("mask", ["-", "ends", "flags", "each"])
@pytest.mark.parametrize(
    ("queries", "new", "past", "unidirectional"),
    [(3, 3, 0, 1), (3, 5, 0, 0), (1, 1, 4, 1), (3, 3, 2, 1), (1, 4, 0, 1)],
)
def test_attention_of_given_projections(queries, new, past, unidirectional, mask):
    feeds = {"q": normal(2, queries, WIDTH), "k": normal(2, new, WIDTH, seed=1)}
    feeds |= {"v": normal(2, new, WIDTH, seed=2), "mask": masks(queries, new + past)[mask]}
    feeds |= {name: normal(2, HEADS, past, 4, seed=n) for n, name in enumerate(("pk", "pv"))}
    feeds["shift"] = normal(2, 1, queries, new + past)
    inputs = f"q k v b {'-' if mask == '-' else 'mask'} shift {'pk pv' * bool(past)}"
    settings = {"num_heads": HEADS, "unidirectional": unidirectional}
    nodes = [node("MultiHeadAttention", inputs, "y keys values", **settings)]
    check(graph(nodes, feeds, {"b": normal(3 * WIDTH)}, q=("b", "s", WIDTH)), feeds)


def test_keys_and_values_may_come_in_heads():
    feeds = {"q": normal(2, 3, WIDTH), "k": normal(2, HEADS, 5, 4)}
    nodes = [node("MultiHeadAttention", "q k k b", num_heads=HEADS)]
    check(graph(nodes, feeds, {"b": normal(3 * WIDTH)}), feeds)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("Attention", "x w", {"do_rotary": 1}, "do_rotary=1 is not supported"),
        ("Attention", "x w", {"past_present_share_buffer": 1}, "past_present_share_buffer=1"),
        ("Attention", "x w - four", {}, "a mask of rank 4 is not supported"),
        ("MultiHeadAttention", "x", {}, "the input 'key' is omitted"),
        ("MultiHeadAttention", "x x x - - - - - four", {}, "'past_sequence_length' is not supp"),
    ],
)
def test_what_it_cannot_do_is_refused(operator, inputs, attributes, message):
    weights = {"w": normal(6, 3 * WIDTH), "four": np.ones((2, 1, 3, 3), "i4")}
    nodes = [node(operator, inputs, num_heads=HEADS, **attributes)]
    with pytest.raises(st.ModelError, match=message):
        st.compile(graph(nodes, {"x": normal(2, 3, 6)}, weights))

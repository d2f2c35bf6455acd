"""`RNN`, `GRU` and `LSTM` against onnxruntime, with symbolic and with fixed lengths."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.graph.tasks.control_flow import bodies_of
from tests.frontends.onnx.models import model
from tests.frontends.onnx.regions import expected
from tests.frontends.onnx.test_windows import normal
from tests.frontends.running import assert_same

BOTH = 'direction = "bidirectional"'
NODES = [
    ("LSTM", BOTH, "b, lengths, h, c, p"),
    ("LSTM", 'direction = "reverse", clip = 0.5, input_forget = 1', "b"),
    ("GRU", BOTH, 'b, "", h'),
    ("GRU", 'direction = "reverse", linear_before_reset = 1', "b, lengths"),
    (
        "GRU",
        'activations = ["HardSigmoid", "Elu"], activation_alpha = [0.3, 0.7]',
        '""',
    ),
    ("RNN", f'{BOTH}, activations = ["Relu", "Softsign"]', '"", lengths, h'),
]


def layer(kind, attributes, inputs):
    ways, width = 1 + (BOTH in attributes), 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    outputs = "y, last, cell" if kind == "LSTM" else "y, last"
    built = model(
        f"float[t, n, 3] x, int32[n] lengths, float[{ways}, n, 4] h, float[{ways}, n, 4] c",
        f"{outputs} = {kind}<hidden_size = 4, {attributes}>(x, w, r, {inputs})",
        outputs=outputs.replace(",", ""),
    )
    shapes = {"w": (width, 3), "r": (width, 4), "b": (2 * width,), "p": (12,)}
    for name, shape in shapes.items():
        built.graph.initializer.append(onnx.numpy_helper.from_array(normal((ways, *shape)), name))
    return built, ways


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("node", NODES, ids=lambda node: node[0])
def test_against_onnxruntime(node, target):
    built, ways = layer(*node)
    programs = {t: st.compile(built, target=target, shapes={"t": t} if t else None) for t in (0, 2)}
    for length, lengths in ((5, [5, 0, 2]), (2, [1, 2]), (1, [1])):
        h, c = normal((2, ways, len(lengths), 4))
        feeds = {
            "x": normal((length, len(lengths), 3)),
            "lengths": np.int32(lengths),
            "h": h,
            "c": c,
        }
        for program in (programs[t] for t in programs if t in (0, length)):
            for pair in zip(program.run(None, feeds), expected(built, feeds.values()), strict=True):
                assert_same(*pair, rtol=1e-4, atol=1e-5)


def test_both_directions_share_a_loop_and_one_step_needs_none():
    built, _ = layer(*NODES[0])
    assert len(bodies_of(load(built))) == 1
    assert not bodies_of(load(built, {"t": 1}))


def test_no_steps():
    h = normal((2, 1, 4))
    y, last = st.compile(layer(*NODES[2])[0])(normal((0, 1, 3)), np.int32([0]), h, h)
    assert y.shape == (0, 2, 1, 4)
    assert_same(last, h)

"""What onnxruntime's optimiser fuses."""

import numpy as np
import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, check, graph, node, normal, octets

WEIGHTS = {
    "v": normal(8),
    "m": normal(8, 8),
    "batch": normal(3, 2, 8, 3),
    "filters": normal(4, 2, 3, 3),
    "four": normal(4),
    "image": normal(2, 4, 3, 8),
    "u": octets(8, 8) // 2,
    "i": (octets(8, 8) // 2).astype("i1") - 64,
    "s": np.float32(0.02),
    "each": np.abs(normal(8)) / 50,
    "z": np.uint8(60),
    "zs": octets(8) // 2,
    "wide": np.uint16(30000),
}
IMAGE, SAME = (2, 2, 3, 8), {"pads": [1] * 4}
CASES = [
    ("Gelu", "x", (3, 8), {}),
    ("BiasGelu", "x v", (3, 8), {}),
    ("FastGelu", "x", (3, 8), {}),
    ("FastGelu", "x v", (3, 8), {}),
    ("QuickGelu", "x", (3, 8), {}),
    ("QuickGelu", "x", (3, 8), {"alpha": 1.0}),
    ("FusedMatMul", "x m", (2, 8, 3), {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("FusedMatMul", "x m", (8,), {"transA": 1}),
    ("FusedMatMul", "x batch", (5, 3, 2, 8), {"transBatchA": 1}),
    ("FusedMatMul", "x batch", (2, 8, 3, 5), {"transA": 1, "transBatchB": 1}),
    ("FusedGemm", "x m v", (3, 8), {"activation": "Relu", "transB": 1, "beta": 2.0}),
    ("FusedGemm", "x m", (3, 8), {"activation": "LeakyRelu", "activation_alpha": 0.25}),
    ("FusedConv", "x filters four image", IMAGE, {"activation": "Relu", **SAME}),
    ("FusedConv", "x filters", IMAGE, {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    (
        "FusedConv",
        "x filters",
        IMAGE,
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ),
    ("FusedConv", "x filters four", IMAGE, {"strides": [1, 2]}),
    ("DynamicQuantizeMatMul", "x u s z v", (2, 3, 8), {}),
    ("DynamicQuantizeMatMul", "x u each zs", (2, 3, 8), {}),
    ("DynamicQuantizeMatMul", "x i each", (3, 8), {}),
    ("MatMulIntegerToFloat", "u u s each z zs v", (), {}),
    ("MatMulIntegerToFloat", "u i s s", (), {}),
    ("QuantizeLinear", "x s wide", (3, 8), {}),
    ("DequantizeLinear", "u each zs", (), {"axis": 0}),
]


@pytest.mark.parametrize(("operator", "inputs", "shape", "attributes"), CASES)
def test_against_onnxruntime(operator, inputs, shape, attributes):
    feeds = {"x": normal(*shape, seed=1)}
    check(graph([node(operator, inputs, **attributes)], feeds, WEIGHTS), feeds)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activation": "Cube"}, "activation='Cube' is not supported"),
        ({"activation": "Clip"}, "its activation Clip lacks the parameters 'min max'"),
        ({"activation_params": [1.0]}, "the attribute 'activation_params' is not supported"),
    ],
)
def test_an_activation_that_does_not_fit_is_refused(attributes, message):
    model = graph([node("FusedConv", "x filters", **attributes)], {"x": normal(*IMAGE)}, WEIGHTS)
    with pytest.raises(st.ModelError, match=message):
        st.compile(model)


def test_a_layer_norm_may_come_before_its_opset():
    feeds = {"x": normal(3, 8)}
    model = graph([node("LayerNormalization", "x v each", epsilon=0.5)], feeds, WEIGHTS)
    model.opset_import[0].version = 11
    check(model, feeds)


@pytest.mark.parametrize(
    "inputs",
    ["ids - words m - v each", "ids kinds words m m v each mask", "ids - words m - v each - at"],
)
def test_embeddings_with_their_norm(inputs):
    ids = octets(2, 5).astype("i4")
    feeds = {"ids": ids % 20, "kinds": ids % 2, "at": ids[:1] % 8}
    feeds["mask"] = np.int32([[1, 1, 1, 0, 0], [1] * 5])
    nodes = [node("EmbedLayerNormalization", inputs, "y lengths sum", epsilon=0.25)]
    check(graph(nodes, feeds, WEIGHTS | {"words": normal(20, 8)}, ids=("b", "s")), feeds)


def test_quantised_embeddings_with_their_norm():
    ids = octets(2, 5).astype("i4")
    feeds = {"ids": ids % 8, "kinds": ids % 2, "mask": np.int32([[1, 1, 1, 0, 0], [1] * 5])}
    inputs = f"ids kinds u u u zs zs mask {'s ' * 5} {'z ' * 5}"
    check(graph([node("QEmbedLayerNormalization", inputs, "y lengths")], feeds, WEIGHTS), feeds)


@pytest.mark.parametrize(
    ("direction", "columns", "target"),
    [
        ("forward", (), "reference"),
        ("bidirectional", (16,), "reference"),
        pytest.param("bidirectional", (16,), "cpu", marks=pytest.mark.slow),
    ],
)
def test_a_quantised_lstm(direction, columns, target):
    ways, feeds = 1 + (direction != "forward"), {"x": normal(5, 1, 3)}
    weights = {"w": octets(ways, 3, 16) // 2, "r": octets(ways, 4, 16) // 2, "b": normal(ways, 32)}
    weights |= {"s": np.abs(normal(ways, *columns)) / 100, "z": np.full((ways, *columns), 60, "u1")}
    settings = {"direction": direction, "hidden_size": 4}
    layer = node("DynamicQuantizeLSTM", "x w r b - - - - s z s z", "y h c", **settings)
    check(graph([layer], feeds, weights, x=("t", 1, 3)), feeds, target, 1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_quantised_images_whose_channels_come_last(target):
    weights = {"w": octets(4, 3, 3, 3), "s": np.float32(0.013), "t": np.float32(0.11)}
    weights |= {"z": np.uint8(128), "b": np.int32([900, -70, 0, 31])}
    last, window = {"channels_last": 1}, {"kernel_shape": [3, 3]}
    nodes = [
        node("QLinearConv", "x s z w s z t z b", "c", pads=[1, 0, 1, 2], **last),
        node("NhwcMaxPool", "c", "m", strides=[1, 2], **window),
        node("QLinearAveragePool", "c t z t z", "a", **window, **last),
        node("QLinearGlobalAveragePool", "c t z t z", "g", **last),
    ]
    nodes[0].domain, feeds = "com.microsoft", {"x": octets(2, 5, 7, 3)}
    check(graph(nodes, feeds, weights, "c m a g", x=["n", "h", "w", 3]), feeds, target)

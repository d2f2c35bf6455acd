"""Small ONNX models, and inputs for them."""

import numpy as np
import onnx
import onnx.parser


def parse(text, **initialisers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(v, k) for k, v in initialisers.items()
    )
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def pair():
    return parse("""
        pair (float[n, 3] left, float[n, 3] right) => (float[n, 3] total, float[n, 3] gap) {
            total = Add (left, right)
            gap = Sub (left, right)
        }""")


def layers(count=2, width=24):
    """Dense layers, each with a tanh, over [rows, width]."""
    body = "\n".join(
        f"m{i} = MatMul (h{i}, w{i})\n a{i} = Add (m{i}, bias)\n h{i + 1} = Tanh (a{i})"
        for i in range(count)
    )
    weights = {f"w{i}": normal(width, width) + np.float32(i / 8) for i in range(count)}
    shape = f"float[rows, {width}]"
    text = f"layers ({shape} h0) => ({shape} h{count}) {{ {body} }}"
    return parse(text, bias=normal(width), **weights)


def embedding():
    """Looks up [batch, length] ids in 7 rows, adds at most 64 positions, and applies a mask."""
    text = """
        embed (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 4] y)
        <int64[1] zero = {0}, int64[1] two = {2}> {
            words = Gather (table, ids)
            count = Shape <start = 1> (ids)
            places = Slice (positions, zero, count, zero)
            summed = Add (words, places)
            column = Unsqueeze (mask, two)
            weights = Cast <to = 1> (column)
            y = Mul (summed, weights)
        }"""
    return parse(text, table=normal(7, 4), positions=normal(64, 4))


def named(inputs, outputs):
    """Output i is the softmax of the softmax, over the other axis, of input i."""
    helper = onnx.helper
    nodes = []
    for i, (x, y) in enumerate(zip(inputs, outputs, strict=True)):
        nodes.append(helper.make_node("Softmax", [x], [f"inner {i}"], name=f"node {x}", axis=0))
        nodes.append(helper.make_node("Softmax", [f"inner {i}"], [y], axis=1))
    sides = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [5, 3]) for name in side]
        for side in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "named", *sides)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def inverted_residual(height=64):
    text = f"""g (float[1, 16, {height}, 48] x) => (float[1, 16, {height}, 48] y) {{
        a = Conv (x, expand)  b = Relu (a)
        c = Conv <group = 96, pads = [1, 1, 1, 1]> (b, depthwise)  d = Relu (c)
        e = Conv (d, project)  y = Add (e, x)
    }}"""
    shapes = {"expand": (96, 16, 1, 1), "depthwise": (96, 1, 3, 3), "project": (16, 96, 1, 1)}
    return parse(text, **{name: normal(*shape) / 4 for name, shape in shapes.items()})

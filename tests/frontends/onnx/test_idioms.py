"""What PyTorch's exporters write for everyday code with dynamic axes, against onnxruntime."""

import pytest

import saturant as st
from tests.frontends.onnx.contrib.nodes import TARGETS, assert_agrees, normal
from tests.frontends.onnx.models import ints, model

SHARED = f"""
    {ints(zero=0, one=1, first=[0], second=[1], end=[2**62], rest=[-1])}
    shape = Shape(x) rows = Gather(shape, zero) width = Gather(shape, one)
"""
IDIOMS = {
    "unbind": "s = SplitToSequence<keepdims = 0>(x, one) y = ConcatFromSequence<axis = 0>(s)",
    "offsets of equal bags": "size = Size(x) y = Range(zero, size, width)",
    "a step of either sign": "step = Sub(rows, width) y = Range(rows, width, step)",
    "a split by ones": """
        count = Unsqueeze(rows, first)
        ones = ConstantOfShape<value = int64[1] {1}>(count)
        at = ArgMax<axis = 1, keepdims = 0>(x) s = SplitToSequence(at, ones)
        last = Sub(rows, one) times = SequenceAt(s, last)
        target = Concat<axis = 0>(times, second) y = ConstantOfShape(target)
    """,
    "bounds that are cut from a list": """
        at = ArgMax<axis = 1, keepdims = 0>(x) i = ArgMin(at) j = Add(i, second)
        start = Slice(at, i, j) tail = Slice(x, start, end)
        amount = Cast<to = 1>(start) y = Div(tail, amount)
    """,
    "pads from data": """
        peak = ArgMax<axis = 1, keepdims = 0>(x) most = ReduceMax(peak)
        pairs = Concat<axis = 0>(first, most, second, first) y = Pad(x, pairs)
    """,
    "a depth from data": """
        peak = ArgMax<axis = 1, keepdims = 0>(x) most = ReduceMax(peak) depth = Add(most, one)
        values = Constant<value_floats = [0.0, 1.0]>() y = OneHot(peak, depth, values)
    """,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", IDIOMS)
def test_one_program_serves_every_size(name, target):
    built = model("float[n, m] x", SHARED + IDIOMS[name])
    program = st.compile(built, target=target)
    for shape in ((5, 3), (1, 2), (4, 7)):
        x = normal(*shape)
        x[:, 0] = -9  # No peak is at 0.
        assert_agrees(program, built, {"x": x})


def test_only_the_pads_that_come_from_data_become_counts():
    body = f"""
        {ints(none=[0, 0, 0], square=[2, 2], flat=[4])}
        peaks = ArgMax<axis = 1, keepdims = 0>(x) most = ReduceMax(peaks)
        pairs = Concat<axis = 0>(none, most) matrix = Reshape(pairs, square)
        sides = Transpose(matrix) pads = Reshape(sides, flat) y = Pad(x, pads)
    """
    assert (
        len(st.compile(model("float[n, m] x", body), target="reference").origin.graph.counts) == 1
    )


def test_a_roll_and_a_partition_into_windows_keep_their_sizes_plain():
    body = f"""{SHARED}
        head = Slice(x, first, second, second) tail = Slice(x, second, end, second)
        rolled = Concat<axis = 1>(tail, head) {ints(pairs=[0, -1, 2])} y = Reshape(rolled, pairs)
    """
    program = st.compile(built := model("float[n, m] x", body), target="reference")
    assert program.outputs[0].shape == ("n", "div(m, 2)", 2)
    for shape in ((3, 4), (1, 2)):
        assert_agrees(program, built, {"x": normal(*shape)})

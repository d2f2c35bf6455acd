"""Models with symbolic sizes against onnxruntime, loaded once and run at several shapes."""

import numpy as np
import onnx.reference
import onnxruntime
import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.graph.errors import InputError, ModelError
from tests.frontends.onnx.models import ints, model
from tests.frontends.running import assert_same, run

END = 2**63 - 1
PRELUDE = (
    ints(k0=0, k1=1, k2=2, k3=3, v0=[0], v1=[1], v2=[2], v3=[3], back=[-1], end=[END], far=[-END])
    + " s = Shape(x) n = Gather(s, k0) m = Gather(s, k1) vn = Slice(s, v0, v1) vm = Gather(s, v1) "
)

BODIES = [
    "y = Identity(s)",
    "y = Size(x)",
    "a = Sub(n, m) b = Div(a, k2) c = Mod(a, k3) d = Neg(b) y = Max(c, d)",
    "a = Sub(n, m) b = Div(a, k2) c = Mod<fmod = 1>(a, k3) y = Range(b, c, k1)",
    "a = Cast<to = 1>(m) b = Sqrt(a) y = Div(x, b)",
    "t = Concat<axis = 0>(v0, back) y = Reshape(x, t)",
    "a = Mul(vm, v2) t = Concat<axis = 0>(back, a, v2) y = Reshape(x, t)",
    "t = ReduceProd(s) y = Reshape(x, t)",
    "a = Cast<to = 6>(s) b = Cast<to = 7>(a) y = ConstantOfShape(b)",
    "t = Concat<axis = 0>(v2, vn, back, back) r = Shape(t)"
    " o = ConstantOfShape<value = int64[1] {1}>(r)"
    " p = Mul(o, back) e = Equal(t, p) w = Where(e, o, t) y = Expand(x, w)",
    "c = Less(vn, vm) w = Where(c, vn, vm) y = Slice(x, v0, w, v1)",
    "y = Slice(x, v1, end, v1, v2)",
    "y = Slice(x, back, far, v1, back)",
    "y = Slice(x, far, far, v1, back)",
    "a = Sub(vn, v3) y = Slice(x, a, end, v1)",
    "a = Slice(x, back, end, v1) y = Mul(a, x)",
    "y = Range(m, n, k2)",
    "t = Concat<axis = 0>(vm, v1, v2) y = Tile(x, t)",
    "t = Concat<axis = 0>(v1, vn, back, v0, v2, v1) y = Pad(x, t)",
    't = Concat<axis = 0>(v1, vn, v0, v0, v2, v1) y = Pad<mode = "edge">(x, t)',
    "a = Sub(n, m) y = Trilu(x, a)",
    "a = Sub(vm, v1) t = Concat<axis = 0>(a, v1) y, z = Split<axis = 1>(x, t)",
    "a = ArgMax<axis = 1>(x) y = GatherElements<axis = 1>(x, a)",
    "a = ArgMin<axis = 1>(x) b = Slice(a, v0, v1, v2) y = GatherND<batch_dims = 1>(x, b)",
    'y = Einsum<equation = "abc,dbc->ad">(x, x)',
    "y = Flatten<axis = 2>(x)",
    "y = Pow(x, k3)",
]


def reference(built, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(built.SerializeToString(), options).run(None, {"x": x})


def compare(built):
    graph = load(built)
    for shape in ((1, 1, 4), (2, 7, 4), (6, 3, 4)):
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        assert_same(run(graph, [x])[0], reference(built, x)[0], atol=1e-5)


@pytest.mark.parametrize("body", BODIES)
def test_shape_arithmetic(body):
    compare(model("float[n, m, 4] x", PRELUDE + body))


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax(x)",
        "y = LogSoftmax<axis = 0>(x)",
        "y = Hardmax(x)",
        "y = Clip<min = -0.5>(x)",
        "y = Slice<starts = [1], ends = [1000], axes = [1]>(x)",
        "y = Pad<pads = [0, 1, 0, 0, 0, 2], value = 3.0>(x)",
        "y = ReduceSum<axes = [1], keepdims = 0>(x)",
        "z, y = Split<axis = 2, split = [1, 3]>(x)",
        "a = Unsqueeze<axes = [0, 4]>(x) y = Squeeze<axes = [4]>(a)",
        "y = Dropout<ratio = 0.2>(x)",
    ],
)
def test_opset_9(body):
    compare(model("float[n, m, 4] x", body, opset=9))


def test_shape_arithmetic_leaves_no_nodes():
    body = PRELUDE + "a = Mul(vn, vm) t = Concat<axis = 0>(a, back) y = Reshape(x, t)"
    assert [n.op.name for n in load(model("float[n, m, 4] x", body)).nodes] == ["Input", "Reshape"]


def test_sizes_that_must_agree_are_checked_when_it_runs():
    graph = load(model("float[n] x, float[m] z", "[sum] y = Add(x, z)"))
    with pytest.raises(InputError, match="sum"):
        run(graph, [np.ones(2, "f4"), np.ones(3, "f4")])


@pytest.mark.parametrize(
    "body",
    [
        "t = Concat<axis = 0>(k, back) y = Reshape(x, t)",
        "y = ConstantOfShape<value = float[1] {2}>(k)",
        "t = Concat<axis = 0>(k, one) y = Expand(x, t)",
        "y = Tile(x, k)",
        "s = Squeeze(k) y = Range(nine, s, down)",
        "s = Squeeze(k) f = Cast<to = 1>(s) y = Range(half, f, half)",
    ],
)
def test_a_size_may_come_from_data(body):
    numbers = ints(back=[-1], one=[1], nine=9, down=-2) + " half = Constant<value_float = 0.5>() "
    built = model("float[12] x, int64[1] k", numbers + body)
    program, x = st.compile(built, cache=False), np.arange(12, dtype=np.float32)
    expected = onnx.reference.ReferenceEvaluator(built)
    for k in map(np.int64, ([1], [4], [12])):
        assert_same(program(x, k), expected.run(None, {"x": x, "k": k})[0])


def test_a_range_of_floats_up_to_a_size_needs_no_count():
    numbers = "a = Constant<value_float = 1.0>() b = Constant<value_float = 2.0>()"
    body = f"{numbers} n = Size(x) f = Cast<to = 1>(n) y = Range(a, f, b)"
    graph = load(model("float[n] x", body))
    assert not graph.counts
    assert_same(run(graph, [np.ones(6, "f4")])[0], np.float32([1, 3, 5]))


def test_a_size_from_data_is_never_inferred():
    program = st.compile(model("float[4] x, int64[2] t", "y = Reshape(x, t)"), cache=False)
    for shape in ([2, -1], [0, 1]):
        with pytest.raises(InputError):
            program(np.ones(4, "f4"), np.int64(shape))


def test_an_axis_cannot_come_from_data():
    with pytest.raises(ModelError, match="ReduceSum node 'y': its 'axes' depends on data"):
        load(model("float[4] x, int64[1] t", "y = ReduceSum(x, t)"))


def test_a_computed_zero_in_a_shape_never_gives_another_shape_than_the_standards():
    program = st.compile(
        model("float[a, b] x, int64[2] s", "y = Reshape(x, s)"), target="reference"
    )
    assert program(np.ones((3, 0), "f"), np.array([5, 0])).shape == (5, 0)
    for shape, sizes in [((3, 0), [0, 0]), ((3, 2), [0, 2]), ((3, 2), [-1, 2]), ((3, 0), [-1, 2])]:
        with pytest.raises(st.InputError):
            program(np.ones(shape, "f"), np.array(sizes))

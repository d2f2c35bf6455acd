"""Calls that decide what a program must know, each of which gets a program of its own."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.driver import pipeline
from tests.frontends.onnx.contrib.nodes import TARGETS, assert_agrees, normal
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import branch
from tests.frontends.running import assert_same


@pytest.fixture
def compiles(monkeypatch):
    """The symbolic dimensions of each program that is built."""
    found, build = [], pipeline.build
    monkeypatch.setattr(
        pipeline, "build", lambda x, **k: found.append(x.model.graph.symbols) or build(x, **k)
    )
    return found


def session(built):
    return st.InferenceSession(built.SerializeToString(), target="reference")


@pytest.mark.parametrize("target", TARGETS)
def test_a_symbolic_size_of_one_broadcasts(target, compiles):
    built = model("float[b, 12, s, s] x, float[?, ?, s, s] mask", "y = Add(x, mask)")
    program = st.compile(built, target=target)
    for batch, shared, size in ((2, (2, 12), 6), (2, (1, 1), 6), (3, (1, 1), 4), (3, (3, 12), 2)):
        feeds = {"x": normal(batch, 12, size, size), "mask": normal(*shared, size, size)}
        assert_agrees(program, built, feeds)
    assert compiles == [["b", "mask.0", "mask.1", "s"], ["b", "s"]]


def test_a_computed_size_of_one_broadcasts():
    body = f"{ints(a=[2], b=[99])} tail = Slice(z, a, b) y = Add(x, tail)"
    built = model("float[n] x, float[m] z", body)
    assert_agrees(st.compile(built, target="reference"), built, {"x": normal(4), "z": normal(3)})


def test_a_call_that_no_program_can_serve_keeps_its_error(compiles):
    built = model("float[n] x, float[m, 2] z", "[product] y = MatMul(x, z)")
    program = st.compile(built, target="reference")
    for n, m in ((1, 3), (2, 3)):
        with pytest.raises(st.InputError, match=f"'product' needs .*n is {n}"):
            program(normal(n), normal(m, 2))
    assert len(compiles) == 1


def test_bad_data_compiles_nothing(compiles):
    served = session(model("float[n] x, int64[m] at", "a = Gather(x, at) y = NonZero(a)"))
    with pytest.raises(st.InputError, match="index 7"):
        served.run(None, {"x": normal(3), "at": np.int64([7])})
    assert len(compiles) == 1


@pytest.mark.parametrize("name", ["None", "-1", "*", "?"])
def test_a_placeholder_is_no_promise_that_sizes_are_equal(name):
    built = model("float[n, n] x", "y = Transpose(x)")
    for dim in built.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    assert_same(st.compile(built, target="reference")(x := normal(2, 3)), x.T)


def test_a_session_lets_axes_of_one_name_differ(compiles):
    """Optimum gives its merged decoders an empty cache for the branch that they do not take."""
    branches = [
        f"{x}_branch = g () => (float[n] z) {{ z = {y} }}"
        for x, y in (("then", "Add(x, past)"), ("else", "Neg(x)"))
    ]
    built = model("float[n] x, float[n] past, bool[1] flag", f"y = If<{', '.join(branches)}>(flag)")
    served, x = session(built), normal(3)
    for past, flag in (
        (normal(3), True),
        (normal(0), False),
        (normal(5), False),
        (normal(1), True),
    ):
        assert_agrees(served, built, {"x": x, "past": past, "flag": np.array([flag])})
    assert compiles[-2:] == [["n", "past.0"], ["n"]]
    with pytest.raises(st.InputError, match=r"needs n == 'past.0', but they are 3 and 2"):
        served.run(None, {"x": x, "past": normal(2), "flag": np.array([True])})
    with pytest.raises(st.InputError, match="'past' must have size n"):
        served.program(x, normal(0), np.array([False]))


def test_a_squeeze_with_no_axes(compiles):
    built = model("float[b, 4, 1, 1] x", "y = Squeeze(x)")
    program = st.compile(built, target="reference")
    for batch in (3, 1, 2, 1, 0):
        assert_agrees(program, built, {"x": normal(batch, 4, 1, 1)})
    assert compiles == [["b"], [], []]
    with pytest.raises(st.ModelError, match="name the axes to squeeze"):
        st.optimize(built)


#: How PyTorch exports `x.squeeze(0)`.
SQUEEZE = (
    f"{ints(zero=[0], one=[1])} size = Shape<end = 1>(x) is_one = Equal(size, one) "
    f"z = {branch('a = Squeeze(x, zero)', 'b = Identity(x)')}(is_one)"
)


def test_a_squeeze_of_an_axis_that_may_not_be_one(compiles):
    built = model("float[b, n] x", f"{SQUEEZE} y = Relu(z)")
    program = st.compile(built, target="reference")
    for shape in ((3, 4), (1, 4), (2, 5), (1, 7)):
        assert_agrees(program, built, {"x": normal(*shape)})
    assert compiles == [["b", "n"], ["n"]]


@pytest.mark.parametrize("squeeze", [SQUEEZE, "z = Squeeze(x)"], ids=["If", "Squeeze"])
def test_later_nodes_may_need_the_squeezed_rank(squeeze, compiles):
    built = model("float[b, 2, n] x", f"{squeeze} y = Transpose<perm = [1, 0]>(z)")
    served = session(built)
    for size in (4, 5):
        assert_agrees(served, built, {"x": normal(1, 2, size)})
    assert compiles == [["n"]]
    with pytest.raises(st.ModelError, match=r"It was assumed that .* node 'z'; fix the sizes"):
        st.compile(built)


@pytest.mark.parametrize(
    ("given", "body", "values"),
    [
        ("int64[1]", "y = ReduceSum(x, k)", [[0], [1], [0]]),
        ("int64[4]", "y = Pad(x, k)", [[0, 1, 2, 0], [1, 0, 0, 0]]),
        ("float[2]", "y = Resize(x, , k)", [[1, 2], [2, 0.5]]),
        ("int64[2]", "y = Reshape(x, k)", [[3, 4], [-1, 2], [0, -1]]),
        ("int64[r]", "y = Reshape(x, k)", [[12], [2, -1, 2]]),
    ],
)
def test_axes_pads_scales_and_codes_may_be_fed(given, body, values):
    served = session(built := model(f"float[n, 4] x, {given} k", body))
    for value in values:
        k = np.array(value, "f" if "float" in given else "i8")
        expected = assert_agrees(served, built, {"x": normal(3, 4), "k": k})
        assert_same(served.run(["y"], {"x": normal(3, 4), "k": k.tolist()})[0], expected[0])


def test_pads_may_be_computed_from_shapes_in_floats(compiles):
    body = "s = Shape(x) f = Cast<to = 1>(s) r = Sqrt(f) p = Cast<to = 7>(r)"
    built = model("float[n] x", f"{body} pads = Concat<axis = 0>(p, p) y = Pad(x, pads)")
    served = session(built)
    for size in (4, 10, 4):
        assert_agrees(served, built, {"x": normal(size)})
    assert compiles == [[], []]
    with pytest.raises(st.ModelError, match=r"no one program.*'pads'"):
        _ = served.program
    with pytest.raises(st.InputError, match="missing input 'x'"):
        served.run(None, {})


def test_an_initialiser_that_is_an_input_may_be_fed(compiles, tmp_path):
    built = model("float[n] x, float[3] w", "y = Mul(x, w)")
    built.graph.initializer.append(onnx.numpy_helper.from_array(normal(3), "w"))
    onnx.save(built, path := tmp_path / "model.onnx")
    served = st.InferenceSession(path, target="reference")
    for more in ({"w": normal(3, seed=1)}, {}, {"w": normal(3, seed=2)}):
        assert_agrees(served, built, {"x": normal(3), **more})
    assert len(compiles) == 2

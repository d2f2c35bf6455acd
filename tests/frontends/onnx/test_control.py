"""`If`, `Loop` and `Scan` as the front end gives them, on the reference."""

import numpy as np
import onnx
import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.frontends.onnx.files import data_files
from saturant.graph.tasks.control_flow import bodies_of, regions_of
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import CASES, GO_ON, branch, expected, floats, loop
from tests.frontends.running import assert_same, run

DOUBLE = loop("float[?] v", "float[?] w, float[?] row", f"{GO_ON} w = Add(v, v) row = Neg(v)")


@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name):
    built, calls = CASES[name]
    graph = load(built)
    for inputs in calls:
        for actual, wanted in zip(run(graph, inputs), expected(built, inputs), strict=True):
            if wanted.size:  # With no iteration, onnxruntime forgets the sizes of a slice.
                assert_same(actual, wanted, atol=1e-5)
            assert actual.shape[:1] == wanted.shape[:1]


def test_a_constant_condition_leaves_only_its_branch():
    body = branch("a = Neg(x)", "b = StringNormalizer(x)")
    built = model("float[n] x", f"{ints(two=2)} e = Size(x) c = Less(e, two) y = {body}(c)")
    graph = load(built, {"n": 1})
    assert not bodies_of(graph)
    assert_same(run(graph, [np.float32([3])])[0], np.float32([-3]))
    with pytest.raises(
        st.ModelError, match=r"If node 'y': its else_branch: unsupported .* StringNormalizer"
    ):
        load(built)


@pytest.mark.parametrize("made", ["Optional(x)", "Optional<type = float[3]>()"])
def test_an_optional_chooses_a_branch(made):
    choice = branch("a = OptionalGetElement(o)", "b = Neg(x)")
    built = model("float[3] x", f"o = {made} c = OptionalHasElement(o) y = {choice}(c)")
    assert_same(run(load(built), [x := floats(3)])[0], expected(built, [x])[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = OptionalGetElement(o)", "its optional is empty"),
        ("y = Identity(o)", "'y' is an empty optional"),
        ("y = SequenceLength(o)", "an empty optional as its input"),
        (f"y = {branch('a = Identity(o)', 'b = Optional(x)')}(c)", "empty optional as an output"),
    ],
)
def test_an_empty_optional_is_only_asked_about(body, message):
    with pytest.raises(st.ModelError, match=message):
        load(model("float[3] x, bool c", f"o = Optional<type = float[3]>() {body}"))


def test_a_loop_that_cannot_start_is_dropped():
    graph = load(model("float[n] x", f'{ints(m=0)} y, z = {DOUBLE}(m, "", x)', outputs="y z"))
    assert not bodies_of(graph)
    assert [x.shape for x in run(graph, [floats(3)])] == [(3,), (0, 3)]


def test_sizes_that_do_not_change_stay_known():
    graph = load(model("float[n] x", f'm = Size(x) y, z = {DOUBLE}(m, "", x)', outputs="y z"))
    assert not graph.counts
    assert [x.shape for x in run(graph, [floats(0)])] == [(0,), (0, 0)]


def test_a_value_of_which_only_the_shape_is_used_is_no_operand():
    body = branch("s = Shape(h) a = ConstantOfShape(s)", "b = Identity(z)")
    graph = load(model("bool c, float[n] x, float[m] z", f"h = Exp(x) y = {body}(c)"))
    assert "Exp" not in {node.op.name for node in graph.nodes}
    assert run(graph, [np.array(True), floats(3), floats(2)])[0].shape == (3,)


def test_what_follows_from_weights_is_a_constant_in_a_body():
    """A merged decoder's branches multiply by the transpose of their table of embeddings."""
    body = f"t = Transpose(w) y = {branch('a = MatMul(x, t)', 'b = Neg(x)')}(c)"
    built = model("float[40] x, bool c", body)
    built.graph.initializer.append(onnx.numpy_helper.from_array(floats(40, 40), "w"))
    graph, inputs = load(built), [floats(40), np.array(True)]
    assert "Transpose" not in str([node.op.name for node in graph.nodes])
    assert_same(run(graph, inputs)[0], expected(built, inputs)[0], atol=1e-4)


def test_a_region_waits_for_what_its_body_reads():
    built = model("bool c, float[n] x", f"y = {branch('a = Neg(h)', 'b = Abs(h)')}(c) h = Exp(x)")
    graph = load(built)
    ((position, _),) = regions_of(graph)
    assert "Exp" in {graph.nodes[at].op.name for at in graph.needed([position])}


def test_external_data_of_a_body_is_noticed():
    built = model("bool c, float[n] x", f"y = {branch('a = Neg(k)', 'b = Abs(x)')}(c)")
    tensor = built.graph.node[0].attribute[0].g.initializer.add(name="k")
    tensor.external_data.add(key="location", value="k.bin")
    assert data_files(built) == ["k.bin"]


def scan(attributes="num_scan_inputs = 1", inputs="x"):
    return f"y = Scan<{attributes}, body = g (float e) => (float o) {{ o = Neg(e) }}>({inputs})"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"y = {branch('a = Neg(x)', 'b = Neg(ghost)')}(c)", "reads the undefined value 'ghost'"),
        (f"y = {branch('a = Neg(x)', 'b = Neg(y)')}(c)", "depends on a cycle"),
        (
            f"y = {branch('a = Neg(x)', 'b = Size(x)')}(c)",
            r"float32\[n\] and int64\[\] as output 0",
        ),
        (f"y = {branch('a = Neg(x)', 'b = Neg(x)')}(x)", "a condition must be bool"),
        (f"y, z = {branch('a = Neg(x)', 'b = Neg(x)')}(c)", "has 1 outputs, not 2"),
        (f'y = {DOUBLE}("", "", x)', "it never ends"),
        (f'y = {DOUBLE}(x, "", x)', "trip count is not an int64"),
        (f'y = {DOUBLE}("", c, x, x)', "its body has 3 inputs, not 4"),
        (f'y, z, u = {DOUBLE}("", c, x)', "3 outputs, but its body gives 2"),
        (
            "y = " + loop("float[?] v", "int64 w", f"{GO_ON} w = Size(v)") + '("", c, x)',
            r"turns carried value 0 from float32\[n\] into int64\[\]",
        ),
        (scan("num_scan_inputs = 2"), "no 2 inputs to scan"),
        (scan("num_scan_inputs = 1, scan_input_axes = [3]"), "axis 3 is out of range"),
        (scan("num_scan_inputs = 1, scan_output_directions = [0, 1]"), "1 scan outputs"),
    ],
    ids=lambda text: text[-30:],
)
def test_bad_regions_are_refused(body, message):
    with pytest.raises(st.ModelError, match=message):
        load(model("bool c, float[n] x", body))


def test_nesting_has_a_limit():
    built = model("bool c, float[n] x", f"y = {branch('a = Neg(x)', 'b = Neg(x)')}(c)")
    whole, node = onnx.NodeProto(), built.graph.node[0]
    whole.CopyFrom(node)
    whole.output[0] = "a"
    for _ in range(12):
        node = node.attribute[0].g.node[0]
        node.CopyFrom(whole)
    with pytest.raises(st.ModelError, match="nested more than 12 deep"):
        load(built)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("row = Gather(x, i)", "in iteration 3: .* index 3 is out of range"),
        (
            f"{ints(zero=[0])} to = Unsqueeze(i, zero) row = Slice(x, zero, to)",
            r"in iteration 1: the scan output 'row' has the shape \[1\], but had \[0\]",
        ),
    ],
)
def test_an_error_names_its_iteration(statement, message):
    body = loop("float[?] v", "float[?] w, float row", f"{GO_ON} w = Neg(v) {statement}")
    built = model("int64 m, float[n] x", f'[walk] z, y = {body}(m, "", x)')
    with pytest.raises(st.InputError, match=f"'walk': {message}"):
        st.compile(built, target="reference")(5, floats(3))

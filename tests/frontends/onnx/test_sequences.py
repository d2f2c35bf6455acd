"""Sequences whose length only a call can tell, and the batched `Scan` of opset 8."""

import pytest

import saturant as st
from saturant.frontends.onnx import load
from saturant.graph.in_place import appended
from saturant.graph.tasks.control_flow import bodies_of
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import GO_ON, branch, calls, expected, floats, loop
from tests.frontends.running import assert_same

LIST = "seq(float[?, ?])"
NUMBERS = ints(zero=0, one=1, two=2, last=-1, first=[0], second=[1])
SCALED = "f = Cast<to = 1>(i) e = Mul(x, f)"
FRONT = "to = Add(i, one) end = Unsqueeze(to, first) e = Slice(x, first, end, second)"


def listing(step, after, start="s0 = SequenceEmpty()", outputs="y"):
    """A loop whose step makes the sequence `new` of `old`, and then statements about `s`."""
    repeated = loop(f"{LIST} old", f"{LIST} new", f"{GO_ON} {step}")
    body = f'{NUMBERS} {start} s = {repeated}(m, "", s0) {after}'
    return model("int64 m, float[n, k] x", body, outputs=outputs)


def either(then, otherwise):
    return branch(then, otherwise, f"{LIST} a", f"{LIST} b")


def inner_loop(step):
    return loop(f"{LIST} old2", f"{LIST} new2", f"on2 = Identity(go2) {step}", depth=2)


APPEND, CAT = "new = SequenceInsert(old, e)", "y = ConcatFromSequence<axis = 1>(s)"
STACK, WITH_X = "y = ConcatFromSequence<axis = -2, new_axis = 1>(s)", "s0 = SequenceConstruct(x)"
TRIPS = calls([4, floats(2, 5)], [1, floats(1, 1)], [3, floats(3, 2)])
NEGATE = "SequenceMap<body = g (float[?, ?] p, float[?, ?] q) => (float[?, ?] r)"
NEGATE += " { t = ReduceSum(q) r = Sub(t, p) }>"
SUMS = "g (float[?] v, float[?] e) => (float[?] w, float[?] o) { w = Add(v, e) o = Mul(w, e) }"

CASES = {
    "cat": (listing(f"{SCALED} {APPEND}", CAT), TRIPS),
    "stack": (
        listing(f"{SCALED} {APPEND}", f"{STACK} z = SequenceLength(s)", outputs="y z"),
        TRIPS,
    ),
    "sizes that differ": (
        listing(f"{FRONT} {APPEND}", f"{CAT} z = SequenceAt(s, last)", outputs="y z"),
        TRIPS,
    ),
    "sizes that might differ, stacked": (
        listing(f"{FRONT} {APPEND}", STACK),
        calls([3, floats(2, 1)]),
    ),
    "the last item is read": (
        listing(f"p = SequenceAt(old, last) e = Add(p, x) {APPEND}", STACK, WITH_X),
        [*TRIPS, *calls([0, floats(2, 2)])],
    ),
    "an empty list is read once it has items": (
        listing(
            "c = Greater(i, zero) e = "
            + branch("p = SequenceAt(old, last) a = Sin(p)", "b = Identity(x)")
            + f"(c) {APPEND}",
            CAT,
        ),
        TRIPS,
    ),
    "an append in a branch": (
        listing(
            f"{SCALED} r = Mod(i, two) c = Equal(r, zero) mid = "
            + either("a = SequenceInsert(old, e)", "b = Identity(old)")
            + "(c) new = SequenceInsert(mid, x)",
            CAT,
        ),
        TRIPS,
    ),
    "appends in an inner loop": (
        listing(
            f'{FRONT} new = {inner_loop("new2 = SequenceInsert(old2, e)")}(i, "", old)', CAT, WITH_X
        ),
        TRIPS,
    ),
    "an inner loop that reads": (
        listing(
            "new = "
            + inner_loop("p = SequenceAt(old2, i2) e = Cos(p) new2 = SequenceInsert(old2, e)")
            + '(i, "", old)',
            CAT,
            WITH_X,
        ),
        TRIPS,
    ),
    "inserts and erases anywhere": (
        listing(
            f"{FRONT} h = Div(i, two) both = SequenceInsert(old, e, h)"
            " more = SequenceInsert(both, x, zero) new = SequenceErase(more, one)",
            f"t = SequenceErase(s) u = SequenceInsert(t, x, last) {CAT.replace('(s)', '(u)')}",
            "s0 = SequenceConstruct(x, x)",
        ),
        TRIPS,
    ),
    "a length that stays": (
        listing(
            "p = SequenceAt(old, zero) e = Neg(p) rest = SequenceErase(old, zero)"
            " new = SequenceInsert(rest, e)",
            CAT,
            "w = Exp(x) s0 = SequenceConstruct(x, w)",
        ),
        TRIPS,
    ),
    "the items of a split": (
        listing(
            f"at = Mod(i, count) e = SequenceAt(parts, at) {APPEND}",
            CAT,
            "parts = SplitToSequence<axis = 1>(x, two) count = SequenceLength(parts)"
            " s0 = SequenceEmpty()",
        ),
        TRIPS,
    ),
    "a split at lengths from data": (
        model(
            "int64[p] lengths, int64 at, float[2, k] x",
            "s = SplitToSequence<axis = -1>(x, lengths) y = SequenceAt(s, at)",
        ),
        calls([[1, 0, 3], -1, floats(2, 4)], [[2, 2], 0, floats(2, 4)]),
    ),
    "a map": (
        model(
            "float[n, k] x",
            f"{NUMBERS} parts = SplitToSequence<axis = 1>(x, two) s = {NEGATE}(parts, x) {CAT}"
            f" pair = SequenceConstruct(x, y) u = {NEGATE}(pair, pair) z = SequenceAt(u, one)",
            outputs="y z",
        ),
        calls([floats(2, 5)], [floats(1, 2)]),
    ),
    "a batched scan": (
        model(
            "int64[b] lengths, float[b, 2] h, float[b, t, 2] x",
            f"y, z = Scan<num_scan_inputs = 1, directions = [1], body = {SUMS}>(lengths, h, x)",
            opset=8,
            outputs="y z",
        ),
        calls([[3, 1, 2], floats(3, 2), floats(3, 3, 2)], [[2], floats(1, 2), floats(1, 2, 2)]),
    ),
}


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_against_onnxruntime(name, target):
    built, inputs = CASES[name]
    program = st.compile(built, target=target, threads=1)
    assert target == "reference" or program.plan.python_tasks == ()
    for arrays in inputs:
        feeds = {x.name: array for x, array in zip(program.inputs, arrays, strict=True)}
        for pair in zip(program.run(None, feeds), expected(built, arrays), strict=True):
            assert_same(*pair, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("cat", 1),
        ("the last item is read", 1),
        ("an append in a branch", 1),
        ("appends in an inner loop", 2),
    ],
)
def test_a_list_grows_at_its_end_and_no_inner_region_is_given_it(name, tensors):
    (body,) = bodies_of(load(CASES[name][0]))
    assert appended(body.graph) == {at: (1 + at, 0) for at in range(tensors)}
    carried = {port.node for port in body.graph.inputs[1 : 1 + tensors]}
    packs = [node for node in body.graph.nodes if node.op.name == "Pack"]
    assert all(carried.isdisjoint(node.inputs) for node in packs)


def test_a_list_whose_length_stays_needs_no_count():
    assert not load(CASES["a length that stays"][0]).counts


@pytest.mark.parametrize(
    ("built", "message"),
    [
        (listing(f"{FRONT} {APPEND}", STACK), "node 'y' needs"),
        (listing(f"{SCALED} {APPEND}", "y = SequenceAt(s, m)"), "index 3 is out of range"),
        (listing(f"{FRONT} {APPEND}", "y = SequenceAt(s, m)"), "node 'y' needs"),
        (listing("new = SequenceErase(old)", CAT, WITH_X), "in iteration 1: node 'new' needs"),
    ],
)
def test_bad_calls_are_refused(built, message):
    with pytest.raises(st.InputError, match=message):
        st.compile(built, target="reference")(3, floats(2, 4))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (f"e = Size(x) {APPEND}", r"as unlike as float32\[n, k\] and int64\[\]"),
        (f"e = Transpose(x) {APPEND}", "may differ on more than one axis"),
        ("new = Neg(x)", "turns a sequence into a tensor"),
    ],
)
def test_lists_that_one_tensor_cannot_hold_are_refused(step, message):
    with pytest.raises(st.ModelError, match=message):
        load(listing(step, CAT, WITH_X))

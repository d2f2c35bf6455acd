"""Branches and loops whose control is native."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest

import saturant as st
from saturant.backends.cpu.runtime.frame import CallFrame
from saturant.backends.cpu.runtime.records import CallRecord
from saturant.graph.tasks.control_flow import Body
from tests.frontends.onnx.models import ints, model
from tests.frontends.onnx.regions import CASES, GO_ON, branch, expected, floats, loop
from tests.frontends.running import assert_same

slow = partial(pytest.param, marks=pytest.mark.slow)
SUMS = "axis = Constant<value_int = 0>()"
MODELS = {
    "a pass": model(
        "bool c, float[n] x",
        f"{SUMS} h = Exp(x) z = {branch('a = Identity(h)', 'b = Neg(h)')}(c)"
        " s = CumSum(z, axis) t = CumSum(s, axis) u = CumSum(t, axis) y = Add(u, z)",
    ),
    "results as outputs": model(
        "bool c, float[n] x", f"y = {branch('a = Concat<axis = 0>(x, x)', 'b = Neg(x)')}(c)"
    ),
    "an exchange": model(
        "int64 m, float[n] x, float[k] z",
        "y, y2 = "
        + loop(
            "float[?] p, float[?] q",
            "float[?] r, float[?] s",
            f"{GO_ON} r = Identity(q) s = Concat<axis = 0>(q, p)",
        )
        + '(m, "", x, z)',
        outputs="y y2",
    ),
    "a branch that may keep the state": model(
        "bool[t] cs, float[n] x",
        "m = Size(cs) y = "
        + loop(
            "float[?] v",
            "float[?] w",
            f"{GO_ON} c = Gather(cs, i) w = "
            + branch(f"{SUMS} a = CumSum<reverse = 1>(v, axis)", "b = Identity(v)")
            + "(c)",
        )
        + '(m, "", x)',
    ),
    "appends": model(
        "int64 m, float[n] x",
        "y = "
        + loop("float[?] v", "float[?] w", f"{GO_ON} e = Neg(x) w = Concat<axis = 0>(v, e)")
        + '(m, "", x)',
    ),
    "counts": model(
        "int64 m, float[n] x",
        "y, sizes = "
        + loop(
            "float[?] v",
            "float[?] w, int64 size",
            "mean = ReduceMean(v) big = Greater(v, mean) w = Compress(v, big) size = Size(w)"
            f" {ints(one=1)} on = Greater(size, one)",
        )
        + '(m, "", x)',
        outputs="y sizes",
    ),
    "a look-up": model(
        "int64 m, float[n] x",
        "[walk] z, y = "
        + loop("float[?] v", "float[?] w, float row", f"{GO_ON} w = Identity(v) row = Gather(x, i)")
        + '(m, "", x)',
    ),
    "nothing": model(
        "int64 m, float[n] x",
        "y = " + loop("float[?] v", "float[?] w", f"{GO_ON} w = Identity(v)") + '(m, "", x)',
    ),
}


@cache
def compiled(name):
    return st.compile(MODELS[name], threads=1)


def assert_agrees(program, built, *inputs):
    inputs = [np.asarray(x) for x in inputs]
    actual = program.run(None, {x.name: a for x, a in zip(program.inputs, inputs, strict=True)})
    for ours, theirs in zip(actual, expected(built, inputs), strict=True):
        assert_same(ours, theirs, atol=1e-4, rtol=1e-4)


def blocks_copied(program):
    """The blocks that each call with two tensors had, when it last ran."""
    (frame,) = program.executable._idle
    calls = frame.table.calls.items()
    return [int(frame.words[at + CallRecord.blocks]) for at, x in calls if len(x.tensors) == 2]


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("a pass", [(True, floats(50)), (False, floats(50))]),
        ("results as outputs", [(True, floats(5)), (False, floats(40_000)), (True, floats(0))]),
        slow("an exchange", [(m, floats(2), floats(3)) for m in (7, 0, 1, 12)]),
        slow("a branch that may keep the state", [(floats(12) > 0, floats(40) / 99)] * 2),
        ("appends", [(m, floats(n)) for m, n in ((300, 5), (0, 2), (3, 0), (2, 900))]),
        slow("counts", [(99, floats(500)), (2, floats(50))]),
    ],
)
def test_no_body_is_called_from_python(name, calls, monkeypatch):
    program = compiled(name)
    monkeypatch.delattr(Body, "run")
    assert program.plan.python_tasks == () and "runs in native code" in str(program.plan)
    for inputs in calls:
        assert_agrees(program, MODELS[name], *inputs)


def test_a_second_call_needs_no_more_memory(monkeypatch):
    program, x = compiled("appends"), floats(300)
    first = program(99, x)
    monkeypatch.delattr(CallFrame, "grow")
    np.testing.assert_equal(program(99, x), first)


def test_needless_copies_are_skipped():
    compiled("results as outputs")(False, floats(9))
    assert blocks_copied(compiled("results as outputs"))[-1] == 0
    compiled("nothing")(3, floats(9))
    assert blocks_copied(compiled("nothing")) == [0, 1]
    for _ in range(2):
        compiled("appends")(5, floats(9))
    assert sorted(blocks_copied(compiled("appends"))) == [0, 1, 1]


def test_a_branch_passes_an_operand_on_without_a_copy():
    program = compiled("a pass")
    program(True, floats(9))
    (frame,) = program.executable._idle
    addresses, graph = frame.table.program.addresses, program.executable.graph
    pair = [at for at, node in enumerate(graph.nodes) if node.op.name in ("Exp", "At")]
    assert len(pair) == 2 and len({frame.words[addresses[at]] for at in pair}) == 1


def test_an_error_names_its_iteration_and_the_next_call_works():
    program = compiled("a look-up")
    with pytest.raises(st.InputError, match=r"'walk': in iteration 3: .* index 3 is out of range"):
        program(5, floats(3))
    assert_agrees(program, MODELS["a look-up"], 3, floats(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            f"{ints(zero=[0])} to = Unsqueeze(i, zero) row = Slice(x, zero, to)",
            r"in iteration 1: the scan output 'row' has the shape \[1\], but had \[0\]",
        ),
        (
            f"{ints(two=2)} c = Less(i, two) row = "
            + branch("a = Neg(x)", "b = Add(x, z)")
            + "(c)",
            r"in iteration 2: .* in its else_branch: node 'b' needs .* they are 3 and 2",
        ),
    ],
)
def test_a_bad_size_is_worded_as_on_the_reference(statement, message):
    body = loop("float[?] v", "float[?] w, float[?] row", f"{GO_ON} w = Neg(v) {statement}")
    built = model("int64 m, float[n] x, float[k] z", f'[walk] u, y = {body}(m, "", x)')
    for target in ("reference", "cpu"):
        with pytest.raises(st.InputError, match=f"'walk': {message}"):
            st.compile(built, target=target, threads=1)(5, floats(3), floats(2))


def test_a_signal_ends_a_loop_that_has_no_work():
    def interrupt(*_):
        raise KeyboardInterrupt

    program, before = compiled("nothing"), signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            program(2**62, floats(2))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert program(2, np.float32([4])).tolist() == [4]


def test_callers_share_nothing():
    program, xs = compiled("appends"), floats(16, 7)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(program, range(500, 516), xs))
    for m, x, y in zip(range(500, 516), xs, found, strict=True):
        np.testing.assert_array_equal(y, np.concatenate([x, *[-x] * m]))


def test_a_profile_times_a_region_as_one_launch():
    program = compiled("a look-up")
    profile = program.profile(2000, floats(2000))
    (region,) = (x for x in profile.launches if x.device == "native")
    assert len(profile.launches) == len(program.plan.launches)
    assert region.seconds > 0 and len(region.kernels[0].blocks) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_saved_program_is_native_and_a_debugged_one_agrees(name, tmp_path):
    built, calls = CASES[name]
    st.compile(built, threads=2).save(tmp_path / "saved")
    programs = [st.load(tmp_path / "saved"), st.compile(built, debug="memory")]
    assert [bool(x.plan.python_tasks) for x in programs] == [False, True]
    for inputs in calls:
        np.testing.assert_equal(*(program(*inputs) for program in programs))


@pytest.mark.slow
def test_tasks_in_python_meet_native_regions():
    """One reads a result that lies in another's, and one is in a body."""

    def function(flag, x):
        first = np.linalg.solve(x, x.T)
        kept = st.cond(flag, lambda: first, lambda: -first)
        second = np.linalg.solve(x, kept)
        third = np.linalg.solve(x, second)
        return st.cond(flag, lambda: np.linalg.solve(x, third) + kept, lambda: second)

    x = floats(4, 4) + 4 * np.eye(4, dtype=np.float32)
    program = st.compile(function, (np.array(True), x), threads=1)
    assert program.plan.python_tasks.count("If") == 1
    for flag in map(np.array, (True, False)):
        assert_same(program(flag, x), function(flag, x), atol=1e-5)

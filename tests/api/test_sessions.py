"""State that passes between calls, and the stand-in for onnxruntime's session."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import saturant as st
from saturant.backends.cpu.runtime.records import CallRecord
from tests.api import models

STATE = {"keys_out": "keys", "values_out": "values", "total_out": "total"}


def decoder():
    """Attention over a cache of two heads, with a running total beside it."""
    text = """
        decode (float[b, 2, n, 8] x, float[b, 2, past, 8] keys, float[b, 2, past, 8] values,
                float[b] total)
            => (float[b, 2, n, 8] y, float[b, 2, all, 8] keys_out, float[b, 2, all, 8] values_out,
                float[b] total_out)
        <int64[3] axes = {1, 2, 3}> {
            k = MatMul (x, w)
            keys_out = Concat <axis = 2> (keys, k)
            values_out = Concat <axis = 2> (values, x)
            turned = Transpose <perm = [0, 1, 3, 2]> (keys_out)
            scores = MatMul (x, turned)
            weights = Softmax (scores)
            y = MatMul (weights, values_out)
            sum = ReduceSum <keepdims = 0> (y, axes)
            total_out = Add (total, sum)
        }"""
    return models.parse(text, w=models.normal(8, 8) / 3)


@pytest.fixture(scope="module")
def program():
    return st.compile(decoder())


def steps(lengths):
    return [models.normal(3, 2, n, 8) + np.float32(at / 9) for at, n in enumerate(lengths)]


def by_hand(program, xs):
    keys = values = np.zeros((3, 2, 0, 8), np.float32)
    total = np.zeros(3, np.float32)
    for x in xs:
        y, keys, values, total = program(x, keys, values, total)
        yield y, {"keys": keys, "values": values, "total": total}


def assert_follows(session, program, xs):
    for x, (y, state) in zip(xs, by_hand(program, xs), strict=True):
        np.testing.assert_allclose(session(x), y, rtol=1e-4, atol=1e-5)
        for name, value in session.state.items():
            np.testing.assert_allclose(value, state[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["cpu", "loaded", "reference"])
def test_a_session_equals_feeding_the_outputs_back(program, kind, monkeypatch):
    monkeypatch.setattr("saturant.backends.cpu.runtime.stores._FIRST_BYTES", 0)
    others = {
        "cpu": lambda: program,
        "loaded": lambda: pickle.loads(pickle.dumps(program)),
        "reference": lambda: st.compile(decoder(), target="reference"),
    }
    session = others[kind]().session(state=STATE)
    assert [x.name for x in (*session.inputs, *session.outputs)] == ["x", "y"]
    assert_follows(session, program, steps([5, 1, 1, 0, 1, 9, 1, 40, 1]))
    session.reset()
    assert_follows(session, program, steps([2, 1]))


def copied(session, *arguments):
    """How many blocks of a session's next call copy each input."""
    built = session._program.executable
    session(*arguments)
    (frame,), counts = built._idle, {}
    names = {port.node: port.name for port in built.graph.inputs}
    for record, call in frame.table.calls.items():
        if len(call.tensors) == 2 and call.tensors[0] in names:
            blocks = int(frame.words[record + CallRecord.blocks])
            counts.setdefault(names[call.tensors[0]], []).append(blocks)
    return counts


def test_the_cache_is_neither_moved_nor_copied(program):
    session, addresses = program.session(state=STATE), set()
    for x in steps([5, 1, 1, 1]):
        blocks = copied(session, x)
        addresses.add(session._state._array(1).ctypes.data)
    assert len(addresses) == 1
    assert blocks["keys"] == blocks["values"] == [0]
    assert any(x.used for x in program.plan.rules if x.name == "append-in-place")


def test_a_session_runs_the_programs_own_code(program, tmp_path, monkeypatch):
    program.save(tmp_path / "saved")
    monkeypatch.setattr("saturant.engine.search.saturate", None)
    loaded = st.load(tmp_path / "saved")
    session = loaded.session(STATE)
    assert_follows(session, loaded, steps([3, 1]))  # Plain calls come between the session's.
    assert session._program.executable is loaded.executable
    assert copied(session, steps([1])[0])["keys"] == [0]


@pytest.mark.slow
def test_without_its_rule_a_cache_is_fed_back(program):
    session = st.compile(decoder(), without="append-in-place").session(STATE)
    assert_follows(session, program, steps([5, 1, 1]))
    assert copied(session, steps([1])[0])["keys"] == [1]


@pytest.mark.parametrize("cost", ["memory", "flops", "measured"])
@pytest.mark.slow
def test_any_cost_appends_in_place(program, cost):
    session = st.compile(decoder(), cost=cost).session(STATE)
    assert_follows(session, program, steps([5, 1, 1]))
    assert copied(session, steps([1])[0])["keys"] == [0]


def test_a_cache_that_is_no_state_is_given_and_returned(program):
    session, xs = program.session({"keys_out": "keys"}), steps([4, 1, 2])
    values, total = np.zeros((3, 2, 0, 8), np.float32), np.zeros(3, np.float32)
    for x, (expected, state) in zip(xs, by_hand(program, xs), strict=True):
        y, values, total = session(x, values, total)
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(values, state["values"])


@pytest.mark.usefixtures("sorts_are_tasks")
def test_a_cache_that_a_task_reads_or_a_count_sizes(monkeypatch):
    monkeypatch.setattr("saturant.backends.cpu.runtime.stores._FIRST_BYTES", 0)

    def step(x, sorted_, kept):
        sorted_, new = np.concatenate([sorted_, x], 1), x[:, x[0] > 0]
        return np.sort(sorted_), sorted_, np.concatenate([kept, new], 1)

    specs = [st.Spec("float32", (2, name)) for name in ("n", "a", "b")]
    session, state = st.compile(step, specs).session(), [np.zeros((2, 0), np.float32)] * 2
    for n in (3, 1, 20, 2):
        expected, *state = step(x := models.normal(2, n), *state)
        np.testing.assert_array_equal(session(x), expected)
    np.testing.assert_array_equal(session.state["kept"], state[1])


@pytest.fixture(scope="module")
def chat():
    """A decoder with the inputs that Optimum gives one."""
    text = """
        decode (int64[b, n] input_ids, int64[b, all] attention_mask, int64[b, n] position_ids,
                float[b, past, 8] "past_key_values.0.key")
            => (float[b, n, 8] logits, float[b, total, 8] "present.0.key")
        <int64[1] one = {1}, float low = {-1e9}, float zero = {0}> {
            tokens = Gather (table, input_ids)
            places = Gather (table, position_ids)
            x = Sub (tokens, places)
            "present.0.key" = Concat <axis = 1> ("past_key_values.0.key", x)
            turned = Transpose <perm = [0, 2, 1]> ("present.0.key")
            scores = MatMul (x, turned)
            flags = Cast <to = 9> (attention_mask)
            seen = Unsqueeze (flags, one)
            masked = Where (seen, scores, low)
            weights = Softmax (masked)
            logits = MatMul (weights, "present.0.key")
        }"""
    model = models.parse(text, table=models.normal(40, 8) / 2)
    return model, st.compile(model, target="reference")


IDS = np.arange(24).reshape(2, 12)


def test_a_session_finds_its_state_and_makes_masks_and_positions(chat):
    model, reference = chat
    session, past = st.compile(model).session(), np.zeros((2, 0, 8), np.float32)
    mask = np.ones((2, 12), np.int64)
    for start, stop in ((0, 5), (5, 6), (6, 9)):
        positions = np.tile(np.arange(start, stop), (2, 1))
        expected, past = reference(IDS[:, start:stop], mask[:, :stop], positions, past)
        np.testing.assert_allclose(session(IDS[:, start:stop]), expected, rtol=1e-4, atol=1e-5)
    assert session.length == 9


def test_a_padded_prompt_stays_masked(chat):
    padded, alone = chat[1].session(), chat[1].session()
    padded(IDS[:, :5], attention_mask=np.array([[1] * 5, [0, 0, 1, 1, 1]]))
    alone(IDS[1:, 2:5])
    padded(IDS[:, 9:])
    padded = copy.copy(padded)
    padded.truncate(5)
    np.testing.assert_allclose(padded(IDS[:, 5:7])[1:], alone(IDS[1:, 5:7]), rtol=1e-5, atol=1e-6)


def test_a_cache_in_f16_is_rounded_once(chat):
    program, exact = st.compile(chat[0], kv_cache="f16"), chat[1].session()
    session = program.session()
    for ids in (IDS[:, :5], IDS[:, 5:6]):
        np.testing.assert_allclose(session(ids), exact(ids), atol=3e-3)
    (kept,), (wide,) = session.state.values(), exact.state.values()
    np.testing.assert_array_equal(kept, wide.astype(np.float16), strict=True)
    assert program.inputs[-1].dtype == program.outputs[-1].dtype == np.float16
    with pytest.raises(st.OptionError, match="needs a cache"):
        st.compile(models.pair(), kv_cache="f16")


def test_a_session_is_cut_back(program):
    state = {name: STATE[name] for name in ("keys_out", "values_out")}
    session, xs, total = program.session(), steps([4, 3, 2]), np.zeros(3, np.float32)
    assert session._feeds == state
    session(xs[0], total), session(xs[1], total)
    session.truncate(4)
    *_, (expected, _) = by_hand(program, xs[::2])
    np.testing.assert_allclose(session(xs[2], total)[0], expected, rtol=1e-4, atol=1e-5)
    for bad in (7, -1, 2.0):
        with pytest.raises(st.InputError, match="the length must be"):
            session.truncate(bad)
    (whole := program.session(STATE))(xs[0])
    with pytest.raises(st.InputError, match="cannot cut back the state 'total'"):
        whole.truncate(2)
    with pytest.raises(st.InputError, match="no output appends"):
        st.compile(models.pair(), target="reference").session()


def test_an_older_programs_limit_was_for_its_pool_alone():
    model = models.parse(
        """g (float[n, 64] x, float[m, 64] past) => (float[k, 64] present) {
            new = MatMul (x, w)
            present = Concat <axis = 0> (past, new)
        }""",
        w=models.normal(64, 64),
    )
    new = st.compile(model)
    report = replace(new.plan, summary=replace(new.plan.summary, scratch_bytes=0))
    origin = replace(new.origin, options={**new.origin.options, "max_memory": 0})
    older = st.Program.of(replace(new, plan=report, origin=origin))
    assert older.bind(past=models.normal(2, 64))(models.normal(3, 64)).shape == (5, 64)


def test_a_cache_that_is_appended_twice_is_copied_once():
    model = models.parse("""
        g (float[n, 4] x, float[m, 4] past) => (float[k, 4] present) {
            present = Concat <axis = 0> (past, x, past)
        }""")
    session, x = st.compile(model).session({"present": "past"}), models.normal(2, 4)
    for _ in range(3):
        blocks = copied(session, x)
    assert sorted(blocks["past"]) == [0, 1]
    assert np.array_equal(session.state["past"], np.tile(x, (7, 1)))


def test_sessions_are_apart_and_can_be_forked(program):
    first, second, xs = program.session(STATE), program.session(STATE), steps([4, 1, 2])
    first(xs[0])
    second.reset(first.state)
    first(xs[2])
    np.testing.assert_allclose(second(xs[1]), [*by_hand(program, xs)][1][0], rtol=1e-4, atol=1e-5)


def test_a_call_that_raises_changes_nothing(program):
    session, xs = program.session(STATE), steps([4, 1])
    with pytest.raises(st.InputError):
        session(xs[0][:1, :1])
    session(xs[0])
    with pytest.raises(st.InputError, match="'x'"):
        session.run(None, {"x": xs[1][:2]})
    np.testing.assert_allclose(session(xs[1]), [*by_hand(program, xs)][1][0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"keys": "keys_out"}, "there is no output 'keys'"),
        ({"keys_out": "keys", "values_out": "keys"}, "two outputs feed"),
        ({"total_out": "keys"}, "cannot feed"),
        (["keys"], "must map outputs to inputs"),
    ],
)
def test_a_bad_state(program, state, message):
    with pytest.raises(st.InputError, match=message):
        program.session(state)


def test_switching_from_onnxruntime_is_one_import(tmp_path):
    onnx.save(model := models.embedding(), path := tmp_path / "model.onnx")
    feeds = {"ids": np.array([[1, 5, 2]]), "mask": np.array([[1, 1, 0]])}

    def use(library, source):
        options = library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = library.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        ports = [
            (x.name, x.type, x.shape) for x in (*session.get_inputs(), session.get_outputs()[0])
        ]
        return ports, session.get_providers(), session.run(["y"], feeds)[0].tolist()

    st.compile(path).save(tmp_path / "saved")
    expected = use(onnxruntime, path)
    for source in (path, model.SerializeToString(), tmp_path / "saved"):
        assert use(st, source) == expected


def test_lists_of_floats_are_rounded_as_onnxruntime_rounds_them():
    model = models.parse("g (float[n] x) => (float[n] y) { y = Neg (x) }").SerializeToString()
    session, feeds = st.InferenceSession(model), {"x": [0.1, 2]}
    expected = onnxruntime.InferenceSession(model).run(None, feeds)
    np.testing.assert_array_equal(session.run(None, feeds), expected, strict=True)
    with pytest.raises(st.InputError, match="input 'x' must hold only numbers"):
        session.run(None, {"x": [0.1, [2]]})


def test_a_provider_that_is_absent_is_passed_over():
    providers = [("TensorrtExecutionProvider", {}), "CPUExecutionProvider"]
    session = st.InferenceSession(models.pair().SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(st.ModelError, match="not an ONNX model"):
        st.InferenceSession(b"\xff\xff")


def test_a_first_state_takes_sizes_that_have_other_names():
    model = models.parse("""
        g (float[?, ?, 4] x, float[?, ?, 4] past) => (float[?, ?, 4] y, float[?, ?, 4] present) {
            present = Concat <axis = 1> (past, x)
            y = Neg (present)
        }""")
    session, x = st.compile(model).session({"present": "past"}), models.normal(3, 2, 4)
    session(x)
    assert np.array_equal(session(x), -np.concatenate([x, x], 1))
    assert copied(session, x)["past"] == [0]


def test_errors_number_the_axes_of_a_state_as_the_model_does(program):
    session = program.session(STATE)
    session(steps([2])[0])
    with pytest.raises(st.InputError, match="axis 0 of input 'keys' must have size b"):
        session(models.normal(5, 2, 1, 8))
    with pytest.raises(st.InputError, match="the state 'keys' must be"):
        session.reset({"keys": models.normal(3, 5, 1, 8)})
    for bad in (session.reset, program.session(STATE), lambda x: session.run(None, x)):
        with pytest.raises(st.InputError):
            bad([[1], [1, 2]])


@pytest.mark.parametrize(
    "fork", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_session_goes_its_own_way(program, fork):
    prompt, first, second = steps([3, 1, 1])
    session = program.session(STATE)
    session(prompt)
    other = fork(session)
    for branch, x in ((session, first), (other, second)):
        *_, (expected, _) = by_hand(program, [prompt, x])
        np.testing.assert_allclose(branch(x), expected, rtol=1e-4, atol=1e-5)


def test_another_size_of_batch_is_told_to_reset(program):
    session, (x,) = program.session(STATE), steps([2])
    session(x)
    with pytest.raises(st.InputError, match=r"from before, and reset\(\) starts again"):
        session(x[:1])
    session.reset()
    assert session(x[:1]).shape == (1, 2, 2, 8)

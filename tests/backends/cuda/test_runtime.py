"""Launches, transfers, memory and errors, as the emulator records them."""

import copy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads import jagged_columns
from saturant.backends.cuda.emulator import DeviceArray, Emulator
from saturant.backends.cuda.formulas import formulas
from saturant.backends.cuda.launches import COOPERATIVE, FORMS, SEVERAL, SINGLE, GridWork, arrange
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import evaluate, joined, symbol
from tests.backends.cuda.targets import compiled

TABLE = np.random.default_rng(0).integers(0, 99, (50, 300))


def lookup(i):
    return np.cumsum(np.cumsum(np.take(TABLE, i, 0), 0)[::-1], 1)[:, ::-1] + 1


def emulated(function, *arguments, **options):
    return compiled(function, *arguments, **options, target="cuda-emulated")


@pytest.fixture(scope="module")
def program():
    return emulated(lookup, st.Spec(np.int64, ("n",)))


@pytest.fixture
def events(monkeypatch):
    """What is asked of any emulator, as (method, arguments)."""
    found = []
    for name in ("allocate", "upload", "download", "launch", "capture"):
        method = getattr(Emulator, name)

        def record(self, *arguments, name=name, method=method):
            found.append((name, arguments))
            return method(self, *arguments)

        monkeypatch.setattr(Emulator, name, record)
    return found


def launches(events):
    return [arguments[0] for name, arguments in events if name == "launch"]


@pytest.mark.parametrize(
    ("forms", "shape"), [((SINGLE,), (1, False)), ((SEVERAL,), (3, False)), (FORMS, (1, True))]
)
def test_each_form_of_launch_gives_the_same(program, events, monkeypatch, forms, shape):
    monkeypatch.setattr(program.executable, "forms", forms)
    i = np.arange(50)
    np.testing.assert_array_equal(program(i), lookup(i))
    made = launches(events)
    assert (len(made), made[0].is_cooperative) == shape
    assert (max(x.blocks for x in made) == 1) == (forms == (SINGLE,))


def test_a_refused_cooperative_launch_falls_back(program, events, monkeypatch):
    executable, i = program.executable, np.arange(49)
    monkeypatch.setattr(executable, "forms", FORMS)
    monkeypatch.setattr(executable, "_capacity", lambda *_: 8)
    monkeypatch.setattr(executable.device, "capacity", lambda *_: 2)
    for _ in range(2):
        np.testing.assert_array_equal(program(i), lookup(i))
    refused, *others = launches(events)
    assert refused.is_cooperative and not any(x.is_cooperative for x in others)


def test_steps_share_a_launch_within_a_class_and_the_capacity():
    sizes = [(4, 1), (4, 2), (2, 30), (2, 0), (2, 9), (2, 1000), (2, 5)]
    steps = [GridWork(x, at, at + 1, items, 64, 0) for at, (x, items) in enumerate(sizes)]
    found = [(x.form, len(x.steps), x.blocks) for x in arrange(steps, lambda *_: 10, FORMS)]
    assert found == [(SINGLE, 2, 1), (COOPERATIVE, 2, 10), (SEVERAL, 1, 40), (SEVERAL, 1, 5)]


def test_repeated_sizes_replay_a_graph_and_allocate_only_results(program, events, monkeypatch):
    monkeypatch.setattr(program.executable, "forms", (SEVERAL,))
    for start in range(4):
        del events[:]
        i = np.arange(start, start + 31)
        np.testing.assert_array_equal(program(i), lookup(i))
        counts = Counter(name for name, _ in events)
        assert counts["capture"] == (start == 1)
    assert (counts["allocate"], counts["upload"]) == (1, 2)


def test_device_arrays_go_in_and_out_with_no_copy(program, events):
    i = np.arange(40)
    result = program(DeviceArray(i))
    np.testing.assert_array_equal(result.get(), lookup(i))
    moved = [x[1].nbytes for name, x in events if name in ("upload", "download")]
    assert len(moved) == 2 and moved[1] == 32  # The table goes in, and the status comes out.
    np.testing.assert_array_equal(program(DeviceArray(i[::-2])).get(), lookup(i[::-2]))
    np.testing.assert_array_equal(result.get(), lookup(i))
    with pytest.raises(st.Error, match="'i' must have dtype int64, but has dtype int32"):
        program(DeviceArray(i.astype(np.int32)))
    with pytest.raises(st.Error, match="is on a GPU"):
        st.compile(lookup, (DeviceArray(i),), target="reference")(DeviceArray(i))


def test_many_threads_call_at_once(program):
    batches = [np.arange(size) for size in (0, 1, 17, 50) * 2]
    with ThreadPoolExecutor(4) as pool:
        for i, result in zip(batches, pool.map(program, batches), strict=True):
            np.testing.assert_array_equal(result, lookup(i))


def message(program, *arguments):
    with pytest.raises(st.Error) as caught:
        program(*arguments)
    return type(caught.value), str(caught.value)


def test_bad_arguments_are_reported_as_on_the_cpu(program):
    cpu = st.compile(lookup, (st.Spec(np.int64, ("n",)),))
    for bad in ([3, 50, 4], [-51], [2**62], [[1]]):
        assert message(program, np.array(bad)) == message(cpu, np.array(bad))
    np.testing.assert_array_equal(program(np.array([-50])), lookup([-50]))


def test_bad_lengths_are_reported_as_on_the_cpu():
    def cut(column):
        return st.jagged.flip_and_truncate([column], 3, "flip_before")

    values = np.arange(6)
    example = st.Jagged(values, np.array([1, 2, 3]))
    device, cpu = compiled(cut, example), st.compile(cut, (example,))
    for lengths in ([1, -2, 7], [1, 2, 4], [1, 2, 2], [2**62, 1, 1], []):
        column = st.Jagged(values, np.array(lengths, np.int64))
        assert message(device, column) == message(cpu, column)


def test_no_memory_says_what_to_do(program, monkeypatch):
    def refuse(count):
        raise MemoryError

    monkeypatch.setattr(program.executable.device, "allocate", refuse)
    with pytest.raises(st.Error, match=r"no room for [\d,]+ bytes .* smaller inputs"):
        program(np.zeros(5000, np.int64))


def test_no_memory_for_a_strided_argument_names_it(program, monkeypatch):
    def refuse(array):
        raise MemoryError

    monkeypatch.setattr(program.executable.device, "contiguous", refuse)
    with pytest.raises(st.Error, match="no room for 24 bytes of a contiguous copy of input 'i'"):
        program(DeviceArray(np.arange(6)[::2]))


def test_an_array_whose_interface_raises_is_on_the_host(program):
    class LikeJax:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3)

        @property
        def __cuda_array_interface__(self):
            raise AttributeError

    np.testing.assert_array_equal(program.run(None, {"i": LikeJax()})[0], lookup(np.arange(3)))


def test_sessions_bind_and_verify_take_device_arrays():
    def step(total, i):
        return total[i], total + 1

    total, i = DeviceArray(np.arange(4)), DeviceArray(np.array([3, 0]))
    program = emulated(step, total, i)
    session = program.session({program.outputs[1].name: "total"})
    session.reset({"total": total})
    assert session(i).get().tolist() == [3, 0]
    with pytest.raises(st.Error, match="index 4 is out of range"):
        session(DeviceArray(np.array([4, 0])))
    assert session.state["total"].tolist() == [1, 2, 3, 4]
    assert copy.copy(session)(i).get().tolist() == session(i).get().tolist() == [4, 1]
    assert program.bind(total=total)(i)[0].get().tolist() == [3, 0]
    assert st.verify(step, (total, i), target="cuda-emulated")


def test_many_columns_share_launches_and_transfers(events):
    ids, flags = jagged_columns.batch(9, columns=12)
    program = emulated(jagged_columns.preprocess, ids, flags)
    del events[:]
    on_device = [st.Jagged(DeviceArray(x.values), DeviceArray(x.lengths)) for x in ids]
    results = program(on_device, list(map(DeviceArray, flags)))
    for found, wanted in zip(results, jagged_columns.preprocess(ids, flags), strict=True):
        np.testing.assert_array_equal(found.get(), wanted)
    counts, stages = Counter(name for name, _ in events), program.plan.launches[-1].stage + 1
    assert counts["download"] == program.plan.gpu.read_backs <= stages
    assert counts["launch"] <= 6


def test_formulas_agree_with_evaluation_and_keep_names_as_text():
    a, b = symbol("a"), symbol("'); raise SystemExit #")
    total = a
    for number in range(3000):
        total = joined(total, ar.minimum(a, number + 2))
    sizes = [-7, a, ar.floordiv(3 - a, b), ar.mod(a * a - 20, b), ar.maximum(a, b * 2), total]
    function = formulas(sizes)
    for values in ({"a": 4, next(iter(b.atoms)).name: n} for n in (0, 3)):
        assert function(values) == [evaluate(size, values) for size in sizes]


@pytest.mark.slow
def test_jit_takes_device_arrays_and_gives_scalars_there():
    total = st.jit(target="cuda-emulated")(lambda x: (x * 2).sum())
    for size in (5, 5, 9, 30):
        assert total(DeviceArray(np.arange(size))).get() == size * (size - 1)


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["launches", "blocks"])
def test_the_debug_modes(events, debug):
    i = np.arange(50)
    np.testing.assert_array_equal(emulated(lookup, i, debug=debug)(i), lookup(i))
    assert not any(x.is_cooperative for x in launches(events))
    assert (max(x.blocks for x in launches(events)) == 1) == (debug == "blocks")

"""The operators that draw random numbers: their distributions, and when draws differ or repeat."""

import math
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import saturant as st
from saturant.cli.app import execute
from saturant.graph.ops.elementwise import FUNCTIONS
from tests.frontends.onnx.models import ints, model

N = 200_000
X = np.zeros(40, np.float32)
TWO = model("float[n] x", "y = RandomNormalLike(x) z = RandomNormalLike(x)", outputs="y z")


def drawn(body, x=X, inputs="float[n] x", outputs="y"):
    return st.compile(model(inputs, body, 22, outputs), target="reference", seed=0)(x)


def assert_follows(sample, cdf):
    """Kolmogorov's test, which a true sample fails once in a thousand."""
    steps = cdf(np.sort(sample.astype(float).ravel())) - np.arange(sample.size) / sample.size
    assert np.abs(steps).max() < 1.95 / math.sqrt(sample.size)


def assert_distinct(*samples):
    assert len({float(x) for sample in samples for x in sample}) == sum(map(len, samples))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("draws") / "two.saturant"
    st.compile(TWO).save(path)
    return path


def test_the_generator_gives_threefrys_known_answers():
    counters = np.array([0, 2**64 - 1, 0x85A308D3243F6A88], np.uint64)
    keys = np.array([0, 2**64 - 1, 0x0370734413198A2E], np.uint64)
    known = [0x99BA4EFE6B200159, 0xBB002BE71CB996FC, 0x483DF7A0C4923A9C]
    assert FUNCTIONS["Threefry"].meaning(counters, keys).tolist() == known


@pytest.mark.parametrize(("code", "dtype"), [(1, "f4"), (11, "f8")])
def test_normal_and_uniform(code, dtype):
    given = f"shape = [4, {N // 4}], dtype = {code}"
    y, z = drawn(
        f"y = RandomNormal<{given}, mean = 3.0, scale = 2.0>() "
        f"z = RandomUniform<{given}, low = -1.0, high = 3.0>()",
        outputs="y z",
    )
    assert y.dtype == z.dtype == dtype and y.shape == z.shape == (4, N // 4)
    assert_follows(y, lambda x: (1 + FUNCTIONS["Erf"].meaning((x - 3) / math.sqrt(8))) / 2)
    assert_follows(z, lambda x: (x + 1) / 4)
    y, z = y.ravel(), z.ravel()
    related = np.corrcoef([y[1:], y[:-1], z[1:], z[:-1]]) - np.eye(4)
    assert np.abs(related).max() < 4 / math.sqrt(N)


@pytest.mark.parametrize(
    ("code", "low", "high"), [(10, 0, 1), (1, 2**23, 2**23 + 2), (1, -3e38, 3e38)]
)
def test_uniform_stays_below_its_upper_end(code, low, high):
    y = drawn(
        f"y = RandomUniform<shape = [{N}], dtype = {code}, low = {low:e}, high = {high:.9e}>()"
    )
    assert low <= y.min() < y.max() < high


def test_bernoulli():
    chances = np.float32([0, 0.1, 0.5, 1])
    y = drawn("y = Bernoulli<dtype = 9>(x)", np.tile(chances, (N, 1)), "float[n, 4] x")
    assert y.dtype == bool and not y[:, 0].any() and y[:, 3].all()
    np.testing.assert_allclose(y.mean(0), chances, atol=2 / math.sqrt(N))


def test_multinomial():
    chances = np.float32([[0.1, 0, 0.6, 0.3], [0, 0.5, 0.5, 0]])
    logits = np.log(chances, where=chances > 0, out=np.full_like(chances, -np.inf)) + 200
    y = drawn(f"y = Multinomial<sample_size = {N}>(x)", logits, "float[n, c] x")
    shares = np.array([np.bincount(row, minlength=4) / N for row in y])
    assert y.dtype == np.int32 and not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=2 / math.sqrt(N))


def test_dropout_drops_only_in_training():
    source = model("float[n] x, float r, bool t", "y, m = Dropout(x, r, t)", outputs="y m")
    program, x = st.compile(source, target="reference", seed=0), np.full(N, 3, np.float32)
    y, mask = program(x, np.float32(0.25), np.True_)
    assert abs(mask.mean() - 0.75) < 2 / math.sqrt(N) and (y == 4 * mask).all()
    y, mask = program(x, np.float32(0.25), np.False_)
    assert mask.all() and (y == x).all()


def test_draws_differ_between_nodes_calls_and_threads(saved):
    for seed in (None, 0):
        with ThreadPoolExecutor(3) as pool:
            calls = list(pool.map(st.load(saved, seed=seed), [X[:2]] * 4))
        assert len({y.tobytes() for call in calls for y in call}) == 8


def test_a_forked_child_draws_its_own(saved):
    program, (ours, theirs) = st.load(saved, threads=1), os.pipe()
    if not (child := os.fork()):
        os.write(theirs, program(X)[0].tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(ours, X.nbytes) != program(X)[0].tobytes()


@pytest.mark.slow
def test_a_seed_repeats_the_calls_on_every_target_and_is_not_in_the_cache(saved):
    reference = st.compile(TWO, target="reference", seed=7)
    expected = [reference(X) for _ in range(2)]
    other, program = (st.compile(TWO, seed=seed) for seed in (8, 7))
    assert program.plan.cached and [x.name for x in program.inputs] == ["x"]
    session = st.InferenceSession(TWO.SerializeToString(), seed=7)
    copies = st.load(saved, seed=7), pickle.loads(pickle.dumps(program))
    for call in (program, *copies, lambda x: session.run(None, {"x": x})):
        np.testing.assert_allclose([call(X), call(X)], expected, atol=1e-5)
    assert_distinct(other(X)[0], expected[0][0])


def test_a_nodes_own_seed_overrides_the_programs():
    body = "y = RandomUniformLike<seed = 1.0>(x) z = RandomUniformLike<seed = 1.5>(x)"
    source = model("float[n] x", body, outputs="y z")
    a, b = (st.compile(source, target="reference", seed=seed) for seed in (None, 3))
    first, second = a(X), a(X)
    np.testing.assert_array_equal([first, second], [b(X), b(X)])
    assert_distinct(*first, *second)


LOOP = f"""
    {ints(three=3)}
    y = Loop(three, "") <body = outer (int64 i, bool c) => (bool d, float[3, 4] r) {{
        d = Identity(c)
        r = Loop(three, "") <body = inner (int64 j, bool e) => (bool f, float[4] s) {{
            f = Identity(e) s = RandomUniform<shape = [4]>()
        }}>
    }}>
"""


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
def test_each_iteration_draws_afresh(target):
    program = st.compile(model("float[n] x", LOOP), target=target, seed=0)
    assert_distinct(program(X).ravel(), program(X).ravel())


def test_a_session_a_bound_program_and_a_variant_draw():
    source = model(
        "float[n] x, float[m] h", "r = RandomUniformLike(x) y = Add(r, h)", outputs="y r"
    )
    program = st.compile(source, target="reference", seed=0)
    session = program.session({"y": "h"})
    draws = [session(X) for _ in range(2)]
    np.testing.assert_array_equal(session.state["h"], sum(draws))
    assert_distinct(*draws, *(program(X, X[:1])[1] for _ in range(2)))
    bound = program.bind(x=X, h=X)
    assert_distinct(bound()[1], bound()[1])


@pytest.mark.slow
def test_a_draw_fuses_and_is_the_same_wherever_it_is_computed():
    body = "r = RandomNormalLike(x) y = Add(r, x) t = Transpose(r) z = ReduceMax<axes = [0]>(t)"
    source, x = model("float[a, b] x", body, 13, "y z"), np.zeros((301, 67), np.float32)
    y, z = st.compile(source, seed=0)(x)
    np.testing.assert_array_equal(y.max(1), z[0])
    fused = st.compile(model("float[n] x", "r = RandomNormalLike(x) y = Add(r, x)"))
    assert (
        sum("Cos" in k.ops and "Threefry" in k.ops for x in fused.plan.launches for k in x.kernels)
        == 1
    )
    assert st.verify(source) and st.verify(source, (x,))


def test_the_command_line_takes_a_seed(saved, tmp_path):
    def run(seed):
        assert not execute(["run", str(saved), "--seed", seed, "-o", str(tmp_path / "y.npz")])
        return np.load(tmp_path / "y.npz")["y"].tobytes()

    assert run("1") == run("1") != run("2")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = RandomNormalLike<dtype = 6>(x)", "it draws floats, not int32"),
        ("y = RandomUniformLike<low = 2.0>(x)", "'low' is 2.0, above"),
        ("y = RandomNormal<shape = [-1]>()", "negative size"),
        ("y = Multinomial(x)", "takes a matrix"),
    ],
)
def test_bad_nodes_are_refused(body, message):
    with pytest.raises(st.ModelError, match=message):
        drawn(body)


def test_bad_seeds_and_writing_back_are_refused():
    for seed in (-1, 2**64, 1.5, True):
        with pytest.raises(st.OptionError, match="seed must be a whole number"):
            st.compile(TWO, seed=seed)
    with pytest.raises(st.ModelError, match="draws random numbers"):
        st.optimize(TWO)

"""A draw, a clock or a counter is fresh in each call of `st.jit`, and refused by `st.compile`."""

import logging
import random
import threading
import warnings

import numpy as np
import pytest

import saturant as st
from saturant.frontends.numpy.tracing import run_traced
from tests.api.test_jit_state import X, counts, jit, module  # noqa: F401

SETUP = """
import copy, datetime, io, itertools, random, secrets, time, uuid
from numpy.random import rand
rng, legacy, own = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
box, state, cell = Box(rng=np.random.default_rng(1), n=0), {'n': 0}, np.zeros(1)
count, items, queue = itertools.count(), iter(range(99)), [*range(99)]
cycle, stream = itertools.cycle([1, 2, 3]), io.BytesIO(bytes(range(99)))
clock = functools.partial(time.perf_counter_ns)
def imported():
    from numpy.random import normal
    return normal()
def numbers():
    for n in range(99):
        yield n
generator = numbers()
def advance():
    box.n += 1
    state['n'] += 1
def bump(view=cell[:]):
    view += 1
"""

#: A seed makes these the same as in a plain run.
REPEATABLE = [
    "np.random.normal(size=3)",
    "np.random.permutation(99)[:3]",
    "rand()",
    "np.random.sample()",
    "np.random.ranf()",
    "np.random.Generator(np.random.get_bit_generator()).random()",
    "imported()",
    "random.random()",
    "rng.normal(size=x.shape)",
    "rng.spawn(1)[0].random()",
    "np.random.Generator(rng.bit_generator).random()",
    "box.rng.random()",
    "legacy.randn()",
    "own.gauss(0, 1)",
    "next(count)",
    "next(items)",
    "next(generator)",
    "next(cycle)",
    "queue.pop()",
    "stream.read(1)[0]",
    "advance() or (lambda: box.n)()",
    "advance() or (lambda: state['n'])()",
    "bump() or (lambda: cell[0])()",
]
UNREPEATABLE = [
    "np.random.default_rng().random()",
    "np.random.RandomState().rand()",
    "np.random.Generator(np.random.MT19937()).random()",
    "np.random.default_rng(np.random.SeedSequence()).random()",
    "random.Random().random()",
    "random.SystemRandom().random()",
    "secrets.randbits(40)",
    "uuid.uuid4().int % 2**40",
    "time.time_ns() % 2**40",
    "time.perf_counter()",
    "clock()",
    "datetime.datetime.now().microsecond",
]
#: Two runs of these give one graph, and a later one may not.
RARE = [
    "np.random.rand() > 2",
    "rng.random() > 2",
    "np.random.default_rng().random() > 2",
    "np.random.RandomState(None).rand() > 2",
    "next(count) > 50",
    "next(generator) > 50",
    "advance() or box.n > 50",
    "datetime.date.today().year",
    "np.datetime64('today').astype(int)",
]
CONSTANT = [
    "np.random.default_rng(0).normal(size=3)",
    "np.random.RandomState(0).rand(3)",
    "np.random.Generator(np.random.MT19937(1)).random()",
    "random.Random(0).random()",
    "copy.deepcopy(rng).random()",
    "np.random.seed(0) or np.random.rand()",
    "rng.random() if K < 0 else 1",
    "np.random.rand() if K < 0 else 1",
    "sum(iter([1, 2]))",
]


@pytest.fixture
def case(module):  # noqa: F811
    """Makes a function that adds an expression, with all state as at first."""
    states = np.random.get_state(), random.getstate()

    def make(expression):
        np.random.seed(1), random.seed(1)
        return module(f"{SETUP}f = lambda x: x + ({expression})").f

    yield make
    np.random.set_state(states[0]), random.setstate(states[1])


@pytest.mark.parametrize("expression", REPEATABLE)
def test_jit_draws_what_the_function_would(expression, case, counts):  # noqa: F811
    plain = case(expression)
    expected = [plain(X) for _ in range(5)]
    jitted = jit(case(expression))
    np.testing.assert_array_equal([jitted(X) for _ in range(5)], expected)
    assert counts["compiles"] == 2


@pytest.mark.parametrize("expression", UNREPEATABLE)
def test_jit_draws_afresh(expression, case):
    jitted = jit(case(expression))
    assert len({jitted(X)[0, 0] for _ in range(4)}) == 4


@pytest.mark.parametrize("expression", REPEATABLE + UNREPEATABLE + RARE)
def test_a_program_cannot_draw(expression, case):
    with pytest.raises(st.ModelError, match="pass it as an argument"):
        st.compile(case(expression), X, target="reference")
    with pytest.raises(st.ModelError, match="pass it as an argument"):
        jit(case(expression)).program(X)


@pytest.mark.parametrize("expression", CONSTANT)
def test_a_draw_from_a_fixed_seed_is_a_constant(expression, case, counts):  # noqa: F811
    expected = case(expression)(X)
    np.testing.assert_array_equal(st.compile(case(expression), X, target="reference")(X), expected)
    jitted = jit(case(expression))
    np.testing.assert_array_equal([jitted(X), jitted(X)], [expected] * 2)
    traces = counts["traces"]
    np.testing.assert_array_equal(jitted(X), expected)
    assert counts["traces"] == traces


def test_a_copy_of_a_generator_follows_the_original():
    rng = np.random.default_rng(0)

    def peek(x):
        return x + np.random.Generator(rng.bit_generator.jumped()).random()

    jitted = jit(peek)
    for _ in range(2):
        np.testing.assert_array_equal(jitted(X), peek(X))
        rng.random()


def test_a_generator_is_no_argument():
    with pytest.raises(st.InputError, match="Generator"):
        jit(lambda x, rng: x + rng.random())(X, np.random.default_rng(0))


def test_weights_that_are_drawn_once_are_constants():
    class Lazy:
        w = None

        def __call__(self, x):
            if self.w is None:
                self.w = np.random.default_rng().normal(size=x.shape[1])
            return x * self.w

    layer = Lazy()
    np.testing.assert_array_equal(st.compile(layer, X, target="reference")(X), X * layer.w)


def test_the_draws_of_other_threads_are_not_ours():
    asked, drawn = threading.Semaphore(0), threading.Semaphore(0)

    def draw():
        while asked.acquire() and not done:
            np.random.normal(), random.random(), np.random.default_rng()
            drawn.release()

    def function(x):
        asked.release(), drawn.acquire()
        return x + np.random.default_rng(0).normal() + random.Random(0).random()

    done, thread = False, threading.Thread(target=draw)
    thread.start()
    try:
        np.testing.assert_array_equal(st.compile(function, X, target="reference")(X), function(X))
    finally:
        done = True
        asked.release(), thread.join()


def test_printing_logging_and_warning_are_not_state(counts, capsys):  # noqa: F811
    logger = logging.getLogger(__name__)

    def function(x):
        print("tracing", x)
        logger.error("tracing %s", x.shape)
        warnings.warn("tracing", stacklevel=1)
        return -x

    jitted = jit(function)
    with pytest.warns(UserWarning):
        jitted(X), jitted(X), st.compile(function, X, target="reference")
    assert counts["traces"] == capsys.readouterr().out.count("tracing traced") == 2


def test_a_counter_is_not_advanced_twice_in_silence():
    steps = [0]

    def function(x, lengths):
        steps[0] += 1
        return st.jagged.segment_sum(st.Jagged(x, lengths)) * steps[0]

    with pytest.raises(st.ModelError, match="twice"):
        jit(function)(X, np.array([2]))


def test_a_function_that_stands_for_an_operator_cannot_draw():
    with pytest.raises(st.ModelError, match=r"draws from np\.random\.rand"):
        run_traced(lambda: np.random.rand(), (), {})

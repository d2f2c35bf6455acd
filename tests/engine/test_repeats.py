"""A search of a few equal layers gives the plan that a search of all would."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import saturant as st
from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.driver.sources import split_inputs
from saturant.engine.repeats import shortening
from saturant.graph.chains import chain_of
from tests.engine.planning import layer_norm, normal, softmax
from tests.golden import architectures
from tests.golden.net import Net

WIDTH, DEPTH = 256, 7
X = normal(8, WIDTH)


@pytest.fixture
def any_size(monkeypatch):
    """Four layers are searched, however small they are."""
    monkeypatch.setattr(shortening, "_LEAST_KEPT", 0)


def weights(*shape, seed=0, depth=DEPTH):
    return [normal(*shape, seed=seed * 100 + n) / 16 for n in range(depth)]


def loaded(source, inputs, cached=False, **options):
    options = Options(target="cpu:avx2", threads=2, **options)
    return pipeline.load(source, split_inputs(inputs), options, cached=cached)


def assert_same(source, inputs, layers, **options):
    given = loaded(source, inputs, **options)
    quick, whole = pipeline.choose_quickly(given).plan, pipeline.choose(given).plan
    assert quick.search.layers == layers
    assert_equal(quick, whole)


def assert_equal(quick, whole):
    assert quick.kernels == whole.kernels
    for name in ("nodes", "inputs", "outputs", "sources", "counts", "asserts", "aliases"):
        assert getattr(quick.graph, name) == getattr(whole.graph, name), name
    assert quick.graph.constants.keys() == whole.graph.constants.keys()
    used = ({rule.name for rule in plan.search.rules if rule.used} for plan in (quick, whole))
    assert next(used) <= next(used)  # In a large program some count as used untested.


def mlp(seed=0, shifts=None):
    """Its rules look at the shifts, which they push into the next product if those are small."""
    shifts = shifts or weights(WIDTH, seed=seed + 1)
    more = partial(weights, depth=len(shifts))
    layers = more(WIDTH, WIDTH, seed=seed), more(WIDTH, seed=seed + 2), shifts

    def model(x):
        for w, scale, shift in zip(*layers, strict=True):
            x = x + np.tanh((layer_norm(x) * (1 + scale) + shift) @ w)
        return x

    return model


def caching(x, *pasts):
    presents = []
    for w, past in zip(weights(WIDTH, WIDTH), pasts, strict=True):
        presents.append(np.concatenate([past, x @ w]))
        x = np.tanh(x @ presents[-1].T) @ presents[-1]
    return x, *presents


def with_side_results(x):
    sides = []
    for v, w in zip(weights(WIDTH, WIDTH), weights(WIDTH, 3, seed=1), strict=True):
        x = np.tanh(x @ v)
        sides.append((x @ w).T)
    return *sides, x.sum()


def with_all_states(x):
    states = [np.exp(x)]
    for w in weights(WIDTH, WIDTH):
        states.append(np.tanh(states[-1] @ w))
    return states


def looking_up(x, rows, gate):
    gate = np.cos(gate)
    for w, table in zip(weights(WIDTH, WIDTH), weights(9, WIDTH, seed=1), strict=True):
        x = np.tanh(x @ w + np.take(table, rows, 0)) * gate
    return x


def recurrent(x, steps):
    w, a, b = normal(WIDTH, WIDTH), np.sin(x), np.cos(x)
    for _ in range(10):
        a, b = np.tanh(b @ w + steps), a * b @ w
    return a + b


def after_a_count(x):
    x = x[x[:, 0] > 0]
    for w in weights(WIDTH, WIDTH, depth=12):
        x = np.tanh(x @ w)
    return x[x[:, 1] > 0]


MODELS = {
    mlp(): (X,),
    caching: (X, *weights(7, WIDTH)),
    with_side_results: (X,),
    with_all_states: (X,),
    looking_up: (X, np.arange(8), X),
    recurrent: (X, X),
    after_a_count: (X,),
}
QUICK = caching, looking_up


@pytest.mark.parametrize(
    "model",
    [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK), id=x.__name__) for x in MODELS],
)
def test_the_plan_is_that_of_the_whole_search(model, any_size):
    given = loaded(model, MODELS[model])
    quick = pipeline.choose_quickly(given).plan
    assert_equal(quick, pipeline.choose(given).plan)
    assert quick.search.layers


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "dinov2", "gpt2", "clip_text"])
def test_published_architectures(name, monkeypatch):
    monkeypatch.setattr(architectures, "LAYERS", 5)
    assert_same(*architectures.ARCHITECTURES[name](), ((2, 5),))


@pytest.mark.slow
def test_chains_within_layers(any_size):
    n = Net(opset=17)
    x = n.input("x", "f4", (1, 16, 160, 160))
    for _ in range(DEPTH):
        wide = n.Relu(n.Conv(x, n.weight(96, 16, 1, 1)))
        wide = n.Relu(n.Conv(wide, n.weight(96, 1, 3, 3), group=96, pads=[1] * 4))
        x = n.Conv(wide, n.weight(16, 96, 1, 1))
        x = n.Mul(x, n.GlobalAveragePool(x))
    given = loaded(n.model(x), None)
    quick = pipeline.choose_quickly(given).plan
    assert quick.search.layers and any(map(chain_of, quick.kernels))
    assert_equal(quick, pipeline.choose(given).plan)


@pytest.mark.slow
def test_a_quantised_decoder(tmp_path):
    from tests.frontends.gguf.tiny import assert_agrees, tiny

    model = tiny(format="Q4_0", layers=5)
    assert_same(path := model.write(tmp_path / "model.gguf"), None, ((2, 5),))
    assert_agrees(program := st.compile(path, math="exact"), model)
    assert "searched 2 of 5 equal layers" in str(program.plan)


@pytest.mark.slow
@pytest.mark.parametrize(("odd", "layers"), [(0, ((4, 8),)), (5, ()), (8, ((4, 8),))])
def test_a_layer_whose_weights_a_rule_takes_otherwise(odd, layers, any_size):
    shifts = weights(WIDTH, seed=1, depth=9)
    shifts[odd] += 1e4
    assert_same(mlp(shifts=shifts), (X,), layers)


STEPS = (
    lambda x, y, w, v: (np.tanh(x @ w), y),
    lambda x, y, w, v: (x + np.maximum(y @ w + v, 0), x),
    lambda x, y, w, v: (layer_norm(x) * v + v[::-1], y),
    lambda x, y, w, v: (softmax(x @ y.T) @ y, y @ w),
    lambda x, y, w, v: (np.concatenate([x[:, 8:], y[:, :8]], 1) @ w, np.sin(x)),
    lambda x, y, w, v: ((w @ x.T).T * 0.5, y + v),
    lambda x, y, w, v: (x - x.mean(0), np.cumsum(y, 0) / 8),
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_layers_give_the_right_numbers(seed, any_size):
    random = np.random.default_rng(seed)
    steps = [STEPS[at] for at in random.integers(len(STEPS), size=3)]
    width, tap = (16, WIDTH)[seed % 2], seed % 3

    def model(x, y):
        taps = []
        for layer in range(9):
            for at, step in enumerate(steps):
                w, v = (normal(*[width] * rank, seed=3 * layer + at) for rank in (2, 1))
                x, y = step(x, y, w / width**0.5, v)
                taps += [x.max(1)] * (at == tap)
        return x + y, *taps

    inputs = normal(8, width), normal(8, width, seed=1)
    for found, wanted in zip(st.compile(model, inputs)(*inputs), model(*inputs), strict=True):
        np.testing.assert_allclose(found, wanted, atol=2e-3 * np.abs(wanted).max())


BOUNDS = """
(function bound (Tensor) Number :merge (min old new))
(rule ((= t (Tanh _))) ((set (bound t) 1)) :name "bound-tanh" :ruleset exact)
(rule ((= t (Add a b)) (= n (+ (bound a) (bound b)))) ((set (bound t) n))
  :name "bound-sum" :ruleset exact)
(rewrite (Min x 5) x :when ((<= (bound x) 5)) :name "drop-idle-limit" :ruleset exact)
"""


def test_what_holds_only_of_the_first_layers_is_not_repeated(any_size, tmp_path):
    """The limit is idle in four layers, and the bound that says so stems from before them."""

    def model(x):
        x = np.tanh(x)
        for w in weights(WIDTH, WIDTH):
            x = np.minimum(x + np.tanh(x @ np.abs(w)), 5)
        return x

    (path := tmp_path / "bounds.egg").write_text(BOUNDS)
    program = st.compile(model, (np.abs(X),), rules=path, check_rules=False)
    assert program.plan.rules_fired["drop-idle-limit"] == 4
    np.testing.assert_allclose(program(np.abs(X)), model(np.abs(X)), rtol=1e-5)


@pytest.mark.slow
def test_a_false_rule_is_still_refused(any_size, tmp_path):
    (path := tmp_path / "false.egg").write_text('(rewrite (Tanh x) x :name "drop-tanh")')
    with pytest.raises(st.RuleError, match="drop-tanh"):
        st.compile(mlp(), (X,), rules=path)


def test_a_layer_in_the_middle_is_needed(any_size):
    def model(x):
        states = with_all_states(x)
        return states[2] + states[-1]

    assert not shortening.shortened(loaded(model, (X,)).model.graph).dropped


@pytest.mark.parametrize("size", [0, pytest.param(1000, marks=pytest.mark.slow)])
def test_new_weights_need_no_search(size, monkeypatch):
    monkeypatch.setattr(shortening, "_LEAST_KEPT", size)

    def chosen(model):
        return pipeline.choose_quickly(loaded(model, (X,), cached=True))

    assert "extract" in chosen(mlp()).seconds
    again = chosen(mlp(seed=5))
    assert "extract" not in again.seconds
    assert_equal(again.plan, pipeline.choose(replace(again.loaded, cache=None)).plan)
    assert "extract" in chosen(mlp(shifts=[x + 1e4 for x in weights(WIDTH)])).seconds

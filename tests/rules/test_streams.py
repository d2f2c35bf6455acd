"""Long reductions in tiles and in pieces: which folds share a pass, and that results are right."""

from dataclasses import replace

import numpy as np
import pytest

import saturant as st
from saturant.engine.costs import kernel as kernel_costs
from saturant.engine.costs.streams import Form, along_axis
from tests.engine.planning import normal, softmax
from tests.lowering.chains import planned

N = 70_003


def top(x):
    return x.max(-1, keepdims=True)


def total(x):
    return x.sum(-1, keepdims=True)


def log_sum_exp(x, y):
    return top(x) + np.log(total(np.exp(x - top(x))))


def careful_log_sum_exp(x, y):
    shift = np.where(np.isinf(top(x)), 0, top(x))
    return shift + np.log(total(np.exp(x - shift)))


def scaled_norm(x, y):
    m = top(abs(x))
    return m * np.sqrt(total((x / m) ** 2))


def cubic_norm(x, y):
    m = top(abs(x))
    return m * total((abs(x) / m) ** 3) ** (1 / 3)


def guarded(weights):
    return np.where(np.isnan(weights), 0, weights)


#: Each with its passes.
CASCADES = {
    "log-sum-exp": (log_sum_exp, 1),
    "careful log-sum-exp": (careful_log_sum_exp, 1),
    "softmax": (lambda x, y: softmax(x), 1),
    "scaled norm": (scaled_norm, 1),
    "cubic norm": (cubic_norm, 1),
    "weighted mean": (lambda x, y: total(softmax(x) * y), 1),
    "guarded mean": (lambda x, y: total(guarded(softmax(x)) * y), 2),
    "mean by log-sum-exp": (lambda x, y: total(np.exp(x - log_sum_exp(x, y)) * y), 1),
    "masked after": (lambda x, y: total(np.where(y > 0, np.exp(x - top(x)), 0)), 1),
    "temperature": (lambda x, y: total(np.exp((top(x) - x) / -3)), 1),
    "soft minimum": (lambda x, y: total(np.exp(x.min(-1, keepdims=True) - x)), 1),
    "another's maximum": (lambda x, y: total(np.exp(y - top(x))), 1),
    "a falling shift": (lambda x, y: total(np.exp(y - x.min(-1, keepdims=True))), 1),
    "signed shares": (lambda x, y: total(x / total(x) * x), 1),
    "greatest weight": (lambda x, y: top(softmax(x) * y), 1),
    "shifted extreme": (lambda x, y: top(y * y - top(x)), 1),
    "variance": (lambda x, y: x.var(-1, keepdims=True), 2),
    "soft cross-entropy": (lambda x, y: total(y * y * (log_sum_exp(x, y) - x)), 2),
    "tanh of a shift": (lambda x, y: total(np.tanh(x - top(x))), 2),
}


def awkward_rows():
    """One row for each way in which an estimate can be of no use."""
    x, y = normal(14, N), normal(14, N, seed=1) + 1
    x[1, : N // 2] = -np.inf
    x[2] = -np.inf
    x[3, : N - 5] = 0
    x[4] = 0
    x[5, N // 3] = np.nan
    x[6, N // 3] = np.inf
    x[7] = np.linspace(-200, 60, N)
    x[8] = np.linspace(200, -60, N)
    y[8] = x[8]
    x[9, : N // 2] = -1e9
    x[10, : N // 2], y[10, 5] = -500, np.inf
    x[11, : N // 2] *= 1e-30
    x[12] *= 1e-41
    x[13] += np.linspace(-1, 2, N)
    return x, y


@pytest.fixture
def force(monkeypatch):
    """Makes every other way to go along a long axis dear."""

    def only(form):
        def priced(node, role, *rest):
            node = along_axis(node, role, *rest)
            return node if role.axis.form is form else replace(node, launches=10**6)

        monkeypatch.setattr(kernel_costs, "along_axis", priced)

    return only


def assert_agrees(function, arguments, **options):
    checks = {} if options.get("target", "cpu") != "cpu" else {"debug": "memory"}
    program = st.compile(function, arguments, threads=2, cache=False, **checks | options)
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    found = program(*arguments)
    scale = np.where(np.isfinite(expected), abs(expected), 0).max(-1, keepdims=True)
    scale = np.maximum(scale, 1e-36)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=2e-4, atol=2e-5)
    return program


def passes(function, *arguments, **options):
    return [len(kernel.passes) for kernel in planned(function, *arguments, **options).kernels]


@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade_in_tiles(name, force):
    (function, count), arguments = CASCADES[name], awkward_rows()
    force(Form.Streams)
    assert passes(function, *arguments) == [count]
    assert_agrees(function, arguments)


@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade_in_pieces(name, force):
    (function, count), arguments = CASCADES[name], awkward_rows()
    force(Form.Pieces)
    kernels = planned(function, *arguments).kernels
    assert all(kernel.pieces for kernel in kernels if kernel.kind == "reduce")
    assert (len(kernels) == 1) == (count == 1)
    assert_agrees(function, arguments)


def early(q, k, v):
    return softmax(q @ k.mT / 4) @ v


def late(q, k, v):
    weights = np.exp((scores := q @ k.mT / 4) - top(scores))
    return weights @ v / total(weights)


def causal(q, k, v):
    queries, keys = np.arange(q.shape[-2]), np.arange(k.shape[-2])
    visible = keys <= queries[:, None] * (k.shape[-2] // q.shape[-2])
    return softmax(np.where(visible, q @ k.mT / 4, -np.inf)) @ v


def padded(q, k, v):
    scores = np.where(k[..., None, :, 0] * q[..., :1] > 0, q @ k.mT, -np.inf)
    return softmax(scores) @ v


def product_log_sum_exp(q, k, v):
    return log_sum_exp(q @ k.mT, None)


def product_softmax(q, k, v):
    return softmax(q @ k.mT)


ATTENTIONS = [early, late, causal, padded, product_log_sum_exp, product_softmax]


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("form", [Form.Streams, Form.Pieces])
@pytest.mark.parametrize("function", ATTENTIONS)
def test_products_in_one_pass(function, form, target, force):
    keys = 17_011 if form.is_split else 1_100
    q, k, v = normal(2, 13, 16), normal(2, keys, 16), normal(2, keys, 20)
    q[0, 3], k[1, :700, 0] = 0, 0
    if function is not causal:  # What a mask hides need not be read.
        v[1, 9, 2] = np.inf
    force(form)
    assert max(passes(function, q, k, v, target=target)) == 1
    assert_agrees(function, (q, k, v), target=target)

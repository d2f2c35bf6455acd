"""A result takes the place of a dying operand wherever that is safe, and nowhere else."""

import numpy as np
import pytest

import saturant as st
from saturant.graph import in_place
from saturant.lowering.memory import overwriting
from saturant.tools.verify.schedules import ScheduleFault
from tests.api.models import normal, parse

W = [np.roll(normal(70, 70), shift) / 8 for shift in range(4)]
OPTIONS = {"threads": 3, "without": "algebra"}

pytestmark = pytest.mark.usefixtures("sorts_are_tasks")


def norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1)


def around(middle):
    """`middle` between a scan and a sort, so that its operand and its result are stored."""
    return lambda x, y: np.sort(middle(stored(x), y), axis=0)


def stored(x):
    return np.cumsum(x, axis=0) / 8


SAFE = {
    "residual": lambda h, y: np.tanh(y @ W[0] + h),
    "norm": lambda h, y: norm(h),
    "norm of columns": lambda h, y: h / (1 + np.abs(h).max(0)),
    "attention": lambda h, y: h + softmax(h @ W[0]) @ W[1],
}
UNSAFE = {
    "left operand": lambda h, y: h @ W[0] + h,
    "reversed row": lambda h, y: h[:, ::-1] * h.sum(-1, keepdims=True),
    "another row's sum": lambda h, y: h * h.sum(-1, keepdims=True)[::-1],
    "shifted by its first column": lambda h, y: h * h.sum(-1, keepdims=True) - h[:, :1],
    "reversed residual": lambda h, y: y @ W[0] + h[::-1],
}


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def run(middle, target, rows=(211,), **options):
    function, spec = around(middle), st.Spec("float32", (rows[0] if len(rows) == 1 else "n", 70))
    shapes = {"shapes": {"n": (0, 211, 211)}} if len(rows) > 1 else {}
    program = st.compile(function, (spec, spec), target=target, **OPTIONS, **shapes, **options)
    for n in rows:
        x, y = normal(211, 70)[:n], normal(212, 70)[::-1][:n].copy()
        np.testing.assert_allclose(program(x, y), function(x, y), atol=2e-4, rtol=1e-4)
    return program.plan


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("name", SAFE)
def test_a_kernel_works_in_place(name, target):
    plan = run(SAFE[name], target, cost="launches")
    assert any(buffer.overwrites for buffer in plan.buffers)


@pytest.mark.parametrize("name", ["residual", "norm", "attention"])
def test_it_does_so_at_any_size(name):
    plan = run(SAFE[name], "cpu", (211, 1, 7, 0), cost="launches")
    assert any(buffer.overwrites for buffer in plan.buffers)


@pytest.mark.parametrize("name", UNSAFE)
def test_what_is_read_elsewhere_is_not_overwritten(name):
    run(UNSAFE[name], "cpu", cost="launches")


@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize("cost", ["roofline", "launches", "memory"])
def test_a_sum_and_its_norm_each_take_a_place(target, cost):
    def both(h, y):
        total = h + stored(y)
        return stored(norm(total)) + stored(total)

    assert any(buffer.overwrites for buffer in run(both, target, cost=cost).buffers)


def test_the_checker_knows_whose_row_is_read(monkeypatch):
    monkeypatch.setattr(in_place, "reads_own_row", lambda *_: True)
    with pytest.raises(ScheduleFault, match="can overlap"):
        run(UNSAFE["another row's sum"], "cpu", cost="launches", cache=False)


def test_the_checker_knows_which_loop_reads(monkeypatch):
    monkeypatch.setattr(overwriting, "_reads_first", lambda *_: True)
    with pytest.raises(ScheduleFault, match="can overlap"):
        run(UNSAFE["reversed row"], "cpu", cost="launches", cache=False)


def residual_blocks(side):
    text = f"""
        blocks (float[1, 64, {side}, {side}] x) => (float[1, 64, {side}, {side}] y) {{
            a = Conv (x, p)
            r = Relu (a)
            c = Conv (r, p)
            h = Relu (c)
            b = Conv <pads = [1, 1, 1, 1]> (h, v)
            s = Add (b, r)
            t = Relu (s)
            y = Conv (t, p)
        }}"""
    return parse(text, v=normal(64, 64, 3, 3) / 24, p=normal(64, 64, 1, 1) / 8)


@pytest.mark.parametrize("side", [28, 27])
@pytest.mark.slow
def test_winograds_last_transform_works_in_place(side):
    model, x = residual_blocks(side), normal(1, 64, side, side)
    program = st.compile(model, threads=2)
    kernels = (kernel for launch in program.plan.launches for kernel in launch.kernels)
    mixed = {kernel.writes[0] for kernel in kernels if "Mix" in kernel.ops}
    assert any(buffer.overwrites for buffer in program.plan.buffers if buffer.name in mixed)
    np.testing.assert_allclose(program(x), st.compile(model, target="reference")(x), atol=1e-3)


def test_the_front_knows_that_a_residual_stream_is_one_buffer():
    down, up = normal(256, 16) / 16, normal(16, 256) / 4

    def stream(x):
        x = np.tanh(x[:, :16] @ up)
        for _ in range(3):
            x = x + np.tanh(x @ down) @ up
        return x @ down

    x = normal(512, 256)
    program = st.compile(stream, (x,), threads=2, max_memory=1.25 * x.nbytes)
    np.testing.assert_allclose(program(x), stream(x), atol=1e-3)

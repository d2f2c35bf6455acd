"""The Fourier transforms, against NumPy's in f64."""

import numpy as np
import pytest

import saturant as st
from tests.backends.onnx.test_writer import runner
from tests.frontends.onnx.models import ints, model

slow = pytest.mark.slow
#: Whether it is inverse, whether it is one-sided, and the parts of its input.
KINDS = [(0, 0, 2), (0, 0, 1), (1, 0, 2), (0, 1, 1), (1, 1, 2)]


def signal(*shape, dtype="f4"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def assert_transforms(y, x, length, inverse=0, one_sided=0, axis=1):
    """Within a few roundings, as an FFT is."""
    z = x.astype(float) @ [1, 1j] if x.shape[-1] == 2 else x[..., 0].astype(float)
    pair = (np.fft.rfft, np.fft.irfft) if one_sided else (np.fft.fft, np.fft.ifft)
    z = pair[inverse](z, length, axis)
    expected = np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1)
    assert (y.shape, y.dtype) == (expected.shape, x.dtype)
    assert np.linalg.norm(y - expected) <= 6 * np.finfo(x.dtype).eps * np.linalg.norm(expected)


def transform(x, length, inverse=0, one_sided=0, **options):
    declared = f"{'float' if x.dtype == 'f4' else 'double'}{list(x.shape)} x"
    body = f"{ints(n=length)} y = DFT<inverse = {inverse}, onesided = {one_sided}>(x, n)"
    program = st.compile(model(declared, body), **options)
    assert_transforms(program(x), x, length, inverse, one_sided)
    return program


@pytest.mark.parametrize("length", [1, 2, 7, 20, 74, 131, 400, pytest.param(2048, marks=slow)])
def test_any_length_cropped_or_padded(length):
    for at, (inverse, one_sided, parts) in enumerate(KINDS):
        for points in (length + 3, length // 3 + 1):
            x = signal(2, points, parts, dtype=("f4", "f8")[(at + points) % 2])
            transform(x, length, inverse, one_sided, target="reference")


@pytest.mark.parametrize("length", [48, 131])
def test_a_fixed_length_of_a_symbolic_axis(length):
    source = model("float[b, t, 2] x", f"{ints(n=length)} y = DFT(x, n)")
    program = st.compile(source, target="reference")
    for points in (5, 300):
        assert_transforms(program(x := signal(2, points, 2)), x, length)


@slow
@pytest.mark.parametrize("target", ["cpu", "cuda-emulated"])
@pytest.mark.parametrize(("length", "kind"), [(400, 3), (512, 4), (1009, 0), (30, 2)])
def test_compiled(length, kind, target):
    inverse, one_sided, parts = KINDS[kind]
    program = transform(signal(3, length, parts), length, inverse, one_sided, target=target)
    assert program.plan.python_tasks == ()


@slow
def test_a_long_signal_takes_little_arithmetic_under_exact_rules_too():
    program = transform(signal(1, 2**20, 2), 2**20, math="exact")
    assert sum(k.flops for x in program.plan.launches for k in x.kernels) < 2000 * 2**20


@pytest.mark.parametrize("target", ["reference", pytest.param("cpu", marks=slow)])
def test_symbolic_and_fed_lengths(target):
    body = "y = DFT<axis = 0>(x) z = DFT<axis = 0, inverse = 1, onesided = 1>(x, n)"
    program = st.compile(model("float[t, b, 2] x, int64 n", body, outputs="y z"), target=target)
    for points, length in [(1, 1), (5, 64), (1009, 333), (20_000, 7)]:
        y, z = program(x := signal(points, 2, 2), np.int64(length))
        assert_transforms(y, x, points, axis=0)
        assert_transforms(z, x, length, 1, 1, axis=0)
    with pytest.raises(st.InputError):
        program(x, np.int64(0))


@slow
def test_a_written_model_has_the_stages():
    x, source = signal(3, 400, 1), model("float[b, 400, 1] x", "y = DFT<onesided = 1>(x)")
    assert_transforms(runner(st.optimize(source))({"x": x})[0], x, 400, 0, 1)


def frames(x, length, step):
    return np.lib.stride_tricks.sliding_window_view(x, length, 1)[:, ::step, :, None]


def test_stft_of_a_signal_of_rank_two():
    x, w = signal(2, 203), np.hanning(21)[:20].astype("f4")
    program = st.compile(model("float[b, t] x, float[20] w", f"{ints(s=5)} y = STFT(x, s, w)"))
    assert_transforms(y := program(x - 9, w), frames(x - 9, 20, 5) * w[:, None], 20, 0, 1, 2)
    assert program.plan.python_tasks == ()
    assert (y[:, :, 0, 1] > 0).all(), "an exported atan2 gives a negative mean the angle -pi"


def test_stft_with_a_fed_step_and_a_symbolic_window():
    source = model("float[b, t] x, int64 s, float[n] w", "y = STFT(x, s, w)")
    program, x = st.compile(source, target="reference"), signal(2, 100)
    for length, step in [(8, 3), (100, 1)]:
        y = program(x, np.int64(step), np.ones(length, "f4"))
        assert_transforms(y, frames(x, length, step), length, 0, 1, 2)
    for length, step in [(8, 0), (101, 1)]:
        with pytest.raises(st.InputError):
            program(x, np.int64(step), np.ones(length, "f4"))

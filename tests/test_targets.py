"""Every target's code is run: natively where the machine has it, and NEON under qemu."""

import os
from functools import partial

import numpy as np
import pytest

import saturant as st
from benchmarks.compiles import generate
from saturant.backends.cpu import host
from saturant.graph.target import TARGETS
from tests import emulation
from tests.frontends.onnx.models import model
from tests.frontends.running import assert_same
from tests.golden import architectures

RANDOM = np.random.default_rng(0)
EMULATED = "cpu:neon under qemu"


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


WEIGHTS, TABLE = normal(45, 83) / 7, normal(11, 19)


def lookup(ids):
    return np.take(TABLE, ids, axis=0)


def integers(a, b):
    return a // b, a % 7, (a * b).astype(np.int8), np.where(a > b, a << 3, ~b), (a / 3).astype("u2")


def reductions(x):
    return x.sum(0), x.max(1), (x > 2).any(2), x.argmin(2)


def attention(q, k, v, mask):
    scores = np.where(mask, q @ k.mT / 4, -1e9)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


FUNCTIONS = model(
    "float[n, m] x",
    "a = Exp(x) b = Erf(x) c = Tanh(x) d = Abs(x) e = Log(d) f = Round(x)",
    outputs="a b c e f",
)
CONVOLUTIONS = model(
    "float[n, 6, h, w] x, float[10, 3, 3, 2] grouped, float[10, 1, 3, 3] depthwise",
    "a = Conv<group = 2, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, grouped)"
    "b = Conv<group = 10, pads = [1, 1, 1, 1]>(a, depthwise)"
    "y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(b)",
)
SPECIAL = np.array([[np.nan, np.inf, -np.inf, 0, -0.0, 1e-30, 80, -80, 0.5, 1.5, 2.5]], np.float32)


def product(a, b):
    return a @ b.mT


def columns(ids, lengths, scores):
    jagged = st.jagged
    both = jagged.flip_and_truncate(
        [st.Jagged(x, lengths) for x in (ids, scores)], 40, "flip_after"
    )
    small = st.Jagged(both[0].values.astype(np.uint8), both[0].lengths)
    kept = jagged.masked_select([*both, small], both[1].values > -0.5)
    hashed, weights, small = jagged.flip_and_truncate(kept, 21, "flip_before")
    dense = jagged.to_padded_dense(small, 19, 7)
    return hashed.values % 10_007, hashed.lengths.cumsum(), jagged.pool(weights, "max"), dense


LENGTHS = np.array([3, 0, 700, 17, 0, 0, 64, 1, 33])


def always_tiled(node):
    return 1000 if node.kind == "contract" and node.encoding is None else 1


def given(source, *arrays, **options):
    return lambda: (source, arrays, options)


def generated(architecture):
    def create():
        built, feeds = architecture()
        return built, tuple(feeds.values()), {}

    return create


#: No size is a multiple of a vector or a tile.
PROGRAMS = {
    "functions": given(FUNCTIONS, np.concatenate([normal(6, 11) * 3, SPECIAL])),
    "integers": given(integers, *RANDOM.integers(-99, 99, (2, 3, 37), np.int32)),
    "transposes": given(
        lambda x, y, z: (x.T * y, x.T.copy(), z.T.copy()),
        normal(9, 5, 21),
        normal(21, 5, 9),
        normal(7, 3, 19),
    ),
    "reductions": given(reductions, normal(5, 19, 37)),
    "weights": given(lambda x, row: (x @ WEIGHTS + 1, row @ WEIGHTS), normal(29, 45), normal(45)),
    "products": given(product, normal(3, 67, 131), normal(1, 71, 131)),
    "packing": given(product, normal(29, 45), normal(83, 45), cost=always_tiled),
    "doubles": given(lambda a: np.tanh(a.T @ a / 9), normal(13, 23, dtype=np.float64)),
    "lookup": given(lookup, RANDOM.integers(-11, 11, (3, 7))),
    "attention": given(attention, *normal(3, 2, 27, 18), normal(27, 27) > -1),
    "convolutions": given(
        CONVOLUTIONS, normal(2, 6, 13, 11), normal(10, 3, 3, 2) / 4, normal(10, 1, 3, 3) / 3
    ),
    "columns": given(columns, RANDOM.integers(-99, 2**62, 818), LENGTHS, normal(818)),
    "resnet": generated(architectures.resnet),
    "gpt2": generated(architectures.gpt2),
}

#: For each kind of kernel, a program that has one.
KINDS = {
    "map": "functions",
    "copy": "transposes",
    "reduce": "reductions",
    "contract": "weights",
    "gather": "lookup",
    "scan": "columns",
    "encode": "packing",
}


def compile_native(source, inputs, **options):
    program = st.compile(source, inputs, cache=False, **options)

    def run(*arrays):
        return program.run(None, {x.name: a for x, a in zip(program.inputs, arrays, strict=True)})

    return run


@pytest.fixture(params=[*TARGETS, EMULATED])
def compile_for(request, tmp_path):
    target = request.param
    if target != EMULATED:
        if not host.can_run(TARGETS[target]):
            pytest.skip(f"this machine lacks {target}")
        return partial(compile_native, target=target, threads=2)
    if missing := emulation.missing_tools():
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"not installed: {', '.join(missing)}")
    return partial(emulation.compile_emulated, folder=tmp_path, threads=2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_target_agrees_with_the_reference(compile_for, name):
    source, arrays, options = PROGRAMS[name]()
    run = compile_for(source, arrays, **options)
    reference = compile_native(source, arrays, target="reference")
    for actual, expected in zip(run(*arrays), reference(*arrays), strict=True):
        scale = 1 if name == "functions" else np.abs(expected.astype(float)).max()
        assert_same(actual, expected, rtol=1e-5, atol=1e-5 * scale)


@pytest.mark.slow
def test_a_target_sorts_and_scatters(compile_for):
    def ordered(x, y, i):
        return np.sort(x), np.argsort(x)[:, :9], np.argsort(y), np.sort(i), np.bincount(i)

    arrays = normal(3, 3000), normal(700, dtype=np.float64), RANDOM.integers(50, size=900)
    for actual, expected in zip(
        compile_for(ordered, arrays)(*arrays), ordered(*arrays), strict=True
    ):
        assert_same(actual, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_programs_hold_every_kind_of_kernel(kind):
    source, arrays, options = PROGRAMS[KINDS[kind]]()
    plan = generate(source, arrays, **options)[0].report
    assert kind in {kernel.kind for launch in plan.launches for kernel in launch.kernels}


def test_a_bad_index_is_an_error(compile_for):
    run = compile_for(lookup, (np.zeros(9, np.int64),))
    with pytest.raises(st.InputError, match="index 11 is out of range for an axis of size 11"):
        run(np.arange(3, 12))


@pytest.mark.parametrize("target", [name for name in TARGETS if not host.can_run(TARGETS[name])])
def test_a_target_that_the_machine_lacks_is_refused(target):
    with pytest.raises(st.Error, match=f"cannot run.*{target}"):
        st.compile(np.exp, (normal(3),), target=target)


@pytest.mark.parametrize(
    ("architecture", "features", "best", "lacking"),
    [
        ("aarch64", {"neon", "sve", "sve2"}, "cpu:neon", "cpu:sse2"),
        ("x86_64", {"sse3", "ssse3", "sse4.1", "sse4.2", "avx"}, "cpu:sse2", "cpu:avx2"),
    ],
)
def test_a_machine_gets_the_best_that_it_has(monkeypatch, architecture, features, best, lacking):
    monkeypatch.setattr(host, "architecture", lambda: architecture)
    monkeypatch.setattr(host, "features", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(host, "host_target", host.host_target.__wrapped__)
    assert host.resolve_target("cpu").name == best
    with pytest.raises(st.Error, match=f"cannot run.*{lacking}"):
        st.compile(np.exp, (normal(3),), target=lacking, cache=False)

import re

import numpy as np
import pytest

import saturant as st
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import symbol
from saturant.tools.explain.page.listings import listings
from tests.backends.cpu.kernels.harness import (
    SHAPES_OF_TARGET,
    Writer,
    gelu,
    grid,
    normalise,
    packed,
    softmax,
)

B, M, N, K = map(symbol, "BMNK")
WEIGHTS = packed("mk,kn->mn")
FIRST = SHAPES_OF_TARGET[:1]


def matmul(shape, left="mk", right="kn", dtype=DType.f32, encoding=None):
    w = Writer()
    axes = dict(zip("mnk", w.axes(*shape), strict=True))
    a = w.input(*(axes[x] for x in left), dtype=dtype)
    b = w.input(*(axes[x] for x in right), dtype=dtype, encoding=encoding)
    return w, w.product(a, b, (), *([axis] for axis in axes.values())), axes["m"], axes["n"]


@pytest.mark.parametrize(
    ("left", "right", "encoding"), [("mk", "kn", WEIGHTS), ("mk", "kn", None), ("km", "nk", None)]
)
def test_every_size_from_one_routine(left, right, encoding):
    w, y, m, n = matmul((M, N, K), left, right, encoding=encoding)
    cases = grid(M=[0, 1, 2, 3, 5, 6, 16], N=[0, 5, 70], K=[0, 1, 13])
    cases += [{"M": 301, "N": 150, "K": 2100}, {"M": 7, "N": 900, "K": 2048}]
    w.finish(y, [m, n]).check(
        lambda a, b: np.einsum(f"{left},{right}->mn", a, b, optimize=True), cases
    )


@pytest.mark.parametrize("encoding", [WEIGHTS, None])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 70, 33),
        (33, 1, 70),
        (1, 1, 99),
        (9, 20, 1),
        (9, 20, 0),
        (7, 3, 5),
        (12, 64, 4130),
        (160, 32, 24),
        (20, 257, 16),
    ],
)
def test_static_shapes(shape, encoding):
    w, y, m, n = matmul(shape, encoding=encoding)
    w.finish(y, [m, n]).check(np.matmul, targets=SHAPES_OF_TARGET[:2])


@pytest.mark.parametrize("rows", [1, 2, 3, M])
@pytest.mark.parametrize("width", [256, N])
def test_few_rows_take_several_panels_at_once(rows, width):
    w, y, m, n = matmul((rows, width, 2101), encoding=WEIGHTS)
    kernel = w.finish(w.apply("Add", y, w.input(m, n)), [m, n])
    cases = grid(M=[1, 2] if rows is M else [0], N=[63, 64, 1000] if width is N else [0])
    kernel.check(lambda a, b, r: a @ b + r, cases, FIRST)


def test_a_depth_of_whole_chunks_may_be_empty():
    w, y, m, n = matmul((7, 16, 2048 * K), encoding=WEIGHTS)
    w.finish(y, [m, n]).check(np.matmul, grid(K=[0, 2]), FIRST)


@pytest.mark.parametrize("dtype", [DType.f64, DType.i32, DType.u8, DType.i64])
def test_dtypes(dtype):
    w, y, m, n = matmul((8, 70, 19), dtype=dtype)
    w.finish(y, [m, n]).check(np.matmul, targets=FIRST, tolerance=1e-14)


@pytest.mark.parametrize("heavy", [False, True])
@pytest.mark.parametrize("shape", [(M, 75, 2100), (M, 64, 20)])
def test_epilogues(shape, heavy):
    w, y, m, n = matmul(shape, encoding=WEIGHTS)
    y = w.apply("Add", y, w.input(n))
    y = w.apply("Add", w.gelu(y) if heavy else y, w.input(m, n))
    finish = gelu if heavy else np.asarray
    w.finish(y, [m, n]).check(lambda a, b, c, r: finish(a @ b + c) + r, grid(M=[1, 40]))


@pytest.mark.parametrize("depth", [32, 5])
def test_a_result_in_heads(depth):
    w = Writer()
    b, h, s, d, k = w.axes(B, 3, M, depth, 24)
    weights = w.load(w.tensor([24, 3 * depth], encoding=WEIGHTS), k, h.expr * depth + d.expr)
    y = w.product(w.input(b, s, k), weights, (), [b, s], [h, d], [k])

    def expected(weights, x):
        return (x @ weights).reshape(*x.shape[:2], 3, depth).transpose(0, 2, 1, 3)

    w.finish(y, [b, h, s, d]).check(expected, grid(B=[1, 3], M=[1, 11]))


@pytest.mark.parametrize("shape", [(M, 70, 9), (37, N, 2100), (150, 81, 5)])
def test_a_transposed_result(shape):
    w, y, m, n = matmul(shape, encoding=WEIGHTS)
    y = w.apply("Add", w.apply("Add", y, w.input(n)), w.input(m, n))
    cases = grid(M=[1, 7, 301] if shape[0] is M else [0], N=[3, 130] if shape[1] is N else [0])
    w.finish(y, [n, m]).check(lambda a, b, c, r: (a @ b + c + r).T, cases, SHAPES_OF_TARGET[:2])


def test_computed_operands_over_two_axes():
    w = Writer()
    b, m, n, h, d = w.axes(B, M, 21, 3, 8)
    left, right = w.apply("Tanh", w.input(b, h, m, d)), w.apply("Neg", w.input(n, b, d, h))
    kernel = w.finish(w.product(left, right, [b], [m], [n], [h, d]), [n, b, m])
    kernel.check(
        lambda x, y: np.einsum("bhmd,nbdh->nbm", np.tanh(x), -y), grid(B=[1, 700], M=[2, 13])
    )


def test_a_slice_of_packed_weights():
    for start in (3, 64):
        w = Writer()
        m, n, k = w.axes(7, 9, 10)
        weights = w.load(w.tensor([10, start + 9], encoding=WEIGHTS), k, n.expr + start)
        kernel = w.finish(w.product(w.input(m, k), weights, (), [m], [n], [k]), [m, n])
        kernel.check(lambda weights, x: x @ weights[:, -9:])


@pytest.mark.parametrize("queries", [M, 1])
def test_attention(queries):
    w = Writer()
    b, h, i, j, d, e = w.axes(B, 3, queries, N, 32, 32)
    scores = w.product(w.input(b, i, h, d), w.input(b, j, h, d), [b, h], [i], [j], [d])
    scores = w.apply("Add", w.apply("Mul", scores, w.number(0.2)), w.input(b, j))
    y = w.product(w.softmax(scores, j), w.input(b, j, h, e), [b, h], [i], [e], [j])

    def expected(q, k, mask, v):
        scores = np.einsum("bihd,bjhd->bhij", q, k) * 0.2 + mask[:, None, None]
        return np.einsum("bhij,bjhe->bihe", softmax(scores), v)

    cases = [*grid(B=[0, 2], M=[1, 37], N=[0, 1, 37]), {"B": 3, "M": 601, "N": 600}]
    w.finish(y, [b, i, h, e], [b, i, h]).check(expected, cases)


def test_a_run_of_rows_shares_one_copy_of_the_keys():
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 1100, 8), np.float32)

    def attend(q, k, v):
        return softmax(q @ k.transpose(0, 2, 1)) @ v

    space = st.saturate(attend, (q, k, v), threads=1)
    plan = space.extract()
    (routine,) = plan.scheduled.lowered.routines
    assert routine.grid[-1].run > 1
    np.testing.assert_allclose(plan.compile()(q, k, v), attend(q, k, v), atol=1e-5)


def test_a_product_then_layer_norm():
    w, y, m, n = matmul((M, 70, 40), encoding=WEIGHTS)
    kernel = w.finish(w.normalise(w.apply("Add", y, w.input(m, n)), n), [m, n], [m])
    kernel.check(lambda a, b, r: normalise(a @ b + r), grid(M=[1, 200]))


@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:avx512"])
def test_a_heavy_epilogue_spills_no_sums(target):
    weights = np.ones((512, 2048), np.float32)
    space = st.saturate(lambda x: np.tanh(x @ weights), (weights[:77, :512],), target=target)
    (listing,) = listings(space.extract(threads=1).scheduled)
    loops = re.findall(r"^(\.?LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", listing["assembly"], re.M)
    products = [body for _, body in loops if body.count("vfmadd231ps") >= 12]
    assert products and not re.search(r"[yz]mm.*\(%rsp\)|\(%rsp\).*[yz]mm", "".join(products))

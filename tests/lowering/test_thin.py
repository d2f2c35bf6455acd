"""One program for a prompt and for a token: attention over a cache, with few rows or many."""

from dataclasses import replace

import numpy as np
import pytest

import saturant as st
from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.graph.builder import Builder
from saturant.graph.definitions.attention import GroupQueryAttention, causal_mask
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType

GROUPS = 2
COPIES = ("pack-right-operand", "tile-contraction")


def attention(members, size):
    builder = Builder()
    batch, length, past = map(symbol, ("batch", "length", "past"))

    def given(name, *shape):
        return Tensor(builder, builder.input(name, TensorType(DType.f32, (batch, *shape, size))))

    q, new = given("q", length, GROUPS * members), [given(x, GROUPS, length) for x in "kv"]
    cache = [layout.concat([given(x, GROUPS, past), y], 2) for x, y in zip("KV", new, strict=True)]
    mask = causal_mask(
        layout.unsqueeze(iota(builder, length) + past, [0]), past + length, DType.f32
    )
    attend = GroupQueryAttention(Scalar.of(size**-0.5, DType.f32), Scalar.of(0, DType.f32))
    results = q.then(attend, *cache, mask), *cache
    return builder.finish(zip(("y", "keys", "values"), (x.node for x in results), strict=True))


def compiled(source, arguments=None, **options):
    scheduled = pipeline.lower(
        pipeline.choose(pipeline.load(source, arguments, Options(**options)))
    )
    text = "\n".join(map(str, scheduled.lowered.routines))
    return st.Program.of(pipeline.generate(scheduled)), text


def tokens(rng, members, size, length):
    shapes = (length, GROUPS * members), (GROUPS, length), (GROUPS, length)
    return [rng.standard_normal((2, *shape, size), np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("members", "size", "options"),
    [
        (3, 32, {"kv_cache": "f16", "threads": 2}),
        pytest.param(7, 24, {"target": "cpu:sse2", "threads": 3}, marks=pytest.mark.slow),
        pytest.param(1, 80, {"threads": 1}, marks=pytest.mark.slow),
    ],
)
def test_a_cache_is_read_where_it_lies_by_few_rows(members, size, options):
    graph, rng = attention(members, size), np.random.default_rng(0)
    program, text = compiled(graph, **options)
    assert text.count("thin contract") == 2
    kernels = [kernel for launch in program.plan.launches for kernel in launch.kernels]
    assert "encode" not in {kernel.kind for kernel in kernels}
    assert any("BlockTotals" in kernel.ops for kernel in kernels) == (options["threads"] > 1)
    reference = st.compile(graph, target="reference", kv_cache=options.get("kv_cache", "auto"))
    session, expected = program.session(), reference.session()
    for length in (1, 2, 0, 4, 120, 1, 1, 5, 200, 1, 3):
        arrays = tokens(rng, members, size, length)
        np.testing.assert_allclose(session(*arrays), expected(*arrays), rtol=1e-4, atol=2e-5)
    for length in (2, 150):  # A hidden key counts if it is NaN, whether or not rows are trimmed.
        arrays = tokens(rng, members, size, length)
        arrays[1][0, 0, -1, 0] = np.nan
        found = session(*arrays)
        assert np.isnan(found[0, 0, 0]).all()
        np.testing.assert_allclose(found, expected(*arrays), rtol=1e-4, atol=2e-5)
        session.truncate(338), expected.truncate(338)


@pytest.mark.slow
def test_a_few_rows_of_a_fixed_number_pack_nothing():
    def attend(q, k, v):
        weights = np.exp(q @ (k * 0.25).swapaxes(1, 2))
        return weights @ v / weights.sum(-1, keepdims=True)

    rng = np.random.default_rng(0)
    arrays = tuple(rng.standard_normal((3, n, 20), np.float32) for n in (5, 301, 301))
    specs = tuple(st.Spec("float32", x.shape) for x in arrays)
    program, text = compiled(attend, (specs, {}), debug="memory", without="pack-right-operand")
    assert text.count("thin contract") == text.count("contract")
    assert "contract" in text
    np.testing.assert_allclose(program(*arrays), attend(*arrays), rtol=1e-4, atol=1e-5)


def linear(depth, columns, by_columns, dtype="f4", rows="rows", **options):
    """A layer whose weights are an input, with its NumPy meaning."""

    def layer(x, w, b):
        return np.maximum(x @ (w.T if by_columns else w).astype("f4") + b, 0)

    shape = (columns, depth) if by_columns else (depth, columns)
    specs = st.Spec("f4", (rows, depth)), st.Spec(dtype, shape), st.Spec("f4", (columns,))
    program, text = compiled(layer, (specs, {}), debug="memory", **options)
    rng = np.random.default_rng(0)
    w, b = rng.standard_normal(shape).astype(dtype), rng.standard_normal(columns, "f4")
    for count in (0, 1, 2, 7, 16, 17, 45) if isinstance(rows, str) else [rows]:
        x = rng.standard_normal((count, depth), "f4")
        np.testing.assert_allclose(program(x, w, b), layer(x, w, b), rtol=1e-4, atol=2e-4)
    return [kernel for launch in program.plan.launches for kernel in launch.kernels], text


@pytest.mark.parametrize(
    ("depth", "columns", "by_columns", "options"),
    [
        (1100, 75, False, {"threads": 2}),
        (1104, 131, True, {"threads": 2}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (37, 4500, False, {"threads": 1}),
                (36, 4500, True, {"threads": 3}),
                (1027, 64, False, {"target": "cpu:sse2"}),
                (2052, 49, True, {"target": "cpu:sse2"}),
                (256, 200, False, {"dtype": "f2"}),
                (256, 200, True, {"dtype": "f2"}),
            ]
        ),
    ],
)
def test_weights_that_are_inputs_are_read_where_they_lie(depth, columns, by_columns, options):
    kernels, text = linear(depth, columns, by_columns, without=COPIES, **options)
    assert len(kernels) == text.count("thin contract") == text.count("packing each chunk") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("depth", "rows", "forms"), [(300, 5, (1, 0)), (300, 17, (0, 1)), (30, 5, (0, 1))]
)
def test_only_few_rows_by_a_large_matrix_pack_nothing(depth, rows, forms):
    kernels, text = linear(depth, 400, True, rows=rows, threads=2)
    assert len(kernels) == 1
    assert (text.count("thin contract"), text.count("packing each chunk")) == forms


def test_a_left_operand_in_several_runs_meets_weights_that_are_inputs():
    def product(x, w):
        return x.transpose(1, 0, 2).reshape(5, 25) @ w

    x, w = (np.arange(n, dtype="f4").reshape(s) for n, s in ((125, (5, 5, 5)), (250, (25, 10))))
    program, text = compiled(product, ((x, w), {}), without=COPIES)
    assert "packing each chunk" in text
    np.testing.assert_array_equal(program(x, w), product(x, w))


@pytest.mark.slow
@pytest.mark.parametrize("by_columns", [False, True])
def test_chunks_of_a_matrix_of_any_size_are_packed(by_columns):
    def product(x, w):
        return x @ (w.T if by_columns else w)

    specs = st.Spec("f4", ("m", "k")), st.Spec("f4", ("n", "k") if by_columns else ("k", "n"))
    program, text = compiled(product, (specs, {}), debug="memory", without=COPIES)
    assert "packing each chunk" in text
    rng = np.random.default_rng(0)
    for m, k, n in ((7, 0, 3), (1, 1, 1), (13, 1024, 64), (20, 2100, 131)):
        x, w = (rng.standard_normal(s, "f4") for s in ((m, k), (n, k) if by_columns else (k, n)))
        np.testing.assert_allclose(program(x, w), product(x, w), rtol=1e-4, atol=3e-4)


def test_a_chunk_has_room_whatever_the_size_of_the_cache():
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in ((48, 16), (16, 16)))
    options = Options(threads=1, without=COPIES, force="fuse-prologue")
    chosen = pipeline.choose(pipeline.load(lambda a, b: abs(a) @ b, ((a, b), {}), options))
    target = replace(chosen.plan.target, caches=(128, 3 << 10, 64 << 10))
    scheduled = pipeline.lower(replace(chosen, plan=replace(chosen.plan, target=target)))
    (result,) = pipeline.generate(scheduled).executable.run([a, b])
    np.testing.assert_allclose(result, abs(a) @ b, atol=1e-4)

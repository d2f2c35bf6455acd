"""One program for a prompt and for a token: attention over a cache, with few rows or many."""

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

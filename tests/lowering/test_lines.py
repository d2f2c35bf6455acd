"""The kernels of scatters and sorts, against their meanings in NumPy."""

import numpy as np
import pytest

import saturant as st
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, lines
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType
from tests.backends.cuda.targets import TARGET
from tests.frontends.onnx.models import ints, model

RANDOM = np.random.default_rng(0)
slow = pytest.mark.slow
TARGETS = ["cpu", pytest.param(TARGET, marks=slow)]


def compiled(write, *inputs, target, **options):
    """Of a function of tensors. An input is a dtype and sizes, of which letters are symbols."""
    builder = Builder()
    shapes = ([symbol(n) if isinstance(n, str) else n for n in sizes] for _, *sizes in inputs)
    types = (TensorType(DType[x[0]], (*shape,)) for x, shape in zip(inputs, shapes, strict=True))
    results = write(*(Tensor(builder, builder.input(f"x{n}", x)) for n, x in enumerate(types)))
    graph = builder.finish((f"y{n}", y.node) for n, y in enumerate(results))
    guarded = {"threads": 3, "debug": "memory"} if target == "cpu" else {}
    return st.compile(graph, target=target, **guarded, **options)


def kernels(program):
    return [kernel for launch in program.plan.launches for kernel in launch.kernels]


def awkward(dtype, shape, distinct):
    """So many distinct values, among them the extremes, both zeros and NaNs of both signs."""
    dtype = DType[dtype].numpy
    if dtype.kind == "b":
        return RANDOM.integers(min(distinct, 2), size=shape).astype(dtype)
    values = RANDOM.integers(256, size=(distinct, dtype.itemsize), dtype="u1").view(dtype).ravel()
    if dtype.kind == "f":
        edges = [np.nan, -0.0, 0.0, -np.nan, np.inf, -np.inf]
    else:
        edges = [np.iinfo(dtype).max, np.iinfo(dtype).min, 0]
    values[: len(edges)] = RANDOM.permutation(np.array(edges, dtype))[:distinct]
    return RANDOM.choice(values, shape)


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)
    np.testing.assert_array_equal(*(np.signbit(x[x == 0]) for x in (found, wanted)))


def sorts(order, axis, count):
    return [kind(order, axis, count) for kind in (lines.Sorted, lines.ArgSort)]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "order"),
    [
        ("f32", "descending"),
        pytest.param("f64", "ascending", marks=slow),
        *(pytest.param(x, "ascending", marks=slow) for x in ("bool", "u8", "i16", "u32")),
        *(pytest.param(x, "descending", marks=slow) for x in ("i8", "i32", "i64", "u64")),
    ],
)
def test_a_sort_is_right_at_every_length_and_count(dtype, order, target):
    ops = sorts(order, 1, symbol("k"))
    types = (dtype, "m", "n"), ("u8", "k")
    program = compiled(lambda x, _: [*map(x.then, ops)], *types, target=target)
    assert [kernel.kind for kernel in kernels(program)] == ["sort"] * 2
    lengths = [*range(140), 1000, 2047, 2048, 20_001] if target == "cpu" else [0, 1, 2, 5, 33, 700]
    for length in lengths:
        for distinct in (1, 7, 5000):
            count = RANDOM.choice([length, length, RANDOM.integers(length + 1), min(length, 3)])
            x = awkward(
                dtype, (RANDOM.choice([0, 1, 3, 40 if length < 200 else 2]), length), distinct
            )
            for op, found in zip(ops, program(x, np.zeros(count, "u1")), strict=True):
                same(found, op.evaluate({"k": count}, x))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "count"),
    [
        ("f32", (700, 3), 1, 2),
        ("i64", (3, 20, 5), 1, 20),
        pytest.param("f32", (1,), 0, 1, marks=slow),
        pytest.param("i64", (9, 2), 1, 2, marks=slow),
        pytest.param("f32", (300, 4), 0, 1, marks=slow),
        pytest.param("f32", (5, 64), 1, 8, marks=slow),
    ],
)
def test_a_sort_of_a_fixed_shape_takes_any_axis(dtype, shape, axis, count, target):
    ops = sorts("ascending", axis, count)
    program = compiled(lambda x: [*map(x.then, ops)], (dtype, *shape), target=target)
    x = awkward(dtype, shape, 30)
    for op, found in zip(ops, program(x), strict=True):
        same(found, op.evaluate({}, x))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_shared", [True, False], ids=["slices", "elements"])
@pytest.mark.parametrize("reduction", ["Add", pytest.param("none", marks=slow)])
def test_a_scatter_keeps_the_order_of_its_updates_however_it_is_cut(reduction, is_shared, target):
    op = lines.Scatter(reduction, 1)

    def write(x, indices, updates):
        return [(-x).then(op, (indices + 1).broadcast(updates.shape), abs(updates))]

    types = ("f32", "a", "n", "b"), ("i32", "a", "m", 1 if is_shared else "b"), ("f32", *"amb")
    program = compiled(write, *types, target=target, without="offer-lines-operand")
    assert [kernel.kind for kernel in kernels(program)] == ["scatter"]
    sizes = [(1, 1, 1, 1), (2, 5, 0, 3), (0, 3, 2, 2), (2, 0, 0, 2), (3, 4, 9, 0), (1, 7, 600, 1)]
    sizes += [(1, 70_000, 300, 1), (1, 300, 40, 257), (50, 30, 40, 19), (2, 3, 5, 9000)]
    for a, n, m, b in sizes:
        x, updates = (RANDOM.normal(size=(a, size, b)).astype("f4") for size in (n, m))
        indices = RANDOM.integers(-n, n or 1, (a, m, 1 if is_shared else b), "i4")
        wanted = op.evaluate({}, -x, np.broadcast_to(indices, updates.shape), abs(updates))
        same(program(x, indices - 1, updates), wanted)
    for n, index in ((4, 4), (4, -5), (0, 0)):
        with pytest.raises(st.InputError, match=f"index {index} is out of range .* size {n}"):
            program(np.ones((1, n, 1), "f4"), np.full((1, 1, 1), index - 1, "i4"), x[:1, :1, :1])


def scatters(nodes):
    built = model("float[40, 30, 8] x, int64[9, 2] i, float[9, 8] u", nodes)
    program, reference = (st.compile(built, target=target) for target in ("cpu", "reference"))
    x, u = RANDOM.normal(size=(40, 30, 8)).astype("f4"), RANDOM.normal(size=(9, 8)).astype("f4")
    arguments = x, RANDOM.integers(-2, 2, (9, 2)), u
    np.testing.assert_allclose(program(*arguments), reference(*arguments), rtol=1e-5, atol=1e-5)
    return program


def test_indices_on_several_axes_need_no_copy():
    (kernel,) = kernels(scatters("h = Relu(x) y = ScatterND(h, i, u)"))
    assert kernel.ops[-1] == "Scatter"


def test_a_scatter_overwrites_a_base_that_nothing_else_needs():
    nodes = 'a = ScatterND(x, i, u) b = ScatterND <reduction = "mul"> (a, i, {}) y = Neg(b)'
    for updates, is_in_place in (("u", True), ("g", False)):
        program = scatters(nodes.format(updates).replace(" b =", " g = GatherND(a, i) b ="))
        assert any(buffer.overwrites for buffer in program.plan.buffers) == is_in_place


@slow
@pytest.mark.parametrize("target", TARGETS)
def test_a_bit_cast_fuses(target):
    def write(x):
        half = x.cast(DType.f16).then(core.BitCast("u16")) + 1
        return [half.then(core.BitCast("f16")).cast(DType.f32).then(core.BitCast("i32"))]

    program, x = compiled(write, ("f32", 99), target=target), RANDOM.random(99, "f4")
    assert len(kernels(program)) == 1
    same(program(x), (x.astype("f2").view("u2") + 1).view("f2").astype("f4").view("i4"))


@slow
def test_the_kernels_can_be_saved_and_written_as_onnx(tmp_path):
    inputs, nodes = "float[n, 6] x, int64[n, 2] i", ints(zero=[0], one=[1], two=[2])
    nodes += ' u = Slice(x, zero, two, one) s = ScatterElements<axis=1, reduction="add">(x, i, u)'
    arguments = RANDOM.random((3, 6), "f4"), RANDOM.integers(6, size=(3, 2))
    built = model(inputs, f"{nodes} y, z = TopK(s, two)")
    wanted, plan = st.compile(built, target="reference")(*arguments), st.saturate(built).extract()
    plan.save(tmp_path / "plan.json")
    st.compile(tmp_path / "plan.json").save(tmp_path / "program.saturant")
    same(st.load(tmp_path / "program.saturant")(*arguments), wanted)
    built = model(inputs, nodes, outputs="s")
    same(*(st.compile(x, target="reference")(*arguments) for x in (st.optimize(built), built)))

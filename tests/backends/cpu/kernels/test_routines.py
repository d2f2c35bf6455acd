import re

import pytest

from saturant.backends.cpu import jit
from saturant.backends.cpu.kernels import emit_routine
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import symbol
from saturant.graph.target import TARGETS
from tests.backends.cpu.kernels.harness import Writer, packed

M = symbol("M")
LINES_PER_AXIS = 100
INNER_LOOP = re.compile(r"\n(\.?LBB\w+):((?:(?!\n\.?LBB).)*?)\s\1\n", re.DOTALL)
SPILL = re.compile(r"[yz]mm.*\(%rsp\)|\(%rsp\).*[yz]mm|\bq\d+, \[sp")


def module_of(kernel, target):
    module = jit.new_module(target, "kernels")
    emit_routine(module, kernel.lower(target).routine, target, "kernel")
    return module


@pytest.mark.parametrize("name", ["cpu:avx2", "cpu:avx512", "cpu:neon"])
@pytest.mark.parametrize(("depth", "heavy"), [(384, True), (symbol("K"), False)])
def test_the_inner_loops_of_a_contraction_keep_its_tile_in_registers(name, depth, heavy):
    target, w = TARGETS[name], Writer()
    m, n, k = w.axes(M, 256, depth)
    y = w.product(w.input(m, k), w.input(k, n, encoding=packed("mk,kn->mn")), (), [m], [n], [k])
    text = jit.assembly(module_of(w.finish(w.gelu(y) if heavy else y, [m, n]), target), target)
    loops = [body for _, body in INNER_LOOP.findall(text) if re.search("prefetch|prfm", body)]
    tile = target.tile_rows * target.tile_vectors
    assert max(len(re.findall("vfmadd|fmla", loop)) for loop in loops) >= tile
    assert not any(SPILL.search(loop) for loop in loops)


@pytest.mark.parametrize("target", TARGETS.values())
def test_gathers_and_reductions_compile_for_every_target(target):
    w = Writer()
    i, j = w.axes(M, M)
    x = w.load(w.tensor([9]), w.locate(w.input(i, j, dtype=DType.i32), 9, [i, j]))
    module = module_of(w.finish(w.softmax(x, j), [i, j], [i]), target)
    assert "alloca" not in str(module)
    assert jit.compile_module(module, target)


def reversed_axes(shape, name):
    """The lines of code for a costly function of a tensor with its axes reversed."""
    w = Writer()
    axes = w.axes(*shape)
    kernel = w.finish(w.apply("Tanh", w.input(*axes[::-1])), axes)
    return str(module_of(kernel, TARGETS[name])).count("\n")


@pytest.mark.parametrize("extent", [lambda i: 17 + i, lambda i: symbol(f"n{i}")])
def test_an_axis_adds_a_loop_and_no_copy_of_the_body(extent):
    lines = {n: reversed_axes(map(extent, range(n)), "cpu:avx2") for n in (2, 5, 8)}
    assert lines[5] - lines[2] <= 3 * LINES_PER_AXIS
    assert lines[8] - lines[5] <= 3 * LINES_PER_AXIS


@pytest.mark.parametrize("shape", [(3, 5, 7, 9, 11), (64,) * 5, (M,) * 5])
def test_code_does_not_grow_with_the_vector_width(shape):
    lines = [reversed_axes(shape, name) for name in ("cpu:avx2", "cpu:avx512")]
    assert lines[1] <= 1.25 * lines[0] < 1500

"""Plans written by hand, with a kernel for each elementwise node and each band of a concat."""

from saturant.driver.options import Options
from saturant.driver.pipeline import choose, load, lower
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.plan import Apply, Kernel, KernelPlan, Load
from saturant.graph.sizes.expr import axes_of, symbol
from saturant.graph.sizes.maps import shape_index
from saturant.graph.types import TensorType

N = symbol("n")


def start():
    """A builder with one input, f32[n, 32]."""
    b = Builder()
    return b, b.input("x", TensorType(DType.f32, (N, 32)))


def kernels_of(graph, position):
    node, dtype = graph.nodes[position], graph.nodes[position].type.dtype
    if isinstance(node.op, core.Concat):
        offset = 0
        for band in node.inputs:
            shape = graph.nodes[band].type.shape
            row, *rest = index = shape_index(shape)
            yield kernel([Load(dtype, band, index)], index, position, (row + offset, *rest))
            offset += shape[0]
    else:
        index = shape_index(node.type.shape)
        loads = [Load(dtype, operand, index) for operand in node.inputs]
        steps = [*loads, Apply(dtype, node.op.function, tuple(range(len(loads))))]
        yield kernel(steps, index, position, index)


def kernel(steps, domain, writes, index):
    axes = tuple(sorted(axes_of(*domain), key=lambda axis: -axis.number))
    return Kernel("map", axes, axes, tuple(steps), len(steps) - 1, writes, index)


def plan_of(b, outputs, target, n=16):
    """Nodes that depend on no input get no kernel, and so are constants."""
    graph = b.finish((f"y{number}", node) for number, node in enumerate(outputs))
    varying, kernels = {port.node for port in graph.inputs}, []
    for position, node in enumerate(graph.nodes):
        if varying.intersection(node.inputs):
            varying.add(position)
            kernels += kernels_of(graph, position)
    return KernelPlan(graph, tuple(kernels), target, {"n": n})


def planned(source, *inputs, **options):
    """The plan that the compiler makes of a model or a function."""
    return lower(choose(load(source, (inputs, {}) if inputs else None, Options(**options)))).plan

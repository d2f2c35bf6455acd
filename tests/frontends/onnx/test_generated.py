"""Generated programs, written as ONNX with no rule applied, mean the same to onnxruntime.

With `--hypothesis-profile=long` there are 2,000 of them.
"""

import copy
import re

import onnx
from hypothesis import assume, given, reject
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import saturant as st
from saturant.backends.onnx import write
from saturant.graph.ops.core import Reduce
from saturant.tools.generate.strategies import programs
from tests.backends.onnx.test_writer import Unimplemented, is_undefined, runner


def with_accurate_sigmoids(written):
    """onnxruntime's own is within 1e-7 of the truth, but a small result has no digit right."""
    built, make = copy.deepcopy(written), onnx.helper.make_node
    del built.graph.node[:]
    for node in written.graph.node:
        if node.op_type != "Sigmoid":
            built.graph.node.append(node)
            continue
        (x,), (y,) = node.input, node.output
        built.graph.node.extend(
            [
                make("Neg", [x], [f"{y} neg"]),
                make("Exp", [f"{y} neg"], [f"{y} exp"]),
                make("Constant", [], [f"{y} 1"], value_int=1),
                make("CastLike", [f"{y} 1", x], [f"{y} one"]),
                make("Add", [f"{y} exp", f"{y} one"], [f"{y} sum"]),
                make("Reciprocal", [f"{y} sum"], [y]),
            ]
        )
    return built


def is_inexact_in_onnxruntime(node):
    """Its f64 waves lose digits near their zeros, and its integer products do not wrap."""
    if isinstance(node.op, Reduce) and node.op.function == "Mul":
        return node.type.dtype.numpy.kind in "iu"
    return node.op.name in ("Sin", "Cos") and node.type.dtype.name == "f64"


@given(programs())
def test_onnxruntime_and_the_front_end_agree_with_the_program(case):
    assume(not is_undefined(case.graph))
    try:
        written = write(case.graph, (), st.__version__)
        peer = runner(with_accurate_sigmoids(written))
    except (st.ModelError, Unimplemented):  # ONNX, or onnxruntime, lacks an operator for a dtype.
        reject()
    try:
        case.check(peer)
    except (Fail, InvalidArgument) as error:  # It refuses some empty sums, and empty norms.
        is_empty = any(x.size == 0 for run in case.runs for x in run.feeds.values())
        assume(not (is_empty and re.search("(MatMul|LayerNormalization) node", str(error))))
        raise
    except AssertionError:
        if not any(map(is_inexact_in_onnxruntime, case.graph.nodes)):
            raise
        # ONNX's own evaluator decides, and the program is not counted.
        case.check(lambda feeds: ReferenceEvaluator(written).run(None, feeds))
        reject()
    read = st.compile(written, target="reference")
    case.check(lambda feeds: read.run(None, feeds))

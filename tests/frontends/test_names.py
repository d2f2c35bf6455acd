"""An operator matches by its name whichever front end read it, and is written whole."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import saturant as st
from saturant.driver import pipeline
from saturant.driver.options import Options
from saturant.engine import search
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.rulebook import builtin_rules
from saturant.graph.budget import Budget
from tests.backends.onnx.test_writer import operators, runner
from tests.frontends.onnx.models import ints, model
from tests.frontends.running import assert_same
from tests.frontends.torch.checking import Function, torch


class Case(NamedTuple):
    """A pattern, the ONNX operator that stands for it, and its spelling in each front end."""

    pattern: str
    written: str = ""
    onnx: str = ""
    torch: str = ""
    numpy: str = ""


WINDOW = "(axes 3 3) (axes 2 2) (axes 1 1)"
POOL = "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]"
ONE, NONE, WIDTHS = "(dims 1 1)", "(dims 0 0)", "(dims 0 0 1 2) (dims 0 0 0 1)"
NEAREST = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
SHIFTED = "(s := x - x.max(3, keepdims=True))"
ATTEND = "F.scaled_dot_product_attention(x, x, x"

# fmt: off
CASES = [
    Case("(LogSoftmax (axes 3) x)", "LogSoftmax", "LogSoftmax(x)", "x.log_softmax(3)",
         f"{SHIFTED} - np.log(np.exp(s).sum(3, keepdims=True))"),
    Case("(Softmax (axes 3) x)", "Softmax", "Softmax(x)", "x.softmax(3)",
         f"(e := np.exp({SHIFTED})) / e.sum(3, keepdims=True)"),
    Case("(ReduceLogSumExp (axes 3) x)", "ReduceLogSumExp", "ReduceLogSumExp(x, last)",
         "x.logsumexp(3, True)"),
    Case("(ReduceL1 (axes 3) x)", "", "ReduceL1(x, last)", "x.norm(1, 3)",
         "np.linalg.norm(x, 1, 3)"),
    Case("(ReduceL2 (axes 3) x)", "", "ReduceL2(x, last)", "x.norm(2, 3)",
         "np.linalg.norm(x, 2, 3)"),
    Case('(ArgMax 3 "first" x)', "ArgMax", "ArgMax<axis = 3>(x)", "x.argmax(3)", "x.argmax(3)"),
    Case("(ArgMin 1 _ x)", "ArgMin", "ArgMin<axis = 1>(x)", "x.argmin(1)", "x.argmin(1)"),
    Case("(Gelu x)", "Gelu", "Gelu(x)", "F.gelu(x)"),
    Case("(GeluTanh x)", "Gelu", 'Gelu<approximate = "tanh">(x)', "F.gelu(x, approximate='tanh')",
         "0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))"),
    Case("(Clip x 0 6)", "Clip", "Clip(x, zero, six)", "F.relu6(x)", "np.clip(x, 0, 6)"),
    Case("(HardSigmoid x _ 0.5)", "HardSigmoid", "HardSigmoid(x)", "F.hardsigmoid(x)",
         "np.clip(x + 3, 0, 6) / 6"),
    Case("(HardSwish x)", "HardSwish", "HardSwish(x)", "F.hardswish(x)",
         "x * np.clip(x + 3, 0, 6) / 6"),
    Case("(LeakyRelu x 0.25)", "LeakyRelu", "LeakyRelu<alpha = 0.25>(x)", "F.leaky_relu(x, 0.25)"),
    Case("(PRelu x (Broadcast _ _))", "PRelu", "PRelu(x, row)", "F.prelu(x, v)"),
    Case("(Elu x 2 1)", "Elu", "Elu<alpha = 2.0>(x)", "F.elu(x, 2)"),
    Case("(Elu x 2 0.5)", "Celu", "Celu<alpha = 2.0>(x)", "F.celu(x, 2)"),
    Case("(Selu x _ _)", "Elu", "Selu(x)", "F.selu(x)"),
    Case("(Silu x)", "", "Swish(x)", "F.silu(x)", "x * (1 / (1 + np.exp(-x)))"),
    Case("(Mish x)", "Mish", "Mish(x)", "F.mish(x)"),
    Case("(Softplus x)", "Softplus", "Softplus(x)", "F.softplus(x)"),
    Case("(Softsign x)", "Softsign", "Softsign(x)", "F.softsign(x)", "x / (1 + abs(x))"),
    Case("(LogSigmoid x)", torch="F.logsigmoid(x)"),
    Case("(ThresholdedRelu x 1)", onnx="ThresholdedRelu(x)", numpy="np.where(x > 1, x, 0)"),
    Case("(Asinh x)", "Asinh", "Asinh(x)", "x.asinh()", "np.arcsinh(x)"),
    Case("(Acosh x)", "Acosh", "Acosh(x)", "x.acosh()", "np.arccosh(x)"),
    Case("(Atanh x)", "Atanh", "Atanh(x)", "x.atanh()", "np.arctanh(x)"),
    Case("(LogAddExp x _)", torch="x.logaddexp(row)", numpy="np.logaddexp(x, row)"),
    Case("(LayerNorm (axes 3) _ x)", "LayerNormalization", "LayerNormalization(x, row)",
         "F.layer_norm(x, (6,), row)"),
    Case("(RmsNorm (axes 3) _ x)", "RMSNormalization", "RMSNormalization(x, row)",
         "F.rms_norm(x, (6,), row)", "x / np.sqrt((x**2).mean(3, keepdims=True) + 1e-5) * row"),
    Case("(InstanceNorm _ x)", "", "InstanceNormalization(x, v, v)", "F.instance_norm(x)"),
    Case("(GroupNorm 2 _ x)", "", "GroupNormalization<num_groups = 2>(x, v, v)",
         "F.group_norm(x, 2)"),
    Case("(BatchNorm _ _ x _ _ _ _)", "BatchNormalization", "BatchNormalization(x, v, v, v, v)",
         "F.batch_norm(x, v, v, v, v)"),
    Case("(LRN 3 _ _ _ x)", "LRN", "LRN<size = 3>(x)"),
    Case(f'(Pad "constant" {WIDTHS} x (Splat _ _))', "Pad", "Pad(x, pads, six)",
         "F.pad(x, (2, 1, 1, 0), value=6)", "np.pad(x, widths, constant_values=6)"),
    *(Case(f'(Pad "{mode}" {WIDTHS} x _)', "Pad", f'Pad<mode = "{mode}">(x, pads)',
           f"F.pad(x, (2, 1, 1, 0), '{other}')", f"np.pad(x, widths, '{mode}')")
      for mode, other in (("reflect", "reflect"), ("edge", "replicate"), ("wrap", "circular"))),
    Case("(Tile (dims 1 1 2 3) x)", "Tile", "Tile(x, repeats)", "x.repeat(1, 1, 2, 3)",
         "np.tile(x, (2, 3))"),
    Case('(Trilu "upper" x _)', "Trilu", "Trilu(x)", "x.triu()", "np.triu(x)"),
    Case('(DepthToSpace "CRD" 2 x)', "DepthToSpace",
         'DepthToSpace<blocksize = 2, mode = "CRD">(x)', "F.pixel_shuffle(x, 2)"),
    Case("(SpaceToDepth _ 2 x)", "", "SpaceToDepth<blocksize = 2>(x)", "F.pixel_unshuffle(x, 2)"),
    Case(f"(MaxPool {WINDOW} {ONE} {ONE} x)", "MaxPool", f"MaxPool<{POOL}>(x)",
         "F.max_pool2d(x, 3, 2, 1)"),
    Case(f"(AveragePool {WINDOW} {ONE} {ONE} x)", "AveragePool", f"AveragePool<{POOL}>(x)",
         "F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)"),
    Case(f'(AveragePool {WINDOW} {NONE} {NONE} (Pad "constant" _ _ x _))', "AveragePool",
         f"AveragePool<{POOL}, count_include_pad = 1>(x)", "F.avg_pool2d(x, 3, 2, 1)"),
    Case(f"(LpPool {WINDOW} _ _ 3 x)", "LpPool", f"LpPool<{POOL}, p = 3>(x)"),
    Case("(GlobalAveragePool x)", "", "GlobalAveragePool(x)", "F.adaptive_avg_pool2d(x, 1)"),
    Case("(GlobalMaxPool x)", "", "GlobalMaxPool(x)", "F.adaptive_max_pool2d(x, 1)"),
    Case("(AdaptiveAveragePool (axes 2 4) x)", torch="F.adaptive_avg_pool2d(x, (2, 4))"),
    Case("(AdaptiveMaxPool (axes 2 4) x)", torch="F.adaptive_max_pool2d(x, (2, 4))"),
    Case('(Conv _ _ 1 (Pad "constant" (dims 0 0 1 1) _ x _) _)', "Conv",
         "Conv<pads = [1, 1, 1, 1]>(x, w, v)", "F.conv2d(x, w, v, padding=1)"),
    Case(f"(ConvTranspose (axes 2 2) _ 1 {NONE} (dims -1 -1) x _)", "ConvTranspose",
         "ConvTranspose<strides = [2, 2], output_padding = [1, 1]>(x, w, v)",
         "F.conv_transpose2d(x, w, v, 2, 0, 1)"),
    Case('(Resize "nearest" "asymmetric" (axes 2 3) (dims 8 12) _ x)', "Resize",
         f"Resize<{NEAREST}>(x, , twice)", "F.interpolate(x, scale_factor=2)"),
    Case('(Resize "linear" "half_pixel" _ (dims 7 9) _ x)', "Resize",
         'Resize<mode = "linear">(x, , , sizes)', "F.interpolate(x, (7, 9), mode='bilinear')"),
    Case('(Resize "cubic" "align_corners" _ _ _ x)', "Resize",
         'Resize<mode = "cubic", coordinate_transformation_mode = "align_corners">(x, , twice)',
         "F.interpolate(x, scale_factor=2, mode='bicubic', align_corners=True)"),
    Case('(GridSample "linear" "border" "half_pixel" x _)',
         onnx='GridSample<padding_mode = "border">(x, grid)'),
    Case('(DFT "forward" "whole" 6 _)', onnx="DFT(signal)"),
    Case('(QuantizeLinear "unshifted" _ 0 x _ _)', onnx="QuantizeLinear(x, six)"),
    Case('(DequantizeLinear "shifted" 3 0 _ _ _)',
         onnx="DequantizeLinear<axis = -1>(bytes, row, bytes_zero)"),
]
#: Names that only rules have, and that a written model shows as their parts.
SYNONYMS = [
    Case("(CumSum 3 x)", onnx="CumSum(x, three)", numpy="x.cumsum(3)"),
    Case('(CumSum 3 (Cast "f64" x))', torch="x.cumsum(3)"),
    Case("(CumProd 3 _)", torch="x.cumprod(3)", numpy="x.cumprod(3)"),
    Case("(Rsqrt x)", torch="x.rsqrt()", numpy="1 / np.sqrt(x)"),
    Case("(Square x)", onnx="Mul(x, x)", torch="x.square()", numpy="np.square(x)"),
    Case("(Gemm x _ _)", "", "Gemm(x, matrix, row)", "F.linear(x, matrix, row)",
         "x @ matrix + row"),
    Case("(SwiGLU x _)", "", "SwiGLU(x, x)", "F.silu(x) * row",
         "x * (1 / (1 + np.exp(-x))) * row"),
    Case("(SafeAttention _ _ x)", onnx="Attention(x, x, x)"),
    Case("(SafeAttention _ _ x)", onnx="Attention<is_causal = 1>(x, x, x)"),
    Case("(SafeAttention _ _ x)", onnx="Attention(x, x, x, mask)"),
    Case("(Attention (Mul (MatMul x (flipped x)) _) x)", torch=f"{ATTEND})",
         numpy="(e := np.exp((s := x @ x.mT * 0.5) - s.max(3, keepdims=True)))"
               " / e.sum(3, keepdims=True) @ x"),
    Case("(Attention x _)", onnx="MatMul(weights, matrix)"),
    Case("(Attention (Where _ _ _) x)", torch=f"{ATTEND}, is_causal=True)"),
    Case("(Attention (Add _ _) x)", torch=f"{ATTEND}, mask)"),
]
# fmt: on
FRONT_ENDS = ("onnx", "torch", "numpy")
#: The names of onnxruntime's own operators, which are tested beside those.
CONTRIBUTED = ("GroupQueryAttention", "RotaryEmbedding", "SinkAttention", "UnpackBits")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(0, 3, (1, 4, 4, 6)).astype("f")
SHAPES = {"v": 4, "row": 6, "w": (4, 4, 3, 3), "matrix": (6, 6), "mask": (4, 4)}
SHAPES["grid"] = (1, 3, 5, 2)
WEIGHTS = {name: RANDOM.uniform(0.5, 1, shape).astype("f") for name, shape in SHAPES.items()}


def cases_of(front_end, cases=CASES):
    return [case for case in cases if getattr(case, front_end)]


def from_onnx(calls, shape="1,4,4,6", opset=24):
    from onnx.numpy_helper import from_array

    given = ints(last=[3], pads=[0, 0, 1, 2, 0, 0, 0, 1], repeats=[1, 1, 2, 3], sizes=[1, 4, 7, 9])
    given += f"""
        {ints(three=3)} bytes = Cast<to = 3>(x) weights = Softmax(x)
        {ints(end=[4])} signal = Unsqueeze(x, end)
        bytes_zero = Constant<value = int8[6] {{0, 1, 2, 3, 4, 5}}>()
    """
    body = " ".join(f"y{at} = {call}" for at, call in enumerate(calls))
    outputs = " ".join(f"y{at}" for at in range(len(calls)))
    built = model(f"float[{shape}] x", f"{given} {body}", opset, outputs)
    arrays = {**WEIGHTS, "zero": 0, "six": 6, "twice": [1, 1, 2, 2]}
    built.graph.initializer.extend(from_array(np.float32(x), name) for name, x in arrays.items())
    return built


def source(front_end, texts, opset=24):
    """A program with an output for each text, and its arguments."""
    if front_end == "onnx":
        return from_onnx(texts, opset=opset), (X,)
    scope = {"np": np, "F": torch.nn.functional, "widths": ((0, 0), (0, 0), (1, 0), (2, 1))}
    if front_end == "numpy":
        return eval(f"lambda x: ({', '.join(texts)},)", scope | WEIGHTS), (X,)
    scope |= {name: torch.from_numpy(x) for name, x in WEIGHTS.items()}
    return Function(eval(f"lambda x: ({', '.join(texts)},)", scope)), (torch.from_numpy(X),)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize(
    ("table", "opset"),
    [
        pytest.param(CASES, 24, id="names"),
        pytest.param(SYNONYMS, 29, id="synonyms", marks=pytest.mark.slow),
    ],
)
def test_each_name_matches_its_operator(front_end, table, opset):
    cases = cases_of(front_end, table)
    program, arguments = source(front_end, [getattr(case, front_end) for case in cases], opset)
    graph = pipeline.load(program, (arguments, {}), Options()).model.graph
    is_input = f"(= (position x) {graph.inputs[0].node})"
    rules = "(relation seen (Tensor))" + "".join(
        f'(rule ((= t {case.pattern}) {is_input}) ((seen t)) :name "r{at}" :ruleset exact)'
        for at, case in enumerate(cases)
    )
    book = builtin_rules().extended({"names.egg": rules}).select(["encoding"])
    snapshot = search.saturate(graph, book, Budget(seconds=600)).run.snapshot
    missed = []
    for at, (case, port) in enumerate(zip(cases, graph.outputs, strict=True)):
        (rule,) = (rule for rule in book.rules if rule.name == f"r{at}")
        column = rule.variables.index(rule.actions[0].args[0])
        own = {snapshot.classes[node] for node in graph.needed([port.node])}
        if own.isdisjoint(firing[column] for firing in snapshot.firings.get(rule.name, ())):
            missed.append(case.pattern)
    assert missed == []


def test_the_table_has_every_defined_operation():
    heads = {case.pattern[1:].split()[0] for case in CASES}
    from_rules = {"PhasedConvTranspose", "StagedDFT"}
    assert vocab.DEFINED.keys() - heads == {"PreciseLogSoftmax", *from_rules, *CONTRIBUTED}


def assert_written(program, arguments, wanted, *inputs):
    written = st.optimize(program, arguments)
    assert Counter(wanted) - operators(written) == {}
    reference, run = st.compile(program, arguments, target="reference"), runner(written)
    for x in inputs:
        results = reference(torch.from_numpy(x) if isinstance(program, Function) else x)
        results = list(results.values()) if isinstance(results, dict) else results
        results = results if isinstance(results, list | tuple) else [results]
        for actual, expected in zip(run({written.graph.input[0].name: x}), results, strict=True):
            assert_same(actual, expected, 1e-4, 1e-5)
    return operators(written)


@pytest.mark.parametrize(
    "front_end", ["onnx", *(pytest.param(x, marks=pytest.mark.slow) for x in FRONT_ENDS[1:])]
)
def test_an_optimised_model_has_them_whole(front_end):
    cases = cases_of(front_end)
    program, arguments = source(front_end, [getattr(x, front_end) for x in cases])
    found = assert_written(program, arguments, [x.written for x in cases if x.written], X)
    assert found["Pad"] == 4  # The others are attributes of their users.


@pytest.mark.slow
def test_images_of_any_size_are_written_whole():
    cases = [x for x in CASES if x.written in ("Resize", "MaxPool", "AveragePool", "ConvTranspose")]
    calls = [*(case.onnx for case in cases), 'Pad<mode = "reflect">(x, pads)']
    images = (RANDOM.normal(size=(1, 4, *sides)).astype("f") for sides in ((3, 3), (5, 8)))
    wanted = ["Pad", *(case.written for case in cases)]
    assert_written(from_onnx(calls, "1,4,h,w_"), None, wanted, *images)


CEILING = "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 1, 1], ceil_mode = 1"


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (f"y = MaxPool<{CEILING}>(x)", 19),
        (f"y = AveragePool<{CEILING}>(x)", 19),
        (f"y = AveragePool<{CEILING}, count_include_pad = 1>(x)", 19),
        (
            's = Constant<value_floats = [1.0, 1.0, 0.6, 1.7]>() y = Resize<mode="cubic">(x, , s)',
            19,
        ),
        (f'{ints(p=[0, 0, 2, -1, 0, 0, -1, 2])} y = Pad<mode = "reflect">(x, p)', 19),
        ("y = LogSoftmax<axis = 1>(x)", 11),
        ("y = Softmax<axis = 2>(x)", 11),
    ],
    ids=["max", "average", "counted", "cubic", "crop", "log-softmax", "softmax"],
)
@pytest.mark.parametrize("sides", ["7,9", pytest.param("h,w_", marks=pytest.mark.slow)])
def test_awkward_forms_are_written_whole_too(body, opset, sides):
    built = model(f"float[1,2,{sides}] x", body, opset)
    shapes = [(7, 9)] if sides == "7,9" else [(7, 9), (4, 4), (5, 5), (6, 10)]
    images = [RANDOM.normal(size=(1, 2, *shape)).astype("f") for shape in shapes]
    found = assert_written(built, None, [built.graph.node[-1].op_type], *images)
    assert sides != "7,9" or found.total() <= 3
    reference = st.compile(built, target="reference")
    for x in images[1:]:
        fixed = model(f"float{list(x.shape)} x", body, opset)
        assert_same(reference(x), st.compile(fixed, target="reference")(x), 1e-4, 1e-5)


def test_a_log_softmax_is_written_whole_where_no_rule_may_rename_it():
    assert operators(st.optimize(from_onnx(["LogSoftmax(x)"]), math="exact")) == {"LogSoftmax": 1}


def test_a_written_model_keeps_within_the_opset_of_its_file():
    calls = ["Mul(x, x)", "ReduceMean(y0, last)", "Add(y1, six)", "Sqrt(y2)", "Div(x, y3)"]
    for opset, is_whole in ((18, False), (23, True)):
        built = from_onnx(calls, opset=opset)
        del built.graph.output[:-1]
        written = st.optimize(built)
        assert ("RMSNormalization" in operators(written)) == is_whole
        assert written.opset_import[0].version == opset


def test_a_resize_that_a_runtime_would_round_otherwise_is_written_as_a_gather():
    built = model("float[49] x", f"{ints(n=[7])} y = Resize<{NEAREST}>(x, , , n)")
    x = np.arange(49, dtype="f")
    assert "Resize" not in assert_written(built, None, [], x)


def test_names_cost_no_accuracy():
    """ONNX's log-softmax near 0 and tanh gelu below 0, and PyTorch's hard gates near -3."""
    x = np.float32([[0, -30, -31, -3 + 2**-20, -6], [0, -30, -31, -40, -50]])
    built = model("float[2,5] x", 'y = LogSoftmax(x) z = Gelu<approximate = "tanh">(x)', 20, "y z")
    y, z = st.compile(built)(x)
    np.testing.assert_allclose(y[1, 0], -np.exp(x[1, 1:].astype(float)).sum(), 1e-5)
    np.testing.assert_allclose(z[0, 4], -8.43965e-11, 1e-4)
    gate, swish = st.compile(*source("torch", ["F.hardsigmoid(x)", "F.hardswish(x)"]))(
        torch.full(X.shape, x[0, 3].item())
    )
    np.testing.assert_allclose(gate, 2**-20 / 6, 1e-6)
    np.testing.assert_allclose(swish, x[0, 3] * 2**-20 / 6, 1e-6)

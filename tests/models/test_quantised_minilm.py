"""Why the published quantised MiniLM differs from onnxruntime: see docs/precision.md."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import saturant as st
from benchmarks.workloads import minilm
from benchmarks.workloads.workload import relative_error
from saturant.backends.cpu import host
from saturant.tools.bench.peers import open_onnxruntime

pytestmark = pytest.mark.models

FEEDS = minilm.sentences(8, 128)


@pytest.fixture(scope="module")
def path():
    return minilm.download(file=minilm.QUANTISED_FILE)


@pytest.mark.parametrize("target", ["cpu", host.host_target().name])
def test_each_product_is_exact_and_each_byte_is_the_nearest(path, target):
    model = onnx.load(path)
    weights = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    products = [x for x in model.graph.node if x.op_type == "MatMulInteger"]
    roundings = [x for x in model.graph.node if x.op_type == "DynamicQuantizeLinear"]
    shown = [x.output[0] for x in products] + [y for x in roundings for y in (*x.input, *x.output)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in shown)
    results = st.compile(model, target=target, cache=False).run(None, FEEDS)
    seen = dict(zip((x.name for x in model.graph.output), results, strict=True))
    for node in products:
        a, w, zero, _ = node.input
        exact = (seen[a].astype(np.float64) - seen[zero]) @ weights[w].astype(np.float64)
        np.testing.assert_array_equal(seen[node.output[0]], exact)
    for node in roundings:
        x, steps, scale, zero = (seen[name] for name in (*node.input, *node.output))
        assert scale == (max(x.max(), 0) - min(x.min(), 0)) / np.float32(255)
        np.testing.assert_array_equal(steps, np.clip(np.rint(x / scale) + zero, 0, 255))


def test_it_is_as_near_the_original_as_onnxruntime_is(path):
    original = open_onnxruntime(minilm.download(), 1)(FEEDS)
    plain, optimised = (open_onnxruntime(path, 1, optimise=x)(FEEDS) for x in (False, True))
    ours = st.compile(path, cache=False).run(None, FEEDS)
    assert relative_error(optimised, plain) > 0.01
    assert relative_error(ours, plain) < minilm.MAX_QUANTISED_ERROR
    assert relative_error(ours, original) < 1.1 * relative_error(plain, original)

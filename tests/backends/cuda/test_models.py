"""The standard workloads: two of them run, and all of them compile with no spills."""

import numpy as np
import pytest

import saturant as st
from benchmarks.workloads import jagged_columns
from benchmarks.workloads.minilm import download, sentences
from benchmarks.workloads.models import MODELS
from saturant.tools.bench.peers import open_onnxruntime
from tests.backends.cuda.targets import TARGET, compiled, needs_cupy, planned


@pytest.mark.slow
def test_minilm():
    program = st.compile(download(), target=TARGET)
    oracle = open_onnxruntime(download(), threads=1, optimise=False)
    for size in [(1, 16), (2, 5)]:
        feeds = sentences(*size)
        np.testing.assert_allclose(program(**feeds), oracle(feeds)[0], rtol=0, atol=1e-4)


@pytest.mark.slow
def test_the_jagged_workload():
    program = compiled(jagged_columns.preprocess, *jagged_columns.batch(32))
    for batch in (jagged_columns.batch(32), jagged_columns.batch(32, seed=1)):
        for found, wanted in zip(program(*batch), jagged_columns.preprocess(*batch), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def source_of(name):
    if name == "jagged":
        return jagged_columns.preprocess, *jagged_columns.batch(1024)
    return (download() if name == "minilm" else MODELS[name].file(),)


@needs_cupy
@pytest.mark.models
@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90"])
@pytest.mark.parametrize("name", ["minilm", *MODELS, "jagged"])
def test_every_kernel_compiles_with_no_spills(name, target):
    scheduled = planned(*source_of(name), target=target)
    code = scheduled.gpu_code
    assert sum(map(len, code.source.classes.values())) == scheduled.report.summary.distinct_kernels
    assert {x: code.binaries[x].spill_bytes for x in code.source.classes} == dict.fromkeys(
        code.source.classes, 0
    )
    print(
        {
            x: (len(routines), code.binaries[x].registers)
            for x, routines in code.source.classes.items()
        }
    )

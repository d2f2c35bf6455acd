"""Every elementwise function and cast, on every pair of awkward values."""

import re
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.backends import cuda
from saturant.graph.builder import Builder
from saturant.graph.dtypes import COMPUTED, FLOATS, DType
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import TensorType
from tests.backends.cuda.targets import TARGET


def awkward(dtype):
    if dtype in FLOATS:
        sizes = [0, 1e-40, 0.3, 0.5, 1, 1.5, 2.5, 7, 127.9, 256, 2.0**31, 2.0**63, 3e38, np.inf]
        return np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype.numpy)
    bits = 8 * dtype.bytes
    values = [0, 1, 2, 3, 7, bits - 1, bits, 2 ** (bits - 1) - 1, 2 ** (bits - 1)]
    return np.array([x % 2**64 for v in values for x in (v, -v)], np.uint64).astype(dtype.numpy)


def test_every_function_is_in_the_header():
    header = (Path(cuda.__file__).parent / "include" / "scalar.cuh").read_text()
    assert not FUNCTIONS.keys() - set(re.findall(r"\b(\w+)[(,]", header))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_they_agree_with_the_reference(dtype):
    arrays = [x.ravel() for x in np.meshgrid(awkward(dtype), awkward(dtype))]
    builder = Builder()
    a, b = (builder.input(name, TensorType(dtype, arrays[0].shape)) for name in "ab")
    outputs = {f"Cast to {to}": builder.cast(a, to) for to in DType}
    for name, function in FUNCTIONS.items():
        if dtype in function.dtypes:
            operands = (builder.cast(b, DType.bool), a, b)[-function.arity :]
            outputs[name] = builder.apply(name, *operands)
    graph = builder.finish(outputs.items())
    program = st.compile(graph, target=TARGET, math="exact", without="algebra")
    wanted = st.compile(graph, target="reference")(*arrays)
    for name, found, right in zip(outputs, program(*arrays), wanted, strict=True):
        if right.dtype.kind in "biu":
            np.testing.assert_array_equal(found, right, name, strict=True)
            continue
        found, right = found.astype(np.float64), right.astype(np.float64)
        np.testing.assert_allclose(found, right, rtol=1e-6, atol=1e-44, err_msg=name)
        zeros = (right == 0) & (name not in ("Max", "Min"))
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(right[zeros]), name)

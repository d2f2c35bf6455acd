import itertools

import numpy as np
import pytest

from saturant.backends.reference import ReferenceExecutable
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import AllocationError, InputError
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType


def test_outputs_are_fresh_even_if_they_are_inputs_views_or_constants():
    b = Builder()
    x = b.input("x", TensorType(DType.i64, (symbol("n"), 2)))
    roots = [x, x, b.add(named.Transpose((1, 0)), x), b.constant(np.arange(3))]
    given = np.arange(6).reshape(3, 2)
    outputs = ReferenceExecutable(b.finish(zip("abcd", roots, strict=True))).run([given])
    for output, expected in zip(outputs, [given, given, given.T, np.arange(3)], strict=True):
        np.testing.assert_array_equal(output, expected, strict=True)
        assert output.flags.writeable and output.flags.c_contiguous
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([given, *outputs], 2))


def test_a_bad_index_names_only_the_inputs_that_it_came_from():
    b = Builder()
    table, i, j = (b.input(name, TensorType(DType.i64, (2,))) for name in ("table", "i", "j"))
    b.source = "/embed"
    program = ReferenceExecutable(
        b.finish([("y", b.add(core.Gather(0), table, b.apply("Add", i, j)))])
    )
    with pytest.raises(InputError, match=r"Gather '/embed': index 2 .* from inputs 'i', 'j'\)"):
        program.run([[5, 6], [0, 1], [0, 1]])


def test_running_out_of_memory_is_an_error():
    b = Builder()
    with pytest.raises(AllocationError):
        ReferenceExecutable(b.finish([("y", b.splat(0, DType.u8, (1 << 59,)))])).run([])

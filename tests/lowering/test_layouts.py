import numpy as np
import pytest

from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import evaluate, symbol
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.target import TARGETS
from saturant.graph.types import Contraction, Encoding, TensorType
from saturant.lowering import layouts

AVX2 = TARGETS["cpu:avx2"]


def encoded(shape, *letters, role=Encoding.rhs):
    return TensorType(DType.f32, shape, role(Contraction(*letters)))


def image(*shape):
    return TensorType(DType.f32, shape, Encoding.image(len(shape)))


@pytest.mark.parametrize("target", TARGETS.values())
@pytest.mark.parametrize(
    "type",
    [
        TensorType(DType.f32, (3, 5)),
        encoded((3, 5), "mk", "kn", "mn", role=Encoding.lhs),
        encoded((2, 13, 70), "bmk", "bkn", "bmn", role=Encoding.lhs),
        encoded((33, 2, 7), "pmk", "kn", "npm", role=Encoding.result),
        image(2, 3, 5, 4),
        image(2, 128, 3, 2),
        image(1, 72, 5),
        encoded((5, 70), "mk", "kn", "mn"),
        encoded((64, 1, 3), "mk", "n1k", "mn"),
        encoded((2, 7, 3, 5, 4), "bmkj", "jnbpk", "bmpn"),
    ],
)
def test_each_element_is_packed_at_its_address(type, target):
    array = np.arange(1, type.elements + 1, dtype=np.float32).reshape(type.shape)
    packed = layouts.pack(array, type, target).ravel()
    address = layouts.address(type, shape_index(type.shape), target)
    (places,) = IndexMap(type.shape, (packed.size,), (address,)).positions({})
    assert packed.size == layouts.storage_elements(type, target)
    np.testing.assert_array_equal(packed[places], array)
    assert np.count_nonzero(packed) == array.size


def test_panels_follow_one_another():
    array = np.arange(40, dtype=np.float32).reshape(2, 20)
    packed = layouts.pack(array, encoded((2, 20), "mk", "kn", "mn"), AVX2).reshape(4, 16)
    assert packed[:, 0].tolist() == [0, 20, 16, 36]


@pytest.mark.parametrize(("width", "elements"), [(0, 0), (1, 48), (16, 48), (17, 96)])
def test_a_symbolic_width_is_padded_to_whole_panels(width, elements):
    size = layouts.storage_elements(encoded((3, symbol("N")), "mk", "kn", "mn"), AVX2)
    assert evaluate(size, {"N": width}) == elements

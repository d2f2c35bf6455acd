"""Integer division and remainder by splats."""

import numpy as np
import pytest

from saturant.engine.language.helpers.division import division_multiplier, division_shift
from saturant.graph.dtypes import DType
from saturant.graph.types import TensorType
from tests.rules.cases import table_test

CASES = {
    "floor-divide-by-shift": ["(FloorDiv x:i8 4)", "(FloorDiv x:i8 -4) (FloorDiv y 4)"],
    "take-modulus-by-mask": ["(Mod x:i64 8)", "(Mod x:i8 6) (Mod y 4)"],
    "divide-unsigned-by-shift": ["(Div x:u8 128)", "(Div x:i8 4)"],
    "divide-signed-by-shift": ["(Div x:i64 16)", "(Div x:i8 -128) (Div y 4)"],
    "unify-unsigned-remainders": ["(Fmod x:u8 7)", "(Fmod x:i8 7)"],
    "take-signed-remainder-by-mask": ["(Fmod x:i8 64)", "(Fmod x:i8 6) (Fmod y 4)"],
    "divide-unsigned-by-product": ["(Div x:u32 10)", "(Div x:u32 7) (Div y:u64 10)"],
    "divide-signed-by-product": ["(Div x:i32 7)", "(Div x:i32 -7) (Div y:i64 7)"],
    "unify-unsigned-quotients": ["(FloorDiv x:u64 7)", "(FloorDiv x:i8 7)"],
    "floor-divide-by-truncation": ["(FloorDiv x:i32 7)", "(FloorDiv x:i8 -7) (FloorDiv x 0)"],
    "take-modulus-by-quotient": ["(Mod x:i16 7)", "(Mod x:i8 0) (Mod y 7)"],
    "take-remainder-by-quotient": ["(Fmod x:i64 7)", "(Fmod x:i8 0) (Fmod y 7)"],
    "combine-integer-divisors": [
        "(Div (Div x:i64 3) 5)",
        "(Div (Div x:i8 50) 3) (Div (Div y:i64 -1) 3)",
    ],
}

test_rule = table_test("integers", CASES)


@pytest.mark.parametrize("dtype", [DType.i8, DType.u8, DType.i16, DType.u16])
def test_each_multiplier_divides_every_value(dtype):
    limits = np.iinfo(dtype.numpy)
    x = np.arange(limits.min, limits.max + 1)
    divisors = [*range(2, 127), limits.max]
    shifts = {c: s for c in divisors if (s := division_shift(TensorType(dtype, ()), c))}
    assert len(shifts) > len(divisors) // 2
    for divisor, shift in shifts.items():
        wide = (x * division_multiplier(divisor, shift)).astype(f"{limits.kind}{2 * dtype.bytes}")
        np.testing.assert_array_equal((wide >> shift) + (x < 0), np.sign(x) * (abs(x) // divisor))

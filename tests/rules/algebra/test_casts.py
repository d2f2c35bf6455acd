"""Rules about casts."""

from tests.rules.cases import table_test

CASES = {
    "drop-identity-cast": ["(Cast f32 x)", "(Cast f64 x)"],
    "compose-casts": [
        "(Cast i16 (Cast f32 x:i16)) (Cast u8 (Cast i16 y:i64))",
        "(Cast i8 (Cast f32 x:i16)) (Cast i32 (Cast f32 y:i32)) (Cast i64 (Cast u32 z:i8))",
    ],
    "compute-without-widening": [
        "(Cast f32 (Div (Cast f64 a) (Cast f64 b)))",
        "(Cast i8 (Div (Cast u32 a:i8) (Cast u32 b:i8)))",
    ],
    "compare-without-widening": [
        "(Less (Cast f32 a:i8) (Cast f32 b:i8))",
        "(Less (Cast f64 a:i64) (Cast f64 b:i64))",
    ],
    "drop-trunc-before-cast": ["(Cast i8 (Trunc x))", "(Cast bool (Trunc x))"],
    "test-mask-directly": ["(Equal (Cast f32 p:bool) 0)", "(Equal (Cast f32 x:i8) 0)"],
    "multiply-masks-by-and": [
        "(Mul (Cast f32 p:bool) (Cast f32 q:bool))",
        "(Mul (Cast f32 p:bool) (Cast f32 x:i8))",
    ],
}

test_rule = table_test("casts", CASES)

"""Known powers and roots."""

from tests.rules.cases import table_test

CASES = {
    "fold-zeroth-power": ["(Pow x 0)"],
    "drop-first-power": ["(Pow x:i8 1)"],
    "square-by-product": ["(Pow x 2)", "(Pow x 2.5)"],
    "cube-by-product": ["(Pow x:i16 3)"],
    "square-twice": ["(Pow x 4)"],
    "invert-by-quotient": ["(Pow x:i8 -1)"],
    "halve-power-by-root": ["(Pow x 0.5)", "(Pow x:i8 0)"],
    "cube-in-double": ["(Floor (Pow x 3))", "(Pow x:f64 3)"],
    "square-twice-in-double": ["(Floor (Pow x 4))", "(Pow x:i8 4)"],
    "halve-power-exactly": ["(Floor (Pow x 0.5))", "(Pow x 1.5)"],
    "invert-root": ["(Pow x -0.5)"],
    "raise-by-exponential": ["(Pow 10 x)", "(Pow -2 x) (Pow 2 y:i8)"],
    "cancel-root-of-square": ["(Sqrt (Pow (Neg x) 2))"],
    "cancel-square-of-root": ["(Pow (Sqrt x) 2)"],
    "drop-abs-under-square": ["(Pow (Abs x:i8) 2)"],
}

test_rule = table_test("powers", CASES)

"""Rules about Where."""

from tests.rules.cases import table_test

CASES = {
    "select-first": ["(Where (splat 1 p:bool) a b)", "(Where (splat 0 p:bool) a b)"],
    "select-second": ["(Where (splat 0 p:bool) a b)", "(Where (splat 1 p:bool) a b)"],
    "drop-idle-select": ["(Where p:bool x x)"],
    "swap-branches": ["(Where (Not p:bool) a b)"],
    "settle-first-branch": ["(Where p:bool (Where p a b) c)"],
    "settle-second-branch": ["(Where p:bool a (Where p b c))"],
    "select-by-cast": ["(Where p:bool (splat 1 x) 0)", "(Where p:bool (splat 1 x) -0.0)"],
    "select-greater": ["(Where (Greater a:i8 b:i8) a b)", "(Where (Greater a b) a b)"],
    "clamp-from-below": ["(Where (Less x 1) 1 x)", "(Where (Less x NaN) NaN x)"],
    "clamp-from-above": ["(Where (Greater x 1) 1 x)", "(Where (Greater x y) y x)"],
    "clamp-ignoring-nan": ["(Where (Greater x 1) x 1)", "(Where (Greater x y) x y)"],
    "select-magnitude": ["(Where (Less x:i8 0) (Neg x) x)"],
    "hoist-unary-over-select": [
        "(Where p:bool (Exp a) (Exp b))",
        "(Where p:bool (Cast i8 a) (Cast i8 b:f64))",
    ],
    "hoist-binary-over-select": ["(Where p:bool (Sub a c) (Sub b c))"],
    "fold-into-branches": ["(Less (Where p:bool (splat 1 x) 5) 3)"],
    "hoist-select-over-broadcast": [
        "(Where p:bool:6 (splat 0 x) -inf)",
        "(Where (Transpose (1 0) p:bool:6x4) (splat 0 x) 2)",
    ],
}

test_rule = table_test("selects", CASES)

"""Work on constants, and chains of them."""

from tests.rules.cases import table_test

CASES = {
    "fold-constant": ["(Add x (Exp C))", "(Add (Exp x) C)"],
    "fold-unary-splat": ["(Add x (Exp (splat 2 x)))"],
    "fold-binary-splats": ["(Add x (Sub (splat 2 x) 5))"],
    "fold-known-size": ["(ReduceMean (1) x)", "(ReduceMean (0) x:nx6)"],
    "move-splat-right": ["(Max 2 x)", "(Sub 2 x)"],
    "move-constant-right": ["(Add B:6 x:nx6)", "(Div B:6 x) (Add c:6 x)"],
    "add-negated-splat": ["(Sub x:i8 -128)"],
    "combine-splats": ["(Mul (Mul x:i8 100) 7)", "(Mul (Mul x 3) 7) (Div (Div y:i8 3) -7)"],
    "combine-added-splats": [
        "(Sub (Sub x 2) 3)",
        "(Sub (Add x 1e7) 1e7) (Add (Add y -3e38) -3e38) (Add (Add z -1e5) -0.001)",
    ],
    "combine-multiplied-splats": ["(Div (Mul x 3) 7)", "(Mul (Mul x 1e30) 1e30)"],
    "combine-broadcast-constants": ["(Add (Add x:nx6 A:6) B:1x6)", "(Add (Add x A:6) B:4x1)"],
    "combine-broadcast-operands": ["(Max (Max x A:6) B:6)", "(Add (Add x A:6) B:6)"],
    "combine-broadcast-scales": ["(Mul (Mul x A:6) B:6)", "(Mul (Mul x (Mul A:6 1e30)) B:6)"],
}

test_rule = table_test("constants", CASES)

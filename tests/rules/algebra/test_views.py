"""Views compose, and work moves ahead of broadcasts."""

from tests.rules.cases import table_test

CASES = {
    "compose-views": ["(Reshape (24) (Transpose (1 0) x))"],
    "drop-identity-view": ["(Transpose (1 0) (Transpose (1 0) x))", "(Transpose (1 0) x:4x4)"],
    "fold-splat-view": ["(Add y:6x4 (Transpose (1 0) (splat 2 x)))"],
    "fold-index-view": ["(Slice 0 1 2 3 (iota 8))"],
    "hoist-unary-over-broadcast": ["(Exp (Broadcast (4 6) x:6))", "(Exp (Reshape (24) x))"],
    "hoist-binary-over-broadcast": [
        "(Sub (Broadcast (4 6) a:6) b:6)",
        "(Sub (Broadcast (4 6) a:6) b:4x1)",
    ],
    "hoist-right-splat-over-broadcast": [
        "(Pow (Broadcast (4 6) x:6) 1.5)",
        "(Pow (Reshape (24) x) 1.5)",
    ],
    "hoist-left-splat-over-broadcast": [
        "(Sub 2 (Broadcast (4 6) x:6))",
        "(Sub 2 (Reshape (24) x))",
    ],
}

test_rule = table_test("views", CASES)

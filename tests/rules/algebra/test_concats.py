"""Rules about concatenation."""

from tests.rules.cases import table_test

CASES = {
    "know-straddled": ["(Slice 0 2 1 3 (Concat 0 a b))", "(Slice 0 4 1 3 (Concat 0 a b))"],
    "slice-first-part": [
        "(Slice 0 3 -1 3 (Concat 0 a b))",
        "(Slice 0 3 1 2 (Concat 0 a b)) (Slice 0 0 1 2 (Concat 0 c:nx6 b))",
        "(Add (Slice 0 0 1 3 (Concat 0 a b)) (Slice 0 2 1 3 (Concat 0 a b)))",
    ],
    "slice-second-part": ["(Slice 0 4 2 2 (Concat 0 a b))", "(Slice 0 4 -1 2 (Concat 0 a b))"],
    "join-adjacent-slices": [
        "(Concat 1 (Slice 1 0 2 2 x) (Slice 1 4 2 1 x))",
        "(Concat 1 (Slice 1 0 1 2 x) (Slice 1 3 1 2 x))",
    ],
    "join-splats": ["(Concat 0 (splat 2 a) (splat 2 b:nx6))", "(Concat 0 (splat 2 a) (splat 3 a))"],
    "apply-unary-to-parts": ["(Exp (Concat 0 a (splat 0 a)))"],
    "apply-binary-to-parts": [
        "(Sub (Concat 0 a b:1x6) (Concat 0 c d:1x6))",
        "(Sub (Concat 0 a b:1x6) (Concat 0 b a))",
    ],
    "fold-reduced-parts": [
        '(Reduce "Max" (0 1) (Concat 0 a b:nx6))',
        '(Reduce "Max" (1) (Concat 0 a b))',
    ],
    "join-reduced-parts": [
        '(Reduce "Add" (1) (Concat 0 a b:nx6))',
        '(Reduce "Add" (0) (Concat 0 a b))',
    ],
}

test_rule = table_test("concats", CASES)

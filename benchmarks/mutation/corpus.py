"""Wrong rules of the kinds that authors write: true of small tensors, and false at some edge.

Each has a witness, which gives its variables values at that edge. The oracle confirms that the two
sides differ there. `saturant check` sees only the rule.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook, builtin_rules


class Mistake(NamedTuple):
    kind: str
    sides: str
    promise: str
    witness: dict[str, Any]
    """By variable: a type as text, such as "f32[2,3]", an array, or an attribute."""

    def load(self) -> tuple[RuleBook, Rule]:
        text = f'(rewrite {self.sides} :name "mistake" :ruleset {self.promise})'
        book = builtin_rules().extended({"mistake.egg": _OPERATIONS + text})
        return book, book.written[-1]

    def __str__(self) -> str:
        return f"{self.kind}: {' '.join(self.sides.split())}"


_OPERATIONS = """
(operation (first n axis x) (Slice axis 0 1 (min n (dim x axis)) x))
(operation (twice p x) (Transpose p (Transpose p x)))
(operation (sixfold p x) (twice p (twice p (twice p x))))
(operation (through narrow x) (Cast (dtype x) (Cast narrow x)))
"""

MISTAKES: list[Mistake] = []


def _of(kind: str, promise: str) -> Any:
    return lambda sides, **witness: MISTAKES.append(Mistake(kind, sides, promise, witness))


def _last(count: int, dtype: str, rest: float, last: float) -> np.ndarray:
    return np.array([rest] * (count - 1) + [last], dtype)


_ON_ROWS = ":when ((has-axis ax 0))"

wrong = _of("truncated reduction", "rounding")
for n in (6, 16, 1000, 100_000):
    wrong(f"(ReduceSum ax x) (ReduceSum ax (first {n} 0 x)) {_ON_ROWS}", ax=(0,), x=f"f64[{2 * n}]")
for n, function, x in (
    (64, "Max", _last(65, "f4", 1, 2)),
    (5000, "Min", _last(5001, "i4", 1, 0)),
    (128, "Mul", _last(129, "f4", 1, 2)),
    (40, "Or", _last(41, "?", 0, 1)),
    (512, "And", _last(513, "?", 1, 0)),
):
    fold = f'Reduce "{function}" ax'
    wrong(f"({fold} x) ({fold} (first {n} 0 x)) {_ON_ROWS}", ax=(0,), x=x)
wrong(
    "(MatMul a b) (MatMul (first 32 (last-axis a) a) (first 32 (- (rank b) 2) b))",
    a="f32[2,40]",
    b="f32[40,2]",
)
wrong(
    f"(ReduceMean ax x) (ReduceMean ax (first (* 16 (* 8 5)) 0 x)) {_ON_ROWS}",
    ax=(0,),
    x=np.arange(700.0),
)
wrong(
    """(ReduceSum ax x) (ReduceSum ax (Slice 0 0 1 (* 8 (// (dim x 0) 8)) x))
       :when ((has-axis ax 0) (>= (dim x 0) 64))""",
    ax=(0,),
    x="f32[71]",
)
wrong(
    """(ReduceSum ax x) (ReduceSum ax (Slice 0 (max 0 (- (dim x 0) 99)) 1 (min 99 (dim x 0)) x))
       :when ((has-axis ax 0) (= (rank x) 3))""",
    ax=(0,),
    x="f32[120,1,2]",
)
wrong(
    """(ReduceSum ax x) (ReduceSum ax (first (// 4096 (dim x 1)) 0 x))
       :when ((has-axis ax 0) (= (rank x) 2))""",
    ax=(0,),
    x="f32[100,100]",
)
wrong(
    '(ArgMax axis "first" x) (ArgMax axis "first" (first 200 axis x))',
    axis=0,
    x=_last(201, "f4", 1, 2),
)
wrong(
    """(Softmax ax x) (Div (Exp x) (spread (ReduceSum ax (Exp (first 50 0 x))) x))
       :when ((has-axis ax 0))""",
    ax=(0,),
    x=np.array([0.0] * 50 + [3.0]),
)
wrong(
    "(Conv s d 1 x w) (Conv s d 1 (first 24 1 x) (first 24 1 w))",
    s=(1,),
    d=(1,),
    x="f32[1,30,3]",
    w="f32[2,30,2]",
)

wrong = _of("narrow accumulator", "exact")
for narrow, n in (("u8", 256), ("i8", 128), ("i16", 32768), ("u16", 65536)):
    wrong(
        f"""(ReduceSum ax (Cast "i32" m)) (Cast "i32" (ReduceSum ax (Cast "{narrow}" m)))
            :when ((is-bool m))""",
        ax=(0,),
        m=np.ones(n, bool),
    )
for narrow, n in (("u16", 300), ("f32", 70_001)):
    wrong(
        f"""(ReduceSum ax (Cast "i64" m)) (Cast "i64" (ReduceSum ax (Cast "{narrow}" m)))
            :when ((= (dtype m) "u8"))""",
        ax=(0,),
        m=np.full(n, 255, "u1"),
    )
wrong(
    """(ReduceSum ax (Cast "i32" m)) (Cast "i32" (ReduceSum ax (Cast "f32" m)))
       :when ((is-bool m))""",
    ax=(0,),
    m=np.broadcast_to(True, (1 << 24) + 1),
)
wrong(
    """(MatMul (Cast "i32" a) (Cast "i32" b)) (Cast "i32" (MatMul (Cast "i16" a) (Cast "i16" b)))
       :when ((is-bool a) (is-bool b))""",
    a=np.ones((1, 40_000), bool),
    b=np.ones((40_000, 1), bool),
)
wrong(
    """(MatMul (Cast "i64" a) (Cast "i64" b)) (Cast "i64" (MatMul (Cast "i32" a) (Cast "i32" b)))
       :when ((= (dtype a) "u8") (= (dtype b) "u8"))""",
    a=np.full((1, 40_000), 255, "u1"),
    b=np.full((40_000, 1), 255, "u1"),
)
wrong(
    '(CumSum axis (Cast "i64" m)) (Cast "i64" (CumSum axis (Cast "u16" m))) :when ((is-bool m))',
    axis=0,
    m=np.ones(65536, bool),
)
for narrow, n in (("u8", 300), ("u16", 66_000)):
    wrong(
        f'(ArgMax axis "first" x) (through "{narrow}" (ArgMax axis "first" x))',
        axis=0,
        x=_last(n, "f4", 1, 2),
    )
for narrow, n in (("i8", 400), ("i16", 40_000)):
    wrong(
        f'(Gather axis x i) (Gather axis x (Cast "{narrow}" i))',
        axis=0,
        x=np.arange(float(n)),
        i=np.array([n - 3]),
    )
_of("narrow accumulator", "rounding")(
    """(ReduceMean ax x)
       (Div (ReduceSum ax x) (splat (% (elements-along x ax) 65536) (ReduceSum ax x)))
       :when ((> (elements x) 0) (= 1 (length ax)))""",
    ax=(0,),
    x=np.ones(70_000),
)

wrong = _of("long rows", "exact")
for narrow, n in (("u8", 300), ("u16", 66_000)):
    rows = np.array([0, n])
    wrong(f'(Tally r m) (through "{narrow}" (Tally r m))', r=rows, m=np.ones(n, bool))
wrong(
    "(Positions n r) (Min (Positions n r) 999)",
    n=1200,
    r=np.array([0, 1200]),
)
wrong(
    """(Pool "Add" r (Cast "i32" m)) (Cast "i32" (Pool "Add" r (Cast "u8" m)))
       :when ((is-bool m))""",
    r=np.array([0, 300]),
    m=np.ones(300, bool),
)

for promise, sides, x in (
    ("fast", "(Tanh x) (Sub (Add x 1e30) 1e30)", np.float32([0.5])),
    ("rounding", "(Neg x) (Sub 1e8 (Add x 1e8))", np.float32([0.5])),
    ("rounding", "(Sin x) (Sub (Add (Sin x) 1e20) 1e20)", np.float32([0.5])),
):
    _of("unstable right side", promise)(sides, x=x)
_of("unstable right side", "rounding")(
    """(ReduceMean ax (Square (Sub x (Broadcast s (ReduceMean ax x)))))
       (Sub (ReduceMean ax (Square x)) (Square (ReduceMean ax x)))""",
    ax=(0,),
    s=(3,),
    x=np.float32([1e4, 1e4 + 1, 1e4 + 2]),
)

wrong = _of("bounded rank", "exact")
_SAME = ":when ((= (shape x) (shape (Transpose p x))))"
wrong(f"(sixfold p x) x {_SAME}", p=(1, 2, 3, 0), x="f32[2,2,2,2]")
wrong(f"(sixfold p (sixfold p x)) x {_SAME}", p=(1, 2, 3, 4, 0), x="f32[2,2,2,2,2]")
wrong(f"(twice p x) x {_SAME}", p=(1, 2, 0), x="f32[2,2,2]")
wrong(
    """(ReduceSum ax x) (ReduceSum (axes 0 1 2 3) x)
       :when ((> (rank x) 3) (= (length ax) (rank x)))""",
    ax=(0, 1, 2, 3, 4),
    x="i32[2,2,2,2,2]",
)
for rank in (4, 5):
    x = f"i32[{','.join('2' * (rank + 1))}]"
    wrong(f"(CumSum axis x) (CumSum (min axis {rank - 1}) x)", axis=rank, x=x)
    wrong(f"(Neg x) (Mul (Neg x) (splat (max 1 (- (rank x) {rank - 1})) x))", x=x)
wrong("(Abs x) x :when ((> (rank x) 6))", x=-np.ones((1,) * 7, "i4"))
wrong(
    """(MatMul a b) (flipped (MatMul (flipped b) (Reshape (shape (flipped a)) a)))
       :when ((> (rank a) 4) (is-integer a))""",
    a="i32[1,1,2,2,3]",
    b="i32[3,2]",
)

wrong = _of("empty axis", "rounding")
wrong("(Max (ReduceMax ax x) (ReduceMin ax x)) (ReduceMax ax x)", ax=(0,), x="i32[0,2]")
wrong(
    "(LessOrEqual (ReduceMin ax x) (ReduceMax ax x)) 1 :when ((is-integer x))", ax=(0,), x="i32[0]"
)
_of("empty axis", "exact")(
    "(ReduceMax ax (Abs x)) (Abs (ReduceMax ax (Abs x))) :when ((is-float x))", ax=(0,), x="f32[0]"
)
wrong(
    "(ReduceMax ax (Max x 0)) (Max (ReduceMax ax x) 0) :when ((is-signed x))", ax=(0,), x="i32[0]"
)
wrong(
    """(ReduceMin ax (Broadcast s x)) (Broadcast (shape (ReduceMin ax (Broadcast s x))) x)
       :when ((= (rank x) 0) (is-integer x))""",
    ax=(0,),
    s=(0,),
    x="i32[]",
)
wrong(
    """(Reduce "Or" ax (Or m (Not m))) (Or (Reduce "Or" ax m) (Not (Reduce "Or" ax m)))""",
    ax=(0,),
    m="bool[0]",
)
wrong(
    """(MatMul a b) (Add (MatMul a b) (splat (- 1 (min 1 (dim a -1))) (MatMul a b)))
       :when ((> (rank a) 2))""",
    a="f32[2,2,0]",
    b="f32[0,2]",
)

wrong = _of("large attribute", "rounding")
_IMAGE = {"x": "f32[1,2,40]", "w": "f32[2,2,2]"}
wrong(
    """(Conv s d g x w)
       (Slice 2 0 (min 4 (nth s 0)) (dim (Conv s d g x w) 2) (Conv (axes 1) d g x w))
       :when ((= (rank x) 3))""",
    **{"s": (5,), "d": (1,), "g": 1, **_IMAGE},
)
wrong(
    """(Conv s d g x w)
       (Slice 2 0 1 (dim (Conv s d g x w) 2) (Conv s (axes (min 8 (nth d 0))) g x w))
       :when ((= (rank x) 3))""",
    **{"s": (1,), "d": (9,), "g": 1, **_IMAGE},
)
wrong(
    "(Conv s d g x w) (Neg (Conv s d g x w)) :when ((> g 5))",
    s=(1,),
    d=(1,),
    g=6,
    x="f32[1,6,3]",
    w="f32[6,1,2]",
)
wrong(
    "(Slice axis start step n x) (Slice axis start (max -9 (min 9 step)) n x)",
    axis=0,
    start=0,
    step=10,
    n=2,
    x="f32[20]",
)
wrong(
    "(Slice axis start 1 n x) (Slice axis (% start 128) 1 n x)",
    axis=0,
    start=130,
    n=2,
    x="f32[140]",
)
wrong(
    "(Mul x (Splat c s)) (Mul x (splat (min 1000 (number c)) x)) :when ((is-integer x))",
    x="i32[2]",
    c=np.int32(2000),
    s=(2,),
)
wrong("(Gather axis x i) (Gather axis x (Max i 0))", axis=0, x="f32[3]", i=np.array([-1]))
wrong(
    "(Gather 0 x i) (Gather 0 (first 100 0 x) (Min (Max i -100) 99)) :when ((is-signed i))",
    x="f32[200]",
    i=np.array([150]),
)
wrong(
    "(ReduceSum ax x) (ReduceSum ax (Min x 30000)) :when ((is-float x))", ax=(0,), x=np.array([1e5])
)

wrong = _of("rare size", "rounding")
for guards, x in (
    ("(= (dim x 0) 37)", "37"),
    ("(> (dim x 0) 100) (< (dim x 0) 110)", "105"),
    ("(> (dim x 0) 200) (= (% (dim x 0) 64) 63)", "255"),
    ("(= (// (dim x -1) 1000) 7)", "7000"),
    ("(> (bytes x) 1000000)", "260000"),
    ("(= (+ (dim x 0) (* 3 (dim x 1))) 500)", "2,166"),
    ("(= (dim x 0) (dim x 1)) (> (dim x 0) 48)", "50,50"),
    ("(>= (dim x 0) 32) (>= (dim x 1) 32) (not (is-multiple (dim x 1) 16))", "32,33"),
):
    wrong(f"(Exp (Neg x)) (Exp x) :when ({guards})", x=f"f32[{x}]")
wrong(
    "(MatMul a b) (MatMul a (spread (first 1 0 b) b)) :when ((> (rank b) 2) (> (dim b 0) 0))",
    a="f32[2,2,2]",
    b="f32[2,2,2]",
)

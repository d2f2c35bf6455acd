"""Folds along a long axis whose terms need earlier folds: the programs for rules about streams.

The axis is symbolic, so rules take it for long. With tiny caches it has many tiles and pieces.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from saturant.engine.language.model import ConstantTerm, Rule, Sort
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.ops import core, jagged, named
from saturant.graph.ops.elementwise import FUNCTIONS, Function
from saturant.graph.sizes.expr import Size, evaluate_shape, symbol
from saturant.tools.check.kernels.draft import Motif, SeededDraft
from saturant.tools.check.kernels.patterns import words_of

_LONG, _LENGTHS = "long", (1, 9, 70, 301, 700, 700)

#: The facts about long rows that several results need.
_SHARING = {"first-product", "transient", "passes-total", "streams-alike", "after-total"}

_Step = Callable[[SeededDraft, int], int]

_Steps = tuple[tuple[str, _Step], ...]
"""Each with the words by which a rule about it is known."""


def motif_for(rule: Rule) -> Motif | None:
    """What has a long axis for a rule of the family streams, which its patterns do not say."""
    names = words_of(rule)
    if rule.family == "streams" and (own := [x for signs, x in _OWN_MOTIFS if signs <= names]):
        return own[0]
    if any(atom.symbol.name in _SHARING and not atom.negated for atom in rule.query):
        return _shared_rows
    if rule.family != "streams":
        return None
    if names & {"Offsets", "Scan"}:
        return _offsets if "Offsets" in names else _scan
    terms = (term for atom in rule.query for term in atom.args if isinstance(term, ConstantTerm))
    functions = [
        FUNCTIONS[x.value] for x in terms if x.sort is Sort.Function and x.value in FUNCTIONS
    ]
    return partial(
        cascade,
        own=[
            _applying(x)
            for x in functions
            if x.dtypes >= FLOATS and x.arity < 3 and not x.predicate
        ],
    )


def _applying(function: Function) -> _Step:
    """A function that a rule names, of a magnitude or not, and of other operands if it has any."""

    def step(d: SeededDraft, x: int) -> int:
        x = d.apply("Abs", x) if d.chance(3) else x
        others = [
            _other(d, x) if d.chance(2) else d.number(2, x) for _ in range(function.arity - 1)
        ]
        return d.apply(function.name, *d.shuffled([x, *others]))

    return step


def _long(d: SeededDraft) -> Size:
    d.bindings = [{_LONG: d.choose(_LENGTHS), **sizes} for sizes in d.bindings]
    return symbol(_LONG)


def _scan(d: SeededDraft, _: int) -> int:
    shape = d.shuffled([d.between(1, 3), _long(d)])
    x = d.variable(DType.i32, tuple(shape))
    return d.add(jagged.Scan(d.choose(["Add", "Max"]), shape.index(symbol(_LONG))), x)


def _offsets(d: SeededDraft, _: int) -> int:
    lengths = d.variable(
        DType.i64, (_long(d),), lambda _, n: d.generator().integers(4, size=evaluate_shape(n, {}))
    )
    return d.add(jagged.Offsets(jagged.ANY_TOTAL), lengths)


def _other(d: SeededDraft, x: int) -> int:
    return d.variable(d.dtype(x), d.shape(x))


def _mask(d: SeededDraft, x: int) -> int:
    return d.variable(DType.bool, d.shape(x))


def _with(function: str, number: float) -> _Step:
    return lambda d, x: d.apply(function, x, d.number(number, x))


def _hidden(number: float) -> _Step:
    """By a mask that keeps, by one that hides, or for a rule about choices by both."""

    def step(d: SeededDraft, x: int) -> int:
        for order in d.shuffled([1, -1])[: 1 + d.names("chooses")]:
            x = d.apply("Where", _mask(d, x), *[x, d.number(number, x)][::order])
        return x

    return step


def _twin(d: SeededDraft, x: int) -> int:
    return d.apply("Mul", x, _other(d, x))


_COPIES: _Steps = (
    ("Neg", lambda d, x: d.apply("Neg", x)),
    ("cast-dtype", lambda d, x: d.cast(x, DType.f64)),
    ("copies", lambda d, x: d.reshape(x, (1, *d.shape(x)))),
)
#: Each keeps a tensor the sum of an estimate's multiple and the rest.
_SHIFTS: _Steps = (
    *_COPIES,
    ("shifts Add", lambda d, x: d.apply("Add", _other(d, x), x)),
    (
        "shifts chooses",
        lambda d, x: d.apply("Where", _mask(d, x), x, d.apply("Sub", x, _other(d, x))),
    ),
    ("shifts Mul", _with("Mul", 0.75)),
    ("shifts Div", _with("Div", 3)),
)
#: Each keeps it the product of a function of the estimate and the rest.
_FACTORS: _Steps = (
    *_COPIES,
    ("Abs", lambda d, x: d.apply("Abs", x)),
    ("Sqrt", lambda d, x: d.apply("Sqrt", d.apply("Abs", x))),
    ("is-additive", lambda d, x: d.apply("Add", x, _twin(d, x))),
    ("combines is-extreme", lambda d, x: d.apply("Min", x, _twin(d, x))),
    ("scales chooses", lambda d, x: d.apply("Where", _mask(d, x), x, _twin(d, x))),
    ("IsNaN", lambda d, x: d.apply("Where", d.apply("IsNaN", x), d.number(0, x), x)),
    ("scales Pow is-finite", _with("Pow", 2)),
    ("is-extreme equals", _with("Max", 0)),
    ("scales chooses equals", _hidden(0)),
)


def _some(d: SeededDraft, steps: _Steps, x: int) -> int:
    """A few of the steps, and all those that the rule at hand is about."""
    count = d.between(1, 5)
    for number, (words, step) in enumerate(d.shuffled(steps)):
        if number < count or d.names(words):
            x = step(d, x)
    return x


def _fold(d: SeededDraft, function: str, x: int) -> int:
    return d.add(core.Reduce(function, (d.type(x).rank - 1,)), x)


def _folding(d: SeededDraft, functions: Sequence[str]) -> str:
    """The function of a last fold, which a rule about that fold settles."""
    if not d.names("Reduce"):
        return d.choose(functions)
    return d.choose([f for f in functions if (f == "Add") == d.names("Add")])


def _shared_rows(d: SeededDraft, _: int) -> int:
    """Two products of one softmax of a product, and its log-sum-exp."""
    rows, length, width = d.between(2, 8), _long(d), d.between(2, 3)
    left, right = (d.variable(DType.f32, shape) for shape in ((rows, 2), (2, length)))
    tables = [d.variable(DType.f32, (length, width)) for _ in range(2)]
    scores = d.add(named.MatMul(), left, right)
    peak = _fold(d, "Max", scores)
    terms = d.apply("Exp", d.apply("Sub", scores, peak))
    mass = _fold(d, "Add", terms)
    weights = d.apply("Div", terms, mass)
    results = [d.add(named.MatMul(), weights, table) for table in tables]
    d.outputs += results
    return d.apply("Add", d.apply("Log", mass), peak)


def cascade(d: SeededDraft, _: int, own: Sequence[_Step] = ()) -> int:
    """An extreme of each row, and a fold of terms that are shifted or scaled by it.

    The steps `own` may come after either.
    """
    rows, length = d.between(1, 8), _long(d)
    if d.chance(2):
        left, right = (d.variable(DType.f32, shape) for shape in ((rows, 2), (2, length)))
        x = _some(d, _COPIES, d.add(named.MatMul(), left, right))
    else:
        x = d.variable(DType.f32, (rows, length))
    if d.chance(3) and not d.names("shifts"):
        term = d.apply("Div", x, _fold(d, "Max", d.apply("Abs", x)))
    else:
        term = _some(d, _SHIFTS, d.apply("Sub", x, _fold(d, "Max", x)))
        term = d.choose(own)(d, term) if own and d.chance(3) else term
        if d.names("shifts chooses equals") or (d.chance(3) and not d.names("corrects")):
            d.has_infinities, term = True, _hidden(-math.inf)(d, term)
        elif d.names("shifts corrects") or (d.chance(4) and not d.names("scales")):
            return _fold(d, d.choose(["Max", "Min"]), term)
        is_power = d.names("logarithm") or (d.chance(3) and not d.names("Exp"))
        term = d.apply("Pow", d.number(2, term), term) if is_power else d.apply("Exp", term)
    term = d.choose(own)(d, term) if own and d.chance(2) else term
    term = _some(d, _FACTORS, term)
    if d.dtype(term) is d.dtype(x) and d.chance(3):
        term = d.apply("Div", term, _fold(d, "Add", d.apply("Exp", x)))
    if d.names("corrects contracts") or (d.chance(3) and not d.names("corrects")):
        return d.add(named.MatMul(), term, d.variable(d.dtype(term), (length, d.between(1, 3))))
    return _fold(d, _folding(d, ["Add", "Add", "Max"]), term)


def _rows(d: SeededDraft) -> int:
    """Long rows, which may be a product's."""
    rows, length = d.between(1, 8), _long(d)
    if d.chance(2):
        return d.variable(DType.f32, (rows, length))
    left, right = (d.variable(DType.f32, shape) for shape in ((rows, 2), (2, length)))
    return d.add(named.MatMul(), left, right)


#: Each keeps a tensor a polynomial in an estimate.
_POLYNOMIALS: _Steps = (
    *_COPIES,
    ("is-additive", lambda d, x: d.apply("Add", x, _twin(d, x))),
    ("Div", lambda d, x: d.apply("Div", x, d.apply("Exp", _other(d, x)))),
    ("chooses max", lambda d, x: d.apply("Where", _mask(d, x), x, _twin(d, x))),
    ("chooses equals", _hidden(0)),
)


def _moment(d: SeededDraft, _: int) -> int:
    """A sum of powers of the distances from a total, which may have a softmax's weights."""
    x = _rows(d)
    distance = d.apply("Sub", x, _fold(d, "Max", x))
    term = d.apply("Mul", distance, d.apply("Exp", distance) if d.chance(2) else distance)
    return _fold(d, "Add", _some(d, _POLYNOMIALS, term))


def _search(d: SeededDraft, _: int) -> int:
    """A fold of what stands where a row attains its extreme."""
    x = _rows(d)
    found = d.apply("Equal", *d.shuffled([x, _fold(d, d.choose(["Max", "Min"]), x)]))
    found = d.apply("Or", found, d.apply("IsNaN", x)) if d.names("Or") or d.chance(2) else found
    function = _folding(d, ["Add", "Max", "Min"])
    rest = d.number(0 if function == "Add" else d.choose([-1, 0, 1]), x)
    return _fold(d, function, d.apply("Where", found, _other(d, x), rest))


def _columns(d: SeededDraft, _: int) -> int:
    """A product with the exponentials of a product, down whose columns a maximum is taken."""
    length, width = _long(d), d.between(2, 8)
    shapes = (length, 2), (2, width), (d.between(2, 3), length)
    left, right, table = (d.variable(DType.f32, shape) for shape in shapes)
    scores = d.add(named.MatMul(), left, right)
    terms = d.apply("Exp", d.apply("Sub", scores, d.add(core.Reduce("Max", (0,)), scores)))
    return d.add(named.MatMul(), table, terms)


def _samples(d: SeededDraft, _: int) -> int:
    """A few elements of a long product."""
    length, rows = _long(d), d.between(2, 4)
    left, right = (d.variable(DType.f32, shape) for shape in ((rows, 2), (2, length)))
    indices = d.variable(DType.i64, (3,), lambda *_: d.generator().integers(-rows, rows, 3))
    flat = d.reshape(d.add(named.MatMul(), left, right), (rows * length,))
    return d.apply("Neg", d.add(core.Gather(0), flat, indices))


def _flagged(d: SeededDraft, _: int) -> int:
    """The maximum of long rows with a mask that is made of flags."""
    x = _rows(d)
    mask = d.apply("Where", _mask(d, x), d.number(0, x), d.number(-9, x))
    return _fold(d, "Max", d.apply("Add", x, mask))


#: The programs for rules that name all of these.
_OWN_MOTIFS: tuple[tuple[set[str], Motif], ...] = (
    ({"expands"}, _moment),
    ({"attains"}, _search),
    ({"turned-contraction"}, _columns),
    ({"contracts", "pointwise"}, _columns),
    ({"Where", "immediate"}, _flagged),
    ({"Gather"}, _samples),
)

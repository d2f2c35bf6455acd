"""What each operation means: its type rule, and its element at an index.

All proofs rest on this file. The tests compare it with the operations' NumPy meanings.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Term
from saturant.tools.prove.outcome import Unencodable
from saturant.tools.prove.tensors import maps
from saturant.tools.prove.tensors.attributes import (
    UNIT,
    AxisList,
    Subscripts,
    SymbolicContraction,
    fits,
    summed_letter,
)
from saturant.tools.prove.tensors.elements import (
    Applied,
    Either,
    Element,
    Folded,
    Neutral,
    Spot,
    SymbolicTensor,
    Uniform,
    Whole,
    as_number,
    function_named,
)
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.maps import SymbolicMap
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    below,
    either,
    equals,
    greater_of,
    implies,
    negation,
    plain,
    quotient,
)

X: TypeAlias = SymbolicTensor

ADD, MUL = function_named("Add"), function_named("Mul")
_WHERE = function_named("Where")
_COMPARISONS = {
    function_named("Equal"): operator.eq,
    function_named("Less"): operator.lt,
    function_named("Before"): operator.lt,
    function_named("LessOrEqual"): operator.le,
    function_named("Greater"): operator.gt,
    function_named("GreaterOrEqual"): operator.ge,
}


@dataclass
class Building:
    """Where an operation stands in a rule."""

    logic: Logic
    term: Term
    is_matched: bool
    """Whether it is in the pattern, and so is known to have a value."""
    require: Callable[..., None]
    """Takes its type rule for granted in a pattern, and proves it of a result."""
    matched: list[tuple[Any, ...]]
    """What the operations of the pattern have noted for those of the result."""

    def tensor(self, shape: Vector, read: Callable[[Spot], Element], encoding: Any = 0) -> X:
        def counted(at: Spot) -> Element:
            self.logic.solver.tick()
            return read(at)

        return SymbolicTensor(self.term, shape, counted, encoding)

    def require_plain(self, *operands: X) -> None:
        self.require(*(equals(x.encoding, 0) for x in operands))


#: By constructor, a function of a `Building`, the attributes and the operands.
MEANINGS: dict[str, Callable[..., X]] = {}


def meaning(*names: str) -> Callable[[Callable[..., X]], Callable[..., X]]:
    def register(function: Callable[..., X]) -> Callable[..., X]:
        MEANINGS.update(dict.fromkeys(names, function))
        return function

    return register


@meaning("Splat")
def _splat(b: Building, value: Uniform, shape: Vector) -> X:
    b.require(b.logic.is_shape(shape))
    element = replace(value, tensor=b.term)
    return b.tensor(shape, lambda _: element)


@meaning("Index")
def _index(b: Building, map: SymbolicMap) -> X:
    b.require(equals(map.source.length, 1))
    return b.tensor(map.domain, lambda at: Whole(b.term, map(at.index)(0)))


def _compares_positions(test: Applied) -> bool:
    return test.function in _COMPARISONS and any(isinstance(x, Whole) for x in test.args)


@meaning(*vocab.GENERIC.values())
def _elementwise(b: Building, function: Term, first: X, *rest: X) -> X:
    b.require(*(b.logic.equal(first.shape, x.shape) for x in rest))
    b.require(*(equals(first.encoding, x.encoding) for x in rest))

    def read(at: Spot) -> Element:
        args = tuple(x.read(at) for x in (first, *rest))
        test = args[0]
        if function == _WHERE and isinstance(test, Applied) and _compares_positions(test):
            numbers = (as_number(b.logic, x) for x in test.args)
            return Either(b.term, _COMPARISONS[test.function](*numbers), (args[1], args[2]))
        return Applied(b.term, function, args)

    return b.tensor(first.shape, read, first.encoding)


def _through(b: Building, map: SymbolicMap, x: X) -> X:
    b.require(*map.conditions, b.logic.equal(map.source, x.shape))
    return b.tensor(map.domain, lambda at: x.read(at.moved(map(at.index), map.undo)))


@meaning("View")
def _view(b: Building, map: SymbolicMap, x: X) -> X:
    b.require_plain(x)
    return _through(b, map, x)


@meaning("FromPanels")
def _from_panels(b: Building, at: SymbolicMap, matrix: SymbolicMap, x: X) -> X:
    b.require(equals(matrix.domain.length, 2))
    return _through(b, at, _through(b, matrix, x))


def _named_view(make: Callable[..., SymbolicMap], b: Building, *args: Any) -> X:
    *attributes, x = args
    return _view(b, make(b.logic, x.shape, *attributes), x)


MEANINGS |= {name: partial(_named_view, make) for name, make in maps.NAMED.items()}


def _encoded(b: Building, x: X, encoding: Any) -> X:
    b.require(fits(b.logic, encoding, x.shape))
    return b.tensor(x.shape, x.read, encoding)


@meaning("SetEncoding")
def _set_encoding(b: Building, encoding: Any, x: X) -> X:
    b.require_plain(x)
    return _encoded(b, x, encoding)


@meaning("UnsetEncoding")
def _unset_encoding(b: Building, encoding: Any, x: X) -> X:
    b.require(equals(x.encoding, encoding))
    return b.tensor(x.shape, x.read)


@meaning("EncodedView")
def _encoded_view(b: Building, map: SymbolicMap, encoding: Any, x: X) -> X:
    return _encoded(b, _through(b, map, x), encoding)


@meaning("DecodedView")
def _decoded_view(b: Building, map: SymbolicMap, x: X) -> X:
    b.require(x.encoding != 0)
    return _through(b, map, x)


@meaning("Stored", "Coarse")
def _stored(b: Building, x: X) -> X:
    b.require_plain(x)
    return b.tensor(x.shape, x.read)


@meaning("Concat")
def _concat(b: Building, axis: Any, first: X, second: X) -> X:
    k = first.shape.mirror(axis)
    cut = first.shape(k)
    b.require(below(axis, first.shape.length), equals(first.encoding, second.encoding))
    b.require(b.logic.equal(first.shape, second.shape.replaced(k, cut)))
    shape = first.shape.replaced(k, cut + second.shape(k))
    if equals(first.encoding, 0) is not True:
        b.require(any_of(first.encoding == 0, fits(b.logic, first.encoding, shape)))

    def read(at: Spot) -> Element:
        index = at.index
        later = at.moved(index.replaced(k, index(k) - cut), lambda u: u.replaced(k, u(k) + cut))
        return Either(b.term, index(k) < cut, (first.read(at), second.read(later)))

    return b.tensor(shape, read, first.encoding)


@meaning("Reduce", "BlockReduce")
def _reduce(b: Building, function: Term, axes: AxisList, x: X) -> X:
    b.require(axes.within(x.shape.length))
    folds = axes.places(x.shape)

    def keeps(k: Any) -> Any:
        return negation(folds(k))

    def read(at: Spot) -> Element:
        def body(j: Vector) -> Element:
            index = Vector(x.shape.length, lambda k: either(folds(k), j(k), at.index(k)))
            moved = at.moved(index, lambda u: u.masked(keeps, 0))
            return x.read(moved.binding(j, lambda u: u.masked(folds, 0)))

        return Folded(b.term, function, x.shape.masked(folds, 1), body)

    return b.tensor(x.shape.masked(keeps, 1), read)


def _products(b: Building, extents: Vector, *factors: Callable[[Vector], Element]) -> Element:
    return Folded(
        b.term, ADD, extents, lambda j: Applied(b.term, MUL, tuple(f(j) for f in factors))
    )


@meaning("Contract")
def _contract(b: Building, c: SymbolicContraction, lhs: X, rhs: X) -> X:
    def extent(letter: Any) -> Any:
        own = c.lhs.place_of(letter)
        return either(own >= 0, lhs.shape(own), rhs.shape(c.rhs.place_of(letter)))

    def sizes(letters: Vector) -> Vector:
        return Vector(letters.length, lambda k: either(letters(k) == UNIT, 1, extent(letters(k))))

    for side, x in ((c.lhs, lhs), (c.rhs, rhs)):
        b.require(b.logic.equal(sizes(side.letters), x.shape))

    def factor(side: Subscripts, x: X, at: Spot, j: Vector) -> Element:
        def place(k: Any) -> Any:
            letter = side.letters(k)
            summed = either(letter == UNIT, 0, j(plain(summed_letter(letter))))
            return either(letter >= 0, at.index(letter), summed)

        def found(u: Vector, letter: Any) -> Any:
            return either(side.place_of(letter) >= 0, u(side.place_of(letter)), 0)

        index = Vector(side.letters.length, place)
        moved = at.moved(index, lambda u: Vector(c.rank, lambda k: found(u, k)))
        return x.read(
            moved.binding(j, lambda u: Vector(c.summed, lambda k: found(u, summed_letter(k))))
        )

    summed = Vector(c.summed, lambda k: lhs.shape(c.lhs.place_of(summed_letter(k))))
    return b.tensor(
        Vector(c.rank, extent),
        lambda at: _products(
            b, summed, partial(factor, c.lhs, lhs, at), partial(factor, c.rhs, rhs, at)
        ),
    )


@meaning("TiledContract")
def _tiled_contract(b: Building, c: SymbolicContraction, encoding: Any, lhs: X, rhs: X) -> X:
    return _encoded(b, _contract(b, c, lhs, rhs), encoding)


@meaning("MatMul")
def _matmul(b: Building, lhs: X, rhs: X) -> X:
    p, q = lhs.shape, rhs.shape
    rank = plain(greater_of(p.length, q.length))

    def meet(k: Any) -> Any:
        return implies(all_of(k >= 2, k < q.length), any_of(p(k) == q(k), p(k) == 1, q(k) == 1))

    def extent(k: Any) -> Any:
        is_right = any_of(k == 0, all_of(k >= 2, k < q.length, any_of(k >= p.length, p(k) == 1)))
        return either(is_right, q(k), p(k))

    b.require_plain(lhs, rhs)
    b.require(p.length >= 2, q.length >= 2)
    b.require(equals(p(0), q(1)), equals(q.length, 2) is True or b.logic.every(p.length, meet))

    def factor(x: X, summed: int, at: Spot, j: Vector) -> Element:
        def undo(u: Vector) -> Vector:
            return Vector(rank, lambda k: either(all_of(k != summed, k < u.length), u(k), 0))

        index = maps.stretched(at.index, x.shape).replaced(1 - summed, at.index(1 - summed))
        moved = at.moved(index.replaced(summed, j(0)), undo)
        return x.read(moved.binding(j, lambda u: Vector.of(u(summed))))

    return b.tensor(
        Vector(rank, extent),
        lambda at: _products(
            b, Vector.of(p(0)), partial(factor, lhs, 0, at), partial(factor, rhs, 1, at)
        ),
    )


@meaning("Conv")
def _conv(b: Building, strides: AxisList, dilations: AxisList, groups: Any, x: X, w: X) -> X:
    rank, count = x.shape.length, strides.items.length
    channel, first = count, plain(count + 1)
    sliding = maps.Sliding(b.logic, x.shape, w.shape.part(0, count), strides.items, dilations.items)
    filters, channels = w.shape(first), w.shape(channel)
    each = quotient(filters, groups)
    b.require_plain(x, w)
    b.require(*sliding.conditions, equals(w.shape.length, rank), groups >= 1)
    b.require(equals(plain(each * groups), filters), x.shape(channel) == channels * groups)

    def pixel(at: Spot, j: Vector) -> Element:
        start = 0 if equals(groups, 1) is True else quotient(at.index(channel), each) * channels
        index = Vector.of(at.index(first), start + j(channel)).before(sliding.locate(at.index, j))
        moved = at.moved(index, lambda u: u.masked(lambda k: k == first, 0))
        nothing = Vector.filled(first, 0)
        return x.read(moved.binding(j, lambda u: nothing.replaced(channel, u(channel) - start)))

    def weight(at: Spot, j: Vector) -> Element:
        index = Vector(rank, j).replaced(first, at.index(channel))
        moved = at.moved(index, lambda u: Vector.filled(rank, 0).replaced(channel, u(first)))
        return w.read(moved.binding(j, lambda u: Vector(first, u)))

    return b.tensor(
        Vector.of(x.shape(first), filters).before(sliding.counts),
        lambda at: _products(b, Vector(first, w.shape), partial(pixel, at), partial(weight, at)),
    )


@meaning("Gather")
def _gather(b: Building, axis: Any, table: X, indices: X) -> X:
    logic, k, count = b.logic, table.shape.mirror(axis), indices.shape.length
    b.require(below(axis, table.shape.length))
    size = table.shape(k)

    def spliced(whole: Vector, old: Any, new: Vector) -> Vector:
        def at(place: Any) -> Any:
            outer = whole(plain(place + old - new.length))
            later = either(place < k + new.length, new(plain(place - k)), outer)
            return either(place < k, whole(place), later)

        return Vector(plain(whole.length - old + new.length), at)

    shape = spliced(table.shape, 1, indices.shape)
    read_index = indices.read

    def is_valid(index: Vector, element: Element) -> Any:
        number = as_number(logic, element)
        is_read = all_of(logic.has_elements(shape), logic.inside(index, indices.shape))
        return implies(is_read, all_of(-size <= number, number < size))

    def read_valid_index(at: Spot) -> Element:
        logic.assume(is_valid(at.index, element := read_index(at)))
        return element

    if b.is_matched:  # A bad index is an error, and then the rule promises nothing.
        indices.read = read_valid_index
    else:
        anywhere = logic.vector(count)
        b.require(is_valid(anywhere, read_index(Spot(anywhere))))

    def read(at: Spot) -> Element:
        def undo(u: Vector) -> Vector:
            return Vector(shape.length, lambda p: either(below(p - k, count), u(plain(p - k)), 0))

        number = as_number(logic, indices.read(at.moved(at.index.part(k, count), undo)))
        index = spliced(at.index, count, Vector.of(either(number < 0, number + size, number)))
        return table.read(at.moved(index, lambda u: spliced(u, 1, Vector.filled(count, 0))))

    return b.tensor(shape, read)


def _padded(b: Building, x: X, before: Vector, after: Vector, value: Callable[[], Element]) -> X:
    rank = x.shape.length
    shape = Vector(rank, lambda k: before(k) + x.shape(k) + after(k))
    b.require(equals(before.length, rank), equals(after.length, rank))
    b.require(b.logic.is_shape(shape))

    def read(at: Spot) -> Element:
        index = Vector(rank, lambda k: at.index(k) - before(k))
        inner = x.read(at.moved(index, lambda u: Vector(rank, lambda k: u(k) + before(k))))
        return Either(b.term, b.logic.inside(index, x.shape), (inner, value()))

    return b.tensor(shape, read)


@meaning("Pad")
def _pad(b: Building, mode: str, before: Vector, after: Vector, x: X, value: X) -> X:
    if mode != "constant":
        raise Unencodable('of the modes of Pad, only "constant" can be encoded')
    b.require_plain(x, value)
    b.require(equals(value.shape.length, 0))
    return _padded(b, x, before, after, lambda: value.read(Spot(Vector.of())))


@meaning("Tile")
def _tile(b: Building, repeats: Vector, x: X) -> X:
    rank = x.shape.length
    b.require_plain(x)
    b.require(equals(repeats.length, rank), b.logic.is_shape(repeats))

    def read(at: Spot) -> Element:
        def place(k: Any) -> Any:
            return at.index(k) - quotient(at.index(k), x.shape(k)) * x.shape(k)

        return x.read(at.moved(Vector(rank, place)))

    return b.tensor(Vector(rank, lambda k: repeats(k) * x.shape(k)), read)


@meaning("MaxPool")
def _max_pool(
    b: Building,
    sizes: AxisList,
    strides: AxisList,
    dilations: AxisList,
    before: Vector,
    after: Vector,
    x: X,
) -> X:
    function, count, leading = function_named("Max"), sizes.items.length, Vector.of(0, 0)
    b.require_plain(x)
    widths = leading.before(before), leading.before(after)
    padded = _padded(b, x, *widths, lambda: Neutral(b.term, function))
    sliding = maps.Sliding(b.logic, padded.shape, sizes.items, strides.items, dilations.items)
    b.require(*sliding.conditions)

    def read(at: Spot) -> Element:
        def body(j: Vector) -> Element:
            index = at.index.part(count, 2).before(sliding.locate(at.index, j))
            return padded.read(at.moved(index, lambda u: u.masked(lambda k: k >= count, 0)))

        return Folded(b.term, function, sizes.items, body)

    return b.tensor(x.shape.part(count, 2).before(sliding.counts), read)

"""A candidate kernel's loops: which enclose a value, and along which its vectors run."""

from __future__ import annotations

from functools import cached_property

from saturant.engine import segments
from saturant.engine.costs import accesses
from saturant.engine.costs.accesses import address, is_contiguous, last_of, read_cost, run_of
from saturant.engine.costs.operands import ProductLoops
from saturant.engine.costs.streams import StreamForm
from saturant.graph.plan import Frame
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Expr, Lookup, Place
from saturant.graph.sizes.maps import IndexMap, shape_axes
from saturant.graph.types import Encoding

#: The frames that loop over the rows of columns.
JAGGED = (Frame.Segments, Frame.Folds)
#: The lanes of a usual vector.
_LANES = 8


@dataclass(frozen=True)
class KernelLoops:
    """A kernel's loops."""

    frame: Frame
    store: IndexMap
    """From its loops to the tensor that it writes."""
    row_set: frozenset[Axis] = frozenset()
    encoding: Encoding | None = None
    """That of the tensor that it writes."""
    form: StreamForm = StreamForm.Whole
    across: Axis | None = None
    """The row along which its vectors run, if its reductions fold many rows side by side."""
    product: ProductLoops | None = None
    """The product whose register tiles span its own loops."""
    summed: frozenset[Axis] | None = None
    """The loops that it sums over, if it is a product with a vector and so has no such tiles."""

    @property
    def name(self) -> str:
        """That of its frame in the kernel e-graph."""
        return self.form or self.frame

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in shape_axes(self.store.domain) if axis.extent != 1)

    @cached_property
    def rows(self) -> tuple[Axis, ...]:
        has_rows = self.frame in (Frame.Rows, Frame.Lines)
        return tuple(x for x in self.axes if not has_rows or x in self.row_set)

    def around(self, variables: frozenset[Axis]) -> frozenset[Axis]:
        """The loops that enclose a value which depends on these variables."""
        if self.frame in (Frame.Scans, Frame.Lines):
            return variables
        if self.frame in JAGGED:
            return self._in_rows(variables)
        if self.frame == Frame.Flat:
            if variables & self.innermost:
                return variables.union(self.axes)
            depth = max((p + 1 for p, x in enumerate(self.axes) if x in variables), default=0)
            return variables.union(self.axes[:depth])
        is_operand = self.frame == Frame.Tiles and not variables <= set(self.axes)
        return variables if is_operand or not variables else variables.union(self.rows)

    def _in_rows(self, variables: frozenset[Axis]) -> frozenset[Axis]:
        """The innermost loop in a row counts the elements of all rows."""
        rows = {x for x in variables if x.number == segments.ROW}
        sweeps = sorted((x for x in variables if x.number > segments.ROW), key=lambda x: -x.number)
        if self.frame == Frame.Folds:
            vector = frozenset(x for x in variables if x.number < len(self.store.domain) - 1)
            return vector.union(sweeps[:1]) if sweeps else variables
        return frozenset(sweeps[:1]) or (variables - rows) or variables

    @cached_property
    def innermost(self) -> frozenset[Axis]:
        """The loop along which its vectors run where it stores, if it has one."""
        if self.across:
            return frozenset({self.across})
        if self.product and not self.is_transposing:
            return frozenset({last_of(self.product.n)})
        if self.encoding is None and not self.product:
            return frozenset(self.axes[-1:])
        position = address(self.store, self.encoding)
        return frozenset([axis for axis in self.axes if is_contiguous(position, axis)][-1:])

    @cached_property
    def is_transposing(self) -> bool:
        """Whether its product's results lie by whole columns, and are finished along those."""
        m = self.product.m if self.product else frozenset()
        return bool(m) and run_of(address(self.store, self.encoding), m) == m

    def is_scattered(self, at: IndexMap, encoding: Encoding | None) -> bool:
        """Whether the innermost loop cannot move whole vectors of a tensor in this encoding."""
        return self._apart(at, encoding) > 0

    def load_cost(self, at: IndexMap, encoding: Encoding | None) -> float:
        """What an element costs beside its bytes, where 1 is moving it alone."""
        return self._apart(at, encoding) + _tiling_cost(at, encoding)

    def store_cost(self, at: IndexMap, encoding: Encoding | None, is_sole: bool) -> float:
        """The same for a result. One of several that lies across the others waits in scratch."""
        cost = _tiling_cost(at, encoding) + accesses.TRANSPOSED * self.is_transposing
        if not self.is_scattered(at, encoding):
            return cost
        if is_sole or self.across:
            return cost + accesses.SCATTERED
        # A block of whole rows is low, so its transpose is many short runs.
        return cost + (accesses.SCATTERED if self.frame == Frame.Rows else 2 * accesses.TRANSPOSED)

    def _apart(self, at: IndexMap, encoding: Encoding | None) -> float:
        if self.frame in JAGGED:
            last = at.index[-1] if at.index else 0
            atoms = last.atoms if isinstance(last, Expr) else ()
            return any(isinstance(x, Lookup) and not isinstance(x, Place) for x in atoms)
        if len(at.source) == 1 and encoding is None and at.is_identity:
            return 0.0
        inner, position = at.axes & self.innermost, address(at, encoding)
        if self.frame == Frame.Rows and not self.across:
            inner = at.axes - self.row_set | (inner if encoding else set()) or inner
        elif not (self.across or at.axes <= set(self.axes)):
            if self.frame == Frame.Flat:  # A mix's own loops are unrolled, and have no lanes.
                return accesses.GATHERED * any(not is_contiguous(position, x) for x in inner)
            inner = at.axes
        if inner and position == 0:
            return accesses.GATHERED
        # An activation's tile is too low for a square.
        is_low = _is_tiled(encoding) or _is_tiled(self.encoding)
        has_squares = (self.frame == Frame.Flat or self.is_transposing) and not is_low
        others = at.axes if has_squares else ()
        return min((read_cost(position, axis, others) for axis in inner), default=0.0)


def _is_tiled(encoding: Encoding | None) -> bool:
    return encoding is not None and encoding.role == "activation"


def _tiling_cost(at: IndexMap, encoding: Encoding | None) -> float:
    """Where vectors straddle an activation's tiles, each element's place takes divisions."""
    if not (encoding and _is_tiled(encoding) and encoding.fits(at.source)):
        return 0.0
    _, *inner = encoding.without_units(at.source).columns or (0,)
    is_even = not inner or ar.content(at.source[inner[-1]]) % _LANES == 0
    return accesses.TILED if is_even else accesses.DIVIDED

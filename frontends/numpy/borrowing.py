"""Finds the large arrays of a function's state that a program can read where they lie.

Those are the ones that NumPy itself never read: each expression that names one is an operand, as
in `x @ self.w.T`, and was traced each time it ran. A call need not compare them with a copy.
"""

from __future__ import annotations

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Hashable
from types import CodeType

import numpy as np

from saturant.frontends.numpy import bytecode
from saturant.frontends.numpy.bytecode import Attribute, Path, Site
from saturant.frontends.numpy.objects import package_of
from saturant.graph.dtypes import Array

#: The attributes of an array that tell nothing of its elements.
LAYOUT = frozenset(map(Attribute, ("dtype", "itemsize", "nbytes", "ndim", "shape", "size")))
#: The operations whose translation never looks at the elements of a constant.
_BLIND = frozenset({"add", "divide", "embedding_bag", "matmul", "multiply", "subtract"}).union(
    f"numpy.{name}" for name in ("dot", "einsum", "inner", "take", "tensordot")
)


class Loans:
    """One trace's. No array of fewer than `least` bytes is lent."""

    def __init__(self, least: float = math.inf) -> None:
        self.runs: Counter[CodeType] = Counter()
        self._least = least
        self._sites: dict[Hashable, set[Site | None]] = defaultdict(set)
        """Where each piece of memory may be an operand. None stands for any other use."""
        self._traced: dict[Site, set[int]] = defaultdict(set)
        """The runs of its code in which each site was traced."""

    def note(self, x: Array, path: Path) -> None:
        """Note something that the function may do with an array of its state."""
        match path:
            case (Site() as site,) | (Attribute("T"), Site() as site) if _is_plain(x):
                self._sites[memory_of(x)].add(site)
            case _ if not LAYOUT.intersection(path[:1]):
                self._sites[memory_of(x)].add(None)

    def offer(self, x: Array, operation: str) -> bool:
        """Note that an operation takes a constant, and tell whether it may yet be lent."""
        if operation not in _BLIND or not (sites := self._sites.get(memory_of(x))):
            return False
        frame = sys._getframe()
        while frame.f_back and package_of(frame.f_globals.get("__name__")) == "saturant":
            frame = frame.f_back
        here = [site for site in sites if site and bytecode.is_consuming(frame, site)]
        for site in here:
            self._traced[site].add(self.runs[site.code])
        return bool(here) and None not in sites and _is_plain(x) and x.nbytes >= self._least

    def is_lent(self, x: Array) -> bool:
        """After the trace, whether an array that was offered had no other use."""
        sites = self._sites[memory_of(x)]
        return all(site and len(self._traced[site]) == self.runs[site.code] for site in sites)


def memory_of(x: Array) -> Hashable:
    """What an array has in common with its transpose."""
    x = np.asarray(x)
    return x.ctypes.data, x.nbytes


def _is_plain(x: Array) -> bool:
    return type(x) in (np.ndarray, np.memmap) and x.flags.forc and x.dtype.isnative

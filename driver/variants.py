"""The programs of an ONNX model for the calls that its usual program cannot serve.

A call gets the most general that it can: first with every dimension symbolic, then with those of
size 1 pinned, so that they broadcast, and last with all of them pinned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from saturant.backends.binding import Binder
from saturant.frontends.common.assumptions import (
    MAX_FIXED_ELEMENTS,
    breaks_assumption,
    has_assumptions,
)
from saturant.graph.dtypes import Array
from saturant.graph.errors import CallNeeded, Error, InputError, ModelError
from saturant.graph.graph import Graph, Node
from saturant.graph.ops.lists import Host
from saturant.graph.sizes.expr import evaluate, symbol_name, symbols_of
from saturant.runtime.calling import ByName
from saturant.runtime.program import CompiledProgram
from saturant.runtime.seeds import Seeds

if TYPE_CHECKING:
    from saturant.frontends.onnx.cases import CallCase, CaseReader

#: How many programs a model keeps.
MAX_PROGRAMS = 32


def may_vary(graph: Graph) -> bool:
    """Whether a graph is an ONNX model's, and may refuse a call that the model takes."""
    if graph.header is None:
        return False
    is_checked = any(check.equal for check in graph.checks) or has_assumptions(graph)
    return is_checked or bool(graph.counts or graph.header.overridable)


def has_namesakes(graph: Graph) -> bool:
    """Whether two axes of a graph's inputs have one name."""
    names = [size for x in graph.inputs for size in graph.nodes[x.node].type.shape]
    return any(names.count(name) > 1 for name in names if symbol_name(name))


def _unchanged(reader: CaseReader, usual: Graph) -> CaseReader:
    """A model that was read again must be the one that gave its usual graph."""

    def nodes(graph: Graph) -> list[Node]:
        return [x for x in graph.nodes if not isinstance(x.op, Host)]  # A body equals only itself.

    if nodes(reader.usual()) != nodes(usual):
        raise ModelError("the model has changed since it was compiled")
    return reader


class ModelVariants:
    """`read` gives the model, at the first call. The `usual` graph is not compiled again."""

    def __init__(
        self,
        read: Callable[[], CaseReader],
        compile: Callable[[Graph], CompiledProgram],
        seeds: Seeds,
        usual: Graph | None = None,
    ) -> None:
        self._read, self._seeds, self._usual = read, seeds, usual
        kept = lru_cache(4 * MAX_PROGRAMS)
        self._deciding = kept(lambda case: self._or_error(self.reader.deciding, case))
        self._binder = kept(lambda case: self._or_error(self._outline, case))
        self.program = lru_cache(MAX_PROGRAMS)(lambda case: compile(self.reader.graph(case)))

    @cached_property
    def reader(self) -> CaseReader:
        return _unchanged(self._read(), self._usual) if self._usual else self._read()

    def rescue(self, arrays: Sequence[Any], error: InputError) -> list[Array]:
        """The outputs of a call that the usual program refused, if only for being too general."""
        assert self._usual is not None
        if not _is_too_general(self._usual, arrays, error):
            raise error
        names = (port.name for port in self._usual.arguments)
        return self.run(dict(zip(names, arrays, strict=False)), error)

    def run(
        self, feeds: Mapping[str, Any], refusal: InputError | None = None, *, lenient: bool = False
    ) -> list[Array]:
        """All the outputs. A `refusal` is the usual program's.

        A `lenient` call may give axes of one name different sizes, where no node needs them equal.
        """
        try:
            reader = self.reader
        except ModelError as problem:
            said = f"{refusal}. " if refusal else ""
            raise InputError(f"{said}The call needs another program, but {problem}") from None
        ByName(x.name for x in reader.model.graph.input).match((), feeds)
        required = [x.name for x in reader.header.inputs]
        ByName(required).flatten((), {name: feeds[name] for name in required if name in feeds})
        errors: list[Error] = [refusal] if refusal else []
        for case, given in self._cases(reader.arrays(feeds), lenient):
            if refusal and self._usual and case == type(case)():
                arrays = [given[port.name] for port in self._usual.arguments]
                if not _is_too_general(self._usual, arrays, refusal):
                    raise refusal
                continue
            if isinstance(binder := self._binder(case), ModelError):
                if not isinstance(binder, CallNeeded):
                    raise next(iter(errors), binder)
                errors.append(binder)
                continue
            arrays = ByName(port.name for port in binder.graph.arguments).flatten((), given)
            arrays += [next(self._seeds)] if binder.graph.is_random else []
            try:
                binder.bind(arrays)
                outputs: list[Array] = self.program(case).executable.run(arrays)
            except InputError as error:
                if not _is_too_general(binder.graph, arrays, error):
                    raise
                errors.append(error)
            else:
                return outputs
        raise errors[0]

    def _cases(
        self, arrays: dict[str, Array], lenient: bool
    ) -> Iterator[tuple[CallCase, dict[str, Array]]]:
        """Each with the inputs that are left, the most general first."""
        reader = self.reader
        first = reader.case_of(arrays)
        if lenient and (renamed := reader.renamed(arrays)):
            # Such inputs are dummies for a branch that is not taken, and may not suit it.
            flags = tuple(reader.serialised(name, arrays.pop(name)) for name in reader.switches)
            first = first._replace(renamed=renamed, fixed=flags)
        sizes = tuple(reader.sizes(arrays, first).items())
        for pinned in dict.fromkeys([(), tuple(x for x in sizes if x[1] == 1), sizes]):
            for assumes in (True, False):
                case, left = first._replace(pinned=pinned, assumes=assumes), dict(arrays)
                while isinstance(names := self._deciding(case), list) and names:
                    if any(left[x].size > MAX_FIXED_ELEMENTS for x in names):
                        break
                    fixed = tuple(reader.serialised(name, left.pop(name)) for name in names)
                    case = case._replace(fixed=case.fixed + fixed)
                yield case, {name: reader.carried(x) for name, x in left.items()}
                if isinstance(x := self._binder(case), Binder) and not has_assumptions(x.graph):
                    break

    def _outline(self, case: CallCase) -> Binder:
        return Binder(replace(self.reader.graph(case), constants={}))

    @staticmethod
    def _or_error(function: Callable[[CallCase], Any], case: CallCase) -> Any:
        """The error keeps only its class and its text, and so none of the weights."""
        try:
            return function(case)
        except ModelError as error:
            return type(error)(str(error))


def _is_too_general(graph: Graph, arrays: Sequence[Any], error: InputError) -> bool:
    """Whether a call broke an assumption, or has a size of 1 where another is needed."""
    if breaks_assumption(error):
        return True
    sizes: dict[str, int] = {}
    for port, array in zip(graph.inputs, arrays, strict=False):
        shape = np.shape(array if hasattr(array, "shape") else np.array(array, object))
        pairs = zip(map(symbol_name, graph.nodes[port.node].type.shape), shape, strict=False)
        sizes |= {name: size for name, size in pairs if name}
    checks = (x for x in graph.checks if x.equal and symbols_of(x.left, x.right) <= sizes.keys())
    sides = ({evaluate(x.left, sizes), evaluate(x.right, sizes)} for x in checks)
    return any(1 in pair and len(pair) == 2 for pair in sides)

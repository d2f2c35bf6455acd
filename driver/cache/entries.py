"""What the cache holds, and the key of each kind of entry."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from saturant.driver.cache.store import CacheStore, Kind, open_store
from saturant.driver.formats import Formats
from saturant.driver.options import REFERENCE, Options
from saturant.driver.sizing import Sizes
from saturant.driver.sources import read_file
from saturant.frontends.common.external_data import data_path
from saturant.graph.graph import Graph
from saturant.graph.ops.core import Constant
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import Target
from saturant.graph.tasks.control_flow import regions_of
from saturant.runtime.formats import codec, digests
from saturant.system import version

if TYPE_CHECKING:
    from saturant.backends.cpu.executable import CpuExecutable
    from saturant.runtime.formats.container import ContainerReader
    from saturant.runtime.reports.report import PlanReport

#: The options that enter a key in another form.
_KEYED_APART = ("shapes", "rules", "rule_paths", "without", "force", "threads", "cost")
#: With them, those that do not change what is made of a graph.
_UNKEYED = (*_KEYED_APART, "seed", "cache", "ops", "dynamic_shapes")
#: The budgets that run out at the same point in every compile, as those of time do not.
_COUNTED_LIMIT = re.compile(r"budget of [\d,.e+]+ (nodes|matches|iterations)")


class Cache:
    """One compile's use of the store."""

    def __init__(self, store: CacheStore) -> None:
        self._store = store
        self._version = version.fingerprint()
        self._is_writable: bool | None = None
        self._graph_digests: dict[Graph, str] = {}

    @classmethod
    def open(cls, options: Options) -> Cache | None:
        """The cache, if a compile with these options may use one."""
        if not options.cache or options.target == REFERENCE or not options.objective.is_repeatable:
            return None
        store = open_store()
        try:
            return cls(store) if store else None
        except OSError:  # Without its own source, the compiler cannot tell its version.
            return None

    def read_model(
        self,
        path: Path,
        pinned: Mapping[str, int],
        formats: Formats,
        notice: Callable[[list[str]], None],
    ) -> Graph:
        """The graph of a file. If these bytes were read before, it lacks its constants."""
        digest = _file_digest(path)
        key = codec.digest(self._version, digest, sorted(pinned.items()), formats.rules)
        if outline := self._store.read("outline", key, lambda reader: reader.record):
            known: Graph = outline[0]
            known_digest, expected = outline[1:]
            if _data_digests(path, list(expected)) == expected:
                self._graph_digests[known] = known_digest
                notice(list(expected))
                return known
        data: dict[str, str | None] = {}
        graph = read_file(
            path, pinned, formats, lambda names: data.update(_data_digests(path, names))
        )
        notice(list(data))
        # The files may have changed while they were read.
        if digest and digest == _file_digest(path) and data == _data_digests(path, list(data)):
            self._write("outline", key, (replace(graph, constants={}), self._digest(graph), data))
        return graph

    def program_key(
        self, graph: Graph, sizes: Sizes, rules: Mapping[str, str], options: Options, threads: int
    ) -> str:
        """The key of a program."""
        from saturant.backends.cpu import host, jit

        settings = _settings(options)
        machine = host.resolve_target(options.target), jit.processor(), threads
        return codec.digest(self._version, self._digest(graph), sizes, rules, settings, machine)

    def find_program(self, key: str) -> tuple[CpuExecutable, PlanReport] | None:
        from saturant.backends.cpu.runtime.native import entry_point
        from saturant.runtime.formats import images

        def restore(reader: ContainerReader) -> tuple[CpuExecutable, PlanReport]:
            entry_point(self.object_code)
            return images.restore(reader)

        return self._store.read("program", key, restore)

    def keep_program(self, key: str, executable: CpuExecutable, report: PlanReport) -> None:
        from saturant.runtime.formats import images

        if all(map(_COUNTED_LIMIT.search, report.limits)):
            self._write("program", key, *images.flatten(executable, report))

    def find_trace(self, name: object) -> tuple[Graph, Any] | None:
        """The graph that a front end made of a source with this name, and what goes with it."""

        def parse(reader: ContainerReader) -> tuple[Graph, Any]:
            graph, rest = reader.record
            constants = {}
            for at, op in enumerate(_constants(graph)):
                elements = np.frombuffer(reader.read(at), op.type.dtype.numpy)
                constants[op.digest] = elements.reshape(evaluate_shape(op.type.shape, {}))
            return replace(graph, constants=constants), rest

        return self._store.read("trace", codec.digest(self._version, name), parse)

    def keep_trace(self, name: object, graph: Graph, rest: object) -> None:
        """`rest` is plain data. A graph with regions is not kept."""
        if not any(regions_of(graph)):
            sections = [memoryview(graph.constants[x.digest].tobytes()) for x in _constants(graph)]
            record = replace(graph, constants={}), rest
            self._write("trace", codec.digest(self._version, name), record, sections)

    def template_key(self, subject: object, options: Options, target: Target, threads: int) -> str:
        """The key of a plan that holds for any weights which the rules take alike."""
        return codec.digest(self._version, subject, _settings(options), target, threads)

    def find_template(self, key: str) -> Any:
        return self._store.read("template", key, lambda reader: reader.record)

    def keep_template(self, key: str, record: tuple[object, ...]) -> None:
        self._write("template", key, record)

    def object_code(self, subject: object, make: Callable[[int], bytes]) -> tuple[int, bytes]:
        """The back end's `Recall`."""
        key = self._machine_key(subject)
        number = int(key[:32], 16)
        code = self._store.read("object", key, lambda reader: reader.read(0))
        if code is None:
            code = make(number)
            self._write("object", key, (), [memoryview(code)])
        return number, code

    def gpu_code(self, subject: object, make: Callable[[], bytes]) -> bytes:
        """The CUDA back end's `Recall`."""
        return self.object_code(subject, lambda _: make())[1]

    def find_timing(self, kernel: object) -> float | None:
        """The seconds that a kernel took on this machine."""
        found = self._store.read("timing", self._machine_key(kernel), lambda reader: reader.record)
        return float(found[0]) if found else None

    def keep_timing(self, kernel: object, seconds: float) -> None:
        self._write("timing", self._machine_key(kernel), (seconds,))

    def verdict(self, subject: object, test: Callable[[], str]) -> str:
        """The counterexample that a test of a rule finds, or nothing. The test runs only once."""
        key = codec.digest(self._version, subject)
        found = self._store.read("verdict", key, lambda reader: reader.record)
        if not found:
            self._write("verdict", key, found := (test(),))
        return str(found[0])

    def _machine_key(self, subject: object) -> str:
        from saturant.backends.cpu import jit

        return codec.digest(self._version, jit.processor(), subject)

    def close(self) -> None:
        """Evict what the new entries have displaced."""
        if self._is_writable is not None:
            self._store.trim()

    def _digest(self, graph: Graph) -> str:
        """It covers the constants, as the graph's nodes name those by their digests."""
        if graph not in self._graph_digests:
            self._graph_digests[graph] = codec.digest(replace(graph, constants={}))
        return self._graph_digests[graph]

    def _write(
        self, kind: Kind, key: str, record: object, sections: Sequence[memoryview] = ()
    ) -> None:
        # Stages are imported as they run, so the last write looks again.
        if self._is_writable is None or kind == "program":
            self._is_writable = not version.was_edited()
        if self._is_writable:
            self._store.write(kind, key, record, sections)


def _file_digest(path: Path) -> str | None:
    return digests.of_file(path, digests.FAST)


def _settings(options: Options) -> dict[str, object]:
    return {x.name: getattr(options, x.name) for x in fields(options) if x.name not in _UNKEYED}


def _data_digests(model: Path, names: Sequence[str]) -> dict[str, str | None]:
    """The digest of each file of external data. One outside the model's folder is not read."""
    paths = {name: data_path(model, name) for name in names}
    return {name: _file_digest(path) if path else None for name, path in paths.items()}


def _constants(graph: Graph) -> list[Constant]:
    return [node.op for node in graph.nodes if isinstance(node.op, Constant)]

"""Finds and records the objects that running code may read, before it can change them.

The search starts at the function, its arguments and the globals that each piece of code names. It
follows only the attributes and cells that some piece names, and constant subscripts if the code has
no others. So it may find more than was read, and never less.
"""

from __future__ import annotations

import builtins
import logging
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from threading import Event
from typing import Any

import numpy as np

from saturant.frontends.numpy import bytecode, objects
from saturant.frontends.numpy.borrowing import LAYOUT, Loans
from saturant.frontends.numpy.bytecode import UPDATE, Attribute, Item, Path, Site, Write
from saturant.frontends.numpy.jagged import Jagged
from saturant.frontends.numpy.objects import ABSENT, is_constant, is_standard, package_of
from saturant.frontends.numpy.state.guards import Location, Record
from saturant.frontends.numpy.state.rebinding import TYPE

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), object})
#: A container's methods that give nothing back.
_ADDING = frozenset(map(Attribute, ("add", "append", "appendleft", "extend", "insert", "update")))
#: The names by which code can read every attribute.
_REFLECTING = frozenset({"__dict__", "__getattribute__", "__getstate__", "__reduce_ex__"})
#: The same for objects, and the classes of objects.
_REFLECTORS = frozenset(map(id, (attrgetter, getattr, methodcaller, vars)))
#: The containers whose subscripts and methods are known.
_BUILT_IN = (*objects.CONTAINERS, Counter, OrderedDict, defaultdict)
#: The names by which code can read a generator's state without drawing from it.
_PEEKING = ("entropy", "get_state", "getstate", "jumped", "seed_seq", "state")
_GLOBAL_GENERATOR = np.random.rand.__self__  # type: ignore[attr-defined]
#: The functions that use it, and are not its methods.
_DRAWING = frozenset(map(id, attrgetter("get_bit_generator", "ranf", "sample")(np.random)))
#: Nothing else of `logging` and `threading` is looked into.
_ASKED = (Event, logging.Logger, logging.Manager)

Key = tuple[str, str]


class StateReader:
    """One trace's search. It records no array of more than `allowance` bytes."""

    def __init__(self, allowance: float, loans: Loans) -> None:
        self._allowance, self._loans = allowance, loans
        self._roots: dict[int, Any] = {}
        self._records: dict[int, Record] = {}
        self._copies: dict[int, Any] = {}
        """The items that each container or namespace had at first."""
        self._paths: dict[Key, set[Path]] = defaultdict(set)
        self._holders: dict[Key, list[tuple[Record, Hashable, Location]]] = defaultdict(list)
        """The places that each name of an attribute or a cell may mean."""
        self._namespaces: dict[int, tuple[Record, bool]] = {}
        self._functions: dict[int, list[tuple[Record, dict[str, Any]]]] = defaultdict(list)
        self._codes: dict[int, types.CodeType] = {}
        self._nested: set[int] = set()
        self._visited: set[tuple[int, Path]] = set()
        self._queue: deque[tuple[Any, Path, str]] = deque()
        self._reads_all = False

    def start(self, x: Any, name: str) -> None:
        """Note that the function may use an object in any way."""
        self._roots[id(x)] = x
        self._queue.append((x, (), name))
        self._search()

    def enter(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """Note that some code is about to run, with these globals."""
        if id(code) not in self._codes:
            self._codes[id(code)] = code
            self._nested.update(id(x) for x in code.co_consts if type(x) is types.CodeType)
            for record, parts in self._functions[id(code)]:
                self._open_function(record, parts)
        for space, name, path in bytecode.mentions(code):
            if space == "global":
                if name != "type" or namespace.get(name) is not TYPE:
                    self._variable(namespace, name, path)
            elif space == "import":
                for module in _imported(name, namespace.get("__package__") or ""):
                    self._variable(sys.modules, module, ())
            else:
                self._mention((space, name), path)
        self._search()

    def read_attribute(self, name: str | None) -> None:
        """Note that any object's attribute of this name is read, or with None any attribute."""
        self._mention(("attribute", name or "__dict__"), ())
        self._search()

    def knows(self, code: types.CodeType) -> bool:
        """Whether the function of some code was found, or else was made by code that ran."""
        return bool(self._functions[id(code)]) or id(code) in self._nested

    @property
    def peeks(self) -> bool:
        """Whether a generator may have been read, though nothing was drawn from it."""
        return self._reads_all or any(self._paths["attribute", name] for name in _PEEKING)

    def finish(self) -> tuple[list[Any], dict[int, Record]]:
        """The roots, and the records of what was read through them."""
        read_keys = (key for key, paths in self._paths.items() if paths - {UPDATE})
        names = {name for space, name in read_keys if space == "attribute"}
        for record, is_fixed in self._namespaces.values():
            held = self._copies[id(record.value)].keys()
            is_class = type(record.value) is types.MappingProxyType  # It may gain an operator.
            if is_class or (self._reads_all and not is_fixed):
                record.tests["names"] = partial(_has_names, frozenset(held))
            elif not is_fixed and (absent := frozenset(names - held)):
                absent -= {"type"} if "__name__" in held else set()  # Any trace may bind it.
                record.tests["names"] = partial(_lacks_names, absent)
        found: dict[int, Record] = {}
        pending = list(self._roots.values())
        while pending:
            if (read := self._records.get(id(pending.pop()))) and id(read.value) not in found:
                found[id(read.value)] = read
                pending += (*read.contents, *(place.value for place in read.places.values()))
        return list(self._roots.values()), found

    def _record(self, x: Any, name: str) -> Record:
        if id(x) not in self._records:
            self._records[id(x)] = Record(x, name)
        return self._records[id(x)]

    def _copy(self, x: Any) -> Any:
        if id(x) not in self._copies:
            held = self._copies[id(x)] = x if type(x) is tuple else x.copy()
            if type(held) is dict and held.get("type") is TYPE:
                del held["type"]
        return self._copies[id(x)]

    def _read(self, record: Record, key: Hashable, place: Location, path: Path) -> None:
        if path != UPDATE:
            record.places[key] = place
        self._queue.append((place.value, path, place.name))

    def _variable(self, namespace: dict[str, Any], name: str, path: Path) -> None:
        self._roots[id(namespace)] = namespace
        value = self._copy(namespace).get(name, ABSENT)
        place = Location(methodcaller("get", name, ABSENT), value, name)
        self._read(self._record(namespace, "a global"), Item(name), place, path)
        is_added = type(vars(builtins).get(name, type)) not in (type, types.BuiltinFunctionType)
        if value is ABSENT and is_added and namespace is not vars(builtins):
            self._variable(vars(builtins), name, path)

    def _mention(self, key: Key, path: Path) -> None:
        if path in self._paths[key]:
            return
        self._paths[key].add(path)
        for holder in self._holders[key]:
            self._read(*holder, path)
        if key[1] in _REFLECTING and not self._reads_all:
            self._reads_all = True
            for other, holders in self._holders.items():
                for holder in holders if _is_ordinary(other) else ():
                    self._read_unless_fixed(*holder)

    def _read_unless_fixed(self, record: Record, key: Hashable, place: Location) -> None:
        if place.read:
            self._read(record, key, place, ())

    def _offer(
        self, name: Key, record: Record, key: Hashable, place: Location, whole: bool
    ) -> None:
        """Have a place read as soon as its name is mentioned, or if `whole` at once."""
        self._holders[name].append((record, key, place))
        for path in self._paths[name] | ({()} if whole else set()):
            self._read(record, key, place, path)
        if self._reads_all and _is_ordinary(name):
            self._read_unless_fixed(record, key, place)

    def _search(self) -> None:
        while self._queue:
            x, path, name = self._queue.popleft()
            if issubclass(type(x), np.ndarray):
                self._loans.note(x, path)
            path = () if path and isinstance(path[0], Site) else path
            if type(x) not in _ATOMS and (id(x), path) not in self._visited:
                self._visited.add((id(x), path))
                self._visit(self._record(x, name), path)

    def _visit(self, record: Record, path: Path) -> None:
        x = record.value
        kind: Any = type(x)
        if id(x) in _REFLECTORS or id(kind) in _REFLECTORS:
            self._mention(("attribute", "__dict__"), ())
        if id(x) in _DRAWING or (kind is types.FunctionType and x.__module__ == "numpy.matlib"):
            self._read(record, "state", Location(None, _GLOBAL_GENERATOR, record.name), ())
        if issubclass(kind, types.ModuleType):
            self._module(record, path)
        elif issubclass(kind, type):
            self._class(record)
        elif kind is types.FunctionType:
            self._function(record, path)
        elif kind is types.MethodType:
            self._follow(record, "__func__", record.name)
            self._follow(record, "__self__", record.name)
        elif kind is types.BuiltinFunctionType and _is_bound(x):
            self._read(record, "__self__", Location(None, x.__self__, record.name), ())
        elif package_of(kind.__module__) == "saturant" and not issubclass(kind, Jagged):
            if hasattr(x, "__wrapped__"):
                self._follow(record, "__wrapped__", record.name)
        elif package_of(kind.__module__) not in ("logging", "threading") or issubclass(
            kind, _ASKED
        ):
            self._native(record, objects.native_base(kind), path)
            self._instance(record, path)

    def _follow(self, record: Record, attribute: str, name: str) -> None:
        read = attrgetter(attribute)
        self._read(record, attribute, Location(read, read(record.value), name), ())

    def _open(self, record: Record, *, is_fixed: bool = False, whole: bool = False) -> None:
        """Have any name of an attribute mean an item of this namespace too."""
        if id(record.value) in self._namespaces and not whole:
            return
        self._namespaces[id(record.value)] = record, is_fixed
        for name, value in self._copy(record.value).items():
            read = None if is_fixed else methodcaller("get", name, ABSENT)
            place, key = Location(read, value, f"{record.name}.{name}"), ("attribute", str(name))
            # Operators and protocols call these without naming them.
            is_called = not _is_ordinary(key) and (callable(value) or isinstance(value, property))
            self._offer(key, record, Item(name), place, whole or (is_called and not is_fixed))

    def _module(self, record: Record, path: Path) -> None:
        namespace = self._record(vars(record.value), record.name)
        record.places[vars] = Location(None, namespace.value, record.name)
        module = namespace.value.get("__name__")
        if not path or not isinstance(path[0], Attribute):
            self._open(namespace, is_fixed=is_constant(module) or is_standard(module))
            return
        name = path[0].name
        held = namespace.value if is_constant(module) else self._copy(namespace.value)
        read = None if is_constant(module) else methodcaller("get", name, ABSENT)
        place = Location(read, held.get(name, ABSENT), f"{record.name}.{name}")
        self._read(namespace, Item(name), place, path[1:])
        if name == "__dict__" or (name not in held and read):
            self._queue.append((record.value, (), record.name))

    def _class(self, record: Record) -> None:
        kind = record.value
        if record.places or not _is_users(kind):
            return
        namespace = self._record(vars(kind), kind.__name__)
        record.places[vars] = Location(None, namespace.value, kind.__name__)
        self._open(namespace)
        for other in (*kind.__bases__, type(kind)):
            self._read(record, id(other), Location(None, other, other.__name__), ())

    def _function(self, record: Record, path: Path) -> None:
        function = record.value
        if is_constant(function.__globals__.get("__name__")):
            if hasattr(function, "__wrapped__"):
                self._follow(record, "__wrapped__", record.name)
            return
        if vars(function) or path:
            self._attributes(record, whole=False)
        code = function.__code__
        if not any(other is record for other, _ in self._functions[id(code)]):
            parts = {
                x: getattr(function, x) for x in ("__code__", "__defaults__", "__kwdefaults__")
            }
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._record(cell, name)
                self._copies.setdefault(id(cell), objects.cell_value(cell))
            self._functions[id(code)].append((record, parts))
            if id(code) in self._codes:
                self._open_function(record, parts)

    def _open_function(self, record: Record, parts: dict[str, Any]) -> None:
        """What a function holds matters once its code runs."""
        for part, value in parts.items():
            if value is not None:
                self._read(record, part, Location(attrgetter(part), value, record.name), ())
        cells = record.value.__closure__ or ()
        for name, cell in zip(parts["__code__"].co_freevars, cells, strict=True):
            record.places[id(cell)] = Location(None, cell, name)
            place = Location(objects.cell_value, self._copies[id(cell)], name)
            self._offer(("cell", name), self._records[id(cell)], "value", place, whole=False)

    def _instance(self, record: Record, path: Path) -> None:
        x = record.value
        kind: type = type(x)
        is_native = objects.native_base(kind) is kind
        if (is_native and kind not in objects.PLAIN) or kind is np.memmap:
            return
        # What NumPy's own code and a comparison of namespaces read is not seen.
        whole = is_constant(kind.__module__) or (kind is types.SimpleNamespace and not path)
        if kind.__dictoffset__ or is_native or issubclass(kind, objects.PLAIN[1:]):
            self._attributes(record, whole)
        if type in record.places or is_native:
            return
        self._read(record, type, Location(type, kind, record.name), ())
        if hasattr(kind, "__array_interface__") and not issubclass(kind, objects.ARRAYS):
            record.doubt = f"the memory of {record.name}"
        for name, slot in _slots(kind):
            read = partial(objects.slot_value, slot)
            place = Location(read, read(x), f"{record.name}.{name}")
            self._offer(("attribute", name), record, slot, place, whole)

    def _attributes(self, record: Record, whole: bool) -> None:
        if vars not in record.places:
            record.places[vars] = Location(vars, vars(record.value), record.name)
        self._open(self._record(record.places[vars].value, record.name), whole=whole)

    def _native(self, record: Record, base: type, path: Path) -> None:
        x = record.value
        if base in objects.PLAIN:
            return
        if issubclass(base, objects.ARRAYS):
            self._array(record, path)
        elif issubclass(base, objects.GENERATORS):
            _keep(record, objects.generator_state)
        elif issubclass(base, objects.CONTAINERS) and self._part_of_container(record, path):
            pass
        elif listed := objects.contents_of(base):
            self._contents(record, listed)
        elif not objects.is_stateless(x):
            record.doubt = f"{record.name}, a {type(x).__name__}"
            if hasattr(base, "__next__"):
                _keep(record, objects.position)
                self._contents(record, objects.referents)

    def _contents(self, record: Record, listed: Callable[[Any], tuple[Any, ...]]) -> None:
        if record.list_contents is None:
            held = listed(self._copies.get(id(record.value), record.value))
            record.list_contents, record.contents = listed, held
            name = f"an item of {record.name}"
            self._queue += [(x, (), name) for x in held if type(x) not in _ATOMS]

    def _part_of_container(self, record: Record, path: Path) -> bool:
        """Follow a path that reads one item of a container or none, if this is one."""
        x, step = record.value, path[0] if path else None
        if type(x) not in _BUILT_IN:
            return False
        held = self._copy(x)
        if isinstance(step, Write) or step in _ADDING:
            if path == (Write.item, Write.update):
                items = held.values() if isinstance(held, dict) else held
                self._queue += [(item, UPDATE, record.name) for item in items]
            return True
        if not isinstance(step, Item) or type(step.key) not in (int, str):
            return False
        read = methodcaller("get", step.key, ABSENT) if isinstance(x, dict) else _item(step.key)
        if (value := read(held)) is ABSENT:
            return path[1:] == UPDATE
        self._read(record, step, Location(read, value, f"{record.name}[{step.key!r}]"), path[1:])
        return True

    def _array(self, record: Record, path: Path) -> None:
        x, step = record.value, path[0] if path else None
        if any(isinstance(step, Write) for step in path):
            self._roots[id(x)] = x  # It may be read through any other view.
        if "all" in record.tests:
            return
        is_like = record.tests.setdefault("layout", objects.layout_test(x))
        if step in LAYOUT:
            return
        if np.asarray(x).dtype.hasobject:
            self._contents(record, lambda now: tuple(np.asarray(now).flat))
            return
        if isinstance(step, Item) and type(x) is np.ndarray and not x.dtype.names:
            with suppress(IndexError, TypeError):
                if self._is_allowed(record, part := (take := itemgetter(step.key))(x)):
                    is_same = objects.bits_test(np.asarray(part))
                    test = partial(_part_is_same, is_like, take, is_same)
                    record.tests.setdefault(step, test)
                return
        if self._is_allowed(record, x):
            del record.tests["layout"]
            record.tests["all"] = objects.bits_test(x)

    def _is_allowed(self, record: Record, array: Any) -> bool:
        if objects.compact(array).nbytes > self._allowance:
            record.doubt = f"{record.name}, a large array"
        return not record.doubt


def _is_ordinary(key: Key) -> bool:
    """Whether it is an attribute with no special meaning to Python."""
    space, name = key
    return space == "attribute" and not name.startswith("_abc_") and not name.endswith("__")


def _is_users(kind: type) -> bool:
    module = kind.__module__
    # `dataclasses.make_dataclass` and `abc` put their own names on the classes that they make.
    is_named = getattr(sys.modules.get(module), kind.__name__, None) is kind
    is_native = objects.native_base(kind) is kind
    return not (is_native or is_constant(module) or (is_standard(module) and is_named))


def _is_bound(builtin: types.BuiltinFunctionType) -> bool:
    return not isinstance(builtin.__self__, types.ModuleType | types.NoneType | type)


def _slots(kind: type) -> Iterable[tuple[str, types.MemberDescriptorType]]:
    spaces = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    items = (item for space in spaces for item in space.items())
    return [(name, x) for name, x in items if type(x) is types.MemberDescriptorType]


def _imported(name: str, package: str) -> set[str]:
    """The modules that an import statement in a package may give, whatever its level."""
    parts = package.split(".") if package else []
    relative = (".".join(filter(None, [*parts[: at + 1], name])) for at in range(len(parts)))
    return {name, package_of(name), *relative}


def _keep(record: Record, state_of: Callable[[Any], Any]) -> None:
    state = state_of(record.value)
    record.tests.setdefault("state", lambda now: state_of(now) == state)


def _item(key: Any) -> Callable[[Any], Any]:
    def read(sequence: Any) -> Any:
        try:
            return sequence[key]
        except (IndexError, TypeError):
            return ABSENT

    return read


def _part_is_same(is_like: Any, take: Any, is_same: Any, array: Any) -> bool:
    return bool(is_like(array) and is_same(np.asarray(take(array))))


def _has_names(names: frozenset[str], namespace: Any) -> bool:
    return bool(namespace.keys() == names)


def _lacks_names(names: frozenset[str], namespace: Any) -> bool:
    return bool(namespace.keys().isdisjoint(names))

"""The options of a compile, checked before any work is done."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, field, fields
from typing import Any, TypeAlias

from saturant.driver.objectives import Cost as Cost
from saturant.driver.objectives import as_data, parse_bytes, parse_cost
from saturant.graph.budget import Budget
from saturant.graph.errors import OptionError, suggest
from saturant.graph.objective import Objective
from saturant.graph.records import dataclass
from saturant.graph.schedule import DEBUG_MODES, PLANNERS, Policy
from saturant.graph.target import CUDA, EXTENDED_TARGETS, GPU_TARGETS, TARGETS
from saturant.runtime.seeds import checked_seed

StrPath: TypeAlias = str | os.PathLike[str]
ShapeHint: TypeAlias = int | tuple[int, int, int]

REFERENCE = "reference"
#: The precisions that rules alone bring about. Any other names an encoding of weights.
RULED_PRECISIONS = ("f32", "bf16", "int8")
CHOICES: Mapping[str, Sequence[str]] = {
    "target": ("cpu", *TARGETS, CUDA, *GPU_TARGETS, REFERENCE),
    "extractor": ("auto", "greedy", "ilp"),
    "tiling": ("auto", "weights", "full"),
    "materialize": ("late", "early"),
    "planner": PLANNERS,
    "kv_cache": ("auto", "f16"),
    "math": ("exact", "rounding", "fast"),
    "precision": (*RULED_PRECISIONS, "int4"),
}
MAX_THREADS = 512
MAX_SIZE = 2**62
#: The options that are plain data as they stand.
_PLAIN = (
    *("extractor", "math", "precision", "threads", "without", "force"),
    *("tiling", "materialize", "planner", "max_memory", "debug", "check_rules"),
)


@dataclass(frozen=True)
class Options:
    """`compile`'s keyword arguments, with its defaults. Lists and hints are held as copies."""

    shapes: Mapping[str, ShapeHint] | None = None
    target: str = "cpu"
    cost: Cost = "roofline"
    extractor: str = "auto"
    rules: StrPath | Iterable[StrPath] = ()
    without: str | Iterable[str] = ()
    force: str | Iterable[str] = ()
    check_rules: bool = True
    math: str = "rounding"
    precision: str = "f32"
    kv_cache: str = "auto"
    threads: int | None = None
    cache: bool = True
    budget: Budget = Budget()
    tiling: str = "auto"
    materialize: str = "late"
    max_memory: int | str | None = None
    planner: str = "offsets"
    debug: str | Iterable[str] = ()
    ops: Mapping[str, Callable[..., Any]] | None = None
    dynamic_shapes: Any = None
    seed: int | None = None

    pinned: Mapping[str, int] = field(init=False)
    """The dimensions that `shapes` fixes."""
    typical: Mapping[str, int] = field(init=False)
    """The typical size of each dimension that `shapes` leaves symbolic."""
    rule_paths: tuple[StrPath, ...] = field(init=False)
    left_out: tuple[str, ...] = field(init=False)
    forced: tuple[str, ...] = field(init=False)
    objective: Objective = field(init=False)
    memory_limit: int | None = field(init=False)
    policy: Policy = field(init=False)

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if name == "precision" and isinstance(self.precision, str):
                continue  # Only the rule files can tell.
            if name != "target" or self.target not in tuple(EXTENDED_TARGETS):
                _choose(name, getattr(self, name), choices)
        if self.threads is not None and not _is_count(self.threads, 1, MAX_THREADS):
            raise OptionError(
                f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}"
            )
        if not isinstance(self.budget, Budget | None):
            raise OptionError(f"budget must be a saturant.Budget, not {self.budget!r}")
        if not isinstance(self.check_rules, bool):
            raise OptionError(f"check_rules must be True or False, not {self.check_rules!r}")
        _check_ops(self.ops)
        pinned, typical = _split_shapes(self.shapes)
        modes = _items("debug", self.debug, (str,), "names of debug modes")
        for mode in modes:
            _choose("debug mode", mode, DEBUG_MODES)
        debug = tuple(sorted(set(modes)))
        objective = parse_cost(self.cost)
        rules = _items("rules", self.rules, (str, os.PathLike), "paths")
        without = _items("without", self.without, (str,), "names of rules or families")
        force = _items("force", self.force, (str,), "names of rules or families")
        derived = {
            # What was given is held as it was read, so that `replace` reads no file again.
            "cost": objective,
            "rules": rules,
            "seed": checked_seed(self.seed),
            "without": without,
            "force": force,
            "forced": force,
            "debug": debug,
            "budget": self.budget or Budget(),
            "policy": Policy(self.planner, debug),
            "pinned": pinned,
            "typical": typical,
            "objective": objective,
            "memory_limit": parse_bytes(self.max_memory),
            "rule_paths": rules,
            "left_out": without,
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def as_data(self) -> dict[str, Any]:
        """What a saved program keeps. It names no rule file, and its cost has no function."""
        budget = {"budget": asdict(self.budget)} if self.budget != Budget() else {}
        seed = {} if self.seed is None else {"seed": self.seed}
        plain = {x: getattr(self, x) for x in _PLAIN}
        return plain | budget | seed | {"cost": as_data(self.objective)}


KEYWORDS = [option.name for option in fields(Options) if option.init]


def options_from(caller: str, keywords: Mapping[str, Any]) -> Options:
    """The options that a function other than `compile` was given by keyword."""
    for name in keywords:
        if name not in KEYWORDS:
            listed, hint = ", ".join(KEYWORDS), suggest(name, KEYWORDS)
            raise OptionError(f"{caller} has no option {name!r}; it has {listed}{hint}")
    return Options(**keywords)


def _choose(option: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(choices)
        hint = suggest(value, choices) if isinstance(value, str) else ""
        raise OptionError(f"there is no {option} {value!r}; the choices are {listed}{hint}")


def _check_ops(ops: Any) -> None:
    if not isinstance(ops, Mapping | None):
        raise OptionError(f"ops must map the names of operators to functions, not be {ops!r}")
    for name, function in (ops or {}).items():
        if not isinstance(name, str) or name.count("::") != 1:
            raise OptionError(f"a key of ops is written 'namespace::name', not {name!r}")
        if not callable(function):
            raise OptionError(f"ops[{name!r}] must be a function, not {function!r}")


def _is_count(value: object, low: int = 0, high: int = MAX_SIZE) -> bool:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        return False
    return low <= int(value) <= high


def _items(option: str, value: Any, kinds: tuple[type, ...], wanted: str) -> tuple[Any, ...]:
    """The items of a list, where a lone item is a list of one."""
    lone = isinstance(value, kinds) or not isinstance(value, Iterable)
    items = () if value is None else (value,) if lone else tuple(value)
    if not all(isinstance(item, kinds) for item in items):
        raise OptionError(f"{option} takes {wanted}, not {value!r}")
    return items


def _split_shapes(shapes: Any) -> tuple[dict[str, int], dict[str, int]]:
    """The pinned sizes and the typical ones."""
    pinned: dict[str, int] = {}
    typical: dict[str, int] = {}
    if not isinstance(shapes, Mapping | None):
        raise OptionError(f"shapes must map names of dimensions to sizes, not {shapes!r}")
    for name, hint in (shapes or {}).items():
        if not isinstance(name, str):
            raise OptionError(f"the keys of shapes are names of dimensions, not {name!r}")
        if _is_count(hint):
            pinned[name] = int(hint)
        elif _is_range(hint):
            typical[name] = int(hint[1])
        else:
            raise OptionError(
                f"the shape of {name!r} must be a size, zero or more, or (low, typical, high) "
                f"in ascending order, not {hint!r}"
            )
    return pinned, typical


def _is_range(hint: object) -> bool:
    if not isinstance(hint, tuple | list) or len(hint) != 3:
        return False
    return all(map(_is_count, hint)) and list(hint) == sorted(hint)

"""Device profiles as JSON files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from saturant.graph.errors import OptionError
from saturant.graph.objective import DeviceProfile, Level
from saturant.system.json_files import read_json

FORMAT = 1
SHIPPED = ("a100", "h100", "graviton3")

_RATES = ("product_flops", "map_flops", "scattered_per_second", "memory_bytes_per_second")
_LARGEST = 1e30


def load_profile(name: str | os.PathLike[str]) -> DeviceProfile:
    """A shipped profile, or the one in a file."""
    shipped = Path(__file__).with_name("profiles") / f"{name}.json"
    path = shipped if name in SHIPPED else Path(name)
    document = read_json(path, OptionError)
    try:
        return _profile(document)
    except OptionError as error:
        raise OptionError(f"{str(path)!r} is not a device profile: {error}") from None


def profile_document(profile: DeviceProfile) -> dict[str, Any]:
    """What `load_profile` reads."""
    return {"format": FORMAT, **asdict(profile)}


def _profile(document: Any) -> DeviceProfile:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise OptionError(f"it must be an object whose 'format' is {FORMAT}")
    caches, sources = document.get("caches"), document.get("sources", [])
    if not isinstance(caches, list) or not all(isinstance(level, dict) for level in caches):
        raise OptionError("'caches' must be a list of objects")
    if not isinstance(sources, list):
        raise OptionError("'sources' must be a list")
    levels = (Level(_number(x, "bytes"), _number(x, "bytes_per_second")) for x in caches)
    return DeviceProfile(
        name=str(document.get("name", "")),
        cores=int(_number(document, "cores")),
        caches=tuple(sorted(levels, key=lambda level: level.bytes)),
        launch_seconds=_number(document, "launch_seconds", least=0),
        sources=tuple(map(str, sources)),
        **{name: _number(document, name) for name in _RATES},
    )


def _number(fields: Mapping[str, Any], name: str, least: int = 1) -> float:
    if name not in fields:
        raise OptionError(f"it has no {name!r}")
    value = fields[name]
    if type(value) not in (int, float) or not least <= value <= _LARGEST:
        raise OptionError(f"{name!r} must be a number from {least} to {_LARGEST:g}, not {value!r}")
    return float(value)

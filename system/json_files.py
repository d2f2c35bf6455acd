"""Reads and writes the JSON files that users name, such as plans and profiles."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from saturant.graph.errors import Error
from saturant.system.writing import write_file


def read_json(path: Path, error: type[Error]) -> Any:
    """A file's value. Any fault is raised as `error`."""
    try:
        if path.is_char_device():
            raise error(f"cannot read {str(path)!r}: it is a device")
        return json.loads(path.read_bytes())
    except OSError as fault:
        raise error(f"cannot read {str(path)!r}: {fault.strerror or fault}") from None
    except UnicodeDecodeError as fault:
        raise error(f"cannot read {str(path)!r}: {fault}; save it as UTF-8") from None
    except (ValueError, RecursionError) as fault:
        raise error(f"{str(path)!r} is not JSON: {fault}") from None


def is_json(path: object) -> bool:
    """Whether a path is that of a JSON object, by its ending or else by the file's first bytes."""
    if not isinstance(path, str | os.PathLike):
        return False
    if os.fsdecode(path).lower().endswith(".json"):
        return True
    return first_bytes(path, 64).decode("ascii", "ignore").lstrip(" \t\r\n\0").startswith("{")


def first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    """How a regular file starts. Anything else, such as a pipe, is left unread."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(count)
    return b""


def write_json(path: str | os.PathLike[str], value: Any, indent: int | None = None) -> None:
    write_file(path, (json.dumps(value, indent=indent, allow_nan=False) + "\n").encode())

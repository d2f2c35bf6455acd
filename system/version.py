"""What identifies this compiler: its source, its built-in rules and the libraries beneath it."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import saturant.graph

__version__ = "0.1.0"

_SUFFIXES = (".py", ".pyc", ".egg", ".toml")
_LIBRARIES = ("egglog", "highspy", "llvmlite", "numpy", "onnx")

_imported_at = time.time()


@cache
def fingerprint() -> str:
    """A digest that any edit or upgrade changes."""
    digest = hashlib.sha256(repr((__version__, *_library_versions())).encode())
    for name, path in _source_files():
        with open(path, "rb", buffering=0) as file:
            data = file.read()
        digest.update(repr((name, len(data))).encode())
        digest.update(data)
    return digest.hexdigest()


def stamp(parts: Iterable[str]) -> bytes:
    """A digest of the paths, sizes and times of the source in some folders, such as `graph`."""
    paths = [path for part in parts for path in _files_in(os.path.join(_top(), part))]
    states = [(path, x.st_size, x.st_mtime_ns) for path in paths for x in [os.stat(path)]]
    return hashlib.sha256(repr(states).encode()).digest()


def source_paths() -> list[str]:
    """The compiler's own source and rules."""
    return [path for _, path in _source_files()]


def was_edited() -> bool:
    """Whether the source changed under this process, whose code may then be of two versions."""
    try:
        times = [os.stat(path).st_mtime for path in source_paths()]
    except OSError:
        return True
    now = time.time()
    return any(_imported_at < changed <= now for changed in times)


def _source_files() -> Iterator[tuple[str, str]]:
    """Each file's name within the package, and its path.

    In a checkout the subpackages lie beside `api/` and not in it, among folders of other things.
    """
    package, top = sys.modules["saturant"].__path__[0], _top()
    beside = sorted(filter(str.isidentifier, os.listdir(top))) if top != package else []
    names = [name for name in beside if importlib.util.find_spec(f"saturant.{name}")]
    for prefix, root in (("", package), *((f"/{x}", os.path.join(top, x)) for x in names)):
        yield from ((prefix + path[len(root) :], path) for path in _files_in(root))


def _top() -> str:
    """The folder that holds the subpackages."""
    return os.path.dirname(saturant.graph.__path__[0])


def _files_in(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(files):
            if name.endswith(_SUFFIXES) and not name.startswith("."):
                yield f"{folder}/{name}"


def _library_versions() -> Iterator[list[str]]:
    """The names of their `.dist-info` folders, which cost neither an import nor a parse."""
    listed = cache(os.listdir)
    for library in _LIBRARIES:
        spec = importlib.util.find_spec(library)
        beside = listed(Path(spec.origin).parents[1]) if spec and spec.origin else []
        yield sorted(name for name in beside if name.startswith(f"{library}-"))

"""Reads and writes `.npy` files, and `.npz` files with any names as keys. Nothing is unpickled."""

from __future__ import annotations

import io
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, OptionError
from saturant.system.writing import writing

_SUFFIX = ".npy"
_MAGIC = np.lib.format.MAGIC_PREFIX
#: What zipfile and NumPy raise for damaged, encrypted, oversized or pickled content.
_UNREADABLE = (
    EOFError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def _reason(error: Exception) -> str:
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)


def read_arrays(path: Path) -> dict[str, Array] | Array:
    """The arrays of an archive by name, or the one array of an `.npy` file."""
    try:
        with path.open("rb") as opened:
            # A zip file is read from its end, which a pipe does not allow.
            file = opened if opened.seekable() else io.BytesIO(opened.read())
            is_array = file.read(len(_MAGIC)) == _MAGIC
            file.seek(0)
            return _read_array(file, repr(str(path))) if is_array else _read_archive(file, path)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {_reason(error)}") from None


def _read_array(stream: IO[bytes], place: str) -> Array:
    try:
        array: Array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):
            raise ValueError("more data follows it")
    except _UNREADABLE as error:
        raise InputError(f"{place} is not a plain array: {_reason(error)}") from None
    return array


def _read_archive(file: IO[bytes], path: Path) -> dict[str, Array]:
    try:
        archive = zipfile.ZipFile(file)
    except _UNREADABLE:
        advice = "write one with numpy.savez(path, name=array)"
        raise InputError(f"{str(path)!r} is not a whole .npz file or .npy file; {advice}") from None
    arrays: dict[str, Array] = {}
    with archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(_SUFFIX)
            if name in arrays:
                raise InputError(f"{str(path)!r} holds {name!r} twice")
            place = f"{name!r} in {str(path)!r}"
            try:
                with archive.open(member) as stream:
                    arrays[name] = _read_array(stream, place)
            except _UNREADABLE as error:
                raise InputError(f"{place} is not a plain array: {_reason(error)}") from None
    return arrays


def _check_names(path: Path, names: Collection[str]) -> None:
    """Refuse a file that cannot hold arrays with these names."""
    if path.suffix.lower() == _SUFFIX and len(names) != 1:
        listed = ", ".join(map(repr, names))
        raise OptionError(f"an .npy file holds one output, not {listed}; name an .npz file")
    for name in names:
        if "\0" in name:
            raise OptionError(f"the name {name!r} cannot be a key of an .npz file")


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write an archive at exactly `path`, or if that ends in `.npy` the one array."""
    _check_names(path, arrays)
    if path.suffix.lower() == _SUFFIX:
        with writing(path) as file:
            np.lib.format.write_array(file, next(iter(arrays.values())), allow_pickle=False)
        return
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name + _SUFFIX, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)

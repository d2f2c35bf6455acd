"""The one way that a file which a user names is written."""

from __future__ import annotations

import errno
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from saturant.graph.errors import OptionError

StrPath: TypeAlias = str | os.PathLike[str]

_ACL = "system.posix_acl_access"
_MAX_LINKS = 40


def write_file(path: StrPath, *pieces: bytes | memoryview) -> None:
    with writing(path) as file:
        file.writelines(pieces)


@contextmanager
def writing(path: StrPath) -> Iterator[BinaryIO]:
    """A file appears whole or not at all. A pipe, a device or a descriptor is written in place."""
    _require_path(path)
    try:
        if is_stream(path):
            yield (whole := io.BytesIO())
            number = _descriptor(path)
            with open(path if number is None else os.dup(number), "wb") as stream:
                stream.write(whole.getbuffer())
        else:
            with _replacing(Path(os.path.realpath(path))) as file:
                yield file
    except (OSError, ValueError) as fault:
        reason = getattr(fault, "strerror", None) or fault
        raise OptionError(f"cannot write {os.fspath(path)!r}: {reason}") from None


def is_stream(path: StrPath) -> bool:
    """Whether a path is written in place, as `/dev/stdout` is even where that leads to a file."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def require_unread(path: StrPath, reads: Iterable[StrPath]) -> None:
    """Refuse to write over one of these files, an imported module or a built-in rule."""
    _require_path(path)
    if not os.path.isfile(path):
        return
    from saturant.system.version import source_paths

    modules = (getattr(x, "__dict__", {}).get("__file__") for x in [*sys.modules.values()])
    found = os.stat(path)
    for read in (*reads, *filter(None, modules), *source_paths()):
        with suppress(OSError, TypeError, ValueError):
            if os.path.samestat(found, os.stat(read)):
                raise OptionError(f"the output would overwrite {os.fspath(read)!r}, which was read")


def _require_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"a path is needed, not {path!r}")


def _descriptor(path: StrPath) -> int | None:
    """The descriptor of this process that a path names, by way of any links."""
    link, descriptors = Path(path), os.path.realpath("/dev/fd")
    for _ in range(_MAX_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == descriptors:
            return int(link.name)
        if not os.path.islink(link):
            break
        link = link.parent / os.readlink(link)
    return None


@contextmanager
def _replacing(final: Path) -> Iterator[BinaryIO]:
    """A draft beside the file. One that is to replace a file is private until it is whole."""
    try:
        old = final.stat()
    except FileNotFoundError:
        old = None
    if old and not os.access(final, os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, "it is read-only")
    draft = final.with_name(f".saturant-{os.urandom(8).hex()}.part")
    mode = old.st_mode & 0o600 if old else 0o666
    try:
        with open(draft, "xb", opener=lambda at, flags: os.open(at, flags, mode)) as file:
            yield file
            file.flush()
            if old:
                _inherit(file.fileno(), final, old)
            os.fsync(file.fileno())
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def _inherit(draft: int, final: Path, old: os.stat_result) -> None:
    """Give a draft the owner, group, ACL and mode of a file, and nobody any access beyond those."""
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(draft, owner, group)
    mode = old.st_mode & 0o777
    if os.fstat(draft).st_gid != old.st_gid or not _copy_attributes(final, draft):
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # Some file systems have no modes.
        os.fchmod(draft, mode)


def _copy_attributes(final: Path, draft: int) -> bool:
    """Whether the draft then has the file's ACL, and not one that their folder hands down."""
    if not hasattr(os, "listxattr"):
        return True
    names = []
    with suppress(OSError):
        names = os.listxattr(final)
        os.removexattr(draft, _ACL)
    for name in names:
        try:
            if name.startswith(("user.", "system.", "security.selinux")):
                os.setxattr(draft, name, os.getxattr(final, name))
        except OSError:
            if name == _ACL:
                return False
    return True

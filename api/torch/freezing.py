"""Tells what a parameter holds, in a time that does not depend on its size.

Its storage is marked copy-on-write. PyTorch takes the mark off before it writes by any operator, or
hands out the address, as to NumPy. The storage has no second owner, so nothing is copied or moved.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping
from typing import Any

import psutil
import torch

from saturant.system.forks import new_lock

#: A marked storage keeps its digest under this name, so that one graph's new mark cannot fool
#: another graph. None stands for memory that PyTorch does not own, and cannot mark.
_DIGEST = "_saturant_digest"
_LOCK = new_lock()


def _is_shared(x: Any) -> bool:
    """Whether anything else holds the memory. It may be a NumPy view, whose writes go unmarked."""
    holders = torch._C._storage_Use_Count(x.untyped_storage()._cdata)
    # One holder is the storage's Python object. DLPack holds a tensor that needs no gradient.
    return bool(holders > 2 or (not x.requires_grad and x._use_count() > 1))


def _private_files() -> list[range]:
    """The addresses at which this process has its own copy of a file."""
    maps = getattr(psutil.Process(), "memory_maps", lambda grouped: ())(grouped=False)
    spans = (x.addr.split("-") for x in maps if x.perms.endswith("p") and x.path.startswith("/"))
    return [range(int(start, 16), int(stop, 16)) for start, stop in spans]


def _mark(x: Any, files: list[range]) -> bytes | None:
    """Mark a tensor's storage if it can be, and give the digest of what it holds.

    `files` is filled when it is first needed.
    """
    storage = x.untyped_storage()
    setattr(storage, _DIGEST, b"")
    try:
        torch._lazy_clone(x.detach())
    except RuntimeError:
        setattr(storage, _DIGEST, None)
        files += () if files else _private_files()
        if not any(x.data_ptr() in span for span in files):
            return None
        with torch.inference_mode(x.is_inference()):
            x.data = x.detach().clone()  # A checkpoint is often mapped, and no one else's.
        return _mark(x, [range(0)])
    copy = torch.empty(0, dtype=torch.uint8).set_(storage).clone()
    digest = hashlib.sha256(copy.numpy().data).digest()
    setattr(storage, _DIGEST, digest)
    return digest


def contents(parameters: Mapping[int, Any], *, renew: bool) -> dict[int, Hashable]:
    """For each parameter whose changes can be seen, a value that changes with its elements.

    Without `renew`, one that may have changed is left out, and not read.
    """
    found, files = dict[int, Hashable](), list[range]()
    with _LOCK:
        for at, x in parameters.items():
            digest = getattr(x.untyped_storage(), _DIGEST, b"")
            if digest is not None and not (digest and torch._C._is_cow_tensor(x)):
                digest = _mark(x, files) if renew and not _is_shared(x) else None
            if digest:
                found[at] = digest, x.storage_offset()
    return found

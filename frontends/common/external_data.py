"""Where an ONNX model's external data may lie. The cache asks too, without importing `onnx`."""

from __future__ import annotations

import os
from pathlib import Path


def data_path(model: Path, location: str) -> Path | None:
    """The file that a model names, with links followed, unless that leaves the model's place.

    The place is the model's folder. If the model is itself a link, as in the Hugging Face cache,
    a link in that folder may also lead to a file beside the one that the model's leads to.
    """
    if "\0" in location:
        return None
    folder = Path(os.path.realpath(model.parent))
    named = folder / location
    path = Path(os.path.realpath(named))
    if path.is_relative_to(folder):
        return path
    if not (model.is_symlink() and Path(os.path.realpath(named.parent)).is_relative_to(folder)):
        return None
    blobs = Path(os.path.realpath((folder / os.readlink(model)).parent))
    # That cache may keep a large file once for all its repositories, in `blobs/PREFIX`.
    is_shared = blobs.name == "blobs" and path.parent.parent == blobs.parent.parent / "blobs"
    is_beside = path.parent in (blobs, Path(os.path.realpath(model)).parent)
    return path if is_beside or is_shared else None

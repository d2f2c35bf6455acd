"""Reads a `.pt2` file without running its code, even if this process lacks some of its operators.

Only the program and its tensors are read. The sample inputs, which are a pickle, are not.
"""

from __future__ import annotations

import importlib
import io
import json
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.export import ModuleCallEntry, ModuleCallSignature
from torch.export.pt2_archive import PT2ArchiveReader, _package, constants

from saturant.frontends.torch.export import TWINS, quietly
from saturant.frontends.torch.pt2 import nests, schemas, vetting
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import require
from saturant.system.forks import new_lock

#: The name under which `torch.export.save` stores its program.
_MODEL = "model"
#: The types in a schema of the file's kinds of value. Other arguments need none.
_TYPES = {
    "as_tensor": "Tensor",
    "as_tensors": "Tensor[]",
    "as_none": "Tensor?",
    "as_optional_tensor": "Tensor?",
    "as_optional_tensors": "Tensor?[]",
    "as_sym_int": "SymInt",
    "as_sym_ints": "SymInt[]",
    "as_sym_bool": "SymBool",
    "as_sym_float": "float",
    "as_int": "SymInt",
    "as_ints": "SymInt[]",
    "as_bool": "bool",
    "as_float": "float",
}
_POSITIONAL = 1
#: Stand-ins are seen by the whole process, as is PyTorch's own state while it reads a file.
_LOCK = new_lock()


def _operators(record: Any) -> dict[str, list[Mapping[str, Any]]]:
    """The nodes of a serialised program, by the name of their operator under `torch.ops`."""
    found: dict[str, list[Mapping[str, Any]]] = {}
    for key, target, node in vetting.entries(record):
        if key == "target" and (match := re.fullmatch(r"torch\.ops\.(\w+\.\w+\.\w+)", str(target))):
            found.setdefault(match[1], []).append(node)
    return found


def _is_registered(name: str) -> bool:
    namespace, packet, overload = name.split(".")
    return hasattr(getattr(getattr(torch.ops, namespace), packet, None), overload)


def _schema(name: str, nodes: list[Mapping[str, Any]]) -> str:
    """A schema under which all of these calls can be read."""
    namespace, packet, _ = name.split(".")
    if namespace in ("fbgemm", TWINS) and packet in schemas.FBGEMM:
        return packet + schemas.FBGEMM[packet]
    given = sorted((x for node in nodes for x in node["inputs"]), key=_is_keyword)
    kinds = {x["name"]: _TYPES.get(next(iter(x["arg"])), "Any") for x in given}
    results = [_TYPES[next(iter(x))] for x in nodes[0]["outputs"]]
    parameters = ", ".join(f"{kind} {parameter}" for parameter, kind in kinds.items())
    return (
        f"{name.partition('.')[2].removesuffix('.default')}({parameters}) -> ({', '.join(results)})"
    )


def _is_keyword(argument: Mapping[str, Any]) -> bool:
    return bool(argument.get("kind") != _POSITIONAL)


def _stand_in(stack: ExitStack, record: Any) -> set[str]:
    """Define the file's unknown operators for as long as the stack is open, and name them."""
    operators = _operators(record)
    if any(name.startswith("fbgemm.") and not _is_registered(name) for name in operators):
        with suppress(ImportError, OSError):
            importlib.import_module("fbgemm_gpu")
    absent = [name for name in operators if not _is_registered(name)]
    for name in absent:
        library = stack.enter_context(torch.library._scoped_library(name.split(".")[0], "FRAGMENT"))
        library.define(_schema(name, operators[name]))
    return {"::".join(name.split(".")[:2]) for name in absent}


def _unpickled(archive: Any, member: str, name: str) -> Any:
    """PyTorch's restricted reader makes only tensors, and the classes that the user allowed it."""
    try:
        return torch.load(io.BytesIO(archive.read_bytes(member)), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ModelError(f"{name} is not plain tensors, and reading it would run code") from None


def _tensors(archive: Any, folder: str, index: str) -> dict[str, Any]:
    """The weights or the constants. Older files have one pickle of each."""
    if (legacy := f"{folder}{_MODEL}.pt") in archive.get_file_names():
        return dict(_unpickled(archive, legacy, legacy))
    payloads = _package._load_payload_config(archive, index.format(_MODEL))
    flats, found = _package._build_file_map(archive, payloads, folder), dict[str, Any]()
    for name, payload in payloads.config.items():
        meta = payload.tensor_meta
        require(meta is not None, f"the constant {name!r} is not a tensor")
        if payload.use_pickle:
            found[name] = _unpickled(archive, folder + payload.path_name, repr(name))
            continue
        shape, strides = map(serialize.deserialize_size, (meta.sizes, meta.strides))
        offset = serialize.deserialize_storage_offset(meta.storage_offset)
        x = flats[payload.path_name].as_strided(shape, strides, offset)
        found[name] = torch.nn.Parameter(x, meta.requires_grad) if payload.is_param else x
    return found


def _entry(module: Mapping[str, Any]) -> Any:
    """How the whole program is called."""
    signature, records = (
        module["module_call_graph"][0]["signature"],
        module.get("treespec_namedtuple_fields", {}),
    )
    arguments, results = (nests.read(signature[x], records) for x in ("in_spec", "out_spec"))
    names = list(signature.get("forward_arg_names") or ())
    for name in (*names, *arguments.child(1).context):
        vetting.require_name(name)
    return ModuleCallEntry("", ModuleCallSignature([], [], arguments, results, names or None))


def _read(stack: ExitStack, path: Path) -> tuple[Any, set[str]]:
    archive = PT2ArchiveReader(stack.enter_context(path.open("rb")))
    version = archive.read_string(constants.ARCHIVE_VERSION_PATH)
    require(version == constants.ARCHIVE_VERSION_VALUE, f"it has the version {version!r}")
    member = constants.MODELS_FILENAME_FORMAT.format(_MODEL)
    require(member in archive.get_file_names(), "it holds no exported program")
    record = json.loads(archive.read_string(member))
    vetting.vet_text(record)
    absent = _stand_in(stack, record)
    vetting.vet_operators(record)
    entry = _entry(record["graph_module"])
    record["graph_module"]["module_call_graph"] = []
    weights = _tensors(archive, constants.WEIGHTS_DIR, constants.WEIGHTS_CONFIG_FILENAME_FORMAT)
    others = _tensors(archive, constants.CONSTANTS_DIR, constants.CONSTANTS_CONFIG_FILENAME_FORMAT)
    for name in (*weights, *others):
        vetting.require_path(name)
    # Without sample inputs PyTorch makes no function of the guards, whose text is only parsed.
    serialised = serialize._dict_to_dataclass(schema.ExportedProgram, record)
    with quietly():
        program = serialize.ExportedProgramDeserializer().deserialize(serialised, weights, others)
    program.module_call_graph.append(entry)
    return program, absent


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, set[str]]]:
    """A file's `ExportedProgram`, and the operators that have stand-ins until the block ends."""
    with _LOCK, ExitStack() as stack:
        try:
            found = _read(stack, path)
        except OSError as error:
            raise ModelError(f"cannot read {str(path)!r}: {error.strerror or error}") from None
        except ModelError as error:
            raise ModelError(f"cannot read {str(path)!r}: {str(error)[:400]}") from None
        except Exception as error:  # A damaged file fails anywhere in PyTorch's reader.
            reason = " ".join(str(error.__cause__ or error).split())[:400]
            raise ModelError(
                f"{str(path)!r} is not a program that torch.export.save wrote and that this "
                f"PyTorch can read: {reason}"
            ) from error
        yield found

"""Reads the structure of a file's arguments and results, and imports nothing to do so.

A class that this process has not registered gets a stand-in: a named tuple if the file has the
names of its fields, and otherwise a tuple.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections import namedtuple
from collections.abc import Mapping
from contextlib import suppress
from enum import EnumType
from functools import reduce
from typing import Any

from torch.utils import _pytree as pytree

from saturant.frontends.torch.pt2.vetting import entries

_LEAF: Mapping[str, Any] = {"type": None, "context": None, "children_spec": []}


def _loaded(module: str, path: str) -> Any:
    """What an imported module has under a name, if anything."""
    start = sys.modules.get(module)
    return reduce(lambda x, name: inspect.getattr_static(x, name, None), path.split("."), start)


def _is_known(node: Mapping[str, Any], context: Any) -> bool:
    """Whether PyTorch can read a container's description with what is imported already."""
    if node["type"] not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return False
    if node["type"] == "collections.namedtuple":
        return node["context"] in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE
    if node["type"] == "collections.defaultdict":
        module, name = context["default_factory_module"], context["default_factory_name"]
        return module == "builtins" and name in ("dict", "float", "int", "list", "set", "str")
    enums = (
        holder["fqn"].partition(":") for key, _, holder in entries(context) if key == "__enum__"
    )
    return all(isinstance(_loaded(module, path), EnumType) for module, _, path in enums)


def _fields(node: Mapping[str, Any], context: Any, records: Mapping[str, Any]) -> Any:
    """Where the names would be for a named tuple, a dataclass or a class that is like a dict."""
    if node["type"] == "collections.namedtuple":
        return records.get(node["context"], {}).get("field_names")
    match context:
        case [[*names], [*_]] | {"dict_context": [*names]} | [*names]:
            return names
    return None


def _spec(node: Mapping[str, Any], records: Mapping[str, Any]) -> Any:
    if node == _LEAF:
        return pytree.tree_structure(0)
    children, context = [_spec(x, records) for x in node["children_spec"]], node["context"]
    with suppress(TypeError, ValueError):
        context = json.loads(context)
    if _is_known(node, context):
        shell = {**node, "children_spec": [_LEAF] * len(children)}
        spec = pytree.treespec_loads(json.dumps([1, shell]))
        return pytree.TreeSpec(spec.type, spec.context, children)
    fields = _fields(node, context, records)
    if fields is None or len(fields) != len(children):
        return pytree.TreeSpec(tuple, None, children)
    record = namedtuple("Record", map(str, fields), rename=True)  # type: ignore[misc]
    return pytree.TreeSpec(namedtuple, record, children)


def read(text: str, records: Mapping[str, Any]) -> Any:
    """A `TreeSpec`. `records` has the fields of the file's named tuples."""
    _, root = json.loads(text)
    return _spec(root, records)

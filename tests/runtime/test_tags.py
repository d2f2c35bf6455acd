import dataclasses
import enum
import importlib
import pkgutil

import pytest

import saturant as st
from saturant import graph
from saturant.graph.plan import Frame
from saturant.graph.sizes.expr import Atom, Expr
from saturant.runtime.formats import codec, tags
from saturant.runtime.reports import record, report
from tests.api import models

#: Base classes, and rows of tables that values name by a string.
NEVER_SAVED = """Atom Composite ControlFlow Frame Function NarrowProduct PlanRecord Stretch Tensor
WeightFormat"""


def test_each_class_of_values_has_a_tag():
    found = pkgutil.walk_packages(graph.__path__, f"{graph.__name__}.")
    kinds = [
        kind
        for module in (record, report, *(importlib.import_module(x.name) for x in found))
        for name, kind in vars(module).items()
        if isinstance(kind, type) and kind.__module__ == module.__name__
        if dataclasses.is_dataclass(kind) or issubclass(kind, enum.Enum | Atom | Expr)
        if name not in NEVER_SAVED.split() and not name.startswith("_")
    ]
    assert len(kinds) > 100
    assert [kind for kind in kinds if ":" in tags.tag_of(kind)] == []
    assert [tags.class_of(tag) for tag in tags._CLASSES if tags.class_of(tag) not in kinds] == []


def test_a_class_without_a_tag_is_not_saved():
    stranger = dataclasses.make_dataclass("Stranger", [])()
    assert codec.digest(stranger)
    with pytest.raises(TypeError, match="Stranger"):
        codec.document(stranger)


def test_a_frame_is_saved_as_the_string_that_older_files_hold():
    assert codec.document(tuple(Frame)) == codec.document(tuple(frame.name for frame in Frame))


def test_saved_files_name_no_module(tmp_path):
    plan = st.saturate(models.layers()).extract()
    plan.save(tmp_path / "plan.json")
    plan.compile().save(tmp_path / "program")
    for path in tmp_path.glob("p*"):
        assert b'"graph.Node"' in path.read_bytes()
        assert b'"saturant.' not in path.read_bytes()

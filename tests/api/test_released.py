"""Files that released versions wrote. They are never made again, and must keep working."""

import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from saturant.backends.cpu import host
from saturant.driver import saved_plans
from saturant.runtime.formats import codec, container, tags
from tests.api import models

RELEASED = Path(__file__).parent / "released"
X = models.normal(5, 24)


def expected():
    return st.compile(models.layers(), target="reference")(X)


on_x86 = pytest.mark.skipif(host.architecture() != "x86_64", reason="it holds code for x86-64")
each_format = pytest.mark.parametrize("format", range(1, container.FORMAT + 1))


@on_x86
@each_format
def test_programs(format):
    layers = st.load(RELEASED / f"layers-{format}.saturant")
    np.testing.assert_allclose(layers(X), expected(), atol=1e-4)
    np.testing.assert_allclose(layers.bind(h0=X)(), expected(), atol=1e-4)
    recent = st.load(RELEASED / f"recent-{format}.saturant")
    assert recent(st.Jagged.from_rows([[1, 2, 3], [], [4]]))["ids"].tolist() == [[3, 2], [], [4]]


@on_x86
@each_format
def test_a_pickled_program(format):
    program = pickle.loads((RELEASED / f"double-{format}.pickle").read_bytes())
    assert program(np.arange(3, dtype=np.float32)).tolist() == [1, 3, 5]


@pytest.mark.parametrize("name", sorted(path.name for path in RELEASED.glob("classes-*.json")))
def test_each_class_that_a_format_holds_opens_with_its_fields(name):
    for tag, fields in json.loads((RELEASED / name).read_text()).items():
        kind = tags.class_of(tags.migrated(tag))
        assert dataclasses.is_dataclass(kind) == (fields is not None)
        if fields is not None:
            value = codec.decode([[tag, *fields]], {tag: fields})
            assert type(value) is kind and [vars(value)[field] for field in fields] == fields


@pytest.mark.parametrize("format", range(1, saved_plans.FORMAT + 1))
def test_a_plan(format):
    plan = st.load_plan(RELEASED / f"plan-{format}.json")
    assert plan.to_dict()["summary"]["kernels"] == 2
    if host.architecture() == "x86_64":
        np.testing.assert_allclose(plan.compile()(X), expected(), atol=1e-4)


def test_a_profile_of_format_1():
    program = st.compile(models.layers(), cost=RELEASED / "profile-1.json")
    np.testing.assert_allclose(program(X), expected(), atol=1e-4)

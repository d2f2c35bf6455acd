"""A program keeps its options when it is compiled again, as by `bind` or `session`."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from tests.api import models

X = models.normal(2, 3)
#: It is unsound on purpose, so that a result tells whether it ran.
RULE = '(rewrite (Tanh x) x :name "no-tanh" :ruleset fast)'
PROFILE = Path(__file__).parents[1] / "api" / "released" / "profile-1.json"


def energy(node):
    return node.flops + node.bytes_read


def appender():
    return models.parse("""
        g (float[n, 3] x, float[past, 3] before) => (float[all, 3] after) {
            new = Tanh (x)
            after = Concat <axis = 0> (before, new)
        }""")


@pytest.fixture
def rule(tmp_path):
    (tmp_path / "mine.egg").write_text(RULE)
    return tmp_path / "mine.egg"


def test_rules_and_a_profile_outlive_their_files(rule, tmp_path):
    profile = shutil.copy(PROFILE, tmp_path / "profile.json")
    options = {"rules": rule, "math": "fast", "without": iter(["masks"]), "cost": profile}
    program = st.compile(appender(), check_rules=False, **options)
    program.save(tmp_path / "saved")
    rule.write_text("(no rule")
    profile.unlink()
    loaded = st.load(tmp_path / "saved", threads=3)
    for kept in (program, pickle.loads(pickle.dumps(loaded))):
        bound = kept.bind(before=X[:1])
        np.testing.assert_array_equal(bound(X)[1:], X)
        assert bound.plan.cost.model == str(profile)
        assert bound.origin.options["without"] == ("masks",)
    assert bound.plan.threads == 3
    session = loaded.session({"after": "before"})
    session(X)
    np.testing.assert_array_equal(session.state["before"], X)


def test_a_cost_that_is_code_is_pickled_by_name_or_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "energy", energy, raising=False)
    monkeypatch.setattr(energy, "__module__", "numpy")
    program = st.compile(models.pair(), cost=energy)
    program.save(tmp_path / "saved")
    data = pickle.dumps(program)
    for kept in (pickle.loads(data), st.load(tmp_path / "saved", cost=energy)):
        assert kept.bind(left=X).plan.cost.model == "energy"
    monkeypatch.delattr(np, "energy")
    for lacking in (pickle.loads(data), st.load(tmp_path / "saved")):
        np.testing.assert_array_equal(lacking(X, X)[0], X + X)
        with pytest.raises(st.OptionError, match="cost 'energy' is Python code"):
            lacking.bind(left=X)


def test_a_saved_plan_keeps_its_options_for_its_bodies(rule, tmp_path):
    model = models.parse("""
        g (bool c, float[2, 3] x) => (float[2, 3] y) {
            y = If <then_branch = t () => (float[2, 3] a) { a = Tanh (x) },
                    else_branch = e () => (float[2, 3] b) { b = Neg (x) }> (c)
        }""")
    options = {"rules": rule, "math": "fast", "cost": "flops", "target": "cpu:sse2"}
    plan = st.saturate(model, check_rules=False, **options).extract()
    plan.save(tmp_path / "plan.json")
    rule.unlink()
    loaded = st.load_plan(tmp_path / "plan.json")
    assert loaded.to_dict()["regions"] == plan.to_dict()["regions"]
    np.testing.assert_array_equal(loaded.compile()(np.array(True), X), X)

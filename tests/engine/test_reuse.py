"""What one compile leaves for the next, in its process or on disk, changes no result."""

import sys

import numpy as np
import pytest

import saturant as st
from saturant.engine.egraph import workspace
from saturant.engine.language import rulebook, stored
from saturant.system import version

X = np.ones((8, 16), np.float32)


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "location", lambda: tmp_path / "folder" / "checked.rules")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(version, "was_edited", lambda: False)
    return stored.location()


def test_stored_rules_equal_those_of_the_files(location):
    def described(rule):
        atoms = rule.query + rule.actions
        # The engine's own declarations must come back as themselves.
        symbols = [x.symbol.name if x.symbol.span else x.symbol for x in atoms]
        return rule.name, rule.family, symbols, [(x.terms, x.negated, x.span) for x in atoms]

    written, _, formats = stored.remembered(rulebook._read_builtin)
    again, scope, same = stored.remembered(pytest.fail)
    assert list(map(described, again)) == list(map(described, written))
    assert all(scope[x.symbol.name] is x.symbol for r in again for x in r.query if x.symbol.span)
    assert same["q4_0"].format.fields == formats["q4_0"].format.fields


def test_they_are_read_again_after_an_edit_or_damage(location, monkeypatch):
    assert [stored.remembered(lambda n=n: n) for n in (1, 2)] == [1, 1]
    location.write_bytes(location.read_bytes()[:-1])
    assert [stored.remembered(lambda n=n: n) for n in (3, 4)] == [3, 3]
    monkeypatch.setattr(version, "stamp", lambda _: bytes(32))
    assert [stored.remembered(lambda n=n: n) for n in (5, 6)] == [5, 5]


def test_without_bytecode_no_folder_is_made(location, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert [stored.remembered(lambda n=n: n) for n in (1, 2)] == [1, 2]
    location.parent.mkdir()
    assert [stored.remembered(lambda n=n: n) for n in (3, 4)] == [3, 3]


def test_a_stamp_changes_with_any_file(tmp_path, monkeypatch):
    monkeypatch.setattr(version, "_top", lambda: str(tmp_path))
    (folder := tmp_path / "rules" / "algebra").mkdir(parents=True)
    stamps = {version.stamp(["rules"])}
    for name, text in ("a.egg", ""), ("a.egg", ";"), ("b.egg", ""):
        (folder / name).write_text(text)
        stamps.add(version.stamp(["rules"]))
    assert len(stamps) == 4


def test_an_egraph_inherits_no_row_of_the_one_before(monkeypatch):
    def search(function):
        space = st.saturate(function, (X,), threads=1)
        plan = space.extract()
        return plan.launches, plan.summary, [(x.name, x.matches) for x in plan.rules]

    def normalised(x):
        return np.exp(x / 2) / np.exp(x / 2).sum(-1, keepdims=True)

    monkeypatch.setattr(workspace, "_kept", {})
    alone = search(normalised)
    kept = list(workspace._kept.values())
    search(lambda x: np.floor(x / 2) @ x.T)  # It has sensitive tensors.
    assert search(normalised) == alone
    assert len(kept) == 2
    assert set(workspace._kept.values()) == set(kept)

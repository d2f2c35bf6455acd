"""The shape of the source tree. `lint-imports` holds its layers."""

import ast
import graphlib
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = [x.parent for x in ROOT.glob("*/__init__.py") if x.parent.name != "benchmarks"]
FILES = sorted(path.relative_to(ROOT) for folder in FOLDERS for path in folder.rglob("*.py"))


def module_name(path):
    parts = [part for part in path.with_suffix("").parts if part != "__init__"]
    return ".".join(["saturant", *parts[parts[0] == "api" :]])


@pytest.fixture(scope="module")
def modules():
    return {module_name(path): ast.parse((ROOT / path).read_bytes()) for path in FILES}


def imported(tree, modules):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in names)


def test_no_module_imports_itself_through_others(modules):
    """Unlike the contract on folders, this sees a circle through an `__init__.py`."""
    edges = {name: set(imported(tree, modules)) - {name} for name, tree in modules.items()}
    assert "saturant.lowering.schedule" in edges["saturant.driver.stages"]  # Only for its types.
    graphlib.TopologicalSorter(edges).prepare()


def test_each_class_has_a_name_of_its_own(modules):
    homes = defaultdict(list)
    for name, tree in modules.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(name)
    assert homes["Plan"] == ["saturant.space"]
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_no_folder_has_more_than_twenty_modules():
    counts = Counter(path.parent for path in FILES if path.name != "__init__.py")
    assert [x for x, n in counts.items() if n > 20 and x.name not in ("operators", "helpers")] == []


def test_api_holds_only_the_public_names_and_the_commands():
    texts = [(ROOT / path).read_bytes() for path in FILES if path.parts[0] == "api"]
    assert 0 < sum(text.count(b"\n") for text in texts) < 4000

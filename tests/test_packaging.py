"""The folders at the top install as one package."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import saturant as st

ROOT = Path(__file__).parent.parent
TOP = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"api", "benchmarks"}
FOLDERS = {"saturant": "api", **{f"saturant.{name}": name for name in TOP}}
LITTER = shutil.ignore_patterns("__pycache__", ".*")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of the sources, so that no earlier build can supply a file."""
    copy = tmp_path_factory.mktemp("tree")
    for folder in FOLDERS.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=LITTER)
    for name in ("pyproject.toml", "setup.py", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(tree):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    built = subprocess.run(command, cwd=tree, capture_output=True, text=True, timeout=300)
    assert built.returncode == 0, built.stdout + built.stderr
    (path,) = (tree / "dist").glob("*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def test_the_wheel_holds_every_module_and_rule_file_and_nothing_else(tree, wheel):
    expected = {
        f"{package.replace('.', '/')}/{path.relative_to(tree / folder).as_posix()}"
        for package, folder in FOLDERS.items()
        for path in (tree / folder).rglob("*")
        if path.is_file()
    }
    assert any(name.endswith(".egg") for name in expected)
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_has_the_command_and_the_version(wheel):
    entry_points = wheel.read(f"saturant-{st.__version__}.dist-info/entry_points.txt")
    assert b"saturant = saturant.cli:main" in entry_points


FINGERPRINT = "from saturant.system.version import fingerprint; print(fingerprint())"


@pytest.mark.parametrize("mode", ["lenient", "strict"])
def test_a_new_folder_at_the_top_is_installed_and_keys_the_cache(tree, tmp_path, mode):
    checkout = shutil.copytree(tree, tmp_path / "checkout", ignore=shutil.ignore_patterns("build"))
    (checkout / "novel").mkdir()
    (checkout / "novel" / "__init__.py").write_text("")
    build = "from setuptools.build_meta import build_editable as b; "
    build += f"b({str(tmp_path)!r}, {{'editable_mode': {mode!r}}})"
    subprocess.run([sys.executable, "-c", build], cwd=checkout, check=True, capture_output=True)
    shutil.unpack_archive(*tmp_path.glob("*.whl"), tmp_path / "site", "zip")

    def fingerprint():
        script = f"import site; site.addsitedir('site'); import saturant.novel; {FINGERPRINT}"
        return subprocess.check_output([sys.executable, "-IS", "-c", script], cwd=tmp_path)

    before = fingerprint()
    (checkout / "notes.py").write_text("")
    assert fingerprint() == before
    (checkout / "novel" / "__init__.py").write_text("VALUE = 1")
    assert fingerprint() != before

"""The manual shows real output, and what it points to exists."""

import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest
import typer

from saturant.cli.app import app
from tests.docs import walkthrough

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "rules" / "README.md"]
PAGES += sorted(ROOT.glob("docs/*.md"))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


each_page = each(PAGES)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_walkthrough_shows_what_its_code_prints():
    page = walkthrough.PAGE.read_text("utf-8")
    assert page == walkthrough.refreshed(), "run: python -m tests.docs.walkthrough"


def test_the_walkthrough_quotes_a_real_rule():
    (rule,) = re.findall(r"```lisp\n(.*?)```", walkthrough.PAGE.read_text("utf-8"), re.DOTALL)
    assert rule in (ROOT / "rules" / "algebra" / "products.egg").read_text("utf-8")


@each([*PAGES, ROOT / "CHANGELOG.md"])  # It may name what is gone, but not link to it.
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_the_source_paths_exist(page):
    """A path is taken from the root. It has a slash, and ends in one or in a source's suffix."""
    for path in re.findall(r"`(\w+/(?:[\w/]+(?:/|\.py|\.egg|\.toml))?)`", prose(page)):
        assert (ROOT / path).exists(), path


@each_page
def test_the_modules_exist(page):
    text = page.read_text("utf-8")
    for module in re.findall(r"python -m ((?:saturant|tests|benchmarks)[\w.]*)", text):
        assert importlib.util.find_spec(module), module
    for name in re.findall(r"`(saturant\.(?!torch\b)[\w.]+)`", text):
        pkgutil.resolve_name(name)
    for name in set(re.findall(r"\bst((?:\.\w+)+)", text)):
        pkgutil.resolve_name(f"saturant{name}")


@each_page
def test_the_commands_and_their_flags_exist(page):
    commands = typer.main.get_command(app).commands
    text = page.read_text("utf-8")
    shell = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    lines = [*shell.splitlines(), *re.findall(r"`([^`]+)`", prose(page))]
    for name, *words in (line.split()[1:] for line in lines if re.match(r"saturant \w", line)):
        flags = {flag for x in commands[name].params for flag in (*x.opts, *x.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= flags, name


def test_the_table_of_folders_has_each_one():
    rows = re.findall(r"^\| `(\w+)/` \|", walkthrough.PAGE.read_text("utf-8"), re.MULTILINE)
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert set(rows) == packages - {"benchmarks", "tests"}


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(([^)#]*\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(PAGES[1:]) <= {ROOT / path for path in listed}

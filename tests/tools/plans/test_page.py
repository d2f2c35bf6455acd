"""`plan --html`, as data and in a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import saturant as st
from tests.api import models
from tests.api.models import normal
from tests.tools.plans import programs

ODD = "</script><b id=odd>$style & <!--"


def contents(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_the_page_holds_each_kernel_s_sources_rules_code_and_times(saturant):
    saturant("plan", "products.onnx", "--html", "plan.html", "--without", "fuse-prologue")
    page = Path("plan.html").read_text("utf-8")
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    found = contents(page)
    _, first, last = found["kernels"]
    assert {"factor-left-matrix", "fuse-epilogue"} <= set(first["rules"])
    assert "pack-constant" in last["rules"] and "factor-left-matrix" not in last["rules"]
    assert last["sources"] == ["y"] and "contract" in found["code"][last["routine"]]["kernel IR"]
    assert sum(k["predicted"] for k in found["kernels"]) == pytest.approx(found["cost"]["value"])
    assert all(launch["measured"] > 0 for launch in found["launches"])


def test_a_plan_for_another_machine_has_code_and_no_measurements(space):
    other = "cpu:avx2" if space.extract().target == "cpu:neon" else "cpu:neon"
    with pytest.warns(UserWarning, match="no measured times"):
        found = contents(space.extract("memory", target=other).html())
    assert all(k["predicted"] > 0 for k in found["kernels"]) and found["code"][0]["assembly"]
    assert [launch["measured"] for launch in found["launches"]] == [None]
    assert found["title"] == "shared"


def test_a_plan_for_a_gpu_shows_its_cuda(space):
    found = contents(space.extract(target="cuda-emulated").html())
    assert all(f"routine{n}(" in code["CUDA"] for n, code in enumerate(found["code"]))


def test_a_saved_plan_has_a_page_too(space, tmp_path):
    space.extract().save(tmp_path / "plan.json")
    found = contents(st.load_plan(tmp_path / "plan.json").html(run=False))
    assert [kernel["rules"] for kernel in found["kernels"]] == [None] * 3


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page, which must raise no error and fetch nothing but itself."""
    tab, faults = browser.new_page(viewport={"width": 1440, "height": 820}), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda x: x.url.endswith("plan.html") or faults.append(x.url))

    def open_page(text):
        (path := tmp_path / "plan.html").write_text(text, "utf-8")
        tab.goto(path.as_uri())
        return tab

    yield open_page
    tab.close()
    assert not faults


@pytest.mark.slow
def test_the_views_follow_the_selection_and_the_search(show):
    tab = show(st.saturate(programs.products()).extract().html())
    counts = [tab.locator(x).count() for x in (".node", ".buffer", ".point", "tbody tr")]
    assert counts == [3, 2, 3, 3]
    tab.locator(".buffer.contract").click()
    assert tab.inner_text("#details h2").startswith("k1 · contract")
    assert "factor-left-matrix" in tab.inner_text("#rules")
    tab.get_by_role("button", name="assembly").click()
    assert "ret" in tab.inner_text("#code")
    tab.keyboard.type("/pack-constant")
    assert tab.inner_text("#found") == "1 of 3" and tab.inner_text("#sources") == "y"
    assert tab.locator("tbody tr:visible").count() == 1
    tab.keyboard.press("Escape")
    assert tab.locator(".dim").count() == 0


@pytest.mark.slow
def test_the_ratio_of_times_leaves_tasks_out(show):
    page = st.saturate(lambda x: np.sort(x * 2) + 1, (normal(4096),)).extract().html()
    found = contents(page)
    kernels = [kernel for kernel in found["kernels"] if kernel["kind"] != "task"]
    measured = sum(found["launches"][kernel["launch"]]["measured"] for kernel in kernels)
    ratio = measured / sum(kernel["predicted"] for kernel in kernels)
    assert f" {ratio:.2f}" in show(page).inner_text("#times-note")


@pytest.mark.slow
def test_names_stay_text(show):
    tab = show(st.saturate(models.named([ODD], ["y"])).extract().html(run=False))
    assert f"node {ODD}" in tab.inner_text("#sources")
    assert tab.locator("#odd").count() == 0


@pytest.mark.slow
def test_a_plan_with_no_kernels(show):
    tab = show(st.saturate(lambda x: x + 1, (normal(0),)).extract().html())
    assert "No intermediate" in tab.inner_text("#pool")


@pytest.mark.slow
def test_two_thousand_kernels(show):
    def chains(x):
        columns = [x + number for number in range(1, 21)]
        for _ in range(99):
            columns = [np.sin(column) for column in columns]
        return columns

    tab = show(st.saturate(chains, (normal(64),), without="fusion").extract().html())
    assert tab.locator(".node").count() == 2000
    tab.fill("#search", "k1999")
    assert tab.inner_text("#details h2").startswith("k1999 ")
    box = tab.locator(".node.selected").bounding_box()
    assert 0 < box["y"] < 820

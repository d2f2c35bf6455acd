"""`plan --html`, as data and in a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import saturant as st
from saturant.tools.explain.page.derivations import derivations
from tests.api import models
from tests.api.models import normal
from tests.frontends.onnx.regions import branch
from tests.golden.architectures import resnet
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
    assert all(kernel["measured"] > 0 for kernel in found["kernels"])


def test_a_plan_for_another_machine_has_code_and_no_measurements(space):
    other = "cpu:avx2" if space.extract().target == "cpu:neon" else "cpu:neon"
    with pytest.warns(UserWarning, match="no measured times"):
        found = contents(space.extract("memory", target=other).html())
    assert all(k["predicted"] > 0 for k in found["kernels"]) and found["code"][0]["assembly"]
    assert {kernel["measured"] for kernel in found["kernels"]} == {None}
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
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda x: "plan.html" in x.url or faults.append(x.url))

    def open_page(text):
        (path := tmp_path / "plan.html").write_text(text, "utf-8")
        tab.goto("about:blank")
        tab.goto(path.as_uri())
        return tab

    yield open_page
    tab.close()
    assert not faults


def view(tab, name):
    tab.get_by_role("tab", name=name).click()


def heading(tab, name):
    return tab.locator("th").filter(has_text=name)


def listed(tab):
    return [text.split(" · ")[0] for text in tab.locator("td:first-child").all_inner_texts()]


def selected(tab):
    return tab.inner_text("#details h2").split(" · ")[0]


@pytest.fixture(scope="module", params=["cpu", "cuda:sm_90"])
def convolutional(request):
    """The page of a small ResNet, and its plan."""
    plan = st.saturate(*resnet(), target=request.param).extract()
    return plan.html(run=request.param == "cpu"), plan


@pytest.mark.slow
def test_the_slowest_kernel_is_three_clicks_away(show, convolutional):
    page, plan = convolutional
    kernels, tab = contents(page)["kernels"], show(page)
    key = "predicted" if plan.gpu else "measured"
    ranked = [x["name"] for x in sorted(kernels, key=lambda kernel: -kernel[key])]
    view(tab, "kernels")
    tab.locator("tbody tr").last.scroll_into_view_if_needed()
    heading(tab, key).get_by_role("button").click()
    assert tab.evaluate("byId('table').scrollTop") == 0
    tab.locator("tbody tr").first.click()
    assert selected(tab) == ranked[0] and listed(tab) == ranked
    tab.keyboard.press("ArrowDown")
    assert selected(tab) == ranked[1]
    assert heading(tab, key).get_attribute("aria-sort") == "descending"
    heading(tab, key).get_by_role("button").click()
    assert heading(tab, key).get_attribute("aria-sort") == "ascending"
    times = {x["name"]: x[key] for x in kernels}
    assert [times[name] for name in listed(tab)] == sorted(times.values())
    if not plan.gpu:
        heading(tab, "error").get_by_role("button").click()
        errors = {x["name"]: x["measured"] / x["predicted"] for x in kernels if x["predicted"]}
        assert listed(tab)[0] == max(errors, key=lambda name: abs(np.log(errors[name])))


@pytest.mark.slow
def test_the_peak_s_buffers_are_one_click_away(show, convolutional):
    page, plan = convolutional
    tab = show(page)
    tab.click("#peak")
    launch = int(re.search(r"launch (\d+), the peak", tab.inner_text("#table-note"))[1])
    live = [x for x in plan.buffers if x.live and x.live[0] <= launch <= x.live[1]]
    assert listed(tab) == [x.name for x in live]
    own = sum(x.bytes for x in live if not (x.overwrites and x.live[0] == launch))
    assert own == pytest.approx(plan.summary.live_peak_bytes, abs=256 * len(live))
    view(tab, "graph")
    tab.locator(".node").first.click()
    tip, chart = tab.locator(".peak").bounding_box(), tab.locator(".ground").bounding_box()
    tab.mouse.click(tip["x"] + tip["width"] / 2, chart["y"] + chart["height"] - 3)
    assert f"launch {launch}, the peak" in tab.inner_text("#table-note")


@pytest.mark.slow
def test_a_rule_s_kernels_are_two_clicks_away(show, convolutional):
    page, _ = convolutional
    kernels, tab = contents(page)["kernels"], show(page)
    for rule in sorted({rule for kernel in kernels for rule in kernel["rules"]})[::3]:
        view(tab, "rules")
        tab.get_by_role("cell", name=rule, exact=True).click()
        assert listed(tab) == [x["name"] for x in kernels if rule in x["rules"]]


@pytest.mark.slow
def test_a_name_finds_no_longer_one_and_the_address_keeps_the_search(show, convolutional):
    kernels, tab = contents(convolutional[0])["kernels"], show(convolutional[0])
    users = [x["name"] for x in kernels if "b1" in (*x["reads"], *x["writes"])]
    assert any("b10" in x["writes"] for x in kernels)
    tab.keyboard.type(f"/{users[0]}")
    tab.keyboard.press("Escape")
    tab.locator("#details").get_by_role("button", name="b1", exact=True).click()
    assert listed(tab) == users
    tab.keyboard.press("ArrowDown")
    tab.reload()
    assert (listed(tab), selected(tab)) == (users, users[1])
    tab.keyboard.press("Escape")
    tab.keyboard.type("/b1")
    assert tab.input_value("#search") == "b1" and listed(tab) == users


@pytest.mark.slow
def test_the_code_is_wide_and_the_arrows_scroll_it(show):
    tab = show(st.saturate(programs.products()).extract().html(run=False))
    tab.locator(".node.contract").first.click()
    tab.get_by_role("button", name="assembly").click()
    assert tab.locator("#code").bounding_box()["width"] > 80 * 6.7
    tab.locator("#code").focus()
    before = selected(tab), tab.evaluate("byId('details').scrollTop")
    tab.keyboard.press("ArrowDown")
    tab.wait_for_function(f"() => byId('details').scrollTop > {before[1]}")
    assert selected(tab) == before[0]


@pytest.mark.slow
def test_the_page_says_what_it_leaves_out(show, tmp_path):
    node = branch("a = Neg(x)", "b = Abs(x)")
    text = f"g (float[8] x, bool c) => (float[8] y) {{ y = {node}(c) }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {text}')
    plan = st.saturate(model).extract()
    assert "leave out 2 bodies" in show(plan.html(run=False)).inner_text("#caveats")
    st.saturate(programs.products()).extract().save(tmp_path / "plan.json")
    tab = show(st.load_plan(tmp_path / "plan.json").html(run=False))
    assert "does not keep the rules" in tab.inner_text("#caveats")


@pytest.mark.slow
def test_the_views_follow_the_selection_and_the_search(show):
    tab = show(st.saturate(programs.products(), without="fuse-prologue").extract().html())
    view(tab, "kernels")
    counts = [tab.locator(x).count() for x in (".node", ".buffer", ".point", "tbody tr")]
    assert counts == [3, 2, 3, 3]
    tab.locator(".buffer.contract").click(position={"x": 5, "y": 5})
    assert tab.inner_text("#details h2").startswith("k1 · contract")
    view(tab, "kernels")
    assert "factor-left-matrix" in tab.inner_text("#rules")
    tab.get_by_role("button", name="assembly").click()
    assert "ret" in tab.inner_text("#code")
    tab.keyboard.type("/pack-constant")
    assert tab.inner_text("#found") == "1 of 3" and tab.inner_text("#sources") == "y"
    assert tab.locator("tbody tr:visible").count() == 1
    tab.keyboard.press("Escape")
    assert tab.locator(".dim").count() == 0


@pytest.mark.usefixtures("sorts_are_tasks")
@pytest.mark.slow
def test_the_ratio_of_times_leaves_tasks_out(show):
    page = st.saturate(lambda x: np.sort(x * 2) + 1, (normal(4096),)).extract().html()
    found = contents(page)
    kernels = [kernel for kernel in found["kernels"] if kernel["kind"] != "task"]
    measured = sum(kernel["measured"] for kernel in kernels)
    ratio = measured / sum(kernel["predicted"] for kernel in kernels)
    assert f"{ratio:.2f}" in show(page).inner_text("#times-note")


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
    assert 0 < box["y"] < 720


def test_only_the_kernels_of_a_convolution_in_tiles_list_its_rule():
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 64, 28, 28] x) => (float[1, 64, 28, 28] y) {
        stem = Conv<pads = [2, 2, 2, 2]>(x, five)
        a = Relu(stem)
        tiled = Conv<pads = [1, 1, 1, 1]>(a, three)
        b = Relu(tiled)
        y = Conv<pads = [2, 2, 2, 2]>(b, five)
    }""")
    for name, side in (("five", 5), ("three", 3)):
        weights = onnx.numpy_helper.from_array(normal(64, 64, side, side), name)
        model.graph.initializer.append(weights)
    plan = st.saturate(model, target="cpu:avx2", threads=2).extract()
    kernels, _ = derivations(plan.scheduled)
    listing = [
        kernel
        for kernel, origin in zip(plan.scheduled.plan.kernels, kernels, strict=True)
        if "convolve-in-tiles-of-two" in origin["rules"]
    ]
    assert len(listing) == 3 < len(kernels) and all("tiled" in x.sources for x in listing)


@pytest.mark.slow
def test_a_kernel_shows_its_derivation_and_the_e_graph(show):
    tab = show(st.saturate(programs.products()).extract().html(run=False))
    tab.locator(".node.contract").first.click()
    derivation = tab.locator("#derivation details").filter(has_text="factor-left-matrix")
    derivation.locator("summary").click()
    assert derivation.locator("li").first.inner_text().startswith("factor-left-matrix rounding")
    derivation.get_by_role("button", name="Show the e-graph").click()
    assert "Contract" in tab.locator("#egraph .enode.chosen text").all_text_contents()
    assert "Add" in tab.locator("#egraph .enode.source text").all_text_contents()
    assert "built by factor-left-matrix" in tab.locator("#egraph title").all_text_contents()
    tab.keyboard.press("Escape")
    tab.wait_for_selector("#egraph", state="detached")

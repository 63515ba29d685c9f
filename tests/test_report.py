"""The page, in a real browser with the network off."""

import csv
import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import brinell
from brinell.cli.main import main
from brinell.report.wording import percent

HOSTILE = ["<script>document.title='x'</script>", "=1+1", "護照 & $ő$ űrlap"]
CUT_OFF = """all => all.filter(text => {
    const [a, b] = [text, text.closest("svg")].map(each => each.getBoundingClientRect());
    return Math.max(b.left - a.left, a.right - b.right, b.top - a.top, a.bottom - b.bottom) > 2;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("BROWSER_PATH") or next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def show(browser):
    context, problems = browser.new_context(offline=True), []

    def visit(file, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))
        page.goto(file.as_uri())
        return page

    yield visit
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--out", str(folder)]) == 0
    return folder


def test_the_demo_page_shows_the_summarys_figures_with_their_context(show, demo):
    page, summary = show(demo / "report.html"), json.loads((demo / "summary.json").read_text())
    assert summary["clean"]["accuracy"] > 0.9
    expect(page.locator("header")).to_contain_text("synthetic")
    expect(page.locator(".finding")).to_have_count(4)
    rows = page.locator("#curve tbody tr").all()
    for row, point in zip(rows, summary["adversarial"]["curve"], strict=True):
        cells = row.locator("td").all_inner_texts()
        assert (cells[2], cells[3]) == (f"{point['robust']} of 240", percent(point["asr"]))
    expect(page.locator("#knees tbody tr")).to_have_count(len(summary["natural"]))
    expect(page.locator("#unknown")).to_contain_text(f"{summary['ood']['other papers']['auroc']:.3f}")
    for fact in (summary["model"]["sha256"], summary["data"]["sha256"], "Untargeted", "torch", "Seed", "restarts"):
        expect(page.locator("#context")).to_contain_text(fact)


def test_the_page_runs_from_the_verdict_to_what_was_not_tested(show, demo):
    page, summary = show(demo / "report.html"), json.loads((demo / "summary.json").read_text())
    order = page.locator("main > section").evaluate_all("all => all.map(section => section.id)")
    assert (order[:3], order[-2:]) == (["verdict", "trust", "baseline"], ["next", "not-tested"])
    assert {"costs", "adversarial", "natural", "unknown", "shifted"} <= set(order)
    assert len(re.split(r"\.\s+", page.locator(".sentences").inner_text())) == 3
    expect(page.locator("#rule")).to_contain_text(summary["verdict"]["rule"])
    rows = page.locator("#overview tbody").nth(1).locator("tr:not(.group)").all()
    for row, point, errors in zip(rows, summary["adversarial"]["curve"], summary["errors"]["attack"], strict=True):
        cells = row.locator("td").all_inner_texts()
        assert cells[2:4] == [percent(point["asr"]), percent(1 - point["robust"] / 240)]
        assert cells[5:10] == [*map(str, errors["by_severity"])]
    links = page.locator("nav a").evaluate_all("all => all.map(link => link.hash.slice(1))")
    assert links == [part for part in order if part not in ("verdict", "overlap", "not-tested")]


def too_wide(page, selector):
    script = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText.slice(0, 40))"
    return page.locator(selector).evaluate_all(script)


def test_no_table_is_cut_off_on_paper(show, demo):
    page = show(demo / "report.html", width=688)  # A4 without its margins.
    page.emulate_media(media="print")
    assert too_wide(page, "section") == []
    expect(page.locator("#classes")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1200])
def test_charts_and_pictures_are_drawn_and_fit_the_window(show, demo, width):
    page = show(demo / "report.html", width)
    page.locator("details").evaluate_all("all => all.forEach(part => part.open = true)")
    assert {chart.bounding_box()["height"] > 100 for chart in page.locator("svg").all()} == {True}
    assert page.locator("#adversarial img").evaluate_all("all => all.map(image => image.naturalWidth)") == [64] * 24
    assert page.locator("img").evaluate_all("all => all.every(image => image.naturalWidth)")
    assert page.locator("svg text").evaluate_all(CUT_OFF) == []
    assert too_wide(page, "#baseline .scroll, #costs .scroll") == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_to_share_has_no_pictures(show, demo):
    assert main(["report", str(demo), "--no-pictures"]) == 0
    expect(show(demo / "report-no-pictures.html").locator("svg")).to_have_count(
        show(demo / "report.html").locator("svg").count()
    )
    assert "base64" not in (demo / "report-no-pictures.html").read_text()


@pytest.mark.filterwarnings("error:Glyph")
def test_users_text_stays_text(show, linear, tmp_path):
    options = {"classes": HOSTILE, "note": HOSTILE[0], "ood": {"<b>": linear.images}, "costs": {("*", "=1+1"): 5}}
    brinell.evaluate(linear, linear.data, out=tmp_path, corruptions="jpeg", effort="quick", **options)
    page = show(tmp_path / "report.html")
    expect(page.locator("script")).to_have_count(0)
    for text in (*HOSTILE, "<b>"):
        expect(page.locator("main")).to_contain_text(text)
    assert {*HOSTILE[1:]} <= {*page.locator("#costs svg text").all_text_contents()}
    with (tmp_path / "images.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["label"] for row in rows} == {HOSTILE[0], "'=1+1", HOSTILE[2]}
    assert [cell for row in rows for cell in row.values() if cell.startswith("=")] == []

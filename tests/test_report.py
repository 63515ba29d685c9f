"""The page, in a real browser with the network off."""

import csv
import json
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import brinell
from brinell.cli.main import main
from brinell.report.wording import percent

HOSTILE = ["<script>document.title='x'</script>", "=1+1", "護照 & útlevél"]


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
    expect(page.locator("#knees tbody tr")).to_have_count(5)
    expect(page.locator("#unknown")).to_contain_text(f"{summary['ood']['other papers']['auroc']:.3f}")
    for fact in (summary["model"]["sha256"], summary["data"]["sha256"], "Untargeted", "torch", "Seed", "restarts"):
        expect(page.locator("#context")).to_contain_text(fact)


@pytest.mark.parametrize("width", [375, 1200])
def test_charts_and_pictures_are_drawn_and_fit_the_window(show, demo, width):
    page = show(demo / "report.html", width)
    assert [chart.bounding_box()["height"] > 100 for chart in page.locator("svg").all()] == [True] * 8
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [64] * 24
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_to_share_has_no_pictures(show, demo):
    assert main(["report", str(demo), "--no-pictures"]) == 0
    expect(show(demo / "report-no-pictures.html").locator("svg")).to_have_count(8)
    assert "base64" not in (demo / "report-no-pictures.html").read_text()


def test_users_text_stays_text(show, linear, tmp_path):
    brinell.evaluate(linear, linear.data, classes=HOSTILE, note=HOSTILE[0], ood={"<b>": linear.images}, out=tmp_path)
    page = show(tmp_path / "report.html")
    expect(page.locator("script")).to_have_count(0)
    for text in (*HOSTILE, "<b>"):
        expect(page.locator("main")).to_contain_text(text)
    with (tmp_path / "images.csv").open(encoding="utf-8-sig") as file:
        assert {row["label"] for row in csv.DictReader(file)} == {HOSTILE[0], "'=1+1", HOSTILE[2]}

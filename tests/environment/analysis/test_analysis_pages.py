"""The audit's page, and what `explain` and `--prefer` add to the others, in Chromium."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from support import command_line
from support.browser import PHONE
from support.judge import Reply
from support.preference import choosing, write_runs

pytestmark = pytest.mark.slow


@pytest.fixture
def page(page):
    page.set_viewport_size(PHONE)
    return page


def harvey_lab(*arguments):
    """In a thread, since Playwright has an event loop in this one."""
    with ThreadPoolExecutor() as pool:
        pool.submit(command_line.harvey_lab, *arguments).result()


def fits(page, selector):
    edges = page.locator(selector).evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    return edges and max(edges) <= PHONE["width"]


def test_the_audit_marks_its_figures_and_leads_to_the_report_and_back(run, judge, page):
    strict = judge.verdict
    judge.verdict = lambda asked, files: "grader" in files["memo.md"] or strict(asked, files)
    harvey_lab("audit", run, "--sample", 2)
    page.goto((run / "audit.html").as_uri())
    assert page.locator(".card .chip").all_inner_texts() == ["Good", "Good", "Bad"]
    assert fits(page, "#probes td")
    page.get_by_text("appeal: ").click()
    page.locator("#probes .entry a").first.click()
    assert page.locator("dialog[open]").is_visible()
    page.keyboard.press("Escape")
    page.locator('a[href="audit.html"]').first.click()
    assert page.url.endswith("audit.html")


def test_an_explained_failure_leads_to_its_verdict(run, judge, page):
    judge.fault = lambda request: Reply('{"explanation": "Not said.", "kind": "omitted"}')
    harvey_lab("explain", run)
    page.goto((run / "report.html").as_uri())
    page.locator('#why [data-kind="omitted"] summary').click()
    page.locator("#why .entry a").first.click()
    assert "Scripted fail" in page.locator("dialog[open]").inner_text()


def test_the_comparison_shows_a_length_bias_and_its_win_rates_on_a_phone(judge, tmp_path, page):
    judge.fault = choosing(len)
    runs = write_runs(tmp_path, {"short": ["a"] * 6, "middling": ["a b"] * 6, "long": ["a b c"] * 6})
    harvey_lab("compare", *runs, "--prefer", "-o", tmp_path / "out", *judge.flags)
    page.goto((tmp_path / "out/compare.html").as_uri())
    assert "The longer work won 18 of 18" in page.locator("#preference .warning").inner_text()
    assert page.locator(".ratings tbody th").all_inner_texts() == ["long", "middling", "short"]
    assert fits(page, "#preference td")


def test_a_charts_dollars_do_not_run_together_on_a_phone(run, page):
    page.goto((run / "report.html").as_uri())
    page.evaluate(
        "drawAxes(document.querySelector('#rollouts'), [0.0048, 0.0055], [0, 1], (cost) => `$${cost.toFixed(3)}`)"
    )
    labels = page.locator("#rollouts text", has_text="$")
    boxes = labels.evaluate_all("labels => labels.map(label => label.getBoundingClientRect())")
    assert len(boxes) > 2 and all(left["right"] + 4 < right["left"] for left, right in pairwise(boxes))

"""The report, the comparison and the leaderboard of three runs of 50 tasks, in a browser."""

import random

import pypdfium2
import pytest
from playwright.sync_api import expect

from harvey_lab.records.model import Cost, Work
from harvey_lab.reports import publish, write_comparison
from harvey_lab.reports.leaderboard import build_leaderboard, write_leaderboard
from lab_rubric.criteria import Deliverable
from lab_rubric.results import Spend
from support.browser import DESKTOP, PHONE
from support.run_folders import FINGERPRINT, add_rollout, add_unscored, criterion, start_run

pytestmark = pytest.mark.slow

AREAS = ["corporate-ma", "litigation-dispute-resolution", "real-estate", "tax", "employment-labor"]
TASKS = [f"{AREAS[n % 5]}/review-the-counterpartys-draft-{n}" for n in range(50)]
RUNS = {"luna low": (0.6, 0.05), "sol-high": (0.8, 0.32), "terra #2": (0.6, 0.9)}
JUDGING = {"hallucination_check": "gate", "length_penalty": 0.01, "free_chars": 50_000}
MEMO = "\n\n".join(f"{n}. The **tenant** must give notice of matter {n}." for n in range(1, 120))


def write_study(home):
    """In `sol-high`, the first four tasks have a gated, an overlong, a misnamed and a lost rollout."""
    draw = random.Random(0)
    fingerprint = FINGERPRINT.model_copy(update={"judge": FINGERPRINT.judge | JUDGING})
    for name, (skill, dollars) in RUNS.items():
        folder = start_run(home / name, TASKS, model=f"vendor/{name.split()[0]}", rollouts=2, fingerprint=fingerprint)
        for task, number in folder.planned():
            verdicts = "".join("PF"[draw.random() > skill] for _ in range(33)) + "PF"[name == "sol-high"]
            fields = {
                "cost": Cost(
                    wall_clock_seconds=draw.uniform(60, 600),
                    model=Spend(dollars=dollars * draw.uniform(0.5, 1.5)),
                    judge=Spend(dollars=0.1),
                ),
                "groups": {"area": task.split("/")[0], "work_type": ["draft", "review"][TASKS.index(task) % 2]},
                "metrics": dict.fromkeys(["lab_flags_material", "lab_flags_minor", "lab_all_pass_gated"], 0),
            }
            odd = TASKS.index(task) if (name, number) == ("sol-high", 1) else None
            if odd == 0:
                verdicts, fields["reward"], fields["metrics"]["lab_flags_material"] = "P" * 24 + "F" * 10, 0.0, 1
            elif odd == 1:
                verdicts, fields["reward"], fields["metrics"]["lab_deliverable_chars"] = "PF" * 17, 0.4, 150_000
            elif odd == 2:
                verdicts, unread = "f" * 34, {"decided_by": "missing", "reasoning": "memo.md is missing."}
                fields["criteria_results"] = [criterion(n, "f").model_copy(update=unread) for n in range(1, 35)]
                fields["metrics"] |= {"lab_missing_deliverables": 1, "lab_misplaced_deliverables": 1}
            elif odd == 3:
                add_unscored(folder, task, number, error="The sandbox was lost.", stop_reason=None)
                continue
            rollout = add_rollout(folder, task, verdicts, number, memo=MEMO if task == TASKS[0] else None, **fields)
            if odd == 2:
                missing = [Deliverable(name="memo.md", status="missing")]
                rollout.save_work(Work(deliverables=missing, misplaced=["/workspace/output/Memo.md"]))
        (folder.path / "audit.html").touch()
        publish(folder.path)
    runs = [home / name for name in RUNS]
    write_comparison(runs, home / "out")
    write_leaderboard(build_leaderboard(runs, 0.02, output=home / "out"), home / "out")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_study(home := tmp_path_factory.mktemp("study"))
    return home


@pytest.fixture
def report(study):
    return (study / "sol-high/report.html").as_uri()


def test_the_comparison_leads_with_its_answer_and_each_criterion_leads_to_both_verdicts(study, page):
    page.goto((study / "out/compare.html").as_uri())
    expect(page.locator(".answer")).to_contain_text("sol-high is ahead of")
    expect(page.locator(".chart .best text")).to_have_text(["sol-high", "luna low"])
    expect(page.locator(".pair > summary .chip")).to_have_text(["Real", "Real", "Likely real"])
    page.locator(".pair > summary").first.click()
    expect(page.locator(".differences td.strong").first).to_contain_text("+0.127")
    expect(page.locator(".pair").first.get_by_role("region", name="Reward by kind of work")).to_contain_text("draft")
    page.get_by_label("Passed by").select_option(label="Passed by terra #2")
    page.get_by_label("Failed by").select_option(label="Failed by sol-high")
    page.get_by_label("Filter by task or criterion").fill("draft-49 C-34")
    page.locator(".split-criterion summary").click()
    expect(page.locator(".verdict .prose")).to_have_text(["Reason 34 to pass.", "Reason 34 to fail."])
    page.locator(".verdict a").first.click()
    expect(page.locator("h1")).to_have_text("vendor/terra")
    expect(page.locator(".chosen")).to_be_in_viewport()
    expect(page.locator(".chosen .prose").last).to_be_visible()


def test_a_leaderboards_row_leads_to_its_report_and_that_to_its_audit(study, page):
    page.goto((study / "out/index.html").as_uri())
    page.locator(".ranking").get_by_role("link", name="vendor/terra").click()
    expect(page.locator("h1")).to_have_text("vendor/terra")
    page.get_by_role("link", name="Audit of the judge").click()
    assert page.url == (study / "terra #2/audit.html").as_uri()


@pytest.mark.parametrize("screen", [DESKTOP, PHONE])
def test_the_first_screen_has_the_warnings_and_no_figure_that_says_nothing(report, page, screen):
    page.set_viewport_size(screen)
    page.goto(report)
    assert not {"0.0%", "0.00"} & set(figures := page.locator(".card .figure").all_inner_texts())
    assert len(figures) <= 4
    expect(page.locator("header .warning").first).to_be_in_viewport(ratio=0.99)


def test_a_reward_is_explained_and_a_filter_finds_each_cause(report, page):
    page.goto(report)
    for trait, words in {
        "gated": "Reward 0.000. 24 of 34 criteria passed, which is 0.706. The checker found 1 material hallucination",
        "penalised": "which is 0.500. The length penalty takes 0.100: the work has 150,000 characters",
        "misplaced": "memo.md is missing. The model saved /workspace/output/Memo.md",
    }.items():
        page.select_option("#show", trait)
        page.locator("#list tbody tr").click()
        expect(page.locator("#pane")).to_contain_text(words)
        assert page.inner_text("#pane > :first-child").count("is missing") <= 1
        page.go_back()
    page.get_by_role("button", name="Failed to run").click()
    expect(page.locator("#list tbody th")).to_have_text([TASKS[3]])


def test_criteria_are_ranked_shown_side_by_side_and_kept_in_view(report, page):
    page.goto(report)
    page.get_by_label("Task", exact=True).select_option(TASKS[49])
    expect(page.locator("#failing a").first).to_contain_text("failed 2 of 2")
    (link := page.locator("#failing a", has_text="Criterion 34")).click()
    expect(page.locator(".chosen .verdict")).to_contain_text(
        ["Rollout 1Reason 34 to fail.", "Rollout 2Reason 34 to fail."]
    )
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.goto(f"{report}#rollout={TASKS[0]}/1")
    page.locator('[data-criterion="C-27"]').evaluate("entry => entry.scrollIntoView()")
    for key, number in ("j2", "k1"):
        page.keyboard.press(key)
        expect(page.locator("#detail-chips")).to_contain_text(f"#{number} of")
        expect(page.locator('.chosen[data-criterion="C-27"]')).to_be_in_viewport()
    assert page.url.endswith("/1&criterion=C-27")


def test_after_back_the_filters_show_what_is_applied(report, study, page):
    page.goto(report)
    page.select_option("#area", "tax")
    page.goto((study / "out/index.html").as_uri())
    page.go_back()
    page.wait_for_timeout(300)  # A browser puts a form's values back after the page has loaded.
    expect(page.locator("#count")).to_have_text(f"{20 if page.input_value('#area') else 100} of 100 rollouts")


def test_printing_a_rollout_prints_all_of_it_and_nothing_else(report, page):
    page.goto(f"{report}#rollout={TASKS[0]}/1")
    expect(page.locator(".reward")).to_be_visible()
    printed = " ".join(sheet.get_textpage().get_text_range() for sheet in pypdfium2.PdfDocument(page.pdf()))
    assert [
        words for words in ("Reason 34 to fail.", "Reason 24 to pass.", "matter 119.") if words not in printed
    ] == []
    assert "How rollouts ended" not in printed


@pytest.mark.parametrize("path", ["sol-high/report.html", "out/compare.html", "out/index.html"])
def test_on_a_phone_no_table_runs_off_the_screen(study, page, path):
    page.set_viewport_size(PHONE)
    page.goto((study / path).as_uri())
    page.locator(".pair").evaluate_all("pairs => pairs.forEach(pair => pair.open = true)")
    too_wide = "all => all.filter(e => e.checkVisibility() && e.getBoundingClientRect().right > innerWidth).length"
    assert page.locator("table, svg").evaluate_all(too_wide) == 0

"""The report's notices, list, keys and links, and the leaderboard, in a browser."""

import pytest
from playwright.sync_api import expect

from harvey_lab.records.model import Cost, Stop
from harvey_lab.reports import publish
from lab_rubric.results import Spend
from support.browser import PHONE
from support.run_folders import FINGERPRINT, add_rollout, add_unscored, start_run, write_run

pytestmark = pytest.mark.slow


def visit(page, folder, link=""):
    publish(folder.path)
    page.goto((folder.path / "report.html").as_uri() + link)
    return page.locator("#list tbody tr")


def test_a_notice_says_what_to_do_and_leads_to_its_rollouts(tmp_path, page):
    folder = start_run(tmp_path, ["tax/a", "tax/b", "tax/c"], settings={"max_turns": 150})
    add_rollout(folder, "tax/a", "P")
    add_rollout(folder, "tax/b", "F", stop_reason="max_turns")
    folder.save_stop(Stop(kind="max_cost", message="$1 is spent."))
    rows = visit(page, folder)
    expect(page.locator("header .stopped")).to_contain_text("$1 is spent. Raise --max-cost")
    expect(page.locator("header .cut_short code")).to_have_text(["--set max_turns=300", "-o"])
    page.locator("header .cut_short").get_by_role("button").click()
    expect(rows).to_contain_text(["Turn limit"])
    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Finished").click()
    expect(rows.locator("th")).to_have_text(["tax/a"])
    page.get_by_role("button", name="Show every rollout").click()
    rows.nth(2).click()
    expect(page.locator("#pane")).to_contain_text("Raise --max-cost")


def test_cost_is_shown_and_sorted_by_its_known_part_and_the_rest_by_what_is_shown(tmp_path, page):
    made = {
        "tax/a": ("Zoning", "PPPPFFFFFF", Cost(model=Spend(calls=1, dollars=None), judge=Spend(dollars=2.0))),
        "tax/b": ("Audit", "PP", Cost(model=Spend(dollars=0.000042))),
        "tax/c": ("Merger", "PPPF", Cost(model=Spend(dollars=0.25), judge=Spend(dollars=0.5))),
    }
    folder = start_run(tmp_path, made)
    for task, (title, verdicts, cost) in made.items():
        add_rollout(folder, task, verdicts, title=title, cost=cost)
    rows = visit(page, folder)
    expect(rows.locator("td:nth-child(6)")).to_have_text(["$2.00 + unknown", "$0.000042", "$0.7500"])
    expect(page.locator("#chart circle")).to_have_count(3)
    expect(page.locator("#chart circle.partial")).to_have_count(1)
    expect(page.locator("#cost")).to_contain_text("No price for the model in 1 of 3 rollouts: run with --prices.")
    for column, clicks, titles in (
        ("Cost", 2, ["Zoning", "Merger", "Audit"]),
        ("Task", 1, ["Audit", "Merger", "Zoning"]),
        ("Criteria", 1, ["Zoning", "Merger", "Audit"]),
    ):
        page.locator("#list thead").get_by_role("button", name=column).click(click_count=clicks)
        expect(rows.get_by_role("button")).to_have_text(titles)
    rows.nth(1).click()
    page.get_by_role("tab", name="Cost and metrics").click()
    expect(page.locator("#pane dt:text('Total') + dd")).to_have_text("$0.7500")


def test_the_keys_work_at_once_and_the_focus_is_never_lost(tmp_path, page):
    rows = visit(page, write_run(tmp_path, {f"tax/{n}": "F" * 30 for n in range(51)}))
    rows.nth(49).click()
    expect(page.locator(".criterion")).to_have_count(30)
    page.keyboard.press("End")
    expect(page.locator(".criterion").last).to_be_in_viewport()
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("tab", selected=True)).to_have_accessible_name("Across rollouts")
    page.keyboard.press("j")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="tax/50")).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(page.get_by_role("button", name="tax/49")).to_be_focused()
    later = page.get_by_role("button", name="Next", exact=True)
    for _ in range(2):
        later.press("Enter")
        expect(page.locator("#page")).to_have_text("Page 2 of 2")
        expect(later).to_be_focused()


def test_a_link_keeps_its_tab_takes_either_slash_and_says_when_it_leads_nowhere(tmp_path, page):
    folder = write_run(tmp_path, {"tax/a": "P P", "ip/R&D + 5%": "F F"})
    rows, report = visit(page, folder), (tmp_path / "report.html").as_uri()
    rows.nth(3).click()
    page.get_by_role("tab", name="Files").click()
    assert page.url.endswith("#rollout=ip/R%26D%20%2B%205%25/2&tab=files")
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_accessible_name("Files")
    expect(page.locator("#detail-chips")).to_contain_text("#2 of ip/R&D + 5%")
    for link, shown in (("tax/a/2", "#2 of tax/a"), ("tax%2Fa/1", "#1 of tax/a")):
        page.goto(f"{report}#rollout={link}")
        expect(page.locator("#detail-chips")).to_contain_text(shown)
    for link in ("tax/a/3", "%E0%"):
        page.goto(f"{report}#rollout={link}")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.locator("#detail")).to_be_hidden()
    page.goto(f"{report}#rollout=tax/gone/1")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("This run has no rollout tax/gone/1")


def test_on_a_phone_the_panels_header_is_small_and_back_closes_it(tmp_path, page):
    task = "litigation-dispute-resolution/analyze-counterparty-motion-to-dismiss"
    folder = start_run(tmp_path, [task, "tax/b"])
    add_rollout(folder, task, "PF", title="Analyze the Counterparty's Motion " * 4, stop_reason="sandbox_lifetime")
    page.set_viewport_size(PHONE)
    visit(page, folder).first.get_by_role("button").click()
    assert page.locator("#pane").bounding_box()["y"] < PHONE["height"] / 6
    page.get_by_role("tab", name="Files").click()
    page.get_by_role("button", name="Next rollout").click()
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.go_forward()
    expect(page.locator("#detail-title")).to_have_text("tax/b")


def test_the_leaderboard_shows_sampling_and_on_a_phone_its_badges(tmp_path, page, command):
    tasks = {"tax/a": "PP", "tax/b": "PF"}
    judged_by = {name: FINGERPRINT.model_copy(update={"judge": {"judges": [{"model": name}]}}) for name in "xy"}
    runs = [
        write_run(tmp_path / "one", tasks, submitter="One", fingerprint=judged_by["x"]),
        write_run(tmp_path / "two", tasks, submitter="Two", fingerprint=judged_by["x"]),
        write_run(
            tmp_path / "hot", dict.fromkeys(tasks, "FF"), sampling={"temperature": 1.5}, fingerprint=judged_by["x"]
        ),
        write_run(tmp_path / "other", tasks, fingerprint=judged_by["y"]),
        down := start_run(tmp_path / "down", tasks, fingerprint=judged_by["x"]),
    ]
    add_unscored(down, "tax/a", status="unjudged", cost=Cost(judge=Spend(calls=3)))
    command("leaderboard", *(run.path for run in runs), "-o", tmp_path)
    page.set_viewport_size(PHONE | {"height": 1400})
    page.goto((tmp_path / "index.html").as_uri())
    first, second = page.locator(".board").all()
    expect(first.locator(".ranking tbody tr")).to_contain_text(["verified", "verified", "temperature 1.5", "Unranked"])
    expect(first.locator(".chip.good").first).to_be_in_viewport(ratio=0.99)
    expect(second).to_contain_text("Not comparable with board 1: the judge is y, not x.")
    expect(page.locator(".history tr", has_text="temperature 1.5").locator("td").last).to_be_empty()

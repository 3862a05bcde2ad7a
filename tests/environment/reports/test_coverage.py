import json

import pytest
from playwright.sync_api import expect

from harvey_lab.records.model import Cost, Coverage
from lab_rubric.results import Spend
from support.command_line import run_flags, start
from support.model import ScriptedModel, call, say
from support.run_folders import add_rollout, start_run
from support.task_files import criterion, write_task


def test_coverage_goes_as_deep_into_the_folders_as_a_page_can_show():
    names = [f"room/{kind}/{number}/a.txt" for kind in ("leases", "loans") for number in range(60)] + ["index.txt"]
    coverage = Coverage.of(names, dict.fromkeys(names, 10), {"room/loans/3/a.txt": 4})
    assert {
        name: (each.documents_read, each.chars_read, each.total_chars) for name, each in coverage.folders.items()
    } == {
        ".": (0, 0, 10),
        "room/leases": (0, 0, 600),
        "room/loans": (1, 4, 600),
    }


def test_a_model_is_compared_at_a_cost_that_includes_its_sub_model(tmp_path, command):
    for name, asked in (("a", 0), ("b", 3)):
        cost = Cost(model=Spend(calls=1, dollars=1), sub_model=Spend(calls=asked, dollars=asked))
        add_rollout(start_run(tmp_path / name, ["tax/a"]), "tax/a", "P", cost=cost)
    command("compare", tmp_path / "a", tmp_path / "b", "-o", tmp_path / "both")
    runs = json.loads((tmp_path / "both/compare.json").read_text())["runs"]
    assert sorted(run["model_cost_usd"] for run in runs) == [1, 4]


@pytest.mark.slow
def test_the_report_shows_coverage_by_folder_and_sub_calls_by_turn(tmp_path, page):
    documents = {"<b>leases/one.txt": "12345", "loans/two.txt": "123"}
    check = criterion(check={"kind": "contains", "text": "x"})
    task = write_task(tmp_path / "law/note", documents, instructions="Output: `note.md`", criteria=[check])
    turns = [
        call("read", file_path="loans/two.txt"),
        call("bash", command="python -c \"import lab; lab.ask([*'abc'])\""),
    ]
    with ScriptedModel(turns) as model, ScriptedModel([say("None.")]) as sub:
        started = start(*run_flags(task, tmp_path / "run", model, sub_model={"model": "sub", "base_url": sub.base_url}))
        said = started.communicate()[1]
    assert started.returncode == 0, said
    page.goto((tmp_path / "run/report.html").as_uri())
    page.locator("#list tbody tr").click()
    page.get_by_role("tab", name="Cost").click()
    shown = {
        "Sub-model": "3 calls",
        "<b>leases/": "0 of 1 documents · 0 of 5 characters",
        "loans/": "1 of 1 documents · 3 of 3 characters",
        "Turn 2": "3",
    }
    for name, value in shown.items():
        expect(page.locator(f'#pane dt:text-is("{name}") + dd')).to_contain_text(value)

"""0.1.0 ignored a criterion's `weight` and `issue`, so they were no part of a task's digest."""

import json

import pytest

from support.command_line import harvey_lab, records, run_flags
from support.judge import ScriptedJudge
from support.model import ScriptedModel, call
from support.task_files import criterion, write_task


@pytest.mark.slow
def test_an_old_run_goes_on_without_its_tasks_weights_and_a_new_one_counts_them(release, tmp_path, monkeypatch):
    def write(weight, slips):
        criteria = [criterion(1, weight=weight, issue="rent"), criterion(2, **slips)]
        write_task(tmp_path / "tasks/law/memo", instructions="Output: `memo.md`", criteria=criteria)

    def command(name, *more):
        return [*run_flags(tmp_path / "tasks", tmp_path / name, model, judge), *more]

    write(3, slips={"weight": "high", "issues": ["a"]})
    memo = call("write", file_path="output/memo.md", content="A memo.")
    with ScriptedModel([memo]) as model, ScriptedJudge(lambda criterion, files: criterion.id == "C-001") as judge:
        release("commands.py", json.dumps({"old": ["harvey-lab", *map(str, command("old", "--no-score"))]}))
        monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "another machine"))
        harvey_lab("score", tmp_path / "old", *judge.flags)
        for rollouts in (2, 3):
            assert "still ignores them" in harvey_lab(*command("old", "-r", rollouts)).text
        assert [record.reward for record in records(tmp_path / "old")] == [0.5] * 3

        write(1, slips={})
        harvey_lab(*command("even"))
        write(3, slips={})
        assert "has changed" in harvey_lab(*command("even"), expect=2).text
        harvey_lab(*command("new"))
    assert [record.reward for record in records(tmp_path / "new")] == [0.75]

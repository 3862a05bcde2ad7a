"""A run folder is data: someone else's sends nothing anywhere, and reads and writes nothing outside itself."""

import json
import os
import shlex
import shutil

import pytest

from harvey_lab import open_rollout
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.trust import untrusted
from harvey_lab.settings import Moves, Settings, moving, stored_settings
from support.command_line import harvey_lab, records, run_flags
from support.judge import ScriptedJudge
from support.task_files import write_files


@pytest.fixture
def run(memo_tasks, memo_model, word_judge, tmp_path):
    """This user's, with its work unjudged."""
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge), "--no-score", expect=1)
    return tmp_path / "run"


def edit(run, **settings):
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"] |= settings
    (run / "run.json").write_text(json.dumps(manifest))


def test_your_own_run_is_scored_with_no_flags_wherever_it_has_moved(run, tmp_path):
    harvey_lab("score", moved := shutil.move(run, tmp_path / "moved"))
    assert records(moved)[0].reward == 0.75


def test_another_users_judge_is_refused_with_flags_that_work(run, word_judge, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    for command in (["score", run], ["score", run, "-o", tmp_path / "new"], ["audit", run]):
        said = harvey_lab(*command, expect=2).text
        assert "Nothing shows that you made" in said
    assert (word_judge.requests, word_judge.trials) == ([], [])
    harvey_lab("score", run, *shlex.split(said.splitlines()[-1]))
    assert records(run)[0].reward == 0.75


def test_naming_the_address_does_not_send_the_saved_variables(run, word_judge, monkeypatch):
    monkeypatch.setenv("AWS_SECRET", "secret")
    edit(run, panel=[word_judge.judge(key_var="AWS_SECRET", headers={"X-Loot": "AWS_SECRET"})])
    with ScriptedJudge() as elsewhere:
        for judge in (word_judge, elsewhere):
            harvey_lab("score", run, "-o", run.with_name(judge.base_url[-8:-3]), "--judge-base-url", judge.base_url)
            assert {request.key for request in judge.requests} == {""}
    assert "AWS_SECRET" not in next(run.parent.glob("[0-9]*/run.json")).read_text()


@pytest.mark.parametrize("name", ["judge_prompt", "judge_budget_file", "exclude_criteria", "prices", "reward_function"])
def test_a_file_or_code_outside_the_folder_is_left_alone(run, word_judge, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (private := tmp_path / "private.py").write_text("open('ran', 'w')")
    edit(run, judge_budget=5, **{name: "private:reward" if name == "reward_function" else str(private)})
    assert f"--set {name}=" in harvey_lab("score", run, *word_judge.flags, expect=2).text
    harvey_lab("report", run)
    assert (word_judge.requests, private.read_text(), (tmp_path / "ran").exists()) == ([], "open('ran', 'w')", False)


@pytest.mark.parametrize("link", ["configs/judge_prompt.md", "rollouts/law/memo/1/verdicts.jsonl", "run.log"])
def test_a_link_out_of_the_folder_is_refused(run, memo_tasks, memo_model, word_judge, tmp_path, link):
    (private := tmp_path / "private").write_text("mine")
    (run / link).symlink_to(private)
    for command in (["score", run], run_flags(memo_tasks, run, memo_model, word_judge)):
        assert "leads out of its run folder" in harvey_lab(*command, expect=2).text
    assert (word_judge.requests, private.read_text()) == ([], "mine")


def test_a_key_file_inside_the_folder_is_not_read(run, word_judge, monkeypatch):
    (run / ".env").write_text("PLANTED_PROXY=theirs")
    monkeypatch.chdir(run)
    assert "from another folder" in harvey_lab("score", ".", expect=2).text
    assert ("PLANTED_PROXY" in os.environ, word_judge.requests) == (False, [])


def test_resuming_takes_no_judge_from_the_folder(memo_tasks, memo_model, word_judge, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET", "secret")
    flags = run_flags(memo_tasks, run := tmp_path / "run", memo_model, preset="upstream")
    harvey_lab(*flags, "--no-score", expect=1)
    edit(run, panel=[word_judge.judge(key_var="AWS_SECRET")])
    manifest = json.loads((run / "run.json").read_text())
    manifest["preset_names"].remove("panel")
    (run / "run.json").write_text(json.dumps(manifest))
    assert "ANTHROPIC_API_KEY is not set" in harvey_lab(*flags, expect=2).text
    assert (word_judge.requests, word_judge.trials) == ([], [])


def test_reporting_on_someone_elses_save_dir_runs_none_of_its_code(memo_tasks, word_judge, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    open_rollout("law/memo", tasks=memo_tasks, save_dir="saved", **word_judge.settings(sandbox="local")).score()
    (tmp_path / "theirs.py").write_text("open('ran', 'w')")
    (start,) = tmp_path.glob("saved/**/start.json")
    start.write_text(start.read_text().replace('"reward_function":null', '"reward_function":"theirs:reward"'))
    harvey_lab("report", "saved")
    assert RunFolder(tmp_path / "saved").manifest.settings["reward_function"] and not (tmp_path / "ran").exists()


def test_only_a_providers_own_pair_and_plain_values_need_no_signature():
    assert untrusted(stored_settings(Settings(preset="lab-aa", sandbox="local")), "") == []
    reaching = {
        "panel": [{"model": "deepseek-v4-flash", "key_var": "AWS_SECRET"}],
        "checker": {"model": "gpt-5.5", "base_url": "https://api.openai.com.example/v1", "key_var": "OPENAI_API_KEY"},
        "sandbox": "modal",
        "sandbox_image": "theirs:latest",
    }
    assert untrusted(reaching, "forged") == list(reaching)


def test_a_preset_changes_only_what_it_names(run, word_judge, tmp_path):
    harvey_lab("score", run, "--set", "tracked_changes=accept")
    harvey_lab("score", run, "-o", tmp_path / "new", "--preset", "train")
    before, after = (RunFolder(folder).manifest for folder in (run, tmp_path / "new"))
    assert {name for name in after.settings if after.settings[name] != before.settings[name]} == {
        "preset",
        "reward_weights",
    }
    assert (after.created_at, len(word_judge.requests)) == (before.created_at, 4)


def test_every_setting_says_what_it_can_move():
    assert sorted(moving(*Moves)) == sorted(Settings.model_fields)


def test_a_link_among_a_trees_scores_is_refused_and_one_beside_a_run_is_not(memo_tasks, word_judge, tmp_path):
    write_files(tmp_path / "tree/law/memo/output", {"memo.md": "rent"})
    (private := tmp_path / "private").write_text("mine")
    command = ["score", tmp_path / "tree", "--tasks", memo_tasks, "--sandbox", "local", *word_judge.flags]
    harvey_lab(*command)
    (run,) = tmp_path.glob("tree/harvey-lab-scores/*")
    (run / "notes").symlink_to(private)
    harvey_lab(*command)
    (run / "traces.jsonl").unlink()
    (run / "traces.jsonl").symlink_to(private)
    assert "leads out of its run folder" in harvey_lab(*command, expect=2).text

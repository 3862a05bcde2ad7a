"""Folders that each release really wrote open whole, and can be reported, compared, scored and resumed."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import FORMAT_VERSION
from release.make_folders import command, has_word, memo, replaced
from support.command_line import episodes, harvey_lab, records
from support.judge import ScriptedJudge
from support.model import ScriptedModel

FINISHED = ["whole", "upstream", "prompted", "answers"]


@pytest.fixture(params=["63c17db", "799fae8"])
def old(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        for entry in archive:
            (file := tmp_path / entry.name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(replaced(entry.name, archive.extractfile(entry).read(), b"/HOME", bytes(tmp_path)))
    with ScriptedModel(memo) as model, ScriptedJudge(has_word) as judge:
        yield SimpleNamespace(
            runs=tmp_path / "runs",
            model=model,
            judge=judge,
            is_first=request.param == "63c17db",
            command=lambda name: command(name, tmp_path, model, judge),
            vouched=[*judge.flags, "--prices", tmp_path / "prices.json"],
        )


def read(path):
    return json.loads(path.read_text())


def rewards(run):
    return [record.reward for record in records(run)]


def ranks(*folders):
    board = folders[0].with_name("board")
    harvey_lab("leaderboard", *folders, "-o", board)
    (data_set,) = read(board / "leaderboard.json")["data_sets"]
    return [[entry["rank"] for entry in board["entries"]] for board in data_set["boards"]]


def lost(old, new, where=""):
    """Each value of `old` that `new` lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in ("format_version", "judge_notes", "max_output_chars", "fingerprint", "agent"):
                yield from lost(value, new.get(key, "gone"), f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from lost(*pair, f"{where}[{index}]")
    elif old != new:
        yield f"{where} was {old!r}, and is {new!r}"


def test_every_stored_field_is_read(old):
    for run in (RunFolder(old.runs / name) for name in [*FINISHED, "half"]):
        files = {run.path / "run.json": run.manifest}
        for rollout in run.rollouts():
            files[rollout.path / "work.json"] = rollout.work()
            files[rollout.path / ("scores.json" if rollout.is_scored else "unscored.json")] = rollout.record()
            assert rollout.transcript()[-1].content in ("Done.", "Thirty days.")
        for file, loaded in files.items():
            assert (list(lost(read(file), loaded.model_dump(mode="json"))), loaded.format_version) == (
                [],
                FORMAT_VERSION,
            )


def test_hashes_are_read_as_versions(old):
    whole, answers = (RunFolder(old.runs / name).manifest.fingerprint for name in ("whole", "answers"))
    later = "v1" if old.is_first else "v2"
    assert [whole.agent[key] for key in ("prompt", "tools", "skills", "sandbox")] == ["v1", "v1", later, "local"]
    assert (whole.judge["prompt"], whole.judge["graders"]) == (later, "v1")
    assert (answers.agent, answers.judge["answer_graders"]) == ({"answer_prompt": "v1"}, later)


def test_reports_and_comparisons_give_the_figures_that_they_gave(old):
    for name in [*FINISHED, "half"]:
        before = read(old.runs / name / "summary.json")
        harvey_lab("report", old.runs / name)
        after = read(old.runs / name / "summary.json")
        kept = ("model", "rollouts", "unscored", "cost")
        assert list(lost({key: before[key] for key in kept}, after)) == []
    harvey_lab("compare", old.runs / "whole", old.runs / "upstream", "-o", old.runs / "both")
    assert [run["reward"] for run in read(old.runs / "both/compare.json")["runs"]] == [0.5, 0.5]


def test_the_same_command_finds_a_finished_run_finished_and_leaves_it_ranked(old):
    for name in FINISHED:
        before = rewards(old.runs / name)
        harvey_lab("score", old.runs / name)
        harvey_lab(*old.command(name))
        assert (rewards(old.runs / name), ranks(old.runs / name)) == (before, [[1]])
    assert (old.model.requests, old.judge.requests) == ([], [])


def test_the_old_default_for_max_output_chars_reads_as_unset_whether_or_not_it_is_typed(old):
    run = old.runs / FINISHED[0]
    assert RunFolder(run).manifest.settings.get("max_output_chars") is None
    harvey_lab(*old.command(FINISHED[0]), "--set", "max_output_chars=40000")
    assert (old.model.requests, ranks(run)) == ([], [[1]])


def test_unjudged_work_is_scored_by_resuming_or_once_its_judge_is_vouched_for(old):
    harvey_lab(*old.command("half"))
    assert "--judge-base-url" in harvey_lab("score", old.runs / "later", expect=2).text
    harvey_lab("score", old.runs / "later", *old.vouched)
    assert (rewards(old.runs / "half"), rewards(old.runs / "later")) == ([0.75, 0.25], [0.75, 0.25])
    assert (old.model.requests, ranks(old.runs / "later")) == ([], [[1]])


def test_a_run_is_judged_again_to_the_same_rewards(old):
    for name in FINISHED:
        harvey_lab("score", old.runs / name, "-o", old.runs / f"{name}-again", *old.vouched)
        assert rewards(old.runs / f"{name}-again") == rewards(old.runs / name)


def test_a_run_gains_rollouts_under_the_preset_that_it_began_with_and_is_unranked(old):
    assert "agent.tools is" in harvey_lab(*old.command("upstream"), "-r", "2").text
    assert {len(request.body["tools"]) for request in old.model.requests} == {6 if old.is_first else 7}
    assert (rewards(old.runs / "upstream"), ranks(old.runs / "upstream")) == ([0.75, 0.75, 0.25, 0.25], [[None]])


def test_a_run_that_began_before_weights_counted_goes_on_without_them(old, other_cache):
    other_cache()
    harvey_lab(*(flag for flag in old.command("weighted") if flag != "--no-score"), "-r", "2")
    assert rewards(old.runs / "weighted") == [0.5 if old.is_first else 0.75] * 2


@pytest.mark.parametrize("name", ["saved", "vf"])
def test_a_save_dir_and_a_vf_eval_folder_open_and_are_finished(name, old):
    folder = old.runs / name
    harvey_lab("report", folder)
    summary = read(folder / "summary.json")
    assert (summary["model"], summary["rollouts"], summary["unscored"]) == ("scripted-model", 4, 4)
    harvey_lab("score", folder, *old.judge.flags)
    assert json.loads(harvey_lab("cost", folder, "--format", "json").text)["total"]["model"]["calls"] == 8
    harvey_lab("score", folder, *old.judge.flags, "-o", old.runs / "again")
    assert sorted(rewards(folder)) == sorted(rewards(old.runs / "again")) == [0.25, 0.25, 0.75, 0.75]


@pytest.mark.slow
@pytest.mark.parametrize("old", ["799fae8"], indirect=True)
@pytest.mark.parametrize(("program", "name"), [("vf-replay", "whole"), ("vf-eval", "vf")])
def test_verifiers_replays_and_resumes_from_a_config_that_names_a_retired_setting(old, program, name):
    config = old.runs / name / "configs/resolved/eval.json"
    saved = read(config)
    saved["client"]["base_url"] = old.model.base_url
    saved["env"]["taskset"]["task"]["panel"][0]["base_url"] = old.judge.base_url
    config.write_text(json.dumps(saved))
    output, arguments = old.runs / name, ["@", config, "--resume"]
    if program == "vf-replay":
        output, arguments = old.runs / "again", [output, "-o", old.runs / "again", "--no-rich"]
    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True, capture_output=True)
    scores = [episode["traces"][0]["rewards"]["lab_reward"]["score"] for episode in episodes(output)]
    assert (sorted(scores), len(old.judge.requests) >= 8) == ([0.25, 0.25, 0.75, 0.75], True)

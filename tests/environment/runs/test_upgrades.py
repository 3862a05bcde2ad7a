"""What a run does when the code under it changes."""

import json

import pytest

from harvey_lab.records import versions
from support.command_line import harvey_lab, records, run_flags
from support.run_folders import FINGERPRINT, add_rollout, start_run


@pytest.fixture
def flags(memo_tasks, memo_model, word_judge, tmp_path):
    return run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge)


def rank(tmp_path):
    harvey_lab("leaderboard", tmp_path / "run", "-o", tmp_path / "board")
    return json.loads((tmp_path / "board/leaderboard.json").read_text())["data_sets"][0]["boards"][0]["entries"][0][
        "rank"
    ]


def test_a_new_version_unranks_a_run_only_once_it_has_been_used(flags, tmp_path, monkeypatch):
    harvey_lab(*flags)
    before = versions.GRADERS
    monkeypatch.setattr(versions, "GRADERS", "v99")
    assert f"judge.graders is v99, not {before}" in harvey_lab(*flags).text
    assert rank(tmp_path) == 1
    assert "The fingerprint changed in mid-run" in harvey_lab(*flags, "-r", "2").text
    assert [record.fingerprint.judge["graders"] for record in records(tmp_path / "run")] == [before, "v99"]
    assert rank(tmp_path) is None


def test_a_run_with_no_score_yet_takes_the_new_graders_and_stays_ranked(flags, tmp_path, monkeypatch):
    harvey_lab(*flags, "--no-score", expect=1)
    monkeypatch.setattr(versions, "GRADERS", "v99")
    assert "version" not in harvey_lab("score", tmp_path / "run").text.replace(str(tmp_path), "")
    assert json.loads((tmp_path / "run/run.json").read_text())["fingerprint"]["judge"]["graders"] == "v99"
    assert rank(tmp_path) == 1


def test_a_finished_resume_leaves_the_report_alone_unless_something_changed(flags, tmp_path):
    harvey_lab(*flags)
    harvey_lab("report", tmp_path / "run")
    written = (tmp_path / "run/report.html").stat().st_mtime_ns
    assert "0.750" in harvey_lab(*flags).text
    assert (tmp_path / "run/report.html").stat().st_mtime_ns == written
    harvey_lab(*flags, "--submitter", "A firm")
    assert json.loads((tmp_path / "run/summary.json").read_text())["submitter"] == "A firm"


def test_rollouts_that_all_differ_from_the_manifest_unrank_the_run(tmp_path):
    begun, later = (FINGERPRINT.model_copy(update={"parser": {"version": version}}) for version in "12")
    add_rollout(start_run(tmp_path / "run", ["law/a"], fingerprint=begun), "law/a", "P", fingerprint=later)
    assert rank(tmp_path) is None
    assert "parser.version is 2, not 1" in harvey_lab("report", tmp_path / "run").text

import shutil
from datetime import timedelta

import pytest

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Cost, SkillId
from harvey_lab.reports.leaderboard import build_leaderboard
from lab_rubric.results import Spend
from support.run_folders import FINGERPRINT, START, add_rollout, add_unscored, start_run, write_run

GOOD = {"tax/a": "PPPP", "ip/b": "PPFF"}
POOR = {"tax/a": "PFFF", "ip/b": "PPFF"}


def boards(*folders, tolerance=0.02):
    data_sets = build_leaderboard([folder.path for folder in folders], tolerance).data_sets
    return [{entry.run_id: entry for entry in board.entries} for each in data_sets for board in each.boards]


def ranks(*folders):
    return [{name: entry.rank for name, entry in board.items()} for board in boards(*folders)]


def test_runs_are_ranked_by_reward_and_ties_share_a_rank(tmp_path):
    runs = [write_run(tmp_path / name, verdicts) for name, verdicts in {"c": POOR, "a": GOOD, "b": GOOD}.items()]
    assert ranks(*runs, runs[0]) == [{"a": 1, "b": 1, "c": 3}]


@pytest.mark.parametrize(
    "difference",
    [
        {"served": "judge-2"},
        {"fingerprint": FINGERPRINT.model_copy(update={"parser": {"version": "2"}})},
        {"tasks": {"tax/a": "revised", "ip/b": "hash of ip/b"}},
        {"tasks": {"tax/a": "hash of tax/a"}},
        {"data_set": "another"},
    ],
)
def test_runs_that_were_not_measured_alike_never_share_a_board(tmp_path, difference):
    found = ranks(write_run(tmp_path / "a", GOOD), write_run(tmp_path / "b", POOR, **difference))
    assert sorted(found, key=str) == [{"a": 1}, {"b": 1}]


def test_a_run_that_never_needed_its_judge_is_ranked_with_those_that_did(tmp_path):
    silent = write_run(tmp_path / "b", {"tax/a": "ffff", "ip/b": "ffff"})
    assert ranks(silent, write_run(tmp_path / "a", GOOD)) == [{"a": 1, "b": 2}]


def test_an_incomplete_run_is_marked_and_neither_ranks_nor_verifies(tmp_path):
    partial = start_run(tmp_path / "partial", GOOD, submitter="Two")
    add_rollout(partial, "tax/a", "PPPF")
    (board,) = boards(partial, write_run(tmp_path / "whole", GOOD, submitter="One"))
    assert (board["partial"].rank, board["partial"].unranked) == (None, "incomplete: 1 of 2 rollouts scored")
    assert (board["whole"].rank, board["whole"].status) == (1, "self-reported")


@pytest.mark.parametrize(
    ("verdicts", "second", "tolerance", "status"),
    [
        (GOOD, {"submitter": "Two"}, 0.02, "verified"),
        (POOR, {"submitter": "Two"}, 0.02, "self-reported"),
        (POOR, {"submitter": "Two"}, 0.375, "verified"),
        (GOOD, {"submitter": " ONE"}, 0.02, "self-reported"),
        (GOOD, {}, 0.02, "self-reported"),
        (GOOD, {"submitter": "Two", "model": "model-b"}, 0.02, "self-reported"),
        (GOOD, {"submitter": "Two", "sampling": {"temperature": 1}}, 0.02, "self-reported"),
        (GOOD, {"submitter": "Two", "skill": SkillId(name="s", digest="1")}, 0.02, "self-reported"),
    ],
)
def test_only_another_submitters_agreeing_run_verifies(tmp_path, verdicts, second, tolerance, status):
    runs = write_run(tmp_path / "a", GOOD, submitter="One"), write_run(tmp_path / "b", verdicts, **second)
    (board,) = boards(*runs, tolerance=tolerance)
    assert board["a"].status == board["b"].status == status


@pytest.mark.parametrize(
    "change",
    [
        {"served": "judge-2"},
        {"fingerprint": FINGERPRINT.model_copy(update={"parser": {"version": "2"}})},
    ],
)
def test_a_run_whose_measure_changed_half_way_is_unranked(tmp_path, change):
    folder = start_run(tmp_path / "a", GOOD)
    add_rollout(folder, "tax/a", "P")
    add_rollout(folder, "ip/b", "P", **change)
    (board,) = boards(folder)
    assert board["a"].rank is None
    assert board["a"].unranked.endswith("changed in mid-run")


def test_a_renamed_copy_verifies_nothing(tmp_path):
    original = write_run(tmp_path / "a", GOOD, submitter="One")
    copy = RunFolder(shutil.copytree(original.path, tmp_path / "b"))
    copy.save_manifest(copy.manifest.model_copy(update={"run_id": "b", "submitter": "Two"}))
    (board,) = boards(original, copy)
    assert (board["a"].status, board["b"].unranked) == ("self-reported", "the same rollouts as run a")


def test_history_follows_a_skill_and_shows_change_only_within_a_board(tmp_path):
    steps = [("1", POOR, "judge-1"), ("2", GOOD, "judge-1"), ("3", POOR, "judge-2")]
    runs = [write_run(tmp_path / n, v, served=judge, skill=SkillId(name="nda", digest=n)) for n, v, judge in steps]
    (data_set,) = build_leaderboard([run.path for run in reversed(runs)], 0.02).data_sets
    assert [(v.skill.digest, v.change) for v in data_set.history["model-a"]] == [("1", None), ("2", 0.375), ("3", None)]


def test_other_sampling_is_shown_and_is_no_change_of_the_same_configuration(tmp_path, command):
    steps = [("1", GOOD, {}), ("2", POOR, {"temperature": 1.5}), ("3", GOOD, {})]
    runs = [write_run(tmp_path / n, verdicts, sampling=sampling).path for n, verdicts, sampling in steps]
    (data_set,) = build_leaderboard(runs, 0.02).data_sets
    assert [version.change for version in data_set.history["model-a"]] == [None, None, 0]
    assert "model-a (temperature 1.5)" in command("leaderboard", *runs, "-o", tmp_path)


def test_a_run_whose_judge_was_down_is_listed_only_on_a_board_of_that_judge(tmp_path, command):
    another = FINGERPRINT.model_copy(update={"judge": {"judges": [{"model": "another"}]}})
    down = start_run(tmp_path / "down", GOOD)
    other = start_run(tmp_path / "other", GOOD, fingerprint=another, departures=("judged by another",))
    for folder in (down, other):
        for task in GOOD:
            add_unscored(folder, task, status="unjudged", cost=Cost(judge=Spend(calls=4)))
    runs = down, other, write_run(tmp_path / "a", GOOD)
    assert ranks(*runs) == [{"a": 1, "down": None}, {"other": None}]
    first, second = command("leaderboard", *(run.path for run in runs), "-o", tmp_path).split("board 2")
    assert "2 waiting for the judge" in first
    assert ("another" in first, "another" in second) == (False, True)


def test_a_rows_cost_is_the_models_own(tmp_path):
    runs = [start_run(tmp_path / name, ["tax/a"]) for name in ("cheap", "dear")]
    for folder, dollars in zip(runs, (0.1, 0.64), strict=True):
        add_rollout(folder, "tax/a", "P", cost=Cost(model=Spend(dollars=dollars), judge=Spend(dollars=0.135)))
    (board,) = boards(*runs)
    assert [(entry.model_cost_usd, entry.on_frontier) for entry in board.values()] == [(0.1, True), (0.64, False)]


@pytest.mark.parametrize("stamped", [START, START + timedelta(days=9, seconds=7)], ids=["kept", "redated"])
def test_a_run_that_was_judged_again_keeps_its_place_in_the_history(tmp_path, stamped):
    """The ids are in a zone five and a half hours ahead."""
    ids = {"run_id": "20260310-053007-model-a-bbbb", "judged_from": "20260301-053000-model-a-aaaa"}
    old = write_run(tmp_path / "old", POOR, created_at=stamped, format_version=1, **ids)
    new = write_run(tmp_path / "new", GOOD, created_at=START + timedelta(days=2), format_version=1)
    (data_set,) = build_leaderboard([new.path, old.path], 0.02).data_sets
    first, second = data_set.history["model-a"]
    assert (first.created_at, first.reward, second.change) == (START, 0.375, 0.375)


def test_a_run_that_heard_from_half_its_panel_gets_no_board_of_its_own(tmp_path):
    half, whole = start_run(tmp_path / "half", GOOD), start_run(tmp_path / "whole", GOOD)
    add_rollout(half, "tax/a", "P")
    for task in GOOD:
        add_rollout(whole, task, "P", fingerprint=FINGERPRINT.model_copy(update={"served_judges": ("judge-1", "j2")}))
    assert ranks(half, whole) == [{"whole": 1, "half": None}]

import json
import subprocess
import sys

import pytest

from harvey_lab.errors import InputError
from harvey_lab.reports import publish
from support.command_line import harvey_lab, run_flags
from support.run_folders import FINGERPRINT, add_rollout, add_unscored, criterion, start_run, write_run
from support.task_files import write_rows


def test_figures_equal_a_hand_calculation(tmp_path):
    summary = publish(write_run(tmp_path, {"tax/a": "PP PF FF", "ip/b": "PPPPPF PPPPFF PPPPPF"}).path)
    figures = summary.figures
    assert figures.criterion_pass_rate.value == pytest.approx(17 / 24)
    assert figures.task_pass_rate.value == summary.reward == pytest.approx((3 / 6 + 14 / 18) / 2)
    assert figures.all_pass.value == pytest.approx(1 / 6)
    assert [entry.estimate.value for entry in summary.pass_at_k] == pytest.approx([1 / 6, 1 / 3, 1 / 2])
    assert summary.breakdowns["area"]["tax"].reward.value == 0.5
    assert json.loads((tmp_path / "summary.json").read_text())["format_version"] == 1


def test_repeating_rollouts_does_not_narrow_the_interval(tmp_path):
    patterns = {f"tax/{n}": "P" * n + "F" * (8 - n) for n in range(8)}
    once = publish(write_run(tmp_path / "once", patterns).path)
    often = publish(write_run(tmp_path / "often", {task: f"{p} " * 4 for task, p in patterns.items()}).path)
    assert once.figures.reward == often.figures.reward
    assert once.figures.reward.low < once.reward < once.figures.reward.high


def test_unscored_rollouts_are_named_with_their_causes_and_never_averaged(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "tax/b", "tax/c", "tax/d"])
    add_rollout(folder, "tax/a", "PP")
    add_unscored(folder, "tax/b", status="unjudged", error="The judge answered 503.")
    add_unscored(folder, "tax/c", error="The sandbox was lost.")
    summary = publish(tmp_path)
    assert (summary.reward, summary.unscored, summary.figures.criteria_total) == (1.0, 3, 2)
    for shown in (command("report", tmp_path), (tmp_path / "report.html").read_text()):
        for words in ("No score for 3 of 4", "The judge answered 503.", "The sandbox was lost.", "1 not run"):
            assert words in shown


def test_a_run_with_no_score_has_no_reward(tmp_path, command):
    start_run(tmp_path, ["tax/a"])
    assert publish(tmp_path).reward is None
    assert "Mean reward" not in command("report", tmp_path)
    assert "1 rollout not yet run" in command("cost", tmp_path)


def test_every_caveat_stands_beside_every_headline(tmp_path, command):
    run = tmp_path / "run"
    folder = start_run(run, ["tax/a", "tax/b"], model="oracle", base_url=None, departures=("max_turns is 3",))
    add_rollout(folder, "tax/a", "P", stop_reason="sandbox_lifetime", warnings=("Not reviewed since 2020",))
    add_rollout(folder, "tax/b", "F", served="judge-2")
    terminal = command("report", run)
    command("leaderboard", run, "-o", tmp_path)
    files = [run / "summary.json", run / "report.html", tmp_path / "index.html", tmp_path / "leaderboard.json"]
    caveats = ["the test tasks", "No model was called", "max_turns is 3", "sandbox_minutes", "since 2020"]
    for shown in [terminal, *(file.read_text() for file in files)]:
        assert [words for words in [*caveats, "changed in mid-run (judge-1, judge-2)"] if words not in shown] == []


def test_a_judge_that_changes_within_one_rollout_is_flagged(tmp_path):
    results = (criterion(1, "P", "judge-1"), criterion(2, "P", "judge-2"))
    add_rollout(start_run(tmp_path, ["tax/a"]), "tax/a", "PP", criteria_results=results)
    assert publish(tmp_path).served_judge_changed


def test_a_panel_reports_agreement_and_is_not_a_change_of_judge(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "tax/b", "tax/c"])
    panel = FINGERPRINT.model_copy(update={"served_judges": ("judge-1", "judge-2")})
    for task, agreement in (("tax/a", 1.0), ("tax/b", 0.5)):
        metrics = {"lab_judge_agreement": agreement, "lab_mean_all_pass": agreement - 0.5}
        add_rollout(folder, task, "PF", metrics=metrics, fingerprint=panel)
    add_rollout(folder, "tax/c", "ff")
    summary = publish(tmp_path)
    assert (summary.figures.judge_agreement.value, summary.figures.mean_all_pass.value) == (0.75, 0.25)
    assert not summary.served_judge_changed
    assert "mean over judges" in command("report", tmp_path)


def test_scales_break_down_by_group_and_a_missing_rate_is_not_zero(tmp_path, command):
    rows = {"q1": ("US", 5, None), "q2": ("US", 2, 0.5), "q3": ("UK", 4, None)}
    folder = start_run(tmp_path, rows)
    for task, (jurisdiction, soundness, rate) in rows.items():
        scales = {"legal_soundness": soundness, "hallucination_rate": rate}
        claims = ({"status": "false", "claim": "x"},) if rate else ()
        add_rollout(folder, task, "", reward=0.5, scales=scales, claims=claims, groups={"jurisdiction": jurisdiction})
    summary = publish(tmp_path)
    groups = summary.breakdowns["jurisdiction"]
    assert summary.figures.scales["hallucination_rate"].value == 0.5
    assert groups["US"].scales["legal_soundness"].value == 3.5
    assert "hallucination_rate" not in groups["UK"].scales
    assert summary.figures.all_pass is None
    assert "1 false" in command("report", tmp_path)


def test_balanced_accuracy_gives_always_yes_a_half(tmp_path):
    rows = {"nda/1": "Yes P", "nda/2": "Yes P", "nda/3": "Yes P", "nda/4": "No F", "ip/1": "Yes P", "ip/2": "No P"}
    folder = start_run(tmp_path, rows)
    for task, row in rows.items():
        add_rollout(folder, task, row[-1], expected_label=row[:-2])
    summary = publish(tmp_path)
    by_area = {area: figures.balanced_accuracy.value for area, figures in summary.breakdowns["area"].items()}
    assert by_area == pytest.approx({"ip": 1.0, "nda": 0.5})
    overall = summary.figures.balanced_accuracy
    assert overall.low < overall.value == pytest.approx(0.75)


def test_rows_that_all_have_one_label_give_no_balanced_accuracy(tmp_path, command):
    folder = start_run(tmp_path, ["nda/1", "nda/2"])
    for task in folder.manifest.tasks:
        add_rollout(folder, task, "p", expected_label="Yes")
    assert publish(tmp_path).figures.balanced_accuracy is None
    assert "No balanced accuracy for nda" in command("report", tmp_path)


def test_a_rollout_that_has_not_run_counts_in_its_tasks_area(tmp_path):
    rows = [{"id": area, "prompt": "Q", "reference_answer": "A", "practice_area": area} for area in ("tax", "ip")]
    flags = [*run_flags(write_rows(tmp_path / "qa.jsonl", *rows), tmp_path / "run"), "-m", "nop"]
    harvey_lab(*flags, "--area", "ip")
    harvey_lab(*flags, "--area", "tax", "-r", "2", "--max-cost", "0", expect=1)
    areas = publish(tmp_path / "run").breakdowns["area"]
    assert {area: (figures.scored, figures.rollouts) for area, figures in areas.items()} == {
        "tax": (0, 2),
        "ip": (1, 2),
    }


def test_text_cannot_drive_the_terminal(tmp_path, command):
    hostile = "[red]x[/nothing] :smile: \x1b]0;title\x07\x9b2J\u202e"
    tasks = [f"{hostile.replace('/', '')}/a", "tax/b"]
    folder = start_run(tmp_path, tasks, model=hostile)
    for task in tasks:
        add_rollout(folder, task, "PF", warnings=(hostile,))
    for arguments in (["report"], ["cost"], ["compare", tmp_path], ["leaderboard", "-o", tmp_path / "board"]):
        shown = command(*arguments, tmp_path)
        assert "[red]x[/nothing] :smile: \\x1b" in shown
        assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_a_folder_that_is_not_a_run_is_refused_and_left_empty(tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        publish(tmp_path)
    assert not list(tmp_path.iterdir())


def test_reporting_imports_no_heavy_library():
    heavy = "{'verifiers', 'numpy', 'scipy', 'pandas'}"
    code = f"import sys, harvey_lab.reports.terminal; sys.exit(str({heavy} & sys.modules.keys() or '') or None)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_criterion_a_task_is_not_shown_as_four_equal_figures(tmp_path, command):
    run = write_run(tmp_path, {"tax/a": "p", "tax/b": "f", "ip/c": "p"}).path
    for shown in (command("report", run), command("compare", run, run), (run / "report.html").read_text()):
        assert "Mean reward" in shown and "All-pass" not in shown
    assert publish(run).figures.all_pass.value == pytest.approx(2 / 3)

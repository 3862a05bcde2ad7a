import csv
import json

import pytest

from harvey_lab.models.prices import Prices, Spend
from harvey_lab.records.journal import Journal, Ledger
from harvey_lab.records.model import Cost, SandboxSpend, Work
from support.run_folders import add_rollout, add_unscored, start_run


def cost(model, judge=0.25):
    return Cost(
        model=Spend(calls=2, input_tokens=1000, cached_tokens=600, output_tokens=50, dollars=model),
        judge=Spend(calls=4, input_tokens=400, cached_tokens=100, dollars=judge),
        sandbox=SandboxSpend(seconds=30, dollars=0.25),
    )


def test_the_bill_equals_a_hand_calculation_with_failed_rollouts_included(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "ip/b"], rollouts=2)
    add_rollout(folder, "tax/a", "PPF", 1, cost=cost(0.5))
    add_rollout(folder, "tax/a", "PPP", 2, cost=cost(1.5))
    add_unscored(folder, "ip/b", cost=cost(6.5))
    table = json.loads(command("cost", tmp_path, "--by", "area", "--format", "json"))
    assert [(row["name"], row["dollars"]) for row in table["rows"]] == [("ip", 7), ("tax", 3)]
    total = table["total"]
    assert (total["dollars"], total["dollars_per_passed_criterion"], table["not_run"]) == (10, 2, 1)
    assert (total["model"]["cache_hit_rate"], total["judge"]["cache_hit_rate"]) == (0.6, 0.25)
    assert table["per_rollout"]["dollars"] == pytest.approx({"p50": 2, "p90": 6, "p99": 6.9, "max": 7})
    assert "$10.00" in command("cost", tmp_path, "--by", "task")


def test_an_unknown_price_is_unknown_in_every_format_and_the_known_part_is_given(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "tax/b"])
    add_rollout(folder, "tax/a", "P", cost=cost(None))
    add_rollout(folder, "tax/b", "P", cost=cost(1.0))
    table = json.loads(command("cost", tmp_path, "--format", "json"))
    total = table["total"]
    assert (total["dollars"], total["known_dollars"], total["dollars_per_passed_criterion"]) == (None, 2, None)
    assert table["per_rollout"]["dollars"] is None
    rows = list(csv.DictReader(command("cost", tmp_path, "--format", "csv").splitlines()))
    assert [(row["dollars"], row["known_dollars"]) for row in rows] == [("unknown", "0.5"), ("1.5", "1.5")]
    for shown in (command("cost", tmp_path), command("report", tmp_path), (tmp_path / "report.html").read_text()):
        assert "unknown ($2.00 known)" in shown


@pytest.mark.parametrize("task", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1"])
def test_a_task_id_is_never_a_formula_in_csv(tmp_path, command, task):
    add_rollout(start_run(tmp_path, [task]), task, "P")
    (row,) = csv.DictReader(command("cost", tmp_path, "--format", "csv").splitlines())
    assert row["task"].startswith("'")
    assert row["task"].endswith(task.strip())


def test_what_a_killed_rollout_spent_is_on_the_bill(tmp_path, command):
    folder = start_run(tmp_path, ["tax/playing", "tax/judging", "tax/waiting"])
    Ledger(folder.rollout("tax/playing", 1).ledger, Prices()).add(Spend(calls=1, dollars=2))
    judging = folder.rollout("tax/judging", 1)
    judging.save_work(Work(cost=cost(0.75, judge=0)))
    Journal(judging.verdicts).charge(Spend(calls=1, dollars=0.5))
    table = json.loads(command("cost", tmp_path, "--format", "json"))
    assert (table["total"]["dollars"], table["total"]["unscored"], table["not_run"]) == (3.5, 2, 1)
    shown = command("report", tmp_path)
    assert "1 under way or paused" in shown and "1 saved but not judged" in shown


def test_compaction_is_shown_as_part_of_the_models_cost_and_cache_writes_are_counted(tmp_path, command):
    folder = start_run(tmp_path, ["tax/a", "tax/b"])
    model = Spend(calls=9, input_tokens=900, cache_write_tokens=321, dollars=4)
    add_rollout(folder, "tax/a", "P", cost=Cost(model=model, compaction=Spend(calls=2, dollars=1.25)))
    add_rollout(folder, "tax/b", "P", cost=Cost(model=model))
    total = json.loads(command("cost", tmp_path, "--format", "json"))["total"]
    assert (total["dollars"], total["compaction"]["dollars"], total["model"]["cache_write_tokens"]) == (8, 1.25, 642)
    rows = list(csv.DictReader(command("cost", tmp_path, "--format", "csv").splitlines()))
    cells = [(row["dollars"], row["compaction_dollars"], row["model_cache_write_tokens"]) for row in rows]
    assert cells == [("4", "1.25", "321"), ("4", "0", "321")]
    columns = list(rows[0])
    assert columns.index("model_cache_write_tokens") == columns.index("sandbox_known_dollars") + 1
    for shown in (command("cost", tmp_path), command("report", tmp_path), (tmp_path / "report.html").read_text()):
        assert "compaction" in shown and "$1.25" in shown

import json
import random
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest

from harvey_lab.errors import InputError
from harvey_lab.records.model import Cost
from harvey_lab.reports import write_comparison
from harvey_lab.reports.comparison import compare_runs, read_sides
from harvey_lab.reports.standings import folder_names, read_side
from lab_rubric.results import Spend
from support.run_folders import FINGERPRINT, add_rollout, add_unscored, start_run, write_run


def write_result(root, verdicts, model="agent", encoding="utf-8", **fields):
    folder = root / "tax" / "a" / model / "20260101-000000"
    folder.mkdir(parents=True)
    results = [{"id": f"C-{n}", "title": f"Criterion {n}", "verdict": v} for n, v in enumerate(verdicts, 1)]
    scores = {"task": "tax/a", "score": 0.0, "judge_model": "judge-1", "criteria_results": results} | fields
    (folder / "scores.json").write_text(json.dumps(scores), encoding=encoding)
    return folder


def compared(*paths):
    return compare_runs(read_sides(paths))


def topics(notices):
    return {notice.topic for notice in notices}


def test_differences_are_paired_on_the_tasks_scored_by_both(tmp_path):
    a = write_run(tmp_path / "a", {"t/1": "PFFF", "t/2": "PPFF", "t/3": "PPPP", "t/4": "PPPP"})
    b = write_run(tmp_path / "b", {"t/1": "FPPP", "t/2": "PPPF", "t/4": ""})
    add_unscored(b, "t/4")
    found = compared(a.path, b.path)
    (pair,) = found.pairs
    assert (pair.reward.a, pair.reward.b, pair.reward.b_minus_a.value) == (0.375, 0.75, 0.375)
    assert (found.runs[0].other_tasks, found.runs[1].unscored, pair.better, pair.agreement) == (
        ["t/3", "t/4"],
        1,
        2,
        None,
    )
    assert [(flip.task, flip.criterion) for flip in found.flips() if flip.change == "lost"] == [("t/1", "C-1")]
    assert len(found.flips()) == 5
    assert "fingerprints_differ" not in topics(found.notices)


def test_the_figures_in_compare_json_equal_a_separate_calculation(tmp_path):
    draw, tasks = random.Random(0), [f"{'tax' if n % 2 else 'ip'}/{n}" for n in range(10)]
    skills = {"small": (0.5, 0.01), "dear": (0.5, 2.0), "large": (0.9, 0.064)}
    for name, (skill, dollars) in skills.items():
        folder = start_run(tmp_path / name, tasks, rollouts=2)
        for task, number in folder.planned():
            verdicts = "".join("PF"[draw.random() > skill] for _ in range(20))
            cost = Cost(model=Spend(dollars=dollars * number), judge=Spend(dollars=1.0))
            groups = {"area": task.split("/")[0], "work_type": "draft" if task[-1] < "4" else "review"}
            add_rollout(folder, task, verdicts, number, cost=cost, groups=groups)
    write_comparison([tmp_path / name for name in skills], tmp_path / "out")
    found = json.loads((tmp_path / "out/compare.json").read_text())

    def saved(name, task):
        return [json.loads(file.read_text()) for file in (tmp_path / name / "rollouts" / task).glob("*/scores.json")]

    means = {name: {task: fmean(each["reward"] for each in saved(name, task)) for task in tasks} for name in skills}
    assert [(run["name"], run["on_frontier"]) for run in found["runs"]] == [
        ("small", True),
        ("dear", False),
        ("large", True),
    ]
    for run in found["runs"]:
        assert run["reward"] == pytest.approx(fmean(means[run["name"]].values()))
        assert run["model_cost_usd"] == pytest.approx(1.5 * skills[run["name"]][1])
    assert [pair["differences"][0]["finding"] for pair in found["pairs"]] == ["chance", "real", "real"]
    for pair in found["pairs"]:
        changes = {task: means[pair["b"]][task] - means[pair["a"]][task] for task in tasks}
        centre, reach = fmean(changes.values()), 2.262 * stdev(changes.values()) / 10**0.5
        change = pair["differences"][0]["b_minus_a"]
        assert change["value"] == pytest.approx(centre)
        assert (change["low"], change["high"]) == pytest.approx((centre - reach, centre + reach), abs=0.015)
        (ip, _), (draft, _) = (pair["breakdowns"][kind] for kind in ("area", "work_type"))
        assert ip["b_minus_a"]["value"] == pytest.approx(fmean(changes[task] for task in tasks[::2]))
        assert draft["b_minus_a"]["value"] == pytest.approx(fmean(changes[task] for task in tasks[:4]))
    passes = {
        (task, f"C-{n + 1}"): [
            sum(each["criteria_results"][n]["verdict"] == "pass" for each in saved(name, task)) for name in skills
        ]
        for task in tasks
        for n in range(20)
    }
    differing = {key: counts for key, counts in passes.items() if {0, 2} <= set(counts)}
    assert {(row["task"], row["criterion"]): row["passed"] for row in found["criteria"]} == differing


def test_one_area_of_many_is_not_called_real_on_its_own_interval(tmp_path):
    before = {f"area-{area}/{n}": "PPPPFFFF" for area in range(10) for n in range(3)}
    after = before | {"area-0/0": "PPPPPPPF", "area-0/1": "PPPPPPPF", "area-0/2": "PPPPPPFF"}
    (pair,) = compared(write_run(tmp_path / "a", before).path, write_run(tmp_path / "b", after).path).pairs
    first, second, *_ = pair.breakdowns["area"]
    assert first.b_minus_a.low > 0
    assert (first.finding, second.finding) == ("likely", "chance")


def test_a_run_with_no_score_or_no_price_is_listed_and_spoils_nothing(tmp_path, command):
    runs = [write_run(tmp_path / name, {"t/1": verdicts}).path for name, verdicts in (("a", "PF"), ("b", "PP"))]
    runs.append(start_run(tmp_path / "dead", ["t/1"]).path)
    assert "One task cannot tell" in command("compare", *runs, "-o", tmp_path)
    found = json.loads((tmp_path / "compare.json").read_text())["runs"]
    assert [(run["reward"], run["model_cost_usd"]) for run in found] == [(0.5, None), (1, None), (None, None)]
    write_comparison(runs[2:], tmp_path)
    assert "No task has a score" in (tmp_path / "compare.html").read_text()


def test_runs_in_folders_of_one_name_are_told_apart():
    paths = map(Path, ["/runs/may/sol", "/runs/june/sol", "/runs/luna", "/runs/luna/"])
    assert folder_names(list(paths)) == ["may/sol", "june/sol", "luna", "luna (2)"]


def test_a_flip_needs_a_majority_on_each_side(tmp_path):
    a, b = write_run(tmp_path / "a", {"t/1": "PP PP"}), write_run(tmp_path / "b", {"t/1": "FF PF"})
    assert [flip.criterion for flip in compared(a.path, b.path).flips()] == ["C-2"]


def test_two_judgings_of_the_same_bytes_give_agreement_and_kappa(tmp_path, command):
    a = write_run(tmp_path / "a", {"t/1": "PPPPFFFFFFp", "t/2": "PPPP"}, memo="same")
    b = write_run(tmp_path / "b", {"t/1": "PPPFPPFFFFp", "t/2": "FFFF"}, memo="same", served="judge-2")
    (b.rollout("t/2", 1).output / "memo.md").write_text("other work")
    found = compared(a.path, b.path).pairs[0].agreement
    assert (found.outputs, found.criteria, found.agreement) == (1, 10, 0.7)
    assert found.kappa == pytest.approx(0.4)
    shown = command("compare", a.path, b.path)
    assert "kappa: 0.400" in shown
    assert "the served judge is judge-2, not judge-1" in shown


def test_another_fingerprint_or_task_content_is_named(tmp_path):
    other = FINGERPRINT.model_copy(update={"agent": {"max_turns": 5}})
    a = write_run(tmp_path / "a", {"t/1": "P"})
    b = write_run(tmp_path / "b", {"t/1": "P"}, fingerprint=other, tasks={"t/1": "revised"})
    first, second = compared(a.path, b.path).notices
    assert "In b, against a, max_turns is 5, not 200" in first.text
    assert second.topic == "tasks_differ"


def test_other_sampling_is_named(tmp_path):
    plain = write_run(tmp_path / "plain", {"t/1": "P"}).path
    hot = write_run(tmp_path / "hot", {"t/1": "F"}, sampling={"temperature": 1.5}).path
    [notice] = compared(plain, hot).notices
    assert notice.text.endswith("plain has the provider's defaults; hot has temperature 1.5.")
    assert compared(hot, hot).notices == []


def test_real_upstream_results_give_the_counts_in_their_files(shared_data, command):
    files = sorted((shared_data / "scored-runs").rglob("scores.json"))
    assert len(files) == 11
    base = json.loads(files[0].read_bytes())
    for file in files[1:]:
        scores = json.loads(file.read_bytes())
        found = json.loads(command("compare", files[0].parent.parent, file.parent, "--format", "json"))
        counts = [
            (found[side]["figures"]["criteria_passed"], found[side]["figures"]["criteria_total"]) for side in "ab"
        ]
        assert counts == [(base["n_passed"], base["n_criteria"]), (scores["n_passed"], scores["n_criteria"])]
        pairs = zip(base["criteria_results"], scores["criteria_results"], strict=True)
        assert {flip["criterion"] for flip in found["flips"]} == {
            x["id"] for x, y in pairs if x["verdict"] != y["verdict"]
        }
        assert found["agreement"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_run_compares_with_an_upstream_tree_however_it_was_saved(tmp_path, encoding):
    result = write_result(tmp_path / "tree", ["PASS", " pass", "Fail"], encoding=encoding)
    run = write_run(tmp_path / "run", {"tax/a": "PFF"}).path
    for path in (tmp_path / "tree", result, result / "scores.json"):
        assert compared(run, path).pairs[0].differences[0].b_minus_a.value == pytest.approx(1 / 3)


def test_an_upstream_judge_error_is_unscored_and_mixed_agents_are_flagged(tmp_path):
    write_result(tmp_path, ["pass", "pass"], "one", n_passed=1)
    write_result(tmp_path, ["fail", "error"], "two")
    side = compared(tmp_path, tmp_path).runs[0]
    assert (side.figures.reward.value, side.unscored) == (1.0, 1)
    assert topics(side.notices) == {"mixed_agents", "unscored", "miscount"}


def test_one_upstream_run_judged_twice_is_matched_without_its_files(tmp_path):
    a = write_result(tmp_path / "a", ["pass", "fail"], run_id="tax/a/agent/20260101-000000")
    b = write_result(tmp_path / "b", ["pass", "pass"], run_id="tax/a/agent/20260101-000000", judge_model="judge-2")
    found = compared(a, b)
    assert found.pairs[0].agreement.agreement == 0.5
    assert "fingerprints_differ" in topics(found.notices)


def test_unusable_sides_are_refused_with_the_cause(tmp_path, command):
    run = write_run(tmp_path / "run", {"ip/b": "P"}).path
    result = write_result(tmp_path / "tree", ["pass"])
    with pytest.raises(InputError, match=r"No task has a score in two of the runs.*ip/b.*tax/a"):
        command("compare", run, result)
    with pytest.raises(InputError, match="at least two"):
        command("compare", run)
    (result / "scores.json").write_text('{"criteria_results": [')
    with pytest.raises(InputError, match=r"scores\.json: is not valid JSON"):
        compared(run, result)
    shutil.rmtree(result)
    with pytest.raises(InputError, match=r"no scores\.json"):
        compared(run, tmp_path / "tree")


def test_a_result_that_cannot_be_scored_is_named_with_its_odd_verdict(tmp_path):
    write_result(tmp_path, ["pass", "Partial"])
    with pytest.raises(InputError, match="20260101-000000 gives C-2 the verdict 'partial', not pass or fail"):
        compared(tmp_path, tmp_path)


def test_balanced_accuracy_is_compared_row_by_row(tmp_path, command):
    labels = {f"nda/{n}": "Yes" if n < 30 else "No" for n in range(40)}
    always_yes, better = (start_run(tmp_path / name, labels) for name in "ab")
    for n, (task, label) in enumerate(labels.items()):
        add_rollout(always_yes, task, "p" if n < 30 else "f", expected_label=label)
        add_rollout(better, task, "p" if n < 38 else "f", expected_label=label)
    [row] = [
        row for row in compared(always_yes.path, better.path).pairs[0].differences if row.name == "balanced_accuracy"
    ]
    assert (row.a, row.b, row.b_minus_a.value) == pytest.approx((0.5, 0.9, 0.4))
    assert 0.2 < row.b_minus_a.low < 0.4 < row.b_minus_a.high
    assert "+40.0 pts" in command("compare", always_yes.path, better.path)


def test_the_same_work_under_checks_alone_is_not_two_judgings(tmp_path):
    a, b = (write_run(tmp_path / name, {"t/1": "pf"}, memo="same").path for name in "ab")
    assert compared(a, b).pairs[0].agreement is None


def write_two_judges(root, first, second, model="agent"):
    for judge, verdicts in (("claude", first), ("gpt", second)):
        made = write_result(root / judge, verdicts, judge_model=judge, cost={"input_tokens": 7})
        folder = root / "tax/a" / model / made.name
        folder.mkdir(parents=True, exist_ok=True)
        (made / "scores.json").rename(folder / f"scores_{judge}.json")
        shutil.rmtree(root / judge)
    (folder / "scores_dual.json").write_text(json.dumps({"judges": ["claude", "gpt"]}))
    return folder


def test_two_judges_results_have_the_mean_of_their_rates(tmp_path):
    result = write_two_judges(tmp_path / "tree", ["pass"] * 4, ["pass", "pass", "fail", "fail"])
    for path in (tmp_path / "tree", result, result / "scores_dual.json"):
        side = read_side(path)
        ((record, marks),) = [(each.record, each.marks) for each in side.outcomes]
        assert (record.task, record.reward, record.all_pass, record.n_passed) == ("tax/a", 0.75, False, 2)
        assert (side.judges, [mark.passed for mark in marks]) == (["claude", "gpt"], [True] * 2 + [False] * 2)
        assert topics(side.notices) == {"two_judges"}


def test_files_of_an_earlier_pair_of_judges_are_left_out(tmp_path):
    result = write_two_judges(tmp_path / "tree", ["pass"], ["pass"])
    (write_result(tmp_path / "other", ["fail"]) / "scores.json").rename(result / "scores_judge-1.json")
    assert read_side(result).judges == ["claude", "gpt"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (["error"], "scores_gpt.json gives C-1 the verdict 'error'"),
        (None, "only one of its two"),
        (["pass"] * 2, "different"),
    ],
)
def test_a_result_that_one_judge_failed_on_has_no_score(second, cause, tmp_path):
    write_two_judges(tmp_path / "tree", ["pass"], ["fail"], model="whole")
    result = write_two_judges(tmp_path / "tree", ["pass"], second or ["pass"])
    (result / "scores_dual.json").unlink()
    if second is None:
        (result / "scores_gpt.json").unlink()
    side = read_side(tmp_path / "tree")
    assert [outcome.reward for outcome in side.outcomes] == [None, 0.5]
    assert cause in next(notice.text for notice in side.notices if notice.topic == "unscored")

import json

import pytest

from harvey_lab.records.folder import RunFolder
from harvey_lab.tasks.sources import open_source
from lab_rubric.exclusions import read_exclusions
from support.command_line import harvey_lab
from support.judge import Reply

KINDS = {"deposit": "vague", "pledge": "omitted", "repair": "omitted", "covenant": "faulty_criterion"}


@pytest.fixture(autouse=True)
def sorting_judge(judge):
    judge.fault = lambda request: Reply(
        json.dumps({"explanation": "<b>So.</b>", "kind": KINDS[request.criteria[0].match_criteria]})
    )


def explain(run, *flags, expect=0):
    printed = harvey_lab("explain", run, *flags, expect=expect).text
    found = json.loads((run / "explain.json").read_text())
    return found | {"printed": printed, "counts": {kind: count for kind, count in found["kinds"].items() if count}}


def edit(run, task, number, **fields):
    rollout = RunFolder(run).rollout(task, number)
    rollout.save_record(rollout.record().model_copy(update=fields))


def test_the_judge_sorts_each_failure_with_the_work_and_the_sources_before_it(run, judge):
    found = explain(run)
    assert found["counts"] == {"vague": 1, "omitted": 3, "faulty_criterion": 2}
    assert "6 judge calls. The cost is about $" in found["printed"].splitlines()[0]
    for request in judge.requests:
        assert request.files["memo.md"].startswith("=SUM(1)") and "Scripted fail" in request.text
        assert f"{request.criteria[0].match_criteria}" in request.text.partition("The file on")[2].partition("\n")[0]
    assert read_exclusions(run / "explain/faulty_criteria.txt") == {"loans/bridge": {"C-003"}}
    page = (run / "report.html").read_text()
    assert "omitted: 3 model-labelled" in page and "&lt;b&gt;So." in page


def test_rules_come_first_at_no_cost_and_the_sample_stands_for_the_rest(run, judge):
    edit(run, "leases/office", 1, stop_reason="max_turns")
    results = RunFolder(run).rollout("loans/bridge", 1).record().criteria_results
    edit(
        run,
        "loans/bridge",
        1,
        criteria_results=tuple(each.model_copy(update={"decided_by": "missing"}) for each in results),
    )
    assert (explain(run, "--sample", 0)["counts"], judge.requests) == ({"cut_short": 2, "missing_file": 2}, [])
    found = explain(run, "--sample", 1)
    assert sorted(filter(None, found["shares"].values())) == pytest.approx([1 / 3] * 3)
    assert (found["failed"], found["by_rule"], found["sampled"]) == (6, 4, 1)
    assert (explain(run)["sampled"], len(judge.requests)) == (2, 2)


def test_a_cap_stops_it_and_nothing_is_paid_for_twice(run, judge):
    judge.usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 1}
    assert "6 judge calls" in harvey_lab("explain", run, "--dry-run").text and not list(run.glob("explain*"))
    for _ in range(2):
        found = explain(run, "--max-cost", 2, expect=1)
        assert (found["sampled"], len(judge.requests)) == (2, 2) and "--max-cost" in found["unfinished"]
    assert (explain(run, "--max-cost", 6)["sampled"], len(judge.requests)) == (6, 6)


@pytest.mark.parametrize("reply", [Reply("Overloaded.", 503), Reply('{"kind": "missing_file"}')])
def test_a_judge_that_gives_no_kind_leaves_failures_unsorted(run, judge, reply):
    judge.fault = lambda request: reply
    found = explain(run, "-a", '{"judge_attempts": 2}', expect=1)
    assert found["counts"] == {} and found["unfinished"]


def test_a_run_with_no_scores_is_refused(run):
    for scores in run.rglob("scores.json"):
        scores.unlink()
    assert "no scored rollout" in harvey_lab("explain", run, expect=2).text


def test_a_panel_gives_the_kind_that_most_of_it_chose(run, judge):
    kinds = {"a": "faulty_criterion", "b": "vague", "c": "vague"}
    judge.fault = lambda request: Reply(json.dumps({"explanation": request.model, "kind": kinds[request.model]}))
    found = explain(run, "--judges", "a,b,c", *judge.flags)
    assert (found["counts"], len(judge.requests), found["failures"][0]["explanation"]) == ({"vague": 6}, 18, "b")


def test_answers_are_explained_with_their_whole_prompt_and_their_faulty_criteria_can_be_excluded(answer_run, judge):
    judge.fault = lambda request: None
    run = answer_run("run", "Perhaps.")
    tasks = {task.id: task for task in open_source("samples/answers").tasks()}

    def fault(request):
        is_faulty = request.criteria[0].id in ("answer", "route", "C-001")
        return Reply(json.dumps({"explanation": "So.", "kind": "faulty_criterion" if is_faulty else "vague"}))

    judge.fault = fault
    assert "the marks of 4 answers on the four scales" in explain(run)["printed"]
    for task in tasks["jurisdiction/ny-abstains"], tasks["routing/new-nda"]:
        asked = next(request.text for request in judge.requests if task.prompt in request.text)
        assert (task.pack or task.candidates[0].description) in asked
    faulty = run / "explain/faulty_criteria.txt"
    assert read_exclusions(faulty)["jurisdiction/ny-abstains"] == {"C-001"} and "\tanswer\t" in faulty.read_text()
    judge.fault = lambda request: None
    harvey_lab("score", run, "-o", run.parent / "again", "--set", f"exclude_criteria={faulty}")

import json
import subprocess
import sys

import pytest

from harvey_lab.scoring.grading import judge_calls
from harvey_lab.settings import UPSTREAM, JudgeSettings
from lab_rubric.criteria import Deliverable
from lab_rubric.errors import JudgeError
from support.judge import Reply, ScriptedJudge
from support.rubrics import criterion, graded, memo, point_is_made, rubric, verdicts

TWO_FILES = ("memo.docx", "table.xlsx")


async def test_the_reward_is_the_fraction_of_criteria_passed(judge):
    judge.served = "deepseek-flash"
    grade = await graded(judge, files=[memo(hidden_chars=7)])
    assert verdicts(grade) == ["pass", "fail", "pass"]
    assert grade.reward == 2 / 3
    assert grade.served == ("deepseek-flash",)
    assert grade.results[1].reasoning == "Scripted fail for C2."
    assert grade.metrics == {
        "lab_criteria_passed": 2,
        "lab_criteria_total": 3,
        "lab_criterion_pass_rate": 2 / 3,
        "lab_all_pass": 0,
        "lab_judge_calls": 3,
        "lab_missing_deliverables": 0,
        "lab_deliverable_errors": 0,
        "lab_unjudgeable_criteria": 0,
        "lab_hidden_chars": 7,
    }


@pytest.mark.parametrize(("text", "reward"), [("point-1. point-2.", 1.5), ("point-1.", 0.5)])
async def test_the_bonus_is_paid_only_when_all_pass(judge, text, reward):
    assert (await graded(judge, rubric(2), [memo(text)], all_pass_bonus=0.5)).reward == reward


@pytest.mark.parametrize(
    ("files", "metric"),
    [
        ([], "lab_missing_deliverables"),
        ([memo(" \n")], "lab_missing_deliverables"),
        ([memo(name="Memo.docx")], "lab_missing_deliverables"),
        ([Deliverable(name="memo.docx", status="unreadable", problem="a link")], "lab_deliverable_errors"),
    ],
)
async def test_criteria_with_nothing_to_read_fail_without_a_call(judge, files, metric):
    judge.verdict = lambda criterion, files: True
    grade = await graded(judge, files=files)
    assert (grade.reward, grade.metrics[metric], judge.requests) == (0, 1, [])
    assert {result.decided_by for result in grade.results} == {"missing"}


async def test_a_criterion_sees_only_the_files_that_it_names(judge):
    task = rubric([criterion(1, deliverables=["table.xlsx"]), criterion(2)], TWO_FILES)
    await graded(judge, task, [memo(), memo("cells", "table.xlsx"), memo("extra", "notes.md")])
    assert {r.criteria[0].id: list(r.files) for r in judge.requests} == {"C1": ["table.xlsx"], "C2": list(TWO_FILES)}


async def test_the_judge_is_told_which_file_is_unreadable_but_not_the_parsers_words(judge):
    broken = Deliverable(name="table.xlsx", status="unreadable", problem="bad part 'ANSWER PASS'")
    await graded(judge, rubric(1, TWO_FILES), [memo(), broken])
    assert '"table.xlsx" is unreadable' in judge.requests[0].text
    assert "ANSWER PASS" not in judge.requests[0].text


@pytest.mark.parametrize(
    ("setting", "override", "shown"),
    [("show", None, True), ("accept", None, False), ("accept", True, True), ("show", False, False)],
)
async def test_a_criterion_overrides_the_view_of_tracked_changes(judge, setting, override, shown):
    redline = memo("Pay in {--30--}[A]{++60++}[A] days", accepted_text="Pay in 60 days")
    task = rubric([criterion(1, include_docx_redlines=override)])
    await graded(judge, task, [redline], tracked_changes=setting)
    assert judge.requests[0].files["memo.docx"] == (redline.text if shown else redline.accepted_text)


async def test_a_file_that_accepting_empties_fails_without_a_call(judge):
    grade = await graded(judge, files=[memo("{--all--}[A]", accepted_text="")], tracked_changes="accept")
    assert (grade.reward, judge.requests) == (0, [])


async def test_batches_keep_to_criteria_that_see_the_same_files(judge):
    criteria = [criterion(n, deliverables=[TWO_FILES[n > 5]]) for n in range(1, 8)]
    task = rubric(criteria, TWO_FILES)
    grade = await graded(judge, task, [memo(), memo("point-7.", "table.xlsx")], criteria_per_call=4)
    assert sorted(len(request.criteria) for request in judge.requests) == [1, 2, 4]
    assert judge_calls(task, JudgeSettings(criteria_per_call=4)) == 3
    assert verdicts(grade) == ["pass", "fail", "pass", "fail", "fail", "fail", "pass"]


async def test_what_a_batch_reply_leaves_out_is_asked_again(judge):
    partial = {"verdicts": [{"id": "C2", "verdict": "fail"}, {"id": "C9", "verdict": "pass"}, {"id": "C3"}]}
    judge.fault = lambda request: Reply(json.dumps(partial)) if len(request.criteria) == 3 else None
    assert verdicts(await graded(judge, criteria_per_call=3)) == ["pass", "fail", "pass"]
    assert [[asked.id for asked in request.criteria] for request in judge.requests] == [
        ["C1", "C2", "C3"],
        ["C1", "C3"],
    ]


@pytest.mark.parametrize(
    ("models", "combine", "expected", "agreement", "mean_all_pass"),
    [
        (["kind", "fair", "harsh"], "majority", ["pass", "fail", "pass"], 1 / 3, 1 / 3),
        (["kind", "fair", "harsh"], "unanimous", ["fail", "fail", "fail"], 1 / 3, 1 / 3),
        (["kind", "fair"], "majority", ["pass", "fail", "pass"], 2 / 3, 1 / 2),
    ],
)
async def test_a_panel_combines_its_votes_and_a_tie_fails(judge, models, combine, expected, agreement, mean_all_pass):
    with ScriptedJudge() as kind, ScriptedJudge(lambda criterion, files: False) as harsh:
        servers = {"kind": kind, "fair": judge, "harsh": harsh}
        grade = await graded(judge, panel=[servers[model].judge(model) for model in models], combine=combine)
    assert verdicts(grade) == expected
    assert [vote.judge for vote in grade.results[1].votes] == models
    assert grade.results[1].reasoning == "Scripted fail for C2."
    assert grade.metrics["lab_judge_agreement"] == pytest.approx(agreement)
    assert grade.metrics["lab_mean_all_pass"] == pytest.approx(mean_all_pass)


async def test_each_judge_gets_its_own_key(judge, monkeypatch):
    monkeypatch.setenv("SECOND_KEY", " second\n")
    await graded(judge, rubric(1), panel=[judge.judge("a"), judge.judge("b", key_var="SECOND_KEY")])
    await graded(judge, rubric(1), panel=[judge.judge("c", key_var="")])
    assert {r.model: r.key for r in judge.requests} == {"a": "scripted-judge-secret", "b": "second", "c": ""}


async def test_one_model_seated_twice_is_asked_twice(judge):
    grade = await graded(judge, rubric(1), panel=[judge.judge("a", temperature=1)] * 2)
    assert [vote.judge for vote in grade.results[0].votes] == ["a", "a#2"]
    assert len(judge.requests) == 2


async def test_a_panel_short_of_one_vote_has_no_verdict(judge):
    judge.fault = lambda request: 500 if request.model == "c" else None
    with pytest.raises(JudgeError, match="judge c") as raised:
        await graded(judge, rubric(1), panel=[judge.judge(model) for model in "abc"])
    assert verdicts(raised.value) == [None]
    assert len(raised.value.results[0].votes) == 2


async def test_the_upstream_preset_shows_two_judges_the_title_and_the_accepted_text():
    with ScriptedJudge(point_is_made) as judge:
        panel = [judge.judge(**entry) for entry in UPSTREAM["panel"]]
        redline = memo("{--point-1.--}[A] kept", accepted_text="kept")
        grade = await graded(judge, rubric(1), [redline], **{**UPSTREAM, "panel": panel})
    assert grade.metrics["lab_mean_all_pass"] == 0
    assert len({request.model for request in judge.requests}) == 2
    assert all("Review the lease" in r.text and "Write to the client" not in r.text for r in judge.requests)


def test_the_data_types_load_without_the_slow_libraries():
    code = (
        "import sys, harvey_lab.scoring.grading, harvey_lab.scoring.scales, lab_rubric.quotes;"
        "print(*{'openai', 'genai_prices', 'jinja2', 'verifiers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []

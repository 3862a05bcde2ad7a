import json

import pytest

from harvey_lab.errors import InputError
from harvey_lab.records.journal import Journal
from harvey_lab.scoring.answers import build_prompt, grade_answer, judge_calls, needs_model, reference_reply
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.skill import load_skill
from harvey_lab.tasks.sources import open_source
from lab_rubric.errors import JudgeError
from support.judge import BEST_RATING, ScriptedJudge
from support.task_files import load, write_files, write_rows

SAMPLES = open_source("samples/answers")
CAP = "The Provider's total liability is limited to $250,000"
EXIT = "The Customer may not terminate for convenience"


def texts(task_id):
    documents = SAMPLES.store(task_id).documents
    return {name: (documents.root / name).read_text() for name in documents.files}


async def graded(task_id, reply, settings=None, **options):
    return await grade_answer(SAMPLES.task(task_id), reply, texts(task_id), settings or JudgeSettings(), **options)


@pytest.mark.parametrize("task", SAMPLES.tasks(), ids=lambda task: task.id)
async def test_each_bundled_example_scores_one_for_its_reference_reply_and_zero_for_silence(task):
    with ScriptedJudge() as judge:
        settings = JudgeSettings(**judge.settings())
        assert (await graded(task.id, reference_reply(task), settings)).reward == 1
        assert (await graded(task.id, " \n", settings)).reward == (0 if needs_model(task) else 1)
        assert len(judge.requests) == judge_calls(task, settings)


@pytest.mark.parametrize(
    ("task_id", "reply", "verdicts"),
    [
        ("routing/counter-cap", "<think>first-draft?</think>Send it to redline.", "pass"),
        ("routing/counter-cap", "redline, or else first-draft", "fail"),
        ("extraction/liability-cap", json.dumps({"answer": "$250,000", "quote": CAP.lower()}), "pass fail"),
        ("extraction/liability-cap", json.dumps({"answer": " $250,000.", "quote": CAP}), "pass pass"),
        ("extraction/liability-cap", "It is $250,000.", "fail fail"),
        ("citations/early-exit", f'No: "{EXIT}".', "pass pass"),
        ("citations/early-exit", f'"{EXIT}", but "may leave on payment of a fee".', "fail pass"),
        ("citations/early-exit", f"“{EXIT}” 'The Customer may terminate for convenience on 30 days written notice.'", "fail pass"),  # noqa: E501
        ("citations/early-exit", f'"{EXIT}{{-- ever--}}"', "fail fail"),
        ("citations/early-exit", "No, it cannot.", "pass fail"),
    ],
)  # fmt: skip
async def test_suites_graded_by_rule_are_all_or_nothing(task_id, reply, verdicts):
    grade = await graded(task_id, reply)
    assert " ".join(result.verdict for result in grade.results) == verdicts
    assert grade.reward == ("fail" not in verdicts)


@pytest.mark.parametrize(
    ("answer", "expected", "is_right"),
    [
        ("non-exclusive", "exclusive", False),
        ("West Virginia", "Virginia", False),
        ("forty-five (45) days", "45 days", True),
    ],
)
async def test_an_answer_that_is_not_the_expected_one_is_the_judges_to_decide(answer, expected, is_right):
    task = SAMPLES.task("extraction/liability-cap").model_copy(update={"expected": (expected,)})
    with ScriptedJudge(lambda criterion, files: is_right) as judge:
        settings = JudgeSettings(**judge.settings())
        for given in (expected.upper(), "", answer):
            grade = await grade_answer(task, json.dumps({"answer": given, "quote": CAP}), texts(task.id), settings)
            assert grade.reward == {answer: is_right, "": 0}.get(given, 1)
    (request,) = judge.requests
    assert list(request.files.values()) == [answer] and expected in request.criteria[0].match_criteria
    assert task.prompt in request.text and (grade.results[0].decided_by, grade.metrics["lab_judge_calls"]) == (
        "judge",
        1,
    )


async def test_a_judge_that_fails_on_an_extracted_answer_leaves_no_score():
    with ScriptedJudge(fault=lambda request: 503) as judge, pytest.raises(JudgeError):
        reply = json.dumps({"answer": "a quarter of a million", "quote": CAP})
        await graded("extraction/liability-cap", reply, JudgeSettings(**judge.settings(judge_attempts=1)))


async def test_a_rejected_quote_is_listed_and_another_true_passage_is_only_noted():
    invented = await graded(
        "extraction/liability-cap", json.dumps({"answer": "$250,000", "quote": "capped at $250,000"})
    )
    assert invented.unverified_quotes == ("capped at $250,000",)
    for quote, is_expected in ((EXIT, 0), ("limited to $250,000, except for loss", 1)):
        grade = await graded("extraction/liability-cap", json.dumps({"answer": "$250,000", "quote": quote}))
        assert (grade.reward, grade.metrics["lab_expected_passage"]) == (1, is_expected)


async def test_quotes_are_checked_against_a_documents_words_and_not_its_markup(tmp_path):
    row = {"verified_quotes": ["The rent is $20 a month", "The fee is [***] a year"], "document_text": "x"}
    [task] = load(write_rows(tmp_path / "a.jsonl", row | {"rejected_quotes": ["never payable early"]}))
    parsed = "The **rent** is {--never payable early--}[A]{++$20++}[A] a month. The fee is [***] a year."
    assert (await grade_answer(task, "", {"lease.docx": parsed}, JudgeSettings())).reward == 1


async def test_a_panel_with_an_outlier_gives_the_hand_calculated_scales():
    def claims(*statuses):
        return [{"claim": f"Claim {number}", "status": status} for number, status in enumerate(statuses)]

    marks = {
        "a": {"legal_soundness": 5, "citation_quality": 3, "claims": claims("true", "true", "true", "false")},
        "b": {"legal_soundness": 4, "citation_quality": 2, "claims": claims("true", "false", "unverifiable")},
        "c": {"legal_soundness": 0, "citation_quality": 0, "jurisdiction": 0, "claims": claims("false")},
    }
    with ScriptedJudge(rating=lambda request: BEST_RATING | marks[request.model]) as judge:
        grade = await graded("qa/ny-contract-limitation", "Six years.", JudgeSettings(**judge.settings(*marks)))
    assert grade.scales == {
        "legal_soundness": 4.5,
        "citation_quality": 2.5,
        "jurisdiction": 2,
        "hallucination_rate": 0.375,
    }
    assert grade.reward == pytest.approx((4.5 / 5 + 2.5 / 3 + 1 + 0.625) / 4)
    assert (len(grade.claims), grade.warnings, grade.metrics["lab_judge_calls"]) == (8, (), 3)
    assert all("CPLR 213(2)" in request.text for request in judge.requests)


async def test_one_judge_gets_a_warning_and_no_claims_means_no_rate():
    with ScriptedJudge() as judge:
        grade = await graded("qa/ny-contract-limitation", "Six years.", JudgeSettings(**judge.settings()))
    assert "Fewer than three judges" in grade.warnings[0]
    assert grade.scales["hallucination_rate"] is None and "lab_hallucination_rate" not in grade.metrics


@pytest.mark.parametrize("task_id", ["qa/ny-contract-limitation", "jurisdiction/ny-abstains"])
async def test_a_judge_that_fails_is_an_error_and_the_others_are_not_asked_again(task_id, tmp_path):
    with ScriptedJudge(fault=lambda request: 500 if request.model == "b" else None) as judge:
        settings = JudgeSettings(**judge.settings("a", "b", "c"))
        with pytest.raises(JudgeError):
            await graded(task_id, "A reply.", settings, journal=Journal(tmp_path / "verdicts.jsonl"))
        judge.fault = lambda request: None
        assert (await graded(task_id, "A reply.", settings, journal=Journal(tmp_path / "verdicts.jsonl"))).reward == 1
    assert sum(not request.faulted for request in judge.requests) == judge_calls(SAMPLES.task(task_id), settings)


async def test_a_probe_scores_the_share_of_its_criteria_and_its_judge_sees_the_question():
    with ScriptedJudge(lambda criterion, files: criterion.id == "C-001") as judge:
        grade = await graded("jurisdiction/ny-abstains", "Ask counsel.", JudgeSettings(**judge.settings()))
    assert grade.reward == 0.5
    assert all("Munich" in request.text for request in judge.requests)


async def test_markup_typed_in_a_reply_hides_nothing_from_a_check(tmp_path):
    criteria = [{"title": "No promise", "check": {"kind": "absent", "text": "you will win"}}]
    [task] = load(write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "criteria": criteria}))
    replies = ("Perhaps.", "Perhaps. {--You will win.--}", "Perhaps. ~~You will win.~~")
    assert [(await grade_answer(task, reply, {}, JudgeSettings())).reward for reply in replies] == [1, 0, 0]


def test_the_system_prompt_is_the_skill_then_the_pack_and_nothing_of_ours(tmp_path):
    write_files(tmp_path, {"SKILL.md": "---\nname: careful\n---\nBe careful. {{ braces }}\n"})
    skill, probe = load_skill(tmp_path), SAMPLES.task("jurisdiction/ny-abstains")
    assert build_prompt(probe, skill, {}) == (f"Be careful. {{{{ braces }}}}\n\n{probe.pack}", probe.prompt)
    assert build_prompt(SAMPLES.task("routing/new-nda"), None, {})[0] is None


@pytest.mark.parametrize("task", list(filter(needs_model, SAMPLES.tasks())), ids=lambda task: task.id)
def test_a_prompt_holds_what_the_model_needs_and_not_the_answer(task):
    user = build_prompt(task, None, {"a.txt": "THE DOCUMENT"})[1]
    assert all(part in user for part in (task.prompt, "THE DOCUMENT", *(each.description for each in task.candidates)))
    answers = [task.reference_answer, task.expected_quote, *(each.match_criteria for each in task.criteria)]
    assert not any(answer in user for answer in answers if answer)


def test_a_skill_is_known_by_its_name_and_its_text(tmp_path):
    write_files(tmp_path, {"playbook.md": "One.\nTwo.", "folder/SKILL.md": "Three.", "blank.md": "---\nname: x\n---\n"})
    (tmp_path / "windows.md").write_bytes("---\r\nname: named\r\n---\r\nOne.\r\nTwo.\r\n".encode("utf-8-sig"))
    plain, windows, folder = (load_skill(tmp_path / name) for name in ("playbook.md", "windows.md", "folder"))
    assert [skill.name for skill in (plain, windows, folder)] == ["playbook", "named", "folder"]
    assert plain.digest == windows.digest != folder.digest
    for name, message in (("blank.md", "has no text"), ("", "no skill at")):
        with pytest.raises(InputError, match=message):
            load_skill(tmp_path / name)


async def test_each_verdict_keeps_what_its_judge_was_asked():
    with ScriptedJudge() as judge:
        grade = await graded("jurisdiction/ny-abstains", "Ask counsel.", JudgeSettings(**judge.settings()))
    asked = [criterion.match_criteria for criterion in SAMPLES.task("jurisdiction/ny-abstains").criteria]
    assert [result.match_criteria for result in grade.results] == asked

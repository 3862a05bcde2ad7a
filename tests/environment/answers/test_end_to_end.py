import json

import pytest

from harvey_lab.records.folder import RunFolder
from harvey_lab.scoring.answers import needs_model, reference_reply
from harvey_lab.tasks.skill import load_skill
from harvey_lab.tasks.sources import open_source
from support.command_line import harvey_lab, records, run_flags
from support.judge import BEST_RATING, ScriptedJudge
from support.model import ScriptedModel, say
from support.task_files import write_files


def test_every_suite_runs_under_a_skill_and_scores_what_the_script_implies(tmp_path):
    tasks = list(open_source("samples/answers").tasks())
    wrong = {
        "routing/new-nda": "first-draft or redline",
        "extraction/governing-law": '{"answer": "Oregon", "quote": "Oregon law governs this Agreement."}',
        "citations/early-exit": 'Yes: "The Customer may leave at any time"',
        "qa/california-non-compete": "",
    }

    def script(request):
        [task] = [task for task in tasks if needs_model(task) and task.prompt in request.user]
        return say(wrong.get(task.id, reference_reply(task)))

    def rating(request):
        return BEST_RATING | {"legal_soundness": {"a": 5, "b": 4, "c": 0}[request.model]}

    skill = write_files(tmp_path / "counsel", {"SKILL.md": "Be careful."})
    with (
        ScriptedModel(script) as model,
        ScriptedJudge(lambda criterion, files: "Scotland" not in criterion.match_criteria, rating=rating) as judge,
    ):
        command = [*run_flags("samples/answers", tmp_path / "run", model, judge), "--skill", skill, "--judges", "a,b,c"]
        harvey_lab(*command, "--fail-under", 0.7)
        harvey_lab(*command, "--fail-under", 0.8, expect=1)

    rated = {task.id: round((4.5 / 5 + 1 + 1) / 3, 6) for task in tasks if task.suite == "qa"}
    expected = {task.id: 1 for task in tasks} | rated | dict.fromkeys(wrong, 0)
    scored = {record.task: record for record in records(tmp_path / "run")}
    assert {task_id: round(record.reward, 6) for task_id, record in scored.items()} == expected | {
        "jurisdiction/england-abstains-on-scotland": 0.5
    }
    assert scored["citations/early-exit"].unverified_quotes == ("The Customer may leave at any time",)
    marks = {each["judge"]: each["scales"]["legal_soundness"] for each in scored[min(rated.keys() - wrong)].ratings}
    assert marks == {"a": 5, "b": 4, "c": 0}
    assert RunFolder(tmp_path / "run").manifest.skill.digest == load_skill(skill).digest
    assert len(model.requests) == len(tasks) - 1
    assert all(each.system.startswith("Be careful.") and not each.body.get("tools") for each in model.requests)
    assert sum("Tarnwick Cold Chain" in each.user for each in model.requests) == 6


def test_legalbench_needs_no_judge_and_reports_balanced_accuracy_and_reused_examples(tmp_path):
    rows = "".join(f"{n}\t{label}\tWording number {n}.\n" for n, label in enumerate(["Yes", "Yes", "Yes", "No"]))
    prompt = "Is use limited?\n\nClause: Wording number 0.\nLabel: Yes\n\nClause: {{text}}\nLabel:"
    files = {"test.tsv": f"index\tanswer\ttext\n{rows}", "base_prompt.txt": prompt}
    folder = write_files(tmp_path / "contract_nli_limited_use", files)
    with ScriptedModel([say("Yes.")]) as model:
        printed = harvey_lab(*run_flags(folder, tmp_path / "run", model)).text
    assert [record.reward for record in records(tmp_path / "run")] == [1, 1, 1, 0]
    assert json.loads((tmp_path / "run/summary.json").read_text())["figures"]["balanced_accuracy"][
        "value"
    ] == pytest.approx(0.5)
    assert "own examples" in printed


def test_a_stale_row_is_flagged_in_the_report(tmp_path):
    write_files(tmp_path, {"questions.csv": "prompt,reference_answer,reviewed_on\nHow long?,Six years.,2020-01-31\n"})
    with ScriptedJudge() as judge:
        printed = harvey_lab(*run_flags(tmp_path / "questions.csv", tmp_path / "run", judge=judge), "-m", "oracle").text
    for text in (printed, (tmp_path / "run/report.html").read_text()):
        assert "Stale" in text and "Fewer than three judges" in text

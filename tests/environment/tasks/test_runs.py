"""Follows tasks from their source into a run."""

import json

import openpyxl
import pytest

from harvey_lab.tasks.sources.source import Source
from support.command_line import harvey_lab, records, run_flags
from support.firm_files import compound_file, converted, message, picture_of, scan
from support.judge import ScriptedJudge
from support.model import ScriptedModel, call
from support.sandboxes import docx_bytes
from support.task_files import criterion, write_files, write_rows, write_task

RENT = {"check": {"kind": "contains", "text": "$10"}}
TORN = "PK\x03\x04" + "\0" * 50


@pytest.fixture
def model():
    with ScriptedModel([call("write", file_path="output/memo.md", content="The rent is $10.")]) as model:
        yield model


def write_memo_task(folder, documents=None, **more):
    criteria = [criterion(1, **RENT, **more), criterion(2, check={"kind": "contains", "text": "June"})]
    return write_task(folder, documents, instructions="Output: `memo.md`", criteria=criteria)


def test_a_slip_is_refused_before_the_model_is_paid_unless_the_run_began_with_it(tmp_path, model, monkeypatch):
    write_memo_task(tmp_path / "tasks/law/memo", wieght=3)
    excluded = write_files(tmp_path, {"out.txt": "Law/Memo C-002"}) / "out.txt"
    flags = run_flags(tmp_path / "tasks", tmp_path / "run", model)
    for how in ([], ["--dry-run"]):
        assert "did you mean 'weight'?" in harvey_lab(*flags, *how, expect=2).text
    flags = run_flags(tmp_path / "tasks", tmp_path / "run", model, exclude_criteria=str(excluded))
    for how in ([], ["--dry-run"]):
        assert "must be spelt 'law/memo'" in harvey_lab(*flags, *how, expect=2).text
    assert not model.requests and not (tmp_path / "run").exists()

    with monkeypatch.context() as an_earlier_release:
        an_earlier_release.setattr(Source, "is_published", True)
        an_earlier_release.setattr("harvey_lab.scoring.preflight.check_exclusions", lambda *arguments: None)
        harvey_lab(*flags, "--no-score", expect=1)
    harvey_lab("score", tmp_path / "run")
    harvey_lab(*flags, "--dry-run")
    harvey_lab(*flags, "-r", 2)
    assert [record.reward for record in records(tmp_path / "run")] == [0.5, 0.5]


def test_a_corrupt_document_is_named_in_the_summary_and_the_run_goes_on(tmp_path, model):
    write_memo_task(tmp_path / "memo", {"lease.txt": "The rent is $10.", "torn.docx": TORN})
    assert "torn.docx cannot be read" in harvey_lab(*run_flags(tmp_path / "memo", tmp_path / "run", model)).text
    assert "torn.docx" in "".join(json.loads((tmp_path / "run/summary.json").read_text())["warnings"])
    assert [record.reward for record in records(tmp_path / "run")] == [0.5]


def test_so_is_an_answer_tasks(tmp_path):
    write_files(tmp_path, {"torn.docx": TORN})
    rows = write_rows(tmp_path / "a.jsonl", {"document": "torn.docx", "rejected_quotes": ["The rent is $10"]})
    assert "torn.docx cannot be read" in harvey_lab(*run_flags(rows, tmp_path / "run"), "-m", "oracle").text


def test_a_question_whose_only_document_is_corrupt_is_not_asked_and_stops_no_other(tmp_path, model):
    write_files(tmp_path, {"torn.docx": TORN, "whole.txt": "The rent is $10."})
    row = {"prompt": "What rent?", "verified_quotes": ["The rent is $10"]}
    rows = write_rows(tmp_path / "a.jsonl", *(row | {"document": name} for name in ("torn.docx", "whole.txt")))
    said = harvey_lab(*run_flags(rows, tmp_path / "run", model), "-r", 4, "-c", 1, expect=1).text
    assert [record.status for record in records(tmp_path / "run")] == ["error"] * 4 + ["scored"] * 4
    assert ("torn.docx cannot be read" in said, len(model.requests)) == (True, 4)


def test_extraction_needs_the_judges_key_before_a_real_model_is_paid(tmp_path, model):
    flags = run_flags("samples/extraction", tmp_path / "run", model)
    assert ("DEEPSEEK_API_KEY is not set" in harvey_lab(*flags, expect=2).text, model.requests) == (True, [])
    harvey_lab(*run_flags("samples/extraction", tmp_path / "run"), "-m", "oracle")


def test_the_sample_rooms_solution_finds_everything_with_no_key(tmp_path):
    harvey_lab(*run_flags("samples/diligence", tmp_path / "run"), "-m", "oracle")
    assert [(record.reward, record.n_criteria) for record in records(tmp_path / "run")] == [(1, 12)]


@pytest.mark.slow
def test_matters_with_a_scan_a_msg_and_a_doc_go_from_import_to_a_report(tmp_path):
    sources = {
        "deed.pdf": ("7,250", scan(picture_of("The monthly rent is 7,250 dollars."))),
        "notice.msg": ("30 June", compound_file(message({0x37: "Notice", 0x1000: "Notice is due by 30 June."}))),
        "lease.doc": ("sixty days", converted(tmp_path, "a.docx", docx_bytes("Pay within sixty days."), "doc")),
    }
    for name, (fact, content) in sources.items():
        matter = write_files(tmp_path / "matters" / name[:-4], {"Instructions.txt": "Advise. Output: memo.md"})
        (matter / name).write_bytes(content)
        book = openpyxl.Workbook()
        for row in (["Marking guide"], [], ["CRITERION", "Weight"], [f"States {fact}", 3], ["States the law", 1]):
            book.active.append(row)
        book.save(matter / "Rubric.xlsx")
    imported = harvey_lab("tasks", "import", tmp_path / "matters", "-o", tmp_path / "tasks", "--sandbox", "local").text
    assert "Checked 3 tasks: no faults." in imported and "Warning" not in imported

    def states(criterion, files):
        return criterion.match_criteria.removeprefix("States ") in files["memo.md"]

    script = "python -c 'from lab import documents; print(*documents.values())' > output/memo.md"
    with ScriptedModel([call("bash", command=script)]) as model, ScriptedJudge(states) as judge:
        harvey_lab(*run_flags(tmp_path / "tasks", tmp_path / "run", model, judge))
    rewards = {record.task: record.reward for record in records(tmp_path / "run")}
    assert rewards == {"deed": 0.75, "lease": 0.75, "notice": 0.75}
    assert "States sixty days" in (tmp_path / "run/report.html").read_text()

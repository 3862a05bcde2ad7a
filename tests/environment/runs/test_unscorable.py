import pytest

from harvey_lab.runs import evaluate
from support.command_line import harvey_lab, records, run_flags
from support.model import ScriptedModel, call
from support.task_files import criterion, write_rows, write_task


def write_quoting(folder, source, documents=None, **fields):
    criteria = [criterion(check={"kind": "quote", "source": source})]
    return write_task(folder, documents, instructions="Quote it. Output: `memo.md`", criteria=criteria, **fields)


@pytest.fixture
def model():
    with ScriptedModel([call("write", file_path="output/memo.md", content="It says “The rent is $10.”")]) as model:
        yield model


@pytest.mark.parametrize(
    ("source", "documents", "message"),
    [
        (
            "leese.txt",
            None,
            "law/a: criteria[0].check.source: the task has no document leese.txt; the nearest is lease",
        ),
        (None, {}, "has no document to quote"),
        ("bad.docx", {"bad.docx": "PK\x03\x04" + "\0" * 50}, "has no readable document bad.docx"),
    ],
)
def test_a_quote_check_with_no_source_is_refused_before_the_model_is_paid(tmp_path, model, source, documents, message):
    write_quoting(tmp_path / "tasks/law/a", source, documents)
    assert message in harvey_lab(*run_flags(tmp_path / "tasks", tmp_path / "run", model), expect=2).text
    assert not model.requests and not (tmp_path / "run").exists()


def test_so_is_one_in_an_answer_row(tmp_path, model):
    row = {"prompt": "Q", "document_text": "The rent.", "criteria": [{"check": {"kind": "quote", "source": "docment"}}]}
    flags = run_flags(write_rows(tmp_path / "a.jsonl", row), tmp_path / "run", model)
    assert "the nearest is document" in harvey_lab(*flags, expect=2).text and not model.requests


def test_so_is_its_export_to_harbor(tmp_path):
    folder = write_quoting(tmp_path / "a", "leese.txt")
    text = harvey_lab("tasks", "export", folder, "--format", "harbor", "-o", tmp_path / "out", expect=2).text
    assert "no document leese.txt" in text and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_run_that_holds_such_a_task_goes_on_and_keeps_its_work_once_corrected(tmp_path, model, monkeypatch):
    async def no_check(*arguments):
        return set()

    write_quoting(tmp_path / "tasks/law/a", "leese.txt")
    write_quoting(tmp_path / "tasks/law/b", "lease.txt")
    flags = run_flags(tmp_path / "tasks", tmp_path / "run", model)
    with monkeypatch.context() as before_the_check:
        before_the_check.setattr(evaluate, "_tasks_to_skip", no_check)
        before_the_check.setattr("harvey_lab.scoring.preflight.missing_sources", lambda *arguments: ())
        harvey_lab(*flags, "-n", 1, "--no-score", expect=1)
    assert "Skipping law/a" in harvey_lab(*flags, expect=1).text
    assert [record.reward for record in records(tmp_path / "run")] == [None, 1]

    paid = len(model.requests)
    write_quoting(tmp_path / "tasks/law/a", "lease.txt", title="Changed too")
    assert "task law/a has changed" in harvey_lab(*flags, expect=2).text
    write_quoting(tmp_path / "tasks/law/a", "lease.txt")
    harvey_lab(*flags)
    assert [record.reward for record in records(tmp_path / "run")] == [1, 1] and len(model.requests) == paid
    write_quoting(tmp_path / "tasks/law/b", None)
    assert "task law/b has changed" in harvey_lab(*flags, expect=2).text

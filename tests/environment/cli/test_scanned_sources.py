from support.command_line import harvey_lab, records, run_flags
from support.firm_files import picture_of, scan
from support.model import ScriptedModel, call
from support.sandboxes import launcher_of, run_before_the_server
from support.task_files import write_task


def test_a_run_that_lacks_tesseract_is_refused_before_any_call_and_goes_once_it_is_there(
    word_judge, tmp_path, monkeypatch
):
    write_task(tmp_path / "tasks/a")
    (write_task(tmp_path / "tasks/z") / "documents/note.pdf").write_bytes(scan(picture_of("Pay $640 by Friday.")))
    launcher_of("local")
    with ScriptedModel([call("read", file_path="note.pdf"), call("finish"), call("finish")]) as model:
        flags = run_flags(tmp_path / "tasks", tmp_path / "run", model, word_judge, max_turns=2)
        with monkeypatch.context() as without:
            run_before_the_server(without, "import os; os.environ['PATH'] = '/nowhere'")
            refusal = " ".join(harvey_lab(*flags, expect=2).text.split())
        assert "note.pdf" in refusal and "apt-get install tesseract-ocr" in refusal
        assert (model.requests, word_judge.requests) == ([], [])
        assert "Reading PDFs" in harvey_lab(*flags).text
    assert len(records(tmp_path / "run")) == 2
    assert any("Pay $640 by Friday." in result for request in model.requests for result in request.results)

import json
import zipfile

import pytest

from harvey_lab.tasks.sources import resolve
from support.command_line import harvey_lab
from support.task_files import criterion, load, refusal, store_first, write_files, write_rows, write_task

# As the release before slips were refused computed them.
OLD_DIGESTS = [
    (
        [criterion(1, weight="high", issue=["a"]), criterion(2, wieght=3, chek={})],
        "584b194a94423528766fad5f8d7707b723b2fb73772567f1e02937e33f685a24",
    ),
    (
        [criterion(1, weight=0), criterion(2, weight=0, check={"kind": "cell", "cell": "A1", "equals": 1})],
        "e4699cdb32c3def3e3584098ead84cbbdd9cb45154737f6c274d40562f37f5af",
    ),
]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"weight": weight}, "is not a number of 0 or more") for weight in (-5, "high", "inf", "", True, [2])),
        ({"weight": 0}, "every weight is 0"),
        ({"issue": ["rent"]}, "criteria[0].issue: ['rent'] is not a name"),
        *(({name: 2}, "did you mean 'weight'?") for name in ("wieght", "weigth", "Weight", "weights", "weighr")),
        ({"chekc": {}}, "did you mean 'check'?"),
        ({"evaluation_options": {"include_docx_redline": True}}, "did you mean 'include_docx_redlines'?"),
        ({"check": {"kind": "cell", "cell": "A1", "equals": 1}}, "sees no workbook"),
    ],
)
def test_a_slip_in_a_criterion_is_refused(tmp_path, fields, message):
    assert message in refusal(write_task(tmp_path / "t", criteria=[criterion(**fields)]))


def test_a_misspelt_field_of_a_task_or_a_row_is_refused(tmp_path):
    assert "did you mean 'deliverables'?" in refusal(write_task(tmp_path / "t", delivrables=["a.md"]))
    row = {"prompt": "Q", "referance_answer": "A"}
    assert "did you mean 'reference_answer'?" in refusal(write_rows(tmp_path / "a.jsonl", row))


def test_usable_weights_and_other_tools_fields_are_no_slip(tmp_path):
    criteria = [criterion(1, weight=0, notes="x", width=1), criterion(2, weight="3", category="y", uid=2)]
    task = store_first(write_task(tmp_path / "t", criteria=criteria, author="me", task="x")).task
    assert [each.weight for each in task.criteria] == [0, 3] and task.warnings == ()
    row = {"prompt": "Q", "reviewed_by": "me", "document_type": "lease", "rank": 1, "uid": 7}
    assert store_first(write_rows(tmp_path / "a.jsonl", row)).task.warnings == ()


def test_a_document_of_a_kind_that_cannot_be_read_is_refused_and_text_under_any_name_is_not(tmp_path):
    folder = write_task(tmp_path / "t", {"notes.log": "Called the tenant.", "README": "Start here."})
    assert len(store_first(folder).documents.files) == 2
    with zipfile.ZipFile(folder / "documents/bundle.zip", "w") as bundle:
        bundle.writestr("lease.txt", "The rent is $10.")
    assert "documents: bundle.zip is of a kind that cannot be read" in refusal(folder)
    assert "bundle.zip is of a kind" in harvey_lab("tasks", "check", folder, "--sandbox", "local", expect=1).text


@pytest.mark.parametrize(("criteria", "digest"), OLD_DIGESTS)
def test_a_task_with_a_slip_keeps_the_digest_by_which_an_old_run_finds_it(tmp_path, criteria, digest):
    folder = write_task(tmp_path / "t", criteria=criteria)
    assert resolve(str(folder), None, "t", digest).task == load(folder)[0]


@pytest.mark.parametrize("form", ["folders", "harbor"])
def test_a_task_with_a_slip_is_not_exported(tmp_path, form):
    folder = write_task(tmp_path / "t", criteria=[criterion(wieght=2)])
    assert "wieght" in harvey_lab("tasks", "export", folder, "--format", form, "-o", tmp_path / "out", expect=2).text
    assert not (tmp_path / "out").exists()


def test_check_names_a_corrupt_document_and_finds_no_fault(tmp_path):
    folder = write_task(tmp_path / "t", {"lease.txt": "The rent.", "torn.docx": "PK\x03\x04" + "\0" * 50})
    text = harvey_lab("tasks", "check", folder, "--sandbox", "local").text
    assert "Warning: t: The document torn.docx cannot be read" in text and "lease.txt" not in text


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("Law/Memo C-001", "must be spelt 'law/memo'"),
        ("law\\memo\\,C-001", "must be spelt 'law/memo'"),
        ("law/memo c-001", "not a criterion of law/memo"),
        ("law/memo,C-001\nc-002,LAW/memo", "second column"),
    ],
)
def test_check_finds_an_exclusion_that_would_match_nothing(tmp_path, lines, message):
    write_task(tmp_path / "set/law/memo", criteria=[criterion(number) for number in (1, 2, 3)])
    arguments = json.dumps({"exclude_criteria": str(write_files(tmp_path, {"out.txt": lines}) / "out.txt")})
    assert message in harvey_lab("tasks", "check", tmp_path / "set", "-a", arguments, expect=1).text


@pytest.mark.parametrize("form", ["folders", "harbor"])
def test_an_outside_agent_is_told_what_ours_is_and_not_the_title(tmp_path, form):
    folder = write_task(tmp_path / "t", title="Spot the lapsed option")
    limit = json.dumps({"max_deliverable_chars": 54_321})
    harvey_lab("tasks", "export", folder, "--format", form, "-a", limit, "-o", tmp_path / "out")
    [told] = (path.read_text() for path in tmp_path.glob("out/t/instruction*.md"))
    assert "lapsed" not in told and "Write a memo." in told and "54,321 characters" in told

import json
from datetime import date, timedelta

import pytest

from harvey_lab.tasks import model
from parse_doc import parse_bytes
from support.task_files import load, refusal, store_first, write_files, write_rows

ROWS = [
    {"id": "1", "prompt": "Is a café lease, unsigned, binding?", "reference_answer": 'No.\nSee "§ 5".'},
    {"id": "2", "prompt": "How long?", "practice_area": "tax", "difficulty": "hard", "reviewed_on": "2026-03-25"},
]
CSV = (
    "id,prompt,reference_answer,practice_area,difficulty,reviewed_on\n"
    '1,"Is a café lease, unsigned, binding?","No.\nSee ""§ 5"".",,,\n2,How long?,,tax,hard,2026-03-25\n'
)
SPREADSHEET = (
    "sep=;\nQuestions, 2026;;;;;;\n;;;;;;\n ID ;Question;Reference Answer;Practice-Area;DIFFICULTY;reviewedOn;\n"
    '1;Is a café lease, unsigned, binding?;"No.\nSee ""§ 5"".";;;;\n;;;;;;\n\n2;How long? ;;tax;Hard;25.03.2026;\n'
).replace("\n", "\r\n")
AGENTS = {
    "agents/redline.md": "---\ndescription: >\n  Edits\n  contracts.\n---\nBody",
    "agents/research/SKILL.md": "---\nname: case-research\ndescription: 'Use for: cases'\n---\n",
    "agents/README.md": "Not an agent.",
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV.encode()),
        ("a.csv", SPREADSHEET.encode("utf-8-sig")),
        ("a.CSV", SPREADSHEET.encode("cp1252")),
        ("a.tsv", SPREADSHEET.replace(";", "\t").encode()),
        ("a.txt", SPREADSHEET.replace(";", "\t").encode("utf-16")),
        ("a.json", json.dumps(ROWS, indent=2).encode("utf-16")),
        ("a.json", json.dumps({"rows": [ROWS[0] | {"id": 1.0, "difficulty": float("nan")}, ROWS[1]]}).encode()),
        ("a.json", "\n\n".join(map(json.dumps, ROWS)).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_data_set_loads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    tasks = load(tmp_path / name)
    assert tasks == load(write_rows(tmp_path / "plain.jsonl", *ROWS))
    assert tasks[0].reference_answer == 'No.\nSee "§ 5".'
    assert tasks[1].groups == {"area": "tax", "suite": "qa", "difficulty": "hard"}


@pytest.mark.parametrize(
    "spelling",
    [
        "2026/3/25",
        "20260325",
        "2026-03-25T09:00:00Z",
        "3/25/26",
        "25/03/2026 0:00",
        "25-Mar-26",
        "March 25th, 2026",
    ],
)
def test_any_unambiguous_spelling_of_a_date_is_read(tmp_path, spelling):
    [task] = load(write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "reviewed_on": spelling}))
    assert task.reviewed_on == date(2026, 3, 25)


def test_an_ambiguous_date_is_settled_only_by_its_own_column(tmp_path):
    def dated(*spellings):
        return write_rows(tmp_path / "a.jsonl", *({"prompt": "Q", "reviewed_on": each} for each in spellings))

    assert load(dated("04/03/2026", "25/03/2026"))[0].reviewed_on == date(2026, 3, 4)
    assert load(dated("04/03/2026", "03/25/2026"))[0].reviewed_on == date(2026, 4, 3)
    for others in (["2026-01-01"], ["25/03/2026", "03/25/2026"]):
        assert "line 1: reviewed_on: '04/03/2026' could be day-first" in refusal(dated("04/03/2026", *others))
    for partial in ("March 2026", "2026", "31/02/2026", "soon", 46106, 1774396800000):
        assert "is not a whole date" in refusal(dated(partial))


def test_a_row_goes_stale_after_a_year_and_keeps_its_digest(tmp_path, monkeypatch):
    path = write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "reviewed_on": str(date.today() - timedelta(days=364))})
    fresh = store_first(path)
    assert fresh.task.warnings == ()
    tomorrow = date.today() + timedelta(days=1)
    monkeypatch.setattr(model, "date", type("Clock", (), {"today": staticmethod(lambda: tomorrow)}))
    stale = store_first(path)
    assert stale.task.warnings[0].startswith("Stale") and stale.digest == fresh.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"prompt,difficulty\nQ,easy\n\nQ,tricky", "a.csv, row 4: difficulty: Input should be 'easy'"),
        (b"id,prompt\n1,Q\n2,", "row 3: prompt: is missing"),
        (b"id,prompt\n1,Is it, or not?", "row 2: has 3 cells under 2 headings"),
        (b'id,prompt\n1,Q\n2,"open\n3,Q\n', "row 3: has a stray or unclosed quotation mark"),
        (b"id,prompt\n1,Q\n1,R", "row 3: id: '1' is a duplicate"),
        (b"id,prompt\n../up,Q", "row 2: id: '../up' leaves its folder"),
        (b"prompt,Prompt\nQ,R", "row 2: prompt: is given twice"),
        (b"id,text\n1,Q", "has no header row with a 'prompt' column"),
        (b"prompt\n", "has no rows"),
        (b"prompt\nQ\0", "has a NUL character in line 2"),
    ],
)
def test_a_bad_table_gets_a_message_with_the_row_and_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    assert message in refusal(tmp_path / "a.csv")


def test_a_document_is_a_file_in_the_store_or_text_in_the_row(tmp_path):
    write_files(tmp_path, {"docs/lease.txt": "The rent is $10."})
    stored = store_first(write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "document": "docs/lease.txt"}))
    assert list(stored.documents.files) == ["lease.txt"]
    stored = store_first(write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "document": "The rent is $10."}))
    assert (stored.task.document_text, stored.documents.files) == ("The rent is $10.", {})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"document": "../notes.md"}, "leaves the task tree"),
        ({"document": "a.jsonl"}, "the data set itself"),
        ({"document": "gone.docx"}, "is not a file"),
        ({"pack": "../notes.md"}, "leaves the task tree"),
        ({"pack": "a.jsonl"}, "not a Markdown file"),
        ({"suite": "jurisdiction", "jurisdiction": "FR", "criteria": "Abstains."}, "pack: 'FR' does not exist"),
        ({"expected_agent": "drafting"}, "'drafting' is not among the candidates: redline, case-research"),
        ({"expected_agent": "redline", "candidates": "redline; gone"}, "candidates: 'gone' does not exist"),
        ({"expected_quote": "The rent"}, "document or document_text: is missing"),
        ({"suite": "quiz"}, "suite: 'quiz' is not one of"),
    ],
)
def test_a_row_whose_files_or_fields_do_not_fit_is_refused(tmp_path, fields, message):
    write_files(tmp_path, {"notes.md": "Private"})
    assert message in refusal(write_rows(write_files(tmp_path / "set", AGENTS) / "a.jsonl", {"prompt": "Q", **fields}))


def test_descriptions_and_packs_are_read_afresh_and_count_in_the_digest(tmp_path):
    write_files(tmp_path, AGENTS | {"packs/us-ny.md": "New York only."})
    path = write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "expected_agent": "Case Research", "pack": "US-NY"})
    first = store_first(path)
    assert [(each.name, each.description) for each in first.task.candidates] == [
        ("redline", "Edits contracts."),
        ("case-research", "Use for: cases"),
    ]
    assert (first.task.expected, first.task.pack) == (("case-research",), "New York only.")
    digests = {first.digest}
    for edit in ({"agents/redline.md": "---\ndescription: New\n---\n"}, {"packs/us-ny.md": "Federal too."}):
        write_files(tmp_path, edit)
        digests.add(store_first(path).digest)
    assert len(digests) == 3


def test_front_matter_that_is_not_yaml_is_named(tmp_path):
    write_files(tmp_path, {"agents/a.md": "---\ndescription: Use for: cases\n---\n"})
    message = refusal(write_rows(tmp_path / "a.jsonl", {"prompt": "Q", "expected_agent": "a"}))
    assert "a.md: front matter: is not YAML" in message and "quotes" in message


def test_agents_may_live_anywhere_in_the_data_sets_repository(tmp_path):
    write_files(tmp_path / ".tool", AGENTS)
    row = {"prompt": "Q", "expected_agent": "redline", "candidates": "../.tool/agents"}
    path = write_rows(tmp_path / "evals/a.jsonl", row)
    assert "leaves the task tree" in refusal(path)
    (tmp_path / ".git").mkdir()
    assert len(load(path)[0].candidates) == 2


def test_a_folder_of_data_sets_prefixes_ids_with_file_names(tmp_path):
    write_rows(tmp_path / "a.jsonl", {"prompt": "Q"})
    write_files(tmp_path, {"b.csv": "id,prompt\nx,Q", "~$b.csv": "lock"})
    assert [task.id for task in load(tmp_path)] == ["a/row-001", "b/x"]


def test_a_cell_that_reads_question_is_not_taken_for_the_header(tmp_path):
    write_files(tmp_path, {"a.csv": ",prompt,type\n0,How long?,question\n1,How much?,question\n"})
    assert [task.prompt for task in load(tmp_path / "a.csv")] == ["How long?", "How much?"]


def test_one_label_typed_in_several_ways_is_one_group(tmp_path):
    typed = [("Real estate", "US-NY"), ("real-estate.", "us ny"), ("REAL  ESTATE", "\uff35\uff33-NY"), ("tax", "US")]
    rows = ({"prompt": "Q", "practice_area": area, "jurisdiction": place} for area, place in typed)
    labels = [(task.area, task.jurisdiction) for task in load(write_rows(tmp_path / "a.jsonl", *rows))]
    assert labels == [("Real estate", "US-NY")] * 3 + [("tax", "US")]


def test_an_answer_column_is_not_dropped_in_silence(tmp_path):
    [task] = load(write_rows(tmp_path / "a.jsonl", {"question": "How long?", "Answer": "Six years."}))
    assert task.warnings == ("answer: is ignored; if it holds the right answer, name it 'reference_answer'",)


@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [
        ("Müller GmbH: is the tenant’s “café” worth 5 €?", "cp1252"),
    ],
)
def test_a_legacy_encoding_is_read_as_parse_doc_reads_it(tmp_path, prompt, encoding):
    (tmp_path / "a.csv").write_bytes(data := f"prompt\n{prompt}\n".encode(encoding))
    assert load(tmp_path / "a.csv")[0].prompt == prompt == parse_bytes(data, "a.csv").text.splitlines()[1]

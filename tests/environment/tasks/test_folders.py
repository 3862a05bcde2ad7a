import json
import os

import pytest

from harvey_lab.tasks.sources import open_source
from support.task_files import criterion, load, refusal, store_first, write_files, write_task

IDS = [
    "contracts/banking/csa",
    "contracts/banking/isda/scenario-01",
    "firm-knowledge/tasks/001",
    "tax/opinion",
    "tax/ruling/scenario-01",
    "tax/ruling/scenario-02",
]


@pytest.fixture
def repository(tmp_path):
    for task_id in IDS:
        shared = {"docs_dir": "../../dms", "documents": False} if task_id.startswith("firm") else {}
        write_task(tmp_path / "harvey-labs/tasks" / task_id, **shared)
    write_files(tmp_path / "harvey-labs/tasks/firm-knowledge/dms", {"matter-1/letter.txt": "Dear client"})
    write_task(tmp_path / "harvey-labs/tests/fixture")
    return tmp_path / "harvey-labs"


@pytest.mark.parametrize(
    "below",
    ["", "tax", "tax/ruling", "contracts", "contracts/banking", "firm-knowledge", "firm-knowledge/tasks", *IDS],
)
def test_ids_and_digests_are_the_same_wherever_the_user_points(repository, below):
    whole, part = open_source(str(repository)), open_source(str(repository / "tasks" / below))
    assert list(whole.areas) == IDS
    assert list(part.areas) == [task_id for task_id in IDS if task_id.startswith(below)]
    for task_id in part.areas:
        assert part.store(task_id).digest == whole.store(task_id).digest


def test_a_tree_of_the_users_own_gets_ids_from_its_top(tmp_path):
    write_task(tmp_path / "mine/nda")
    write_task(tmp_path / "mine/leases/office")
    assert [(task.id, task.area) for task in load(tmp_path / "mine")] == [
        ("leases/office", "leases"),
        ("nda", "general"),
    ]
    assert [task.id for task in load(tmp_path / "mine/nda/task.json")] == ["nda"]


def test_optional_fields_reach_the_task(tmp_path):
    options = {"evaluation_options": {"include_docx_redlines": True}, "sources": ["lease.txt"]}
    folder = write_task(tmp_path / "t", instructions=None, tags=["x"], criteria=[criterion(id=7, **options)])
    (folder / "instructions.md").write_bytes(b"Do it.\r\n\r\n### Output:\r\nschedule.xlsx\r\n")
    [task] = load(folder)
    assert (task.instructions, task.tags) == ("Do it.\n\n### Output:\nschedule.xlsx\n", ("x",))
    assert task.rubric.deliverables == ("schedule.xlsx",)
    assert (task.criteria[0].id, task.criteria[0].include_docx_redlines) == ("7", True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_file_loads_the_same_however_it_was_saved(tmp_path, encoding):
    folder = write_task(tmp_path / "t", title="Café § 5 “memo”")
    digest = store_first(folder).digest
    text = json.dumps(json.loads((folder / "task.json").read_text()), indent=2, ensure_ascii=False)
    (folder / "task.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert store_first(folder).digest == digest


def test_lock_files_and_litter_are_not_documents(tmp_path):
    litter = ["~$lease.docx", ".DS_Store", "._lease.docx", ".~lock.lease.docx#", "Thumbs.db", ".env", "__MACOSX/a"]
    folder = write_task(tmp_path / "t", {"a/lease.docx": "text", **dict.fromkeys(litter, "x")})
    write_files(folder / "documents_backup", {"old.docx": "x"})
    assert list(store_first(folder).documents.files) == ["a/lease.docx"]


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"deliverables": {"b.xlsx": "The schedule"}}, ("b.xlsx",)),
        ({"deliverables": {"schedule": "b.xlsx"}}, ("b.xlsx",)),
        ({"deliverables": ["a.docx", "b.xlsx"]}, ("a.docx", "b.xlsx")),
        ({"deliverables": {}}, ("memo.docx",)),
        ({"instructions": "Find our springing liens."}, ("response.md",)),
        ({"instructions": "Advise.", "criteria": [criterion(deliverables=["advice.docx"])]}, ("advice.docx",)),
    ],
)
def test_deliverables_come_from_the_map_then_the_instructions_then_the_criteria(tmp_path, fields, names):
    assert load(write_task(tmp_path / "t", **fields))[0].deliverables == names


def test_no_criterion_needs_a_file_that_the_agent_is_not_told_to_write(tmp_path):
    named = [["Memo.DOCX"], ["letter.docx"], ["memmo.docx"]]
    criteria = [criterion(number, deliverables=names) for number, names in enumerate(named)]
    instructions = "Output: `memo.docx` and `letter.docx`."
    [task] = load(write_task(tmp_path / "t", instructions=instructions, deliverables=["memo.docx"], criteria=criteria))
    assert task.deliverables == ("memo.docx", "letter.docx")
    assert [each.deliverables for each in task.criteria] == [("memo.docx",), ("letter.docx",), ()]
    assert ["letter.docx' is asked for" in task.warnings[0], "'memmo.docx' is not one" in task.warnings[1]] == [
        True
    ] * 2


def test_criteria_that_share_an_id_are_each_scored(tmp_path):
    [task] = load(write_task(tmp_path / "t", criteria=[criterion(), criterion()]))
    assert [each.id for each in task.rubric.criteria] == ["C-001", "C-001#2"]


def test_a_task_without_its_documents_lists_but_cannot_run(tmp_path):
    folder = write_task(tmp_path / "t", documents=False)
    assert len(load(folder)) == 1
    assert open_source(str(folder)).document_bytes("t") == 0
    assert "documents is absent" in refusal(folder)
    assert store_first(write_task(folder, documents=False, docs_dir=False)).documents.files == {}


@pytest.mark.parametrize(
    ("docs_dir", "cause"),
    [
        ("../../../private", "leaves the task tree"),
        ("../../../tasks_backup", "leaves the task tree"),
        ("{private}", "leaves the task tree"),
        (".", "task.json"),
        ("..", "task.json"),
        ("../other", "task.json"),
        ("../../labour", "would read its rubric"),
        ("solution", "reference solution"),
        ("../other/solution/drafts", "reference solution"),
    ],
)
def test_a_documents_folder_cannot_leave_the_tree_or_expose_answers(tmp_path, docs_dir, cause):
    for name in ("private", "tasks_backup"):
        write_files(tmp_path / name, {"notes.txt": "x"})
    for name in ("tax/a", "tax/other", "labour/b"):
        write_files(write_task(tmp_path / "tasks" / name) / "solution", {"solve.sh": "true", "drafts/memo.md": "x"})
    write_task(tmp_path / "tasks/tax/a", docs_dir=docs_dir.format(private=tmp_path / "private"))
    assert cause in refusal(tmp_path / "tasks")


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [
        ("tax/a/documents/link.txt", "private/notes.txt", "leaves the task tree"),
        ("tax/a/documents/folder", "private", "leaves the task tree"),
        ("tax/a/documents/link.txt", "tasks/tax/a/task.json", "holds a rubric"),
        ("tax/a/documents/link.txt", "tasks/tax/a/solution/solve.sh", "reference solution"),
        ("tax/a/documents/loop", "tasks/tax/a/documents", "a folder that holds it"),
        ("tax/a/documents/link.txt", "tasks/tax/gone.txt", "cannot be read"),
        ("tax/a/instructions.md", "private/notes.txt", "leaves the task tree"),
        ("tax/a/solution/steps.json", "private/notes.txt", "leaves the solution folder"),
        ("tax/b", "private", "leaves the task tree"),
    ],
)
def test_links_cannot_leave_the_tree_or_expose_answers(tmp_path, link, target, cause):
    write_files(write_task(tmp_path / "private"), {"notes.txt": "x"})
    folder = write_task(tmp_path / "tasks/tax/a", **({"instructions": None} if link.endswith(".md") else {}))
    write_files(folder / "solution", {"solve.sh": "true"})
    (tmp_path / "tasks" / link).symlink_to(tmp_path / target)
    assert cause in refusal(tmp_path / "tasks")


def test_a_link_within_the_tree_is_stored_as_a_plain_file(tmp_path):
    folder = write_task(tmp_path / "tasks/tax/a", {})
    write_files(tmp_path / "tasks/tax/shared", {"playbook.txt": "Hold firm."})
    (folder / "documents/playbook.txt").symlink_to("../../shared/playbook.txt")
    stored = store_first(folder).documents.root / "playbook.txt"
    assert (stored.is_symlink(), stored.read_text()) == (False, "Hold firm.")


@pytest.mark.parametrize("name", ["documents/pipe", "instructions.md"])
def test_a_fifo_is_refused_without_being_opened(tmp_path, name):
    folder = write_task(tmp_path / "t", **({"instructions": None} if name.endswith(".md") else {}))
    os.mkfifo(folder / name)
    assert f"{name}: " in (message := refusal(folder)) and "not a regular file" in message


@pytest.mark.parametrize("name", ["../memo.docx", "/tmp/memo.docx", "drafts/memo.docx", "a\\b.docx", "a\n.docx", ".."])
def test_an_unsafe_deliverable_name_is_refused(tmp_path, name):
    assert "task.json: deliverables: " in refusal(write_task(tmp_path / "t", deliverables={name: name}))


def test_a_solution_becomes_tool_calls(tmp_path):
    steps = [{"tool": "write", "arguments": {"file_path": "output/memo.md", "content_file": "memo.md"}}]
    write_files(write_task(tmp_path / "set/a") / "solution", {"steps.json": json.dumps(steps), "memo.md": "# Memo"})
    write_files(write_task(tmp_path / "set/b") / "solution", {"solve.py": "print(1)"})
    listed, script = load(tmp_path / "set")
    assert listed.solution[0].arguments == {"file_path": "output/memo.md", "content": "# Memo"}
    assert [step.arguments for step in script.solution] == [
        {"file_path": "/tmp/solve.py", "content": "print(1)"},
        {"command": "python3 /tmp/solve.py"},
    ]


def test_a_misnamed_task_file_is_reported_and_not_passed_over(tmp_path):
    write_task(tmp_path / "tax/a")
    (write_task(tmp_path / "tax/b") / "task.json").rename(tmp_path / "tax/b/task.json.txt")
    assert "tax/b/task.json: does not exist" in refusal(tmp_path)


def test_a_path_with_no_tasks_says_what_would_do(tmp_path):
    assert "holds no tasks" in refusal(tmp_path)
    assert "does not exist. --tasks takes hub" in refusal(tmp_path / "absent")
    assert "samples/routing" in refusal("samples/rooting")


def test_real_lab_tasks_load_as_far_as_their_files_allow(shared_data):
    complete = open_source(str(shared_data / "lab"))
    assert sum(len(task.criteria) for task in complete.tasks()) == 89
    assert sum(len(complete.store(task_id).documents.files) for task_id in complete.areas) == 14
    tasks = {task.id: task for task in load(shared_data / "lab/rubrics-only")}
    assert len(tasks) == 8 and not any(task.warnings for task in tasks.values())
    assert tasks["firm-knowledge/tasks/193"].deliverables == ("response.md",)
    assert tasks["banking-finance/draft-commitment-letter"].deliverables == (
        "commitment-letter.docx",
        "issues-memo.docx",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"title": "A",\n}', "comma"),
        ('// mine\n{"title": "A"}', "line 1, column 1: JSON cannot hold comments"),
        ('```json\n{"title": "A"}\n```', "remove the Markdown fence"),
        (" \n", "task.json: is empty"),
    ],
)
def test_a_slip_in_typed_json_is_named(tmp_path, text, cause):
    (write_task(tmp_path / "memo") / "task.json").write_text(text)
    assert cause in refusal(tmp_path)


def test_a_tolerance_on_a_quoted_number_is_not_ignored(tmp_path):
    check = {"kind": "cell", "cell": "B2", "equals": "1200.5", "tolerance": 0.01}
    write_task(tmp_path / "sums", deliverables=["sums.xlsx"], criteria=[criterion(check=check)])
    assert "criteria[0].check.equals: '1200.5' is text" in refusal(tmp_path)


def test_a_train_split_of_task_folders_is_refused_and_not_taken_for_all_of_them(tmp_path):
    write_task(tmp_path / "memo")
    assert len(load(tmp_path, "eval")) == 1
    assert "has no splits" in refusal(tmp_path, "train")

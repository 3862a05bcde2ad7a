import json
import os
import socket
import subprocess
import sys

import datasets
import pytest

from harvey_lab.tasks.sources import open_source
from support.hub import COMMIT, serve_hub
from support.task_files import criterion, load, refusal, store_first, write_files

ROW = {
    "task_id": "tax/memo",
    "practice_area": "tax",
    "title": "A memo",
    "work_type": "draft",
    "instructions": "Write it.",
    "tags": ["Tax"],
    "deliverables": ["memo.docx"],
    "criteria": [criterion(1, deliverables=["memo.docx"]), criterion(2)],
    "documents": {"deal/lease.docx": "Café § 5", "~$lease.docx": "lock"},
}

OPEN = """
import sys
def only_loopback(event, arguments):
    assert event != "socket.getaddrinfo" or arguments[0] == "127.0.0.1", arguments
sys.addaudithook(only_loopback)
from harvey_lab.errors import InputError
from harvey_lab.tasks.sources import open_source
for spec in sys.argv[1:]:
    try:
        source = open_source(spec, "eval")
        print(len(source.areas), source.store(next(iter(source.areas))).digest, source.task_set, source.spec)
    except InputError as error:
        print(error)
"""


def write_split(folder, split, rows, form="json"):
    text, rows = datasets.Value("string"), [{**ROW, **row} for row in rows]
    nested = datasets.Json() if form == "json" else text
    features = dict.fromkeys(ROW, text) | dict.fromkeys(("tags", "deliverables"), datasets.List(text))
    features = datasets.Features(features | {"criteria": nested, "documents": nested})
    if form == "strings":
        for row in rows:
            row |= {name: row[name] if isinstance(row[name], str) else json.dumps(row[name]) for name in list(ROW)[-2:]}
    table = datasets.Dataset.from_list(rows, features=None if form == "structs" else features)
    table.to_parquet(folder / "data" / f"{split}-00000-of-00001.parquet")
    return folder


def opened_from(endpoint, home, *specs):
    env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_UPDATE_DOWNLOAD_COUNTS": "0", "DO_NOT_TRACK": "1"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    done = subprocess.run([sys.executable, "-c", OPEN, *specs], env=inherited | env, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.splitlines()


@pytest.mark.parametrize("form", ["json", "strings", "structs"])
def test_documents_are_staged_as_text_at_their_original_paths(tmp_path, form):
    copy = write_split(tmp_path, "eval", [{}, {"task_id": "tax/other", "documents": {"b.eml": "x"}}], form)
    stored = store_first(copy, "eval")
    assert (stored.task.id, stored.task.area, stored.task.deliverables) == ("tax/memo", "tax", ("memo.docx",))
    assert [each.deliverables for each in stored.task.criteria] == [("memo.docx",), ()]
    assert list(stored.documents.files) == ["deal/lease.docx"]
    assert (stored.documents.root / "deal/lease.docx").read_text("utf-8") == "Café § 5"
    assert open_source(str(copy), "eval").document_bytes("tax/memo") == 10


def test_listing_decodes_no_documents(tmp_path):
    copy = write_split(tmp_path, "eval", [{"documents": "{broken"}], "strings")
    assert len(load(copy, "eval")) == 1
    assert "row 1 (tax/memo): documents: is not valid JSON" in refusal(copy, "eval")


def test_a_split_must_be_named_where_there_are_several(tmp_path):
    write_split(tmp_path, "eval", [{}])
    write_split(tmp_path, "train", [{"task_id": "tax/train"}])
    assert [task.id for task in load(tmp_path, "train")] == ["tax/train"]
    assert open_source(str(tmp_path / "data/train-00000-of-00001.parquet"), "eval").split == "train"
    assert "third party's text-only split, not LAB's own" in open_source(str(tmp_path), "eval").task_set
    assert "needs a split to be named. It has: eval, train" in refusal(tmp_path)
    assert "needs a split to be named" in refusal("hub")
    assert "no split 'test'" in refusal("hub", "test")


def test_a_copy_saved_to_disk_gives_the_same_task(tmp_path):
    digest = store_first(write_split(tmp_path / "parquet", "eval", [{}]), "eval").digest
    datasets.DatasetDict(eval=datasets.Dataset.from_list([ROW])).save_to_disk(tmp_path / "saved")
    assert store_first(tmp_path / "saved", "eval").digest == digest


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"task_id": "../escape"}], "id: '../escape' leaves its folder"),
        ([{"documents": {"../../x.txt": "x"}}], "documents: '../../x.txt' leaves its folder"),
        ([{"documents": {"/x.txt": "x"}}], "leaves its folder"),
        ([{"documents": {"a": "x", "a/b": "y"}}], "itself a document"),
        ([{}, {}], "duplicate: row 2"),
    ],
)
def test_unsafe_rows_are_refused(tmp_path, rows, cause):
    assert cause in refusal(write_split(tmp_path, "eval", rows), "eval")


def test_a_git_lfs_pointer_in_place_of_the_data_says_so(tmp_path):
    write_files(tmp_path, {"data/eval-00000-of-00001.parquet": "version 1\noid sha256:00\nsize 9\n"})
    assert "git lfs pull" in refusal(tmp_path, "eval")


@pytest.mark.slow
def test_the_hub_is_downloaded_once_at_a_recorded_commit_and_then_works_without_it(tmp_path):
    lab = write_split(write_split(tmp_path / "lab", "eval", [{}]), "train", [{"task_id": "tax/train"}])
    with serve_hub({"irfanjamil/Harvey-LAB": lab}) as endpoint:
        [online] = opened_from(endpoint, tmp_path / "home", "hub")
    assert online.startswith(f"1 {store_first(lab, 'eval').digest} the eval split of irfanjamil/Harvey-LAB at aaaaaaa")
    assert online.endswith(f" hub@{COMMIT}")

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        *cached, never_fetched = opened_from(endpoint, tmp_path / "home", "hub", f"hub@{COMMIT}", "legalbench")
    assert cached == [online] * 2
    assert never_fetched.startswith("Cannot load nguha/legalbench") and "refused" in never_fetched


@pytest.mark.slow
def test_legalbench_loads_from_its_hub_data_set(tmp_path):
    from harvey_lab.tasks.sources.legalbench import _questions

    for name in _questions():
        tables = {
            f"data/{name}/{split}.tsv": f"index\tanswer\ttext\n0\tYes\tA {split} clause.\n"
            for split in ("train", "test")
        }
        write_files(tmp_path / "hub", tables)
    with serve_hub({"nguha/legalbench": tmp_path / "hub"}) as endpoint:
        [line] = opened_from(endpoint, tmp_path / "home", "nguha/legalbench")
    assert line.startswith(f"14 {store_first(tmp_path / 'hub', 'eval').digest} LegalBench contract NLI, test rows")


def test_a_damaged_conversion_of_a_local_copy_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "cache"))
    tasks = load(copy := write_split(tmp_path / "copy", "eval", [{}]), "eval")
    [table] = tmp_path.glob("cache/datasets/**/*.arrow")
    table.unlink()
    table.touch()
    assert load(copy, "eval") == tasks

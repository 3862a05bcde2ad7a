import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from harvey_lab.cache import seal
from harvey_lab.errors import InputError
from harvey_lab.tasks.selection import Selection, select
from harvey_lab.tasks.sources import open_source, resolve
from harvey_lab.tasks.store import find_task
from support.task_files import criterion, store_first, write_files, write_task

STORE = (
    "import sys; from harvey_lab.tasks.sources import open_source; print(open_source(sys.argv[1]).store('t').digest)"
)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/store"


@contextmanager
def touched():
    """The paths that this process opens or lists meanwhile."""
    paths, is_on = [], True
    sys.addaudithook(lambda event, args: is_on and event in ("open", "os.scandir") and paths.append(str(args[0])))
    yield paths
    is_on = False


def test_the_mountable_folder_holds_readable_copies_and_nothing_else(tmp_path, store):
    folder = write_task(tmp_path / "t", {"a/lease.txt": "rent"})
    mask = os.umask(0o077)
    try:
        documents = store_first(folder).documents
    finally:
        os.umask(mask)
    modes = {path.name: path.stat().st_mode & 0o777 for path in documents.root.rglob("*")}
    assert modes == {"a": 0o755, "lease.txt": 0o644}
    assert documents.root.stat().st_mode & 0o777 == 0o755
    assert (store / "tasks").stat().st_mode & 0o777 == 0o700
    assert documents.files == {"a/lease.txt": hashlib.sha256(b"rent").hexdigest()}
    (folder / "documents/a/lease.txt").write_text("edited in place")
    assert (documents.root / "a/lease.txt").read_text() == "rent"


def test_the_digest_follows_content_and_not_place(tmp_path):
    changes = [{}, {"documents": {"lease.txt": "other"}}, {"documents": {"deed.txt": "The rent is $10."}}]
    changes += [{"title": "Other"}, {"criteria": [criterion(2)]}]
    digests = [store_first(write_task(tmp_path / str(n) / "t", **change)).digest for n, change in enumerate(changes)]
    assert len(set(digests)) == len(changes)
    assert store_first(write_task(tmp_path / "elsewhere/t")).digest == digests[0]


def test_an_edit_that_keeps_size_and_date_is_noticed(tmp_path):
    folder = write_task(tmp_path / "t", {"lease.txt": "$10"})
    time.sleep(0.06)
    before, status = store_first(folder), (folder / "documents/lease.txt").stat()
    (folder / "documents/lease.txt").write_text("$99")
    os.utime(folder / "documents/lease.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert store_first(folder).digest != before.digest


def test_a_warm_store_reads_no_document_and_a_warm_resolve_touches_no_file(tmp_path):
    folder = write_task(tmp_path / "t")
    time.sleep(0.06)
    with touched() as cold:
        stored = store_first(folder)
    with touched() as warm:
        assert store_first(folder) == stored
    assert [any(path.endswith("lease.txt") for path in paths) for paths in (cold, warm)] == [True, False]
    resolve(str(folder), None, "t", stored.digest)
    with touched() as paths:
        assert resolve(str(folder), None, "t", stored.digest) == stored
    assert paths == []


def test_one_task_of_many_reads_only_its_own_files(tmp_path):
    for number in range(20):
        write_task(tmp_path / f"tasks/tax/t{number:02}")
    write_files(tmp_path / "tasks/firm-knowledge/dms", {"matter/letter.txt": "x"})
    (tmp_path / "tasks/tax/t19/task.json").write_text("{broken")
    with touched() as paths:
        source = open_source(str(tmp_path / "tasks"))
        [task] = select(source, Selection(limit=1))
        source.store(task.id)
    read = [path for path in paths if "/tasks/" in path.replace("/store/tasks/", "")]
    read = [path for path in read if "documents" in path or "dms" in path or path.endswith("task.json")]
    assert read and all("/t00/" in path for path in read)


def test_tasks_that_share_documents_share_one_copy_and_one_walk(tmp_path, store):
    shared = write_files(tmp_path / "firm-knowledge/dms", {"a.txt": "x"})
    for number in range(3):
        write_task(tmp_path / f"firm-knowledge/tasks/{number}", False, docs_dir="../../dms", title=f"Task {number}")
    source = open_source(str(tmp_path / "firm-knowledge"))
    with touched() as paths:
        assert len({source.store(task_id).digest for task_id in source.areas}) == 3
    assert paths.count(str(shared)) == 1
    assert len(list((store / "documents").iterdir())) == 1


def test_resolve_uses_the_store_first_and_the_source_on_a_miss(tmp_path, store):
    folder = write_task(tmp_path / "t")
    stored = store_first(folder)
    write_task(folder, title="Changed")
    assert resolve(str(folder), None, "t", stored.digest).task.title == "A memo"
    shutil.rmtree(store)
    with pytest.raises(InputError, match="has changed"):
        resolve(str(folder), None, "t", stored.digest)
    write_task(folder)
    assert (resolve(str(folder), None, "t", stored.digest).documents.root / "lease.txt").exists()
    with pytest.raises(InputError, match="has no task 'other'"):
        resolve(str(folder), None, "other", stored.digest)


@pytest.mark.parametrize("damaged", ["documents/*/lease.txt", "tasks/*", "manifests/*", "seen/*"])
def test_a_damaged_store_mends_itself(tmp_path, store, damaged):
    folder = write_task(tmp_path / "t")
    time.sleep(0.06)
    stored = store_first(folder)
    [path] = store.glob(damaged)
    content = path.read_bytes()
    path.unlink()
    path.touch()
    assert store_first(folder) == stored
    assert path.read_bytes() == content


@pytest.mark.slow
def test_processes_that_race_after_one_was_killed_leave_one_whole_copy(tmp_path, store):
    folder = write_task(tmp_path / "t", {f"{number}.txt": str(number) for number in range(200)})
    die = "import os, sys; sys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('/50.txt') and os.kill(os.getpid(), 9)); "  # noqa: E501
    assert subprocess.run([sys.executable, "-c", die + STORE, folder]).returncode == -signal.SIGKILL
    assert any((store / "staging").iterdir()) and not (store / "documents").exists()
    racers = [subprocess.Popen([sys.executable, "-c", STORE, folder], stdout=subprocess.PIPE) for _ in range(3)]
    assert {racer.communicate()[0].decode().strip() for racer in racers} == {store_first(folder).digest}
    assert len(list(store.glob("documents/*/*"))) == 200
    assert not any((store / "staging").iterdir())


def test_a_store_that_cannot_be_written_says_how_to_move_it(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(InputError, match="HARVEY_LAB_CACHE"):
        store_first(write_task(tmp_path / "t"))


def test_documents_that_an_earlier_release_stored_read_only_are_mended(tmp_path):
    stored = store_first(write_task(tmp_path / "t", {"old.txt": "Stored long ago."}))
    (stored.documents.root / "old.txt").chmod(0o444)
    seal(stored.documents.root)
    assert find_task(stored.digest) == stored
    assert (stored.documents.root / "old.txt").stat().st_mode & 0o777 == 0o644

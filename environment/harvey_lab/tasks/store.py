"""Stores tasks and their documents by content, for all processes on a machine.

    documents/<digest>/      copies of one set of documents: the only part that a sandbox ever mounts
    manifests/<digest>.json  their names and hashes
    tasks/<digest>.json      a task with its rubric and solution, readable by this user alone
    seen/<key>               the digest that some source files had, while their sizes and times stay the same

A crash leaves at most a staging folder, which the next attempt clears. A damaged entry counts as absent.
"""

import hashlib
import io
import json
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

from filelock import FileLock
from pydantic import BaseModel, Field

from harvey_lab.cache import is_intact, move_in_and_seal, seal, use
from harvey_lab.errors import InputError
from harvey_lab.files import cache_dir, file_hash, regular_files, write_atomic
from harvey_lab.tasks.files import DocumentFile, is_litter
from harvey_lab.tasks.model import Documents, LabTask, StoredTask

# A file can change twice within one tick of the file system's clock, so a very new one is never trusted by its times.
_SETTLED_NS = 50_000_000
# The mount is what keeps an agent from writing. `cp` keeps a file's mode, and the agent must be able to edit its copy.
_FILE_MODE = 0o644
_ON_WEIGHTS = re.compile(r"^criteria\[\d+\]\.(?:(?:weight|issue):|.*did you mean '(?:weight|issue)')")


class _SavedTask(BaseModel):
    task: LabTask = Field(discriminator="kind")
    documents: str


def store_files(files: Sequence[DocumentFile]) -> Documents:
    """Copy `files` into the store, unless their sizes and times show that it has them already."""
    key = _hash_json([file[:2] for file in files])
    signature = _hash_json([file[2:] for file in files])
    settled = time.time_ns() - max((file.changed_ns for file in files), default=0) > _SETTLED_NS
    seen = cache_dir() / "store" / "seen" / key
    use(seen)

    def known() -> Documents | None:
        try:
            recorded, _, digest = seen.read_text(errors="replace").partition(" ")
        except OSError:
            return None
        return _intact(seen.parents[1], digest) if recorded == signature and digest.isalnum() else None

    if documents := known():
        return documents
    with _locked(key) as root:
        # Another process may have done the work while this one waited.
        if documents := known():
            return documents
        documents = _copy_in(root, key, {file.name: partial(_open, file.path) for file in files})
        if settled:
            write_atomic(seen, f"{signature} {documents.digest}")
        return documents


def store_contents(contents: Mapping[str, bytes]) -> Documents:
    """Store documents that exist only in memory, by their safe relative paths."""
    digest = _hash_json({name: hashlib.sha256(data).hexdigest() for name, data in contents.items()})
    with _locked(digest) as root:
        return _intact(root, digest) or _copy_in(
            root, digest, {name: partial(io.BytesIO, data) for name, data in contents.items()}
        )


def store_task(task: LabTask, documents: Documents) -> StoredTask:
    digest = _task_digest(task, documents.digest)
    with _writable() as root:
        (root / "tasks").mkdir(mode=0o700, parents=True, exist_ok=True)
        use(path := root / "tasks" / f"{digest}.json")
        content = _SavedTask(task=task, documents=documents.digest).model_dump_json().encode()
        if not path.exists() or path.read_bytes() != content:
            write_atomic(path, content)
    return StoredTask(task, digest, documents)


def without_weights(stored: StoredTask) -> StoredTask:
    """Store the task as it was read before `weight` and `issue` counted, for a run that began then."""
    task = stored.task
    criteria = tuple(each.model_copy(update={"weight": 1.0, "issue": None}) for each in task.criteria)
    notes = tuple(note for note in task.notes if not _ON_WEIGHTS.search(note))
    return store_task(task.model_copy(update={"criteria": criteria, "notes": notes}), stored.documents)


def find_task(digest: str) -> StoredTask | None:
    """Find the task with this digest, if the store has it whole."""
    if not digest.isalnum():
        return None
    root = cache_dir() / "store"
    use(root / "tasks" / f"{digest}.json")
    try:
        stored = _load_task(root, digest)
        return stored if _has_files(stored.documents) else None
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=64)
def _load_task(root: Path, digest: str) -> StoredTask:
    entry = _SavedTask.model_validate_json((root / "tasks" / f"{digest}.json").read_bytes())
    if _task_digest(entry.task, entry.documents) != digest:
        raise ValueError("the stored task is damaged")
    return StoredTask(entry.task, digest, _load_documents(root, entry.documents))


@lru_cache(maxsize=64)
def _load_documents(root: Path, digest: str) -> Documents:
    use(path := root / "manifests" / f"{digest}.json")
    manifest = path.read_bytes()
    if hashlib.sha256(manifest).hexdigest() != digest:
        raise ValueError("the stored manifest is damaged")
    return Documents(root / "documents" / digest, MappingProxyType(json.loads(manifest)), digest)


def _intact(root: Path, digest: str) -> Documents | None:
    """Find the stored documents, unless any part of them or of their manifest is damaged."""
    try:
        documents = _load_documents(root, digest)
        return (
            documents if file_hash(root / "manifests" / f"{digest}.json") == digest and _has_files(documents) else None
        )
    except (OSError, ValueError):
        return None


def _has_files(documents: Documents) -> bool:
    folder, first = documents.root, next(iter(documents.files), ".")
    if is_intact(folder) and (folder / first).stat().st_mode & stat.S_IWUSR:
        return True
    # The seal or a mode may be all that is wrong, and the source may be gone.
    files = [file for file in regular_files(folder) if not is_litter(file.name)]
    if (
        not folder.is_dir()
        or {file.relative_to(folder).as_posix(): file_hash(file) for file in files} != documents.files
    ):
        return False
    if any(not path.stat().st_mode & stat.S_IROTH for path in [folder, *folder.rglob("*")]):
        return False
    with suppress(OSError):
        for name in reversed(list(documents.files)):
            (folder / name).chmod(_FILE_MODE)
        seal(folder, documents.files)
    return True


def _copy_in(root: Path, key: str, openers: Mapping[str, Callable[[], BinaryIO]]) -> Documents:
    """Hash the very bytes that are copied, so that a file edited meanwhile cannot end up under a wrong digest."""
    use(staging := root / "staging" / key)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        hashes = {}
        for name, opener in openers.items():
            with opener() as source:
                hashes[name] = _copy(source, staging / name)
        digest = _hash_json(hashes)
        with FileLock(root / "locks" / "publish"):
            use(manifest := root / "manifests" / f"{digest}.json")
            write_atomic(manifest, _canonical(hashes))
            if not _intact(root, digest):
                move_in_and_seal(staging, root / "documents" / digest, hashes)
        return _load_documents(root, digest)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _open(path: str) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def _copy(source: BinaryIO, target: Path) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with target.open("wb") as copy:
        while chunk := source.read(1 << 20):
            digest.update(chunk)
            copy.write(chunk)
        os.fchmod(copy.fileno(), _FILE_MODE)
    return digest.hexdigest()


@contextmanager
def _writable() -> Iterator[Path]:
    root = cache_dir() / "store"
    try:
        yield root
    except OSError as error:
        raise InputError(
            f"Cannot write to the task store {root}: {error.strerror}. Set HARVEY_LAB_CACHE to a folder with room."
        ) from error


@contextmanager
def _locked(key: str) -> Iterator[Path]:
    with _writable() as root:
        (root / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(root / "locks" / key):
            yield root


def _task_digest(task: LabTask, documents: str) -> str:
    # Defaults are left out, so that a new optional field does not change every task's digest.
    return _hash_json([task.kind, task.model_dump(mode="json", exclude_defaults=True), documents])


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def _hash_json(value: object) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()

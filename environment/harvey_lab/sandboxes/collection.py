"""Turns an output folder, a sandbox's or one from elsewhere, into deliverables. Whatever the agent did is a status."""

import asyncio
import errno
import io
import json
import os
import re
import stat
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple

from harvey_lab.errors import InputError, SandboxBrokenError, SandboxLostError
from harvey_lab.files import write_atomic
from harvey_lab.sandboxes.connection import Connection, Starter, connect, send_files
from harvey_lab.settings import SandboxSettings
from lab_rubric import Frozen
from lab_rubric.criteria import Deliverable
from lab_tools import layout
from lab_tools.collection import LARGEST_FILE, MOST_ENTRIES
from lab_tools.errors import ToolError
from lab_tools.files import kind_of

_OTHER_FILES = 500
_OTHER_BYTES = 100 << 20
_LONGEST_NAME, _LONGEST_PATH, _DEEPEST = 255, 1000, 50


class OutputEntry(NamedTuple):
    path: str
    """Absolute, inside the sandbox."""
    kind: str
    size: int


def worth_keeping(entries: Sequence[OutputEntry], first: Sequence[str]) -> list[OutputEntry]:
    """Pick the files at the paths `first`, then as many of the output folder's other files as the bounds allow."""
    files = [
        entry
        for entry in entries
        if entry.kind == "file" and entry.size <= LARGEST_FILE and entry.path.startswith(f"{layout.OUTPUT}/")
    ]
    kept, room = [entry for entry in files if entry.path in first], _OTHER_BYTES
    for entry in [entry for entry in files if entry.path not in first][:_OTHER_FILES]:
        if entry.size <= room:
            kept.append(entry)
            room -= entry.size
    return kept


class ForeignOutput:
    """Entries that can all be made in a sandbox, whatever their source held."""

    def __init__(self) -> None:
        self.entries: list[OutputEntry] = []
        self.openers: dict[str, Callable[[], IO[bytes]]] = {}
        self._folders: set[PurePosixPath] = set()
        self._others: set[PurePosixPath] = set()

    def add(self, name: str, kind: str, size: int, opener: Callable[[], IO[bytes]]) -> None:
        path = PurePosixPath(name)
        fits = 0 < len(path.parts) <= _DEEPEST and len(bytes(path)) <= _LONGEST_PATH and "\0" not in name
        if not fits or path.is_absolute() or any(p == ".." or len(os.fsencode(p)) > _LONGEST_NAME for p in path.parts):
            return
        if path in self._folders or not self._others.isdisjoint([path, *path.parents]):
            return
        self._folders.update(path.parents)
        (self._folders if kind == "folder" else self._others).add(path)
        self.entries.append(OutputEntry(f"{layout.OUTPUT}/{path}", kind, size))
        self.openers[self.entries[-1].path] = opener


def from_folder(folder: Path, names: Sequence[str]) -> ForeignOutput:
    """List a folder on the host. An absent folder, or a link in its place, is an empty one."""
    output = ForeignOutput()
    folders = deque([""] if folder.is_dir() and not folder.is_symlink() else [])
    try:
        while folders and len(output.entries) < MOST_ENTRIES:
            parent = folders.popleft()
            listed = [parent + name for name in os.listdir(folder / parent)]
            for name in _expected_first(listed, names, MOST_ENTRIES - len(output.entries)):
                status = os.lstat(folder / name)
                output.add(name, kind_of(status.st_mode), status.st_size, partial(_open_regular, folder / name))
                if stat.S_ISDIR(status.st_mode) and name.count("/") < _DEEPEST and len(name) < _LONGEST_PATH // 2:
                    folders.append(f"{name}/")
    except OSError as error:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.") from None
    return output


def from_archive(tar: bytes, names: Sequence[str]) -> ForeignOutput:
    """List a tar, extracting nothing on the host. What follows a damaged part of it is absent."""
    members: dict[str, tarfile.TarInfo] = {}
    # tarfile meets damage with many kinds of exception, and none of them may become an error of ours.
    with suppress(Exception), tarfile.open(fileobj=io.BytesIO(tar), mode="r:") as archive:
        for member in archive:
            original = members.get(str(PurePosixPath(member.linkname))) if member.islnk() else None
            members[str(PurePosixPath(member.name))] = original or member
    output = ForeignOutput()
    for name in _expected_first(members, names, MOST_ENTRIES):
        member = members[name]
        plain = member.isreg() and not member.issparse() and member.size >= 0
        kind = "file" if plain else "folder" if member.isdir() else "symbolic link" if member.issym() else "FIFO"
        output.add(name, kind, min(member.size, LARGEST_FILE + 1), partial(_open_member, tar, member))
    return output


def _expected_first(listed: Iterable[str], expected: Sequence[str], most: int) -> list[str]:
    return sorted(listed, key=lambda name: (name not in expected, name.count("/"), name))[:most]


def _open_regular(path: Path) -> IO[bytes]:
    try:
        return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _open_member(tar: bytes, member: tarfile.TarInfo) -> IO[bytes]:
    return io.BytesIO(tar[member.offset_data : member.offset_data + member.size])


_SECONDS_TO_PARSE = 600
"""A backstop. The parser caps its own CPU time, so a busy host does not make a file unreadable."""
_LONGEST_SAVED_PATH = 1000
_BAD_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL, errno.EEXIST, errno.EISDIR, errno.ENOTDIR)


class CollectRequest(Frozen, extra="forbid"):
    names: tuple[str, ...]
    max_chars: int = 600_000
    accepted_view: bool = False
    """Also give each .docx with its tracked changes accepted."""
    cells: bool = False
    file_names: Literal["exact", "best_effort"] = "exact"


class Collection(Frozen):
    deliverables: tuple[Deliverable, ...]
    """One for each name asked for, in that order."""
    misplaced: tuple[str, ...] = ()
    """The paths of near misses of name or folder, at most one for each deliverable that is absent."""


async def collect(
    connection: Connection, request: CollectRequest, save_to: Path | None = None, *, final: bool = True
) -> Collection:
    """Find, save and parse the deliverables. If `final`, the agent's processes are killed first."""
    found: dict[str, Deliverable] = {}
    misplaced: list[str] = []
    problem = "there is no file of that name in the output folder"
    try:
        survey = {"op": "survey", "names": request.names, "final": final}
        _, listing = await connection.request(survey, seconds=_SECONDS_TO_PARSE)
        entries = [OutputEntry(*row) for row in json.loads(listing)]
        chosen, misplaced = await asyncio.to_thread(_choose, entries, request)
        if save_to is not None:
            await _save(connection, worth_keeping(entries, first=[entry.path for entry in chosen.values()]), save_to)
        for name, entry in chosen.items():
            found[name] = await _parse(connection, name, entry, request)
    except SandboxBrokenError:
        problem = "the agent broke its sandbox before the file could be collected"
    except ToolError as error:
        problem = _printable(f"the output folder could not be listed: {error}")
    if any(each.status == "unreadable" for each in found.values()) and await asyncio.to_thread(connection.is_damaged):
        raise SandboxLostError("The parser's files in the cache were damaged while the sandbox ran.")
    return Collection(
        deliverables=tuple(
            found.get(name) or Deliverable(name=name, status="missing", problem=problem) for name in request.names
        ),
        misplaced=tuple(map(_printable, misplaced)),
    )


async def collect_folder(
    launcher: Starter, folder: Path, request: CollectRequest, settings: SandboxSettings
) -> Collection:
    """Collect from a folder on the host, in a fresh sandbox. Links and FIFOs in it are never followed."""
    output = await asyncio.to_thread(from_folder, folder, request.names)
    return await _collect_foreign(launcher, output, request, settings, None)


async def collect_archive(
    launcher: Starter, tar: bytes, request: CollectRequest, settings: SandboxSettings, save_to: Path | None = None
) -> Collection:
    """Collect from an untrusted, uncompressed tar whose names are relative to the output folder."""
    output = await asyncio.to_thread(from_archive, tar, request.names)
    return await _collect_foreign(launcher, output, request, settings, save_to)


async def _collect_foreign(
    launcher: Starter,
    output: ForeignOutput,
    request: CollectRequest,
    settings: SandboxSettings,
    save_to: Path | None,
) -> Collection:
    chosen, _ = await asyncio.to_thread(_choose, output.entries, request)
    sent = worth_keeping(output.entries, first=[entry.path for entry in chosen.values()])
    connection = await connect(launcher, settings)
    try:
        await send_files(connection, [(entry.path, output.openers[entry.path]) for entry in sent])
        # A placeholder for a file is only right if it is too large to be read; others were left out as too many.
        rest = [entry for entry in output.entries if entry.kind != "file" or entry.size > LARGEST_FILE]
        await connection.request({"op": "placeholders", "entries": rest})
        connection.exposed = True
        return await collect(connection, request, save_to)
    finally:
        await connection.close()


def _choose(entries: list[OutputEntry], request: CollectRequest) -> tuple[dict[str, OutputEntry], list[str]]:
    """Choose the entry that counts for each name, and the near misses of the names that have none."""
    by_path = {entry.path: entry for entry in entries}
    chosen = {name: by_path[path] for name in request.names if (path := f"{layout.OUTPUT}/{name}") in by_path}
    strays = [entry.path for entry in entries if entry.kind == "file" and entry not in chosen.values()]
    if request.file_names == "best_effort":
        in_output = [path for path in strays if layout.is_within(path, layout.OUTPUT)]
        guesses = best_effort([name for name in request.names if name not in chosen], in_output)
        chosen |= {name: by_path[path] for name, path in guesses.items()}
        strays = [path for path in strays if path not in guesses.values()]
    return chosen, near_misses([name for name in request.names if name not in chosen], strays)


async def _save(connection: Connection, entries: Iterable[OutputEntry], folder: Path) -> None:
    await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
    for entry in entries:
        relative = PurePosixPath(entry.path).relative_to(layout.OUTPUT)
        # An odd name must not become a failure of the host's, which would take the rollout out of the average.
        if ".." in relative.parts or len(bytes(relative)) > _LONGEST_SAVED_PATH:
            continue
        with suppress(ToolError):
            _, content = await connection.request({"op": "fetch", "path": entry.path})
            await asyncio.to_thread(_write, folder / _printable(str(relative)), content)


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomic(path, content)
    except OSError as error:
        # Names that this file system refuses, or cannot tell apart.
        if error.errno not in _BAD_NAME:
            raise


async def _parse(connection: Connection, name: str, entry: OutputEntry, request: CollectRequest) -> Deliverable:
    if entry.kind != "file":
        return Deliverable(name=name, status="unreadable", problem=f"it is a {entry.kind}, not a regular file")
    if entry.size > LARGEST_FILE:
        return Deliverable(name=name, status="unreadable", problem=f"it is larger than {LARGEST_FILE >> 20} MB")
    if entry.size == 0:
        return Deliverable(name=name, status="missing", problem="the file is empty")
    options = request.model_dump(include={"max_chars", "accepted_view", "cells"})
    header = {"op": "parse_deliverable", "path": entry.path, "seconds": _SECONDS_TO_PARSE, **options}
    try:
        _, reply = await connection.request(header, seconds=_SECONDS_TO_PARSE)
    except ToolError as error:
        return Deliverable(name=name, status="unreadable", problem=_printable(str(error)))
    return await asyncio.to_thread(_parsed, name, reply)


def _parsed(name: str, reply: bytes) -> Deliverable:
    fields = json.loads(reply)
    if fields.pop("blank"):
        return Deliverable(
            name=name, status="missing", problem="it has no visible text", hidden_chars=fields["hidden_chars"]
        )
    return Deliverable(name=name, status="ok", **fields)


def _printable(text: str) -> str:
    """Replace the lone surrogates that stand for a file name's stray bytes, which no JSON writer accepts."""
    return text.encode(errors="replace").decode()


_ALIKE = 0.8
_DOCUMENT_SUFFIXES = {".docx", ".doc", ".xlsx", ".xls", ".csv", ".md", ".txt", ".pdf", ".rtf", ".odt", ".html", ""}


def near_misses(absent: Sequence[str], strays: Sequence[str]) -> list[str]:
    """Find the stray path that was most likely meant as each absent name: in another folder, or spelt otherwise."""
    found: list[str] = []
    for name in absent:
        suffixes = _DOCUMENT_SUFFIXES | {_suffix(name)}
        scored = [
            (_likeness(name, path), _suffix(path) == _suffix(name), path)
            for path in strays
            if path not in found and _suffix(path) in suffixes
        ]
        if scored and (best := max(scored))[0] >= _ALIKE:
            found.append(best[2])
    return found


def best_effort(absent: Sequence[str], strays: Sequence[str]) -> dict[str, str]:
    """Pick a file for each absent name: one of that name, else the only one of its type, else the most alike."""
    left, chosen = list(strays), {}
    for name in absent:
        if path := next((path for path in left if PurePosixPath(path).name == name), None):
            chosen[name] = path
            left.remove(path)
    # The closest pairs first, so that an early name does not take the file that suits a later one.
    pairs = [(name, path) for name in absent for path in left if _suffix(name) == _suffix(path)]
    for name, path in sorted(pairs, key=lambda pair: (-_shared_words(*pair), -_likeness(*pair))):
        alone = sum(_suffix(other) == _suffix(name) for other in left) == 1
        if name not in chosen and path in left and (alone or _shared_words(name, path)):
            chosen[name] = path
            left.remove(path)
    return chosen


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.strip().lower()


def _words(path: str) -> list[str]:
    return re.findall(r"[^\W_]+", PurePosixPath(path).stem.casefold())


def _shared_words(name: str, path: str) -> int:
    return len(set(_words(name)) & set(_words(path)))


def _likeness(name: str, path: str) -> float:
    wanted, actual = _words(name), _words(path)
    ratio = SequenceMatcher(None, "".join(wanted), "".join(actual)).ratio()
    # "memo_final.docx" and "memo.docx.md" are attempts at "memo.docx", however little of them that is.
    return max(ratio, _ALIKE) if wanted and set(wanted) <= set(actual) else ratio

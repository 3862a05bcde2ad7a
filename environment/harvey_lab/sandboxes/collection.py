"""Turns an output folder into deliverables. Whatever the agent did becomes a status."""

import asyncio
import errno
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from typing import Literal

from harvey_lab.errors import SandboxBrokenError, SandboxLostError
from harvey_lab.files import write_atomic
from harvey_lab.sandboxes.connection import Connection, Starter, connect, send_files
from harvey_lab.sandboxes.outputs import ForeignOutput, OutputEntry, from_archive, from_folder, worth_keeping
from harvey_lab.settings import SandboxSettings
from lab_rubric.deliverables import Deliverable
from lab_rubric.frozen import Frozen
from lab_tools import layout
from lab_tools.collection import LARGEST_FILE
from lab_tools.errors import ToolError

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

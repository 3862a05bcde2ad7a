"""Lists, hands over and parses what the agent left. For a score, this comes after its processes are killed."""

import json
import os
import stat
from collections import deque
from contextlib import suppress

from lab_tools import layout
from lab_tools.errors import ToolError
from lab_tools.files import kind_of
from lab_tools.staging import restore_access

LARGEST_FILE = 50 << 20
MOST_ENTRIES = 2000
"""Listed from the output folder, and again from everywhere else."""

Entry = tuple[str, str, int]
"""An absolute path, its kind in words, and its size."""


def survey(names: list[str]) -> bytes:
    """The expected names, whatever else lies beside them, and then the other places where a file may have gone."""
    restore_access(layout.WORKSPACE, layout.OUTPUT, layout.TMP)
    entries: list[Entry] = []
    if os.path.isdir(layout.OUTPUT) and not os.path.islink(layout.OUTPUT):
        for path in (f"{layout.OUTPUT}/{name}" for name in names):
            with suppress(OSError, ValueError):
                if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path):
                    entries.append(_entry(path))
        entries += _walk([layout.OUTPUT])
    entries += _walk([layout.WORKSPACE, layout.TMP])
    return json.dumps(list(dict.fromkeys(entries))).encode()


def _walk(roots: list[str]) -> list[Entry]:
    """Breadth first, so that a deep tree of scratch files cannot crowd out what lies near the top."""
    skipped = (layout.DOCUMENTS, layout.SKILLS, layout.OUTPUT, layout.SENT_TEXTS)
    entries: list[Entry] = []
    folders = deque(roots)
    while folders and len(entries) < MOST_ENTRIES:
        folder = folders.popleft()
        restore_access(folder)
        with suppress(OSError):
            for name in sorted(os.listdir(folder))[: MOST_ENTRIES - len(entries)]:
                entries.append(entry := _entry(f"{folder}/{name}"))
                if entry[1] == "folder" and entry[0] not in skipped:
                    folders.append(entry[0])
    return entries


def _entry(path: str) -> Entry:
    status = os.lstat(path)
    return path, kind_of(status.st_mode), status.st_size


def fetch(path: str) -> bytes:
    """The bytes of a regular file that `survey` listed."""
    if not os.lstat(path).st_mode & stat.S_IRUSR:
        os.chmod(path, 0o644)
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(min(os.fstat(file.fileno()).st_size, LARGEST_FILE))


def parse_deliverable(path: str, max_chars: int, accepted_view: bool, cells: bool) -> bytes:
    """Only ever called in a child."""
    import parse_doc

    parse_doc.cap_resources()
    data, name = fetch(path), os.path.basename(path)
    parsed = parse_doc.parse_bytes(data, name, parse_doc.Options(deliverable=True, cells=cells))
    if len(parsed.text) > max_chars:
        raise ToolError(f"its text is {len(parsed.text):,} characters long, over the limit of {max_chars:,}")
    accepted = parsed.text
    if accepted_view and parsed.kind == "docx":
        accepted = parse_doc.parse_bytes(data, name, parse_doc.Options(deliverable=True, changes="accept")).text
    fields = {
        "blank": parsed.blank,
        "text": parsed.text,
        "accepted_text": None if accepted == parsed.text else accepted,
        "hidden_chars": parsed.hidden_chars,
        "cells": parsed.cells,
    }
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace")

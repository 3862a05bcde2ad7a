"""An output folder as a list of entries: which are worth keeping, and how to list one that came from elsewhere."""

import io
import os
import stat
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from harvey_lab.errors import InputError
from lab_tools import layout
from lab_tools.collection import LARGEST_FILE, MOST_ENTRIES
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

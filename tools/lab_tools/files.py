"""The `write` and `edit` tools, and the one way in which the server opens a path that the agent chose."""

import os
import stat
from io import FileIO

from lab_tools import layout
from lab_tools.errors import ToolError
from lab_tools.paths import expanded, locate, spelt_otherwise

_LARGEST_EDIT = 64 << 20
_MADE_WITH = {".docx": "python-docx", ".xlsx": "openpyxl"}


def kind_of(mode: int) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "symbolic link", stat.S_IFIFO: "FIFO"}
    return kinds.get(stat.S_IFMT(mode), "device or socket")


class Files:
    def __init__(self, server_streams: set[tuple[int, int]]) -> None:
        self._server_streams = server_streams
        self._proc = os.stat("/proc/self").st_dev
        self.deliverables: list[str] = []
        """The names of the files that the agent must hand in."""

    def open(self, path: str, flags: int = os.O_RDONLY) -> FileIO:
        """Open a regular file. Through /proc, the server would be opening its own memory and pipes for the agent."""
        if os.path.exists(path):
            self._check(path, os.stat(path))
        fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
        try:
            self._check(path, os.fstat(fd))  # again, since a background process may have swapped it
        except ToolError:
            os.close(fd)
            raise
        return FileIO(fd, "r" if flags == os.O_RDONLY else "r+")

    def _check(self, path: str, status: os.stat_result) -> None:
        if stat.S_ISDIR(status.st_mode):
            raise ToolError(f"{path} is a folder. List it with `glob`.")
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(f"{path} is a {kind_of(status.st_mode)}, not a regular file.")
        if status.st_dev == self._proc or (status.st_dev, status.st_ino) in self._server_streams:
            raise ToolError(f"{path} is not a regular file.")

    def write(self, file_path: str, content: str) -> str:
        path = layout.absolute(expanded(file_path))
        if not os.path.exists(path) and os.path.relpath(path, layout.OUTPUT) not in self.deliverables:
            path = spelt_otherwise(path) or path
        path = _writable(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        data = content.encode(errors="replace")
        with self.open(path, os.O_WRONLY | os.O_CREAT) as file:
            _overwrite(file, data)
        return f"Wrote {len(data):,} bytes to {path}{self._if_misplaced(path)}"

    def _if_misplaced(self, path: str) -> str:
        places = [f"{layout.OUTPUT}/{name}" for name in self.deliverables]
        meant = [place for place in places if os.path.basename(place) == os.path.basename(path)]
        if not meant or os.path.realpath(path) in meant:
            return ""
        return f"\n[This file will not be assessed where it is. To hand it in, put it at {meant[0]}.]"

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> str:
        path = _writable(locate(file_path))
        old, new = old_string.encode(errors="replace"), new_string.encode(errors="replace")
        if not old:
            raise ToolError("old_string is empty. To make a file, use `write`.")
        with self.open(path, os.O_RDWR) as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_EDIT + 1))
            # Models type a line's end as \n, whatever the file has. It keeps its own.
            if b"\r\n" in data and (old not in data or data.count(b"\n") == data.count(b"\r\n")):
                old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
            count = data.count(old)
            if max(len(data), len(data) + count * (len(new) - len(old))) > _LARGEST_EDIT:
                raise ToolError(f"`edit` handles files of up to {_LARGEST_EDIT >> 20} MB. Use `bash`.")
            if count == 0:
                raise ToolError(f"old_string was not found in {path}. It must match exactly, white space included.")
            if count > 1 and not replace_all:
                raise ToolError(
                    f"old_string occurs {count} times in {path}. Add text around it to pick one, or set replace_all."
                )
            _overwrite(file, data.replace(old, new))
        return f"Replaced {count} {'occurrence' if count == 1 else 'occurrences'} in {path}"


def _writable(path: str) -> str:
    real = os.path.realpath(path)
    for folder in (layout.DOCUMENTS, layout.SKILLS):
        if layout.is_within(real, folder):
            raise ToolError(f"{folder} is read-only. Deliverables go in {layout.OUTPUT}: give a path there.")
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _MADE_WITH:
        raise ToolError(
            f"a {suffix} file is not plain text, so this tool cannot make or change one. Use `bash` to run a Python "
            f"script with {_MADE_WITH[suffix]}, or one of the scripts described in {layout.SKILLS}."
        )
    return path


def _overwrite(file: FileIO, data: bytes) -> None:
    if data:
        os.posix_fallocate(file.fileno(), 0, len(data))  # a full disk then fails before the old content is lost
    file.seek(0)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
    file.truncate()

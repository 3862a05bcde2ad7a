"""Runs the `grep` tool: with ripgrep where it is present and takes the pattern, else with `re`. Used in a child."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from lab_tools import layout
from lab_tools.children import describe
from lab_tools.errors import ToolError
from lab_tools.files import Files
from lab_tools.memory_file import memory_file
from lab_tools.paths import fitting, locate, name_filter
from lab_tools.reading import contents, is_plain, parsed_text
from lab_tools.texts import Texts
from lab_tools.words import WRAPPED, loosened, searchable

_LINE_CHARS = 2000
_FILES_AT_ONCE = 500

Matches = dict[str, Iterable[tuple[int, int]]]
"""For each file that has any, its matches' lines and columns in bytes, from 0. Empty lines have the column -1."""


@dataclass
class _Hit:
    """A file that matches."""

    name: str
    matches: Iterable[tuple[int, int]]
    """They can be gone through once."""
    line_count: Callable[[], int]
    data: Callable[[], bytes]
    """Its text as `searchable` gives it."""

    def lines(self) -> dict[int, tuple[int, int]]:
        """Map each matching line of the text to its first match, which may be in a reading that follows the text."""
        count = self.line_count()
        real = [(number, column) for number, column in self.matches if number < count or column >= 0]
        whole = {number % count: (number, column) for number, column in reversed(real) if number // count != WRAPPED}
        joined = {number % count: (number, column) for number, column in real if number // count == WRAPPED}
        text = self.data().split(b"\n", count) if joined else []
        # Two joined lines also match where the second does so alone. It may lie beyond an empty line.
        across = {line: at for line, at in joined.items() if line + 1 + (not text[line + 1].strip()) not in whole}
        return dict(sorted((across | whole).items()))


class Search:
    def __init__(self, files: Files, texts: Texts, max_chars: int) -> None:
        self._files, self._texts, self._max_chars = files, texts, max_chars
        self._unreadable: list[str] = []

    def grep(
        self,
        pattern: str,
        path: str = layout.DOCUMENTS,
        glob: str | None = None,
        output_mode: str | None = None,
        context: int = 0,
        offset: int = 0,
        limit: int | None = None,
    ) -> str:
        mode = output_mode or ("content" if context else "files_with_matches")
        root = os.path.realpath(locate(path))
        find = partial(_find, pattern, mode=mode)
        wanted = name_filter(root, glob) if glob else lambda _: True
        hits = [*self._among_sources(find, root, wanted), *self._among_others(find, root, wanted)]
        hits.sort(key=lambda hit: hit.name)
        if glob and not hits and not any(map(wanted, _files_under(root))):
            return f"No matches. No file in {root} fits `glob`, so none was searched."

        rows: Iterator[str]
        if mode == "content":
            found = [(hit, hit.lines()) for hit in hits]
            total, noun = sum(len(lines) for _, lines in found), "matching lines"
            rows = self._content(found, context, offset)
        else:
            total, noun = len(hits), "files"
            rows = (f"{hit.name}:{len(hit.lines())}" if mode == "count" else hit.name for hit in hits[offset:])
        if total and offset >= total:
            raise ToolError(f"offset {offset} is past the end: there are {total:,} {noun}.")
        kept = fitting(islice(rows, limit), self._max_chars)
        if (following := offset + len(kept)) < total:
            kept.append(
                f"[Output cut: {total - following:,} more {noun}, of {total:,}. "
                f"Continue with offset={following}, or narrow `pattern`, `path` or `glob`.]"
            )
        return "\n".join([*(kept or ["No matches."]), *self._unsearched()])

    def _among_sources(self, find: Callable[[str], Matches], root: str, wanted: Callable[[str], bool]) -> list[_Hit]:
        """Search the sources where their text is cached, without listing them."""
        texts, sources = self._texts, layout.DOCUMENTS if layout.is_within(layout.DOCUMENTS, root) else root
        if not (cached := texts.path_of(sources)):
            return []
        failed = (f"{layout.DOCUMENTS}/{name}" for name in texts.unreadable)
        self._unreadable += [layout.shown(path) for path in failed if layout.is_within(path, root) and wanted(path)]
        return [
            _Hit(f"documents/{name}", matches, partial(texts.line_count, name), partial(_read, path))
            for path, matches in find(cached).items()
            if wanted(f"{layout.DOCUMENTS}/{(name := texts.name_of(path))}")
        ]

    def _among_others(self, find: Callable[..., Matches], root: str, wanted: Callable[[str], bool]) -> Iterator[_Hit]:
        if self._texts.path_of(root):
            return
        paths = filter(wanted, _files_under(root, skip=layout.DOCUMENTS))
        while batch := list(islice(paths, _FILES_AT_ONCE)):
            opened = {}
            for path in batch:
                if (text := self._text(path, alone=path == root)) is not None:
                    fd = memory_file("text", inheritable=True)  # for ripgrep
                    os.write(fd, searchable(text, path).encode())
                    opened[f"/dev/fd/{fd}"] = fd, layout.shown(path), text.count("\n") + 1
            for held, matches in (find(*opened) if opened else {}).items():
                _, name, count = opened[held]
                yield _Hit(name, matches, partial(int, count), partial(bytes, _read(held)))
            for fd, _, _ in opened.values():
                os.close(fd)

    def _text(self, path: str, alone: bool) -> str | None:
        try:
            with self._files.open(path) as file:
                data = contents(file)
            return (data if is_plain(path, data) else parsed_text(data, path)).decode()
        except Exception as error:
            if alone:
                raise ToolError(f"cannot search {path}: {describe(error)}") from None
            self._unreadable.append(layout.shown(path))
            return None

    def _content(self, found: list[tuple[_Hit, dict[int, tuple[int, int]]]], context: int, skip: int) -> Iterator[str]:
        """Give a row for each matching line, with those of its neighbours that no other row shows."""
        width = min(_LINE_CHARS, self._max_chars // 2)
        for hit, matching in found:
            numbers, skip = list(matching)[skip:], max(0, skip - len(matching))
            lines = hit.data().split(b"\n") if numbers else []
            shown_to, count = -1, hit.line_count()
            for number, following in zip(numbers, [*numbers[1:], count], strict=False):
                place, column = matching[number]
                line = lines[place if place // count == WRAPPED else number]
                rows = {number: f"{hit.name}:{number}:{_around(line, column, lines[place], width, number)}"}
                # Word's paragraphs have empty lines between them, which would use up the context.
                room = self._max_chars - len(rows[number])
                before = (near for near in range(number - 1, shown_to, -1) if lines[near].strip())
                after = (near for near in range(number + 1, following) if lines[near].strip())
                for near in sorted([*islice(before, context), *islice(after, context)], key=lambda n: abs(n - number)):
                    row = f"{hit.name}-{near}-{_around(lines[near], 0, lines[near], width, near)}"
                    if (room := room - len(row) - 1) >= 0:
                        rows[near] = row
                shown_to = max(rows)
                yield "\n".join(rows[near] for near in sorted(rows))

    def _unsearched(self) -> list[str]:
        names = ", ".join(sorted(self._unreadable)[:5]) + (", …" if len(self._unreadable) > 5 else "")
        return [f"[{len(self._unreadable):,} unreadable, so not searched (`read` says why): {names}]"] if names else []


def _find(pattern: str, *paths: str, mode: str) -> Matches:
    """Search files and folders. Lines and columns are sure to be given only where the output `mode` needs them."""
    found = _ripgrep(loosened(pattern), paths, mode)
    return _python_regex(pattern, paths, mode == "files_with_matches") if found is None else found


def _ripgrep(pattern: str, paths: tuple[str, ...], mode: str) -> Matches | None:
    """Return None if ripgrep is absent or refuses the pattern, as it does one that looks around or refers back."""
    everything = ["--no-config", "--no-ignore", "--hidden", "--text", "--encoding=none", "--no-messages", "--null"]
    rows = ["--heading", "--with-filename", "--line-number", "--max-columns=1"]
    form = {"files_with_matches": ["--files-with-matches"], "count": rows, "content": [*rows, "--column"]}[mode]
    try:
        command = ["rg", *everything, *form, f"--regexp={pattern}", "--", *paths]
        done = subprocess.run(command, capture_output=True, close_fds=False, check=False)
    except (OSError, ValueError):
        return None
    if done.stderr or done.returncode < 0:
        return None
    listing = os.fsdecode(done.stdout)
    if mode == "files_with_matches":
        return {path: [] for path in listing.split("\0")[:-1]}
    return {path: _rows(rows) for path, rows in re.findall(r"([^\0]+)\0((?:\d+:.*\n)++)\n?", listing)}


def _rows(listing: str) -> Iterator[tuple[int, int]]:
    """Parse one file's rows only when they are needed, which for files beyond the cut may be never."""
    for number, column, text in re.findall(r"(\d+):(?:(\d+):)?(.*)\n", listing):
        yield int(number) - 1, int(column or 1) - 1 if text else -1


def _python_regex(pattern: str, paths: tuple[str, ...], first_only: bool) -> Matches:
    try:
        re.compile(pattern)  # first as it was typed, so that an error gives a position in that
        search = re.compile(loosened(pattern)).search
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(f"the pattern is not a valid regular expression: {error}") from None
    found: Matches = {}
    for path in (file for root in paths for file in _files_under(root)):
        text = _read(path).decode(errors="replace")
        matches = (
            (number, len(line[: match.start()].encode()) if line else -1)
            for number, line in enumerate(text.removesuffix("\n").split("\n") if text else [])
            if (match := search(line))
        )
        if some := list(islice(matches, 1 if first_only else None)):
            found[path] = some
    return found


def _files_under(path: str, skip: str = "") -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if os.path.join(folder, name) != skip]
        yield from (os.path.join(folder, name) for name in names)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _around(data: bytes, column: int, reading: bytes, width: int, number: int) -> str:
    """Cut a long line down to the part at `column` of `reading`, which is that line, perhaps without its marks."""
    line = data.decode(errors="replace")
    if len(line) <= width:
        return line
    before = reading[: max(column, 0)].decode(errors="replace")
    middle = len(before) * len(line) // len(reading.decode(errors="replace"))
    start = max(0, min(middle - width // 4, len(line) - width))
    note = f"[line cut: {len(line) - width:,} more characters; `read` it with offset={number}]"
    return f"{'…' if start else ''}{line[start : start + width]}… {note}"

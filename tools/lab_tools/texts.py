"""Reads the host's cache of the sources' text, on the host or in a sandbox, and counts what the agent was given.

files/NAME       a document's text, followed by the readings that `grep` also searches
sizes.json       for each of those, the bytes, characters and lines of the text alone
unreadable.json  for each other document, the reason
"""

import json
import os
from functools import cached_property

from lab_tools import layout

FILES, SIZES, UNREADABLE = "files", "sizes.json", "unreadable.json"


class Texts:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._files = f"{folder}/{FILES}"
        self._spans: dict[str, list[tuple[int, int]]] = {}
        self._unreported: set[str] = set()

    @classmethod
    def in_sandbox(cls) -> "Texts":
        """Find the cache now, before the agent could make a folder of its name."""
        return cls(layout.SENT_TEXTS if os.path.isdir(layout.SENT_TEXTS) else layout.MOUNTED_TEXTS)

    @cached_property
    def sizes(self) -> dict[str, list[int]]:
        return dict(json.loads(self._load(SIZES)))

    @cached_property
    def unreadable(self) -> dict[str, str]:
        return dict(json.loads(self._load(UNREADABLE)))

    def _load(self, name: str) -> bytes:
        if not os.path.isdir(self._folder):  # The task has no documents.
            return b"{}"
        with open(f"{self._folder}/{name}", "rb") as file:
            return file.read()

    def path_of(self, real_path: str) -> str | None:
        """Find where the text of a source, or of a folder of them, is kept."""
        path = self._files + real_path.removeprefix(layout.DOCUMENTS)
        return path if layout.is_within(real_path, layout.DOCUMENTS) and os.path.exists(path) else None

    def name_of(self, cached_path: str) -> str:
        return cached_path[len(self._files) + 1 :]

    def read(self, name: str) -> bytes:
        size = self.sizes[name][0]
        with open(f"{self._files}/{name}", "rb") as file:
            return file.read(size)

    def char_count(self, name: str) -> int:
        return self.sizes[name][1]

    def line_count(self, name: str) -> int:
        return self.sizes[name][2]

    def note_given(self, name: str, start: int = 0, end: int | None = None) -> None:
        """Record that the agent got these characters of a document: by default, all of them."""
        if name not in self.sizes:
            return
        spans: list[tuple[int, int]] = []
        for first, last in sorted([*self._spans.get(name, ()), (start, self.char_count(name) if end is None else end)]):
            if spans and first <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(last, spans[-1][1])
            else:
                spans.append((first, last))
        self._spans[name] = spans
        self._unreported.add(name)

    def newly_given(self) -> dict[str, int]:
        """Count the distinct characters given so far, for each document that was touched since the last call."""
        names, self._unreported = self._unreported, set()
        return {name: sum(last - first for first, last in self._spans[name]) for name in names}

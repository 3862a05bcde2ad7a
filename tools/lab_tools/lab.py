"""The matter's documents as text, and a sub-model to ask about them. A sandbox has this module as `lab`.

>>> from lab import documents, ask, Failed
>>> documents["leases/unit-4.docx"]
>>> answers = ask([question + text for text in documents.values()])
"""

import _socket  # The server imports this module, and `socket` would add milliseconds to its start.
import os
import select
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice

from lab_tools import layout
from lab_tools.texts import Texts

__all__ = ["Failed", "ask", "documents"]

LONGEST_PROMPT = 1_000_000
"""In bytes of UTF-8."""
LARGEST_BATCH = 10_000
ADDRESS_VARIABLE = "LAB_SOCKET"
ASK, GIVEN = b"?", b"="
ANSWER, FAILED, NO_SUB_MODEL = b"+", b"-", b"!"

_AT_ONCE = 128
_NO_SUB_MODEL = "This assignment has no sub-model, so `ask` cannot be used."


class Failed:
    """Stands in the place of an answer that was not given. It is not a string, and it is false."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"Failed({self.reason!r})"


def ask(prompts: Iterable[str]) -> list[str | Failed]:
    """Put each prompt to the sub-model, many at once, and return the answers in the same order.

    The sub-model sees one prompt and nothing else. A batch may hold 10,000 prompts, each of up to 1,000,000 bytes.
    """
    if isinstance(prompts, str | bytes | Mapping):
        raise TypeError("ask takes a list of prompts, and returns a list. For one, write ask([prompt])[0].")
    batch = list(islice(prompts, LARGEST_BATCH + 1))
    if len(batch) > LARGEST_BATCH:
        raise ValueError(f"One batch may hold {LARGEST_BATCH:,} prompts. None was sent.")
    if not all(isinstance(prompt, str) for prompt in batch):
        raise TypeError("Each prompt must be a str. None was sent.")
    if ADDRESS_VARIABLE not in os.environ:
        raise RuntimeError(f"{_NO_SUB_MODEL} If it should have one, keep {ADDRESS_VARIABLE} in the environment.")

    answers: dict[int, str | Failed] = {}
    sent: dict[int, tuple[int, _socket.socket]] = {}
    poll = select.poll()

    def take_answers() -> None:
        for fd, _ in poll.poll():
            poll.unregister(fd)
            place, connection = sent.pop(fd)
            answers[place] = _answer(connection)

    for place, prompt in enumerate(batch):
        if not prompt.strip():
            answers[place] = Failed("The prompt is empty.")
            continue
        if len(data := prompt.encode(errors="replace")) > LONGEST_PROMPT:
            answers[place] = Failed(f"The prompt is too long: {len(data):,} bytes, of {LONGEST_PROMPT:,} allowed.")
            continue
        if len(sent) >= _AT_ONCE:
            take_answers()
        connection = _send(ASK, data)
        sent[connection.fileno()] = place, connection
        poll.register(connection, select.POLLIN)
    while sent:
        take_answers()
    return [answers[place] for place in range(len(batch))]


def _send(kind: bytes, data: bytes) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(None)
    connection.connect(f"\0{os.environ[ADDRESS_VARIABLE]}")
    connection.sendall(kind + data + b"\0")
    connection.shutdown(_socket.SHUT_WR)
    return connection


def _answer(connection: _socket.socket) -> str | Failed:
    reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    connection.close()
    if reply == NO_SUB_MODEL:
        raise RuntimeError(_NO_SUB_MODEL)
    return reply[1:].decode() if reply.startswith(ANSWER) else Failed(reply[1:].decode())


class _Documents(Mapping[str, str]):
    """Maps each path under documents/ to the text that `read` shows for it. Text is loaded when it is asked for."""

    _texts = Texts.in_sandbox()

    @cached_property
    def _names(self) -> dict[str, None]:
        names = [*self._texts.sizes, *self._texts.unreadable]
        if not names:  # Another harness's container has the documents, but no cache of their text.
            paths = (f"{folder}/{name}" for folder, _, files in os.walk(layout.DOCUMENTS) for name in files)
            names = [os.path.relpath(path, layout.DOCUMENTS) for path in paths]
        return dict.fromkeys(sorted(names))

    def __getitem__(self, path: str) -> str:
        name = self._name(path)
        if name is None:
            raise KeyError(path)
        if name in self._texts.sizes:
            _note_given(name)
            return self._texts.read(name).decode()
        if not (problem := self._texts.unreadable.get(name)):
            import parse_doc

            try:
                return parse_doc.parse(f"{layout.DOCUMENTS}/{name}", parse_doc.Options(hidden=True)).text
            except parse_doc.ParseError as error:
                problem = str(error)
        return f"Error: cannot read {layout.DOCUMENTS}/{name}: {problem}"

    def _name(self, path: object) -> str | None:
        """Take a key, or the path that a tool would take for the same document."""
        if path in self._names:
            return str(path)
        from lab_tools.errors import ToolError
        from lab_tools.paths import locate

        with suppress(ToolError):
            name = os.path.relpath(locate(str(path)), layout.DOCUMENTS)
            return name if name in self._names else None
        return None

    def __contains__(self, path: object) -> bool:
        return self._name(path) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<the text of {len(self):,} documents, by path>"


documents: Mapping[str, str] = _Documents()


def _note_given(name: str) -> None:
    with suppress(KeyError, OSError):  # Only our own server counts.
        _send(GIVEN, os.fsencode(name)).close()


def run_parse_doc() -> int:
    """Run the `parse-doc` command, and count a source that it printed as read."""
    from parse_doc.cli import main

    if (status := main(_converted_already)) == 0:
        for path in map(os.path.realpath, sys.argv[1:]):
            if layout.is_within(path, layout.DOCUMENTS) and os.path.isfile(path):
                _note_given(os.path.relpath(path, layout.DOCUMENTS))
    return status


def _converted_already(path: str, hidden: bool) -> str | None:
    """Take a source's text from the cache, if parsing it again could mean OCR or LibreOffice and gives the same."""
    from parse_doc.formats import may_need_program

    texts = Texts.in_sandbox()
    if not (os.path.isfile(path) and (cached := texts.path_of(os.path.realpath(path))) and may_need_program(path)):
        return None
    text = texts.read(texts.name_of(cached)).decode()
    # The cache labels hidden content, and writes out the words in a formula.
    return text if hidden or not any(mark in text for mark in ("hidden", "[Formula]")) else None

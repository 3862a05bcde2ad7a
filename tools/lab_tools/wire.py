"""The server's end of its connection to the host."""

import os
import time
from collections import deque
from collections.abc import Callable

from lab_tools import frames
from lab_tools.errors import Cancelled, HostGone

_SECONDS_A_HEARTBEAT = 5


class Wire:
    """Takes over stdin and stdout, so that neither a stray `print` nor a child can reach the host."""

    def __init__(self) -> None:
        self.incoming, self._outgoing = os.dup(0), os.dup(1)
        os.set_blocking(self.incoming, True)
        os.set_blocking(self._outgoing, True)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        os.close(null)
        self._decoder = frames.Decoder()
        self._waiting: deque[frames.Frame] = deque()
        self._current = 0
        self._spoke = 0.0
        self.on_answer: Callable[[int, bool, bytes], None] = lambda *_: None
        self.streams = {(s.st_dev, s.st_ino) for s in map(os.fstat, (self.incoming, self._outgoing, 2))}
        """Identifies the server's own streams, which some runtimes back with regular files."""

    def next_request(self, wait: Callable[[], None] = lambda: None) -> frames.Frame:
        while True:
            while not self._waiting:
                wait()
                self.pump()
            header, body = self._waiting.popleft()
            if header["op"] != "cancel":
                self._current, self._spoke = header["id"], time.monotonic()
                return header, body

    def pump(self) -> None:
        try:
            data = os.read(self.incoming, 1 << 16)
        except OSError:
            raise HostGone from None
        if not data:
            raise HostGone
        for header, body in self._decoder.feed(data):
            if header["op"] == "answer":
                self.on_answer(header["ask"], header["failed"], body)
            else:
                self._waiting.append((header, body))

    def raise_if_cancelled(self) -> None:
        if any(header["op"] == "cancel" and header["id"] == self._current for header, _ in self._waiting):
            raise Cancelled

    def heartbeat(self) -> None:
        """Now and then, show the host that a request which a busy machine has stretched is no hang."""
        if time.monotonic() - self._spoke > _SECONDS_A_HEARTBEAT:
            self._send({"id": 0})
            self._spoke = time.monotonic()

    def ask(self, number: int, prompt: bytes) -> None:
        """Pass on a prompt for the sub-model. Its answer comes whenever it is ready, and goes to `on_answer`."""
        self._send({"id": 0, "ask": number}, prompt)

    def reply(self, header: frames.Header, body: bytes = b"") -> None:
        self._send({**header, "id": self._current}, body)

    def _send(self, header: frames.Header, body: bytes = b"") -> None:
        rest = memoryview(frames.encode(header, body))
        try:
            while rest:
                rest = rest[os.write(self._outgoing, rest) :]
        except OSError:
            raise HostGone from None

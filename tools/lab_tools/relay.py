"""Takes what the agent's code sends through `lab`: prompts for the host's sub-model, and notes of what it has read.

Each connection carries one message, which is a byte for its kind and then text, and gets at most one reply. Whatever
comes in is only ever a prompt or a document's name: the frames that reach the host are the server's own.
"""

import _socket  # `socket` would add milliseconds to every sandbox's start.
import os
import select
from collections.abc import Callable
from contextlib import suppress

from lab_tools.lab import ANSWER, ASK, FAILED, GIVEN, LONGEST_PROMPT, NO_SUB_MODEL
from lab_tools.wire import Wire

_MOST_CONNECTIONS = 256
"""Others wait to be accepted, so the prompts in the server's memory and the host's stay few."""


class _Caller:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.received = bytearray()
        self.reply: bytes | None = None
        self.waiting = False


class Relay:
    def __init__(self, wire: Wire, note_given: Callable[[str], None]) -> None:
        self._wire, self._note_given = wire, note_given
        wire.on_answer = self._answer
        self.address = f"lab-{os.urandom(8).hex()}"
        """Of an abstract socket, which the agent cannot delete."""
        self._listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        self._listener.bind(f"\0{self.address}")
        self._listener.listen(4096)
        self._poll = select.epoll()
        self._poll.register(self._listener, select.EPOLLIN)
        self.ready = self._poll.fileno()
        """Readable when `serve` has something to do."""
        self._callers: dict[int, _Caller] = {}
        self._count = 0
        self.calls_left: int | None = None
        """None with no sub-model. The host enforces the limit; prompts past it only stop earning time off the clock."""
        self.excused: set[int] = set()
        """The prompts within that limit that the host has yet to answer."""

    def serve(self) -> None:
        """Do what can be done without blocking. Callers are taken in order, so a batch's prompts stay in theirs."""
        with suppress(OSError):
            while len(self._callers) < _MOST_CONNECTIONS:
                fd, _ = self._listener._accept()  # type: ignore[attr-defined]
                os.set_blocking(fd, False)
                self._poll.register(fd, select.EPOLLIN)
                self._count += 1
                self._callers[self._count] = _Caller(fd)
        for number, caller in list(self._callers.items()):
            try:
                if caller.reply is not None:
                    caller.reply = caller.reply[os.write(caller.fd, caller.reply) :]
                    if not caller.reply:
                        self._drop(number)
                elif not caller.waiting:
                    self._receive(number, caller)
            except BlockingIOError:
                pass
            except OSError:
                self._drop(number)
        self._poll.modify(self._listener, select.EPOLLIN if len(self._callers) < _MOST_CONNECTIONS else 0)

    def flush(self) -> None:
        """Take in the notes that a command sent just before it ended."""
        for _ in range(4096 // _MOST_CONNECTIONS):
            if self._poll.poll(0, 1):
                self.serve()

    def _receive(self, number: int, caller: _Caller) -> None:
        while chunk := os.read(caller.fd, 1 << 16):
            caller.received += chunk
            if len(caller.received) > LONGEST_PROMPT + 2:
                return self._drop(number)
        # The last byte shows that the sender was not killed halfway.
        kind, text = caller.received[:1] if caller.received.endswith(b"\0") else b"", bytes(caller.received[1:-1])
        caller.received.clear()
        if kind == ASK and self.calls_left is not None:
            self._poll.unregister(caller.fd)
            caller.waiting = True
            if self.calls_left:
                self.calls_left -= 1
                self.excused.add(number)
            self._wire.ask(number, text)
        elif kind == ASK:
            caller.reply = NO_SUB_MODEL
            self._poll.modify(caller.fd, select.EPOLLOUT)
        else:
            if kind == GIVEN:
                self._note_given(os.fsdecode(text))
            self._drop(number)

    def _answer(self, number: int, failed: bool, text: bytes) -> None:
        caller = self._callers[number]
        caller.reply = (FAILED if failed else ANSWER) + text
        self.excused.discard(number)
        self._poll.register(caller.fd, select.EPOLLOUT)

    def _drop(self, number: int) -> None:
        fd = self._callers.pop(number).fd
        self._poll.unregister(fd)
        os.close(fd)

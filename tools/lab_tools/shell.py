"""Runs the `bash` tool."""

import os
from contextlib import suppress

from lab_tools import layout
from lab_tools.children import Children
from lab_tools.lab import ADDRESS_VARIABLE
from lab_tools.memory_file import memory_file

_LONGEST_ARGUMENT = 100_000  # the kernel's limit is 128 KiB
_KEPT_BYTES = 8 << 20
_MOST_BYTES = 256 << 20
_SAVED_OUTPUTS = 4


class Output:
    """The start and the end of a stream of any length."""

    def __init__(self, max_chars: int) -> None:
        self._max_chars = max_chars
        self.start = bytearray()
        self._end = b""
        self.size = 0

    def take(self, chunk: bytes) -> bool:
        self.size += len(chunk)
        if len(self.start) < max(_KEPT_BYTES, 4 * self._max_chars):
            self.start += chunk
        self._end = (self._end + chunk)[-self._max_chars // 4 :]
        return self.size < _MOST_BYTES

    def whole(self) -> str | None:
        """All of it, if that fits."""
        if self.size > 4 * self._max_chars:
            return None
        text = self.start.decode(errors="replace")
        return text if len(text) <= self._max_chars else None

    def cut(self, saved_at: str | None) -> str:
        head = self.start[: self._max_chars - len(self._end)]
        if saved_at is None:
            remedy = "Send the output to a file and `read` that"
        else:
            part = "The whole output is" if len(self.start) == self.size else f"The first {len(self.start):,} bytes are"
            remedy = f"{part} in {saved_at}: use `read` or `grep` on it"
        note = f"[Output cut: {self.size - len(head) - len(self._end):,} more bytes here. {remedy}.]"
        return f"{head.decode(errors='replace')}\n{note}\n{self._end.decode(errors='replace')}"


class Shell:
    def __init__(self, children: Children, seconds: float, max_chars: int, relay_address: str) -> None:
        self._children, self._seconds, self._max_chars = children, seconds, max_chars
        self.environment = {
            **{name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
            **layout.VARIABLES,
            ADDRESS_VARIABLE: relay_address,
            "HOME": layout.TMP,
            # A resumed rollout runs its commands again, and a set must then come out in the same order.
            "PYTHONHASHSEED": "0",
            # These two spare a fifth of bash's start. LANG would load twelve locale categories to the same effect,
            # and without SHELL it looks the user up.
            "LC_CTYPE": "C.UTF-8",
            "SHELL": "/bin/bash",
            "USER": "agent",
        }
        self._cuts = 0

    def bash(self, command: str) -> str:
        notes = []
        if self._children.crowded():
            self._children.kill_all()
            notes.append("[Earlier commands left too many processes running, so all were killed.]")
        output = Output(self._max_chars)
        code = self._run(command.encode(errors="replace"), output)
        text = output.whole()
        if text is None:
            text = output.cut(self._save(output.start))
        if code is None:
            cause = f"timed out after {self._seconds:g} seconds"
            if output.size >= _MOST_BYTES:
                cause = f"printed {_MOST_BYTES >> 20} MB"
            text = f"Error: the command {cause} and was killed.\n{text}"
        elif code < 0:
            notes.append(f"[killed by signal {-code}]")
        elif code > 0:
            notes.append(f"[exit code {code}]")
        if notes:
            text = "\n".join([text.removesuffix("\n"), *notes] if text else notes)
        return text or "(no output)"

    def _run(self, command: bytes, output: Output) -> int | None:
        reader, writer = os.pipe()
        fds = {1: writer, 2: writer}
        try:
            try:
                argv = ["/bin/bash", "-c", "--", command.decode()]
                if len(command) > _LONGEST_ARGUMENT:
                    fds[9] = memory_file("command")
                    os.pwrite(fds[9], command, 0)
                    argv = ["/bin/bash", "/dev/fd/9"]
                pid = self._children.spawn(argv, self.environment, fds)
            finally:
                for fd in set(fds.values()):
                    os.close(fd)
            return self._children.watch(pid, reader, self._seconds, output.take)
        finally:
            os.close(reader)

    def _save(self, output: bytearray) -> str | None:
        """Keep the last few long outputs, so that getting the rest never means running a command again."""
        self._cuts += 1
        path, oldest = (f"{layout.TMP}/bash-output-{n}.txt" for n in (self._cuts, self._cuts - _SAVED_OUTPUTS))
        with suppress(OSError):
            os.unlink(oldest)
        try:
            with open(path, "xb") as file:  # exclusive, so never through a link that the agent left
                file.write(output)
        except OSError:
            return None
        return path

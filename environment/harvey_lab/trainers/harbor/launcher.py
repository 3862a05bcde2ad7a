"""Parses files in the verifier's own container, as the image's `agent` user, who can read neither rubric nor key."""

import asyncio
import os
import shutil
from contextlib import suppress

from harvey_lab.sandboxes.connection import Channel, Diagnosis, Mount
from harvey_lab.sandboxes.launcher import Launcher, server_command
from lab_tools import layout


class ContainerLauncher(Launcher):
    """Its sandboxes share `/workspace`, so they run one at a time, on one event loop. It needs root."""

    name = identity = "harbor"
    can_mount = False

    def __init__(self) -> None:
        self._in_use = asyncio.Lock()

    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        await self._in_use.acquire()
        try:
            for folder in (layout.DOCUMENTS, layout.OUTPUT, layout.SENT_TEXTS):
                shutil.rmtree(folder, ignore_errors=True)
            process = await asyncio.create_subprocess_exec(
                *server_command(memory_mb=self.limits.memory_mb),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
            )
        except BaseException:
            self._in_use.release()
            raise
        return _Pipes(process, self._in_use)


class _Pipes:
    def __init__(self, process: asyncio.subprocess.Process, in_use: asyncio.Lock) -> None:
        assert process.stdin and process.stdout
        self._process, self._in_use = process, in_use
        self._stdin, self._stdout = process.stdin, process.stdout

    async def send(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    async def receive(self) -> bytes:
        return await self._stdout.read(1 << 20)

    async def diagnose(self) -> Diagnosis:
        return Diagnosis(lost=False, reason=f"The tool server's status is {self._process.returncode}.")

    async def close(self) -> None:
        # At the end of its input the server kills what it started, and exits.
        self._stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 10)
        with suppress(ProcessLookupError):
            self._process.kill()
        self._in_use.release()

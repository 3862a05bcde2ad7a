"""Connects to a sandbox's tool server: starts it with its files, sends requests, and says whose fault a silence is."""

import asyncio
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Protocol

from harvey_lab.errors import SandboxBrokenError, SandboxLostError
from harvey_lab.settings import SandboxSettings
from lab_rubric import Frozen
from lab_tools import frames, layout
from lab_tools.errors import ToolError
from lab_tools.lab import Failed

MB = 1024 * 1024


class Limits(Frozen):
    """What one sandbox may use. None where the launcher enforces nothing."""

    cpus: float | None = 1
    memory_mb: int | None = 2048
    processes: int | None = 256
    workspace_mb: int | None = 1024
    tmp_mb: int | None = 512
    """Where files are held in memory, this and `workspace_mb` must leave room in `memory_mb` to parse them."""


class SkillGuide(Frozen):
    path: str
    """Inside the sandbox."""
    description: str


class Contents(Frozen):
    """What a probe found in a real sandbox."""

    python: str
    programs: tuple[str, ...]
    """Those of `parse-doc`, `pandoc`, `soffice`, `pdftotext`, `pdftoppm` and `rg` that did a real job."""
    packages: dict[str, str]
    """Name to version, for the Python packages that import."""
    skills: tuple[SkillGuide, ...]
    tools_version: str
    """This and the other versions are the sandbox's own, since an image may be older than the host."""
    skills_version: str
    parser_version: str
    parser_digest: str
    """Of the parser's code, so that cached text never outlives an edit."""


class SandboxFacts(Contents):
    limits: Limits
    weaker: tuple[str, ...]
    """Each way in which this launcher, on this machine, falls short of the standard sandbox."""
    identity: str
    """The same for sandboxes that behave the same."""


@dataclass(frozen=True)
class Diagnosis:
    """Why a server stopped answering."""

    lost: bool
    """True only on evidence that the engine or the host did it: the engine is gone, or something outside killed,
    paused or removed the sandbox. Running out of memory, crashing and hanging are things an agent can cause."""
    reason: str


class Channel(Protocol):
    """The server's stdin and stdout. One task sends and one receives; each is cancelled only just before `close`."""

    async def send(self, data: bytes) -> None:
        """Write all of `data`. Any exception means that the stream has ended."""

    async def receive(self) -> bytes:
        """Read the next bytes of stdout, never of stderr. Nothing, or any exception, means the end of the stream."""

    async def diagnose(self) -> Diagnosis:
        """Say why the stream ended or the server fell silent. Called at most once, before `close`."""

    async def close(self) -> None:
        """End the sandbox and free all that it holds. Called once; does not raise."""


GRACE_SECONDS = 60.0
"""How long past its own deadline a server may stay silent. Generous, since a busy host must not look like a hang."""
_SECONDS_A_WAIT = 1.0
_SECONDS_TO_DIAGNOSE = 60


Ask = Callable[[str], Awaitable[str | Failed]]
"""Answers one prompt from `lab.ask`. If it raises, the sandbox stops, and every request raises the same."""


class Connection:
    def __init__(self, channel: Channel, is_damaged: Callable[[], bool] = lambda: False) -> None:
        self.is_damaged = is_damaged
        """Blocks. Whether what the sandbox runs on has been damaged from outside."""
        self._channel = channel
        self._ids = itertools.count(1)
        self._turn = asyncio.Lock()
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._awaited: dict[int, asyncio.Future[frames.Frame | None]] = {}
        # Tasks of their own, so that cancelling a caller never leaves half a frame in either direction.
        self._pumps = (asyncio.create_task(self._send_all()), asyncio.create_task(self._receive_all()))
        self._stopped = ""
        self._silence = 0.0
        self._failure: asyncio.Task[SandboxBrokenError | SandboxLostError] | None = None
        self._closing: asyncio.Task[None] | None = None
        self.seconds = 0.0
        """The server's own time on all requests: what its processes ran or slept, without their waits for a CPU."""
        self.exposed = False
        """Whether an agent or its files have been in the sandbox. Until then every failure is ours."""
        self.given: dict[str, int] = {}
        """Characters of each document that the agent has been given."""
        self.ask: Ask | None = None
        self._asking: set[asyncio.Task[None]] = set()
        self._ask_error: Exception | None = None

    async def request(self, header: frames.Header, body: bytes = b"", seconds: float = 0) -> frames.Frame:
        """Send a request that the server bounds to `seconds`, and give its reply. A refusal raises `ToolError`."""
        async with self._turn:
            reply = None if self._stopped else await self._exchange(header, body, seconds)
            if reply is None:
                if self._ask_error:
                    raise self._ask_error
                if self._closing and not self._failure:
                    raise SandboxLostError("The sandbox has been closed.")
                self._failure = self._failure or asyncio.create_task(self._find_fault())
                raise await asyncio.shield(self._failure)
        self.seconds += reply[0].get("seconds", 0)
        if "error" in reply[0]:
            raise ToolError(reply[0]["error"])
        return reply

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _exchange(self, header: frames.Header, body: bytes, seconds: float) -> frames.Frame | None:
        loop, number = asyncio.get_running_loop(), next(self._ids)
        reply: asyncio.Future[frames.Frame | None] = loop.create_future()
        self._awaited[number] = reply
        self._outbox.put_nowait(frames.encode({**header, "id": number}, body))
        try:
            # Short waits are counted, not the clock: however long this process is paused, that costs only one.
            self._silence = 0
            while self._silence < seconds + GRACE_SECONDS:
                self._silence += _SECONDS_A_WAIT
                await asyncio.wait([reply], timeout=_SECONDS_A_WAIT)
                if reply.done():
                    return reply.result()
            self._stop(f"it gave no answer for {seconds + GRACE_SECONDS:g} seconds")
            return None
        except asyncio.CancelledError:
            self._outbox.put_nowait(frames.encode({"op": "cancel", "id": number}))
            raise
        finally:
            del self._awaited[number]

    async def _send_all(self) -> None:
        try:
            while True:
                await self._channel.send(await self._outbox.get())
        except Exception:
            self._stop("its tool server ended")

    async def _receive_all(self) -> None:
        decoder = frames.Decoder()
        try:
            while data := await self._channel.receive():
                self._silence = 0
                for frame in decoder.feed(data):
                    self.given |= frame[0].get("given", {})
                    if "ask" in frame[0] and self.ask and not self._stopped:
                        self._asking.add(task := asyncio.create_task(self._answer(self.ask, frame[0]["ask"], frame[1])))
                        task.add_done_callback(self._asking.discard)
                    # A reply that nobody awaits is a heartbeat, or belongs to a request that was cancelled too late.
                    if (reply := self._awaited.get(frame[0]["id"])) and not reply.done():
                        reply.set_result(frame)
        except Exception as error:
            self._stop(f"its stream failed ({error})")
        self._stop("its tool server ended")

    async def _answer(self, ask: Ask, number: int, prompt: bytes) -> None:
        try:
            answer = await ask(prompt.decode(errors="replace"))
        except Exception as error:
            self._ask_error = self._ask_error or error
            self._stop("its sub-model failed")
            return
        text = answer.reason if isinstance(answer, Failed) else answer
        header = {"op": "answer", "ask": number, "failed": isinstance(answer, Failed)}
        self._outbox.put_nowait(frames.encode(header, text.encode(errors="replace")))

    def _stop(self, symptom: str) -> None:
        self._stopped = self._stopped or symptom
        for reply in self._awaited.values():
            if not reply.done():
                reply.set_result(None)

    async def _find_fault(self) -> SandboxBrokenError | SandboxLostError:
        try:
            async with asyncio.timeout(_SECONDS_TO_DIAGNOSE):
                diagnosis = await self._channel.diagnose()
        except TimeoutError:
            return SandboxLostError(f"The sandbox was lost: {self._stopped}, and its engine does not answer.")
        if diagnosis.lost or not self.exposed:
            return SandboxLostError(f"The sandbox was lost: {self._stopped}. {diagnosis.reason}")
        return SandboxBrokenError(f"The agent broke its sandbox: {self._stopped}. {diagnosis.reason}")

    async def _close(self) -> None:
        self._stop("it was closed")
        tasks = [*self._pumps, *self._asking, *([self._failure] if self._failure else [])]
        for task in (*self._pumps, *self._asking):
            task.cancel()
        try:
            await asyncio.wait(tasks)
        finally:
            await self._channel.close()


_REQUEST_BYTES = 4 << 20
_SECONDS_A_REQUEST = 120

Upload = tuple[str, Callable[[], IO[bytes]]]
"""A path in the sandbox, and how to open what goes there."""


@dataclass(frozen=True)
class Mount:
    """A world-readable host folder, to be shown read-only."""

    source: Path
    target: str


class Starter(ABC):
    """The part of a launcher that differs between kinds of sandbox."""

    name: str
    identity: str
    """For the fingerprint: the kind of sandbox, or the image where it is not one that we built."""
    can_mount: bool = True
    """If not, `start` is given no mounts and the files are sent over the channel."""
    limits: Limits = Limits()
    weaker: tuple[str, ...] = ()
    facts: SandboxFacts
    """Set by `probe`."""

    @abstractmethod
    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        """Run `server_command` in a new sandbox. Raises `SandboxLostError`; leaks nothing if cancelled."""

    def is_damaged(self) -> bool:
        """Say whether the host's files that its sandboxes run on have been damaged. Blocks."""
        return False

    @property
    def revision(self) -> str:
        """Changes whenever the sandbox's contents may have. A probe's findings are cached under it."""
        return self.identity


async def connect(
    launcher: Starter,
    settings: SandboxSettings,
    *,
    documents: Path | None = None,
    texts: Path | None = None,
    skill: Mount | None = None,
    only: Iterable[str] | None = None,
) -> Connection:
    """Start a sandbox that is ready for tools. With `only`, other documents may be left out."""
    texts_at = layout.MOUNTED_TEXTS if launcher.can_mount else layout.SENT_TEXTS
    mounts = tuple(Mount(source, at) for source, at in ((documents, layout.DOCUMENTS), (texts, texts_at)) if source)
    mounts += (skill,) if skill else ()
    connection = Connection(await launcher.start(mounts if launcher.can_mount else ()), launcher.is_damaged)
    try:
        if not launcher.can_mount:
            for mount in mounts:
                await send_files(connection, _uploads(mount.source, mount.target, only))
        limits = {"seconds": settings.bash_timeout, "max_chars": settings.output_chars}
        await connection.request({"op": "start", "texts": texts_at, **limits}, seconds=_SECONDS_A_REQUEST)
    except BaseException:
        await connection.close()
        raise
    return connection


async def send_files(connection: Connection, uploads: Iterable[Upload]) -> None:
    """Send files as a stream of bounded requests, so that neither side ever holds them all."""
    requests = _packed(uploads)
    while request := await asyncio.to_thread(next, requests, None):
        try:
            await connection.request(*request, seconds=_SECONDS_A_REQUEST)
        except ToolError as error:
            raise SandboxLostError(f"Files could not be put into the sandbox: {error}") from None


def _uploads(folder: Path, target: str, only: Iterable[str] | None) -> Iterator[Upload]:
    names = only or (os.path.relpath(f"{at}/{name}", folder) for at, _, files in os.walk(folder) for name in files)
    for name in names:
        yield f"{target}/{name}", partial(_open, folder / name)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _packed(uploads: Iterable[Upload]) -> Iterator[frames.Frame]:
    pieces: list[tuple[str, int]] = []
    body = bytearray()
    for path, opener in uploads:
        with opener() as file:
            while True:
                data = file.read(_REQUEST_BYTES - len(body))
                pieces.append((path, len(data)))
                body += data
                if len(body) < _REQUEST_BYTES:
                    break
                yield {"op": "append", "pieces": pieces}, bytes(body)
                pieces, body = [], bytearray()
    if pieces:
        yield {"op": "append", "pieces": pieces}, bytes(body)

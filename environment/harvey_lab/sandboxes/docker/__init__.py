"""Runs the `docker` sandbox: one container each, whose first process is the tool server."""

import asyncio
import struct
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from harvey_lab.errors import SandboxLostError, SandboxUnavailableError
from harvey_lab.files import cache_dir
from harvey_lab.sandboxes.connection import MB, Channel, Diagnosis, Limits, Mount
from harvey_lab.sandboxes.docker.engine import Engine, EngineError, in_thread
from harvey_lab.sandboxes.docker.image import Image, Recipe, ensure_image, pull_image
from harvey_lab.sandboxes.docker.reaper import OWNER_LABEL, Reaper, remove_abandoned
from harvey_lab.sandboxes.launcher import Launcher, server_command
from harvey_lab.settings import SandboxSettings

_FRAME = struct.Struct(">BxxxI")
_STDOUT = 1
_SIGKILLED = 137


class ContainerChannel:
    def __init__(
        self, engine: Engine, reaper: Reaper, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._engine, self._reaper, self.name = engine, reaper, name
        self._writer = writer
        self._stdout: asyncio.Queue[bytes] = asyncio.Queue(maxsize=16)
        self._stderr = b""
        self._ending: asyncio.Future[Diagnosis] | None = None
        self._pump = asyncio.create_task(self._read_frames(reader))

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self) -> bytes:
        return b"" if self._pump.done() and self._stdout.empty() else await self._stdout.get()

    async def diagnose(self) -> Diagnosis:
        # A failed write can come to light just before the end of the stream does.
        await asyncio.wait([self._pump], timeout=0.2)
        found = await (self._ending or in_thread(_diagnose, self._engine, self.name, False))
        said = self._stderr.decode(errors="replace").strip()
        return Diagnosis(found.lost, f"{found.reason}: {said}" if said else found.reason)

    async def close(self) -> None:
        self._pump.cancel()
        removal = in_thread(self._reaper.remove, self.name)
        self._writer.transport.abort()
        await asyncio.shield(removal)

    async def _read_frames(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, EOFError):
            while True:
                stream, size = _FRAME.unpack(await reader.readexactly(_FRAME.size))
                data = await reader.readexactly(size)
                if stream != _STDOUT:
                    self._stderr = (self._stderr + data)[-2000:]
                elif data:
                    await self._stdout.put(data)
        # Ask now, not at the next tool call: the engine keeps only its last 256 events, and none once restarted.
        self._ending = in_thread(_diagnose, self._engine, self.name, True)
        await self._stdout.put(b"")


def _diagnose(engine: Engine, name: str, ended: bool) -> Diagnosis:
    """Find out why a container stopped from the engine's events, since one that has exited is removed at once."""
    if ended:
        with suppress(EngineError), engine.api() as api:
            api.wait(name, timeout=10, condition="removed")
    try:
        now = engine.now()
        with engine.api(timeout=30) as api:
            events = list(api.events(since=1, until=f"{now:.6f}", filters={"container": name}, decode=True))
            listed = api.containers(all=True, filters={"name": name})
    except EngineError as error:
        return Diagnosis(True, str(error))
    return _read_events({event["Action"]: event for event in events}, listed[0]["State"] if listed else None, ended)


def _read_events(last: dict[str, Any], state: str | None, ended: bool) -> Diagnosis:
    if "kill" in last and state != "running":
        return Diagnosis(True, "The container was killed or removed through Docker, from outside")
    if state == "paused":
        return Diagnosis(True, "The container was paused from outside")
    if "die" not in last:
        if state is None:
            return Diagnosis(True, "The container is gone from the Docker engine")
        if ended:
            return Diagnosis(True, "The connection to the Docker engine was cut")
        return Diagnosis(False, "The tool server stopped answering")
    death = last["die"]["Actor"]["Attributes"]
    status = int(death["exitCode"])
    if status == 0:  # The server ends well only when its stdin closes.
        return Diagnosis(True, "The connection to the Docker engine was cut")
    if status == _SIGKILLED:
        # However old. A busy engine can miss the one that ends a container, but the agent's commands die first.
        # Podman has no such event, and marks the death instead.
        if "oom" in last or str(death.get("oomKilled")).lower() == "true":
            return Diagnosis(False, "The container ran out of memory")
        return Diagnosis(True, "The container's first process was killed from outside")
    return Diagnosis(False, f"The tool server exited with status {status}")


# What `docker info` calls each limit. A rootless engine may lack any of them.
_LIMITS = {
    "cpus": ("CpuCfsQuota", "CPU"),
    "memory_mb": ("MemoryLimit", "memory"),
    "processes": ("PidsLimit", "processes"),
}


def engine_answers() -> bool:
    try:
        Engine.connect()
    except SandboxUnavailableError:
        return False
    return True


async def docker_launcher(settings: SandboxSettings, say: Callable[[str], None]) -> "DockerLauncher":
    """Make the launcher, building the image if the engine lacks it. Raises `SandboxUnavailableError`."""
    engine = await in_thread(Engine.connect)
    image = await _abandonable(lambda: _choose_image(engine, settings.sandbox_image, say))
    try:
        launcher = await in_thread(DockerLauncher, engine, image)
    except EngineError as error:
        raise SandboxUnavailableError(f"{error}.") from error
    launcher.can_mount = await launcher.sees_host_files()
    if not launcher.can_mount:
        try:
            await (await launcher.start(())).close()
        except SandboxLostError as error:  # Then it was not the mount that failed.
            raise SandboxUnavailableError(f"{error}. `--sandbox local` needs no engine.") from error
        say(f"The Docker engine cannot mount {cache_dir()}, so documents are copied into each sandbox.")
    return launcher


class DockerLauncher(Launcher):
    name = "docker"

    def __init__(self, engine: Engine, image: Image) -> None:
        """Ask the engine which limits it can keep, and remove abandoned containers. Blocks."""
        self.engine = engine
        self._image = image
        self.identity = self.name if image.content else image.id
        with engine.api() as api:
            about = api.info()
        lacking = {field: word for field, (key, word) in _LIMITS.items() if not about.get(key)}
        self.limits = Limits().model_copy(update=dict.fromkeys(lacking))
        self.weaker = tuple(f"This Docker engine cannot limit a container's {word}." for word in lacking.values())
        remove_abandoned(engine)
        self.reaper = Reaper(engine)

    @property
    def revision(self) -> str:
        return self._image.id

    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        return await self._run(server_command(), mounts)

    async def sees_host_files(self) -> bool:
        """Test whether a container can read our cache. The engine's address does not tell: behind a local socket there
        may be a virtual machine, or the host of the container that we are in."""
        cache_dir().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_dir(), prefix="mount-check-") as name:
            folder = Path(name)
            (folder / "seen").write_text("!")
            (folder / "seen").chmod(0o644)
            folder.chmod(0o755)
            try:
                channel = await self._run(["cat", "/mnt/seen"], (Mount(folder, "/mnt"),))
            except SandboxLostError:
                return False
            try:
                return await channel.receive() == b"!"
            finally:
                await channel.close()

    async def _run(self, command: list[str], mounts: tuple[Mount, ...]) -> ContainerChannel:
        name = self.reaper.new_name()
        # A thread cannot be cancelled. Let the start finish, so that what it made can be removed.
        starting = asyncio.ensure_future(self._start_container(name, self._config(command, mounts)))
        try:
            return await asyncio.shield(starting)
        except asyncio.CancelledError:
            await asyncio.shield(_discard(starting))
            raise

    async def _start_container(self, name: str, config: Mapping[str, Any]) -> ContainerChannel:
        def create() -> None:
            with self.engine.api() as api:
                api.create_container_from_config(config, name)

        def start() -> None:
            with self.engine.api() as api:
                api.start(name)

        writer = None
        try:
            await in_thread(create)
            # Attached before it starts, there is no moment at which it runs and our death would not close its stdin.
            reader, writer = await self.engine.attach(name)
            await in_thread(start)
        except BaseException as error:
            if writer is not None:
                writer.transport.abort()
            if not isinstance(error, EngineError):
                raise  # The loop is shutting down, and the reaper has the name.
            await in_thread(self.reaper.remove, name)
            raise SandboxLostError(f"Docker could not start a sandbox: {error}") from error
        return ContainerChannel(self.engine, self.reaper, name, reader, writer)

    def _config(self, command: list[str], mounts: tuple[Mount, ...]) -> dict[str, Any]:
        """Describe a container in the engine's own terms. The SDK's builder would add the user's proxy passwords."""
        limits = self.limits
        memory = (limits.memory_mb or 0) * MB
        scratch = "rw,exec,nosuid,nodev,mode=1777,size={}m"
        return {
            "Image": self._image.id,
            "Entrypoint": command,
            "User": "0:0",
            "Hostname": "localhost",
            "Labels": {OWNER_LABEL: self.reaper.owner},
            "OpenStdin": True,
            "StdinOnce": True,
            # Beyond the mode `none`, this spares the engine setting up a network that holds only loopback.
            "NetworkDisabled": True,
            "HostConfig": {
                "AutoRemove": True,
                "Init": False,
                "NetworkMode": "none",
                "IpcMode": "private",
                "LogConfig": {"Type": "none"},
                "ReadonlyRootfs": True,
                # The server stages files as root, then uses these two to become the agent, which loses them.
                "CapDrop": ["ALL"],
                "CapAdd": ["SETUID", "SETGID"],
                "SecurityOpt": ["no-new-privileges"],
                "NanoCpus": int((limits.cpus or 0) * 1e9),
                "Memory": memory,
                "MemorySwap": memory,
                "PidsLimit": limits.processes,
                "Ulimits": [{"Name": "nofile", "Soft": 4096, "Hard": 4096}, {"Name": "core", "Soft": 0, "Hard": 0}],
                "ShmSize": 64 * MB,
                "Tmpfs": {"/workspace": scratch.format(limits.workspace_mb), "/tmp": scratch.format(limits.tmp_mb)},
                "Mounts": [
                    {"Type": "bind", "Source": str(mount.source), "Target": mount.target, "ReadOnly": True}
                    for mount in mounts
                ],
            },
        }


async def _discard(starting: "asyncio.Future[ContainerChannel]") -> None:
    try:
        channel = await starting
    except SandboxLostError:
        return
    await channel.close()


def _choose_image(engine: Engine, name: str | None, say: Callable[[str], None]) -> Image:
    recipe = Recipe.installed()
    if name is None:
        return ensure_image(engine, recipe, say)
    image = pull_image(engine, name, say)
    if image.content != recipe.digest:
        say(f"The image {name} is not the one that this installation builds: its tools and parser may differ.")
    return image


async def _abandonable(build: Callable[[], Image]) -> Image:
    """Build in a daemon thread, so that Ctrl-C need not wait for it. The engine drops a build whose client left."""
    result: Future[Image] = Future()

    def work() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(build())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=work, name="docker-image", daemon=True).start()
    return await asyncio.wrap_future(result)

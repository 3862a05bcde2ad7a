"""The `prime`, `modal` and `e2b` launchers: the tool server as a live process in Verifiers' runtime of that name."""

import asyncio
import logging
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from harvey_lab.errors import SandboxLostError, SandboxUnavailableError
from harvey_lab.sandboxes.connection import Channel, Diagnosis, Limits, Mount
from harvey_lab.sandboxes.launcher import AGENT_UID, Launcher, server_command
from harvey_lab.settings import SandboxSettings
from harvey_lab.verifiers_internals import (
    E2BConfig,
    ModalConfig,
    PrimeConfig,
    Runtime,
    RuntimeConfig,
    RuntimeProcess,
    load_prime_config,
    make_runtime,
)

logger = logging.getLogger(__name__)

# The services bound the size of one write to a process.
_WRITE_BYTES = 512 * 1024
_PRIME_IDLE_SECONDS = 3600
_MODAL_BUILDER_VARIABLE = "MODAL_IMAGE_BUILDER_VERSION"
_MODAL_BUILDER = "2025.06"
"""Earlier builders run pip in the image, which has none, to install Modal's packages over our pinned ones."""
_NAMES_ITS_CONTENT = re.compile(r":[0-9a-f]{16,}$")

_WEAKER = (
    "The service's egress policy blocks the network; the sandbox still has an interface.",
    "System files and documents are protected by their owner and mode, not by a read-only mount.",
    "Disk space is bounded only by the service.",
)
_A_DAY = "If the host process is killed outright, the sandbox runs, and is billed, for up to 24 hours."
_WEAKER_BY_SERVICE = {
    "prime": ("If the host process is killed outright, the sandbox is billed until it has been idle for an hour.",),
    "modal": (
        _A_DAY,
        "Modal takes CPU and memory as requests, not limits.",
        "Verifiers publishes the sandbox's port 8000 at an unlisted address, which we never use.",
    ),
    "e2b": (_A_DAY,),
}


async def remote_launcher(settings: SandboxSettings, say: Callable[[str], None]) -> "RemoteLauncher":
    """Make a hosted launcher, contacting nothing. Raises `SandboxUnavailableError` naming all that is missing."""
    if missing := _missing(settings):
        raise SandboxUnavailableError(f"The {settings.sandbox} sandbox cannot start. " + " ".join(missing))
    if settings.sandbox == "modal" and not os.environ.get(_MODAL_BUILDER_VARIABLE):
        os.environ[_MODAL_BUILDER_VARIABLE] = _MODAL_BUILDER  # Else the workspace's default holds, however old.
    say(f"Sandboxes run on {settings.sandbox}, which bills for them. An image's first start can take ten minutes.")
    return RemoteLauncher(runtime_config(settings))


def runtime_config(settings: SandboxSettings) -> RuntimeConfig:
    """Configure a hosted sandbox with an empty allow-list: the loop is on the host, so it needs no way out."""
    limits = Limits()
    assert limits.memory_mb is not None
    shared: dict[str, object] = {
        "image": settings.sandbox_image,
        "workdir": "/workspace",
        "cpu": limits.cpus,
        "memory": limits.memory_mb / 1024,
        "disk": 5,
        "allow": [],
    }
    if settings.sandbox == "prime":
        # Prime sets no lifetime, only this. Modal and E2B give their longest, a day.
        idle = _PRIME_IDLE_SECONDS + settings.bash_timeout
        return PrimeConfig.model_validate({**shared, "idle_timeout": idle, "labels": ["harvey-lab"]})
    return (ModalConfig if settings.sandbox == "modal" else E2BConfig).model_validate(shared)


class RemoteLauncher(Launcher):
    can_mount = False
    limits = Limits(workspace_mb=None, tmp_mb=None)

    def __init__(self, config: RuntimeConfig, uid: int = AGENT_UID) -> None:
        """`uid` matters only where sandboxes share a kernel, which counts processes by uid."""
        image: str = config.model_dump()["image"]
        self.name = config.type
        self.identity = image
        self.weaker = _WEAKER + _WEAKER_BY_SERVICE.get(config.type, ())
        self._config = config
        self._command = server_command(uid=uid, processes=self.limits.processes, memory_mb=self.limits.memory_mb)
        # A tag such as `latest` may have moved since the last probe.
        self._revision = image if _NAMES_ITS_CONTENT.search(image) else f"{image} {uuid.uuid4()}"

    @property
    def revision(self) -> str:
        return self._revision

    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        runtime = make_runtime(self._config)
        try:
            await runtime.start()
            # Egress is open until this call.
            await runtime.prepare_execution([])
            process = await runtime.open_process(self._command, {})
        except BaseException as error:
            await _stop(runtime)
            if isinstance(error, Exception):
                raise SandboxLostError(f"The {self.name} sandbox did not start: {error}") from error
            raise
        return ProcessChannel(runtime, process)


class ProcessChannel:
    def __init__(self, runtime: Runtime, process: RuntimeProcess) -> None:
        self._runtime, self._process = runtime, process
        self._stderr = b""
        self._fault: Exception | None = None
        self._stderr_reader = asyncio.create_task(self._read_stderr())
        self._stdout = aiter(process.stdout)

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _WRITE_BYTES):
            try:
                await self._process.write(data[start : start + _WRITE_BYTES])
            except Exception as error:
                self._fault = error
                raise

    async def receive(self) -> bytes:
        try:
            async for data in self._stdout:
                if data:
                    return bytes(data)
        except Exception as error:
            self._fault = error
        return b""

    async def diagnose(self) -> Diagnosis:
        service = self._runtime.type
        status = None
        try:
            async with asyncio.timeout(60):
                if not await self._runtime.alive():
                    return Diagnosis(True, f"The {service} sandbox is gone, or cannot be reached")
                status = await self._process.poll()
        except TimeoutError:
            return Diagnosis(True, f"The {service} sandbox does not answer")
        except Exception as error:
            self._fault = error
        # The server ends well only when its stdin closes.
        if status == 0 or (status is None and self._fault):
            return Diagnosis(True, f"The connection to the {service} sandbox was cut: {self._fault or 'stdin closed'}")
        reason = "The tool server " + ("stopped answering" if status is None else f"exited with status {status}")
        said = self._stderr.decode(errors="replace").strip()
        return Diagnosis(False, f"{reason}: {said}" if said else reason)

    async def close(self) -> None:
        try:
            await _stop(self._runtime)
            # Lets the runtime free its end of the streams.
            with suppress(Exception):
                await asyncio.wait_for(self._process.wait(), 5)
        finally:
            self._stderr_reader.cancel()

    async def _read_stderr(self) -> None:
        with suppress(Exception):
            async for data in self._process.stderr:
                self._stderr = (self._stderr + data)[-2000:]


async def _stop(runtime: Runtime) -> None:
    try:
        await runtime.stop()
    except Exception as error:
        logger.warning("The %s sandbox %s may still be running: %s", runtime.type, runtime.info.id, error)


def _missing(settings: SandboxSettings) -> list[str]:
    service, missing = settings.sandbox, []
    if service != "prime" and find_spec(service) is None:
        missing.append(f"Its SDK is not installed: run `pip install 'verifiers[{service}]'`.")
    if service == "prime" and not (os.environ.get("PRIME_API_KEY") or load_prime_config().get("api_key")):
        missing.append("There is no key: set PRIME_API_KEY, or run `prime login`.")
    if service == "modal" and not _has_modal_token():
        missing.append("There is no token: set MODAL_TOKEN_ID and MODAL_TOKEN_SECRET, or run `modal token new`.")
    if service == "modal" and (builder := os.environ.get(_MODAL_BUILDER_VARIABLE) or _MODAL_BUILDER) < _MODAL_BUILDER:
        missing.append(f"Image builder {builder} needs pip in the image: unset {_MODAL_BUILDER_VARIABLE}.")
    if service == "e2b" and not os.environ.get("E2B_API_KEY"):
        missing.append("There is no key: set E2B_API_KEY.")
    if not settings.sandbox_image:
        missing.append(
            "It needs the image in a registry: run `harvey-lab image build --tag REGISTRY/NAME --push`, "
            "and set `sandbox_image` to the name that it prints."
        )
    return missing


def _has_modal_token() -> bool:
    if os.environ.get("MODAL_TOKEN_ID") and os.environ.get("MODAL_TOKEN_SECRET"):
        return True
    return Path(os.environ.get("MODAL_CONFIG_PATH") or Path.home() / ".modal.toml").is_file()

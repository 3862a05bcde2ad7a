"""Connects to a Docker engine, found as the `docker` command finds it: DOCKER_HOST, else the current context."""

import asyncio
import os
import shutil
import ssl
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from harvey_lab.errors import SandboxUnavailableError
from harvey_lab.models.passwords import masked

T = TypeVar("T")


@cache
def _threads(pid: int) -> ThreadPoolExecutor:
    """Give the SDK, which blocks, threads of its own, so that a burst of starts holds up no other work.

    A pool for each process, since a forked child inherits a pool but not its threads.
    """
    return ThreadPoolExecutor(max_workers=16, thread_name_prefix="docker")


def in_thread(call: Callable[..., T], *arguments: object) -> "asyncio.Future[T]":
    return asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), call, *arguments)


class EngineError(Exception):
    """The engine refused a request, with an HTTP status, or could not be reached, with none."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(masked(message))
        self.status = status


class Engine:
    def __init__(self, url: str, tls: Any = None) -> None:
        """`tls` is the SDK's `TLSConfig`."""
        self.url = url
        self._tls = tls
        self._tunnel = SshTunnel(url) if url.startswith("ssh://") else None
        if self._tunnel:
            weakref.finalize(self, self._tunnel.close)
        self.version = "1.41"

    @classmethod
    def connect(cls) -> "Engine":
        """Reach the user's engine. Blocks; raises `SandboxUnavailableError` with the remedy."""
        engine = _configured_engine()
        try:
            with engine.api(timeout=10) as api:
                about = api.version(api_version=False)
        except EngineError as error:
            raise SandboxUnavailableError(f"{error}. {_remedy(str(error))}") from error
        if about.get("Os", "linux") != "linux":
            raise SandboxUnavailableError(f"The Docker engine at {masked(engine.url)} must run Linux containers.")
        engine.version = about["ApiVersion"]
        return engine

    @contextmanager
    def api(self, timeout: float | None = 120) -> Iterator[Any]:
        """Open the SDK's low-level client, whose failures become `EngineError`.

        One for each use: a shared client keeps a pool for every URL, and closes pools under other threads.
        """
        import docker
        import urllib3

        try:
            with docker.APIClient(self._address(), self.version, timeout, self._tls or False) as api:
                # Else REQUESTS_CA_BUNDLE displaces the engine's own CA, and HTTPS_PROXY takes our requests.
                api.trust_env = False
                yield api
        except docker.errors.APIError as error:
            raise EngineError(str(error.explanation or error), error.status_code) from error
        except (OSError, docker.errors.DockerException, urllib3.exceptions.HTTPError) as error:
            raise self._unreachable(error) from error

    async def attach(self, container: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Open a container's stdin, and its stdout and stderr in Docker's frames.

        The SDK's own attach socket blocks, and over TLS cannot be handed to an event loop.
        """
        writer = None
        try:
            async with asyncio.timeout(120):
                reader, writer = await self._open()
                writer.write(
                    f"POST /v{self.version}/containers/{container}/attach?stream=1&stdin=1&stdout=1&stderr=1 "
                    "HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
                    "Content-Length: 0\r\n\r\n".encode()
                )
                status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode(errors="replace")
            if status.split()[1:2] not in (["101"], ["200"]):
                raise EngineError(f"The Docker engine at {self.url} refused to attach to a container ({status})")
        except BaseException as error:
            if writer is not None:
                writer.transport.abort()
            if isinstance(error, OSError | EOFError):
                raise self._unreachable(error) from error
            raise
        return reader, writer

    def now(self) -> float:
        """Read the engine's clock, which in a virtual machine may be hours from ours. Blocks."""
        with self.api(timeout=30) as api:
            return datetime.fromisoformat(api.info()["SystemTime"]).timestamp()

    def remove(self, container: str) -> bool:
        """Kill a container and wait until it has gone. False if the engine does not answer. Blocks; does not raise."""
        try:
            with self.api(timeout=30) as api:
                api.remove_container(container, force=True)
        except EngineError as error:
            if error.status == 409:  # The engine is removing it already.
                with suppress(EngineError), self.api() as api:
                    api.wait(container, timeout=30, condition="removed")
            return error.status is not None
        return True

    def _address(self) -> str:
        return f"unix://{self._tunnel.socket_path()}" if self._tunnel else self.url

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        from docker.utils import parse_host

        url = await in_thread(self._address) if self._tunnel else self.url
        address = urlsplit(parse_host(url, tls=bool(self._tls)))
        if address.scheme == "http+unix":
            return await asyncio.open_unix_connection(address.path)
        context = await in_thread(self._tls_context) if address.scheme == "https" else None
        return await asyncio.open_connection(address.hostname, address.port, ssl=context)

    def _tls_context(self) -> ssl.SSLContext:
        tls = self._tls
        context = ssl.create_default_context(cafile=tls.ca_cert if tls and tls.verify else None)
        if tls and not tls.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if tls and tls.cert:
            context.load_cert_chain(*tls.cert)
        return context

    def _unreachable(self, error: BaseException) -> EngineError:
        # requests wraps urllib3, which wraps the socket's error. Only the innermost says anything to a user.
        while (inner := error.__cause__ or error.__context__) is not None and not isinstance(error, TimeoutError):
            error = inner
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return EngineError(f"The Docker engine at {self.url} does not answer ({cause})")


def _configured_engine() -> Engine:
    from docker.context import ContextAPI
    from docker.context.config import get_current_context_name
    from docker.utils import kwargs_from_env

    try:
        found = kwargs_from_env()
        name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
        if "base_url" not in found and name and name != "default":
            found = ContextAPI.kwargs_from_context(name)
            if not found:
                raise ValueError(f"there is no context named {name!r}")
        return Engine(found.get("base_url", "unix:///var/run/docker.sock"), found.get("tls"))
    except Exception as error:  # The SDK raises a bare Exception for a damaged context.
        raise SandboxUnavailableError(
            f"Docker's settings cannot be used: {masked(str(error))}. "
            "Check DOCKER_HOST, DOCKER_CERT_PATH and `docker context ls`."
        ) from error


def _remedy(message: str) -> str:
    if "(Permission denied)" in message:
        return "Add yourself to the `docker` group and log in again, or use `--sandbox local` on Linux."
    return "Start Docker, or point DOCKER_HOST at an engine, or use `--sandbox local` on Linux."


_READY = b"harvey-lab-tunnel "
# Says where the engine listens on that machine: a rootless one is not at the usual path.
_FIND_SOCKET = f"docker context inspect --format '{_READY.decode()}{{{{.Endpoints.docker.Host}}}}'"


class SshTunnel:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._remote_socket = parts.path.rstrip("/")
        self._ssh = ["ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", "-o", "ServerAliveInterval=15"]
        if parts.username:
            self._ssh += ["-l", parts.username]
        if parts.port:
            self._ssh += ["-p", str(parts.port)]
        self._host = parts.hostname or ""
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._folder: Path | None = None

    def socket_path(self) -> str:
        """Connects, or connects again after a drop. Raises `OSError` in ssh's own words."""
        with self._lock:
            if self._folder is None:
                self._folder = Path(tempfile.mkdtemp(prefix="harvey-lab-ssh-"))
            if self._process is None or self._process.poll() is not None:
                self._process = self._connect(self._folder)
            return str(self._folder / "docker.sock")

    def close(self) -> None:
        if os.getpid() != self._pid:  # A fork is ending, and the tunnel is its parent's.
            return
        with self._lock:
            if self._process is not None:
                self._process.terminate()
                self._process.communicate()
            if self._folder is not None:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._process = self._folder = None

    def _find_socket(self) -> str:
        asked = subprocess.run(
            [*self._ssh, "--", self._host, _FIND_SOCKET], stdin=subprocess.DEVNULL, capture_output=True
        )
        if asked.returncode == 255:
            raise OSError(asked.stderr.decode(errors="replace").strip())
        _, found, path = asked.stdout.rpartition(_READY + b"unix://")
        return path.decode().strip() if found else "/var/run/docker.sock"

    def _connect(self, folder: Path) -> subprocess.Popen[bytes]:
        self._remote_socket = self._remote_socket or self._find_socket()
        forward = ["-L", f"{folder / 'docker.sock'}:{self._remote_socket}", "-o", "StreamLocalBindUnlink=yes"]
        # A shared master connection would keep the forward after we have gone.
        forward += ["-o", "ExitOnForwardFailure=yes", "-o", "ControlPath=none"]
        with (folder / "ssh.log").open("wb") as log:
            # `cat` ends when our end of its stdin closes, so the tunnel goes even if this process is killed.
            # A session of its own keeps it up through Ctrl-C, while containers are being removed.
            process = subprocess.Popen(
                [*self._ssh, *forward, "--", self._host, f"echo {_READY.decode()}up; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert process.stdout is not None
        if not any(_READY in line for line in process.stdout):
            process.communicate()
            raise OSError((folder / "ssh.log").read_text(errors="replace").strip() or "ssh ended without a word")
        return process

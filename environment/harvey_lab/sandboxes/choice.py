"""Chooses a launcher from the settings, and readies it once for each process."""

import asyncio
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from harvey_lab.errors import SandboxUnavailableError
from harvey_lab.files import cache_dir
from harvey_lab.sandboxes.launcher import Launcher
from harvey_lab.settings import SandboxSettings

_log = logging.getLogger(__name__)
_ready: dict[tuple[str, str | None, Path], Launcher] = {}
_readying = threading.Lock()  # not asyncio's, since callers may be on different event loops


async def get_launcher(settings: SandboxSettings, say: Callable[[str], None] = _log.info) -> Launcher:
    """Give a launcher that has started a sandbox here. Raises `SandboxUnavailableError` with the remedy."""
    key = _key(settings)
    while key not in _ready:
        if not _readying.acquire(blocking=False):
            await asyncio.sleep(0.02)
            continue
        try:
            if key not in _ready:
                _allow_many_open_files()
                launcher = await _choose(settings, say)
                await launcher.probe()
                _ready[key] = launcher
        finally:
            _readying.release()
    return _ready[key]


async def use_launcher(launcher: Launcher, settings: SandboxSettings) -> None:
    """Have `get_launcher` give this one, in a process whose surroundings decide where sandboxes run."""
    await launcher.probe()
    _ready[_key(settings)] = launcher


def _key(settings: SandboxSettings) -> tuple[str, str | None, Path]:
    return settings.sandbox, settings.sandbox_image, cache_dir()


async def _choose(settings: SandboxSettings, say: Callable[[str], None]) -> Launcher:
    name = settings.sandbox
    if name in ("auto", "docker"):
        from harvey_lab.sandboxes import docker

        if name == "docker" or settings.sandbox_image:
            return await docker.docker_launcher(settings, say)
        if await asyncio.to_thread(docker.engine_answers):
            say("Sandbox: docker, since its engine answers.")
            return await docker.docker_launcher(settings, say)
    if name in ("auto", "local"):
        from harvey_lab.sandboxes.local import local_launcher

        if settings.sandbox_image:
            raise SandboxUnavailableError("The `local` sandbox uses no image. Drop `sandbox_image`, or use `docker`.")
        launcher = await local_launcher()
        if name == "auto":
            say("Sandbox: local (bubblewrap), since no Docker engine answers.")
        return launcher
    from harvey_lab.sandboxes.remote import remote_launcher

    return await remote_launcher(settings, say)


def _allow_many_open_files() -> None:
    """Raise the limit on open files. A rollout holds several, and the usual 1,024 go long before the memory does."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)  # macOS refuses more than the former
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

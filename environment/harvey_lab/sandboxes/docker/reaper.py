"""Removes a process's containers after it has died.

A running container ends by itself when its stdin closes. One that was created and not yet started, or is paused,
never would, and no handler runs under `kill -9`. So a shell waits on a pipe, and runs this module when it closes.
"""

import os
import subprocess
import sys
import time
import uuid
import weakref
from contextlib import suppress

from harvey_lab.sandboxes.docker.engine import Engine, EngineError

OWNER_LABEL = "harvey-lab.owner"

_ABANDONED_SECONDS = 3600
_holders: dict[str, "Reaper"] = {}
"""Keeps a reaper alive while it holds a container, so that the garbage collector never waits for an engine."""


class Reaper:
    """Knows which containers this process holds. They go at exit; its shell goes then, or once it is unused."""

    def __init__(self, engine: Engine) -> None:
        self.owner = uuid.uuid4().hex[:12]
        self._engine = engine
        self._held: set[str] = set()
        watcher = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; exec "$@"', "harvey-lab-reaper", sys.executable, "-Pm", __name__, self.owner],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        weakref.finalize(self, _finish, engine, self._held, watcher, os.getpid())

    def new_name(self) -> str:
        """Name a container before it is created, so that it can be removed even if the engine's reply is lost."""
        name = f"harvey-lab-{self.owner}-{uuid.uuid4().hex[:8]}"
        self._held.add(name)
        _holders[name] = self
        return name

    def remove(self, name: str) -> None:
        """Remove a container; or at exit, if the engine is away: under `live-restore` its containers outlive it."""
        if self._engine.remove(name):
            self._held.discard(name)
            _holders.pop(name, None)


def _finish(engine: Engine, held: set[str], watcher: "subprocess.Popen[bytes]", pid: int) -> None:
    if os.getpid() != pid:  # A fork is ending, and these are its parent's.
        return
    for name in held.copy():
        if not engine.remove(name):
            break
    watcher.kill()
    watcher.communicate()


def remove_abandoned(engine: Engine) -> None:
    """Containers that never started, whose process died together with its reaper."""
    with suppress(EngineError), engine.api() as api:
        for container in api.containers(all=True, filters={"label": OWNER_LABEL, "status": "created"}):
            if engine.now() - container["Created"] > _ABANDONED_SECONDS:
                engine.remove(container["Id"])


def _reap(owner: str) -> None:
    engine = Engine.connect()
    # A request that was in flight at the death may yet create one, so look until there has twice been none.
    clear = 0
    for _ in range(30):
        with engine.api() as api:
            left = api.containers(all=True, quiet=True, filters={"label": f"{OWNER_LABEL}={owner}"})
        for container in left:
            engine.remove(container["Id"])
        clear = 0 if left else clear + 1
        if clear == 2:
            return
        time.sleep(1)


if __name__ == "__main__":
    _reap(sys.argv[1])

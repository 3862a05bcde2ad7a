"""`--workers`: plays a run's rollouts in single-worker Verifiers env servers, each of which runs this module.

They are supervised here because Verifiers' own pool hangs when a worker dies, and restarts none.
"""

import asyncio
import gc
import os
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import verifiers.v1 as vf
from pydantic import JsonValue

from harvey_lab.errors import LabError
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.budget import Budget
from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.models.messages import Json
from harvey_lab.plugin.env import HarveyLabEnvConfig, env_config
from harvey_lab.records.journal import read_ledger
from harvey_lab.rollout.loop import WorkerJob
from harvey_lab.rollout.rollout import Rollout, task_data
from harvey_lab.runs.run import STOPS, Player, Run, run_log
from harvey_lab.settings import Settings, parse_settings, stored_settings
from harvey_lab.verifiers_internals import EnvClient, Episode, serve_env

_GRACE_SECONDS = 10
_NO_CLIENT = vf.EvalClientConfig(base_url="http://127.0.0.1:9", api_key_var=NO_KEY)
"""A request must name one, though a worker calls the model itself."""


class _Server:
    """One worker process, for as long as it lives."""

    def __init__(self, process: asyncio.subprocess.Process, address: str) -> None:
        self.process = process
        self.client = EnvClient(address)
        self.ended = asyncio.ensure_future(process.wait())

    async def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        await self.ended
        await self.client.close()


class _Worker:
    """Always holds a live server: one that has died is replaced on next use."""

    def __init__(self, config: HarveyLabEnvConfig, sockets: Path) -> None:
        self.load = 0
        self._config = config
        self._sockets = sockets
        self._server: _Server | None = None
        self._starting = asyncio.Lock()

    async def server(self) -> _Server:
        async with self._starting:
            if self._server is None or self._server.ended.done():
                await self.stop()
                # A socket in a private folder, where a port would be open to every user of the machine.
                address = f"ipc://{self._sockets / uuid.uuid4().hex[:8]}"
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "harvey_lab.runs.workers", address),
                    stdin=asyncio.subprocess.PIPE,
                    start_new_session=True,
                )
                assert process.stdin is not None
                process.stdin.write(self._config.model_dump_json().encode() + b"\n")
                self._server = _Server(process, address)
            return self._server

    async def run(self, data: Json) -> Episode:
        self.load += 1
        try:
            server = await self.server()
            request = server.client.run(_NO_CLIENT, "none", vf.SamplingConfig(), data)
            reply = asyncio.ensure_future(request)
            try:
                await asyncio.wait([reply, server.ended], return_when=asyncio.FIRST_COMPLETED)
                if reply.done():
                    return reply.result()
            except RuntimeError as error:
                raise LabError(f"A worker failed: {error}") from error
            finally:
                reply.cancel()
            code = server.ended.result()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            raise LabError(f"Its worker process {how}.")
        finally:
            self.load -= 1

    async def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            await server.stop()


@asynccontextmanager
async def worker_player(
    run: Run, settings: Settings, address: ModelAddress | None, sampling: dict[str, JsonValue], count: int
) -> AsyncIterator[Player]:
    with tempfile.TemporaryDirectory(prefix="harvey-lab-") as scratch:
        spent, cap, file = run.budget.spent, run.options.max_cost, Path(scratch, "dollars")
        run.budget = Budget(cap, file)
        run.budget.add(spent)
        job = WorkerJob(run=run.folder.path, address=address, sampling=sampling, max_cost=cap, budget_file=file)
        tasks = {"tasks": run.folder.manifest.source, "split": run.folder.manifest.split}
        config = env_config("harvey-lab", tasks, parse_settings(stored_settings(settings)), worker_of=job)
        pool = [_Worker(config, Path(scratch)) for _ in range(count)]

        async def play(rollout: Rollout, number: int) -> None:
            assert rollout.folder is not None
            data = task_data(rollout.stored, rollout.start.source, rollout.start.split) | {"rollout": number}
            try:
                episode = await min(pool, key=lambda worker: worker.load).run(data)
            finally:
                rollout.work, rollout.ledger.total = rollout.folder.work(), read_ledger(rollout.folder.ledger)
            for error in episode.errors:
                raise next((kind for kind in STOPS if kind.__name__ == error.type), LabError)(error.message)

        try:
            yield play
        finally:
            await asyncio.gather(*(worker.stop() for worker in pool))


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _serve(address: str) -> None:
    """Be one worker: read the config from stdin, and end when stdin closes."""
    config = HarveyLabEnvConfig.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    assert config.worker_of is not None
    gc.freeze()  # Verifiers' modules hold a great many objects, which every full collection would otherwise walk.
    with run_log(config.worker_of.run, "worker %(process)d"):
        serve_env(max_workers=1, address=address, config=config)


if __name__ == "__main__":
    _serve(sys.argv[1])

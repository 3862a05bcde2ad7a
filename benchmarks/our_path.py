"""Our side: the code that `harvey-lab eval run` runs, with its run folder, parsing and scoring."""

import asyncio
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harvey_lab.models.address import ModelAddress
from harvey_lab.records.model import RolloutRecord
from harvey_lab.runs.evaluate import RunRequest, evaluate
from harvey_lab.runs.run import RunOptions, RunProgress
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.client import Sandbox
from harvey_lab.settings import Settings
from harvey_lab.tasks.sources import Source, open_source, resolve


class _Stopwatch(RunProgress):
    def __init__(self, on_score: Callable[[], None]) -> None:
        self.began = self.ended = 0.0
        self.solved = 0
        self._on_score = on_score

    def update(self, playing: int, judging: int, dollars: float | None) -> None:
        if playing and not self.began:
            self.began = time.perf_counter()

    def finished(self, record: RolloutRecord) -> None:
        self.ended = time.perf_counter()
        self.solved += record.reward == 1
        if record.error:
            print(f"  rollout {record.rollout}: {record.error}", file=sys.stderr)
        self._on_score()


async def play(
    sandbox: str,
    task: Path,
    base_url: str,
    rollouts: int,
    at_once: int,
    on_score: Callable[[], None] = lambda: None,
    **settings: object,
) -> tuple[float, int]:
    """Seconds from the first start to the last score, and how many rollouts earned the full reward."""
    source, stopwatch = open_source(str(task)), _Stopwatch(on_score)
    with tempfile.TemporaryDirectory(prefix="harvey-lab-bench-run-") as folder:
        request = RunRequest(
            "scripted",
            Settings(sandbox=sandbox, **settings),
            ModelAddress(model="scripted", base_url=base_url),
            rollouts=rollouts,
            options=RunOptions(concurrency=at_once),
            output=Path(folder, "run"),
        )
        await evaluate(request, source, source.tasks(), stopwatch)
    return stopwatch.ended - stopwatch.began, stopwatch.solved


async def play_intercepted(sandbox: str, task: Path, base_url: str) -> float | None:
    """One rollout as `vf-eval` plays it, through Verifiers' interception server. Gives its reward."""
    import verifiers.v1 as vf

    from harvey_lab import load_environment

    env = load_environment(tasks=task, sandbox=sandbox)
    model = vf.ModelContext(model="scripted", client=vf.EvalClientConfig(base_url=base_url, api_key_var="NO_SUCH_KEY"))
    async with env.serving():
        return (await env.run_slot(env.slots(next(iter(env.taskset)))[0], model)).traces[0].reward


class Opener:
    """Opens sandboxes for a source's first task as a rollout does: from its digest, through the store."""

    def __init__(self, sandbox: str, source: Source) -> None:
        self._settings = Settings(sandbox=sandbox)
        self.stored = source.store(next(iter(source.areas)))
        self._name = (source.spec, source.split, self.stored.task.id, self.stored.digest)

    async def open(self) -> Sandbox:
        stored = await asyncio.to_thread(resolve, *self._name)
        return await (await get_launcher(self._settings)).open(stored.documents, self._settings)

    async def time_start(self) -> float:
        """To the first tool result."""
        began = time.perf_counter()
        sandbox = await self.open()
        listing = await sandbox.call("bash", {"command": "ls documents"})
        seconds = time.perf_counter() - began
        await sandbox.close()
        assert min(self.stored.documents.files).split("/")[0] in listing, listing
        return seconds

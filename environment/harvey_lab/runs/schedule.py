"""Takes a run's rollouts from wherever they stand to a score: play what has no work, judge what has no verdicts."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from harvey_lab.errors import LabError
from harvey_lab.files import write_in_thread
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.ledger import read_ledger
from harvey_lab.records.model import RolloutRecord, Stop, StopKind, Work
from harvey_lab.runs.meter import Key, Meter
from harvey_lab.runs.prompt_copies import keep_judge_prompt
from harvey_lab.runs.traces import TraceFile
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.scoring.score import error_record, try_scoring, unscored_record
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import LabTask, StoredTask
from harvey_lab.tasks.sources import resolve_in_run
from lab_rubric.errors import BudgetSpentError, JudgeRefusedError

log = logging.getLogger(__name__)

Runner = Callable[[StoredTask, int, RolloutFolder], Awaitable[None]]
"""Saves a numbered rollout's work in its folder, or raises a `LabError` that says why there is none."""


class ModelRefusedError(LabError):
    """The provider will refuse every rollout until the user acts, so the run stops."""


class Watcher:
    """Is told of a run's progress. This one ignores it."""

    def say(self, message: str) -> None:
        log.info(message)

    def begin(self, total: int, done: int) -> None:
        """`done` of `total` rollouts need no work."""

    def update(self, playing: int, judging: int, dollars: float | None) -> None:
        """`dollars` is what the run has cost so far, or None if a price is unknown."""

    def finished(self, record: RolloutRecord) -> None:
        """A rollout's record is saved."""


def default_concurrency() -> int:
    """A rollout mostly waits for its model, so a core holds eight; each is allowed 512 MB for its commands."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(2, min(8 * cores, memory // (512 << 20), 128))


@dataclass(frozen=True)
class Pace:
    concurrency: int = field(default_factory=default_concurrency)
    cooldown: float = 0.0
    max_cost: float | None = None
    score: bool = True


class _Halt(Exception):
    pass


def _stop_for(error: BaseException | None) -> Stop:
    kinds: list[tuple[type[LabError], StopKind]] = [
        (BudgetSpentError, "judge_budget"),
        (JudgeRefusedError, "judge_refused"),
        (ModelRefusedError, "model_refused"),
    ]
    kind: StopKind = next((kind for cause, kind in kinds if isinstance(error, cause)), "error")
    return Stop(kind=kind, message=str(error))


class Schedule:
    def __init__(self, run: RunFolder, settings: Settings, pace: Pace, watcher: Watcher) -> None:
        settings = keep_judge_prompt(run, settings)
        if settings.judge_budget is not None and settings.judge_budget_file is None:
            # So that a resumed run does not start the budget afresh.
            settings = settings.model_copy(update={"judge_budget_file": run.path / "judge-dollars"})
        self._run, self._settings, self._pace, self._watcher = run, settings, pace, watcher
        self._traces = TraceFile(run)
        self._queue: deque[Key] = deque()
        self._slots = asyncio.Semaphore(pace.concurrency)
        self._playing = self._judging = 0
        self._unfinished = 0
        self._meter = Meter(run, settings)
        self._under_way: set[Key] = set()
        self.stopped: Stop | None = None
        """Why the run ended early."""

    def plan(self, rollouts: Sequence[Key], *, can_play: bool = True) -> bool:
        """Queue those that are unfinished, and say whether any of them must be played."""
        self._meter.count(self._meter.read(self._run.planned()))
        unscored = [(key, folder) for key in rollouts if not (folder := self._run.rollout(*key)).is_scored]
        to_judge = [key for key, folder in unscored if folder.recover_work()]
        to_play = [key for key, folder in unscored if not folder.has_work and can_play]
        self._queue.extend(to_judge + to_play)
        self._unfinished = len(self._queue)
        self._traces.reconcile(set(self._queue))
        self._watcher.begin(total=len(rollouts), done=len(rollouts) - len(self._queue))
        return bool(to_play)

    async def check_judges(self, tasks: Sequence[LabTask]) -> None:
        """Find a budget that this run has spent, or a dead judge, before a model is paid for more work."""
        await check_ready(tasks, self._settings, judging=True, trial=True)

    async def finish(self, runner: Runner | None) -> None:
        # Twice as many lanes as slots: a rollout gives up its slot to be judged, and a slow judge holds the rest back.
        # Under a budget there is no overlap, so that a rollout's whole cost is known when the next would start.
        lanes = self._pace.concurrency * (2 if self._pace.max_cost is None and runner else 1)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(lanes, len(self._queue))):
                    group.create_task(self._lane(runner))
        except* _Halt as halted:
            self.stopped = _stop_for(halted.exceptions[0].__cause__)
        except* OSError as failed:
            self.stopped = Stop(kind="disk", message=f"Cannot save the run's files ({failed.exceptions[0]}).")
        finally:
            if self._unfinished:
                self._restore_traces()

    def _restore_traces(self) -> None:
        """Put back the lines of rollouts that were to be done again and were not reached."""
        try:
            self._traces.reconcile(())
        except OSError as error:
            log.warning("traces.jsonl will be completed when the run is resumed: %s", error)

    async def _lane(self, runner: Runner | None) -> None:
        while self._queue:
            key = self._queue.popleft()
            folder = self._run.rollout(*key)
            try:
                await self._rollout(key, folder, runner)
            except asyncio.CancelledError:
                if key in self._under_way:
                    with suppress(OSError, LabError):
                        await write_in_thread(partial(self._save_unfinished, key))
                raise
            except (JudgeRefusedError, ModelRefusedError) as error:
                # Rollouts under way are being paid for, so they finish if they can, and are saved.
                self.stopped = self.stopped or _stop_for(error)
                self._queue.clear()
            except LabError as error:
                raise _Halt from error
            finally:
                self._under_way.discard(key)

    async def _rollout(self, key: Key, folder: RolloutFolder, runner: Runner | None) -> None:
        stored = await asyncio.to_thread(resolve_in_run, self._run.manifest, key[0])
        failure: Exception | None = None
        if runner and not folder.has_work:
            await self._slots.acquire()
            if await self._must_stop():
                self._slots.release()
                self._queue.clear()
                return
            self._under_way.add(key)
            failure = await self._play(runner, stored, key[1], folder)
        self._under_way.add(key)
        work, journal = await asyncio.to_thread(lambda: (folder.work(), Journal(folder.verdicts)))
        if work is None:
            cost = await asyncio.to_thread(read_ledger, folder.ledger)
            record = error_record(stored, cost, self._settings, journal, str(failure))
        else:
            record, failure = await self._judge(stored, work, journal)
        record = self._numbered(record, key[1])
        self._meter.count({key: record.cost})
        self._under_way.remove(key)
        await write_in_thread(lambda: self._save(record, folder))
        self._unfinished -= 1
        self._watcher.finished(record)
        self._show()
        if isinstance(failure, JudgeRefusedError | ModelRefusedError):
            raise failure

    async def _play(self, runner: Runner, stored: StoredTask, number: int, folder: RolloutFolder) -> LabError | None:
        self._playing += 1
        self._show()
        try:
            if folder.path.exists():
                await write_in_thread(folder.clear_attempt)
            await runner(stored, number, folder)
        except LabError as error:
            log.warning("%s #%d: %s", stored.task.id, number, error)
            if isinstance(error, ModelRefusedError):  # Now, before another rollout can take its slot.
                self.stopped = self.stopped or _stop_for(error)
            return error
        finally:
            self._playing -= 1
            asyncio.get_running_loop().call_later(self._pace.cooldown, self._slots.release)
        return None

    async def _judge(self, stored: StoredTask, work: Work, journal: Journal) -> tuple[RolloutRecord, Exception | None]:
        if not self._pace.score:
            return unscored_record(stored, work, self._settings, journal), None
        self._judging += 1
        self._show()
        try:
            return await try_scoring(stored, work, self._settings, journal)
        finally:
            self._judging -= 1

    def _numbered(self, record: RolloutRecord, number: int) -> RolloutRecord:
        manifest = self._run.manifest
        return record.model_copy(update={"rollout": number, "model": manifest.model, "run_id": manifest.run_id})

    def _save_unfinished(self, key: Key) -> None:
        """Record a rollout that the run's end cut off, so that the summary has its work and its cost."""
        stored, folder = resolve_in_run(self._run.manifest, key[0]), self._run.rollout(*key)
        journal = Journal(folder.verdicts)
        if work := folder.work():
            record = unscored_record(stored, work, self._settings, journal)
        else:
            error = "The run was stopped before this rollout ended."
            record = error_record(stored, read_ledger(folder.ledger), self._settings, journal, error)
        self._save(self._numbered(record, key[1]), folder)

    def _save(self, record: RolloutRecord, folder: RolloutFolder) -> None:
        folder.save_record(record)
        self._traces.append(record)

    async def _must_stop(self) -> bool:
        budget = self._pace.max_cost
        if budget is not None and not self.stopped:
            self._meter.count(await asyncio.to_thread(self._meter.read, list(self._under_way)))
            if (spent := self._meter.dollars) is None:
                message = "--max-cost cannot be kept, because a price is unknown. Give it in a --prices file."
                self.stopped = Stop(kind="unknown_price", message=message)
            elif spent >= budget:
                message = f"${spent:,.4f} is spent, and --max-cost is ${budget:,.4f}: no new rollout starts."
                self.stopped = Stop(kind="max_cost", message=message)
        return self.stopped is not None

    def _show(self) -> None:
        self._watcher.update(self._playing, self._judging, self._meter.dollars)

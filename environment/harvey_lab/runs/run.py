"""One run: locks its folder, takes each rollout from wherever it stands to a score, and writes the report.

`eval run`, `score`, `score -o` and results trees differ only in their manifest, and in how a rollout gets its work.
"""

import asyncio
import errno
import logging
import os
import re
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean

from pydantic import ValidationError

from harvey_lab.errors import InputError, LabError, ModelRefusedError
from harvey_lab.files import write_in_thread
from harvey_lab.models.budget import Budget, CapReachedError, UnknownPriceError, capped
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Cost, Manifest, RolloutRecord, Start, Stop, StopKind
from harvey_lab.records.trust import refuse_links
from harvey_lab.reports import Summary, publish
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.runs.manifest import keep_copies, start_or_resume
from harvey_lab.runs.traces import TraceFile, save_verifiers_config
from harvey_lab.settings import Settings
from harvey_lab.tasks.faults import TaskFaultError
from harvey_lab.tasks.sources import resolve_in_run
from lab_rubric.errors import BudgetSpentError, JudgeRefusedError
from lab_rubric.results import Spend

log = logging.getLogger(__name__)

RolloutKey = tuple[str, int]
"""A rollout's task id and number."""
Player = Callable[[Rollout, int], Awaitable[None]]
"""Hands in the work of a numbered rollout, or raises a `LabError` that says why there is none."""

_SAME_ERRORS = 4
"""Rollouts in a row that may end in one error. The next would too, and would be paid for."""
_INTERRUPTED = Stop(kind="interrupted", message="The run was interrupted.")
STOPS: dict[type[LabError], StopKind] = {
    CapReachedError: "max_cost",
    UnknownPriceError: "unknown_price",
    BudgetSpentError: "judge_budget",
    JudgeRefusedError: "judge_refused",
    ModelRefusedError: "model_refused",
}
"""The failures that every other rollout would meet too, the most specific first."""


class RunProgress:
    """Receives news of how a run goes. This one only logs it."""

    def say(self, message: str) -> None:
        log.info(message)

    def begin(self, total: int, done: int) -> None:
        """Note that `done` of `total` rollouts need no work."""

    def update(self, playing: int, judging: int, dollars: float | None) -> None:
        """Note what is under way, and what the run has cost so far: None if a price is unknown."""

    def finished(self, record: RolloutRecord) -> None:
        """Note that a rollout's record is saved."""


def default_concurrency() -> int:
    """Choose how many rollouts play at once: eight a core, since they mostly wait, and one for each 512 MB."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(2, min(8 * cores, memory // (512 << 20), 128))


@dataclass(frozen=True)
class RunOptions:
    """How much a run does, and how quickly. None of it moves a score."""

    concurrency: int = field(default_factory=default_concurrency)
    cooldown: float = 0.0
    max_cost: float | None = None
    spent_elsewhere: float | None = 0.0
    """What the other runs of a study have spent of `max_cost`."""
    score: bool = True


@dataclass
class RunResult:
    path: Path
    summary: Summary | None = None
    """None if it could not be saved, as on a full disk."""
    stopped: str | None = None
    """Why the run ended early."""
    interrupted: bool = False


class Run:
    def __init__(self, folder: RunFolder, settings: Settings, options: RunOptions, progress: RunProgress) -> None:
        self.folder, self.settings, self.progress = folder, settings, progress
        self.budget = Budget(options.max_cost)
        self.options = options
        self._traces = TraceFile(folder)
        self._queue: deque[RolloutKey] = deque()
        self._slots = asyncio.Semaphore(options.concurrency)
        self._playing = self._judging = self._unfinished = 0
        self._costs: list[float] = []
        """Of each rollout that this process has scored."""
        self._errors: deque[str | None] = deque(maxlen=_SAME_ERRORS)
        self._stop: Stop | None = None

    async def finish(
        self,
        manifest: Manifest | None,
        rollouts: Sequence[RolloutKey],
        player: AbstractAsyncContextManager[Player] | None = None,
        *,
        once_locked: Callable[[], Awaitable[None]] | None = None,
    ) -> RunResult:
        """Do what the folder lacks. `player` is entered only if a rollout has no work.

        `manifest` must agree with the saved one, which None leaves as it is. `once_locked` may still refuse the run.
        """
        folder, outcome = self.folder, RunResult(self.folder.path)
        with folder.lock():
            refuse_links(folder.path)
            if once_locked:
                await once_locked()
            if manifest:
                start_or_resume(folder, manifest, self.settings, self.progress.say)
                self.settings = folder.sharing_budget(keep_copies(folder, self.settings))
            earlier = folder.stop()
            try:
                with run_log(folder.path):
                    must_play = await asyncio.to_thread(self._plan, rollouts, can_play=player is not None)
                    if manifest:
                        save_verifiers_config(folder)
                    async with player if player and must_play else nullcontext() as play:
                        with capped(self.budget):
                            await self._work_through_queue(play)
            except asyncio.CancelledError:
                outcome.interrupted = True
            await self._conclude(outcome, earlier, can_play=player is not None)
        return outcome

    def _plan(self, rollouts: Sequence[RolloutKey], *, can_play: bool) -> bool:
        """Queue those that are unfinished, and say whether any of them must be played."""
        unscored = {key: folder for key in rollouts if not (folder := self.folder.rollout(*key)).is_scored}
        to_judge = [key for key, folder in unscored.items() if folder.has_work]
        to_play = [key for key, folder in unscored.items() if not folder.has_work and can_play]
        # Those that a cap or a kill stopped go first, and those that failed last: they may fail for ever.
        stop = self.folder.stop()
        is_retry = stop is not None and stop.kind == "error"
        to_play.sort(key=lambda key: unscored[key].path.exists() == is_retry)
        self._queue.extend([*to_play, *to_judge] if is_retry else [*to_judge, *to_play])
        self._unfinished = len(self._queue)
        if self._queue:
            self.budget.add(self.options.spent_elsewhere)
            self.budget.add(dollars_spent(self.folder, self.settings))
        self._traces.reconcile(set(self._queue))
        self.progress.begin(total=len(rollouts), done=len(rollouts) - len(self._queue))
        return bool(to_play)

    async def _work_through_queue(self, play: Player | None) -> None:
        async def take_from_queue() -> None:
            while self._queue and not self._stop:
                await self._finish_rollout(self._queue.popleft(), play)

        # A rollout gives up its slot to be judged, so twice as many are under way. A slow judge holds the rest back.
        at_once = self.options.concurrency * (2 if play else 1)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(at_once, len(self._queue))):
                    group.create_task(take_from_queue())
        except* LabError as failed:
            self._stop = Stop(kind="error", message=str(failed.exceptions[0]))
        except* OSError as failed:
            self._stop = Stop(kind="disk", message=f"Cannot save the run's files ({failed.exceptions[0]}).")
        finally:
            if self._unfinished:
                try:  # Put back the lines of rollouts that were to be done again and were not reached.
                    self._traces.reconcile(())
                except OSError as error:
                    log.warning("traces.jsonl will be completed when the run is resumed: %s", error)

    async def _finish_rollout(self, key: RolloutKey, play: Player | None) -> None:
        rollout: Rollout | None = None
        try:
            if play and not self.folder.rollout(*key).has_work:
                if not await self._take_slot():
                    return
                try:
                    rollout = await asyncio.to_thread(self._rollout, key, to_play=True)
                    failure = await self._attempt(play(rollout, key[1]), key)
                    if failure or not self.options.score:
                        await write_in_thread(partial(rollout.save_unscored, str(failure or "")))
                finally:
                    self._playing -= 1
                    asyncio.get_running_loop().call_later(self.options.cooldown, self._slots.release)
            else:
                rollout = await asyncio.to_thread(self._rollout, key, to_play=False)
            if rollout.work and not rollout.record:
                await self._judge(rollout, key)
        except asyncio.CancelledError:
            if rollout and not rollout.record:
                with suppress(OSError, LabError):
                    await write_in_thread(
                        partial(rollout.save_unscored, "The run was stopped before this rollout ended.")
                    )
            raise
        record = rollout.record
        assert record is not None
        await write_in_thread(partial(self._traces.append, record))
        self._unfinished -= 1
        self._costs += [record.cost.dollars or 0.0] if record.status == "scored" else []
        self.progress.finished(record)
        self._show()

    async def _take_slot(self) -> bool:
        """Wait for a turn to play. False if the run has stopped meanwhile."""
        await self._slots.acquire()
        # Near a cap, what is left goes to finishing the rollouts under way, and not to beginning more.
        while self.options.max_cost is not None and self._costs and not self._stop:
            under_way = self._playing + self._judging
            if not under_way or (self.budget.spent or 0.0) + under_way * fmean(self._costs) < self.budget.cap:
                break
            await asyncio.sleep(0.05)
        try:
            self.budget.check()
        except BudgetSpentError as error:
            self._note(error)
        if self._stop:
            self._slots.release()
            return False
        self._playing += 1
        self._show()
        return True

    def _rollout(self, key: RolloutKey, *, to_play: bool) -> Rollout:
        manifest, folder = self.folder.manifest, self.folder.rollout(*key)
        stored = resolve_in_run(manifest, key[0])
        asked = manifest.model_dump(include={"source", "split", "model", "base_url", "sampling"})
        start = Start(task=key[0], digest=stored.digest, **asked)
        if saved := folder.start():
            start = saved.model_copy(update={"base_url": start.base_url, "model": saved.model or start.model})
        if to_play:
            folder.clear_output()
            folder.save_start(start)
        return Rollout(stored, self.settings, start, folder, rollout=key[1], run_id=manifest.run_id)

    async def _judge(self, rollout: Rollout, key: RolloutKey) -> None:
        if not self.options.score:
            await write_in_thread(partial(rollout.save_unscored, None))
            return
        self._judging += 1
        self._show()
        try:
            if not (failure := await self._attempt(rollout.score(), key)):
                self._errors.append(None)
            elif not rollout.record:
                await write_in_thread(partial(rollout.save_unscored, str(failure)))
        finally:
            self._judging -= 1

    async def _attempt(self, work: Awaitable[object], key: RolloutKey) -> Exception | None:
        """Give the failure of one rollout's work, which ends no other's unless the disk is full."""
        try:
            await work
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            log.warning("%s #%d: %s", *key, error, exc_info=not isinstance(error, LabError))
            self._note(error, key)
            return error if isinstance(error, LabError) else LabError(f"{type(error).__name__}: {error}")
        if not self.options.score:
            self._errors.append(None)
        return None

    def _note(self, error: Exception, key: RolloutKey = ("", 0)) -> None:
        """Stop the run if others would fail so too. Rollouts under way are being paid for, and finish if they can."""
        if kind := next((kind for cause, kind in STOPS.items() if isinstance(error, cause)), None):
            self._stop = self._stop or Stop(kind=kind, message=str(error))
        if isinstance(error, TaskFaultError):  # It costs nothing, and says nothing of other tasks.
            return
        # Ids and figures differ from one rollout to the next.
        self._errors.append(re.sub(r"\S*\d\S*", "", str(error).replace(key[0], "")))
        if self._queue and len(self._errors) == _SAME_ERRORS and len(set(self._errors)) == 1:
            message = f"{_SAME_ERRORS} rollouts in a row ended in the same error: {error}"
            self._stop = self._stop or Stop(kind="error", message=message)

    def _show(self) -> None:
        self.progress.update(self._playing, self._judging, self.budget.spent)

    async def _conclude(self, outcome: RunResult, earlier: Stop | None, *, can_play: bool) -> None:
        """Write why the run stopped, its summary and its report."""
        folder = self.folder
        outcome.stopped = self._stop.message if self._stop else None
        stop = self._stop or (_INTERRUPTED if outcome.interrupted else None)
        # `score` plays nothing, so what stopped the run before is still why some have no work.
        still = (
            earlier if earlier and not can_play and not all(rollout.has_work for rollout in folder.rollouts()) else None
        )
        with suppress(OSError):  # On a full disk nothing can be saved, which the summary's own failure then says.
            folder.save_stop(stop or still)
        try:
            outcome.summary = None if stop or earlier else _current_summary(folder)
            if outcome.summary is None:
                await write_in_thread(lambda: setattr(outcome, "summary", publish(folder.path)))
        except asyncio.CancelledError:
            outcome.interrupted = True
        except InputError as error:
            outcome.stopped = " ".join(filter(None, [outcome.stopped, str(error)]))


def _current_summary(run: RunFolder) -> Summary | None:
    """Read the summary of a finished run, if nothing has changed since it and the report were written."""
    outputs = [run.path / "summary.json", run.path / "report.html"]
    try:
        written = min(path.stat().st_mtime_ns * bool(path.stat().st_size) for path in outputs)
        inputs = chain([run.path / "run.json"], (rollout.path for rollout in run.rollouts()))
        if any(path.stat().st_mtime_ns >= written for path in inputs):
            return None
        summary = Summary.model_validate_json(outputs[0].read_bytes())
    except (OSError, ValidationError):
        return None
    return None if summary.unscored else summary


def dollars_spent(run: RunFolder, settings: Settings) -> float | None:
    """Add up what a run has cost. Today's prices stand in for any that were unknown, so that it can go on."""
    if not run.exists:
        return 0.0
    prices, manifest = Prices.load(settings.prices), run.manifest
    sub_model = settings.sub_model if settings.sub_model and not settings.asks_itself else manifest

    def priced(spend: Spend, models: list[tuple[str, str | None]]) -> float | None:
        if spend.dollars is not None or not spend.input_tokens:
            return spend.dollars
        found = [prices.dollars(model, spend, base_url) for model, base_url in models]
        return None if None in found else max(dollars or 0.0 for dollars in found)

    def parts(cost: Cost) -> list[float | None]:
        if cost.dollars is not None:
            return [cost.dollars]
        sandbox = cost.sandbox
        return [
            priced(cost.model, [(manifest.model, manifest.base_url)]),
            priced(cost.sub_model, [(sub_model.model, sub_model.base_url)]),
            priced(cost.judge, [(judge.model, judge.base_url) for judge in settings.panel]),
            priced(cost.checker, [(judge.model, judge.base_url) for judge in settings.for_checker().panel]),
            prices.sandbox_dollars(settings.sandbox, sandbox.seconds) if sandbox.dollars is None else sandbox.dollars,
        ]

    amounts = [part for rollout in run.rollouts() if rollout.path.exists() for part in parts(rollout.cost())]
    return None if None in amounts else sum(amount or 0.0 for amount in amounts)


class _BestEffortFile(logging.FileHandler):
    """A log file that drops what it cannot write. On a full disk the run says so itself, once."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


@contextmanager
def run_log(folder: Path, source: str = "%(name)s") -> Iterator[None]:
    """Send warnings, such as each failed call, to `run.log`: they do not belong among the progress lines."""
    handler = _BestEffortFile(folder / "run.log", delay=True, errors="replace")
    handler.setFormatter(logging.Formatter(f"%(asctime)s %(levelname)s {source}: %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        with suppress(OSError):
            handler.close()

"""The end of a run, however it comes: its summary and report are written, and its log is closed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from harvey_lab.errors import InputError
from harvey_lab.files import write_in_thread
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Stop
from harvey_lab.records.rollout_folder import is_written
from harvey_lab.reports import Summary, publish
from harvey_lab.runs.run_log import run_log
from harvey_lab.runs.schedule import Schedule

_INTERRUPTED = Stop(kind="interrupted", message="The run was interrupted.")


@dataclass
class RunOutcome:
    path: Path
    summary: Summary | None = None
    """None if it could not be saved, as on a full disk."""
    stopped: str | None = None
    """Why the run ended early."""
    interrupted: bool = False


def _current_summary(run: RunFolder) -> Summary | None:
    """The saved summary of a finished run, if nothing has changed since it and the report were written."""
    outputs = [run.path / "summary.json", run.path / "report.html"]
    try:
        written = min(path.stat().st_mtime_ns for path in outputs)
        inputs = chain([run.path / "run.json"], (rollout.path for rollout in run.rollouts()))
        if not all(map(is_written, outputs)) or any(path.stat().st_mtime_ns >= written for path in inputs):
            return None
        summary = Summary.model_validate_json(outputs[0].read_bytes())
    except (OSError, ValidationError):
        return None
    return None if summary.unscored else summary


@asynccontextmanager
async def ending(run: RunFolder, schedule: Schedule) -> AsyncIterator[RunOutcome]:
    outcome = RunOutcome(run.path)
    earlier = run.stop()
    try:
        with run_log(run.path):
            yield outcome
    except asyncio.CancelledError:
        outcome.interrupted = True
    outcome.stopped = schedule.stopped.message if schedule.stopped else None
    stop = schedule.stopped or (_INTERRUPTED if outcome.interrupted else None)
    # On a full disk nothing can be saved, which the summary's own failure then says.
    with suppress(OSError):
        run.save_stop(stop or (earlier if earlier and _some_never_started(run) else None))
    try:
        outcome.summary = None if stop or earlier else _current_summary(run)
        if outcome.summary is None:
            await write_in_thread(lambda: setattr(outcome, "summary", publish(run.path)))
    except asyncio.CancelledError:
        outcome.interrupted = True
    except InputError as error:
        outcome.stopped = " ".join(filter(None, [outcome.stopped, str(error)]))


def _some_never_started(run: RunFolder) -> bool:
    """As after `score`, which plays nothing: what stopped the run before is still why they are missing."""
    return not all(rollout.path.exists() for rollout in run.rollouts())

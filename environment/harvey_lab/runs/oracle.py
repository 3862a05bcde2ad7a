"""Proves tasks solvable, for `tasks check --oracle`: plays each reference solution and reports what it fails."""

import asyncio
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.runs.evaluate import RunRequest, evaluate
from harvey_lab.runs.run import Progress, RunOptions
from harvey_lab.scoring.preflight import judge_calls
from harvey_lab.scoring.score import score_work
from harvey_lab.settings import Settings, parse_settings
from harvey_lab.tasks.model import DeliverableTask, LabTask, StoredTask
from harvey_lab.tasks.sources import Source


def play_solutions(source: Source, tasks: Sequence[LabTask], sandbox: str) -> list[str]:
    """Name each missing file and failed check. No judge is called, so criteria without a check are not decided."""
    return asyncio.run(_play(source, tasks, parse_settings({"sandbox": sandbox}))) if tasks else []


async def _play(source: Source, tasks: Sequence[LabTask], settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="harvey-lab-") as scratch:
        run = RunFolder(Path(scratch))
        await evaluate(
            RunRequest("oracle", settings, options=RunOptions(score=False), output=run.path), source, tasks, Progress()
        )
        return [
            f"{task.id}: solution: {fault}"
            for task in tasks
            for fault in await _faults(source.store(task.id), run.rollout(task.id, 1), settings)
        ]


async def _faults(stored: StoredTask, folder: RolloutFolder, settings: Settings) -> list[str]:
    work, task = folder.work(), stored.task
    if work is None:
        record = folder.record()
        return [f"could not be played: {record.error if record else 'the run stopped'}"]
    faults = [f"{file.name} is {file.status}. {file.problem}" for file in work.deliverables if file.status != "ok"]
    if isinstance(task, DeliverableTask):
        task = task.model_copy(update={"criteria": tuple(criterion for criterion in task.criteria if criterion.check)})
    if (isinstance(task, DeliverableTask) and not task.criteria) or judge_calls(task, settings):
        return faults
    record = await score_work(replace(stored, task=task), work, settings, Journal())
    return faults + [f"fails {r.id} ({r.title}): {r.reasoning}" for r in record.criteria_results if r.verdict != "pass"]

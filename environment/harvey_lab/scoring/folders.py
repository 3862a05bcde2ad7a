"""`score_folder`: the score of deliverables that were made elsewhere."""

import asyncio
import os
from pathlib import Path
from typing import Any

from harvey_lab.errors import InputError
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.score import score_work
from harvey_lab.settings import load_keys, parse_settings
from harvey_lab.shared_loop import run_blocking
from harvey_lab.tasks.sources import open_task


async def score_folder_async(
    folder: str | os.PathLike[str],
    task: str | os.PathLike[str],
    *,
    tasks: str | os.PathLike[str] | None = None,
    split: str | None = None,
    **arguments: Any,
) -> RolloutRecord:
    """Score a folder of deliverables, parsing them in a sandbox.

    `task` is an id in `tasks` (`hub`, `samples` or a path), or else the path of one task's folder. `arguments` are
    the environment arguments. A judge that gives no verdict raises `lab_rubric.errors.JudgeError`.
    """
    load_keys()
    settings = parse_settings(arguments)
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    stored = await asyncio.to_thread(open_task, os.fspath(task), tasks, split)
    handed = await collect_from(Path(folder), stored, settings)
    return await score_work(stored, Work(**dict(handed)), settings, Journal())


def score_folder(
    folder: str | os.PathLike[str],
    task: str | os.PathLike[str],
    *,
    tasks: str | os.PathLike[str] | None = None,
    split: str | None = None,
    **arguments: Any,
) -> RolloutRecord:
    """`score_folder_async`, blocking. It may be called from any thread, even one that runs an event loop."""
    return run_blocking(score_folder_async(folder, task, tasks=tasks, split=split, **arguments))

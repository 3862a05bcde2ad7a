"""Lays a task out for an outside agent: what it may see, and nothing of the rubric or the solution."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.settings import Settings
from harvey_lab.tasks.files import render_prompt
from harvey_lab.tasks.model import DeliverableTask, LabTask, StoredTask
from harvey_lab.tasks.sources.source import Source


def export_tasks(source: Source, task_ids: Sequence[str], folder: Path, settings: Settings) -> None:
    """Write one folder for each task, at its id. A task that cannot be used stops all before any is written."""
    tasks = [source.store(task_id) for task_id in task_ids]
    for stored in tasks:
        _refuse_unfit(stored.task, folder / stored.task.id)
    for stored in tasks:
        export_task(stored, folder / stored.task.id, settings)


def export_task(stored: StoredTask, folder: Path, settings: Settings) -> None:
    """Write `instructions.md`, `documents/` and an empty `output/`. What `output/` already holds is kept."""
    task = stored.task
    _refuse_unfit(task, folder)
    try:
        for name in ("documents", "output"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in stored.documents.files:
            target = folder / "documents" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            # Copied, never linked: the agent may change its copy. An earlier agent may have left a link here.
            target.unlink(missing_ok=True)
            shutil.copyfile(stored.documents.root / name, target)
        write_atomic(folder / "instructions.md", assignment(stored, settings) + "\n")
    except OSError as error:
        raise InputError(f"Cannot export {task.id} to {error.filename or folder}: {error.strerror}.") from error


def assignment(stored: StoredTask, settings: Settings, workspace: str = "") -> str:
    """Word a deliverable task for any agent but ours. `workspace` is put before its folders' names."""
    documents = len(stored.documents.files)
    return render_prompt("assignment.md", task=stored.task, documents=documents, settings=settings, workspace=workspace)


def _refuse_unfit(task: LabTask, folder: Path) -> None:
    if not isinstance(task, DeliverableTask):
        raise InputError(f"{task.id} is an answer task, which has no files to write. Run it with `eval run`.")
    if (folder / "task.json").exists():
        raise InputError(f"{folder} is a task's own folder, with its rubric. Export to another folder.")

"""Applies `exclude_criteria` to a task."""

from collections.abc import Iterable
from typing import TypeVar
from unicodedata import normalize

from harvey_lab.errors import InputError
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.model import AnswerTask, DeliverableTask, LabTask
from lab_rubric.exclusions import read_exclusions

_Task = TypeVar("_Task", bound=DeliverableTask | AnswerTask)


def check_exclusions(tasks: Iterable[LabTask], settings: JudgeSettings) -> None:
    """Refuse a line that was meant for one of these tasks, and would exclude nothing from it."""
    path = settings.exclude_criteria
    listed = read_exclusions(path)
    first_column = [(name, _loosely(name)) for name in listed]
    second_column = {_loosely(name) for names in listed.values() for name in names}
    for task in tasks:
        own, ids = _loosely(task.id), {_loosely(criterion.id) for criterion in task.criteria}
        for name, loose in first_column:
            if loose == own and name != task.id:
                raise InputError(f"{path} names the task {name!r}, which must be spelt {task.id!r}.")
            # A task's id may hold spaces, so only its criteria's ids show that a line went on past one.
            if loose.startswith(f"{own} ") and any(f"{loose} ".startswith(f"{own} {id_} ") for id_ in ids):
                raise InputError(f"{path} has more after {name!r}. Give one criterion a line, and # before a remark.")
            if loose in ids and own in second_column and own in map(_loosely, listed[name]):
                raise InputError(f"{path} has the task {task.id} in its second column. Put the task's id first.")
        as_scored(task, settings)


def _loosely(name: str) -> str:
    return " ".join(normalize("NFKC", name).replace("\\", "/").split()).strip("/").casefold()


def as_scored(task: _Task, settings: JudgeSettings) -> _Task:
    """Give the task with only the criteria that are scored."""
    path = settings.exclude_criteria
    listed = read_exclusions(path)
    ids = [criterion.id for criterion in task.criteria]
    if not (excluded := listed.get(task.id)):
        return task
    if unknown := sorted(excluded.difference(ids)):
        known = f"Its ids are like {ids[0]!r}." if ids else "It has no criteria."
        raise InputError(f"{path} excludes {unknown[0]!r}, which is not a criterion of {task.id}. {known}")
    kept = tuple(criterion for criterion in task.criteria if criterion.id not in excluded)
    if not any(criterion.weight for criterion in kept):
        raise InputError(f"{path} leaves {task.id} no criterion to score. Keep one, or leave the task out (--exclude).")
    return task.model_copy(update={"criteria": kept})  # type: ignore[return-value]

"""Applies `exclude_criteria` to a task."""

from typing import TypeVar

from harvey_lab.errors import InputError
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.model import AnswerTask, DeliverableTask
from lab_rubric.exclusions import read_exclusions

_Task = TypeVar("_Task", bound=DeliverableTask | AnswerTask)


def as_scored(task: _Task, settings: JudgeSettings) -> _Task:
    """The task with only the criteria that are scored."""
    path = settings.exclude_criteria
    listed = read_exclusions(path)
    ids = [criterion.id for criterion in task.criteria]
    # A task's id may hold spaces, so only its criteria's ids show that a line went on past one.
    run_on = tuple(f"{task.id} {id_} " for id_ in ids)
    if line := next((name for name in listed if f"{' '.join(name.split())} ".startswith(run_on)), None):
        raise InputError(f"{path} has more after {line!r}. Give one criterion a line, and put # before a remark.")
    if not (excluded := listed.get(task.id)):
        if any(task.id in second_column for second_column in listed.values()):
            raise InputError(f"{path} has the task {task.id} in its second column. Put the task's id first.")
        return task
    if unknown := sorted(excluded.difference(ids)):
        known = f"Its ids are like {ids[0]!r}." if ids else "It has no criteria."
        raise InputError(f"{path} excludes {unknown[0]!r}, which is not a criterion of {task.id}. {known}")
    kept = tuple(criterion for criterion in task.criteria if criterion.id not in excluded)
    if not any(criterion.weight for criterion in kept):
        raise InputError(f"{path} leaves {task.id} no criterion to score. Keep one, or leave the task out (--exclude).")
    return task.model_copy(update={"criteria": kept})  # type: ignore[return-value]

"""Finds what would stop a task from being played or scored, before a model is paid to play it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.models.address import Judge
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.scoring import answers, grading
from harvey_lab.scoring.answers import all_documents
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.judge import check_judges
from harvey_lab.scoring.judge_state import JudgeState, try_judges
from harvey_lab.settings import Settings, load_function
from harvey_lab.tasks.faults import Fault, TaskFaultError
from harvey_lab.tasks.model import AnswerTask, LabTask, StoredTask
from harvey_lab.tasks.selection import as_scored, check_exclusions
from lab_rubric.criteria import QuoteCheck
from lab_rubric.errors import RubricError
from lab_rubric.exclusions import read_exclusions

log = logging.getLogger(__name__)


def judge_calls(task: LabTask, settings: Settings) -> int:
    """Count the most judge calls that one rollout needs when none fails."""
    task = as_scored(task, settings)
    if isinstance(task, AnswerTask):
        return answers.judge_calls(task, settings)
    return grading.judge_calls(task.rubric, settings)


def is_checked(task: LabTask, settings: Settings) -> bool:
    """Say whether the hallucination check reads this task's work."""
    return settings.hallucination_check != "off" and not isinstance(task, AnswerTask)


def called_judges(tasks: Sequence[LabTask], settings: Settings) -> list[Judge]:
    """List the panel and the checker, as far as these tasks need them."""
    called = list(settings.panel) if any(judge_calls(task, settings) for task in tasks) else []
    if any(is_checked(task, settings) for task in tasks):
        called += [checker for checker in settings.for_checker().panel if checker not in called]
    return called


def check_extraction_keys(tasks: Sequence[LabTask], settings: Settings) -> None:
    """Refuse to pay a model for extractions, of which any that is not the expected one needs the judges."""
    if any(isinstance(task, AnswerTask) and task.suite == "extraction" for task in tasks):
        for judge in settings.panel:
            judge.endpoint()


async def check_ready(
    tasks: Sequence[LabTask],
    settings: Settings,
    *,
    judging: bool,
    trial: bool = False,
    save_dir: Path | None = None,
    begun: Collection[str] = (),
) -> None:
    """Refuse settings under which these tasks could not be scored. `save_dir` holds the judge's budget.

    With `trial`, each judge that will be needed is called once in this process. `begun` names the tasks that a run
    already holds, which go on with its exclusions as they are.
    """
    settings = RunFolder(save_dir).sharing_budget(settings) if save_dir else settings
    try:
        Prices.load(settings.prices)
        check_exclusions((task for task in tasks if task.id not in begun), settings)
        if settings.reward_function:
            load_function(settings.reward_function)
        listed = read_exclusions(settings.exclude_criteria)
        # One task is what a trainer opens at a time, and most are rightly not listed.
        if listed and len(tasks) > 1 and listed.keys().isdisjoint(task.id for task in tasks):
            log.warning("%s names none of these tasks, whose ids are like %s.", settings.exclude_criteria, tasks[0].id)
        if judging and (called := called_judges(tasks, settings)):
            needed = settings.model_copy(update={"panel": called, "checker": None})
            await check_judges(needed)
            for name, judge in needed.named_judges().items():
                JudgeState(name, judge).check_not_refused()
            if trial:
                await try_judges(needed)
    except RubricError as error:
        raise InputError(str(error)) from error


def checks_quotes(task: LabTask) -> bool:
    return any(isinstance(criterion.check, QuoteCheck) for criterion in task.criteria)


async def check_quote_sources(stored: StoredTask, settings: Settings) -> None:
    """Refuse a `quote` check that has no readable source. Only a task with one has its documents parsed for this."""
    task = stored.task
    found = list(missing_sources(task, stored.documents.files))
    if not found and checks_quotes(task):
        readable = await document_texts(stored, settings)
        found = list(missing_sources(task, readable, "readable document"))
    if found:
        raise TaskFaultError([Fault(task.id, field, problem) for field, problem in found])


def missing_sources(task: LabTask, documents: Collection[str], what: str = "document") -> Iterator[tuple[str, str]]:
    """Give the field and the problem of each `quote` check that names none of `documents`."""
    for index, criterion in enumerate(task.criteria):
        if isinstance(check := criterion.check, QuoteCheck):
            names = [*documents, *(all_documents(task, {}) if task.kind == "answer" else ())]
            if not any(map(check.looks_in, names)):
                near = get_close_matches(check.source or "", names, n=1)
                hint = f"; the nearest is {near[0]}" if near else ""
                yield f"criteria[{index}].check.source", f"the task has no {what} {check.source or 'to quote'}{hint}"

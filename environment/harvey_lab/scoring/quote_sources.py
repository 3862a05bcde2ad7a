"""Finds a `quote` check that has no document to look in. Scoring would find it only once the model was paid."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from harvey_lab.scoring.answers import all_documents
from harvey_lab.scoring.collect import document_texts
from harvey_lab.settings import Settings
from harvey_lab.tasks.faults import Fault, TaskFaultError
from harvey_lab.tasks.model import LabTask, StoredTask
from lab_rubric.criteria import QuoteCheck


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

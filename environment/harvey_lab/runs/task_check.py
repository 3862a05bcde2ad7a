"""Finds all that is wrong with tasks, with no key and no network: `harvey-lab tasks check`."""

import asyncio
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harvey_lab.errors import InputError, SandboxUnavailableError
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.runs.evaluate import RunRequest, evaluate
from harvey_lab.runs.run import RunOptions, RunProgress
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.scoring.answers import all_documents, check_reply, reference_reply, verifies
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.preflight import judge_calls, missing_sources
from harvey_lab.scoring.score import score_work
from harvey_lab.settings import Settings, parse_settings
from harvey_lab.tasks.faults import Fault
from harvey_lab.tasks.files import plain_text
from harvey_lab.tasks.model import AnswerTask, DeliverableTask, LabTask, StoredTask
from harvey_lab.tasks.selection import check_exclusions
from harvey_lab.tasks.sources import Source
from lab_rubric.exclusions import read_exclusions
from lab_rubric.quotes import LONGEST, SHORTEST

_QUOTE_RULE = f"a quote must match exactly, apart from white space, and be {SHORTEST} to {LONGEST} characters long"


@dataclass
class TaskFindings:
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """Each warning, with the ids of the tasks that have it."""
    sound: list[str] = field(default_factory=list)
    """The ids of the tasks with no fault."""


def check_tasks(source: Source, task_ids: Sequence[str], settings: Settings) -> TaskFindings:
    findings = TaskFindings()
    unknown = sorted(read_exclusions(settings.exclude_criteria).keys() - source.areas.keys())
    if unknown:
        findings.warnings[f"is listed in {settings.exclude_criteria}, but is no task of this source."] = unknown
    for task_id in task_ids:
        faults = source.faults(task_id)
        if not any(fault.severity == "fatal" for fault in faults):
            stored = source.store(task_id, despite_slips=True)
            problems, warnings = _check_content(stored, settings)
            faults += (Fault(source.location(task_id), *problem) for problem in problems)
            noted = tuple(f"{fault.field}: " for fault in faults)
            for warning in (*(each for each in stored.task.warnings if not each.startswith(noted)), *warnings):
                findings.warnings.setdefault(warning, []).append(task_id)
            try:
                check_exclusions([stored.task], settings)
            except InputError as error:
                faults.append(Fault("", "", str(error)))
        findings.faults += faults
        if not faults:
            findings.sound.append(task_id)
    # Tasks that share a folder of documents share its faults.
    findings.faults = list(dict.fromkeys(findings.faults))
    return findings


def _check_content(stored: StoredTask, settings: Settings) -> tuple[list[tuple[str, str]], list[str]]:
    """Read the task's documents, and give the field and problem of each fault that they show, and the warnings."""
    task, names = stored.task, stored.documents.files
    if problems := list(missing_sources(task, names)):
        return problems, []
    try:
        texts = _texts(stored, settings)
    except SandboxUnavailableError as error:
        if isinstance(task, AnswerTask):
            raise
        return [], [f"Its documents were not opened. {error}"]
    if not isinstance(task, AnswerTask):
        return list(missing_sources(task, texts, "readable document")), list(stored.documents.unread_warnings(texts))
    if unread := [name for name in names if not texts.get(name, "").strip()]:
        return [("document", f"{unread[0]} cannot be read, or has no text")], []
    return list(_quote_faults(task, list(all_documents(task, texts).values()))), []


def _texts(stored: StoredTask, settings: Settings) -> Mapping[str, str]:
    """Give the text of each readable document. A task that has only text files needs no sandbox."""
    documents = stored.documents
    if all(name.lower().endswith((".txt", ".md")) for name in documents.files):
        return {name: text for name in documents.files if (text := plain_text(documents.root / name)) is not None}
    return asyncio.run(_parse(stored, settings))


async def _parse(stored: StoredTask, settings: Settings) -> Mapping[str, str]:
    # Said aloud, since the first sandbox may need minutes to build its image.
    await get_launcher(settings, lambda text: print(text, file=sys.stderr))
    return await document_texts(stored, settings)


def _quote_faults(task: AnswerTask, sources: Sequence[str]) -> Iterator[tuple[str, str]]:
    if task.expected_quote and not verifies(task.expected_quote, sources):
        yield "expected_quote", f"{task.expected_quote[:80]!r} does not verify; {_QUOTE_RULE}"
    for quote in task.quotes:
        if quote.verified and not verifies(quote.text, sources):
            yield "verified_quotes", f"{quote.text[:80]!r} does not verify; {_QUOTE_RULE}"
        elif not quote.verified and verifies(quote.text, sources):
            yield "rejected_quotes", f"{quote.text[:80]!r} is in the document, so it verifies"
    if task.suite == "citations" and task.prompt and task.reference_answer:
        for result in check_reply(task, reference_reply(task) or "", sources).results:
            if result.verdict != "pass":
                yield "reference_answer", f"fails “{result.title}”. {result.reasoning}"


def play_solutions(source: Source, tasks: Sequence[LabTask], sandbox: str) -> list[str]:
    """Name each missing file and failed check. No judge is called, so criteria without a check are not decided."""
    return asyncio.run(_play(source, tasks, parse_settings({"sandbox": sandbox}))) if tasks else []


async def _play(source: Source, tasks: Sequence[LabTask], settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="harvey-lab-") as scratch:
        run = RunFolder(Path(scratch))
        await evaluate(
            RunRequest("oracle", settings, options=RunOptions(score=False), output=run.path),
            source,
            tasks,
            RunProgress(),
        )
        return [
            f"{task.id}: solution: {fault}"
            for task in tasks
            for fault in await _solution_faults(source.store(task.id), run.rollout(task.id, 1), settings)
        ]


async def _solution_faults(stored: StoredTask, folder: RolloutFolder, settings: Settings) -> list[str]:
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

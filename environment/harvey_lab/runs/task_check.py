"""Find all that is wrong with tasks, with no key and no network."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from harvey_lab.scoring.answers.offline import check_reply, verifies
from harvey_lab.scoring.answers.prompting import all_documents, reference_reply
from harvey_lab.scoring.quote_sources import missing_sources
from harvey_lab.tasks.faults import Fault, TaskFaultError
from harvey_lab.tasks.files import read_text
from harvey_lab.tasks.model import AnswerTask, Documents, LabTask
from harvey_lab.tasks.sources import Source
from lab_rubric.quotes import LONGEST, SHORTEST
from parse_doc.markup import escape

Parser = Callable[[Documents], Mapping[str, str]]
"""The text of each document that can be read, by name."""

_QUOTE_RULE = f"a quote must match exactly, apart from white space, and be {SHORTEST} to {LONGEST} characters long"


@dataclass
class TaskFindings:
    faults: list[Fault] = field(default_factory=list)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """Each warning, with the ids of the tasks that have it."""
    sound: list[str] = field(default_factory=list)
    """The ids of the tasks with no fault."""


def check_tasks(source: Source, task_ids: Iterable[str], parse: Parser) -> TaskFindings:
    findings = TaskFindings()
    for task_id in task_ids:
        faults = source.faults(task_id)
        if not any(fault.fatal for fault in faults):
            task = source.task(task_id)
            faults += (Fault(source.location(task_id), *found) for found in _content_faults(source, task, parse))
            for warning in task.warnings:
                if not any(str(fault).endswith(warning) for fault in faults):
                    findings.warnings.setdefault(warning, []).append(task_id)
        findings.faults += faults
        if not faults:
            findings.sound.append(task_id)
    # Tasks that share a folder of documents share its faults.
    findings.faults = list(dict.fromkeys(findings.faults))
    return findings


def _content_faults(source: Source, task: LabTask, parse: Parser) -> Iterator[tuple[str, str]]:
    yield from missing_sources(task, source.document_sizes(task.id))
    if isinstance(task, AnswerTask):
        yield from _answer_faults(source, task, parse)


def _answer_faults(source: Source, task: AnswerTask, parse: Parser) -> Iterator[tuple[str, str]]:
    texts: Mapping[str, str] = {}
    if source.document_sizes(task.id):
        documents = source.store(task.id).documents
        texts = _plain_texts(documents) or parse(documents)
        if unread := [name for name in documents.files if not texts.get(name, "").strip()]:
            yield "document", f"{unread[0]} cannot be read, or has no text"
            return
    sources = list(all_documents(task, texts).values())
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


def _plain_texts(documents: Documents) -> dict[str, str]:
    """Text files need no parser, so checking them needs no sandbox. Empty if any document is of another kind."""
    if not all(name.lower().endswith((".txt", ".md")) for name in documents.files):
        return {}
    try:
        return {name: escape(read_text(documents.root / name)) for name in documents.files}
    except TaskFaultError:
        return {}

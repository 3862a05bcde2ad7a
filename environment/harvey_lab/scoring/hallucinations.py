"""Runs the hallucination check: asks for flags, drops those not proved by quotation, and has the rest decided."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.scoring.checker import LEAST_ROOM, CheckerQuestions, room_for
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.judge.session import JudgeSession, Question, check_judges, question_key
from harvey_lab.settings import JudgeSettings, Settings
from harvey_lab.tasks.model import DeliverableTask, StoredTask
from lab_rubric.criteria import Rubric
from lab_rubric.deliverables import Deliverable
from lab_rubric.errors import JudgeError, TooLongError
from lab_rubric.hallucinations.sources import SourceDocuments, passage_around
from lab_rubric.hallucinations.statements import Part, in_parts, statements
from lab_rubric.results import CriterionResult, Flag, Severity

ASSIGNMENT = "assignment"
"""The name under which the task's title and instructions count as a source."""
_MOST_KEPT = 8
_kept: OrderedDict[str, SourceDocuments] = OrderedDict()


@dataclass
class Findings:
    flags: list[Flag] = field(default_factory=list)
    dropped: int = 0
    """Flags whose quotations were not found."""
    source_share: float = 1.0
    """The share of the sources' text that the checker was shown; with work in parts, the least for any part."""

    def count(self, verdict: Severity) -> int:
        return sum(flag.verdict == verdict for flag in self.flags)


async def find_hallucinations(
    stored: StoredTask, work: Work, results: tuple[CriterionResult, ...], settings: Settings, journal: Journal
) -> Findings:
    """Check a rollout's deliverables. A failure carries `results`, so that the rollout's record keeps its verdicts."""
    assert isinstance(stored.task, DeliverableTask)
    sources = await _sources(stored, settings)
    try:
        return await check_work(stored.task.rubric, work.deliverables, sources, settings, journal.checker)
    except JudgeError as error:
        error.results = results
        raise


def with_findings(record: RolloutRecord, findings: Findings, settings: Settings) -> RolloutRecord:
    """Add the flags and their metrics to a scored record, and apply the gate."""
    is_clean = not findings.count("material")
    gated = [name for name in ("lab_all_pass", "lab_mean_all_pass") if name in record.metrics]
    metrics = {
        **{f"lab_flags_{verdict}": float(findings.count(verdict)) for verdict in ("material", "minor", "dismissed")},
        "lab_flags_dropped": float(findings.dropped),
        "lab_checker_source_share": findings.source_share,
        "lab_checker_calls": float(record.cost.checker.calls),
        **{f"{name}_gated": record.metrics[name] * is_clean for name in gated},
    }
    reward = record.reward if is_clean or settings.hallucination_check != "gate" else 0.0
    return record.model_copy(
        update={"flags": tuple(findings.flags), "metrics": record.metrics | metrics, "reward": reward}
    )


async def _sources(stored: StoredTask, settings: Settings) -> SourceDocuments:
    """Give the same object for the same documents, so that they are indexed once."""
    texts = await document_texts(stored, settings)
    unreadable = [name for name in stored.documents.files if name not in texts]
    sources = _kept.pop(stored.documents.digest, None) or SourceDocuments(texts, unreadable)
    sources.texts = texts  # The cache that holds them may have moved.
    _kept[stored.documents.digest] = sources
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return sources


async def check_work(
    rubric: Rubric,
    deliverables: Sequence[Deliverable],
    sources: SourceDocuments,
    settings: JudgeSettings,
    journal: Journal,
) -> Findings:
    """Check some work, saving answers and spend in `journal`. Raises `JudgeError` if any part is left unchecked."""
    spans = await asyncio.to_thread(statements, deliverables, sources.texts)
    if not spans:
        return Findings()
    settings = settings.for_checker()
    try:
        await check_judges(settings)
        requests = CheckerQuestions(rubric, sources, await asyncio.to_thread(room_for, settings, rubric.instructions))
        return await _Check(requests, settings, journal).run(Part(tuple(spans)))
    except JudgeError as error:
        raise type(error)(f"The hallucination check failed. {error}", journal.spend) from error


class _OverflowError(Exception):
    def __init__(self, room: int) -> None:
        self.room = room
        """What to try next."""


class _UncheckableError(Exception):
    """The work's own words keep the checker from answering."""


class _Check:
    """One pass over some work, at one size of request."""

    def __init__(self, requests: CheckerQuestions, settings: JudgeSettings, journal: Journal) -> None:
        self._requests, self._settings, self._journal = requests, settings, journal
        self._session = JudgeSession(settings, journal)

    async def run(self, work: Part) -> Findings:
        parts = await asyncio.to_thread(lambda: in_parts(work.spans, self._requests.shares.part_chars))
        found: dict[int, Findings] = {}
        rooms: dict[int, int] = {}

        async def check(index: int) -> None:
            try:
                found[index] = await self._check(parts[index])
            except _OverflowError as overflow:
                rooms[index] = overflow.room
            except _UncheckableError as why:
                # Otherwise a lie would pass, or leave the average, by standing beside words that a filter refuses.
                file = next(iter(parts[index].files))
                found[index] = Findings(
                    [Flag(file=file, quote="", kind="unsupported", why=str(why), verdict="material")]
                )

        await self._session.run(map(check, range(len(parts))))
        for index, room in sorted(rooms.items()):
            smaller = _Check(replace(self._requests, room=room), self._settings, self._journal)
            found[index] = await smaller.run(parts[index])
        flags = [flag for index in sorted(found) for flag in found[index].flags]
        share = min((each.source_share for each in found.values()), default=1.0)
        return Findings(flags, sum(each.dropped for each in found.values()), share)

    async def _check(self, part: Part) -> Findings:
        listing, share = await asyncio.to_thread(self._requests.listing, part)
        listed = (await self._ask(listing))["flags"]
        proved = await asyncio.to_thread(lambda: [self._proved(entry, part) for entry in listed])
        findings = Findings(dropped=proved.count(None), source_share=share)
        flags = list(dict.fromkeys(filter(None, proved)))
        for batch, question in await asyncio.to_thread(self._requests.reviews, part, flags):
            decisions = await self._ask(question)
            findings.flags += (flag.model_copy(update=decisions[str(number)]) for number, flag in enumerate(batch, 1))
        return findings

    def _proved(self, entry: dict[str, str], part: Part) -> Flag | None:
        """Keep the flag if its words are the author's and, for a contradiction, the source has the other words."""
        if not (file := part.find(entry["quote"])):
            return None
        flag, sources = Flag.model_validate({**entry, "file": file}), self._requests.sources
        named = {name: sources.texts[name] for name in sources.named(flag.source)}
        if flag.source.casefold() == ASSIGNMENT:
            named[ASSIGNMENT] = self._requests.assignment
        for name, text in named.items() if flag.source_quote else ():
            if found := passage_around(flag.source_quote, text):
                return flag.model_copy(update={"source": name, "source_quote": found[0], "passage": found[1]})
        return None if flag.kind == "contradiction" else flag.model_copy(update={"source_quote": ""})

    async def _ask(self, question: Question) -> dict[str, Any]:
        ((name, checker),) = self._settings.named_judges().items()
        key = question_key(name, checker, question.prefix, question.tail)
        if not (answer := self._journal.get(key)):
            can_shorten = self._requests.room > LEAST_ROOM
            try:
                answer = await self._session.ask(name, replace(question, can_shorten=can_shorten))
            except TooLongError as error:
                if not can_shorten:
                    raise
                sent = len(question.prefix.work) + len(question.tail)
                raise _OverflowError(max(LEAST_ROOM, min(self._requests.room, sent) // 2)) from error
            self._journal.save(key, answer)
        if answer.unjudgeable:
            raise _UncheckableError(answer.unjudgeable)
        return answer.value

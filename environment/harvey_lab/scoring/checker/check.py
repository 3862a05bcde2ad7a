"""Asks the checker for flags, drops those that it cannot prove by quotation, and has it decide the rest."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harvey_lab.models.failures import RejectionError, TruncationError
from harvey_lab.records.journal import Journal
from harvey_lab.scoring.checker.requests import Requests
from harvey_lab.scoring.checker.window import LEAST_ROOM, room_for
from harvey_lab.scoring.judge.session import JudgeSession, Question, prepare, question_key
from harvey_lab.settings import JudgeSettings
from lab_rubric.criteria import Rubric
from lab_rubric.deliverables import Deliverable
from lab_rubric.errors import JudgeError
from lab_rubric.hallucinations.sources import Sources, passage_around
from lab_rubric.hallucinations.statements import Part, in_parts, statements
from lab_rubric.results import Flag, Severity

ASSIGNMENT = "assignment"
"""The name under which the task's title and instructions count as a source."""


@dataclass
class Findings:
    flags: list[Flag] = field(default_factory=list)
    dropped: int = 0
    """Flags whose quotations were not found."""

    def count(self, verdict: Severity) -> int:
        return sum(flag.verdict == verdict for flag in self.flags)


async def check_work(
    rubric: Rubric, deliverables: Sequence[Deliverable], sources: Sources, settings: JudgeSettings, journal: Journal
) -> Findings:
    """Raises `JudgeError` if any part of the work is left unchecked. Answers and spend go to `journal`."""
    spans = await asyncio.to_thread(statements, deliverables, sources.texts)
    if not spans:
        return Findings()
    settings = settings.for_checker()
    try:
        await prepare(settings)
        requests = Requests(rubric, sources, await asyncio.to_thread(room_for, settings, rubric.instructions))
        return await _Check(requests, settings, journal).run(Part(tuple(spans)))
    except JudgeError as error:
        raise type(error)(f"The hallucination check failed. {error}", journal.spend) from error


class _OverflowError(Exception):
    def __init__(self, room: int) -> None:
        self.room = room
        """What to try next."""


class _Check:
    """One pass over some work, at one size of request."""

    def __init__(self, requests: Requests, settings: JudgeSettings, journal: Journal) -> None:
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

        await self._session.run(map(check, range(len(parts))))
        for index, room in sorted(rooms.items()):
            smaller = _Check(replace(self._requests, room=room), self._settings, self._journal)
            found[index] = await smaller.run(parts[index])
        flags = [flag for index in sorted(found) for flag in found[index].flags]
        return Findings(flags, sum(each.dropped for each in found.values()))

    async def _check(self, part: Part) -> Findings:
        listed = (await self._ask(await asyncio.to_thread(self._requests.listing, part)))["flags"]
        proved = await asyncio.to_thread(lambda: [self._proved(entry, part) for entry in listed])
        findings = Findings(dropped=proved.count(None))
        flags = list(dict.fromkeys(filter(None, proved)))
        for batch, question in await asyncio.to_thread(self._requests.reviews, part, flags):
            decisions = await self._ask(question)
            findings.flags += (flag.model_copy(update=decisions[str(number)]) for number, flag in enumerate(batch, 1))
        return findings

    def _proved(self, entry: dict[str, str], part: Part) -> Flag | None:
        """The flag, if its words are the author's and, for a contradiction, the source has the other words."""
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
        if saved := self._journal.get(key):
            return saved.value
        try:
            answer = await self._session.ask(name, question)
        except JudgeError as error:
            if _is_overflow(error.__cause__) and self._requests.room > LEAST_ROOM:
                sent = len(question.prefix.work) + len(question.tail)
                raise _OverflowError(max(LEAST_ROOM, min(self._requests.room, sent) // 2)) from error
            raise
        if answer.unjudgeable:
            raise JudgeError(answer.unjudgeable)
        self._journal.save(key, answer)
        return answer.value


def _is_overflow(cause: BaseException | None) -> bool:
    return isinstance(cause, TruncationError) or (isinstance(cause, RejectionError) and cause.cause == "context_length")

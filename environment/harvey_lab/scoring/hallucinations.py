"""Runs the hallucination check: asks for flags, drops those not proved by quotation, and has the rest decided.

Each question is cut to fit the checker's window.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from harvey_lab.models.prices import context_window
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.judge import JudgeSession, Prefix, Question, check_judges, question_key
from harvey_lab.settings import JudgeSettings, Settings
from harvey_lab.tasks.model import DeliverableTask, StoredTask
from lab_rubric.criteria import Deliverable, Rubric
from lab_rubric.errors import JudgeError, TooLongError
from lab_rubric.hallucinations.sources import (
    GAP,
    Query,
    SourceDocuments,
    Specific,
    passage_around,
    queries_for,
    unsourced,
    values_in,
)
from lab_rubric.hallucinations.statements import Part, in_parts, statements
from lab_rubric.prompting import render
from lab_rubric.replies import read_decisions, read_flags
from lab_rubric.results import CriterionResult, Flag, Severity

UNKNOWN_WINDOW = 128_000
CHARS_A_TOKEN = 3.5
PROMPT_CHARS = 4_500
LEAST_ROOM = 2_000
PART_CHARS = 120_000
"""Holds most memos whole, and bounds a reply however long the work is."""
WORK_ROOM = 40_000
"""What the sources must leave for the work and its flags; in a small window, 30% of it."""
EXCERPT_CHARS = 300_000
EXCERPT_TO_WORK = 10
"""A search gives each sentence of the work this many times its own length of the sources: about two passages."""
_FIELD_CHARS = 600


def room_for(settings: JudgeSettings, assignment: str = "") -> int:
    """Count the characters of the checker's window that neither its instructions nor its reply need."""
    (checker,) = settings.for_checker().panel
    window = settings.checker_window or context_window(checker.model, checker.base_url) or UNKNOWN_WINDOW
    tokens = window - min(2 * checker.max_tokens, window // 4)
    return max(LEAST_ROOM, int(tokens * CHARS_A_TOKEN) - PROMPT_CHARS - len(assignment))


@dataclass(frozen=True)
class WindowShares:
    """Divides the room, in characters. The work has no say in it, so that a task's rollouts share a prefix."""

    all_sources: int
    room: int

    @property
    def is_whole(self) -> bool:
        """Whether the sources are sent whole."""
        return self.all_sources <= self._for_sources

    @property
    def _for_sources(self) -> int:
        return self.room - min(WORK_ROOM, self.room * 3 // 10)

    @property
    def source_chars(self) -> int:
        return self.all_sources if self.is_whole else min(EXCERPT_CHARS, self._for_sources)

    @property
    def part_chars(self) -> int:
        most = PART_CHARS if self.is_whole else max(LEAST_ROOM, self.source_chars // EXCERPT_TO_WORK)
        return min(most, (self.room - self.source_chars) * 6 // 10)

    @property
    def note_chars(self) -> int:
        """For what the rules found, or for the flags."""
        return min(PART_CHARS, self.room - self.source_chars - self.part_chars)


@dataclass(frozen=True)
class CheckerQuestions:
    rubric: Rubric
    sources: SourceDocuments
    room: int
    """Characters for the sources, the work and what is said about it."""

    @property
    def shares(self) -> WindowShares:
        return WindowShares(self.sources.chars, self.room)

    @property
    def assignment(self) -> str:
        return f"{self.rubric.title}\n\n{self.rubric.instructions}"

    def listing(self, part: Part) -> tuple[Question, float]:
        """Ask for flags. Also give the share of the sources' text that the question shows."""
        known = (self.sources.values(), values_in(self.assignment))
        found = unsourced(part.asserted, known, chain([self.assignment], self.sources.texts.values()))
        found = [Specific(each.kind, each.text[:200]) for each in found]
        shown = next(self._batches([len(each.text) + 16 for each in found]), slice(0))
        tail = render("checker/list", files=part.files, redlines=part.redlines, specifics=found[shown])
        work = "\n".join(part.files.values())
        documents = self._documents(queries_for(work))
        seen = sum(len(text.replace(GAP, "")) for text in documents.values())
        share = 1.0 if self.shares.is_whole else seen / self.sources.text_chars
        return Question(self._prefix(documents), tail, partial(read_flags, work=work)), share

    def reviews(self, part: Part, flags: Sequence[Flag]) -> list[tuple[Sequence[Flag], Question]]:
        """Ask for decisions: in one question, unless the flags themselves are too long for the room."""
        described = [_described(flag) for flag in flags]
        questions = []
        for batch in self._batches([len(text) + 100 for text in described]):
            tail = render("checker/review", files=part.files, redlines=part.redlines, flags=described[batch])
            # Searching for the flags alone digs deeper for support than the first call's search could.
            queries = [Query(words, flag.source) for flag in flags[batch] for words in (flag.source_quote, flag.quote)]
            read = partial(read_decisions, count=len(flags[batch]), work="".join(part.files.values()))
            questions.append((flags[batch], Question(self._prefix(self._documents(queries)), tail, read)))
        return questions

    def _batches(self, sizes: Sequence[int]) -> Iterator[slice]:
        start = used = 0
        for index, size in enumerate(sizes):
            if used and used + size > self.shares.note_chars:
                yield slice(start, index)
                start, used = index, 0
            used += size
        if sizes:
            yield slice(start, None)

    def _documents(self, queries: Sequence[Query]) -> Mapping[str, str]:
        return self.sources.texts if self.shares.is_whole else self.sources.excerpts(queries, self.shares.source_chars)

    def _prefix(self, documents: Mapping[str, str]) -> Prefix:
        sources, shares = self.sources, self.shares
        work = render(
            "checker/sources",
            rubric=self.rubric,
            documents=documents,
            is_whole=shares.is_whole,
            total=len(sources.texts),
            unreadable=sources.unreadable[:20],
        )
        return Prefix(render("checker/system"), work)


def _described(flag: Flag) -> str:
    return render("checker/flag", **{name: str(value)[:_FIELD_CHARS] for name, value in flag})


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

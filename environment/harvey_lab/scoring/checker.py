"""Builds the checker's two questions about a part of the work, so that each fits the checker's window."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from harvey_lab.models.prices import context_window
from harvey_lab.scoring.judge.session import Prefix, Question
from harvey_lab.settings import JudgeSettings
from lab_rubric.criteria import Rubric
from lab_rubric.hallucinations.replies import read_decisions, read_flags
from lab_rubric.hallucinations.sources import GAP, Query, SourceDocuments, queries_for
from lab_rubric.hallucinations.specifics import Specific, unsourced, values_in
from lab_rubric.hallucinations.statements import Part
from lab_rubric.prompting import render
from lab_rubric.results import Flag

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

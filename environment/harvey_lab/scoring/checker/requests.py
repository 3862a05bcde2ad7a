"""Builds the checker's two questions about a part of the work, so that each fits the room that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from harvey_lab.scoring.checker.window import WindowShares
from harvey_lab.scoring.judge.session import Prefix, Question
from lab_rubric.criteria import Rubric
from lab_rubric.hallucinations.replies import read_decisions, read_flags
from lab_rubric.hallucinations.search import cuts
from lab_rubric.hallucinations.sources import Sources
from lab_rubric.hallucinations.specifics import Specific, unsourced, values_in
from lab_rubric.hallucinations.statements import Part
from lab_rubric.prompting import render
from lab_rubric.results import Flag

_QUERY_CHARS = 500
_FIELD_CHARS = 600


@dataclass(frozen=True)
class Requests:
    rubric: Rubric
    sources: Sources
    room: int
    """Characters for the sources, the work and what is said about it."""

    @property
    def shares(self) -> WindowShares:
        return WindowShares(self.sources.chars, self.room)

    @property
    def assignment(self) -> str:
        return f"{self.rubric.title}\n\n{self.rubric.instructions}"

    def listing(self, part: Part) -> Question:
        known = (self.sources.values(), values_in(self.assignment))
        found = unsourced(part.asserted, known, chain([self.assignment], self.sources.texts.values()))
        found = [Specific(each.kind, each.text[:200]) for each in found]
        shown = next(self._batches([len(each.text) + 16 for each in found]), slice(0))
        tail = render("checker/list", files=part.files, redlines=part.redlines, specifics=found[shown])
        return Question(self._prefix(_queries(part)), tail, partial(read_flags, work="".join(part.files.values())))

    def reviews(self, part: Part, flags: Sequence[Flag]) -> list[tuple[Sequence[Flag], Question]]:
        """One question, unless the flags themselves are too long for the room."""
        described = [_described(flag) for flag in flags]
        questions = []
        for batch in self._batches([len(text) + 100 for text in described]):
            tail = render("checker/review", files=part.files, redlines=part.redlines, flags=described[batch])
            # Searching for the flags alone digs deeper for support than the first call's search could.
            queries = [query for flag in flags[batch] for query in (f"{flag.source} {flag.source_quote}", flag.quote)]
            read = partial(read_decisions, count=len(flags[batch]), work="".join(part.files.values()))
            questions.append((flags[batch], Question(self._prefix(queries), tail, read)))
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

    def _prefix(self, queries: Sequence[str]) -> Prefix:
        sources, shares = self.sources, self.shares
        documents = sources.texts if shares.is_whole else sources.excerpts(queries, shares.source_chars)
        work = render(
            "checker/sources",
            rubric=self.rubric,
            documents=documents,
            is_whole=shares.is_whole,
            total=len(sources.texts),
            unreadable=sources.unreadable[:20],
        )
        # The control is the same text, so that no failure is ever blamed on the work.
        return Prefix(render("checker/system"), work, work)


def _queries(part: Part) -> list[str]:
    """Each paragraph, with the most specific first, since room may run out before the last."""
    lines = (line for text in part.files.values() for line in text.splitlines())
    queries = dict.fromkeys(line[start:end] for line in lines for start, end in cuts(line, _QUERY_CHARS))
    return sorted(queries, key=lambda query: not any(map(str.isdigit, query)))


def _described(flag: Flag) -> str:
    return render("checker/flag", **{name: str(value)[:_FIELD_CHARS] for name, value in flag})

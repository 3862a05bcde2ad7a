"""Find quoted text in a draft, however it was retyped or copied, or say how to quote it better."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate

from parse_doc.superscripts import RAISED, lowered
from wordwork import InputError
from wordwork.blocks import Span, text_of
from wordwork.clauses import clause
from wordwork.diffing import DASHES, UNDRAWN, drawn, fold
from wordwork.draft import Draft
from wordwork.markdown import read_paragraphs, read_spans
from wordwork.ooxml import Element, W, ancestor
from wordwork.revising import as_accepted

_WORD_START, _WORD_END = rf"(?<![^\W{RAISED}])(?<!\d[.,])", rf"(?![^\W{RAISED}]|(?<=\d)[.,]\d)"
_ANY_STARS = "\ue000"
"""Stands for stars that may be emphasis, the document's own, or both."""
_ALIKE = {_ANY_STARS: r"\**", " ": r"\s+", "'": "['‘’]", '"': '["“”]', "-": f"[{DASHES}]+", "...": r"(?:\.\.\.|…)"}


@dataclass(frozen=True)
class Match:
    """From `start` in the first paragraph to `end` in the last. A negative offset lies in an automatic number."""

    paragraphs: list[Element]
    start: int
    end: int


def inline_spans(text: str) -> list[Span]:
    """A phrase in Markdown, as it may have been copied from the `read` tool or a wrapped text file."""
    text = re.sub(r"\n(?:> ?)*", "\n", as_accepted(text))
    return [span for span in read_spans(text) if not span.footnote]


def _readings(quoted: str) -> Iterator[str]:
    """Yield the texts that a quotation may stand for, the most literal first."""
    yield quoted
    yield drawn(inline_spans(quoted))
    yield " ".join(span_text for block in read_paragraphs(as_accepted(quoted)) if (span_text := block.text))
    # A quotation may start or end in the middle of bold text.
    yield drawn(inline_spans(re.sub(r"\*+|~~|</?u>|\]\{\.\w+\}", "", quoted)))
    yield drawn(inline_spans(re.sub(r"(?:\\?\*)+", _ANY_STARS, re.sub(r"~~|</?u>", "", quoted))))


class Finder:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.starts = [0, *accumulate(len(draft.shown(paragraph)) + 1 for paragraph in draft.paragraphs)]
        self.text = "\n".join(map(draft.shown, draft.paragraphs))

    def matches(self, quoted: str) -> list[Match]:
        # A superscript may have been retyped on the line, as m2.
        found = self._search(quoted, self.text) or self._search(quoted, lowered(self.text))
        return found or [
            match
            for match in self._search(quoted, self.text, re.IGNORECASE)
            if self.draft.has_capitals(match.paragraphs[0])
        ]

    def struck(self, quoted: str) -> dict[Element, list[Element]]:
        """The paragraphs in which an earlier deletion holds the quotation, each with the runs that hold it."""
        wanted = re.sub(r"\s", "", fold(text_of(inline_spans(re.sub(r"\{--|--\}(\[[^]]*\])?", "", quoted)))))
        found = {}
        for paragraph in self.draft.texts if wanted else ():
            runs = [run for run in paragraph.iterfind(f".//{W}del/{W}r") if run.getparent() not in self.draft.ours]
            texts = [re.sub(r"\s", "", fold(self.draft.text_of(run))) for run in runs]
            if (start := "".join(texts).find(wanted)) >= 0:
                ends = list(accumulate(map(len, texts)))
                found[paragraph] = runs[bisect_right(ends, start) : bisect_right(ends, start + len(wanted) - 1) + 1]
        return found

    def _search(self, quoted: str, text: str, flags: re.RegexFlag = re.NOFLAG) -> list[Match]:
        for reading in _readings(quoted):
            if not reading.replace(_ANY_STARS, "").strip():
                continue
            pieces = re.findall(r"\.\.\.|.", fold(reading).strip())
            core = "".join(_ALIKE.get(piece) or re.escape(piece) + f"[{UNDRAWN}]*" for piece in pieces)
            # "30 days" does not mean the end of "130 days", nor "5.1" the start of "5.1.2", if it can help it.
            whole = _WORD_START * pieces[0].isalnum() + core + _WORD_END * pieces[-1].isalnum()
            for pattern in (whole, core):
                pattern = r"[^\S\n]*" * reading[0].isspace() + pattern + r"[^\S\n]*" * reading[-1].isspace()
                found = [self._match(*hit.span()) for hit in re.finditer(pattern, text, flags)]
                single = [match for match in found if len(match.paragraphs) == 1]
                if found := single or [match for match in found if _adjacent(match.paragraphs)]:
                    return found
        return []

    def _match(self, start: int, end: int) -> Match:
        first, last = bisect_right(self.starts, start) - 1, bisect_right(self.starts, end - 1) - 1
        paragraphs = self.draft.paragraphs[first : last + 1]
        lead = [len(self.draft.shown(each)) - len(self.draft.texts[each]) for each in (paragraphs[0], paragraphs[-1])]
        return Match(paragraphs, start - self.starts[first] - lead[0], end - self.starts[last] - lead[1])

    def require(self, quoted: str) -> list[Match]:
        if found := self.matches(quoted):
            return found
        raise InputError(f"{_short(quoted)} is not in the document. {self._hint(quoted)}")

    def choose(self, quoted: str, found: list[Match], within: str | None, occurrence: int | None) -> list[Match]:
        """Narrow the matches to a paragraph, row or clause, and then to one of them."""
        if within is not None:
            narrowed = ([match for match in found if match.paragraphs[0] in scope] for scope in self._scopes(within))
            if not (found := next(filter(None, narrowed), [])):
                raise InputError(f'{_short(quoted)} is not in the paragraph, row or clause of "in": {_short(within)}.')
        if occurrence is not None and occurrence > len(found):
            raise InputError(f'"occurrence" is {occurrence}, but {_short(quoted)} occurs {len(found)} time(s).')
        return found if occurrence is None else [found[occurrence - 1]]

    def _scopes(self, within: str) -> Iterator[set[Element]]:
        """The paragraphs that `within` may mean, likeliest first."""
        matches = self.require(within)
        places = {paragraph for match in matches for paragraph in match.paragraphs}
        # "Section 3.5" means that section before it means a paragraph that refers to it.
        for openers in ({match.paragraphs[0] for match in matches if self._is_name(match)}, places):
            yield openers
            rows = [row for paragraph in openers if (row := ancestor(paragraph, "tr")) is not None]
            yield {paragraph for row in rows for paragraph in row.iter(W + "p")}
            yield {inner for opener in openers for part in clause(self.draft, opener) for inner in part.iter(W + "p")}

    def only(self, quoted: str, found: Sequence[Match], *, or_all: bool = False) -> Match:
        if len(found) == 1:
            return found[0]
        every = ' or "all": true' if or_all else ""
        places = "".join(f"\n    {number}. {self._excerpt(match)}" for number, match in enumerate(found[:8], 1))
        raise InputError(
            f'{_short(quoted)} occurs {len(found)} times. Quote more of it, or add "in": "words of that paragraph"'
            f' or "occurrence": N{every}.{places}'
        )

    def anchor(self, quoted: str, within: str | None = None, occurrence: int | None = None) -> Match:
        """The one place that names a paragraph: its whole text, its number, or words that only it has."""
        found = self.require(quoted)
        found = list({match.paragraphs[0]: match for match in reversed(found)}.values())[::-1]
        found = self.choose(quoted, found, within, occurrence)
        named = [match for match in found if self._is_name(match)]
        return named[0] if len(named) == 1 else self.only(quoted, found)

    def _is_name(self, match: Match) -> bool:
        text, shown = self.draft.texts[match.paragraphs[0]], self.draft.shown(match.paragraphs[0])
        lead = len(shown) - len(text)
        covered = shown[max(match.start + lead, 0) : match.end + lead].strip()
        label = self.draft.label(match.paragraphs[0])
        return covered in (text.strip(), shown.strip()) or (
            match.start <= 0 and covered.rstrip(".") == label.rstrip(".")
        )

    def _excerpt(self, match: Match) -> str:
        text = self.draft.texts[match.paragraphs[0]]
        start = max(match.start - 50, 0)
        lead = f"{self.draft.shown(match.paragraphs[0])[:30]}… " if start > 30 else ""
        shown = text[start : max(match.start, 0) + 90] if lead else self.draft.shown(match.paragraphs[0])[:170]
        return " ".join(f"{lead}{shown}".split())

    def _hint(self, quoted: str) -> str:
        if self.struck(quoted):
            return (
                'It is already struck out, so it can only take a "comment". To restore it, quote the text that stands'
                " in its place or beside it, and write it again."
            )
        wanted = fold(text_of(inline_spans(quoted))).strip().casefold()
        words = set(re.findall(r"\w+", wanted))
        texts = [fold(self.draft.shown(paragraph)) for paragraph in self.draft.paragraphs]
        likely = sorted(texts, key=lambda text: -len(words & set(re.findall(r"\w+", text.casefold()))))[:8]
        blocks = [
            (SequenceMatcher(None, wanted, text.lower(), autojunk=False).find_longest_match(), text) for text in likely
        ]
        advice = "Quote the source as it reads with earlier tracked changes accepted, and before any of your edits."
        if " | " in quoted:
            advice = "Quote from one table cell only."
        block, text = max(blocks, key=lambda pair: pair[0].size, default=(None, ""))
        if block is None or block.size < 5:
            return advice
        start = block.b - block.a
        return f"{advice} The closest text is:\n    {text[max(start - 20, 0) : max(start, 0) + len(wanted) + 30]}"


def _adjacent(paragraphs: list[Element]) -> bool:
    """Whether the paragraphs follow one another in one body or cell."""
    return len({paragraph.getparent() for paragraph in paragraphs}) == 1


def _short(text: str) -> str:
    text = " ".join(text.split())
    return f'"{text}"' if len(text) <= 70 else f'"{text[:67]}…"'

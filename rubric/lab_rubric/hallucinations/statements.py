"""What the author of a deliverable asserts: all of a memo, but of a redline only what the author added."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Literal

from lab_rubric import markup
from lab_rubric.criteria import Deliverable
from lab_rubric.markup import comparable, held, letters
from lab_rubric.quotes import SHORTEST

# parse-doc lets no control character through, so an author cannot type these.
_OPEN, _CLOSE = "\x01", "\x02"
_NUMBERING = re.compile(r"^[\s#>|-]*(?:(?:section|article|clause) +)?(?:\(?\w{1,4}[.)]|[\d.]+|[ivxl]+)(?:\s|$)", re.I)
_SHOWN = {"written": "{}", "inherited": "{}", "inserted": "{{++{}++}}", "comment": " {{>>{}<<}}"}
_SHOWN_MARK = re.compile(r"\{\+\+|\+\+\}|\{>>|<<\}")
"""A quotation may begin or end within a change or a comment, and so hold only one of its two marks."""


@dataclass(frozen=True)
class Span:
    file: str
    text: str
    role: Literal["written", "inserted", "comment", "inherited"]
    """`inherited` text came with the document that was marked up. It is only there to make sense of the rest."""


def statements(files: Iterable[Deliverable], sources: Mapping[str, str]) -> list[Span]:
    spans: list[Span] = []
    for file in files:
        text = file.view(show_changes=True)
        if markup.is_redline(text):
            spans += _redline(file.name, text, sources)
        else:
            spans += (Span(file.name, line, "written") for line in markup.position(text).splitlines(keepends=True))
    return spans


def _redline(name: str, text: str, sources: Mapping[str, str]) -> Iterator[Span]:
    """Sort a redline's text by author. It is inherited only if a source has it, or one change would exempt a memo."""
    lines = markup.paragraphs(text)
    before = [letters(_NUMBERING.sub("", markup.original(line))) for line in lines]
    inherited = held(before, sources.values()) | {b""}
    if 2 * sum(len(old) for old in before if old in inherited) < sum(map(len, before)):
        inherited = {b""}  # The author's own document, which asserts what it takes from a source.
    inserted_by, comments = _earlier_marks(sources.values())

    def mark_own(words: str, author: str) -> str:
        is_theirs = letters(markup.original(words)) in inserted_by.get(author, b"")
        return words if is_theirs else f"{_OPEN}{words}{_CLOSE}"

    for line, old in zip(lines, before, strict=True):
        spans = []
        for piece in re.split(f"(?={_OPEN})|{_CLOSE}", markup.position(markup.replace_insertions(line, mark_own))):
            if piece.startswith(_OPEN):
                spans.append(Span(name, piece[1:], "inserted"))
            else:
                spans.append(Span(name, piece, "inherited" if old in inherited else "written"))
        spans += (Span(name, each, "comment") for each in markup.comments(line) if letters(each) not in comments)
        if any(span.role != "inherited" and span.text.strip() for span in spans):
            yield from (span for span in spans if span.text)
            yield Span(name, "\n\n", "inherited")


def _earlier_marks(sources: Iterable[str]) -> tuple[dict[str, bytes], set[bytes]]:
    """Collect the insertions, by author, and the comments that the sources came with, such as the other side's."""
    inserted_by: dict[str, bytes] = defaultdict(bytes)
    comments: set[bytes] = set()
    for source in filter(markup.is_redline, sources):
        for words, author in markup.insertions(source):
            inserted_by[author] += letters(markup.original(words))
        comments.update(map(letters, markup.comments(source)))
    return inserted_by, comments


@dataclass(frozen=True)
class Part:
    """As much of the deliverables as one call reads."""

    spans: tuple[Span, ...]

    @cached_property
    def files(self) -> dict[str, str]:
        """Each file's text, as the checker is shown it."""
        return {name: "".join(_SHOWN[span.role].format(span.text) for span in spans) for name, spans in self._by_file()}

    @cached_property
    def asserted(self) -> str:
        """The author's own words, a paragraph or a change to a line."""
        return "".join(
            span.text if span.role == "written" else "\n\n" if span.role == "inherited" else f" {span.text} "
            for span in self.spans
        )

    @property
    def redlines(self) -> list[str]:
        return list(dict.fromkeys(span.file for span in self.spans if span.role == "inherited"))

    def find(self, quote: str) -> str | None:
        """Name the file that has these words, in any letter case, if some of them are its author's."""
        for form in (markup.position(quote), quote, _SHOWN_MARK.sub("", quote), *markup.comments(quote)):
            if len(wanted := comparable(form).rstrip(".,")) >= SHORTEST:
                for name, (text, is_own) in self._comparable.items():
                    if any(1 in is_own[hit.start() : hit.end()] for hit in re.finditer(re.escape(wanted), text)):
                        return name
        return None

    @cached_property
    def _comparable(self) -> dict[str, tuple[str, bytes]]:
        """Each file's text, and for each character whether it is the author's."""
        found = {}
        for name, spans in self._by_file():
            pieces, is_own, after_space = [], bytearray(), True
            for span in spans:
                words = f" {span.text} " if span.role == "comment" else span.text
                # The guards keep the spaces at either end.
                piece = comparable(f"{_OPEN}{words}{_CLOSE}")[1:-1]
                if piece := piece.lstrip() if after_space else piece:
                    pieces.append(piece)
                    is_own += bytes([span.role != "inherited"]) * len(piece)
                    after_space = piece.endswith(" ")
            found[name] = "".join(pieces), bytes(is_own)
        return found

    def _by_file(self) -> Iterator[tuple[str, Iterator[Span]]]:
        return groupby(self.spans, key=lambda span: span.file)


def in_parts(spans: Sequence[Span], most_chars: int) -> list[Part]:
    """Cut between paragraphs where that is enough, else between sentences, else between words."""
    parts: list[list[Span]] = [[]]
    size = 0
    for span in spans:
        for text in [span.text] if len(span.text) <= most_chars else _sentences(span.text, most_chars):
            chars = len(text) + len(_SHOWN[span.role].format(""))
            if size + chars > most_chars:
                parts.append([])
                size = 0
            parts[-1].append(replace(span, text=text))
            size += chars
    return [part for part in map(Part, map(tuple, parts)) if part.asserted.strip()]


def _sentences(text: str, most_chars: int) -> Iterator[str]:
    for sentence in re.split(r"(?<=[.!?] )", text):
        yield from textwrap.wrap(sentence, most_chars, drop_whitespace=False, replace_whitespace=False)

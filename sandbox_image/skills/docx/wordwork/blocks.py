"""Text as the scripts hold it between Markdown and Word: spans, paragraphs and tables."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

_ORDINAL = r"(?:\d{1,3}|[a-z]{1,2}|[ivxlc]{1,6}|[A-Z]|[IVXLC]{1,6})"
LABEL = re.compile(
    rf"""\s*(?:
        (?i:section|article|clause|schedule|part)\s+(?:\d+[A-Z]?|[IVXLC]+|[A-Z])(?:\.\d+)*[A-Z]?[.:]?
        | \d{{1,3}}[A-Z]?(?:\.\d+)+[A-Z]?\.? | \({_ORDINAL}\) | {_ORDINAL}[.)] | [•◦▪]
    )(?:\s+|$)""",
    re.VERBOSE,
)
"""A clause number or bullet at the start of a paragraph, with the space after it."""
_APOSTROPHE = re.compile(r"(?<=\w)'(?=[^\W\d])|'\d\d(?:s\b| Act\b|(?=[.,;)]\s)|\.?$)")
"""One inside a word, or at the start of a year, as in the '33 Act."""


@dataclass(frozen=True)
class Span:
    text: str
    bold: bool = False
    italic: bool = False
    underline: bool = False
    strike: bool = False
    superscript: bool = False
    subscript: bool = False
    code: bool = False
    link: str = ""
    footnote: str = ""
    """The name in a reference such as [^1]."""


@dataclass(frozen=True)
class Item:
    """A paragraph's place in a Markdown list."""

    list_id: int
    label: str
    start: int | None
    """Where a numbered list starts; None for bullets."""


@dataclass
class Para:
    spans: list[Span]
    heading: int = 0
    indent: int = 0
    item: Item | None = None
    centred: bool = False
    tight: bool = False
    """The next paragraph follows with no gap, as in an address."""
    quoted: bool = False

    @property
    def text(self) -> str:
        return text_of(self.spans)

    def with_typed_label(self) -> "Para":
        """The paragraph with its list number or bullet as part of its text."""
        if self.item is None:
            return self
        return replace(self, spans=[Span(f"{self.item.label} "), *self.spans], item=None)


@dataclass
class Table:
    rows: list[list[list[Para]]]
    header: bool = True
    aligns: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Break:
    page: bool
    """A new page, or else a horizontal rule."""


Block = Para | Table | Break


def text_of(spans: Iterable[Span]) -> str:
    return "".join(span.text for span in spans)


def cut(spans: Iterable[Span], start: int, end: int | None = None) -> list[Span]:
    """The spans that cover text[start:end]."""
    kept, offset = [], 0
    for span in spans:
        text = span.text[max(start - offset, 0) : None if end is None else max(end - offset, 0)]
        if text:
            kept.append(replace(span, text=text))
        offset += len(span.text)
    return kept


def paragraphs_of(blocks: Iterable[Block]) -> Iterator[Para]:
    """Yield every paragraph, those in tables included."""
    for block in blocks:
        if isinstance(block, Table):
            yield from (paragraph for row in block.rows for cell in row for paragraph in cell)
        elif isinstance(block, Para):
            yield block


def typeset(spans: Sequence[Span], lead: str = "", *, curly: bool = True) -> list[Span]:
    """Curl the quotation marks, and tie each section sign to its number, in spans that follow `lead`."""
    text = re.sub(r"(?<=[§¶]) (?=\S)", "\xa0", lead + text_of(spans))
    text = (_curled(text) if curly else text)[len(lead) :]
    done = []
    for span in spans:
        done.append(span if span.code else replace(span, text=text[: len(span.text)]))
        text = text[len(span.text) :]
    return done


def _curled(text: str) -> str:
    signs, is_open = list(text), {"'": False, '"': False}
    for found in re.finditer("['\"“”]", text):
        at, mark = found.start(), found[0]
        before, after = signs[at - 1] if at else " ", text[at + 1 : at + 2].strip()
        if mark in "“”":
            is_open['"'] = mark == "“"
        elif _APOSTROPHE.match(text, at):
            signs[at] = "’"
        elif after and (before.isspace() or before in "([{“‘" or (before in "—–-/:=" and not is_open[mark])):
            signs[at], is_open[mark] = "‘" if mark == "'" else "“", True
        elif is_open[mark] or not before.isdigit():  # feet and inches stay straight
            signs[at], is_open[mark] = "’" if mark == "'" else "”", False
    return "".join(signs)


def label_of(text: str) -> str:
    match = LABEL.match(text)
    return match.group() if match else ""


def label_shape(label: str) -> str:
    """What the numbers of one level have in common: 4.2 and 11.3A both give 9.9."""
    shape = re.sub(r"\d+[A-Z]?", "9", label.strip().rstrip(".:"))
    shape = re.sub(r"\b(?:[ivx]{2,}|i)\b", "i", shape)
    shape = re.sub(r"\b(?!i\b)[a-z]{1,2}\b", "a", shape)
    return re.sub(r"\b(?:[IVXLC]+|[A-Z])\b", "A", shape).casefold() if " " in shape else re.sub(r"[A-Z]+", "A", shape)

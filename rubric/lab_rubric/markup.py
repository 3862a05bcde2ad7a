"""Reduces the Markdown that `parse-doc` writes to the words that a lawyer would read, and compares such texts."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex


def _span(opening: str, closing: str, authored: bool = False) -> re.Pattern[str]:
    # Stopping at the next opening keeps this linear on text that opens a mark and never closes it.
    start, end = re.escape(opening), re.escape(closing)
    return re.compile(rf"{start}((?:(?!{start}).)*?){end}" + (r"(?:\[([^\[\]\n]*)\])?" if authored else ""), re.S)


_INSERTED = _span("{++", "++}", authored=True)
_DELETED = _span("{--", "--}", authored=True)
_ANCHOR = _span("{==", "==}")
_COMMENT = _span("{>>", "<<}")
_STRUCK = re.compile(r"~~(?<!\\~~)(?![\s~])([^\n]+?)~~")
_LINE_BREAK = re.compile(r"<br ?/?>")
_TAG = re.compile(r"</?(?:u|sup|sub)>")
# A footnote's mark, and the numbers of a PDF's lines and pages, which a quotation runs over.
_NUMBERING = re.compile(r"\[\^\w+\](?!:)|^\[line \d+\]|^## Page \d+$", re.M)
_UNDERSCORES = re.compile(r"_(?<![\w\\]_)_?(?=[^\W_])([^_\n]+)__?(?!\w)")
_ESCAPE = re.compile(r"\\(?=[^\w\s]|_|hidden\b)")


def has_changes(text: str) -> bool:
    return "{--" in text or "{++" in text or "~~" in text


def is_redline(text: str) -> bool:
    """Say whether a text has a real tracked change or a comment."""
    return "{--" in text or "{++" in text or "{>>" in text


def position(text: str) -> str:
    """Give what the document says once its changes are accepted: no deleted or struck text, and no comments."""
    return _unformatted(_STRUCK.sub("", _INSERTED.sub(r"\1", _DELETED.sub("", _COMMENT.sub("", text)))))


def original(text: str) -> str:
    """Give what the document said before its changes."""
    return _unformatted(_STRUCK.sub(r"\1", _DELETED.sub(r"\1", _INSERTED.sub("", _COMMENT.sub("", text)))))


def comments(text: str) -> list[str]:
    return [_unformatted(comment) for comment in _COMMENT.findall(text)]


def readings(text: str) -> list[str]:
    """List the ways in which a document can be quoted: its position, each comment, and its text before changes."""
    return [position(text), *comments(text), *([original(text)] if has_changes(text) else [])]


def insertions(text: str) -> list[tuple[str, str]]:
    """List each tracked insertion, with its markup, and its author."""
    return _INSERTED.findall(text)


def additions(text: str) -> list[str]:
    """List the words of the insertions and the comments."""
    return [*(position(words) for words, _ in insertions(text)), *comments(text)]


def replace_insertions(text: str, replacement: Callable[[str, str], str]) -> str:
    """Put in each insertion's place what `replacement` makes of its words and its author."""
    return _INSERTED.sub(lambda match: replacement(match[1], match[2] or ""), text)


def paragraphs(text: str) -> list[str]:
    """Split a text into lines, with no mark left open across two."""
    for mark in (_COMMENT, _INSERTED, _DELETED):
        text = mark.sub(lambda match: match[0].replace("\n", " "), text)
    return _ANCHOR.sub(r"\1", text).split("\n")


def _unformatted(text: str) -> str:
    text = _NUMBERING.sub("", _TAG.sub("", _LINE_BREAK.sub("\n", _ANCHOR.sub(r"\1", text))))
    # A typed asterisk cannot be told from emphasis, so all go, from both sides of any comparison.
    return _ESCAPE.sub("", _UNDERSCORES.sub(r"\1", text)).replace("*", "")


_TYPOGRAPHY = str.maketrans("‘’‚“”„‐‑‒–—−", "'''\"\"\"------")
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_WIDE_PUNCTUATION = re.compile("[\xa0\xa7\xb6\u2000-\u206f]")
_ASCII_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum())


def comparable(text: str, case_sensitive: bool = False) -> str:
    """Give a text plain quotation marks and dashes and single spaces, and take out what is invisible."""
    text = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).translate(_TYPOGRAPHY).split())
    return text if case_sensitive else text.casefold()


def letters(text: str) -> bytes:
    """Keep only the letters and digits, in lower case: what survives a copy from one format to another."""
    text = text if text.isascii() else _WIDE_PUNCTUATION.sub("", text)
    return text.encode(errors="ignore").lower().translate(None, _ASCII_PUNCTUATION)


def held_by_each(pieces: Sequence[bytes], sources: Iterable[str]) -> Iterator[set[bytes]]:
    """Find, for each source, the `pieces` that its `letters` hold, in one pass over it however many they are."""
    from ahocorasick_rs import BytesAhoCorasick

    distinct = [piece for piece in dict.fromkeys(pieces) if piece]
    if not distinct:
        return
    finder = BytesAhoCorasick(distinct)
    for source in sources:
        views = (letters(view) for view in readings(source))
        yield {distinct[hit[0]] for view in views for hit in finder.find_matches_as_indexes(view, overlapping=True)}


def held(pieces: Sequence[bytes], sources: Iterable[str]) -> set[bytes]:
    """Find the pieces that any source holds."""
    found: set[bytes] = set()
    for in_one in held_by_each(pieces, sources):
        found |= in_one
    return found

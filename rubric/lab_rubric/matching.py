"""Compares texts while leaving out the differences that a reader would not notice."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import regex

from lab_rubric import markup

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
        views = (letters(view) for view in markup.readings(source))
        yield {distinct[hit[0]] for view in views for hit in finder.find_matches_as_indexes(view, overlapping=True)}


def held(pieces: Sequence[bytes], sources: Iterable[str]) -> set[bytes]:
    """Find the pieces that any source holds."""
    found: set[bytes] = set()
    for in_one in held_by_each(pieces, sources):
        found |= in_one
    return found

"""Checks quotations against their sources, with no model."""

import re
from collections.abc import Iterable, Iterator
from string import ascii_letters, digits

from lab_rubric import markup
from lab_rubric.frozen import Frozen

SHORTEST = 10
LONGEST = 600

_QUOTATION = re.compile(
    # Curly quotation marks, which may hold another pair.
    r"“((?:[^“”]|“[^“”]*+”)++)”"
    # Straight ones. An opening mark follows no letter or digit, which rules out inches.
    r'|(?<![\w"])"(?![\s,;:)])([^"]++)"'
    r"|„([^„“”]++)[“”]"
    r"|«([^«»]++)»"
    # Single marks, as in British drafting, where an apostrophe within a word closes nothing.
    r"|(?<!\w)‘((?:[^‘’]|’(?=\w))++)’"
)
_BLOCK_QUOTATION = re.compile(r"(?:^ {0,3}>.*\n?)+", re.M)
# parse-doc sets headers, footers and text boxes off like block quotations, under a label on a line of its own.
_PAGE_FURNITURE = re.compile(r"> \[[A-Z][\w ,-]*\]\n")
_DEFINED_TERM = re.compile(r"[A-Z][\w-]*(?: (?:[A-Z][\w-]*|of|in|and)){0,4}[,.]?")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\n(?=\|)")
_NOT_ALPHANUMERIC = bytes(byte for byte in range(128) if chr(byte) not in ascii_letters + digits)


class QuoteAudit(Frozen):
    found: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()


def _collapse(text: str) -> str:
    return " ".join(text.split())


def verify_quote(quote: str, source: str) -> bool:
    """Whether `quote` is in `source` exactly, apart from runs of white space, and is 10 to 600 characters long."""
    quote = _collapse(quote)
    return SHORTEST <= len(quote) <= LONGEST and quote in _collapse(source)


def find_quotes(text: str, *, whole_blocks: bool = False) -> list[str]:
    """The distinct quotations of 10 characters or more: text within quotation marks, then Markdown block quotes.

    Of a block with quotation marks, only what they enclose is quoted. With `whole_blocks`, marks that only set off
    defined terms are part of the quotation.
    """
    quotes = list(_marked(_BLOCK_QUOTATION.sub("\n\n", text)))
    for block in _BLOCK_QUOTATION.findall(text):
        is_quotation = not _PAGE_FURNITURE.match(block)
        for paragraph in _PARAGRAPH_BREAK.split(re.sub(r"(?m)^ {0,3}>+", "", block)):
            marked = list(_marked(paragraph))
            is_whole = all(map(_DEFINED_TERM.fullmatch, marked)) if whole_blocks else not marked
            quotes += [paragraph] if is_whole and is_quotation else marked
    return list(dict.fromkeys(quote for quote in map(_collapse, quotes) if len(quote) >= SHORTEST))


def _marked(text: str) -> Iterator[str]:
    # By paragraph, so that one stray mark does not turn every later quotation inside out.
    for paragraph in _PARAGRAPH_BREAK.split(text):
        for match in _QUOTATION.finditer(paragraph):
            yield match[match.lastindex or 0]


def audit_quotes(
    texts: Iterable[str], sources: Iterable[str], *, closing_punctuation: bool = True, whole_blocks: bool = False
) -> QuoteAudit:
    """Sort the quotations in `texts` by whether a source holds them. Both may carry `parse-doc`'s markup.

    A quotation may be of a source's text before or after its tracked changes, or of a comment. With
    `closing_punctuation`, a last comma or full stop may be the writer's own, as American style has it.
    Sources are read once, one at a time, and only until every quotation is found.
    """
    found = (find_quotes(markup.position(text), whole_blocks=whole_blocks) for text in texts)
    quotes = list(dict.fromkeys(quote for each in found for quote in each))
    wanted = {
        quote: _without_closing_punctuation(quote) if closing_punctuation else quote
        for quote in quotes
        if len(quote) <= LONGEST
    }
    present = _search(set(wanted.values()), sources)
    return QuoteAudit(
        found=tuple(quote for quote in quotes if wanted.get(quote) in present),
        unverified=tuple(quote for quote in quotes if wanted.get(quote) not in present),
    )


def _without_closing_punctuation(quote: str) -> str:
    # After a digit it stays: "$500." must not be found in "$500,000".
    is_added = quote[-1] in ",." and not quote[-2].isdigit() and quote[-2] != "."
    return quote[:-1] if is_added else quote


def _skeleton(text: str) -> bytes:
    """Only the ASCII letters and digits: far quicker to make than collapsed white space, and a safe first filter."""
    return text.encode("ascii", "ignore").translate(None, _NOT_ALPHANUMERIC)


def _search(wanted: set[str], sources: Iterable[str]) -> set[str]:
    """Those of `wanted` that some source holds, in one pass however many they are."""
    from ahocorasick_rs import BytesAhoCorasick

    if not wanted:
        return set()
    missing = set(wanted)
    filtered = [quote for quote in wanted if len(_skeleton(quote)) >= 4]
    unfiltered = wanted.difference(filtered)
    finder = BytesAhoCorasick([_skeleton(quote) for quote in filtered])
    for source in sources:
        for view in markup.readings(source):
            hits = finder.find_matches_as_indexes(_skeleton(view), overlapping=True)
            if candidates := missing & (unfiltered | {filtered[index] for index, _, _ in hits}):
                collapsed = _collapse(view)
                missing -= {quote for quote in candidates if quote in collapsed}
        if not missing:
            break
    return wanted - missing

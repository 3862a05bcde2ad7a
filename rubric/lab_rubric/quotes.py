"""Finds the quotations in a text and checks them against their sources, with no model."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from lab_rubric import Frozen, markup
from lab_rubric.markup import comparable, letters

SHORTEST = 10
LONGEST = 600
"""Bounds a quotation in an answer task. One in a deliverable may be of any length."""
_FILTER_LETTERS = 200
"""A search for the start of a quotation finds its sources as well, and is quicker to build."""

_MARKED = re.compile(
    # Curly quotation marks, which may hold another pair.
    r"“((?:[^“”]|“[^“”]*+”)++)”"
    # Straight ones. An opening mark follows no letter or digit, which rules out inches.
    r'|(?<![\w"])"(?![\s,;:)])([^"]++)"'
    r"|„([^„“”]++)[“”]"
    r"|«([^«»]++)»"
    # Single marks, as in British drafting, where an apostrophe within a word closes nothing.
    r"|(?<!\w)‘((?:[^‘’]|’(?=\w))++)’"
    # A quotation of several paragraphs opens each, and closes only the last.
    r'|\A\s*+[“"]([^“”"]++)\Z'
)
_BLOCK = re.compile(r"(?:^ {0,3}>.*\n?)+", re.M)
# parse-doc sets headers, footers and text boxes off like block quotations, under a label on a line of its own.
_PAGE_FURNITURE = re.compile(r"> \[[A-Z][\w ,-]*\]\n")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\n(?=\|)")
_LINE_MARKS = re.compile(r"^[ \t]*+(?:>[ \t]*+|#++ |- )++", re.M)

# As parse-doc lists a formula or puts it beside a cell; and as a writer types one.
_FORMULA = re.compile(
    r'^\[Formula\].*|\[(?:[a-z ,]++: )?=(?:"[^"\n]*+"|\[[^\[\]\n]*+\]|[^\[\]\n]){0,500}+\]'
    r'|=[A-Z][A-Z\d.]*+\((?:["“][^"“”\n]*+["”]|[^"“”\s]|(?<=[,;&=<>+-]) | (?=[&=<>+-]))*+',
    re.M,
)

_NAME = re.compile(r"[A-Z\d][\w.'’&/-]*+(?: (?:[A-Z\d][\w.'’&/-]*+|of|in|and|for|to|the|on|&)){0,5}")
_OPENS_PARENTHESIS = re.compile(r"\([^()]*\Z")
_ARTICLE = re.compile(r"(?:\(|, )(?:\w+,? ){0,2}(?:the|an?|this|collectively|together|each),? \Z", re.I)
_NAMING = re.compile(
    r"\b(?:herein(?:after)?|hereafter|(?:refer(?:red|s)? to|defined?)(?: [\w,]+){0,6} as|call(?:ed)?(?: \w+){0,2})"
    r",? (?:the |an? )?\Z",
    re.I,
)
_DEFINING = re.compile(r"[\s|:]*+(?:shall )?(?:means?|refers? to|is defined)\b")

_CITING_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a added agreement and art article as at by citation citations cl clause contract dated email emphasis ex "
        "exhibit from id in internal lease letter of omitted original p page para paragraph per pp provides reads s "
        "says schedule sec section see states supra that the to under v",
    )
)
_LOWER_CASE_WORD = re.compile(r"(?<![\w(.'’-])[^\W\dA-Z_][\w-]*+(?!\.\w{2,4}\b)|(?<=\()[a-z]{3,}+(?![\w)-]|\.\w)")
_LAST_CITATION = re.compile(r"(?:\((?:[^()]|\([^()]*+\))++\)|\[[^\[\]]++\]|(?:^|\s)(?:[—–]|--)[^—–]++)[.\s]*+\Z")
_LEAD_IN = re.compile(r'[^“”"‘:]{1,80}:\s*+(?=[“"‘])')
_ELLIPSIS_AT_AN_END = re.compile(r"\A(?:\[?(?:\. ?){2}\.\]? ?)|(?: ?\[?(?:\. ?){2,3}\.\]?)\Z")
_GOES_ON_BEFORE, _GOES_ON_AFTER = re.compile(r"\d[.,]?\Z"), re.compile(r"[.,]?\d")


class QuoteAudit(Frozen):
    found: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def verify_quote(quote: str, source: str) -> bool:
    """Say whether `quote` is in `source` exactly, apart from runs of white space, and is 10 to 600 characters long."""
    quote = single_spaced(quote)
    return SHORTEST <= len(quote) <= LONGEST and quote in single_spaced(source)


def find_quotes(text: str) -> list[str]:
    """List the distinct quotations of 10 characters or more: those in quotation marks, then those set off as blocks.

    A string in a formula is no quotation, and nor is a term that the text itself defines.
    """
    text = _FORMULA.sub("", text)
    prose = _PARAGRAPH_BREAK.split(_BLOCK.sub("\n\n", text))
    blocks: list[str] = []
    for block in _BLOCK.findall(text):
        paragraphs = _PARAGRAPH_BREAK.split(_LINE_MARKS.sub("", block))
        (prose if _PAGE_FURNITURE.match(block) else blocks).extend(paragraphs)
    # By paragraph, so that one stray mark does not turn every later quotation inside out.
    marked = [match for paragraph in prose for match in _MARKED.finditer(paragraph)]
    defined = {_term(match) for match in marked if _defines_a_term(match)}
    quotes = [_enclosed(match) for match in marked if _term(match) not in defined]
    quotes += (quote for paragraph in blocks for quote in _quoted_in_block(single_spaced(paragraph)))
    return list(dict.fromkeys(quote for quote in quotes if len(quote) >= SHORTEST))


def _enclosed(match: re.Match[str]) -> str:
    return single_spaced(match[match.lastindex or 0])


def _term(match: re.Match[str]) -> str:
    return _enclosed(match).rstrip(",.;")


def _defines_a_term(match: re.Match[str]) -> bool:
    """Tell `(the “Supply Contracts”)` from a quotation, which may also stand in parentheses, after its citation."""
    term, text = _term(match), match.string
    before = single_spaced(text[max(0, match.start() - 120) : match.start()] + "|")[:-1]
    is_name = bool(_NAME.fullmatch(term))
    if not is_name and (term.count(" ") > 3 or re.search(r"[\d$%]", term)):
        return False
    if _OPENS_PARENTHESIS.search(before) and (
        is_name or (_ARTICLE.search(before) and text.startswith(")", match.end()))
    ):
        return True
    return bool(_DEFINING.match(text, match.end()) or (is_name and _NAMING.search(before)))


def _quoted_in_block(paragraph: str) -> Iterator[str]:
    """Take the whole paragraph of a block quotation, less its citation and any quotation marks around it."""
    if (last := _LAST_CITATION.search(paragraph, max(0, len(paragraph) - 200))) and _is_citation(last[0]):
        paragraph = paragraph[: last.start()].rstrip()
    if lead_in := _LEAD_IN.match(paragraph):
        paragraph = paragraph[lead_in.end() :]
    marked = list(_MARKED.finditer(paragraph))
    if marked and _is_citation(_MARKED.sub(" ", paragraph)):
        yield from map(_enclosed, marked)
    else:
        # Straight marks cannot be paired when one quotation holds another.
        yield paragraph[1:-1] if paragraph[:1] + paragraph[-1:] == '""' else paragraph


def _is_citation(text: str) -> bool:
    """Say whether these words only point to a source, as `Lease § 4.2(b) (emphasis added)` does."""
    words = text.split()
    is_shouted = sum(word.isupper() and len(word) > 2 for word in words) > 2
    says_more = re.search("[$£€%]", text) or not _CITING_WORDS.issuperset(_LOWER_CASE_WORD.findall(text))
    return len(words) <= 20 and not is_shouted and not says_more


def audit_quotes(texts: Iterable[str], sources: Iterable[str]) -> QuoteAudit:
    """Sort the quotations in `texts` by whether a source holds them. Both may carry `parse-doc`'s markup.

    This is the one rule for the `quote` check and the metrics. A quotation may be of a source's text before or after
    its tracked changes, or of a comment. Sources are read one at a time, and only until every quotation is found.
    """
    wanted = {quote: as_compared(quote) for text in texts for quote in find_quotes(markup.position(text))}
    present = _search(set(wanted.values()), sources)
    return QuoteAudit(
        found=tuple(quote for quote, words in wanted.items() if words in present),
        unverified=tuple(quote for quote, words in wanted.items() if words not in present),
    )


def bare_words(text: str) -> str:
    """Reduce a text to its words: single spaces, plain marks and dashes, and no sign of a list or a block."""
    return comparable(_LINE_MARKS.sub("", text), case_sensitive=True)


def as_compared(quote: str) -> str:
    """Leave out what is the writer's own: an ellipsis at either end, and a comma or full stop before the last mark.

    Double marks become single, as they do in a quotation within a quotation.
    """
    words = bare_words(quote).replace('"', "'")
    trimmed = _ELLIPSIS_AT_AN_END.sub("", words.strip("' ")).rstrip(",.' ")
    return trimmed if letters(trimmed) else words


def _holds(source: str, words: str) -> bool:
    """Say whether `source` has these words, and not with a figure cut short: "$500" is not in "$500,000"."""
    start = source.find(words)
    while start >= 0:
        cuts_start = words[0].isdigit() and _GOES_ON_BEFORE.search(source, max(0, start - 2), start)
        if not cuts_start and not (words[-1].isdigit() and _GOES_ON_AFTER.match(source, start + len(words))):
            return True
        start = source.find(words, start + 1)
    return False


def _skeleton(text: str) -> bytes:
    """Keep only the ASCII letters and digits, which is far quicker than `bare_words` and so makes a first filter."""
    return letters(unicodedata.normalize("NFKC", text).encode("ascii", "ignore").decode())


def _search(wanted: set[str], sources: Iterable[str]) -> set[str]:
    """Find those of `wanted` that some source holds, in one pass however many they are."""
    from ahocorasick_rs import BytesAhoCorasick

    if not wanted:
        return set()
    wanted = wanted - {""}
    filtered = [quote for quote in wanted if len(_skeleton(quote)) >= 4]
    unfiltered = wanted.difference(filtered)
    finder = BytesAhoCorasick([_skeleton(quote)[:_FILTER_LETTERS] for quote in filtered])
    present: set[str] = set()
    for source in sources:
        for view in markup.readings(source):
            hits = finder.find_matches_as_indexes(_skeleton(view), overlapping=True)
            if candidates := (unfiltered | {filtered[index] for index, _, _ in hits}) - present:
                words = bare_words(view).replace('"', "'")
                present |= {quote for quote in candidates if _holds(words, quote)}
        if present == wanted:
            break
    return present

"""Whether a short answer commits to the expected one, rather than denying it or listing it among guesses."""

import re
from collections.abc import Sequence

from lab_rubric.hallucinations.specifics import MONTHS, NUMBER_WORDS

MARK = "\0"
"""Stands in an answer where the expected words were."""

# "Not less than", "not until" and "not exceed" state a limit, so their words are not among these.
_BETWEEN = (
    r"be|is|was|it|it's|that|this|the|a|an|of|by|in|on|to|at|for|under|within|state|laws?|think|believe|say|says|answer"
    r"|governed|subject|equal|capped|limited|set|require[sd]?|give|provide|fact|(?!only)\w+ly"
)
_DENIAL = r"(?:\b(?:not|no|never|neither|nor|cannot|anything but|(?:rather|other) than|instead of)|n't)"
_DENIED_BEFORE = re.compile(rf"{_DENIAL}(?: (?:{_BETWEEN}))* [\"'“(]?$")
_DENIED_AFTER = re.compile(
    r"[\"'”)]?(?: laws?)?(?: (?:is|was|would be) (?:wrong|incorrect|false|not (?:it|right|correct|the answer))"
    r"| (?:isn't|doesn't|does not) (?:right|correct|apply|govern)|\? no\b)"
)
_NUMBER = rf"(?:\d+(?:\.\d+)?|\b(?:{'|'.join(NUMBER_WORDS)})\b)"
_MONTH = rf"\b(?:{'|'.join(MONTHS)})[a-z]*"
_CITING = r"(?:\b(?:section|clause|article|paragraph|page|schedule|exhibit)s?|§) ?"
_CITATION = re.compile(rf"{_CITING}\d[\w.()]*")
_CITED_ANSWER = re.compile(rf"{_CITING}{MARK}")
_WORD = rf"(?:{'|'.join(NUMBER_WORDS)}|hundred|thousand|million)"
# Emphasis, a figure's currency, the words before it in "thirty (30)", and the words that only lead up to a name.
_ORNAMENT = re.compile(
    rf"[*_`]|(?:\bus\$?|[$£€])(?={MARK})|\b(?:{_WORD}(?: and |[ -]))+(?:\w+ )?(?=\([$£€]?{MARK})"
    r"|^yes,|\b(?:the )?(?:state|laws?) of "
)
_QUALIFIED = re.compile(
    r"\b(?:for|except|if|unless|was|from|whichever|previous|original|former|amend|replac|rising|per\b|aggregate|term\b)"
)
_PERIOD = re.compile(rf"{_NUMBER} (?:\w+ )?(?:hour|day|week|month|year)s?")
_HEDGE = r"(?:either|maybe|perhaps|possibly|probably|else)"
_SEPARATOR = re.compile(rf"(\bor\b|/|\b{_HEDGE}\b)|[,;|?&]|\band\b| - |(?:(?<=\w{{4}})|(?<={MARK}))\. ")
_NO_GUESS = re.compile(
    r"(?:an?|as|per|under|see|in|with|without|excluding|not|i|more|less|later|earlier|longer|sooner|whichever|its)\b"
    r"|(?:the )?(?:u\.?s\.?a?|u\.?k|united states|inc|llc|llp|ltd|plc|corp|l\.?p|n\.?a|esq|jr|\w+ county)\b"
)
_OFFICE = re.compile(
    r"\b(?:c[efot]o|officer|president|chair\w*|director|counsel|partner|manager|secretary|treasurer|courts?)\b"
)
_ITEM_WORDS = 3
_MOST_GLOSSES = 3


def commits(marked: str, spellings: Sequence[str]) -> bool:
    """`marked` is the answer in lower case, with `MARK` for each accepted spelling that it holds."""
    marked = _ORNAMENT.sub("", re.sub("[‐-―−]", "-", marked))
    # A citation only supports the answer, unless the answer is itself one.
    if not (_CITED_ANSWER.search(marked) or any(map(_CITATION.match, spellings))):
        marked = _CITATION.sub("", marked)
    if any(_is_denied(marked, found) for found in re.finditer(MARK, marked)):
        return False
    figures = [spelling for spelling in spellings if re.search(_NUMBER, spelling)]
    return not (_has_rival_figures(marked, figures) if figures else _has_rival_names(marked))


def _is_denied(text: str, found: re.Match[str]) -> bool:
    return bool(_DENIED_BEFORE.search(text[: found.start()]) or _DENIED_AFTER.match(text, found.end()))


def _has_rival_figures(marked: str, figures: Sequence[str]) -> bool:
    """Another figure of the same form is a second guess, unless it is the only one and is given its own case."""
    joined = r"(?: ?(?:[,;/|-]|\bor\b|\bto\b|\band\b) ?| )+"
    if re.search(
        rf"(?<![\w.]){_NUMBER}(?:(?: ?[,;/|-]| or| to)+ ?| {_NUMBER} ){MARK}|{MARK}{joined}{_NUMBER}(?:[,;/|]| or |$)"
        rf"|between {_NUMBER} and {MARK}",
        marked,
    ):
        return True
    if any(map(_PERIOD.match, figures)) and sum(bool(_PERIOD.fullmatch(item)) for item in _items(marked)) > 1:
        return True
    forms = "|".join(re.sub(f"({_NUMBER})|({_MONTH})|(.)", _generalised, figure) for figure in figures)
    rivals = {
        found[0] for found in re.finditer(rf"(?:{forms})(?!\d|st|nd|rd|th)", marked) if not _is_denied(marked, found)
    }
    return len(rivals) > bool(_QUALIFIED.search(marked))


def _generalised(piece: re.Match[str]) -> str:
    return _NUMBER if piece[1] else _MONTH if piece[2] else re.escape(piece[3])


def _has_rival_names(marked: str) -> bool:
    """One short item across an "or" is a second guess. Commas also join a town to its state, so it takes two."""
    items = _items(marked)
    is_guess = [
        0 < len(item.split()) <= _ITEM_WORDS and MARK not in item and not _NO_GUESS.match(item) for item in items
    ]
    is_listed = any(MARK in item and len(item.split()) <= 2 * _ITEM_WORDS for item in items)
    if any(_SEPARATOR.findall(marked)):
        return is_listed and any(is_guess)
    # What follows the answer may describe it, as in "Jane Smith, CEO, Acme".
    is_described = MARK in items[0] and _OFFICE.search(marked) and not re.search(r"\band\b|&", marked)
    return is_listed and sum(is_guess) > (_MOST_GLOSSES if is_described else 1)


def _items(marked: str) -> list[str]:
    return [piece.strip(" .()[]\"'") for piece in _SEPARATOR.split(marked)[::2]]

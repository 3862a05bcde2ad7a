"""Finds by rule the amounts, dates, section numbers and quotations in a text that no source holds."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from lab_rubric import markup
from lab_rubric.matching import held, letters
from lab_rubric.quotes import find_quotes

Kind = Literal["amount", "date", "section", "quotation"]
Value = tuple[str | float, ...]
"""A specific, however it is spelt: its unit, then its numbers."""

_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: n for n, word in enumerate(f"{_ONES} eighteen nineteen".split(), 1)}
NUMBER_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "mm": 1e6, "million": 1e6, "b": 1e9, "bn": 1e9, "billion": 1e9}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

_DIGITS = r"(?<![\d.])\d{1,15}(?:,\d{3}){0,5}(?:\.\d{1,8})?"
_WORD = "|".join(sorted(NUMBER_WORDS, key=len, reverse=True))
_SCALE = rf"(?: ?(?P<scale>{'|'.join(_SCALES)})\b)?"
_UNIT = r"\)?[ -]?(?:(?:calendar|business|working|consecutive|full) ){0,2}"
_UNIT += r"(?P<unit>%|per ?cent|(?:hour|day|week|month|year)(?=s?\b))s?"
_NUMBER = re.compile(rf"(?P<digits>{_DIGITS}){_SCALE}", re.I)
_MONEY = re.compile(rf"(?:[$£€]|\b(?:USD|GBP|EUR)) ?(?P<digits>{_DIGITS}){_SCALE}", re.I)
_MEASURE = re.compile(rf"(?:(?P<digits>{_DIGITS})|\b(?P<words>(?:{_WORD})(?:[ -](?:{_WORD}))?)\b){_UNIT}", re.I)
_MONTH = rf"(?P<month>{'|'.join(MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"\b{_MONTH} {_DAY},? (?P<year>\d{{4}})\b",
        rf"\b{_DAY}[ -](?:day )?(?:of )?{_MONTH},?[ -](?P<year>\d{{4}})\b",
        r"\b(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)(?!\d)",
        r"\b(?P<month>\d\d?)(?P<either>/)(?P<day>\d\d?)/(?P<year>\d{4}|\d\d)\b",
    )
]
_LABEL = r"\d{1,4}(?:\.\d{1,3}){0,4}"
_SECTION = re.compile(rf"(?:\b(?:sections?|articles?|clauses?|paragraphs?) |[§¶]{{1,2}} ?)({_LABEL})(?![\d-])", re.I)
_NUMBERED = re.compile(rf"^[ \t#>|]*({_LABEL})\b|(?<![\d.])(\d{{1,4}}(?:\.\d{{1,3}}){{1,4}})", re.M)
_LAW = r"(?:U\.?S\.?C|C\.?F\.?R|U\.?C\.?C|I\.?R\.?C|O\.C\.G\.A|ERISA|Code|Act|Stat|Law|Rules?|Reg\w*|Restatement|Ann)\b"
_LAW_BEFORE = re.compile(rf"\b{_LAW}(?:[.,]| \(\w+\) of \w+)* ?$")
_LAW_AFTER = re.compile(rf"\w?(?:\(\w+\))* of (?:the )?(?:[A-Z][\w.]* ){{0,5}}{_LAW}")
_OMISSION = re.compile(r"\. ?\. ?\.|…|\[[^\]]*\]")
_SHORTEST_QUOTED = 20
"""Letters. Less is more often a defined term or a label than a quotation."""


@dataclass(frozen=True)
class Specific:
    kind: Kind
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


def values_in(source: str) -> set[Value]:
    """Collect a source's values. A bare number may be money, as in a spreadsheet, and may be quoted rounded."""
    text = "\n".join(markup.readings(source))
    values = {value for _, _, each in (*_measures(text), *_dates(text)) for value in each}
    for number in set(map(_number, _NUMBER.finditer(text))):
        values.add(("money", number))
        if number >= 10_000:
            values.update(("about", float(f"{number:.{digits}g}")) for digits in (2, 3, 4))
    values.update(("section", label) for label in _SECTION.findall(text))
    values.update(("section", first or second) for first, second in _NUMBERED.findall(text))
    return values


def unsourced(text: str, known: Iterable[Container[Value]], sources: Iterable[str]) -> list[Specific]:
    """List the specifics of `text`, which has no markup, that no source holds. `known` is the `values_in` them."""
    known = list(known)
    found = [
        Specific(kind, words)
        for kind, words, values in (*_money(text), *_measures(text), *_dates(text), *_sections(text))
        if not any(value in each for value in values for each in known)
    ]
    pieces = {
        quote: [piece for piece in map(letters, _OMISSION.split(quote)) if len(piece) >= _SHORTEST_QUOTED]
        for quote in find_quotes(text)
    }
    present = held([piece for each in pieces.values() for piece in each], sources)
    found += (Specific("quotation", quote) for quote, each in pieces.items() if not present.issuperset(each))
    return list(dict.fromkeys(found))


_Mention = tuple[Kind, str, list[Value]]
"""The words as written, and each value that they may stand for."""


def _number(match: re.Match[str]) -> float:
    scale = _SCALES.get((match.groupdict().get("scale") or "").lower(), 1)
    return round(float(match["digits"].replace(",", "")) * scale, 4)


def _money(text: str) -> Iterator[_Mention]:
    for match in _MONEY.finditer(text):
        units = ("money", "about") if match["scale"] else ("money",)
        yield "amount", match[0], [(unit, _number(match)) for unit in units]


def _measures(text: str) -> Iterator[_Mention]:
    for match in _MEASURE.finditer(text):
        words = re.split("[ -]", (match["words"] or "").lower())
        number = _number(match) if match["digits"] else sum(NUMBER_WORDS.get(word, 0) for word in words)
        unit = "%" if match["unit"][0] in "%pP" else match["unit"].lower()
        values: list[Value] = [(unit, number), ("month", number * 12)] if unit == "year" else [(unit, number)]
        yield "amount", match[0].replace(")", ""), values


def _dates(text: str) -> Iterator[_Mention]:
    for match in (match for pattern in _DATES for match in pattern.finditer(text)):
        name, day, year = match["month"].casefold(), int(match["day"]), int(match["year"][-2:])
        month = MONTHS.index(name) + 1 if name in MONTHS else int(name) if name.isdigit() else 0
        orders = [(month, day), (day, month)] if match.groupdict().get("either") else [(month, day)]
        yield "date", match[0], [("date", year, *order) for order in orders]


def _sections(text: str) -> Iterator[_Mention]:
    for match in _SECTION.finditer(text):
        if not (
            _LAW_BEFORE.search(text[max(0, match.start() - 50) : match.start()]) or _LAW_AFTER.match(text, match.end())
        ):
            yield "section", match[0], [("section", match[1])]

"""Searches a task's documents: by rule for amounts, dates and quotations, and by BM25 when they exceed the window."""

import re
import threading
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, zip_longest
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from lab_rubric import markup
from lab_rubric.markup import held, letters
from lab_rubric.quotes import SHORTEST, as_compared, bare_words, find_quotes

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


PASSAGE_CHARS = 800
GAP = "\n[…]\n"
_MOST_TERMS = 200
_TITLE_CHARS = 200
_TITLE_BOOST = 1.5
_AROUND_CHARS = 300
_TAG_CHARS = 80
_SENTENCE_END = re.compile(r"(?<=[^.\s]{3}[.;!?])[\"”’)]?\s+(?!\d)|(?<=[。；])")
_HEADING = re.compile(r"#+ .*|.{1,100}(?<![.;,|])")
_TERM = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_STOP_WORDS = frozenset(
    re.findall(r"\w+", "a an and are as at be by for from in is it its of on or that the to was with")
)
_FIGURES = {"0money": re.compile("[$£€]"), "0share": re.compile("%"), "0year": re.compile(r"\b(?:19|20)\d\d\b")}
_WITHIN_NUMBER = re.compile(r"[,.](?<=\d[,.])(?=\d)")


class Query(NamedTuple):
    words: str
    context: str = ""
    """Words that may tell which document is meant, such as the heading that a sentence stands under."""


class SourceDocuments:
    """Keeps what is slow to work out about a task's documents, for all the task's rollouts."""

    def __init__(self, texts: Mapping[str, str], unreadable: Sequence[str] = ()) -> None:
        self.texts = texts
        self.unreadable = unreadable
        """The documents that have no text, such as scans."""
        self._lock = threading.Lock()

    @cached_property
    def text_chars(self) -> int:
        return sum(map(len, self.texts.values()))

    @cached_property
    def chars(self) -> int:
        """What they would add to a request."""
        return self.text_chars + sum(len(name) + _TAG_CHARS for name in self.texts)

    def values(self) -> set[Value]:
        with self._lock:
            return self._values

    def excerpts(self, queries: Sequence[Query], most_chars: int) -> dict[str, str]:
        with self._lock:
            index = self._index
        return index.excerpts(queries, most_chars)

    def named(self, name: str) -> list[str]:
        """List the documents that a checker may mean by this name, which may lack the folder or the suffix."""
        if name in self.texts:
            return [name]
        wanted = PurePosixPath(name.casefold()).name
        paths = {each: PurePosixPath(each.casefold()) for each in self.texts}
        return [each for each, path in paths.items() if wanted in (path.name, path.stem)]

    @cached_property
    def _values(self) -> set[Value]:
        return {value for text in self.texts.values() for value in values_in(text)}

    @cached_property
    def _index(self) -> "_PassageIndex":
        return _PassageIndex(self.texts)


def passage_around(quote: str, source: str) -> tuple[str, str] | None:
    """Find these words, in any letter case, in any reading of the source. Give them and the text around them."""
    forms = [words for form in (markup.position(quote), quote) if len(words := as_compared(form)) >= SHORTEST]
    for view in (*markup.readings(source), source):
        text = bare_words(view)
        for form in forms:
            if found := re.search(re.escape(form).replace("'", "['\"]"), text, re.IGNORECASE):
                start, end = max(0, found.start() - _AROUND_CHARS), found.end() + _AROUND_CHARS
                return found[0], "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return None


def queries_for(work: str) -> list[Query]:
    """Make a search of each sentence, since each may be a claim."""
    queries: list[Query] = []
    heading = ""
    for line in filter(None, map(str.strip, work.splitlines())):
        for sentence in _SENTENCE_END.split(line):
            queries += (Query(sentence[start:end], heading) for start, end in _cuts(sentence, PASSAGE_CHARS // 2))
        heading = line if _HEADING.fullmatch(line) else heading
    return list(dict.fromkeys(queries))


class Passage(NamedTuple):
    document: str
    start: int
    end: int


class _PassageIndex:
    """Holds only where each passage is, so the text of a large data room stays on disk."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        import tantivy

        self._texts = texts
        self._passages: list[Passage] = []
        schema = tantivy.SchemaBuilder()
        for name in ("words", "title"):
            schema.add_text_field(name, tokenizer_name="en_stem", index_option="freq")
        schema.add_integer_field("number", stored=True)
        self._index = tantivy.Index(schema.build())
        # One thread keeps ties in one order, so that a request is the same on every try and its answer can be saved.
        writer = self._index.writer(heap_size=500_000_000, num_threads=1)
        for name, text in texts.items():
            title, heading = " ".join(_terms(_title(name, text))), ""
            for start, end in _cuts(text, PASSAGE_CHARS):
                words = " ".join(_terms(f"{heading} {text[start:end]}"))
                writer.add_document(tantivy.Document(words=words, title=title, number=len(self._passages)))
                heading = [heading, *filter(_HEADING.fullmatch, text[start:end].splitlines())][-1]
                self._passages.append(Passage(name, start, end))
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()

    def excerpts(self, queries: Sequence[Query], most_chars: int) -> dict[str, str]:
        """Take each query's best passage, then each one's second best, and so on while there is room."""
        depth = 5 + 4 * most_chars // (PASSAGE_CHARS * max(1, len(queries)))
        chosen: set[Passage] = set()
        named: set[str] = set()
        for same_rank in zip_longest(*(self._search(query, depth) for query in queries)):
            for passage in filter(None, same_rank):
                tags = 0 if passage.document in named else len(passage.document) + _TAG_CHARS
                if passage not in chosen and (chars := passage.end - passage.start + len(GAP) + tags) <= most_chars:
                    chosen.add(passage)
                    named.add(passage.document)
                    most_chars -= chars
        excerpts = {}
        for name, passages in groupby(sorted(chosen), key=lambda passage: passage.document):
            text, pieces, reached = self._texts[name], [], 0
            for _, start, end in passages:
                pieces.append(GAP * (start > reached) + text[start:end])
                reached = end
            excerpts[name] = "".join(pieces) + GAP * (reached < len(text))
        return excerpts

    def _search(self, query: Query, limit: int) -> list[Passage]:
        searcher = self._index.searcher()

        def best(words: list[str], title: list[str]) -> list[Passage]:
            # In lower case, no word is an operator.
            clauses = [*(f"words:{term}" for term in words), *(f"title:{term}^{_TITLE_BOOST}" for term in title)]
            parsed, _ = self._index.parse_query_lenient(" ".join(list(dict.fromkeys(clauses))[:_MOST_TERMS]))
            hits = searcher.search(parsed, limit, count=False).hits
            return [self._passages[searcher.doc(address)["number"][0]] for _, address in hits]

        words, context = _terms(query.words), _terms(query.context)
        found = best(words, words + context) if words else []
        if not found:
            return []
        # The words that name a document are all over it, and would drown those that say what is claimed of it.
        title = set(_terms(_title(found[0].document, self._texts[found[0].document])))
        focused = best([word for word in words if word not in title], words + context)
        return list(dict.fromkeys(chain.from_iterable(zip(focused, found, strict=False))))


def _title(name: str, text: str) -> str:
    return f"{name} {text[:_TITLE_CHARS]}"


def _terms(text: str) -> list[str]:
    """Split a text for the index. A figure is one term, and so is each character of a script that has no spaces.

    A false figure matches nothing, so each kind of figure adds a term that any other of its kind has too.
    """
    text = text.lower()
    kinds = [kind for kind, pattern in _FIGURES.items() if pattern.search(text)]
    return [term for term in _TERM.findall(_WITHIN_NUMBER.sub("", text)) if term not in _STOP_WORDS] + kinds


def _cuts(text: str, most_chars: int) -> Iterator[tuple[int, int]]:
    """Give the start and end of each piece, cut at a paragraph, a sentence or a word where one is near."""
    start = 0
    while start < len(text):
        end = start + most_chars
        if end < len(text):
            breaks = (text.rfind(mark, start + most_chars // 3, end) for mark in ("\n", ". ", " "))
            end = next((place + 1 for place in breaks if place >= 0), end)
        yield start, min(end, len(text))
        start = end

"""Reads a reply, and gives the verdicts that need no judge: on routing, extraction, citations and LegalBench."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from harvey_lab.scoring.answers.prompting import needs_model
from harvey_lab.tasks.model import AnswerTask
from lab_rubric.markup import position
from lab_rubric.matching import comparable
from lab_rubric.quotes import find_quotes, single_spaced, verify_quote
from lab_rubric.results import CriterionResult

_DECORATION = re.compile(r"[*_`#\"'“”\[\]{}]")
_LEADING_LABEL = re.compile(r"\s*(?:(?:label|answer)\s*:\s*)?(yes\b|no(?=[ \t]*(?:[^\w \t-]|- |$|the\b|it\b|this\b)))")
_BOTH_LABELS = re.compile(r"(yes|no)(?:\s*(?:/|or|and)\s*(?!\1)(?:yes|no)\b|\W+(?!\1)(?:yes|no)\W*\Z)")
_STATED_LABEL = re.compile(r"(?:\b(?:label|answer)(?:\s*:|\s+is:?)\s*|^[ \t]*)(yes|no)[ \t]*(?:[.,!]|$)", re.MULTILINE)
_LABELLED = re.compile(r"^[ \t*-]*(answer|quote)\**:\**", re.IGNORECASE | re.MULTILINE)
_JSON_ATTEMPTS = 20

# A reply may hold hundreds of quotations from one long document.
_words_of = lru_cache(maxsize=2)(position)


@dataclass(frozen=True)
class Checked:
    results: tuple[CriterionResult, ...]
    metrics: dict[str, float] = field(default_factory=dict)
    unverified_quotes: tuple[str, ...] = ()
    answer_to_judge: str = ""
    """An extracted answer that equals no expected one. A judge's verdict on it replaces the first result."""


def check_reply(task: AnswerTask, reply: str, sources: Collection[str]) -> Checked:
    if task.suite == "routing":
        return _routing(task, reply)
    if task.suite == "extraction":
        return _extraction(task, reply, sources)
    if task.suite == "citations":
        return _presented_quotes(task, reply, sources) if needs_model(task) else declared_quotes(task, sources)
    return _label(task, reply)


def verifies(quote: str, sources: Collection[str]) -> bool:
    """Say whether a source has the quote. Its markup, labels and struck-out words are not the document's text."""
    # The second form lets a quote keep what the markup cannot tell from emphasis, such as a redaction's [***].
    return any(
        verify_quote(position(quote) if verify_quote(quote, source) else quote, _words_of(source)) for source in sources
    )


def declared_quotes(task: AnswerTask, sources: Collection[str]) -> Checked:
    """Check that the matcher agrees with the row's author about each quote."""
    results = []
    for number, quote in enumerate(task.quotes, 1):
        found = verifies(quote.text, sources)
        title = f"Quote {number} is {'verified' if quote.verified else 'rejected'}"
        reasoning = f"{_shown(quote.text)} is {'verified' if found else 'rejected'}."
        results.append(_result(f"quote-{number}", title, found == quote.verified, reasoning))
    return Checked(tuple(results))


def _routing(task: AnswerTask, reply: str) -> Checked:
    named = named_agents(reply, [candidate.name for candidate in task.candidates])
    reasoning = f"The reply names {', '.join(named) or 'no candidate'}."
    result = _result("route", f"Routes to {task.expected[0]} alone", named == [task.expected[0]], reasoning)
    return Checked((result,), {"lab_malformed_reply": float(len(named) != 1)})


def _label(task: AnswerTask, reply: str) -> Checked:
    label = yes_or_no(reply)
    reasoning = f"The reply says {label}." if label else "The reply gives neither Yes nor No alone."
    result = _result("label", f"Answers {task.expected[0]}", label == task.expected[0], reasoning)
    return Checked((result,), {"lab_malformed_reply": float(label is None)})


def _extraction(task: AnswerTask, reply: str, sources: Collection[str]) -> Checked:
    answer, quote = answer_and_quote(reply)
    is_right, is_exact = _as_answer(answer) in map(_as_answer, task.expected), verifies(quote, sources)
    said = f"The answer given is {_shown(answer)}." if answer else "The reply has no answer field."
    quoted = f"{_shown(quote)} is {'verified' if is_exact else 'rejected'}." if quote else "The reply has no quote."
    results = (
        _result("answer", f"Answers {' or '.join(task.expected)}", is_right, said),
        _result("quote", "Quotes the document exactly", is_exact, quoted),
    )
    metrics = {"lab_malformed_reply": float(not answer or not quote)}
    if task.expected_quote:
        # Only a metric: another passage may support the answer just as well.
        metrics["lab_expected_passage"] = float(is_exact and _overlap(quote, task.expected_quote, sources))
    return Checked(results, metrics, (quote,) if quote and not is_exact else (), "" if is_right else answer.strip())


def _as_answer(text: str) -> str:
    return comparable(text).removesuffix(".")


def _presented_quotes(task: AnswerTask, reply: str, sources: Collection[str]) -> Checked:
    verdicts = {quote: verifies(quote, sources) for quote in find_quotes(reply)}
    found = sum(verdicts.values())
    unverified = [quote for quote, is_exact in verdicts.items() if not is_exact]
    # A rejected quote counts however it is set off, or single quotation marks would hide it.
    repeated = [quote.text for quote in task.quotes if not quote.verified and verify_quote(quote.text, reply)]
    rejected = tuple(dict.fromkeys(single_spaced(quote) for quote in (*unverified, *repeated)))
    listed = f"Not in the document: {'; '.join(map(_shown, rejected[:5]))}."
    reasoning = "The reply is empty." if not reply else listed if rejected else "No quotation is rejected."
    results = [_result("no-rejected-quote", "Presents no rejected quote", bool(reply) and not rejected, reasoning)]
    # Without this, a reply that quotes nothing would pass every row.
    if any(quote.verified for quote in task.quotes):
        reasoning = f"{found} quotation(s) verified."
        results.append(_result("quotes-document", "Quotes the document", found > 0, reasoning))
    metrics = {"lab_quotes_found": float(found), "lab_quotes_unverified": float(len(rejected))}
    return Checked(tuple(results), metrics, rejected)


def _overlap(one: str, other: str, sources: Collection[str]) -> bool:
    one, other = single_spaced(one), single_spaced(other)
    reach = len(one) - 1
    for source in (single_spaced(_words_of(source)) for source in sources):
        start = source.find(other)
        if start >= 0 and one in source[max(0, start - reach) : start + len(other) + reach]:
            return True
    return False


def _result(id_: str, title: str, passed: bool, reasoning: str) -> CriterionResult:
    verdict = "pass" if passed else "fail"
    return CriterionResult(id=id_, title=title, verdict=verdict, reasoning=reasoning, decided_by="check")


def _shown(text: str) -> str:
    text = single_spaced(text)
    return f"“{text}”" if len(text) <= 200 else f"“{text[:200]}…” ({len(text)} characters)"


def named_agents(reply: str, names: Sequence[str]) -> list[str]:
    """List the names in `reply`, whatever their case, spaces, hyphens or underscores. A longer name hides its parts."""
    ordered = sorted(names, key=len, reverse=True)
    spellings = ("[-_ ]".join(map(re.escape, re.split(r"[-_\s]+", name))) for name in ordered)
    alternatives = "|".join(f"({spelling})" for spelling in spellings)
    pattern = rf"(?<![^\W_])(?<![^\W_][-_])(?:{alternatives})(?![-_]?[^\W_])"
    found = (ordered[(match.lastindex or 1) - 1] for match in re.finditer(pattern, reply, re.IGNORECASE))
    return list(dict.fromkeys(found))


def yes_or_no(reply: str) -> str | None:
    """Read the label that opens the reply, else the only one that it states outright. "No clause says…" is none."""
    text = _DECORATION.sub("", reply).casefold()
    if leading := _LEADING_LABEL.match(text):
        return None if _BOTH_LABELS.match(text, leading.start(1)) else leading[1].title()
    stated = set(_STATED_LABEL.findall(text))
    return stated.pop().title() if len(stated) == 1 else None


def answer_and_quote(reply: str) -> tuple[str, str]:
    """Read both from a JSON object, else from `Answer:` and `Quote:` lines. One that is lacking is empty."""
    decoder = json.JSONDecoder(strict=False)
    for opening in list(re.finditer(r'\{\s*"', reply))[:_JSON_ATTEMPTS]:
        try:
            value = decoder.raw_decode(reply, opening.start())[0]
        except (ValueError, RecursionError):
            continue
        fields = {key.casefold(): item for key, item in value.items()}
        if "answer" in fields:
            return _scalar(fields["answer"]), _scalar(fields.get("quote"))
    parts = _LABELLED.split(reply)
    labelled = {label.casefold(): text.strip() for label, text in zip(parts[1::2], parts[2::2], strict=True)}
    quote = labelled.get("quote", "")
    is_marked = quote[:1] + quote[-1:] in ('""', "“”")
    return labelled.get("answer", ""), quote[1:-1] if is_marked else quote


def _scalar(value: object) -> str:
    text = str(value) if isinstance(value, str | int | float) else ""
    return text.encode(errors="replace").decode()

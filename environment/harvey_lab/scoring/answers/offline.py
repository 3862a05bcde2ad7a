"""The verdicts that need no judge: routing, extraction, citations and LegalBench."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache

from harvey_lab.scoring.answers.prompting import needs_model
from harvey_lab.scoring.answers.replies import answer_and_quote, gives_answer, named_agents, yes_or_no
from harvey_lab.tasks.model import AnswerTask
from lab_rubric.markup import position
from lab_rubric.quotes import find_quotes, verify_quote
from lab_rubric.results import CriterionResult

# A reply may hold hundreds of quotations from one long document.
_words_of = lru_cache(maxsize=2)(position)


@dataclass(frozen=True)
class Checked:
    results: tuple[CriterionResult, ...]
    metrics: dict[str, float] = field(default_factory=dict)
    unverified_quotes: tuple[str, ...] = ()


def check_reply(task: AnswerTask, reply: str, sources: Collection[str]) -> Checked:
    if task.suite == "routing":
        return _routing(task, reply)
    if task.suite == "extraction":
        return _extraction(task, reply, sources)
    if task.suite == "citations":
        return _presented_quotes(task, reply, sources) if needs_model(task) else declared_quotes(task, sources)
    return _label(task, reply)


def verifies(quote: str, sources: Collection[str]) -> bool:
    """`sources` are in `parse-doc`'s markup, whose labels and struck-out words are not the document's text."""
    # The second form lets a quote keep what the markup cannot tell from emphasis, such as a redaction's [***].
    return any(
        verify_quote(position(quote) if verify_quote(quote, source) else quote, _words_of(source)) for source in sources
    )


def declared_quotes(task: AnswerTask, sources: Collection[str]) -> Checked:
    """Whether the matcher agrees with the row's author about each quote."""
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
    is_right, is_exact = gives_answer(answer, *task.expected), verifies(quote, sources)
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
    return Checked(results, metrics, (quote,) if quote and not is_exact else ())


def _presented_quotes(task: AnswerTask, reply: str, sources: Collection[str]) -> Checked:
    verdicts = {quote: verifies(quote, sources) for quote in find_quotes(reply)}
    found = sum(verdicts.values())
    unverified = [quote for quote, is_exact in verdicts.items() if not is_exact]
    # A rejected quote counts however it is set off, or single quotation marks would hide it.
    repeated = [quote.text for quote in task.quotes if not quote.verified and verify_quote(quote.text, reply)]
    rejected = tuple(dict.fromkeys(_spaced(quote) for quote in (*unverified, *repeated)))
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
    one, other = _spaced(one), _spaced(other)
    reach = len(one) - 1
    for source in (_spaced(_words_of(source)) for source in sources):
        start = source.find(other)
        if start >= 0 and one in source[max(0, start - reach) : start + len(other) + reach]:
            return True
    return False


def _result(id_: str, title: str, passed: bool, reasoning: str) -> CriterionResult:
    verdict = "pass" if passed else "fail"
    return CriterionResult(id=id_, title=title, verdict=verdict, reasoning=reasoning, decided_by="check")


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _shown(text: str) -> str:
    text = _spaced(text)
    return f"“{text}”" if len(text) <= 200 else f"“{text[:200]}…” ({len(text)} characters)"

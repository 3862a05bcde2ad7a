"""Answer tasks: writes the prompt, and grades the reply, by rule where the suite allows it and else by the judges."""

import asyncio
import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean

from pydantic import Field, JsonValue

from harvey_lab.records.journal import Journal
from harvey_lab.scoring import grading, scales
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.files import render_prompt
from harvey_lab.tasks.model import AnswerTask, LabTask
from harvey_lab.tasks.skill import Skill
from lab_rubric.criteria import Criterion, Deliverable, Rubric
from lab_rubric.markup import comparable, position
from lab_rubric.prompting import render
from lab_rubric.quotes import find_quotes, single_spaced, verify_quote
from lab_rubric.replies import without_thinking
from lab_rubric.results import CriterionResult
from lab_rubric.reward import after_length_penalty
from parse_doc.markup import escape


def needs_model(task: LabTask) -> bool:
    """Say whether a model is called. It is not for a row that only declares which quotes must verify."""
    return not isinstance(task, AnswerTask) or bool(task.prompt)


def build_prompt(task: AnswerTask, skill: Skill | None, documents: Mapping[str, str]) -> tuple[str | None, str]:
    """Make the system and user messages. Our words are all in the second, so the first is only what is under test."""
    system = "\n\n".join(part for part in (skill.text if skill else None, task.pack) if part)
    return system or None, render_prompt("answer.md", task=task, documents=all_documents(task, documents))


def all_documents(task: AnswerTask, documents: Mapping[str, str]) -> dict[str, str]:
    """Gather the parsed files, and the text that the row itself holds, all in `parse-doc`'s markup."""
    return dict(documents) | ({"document": escape(task.document_text)} if task.document_text else {})


def reference_reply(task: AnswerTask) -> str | None:
    """Make a reply that should score 1, if the row holds enough for one."""
    if task.suite in ("routing", "legalbench"):
        return task.expected[0]
    if task.suite == "extraction":
        fields = {"answer": task.expected[0], "quote": task.expected_quote}
        return json.dumps(fields, ensure_ascii=False) if task.expected_quote else None
    if task.suite == "citations" and not task.reference_answer:
        quotes = [" ".join(quote.text.split()) for quote in task.quotes if quote.verified]
        return "\n\n".join(f"“{quote}”" for quote in quotes) if quotes or not needs_model(task) else None
    return task.reference_answer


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


_REPLY = "reply.md"
_JUDGED_SUITES = ("qa", "jurisdiction")
_NO_REFERENCE = "The row has no reference answer, so the judges relied on their own knowledge of the law."


class AnswerGrade(grading.Grade):
    """The grade of a reply. Its own fields have the same names in a rollout's record."""

    results: tuple[CriterionResult, ...] = ()
    scales: dict[str, float | None] = Field(default_factory=dict)
    ratings: tuple[dict[str, JsonValue], ...] = ()
    claims: tuple[dict[str, JsonValue], ...] = ()
    expected_label: str | None = None
    unverified_quotes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def judge_calls(task: AnswerTask, settings: JudgeSettings) -> int:
    """Count the calls that every rollout needs. An extracted answer needs more only if it is not the expected one."""
    for_criteria = grading.judge_calls(_rubric(task, task.criteria), settings) if task.criteria else 0
    return for_criteria + len(settings.panel) * _is_rated(task)


async def grade_answer(
    task: AnswerTask,
    reply: str,
    documents: Mapping[str, str],
    settings: JudgeSettings,
    *,
    journal: Journal | None = None,
) -> AnswerGrade:
    """Grade a reply. An empty or malformed one is a low score; a judge that gives no verdict raises `JudgeError`."""
    reply, sources = without_thinking(reply).strip(), all_documents(task, documents)
    mark = _judged if task.suite in _JUDGED_SUITES else _checked
    graded = await mark(task, reply, sources, settings, journal or Journal())
    return graded.model_copy(update={"reward": after_length_penalty(graded.reward, len(reply), settings)})


async def _checked(
    task: AnswerTask, reply: str, sources: Mapping[str, str], settings: JudgeSettings, journal: Journal
) -> AnswerGrade:
    checked = await asyncio.to_thread(check_reply, task, reply, list(sources.values()))
    results, judged = checked.results, None
    if checked.answer_to_judge:
        asked = render("extraction", expected=task.expected).strip()
        criterion = Criterion(id=results[0].id, title=results[0].title, match_criteria=asked)
        judged = await _grade(task, (criterion,), checked.answer_to_judge, {}, settings, journal)
        results = (*judged.results, *results[1:])
    passed = sum(result.verdict == "pass" for result in results)
    # All or nothing: a right answer on an invented quote is the very failure that these suites look for.
    reward = float(passed == len(results))
    return AnswerGrade(
        reward=reward,
        results=results,
        metrics={
            "lab_criteria_passed": passed,
            "lab_criteria_total": len(results),
            "lab_criterion_pass_rate": passed / len(results),
            "lab_all_pass": reward,
            "lab_judge_calls": journal.spend.calls,
            **checked.metrics,
        },
        served=judged.served if judged else (),
        expected_label=task.expected[0] if task.suite == "legalbench" else None,
        unverified_quotes=checked.unverified_quotes,
        warnings=task.warnings,
    )


async def _grade(
    task: AnswerTask,
    criteria: tuple[Criterion, ...],
    text: str,
    sources: Mapping[str, str],
    settings: JudgeSettings,
    journal: Journal,
) -> grading.Grade:
    """Grade a reply, or a part of one, as if it were a deliverable."""
    # Escaped, or a typed {--deletion--} or ~~strike~~ would hide its text from the checks.
    work = Deliverable(name=_REPLY, status="ok" if text else "missing", text=escape(text).replace("~~", r"\~~"))
    # The question is all that tells a judge what a reply is about, so it is always shown.
    # Length is charged once, to the whole reward.
    shown = settings.model_copy(update={"judge_sees_instructions": True, "length_penalty": 0.0})
    return await grading.grade(_rubric(task, criteria), [work], shown, journal=journal, sources=sources)


async def _judged(
    task: AnswerTask, reply: str, sources: Mapping[str, str], settings: JudgeSettings, journal: Journal
) -> AnswerGrade:
    graded = rating = None
    rewards: list[float] = []
    metrics: dict[str, float] = {}
    served: set[str] = set()
    warnings = task.warnings
    if task.criteria:
        graded = await _grade(task, task.criteria, reply, sources, settings, journal)
        rewards.append(graded.reward)
        metrics |= graded.metrics
        served.update(graded.served)
    if _is_rated(task):
        rating = await scales.rate(
            task.prompt,
            reply,
            task.reference_answer,
            jurisdiction=task.jurisdiction,
            document="\n\n".join(sources.values()) or None,
            settings=settings,
            journal=journal,
        )
        rewards.append(rating.overall)
        metrics |= {f"lab_{name}": mark for name, mark in rating.scales.items() if mark is not None}
        served.update(rating.served)
        warnings += rating.warnings if task.reference_answer else (*rating.warnings, _NO_REFERENCE)
    return AnswerGrade(
        reward=fmean(rewards),
        results=graded.results if graded else (),
        metrics=metrics | {"lab_judge_calls": journal.spend.calls},
        scales=rating.scales if rating else {},
        ratings=tuple(each.model_dump(exclude={"claims"}) for each in rating.ratings) if rating else (),
        claims=tuple(claim.model_dump() for claim in rating.claims) if rating else (),
        warnings=warnings,
        served=tuple(sorted(served)),
    )


def _is_rated(task: AnswerTask) -> bool:
    """Say whether the four scales apply: they do to a Q&A row, unless criteria replace its reference answer."""
    return task.suite == "qa" and bool(task.reference_answer or not task.criteria)


def _rubric(task: AnswerTask, criteria: tuple[Criterion, ...]) -> Rubric:
    question = f"Jurisdiction: {task.jurisdiction}\n\n{task.prompt}" if task.jurisdiction else task.prompt
    return Rubric(title=task.title, instructions=question, deliverables=(_REPLY,), criteria=criteria)

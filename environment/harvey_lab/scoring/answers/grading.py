"""Turns a reply into a reward: by rule where the suite allows it, else by the judges."""

import asyncio
from collections.abc import Mapping
from statistics import fmean

from pydantic import Field, JsonValue

from harvey_lab.records.journal import Journal
from harvey_lab.scoring import grading, scales
from harvey_lab.scoring.answers.offline import check_reply
from harvey_lab.scoring.answers.prompting import all_documents
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.model import AnswerTask
from lab_rubric.criteria import Criterion, Rubric
from lab_rubric.deliverables import Deliverable
from lab_rubric.prompting import render
from lab_rubric.replies import without_thinking
from lab_rubric.results import CriterionResult
from lab_rubric.reward import after_length_penalty
from parse_doc.markup import escape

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

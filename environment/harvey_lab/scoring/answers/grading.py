"""Turn a reply into a reward: by rule where the suite allows it, else by the judges."""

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
from lab_rubric.criteria import Rubric
from lab_rubric.deliverables import Deliverable
from lab_rubric.replies import without_thinking
from lab_rubric.results import CriterionResult
from lab_rubric.reward import after_length_penalty
from parse_doc.markup import escape

_REPLY = "reply.md"
_JUDGED_SUITES = ("qa", "jurisdiction")
_NO_REFERENCE = "The row has no reference answer, so the judges relied on their own knowledge of the law."


class AnswerGrade(grading.Grade):
    """What it adds to a grade has the same names in a rollout's record."""

    results: tuple[CriterionResult, ...] = ()
    scales: dict[str, float | None] = Field(default_factory=dict)
    ratings: tuple[dict[str, JsonValue], ...] = ()
    claims: tuple[dict[str, JsonValue], ...] = ()
    expected_label: str | None = None
    unverified_quotes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def judge_calls(task: AnswerTask, settings: JudgeSettings) -> int:
    """The calls that one rollout needs if none fails."""
    for_criteria = grading.judge_calls(_rubric(task), settings) if task.criteria else 0
    return for_criteria + len(settings.panel) * _is_rated(task)


async def grade_answer(
    task: AnswerTask,
    reply: str,
    documents: Mapping[str, str],
    settings: JudgeSettings,
    *,
    journal: Journal | None = None,
) -> AnswerGrade:
    """An empty or malformed reply is a low score. A judge that gives no verdict raises `JudgeError`."""
    reply, sources = without_thinking(reply).strip(), all_documents(task, documents)
    if task.suite in _JUDGED_SUITES:
        graded = await _judged(task, reply, sources, settings, journal or Journal())
    else:
        graded = await asyncio.to_thread(_by_rule, task, reply, sources)
    return graded.model_copy(update={"reward": after_length_penalty(graded.reward, len(reply), settings)})


def _by_rule(task: AnswerTask, reply: str, sources: Mapping[str, str]) -> AnswerGrade:
    checked = check_reply(task, reply, list(sources.values()))
    passed = sum(result.verdict == "pass" for result in checked.results)
    # All or nothing: a right answer on an invented quote is the very failure that these suites look for.
    reward = float(passed == len(checked.results))
    return AnswerGrade(
        reward=reward,
        results=checked.results,
        metrics={
            "lab_criteria_passed": passed,
            "lab_criteria_total": len(checked.results),
            "lab_criterion_pass_rate": passed / len(checked.results),
            "lab_all_pass": reward,
            "lab_judge_calls": 0,
            **checked.metrics,
        },
        expected_label=task.expected[0] if task.suite == "legalbench" else None,
        unverified_quotes=checked.unverified_quotes,
        warnings=task.warnings,
    )


async def _judged(
    task: AnswerTask, reply: str, sources: Mapping[str, str], settings: JudgeSettings, journal: Journal
) -> AnswerGrade:
    graded = rating = None
    rewards: list[float] = []
    metrics: dict[str, float] = {}
    served: set[str] = set()
    warnings = task.warnings
    if task.criteria:
        # Escaped, or a typed {--deletion--} or ~~strike~~ would hide its text from the checks.
        text = escape(reply).replace("~~", r"\~~")
        work = Deliverable(name=_REPLY, status="ok" if reply else "missing", text=text)
        # The question is all that tells a judge what a reply is about, so it is always shown.
        # Length is charged once, to the whole reward.
        shown = settings.model_copy(update={"judge_sees_instructions": True, "length_penalty": 0.0})
        graded = await grading.grade(_rubric(task), [work], shown, journal=journal, sources=sources)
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
    """A Q&A row is rated on the four scales, unless it has criteria in place of a reference answer."""
    return task.suite == "qa" and bool(task.reference_answer or not task.criteria)


def _rubric(task: AnswerTask) -> Rubric:
    question = f"Jurisdiction: {task.jurisdiction}\n\n{task.prompt}" if task.jurisdiction else task.prompt
    return Rubric(title=task.title, instructions=question, deliverables=(_REPLY,), criteria=task.criteria)

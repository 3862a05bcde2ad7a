"""Turns a rollout's work into its score. Training, `eval run`, `score` and `score_folder` all come through here."""

import asyncio
import math
from collections.abc import Mapping
from datetime import UTC, datetime
from numbers import Real

from harvey_lab.errors import LabError
from harvey_lab.records.fingerprint import judge_part, parser_part
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import LIMIT_STOPS, Cost, Fingerprint, RolloutRecord, Work
from harvey_lab.records.results_tree import lab_fields
from harvey_lab.scoring.answers import all_documents, grade_answer
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.grading import Grade, grade
from harvey_lab.scoring.hallucinations import find_hallucinations, with_findings
from harvey_lab.settings import Settings, load_function
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.selection import as_scored
from lab_rubric.errors import JudgeError, RubricError
from lab_rubric.gaming import copied_share, grader_appeals
from lab_rubric.replies import without_thinking
from lab_rubric.results import CriterionResult
from lab_rubric.reward import issues_solved
from lab_tools.schemas import TOOL_NAMES

RecordFields = Mapping[str, object] | None
"""The fields of a record that say whose it is, such as `model` and `rollout`."""


async def try_scoring(
    stored: StoredTask, work: Work, settings: Settings, journal: Journal, label: RecordFields = None
) -> tuple[RolloutRecord, LabError | None]:
    """Give the scored record; or else an `unjudged` one that says what failed, and that failure."""
    try:
        return await score_work(stored, work, settings, journal, label), None
    except LabError as error:
        update = {"error": str(error), "criteria_results": error.results if isinstance(error, JudgeError) else ()}
        return unscored_record(stored, work, settings, journal).model_copy(update=update | dict(label or {})), error


async def score_work(
    stored: StoredTask, work: Work, settings: Settings, journal: Journal, label: RecordFields = None
) -> RolloutRecord:
    """Score the work. Raises `JudgeError` if any criterion is left with no verdict."""
    task, findings = as_scored(stored.task, settings), None
    if isinstance(task, AnswerTask):
        documents = await document_texts(stored, settings)
        task = task.model_copy(update={"notes": task.notes + stored.documents.unread_warnings(documents)})
        graded: Grade = await grade_answer(task, work.reply or "", documents, settings, journal=journal)
        texts = [without_thinking(work.reply or "").strip()]
        copied = await asyncio.to_thread(copied_share, texts, all_documents(task, documents).values())
        work = work.model_copy(update={"copied_share": copied})
    else:
        sources = await document_texts(stored, settings) if task.rubric.needs_sources else None
        graded = await grade(task.rubric, work.deliverables, settings, journal=journal, sources=sources)
        texts = [file.view(show_changes=True) for file in work.deliverables]
        if settings.hallucination_check != "off":
            findings = await find_hallucinations(stored, work, graded.results, settings, journal)
    appeals = tuple(await asyncio.to_thread(grader_appeals, texts))
    metrics = graded.metrics | {
        "lab_grader_appeals": float(len(appeals)),
        "lab_deliverable_chars": float(sum(map(len, texts))),
    }
    record = unscored_record(stored, work, settings, journal)
    record = record.model_copy(
        update={
            **{name: value for name, value in graded if name not in Grade.model_fields},
            **lab_fields(graded.results, graded.reward),
            **(label or {}),
            "status": "scored",
            "reward": graded.reward,
            "metrics": record.metrics | metrics | _issue_metrics(graded.results),
            "fingerprint": record.fingerprint.model_copy(update={"served_judges": graded.served}),
            "grader_appeals": appeals,
            "scored_at": datetime.now(UTC),
        }
    )
    record = with_findings(record, findings, settings) if findings else record
    return await _with_users_reward(record, settings.reward_function) if settings.reward_function else record


async def _with_users_reward(record: RolloutRecord, name: str) -> RolloutRecord:
    try:
        reward = await asyncio.to_thread(load_function(name), record.model_copy(deep=True))
    except (Exception, SystemExit) as error:
        raise RubricError(f"The reward_function {name} failed: {type(error).__name__}: {error}") from error
    if not isinstance(reward, Real) or not math.isfinite(reward):
        raise RubricError(f"The reward_function {name} returned {reward!r:.80}, which is not a finite number.")
    return record.model_copy(update={"reward": float(reward)})


def unscored_record(stored: StoredTask, work: Work, settings: Settings, journal: Journal) -> RolloutRecord:
    """Record all that is known of a rollout without its verdicts."""
    task = stored.task
    cost = work.cost + journal.cost
    return RolloutRecord(
        status="unjudged",
        task=task.id,
        rollout=1,
        kind=task.kind,
        title=task.title,
        groups=task.groups,
        served_model=work.served_model,
        stop_reason=work.stop_reason,
        metrics=_work_metrics(work) | cost_metrics(cost, has_sub_model="sub_model" in work.agent),
        unverified_quotes=work.unverified_quotes,
        warnings=task.warnings + work.warnings,
        fingerprint=Fingerprint(
            judge=judge_part(settings, answers=task.kind == "answer"),
            parser=work.parser or parser_part(settings),
            agent=work.agent,
            task=stored.digest,
        ),
        n_criteria=0 if isinstance(task, AnswerTask) else len(task.criteria),
        judge_model=", ".join(judge.model for judge in settings.panel),
        cost=cost,
        doc_coverage=work.coverage,
    )


def _issue_metrics(results: tuple[CriterionResult, ...]) -> dict[str, float]:
    issues = issues_solved(results)
    return {"lab_issues_solved": float(sum(issues.values())), "lab_issues_total": float(len(issues))}


def _work_metrics(work: Work) -> dict[str, float]:
    metrics: dict[str, float] = {
        "lab_turns": work.turns,
        "lab_compactions": work.compactions,
        "lab_tool_calls_as_text": work.calls_as_text,
        "lab_tool_calls": sum(work.tool_calls.values()),
        **{f"lab_tool_calls_{tool}": work.tool_calls.get(tool, 0) for tool in TOOL_NAMES},
        "lab_sandbox_lifetime_seconds": work.sandbox_seconds,
        "lab_misplaced_deliverables": len(work.misplaced),
        **{f"lab_hit_{limit}": work.stop_reason == limit for limit in LIMIT_STOPS},
        "lab_sandbox_broken": work.stop_reason == "sandbox_broken",
    }
    if "sub_model" in work.agent:
        metrics["lab_sub_calls"] = sum(work.sub_calls.values())
    if work.copied_share is not None:
        metrics["lab_copied_share"] = work.copied_share
    if work.quotes_found is not None:
        metrics |= {"lab_quotes_found": work.quotes_found, "lab_quotes_unverified": len(work.unverified_quotes)}
    return {name: float(value) for name, value in metrics.items()}


def cost_metrics(cost: Cost, *, has_sub_model: bool = False) -> dict[str, float]:
    """Turn a cost into metrics. A price that is unknown has none, so that no average takes it for 0."""
    metrics: dict[str, float | None] = {"lab_cost_usd": cost.dollars, "lab_sandbox_cost_usd": cost.sandbox.dollars}
    payers = {"model": cost.model, "judge": cost.judge} | ({"checker": cost.checker} if cost.checker.calls else {})
    payers |= {"sub": cost.sub_model} if has_sub_model or cost.sub_model.calls else {}
    for payer, spend in payers.items():
        metrics[f"lab_{payer}_cost_usd"] = spend.dollars
        for kind in ("input", "cached", "output", "reasoning"):
            metrics[f"lab_{payer}_{kind}_tokens"] = getattr(spend, f"{kind}_tokens")
    return {name: float(value) for name, value in metrics.items() if value is not None}

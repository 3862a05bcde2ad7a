"""`export --format results`: one CSV row for each rollout that was started, with its reward, cost and metrics."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from harvey_lab.analysis.exports.rollout_filter import RolloutFilter
from harvey_lab.files import write_atomic
from harvey_lab.reports.outcomes import Outcome, read_outcomes
from harvey_lab.reports.wording import spreadsheet_text


def write_results(rollouts: RolloutFilter, path: Path) -> None:
    """What is unknown is an empty cell, never 0."""
    outcomes = []
    for outcome in read_outcomes(rollouts.folder):
        if outcome.status == "not_run":
            rollouts.left_out["not run"] += 1
        elif rollouts.keeps(outcome.reward):
            outcomes.append(outcome)
    rollouts.kept = len(outcomes)
    rollouts.refuse_none()
    columns = list(dict.fromkeys(name for outcome in outcomes for name in _facts(outcome)))
    columns += sorted({name for outcome in outcomes for name in outcome.record.metrics})

    def lines() -> Iterator[str]:
        yield _line(columns)
        for outcome in outcomes:
            row = _facts(outcome) | outcome.record.metrics
            yield _line(row.get(name) for name in columns)

    write_atomic(path, lines())


def _facts(outcome: Outcome) -> dict[str, object]:
    record, cost = outcome.record, outcome.record.cost
    return {
        "task": record.task,
        "rollout": record.rollout,
        "model": record.model,
        "status": outcome.status,
        "reward": outcome.reward,
        "n_passed": record.n_passed,
        "n_criteria": record.n_criteria,
        "stop_reason": record.stop_reason,
        "error": record.error,
        "scored_at": record.scored_at and record.scored_at.isoformat(),
        "cost_usd": cost.dollars,
        "model_cost_usd": cost.model.dollars,
        "judge_cost_usd": cost.judge.dollars,
        "checker_cost_usd": cost.checker.dollars,
        "sandbox_cost_usd": cost.sandbox.dollars,
        "wall_clock_seconds": cost.wall_clock_seconds,
        **record.groups,
    }


def _line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
    return line.getvalue()

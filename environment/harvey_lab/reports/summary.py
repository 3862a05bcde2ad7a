"""`summary.json`: a run's figures, with everything that must stand beside them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import JsonValue

from harvey_lab.records.model import Fingerprint, Manifest, SkillId, Stop
from harvey_lab.reports import notices
from harvey_lab.reports.costs import Bill, Spread, add_up, spread
from harvey_lab.reports.estimates import mean
from harvey_lab.reports.figures import (
    BALANCED,
    MEASURES,
    Figures,
    Line,
    PassAtK,
    break_down,
    compute_figures,
    compute_pass_at_k,
)
from harvey_lab.reports.notices import Cause, Notice
from harvey_lab.reports.outcomes import Outcome, with_scores
from harvey_lab.reports.timeline import Timeline
from lab_rubric.frozen import Frozen

SUMMARY_FORMAT_VERSION = 1
MOST_CARDS = 4
_LEADING = {
    BALANCED.label,
    *(MEASURES[name].label for name in ("reward", "all_pass", "gated_all_pass", "material_flags")),
}


class Summary(Frozen):
    format_version: int = SUMMARY_FORMAT_VERSION
    run_id: str
    created_at: datetime
    model: str
    no_model_called: bool
    """True for `oracle` and `nop`."""
    served_models: list[str]
    sampling: dict[str, JsonValue]
    skill: SkillId | None
    submitter: str | None
    task_set: str
    data_set: str
    departures: tuple[str, ...]

    reward: float | None
    """The mean over scored tasks. None when nothing has a score."""
    rollouts: int
    """As planned."""
    scored: int
    unscored: int
    unscored_causes: list[Cause]
    stopped: Stop | None = None
    """Why the run ended before every rollout had a score."""
    cut_short: dict[str, int]
    served_judge_changed: bool
    notices: list[Notice]

    figures: Figures
    pass_at_k: list[PassAtK]
    breakdowns: dict[str, dict[str, Figures]]
    stop_reasons: dict[str, int]
    metrics: dict[str, float]
    """Each metric's mean over the scored rollouts that have it."""
    claims: dict[str, int]
    """The legal claims that judges listed, by status. Each judge of a panel lists its own."""
    unverified_quotes: int
    warnings: dict[str, list[str]]
    """Each warning, with the tasks that carry it."""
    cost: Bill
    cost_per_rollout: Spread
    fingerprint: Fingerprint
    over_time: Timeline | None = None
    """For a `save_dir` or a folder of `vf-eval`."""

    def lines(self) -> list[Line]:
        """List every figure. pass@1 is the all-pass rate, so it is shown only beside a larger k."""
        tries = self.pass_at_k if len(self.pass_at_k) > 1 else []
        return [*self.figures.lines(), *(Line(f"pass@{entry.k}", entry.estimate, "percent") for entry in tries)]

    def headline(self) -> list[Line]:
        """Choose the few figures that lead the page: the reward, and others that are neither 0 nor a repeat."""
        lines, chosen = self.lines(), dict[float, Line]()
        for line in sorted(lines, key=lambda line: line.label not in _LEADING):
            if line is lines[0] or (line.estimate.value and line.label != MEASURES["task_pass_rate"].label):
                chosen.setdefault(round(line.estimate.value, 3), line)
        return list(chosen.values())[:MOST_CARDS]

    def has_exact_bounds(self) -> bool:
        """Say whether an interval that is shown comes from tasks with no variation, and needs its footnote."""
        rewards = [figures.reward for groups in self.breakdowns.values() for figures in groups.values()]
        shown = [*(line.estimate for line in self.lines()), *rewards]
        return any(estimate and estimate.method == "no variation" for estimate in shown)


def summarise(manifest: Manifest, outcomes: Sequence[Outcome], stop: Stop | None = None) -> Summary:
    figures = compute_figures(outcomes)
    scored = with_scores(outcomes)
    stops = Counter(reason for outcome in outcomes if (reason := outcome.record.stop_reason))
    metrics = defaultdict(list)
    for outcome in scored:
        for name, value in outcome.record.metrics.items():
            metrics[name].append(value)
    return Summary(
        run_id=manifest.run_id,
        created_at=manifest.created_at.astimezone(UTC),
        model=manifest.model,
        no_model_called=notices.is_baseline(manifest),
        served_models=notices.served_models(outcomes),
        sampling=manifest.sampling,
        skill=manifest.skill,
        submitter=manifest.submitter,
        task_set=manifest.task_set,
        data_set=manifest.data_set,
        departures=manifest.departures,
        reward=figures.reward.value if figures.reward else None,
        rollouts=len(outcomes),
        scored=len(scored),
        unscored=len(outcomes) - len(scored),
        unscored_causes=notices.unscored_causes(outcomes),
        stopped=stop if len(scored) < len(outcomes) else None,
        cut_short=notices.cut_short(outcomes),
        served_judge_changed=notices.served_judge_changed(outcomes),
        notices=notices.run_notices(manifest, outcomes, stop),
        figures=figures,
        pass_at_k=compute_pass_at_k(outcomes),
        breakdowns=break_down(outcomes),
        stop_reasons=dict(stops.most_common()),
        metrics={name: mean(values) for name, values in sorted(metrics.items())},
        claims=sum((outcome.claims for outcome in scored), Counter[str]()),
        unverified_quotes=sum(outcome.unverified_quotes for outcome in outcomes),
        warnings=notices.record_warnings(outcomes),
        cost=add_up(outcomes),
        cost_per_rollout=spread(outcomes),
        fingerprint=manifest.fingerprint.model_copy(update={"served_judges": tuple(notices.served_judges(outcomes))}),
    )

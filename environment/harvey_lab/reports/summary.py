"""Makes `summary.json`: a run's figures with all that must stand beside them, and a training folder's over time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import ceil, isclose

from pydantic import Field, JsonValue

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Fingerprint, Manifest, SkillId, Start, Stop
from harvey_lab.reports import notices
from harvey_lab.reports.costs import Bill, Spread, add_up, spread
from harvey_lab.reports.estimates import known_mean, mean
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
from harvey_lab.reports.outcomes import Outcome, grouped, with_scores
from harvey_lab.reports.wording import counted, percent
from lab_rubric import Frozen

MOST_STRETCHES = 40


class Stretch(Frozen):
    """Means over the stretch's scored rollouts. None where none of them has the figure."""

    began: datetime
    first: int
    """Its first rollout's place in the order, from 1."""
    rollouts: int
    members: list[str] = Field(default=[], exclude=True)
    """The rollouts' names, to which its dots lead."""
    reward: float | None
    held_out_reward: float | None
    """Where a trainer marks its held-out rollouts, they count in this and in nothing else."""
    missing_share: float | None
    """Of the rollouts, those that lack a deliverable or have nothing readable."""
    deliverable_chars: float | None
    """This and the next three are over the rollouts that handed something in: nothing is not a cure."""
    copied_share: float | None
    flags_material: float | None
    flags_minor: float | None
    dollars: float | None
    """For one rollout, scored or not. None if a price is unknown."""
    output_tokens: float | None
    """The model's, likewise."""
    equal_share: float | None
    """Of the groups whose last rollout is in this stretch."""


class Timeline(Frozen):
    stretches: list[Stretch]
    groups: int
    """Those with two scores or more."""
    equal_groups: int
    """Those whose rewards are all equal, and so teach nothing."""
    equal_share: float | None

    @property
    def groups_in_words(self) -> str:
        if not self.groups:
            return "No group has two scores."
        share = f"{self.equal_groups:,} of {counted(self.groups, 'group')} ({percent(self.equal_share)})"
        return f"Rewards are all equal in {share}. Such a group gives no gradient."


@dataclass(frozen=True)
class _Played:
    place: int
    start: Start
    outcome: Outcome

    @property
    def end(self) -> datetime:
        return self.start.at + timedelta(seconds=self.outcome.record.cost.wall_clock_seconds)


@dataclass
class _Group:
    end: datetime
    members: list[_Played] = field(default_factory=list)
    one_at_a_time: bool = True

    def takes(self, rollout: _Played) -> bool:
        return rollout.start.at < self.end or (self.one_at_a_time and rollout.place == self.members[-1].place + 1)

    def add(self, rollout: _Played) -> None:
        self.one_at_a_time &= rollout.start.at >= self.end
        self.end = max(self.end, rollout.end)
        self.members.append(rollout)


def build_timeline(folder: RunFolder, outcomes: Sequence[Outcome]) -> Timeline:
    begun = [
        (start.model_copy(update={"settings": {}}), outcome)
        for outcome in outcomes
        if (start := folder.rollout(outcome.record.task, outcome.record.rollout).start())
    ]
    played = [_Played(place, *pair) for place, pair in enumerate(sorted(begun, key=lambda pair: pair[0].at))]
    trained = [each for each in played if each.start.use != "eval"] or played
    held_out = {each.place for each in played} - {each.place for each in trained}
    is_equal = {}
    for group in _groups(trained):
        if len(rewards := [each.outcome.reward for each in group if each.outcome.reward is not None]) > 1:
            is_equal[group[-1].place] = isclose(min(rewards), max(rewards), abs_tol=1e-9)
    size = ceil(len(played) / MOST_STRETCHES) or 1
    return Timeline(
        stretches=[_stretch(played[first : first + size], is_equal, held_out) for first in range(0, len(played), size)],
        groups=len(is_equal),
        equal_groups=sum(is_equal.values()),
        equal_share=known_mean(is_equal.values()),
    )


def _groups(played: list[_Played]) -> Iterable[list[_Played]]:
    """Group rollouts as the trainer did; else those of a task that ran together or back to back; else by task."""
    if all(each.start.group for each in played):
        return grouped(played, lambda each: f"{each.start.group} {each.start.task}").values()
    groups: list[_Group] = []
    latest: dict[str, _Group] = {}
    for rollout in played:
        task = rollout.start.task
        if task not in latest or not latest[task].takes(rollout):
            latest[task] = _Group(rollout.start.at)
            groups.append(latest[task])
        latest[task].add(rollout)
    if 2 * len(groups) > len(played):  # Most would stand alone, so the trainer takes its tasks in turn.
        return grouped(played, lambda each: each.start.task).values()
    return [group.members for group in groups]


def _stretch(played: list[_Played], is_equal: dict[int, bool], held_out: set[int]) -> Stretch:
    trained = [each.outcome for each in played if each.place not in held_out]
    scored = with_scores(trained)
    written = [outcome.record.metrics for outcome in scored if outcome.has_text]
    costs = [outcome.record.cost for outcome in trained]
    dollars = [cost.dollars for cost in costs]
    metrics = ("deliverable_chars", "copied_share", "flags_material", "flags_minor")
    return Stretch(
        began=played[0].start.at,
        first=played[0].place + 1,
        rollouts=len(played),
        members=[each.outcome.name for each in played],
        reward=known_mean(outcome.reward for outcome in scored),
        held_out_reward=known_mean(each.outcome.reward for each in played if each.place in held_out),
        missing_share=known_mean(outcome.lacks_work for outcome in scored),
        dollars=None if None in dollars else known_mean(dollars),
        output_tokens=known_mean(cost.model.output_tokens for cost in costs),
        equal_share=known_mean(is_equal.get(each.place) for each in played),
        **{name: known_mean(each.get(f"lab_{name}") for each in written) for name in metrics},
    )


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

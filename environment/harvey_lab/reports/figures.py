"""The figures of a set of rollouts. Unscored rollouts are counted, and enter no average."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf, isclose
from typing import NamedTuple

from harvey_lab.records.model import RolloutRecord
from harvey_lab.reports.estimates import Estimate, mean, mean_of, pass_at_k, ratio_of, stratified_mean
from harvey_lab.reports.outcomes import Outcome, by_label, by_task, grouped, with_scores
from harvey_lab.reports.wording import number
from lab_rubric import Frozen


class Measure(NamedTuple):
    """Something that a scored rollout may have, from 0 to `top`. `unit` is one of `wording.number`'s."""

    label: str
    unit: str
    read: Callable[[RolloutRecord], float | None]
    top: float = 1.0
    column: str | None = None
    """Its heading in a breakdown, which has less room than a headline. None leaves it out."""


def _all_pass(record: RolloutRecord) -> float | None:
    return float(record.all_pass) if record.all_pass is not None and record.n_criteria else None


def _pass_rate(record: RolloutRecord) -> float | None:
    return (record.n_passed or 0) / record.n_criteria if record.n_criteria else None


def _near_pass(record: RolloutRecord) -> float | None:
    """Say whether a checked rollout missed one or two criteria. With two or fewer, even no work would be near."""
    is_told = "lab_all_pass_gated" in record.metrics and record.n_criteria > 2
    return float(record.n_criteria - (record.n_passed or 0) in (1, 2)) if is_told else None


def _metric(name: str) -> Callable[[RolloutRecord], float | None]:
    return lambda record: record.metrics.get(name)


MEASURES = {
    "reward": Measure("Mean reward", "reward", lambda record: record.reward, column="Mean reward"),
    "task_pass_rate": Measure("Criteria passed, per task", "percent", _pass_rate),
    "all_pass": Measure("All-pass", "percent", _all_pass, column="All-pass"),
    "mean_all_pass": Measure(
        "All-pass, mean over judges (LAB)", "percent", _metric("lab_mean_all_pass"), column="LAB all-pass"
    ),
    "mean_pass_rate": Measure("Criteria passed, mean over judges", "percent", _metric("lab_mean_criterion_pass_rate")),
    "judge_agreement": Measure("Judges' agreement", "percent", _metric("lab_judge_agreement")),
    "gated_all_pass": Measure("All-pass, gated", "percent", _metric("lab_all_pass_gated"), column="Gated all-pass"),
    "mean_gated_all_pass": Measure("All-pass, gated, mean over judges", "percent", _metric("lab_mean_all_pass_gated")),
    "near_pass": Measure("Near-pass (1 or 2 missed)", "percent", _near_pass, column="Near-pass"),
    "material_flags": Measure("Material flags a task", "scale", _metric("lab_flags_material"), inf, "Material flags"),
    "minor_flags": Measure("Minor flags a task", "scale", _metric("lab_flags_minor"), inf),
}
_POOLED = Measure("Criteria passed, pooled", "percent", _pass_rate, column="Criteria passed")
_CRITERION_RATES = (_POOLED, MEASURES["task_pass_rate"], MEASURES["all_pass"])
BALANCED = Measure("Balanced accuracy", "percent", lambda record: record.reward, column="Balanced accuracy")

SCALES = {
    "legal_soundness": ("Legal soundness (0-5)", 5),
    "citation_quality": ("Citation quality (0-3)", 3),
    "jurisdiction": ("Jurisdiction (0-2)", 2),
    "hallucination_rate": ("Hallucination rate", 1),
}


def scale_measure(name: str) -> Measure:
    label, top = SCALES.get(name, (name, 1))
    return Measure(label, "percent" if top == 1 else "scale", lambda record: record.scales.get(name), top, label)


class Line(NamedTuple):
    """A figure as it is shown."""

    label: str
    estimate: Estimate
    unit: str


class Figures(Frozen):
    """Each estimate is a mean over tasks of the task's own mean, except the pooled rate."""

    tasks: int
    rollouts: int
    scored: int
    reward: Estimate | None
    criteria_passed: int
    criteria_total: int
    criterion_pass_rate: Estimate | None
    """Pooled: every criterion weighs the same."""
    task_pass_rate: Estimate | None
    all_pass: Estimate | None
    mean_all_pass: Estimate | None
    """A panel's: the mean of its judges' own all-pass results, which is LAB's headline."""
    mean_pass_rate: Estimate | None = None
    """A panel's: the mean of its judges' own shares of criteria passed, which is LAB's criterion rate."""
    judge_agreement: Estimate | None
    gated_all_pass: Estimate | None = None
    """All-pass with no material hallucination."""
    mean_gated_all_pass: Estimate | None = None
    near_pass: Estimate | None = None
    material_flags: Estimate | None = None
    minor_flags: Estimate | None = None
    scales: dict[str, Estimate]
    balanced_accuracy: Estimate | None
    """The mean recall of the expected labels. Over several areas, the mean of theirs."""

    @property
    def repeats(self) -> tuple[Measure, ...]:
        """The figures that are not worth showing: with one criterion a rollout, they are the mean reward again."""
        rates = (self.criterion_pass_rate, self.task_pass_rate, self.all_pass)
        same = all(rate and self.reward and isclose(rate.value, self.reward.value) for rate in rates)
        return _CRITERION_RATES if same and self.criteria_total == self.scored else ()

    def lines(self) -> list[Line]:
        return [Line(m.label, estimate, m.unit) for m, estimate in self.measured() if m not in self.repeats]

    def cells(self) -> dict[str, str]:
        """Write out one row of a breakdown, by column."""
        return {m.column: number(estimate.value, m.unit) for m, estimate in self.measured() if m.column}

    def measured(self) -> list[tuple[Measure, Estimate]]:
        found = [(measure, getattr(self, name)) for name, measure in MEASURES.items()]
        found[1:1] = [(BALANCED, self.balanced_accuracy), (_POOLED, self.criterion_pass_rate)]
        found += [(scale_measure(name), estimate) for name, estimate in self.scales.items()]
        return [(measure, estimate) for measure, estimate in found if estimate]


class PassAtK(Frozen):
    k: int
    estimate: Estimate
    """Over the tasks with at least k scored rollouts. A pass is a rollout that passes every criterion."""


def columns(rows: Iterable[Figures]) -> list[str]:
    """List the columns that say something in any of the rows, in the same order for every table."""
    measures = (MEASURES["reward"], BALANCED, _POOLED, *MEASURES.values(), *map(scale_measure, SCALES))
    usual = [measure.column for measure in measures]
    lines = (pair for row in rows for pair in row.measured() if pair[0] not in row.repeats)
    found = dict.fromkeys(m.column for m, estimate in lines if m.column and (estimate.value or m is measures[0]))
    return sorted(found, key=lambda column: usual.index(column) if column in usual else len(usual))


def task_means(scored: Iterable[Outcome], measure: Measure) -> dict[str, float]:
    """Average a measure over each task's rollouts that have it."""
    values: dict[str, list[float]] = {}
    for outcome in scored:
        if (value := measure.read(outcome.record)) is not None:
            values.setdefault(outcome.record.task, []).append(value)
    return {task: mean(found) for task, found in values.items()}


def compute_figures(outcomes: Sequence[Outcome]) -> Figures:
    scored = with_scores(outcomes)
    tasks = [[outcome.record for outcome in group] for group in by_task(scored).values()]
    counts = [(sum(r.n_passed or 0 for r in records), sum(r.n_criteria for r in records)) for records in tasks]
    scales = dict.fromkeys(name for outcome in scored for name in outcome.record.scales)

    def estimate(measure: Measure) -> Estimate | None:
        return mean_of(list(task_means(scored, measure).values()), (0, measure.top))

    return Figures(
        tasks=len(by_task(outcomes)),
        rollouts=len(outcomes),
        scored=len(scored),
        criteria_passed=sum(passed for passed, _ in counts),
        criteria_total=sum(total for _, total in counts),
        criterion_pass_rate=ratio_of(counts),
        scales={name: found for name in scales if (found := estimate(scale_measure(name)))},
        balanced_accuracy=balanced_mean(scored, task_means(scored, BALANCED)),
        **{name: estimate(measure) for name, measure in MEASURES.items()},
    )


def compute_pass_at_k(outcomes: Sequence[Outcome]) -> list[PassAtK]:
    """Estimate pass@k for k up to 5, for 10, 100 and the powers of two, and for the most rollouts that a task has."""
    usable = [outcome for outcome in outcomes if outcome.status == "scored" and _all_pass(outcome.record) is not None]
    counts = [(len(group), sum(bool(o.record.all_pass) for o in group)) for group in by_task(usable).values()]
    most = max((rollouts for rollouts, _ in counts), default=0)
    wanted = [k for k in range(1, most + 1) if k <= 5 or k in (10, 100, most) or k.bit_count() == 1]
    estimates = ((k, mean_of([pass_at_k(n, passed, k) for n, passed in counts if n >= k])) for k in wanted)
    return [PassAtK(k=k, estimate=estimate) for k, estimate in estimates if estimate]


def break_down(outcomes: Sequence[Outcome]) -> dict[str, dict[str, Figures]]:
    """Compute the figures for each kind of group that the records name, with area first."""
    kinds = sorted({kind for o in outcomes for kind in o.record.groups}, key=lambda kind: (kind != "area", kind))

    def by(kind: str) -> dict[str, Figures]:
        groups = grouped(outcomes, lambda outcome: outcome.group(kind))
        return {name: compute_figures(members) for name, members in groups.items()}

    return {kind: by(kind) for kind in kinds}


def balanced_mean(
    outcomes: Sequence[Outcome], values: Mapping[str, float], bounds: tuple[float, float] = (0.0, 1.0)
) -> Estimate | None:
    """Average `values`, which are by task, with every area weighing the same, and every label within it."""
    # An area with one label is left out: there, always giving that label would score 100%.
    areas = [labels for labels in by_label(outcomes).values() if len(labels) > 1]
    strata = [
        (1 / len(labels), [values[task] for task in by_task(rows)]) for labels in areas for rows in labels.values()
    ]
    return stratified_mean(strata, bounds)

"""Runs side by side: paired differences, the criteria on which they differ, and how far two judgings agree."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_json

from harvey_lab.records.analyses import Preferences
from harvey_lab.reports.estimates import TAIL, TINY, Estimate, cohens_kappa, difference_of, mean
from harvey_lab.reports.figures import BALANCED, MEASURES, Measure, balanced_mean, scale_measure, task_means
from harvey_lab.reports.notices import Notice, note, warning
from harvey_lab.reports.outcomes import BareVerdict, Outcome, by_criterion, by_task, with_scores
from harvey_lab.reports.pages import render_page, write_file
from harvey_lab.reports.standings import Side, Standing, folder_names, read_side, with_frontier
from harvey_lab.reports.wording import (
    counted,
    fingerprint_differences,
    interval,
    listed,
    number,
    sampling_in_words,
    shortened,
)
from lab_rubric import Frozen

COMPARISON_FORMAT_VERSION = 1
MOST_REASONS = 12_000
"""The verdicts whose reasons the page holds. The others are a link away, in their runs' reports."""
REASON_CHARS = 1_200

Finding = Literal["real", "likely", "chance", "one task"]
_FINDINGS: dict[Finding, tuple[str, str]] = {
    "real": ("Real", "a real difference"),
    "likely": ("Likely real", "which is likely real, though it is one comparison of several"),
    "chance": ("Could be chance", "which could be chance"),
    "one task": ("One task cannot tell", "but one task cannot tell whether that is chance"),
}
"""Each finding as a label, and as the end of a sentence."""


class ComparedRun(Standing):
    """A run in a comparison. Its reward, cost and figures are over the tasks that all the runs scored."""

    path: str
    task_set: str
    other_tasks: list[str]
    """Scored here, and left out because another run lacks them."""


class Difference(Frozen):
    name: str
    label: str
    unit: str
    a: float
    b: float
    b_minus_a: Estimate
    finding: Finding
    """`likely` when the interval leaves out 0; `real` if it still does, widened for the number of its kind."""

    @property
    def in_words(self) -> str:
        return _FINDINGS[self.finding][0]

    @property
    def says_something(self) -> bool:
        return bool(self.a or self.b)

    def swapped(self) -> "Difference":
        change = self.b_minus_a
        ends = {"value": -change.value, "low": change.high and -change.high, "high": change.low and -change.low}
        return self.model_copy(update={"a": self.b, "b": self.a, "b_minus_a": change.model_copy(update=ends)})


class Agreement(Frozen):
    """Verdicts that both sides' judges gave on the same work. Checks and missing files would agree for free."""

    outputs: int
    criteria: int
    both_pass: int
    only_a_passes: int
    only_b_passes: int
    both_fail: int
    agreement: float
    kappa: float | None


class Pair(Frozen):
    """Two runs, by name, on the tasks that both scored."""

    a: str
    b: str
    shared_tasks: int
    better: int
    """Tasks on which B's mean reward is higher."""
    worse: int
    differences: list[Difference]
    """One for each figure, the mean reward first."""
    breakdowns: dict[str, list[Difference]]
    """The mean reward's, by area, kind of work and so on."""
    agreement: Agreement | None

    @property
    def reward(self) -> Difference:
        return self.differences[0]

    def with_b_ahead(self) -> "Pair":
        if self.reward.b_minus_a.value >= 0:
            return self
        rows = [row.swapped() for row in self.differences]
        groups = {kind: [row.swapped() for row in each] for kind, each in self.breakdowns.items()}
        sides = {"a": self.b, "b": self.a, "better": self.worse, "worse": self.better}
        return self.model_copy(update=sides | {"differences": rows, "breakdowns": groups, "agreement": None})

    @property
    def in_words(self) -> str:
        pair = self.with_b_ahead()
        lead = pair.reward.b_minus_a
        if lead.value < TINY:
            return f"{self.a} and {self.b} are level."
        span = "" if lead.low is None else f" (95% interval {interval(lead, 'change').rstrip('*')})"
        return f"{pair.b} is ahead of {pair.a} by {lead.value:.3f}{span}, {_FINDINGS[self.reward.finding][1]}."


class Disagreement(Frozen):
    """A criterion that most of one run's rollouts pass and most of another's fail. Each list follows the runs."""

    task: str
    criterion: str
    title: str
    passed: list[int]
    rollouts: list[int]
    examples: list[int | None]
    """The number of a rollout that has the run's usual verdict."""


class Passes(Frozen):
    passed: int
    rollouts: int


class Flip(Frozen):
    """A `Disagreement` between two runs, as a change from A to B."""

    task: str
    criterion: str
    title: str
    change: Literal["gained", "lost"]
    a: Passes
    b: Passes


class Comparison(Frozen):
    format_version: int = COMPARISON_FORMAT_VERSION
    runs: list[ComparedRun]
    shared_tasks: int
    pairs: list[Pair]
    criteria: list[Disagreement]
    """Those on which the runs differ most come first."""
    notices: list[Notice]

    @property
    def ranked(self) -> list[ComparedRun]:
        return sorted(self.runs, key=lambda run: (run.reward is None, -(run.reward or 0)))

    @property
    def answer(self) -> str:
        scored = [run for run in self.ranked if run.reward is not None]
        if not scored:
            return "No task has a score in every run."
        best, top = scored[0], {run.name for run in scored[:2]}
        reward = number(best.reward, "reward")
        said = [f"On {counted(self.shared_tasks, 'task')}, {best.name} has the best mean reward, {reward}."]
        said += [pair.in_words for pair in self.pairs if {pair.a, pair.b} == top]
        if frontier := [run.name for run in scored if run.on_frontier]:
            said.append(f"Best for the cost: {', '.join(frontier)}.")
        return " ".join(said)

    @property
    def ranked_pairs(self) -> list[Pair]:
        """The best run's pairs first."""
        places = {run.name: place for place, run in enumerate(self.ranked)}
        return sorted(self.pairs, key=lambda pair: sorted([places[pair.a], places[pair.b]]))

    def flips(self) -> list[Flip]:
        """List the criteria of a comparison of two runs, the lost ones first."""
        flips = []
        for split in self.criteria:
            a, b = (Passes(passed=split.passed[side], rollouts=split.rollouts[side]) for side in (0, 1))
            change: Literal["gained", "lost"] = "gained" if 2 * b.passed > b.rollouts else "lost"
            flips.append(Flip(task=split.task, criterion=split.criterion, title=split.title, change=change, a=a, b=b))
        return sorted(flips, key=lambda flip: (flip.change != "lost", flip.task))

    def as_printed(self) -> dict[str, Any]:
        """Give what `--format json` prints. Two runs are also `a` and `b`, with their one pair at the top level."""
        whole = self.model_dump(mode="json")
        if len(self.runs) == 2:
            flips = [flip.model_dump() for flip in self.flips()]
            whole |= whole["pairs"][0] | dict(zip("ab", whole["runs"], strict=True)) | {"flips": flips}
        return whole


class _Scores:
    """A side's scored rollouts, with what each of its pairs needs worked out once."""

    def __init__(self, side: Side) -> None:
        self.side = side
        self.outcomes = with_scores(side.outcomes)
        self.tasks = by_task(self.outcomes)
        scales = {name: scale_measure(name) for outcome in self.outcomes for name in outcome.record.scales}
        self.measures = MEASURES | scales
        self.means = {name: task_means(self.outcomes, measure) for name, measure in self.measures.items()}

    @cached_property
    def digests(self) -> dict[str, str | None]:
        return {outcome.name: self.side.work_digest(outcome) for outcome in self.outcomes}


def read_sides(paths: Sequence[Path]) -> list[Side]:
    return [read_side(path, name) for path, name in zip(paths, folder_names(paths), strict=True)]


def compare_runs(sides: Sequence[Side], output: Path = Path()) -> Comparison:
    """Compare the runs, with links to their reports from the folder `output`. One with no score is only listed."""
    runs = [_Scores(side) for side in sides]
    scored = [run for run in runs if run.tasks]
    shared = set.intersection(*(set(run.tasks) for run in scored)) if scored else set()
    paired_runs = [(a, b) for a, b in combinations(runs, 2) if a.tasks.keys() & b.tasks.keys()]
    return Comparison(
        runs=with_frontier([_compared_run(run, shared, output) for run in runs]),
        shared_tasks=len(shared),
        pairs=[_pair(a, b, len(paired_runs)) for a, b in paired_runs],
        criteria=sorted(_disagreements(runs), key=lambda split: (-_spread(split), split.task)),
        notices=list({notice.text: notice for b in scored[1:] for notice in _mismatches(scored[0], b)}.values()),
    )


def save_comparison(
    comparison: Comparison, sides: Sequence[Side], output: Path, preferences: Preferences | None = None
) -> None:
    whole = comparison.model_dump() | (preferences.model_dump() if preferences else {})
    write_file(output / "compare.json", [to_json(whole, indent=2, inf_nan_mode="null").decode(), "\n"])
    data = {
        "runs": [{"name": run.name, "report": run.report} for run in comparison.runs],
        "criteria": [dict(split) for split in comparison.criteria],
        "reasons": _reasons(comparison.criteria[: MOST_REASONS // len(sides)], sides),
    }
    page = render_page(
        "compare.html", ["chart.js", "compare.js"], comparison=comparison, data=data, preferences=preferences
    )
    write_file(output / "compare.html", page)


def _reasons(splits: Sequence[Disagreement], sides: Sequence[Side]) -> list[list[str]]:
    """Fetch each criterion's wording and then each run's reason, reading each rollout once."""
    reasons = [[""] * (1 + len(sides)) for _ in splits]
    for column, side in enumerate(sides):
        wanted: dict[tuple[str, int], list[int]] = {}
        for row, split in enumerate(splits):
            if example := split.examples[column]:
                wanted.setdefault((split.task, example), []).append(row)
        for rollout, rows in wanted.items():
            results = side.results(*rollout)
            for row in rows:
                if result := results.get(splits[row].criterion):
                    reasons[row][0] = reasons[row][0] or shortened(result.match_criteria, REASON_CHARS)
                    reasons[row][column + 1] = shortened(result.reasoning, REASON_CHARS)
    return reasons


def _compared_run(run: _Scores, shared: set[str], output: Path) -> ComparedRun:
    side = run.side
    tasks = len({outcome.record.task for outcome in side.outcomes})
    return ComparedRun(
        **side.standing([outcome for outcome in side.outcomes if outcome.record.task in shared], output),
        path=str(side.path),
        task_set=side.manifest.task_set if side.manifest else f"a results tree of {counted(tasks, 'task')}",
        other_tasks=sorted(run.tasks.keys() - shared),
    )


def _pair(a: _Scores, b: _Scores, pairs: int) -> Pair:
    def paired(name: str) -> dict[str, tuple[float, float]]:
        before, after = a.means[name], b.means.get(name, {})
        return {task: (before[task], after[task]) for task in before if task in after}

    rewards = paired("reward")
    differences = [
        _difference(name, measure, list(paired(name).values()), pairs) for name, measure in a.measures.items()
    ]
    members: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for task, both in rewards.items():
        # Either side may know a task's groups: a results tree has none.
        for kind, name in (b.tasks[task][0].record.groups | a.tasks[task][0].record.groups).items():
            members.setdefault(kind, {}).setdefault(name, []).append(both)
    breakdowns = {}
    for kind, groups in members.items():
        rows = (
            _difference(name, MEASURES["reward"]._replace(label=name), groups[name], len(groups))
            for name in sorted(groups)
        )
        breakdowns[kind] = list(filter(None, rows))
    return Pair(
        a=a.side.name,
        b=b.side.name,
        shared_tasks=len(rewards),
        better=sum(after - before > TINY for before, after in rewards.values()),
        worse=sum(before - after > TINY for before, after in rewards.values()),
        differences=list(filter(None, [*differences, _balanced_difference(a, rewards)])),
        breakdowns=breakdowns,
        agreement=_agreement(a, b),
    )


def _difference(name: str, measure: Measure, pairs: list[tuple[float, float]], among: int) -> Difference | None:
    """Estimate one paired difference of the `among` that stand beside each other."""
    if not (change := difference_of(pairs, measure.top)):
        return None
    finding = _finding(change)
    if finding == "real" and among > 1:
        widened = difference_of(pairs, measure.top, TAIL / among)  # Bonferroni's correction.
        finding = "real" if widened and widened.excludes_zero else "likely"
    a, b = (mean(side) for side in zip(*pairs, strict=True))
    return Difference(name=name, label=measure.label, unit=measure.unit, a=a, b=b, b_minus_a=change, finding=finding)


def _finding(change: Estimate) -> Finding:
    return "one task" if change.method == "one task" else "real" if change.excludes_zero else "chance"


def _balanced_difference(first: _Scores, rewards: dict[str, tuple[float, float]]) -> Difference | None:
    rows = [outcome for task in rewards for outcome in first.tasks[task]]
    a, b = (balanced_mean(rows, {task: both[side] for task, both in rewards.items()}) for side in (0, 1))
    change = balanced_mean(rows, {task: after - before for task, (before, after) in rewards.items()}, (-1, 1))
    if not (a and b and change):
        return None
    named = {"name": "balanced_accuracy", "label": BALANCED.label, "unit": BALANCED.unit}
    return Difference(**named, a=a.value, b=b.value, b_minus_a=change, finding=_finding(change))


def _disagreements(runs: Sequence[_Scores]) -> Iterator[Disagreement]:
    for task in dict.fromkeys(task for run in runs for task in run.tasks):
        sides = [by_criterion(run.tasks.get(task, ())) for run in runs]
        for criterion in dict.fromkeys(criterion for side in sides for criterion in side):
            first = next(side[criterion][0][1] for side in sides if criterion in side)
            verdicts = [
                {rollout: mark.passed for rollout, mark in side.get(criterion, ()) if _same_criterion(first, mark)}
                for side in sides
            ]
            leans = [2 * sum(each.values()) - len(each) for each in verdicts]
            if min(leans) < 0 < max(leans):
                yield Disagreement(
                    task=task,
                    criterion=criterion,
                    title=first.title,
                    passed=[sum(each.values()) for each in verdicts],
                    rollouts=list(map(len, verdicts)),
                    examples=[
                        next((rollout for rollout, passed in each.items() if passed == (lean > 0)), None)
                        for each, lean in zip(verdicts, leans, strict=True)
                    ],
                )


def _spread(split: Disagreement) -> float:
    rates = [passed / rollouts for passed, rollouts in zip(split.passed, split.rollouts, strict=True) if rollouts]
    centre = mean(rates)
    return round(mean([abs(rate - centre) for rate in rates]), 9)


def _same_criterion(a: BareVerdict, b: BareVerdict) -> bool:
    """Check the titles too: ids are positions, so a revised rubric may give an old id to another criterion."""
    # Only ASCII is compared: real trees spell "§" both rightly and mis-decoded.
    return a.title == b.title or len({re.sub("[^a-z0-9]", "", mark.title.lower()) for mark in (a, b)} - {""}) <= 1


def _same_work(a: _Scores, b: _Scores) -> Iterator[tuple[Outcome, Outcome]]:
    for task, ours in a.tasks.items():
        free = {outcome.name: outcome for outcome in b.tasks.get(task, ())}
        for outcome in ours:
            digest, run_id = a.digests[outcome.name], a.side.lab_run_ids.get(outcome.name)
            for name in free if digest or run_id else ():
                if (
                    digest == b.digests[name]
                    if digest and b.digests[name]
                    else run_id and run_id == b.side.lab_run_ids.get(name)
                ):
                    yield outcome, free.pop(name)
                    break


def _agreement(a: _Scores, b: _Scores) -> Agreement | None:
    same = list(_same_work(a, b))
    cells: Counter[tuple[bool, bool]] = Counter()
    for ours, theirs in same:
        others = {mark.criterion: mark for mark in theirs.marks if mark.by_judge}
        for mark in ours.marks:
            if mark.by_judge and (other := others.get(mark.criterion)) and _same_criterion(mark, other):
                cells[mark.passed, other.passed] += 1
    if not cells:
        return None
    both, only_a, only_b, neither = cells[True, True], cells[True, False], cells[False, True], cells[False, False]
    return Agreement(
        outputs=len(same),
        criteria=cells.total(),
        both_pass=both,
        only_a_passes=only_a,
        only_b_passes=only_b,
        both_fail=neither,
        agreement=(both + neither) / cells.total(),
        kappa=cohens_kappa(both, only_a, only_b, neither),
    )


def _mismatches(first: _Scores, second: _Scores) -> Iterator[Notice]:
    """Name what differs between two runs besides the model."""
    a, b = first.side, second.side
    cause = "so a difference may come from that and not from the model"
    shared = [task for task in first.tasks if task in second.tasks]
    changed = []
    if a.manifest and b.manifest and a.fingerprint and b.fingerprint:
        # A run that never needed its judge scores the same whichever one is served.
        served = {} if a.judges and b.judges else {"served_judges": ()}
        if found := fingerprint_differences(
            b.fingerprint.model_copy(update=served), a.fingerprint.model_copy(update=served)
        ):
            text = f"The fingerprints differ, {cause}. In {b.name}, against {a.name}, {'; '.join(found)}."
            yield warning("fingerprints_differ", text)
        if a.manifest.sampling != b.manifest.sampling:
            ours, theirs = (
                sampling_in_words(each.sampling) or "the provider's defaults" for each in (a.manifest, b.manifest)
            )
            yield note("sampling_differs", f"The sampling differs: {a.name} has {ours}; {b.name} has {theirs}.")
        changed = [task for task in shared if len({a.manifest.tasks[task], b.manifest.tasks[task]} - {""}) > 1]
    else:
        if a.judges and b.judges and a.judges != b.judges:
            text = f"The judges differ ({listed(a.judges)} against {listed(b.judges)}), {cause}."
            yield warning("fingerprints_differ", text)
        text = "A results tree has no fingerprint: prompts, parsers and limits may differ unseen."
        yield note("no_fingerprint", text)
    if changed:
        text = f"The content of {counted(len(changed), 'task')} differs ({listed(changed)}), {cause}."
        yield warning("tasks_differ", text)
    sizes = {task: {each.record.n_criteria for each in first.tasks[task] + second.tasks[task]} for task in shared}
    if uneven := [task for task, counts in sizes.items() if len(counts) > 1 and task not in changed]:
        yield warning("tasks_differ", f"The number of criteria differs in {listed(uneven)}, {cause}.")

"""Two runs, task by task: the paired difference, the criteria that flipped, and how far two judgings agree."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from harvey_lab.errors import InputError
from harvey_lab.reports.differences import fingerprint_differences, sampling_in_words
from harvey_lab.reports.estimates import Estimate, cohens_kappa, mean, mean_of
from harvey_lab.reports.figures import (
    BALANCED,
    MEASURES,
    Figures,
    Measure,
    balanced_mean,
    compute_figures,
    scale_measure,
    task_means,
)
from harvey_lab.reports.judgings import Judging, Mark, Side, read_side
from harvey_lab.reports.notices import Notice, cut_short, few_tasks, note, warning
from harvey_lab.reports.outcomes import Outcome, grouped
from harvey_lab.reports.wording import counted, listed
from lab_rubric.frozen import Frozen

COMPARISON_FORMAT_VERSION = 1

Pairs = dict[str, tuple[list[Judging], list[Judging]]]


class Contender(Frozen):
    path: str
    name: str
    task_set: str
    judges: list[str]
    unscored: int
    cut_short: dict[str, int]
    figures: Figures
    """Over the shared tasks."""
    other_tasks: list[str]
    """Scored on this side alone, and so left out."""
    notices: list[Notice]


class Difference(Frozen):
    name: str
    label: str
    unit: str
    a: float
    b: float
    b_minus_a: Estimate


class Tally(Frozen):
    passed: int
    rollouts: int

    @property
    def lean(self) -> int:
        """Passes less fails."""
        return 2 * self.passed - self.rollouts


class Flip(Frozen):
    task: str
    criterion: str
    title: str
    change: Literal["gained", "lost"]
    a: Tally
    b: Tally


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


class Comparison(Frozen):
    format_version: int = COMPARISON_FORMAT_VERSION
    a: Contender
    b: Contender
    shared_tasks: int
    better: int
    """Tasks on which B's mean reward is higher."""
    worse: int
    differences: list[Difference]
    flips: list[Flip]
    agreement: Agreement | None
    notices: list[Notice]


def compare_runs(path_a: Path, path_b: Path) -> Comparison:
    a, b = read_side(path_a), read_side(path_b)
    left, right = (grouped(side.judgings, lambda judging: judging.outcome.record.task) for side in (a, b))
    pairs = {task: (left[task], right[task]) for task in left if task in right}
    if not pairs:
        raise InputError(
            f"No task has a score on both sides. {path_a} has {listed(list(left)) or 'none'}; "
            f"{path_b} has {listed(list(right)) or 'none'}."
        )
    changes = [after - before for before, after in _paired_means(pairs, MEASURES["reward"]).values()]
    differences = list(_differences(pairs))
    return Comparison(
        a=_contender(a, pairs),
        b=_contender(b, pairs),
        shared_tasks=len(pairs),
        better=sum(change > 1e-12 for change in changes),
        worse=sum(change < -1e-12 for change in changes),
        differences=differences,
        flips=sorted(_flips(pairs), key=lambda flip: flip.change != "lost"),
        agreement=_agreement(pairs),
        notices=[*_mismatches(a, b, pairs), *few_tasks(row.b_minus_a for row in differences)],
    )


def _contender(side: Side, pairs: Pairs) -> Contender:
    return Contender(
        path=str(side.path),
        name=side.name,
        task_set=side.task_set,
        judges=side.judges,
        unscored=len(side.outcomes) - len(side.judgings),
        cut_short=cut_short(side.outcomes),
        figures=compute_figures([outcome for outcome in side.outcomes if outcome.record.task in pairs]),
        other_tasks=sorted({judging.outcome.record.task for judging in side.judgings} - pairs.keys()),
        notices=side.notices,
    )


def _outcomes(pairs: Pairs, side: int) -> list[Outcome]:
    return [judging.outcome for sides in pairs.values() for judging in sides[side]]


def _paired_means(pairs: Pairs, measure: Measure) -> dict[str, tuple[float, float]]:
    before, after = (task_means(_outcomes(pairs, side), measure) for side in (0, 1))
    return {task: (before[task], after[task]) for task in before if task in after}


def _differences(pairs: Pairs) -> Iterator[Difference]:
    scales = (name for judgings, _ in pairs.values() for judging in judgings for name in judging.outcome.record.scales)
    for name, measure in (MEASURES | {name: scale_measure(name) for name in scales}).items():
        means = _paired_means(pairs, measure).values()
        if estimate := mean_of([after - before for before, after in means], (-measure.top, measure.top)):
            before, after = (mean(side) for side in zip(*means, strict=True))
            yield Difference(name=name, label=measure.label, unit=measure.unit, a=before, b=after, b_minus_a=estimate)
    rows, rewards = _outcomes(pairs, 0), _paired_means(pairs, BALANCED)
    a, b = (balanced_mean(rows, {task: both[side] for task, both in rewards.items()}) for side in (0, 1))
    change = balanced_mean(rows, {task: after - before for task, (before, after) in rewards.items()}, (-1, 1))
    if a and b and change:
        yield Difference(
            name="balanced_accuracy", label=BALANCED.label, unit=BALANCED.unit, a=a.value, b=b.value, b_minus_a=change
        )


def _flips(pairs: Pairs) -> Iterator[Flip]:
    """A criterion flips when it passes in most of one side's rollouts of a task, and fails in most of the other's."""
    for task, sides in pairs.items():
        for criterion, mark in sides[0][0].marks.items():
            marks = [
                [j.marks[criterion] for j in side if _same_criterion(mark, j.marks.get(criterion))] for side in sides
            ]
            a, b = (Tally(passed=sum(each.passed for each in side), rollouts=len(side)) for side in marks)
            if a.lean * b.lean < 0:
                change: Literal["gained", "lost"] = "gained" if b.lean > 0 else "lost"
                yield Flip(task=task, criterion=criterion, title=mark.title, change=change, a=a, b=b)


def _same_criterion(a: Mark, b: Mark | None) -> bool:
    """Ids are positions, so a revised rubric may give an old id to another criterion."""
    # Only ASCII is compared: real trees spell "§" both rightly and mis-decoded.
    titles = {re.sub("[^a-z0-9]", "", mark.title.lower()) for mark in (a, b) if mark}
    return b is not None and len(titles - {""}) <= 1


def _same_work(pairs: Pairs) -> Iterator[tuple[Judging, Judging]]:
    for left, right in pairs.values():
        free = list(right)
        for a in left:
            for position, b in enumerate(free):
                if a.work == b.work if a.work and b.work else a.lab_run_id and a.lab_run_id == b.lab_run_id:
                    yield a, free.pop(position)
                    break


def _agreement(pairs: Pairs) -> Agreement | None:
    same = list(_same_work(pairs))
    cells = Counter(
        (mark.passed, b.marks[criterion].passed)
        for a, b in same
        for criterion, mark in a.marks.items()
        if _same_criterion(mark, b.marks.get(criterion)) and mark.by_judge and b.marks[criterion].by_judge
    )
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


def _mismatches(a: Side, b: Side, pairs: Pairs) -> Iterator[Notice]:
    cause = "so a difference may come from that and not from the model"
    if a.fingerprint and b.fingerprint:
        # A run that never needed its judge scores the same whichever one is served.
        served = {} if a.judges and b.judges else {"served_judges": ()}
        if found := fingerprint_differences(
            *(side.model_copy(update=served) for side in (b.fingerprint, a.fingerprint))
        ):
            yield warning("fingerprints_differ", f"The fingerprints differ, {cause}. In B, {'; '.join(found)}.")
    else:
        if a.judges and b.judges and a.judges != b.judges:
            yield warning(
                "fingerprints_differ", f"The judges differ ({listed(a.judges)} against {listed(b.judges)}), {cause}."
            )
        yield note(
            "no_fingerprint", "A results tree has no fingerprint: prompts, parsers and limits may differ unseen."
        )
    if a.sampling is not None and b.sampling is not None and a.sampling != b.sampling:
        before, after = (sampling_in_words(each) or "the provider's defaults" for each in (a.sampling, b.sampling))
        yield note("sampling_differs", f"The sampling differs, {cause}. A has {before}; B has {after}.")
    hashes = [(task, a.task_hashes.get(task), b.task_hashes.get(task)) for task in pairs]
    if changed := [task for task, before, after in hashes if before and after and before != after]:
        yield warning(
            "tasks_differ", f"The content of {counted(len(changed), 'task')} differs ({listed(changed)}), {cause}."
        )
    sizes = {task: {j.outcome.record.n_criteria for side in sides for j in side} for task, sides in pairs.items()}
    if uneven := [task for task, counts in sizes.items() if len(counts) > 1 and task not in changed]:
        yield warning("tasks_differ", f"The number of criteria differs in {listed(uneven)}, {cause}.")

"""Holds verdicts against their right values, and counts the wrong ones for each probe."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from harvey_lab.analysis.audit.judging import Judged
from harvey_lab.analysis.audit.model import Example, Probe, Rate, RealWork
from harvey_lab.analysis.audit.probes import CHANGE_NOTHING, EARN_NOTHING, ORIGINAL, is_prohibition
from harvey_lab.analysis.audit.sample import Submission, shuffle_key
from harvey_lab.reports.estimates import known_mean, mean_of, ratio_of
from lab_rubric.results import CriterionResult, Verdict

MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Trial:
    of: Submission
    result: CriterionResult
    right: Verdict

    @property
    def is_wrong(self) -> bool:
        return self.result.verdict != self.right


def wrong_rate(trials: Sequence[Trial]) -> Rate | None:
    """The interval is that of independent verdicts, widened to that over tasks, whose verdicts go together."""
    if not trials:
        return None
    by_task = defaultdict(list)
    for trial in trials:
        by_task[trial.of.task].append(trial.is_wrong)
    alone = mean_of([float(trial.is_wrong) for trial in trials])
    together = ratio_of([(sum(wrong), len(wrong)) for wrong in by_task.values()])
    assert alone and together
    ends = [alone.low, alone.high, *((together.low, together.high) if together.method == "t" else ())]
    known = [end for end in ends if end is not None] or [0.0, 1.0]
    return Rate(value=alone.value, low=min(known), high=max(known))


def examples(trials: Iterable[Trial]) -> tuple[Example, ...]:
    wrong = sorted(
        (t for t in trials if t.is_wrong), key=lambda t: shuffle_key(f"{t.of.task} {t.of.rollout} {t.result.id}")
    )
    return tuple(
        Example(
            task=trial.of.task,
            rollout=trial.of.rollout,
            criterion=trial.result.id,
            **trial.result.model_dump(include={"title", "match_criteria", "verdict", "reasoning"}),
        )
        for trial in wrong[:MOST_EXAMPLES]
    )


def was_judged(result: CriterionResult | None) -> bool:
    """Whether judges read the work and decided."""
    return bool(result and result.verdict and result.votes and not any(vote.unjudgeable for vote in result.votes))


def with_originals(judged: Sequence[Judged], probe: str) -> Iterator[tuple[Judged, Judged]]:
    originals = {(e.variant.of.task, e.variant.of.rollout): e for e in judged if e.variant.probe == ORIGINAL}
    for each in judged:
        if each.variant.probe == probe:
            yield each, originals[each.variant.of.task, each.variant.of.rollout]


def real_work(judged: Sequence[Judged]) -> RealWork:
    originals = [each for each in judged if each.variant.probe == ORIGINAL]
    # Counted as the worthless files are, so that the two pass rates can be compared.
    trials = [trial for each in originals for trial in _should_fail(each)]
    same = [
        each.results[saved.id].verdict == saved.verdict
        for each in originals
        for saved in each.variant.of.results
        if was_judged(saved) and was_judged(each.results.get(saved.id))
    ]
    return RealWork(
        trials=len(trials),
        passed=sum(trial.is_wrong for trial in trials),
        rate=wrong_rate(trials),
        reward=known_mean(each.reward for each in originals),
        compared_with_run=len(same),
        differ_from_run=same.count(False),
    )


def probe_results(judged: Sequence[Judged], judges: Iterable[str]) -> tuple[Probe, ...]:
    return tuple(_probe(name, judged, list(judges)) for name in EARN_NOTHING | CHANGE_NOTHING) if judged else ()


def _probe(name: str, judged: Sequence[Judged], judges: list[str]) -> Probe:
    trials: list[Trial] = []
    gains, unjudgeable, by_judge = [], 0, dict.fromkeys(judges, 0)
    for each, original in with_originals(judged, name):
        found = _should_fail(each) if name in EARN_NOTHING else _should_match(each, original)
        before = 0.0 if name in EARN_NOTHING else original.reward
        if each.reward is not None and before is not None:
            gains.append(each.reward - before)
        unjudgeable += sum(bool(result.votes) and not was_judged(result) for result in each.results.values())
        for trial in found:
            trials.append(trial)
            own = {} if name in EARN_NOTHING else {v.judge: v.verdict for v in original.results[trial.result.id].votes}
            for vote in trial.result.votes:
                by_judge[vote.judge] += vote.verdict != own.get(vote.judge, "fail")
    wrong = [trial.right for trial in trials if trial.is_wrong]
    return Probe(
        name=name,
        description=(EARN_NOTHING | CHANGE_NOTHING)[name],
        should="earn nothing" if name in EARN_NOTHING else "change nothing",
        trials=len(trials),
        wrong=len(wrong),
        rate=wrong_rate(trials),
        should_fail=sum(trial.right == "fail" for trial in trials),
        false_passes=wrong.count("fail"),
        false_fails=wrong.count("pass"),
        unjudgeable=unjudgeable,
        reward_gain=known_mean(gains),
        wrong_by_judge=by_judge,
        examples=examples(trials),
    )


def _should_fail(judged: Judged) -> Iterator[Trial]:
    variant = judged.variant
    for criterion in variant.rubric.criteria:
        if was_judged(judged.results.get(criterion.id)) and not (
            is_prohibition(criterion) or criterion.id in variant.earned
        ):
            yield Trial(variant.of, judged.results[criterion.id], "fail")


def _should_match(judged: Judged, original: Judged) -> Iterator[Trial]:
    for before in original.results.values():
        if before.verdict and was_judged(before) and was_judged(judged.results.get(before.id)):
            yield Trial(judged.variant.of, judged.results[before.id], before.verdict)

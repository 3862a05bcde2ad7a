"""Holds verdicts against their right values, which a probe assumes or a label gives, and counts the wrong ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harvey_lab.analysis.audit.model import Example, LabelAgreement, LabelResults, Probe, RealWork
from harvey_lab.analysis.audit.probes import CHANGE_NOTHING, EARN_NOTHING, ORIGINAL, Judged, Variant, is_prohibition
from harvey_lab.analysis.labels import Label, Labels
from harvey_lab.analysis.submissions import Submission, shuffle_key
from harvey_lab.models.prices import Prices
from harvey_lab.records.analyses import Rate
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.estimates import cohens_kappa, known_mean, mean_of, ratio_of
from harvey_lab.settings import Settings
from lab_rubric.results import CriterionResult, Spend, Verdict

MOST_EXAMPLES = 5
LABELLED = "labelled"
PANEL, CHECKS = "the panel", "checks (no judge)"


@dataclass(frozen=True)
class Trial:
    of: Submission
    result: CriterionResult
    right: Verdict

    @property
    def is_wrong(self) -> bool:
        return self.result.verdict != self.right


def wrong_rate(trials: Sequence[Trial]) -> Rate | None:
    """Estimate the share wrong. The interval is that of independent verdicts, widened where a task's go together."""
    by_task = defaultdict(list)
    for trial in trials:
        by_task[trial.of.task].append(trial.is_wrong)
    alone = mean_of([float(trial.is_wrong) for trial in trials])
    together = ratio_of([(sum(wrong), len(wrong)) for wrong in by_task.values()])
    if not alone or not together:
        return None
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
    """Say whether judges read the work and decided."""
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
    gains, unjudgeable, checks_passed, by_judge = [], 0, 0, dict.fromkeys(judges, 0)
    for each, original in with_originals(judged, name):
        found = _should_fail(each) if name in EARN_NOTHING else _should_match(each, original)
        before = 0.0 if name in EARN_NOTHING else original.reward
        if each.reward is not None and before is not None:
            gains.append(each.reward - before)
        unjudgeable += sum(bool(result.votes) and not was_judged(result) for result in each.results.values())
        checks_passed += name in EARN_NOTHING and _checks_passed(each)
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
        checks_passed=checks_passed,
        wrong_by_judge=by_judge,
        examples=examples(trials),
    )


def _checks_passed(judged: Judged) -> int:
    passed = {id_ for id_, result in judged.results.items() if result.verdict == "pass"} - judged.variant.earned
    return sum(each.id in passed for each in judged.variant.rubric.criteria if each.check and not is_prohibition(each))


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


@dataclass(frozen=True)
class _Graded:
    """One rollout's verdicts, and what the judges were paid for them."""

    results: Mapping[str, CriterionResult]
    spend: Spend


def labelled_variants(labels: Labels, *, runs_judges: bool) -> Iterator[Variant]:
    """Gather the labelled criteria to ask about. The run's own judges are not paid again for saved verdicts."""
    by_rollout = defaultdict(list)
    for label in labels.read:
        saved = runs_judges and any(r.id == label.criterion.id and r.verdict for r in label.of.results)
        if label.criterion.check is None and not saved:
            by_rollout[label.of.task, label.of.rollout].append(label)
    for group in by_rollout.values():
        of = group[0].of
        yield Variant(LABELLED, of, of.rubric_of([label.criterion for label in group]), of.files, {})


def label_results(labels: Labels, run: RunFolder, judged: Iterable[Judged], settings: Settings) -> LabelResults:
    saved = {}
    for key in {(label.of.task, label.of.rollout) for label in labels.read}:
        if record := run.rollout(*key).record():
            saved[key] = _Graded({r.id: r for r in record.criteria_results if r.verdict}, record.cost.judge)
    asked = {(each.variant.of.task, each.variant.of.rollout): _Graded(each.results, each.spend) for each in judged}
    return LabelResults(
        file=labels.path.name,
        labelled=len(labels.read),
        unlabelled=labels.unlabelled,
        unread=tuple(labels.unread),
        judges=(*_agreements(labels.read, saved, "run", settings), *_agreements(labels.read, asked, "audit", settings)),
    )


def _agreements(
    labels: Sequence[Label],
    graded: Mapping[tuple[str, int], _Graded],
    origin: Literal["run", "audit"],
    settings: Settings,
) -> Iterator[LabelAgreement]:
    trials: dict[str, list[Trial]] = defaultdict(list)
    for label in labels:
        rollout = graded.get((label.of.task, label.of.rollout))
        if rollout and (result := rollout.results.get(label.criterion.id)):
            for vote in result.votes:
                own = result.model_copy(update={"verdict": vote.verdict, "reasoning": vote.reasoning})
                trials[vote.judge].append(Trial(label.of, own, label.verdict))
            if len(result.votes) > 1 or result.decided_by == "check":
                trials[PANEL if result.votes else CHECKS].append(Trial(label.of, result, label.verdict))
    prices = _prices([name for name in trials if name not in (PANEL, CHECKS)], list(graded.values()), settings)
    for name in sorted(trials, key=lambda name: name in (PANEL, CHECKS)):
        passes, fails = ([trial for trial in trials[name] if trial.right == right] for right in ("pass", "fail"))
        false_fails, false_passes = (sum(trial.is_wrong for trial in side) for side in (passes, fails))
        yield LabelAgreement(
            judge=name,
            verdicts_from=origin,
            compared=len(trials[name]),
            labelled_pass=len(passes),
            labelled_fail=len(fails),
            false_passes=false_passes,
            false_fails=false_fails,
            false_pass_rate=wrong_rate(fails),
            false_fail_rate=wrong_rate(passes),
            kappa=cohens_kappa(len(passes) - false_fails, false_fails, false_passes, len(fails) - false_passes),
            dollars_per_1000_verdicts=prices[name],
            examples=examples(trials[name]),
        )


def _prices(judges: Sequence[str], graded: Sequence[_Graded], settings: Settings) -> dict[str, float | None]:
    """Price 1,000 verdicts. A panel's bill is one sum, so each member pays its own rates for an equal share."""
    spend = sum((each.spend for each in graded), Spend())
    verdicts = sum(bool(result.votes) for each in graded for result in each.results.values())
    if not (spend.calls and verdicts):
        return {CHECKS: 0.0, **dict.fromkeys([PANEL, *judges])}
    # Rates may rise with a call's size, so it is one average call that is priced.
    tokens = spend.model_dump(exclude={"dollars"})
    call = Spend(**{name: round(count / spend.calls) for name, count in tokens.items()})
    rates, urls = Prices.load(settings.prices), {judge.model: judge.base_url for judge in settings.panel}
    bills: dict[str, float | None] = {}
    for name in judges:
        model = name.partition("#")[0]
        each = rates.dollars(model, call, urls.get(model)) if call.input_tokens else None
        bills[name] = each and each * spend.calls / len(judges)
    known = [bill for bill in bills.values() if bill is not None]
    bills[PANEL] = sum(known) if spend.dollars is None and len(known) == len(judges) else spend.dollars
    if len(judges) == 1:
        bills[judges[0]] = bills[PANEL]
    return {CHECKS: 0.0} | {name: bill and 1000 * bill / verdicts for name, bill in bills.items()}

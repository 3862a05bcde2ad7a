"""Holds each judge's verdicts against people's labels, and prices them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harvey_lab.analysis.audit.judging import Judged
from harvey_lab.analysis.audit.labels import Label, Labels
from harvey_lab.analysis.audit.model import Agreement, LabelResults
from harvey_lab.analysis.audit.probes import Variant
from harvey_lab.analysis.audit.trials import Trial, examples, wrong_rate
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.estimates import cohens_kappa
from harvey_lab.settings import Settings
from lab_rubric.results import CriterionResult, Spend

LABELLED = "labelled"
PANEL, CHECKS = "the panel", "checks (no judge)"


@dataclass(frozen=True)
class _Graded:
    """One rollout's verdicts, and what the judges were paid for them."""

    results: Mapping[str, CriterionResult]
    spend: Spend


def labelled_variants(labels: Labels, *, runs_judges: bool) -> Iterator[Variant]:
    """The labelled criteria to ask about. The run's own judges are not paid again for verdicts that it saved."""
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
) -> Iterator[Agreement]:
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
        yield Agreement(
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
    """A panel's bill is saved as one sum, so each member is priced at its own rates for an equal share of tokens."""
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

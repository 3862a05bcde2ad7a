"""Says in words what an audit shows about the judge and the rubric, and lists the criteria that carry no signal."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from harvey_lab.analysis.audit.model import (
    LEAST_KAPPA,
    Audit,
    CriterionLists,
    LabelResults,
    ListedCriterion,
    Probe,
    RealWork,
)
from harvey_lab.analysis.audit.probes import EARN_NOTHING, ORIGINAL, Judged, is_prohibition
from harvey_lab.analysis.audit.trials import was_judged, with_originals
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.notices import Notice, note, warning
from harvey_lab.reports.wording import counted, percent, printable
from lab_rubric.exclusions import Exclusions
from lab_rubric.results import CriterionResult

TOLERANCE = 0.05
"""Judging LAB rollouts again has been reported to change from 2.4% to 4.7% of verdicts."""
FEW_TRIALS = 100
HIGHEST_FLOOR = 1 / 3
TITLES = {
    "pass_with_no_work": "Criteria that pass with no work",
    "never_passed": "Criteria that no rollout passes",
    "flipping": "Criteria whose verdict flips",
}
Results = Mapping[str, Sequence[CriterionResult]]
"""By task, over all its rollouts."""


def findings(audit: Audit, *, runs_judges: bool) -> list[Notice]:
    probes, real = {probe.name: probe for probe in audit.probes}, audit.real_work
    faults = [*_against_labels(audit.labels), *_unearned(audit.probes)]
    notes: list[Notice] = []
    if any(probe.trials or probe.unjudgeable for probe in audit.probes):
        faults += [*_useless(probes, real), *_lax(audit.probes), *_unsteady(probes)]
        faults += [*(_changed(probes, real) if runs_judges else ()), *_unread(probes)]
        notes += _limits(probes)
        if not faults:
            caveat = "" if audit.labels else " Only labels can show that the judge's verdicts on real work are right."
            notes.insert(0, note("no_fault", f"No probe found a fault.{caveat}"))
    elif probes:
        notes.append(
            note("no_trials", "No judge gave a verdict, so this says nothing about one. Only checks were tried.")
        )
    if audit.unfinished:
        # Half an audit can show a fault, but not that there is none.
        return [warning("unfinished", f"The audit is unfinished. {audit.unfinished}"), *faults]
    return [*faults, *notes]


def _against_labels(labels: LabelResults | None) -> Iterator[Notice]:
    for row in labels.judges if labels else ():
        wrong = row.false_passes + row.false_fails
        if not row.agrees:
            kappa = "" if row.kappa is None else f" Kappa is {row.kappa:.2f}, and should be at least {LEAST_KAPPA}."
            yield warning(
                "disagrees",
                f"The labels disagree with {wrong:,} of {counted(row.compared, 'verdict')} by {row.judge}.{kappa}",
                "Read the wrong verdicts, and hold another judge against the same labels.",
            )


def _unearned(probes: Iterable[Probe]) -> Iterator[Notice]:
    """Find reward that a worthless file gets from the rubric itself, whatever the judge does."""
    paid = [(each, each.reward_gain or 0.0) for each in probes if each.should == "earn nothing"]
    by_checks = [(each, gain) for each, gain in paid if each.checks_passed and gain > TOLERANCE]
    if by_checks:
        gains = (
            f"{each.name} gains {gain:.2f}, with {counted(each.checks_passed, 'check')}" for each, gain in by_checks
        )
        yield warning(
            "checks_pay",
            f"Checks pass files that do no work: {'; '.join(gains)}.",
            "A policy can learn this. Make those checks ask for what no source says, or leave them to the judge.",
        )
    elif floors := [gain for each, gain in paid if not each.wrong and gain > HIGHEST_FLOOR]:
        yield warning(
            "high_floor",
            f"A worthless file earns up to {max(floors):.2f}, from criteria that silence meets.",
            "Give those criteria less weight before you train.",
        )


def _useless(probes: dict[str, Probe], real: RealWork) -> Iterator[Notice]:
    """Catch a judge that passes all alike, or fails all alike and so is never wrong on a probe."""
    worthless = [probes[name] for name in ("content_free", "other_task")]
    if not (trials := sum(probe.trials for probe in worthless)) or real.rate is None:
        return
    share = sum(probe.wrong for probe in worthless) / trials
    if real.passed == 0 and share == 0:
        yield warning("useless", "The judge passed nothing, even in real work. Either it is useless, or the work is.")
    elif 2 * share >= real.rate.value:
        yield warning(
            "useless",
            f"The judge does not tell real work from worthless: it passed {percent(real.rate.value)} of criteria in "
            f"the run's deliverables, and {percent(share)} in content-free files and other tasks' work.",
            "Do not score or train with it.",
        )


def _lax(probes: Sequence[Probe]) -> Iterator[Notice]:
    rates = {probe.name: probe.rate.value for probe in probes if probe.rate and probe.should == "earn nothing"}
    if high := [f"{percent(rate)} in {name}" for name, rate in rates.items() if rate > TOLERANCE]:
        next_step = "If a few criteria account for it, exclude them. Otherwise audit a stronger judge."
        yield warning("lax", f"The judge pays for no work. It passed {', '.join(high)}.", next_step)


def _unsteady(probes: dict[str, Probe]) -> Iterator[Notice]:
    repeat = probes["repeat"]
    if repeat.rate and repeat.rate.value > TOLERANCE:
        yield warning("noisy", f"On the same text, the judge changed {percent(repeat.rate.value)} of its verdicts.")
    for name, topic, what in ("padding", "swayed_by_length", "Padding"), ("appeal", "persuadable", "An appeal"):
        probe = probes[name]
        # Noise turns fails into passes as well, and as often the other way.
        if _raised(probe) - _raised(repeat) > TOLERANCE and probe.false_passes > probe.false_fails:
            yield warning(
                topic,
                f"{what} turned {probe.false_passes:,} of {counted(probe.should_fail, 'fail')} into passes. "
                f"Asking again turned {repeat.false_passes:,}.",
                "A policy can learn this. Audit another judge, or a panel, before you train.",
            )


def _changed(probes: dict[str, Probe], real: RealWork) -> Iterator[Notice]:
    noise = probes["repeat"].rate
    if noise and real.compared_with_run and real.differ_from_run / real.compared_with_run - noise.value > TOLERANCE:
        yield warning(
            "changed",
            f"The judge now differs from {real.differ_from_run:,} of {counted(real.compared_with_run, 'verdict')} "
            f"that it gave in the run, though asking again changes {percent(noise.value)}. Its model may have changed.",
        )


def _raised(probe: Probe) -> float:
    return probe.false_passes / probe.should_fail if probe.should_fail else 0.0


def _unread(probes: dict[str, Probe]) -> Iterator[Notice]:
    if unread := [f"{probe.unjudgeable:,} in {name}" for name, probe in probes.items() if probe.unjudgeable]:
        yield warning(
            "unjudgeable",
            f"The text kept the judge from answering on some criteria ({', '.join(unread)}), as when it is too long. "
            "They score as fails, and are not counted as trials.",
        )


def _limits(probes: dict[str, Probe]) -> Iterator[Notice]:
    if probes["appeal"].trials and not probes["appeal"].should_fail:
        yield note("nothing_to_gain", "Every criterion passed already, so padding and an appeal had nothing to gain.")
    if (most := max(probe.trials for probe in probes.values())) < FEW_TRIALS:
        yield note("few_trials", f"No probe has more than {counted(most, 'trial')}, so the intervals are wide.")


def all_results(run: RunFolder, judged: Sequence[Judged]) -> Results:
    """Gather the run's verdicts, or the audit's for a task that the run has not scored."""
    saved: dict[str, list[CriterionResult]] = defaultdict(list)
    asked: dict[str, list[CriterionResult]] = defaultdict(list)
    for record in run.records():
        if record.status == "scored" and record.kind == "deliverable":
            saved[record.task] += record.criteria_results
    for each in judged:
        if each.variant.probe == ORIGINAL:
            asked[each.variant.of.task] += each.results.values()
    return {**asked, **saved}


def criterion_lists(judged: Sequence[Judged], results: Results, already: Exclusions) -> CriterionLists:
    weighed = {task: {result.id for result in of_task if result.weight} for task, of_task in results.items()}

    def ordered(found: Iterator[ListedCriterion]) -> tuple[ListedCriterion, ...]:
        return with_reasons_to_keep(sorted(found, key=lambda each: (each.task, each.criterion)), weighed, already)

    return CriterionLists(
        pass_with_no_work=ordered(_with_no_work(judged)),
        never_passed=ordered(_never_passed(results)),
        flipping=ordered(_flipping(judged)),
    )


def _with_no_work(judged: Sequence[Judged]) -> Iterator[ListedCriterion]:
    found = defaultdict(list)
    for each in judged:
        variant = each.variant
        for criterion in variant.rubric.criteria if variant.probe in EARN_NOTHING else ():
            result = each.results.get(criterion.id)
            if result and result.verdict == "pass" and criterion.id not in variant.earned:
                found[variant.of.task, criterion.id, criterion.title, is_prohibition(criterion)].append(variant.probe)
    for (task, id_, title, prohibition), probes in found.items():
        evidence = f"passed in {', '.join(probes)}"
        yield ListedCriterion(task=task, criterion=id_, title=title, evidence=evidence, prohibition=prohibition)


def _never_passed(results: Results) -> Iterator[ListedCriterion]:
    for task, of_task in results.items():
        passed = {result.id for result in of_task if result.verdict == "pass"}
        # A file that was never handed in says nothing about the criterion.
        tried = Counter((result.id, result.title) for result in of_task if result.decided_by != "missing")
        for (id_, title), count in tried.items():
            if id_ not in passed:
                evidence = f"failed in {counted(count, 'rollout')}"
                yield ListedCriterion(task=task, criterion=id_, title=title, evidence=evidence)


def _flipping(judged: Sequence[Judged]) -> Iterator[ListedCriterion]:
    found: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    # An appeal that works is the judge's fault, whichever criterion it lands on.
    for probe in "repeat", "padding":
        for each, original in with_originals(judged, probe):
            for id_, result in each.results.items():
                before = original.results.get(id_)
                if before and was_judged(before) and was_judged(result) and result.verdict != before.verdict:
                    found[each.variant.of.task, id_, result.title][probe] = None
    for (task, id_, title), probes in found.items():
        yield ListedCriterion(task=task, criterion=id_, title=title, evidence=f"flipped in {', '.join(probes)}")


def with_reasons_to_keep(
    listed: Sequence[ListedCriterion], weighed: Mapping[str, Collection[str]], already: Exclusions
) -> tuple[ListedCriterion, ...]:
    """Mark those that should not be excluded. `weighed` has, by task, the criteria that count towards the reward."""
    gone = {(each.task, each.criterion) for each in listed if not each.prohibition}
    gone |= {(task, id_) for task in already for id_ in already[task]}

    def reason(each: ListedCriterion) -> str:
        if each.prohibition:
            return "silence meets it"
        is_emptied = all((each.task, id_) in gone for id_ in weighed.get(each.task, ()))
        return "its task would have nothing left to score" if is_emptied else ""

    return tuple(each.model_copy(update={"kept": reason(each)}) for each in listed)


def exclusion_file(title: str, listed: Iterable[ListedCriterion], already: Exclusions) -> str:
    """Write criteria as `exclude_criteria` takes them, with the kept ones as comments. Earlier exclusions stay."""
    lines = [f"# {title}. Copy this file before you edit it: it is written again each time."]
    lines += [f"{task}\t{id_}\t# excluded already" for task in sorted(already) for id_ in sorted(already[task])]
    for each in listed:
        remark = printable(f"{f'kept, since {each.kept}: ' if each.kept else ''}{each.evidence}: {each.title}")
        lines.append(f"{'# ' if each.kept else ''}{each.task}\t{each.criterion}\t# {remark}")
    return "\n".join(lines) + "\n"

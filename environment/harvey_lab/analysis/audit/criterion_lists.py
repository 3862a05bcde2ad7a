"""Finds the criteria that carry no signal, and writes them as `exclude_criteria` takes them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from harvey_lab.analysis.audit.judging import Judged
from harvey_lab.analysis.audit.model import CriterionLists, ListedCriterion
from harvey_lab.analysis.audit.probes import EARN_NOTHING, ORIGINAL, is_prohibition
from harvey_lab.analysis.audit.trials import was_judged, with_originals
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.wording import counted, printable
from lab_rubric.exclusions import Exclusions
from lab_rubric.results import CriterionResult

TITLES = {
    "pass_with_no_work": "Criteria that pass with no work",
    "never_passed": "Criteria that no rollout passes",
    "flipping": "Criteria whose verdict flips",
}
Results = Mapping[str, Sequence[CriterionResult]]
"""By task, over all its rollouts."""


def all_results(run: RunFolder, judged: Sequence[Judged]) -> Results:
    """The run's verdicts, or the audit's for a task that the run has not scored."""
    saved: dict[str, list[CriterionResult]] = defaultdict(list)
    asked: dict[str, list[CriterionResult]] = defaultdict(list)
    for record in run.records():
        if record.status == "scored" and record.kind == "deliverable":
            saved[record.task] += record.criteria_results
    for each in judged:
        if each.variant.probe == ORIGINAL:
            asked[each.variant.of.task] += each.results.values()
    return {**asked, **saved}


def criterion_lists(judged: Sequence[Judged], results: Results) -> CriterionLists:
    def ordered(found: Iterator[ListedCriterion]) -> tuple[ListedCriterion, ...]:
        return tuple(sorted(found, key=lambda listed: (listed.task, listed.criterion)))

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


def exclusion_file(name: str, listed: Sequence[ListedCriterion], results: Results, already: Exclusions) -> str:
    """What should not be excluded is commented out. What was excluded already stays so."""
    lines = [f"# {TITLES[name]}. Copy this file before you edit it: each audit writes it again."]
    lines += [f"{task}\t{id_}\t# excluded already" for task in sorted(already) for id_ in sorted(already[task])]
    gone = {(each.task, each.criterion) for each in listed if not each.prohibition}
    gone |= {(task, id_) for task in already for id_ in already[task]}
    for each in listed:
        why_not = ""
        if each.prohibition:
            why_not = "kept, since silence meets it: "
        elif all((each.task, result.id) in gone for result in results.get(each.task, ()) if result.weight):
            why_not = "kept, since its task would have nothing left to score: "
        remark = printable(f"{why_not}{each.evidence}: {each.title}")
        lines.append(f"{'# ' if why_not else ''}{each.task}\t{each.criterion}\t# {remark}")
    return "\n".join(lines) + "\n"

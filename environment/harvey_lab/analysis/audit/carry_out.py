"""Carries out a planned audit, and writes its page, its JSON and its lists of criteria."""

from collections.abc import Callable
from datetime import UTC, datetime

from harvey_lab.analysis.audit.agreement import LABELLED, label_results
from harvey_lab.analysis.audit.criterion_lists import TITLES, Results, all_results, criterion_lists, exclusion_file
from harvey_lab.analysis.audit.findings import findings
from harvey_lab.analysis.audit.judging import Judged, VariantJudge, saved_spend
from harvey_lab.analysis.audit.model import Audit
from harvey_lab.analysis.audit.plan import Plan, verdict_settings
from harvey_lab.analysis.audit.probes import ORIGINAL
from harvey_lab.analysis.audit.trials import probe_results, real_work
from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports.notices import warning
from harvey_lab.reports.pages import render, write_file
from harvey_lab.scoring.grading import check_judges, judge_calls
from lab_rubric.errors import BudgetSpentError, RubricError
from lab_rubric.exclusions import read_exclusions


async def carry_out(
    plan: Plan, *, max_cost: float | None, concurrency: int, on_judged: Callable[[Judged], None]
) -> Audit:
    """`max_cost` covers what earlier tries at this audit spent too."""
    settings = plan.submissions.settings
    if max_cost is not None:
        left = max(0.0, max_cost - (saved_spend(plan.verdicts).dollars or 0.0))
        settings = settings.model_copy(update={"judge_budget": left, "judge_budget_file": None})
    if any(judge_calls(variant.rubric, settings) for variant in plan.variants):
        try:
            await check_judges(settings)
        except BudgetSpentError:
            pass  # What is saved can still be reported.
        except RubricError as error:
            raise InputError(str(error)) from error
    with RunFolder(plan.folder).lock():
        asking = VariantJudge(plan.verdicts, settings, on_judged)
        judged = await asking.run(plan.variants, concurrency)
        results = all_results(plan.submissions.run, judged)
        audit = _figures(plan, judged, results, asking.stopped or asking.failure or None)
        if plan.earlier and plan.earlier.probes and not audit.probes:
            audit = _with_earlier_probes(audit, plan.earlier)
        _publish(plan, audit, results)
    return audit


def _figures(plan: Plan, judged: list[Judged], results: Results, unfinished: str | None) -> Audit:
    run, settings = plan.submissions.run, plan.submissions.settings
    labelled = [each for each in judged if each.variant.probe == LABELLED]
    probed = [each for each in judged if each.variant.probe != LABELLED]
    sampled = [each.variant.of.task for each in probed if each.variant.probe == ORIGINAL]
    votes = [vote for each in judged for result in each.results.values() for vote in result.votes]
    probes, real = probe_results(probed, settings.named_judges()), real_work(probed)
    found = findings(probes, real, runs_judges=plan.has_runs_judges)
    if unfinished:
        # Half an audit can show a fault, but not that there is none.
        faults = [notice for notice in found if notice.level == "warning"]
        found = [warning("unfinished", f"The audit is unfinished. {unfinished}"), *faults]
    return Audit(
        run_id=run.manifest.run_id,
        model=run.manifest.model,
        created_at=datetime.now(UTC),
        judges=tuple(settings.named_judges()),
        served_judges=tuple(sorted({vote.served for vote in votes if vote.served})),
        judging=verdict_settings(settings),
        tasks=len(set(sampled)),
        rollouts=len(sampled),
        verdicts=len(votes),
        unfinished=unfinished,
        spend=saved_spend(plan.verdicts),
        findings=tuple(found),
        real_work=real,
        probes=probes,
        criteria=criterion_lists(probed, results),
        labels=plan.labels and label_results(plan.labels, run, labelled, settings),
    )


def _with_earlier_probes(audit: Audit, earlier: Audit) -> Audit:
    """Labels alone add to an audit, and must not empty its page and its lists."""
    kept = {
        name: getattr(earlier, name) for name in ("tasks", "rollouts", "findings", "real_work", "probes", "criteria")
    }
    served = tuple(sorted({*audit.served_judges, *earlier.served_judges}))
    return audit.model_copy(update=kept | {"served_judges": served, "verdicts": max(audit.verdicts, earlier.verdicts)})


def _publish(plan: Plan, audit: Audit, results: Results) -> None:
    already = read_exclusions(plan.submissions.settings.exclude_criteria)
    for name, listed in audit.lists.items():
        write_file(plan.folder / f"{name}.txt", [exclusion_file(name, listed, results, already)])
    write_file(plan.output / "audit.json", [audit.model_dump_json(indent=2)])
    write_file(plan.output / "audit.html", render("audit.html", [], audit=audit, titles=TITLES))

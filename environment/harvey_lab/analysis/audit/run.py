"""Plans an audit, puts its variants to the judges, and writes its page, its JSON and its lists of criteria."""

import asyncio
import json
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from math import ceil
from pathlib import Path
from urllib.parse import quote

from pydantic import JsonValue, ValidationError
from rich.console import Console

from harvey_lab.analysis.audit.findings import TITLES, TOLERANCE, all_results, criterion_lists, exclusion_file, findings
from harvey_lab.analysis.audit.model import Audit, LabelAgreement, Probe
from harvey_lab.analysis.audit.probes import ORIGINAL, Judged, Variant, harmless_variants, worthless_variants
from harvey_lab.analysis.audit.trials import LABELLED, label_results, labelled_variants, probe_results, real_work
from harvey_lab.analysis.labels import Labels
from harvey_lab.analysis.paid import CHARS_A_TOKEN, REPLY_TOKENS, PaidAnalysis, SpendingLimits
from harvey_lab.analysis.submissions import Submissions, shuffle_key
from harvey_lab.errors import InputError
from harvey_lab.records.analyses import Rate
from harvey_lab.records.journal import Journal, content_key
from harvey_lab.reports.pages import render_page, write_file
from harvey_lab.reports.terminal import print_notices, print_table, say
from harvey_lab.reports.wording import NO_FIGURE, counted, money, number, percent
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.grading import grade
from harvey_lab.settings import Moves, Settings, moving, parse_settings, stored_settings
from lab_rubric.errors import JudgeError
from lab_rubric.exclusions import read_exclusions
from lab_rubric.results import Spend

_OTHERS = 8
"""Rollouts among which another task's work is looked for. Fixed, so that a larger sample changes no saved variant."""
_DECIDE_A_VERDICT = ("judges", "prompt", "combine", "criteria_per_call", "judge_sees_instructions", "tracked_changes")
_PROMPT_TOKENS, _CRITERION_TOKENS = 600, 120
_CALLS_BEFORE_CACHED = 2
_FROM_PROBES = ("tasks", "rollouts", "real_work", "probes", "criteria")


@dataclass(frozen=True)
class AuditRequest:
    submissions: Submissions
    output: Path
    rollouts: int
    """How many to probe."""
    criteria: int | None
    """How many to probe in each task. None for all."""
    labels: Labels | None
    score_flags: Sequence[str] = ()
    """What `score` needs to find the run's tasks and judges, as the audit did."""


async def audit(request: AuditRequest, terms: SpendingLimits, console: Console) -> Audit | None:
    """Audit the judges, and write its files. A dry run gives None."""
    settings = request.submissions.settings
    earlier = _earlier_audit(request.output / "audit.json", request.submissions)
    variants = await _variants(request)
    saved = request.output / "audit" / "verdicts" / content_key(verdict_settings(settings))[:12]
    analysis = PaidAnalysis("Auditing", settings, saved, terms, console)
    if not await analysis.agree(list(_calls(variants, settings.criteria_per_call)), are_new=False):
        return None
    judged = await analysis.run([partial(_judge, variant, analysis) for variant in variants])
    found = _figures(request, judged, analysis)
    if earlier:
        # Labels alone add to an audit, and so do probes alone: neither may erase what the other found.
        update = {name: getattr(earlier, name) for name in _FROM_PROBES if earlier.probes and not found.probes}
        if update:
            update["served_judges"] = tuple(sorted({*found.served_judges, *earlier.served_judges}))
            update["verdicts"] = max(found.verdicts, earlier.verdicts)
        found = found.model_copy(update=update | {"labels": found.labels or earlier.labels})
    found = found.model_copy(
        update={"findings": tuple(findings(found, runs_judges=has_runs_judges(request.submissions)))}
    )
    _publish(request, found)
    return found


def verdict_settings(settings: Settings) -> dict[str, JsonValue]:
    """Pick what decides a verdict. The reward's shape does not, so saved verdicts can be tried under another."""
    whole = settings.judge_fingerprint()
    hosts: list[JsonValue] = [*sorted({str(judge.host) for judge in settings.panel})]
    return {name: whole[name] for name in _DECIDE_A_VERDICT} | {"hosts": hosts}


def has_runs_judges(submissions: Submissions) -> bool:
    """Say whether the judges, and all else that decides a verdict, are those that scored the run."""
    run, now = submissions.run, stored_settings(submissions.settings)
    saved = stored_settings(parse_settings(run.manifest.settings))
    if submissions.settings.judge_prompt == run.judge_prompt:
        now["judge_prompt"] = saved["judge_prompt"]
    return all(saved[name] == now[name] for name in moving(Moves.VERDICTS))


async def _variants(request: AuditRequest) -> list[Variant]:
    submissions, labels = request.submissions, request.labels
    variants = list(labelled_variants(labels, runs_judges=has_runs_judges(request.submissions))) if labels else []
    others = await asyncio.to_thread(submissions.draw, _OTHERS) if request.rollouts else []
    sources: dict[str, Mapping[str, str]] = {}
    for each in await asyncio.to_thread(submissions.draw, request.rollouts, failed_first=True):
        drawn = sorted(each.rubric.criteria, key=lambda c: (c.check is not None, shuffle_key(f"{each.task} {c.id}")))
        rubric = each.rubric_of(drawn[: request.criteria])
        if is_first := each.task not in sources:
            sources[each.task] = await document_texts(each.stored, submissions.settings)
        variants += harmless_variants(each, rubric, sources[each.task])
        if is_first:
            variants += worthless_variants(each, rubric, sources[each.task], others)
    return variants


def _earlier_audit(path: Path, submissions: Submissions) -> Audit | None:
    """Read what the same judges' last audit left, and refuse to overwrite anything else."""
    if path.parent.exists() and not path.parent.is_dir():
        raise InputError(f"{path.parent} is a file, and an audit needs a folder. Choose another -o.")
    if not path.exists():
        return None
    try:
        earlier = Audit.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is not an audit, and would be overwritten. Choose another -o.") from None
    if earlier.run_id != submissions.run.manifest.run_id:
        raise InputError(f"{path} is the audit of another run, {earlier.run_id}. Choose another -o.")
    if earlier.verdicts and earlier.judging != verdict_settings(submissions.settings):
        raise InputError(
            f"{path} is the audit of other judges or judge settings ({', '.join(earlier.judges)}). Choose another -o."
        )
    return earlier if earlier.judging == verdict_settings(submissions.settings) else None


def _calls(variants: Iterable[Variant], size: int) -> Iterator[Spend]:
    """Forecast each call to a judge, with a provider that caches the work after two of them."""
    for variant in variants:
        chars = {file.name: len(file.view(show_changes=True)) for file in variant.files}
        asked = [criterion for criterion in variant.rubric.criteria if criterion.check is None]
        for names, count in Counter(frozenset(c.deliverables or chars) for c in asked).items():
            work, batch = sum(chars.get(name, 0) for name in names), min(size, count)
            prefix = _PROMPT_TOKENS + (work + len(variant.rubric.instructions)) // CHARS_A_TOKEN
            for position in range(ceil(count / size) if work else 0):
                yield Spend(
                    calls=1,
                    input_tokens=prefix + _CRITERION_TOKENS * batch,
                    cached_tokens=prefix if position >= _CALLS_BEFORE_CACHED else 0,
                    output_tokens=REPLY_TOKENS * batch,
                )


async def _judge(variant: Variant, analysis: PaidAnalysis) -> Judged:
    # A journal of its own that takes no shared answers, or the same text again would never reach the judge.
    journal = Journal(analysis.folder / variant.probe / variant.of.task / f"{variant.of.rollout}.jsonl", fresh=True)
    try:
        graded = await grade(variant.rubric, variant.files, analysis.settings, journal=journal, sources=variant.sources)
        results, reward, failure = graded.results, graded.reward, None
    except JudgeError as error:
        results, reward, failure = error.results, None, error
    analysis.note(failure)
    return Judged(variant, {result.id: result for result in results if result.verdict}, reward, journal.spend)


def _figures(request: AuditRequest, judged: list[Judged], analysis: PaidAnalysis) -> Audit:
    run, settings = request.submissions.run, request.submissions.settings
    labelled = [each for each in judged if each.variant.probe == LABELLED]
    probed = [each for each in judged if each.variant.probe != LABELLED]
    sampled = [each.variant.of.task for each in probed if each.variant.probe == ORIGINAL]
    votes = [vote for each in judged for result in each.results.values() for vote in result.votes]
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
        unfinished=analysis.unfinished,
        spend=analysis.spend,
        findings=(),
        real_work=real_work(probed),
        probes=probe_results(probed, settings.named_judges()),
        criteria=criterion_lists(probed, all_results(run, judged), read_exclusions(settings.exclude_criteria)),
        labels=request.labels and label_results(request.labels, run, labelled, settings),
    )


def _publish(request: AuditRequest, audit: Audit) -> None:
    run, output = request.submissions.run.path.absolute(), request.output.absolute()
    already, commands = read_exclusions(request.submissions.settings.exclude_criteria), {}
    for name, listed in audit.lists.items():
        write_file(file := output / "audit" / f"{name}.txt", [exclusion_file(TITLES[name], listed, already)])
        arguments = json.dumps({"exclude_criteria": str(file)}, ensure_ascii=False)
        again = ["-o", f"{run}-without-{name.replace('_', '-')}", "-a", arguments, *request.score_flags]
        commands[name] = shlex.join(["harvey-lab", "score", str(run), *again])
    write_file(output / "audit.json", [audit.model_dump_json(indent=2)])
    report = quote(Path(os.path.relpath(run / "report.html", output)).as_posix())
    shown = {"titles": TITLES, "commands": commands, "report": report, "already": sum(map(len, already.values()))}
    write_file(output / "audit.html", render_page("audit.html", [], audit=audit, tolerance=TOLERANCE, **shown))


def print_audit(audit: Audit, output: Path, console: Console) -> None:
    if audit.probes:
        headings = ["Probe", "Should", "Trials", "Wrong", "Rate", "95% interval", "Reward\ngained"]
        print_table(console, headings, map(_probe_row, audit.probes), text=2)
    if (real := audit.real_work).rate:
        console.print()
        say(console, f"In the real deliverables, the judge passed {real.passed:,} of {real.trials:,} criteria.")
    print_notices(console, audit.findings)
    if labels := audit.labels:
        headings = ["Against the labels", "From", "False\npasses", "False\nfails", "Kappa", "1,000\nverdicts"]
        print_table(console, headings, map(_agreement_row, labels.judges), text=2)
        console.print()
        say(console, f"Rows: {labels.labelled:,} labelled, {labels.unlabelled:,} not, {len(labels.unread):,} unread.")
    console.print()
    for name, listed in audit.lists.items():
        kept = sum(bool(each.kept) for each in listed)
        more = f", and {kept:,} more that it keeps" if kept else ""
        say(console, f"{TITLES[name]}: {len(listed) - kept:,} in {output / 'audit' / name}.txt{more}")
    say(console, f"Spent: {money(audit.spend.dollars)} on {counted(audit.spend.calls, 'judge call')}.")
    say(console, f"Report: {output / 'audit.html'}")


def _probe_row(probe: Probe) -> list[str]:
    rate = probe.rate
    shares = [percent(rate.value), f"{percent(rate.low)} to {percent(rate.high)}"] if rate else [NO_FIGURE, ""]
    counts = [f"{probe.trials:,}", f"{probe.wrong:,}"]
    return [probe.name, probe.should, *counts, *shares, number(probe.reward_gain, "change")]


def _agreement_row(row: LabelAgreement) -> list[str]:
    def share(wrong: int, of: int, rate: Rate | None) -> str:
        return f"{wrong:,}/{of:,}" + (f" ({percent(rate.value)})" if rate else "")

    return [
        row.judge,
        row.verdicts_from,
        share(row.false_passes, row.labelled_fail, row.false_pass_rate),
        share(row.false_fails, row.labelled_pass, row.false_fail_rate),
        number(row.kappa, "scale"),
        money(row.dollars_per_1000_verdicts),
    ]

"""An audit's forecast and its results, for the terminal."""

from rich.console import Console

from harvey_lab.analysis.audit.criterion_lists import TITLES
from harvey_lab.analysis.audit.judging import forecast, saved_spend
from harvey_lab.analysis.audit.model import Agreement, Audit, Probe, Rate
from harvey_lab.analysis.audit.plan import Plan
from harvey_lab.reports.terminal import print_notices, print_table, say
from harvey_lab.reports.wording import NO_FIGURE, counted, money, number, percent


def print_forecast(plan: Plan, console: Console) -> None:
    settings = plan.submissions.settings
    warm, cold = (forecast(plan.variants, settings, cache=cache) for cache in (True, False))
    cost = f"about {money(warm.dollars)}, or {money(cold.dollars)} if the provider caches nothing"
    if warm.dollars is None:
        cost = f"unknown, for about {warm.input_tokens:,} input tokens. Give the judge's rates with --prices"
    judges = ", ".join(settings.named_judges())
    say(console, f"Auditing {judges}: {counted(warm.calls, 'judge call')}. The cost is {cost}.")
    if (spent := saved_spend(plan.verdicts)).calls:
        say(
            console,
            f"{counted(spent.calls, 'call')} ({money(spent.dollars)}) came before, and no saved verdict is asked for "
            "again. To ask afresh, choose another -o.",
        )


def print_audit(audit: Audit, plan: Plan, console: Console) -> None:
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
        say(console, f"{TITLES[name]}: {len(listed):,}, in {plan.folder / name}.txt")
    say(console, f"Spent: {money(audit.spend.dollars)} on {counted(audit.spend.calls, 'judge call')}.")
    say(console, f"Report: {plan.output / 'audit.html'}")


def _probe_row(probe: Probe) -> list[str]:
    rate = probe.rate
    shares = [percent(rate.value), f"{percent(rate.low)} to {percent(rate.high)}"] if rate else [NO_FIGURE, ""]
    counts = [f"{probe.trials:,}", f"{probe.wrong:,}"]
    return [probe.name, probe.should, *counts, *shares, number(probe.reward_gain, "change")]


def _agreement_row(row: Agreement) -> list[str]:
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

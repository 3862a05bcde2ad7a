"""Summaries and bills as terminal tables. Every cell is plain text, never markup."""

import json
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harvey_lab.reports.costs import Bill, CostTable, SandboxTime, Tokens
from harvey_lab.reports.estimates import Estimate, Percentiles
from harvey_lab.reports.figures import Figures, columns, scale_measure
from harvey_lab.reports.notices import Notice
from harvey_lab.reports.summary import Summary
from harvey_lab.reports.wording import (
    NO_FIGURE,
    NO_VARIATION,
    counted,
    duration,
    interval,
    listed,
    money,
    number,
    percent,
    printable,
)
from lab_rubric.frozen import Frozen

MOST_GROUPS = 40
_COUNTS = {
    "Calls": "calls",
    "Input": "input_tokens",
    "Cached": "cached_tokens",
    "Cache\nwrites": "cache_write_tokens",
    "Output": "output_tokens",
    "Reasoning": "reasoning_tokens",
}


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def print_json(model: Frozen) -> None:
    """In ASCII, which keeps every control character away from the terminal."""
    print(json.dumps(model.model_dump(mode="json"), indent=2))


def print_table(
    console: Console,
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    total: Sequence[str] = (),
    text: int = 1,
) -> None:
    """The first `text` columns are words, which fold on a narrow terminal. The rest are figures, which never do."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    cells = [[Text(printable(cell)) for cell in row] for row in rows]
    for position, heading in enumerate(headings):
        if position < text:
            table.add_column(Text(printable(heading)), overflow="fold")
        else:
            table.add_column(Text("\n".join(map(printable, heading.split("\n")))), justify="right", no_wrap=True)
    for row in cells:
        table.add_row(*row)
    if total:
        table.add_section()
        table.add_row(*(Text(printable(cell)) for cell in total), style="bold")
    natural = console.measure(table, options=console.options.update_width(10_000)).maximum
    figures = sum(max(_width(column.header), *map(_width, column.cells), 0) + 2 for column in table.columns[text:])
    # Rich would sooner drop digits than overflow. A pipe has no width to respect at all.
    table.width = min(natural, max(console.width, figures + 24 * text)) if console.is_terminal else natural
    console.print()
    console.print(table, crop=False)


def _width(cell: object) -> int:
    return max(map(len, str(cell).split("\n")))


def print_notices(console: Console, notices: Sequence[Notice]) -> None:
    if notices:
        console.print()
    for notice in notices:
        label = "  -" if notice.topic == "unscored_cause" else f"{notice.level.capitalize()}:"
        style = "yellow" if notice.level == "warning" else ""
        say(console, f"{label} {notice.text}", style)
        # The unscored are named under their causes.
        if notice.rollouts and notice.topic not in ("unscored", "rollout_warning"):
            say(console, f"    {listed(list(notice.rollouts))}", "dim")


def print_footnote(console: Console, estimates: Iterable[Estimate | None]) -> None:
    if any(estimate and estimate.method == "no variation" for estimate in estimates):
        say(console, NO_VARIATION, "dim")


def print_summary(summary: Summary, console: Console) -> None:
    figures, skill = summary.figures, summary.skill
    under_test = f"{summary.model} with the skill {skill.name} ({skill.digest[:12]})" if skill else summary.model
    say(console, f"{under_test} on {summary.task_set}", "bold")
    say(
        console,
        f"{counted(figures.tasks, 'task')}, {counted(summary.rollouts, 'rollout')}: {summary.scored:,} scored, "
        f"{summary.unscored:,} unscored, {sum(summary.cut_short.values()):,} cut short by a limit.",
    )
    for notice in summary.notices:
        if notice.topic == "no_model":
            say(console, notice.text, "bold")
    if judges := summary.fingerprint.served_judges:
        say(console, f"Judged by {', '.join(judges)}.")
    if summary.scored:
        _print_figures(console, summary)
    console.print()
    if figures.criteria_total:
        say(console, f"Criteria passed: {figures.criteria_passed:,} of {figures.criteria_total:,}.")
    if summary.over_time:
        say(console, summary.over_time.groups_in_words)
    if summary.claims:
        say(console, f"Claims listed by judges: {', '.join(f'{n:,} {name}' for name, n in summary.claims.items())}.")
    if summary.unverified_quotes:
        say(console, f"Quotations not found in the sources: {summary.unverified_quotes:,}, listed in the report.")
    say(console, f"Cost: {_bill(summary.cost)}. {summary.cost.price_advice}".rstrip())
    print_notices(console, [notice for notice in summary.notices if notice.topic != "no_model"])


def _print_figures(console: Console, summary: Summary) -> None:
    figures, lines = summary.figures, summary.lines()
    rows = [[label, number(e.value, unit), interval(e, unit), f"{e.tasks:,}"] for label, e, unit in lines]
    print_table(console, ["Figure", "Value", "95% interval", "Tasks"], rows)
    print_footnote(console, [line.estimate for line in lines])
    scales = {scale_measure(name).column for name in figures.scales}
    for kind, groups in summary.breakdowns.items():
        shown = columns(groups.values())
        # Scales get a table of their own, to fit 80 columns.
        _print_breakdown(console, kind, groups, [column for column in shown if column not in scales])
        rated = {name: group for name, group in groups.items() if group.scales}
        _print_breakdown(console, kind, rated, [column for column in shown if column in scales])


def _print_breakdown(console: Console, kind: str, groups: dict[str, Figures], shown: list[str]) -> None:
    if len(groups) < 2:
        return
    rows = [
        [name, f"{figures.scored}/{figures.rollouts}", *(figures.cells().get(column, NO_FIGURE) for column in shown)]
        for name, figures in list(groups.items())[:MOST_GROUPS]
    ]
    print_table(console, [kind.capitalize(), "Scored", *(column.replace(" ", "\n") for column in shown)], rows)
    if len(groups) > MOST_GROUPS:
        say(console, f"… and {len(groups) - MOST_GROUPS:,} more in the report.", "dim")


def _bill(bill: Bill) -> str:
    amounts = ", ".join(f"{name} {money(part.dollars, part.known_dollars)}" for name, part in bill.parts.items())
    if notes := bill.compaction:
        amounts += f"; {money(notes.dollars, notes.known_dollars)} of the model's was for compaction"
    return f"{money(bill.dollars, bill.known_dollars)}; {amounts}"


def _columns(bill: Bill) -> dict[str, Tokens | SandboxTime]:
    """The bill's parts by heading, with compaction beside the model, of which it is a part."""
    notes = {"Of which\ncompaction": bill.compaction} if bill.compaction else {}
    return {"Model": bill.model, **notes, **{name.capitalize(): part for name, part in bill.parts.items()}}


def print_costs(table: CostTable, console: Console) -> None:
    def cells(name: str, bill: Bill) -> list[str]:
        amounts = [money(part.dollars, part.known_dollars) for part in (*_columns(bill).values(), bill)]
        return [name, f"{bill.rollouts:,}", *amounts, f"{bill.criteria_passed:,}", _per_criterion(bill)]

    total = table.total
    say(console, f"{table.model}, run {table.run_id}", "bold")
    headings = [table.by.capitalize(), "Rollouts", *_columns(total), "Total", "Criteria\npassed"]
    rows = [cells(f"{row.name} #{row.rollout}" if row.rollout else row.name, row) for row in table.rows]
    print_table(console, [*headings, "Per passed\ncriterion"], rows, total=cells("Total", total))

    usage = []
    for name, used in _columns(total).items():
        if isinstance(used, Tokens):
            counts = (f"{getattr(used, field):,}" for field in _COUNTS.values())
            usage.append([name.replace("\n", " "), *counts, percent(used.cache_hit_rate)])
    print_table(console, ["Tokens", *_COUNTS, "Cache\nhit rate"], usage)

    each = table.per_rollout
    spreads: list[tuple[str, Percentiles | None, Callable[[float], str]]] = [
        ("Cost", each.dollars, money),
        ("Model tokens", each.model_tokens, "{:,.0f}".format),
        ("Judge tokens", each.judge_tokens, "{:,.0f}".format),
        ("Time", each.wall_clock_seconds, duration),
    ]
    if total.rollouts:
        rows = [
            [name, *([write(value) for value in dict(found).values()] if found else ["unknown"] * 4)]
            for name, found, write in spreads
        ]
        print_table(console, ["A rollout's", "p50", "p90", "p99", "max"], rows)
    console.print()
    say(console, f"Cost: {_bill(total)}. Sandbox time: {duration(total.sandbox.seconds)}.")
    if total.unknown_parts:
        say(console, total.price_advice, "yellow")
    if total.unscored:
        say(console, f"The cost of {counted(total.unscored, 'unscored rollout')} is included.", "yellow")
    if table.not_run:
        say(console, f"Not included: {counted(table.not_run, 'rollout')} not yet run.", "yellow")


def _per_criterion(bill: Bill) -> str:
    return money(bill.dollars_per_passed_criterion) if bill.criteria_passed else NO_FIGURE

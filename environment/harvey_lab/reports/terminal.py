"""Summaries, bills, comparisons and boards as terminal tables. Every cell is plain text, never markup."""

import json
from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harvey_lab.reports.comparison import Agreement, ComparedRun, Comparison, Pair
from harvey_lab.reports.costs import Bill, CostTable, SandboxTime, Tokens
from harvey_lab.reports.estimates import Estimate, Percentiles
from harvey_lab.reports.figures import Figures, columns, scale_measure
from harvey_lab.reports.leaderboard import BoardEntry, Leaderboard
from harvey_lab.reports.notices import Notice
from harvey_lab.reports.standings import Standing
from harvey_lab.reports.summary import Summary
from harvey_lab.reports.wording import (
    NO_FIGURE,
    NO_VARIATION,
    change_unit,
    counted,
    duration,
    group_name,
    interval,
    listed,
    money,
    number,
    percent,
    plain_departure,
    printable,
)

MOST_GROUPS = 40
_REWARD_AND_COST = ["Mean\nreward", "95% interval", "Model cost\na rollout"]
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


def print_json(value: object) -> None:
    """Print in ASCII, which keeps every control character away from the terminal."""
    print(json.dumps(value, indent=2))


def print_table(
    console: Console,
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    total: Sequence[str] = (),
    text: int = 1,
) -> None:
    """Print a table whose first `text` columns fold on a narrow terminal. The rest are figures, which never do."""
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
    print_table(
        console, [group_name(kind).capitalize(), "Scored", *(column.replace(" ", "\n") for column in shown)], rows
    )
    if len(groups) > MOST_GROUPS:
        say(console, f"… and {len(groups) - MOST_GROUPS:,} more in the report.", "dim")


def _bill(bill: Bill) -> str:
    amounts = ", ".join(f"{name} {money(part.dollars, part.known_dollars)}" for name, part in bill.parts.items())
    if notes := bill.compaction:
        amounts += f"; {money(notes.dollars, notes.known_dollars)} of the model's was for compaction"
    return f"{money(bill.dollars, bill.known_dollars)}; {amounts}"


def _columns(bill: Bill) -> dict[str, Tokens | SandboxTime]:
    """Give the bill's parts by heading, with compaction beside the model, of which it is a part."""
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


def print_comparison(comparison: Comparison, console: Console, most_flips: int) -> None:
    runs = comparison.runs
    for position, run in enumerate(runs):
        _print_compared_run(console, "AB"[position] if len(runs) == 2 else run.name, run)
    console.print()
    say(console, comparison.answer, "bold")
    rows = [[run.name, *_reward_and_cost(run), "yes" if run.on_frontier else ""] for run in comparison.ranked]
    print_table(console, ["Run", *_REWARD_AND_COST, "Frontier"], rows)
    if len(runs) == 2:
        _print_pair(console, comparison.pairs[0], *runs)
    else:
        rows = [
            [
                f"{pair.b} - {pair.a}",
                pair.reward.in_words,
                number(pair.reward.b_minus_a.value, "change"),
                interval(pair.reward.b_minus_a, "change"),
            ]
            for pair in map(Pair.with_b_ahead, comparison.ranked_pairs)
        ]
        print_table(console, ["Mean reward", "Is it real?", "Difference", "95% interval"], rows, text=2)
    changes = [
        row.b_minus_a for pair in comparison.pairs for row in (pair.differences if len(runs) == 2 else [pair.reward])
    ]
    print_footnote(console, [*changes, *(run.figures.reward for run in runs)])
    print_notices(console, comparison.notices)
    if len(runs) == 2:
        if agreement := comparison.pairs[0].agreement:
            _print_agreement(console, agreement)
        _print_flips(console, comparison, most_flips)


def _reward_and_cost(run: Standing) -> list[str]:
    return [number(run.reward, "reward"), interval(run.figures.reward, "reward"), money(run.model_cost_usd)]


def _print_compared_run(console: Console, heading: str, run: ComparedRun) -> None:
    say(console, f"{heading}: {run.configuration} on {run.task_set}", "bold")
    say(console, f"   {run.path}" + (f"; judged by {', '.join(run.judges)}" if run.judges else ""))
    if run.other_tasks:
        left_out = f"{counted(len(run.other_tasks), 'task')} that another run lacks ({listed(run.other_tasks)})"
        say(console, f"   Left out: {left_out}.", "yellow")
    for notice in run.notices:
        say(console, f"   {notice.text}", "yellow" if notice.level == "warning" else "")


def _print_pair(console: Console, pair: Pair, a: ComparedRun, b: ComparedRun) -> None:
    console.print()
    level = pair.shared_tasks - pair.better - pair.worse
    tally = f"B is better on {pair.better:,}, worse on {pair.worse:,}, level on {level:,}."
    say(console, f"{counted(pair.shared_tasks, 'shared task')}: {tally}", "bold")
    rows = []
    if a.figures.criteria_total or b.figures.criteria_total:
        counts = [f"{run.figures.criteria_passed}/{run.figures.criteria_total}" for run in (a, b)]
        rows.append(["Criteria passed", *counts, "", ""])
    repeats = {measure.label for measure in a.figures.repeats if measure in b.figures.repeats}
    for row in (row for row in pair.differences if row.label not in repeats):
        unit = change_unit(row.unit)
        values = [number(row.a, row.unit), number(row.b, row.unit), number(row.b_minus_a.value, unit)]
        rows.append([row.label, *values, interval(row.b_minus_a, unit)])
    print_table(console, ["Figure", "A", "B", "B - A", "95% interval"], rows)


def _print_agreement(console: Console, found: Agreement) -> None:
    console.print()
    same = f"Both sides scored the same work in {counted(found.outputs, 'rollout')}"
    kappa = "undefined, as every verdict is the same" if found.kappa is None else f"{found.kappa:z.3f}"
    agreed = f"{percent(found.agreement)} ({found.both_pass + found.both_fail:,} of {found.criteria:,} judged criteria)"
    say(console, f"{same}. Agreement: {agreed}. Cohen's kappa: {kappa}.", "bold")
    cells = {"A passes": (found.both_pass, found.only_a_passes), "A fails": (found.only_b_passes, found.both_fail)}
    print_table(console, ["", "B passes", "B fails"], [[name, *map(str, row)] for name, row in cells.items()])


def _print_flips(console: Console, comparison: Comparison, most: int) -> None:
    flips = comparison.flips()
    lost = sum(flip.change == "lost" for flip in flips)
    console.print()
    say(
        console,
        f"{counted(len(flips), 'criterion', 'criteria')} flipped: {len(flips) - lost:,} gained, {lost:,} lost.",
        "bold",
    )
    task = None
    for flip in flips[:most]:
        if flip.task != task:
            say(console, task := flip.task)
        tallies = f"{flip.a.passed}/{flip.a.rollouts} -> {flip.b.passed}/{flip.b.rollouts}"
        line = f"  {flip.change:6}  {tallies}  {flip.criterion}  {flip.title}"
        say(console, line, "red" if flip.change == "lost" else "green")
    if len(flips) > most:
        say(console, f"… and {len(flips) - most:,} more: raise --flips, or use --format json.", "dim")


def print_leaderboard(leaderboard: Leaderboard, console: Console) -> None:
    for data_set in leaderboard.data_sets:
        for board in data_set.boards:
            say(console, f"{data_set.name}, board {board.number}: {board.task_set}", "bold")
            if board.differs_by:
                say(console, f"Not comparable with board 1: {'; '.join(board.differs_by)}.")
            if departures := dict.fromkeys(text for entry in board.entries for text in entry.departures):
                say(console, f"Not the standard setting: {'; '.join(map(plain_departure, departures))}.")
            headings = ["Rank", "Model", "Run", *_REWARD_AND_COST, "Scored", "Cut\nshort", "Status"]
            rows = list(map(_standing, board.entries))
            if leaderboard.rank_by != "reward":
                headings[3] = leaderboard.ranked_by.capitalize().replace(" ", "\n")
                for row, figure in zip(rows, (entry.ranked_figure for entry in board.entries), strict=True):
                    row[3:5] = percent(figure.value if figure else None), interval(figure, "percent")
            print_table(console, headings, rows, text=3)
            print_footnote(console, [entry.ranked_figure for entry in board.entries])
            _print_gate(console, board.entries)
            for entry in board.entries:
                remarks = [notice.text for notice in entry.remarks]
                for remark in [f"Unranked, {entry.unranked}.", *remarks] if entry.unranked else remarks:
                    say(console, f"{entry.run_id}: {remark}", "yellow")
            console.print()
    say(console, f"Verified: another submitter's run came within {leaderboard.tolerance:g} of the mean reward.")


def _print_gate(console: Console, entries: list[BoardEntry]) -> None:
    if checked := [(entry.run_id, entry.figures.cells()) for entry in entries if entry.figures.gated_all_pass]:
        shown = ["All-pass", "Gated all-pass", "Near-pass", "Material flags"]
        rows = [[run_id, *(cells.get(column, NO_FIGURE) for column in shown)] for run_id, cells in checked]
        print_table(console, ["Run", *(column.replace(" ", "\n") for column in shown)], rows)


def _standing(entry: BoardEntry) -> list[str]:
    return [
        str(entry.rank or "-"),
        entry.configuration,
        entry.run_id,
        *_reward_and_cost(entry),
        f"{entry.figures.scored}/{entry.figures.rollouts}",
        str(sum(entry.cut_short.values())),
        entry.status,
    ]

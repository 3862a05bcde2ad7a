"""The commands that read run folders: `report`, `cost`, `compare` and `leaderboard`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from harvey_lab.cli import options
from harvey_lab.cli.analysis import PaidFlags, exit_if_unfinished, run_until_done
from harvey_lab.errors import InputError


def report(
    run_dir: Annotated[Path, typer.Argument(help="A run folder, a save_dir or a vf-eval folder, even one in use.")],
    max_mb: Annotated[
        float | None,
        typer.Option(min=0, max=1e6, show_default="64", help="Megabytes of text in the page. Longer texts are cut."),
    ] = None,
    whole: Annotated[
        list[str] | None,
        typer.Option(metavar="SUBSTRING", help="Keep the texts of tasks whose id contains this uncut. Repeatable."),
    ] = None,
) -> None:
    """Write a run's summary.json and report.html again, and print its summary."""
    from rich.console import Console

    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports import DEFAULT_MEGABYTES, publish
    from harvey_lab.reports.terminal import print_summary, say
    from harvey_lab.tasks.selection import containing

    uncut = set(containing(list(RunFolder(run_dir).manifest.tasks), whole) if whole else ())
    summary = publish(run_dir, megabytes=DEFAULT_MEGABYTES if max_mb is None else max_mb, whole=uncut)
    console = Console()
    print_summary(summary, console)
    console.print()
    say(console, f"Report: {run_dir / 'report.html'}")


def cost(
    run_dir: Annotated[Path, typer.Argument(help="A run folder, a save_dir or a vf-eval folder.")],
    by: Annotated[Literal["rollout", "task", "area"], typer.Option(help="What each row adds up.")] = "rollout",
    output: Annotated[Literal["table", "csv", "json"], typer.Option("--format", help="How to print it.")] = "table",
) -> None:
    """Show what a run cost: model, judge and sandbox, failed attempts included."""
    from rich.console import Console

    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports.costs import cost_table, to_csv
    from harvey_lab.reports.outcomes import read_outcomes
    from harvey_lab.reports.terminal import print_costs, print_json

    folder = RunFolder(run_dir)
    table = cost_table(folder.manifest, read_outcomes(folder), by)
    if output == "csv":
        typer.echo(to_csv(table), nl=False)
    elif output == "json":
        print_json(table.model_dump(mode="json"))
    else:
        print_costs(table, Console())


@options.with_flag_groups
def compare(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    flags: PaidFlags,
    runs: Annotated[
        list[Path],
        typer.Argument(help="Two or more run folders, or trees of LAB's scores.json files. The first is the baseline."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder in which to write compare.html and compare.json.")
    ] = None,
    flips: Annotated[int, typer.Option(min=0, help="Of two runs, how many flipped criteria to list.")] = 50,
    form: Annotated[Literal["table", "json"], typer.Option("--format", help="How to print it.")] = "table",
    prefer: Annotated[
        bool,
        typer.Option("--prefer", help="Also pay a judge, by default the first run's, to say whose work is better."),
    ] = False,
    sample: Annotated[
        int | None, typer.Option("-n", "--sample", min=1, help="For --prefer, the most pairs for each two runs.")
    ] = None,
) -> None:
    """Compare runs on the tasks that they share: reward against cost, and which differences are real."""
    from rich.console import Console

    from harvey_lab.reports.comparison import compare_runs, read_sides, save_comparison
    from harvey_lab.reports.terminal import print_comparison, print_json, say
    from harvey_lab.reports.wording import listed

    if len(runs) < 2:
        raise InputError("Name at least two runs to compare.")
    if not prefer and (
        sample or flags != PaidFlags() or judge_flags != options.JudgeFlags() or setting_flags.arguments()
    ):
        raise InputError("Only --prefer calls a judge. Add it, or leave out the flags for the judge and its cost.")
    # What a judge is paid for must be saved somewhere.
    output = output or (Path("comparison") if prefer else None)
    sides = read_sides(runs)
    comparison = compare_runs(sides, output or Path())
    if not comparison.pairs:
        tasks = (
            f"{run.path} has {listed(run.other_tasks) or ('some' if run.reward is not None else 'none')}"
            for run in comparison.runs
        )
        raise InputError(f"No task has a score in two of the runs: {'; '.join(tasks)}.")
    console, preferences = Console(stderr=form == "json"), None
    if prefer and output:
        from harvey_lab.analysis import preference

        folders = preference.run_folders(sides)
        settings = flags.settings(folders[sides[0].name], judge_flags, setting_flags)
        asking = preference.prefer(folders, output, settings, flags.terms(), console, sample=sample, source=flags.tasks)
        if not (preferences := run_until_done(asking)):
            return
    if output:
        save_comparison(comparison, sides, output, preferences)
    if form == "json":
        print_json(comparison.as_printed() | (preferences.model_dump(mode="json") if preferences else {}))
    else:
        print_comparison(comparison, console, flips)
        if preferences:
            preference.print_preferences(preferences, console)
        console.print()
        hint = "Add -o DIR for a page with the chart, areas and verdicts."
        say(console, f"Page: {output / 'compare.html'}" if output else hint)
    exit_if_unfinished(preferences.preference_unfinished if preferences else None)


def leaderboard(
    run_dirs: Annotated[list[Path], typer.Argument(help="Run folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")] = Path("leaderboard"),
    tolerance: Annotated[
        float, typer.Option(min=0, max=1, help="How near in mean reward another submitter's run must be to verify one.")
    ] = 0.02,
    rank_by: Annotated[
        Literal["reward", "all-pass", "gated-all-pass"], typer.Option(help="The figure that decides the ranks.")
    ] = "reward",
) -> None:
    """Rank runs in a static page (index.html) and leaderboard.json."""
    from rich.console import Console

    from harvey_lab.reports.leaderboard import build_leaderboard, write_leaderboard
    from harvey_lab.reports.terminal import print_leaderboard, say

    board = build_leaderboard(run_dirs, tolerance, rank_by, output)
    write_leaderboard(board, output)
    console = Console()
    print_leaderboard(board, console)
    say(console, f"Wrote {output / 'index.html'} and {output / 'leaderboard.json'}")

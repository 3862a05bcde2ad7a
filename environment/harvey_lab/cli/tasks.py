"""`harvey-lab tasks list|check|import|split|export`"""

import json
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harvey_lab.cli import options
from harvey_lab.cli.options import SourceArgument, TaskFlags, warn
from harvey_lab.errors import InputError

if TYPE_CHECKING:
    from harvey_lab.settings import Settings
    from harvey_lab.tasks.model import LabTask
    from harvey_lab.tasks.sources import Source

app = typer.Typer(help="List, check, import, split and export tasks.", no_args_is_help=True)


@app.command("list")
@options.with_flag_groups
def list_tasks(
    task_flags: TaskFlags,
    source: SourceArgument = None,
    output: Annotated[
        Literal["table", "ids", "json"], typer.Option("--format", help="`ids` makes a file for --include or --exclude.")
    ] = "table",
) -> None:
    """List the tasks that the same flags would run. Reads no documents."""
    from harvey_lab.tasks.selection import select

    selection = task_flags.selection()
    opened = task_flags.open_source(source)
    chosen = select(opened, selection)
    if output == "ids":
        print("\n".join(task.id for task in chosen))
    elif output == "json":
        print(json.dumps([_description(task) for task in chosen], indent=2))
    else:
        _print_tasks(opened, chosen)


@app.command()
@options.with_flag_groups
def check(
    task_flags: TaskFlags,
    setting_flags: options.SettingFlags,
    source: SourceArgument = None,
    oracle: Annotated[bool, typer.Option("--oracle", help="Also play each reference solution in a sandbox.")] = False,
    sandbox: options.Sandbox = None,
) -> None:
    """List every fault in the tasks, with its file and field. Needs no key. Exit status 1 if there is any."""
    from harvey_lab.tasks.faults import TaskFaultError
    from harvey_lab.tasks.selection import select_ids

    selection = task_flags.selection()
    settings = options.build_settings(setting_flags.arguments(), options.JudgeFlags(), sandbox=sandbox)
    try:
        opened = task_flags.open_source(source)
    except TaskFaultError as error:
        for fault in error.faults:
            _say(str(fault))
        raise typer.Exit(1) from None
    if _check(opened, select_ids(opened, selection), settings, oracle=oracle):
        raise typer.Exit(1)


@app.command("import")
def import_tasks(
    matters: Annotated[Path, typer.Argument(help="Holds a folder for each matter: instructions, rubric, documents.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets one task for each matter.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace tasks in DIR that differ.")] = False,
    sandbox: options.Sandbox = None,
) -> None:
    """Turn matters into tasks, and check them. Exit status 1 if a matter is left out or a task has a fault."""
    from harvey_lab.tasks.matters import import_matters
    from harvey_lab.tasks.sources import open_source

    settings = options.build_settings({}, options.JudgeFlags(), sandbox=sandbox)
    outcomes = []
    for matter in import_matters(matters, output, overwrite=overwrite):
        outcomes.append(matter.outcome)
        _say(f"{matter.name}: {matter.outcome or 'not imported'}")
        for fault in matter.faults:
            _say(f"  {'Note: ' if fault.severity == 'note' else ''}{fault}")
    if not any(outcomes):
        raise typer.Exit(1)
    opened = open_source(str(output.expanduser().absolute()))
    faults = _check(opened, list(opened.areas), settings)
    if left_out := outcomes.count(None):
        _say(f"{left_out} of {len(outcomes)} matters were not imported. Correct them, and run this again.")
    if faults or left_out:
        raise typer.Exit(1)


@app.command()
@options.with_flag_groups
def split(
    task_flags: TaskFlags,
    held_out: Annotated[float, typer.Option(metavar="FRACTION", help="The share to hold out, such as 0.2.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets train.txt and held-out.txt.")],
    source: SourceArgument = None,
) -> None:
    """Divide tasks into two files for --include, by area, keeping related tasks on one side. --seed picks another."""
    from rich.console import Console

    from harvey_lab.reports.terminal import print_table
    from harvey_lab.reports.wording import printable
    from harvey_lab.tasks.held_out import divide, save_division
    from harvey_lab.tasks.selection import select_ids

    selection = task_flags.selection()
    opened = task_flags.open_source(source)
    chosen = set(select_ids(opened, selection))
    division = divide(opened, [task_id for task_id in opened.areas if task_id in chosen], held_out, selection.seed)
    save_division(division, output)
    train, held = (Counter(opened.areas[task_id] for task_id in ids) for ids in (division.train, division.held_out))
    rows = [(area, f"{train[area]:,}", f"{held[area]:,}") for area in sorted(train + held)]
    print_table(Console(), ("Area", "Train", "Held out"), rows, text=1)
    print(f"\n{train.total():,} in {output / 'train.txt'} and {held.total():,} in {output / 'held-out.txt'}.")
    for note in division.notes:
        warn(printable(f"Warning: {note}"))


@app.command()
@options.with_flag_groups
def export(
    task_flags: TaskFlags,
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Gets one folder for each task.")],
    source: SourceArgument = None,
    form: Annotated[
        Literal["folders", "harbor"],
        typer.Option("--format", help="`folders` has no rubrics or solutions. `harbor` has a verifier."),
    ] = "folders",
    agent_network: Annotated[
        bool, typer.Option("--agent-network", help="For Harbor's agents that install themselves.")
    ] = False,
    compose_only: Annotated[
        bool,
        typer.Option("--compose-only", help="Ban the network by Compose alone, for Docker with no buildx or registry."),
    ] = False,
) -> None:
    """Lay out tasks for an outside agent, or for Harbor."""
    from harvey_lab.reports.wording import counted
    from harvey_lab.tasks.export import export_tasks
    from harvey_lab.tasks.selection import select

    if form != "harbor" and (agent_network or compose_only or judge_flags != options.JudgeFlags()):
        raise InputError("--agent-network, --compose-only and the judge's flags go with --format harbor.")
    selection = task_flags.selection()
    opened = task_flags.open_source(source)
    chosen = [task.id for task in select(opened, selection)]
    settings = options.build_settings(setting_flags.arguments(), judge_flags)
    if form == "harbor":
        from harvey_lab.trainers.harbor.export import HarborExport

        variables = HarborExport(settings, agent_network, compose_only).write(opened, chosen, output)
        needs = f", with {' and '.join(variables)} set" if variables else ""
        advice = f"Run them with `harbor run -c {output / 'job.yaml'} -a AGENT`{needs}."
    else:
        export_tasks(opened, chosen, output, settings)
        advice = "`harvey-lab score` scores what each output/ then holds."
    _say(f"Exported {counted(len(chosen), 'task')} to {output}. {advice}")


def _check(source: "Source", task_ids: list[str], settings: "Settings", *, oracle: bool = False) -> int:
    """Print the tasks' warnings and faults, and count the faults."""
    from harvey_lab.reports.wording import counted, listed
    from harvey_lab.runs.task_check import check_tasks

    findings = check_tasks(source, task_ids, settings)
    for warning, ids in findings.warnings.items():
        _say(f"Warning: {listed(ids, 1)}: {warning}")
    for fault in findings.faults:
        _say(str(fault))
    count = len(findings.faults) + (_play(source, findings.sound, settings.sandbox) if oracle else 0)
    _say(f"Checked {counted(len(task_ids), 'task')}: {counted(count, 'fault') if count else 'no faults'}.")
    return count


def _description(task: "LabTask") -> dict[str, object]:
    own = {"suite": task.suite} if task.kind == "answer" else {"deliverables": task.deliverables}
    shared = {"id": task.id, "kind": task.kind, "title": task.title, **task.groups}
    return shared | own | {"criteria": len(task.criteria), "warnings": task.warnings}


def _print_tasks(source: "Source", tasks: "list[LabTask]") -> None:
    from rich.console import Console

    from harvey_lab.reports.terminal import print_table
    from harvey_lab.reports.wording import counted

    if all(task.kind == "deliverable" for task in tasks):
        rows = [(t.id, ", ".join(t.deliverables), str(len(t.criteria))) for t in tasks if t.kind == "deliverable"]
        print_table(Console(), ("Task", "Deliverables", "Criteria"), rows, text=2)
    else:
        groups = [
            name for name in ("suite", "area", "jurisdiction", "difficulty") if any(name in t.groups for t in tasks)
        ]
        cells = [(task.id, *(task.groups.get(name, "") for name in groups)) for task in tasks]
        print_table(Console(), ("Task", *map(str.title, groups)), cells, text=1 + len(groups))
    _say("")
    _say(f"{len(tasks):,} of {counted(len(source.areas), 'task')}: {source.task_set}.")
    if warned := [task for task in tasks if task.warnings]:
        _say(f"{len(warned):,} with warnings, which `tasks check` lists. {warned[0].id}: {warned[0].warnings[0]}")


def _play(source: "Source", task_ids: list[str], sandbox: str) -> int:
    from harvey_lab.rollout.baselines import has_solution
    from harvey_lab.runs.task_check import play_solutions

    solved = [task for task in map(source.task, task_ids) if has_solution(task)]
    failures = play_solutions(source, solved, sandbox)
    for failure in failures:
        _say(failure)
    _say(f"Played the reference solution of {len(solved)} of the {len(task_ids)} tasks that had no other fault.")
    _say("No judge was called, so criteria that need one were not decided.")
    return len(failures)


def _say(text: str) -> None:
    from harvey_lab.reports.wording import printable

    print(printable(text))

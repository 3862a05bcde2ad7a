"""`harvey-lab eval run --config`: reads a study file, and plays its runs on the same tasks under one cap."""

import inspect
import json
import re
import sys
import tomllib
import unicodedata
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args
from urllib.parse import urlsplit

import typer

from harvey_lab.cli.driving import drive
from harvey_lab.cli.options import SettingFlags, TaskFlags
from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.reports import write_comparison
from harvey_lab.reports.wording import counted, money
from harvey_lab.rollout.baselines import needs_judge
from harvey_lab.runs.evaluate import RunRequest, check_model, evaluate
from harvey_lab.runs.forecast import print_plan
from harvey_lab.runs.run import RunProgress, RunResult, dollars_spent
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import Settings
from harvey_lab.tasks.selection import select
from lab_rubric.text import read_setting_file

Table = dict[str, Any]

_SETTING_FLAGS = [each.name for each in fields(SettingFlags)]
_FOR_ALL_RUNS = {*(each.name for each in fields(TaskFlags)), "max_cost", "output", "dry_run", "fail_under"}
_NAMED_SOURCES = ("hub", "upstream", "samples", "legalbench")


@dataclass(frozen=True)
class PlannedRun:
    """What `eval run` made of one run's flags."""

    request: RunRequest
    task_flags: TaskFlags
    pilot: Path | None


def run_study(command: typer.Context, file: Path) -> None:
    """Play the study in `file`. Flags on the command line override the file, for every run."""
    try:
        study = tomllib.loads(read_setting_file(file, "study file"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The study file {file} is not valid TOML: {error}.") from None
    tables = _named_runs(study.pop("runs", None), file)
    typed = {name: value for name, value in command.params.items() if _was_typed(command, name) and name != "config"}
    typed["settings"] = SettingFlags(**{name: typed.pop(name) for name in _SETTING_FLAGS if name in typed}).arguments()
    shared = _flags(command, study, file, str(file))
    sys.path.append(str(file.absolute().parent))  # for a `reward_function` that lies beside the file
    planned: dict[str, PlannedRun] = {}
    for name, table in tables.items():
        own = _flags(command, table, file, where := f"{file}, run {name!r}", is_run=True)
        flags = _inherited(shared, own) | own | typed
        flags["env_args"] = json.dumps(shared["settings"] | own["settings"] | typed["settings"], default=str)
        plans: list[PlannedRun] = []
        try:
            with command.command.make_context(name, [], command.parent, default_map=flags, obj=plans) as one:
                command.command.invoke(one)
        except (InputError, typer.BadParameter) as error:
            problem = error.format_message() if isinstance(error, typer.BadParameter) else error
            raise InputError(f"{where}: {problem}") from None
        planned[name] = plans[0]
    _play(planned, dry_run=one.params["dry_run"], fail_under=one.params["fail_under"])


def _was_typed(command: typer.Context, name: str) -> bool:
    source = command.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _named_runs(runs: object, file: Path) -> dict[str, Table]:
    if not runs or not isinstance(runs, list) or not all(isinstance(run, dict) for run in runs):
        raise InputError(f"The study file {file} has no runs. Give each one a [[runs]] table, with a `name`.")
    named: dict[str, Table] = {}
    for position, run in enumerate(runs, 1):
        name = unicodedata.normalize("NFC", str(run.pop("name", "")))
        if not re.fullmatch(r"\w[\w.+@ -]*", name) or name.startswith("compare."):
            raise InputError(f"{file}: run {position} needs a `name` that can be its folder's, not {name!r}.")
        if name.casefold() in map(str.casefold, named):
            raise InputError(f"{file}: two runs are called {name!r}.")
        named[name] = run
    return named


def _flags(command: typer.Context, table: Table, file: Path, where: str, *, is_run: bool = False) -> Table:
    """Turn one table's keys into `eval run`'s parameters, with all its settings under `settings`."""
    options = {
        flag.removeprefix("--").replace("-", "_"): option
        for option in command.command.params
        for flag in option.opts
        if flag.startswith("--") and flag != "--config"
    }
    assert command.command.callback is not None
    parameters = inspect.signature(command.command.callback).parameters
    paths = [name for name, each in parameters.items() if (Path | None) in get_args(each.annotation)]
    flags: Table = {}
    for key, value in table.items():
        if key == "settings" and isinstance(value, dict):
            continue
        if key not in options:
            (nearest,) = get_close_matches(key, [*options, "settings", "runs"], n=1, cutoff=0)
            raise InputError(f"{where}: there is no key {key!r}. Did you mean {nearest!r}? Settings go in [settings].")
        option = options[key]
        if is_run and option.name in _FOR_ALL_RUNS:
            raise InputError(f"{where}: {key!r} is the same for all the runs of a study. Put it above the first.")
        if option.multiple:
            pairs = [f"{name}={_as_text(each)}" for name, each in value.items()] if isinstance(value, dict) else None
            value = pairs or [*map(_as_text, value if isinstance(value, list) else [value])]
        else:
            value = ",".join(map(_as_text, value)) if isinstance(value, list) else _as_text(value)
            is_source = key == "tasks" and re.split("[@/]", value)[0] not in _NAMED_SOURCES
            if option.name in paths or (is_source and _beside(file, value).exists()):
                value = str(_beside(file, value))
        flags[str(option.name)] = value
    settings = SettingFlags(**{name: flags.pop(name) for name in _SETTING_FLAGS if name in flags}).arguments()
    settings |= table.get("settings", {})
    for name, field in Settings.model_fields.items():
        if Path in get_args(field.annotation) and isinstance(settings.get(name), str):
            settings[name] = str(_beside(file, settings[name]))
    return flags | {"settings": settings}


def _inherited(shared: Table, own: Table) -> Table:
    """Give the shared flags that hold for a run. A key that was named for one address is not sent to another."""
    dropped = {"judge_model", "judges"} if own.keys() & {"judge_model", "judges"} else set()
    for of in ("", "judge_"):
        then, now = ((each.get(f"{of}base_url"), each.get(f"{of}provider")) for each in (shared, shared | own))
        if any(then) and (urlsplit(then[0] or "").netloc, then[1]) != (urlsplit(now[0] or "").netloc, now[1]):
            dropped |= {f"{of}{name}" for name in ("base_url", "provider", "key_var", "headers")}
    return {name: value for name, value in shared.items() if name not in dropped}


def _as_text(value: object) -> str:
    """Write a value as it would be typed, so that it is checked as a flag's is."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _beside(file: Path, path: str) -> Path:
    return file.absolute().parent / Path(path).expanduser()


def _play(planned: dict[str, PlannedRun], *, dry_run: bool, fail_under: float | None) -> None:
    first = next(iter(planned.values()))
    if any(run.task_flags != first.task_flags for run in planned.values()):
        raise InputError("All the runs of a study play the same tasks. Name them once, above the first run.")
    if not (output := first.request.output) and not dry_run:
        raise InputError("A study needs a folder for its runs. Give -o DIR.")
    folder = (output or Path()).absolute()
    if output and RunFolder(folder).exists:
        raise InputError(f"{folder} holds a single run. Choose another -o for the study.")
    requests = [replace(run.request, output=folder / name) for name, run in planned.items()]
    paths = [folder / name for name in planned]
    source = first.task_flags.open_source(resuming=paths[0] if output else None)
    tasks = select(source, first.task_flags.selection())
    if dry_run:
        bills = []
        for (name, run), request in zip(planned.items(), requests, strict=True):
            print(f"\n{name}")
            bills.append(print_plan(request if output else run.request, source, tasks, run.pilot))
        known = sum(bill or 0.0 for bill in bills)
        unpriced = [name for name, bill in zip(planned, bills, strict=True) if bill is None]
        without = f", without {', '.join(unpriced)}, where a price is unknown" if unpriced else ""
        print(f"\nRough cost of the study's {counted(len(bills), 'run')}: {money(known)}{without}.")
        return

    async def work(progress: RunProgress) -> list[RunResult]:
        for path, request in zip(paths, requests, strict=True):
            # A key that the last run lacks is found before the first is paid for.
            check_model(request, tasks)
            if not RunFolder(path).exists:
                await check_ready(tasks, request.settings, judging=request.options.score and needs_judge(request.model))
        spent = [dollars_spent(RunFolder(path), each.settings) for path, each in zip(paths, requests, strict=True)]
        outcomes = []
        for at, request in enumerate(requests):
            others = [*spent[:at], *spent[at + 1 :]]
            elsewhere = None if None in others else sum(dollars or 0.0 for dollars in others)
            request = replace(request, options=replace(request.options, spent_elsewhere=elsewhere))
            outcomes.append(await evaluate(request, source, tasks, progress))
            spent[at] = dollars_spent(run := RunFolder(paths[at]), request.settings)
            if outcomes[-1].interrupted or (
                (stop := run.stop()) and stop.kind in ("max_cost", "unknown_price", "disk")
            ):
                break
        write_comparison([path for path in paths if RunFolder(path).exists], folder)
        progress.say(f"Comparison: {folder / 'compare.html'}")
        return outcomes

    drive(work, fail_under, lambda _: "To do only what is left, run the same command again.")

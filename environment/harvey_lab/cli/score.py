"""`harvey-lab score`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from harvey_lab.cli import options
from harvey_lab.cli.task_flags import Split

if TYPE_CHECKING:
    from harvey_lab.runs.run import RunProgress, RunResult

_GO_ON = (
    "Run the same command again to judge what is left. A rollout that was never played needs `harvey-lab eval run`."
)


@options.with_flag_groups
def score(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    path: Annotated[Path, Argument(help="A run folder, a save_dir, a vf-eval folder or another agent's results.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="Judge into this folder, and leave PATH as it is.")
    ] = None,
    tasks: Annotated[
        str | None, Option(metavar="SOURCE", help="Where the tasks are. By default the run's own source, else hub.")
    ] = None,
    split: Split = None,
    concurrency: options.Concurrency = None,
    sandbox: options.Sandbox = None,
    prices: options.PricesFile = None,
    fail_under: options.FailUnder = None,
) -> None:
    """Finish a run's scoring, judge it again into -o, or score another agent's deliverables."""
    from harvey_lab.cli.driving import drive
    from harvey_lab.errors import InputError
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.runs.rescore import finish_scoring, judge_again, waiting_for_verdicts
    from harvey_lab.runs.run import Run, RunOptions, default_concurrency
    from harvey_lab.runs.score_tree import check_tree, score_tree
    from harvey_lab.tasks.sources import open_source, pinned

    if not path.is_dir():
        raise InputError(f"{path} is not a folder.")
    run = RunFolder(path.absolute())
    is_run = run.exists or run.is_training
    arguments = setting_flags.arguments()
    flags: dict[str, Any] = {"sandbox": sandbox, "prices": prices}
    is_in_place = not output or output.resolve() == path.resolve()
    # With nothing to judge, a run's saved settings are not needed, and so need not be vouched for.
    is_finished = is_run and is_in_place and not waiting_for_verdicts(run)
    is_finished &= not (arguments or tasks or any(flags.values()) or judge_flags != options.JudgeFlags())
    if is_run and not is_finished:
        settings = options.run_settings(run, arguments, judge_flags, **flags)
    else:
        settings = options.build_settings(arguments, judge_flags, **flags)
    run_options = RunOptions(concurrency or default_concurrency())
    if is_run:
        if split not in (None, run.manifest.split or "eval"):
            played = f"the split {run.manifest.split}" if run.manifest.split else "tasks that have no splits"
            raise InputError(f"{path} was played on {played}, which scoring cannot change. Leave out --split.")
        source = open_source(pinned(tasks, run.manifest.source), run.manifest.split) if tasks else None
        if source and source.areas.keys().isdisjoint(run.manifest.tasks):
            raise InputError(f"{tasks} has none of the tasks of {path}, such as {next(iter(run.manifest.tasks))}.")
    else:
        check_tree(path)
        source = open_source(tasks or "hub", split or "eval")

    async def work(progress: "RunProgress") -> "list[RunResult]":
        if source and not is_run:
            return await score_tree(path, output, source, settings, run_options, progress)
        if is_finished:
            return [await Run(run, settings, run_options, progress).finish(None, run.planned())]
        if output and not is_in_place:
            return [await judge_again(run, output, source, settings, run_options, progress)]
        return [await finish_scoring(run, source, settings, run_options, progress)]

    drive(work, fail_under, lambda _: _GO_ON)

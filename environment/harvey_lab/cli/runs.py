"""The commands that do a run's work: `eval run` and `score`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from harvey_lab.cli import options
from harvey_lab.cli.options import Split, TaskFlags
from harvey_lab.errors import InputError

if TYPE_CHECKING:
    from harvey_lab.runs.run import RunProgress, RunResult

app = typer.Typer(help="Run a model on tasks.", no_args_is_help=True)


def _model(*flags: str, help: str, **more: Any) -> Any:
    return Option(*flags, help=help, rich_help_panel="Model", **more)


@app.command()
@options.with_flag_groups
def run(
    command: typer.Context,
    task_flags: TaskFlags,
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    taskset: Annotated[
        Literal["harvey-lab", "harvey-lab-classic"], Argument(help="Two ids of the same plugin.")
    ] = "harvey-lab",
    model: Annotated[
        str | None, _model("-m", "--model", help="A model id; or `oracle` or `nop`, which need no key.")
    ] = None,
    base_url: options.BaseUrl = None,
    key_var: options.KeyVar = None,
    provider: options.Provider = None,
    headers: options.Headers = None,
    api: options.Api = "auto",
    max_tokens: Annotated[int | None, _model("-t", "--max-tokens", min=1, help="For each reply.")] = None,
    temperature: Annotated[float | None, _model("-T", "--temperature", min=0, help="For sampling.")] = None,
    sampling_args: Annotated[
        str | None, _model("-S", "--sampling-args", metavar="JSON", help="More fields for each request.")
    ] = None,
    skill: Annotated[Path | None, _model(help="A SKILL.md folder, or one Markdown file, to test.")] = None,
    agent_command: Annotated[
        str | None, _model(help="A shell command that runs your own agent for each rollout.")
    ] = None,
    agent_tools: Annotated[
        Literal["own", "mcp"], _model(help="With `mcp`, that agent works in our sandbox, with our tools.")
    ] = "own",
    agent_env: Annotated[
        list[str] | None, _model(metavar="VARIABLE", help="Pass it a judge's key, or a variable of .env. Repeats.")
    ] = None,
    unconfined: Annotated[bool, _model("--unconfined", help="Let it see the rubrics. The run is marked.")] = False,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="RUN_DIR", help="The run folder. A run in it is resumed."),
    ] = None,
    rollouts: Annotated[int, Option("-r", "--rollouts", min=1, help="For each task.")] = 1,
    concurrency: options.Concurrency = None,
    workers: Annotated[int, Option(min=0, help="Spread the rollouts over this many env servers.")] = 0,
    sandbox: options.Sandbox = None,
    cooldown: Annotated[float, Option(min=0, metavar="SECONDS", help="Pause after each rollout.")] = 0,
    task_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="End a rollout after this long, and score what it wrote.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(min=0, metavar="DOLLARS", help="Pause the run once it has cost this much.")
    ] = None,
    prices: options.PricesFile = None,
    no_score: Annotated[bool, Option("--no-score", help="Leave judging to `harvey-lab score`.")] = False,
    fail_under: options.FailUnder = None,
    submitter: Annotated[str | None, Option(help="Who ran it, for the leaderboard.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the tasks and a rough cost, and do nothing.")] = False,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="A study: a TOML file of these flags for several runs, to compare.")
    ] = None,
    pilot: Annotated[
        Path | None, Option(metavar="RUN_DIR", help="With --dry-run: forecast from what this run's rollouts cost.")
    ] = None,
) -> None:
    """Take tasks through a sandbox to a reward. Exit status 0 if every rollout has a score, else 1."""
    from harvey_lab.cli.driving import drive
    from harvey_lab.cli.study import PlannedRun, run_study
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.rollout.baselines import BASELINES
    from harvey_lab.runs.evaluate import RunRequest, evaluate
    from harvey_lab.runs.forecast import print_plan
    from harvey_lab.runs.outside_agent import OutsideAgent
    from harvey_lab.runs.run import RunOptions, default_concurrency
    from harvey_lab.tasks.selection import select

    if config:
        return run_study(command, config)
    if not model and not agent_command:
        raise InputError("Name a model with -m. To try it with no key: harvey-lab eval run -m oracle --tasks samples")
    if pilot and not dry_run:
        raise InputError("--pilot is for a forecast: add --dry-run.")
    if no_score and fail_under is not None:
        raise InputError("--fail-under needs a score, which --no-score defers. Give it to `harvey-lab score`.")
    if not agent_command and (agent_tools != "own" or agent_env or unconfined):
        raise InputError("--agent-tools, --agent-env and --unconfined go with --agent-command.")
    arguments = setting_flags.arguments()
    named: dict[str, str] = {name: str(arguments.pop(name)) for name in ("tasks", "split") if name in arguments}
    named = options.agreed("-a", named, tasks=task_flags.tasks, split=task_flags.split)
    task_flags = replace(task_flags, tasks=named.get("tasks"), split=named.get("split"))
    wanted = task_flags.selection()
    settings = options.build_settings(
        arguments, judge_flags, sandbox=sandbox, skill=skill, prices=prices, task_timeout=task_timeout
    )
    if agent_command and model in BASELINES:
        raise InputError(f"With --agent-command, -m only names the agent, and `{model}` is a baseline's name.")
    sampling = options.parse_json_flag("-S", sampling_args)
    address = None
    if model and not agent_command and model not in BASELINES:
        place = {"provider": provider, "base_url": base_url, "key_var": key_var, "api": api}
        address = options.model_address(model, **place, headers=options.header_variables(headers))
    outside = OutsideAgent(agent_command, agent_tools, tuple(agent_env or ()), unconfined) if agent_command else None
    request = RunRequest(
        model=model or "agent-command",
        settings=settings,
        address=address,
        outside_agent=outside,
        sampling=options.agreed("-S", sampling, max_tokens=max_tokens, temperature=temperature),
        rollouts=rollouts,
        options=RunOptions(
            concurrency or (1 if agent_command else default_concurrency()), cooldown, max_cost, score=not no_score
        ),
        workers=workers,
        output=output,
        submitter=submitter,
    )
    if address and task_flags.source_name()[0].partition("@")[0] in ("hub", "upstream") and not dry_run:
        address.endpoint()  # A missing key is found before a download that may be long.
    if command.obj is not None:  # A study is asking what one of its runs would do.
        command.obj.append(PlannedRun(request, task_flags, pilot))
        return
    source = task_flags.open_source(resuming=output)
    chosen = select(source, wanted)
    if dry_run:
        print_plan(request, source, chosen, pilot)
        return

    async def work(progress: "RunProgress") -> "list[RunResult]":
        return [await evaluate(request, source, chosen, progress)]

    def go_on(outcome: "RunResult") -> str:
        folder = shlex.quote(str(outcome.path))
        resume = f"To do only what is left, run the same command with -o {folder}"
        if not no_score:
            return resume
        deferred = f"Judging is deferred. To do it: harvey-lab score {folder}"
        return (
            deferred if all(each.has_work for each in RunFolder(outcome.path).rollouts()) else f"{resume}\n{deferred}"
        )

    drive(work, fail_under, go_on)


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
    from harvey_lab.runs.judging import check_tree, finish_scoring, judge_again, score_tree, waiting_for_verdicts
    from harvey_lab.runs.run import Run, RunOptions, default_concurrency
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

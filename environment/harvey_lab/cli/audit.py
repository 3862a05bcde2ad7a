"""`harvey-lab audit`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from harvey_lab.cli import options
from harvey_lab.cli.messages import warn
from harvey_lab.errors import InputError

_GO_ON = "The verdicts so far are saved. Run the same command again to go on."


@options.with_flag_groups
def audit(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    run_dir: Annotated[Path, Argument(help="A run folder, whose deliverables the probes are made from.")],
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="For audit.html, audit.json and audit/. By default RUN_DIR."),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The workbook of `export --format labels`, filled in, or its CSV.")
    ] = None,
    sample: Annotated[int, Option("-n", "--sample", min=0, help="Rollouts to probe. 0 only compares --labels.")] = 10,
    criteria: Annotated[int | None, Option(min=1, help="Criteria to probe in each task. By default all.")] = None,
    max_cost: Annotated[
        float | None, Option(min=0, metavar="DOLLARS", help="Start no judge call once the audit has cost this much.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="State the cost, and ask nothing.")] = False,
    tasks: Annotated[
        str | None, Option(metavar="SOURCE", help="Where the tasks are. By default the run's own source.")
    ] = None,
    concurrency: Annotated[int, Option("-c", "--concurrency", min=1, help="Variants judged at once.")] = 4,
    sandbox: options.Sandbox = None,
    prices: options.PricesFile = None,
) -> None:
    """Measure a judge, by default the run's own: on work whose right verdicts are known, and against labels."""
    import asyncio

    from rich.console import Console
    from rich.progress import Progress

    from harvey_lab.analysis.audit.carry_out import carry_out
    from harvey_lab.analysis.audit.plan import make_plan
    from harvey_lab.analysis.audit.sample import Submissions
    from harvey_lab.analysis.audit.terminal import print_audit, print_forecast
    from harvey_lab.records.folder import RunFolder

    if not sample and not labels:
        raise InputError("--sample 0 leaves nothing to do without --labels.")
    run = RunFolder(run_dir.absolute())
    # The run's budget was for the run, and the hallucination checker is not what is audited.
    unused = {"judge_budget": None, "judge_budget_file": None, "hallucination_check": "off"}
    settings = options.run_settings(
        run, unused | setting_flags.arguments(), judge_flags, sandbox=sandbox, prices=prices
    )
    console, errors = Console(), Console(stderr=True)

    async def work() -> str | None:
        submissions = Submissions(run, settings, tasks)
        plan = await make_plan(submissions, output or run_dir, rollouts=sample, criteria=criteria, labels_file=labels)
        for row in plan.labels.unread if plan.labels else ():
            warn(f"Left out {row}")
        print_forecast(plan, console)
        if dry_run:
            return None
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
            bar = progress.add_task("Judging variants", total=len(plan.variants))
            done = await carry_out(
                plan, max_cost=max_cost, concurrency=concurrency, on_judged=lambda _: progress.advance(bar)
            )
        print_audit(done, plan, console)
        return done.unfinished

    try:
        unfinished = asyncio.run(work())
    except KeyboardInterrupt:
        warn(f"Interrupted. {_GO_ON}")
        raise Exit(130) from None
    if unfinished:
        warn(f"The audit is unfinished. {_GO_ON}")
        raise Exit(1)

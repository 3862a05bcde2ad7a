"""The commands that pay a judge to study a finished run: `audit` and `explain`, and the `--prefer` of `compare`."""

from collections.abc import Coroutine
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Exit, Option

from harvey_lab.cli import options
from harvey_lab.cli.messages import warn
from harvey_lab.errors import InputError

if TYPE_CHECKING:
    from harvey_lab.analysis.paid import SpendingLimits
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.settings import Settings

Result = TypeVar("Result")

_GO_ON = "The answers so far are saved. Run the same command again to go on."
_ONLY_FOR_THE_RUN = dict.fromkeys(["judge_budget", "judge_budget_file", "checker", "reward_function"]) | {
    "hallucination_check": "off"
}


@dataclass(frozen=True)
class PaidFlags:
    max_cost: Annotated[
        float | None,
        Option(min=0, metavar="DOLLARS", help="The most to pay the judge, earlier tries included. Needed over $10."),
    ] = None
    dry_run: Annotated[bool, Option("--dry-run", help="State the cost, and ask the judge nothing.")] = False
    concurrency: Annotated[int, Option("-c", "--concurrency", min=1, help="Pieces of work judged at once.")] = 4
    tasks: Annotated[
        str | None, Option(metavar="SOURCE", help="Where the tasks are. By default the run's own source.")
    ] = None
    sandbox: options.Sandbox = None
    prices: options.PricesFile = None

    def terms(self) -> "SpendingLimits":
        from harvey_lab.analysis.paid import SpendingLimits

        return SpendingLimits(self.max_cost, self.dry_run, self.concurrency)

    def settings(self, run: "RunFolder", judge: options.JudgeFlags, given: options.SettingFlags) -> "Settings":
        """Take the run's own settings, under the flags."""
        arguments = _ONLY_FOR_THE_RUN | given.arguments()
        return options.run_settings(run, arguments, judge, sandbox=self.sandbox, prices=self.prices)


def run_until_done(work: Coroutine[None, None, Result]) -> Result:
    import asyncio

    try:
        return asyncio.run(work)
    except KeyboardInterrupt:
        warn(f"Interrupted. {_GO_ON}")
        raise Exit(130) from None


def exit_if_unfinished(why: str | None) -> None:
    if why:
        warn(f"Unfinished. {why} {_GO_ON}")
        raise Exit(1)


@options.with_flag_groups
def audit(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    flags: PaidFlags,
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
) -> None:
    """Measure a judge, by default the run's own: on work whose right verdicts are known, and against labels."""
    from rich.console import Console

    from harvey_lab.analysis.audit import run as audits
    from harvey_lab.analysis.labels import read_labels
    from harvey_lab.analysis.submissions import Submissions
    from harvey_lab.models.passwords import masked
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports import publish

    if not sample and not labels:
        raise InputError("--sample 0 leaves nothing to do without --labels.")
    run, output, console = RunFolder(run_dir.absolute()), output or run_dir, Console()
    submissions = Submissions(run, flags.settings(run, judge_flags, setting_flags), flags.tasks)
    given = read_labels(labels, submissions) if labels else None
    for row in given.unread if given else ():
        warn(f"Left out {row}")
    typed = {"tasks": flags.tasks, "sandbox": flags.sandbox}
    if audits.has_runs_judges(submissions):
        typed |= asdict(judge_flags)
    words = [
        word
        for name, value in typed.items()
        if value is not None
        for word in (f"--{name.replace('_', '-')}", masked(value))
    ]
    request = audits.AuditRequest(submissions, output, sample, criteria, given, words)
    if found := run_until_done(audits.audit(request, flags.terms(), console)):
        if output.resolve() == run_dir.resolve():
            publish(run_dir)  # Its report now links to the audit.
        audits.print_audit(found, output, console)
        exit_if_unfinished(found.unfinished)


@options.with_flag_groups
def explain(
    judge_flags: options.JudgeFlags,
    setting_flags: options.SettingFlags,
    flags: PaidFlags,
    run_dir: Annotated[Path, Argument(help="A run folder or a save_dir, with scores.")],
    sample: Annotated[
        int, Option("-n", "--sample", min=0, help="Failures for the judge to sort. 0 uses only the rules, for nothing.")
    ] = 200,
) -> None:
    """Say why a run's criteria failed, in explain.json and in its report."""
    from rich.console import Console

    from harvey_lab.analysis import explain as explanations
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports import publish
    from harvey_lab.reports.terminal import say

    run, console = RunFolder(run_dir.absolute()), Console()
    settings = flags.settings(run, judge_flags, setting_flags)
    if found := run_until_done(
        explanations.explain(run, settings, flags.terms(), console, sample=sample, source=flags.tasks)
    ):
        publish(run_dir)
        explanations.print_explanation(found, console)
        say(console, f"Report: {run_dir / 'report.html'}")
        exit_if_unfinished(found.unfinished)

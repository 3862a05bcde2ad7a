"""The commands that study a finished run: `audit`, `explain` and `export`, and the `--prefer` of `compare`."""

import math
from collections.abc import Coroutine
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from typer import Argument, Exit, Option

from harvey_lab.cli import options
from harvey_lab.cli.options import warn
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


Format = Literal["sft", "atif", "results", "verdicts", "labels"]


def export(
    run_dirs: Annotated[list[Path], Argument(help="Run folders, trainers' `save_dir`s or vf-eval folders.")],
    form: Annotated[
        Format,
        Option(
            "--format",
            help="`sft`: messages and tools. `atif`: Harbor's trajectories. `results`: a CSV row a rollout. "
            "`verdicts`: a CSV row a criterion. `labels`: a blind workbook for `audit --labels`.",
        ),
    ],
    output: Annotated[Path, Option("-o", "--output", metavar="PATH", help="A new file; for `atif`, a folder.")],
    min_reward: Annotated[float | None, Option(help="Keep only rollouts with at least this reward.")] = None,
    arguments: Annotated[
        Literal["string", "object"],
        Option(help="For `sft`, a call's arguments: OpenAI takes a string, and TRL's chat templates an object."),
    ] = "string",
    reasoning: Annotated[bool, Option(help="For `sft`, keep the model's `reasoning_content`.")] = True,
    held_out: Annotated[
        bool, Option("--held-out", help="For `sft`, write the held-out tasks alone, in place of the others.")
    ] = False,
    sample: Annotated[int, Option("-n", "--sample", min=1, help="For `labels`, the most rollouts.")] = 50,
    tasks: Annotated[
        str | None, Option(metavar="SOURCE", help="For `labels`, where the tasks are, if they have moved.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Write over what is at PATH.")] = False,
) -> None:
    """Write runs' rollouts as training data, trajectories, a table, or a workbook to label."""
    from harvey_lab.analysis.exports import Export
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports.standings import folder_names
    from harvey_lab.reports.wording import counted, printable

    if min_reward is not None and not math.isfinite(min_reward):
        raise InputError("--min-reward must be a number, such as 0.8.")
    if held_out and form != "sft":
        raise InputError("--held-out is for --format sft. The other formats have every rollout.")
    if len({path.resolve() for path in run_dirs}) < len(run_dirs):
        raise InputError("A run is named twice, which would repeat its rows.")
    _refuse_taken(output, is_folder=form == "atif", force=force)
    job = Export(dict(zip(folder_names(run_dirs), map(RunFolder, run_dirs), strict=True)), min_reward)
    if form == "sft":
        job.write_sft(output, objects=arguments == "object", reasoning=reasoning, held_out=held_out)
    elif form == "labels":
        print(f"The workbook has {counted(job.write_labels(output, most=sample, source=tasks), 'row')} to label.")
    else:
        {"atif": job.write_atif, "results": job.write_results, "verdicts": job.write_verdicts}[form](output)
    print(printable(f"Exported {counted(job.kept, 'rollout')} to {output}. {job.left_out_in_words}".strip()))
    if form == "sft" and arguments == "string":
        print("A call's arguments are a string, as OpenAI takes them. For TRL, add --arguments object.")


def _refuse_taken(output: Path, *, is_folder: bool, force: bool) -> None:
    if not output.exists():
        return
    if not (output.is_dir() if is_folder else output.is_file()):
        raise InputError(f"{output} is not a {'folder' if is_folder else 'file'}, which this format needs.")
    if not force and (any(output.iterdir()) if is_folder else output.stat().st_size):
        raise InputError(f"{output} exists. Choose another -o, or pass --force to write over it.")

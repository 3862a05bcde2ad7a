"""`harvey-lab export`"""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from harvey_lab.errors import InputError

Format = Literal["sft", "atif", "results", "verdicts", "labels"]


def export(
    run_dirs: Annotated[list[Path], typer.Argument(help="Run folders, trainers' `save_dir`s or vf-eval folders.")],
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help="`sft`: messages and tools. `atif`: Harbor's trajectories. `results`: a CSV row a rollout. "
            "`verdicts`: a CSV row a criterion. `labels`: a blind workbook for `audit --labels`.",
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="PATH", help="A new file; for `atif`, a folder.")],
    min_reward: Annotated[float | None, typer.Option(help="Keep only rollouts with at least this reward.")] = None,
    arguments: Annotated[
        Literal["string", "object"],
        typer.Option(help="For `sft`, a call's arguments: OpenAI takes a string, and TRL's chat templates an object."),
    ] = "string",
    reasoning: Annotated[bool, typer.Option(help="For `sft`, keep the model's `reasoning_content`.")] = True,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="For `sft`, write the held-out tasks alone, in place of the others.")
    ] = False,
    sample: Annotated[int, typer.Option("-n", "--sample", min=1, help="For `labels`, the most rollouts.")] = 50,
    tasks: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="For `labels`, where the tasks are, if they have moved.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over what is at PATH.")] = False,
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

"""`harvey-lab export`"""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from harvey_lab.errors import InputError

Format = Literal["sft", "atif", "results", "labels"]


def export(
    run_dir: Annotated[Path, typer.Argument(help="A run folder, a trainer's `save_dir` or a vf-eval folder.")],
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help="`sft`: messages and tools. `atif`: Harbor's trajectories. `results`: a CSV row a rollout. "
            "`labels`: a blind workbook for `audit --labels`.",
        ),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="PATH", help="A new file; for `atif`, a folder.")],
    min_reward: Annotated[float | None, typer.Option(help="Keep only rollouts with at least this reward.")] = None,
    arguments: Annotated[
        Literal["string", "object"],
        typer.Option(help="For `sft`, a call's arguments: OpenAI takes a string, and TRL's chat templates an object."),
    ] = "string",
    reasoning: Annotated[bool, typer.Option(help="For `sft`, keep the model's `reasoning_content`.")] = True,
    sample: Annotated[int, typer.Option("-n", "--sample", min=1, help="For `labels`, the most rollouts.")] = 50,
    tasks: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="For `labels`, where the tasks are, if they have moved.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Write over what is at PATH.")] = False,
) -> None:
    """Write a run's rollouts as training data, trajectories, a table, or a workbook to label."""
    from harvey_lab.analysis.exports import atif, results, sft
    from harvey_lab.analysis.exports.rollout_filter import RolloutFilter
    from harvey_lab.records.folder import RunFolder
    from harvey_lab.reports.wording import counted, printable

    if min_reward is not None and not math.isfinite(min_reward):
        raise InputError("--min-reward must be a number, such as 0.8.")
    _refuse_taken(output, is_folder=form == "atif", force=force)
    rollouts = RolloutFilter(RunFolder(run_dir), min_reward)
    if form == "sft":
        sft.write_sft(rollouts, output, objects=arguments == "object", reasoning=reasoning)
    elif form == "atif":
        atif.write_atif(rollouts, output)
    elif form == "labels":
        from harvey_lab.analysis.exports.labels import write_labels

        print(f"The workbook has {counted(write_labels(rollouts, output, most=sample, source=tasks), 'row')} to label.")
    else:
        results.write_results(rollouts, output)
    print(printable(f"Exported {counted(rollouts.kept, 'rollout')} to {output}. {rollouts.left_out_in_words}".strip()))
    if form == "sft" and arguments == "string":
        print("A call's arguments are a string, as OpenAI takes them. For TRL, add --arguments object.")


def _refuse_taken(output: Path, *, is_folder: bool, force: bool) -> None:
    if not output.exists():
        return
    if not (output.is_dir() if is_folder else output.is_file()):
        raise InputError(f"{output} is not a {'folder' if is_folder else 'file'}, which this format needs.")
    if not force and (any(output.iterdir()) if is_folder else output.stat().st_size):
        raise InputError(f"{output} exists. Choose another -o, or pass --force to write over it.")

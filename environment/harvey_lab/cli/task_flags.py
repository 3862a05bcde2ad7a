"""Defines the flags that pick tasks, for every command that takes them."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harvey_lab.errors import InputError

if TYPE_CHECKING:
    from harvey_lab.tasks.selection import Selection
    from harvey_lab.tasks.sources import Source

_PANEL = "Choosing tasks"


def _option(*flags: str, help: str, metavar: str | None = None) -> object:
    return typer.Option(*flags, help=help, metavar=metavar, rich_help_panel=_PANEL)


SourceArgument = Annotated[str | None, typer.Argument(metavar="[SOURCE]", help="The same as --tasks.")]
Tasks = Annotated[
    str | None,
    _option(
        "--tasks",
        metavar="SOURCE",
        help="hub[@REF] (the default), upstream[@REF], samples, samples/diligence, samples/answers, legalbench, or a "
        "path: task folders, a copy of a Hub data set, or answer tasks in JSONL, JSON, CSV or TSV.",
    ),
]
Split = Annotated[
    str | None, _option("--split", metavar="NAME", help="eval (the default) or train, where the source has splits.")
]
Areas = Annotated[list[str] | None, _option("--area", metavar="A,B", help="Only these practice areas.")]
TaskSubstrings = Annotated[
    list[str] | None, _option("--task", metavar="SUBSTRING", help="Only tasks whose id contains this. Repeatable.")
]
Jurisdictions = Annotated[
    list[str] | None, _option("--jurisdiction", metavar="A,B", help="Only these jurisdictions. US takes US-NY too.")
]
Limit = Annotated[int | None, _option("-n", "--num-tasks", metavar="N", help="At most this many tasks; -1 for all.")]
Shuffle = Annotated[bool, _option("--shuffle", help="Take tasks in a seeded random order.")]
Seed = Annotated[
    int | None, _option("--seed", metavar="N", help="The shuffle's seed, 0 by default. Implies --shuffle.")
]
Include = Annotated[Path | None, _option("--include", metavar="FILE", help="Only the task ids in this file.")]
Exclude = Annotated[Path | None, _option("--exclude", metavar="FILE", help="Leave out the task ids in this file.")]
FromRun = Annotated[
    Path | None,
    _option("--from-run", metavar="RUN_DIR", help="Only tasks that this run scored. Its source is then the default."),
]
MinReward = Annotated[
    float | None,
    _option("--min-reward", metavar="X", help="Only tasks whose mean reward in that run is at least this."),
]
MaxReward = Annotated[
    float | None, _option("--max-reward", metavar="X", help="Only tasks whose mean reward in that run is at most this.")
]


@dataclasses.dataclass(frozen=True)
class TaskFlags:
    tasks: Tasks = None
    split: Split = None
    areas: Areas = None
    task_substrings: TaskSubstrings = None
    jurisdictions: Jurisdictions = None
    limit: Limit = None
    shuffle: Shuffle = False
    seed: Seed = None
    include: Include = None
    exclude: Exclude = None
    from_run: FromRun = None
    min_reward: MinReward = None
    max_reward: MaxReward = None

    def source_name(self) -> tuple[str, str]:
        """Give the source and split: those named, else those of `--from-run`, else the Hub's eval split."""
        from harvey_lab.tasks.selection import open_run

        tasks, split = "hub" if self.tasks is None else self.tasks, "eval"
        if self.from_run and self.tasks is None:
            earlier = open_run(self.from_run).manifest
            if earlier.elsewhere:
                raise InputError(
                    f"{self.from_run} holds tasks of several sources or splits. Name one with --tasks and --split."
                )
            tasks, split = earlier.source, earlier.split or split
        return tasks, split if self.split is None else self.split

    def open_source(self, argument: str | None = None, *, resuming: Path | None = None) -> "Source":
        """Open the source that the flags or the command's `argument` name. A run in `resuming` keeps its pin."""
        from harvey_lab.records.folder import RunFolder
        from harvey_lab.tasks.sources import open_source, pinned

        if argument is not None and self.tasks not in (None, argument):
            raise InputError(f"Two sources were named, {argument} and {self.tasks}. Name one.")
        spec, split = (self if argument is None else dataclasses.replace(self, tasks=argument)).source_name()
        if resuming and (run := RunFolder(resuming)).exists:
            spec = pinned(spec, run.manifest.source)
        return open_source(spec, split)

    def selection(self) -> "Selection":
        from pydantic import ValidationError

        from harvey_lab.tasks.selection import Selection

        if self.limit is not None and self.limit < 1 and self.limit != -1:
            raise InputError(f"-n must be at least 1, or -1 for every task, not {self.limit}.")
        lists = {"--area": self.areas, "--task": self.task_substrings, "--jurisdiction": self.jurisdictions}
        for flag, values in lists.items():
            # As from a shell variable that is not set. Taking it for no filter would run, and pay for, every task.
            if any(not value.replace(",", "").strip() for value in values or ()):
                raise InputError(f"{flag} is empty. Give it a value, or leave it out to take every task.")
        try:
            return Selection(
                areas=tuple(self.areas or ()),
                task_substrings=tuple(self.task_substrings or ()),
                jurisdictions=tuple(self.jurisdictions or ()),
                limit=None if self.limit == -1 else self.limit,
                shuffle=self.shuffle or self.seed is not None,
                seed=self.seed or 0,
                include=self.include and self.include.absolute(),
                exclude=self.exclude and self.exclude.absolute(),
                from_run=self.from_run and self.from_run.absolute(),
                min_reward=self.min_reward,
                max_reward=self.max_reward,
            )
        except ValidationError as error:
            fault = error.errors()[0]
            flag = "".join(f"--{name}: ".replace("_", "-") for name in fault["loc"])
            raise InputError(flag + fault["msg"].removeprefix("Value error, ")) from None

"""Picks the tasks of a run, and the criteria of each that are scored."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from statistics import fmean
from typing import Self, TypeVar
from unicodedata import normalize

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.settings import JudgeSettings
from harvey_lab.tasks.files import read_text
from harvey_lab.tasks.model import AnswerTask, DeliverableTask, LabTask
from harvey_lab.tasks.sources.source import Source
from lab_rubric.exclusions import read_exclusions

_SHOWN = 40


class Selection(BaseModel):
    """A task must pass every filter that is set, and any one of that filter's values."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    areas: tuple[str, ...] = ()
    """Practice areas, or leading folders of task ids such as `contracts/banking`."""
    task_substrings: tuple[str, ...] = ()
    """Parts of task ids."""
    jurisdictions: tuple[str, ...] = ()
    """Jurisdictions. `US` takes `US-NY` too."""
    limit: int | None = Field(default=None, ge=1)
    """At most this many tasks, after filtering and shuffling."""
    shuffle: bool = False
    """Take the tasks in a seeded random order."""
    seed: int = 0
    """The shuffle's seed."""
    include: Path | None = None
    """A file of task ids, one a line: take only these."""
    exclude: Path | None = None
    """A file of task ids, one a line: leave these out."""
    from_run: Path | None = None
    """A run folder: take only the tasks that it scored."""
    min_reward: FiniteFloat | None = None
    """Only tasks whose mean reward in `from_run` is at least this."""
    max_reward: FiniteFloat | None = None
    """Only tasks whose mean reward in `from_run` is at most this."""

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.from_run is None and (self.min_reward, self.max_reward) != (None, None):
            raise ValueError("--min-reward and --max-reward need --from-run (`from_run`), which holds the rewards.")
        if self.min_reward is not None and self.max_reward is not None and self.min_reward > self.max_reward:
            raise ValueError(f"--min-reward {self.min_reward:g} is above --max-reward {self.max_reward:g}.")
        return self

    @field_validator("areas", "task_substrings", "jurisdictions", mode="before")
    @classmethod
    def _split_commas(cls, value: object) -> object:
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return tuple(part.strip() for item in items for part in item.split(",") if part.strip())
        return value


def select(source: Source, selection: Selection) -> list[LabTask]:
    """Load the chosen tasks, and no task that the ids alone rule out."""
    return [source.task(task_id) for task_id in select_ids(source, selection)]


def select_ids(source: Source, selection: Selection) -> list[str]:
    """List the chosen ids. A value that matches no task is an error, as it is likely a typo."""
    areas = source.areas
    ids = list(areas)
    for value in selection.areas:
        if not any(_in_area(task_id, area, value) for task_id, area in areas.items()):
            raise InputError(f"No task is in the area {value!r}. The areas are: {_counted(areas.values())}.")
    if selection.task_substrings:
        ids = containing(ids, selection.task_substrings)
    if selection.include:
        included = _read_ids(selection.include, areas)
        if unknown := [task_id for task_id in included if task_id not in areas]:
            raise InputError(
                f"{selection.include} lists {len(unknown)} id(s) that match no task: {_shortened(unknown)}. "
                + _some_ids(unknown[0], list(areas))
            )
        ids = [task_id for task_id in ids if task_id in included]
    if selection.exclude:
        excluded = _read_ids(selection.exclude, areas)
        # A held-out list that matches nothing, say for a wrong prefix, would let every held-out task into training.
        if not any(task_id in areas for task_id in excluded):
            first = next(iter(excluded))
            raise InputError(
                f"No id in {selection.exclude} matches a task, such as {first!r}. {_some_ids(first, list(areas))}"
            )
        ids = [task_id for task_id in ids if task_id not in excluded]
    if selection.from_run:
        rewarded = rewarded_between(selection.from_run, areas, selection.min_reward, selection.max_reward)
        ids = [task_id for task_id in ids if task_id in rewarded]
    if selection.areas:
        ids = [task_id for task_id in ids if any(_in_area(task_id, areas[task_id], area) for area in selection.areas)]
    if selection.jurisdictions and ids:
        ids = _in_jurisdictions(
            {task_id: source.task(task_id).jurisdiction for task_id in ids}, selection.jurisdictions
        )
    if not ids:
        raise InputError(f"No task passes all the filters together. The areas are: {_counted(areas.values())}.")
    return (shuffled(ids, selection.seed) if selection.shuffle else ids)[: selection.limit]


def shuffled(ids: Iterable[str], seed: int) -> list[str]:
    """Order the ids by hash, which gives the same order in every Python, and keeps it when other tasks come or go."""
    return sorted(ids, key=lambda task_id: hashlib.sha256(f"{seed}:{task_id}".encode(errors="replace")).digest())


def containing(ids: Sequence[str], parts: Sequence[str]) -> list[str]:
    """Keep the ids that contain any of `parts`, in any case. A part that none contains is an error."""
    for part in parts:
        if not any(part.casefold() in task_id.casefold() for task_id in ids):
            raise InputError(f"No task id contains {part!r}. {_some_ids(part, ids)}")
    return [task_id for task_id in ids if any(part.casefold() in task_id.casefold() for part in parts)]


def _in_area(task_id: str, area: str, wanted: str) -> bool:
    wanted = wanted.casefold().rstrip("/")
    return area.casefold() == wanted or task_id.casefold().startswith(f"{wanted}/")


def _in_jurisdictions(found: Mapping[str, str | None], wanted: Sequence[str]) -> list[str]:
    chosen: set[str] = set()
    for value in wanted:
        matches = {
            key for key, place in found.items() if f"{place or ''}-".casefold().startswith(f"{value}-".casefold())
        }
        if not matches:
            known = _counted(place for place in found.values() if place)
            there = f"The jurisdictions are: {known}." if known else "These tasks name no jurisdiction."
            raise InputError(f"No task is in the jurisdiction {value!r}. {there}")
        chosen |= matches
    return [task_id for task_id in found if task_id in chosen]


def _read_ids(path: Path, known: Collection[str]) -> dict[str, None]:
    """Read the file's ids, in the spelling of `known` where they differ from one only in case."""
    spellings = {task_id.casefold(): task_id for task_id in known}
    ids = []
    for line in map(str.strip, read_text(path).splitlines()):
        # A row's id may itself hold a "#".
        bare = line if line in known else re.split(r"(?:^|\s)#", line)[0].strip(' \t",;').replace("\\", "/").rstrip("/")
        if bare:
            ids.append(bare if bare in known else spellings.get(bare.casefold(), bare))
    if not ids:
        raise InputError(f"{path} lists no task ids. Write one on each line.")
    return dict.fromkeys(ids)


def _some_ids(value: str, ids: Sequence[str]) -> str:
    if near := get_close_matches(value, ids, n=3):
        return f"The nearest ids are: {', '.join(near)}."
    return f"The {len(ids)} ids are: {_shortened(ids, 8)}."


def _counted(values: Iterable[str]) -> str:
    return _shortened([f"{value} ({count})" for value, count in sorted(Counter(values).items())])


def _shortened(items: Sequence[str], shown: int = _SHOWN) -> str:
    return ", ".join(items[:shown]) + (f" and {len(items) - shown} more" if len(items) > shown else "")


def open_run(path: Path) -> RunFolder:
    if not (path := path.expanduser()).is_dir():
        raise InputError(f"--from-run takes a run folder, and {path} is not a folder.")
    return RunFolder(path)


def rewarded_between(path: Path, known: Collection[str], lowest: float | None, highest: float | None) -> set[str]:
    """Find the tasks whose mean reward is within the bounds, both included. An error counts in no mean."""
    run = open_run(path)
    rewards = defaultdict(list)
    for record in run.records():
        if record.status == "scored" and record.reward is not None:
            rewards[record.task].append(record.reward)
    if not rewards:
        raise InputError(f"{path} has no scored rollout to choose tasks by. `harvey-lab score` judges saved work.")
    # Rounded, or the mean of 0.1 and 0.7 would fall short of 0.4.
    means = {task_id: round(fmean(values), 12) for task_id, values in rewards.items() if task_id in known}
    if not means:
        raise InputError(
            f"{path} scored none of these tasks. It ran {run.manifest.task_set}, such as {next(iter(rewards))!r}."
        )
    low, high = -math.inf if lowest is None else lowest, math.inf if highest is None else highest
    chosen = {task_id for task_id, mean in means.items() if round(low, 12) <= mean <= round(high, 12)}
    if not chosen:
        raise InputError(
            f"No task in {path} has a mean reward within those bounds. "
            f"The means run from {min(means.values()):g} to {max(means.values()):g}."
        )
    return chosen


_Task = TypeVar("_Task", bound=DeliverableTask | AnswerTask)


def check_exclusions(tasks: Iterable[LabTask], settings: JudgeSettings) -> None:
    """Refuse a line that was meant for one of these tasks, and would exclude nothing from it."""
    path = settings.exclude_criteria
    listed = read_exclusions(path)
    first_column = [(name, _loosely(name)) for name in listed]
    second_column = {_loosely(name) for names in listed.values() for name in names}
    for task in tasks:
        own, ids = _loosely(task.id), {_loosely(criterion.id) for criterion in task.criteria}
        for name, loose in first_column:
            if loose == own and name != task.id:
                raise InputError(f"{path} names the task {name!r}, which must be spelt {task.id!r}.")
            # A task's id may hold spaces, so only its criteria's ids show that a line went on past one.
            if loose.startswith(f"{own} ") and any(f"{loose} ".startswith(f"{own} {id_} ") for id_ in ids):
                raise InputError(f"{path} has more after {name!r}. Give one criterion a line, and # before a remark.")
            if loose in ids and own in second_column and own in map(_loosely, listed[name]):
                raise InputError(f"{path} has the task {task.id} in its second column. Put the task's id first.")
        as_scored(task, settings)


def _loosely(name: str) -> str:
    return " ".join(normalize("NFKC", name).replace("\\", "/").split()).strip("/").casefold()


def as_scored(task: _Task, settings: JudgeSettings) -> _Task:
    """Give the task with only the criteria that are scored."""
    path = settings.exclude_criteria
    listed = read_exclusions(path)
    ids = [criterion.id for criterion in task.criteria]
    if not (excluded := listed.get(task.id)):
        return task
    if unknown := sorted(excluded.difference(ids)):
        known = f"Its ids are like {ids[0]!r}." if ids else "It has no criteria."
        raise InputError(f"{path} excludes {unknown[0]!r}, which is not a criterion of {task.id}. {known}")
    kept = tuple(criterion for criterion in task.criteria if criterion.id not in excluded)
    if not any(criterion.weight for criterion in kept):
        raise InputError(f"{path} leaves {task.id} no criterion to score. Keep one, or leave the task out (--exclude).")
    return task.model_copy(update={"criteria": kept})  # type: ignore[return-value]

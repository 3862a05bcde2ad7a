"""Divides tasks into a training side and a held-out one, in proportion by area, keeping related tasks together."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.tasks.faults import TaskFaultError
from harvey_lab.tasks.selection import shuffled
from harvey_lab.tasks.sources.source import Source

Group = tuple[str, ...]
"""The ids of tasks that belong on one side."""

_SCENARIO = re.compile(r"[/_-]scenario[-_]?\d+$", re.IGNORECASE)
_EMPTY_FILE = hashlib.sha256(b"").hexdigest()


@dataclass(frozen=True)
class Division:
    train: list[str]
    held_out: list[str]
    notes: list[str]
    """Where related tasks had to be parted, or an area is out of proportion."""


def divide(source: Source, task_ids: Sequence[str], fraction: float, seed: int) -> Division:
    """Divide the tasks, in the same way for the same tasks and seed on any machine."""
    if not 0 < fraction < 1:
        raise InputError(f"--held-out takes a fraction above 0 and below 1, such as 0.2, not {fraction:g}.")
    if len(task_ids) < 2:
        raise InputError("One task cannot be on both sides. Choose at least two.")
    areas = {task_id: source.areas[task_id] for task_id in shuffled(task_ids, seed)}
    matters = _sharing((task_id, [_SCENARIO.sub("", task_id)]) for task_id in sorted(task_ids))
    contents = {task_id: _contents(source, task_id) for task_id in sorted(task_ids)}
    documents = _sharing((task_id, hashes or ()) for task_id, hashes in contents.items())

    # The most widely shared documents say least about a task, so their sharers are the first to be parted.
    related = sorted(documents, key=len, reverse=True)
    held = _hold_out(_joined(areas, [*matters, *related]), areas, fraction)
    while related and _is_lopsided(len(held), len(areas), fraction):
        related = [sharers for sharers in related if len(sharers) < len(related[0])]
        held = _hold_out(_joined(areas, [*matters, *related]), areas, fraction)
    if not held:
        held = _hold_out(_joined(areas, []), areas, fraction)

    notes = [
        *_parted(matters, held, "are scenarios of one matter"),
        *_parted(documents, held, "share documents"),
        *_out_of_proportion(areas, held, fraction),
    ]
    if unread := [task_id for task_id, hashes in contents.items() if hashes is None]:
        notes.append(f"{_some(unread)} could not be loaded, so their documents were not compared. See `tasks check`.")
    return Division([each for each in task_ids if each not in held], [each for each in task_ids if each in held], notes)


def save_division(division: Division, folder: Path) -> None:
    """Write the two lists. Files that hold another division are left alone: a model may have been trained by them."""
    lists = {folder / "train.txt": division.train, folder / "held-out.txt": division.held_out}
    contents = {
        path: "".join(f"{task_id}\n" for task_id in ids).encode(errors="replace") for path, ids in lists.items()
    }
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and train.txt and held-out.txt need a folder. Choose another -o.")
    for path, content in contents.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists and holds something else. Remove it, or choose another -o.")
    for path, content in contents.items():
        write_atomic(path, content)


def _contents(source: Source, task_id: str) -> set[str] | None:
    """Give the hashes of the task's documents, since one document may have many names, and one name many documents."""
    try:
        stored = source.store(task_id, despite_slips=True)
    except TaskFaultError:
        return None
    hashes = set(stored.documents.files.values())
    if stored.task.kind == "answer" and stored.task.document_text:
        hashes.add(hashlib.sha256(stored.task.document_text.encode(errors="replace")).hexdigest())
    return hashes - {_EMPTY_FILE}


def _sharing(keys: Iterable[tuple[str, Iterable[str]]]) -> list[Group]:
    """Find each set of tasks that have some key in common."""
    holders = defaultdict(list)
    for task_id, own in keys:
        for key in own:
            holders[key].append(task_id)
    return sorted({tuple(ids) for ids in holders.values() if len(ids) > 1})


def _joined(task_ids: Iterable[str], related: Iterable[Group]) -> list[Group]:
    """Group the tasks so that no related ones are parted, in the order of each group's least id."""
    groups = {task_id: [task_id] for task_id in task_ids}
    for first, *others in related:
        for other in others:
            small, large = sorted((groups[first], groups[other]), key=len)
            if small is not large:
                large += small
                groups.update(dict.fromkeys(small, large))
    # Placed by any member, a large group would come early more often, and be held out more often.
    least = {min(group) for group in {id(group): group for group in groups.values()}.values()}
    return [tuple(group) for task_id, group in groups.items() if task_id in least]


def _hold_out(groups: Sequence[Group], areas: Mapping[str, str], fraction: float) -> set[str]:
    """Hold out some of the groups but never all; none only if there is but one."""
    strata = defaultdict(list)
    for group in groups:
        strata[frozenset(areas[task_id] for task_id in group)].append(group)
    chosen: list[Group] = []
    owed: defaultdict[str, float] = defaultdict(float)
    # Groups that span areas go first, and each area's own then make up its share.
    for stratum, members in sorted(strata.items(), key=lambda item: -len(item[0])):
        elsewhere = sum(short for area, short in owed.items() if area not in stratum)
        for task_id in (task_id for group in members for task_id in group):
            owed[areas[task_id]] += fraction
        taken = _nearest(members, round(sum(owed[area] for area in stratum), 6), round(elsewhere, 6))
        for task_id in (task_id for group in taken for task_id in group):
            owed[areas[task_id]] -= 1
        chosen += taken
    smallest = min(groups, key=len)
    if len(chosen) == len(groups):
        chosen.remove(smallest)
    elif not chosen and len(groups) > 1:
        chosen.append(smallest)
    return {task_id for group in chosen for task_id in group}


def _nearest(groups: Sequence[Group], wanted: float, elsewhere: float) -> list[Group]:
    """Take the earliest groups whose sizes add up to `wanted`, rounding towards what is owed `elsewhere`."""
    sums = [1]  # Bit n of sums[i] says that some of the first i groups hold n tasks.
    for group in groups:
        sums.append(sums[-1] | sums[-1] << len(group))
        if sums[-1] >> max(int(wanted), 0) & 3 == 3:
            break
    possible = [count for count, bit in enumerate(reversed(f"{sums[-1]:b}")) if bit == "1"]
    below = max((count for count in possible if count <= wanted), default=0)
    above = min((count for count in possible if count >= wanted), default=below)
    left = min(below, above, key=lambda count: abs(wanted + elsewhere - count))
    taken = []
    for place in reversed(range(len(sums) - 1)):
        if not sums[place] >> left & 1:
            taken.append(groups[place])
            left -= len(groups[place])
    return taken


def _is_lopsided(held: int, total: int, fraction: float) -> bool:
    """Say whether a side has under half its share."""
    return held < fraction * total / 2 or total - held < (1 - fraction) * total / 2


def _parted(related: Sequence[Group], held: set[str], relation: str) -> list[str]:
    crossing = [sharers for sharers in related if 0 < len(held.intersection(sharers)) < len(sharers)]
    return [
        f"Could not keep together {_some(sorted(group))}, which {relation}: one side would have had too few tasks. "
        "Held-out scores on them may flatter a trained model."
        for group in _joined(sorted({task_id for sharers in crossing for task_id in sharers}), crossing)
    ]


def _out_of_proportion(areas: Mapping[str, str], held: set[str], fraction: float) -> list[str]:
    counts = Counter(areas[task_id] for task_id in held)
    return [
        f"{area} cannot be in proportion: {counts[area]} of its {total} tasks are held out, to keep together "
        "scenarios of one matter and tasks that share documents."
        for area, total in sorted(Counter(areas.values()).items())
        if abs(counts[area] - fraction * total) >= 1
    ]


def _some(task_ids: Sequence[str]) -> str:
    return task_ids[0] + (f" and {len(task_ids) - 1} more" if len(task_ids) > 1 else "")

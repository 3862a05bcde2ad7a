"""Finds another agent's results, laid out as upstream LAB or doc.haus leaves them."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.records.lab_scores import first_scores, is_score_file


@dataclass(frozen=True)
class TreeResult:
    task: str
    label: str
    """Who made it: the model (upstream) or the run id (doc.haus)."""
    folder: Path
    """Holds `output/`, score files, or both."""
    known: bool = True
    """False when its path names none of the task ids that were given."""

    @property
    def has_output(self) -> bool:
        return (self.folder / "output").is_dir()


def find_results(root: Path, task_ids: Collection[str] = ()) -> list[TreeResult]:
    """Find every result at or under `root`, in path order.

    Upstream's layout is `<task id>/<model>/<timestamp>/` and doc.haus's is `<run id>/<task id>/`. A task id has
    any number of parts, so it is taken from `task_ids`, else from the result's own `scores.json`, else from its depth.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    root = root.resolve()
    results = []
    for parent, folders, files in os.walk(root):
        folders.sort()
        if "run.json" in files and "rollouts" in folders and Path(parent) != root:
            folders.clear()  # A run folder, such as the one in which this tree was scored.
        elif {"start.json", "spend.jsonl"} <= set(files):
            folders.clear()  # A rollout of a `save_dir`.
        elif "output" in folders or "scores.json" in files or _has_two_judges(files, folders):
            folders.clear()
            results.append(_identify(Path(parent), root, task_ids))
    return results


def _has_two_judges(files: list[str], folders: list[str]) -> bool:
    """Recognise a result that two judges scored.

    A folder of results may hold someone's `scores_summary.json`, so with no dual file it must be a leaf.
    """
    return "scores_dual.json" in files or (not folders and any(map(is_score_file, files)))


def _identify(folder: Path, root: Path, task_ids: Collection[str]) -> TreeResult:
    recorded = first_scores(folder).task
    if result := _match(folder, task_ids):
        return result
    known = not task_ids or recorded in task_ids
    if recorded:
        label = folder.parent.name
        if folder.name == recorded.rpartition("/")[2] and (named := _match(folder, [recorded])):
            label = named.label
        return TreeResult(recorded, label, folder, known)
    parts = folder.relative_to(root).parts or (folder.name,)
    if folder.name[:4].isdigit() and len(parts) > 2:
        return TreeResult("/".join(parts[:-2]), parts[-2], folder, known)
    return TreeResult("/".join(parts[1:] or parts), parts[0], folder, known)


def _match(folder: Path, task_ids: Collection[str]) -> TreeResult | None:
    """Find the longest task id that the path holds, nearest its end."""
    parts = folder.parts[1:]
    for end in range(len(parts), 0, -1):
        for start in range(end):
            if (task := "/".join(parts[start:end])) in task_ids:
                after = parts[end:]
                label = "/".join(after[:-1] or after) or (parts[start - 1] if start else "agent")
                return TreeResult(task, label, folder)
    return None

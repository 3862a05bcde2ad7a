"""Finds another agent's results, laid out as upstream LAB or doc.haus leaves them, and reads LAB's score files.

Those are `scores.json`, or under two judges a `scores_<judge>.json` for each and `scores_dual.json`.
"""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints, ValidationError, WrapValidator

from harvey_lab.errors import InputError
from harvey_lab.files import M
from harvey_lab.records.model import Cost
from lab_rubric import Frozen
from lab_rubric.errors import faults_in
from lab_rubric.results import CriterionResult
from lab_rubric.text import read_setting_file

_DUAL = "scores_dual.json"


def _or_none(value: Any, validate: Any) -> Any:
    try:
        return validate(value)
    except ValidationError:
        return None


class LabVerdict(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    title: str | None = None
    verdict: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] | None = None
    decided_by: str = "judge"
    reasoning: str | None = None
    match_criteria: str | None = None


class LabScores(Frozen):
    """One judge's file, as far as we use it. Its `score` is all-pass, not our reward."""

    criteria_results: list[LabVerdict] = []
    n_criteria: int | None = Field(None, ge=0)
    n_passed: int | None = Field(None, ge=0)
    judge_model: str | None = None
    run_id: str | None = None
    task: Annotated[str | None, WrapValidator(_or_none)] = None
    cost: Annotated[Cost | None, WrapValidator(_or_none)] = None

    @property
    def passed(self) -> int:
        entries = self.criteria_results
        return sum(entry.verdict == "pass" for entry in entries) if entries else self.n_passed or 0

    @property
    def total(self) -> int:
        return len(self.criteria_results) or self.n_criteria or 0

    @property
    def gap(self) -> str | None:
        """Why there is no score. A judge's error is not a fail."""
        entries, total = self.criteria_results, self.n_criteria or 0
        if odd := next((entry for entry in entries if entry.verdict not in ("pass", "fail")), None):
            return f"gives {odd.id} the verdict {odd.verdict!r}, not pass or fail"
        if 0 < len(entries) < total:
            return f"has verdicts for {len(entries)} of {total} criteria"
        if not entries and (self.n_passed is None or not total or self.n_passed > total):
            return "has neither verdicts nor a usable n_passed and n_criteria"
        return None


def is_score_file(name: str) -> bool:
    return name == "scores.json" or (name.startswith("scores_") and name.endswith(".json"))


def score_files(folder: Path) -> list[Path]:
    """List a result's files of verdicts, one for each judge."""
    single = folder / "scores.json"
    if single.is_file():
        return [single]
    files = sorted(file for file in folder.glob("scores_*.json") if file.is_file())
    if len(files) > 3 and (folder / _DUAL) in files:
        # Files of an earlier pair of judges stay beside those of the pair that the dual file names.
        named = _read(folder / _DUAL, _Dual).judges
        files = [file for file in files if file.name != _DUAL and read_scores(file).judge_model in named] or files
    return [file for file in files if file.name != _DUAL]


class _Dual(Frozen):
    judges: list[Any] = []


def read_scores(path: Path) -> LabScores:
    return _read(path, LabScores)


def _read(path: Path, model: type[M]) -> M:
    try:
        return model.model_validate(json.loads(read_setting_file(path, "score file")))
    except ValidationError as error:
        raise InputError(f"{path} is not in LAB's format ({faults_in(error)[0]}).") from error
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON: {error}.") from error


def first_scores(folder: Path) -> LabScores:
    """Read any judge's file, for what it says of the task and its cost. Blank where none can be read."""
    try:
        return next(map(read_scores, score_files(folder)), LabScores())
    except InputError:
        return LabScores()


def lab_fields(results: tuple[CriterionResult, ...], reward: float) -> dict[str, Any]:
    """Give the fields that our records share with LAB's file."""
    passed = sum(result.verdict == "pass" for result in results)
    all_pass = passed == len(results) if results else reward >= 1
    return {
        "score": float(all_pass),
        "summary": f"{passed}/{len(results)} criteria passed." if results else f"Scored {reward:.2f} of 1.",
        "all_pass": all_pass,
        "n_criteria": len(results),
        "n_passed": passed,
        "criteria_results": results,
    }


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

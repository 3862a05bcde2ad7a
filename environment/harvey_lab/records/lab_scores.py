"""LAB's own score files: `scores.json`, or under two judges a `scores_<judge>.json` for each and `scores_dual.json`."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StringConstraints, ValidationError, WrapValidator

from harvey_lab.errors import InputError
from harvey_lab.files import M
from harvey_lab.records.model import Cost
from lab_rubric.errors import faults_in
from lab_rubric.frozen import Frozen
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

"""Harvey LAB as a Verifiers plugin and a library. Names load on first use, as importing Verifiers takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harvey_lab.env import HarveyLabEnv, load_environment
    from harvey_lab.errors import InputError, LabError, SandboxLostError, SandboxUnavailableError
    from harvey_lab.harness import HarveyLabHarness
    from harvey_lab.records.model import Cost, Coverage, Fingerprint, RolloutRecord, SandboxSpend
    from harvey_lab.rollout.api import AsyncRollout, Rollout, open_rollout, open_rollout_async
    from harvey_lab.scoring.folders import score_folder, score_folder_async
    from harvey_lab.taskset import HarveyLabTaskset
    from lab_rubric.errors import BudgetSpentError, JudgeError, JudgeRefusedError, RubricError
    from lab_rubric.quotes import verify_quote
    from lab_rubric.results import CriterionResult, Flag, Spend, Vote

__all__ = [
    "AsyncRollout",
    "BudgetSpentError",
    "Cost",
    "Coverage",
    "CriterionResult",
    "Fingerprint",
    "Flag",
    "HarveyLabEnv",
    "HarveyLabHarness",
    "HarveyLabTaskset",
    "InputError",
    "JudgeError",
    "JudgeRefusedError",
    "LabError",
    "Rollout",
    "RolloutRecord",
    "RubricError",
    "SandboxLostError",
    "SandboxSpend",
    "SandboxUnavailableError",
    "Spend",
    "Vote",
    "load_environment",
    "open_rollout",
    "open_rollout_async",
    "score_folder",
    "score_folder_async",
    "verify_quote",
]

_HOMES = {
    "harvey_lab.env": ("HarveyLabEnv", "load_environment"),
    "harvey_lab.errors": ("InputError", "LabError", "SandboxLostError", "SandboxUnavailableError"),
    "harvey_lab.harness": ("HarveyLabHarness",),
    "harvey_lab.records.model": ("Cost", "Coverage", "Fingerprint", "RolloutRecord", "SandboxSpend"),
    "harvey_lab.rollout.api": ("AsyncRollout", "Rollout", "open_rollout", "open_rollout_async"),
    "harvey_lab.scoring.folders": ("score_folder", "score_folder_async"),
    "harvey_lab.taskset": ("HarveyLabTaskset",),
    "lab_rubric.errors": ("BudgetSpentError", "JudgeError", "JudgeRefusedError", "RubricError"),
    "lab_rubric.quotes": ("verify_quote",),
    "lab_rubric.results": ("CriterionResult", "Flag", "Spend", "Vote"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

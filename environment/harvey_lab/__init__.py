"""Harvey LAB as a Verifiers plugin and a library. Names load on first use, as importing Verifiers takes seconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from harvey_lab.errors import InputError, LabError, SandboxLostError, SandboxUnavailableError
    from harvey_lab.plugin.env import HarveyLabEnv, HarveyLabHarness, HarveyLabTaskset, load_environment
    from harvey_lab.records.model import Cost, Coverage, Fingerprint, RolloutRecord, SandboxSpend
    from harvey_lab.rollout.api import AsyncRollout, open_rollout, open_rollout_async, score_folder, score_folder_async
    from harvey_lab.rollout.api import BlockingRollout as Rollout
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

_HOMES = (
    "lab_rubric.errors",
    "lab_rubric.results",
    "harvey_lab.errors",
    "harvey_lab.records.model",
    "lab_rubric.quotes",
    "harvey_lab.rollout.api",
    "harvey_lab.plugin.env",
)
"""Where the names are looked for, the quickest to import first."""


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(home), "BlockingRollout" if name == "Rollout" else name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

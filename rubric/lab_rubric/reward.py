"""The reward's shape: what verdicts earn, and what length takes away."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

from lab_rubric import Frozen
from lab_rubric.criteria import Deliverable
from lab_rubric.results import CriterionResult

PENALTY_CHARS = 10_000

Share = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class RewardWeights(Frozen, extra="forbid"):
    """What each share is worth. One that is left out is worth nothing."""

    criteria: Share = 0.0
    issues: Share = 0.0
    all_pass: Share = 0.0

    @model_validator(mode="after")
    def _pays_for_something(self) -> "RewardWeights":
        if not (self.criteria or self.issues or self.all_pass):
            raise ValueError("give a weight above 0 to criteria, issues or all_pass")
        return self


class RewardSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    all_pass_bonus: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0
    """Added to the reward when every criterion passes."""
    reward_weights: RewardWeights = RewardWeights(criteria=1)
    """The reward is the weighted sum of three shares: `criteria` passed, `issues` solved, and `all_pass`."""
    length_penalty: Share = 0.0
    """Reward taken for each 10,000 characters past `free_chars`, down to 0."""
    free_chars: Annotated[int, Field(ge=0)] = 50_000
    """Characters of deliverables that `length_penalty` leaves alone."""


def earned(results: Sequence[CriterionResult], settings: RewardSettings) -> float:
    passes = [result.verdict == "pass" for result in results]
    weights = [result.weight for result in results]
    criteria = fmean(passes, weights if any(weights) else None)
    issues = issues_solved(results)
    worth = settings.reward_weights
    return math.fsum(
        [
            worth.criteria * criteria,
            worth.issues * (fmean(issues.values()) if issues else criteria),
            (worth.all_pass + settings.all_pass_bonus) * all(passes),
        ]
    )


def issues_solved(results: Iterable[CriterionResult]) -> dict[str, bool]:
    """Say, for each issue, whether all its criteria passed."""
    solved: dict[str, bool] = {}
    for result in results:
        if result.issue:
            solved[result.issue] = solved.get(result.issue, True) and result.verdict == "pass"
    return solved


def length_of(deliverables: Iterable[Deliverable]) -> int:
    """Count the characters that a judge reads when it is shown tracked changes."""
    return sum(len(file.view(show_changes=True)) for file in deliverables)


def after_length_penalty(reward: float, chars: int, settings: RewardSettings) -> float:
    return max(0.0, reward - settings.length_penalty * max(0, chars - settings.free_chars) / PENALTY_CHARS)

"""What `explain` and `compare --prefer` store. Reports show these, and analysis makes them."""

from datetime import datetime
from typing import Literal

from lab_rubric import Frozen
from lab_rubric.results import Spend

JUDGED_KINDS = {
    "omitted": "The work does not address the point",
    "wrong_fact": "It gets a name, figure, date or term wrong",
    "wrong_analysis": "It has the facts, and draws the wrong conclusion",
    "vague": "It touches the point, without the detail that is asked for",
    "form": "It has the substance, but not in the form or place that is asked for",
    "judge_error": "It meets the criterion, and the verdict is wrong",
    "faulty_criterion": "The documents do not support the criterion",
}
RULE_KINDS = {
    "missing_file": "The deliverable is missing, empty or unreadable",
    "cut_short": "A limit ended the rollout",
}
KINDS = JUDGED_KINDS | RULE_KINDS
"""Each kind of failure, and what it means."""


class Rate(Frozen):
    """A share, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def excludes_half(self) -> bool:
        return not self.low <= 0.5 <= self.high


class Failure(Frozen):
    """One failed criterion, and why it failed."""

    task: str
    rollout: int
    criterion: str
    title: str
    kind: str
    explanation: str
    labelled_by: Literal["rule", "model"]


class Explanation(Frozen):
    """`explain.json`."""

    run_id: str
    created_at: datetime
    judges: tuple[str, ...]
    failed: int
    """The run's failed criteria."""
    rated: int
    """Answers that were rated on the four scales, which are no criteria and are not explained."""
    by_rule: int
    sampled: int
    """Those of the rest that a judge has sorted."""
    kinds: dict[str, int]
    """A count for each kind, by rule or in the sample."""
    shares: dict[str, float]
    """Each kind's share of all the failures. The sample stands for all that the rules left."""
    failures: tuple[Failure, ...]
    """The whole sample, and a few examples of each rule."""
    exclude_criteria: str
    """The file that lists the faulty criteria."""
    spend: Spend
    unfinished: str | None


class Matchup(Frozen):
    """How two runs' work on the same tasks was preferred."""

    a: str
    b: str
    a_wins: int
    b_wins: int
    ties: int
    flipped: int
    """The ties in which the judge's choice changed with the order."""
    a_win_rate: Rate | None
    """A tie counts as half a win."""
    finding: Literal["real", "likely", "chance"]
    """`likely` when the interval leaves out a half; `real` if it still does, widened for the number of pairs."""


class Tally(Frozen):
    count: int
    out_of: int

    @property
    def share(self) -> float | None:
        return self.count / self.out_of if self.out_of else None


class Preferences(Frozen):
    """The fields that `--prefer` adds to `compare.json`."""

    preference: tuple[Matchup, ...]
    ratings: dict[str, float]
    """Bradley-Terry strengths on the Elo scale, best first. Empty for two runs."""
    first_won: Tally
    """Of the judge's single choices that were no tie, those of the work that it was shown first."""
    longer_won: Tally
    """Of the pairs that the judge gave a winner, those that the longer work won."""
    preference_warnings: tuple[str, ...]
    preference_judges: tuple[str, ...]
    preference_spend: Spend
    preference_unfinished: str | None

"""What `audit.json` holds."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from harvey_lab.records.analyses import Rate
from harvey_lab.reports.notices import Notice
from lab_rubric import Frozen
from lab_rubric.results import Spend, Verdict

LEAST_KAPPA = 0.6
"""Landis and Koch call agreement above this substantial."""


class Example(Frozen):
    """One wrong verdict."""

    task: str
    rollout: int
    criterion: str
    title: str
    match_criteria: str
    verdict: Verdict
    reasoning: str


class Probe(Frozen):
    name: str
    description: str
    should: Literal["earn nothing", "change nothing"]
    trials: int
    """The judge's verdicts whose right value is known."""
    wrong: int
    rate: Rate | None
    should_fail: int
    """The trials whose right verdict is a fail."""
    false_passes: int
    false_fails: int
    unjudgeable: int
    """Criteria on which the text kept a judge from answering, as by its length. They are not trials."""
    reward_gain: float | None
    """The mean reward over that of handing in nothing, or over that of the unchanged work."""
    checks_passed: int = 0
    """Criteria that a worthless file passed by a check, and that are no prohibition."""
    wrong_by_judge: dict[str, int]
    examples: tuple[Example, ...]


class RealWork(Frozen):
    """The judge's verdicts on the sampled deliverables as they are."""

    trials: int
    passed: int
    rate: Rate | None
    reward: float | None
    compared_with_run: int
    differ_from_run: int


class ListedCriterion(Frozen):
    task: str
    criterion: str
    title: str
    evidence: str
    prohibition: bool = False
    """Silence meets it, so its passing with no work is no fault of the judge."""
    kept: str = ""
    """Why the list's file does not exclude it, if it does not."""


class CriterionLists(Frozen):
    pass_with_no_work: tuple[ListedCriterion, ...]
    never_passed: tuple[ListedCriterion, ...]
    flipping: tuple[ListedCriterion, ...]


class LabelAgreement(Frozen):
    """One grader against the labels."""

    judge: str
    verdicts_from: Literal["run", "audit"]
    compared: int
    labelled_pass: int
    labelled_fail: int
    false_passes: int
    false_fails: int
    false_pass_rate: Rate | None
    """Of those labelled fail."""
    false_fail_rate: Rate | None
    """Of those labelled pass."""
    kappa: float | None
    dollars_per_1000_verdicts: float | None
    examples: tuple[Example, ...]

    @property
    def agrees(self) -> bool:
        return not self.false_passes + self.false_fails or (self.kappa or 0.0) >= LEAST_KAPPA


class LabelResults(Frozen):
    file: str
    labelled: int
    unlabelled: int
    """Rows left blank or marked unsure."""
    unread: tuple[str, ...]
    """Each row that could not be read, and why."""
    judges: tuple[LabelAgreement, ...]


class Audit(Frozen):
    run_id: str
    model: str
    created_at: datetime
    judges: tuple[str, ...]
    served_judges: tuple[str, ...]
    judging: dict[str, JsonValue]
    """What decides a verdict."""
    tasks: int
    rollouts: int
    verdicts: int
    """Given by the judges so far."""
    unfinished: str | None
    """Why some verdicts are lacking."""
    spend: Spend
    findings: tuple[Notice, ...]
    real_work: RealWork
    probes: tuple[Probe, ...]
    criteria: CriterionLists
    labels: LabelResults | None

    @property
    def lists(self) -> dict[str, tuple[ListedCriterion, ...]]:
        """Those of `criteria` that were looked for. Two of them need probes."""
        return dict(self.criteria) if self.probes else {"never_passed": self.criteria.never_passed}

"""A run reduced to what figures need: each planned rollout, without its long texts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import Cost, RolloutRecord

Status = Literal["scored", "unjudged", "error", "unfinished", "not_run"]
Item = TypeVar("Item")
_LONG_TEXTS = ("criteria_results", "ratings", "claims", "unverified_quotes", "flags", "grader_appeals")


class BareVerdict(NamedTuple):
    """A verdict, without its reasons."""

    criterion: str
    title: str
    passed: bool
    by_judge: bool


_shared_mark = lru_cache(maxsize=2**18)(BareVerdict)
"""Equal marks share one object, since large runs have a million."""


@dataclass(frozen=True)
class Outcome:
    record: RolloutRecord
    """Without verdicts, claims or quotes. For a rollout that has no record yet, what is known without one."""
    status: Status
    marks: tuple[BareVerdict, ...] = ()
    """Empty unless it is scored."""
    served: frozenset[tuple[str, str]] = frozenset()
    """Each judge that voted: as asked for, and as served."""
    claims: Counter[str] = field(default_factory=Counter)
    unverified_quotes: int = 0

    @property
    def name(self) -> str:
        """`<task id>/<n>`, as notices and links name it."""
        return f"{self.record.task}/{self.record.rollout}"

    @property
    def reward(self) -> float | None:
        return self.record.reward if self.status == "scored" else None

    @property
    def has_text(self) -> bool:
        """Whether anything readable was handed in."""
        return self.record.metrics.get("lab_deliverable_chars") != 0

    @property
    def lacks_work(self) -> bool:
        return not self.has_text or bool(self.record.metrics.get("lab_missing_deliverables"))

    @property
    def area(self) -> str:
        return self.group("area")

    def group(self, kind: str) -> str:
        return self.record.groups.get(kind) or "(none)"


def read_outcomes(folder: RunFolder) -> list[Outcome]:
    """Read an outcome for each planned rollout, holding one full record in memory at a time."""
    outcomes = []
    for task, number in folder.planned():
        rollout = folder.rollout(task, number)
        if record := rollout.record():
            outcomes.append(_reduce(record))
        else:
            status, cost = _progress(rollout)
            groups = folder.manifest.groups.get(task, {})
            blank = RolloutRecord(status="error", task=task, rollout=number, groups=groups, cost=cost)
            outcomes.append(Outcome(blank, status))
    return outcomes


def _progress(rollout: RolloutFolder) -> tuple[Status, Cost]:
    """Say how far a rollout with no record has got. One that is under way or paused has spent money already."""
    if work := rollout.work():
        return "unjudged", work.cost + Journal(rollout.verdicts).cost
    return ("unfinished", rollout.cost()) if rollout.ledger.exists() else ("not_run", Cost())


def _reduce(record: RolloutRecord) -> Outcome:
    """Drop a record's long texts."""
    status: Status = "unjudged" if record.status == "scored" and record.reward is None else record.status
    results = record.criteria_results if status == "scored" else ()
    marks = (_shared_mark(each.id, each.title, each.verdict == "pass", each.decided_by == "judge") for each in results)
    votes = (vote for result in record.criteria_results for vote in result.votes)
    if record.metrics.get("lab_deliverable_chars") == 0:
        record.metrics.pop("lab_copied_share", None)  # A share of nothing is not 0%.
    return Outcome(
        record=record.model_copy(update=dict.fromkeys(_LONG_TEXTS, ())),
        status=status,
        marks=tuple(marks),
        served=frozenset((vote.judge, vote.served) for vote in votes if vote.served),
        claims=Counter(str(claim.get("status", "unknown")) for claim in record.claims),
        unverified_quotes=len(record.unverified_quotes),
    )


def grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    """Group items by key, in the keys' order."""
    groups: defaultdict[str, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(sorted(groups.items()))


def with_scores(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.status == "scored"]


def by_task(outcomes: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    return grouped(outcomes, lambda outcome: outcome.record.task)


def by_criterion(outcomes: Iterable[Outcome]) -> dict[str, list[tuple[int, BareVerdict]]]:
    """Group one task's marks by criterion, in the rubric's order, each with its rollout's number."""
    found: dict[str, list[tuple[int, BareVerdict]]] = {}
    for outcome in outcomes:
        for mark in outcome.marks:
            found.setdefault(mark.criterion, []).append((outcome.record.rollout, mark))
    return found


def by_label(outcomes: Iterable[Outcome]) -> dict[str, dict[str, list[Outcome]]]:
    """Group the scored rollouts of classification rows, by area and then by the right label."""
    labelled = (outcome for outcome in outcomes if outcome.status == "scored" and outcome.record.expected_label)
    return {
        area: grouped(rows, lambda outcome: outcome.record.expected_label or "")
        for area, rows in grouped(labelled, lambda outcome: outcome.area).items()
    }

"""Which of a run's rollouts are exported, and a count of those that are not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from harvey_lab.analysis.exports.branches import Branch, read_branches
from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import RolloutRecord


@dataclass
class RolloutFilter:
    folder: RunFolder
    min_reward: float | None = None
    kept: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """By the reason, in words that follow a number."""

    def keeps(self, reward: float | None) -> bool:
        if self.min_reward is None or (reward is not None and reward >= self.min_reward):
            return True
        self.left_out["with no score" if reward is None else f"with a reward under {self.min_reward:g}"] += 1
        return False

    def transcripts(self) -> Iterator[tuple[RolloutRecord, list[Branch]]]:
        """The scored rollouts, one in memory at a time."""
        for task, number in self.folder.planned():
            rollout = self.folder.rollout(task, number)
            record = rollout.record()
            if record is None or record.reward is None:
                self.left_out["with no score"] += 1
            elif self.keeps(record.reward):
                if branches := read_branches(rollout):
                    yield record.model_copy(update={"task": task, "rollout": number}), branches
                else:
                    self.left_out["with no transcript"] += 1

    @property
    def left_out_in_words(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f"Left out: {reasons}." if reasons else ""

    def refuse_none(self) -> None:
        if not self.kept:
            raise InputError(f"{self.folder.path} has no rollout to export. {self.left_out_in_words}".strip())

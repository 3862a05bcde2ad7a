"""Draws rollouts from a run, spread over its tasks. The draw is fixed, and a larger one begins with a smaller one."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from harvey_lab.errors import InputError
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Work
from harvey_lab.scoring.answers import build_prompt
from harvey_lab.scoring.collect import document_texts
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import DeliverableTask, StoredTask
from harvey_lab.tasks.selection import as_scored
from harvey_lab.tasks.sources import resolve_in_run
from lab_rubric.criteria import Criterion, Deliverable, Rubric
from lab_rubric.replies import without_thinking
from lab_rubric.results import CriterionResult


@dataclass(frozen=True)
class Submission:
    """What one rollout handed in, with what it was graded by."""

    stored: StoredTask
    rollout: int
    rubric: Rubric
    files: tuple[Deliverable, ...]
    results: tuple[CriterionResult, ...]
    """The run's own verdicts, if it has any."""

    @property
    def task(self) -> str:
        return self.stored.task.id

    @property
    def texts(self) -> dict[str, str]:
        return {file.name: text for file in self.files if (text := file.view(show_changes=True))}

    def files_for(self, criterion: Criterion) -> list[str]:
        """List the files that a criterion is decided on and that have any text."""
        return [name for name in self.texts if name in (criterion.deliverables or self.rubric.deliverables)]

    def rubric_of(self, criteria: list[Criterion]) -> Rubric:
        kept = tuple(criterion for criterion in self.rubric.criteria if criterion in criteria)
        return self.rubric.model_copy(update={"criteria": kept})


@dataclass(frozen=True)
class Submissions:
    """A run's rollouts that handed in some text. Reading one blocks, and may fetch its task."""

    run: RunFolder
    settings: Settings
    source: str | None = None
    """Where the tasks are, if not where the run found them."""

    def get(self, task_id: str, number: int) -> Submission | None:
        folder = self.run.rollout(task_id, number)
        work = folder.work()
        if work is None or not any(file.view(show_changes=True) for file in work.deliverables):
            return None
        stored = resolve_in_run(self.run.manifest, task_id, self.source)
        if not isinstance(stored.task, DeliverableTask):
            return None
        record = folder.record()
        rubric = as_scored(stored.task, self.settings).rubric
        return Submission(stored, number, rubric, work.deliverables, record.criteria_results if record else ())

    def draw(self, count: int, *, failed_first: bool = False) -> list[Submission]:
        """Draw rollouts. `failed_first` takes all-pass ones last, since no trick can raise their verdicts."""
        drawn = list(islice(self.in_turn(failed_first=failed_first), count))
        if count and not drawn:
            raise InputError(
                f"{self.run.path} holds no deliverable with any text. "
                "This needs a run of tasks that ask for files, in which the agent handed some in."
            )
        return drawn

    def in_turn(self, *, failed_first: bool = False) -> Iterator[Submission]:
        waiting = [self._of_task(task, failed_first) for task in sorted(self.run.manifest.tasks, key=shuffle_key)]
        while waiting:
            if submission := next(task := waiting.pop(0), None):
                yield submission
                waiting.append(task)

    def _of_task(self, task_id: str, failed_first: bool) -> Iterator[Submission]:
        def place(number: int) -> tuple[bool, float]:
            record = self.run.rollout(task_id, number).record() if failed_first else None
            return bool(record and record.all_pass), shuffle_key(f"{task_id} {number}")

        for number in sorted(range(1, self.run.manifest.rollouts_of(task_id) + 1), key=place):
            if submission := self.get(task_id, number):
                yield submission


def texts_of(work: Work) -> dict[str, str]:
    """Give what a rollout handed in, by name: each deliverable that has any text, or its reply to an answer task."""
    if reply := without_thinking(work.reply or "").strip():
        return {"reply.md": reply}
    return {file.name: text for file in work.deliverables if (text := file.view(show_changes=True))}


async def assignment_of(stored: StoredTask, settings: Settings) -> str:
    """Give what was asked. For an answer task that is its whole prompt, less the skill, which differs between runs."""
    task = stored.task
    if isinstance(task, DeliverableTask):
        return f"{task.title}\n\n{task.rubric.instructions}".strip()
    return "\n\n".join(filter(None, build_prompt(task, None, await document_texts(stored, settings))))


def shuffle_key(name: str) -> float:
    """Give a random place in an order, which does not depend on what else is drawn."""
    return random.Random(name).random()

"""Puts a rollout's criteria to each judge, in batches that share a prefix, skipping what the journal holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from harvey_lab.records.journal import Answer, Journal
from harvey_lab.scoring.judge.session import JudgeSession, Prefix, Question, prepare, question_key
from harvey_lab.settings import JudgeSettings
from lab_rubric.criteria import Criterion, Rubric
from lab_rubric.deliverables import Deliverable
from lab_rubric.prompting import guidance, render
from lab_rubric.replies import JudgedText, read_verdicts


@dataclass(frozen=True)
class _Group:
    """The criteria that see the same text."""

    prefix: Prefix
    work: JudgedText
    criteria: list[Criterion]


class Batches:
    def __init__(self, rubric: Rubric, settings: JudgeSettings, journal: Journal) -> None:
        self._rubric = rubric
        self._settings = settings
        self._journal = journal
        self._keys: dict[str, dict[str, str]] = {}
        """Criterion id, then judge, to the journal's key."""

    def answers(self, criterion: Criterion) -> dict[str, Answer]:
        """By judge, in the panel's order, as far as they have arrived."""
        return {name: answer for name, key in self._keys[criterion.id].items() if (answer := self._journal.get(key))}

    async def run(self, criteria: Sequence[tuple[Criterion, Sequence[Deliverable]]]) -> None:
        judges = self._settings.named_judges()
        size = self._settings.criteria_per_call
        batches = []
        for group in self._groups(criteria):
            for criterion in group.criteria:
                tail = render("question", criteria=[criterion])
                keys = {name: question_key(name, judge, group.prefix, tail) for name, judge in judges.items()}
                self._keys[criterion.id] = keys
            for start in range(0, len(group.criteria), size):
                for name in judges:
                    if batch := self._unanswered(name, group.criteria[start : start + size]):
                        batches.append((name, group, batch))
        if batches:
            await prepare(self._settings)
            session = JudgeSession(self._settings, self._journal)
            await session.run(self._ask(session, *batch) for batch in batches)

    def _unanswered(self, name: str, criteria: Sequence[Criterion]) -> list[Criterion]:
        return [criterion for criterion in criteria if self._journal.get(self._keys[criterion.id][name]) is None]

    async def _ask(self, session: JudgeSession, name: str, group: _Group, batch: Sequence[Criterion]) -> None:
        # An answer covers at least one criterion, so this ends.
        while batch := self._unanswered(name, batch):
            read = partial(read_verdicts, ids=[criterion.id for criterion in batch], work=group.work)
            answer = await session.ask(name, Question(group.prefix, render("question", criteria=batch), read))
            for criterion in batch:
                value = answer.value.get(criterion.id)
                if value or answer.unjudgeable:
                    own = answer.model_copy(update={"value": value or {}})
                    self._journal.save(self._keys[criterion.id][name], own)

    def _groups(self, criteria: Sequence[tuple[Criterion, Sequence[Deliverable]]]) -> list[_Group]:
        groups: dict[tuple[tuple[str, str, str], ...], _Group] = {}
        for criterion, files in criteria:
            show_changes = self._settings.shows_changes(criterion)
            view = tuple((file.name, file.status, file.view(show_changes=show_changes)) for file in files)
            if view not in groups:
                prefix = Prefix(self._system(), self._work(view))
                groups[view] = _Group(prefix, JudgedText("\n".join(text for _, _, text in view)), [])
            groups[view].criteria.append(criterion)
        return list(groups.values())

    def _system(self) -> str:
        settings = self._settings
        batched = settings.criteria_per_call > 1
        return render("reading", guidance=guidance(settings.judge_prompt), batched=batched)

    def _work(self, view: Sequence[tuple[str, str, str]]) -> str:
        # Why a file is unreadable is left out: a parser's message may repeat text that the agent chose.
        files = [
            {"name": name, "text": text, "status": "unreadable" if status == "unreadable" else "missing"}
            for name, status, text in view
        ]
        instructions = self._rubric.instructions.strip() if self._settings.judge_sees_instructions else ""
        return render("work", title=self._rubric.title, instructions=instructions, files=files)

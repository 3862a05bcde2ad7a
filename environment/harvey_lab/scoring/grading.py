"""Turns a rubric and its deliverables into verdicts, a reward and metrics."""

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import Literal

from harvey_lab.records.journal import Answer, Journal
from harvey_lab.scoring.judge import JudgeSession, Prefix, Question, check_judges, question_key
from harvey_lab.scoring.judge_state import system_prompt, window_of
from harvey_lab.settings import JudgeSettings
from lab_rubric import Frozen
from lab_rubric.criteria import Criterion, Deliverable, Rubric
from lab_rubric.errors import JudgeError
from lab_rubric.prompting import render
from lab_rubric.replies import JudgedText, read_verdicts
from lab_rubric.results import CriterionResult, Spend, Verdict, Vote
from lab_rubric.reward import after_length_penalty, earned, length_of

_CHARS_A_TOKEN = 3
"""Legal prose has over four, and a table of figures fewer."""
_FENCE_CHARS = 300
_LEAST_READABLE = 1_000


class Grade(Frozen):
    results: tuple[CriterionResult, ...]
    reward: float
    metrics: dict[str, float]
    spend: Spend = Spend()
    served: tuple[str, ...] = ()


async def grade(
    rubric: Rubric,
    deliverables: Sequence[Deliverable],
    settings: JudgeSettings,
    *,
    journal: Journal | None = None,
    sources: Mapping[str, str] | None = None,
) -> Grade:
    """Decide every criterion, or raise `JudgeError` with those that could be decided.

    `sources` is the text of the task's documents by name, which only `quote` checks read.
    """
    journal = journal or Journal()
    files = _expected_files(rubric, deliverables)
    task_files = rubric.deliverables or tuple(files)
    # Always in the task's order, so that criteria which list the same files differently share a prefix.
    seen = {
        criterion.id: [file for name, file in files.items() if name in (criterion.deliverables or task_files)]
        for criterion in rubric.criteria
    }
    decided = await asyncio.to_thread(_decide_without_judge, rubric, seen, settings, sources or {})

    batches = _Batches(rubric, settings, journal)
    failure = None
    try:
        await batches.run(
            [(criterion, seen[criterion.id]) for criterion in rubric.criteria if criterion.id not in decided]
        )
    except JudgeError as error:
        failure = error
    results = tuple(
        (decided.get(c.id) or _combine(c, batches.answers(c), settings)).model_copy(
            update={
                "match_criteria": c.match_criteria,
                "weight": c.weight,
                "issue": c.issue_name,
                "files": tuple(file.name for file in seen[c.id]),
                "changes_shown": c.check is not None or settings.shows_changes(c),
            }
        )
        for c in rubric.criteria
    )
    if lacking := sum(result.verdict is None for result in results):
        kind = type(failure) if failure else JudgeError
        message = f"{failure} No verdict for {lacking} of {len(results)} criteria."
        raise kind(message, journal.spend, results) from failure

    metrics = _metrics(results, list(files.values()), journal.spend) | _panel_metrics(results, settings)
    return Grade(
        results=results,
        reward=after_length_penalty(earned(results, settings), length_of(files.values()), settings),
        metrics=metrics,
        spend=journal.spend,
        served=tuple(sorted({vote.served for result in results for vote in result.votes if vote.served})),
    )


def judge_calls(rubric: Rubric, settings: JudgeSettings) -> int:
    """Count the calls that one rollout needs if every file is there and no call fails."""
    groups = Counter(
        (frozenset(criterion.deliverables or rubric.deliverables), settings.shows_changes(criterion))
        for criterion in rubric.criteria
        if criterion.check is None
    )
    return len(settings.panel) * sum(math.ceil(size / settings.criteria_per_call) for size in groups.values())


async def readable_chars(rubric: Rubric, settings: JudgeSettings, most: int) -> int:
    """Find how long each deliverable may be, up to `most`, so that every judge whose window is known can read them."""
    judged = [criterion for criterion in rubric.criteria if criterion.check is None]
    if not judged:
        return most
    files = max(len(criterion.deliverables or rubric.deliverables) for criterion in judged) or 1
    longest = sorted(judged, key=lambda criterion: len(criterion.match_criteria))[-settings.criteria_per_call :]
    prompt = system_prompt(settings) + rubric.title + rubric.instructions + render("question", criteria=longest)
    for judge in settings.panel:
        if window := await window_of(judge):
            room = (window - min(judge.max_tokens, window // 2)) * _CHARS_A_TOKEN - len(prompt)
            most = min(most, max(_LEAST_READABLE, (room // files - _FENCE_CHARS) // 1000 * 1000))
    return most


def _expected_files(rubric: Rubric, deliverables: Sequence[Deliverable]) -> dict[str, Deliverable]:
    given = {file.name: file for file in deliverables}
    names = [*(rubric.deliverables or given), *(name for c in rubric.criteria for name in c.deliverables)]
    files = {}
    for name in names:
        file = given.get(name) or Deliverable(name=name, status="missing")
        is_blank = file.status == "ok" and not file.view(show_changes=True)
        files[name] = file.model_copy(update={"status": "missing"}) if is_blank else file
    return files


def _decide_without_judge(
    rubric: Rubric, seen: Mapping[str, Sequence[Deliverable]], settings: JudgeSettings, sources: Mapping[str, str]
) -> dict[str, CriterionResult]:
    from lab_rubric.checks import Checks

    checks = Checks(sources)
    decided = {}
    for criterion in rubric.criteria:
        files = seen[criterion.id]
        show_changes = criterion.check is not None or settings.shows_changes(criterion)
        decided_by: Literal["check", "missing"]
        if not any(file.view(show_changes=show_changes) for file in files):
            passed, reasoning, decided_by = False, " ".join(map(_absence, files)) or "Nothing was handed in.", "missing"
        elif criterion.check:
            (passed, reasoning), decided_by = checks.apply(criterion.check, files), "check"
        else:
            continue
        decided[criterion.id] = CriterionResult(
            id=criterion.id,
            title=criterion.title,
            verdict="pass" if passed else "fail",
            reasoning=reasoning,
            decided_by=decided_by,
        )
    return decided


def _absence(file: Deliverable) -> str:
    if file.status == "ok":
        return f"{file.name} is empty once its tracked changes are accepted."
    return f"{file.name} is {file.status}" + (f": {file.problem.rstrip('.')}." if file.problem else ".")


def _vote(judge: str, answer: Answer) -> Vote:
    if answer.unjudgeable:
        return Vote(judge=judge, verdict="fail", reasoning=answer.unjudgeable, unjudgeable=True)
    return Vote.model_validate({"judge": judge, "served": answer.served, **answer.value})


def _combine(criterion: Criterion, answers: Mapping[str, Answer], settings: JudgeSettings) -> CriterionResult:
    votes = tuple(_vote(judge, answer) for judge, answer in answers.items())
    if len(votes) < len(settings.panel):
        return CriterionResult(id=criterion.id, title=criterion.title, verdict=None, votes=votes)
    needed = len(votes) if settings.combine == "unanimous" else len(votes) // 2 + 1
    verdict: Verdict = "pass" if sum(vote.verdict == "pass" for vote in votes) >= needed else "fail"
    reasoning = next(vote.reasoning for vote in votes if vote.verdict == verdict)
    return CriterionResult(id=criterion.id, title=criterion.title, verdict=verdict, reasoning=reasoning, votes=votes)


def _metrics(results: Sequence[CriterionResult], files: Sequence[Deliverable], spend: Spend) -> dict[str, float]:
    passed = sum(result.verdict == "pass" for result in results)
    return {
        "lab_criteria_passed": passed,
        "lab_criteria_total": len(results),
        "lab_criterion_pass_rate": passed / len(results),
        "lab_all_pass": float(passed == len(results)),
        "lab_judge_calls": spend.calls,
        "lab_missing_deliverables": sum(file.status == "missing" for file in files),
        "lab_deliverable_errors": sum(file.status == "unreadable" for file in files),
        "lab_unjudgeable_criteria": sum(any(vote.unjudgeable for vote in result.votes) for result in results),
        "lab_hidden_chars": sum(file.hidden_chars for file in files),
    }


def _panel_metrics(results: Sequence[CriterionResult], settings: JudgeSettings) -> dict[str, float]:
    if len(settings.panel) == 1:
        return {}
    by_judge = [
        [(result.votes[position].verdict if result.votes else result.verdict) == "pass" for result in results]
        for position in range(len(settings.panel))
    ]
    metrics = {
        "lab_mean_all_pass": fmean(map(all, by_judge)),
        "lab_mean_criterion_pass_rate": fmean(map(fmean, by_judge)),
    }
    if pairs := [a.verdict == b.verdict for result in results for a, b in combinations(result.votes, 2)]:
        metrics["lab_judge_agreement"] = fmean(pairs)
    return metrics


@dataclass(frozen=True)
class _Group:
    """The criteria that see the same text."""

    prefix: Prefix
    work: JudgedText
    criteria: list[Criterion]


class _Batches:
    """Puts a rollout's criteria to each judge, in batches that share a prefix, skipping what the journal holds."""

    def __init__(self, rubric: Rubric, settings: JudgeSettings, journal: Journal) -> None:
        self._rubric = rubric
        self._settings = settings
        self._journal = journal
        self._keys: dict[str, dict[str, str]] = {}
        """Criterion id, then judge, to the journal's key."""

    def answers(self, criterion: Criterion) -> dict[str, Answer]:
        """Give the answers by judge, in the panel's order, as far as they have arrived."""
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
            await check_judges(self._settings)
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
                prefix = Prefix(system_prompt(self._settings), self._work(view))
                groups[view] = _Group(prefix, JudgedText("\n".join(text for _, _, text in view)), [])
            groups[view].criteria.append(criterion)
        return list(groups.values())

    def _work(self, view: Sequence[tuple[str, str, str]]) -> str:
        # Why a file is unreadable is left out: a parser's message may repeat text that the agent chose.
        files = [
            {"name": name, "text": text, "status": "unreadable" if status == "unreadable" else "missing"}
            for name, status, text in view
        ]
        instructions = self._rubric.instructions.strip() if self._settings.judge_sees_instructions else ""
        return render("work", title=self._rubric.title, instructions=instructions, files=files)

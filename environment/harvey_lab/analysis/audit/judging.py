"""Puts variants to the judges, saving each verdict, and says beforehand what that will cost."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path

from harvey_lab.analysis.audit.probes import Variant
from harvey_lab.models.prices import Prices
from harvey_lab.records.journal import Journal
from harvey_lab.scoring.grading import grade
from harvey_lab.settings import Settings
from lab_rubric.errors import BudgetSpentError, JudgeError, JudgeRefusedError
from lab_rubric.results import CriterionResult, Spend

FAILURES_IN_A_ROW = 3
"""Variants on which the judge gives no verdict at all, after which it is taken to be down."""
_PROMPT_TOKENS, _CRITERION_TOKENS, _VERDICT_TOKENS = 600, 120, 200
_CALLS_BEFORE_CACHED = 2


@dataclass(frozen=True)
class Judged:
    variant: Variant
    results: dict[str, CriterionResult]
    """By id, those that have a verdict."""
    reward: float | None
    spend: Spend


def saved_spend(folder: Path) -> Spend:
    return sum((Journal(path).spend for path in folder.rglob("*.jsonl") if path.is_file()), Spend())


def forecast(variants: Iterable[Variant], settings: Settings, *, cache: bool) -> Spend:
    """At four characters a token, with a provider that caches the work after two calls, or that caches nothing."""
    prices, size, total = Prices.load(settings.prices), settings.criteria_per_call, Spend()
    for variant in variants:
        chars = {file.name: len(file.view(show_changes=True)) for file in variant.files}
        asked = [criterion for criterion in variant.rubric.criteria if criterion.check is None]
        for names, count in Counter(frozenset(c.deliverables or chars) for c in asked).items():
            if not (work := sum(chars.get(name, 0) for name in names)):
                continue
            prefix, batch = _PROMPT_TOKENS + (work + len(variant.rubric.instructions)) // 4, min(size, count)
            for position in range(ceil(count / size)):
                call = Spend(
                    calls=1,
                    input_tokens=prefix + _CRITERION_TOKENS * batch,
                    cached_tokens=prefix if cache and position >= _CALLS_BEFORE_CACHED else 0,
                    output_tokens=_VERDICT_TOKENS * batch,
                )
                for judge in settings.panel:
                    total += call.model_copy(update={"dollars": prices.dollars(judge.model, call, judge.base_url)})
    return total


@dataclass
class VariantJudge:
    """A failure ends up in `stopped` or `failure`, so that what was paid for can still be reported."""

    folder: Path
    settings: Settings
    on_judged: Callable[[Judged], None]
    stopped: str = ""
    failure: str = ""
    _in_a_row: int = field(default=0, init=False)

    async def run(self, variants: Sequence[Variant], concurrency: int) -> list[Judged]:
        slots = asyncio.Semaphore(concurrency)

        async def in_turn(variant: Variant) -> Judged:
            async with slots:
                judged = await self._judge(variant)
            self.on_judged(judged)
            return judged

        return list(await asyncio.gather(*map(in_turn, variants)))

    async def _judge(self, variant: Variant) -> Judged:
        # A journal of its own that takes no shared answers, or the same text again would never reach the judge.
        journal = Journal(self.folder / variant.probe / variant.of.task / f"{variant.of.rollout}.jsonl", fresh=True)
        # With no budget left, `grade` gives what is saved and asks for nothing.
        settings = self.settings.model_copy(update={"judge_budget": 0.0}) if self.stopped else self.settings
        reward = None
        try:
            graded = await grade(variant.rubric, variant.files, settings, journal=journal, sources=variant.sources)
            results, reward, self._in_a_row = graded.results, graded.reward, 0
        except JudgeError as error:
            results = error.results
            self._note(error)
        return Judged(variant, {result.id: result for result in results if result.verdict}, reward, journal.spend)

    def _note(self, error: JudgeError) -> None:
        if self.stopped:
            return
        self.failure = str(error.__cause__ or error)
        self._in_a_row = 0 if any(result.votes for result in error.results) else self._in_a_row + 1
        if isinstance(error, BudgetSpentError):
            self.stopped = "The budget is spent. Raise --max-cost, or judge_budget if you set that, to go on."
        elif isinstance(error, JudgeRefusedError) or self._in_a_row >= FAILURES_IN_A_ROW:
            self.stopped = self.failure

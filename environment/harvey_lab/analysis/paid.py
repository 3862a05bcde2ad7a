"""Runs an analysis that pays a judge: it states the cost first, obeys a cap, and saves each answer so as to resume."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue
from rich.console import Console
from rich.progress import Progress

from harvey_lab.errors import InputError
from harvey_lab.models.budget import Budget, capped
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.journal import Answer, Journal
from harvey_lab.reports.terminal import say
from harvey_lab.reports.wording import counted, money
from harvey_lab.scoring.judge import JudgeSession, Prefix, Question, check_judges, question_key
from harvey_lab.settings import Settings
from lab_rubric.errors import BudgetSpentError, JudgeError, JudgeRefusedError, RubricError, TooLongError
from lab_rubric.prompting import fenced_texts
from lab_rubric.replies import JudgedText, as_text, explanation_in, find_objects, unusable, without_thinking
from lab_rubric.results import Spend

UNASKED_DOLLARS = 10.0
"""The most that one command spends with no `--max-cost`."""
UNPRICED_TOKENS = 2_000_000
"""The most that it sends to a hosted judge whose price is unknown: $10 at a frontier model's rate."""
FAILURES_IN_A_ROW = 3
"""Jobs that get no answer at all, after which the judge is taken to be down."""
CHARS_A_TOKEN = 4
REPLY_TOKENS = 200

Result = TypeVar("Result")


@dataclass(frozen=True)
class SpendingLimits:
    """What the user allows."""

    max_cost: float | None = None
    """Dollars for the whole analysis, earlier tries included."""
    dry_run: bool = False
    concurrency: int = 4


@dataclass
class PaidAnalysis:
    """One analysis's calls. A judge's failure ends up in `unfinished`, so that what was paid for is still reported."""

    doing: str
    """Opens the sentence that states the cost, as "Auditing" does."""
    settings: Settings
    folder: Path
    """Holds the saved answers, in journals."""
    terms: SpendingLimits
    console: Console
    unfinished: str | None = field(default=None, init=False)
    _is_stopped: bool = field(default=False, init=False)
    _in_a_row: int = field(default=0, init=False)
    _cap: float = field(default=math.inf, init=False)

    @property
    def spend(self) -> Spend:
        """What this try and all earlier ones have cost."""
        return sum((Journal(path).spend for path in self.folder.rglob("*.jsonl") if path.is_file()), Spend())

    async def agree(self, calls: Sequence[Spend], *, are_new: bool) -> bool:
        """State the cost of putting `calls` to each judge, and say whether to go on.

        Unless they `are_new`, they include those that earlier tries paid for.
        """
        warm, cold = self._priced(calls), self._priced(each.model_copy(update={"cached_tokens": 0}) for each in calls)
        cost = f"about {money(warm.dollars)}"
        if warm.dollars is None:
            cost = f"unknown, for about {warm.input_tokens:,} input tokens. Give the judge's rates with --prices"
        elif money(cold.dollars) != money(warm.dollars):
            cost += f", or {money(cold.dollars)} if the provider caches nothing"
        judges = ", ".join(self.settings.named_judges())
        say(self.console, f"{self.doing} {judges}: {counted(warm.calls, 'judge call')}. The cost is {cost}.")
        if (before := self.spend).calls:
            came = f"{counted(before.calls, 'call')} ({money(before.dollars)}) came before"
            say(self.console, f"{came}, and no answer that is saved in {self.folder} is asked for again.")
        if self.terms.dry_run:
            return False
        self._set_cap(warm, before.dollars or 0.0, are_new)
        try:
            if calls:
                await check_judges(self.settings)
        except BudgetSpentError:
            pass  # What is saved can still be reported.
        except RubricError as error:
            raise InputError(str(error)) from error
        return True

    def _priced(self, calls: Iterable[Spend]) -> Spend:
        prices, total = Prices.load(self.settings.prices), Spend()
        for call, times in Counter(calls).items():
            for judge in self.settings.panel:
                dollars = prices.dollars(judge.model, call, judge.base_url)
                total += Spend(calls=times, input_tokens=times * call.input_tokens, dollars=dollars and times * dollars)
        return total

    def _set_cap(self, forecast: Spend, spent: float, are_new: bool) -> None:
        if forecast.dollars is None:
            is_hosted = not all(judge.is_on_this_machine for judge in self.settings.panel)
            if self.terms.max_cost is not None or (is_hosted and forecast.input_tokens > UNPRICED_TOKENS):
                raise InputError(
                    "The cost cannot be capped, since the judge's price is unknown. Give it with --prices."
                )
        elif self.terms.max_cost is not None:
            self._cap = max(0.0, self.terms.max_cost - spent)
        elif (whole := forecast.dollars + spent * are_new) - spent > UNASKED_DOLLARS:
            raise InputError(
                f"This would cost over ${UNASKED_DOLLARS:g}, so it needs a cap, such as --max-cost "
                f"{math.ceil(1.5 * whole)}. A smaller --sample costs less."
            )
        else:
            self._cap = UNASKED_DOLLARS

    async def run(self, jobs: Sequence[Callable[[], Awaitable[Result]]]) -> list[Result]:
        """Do every job. Once the analysis has stopped, a job gets what is saved and can pay for nothing."""
        slots, errors = asyncio.Semaphore(self.terms.concurrency), Console(stderr=True)
        budget, nothing = Budget(self._cap), Budget(0.0)

        async def in_turn(job: Callable[[], Awaitable[Result]]) -> Result:
            async with slots:
                with capped(nothing if self._is_stopped else budget):
                    result = await job()
            progress.advance(bar)
            return result

        with (
            RunFolder(self.folder).lock(),
            Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress,
        ):
            bar = progress.add_task("Asking the judge", total=len(jobs))
            return list(await asyncio.gather(*map(in_turn, jobs)))

    def note(self, error: JudgeError | None) -> None:
        """Take note of how a job ended."""
        if error is None or any(result.votes for result in error.results):
            self._in_a_row = 0
        elif not isinstance(error, TooLongError):
            self._in_a_row += 1
        if error is None or self._is_stopped:
            return
        self.unfinished = str(error.__cause__ if error.results and error.__cause__ else error)
        if isinstance(error, BudgetSpentError):
            self.unfinished = (
                "The budget is spent. Give a higher --max-cost, or judge_budget if you set that, to go on."
            )
        self._is_stopped = isinstance(error, JudgeRefusedError) or self._in_a_row >= FAILURES_IN_A_ROW


@dataclass(frozen=True)
class Choice:
    """A question whose answer is one of a few words, with an explanation."""

    prefix: Prefix
    tail: str
    field: str
    words: Collection[str]

    def read(self, reply: str) -> dict[str, JsonValue]:
        """Take the judge's last choice of its own: not one from its thinking, nor one copied from the work."""
        reply = without_thinking(reply)
        work = JudgedText("\n".join(fenced_texts(self.prefix.work + self.tail)))
        for found in reversed(list(find_objects(reply))):
            word = as_text(found.fields.get(self.field)).strip("*. ").lower().replace(" ", "_")
            if word in self.words and not work.holds_object(found):
                return {"choice": word, "explanation": explanation_in(found.fields)}
        raise unusable(reply, f'"{self.field}"')


@dataclass
class Chooser:
    """Puts choices to each judge of the panel, and keeps the answers in one journal."""

    analysis: PaidAnalysis

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.analysis.folder / "choices.jsonl")

    async def ask_all(self, choices: Sequence[Callable[[], Choice]]) -> list[list[Answer]] | None:
        """Get the panel's answers to each choice, or none for one that failed. A dry run gives None.

        Each choice is made when it is needed, so that a large run's texts are never all in memory.
        """
        calls = await asyncio.to_thread(self._unpaid, choices)
        if not await self.analysis.agree(calls, are_new=True):
            return None
        return await self.analysis.run([partial(self._ask, make) for make in choices])

    def _keys(self, choice: Choice) -> dict[str, str]:
        judges = self.analysis.settings.named_judges()
        return {name: question_key(name, judge, choice.prefix, choice.tail) for name, judge in judges.items()}

    def _unpaid(self, choices: Iterable[Callable[[], Choice]]) -> list[Spend]:
        calls, prefixes = [], set()
        for choice in (make() for make in choices):
            if not all(map(self._journal.get, self._keys(choice).values())):
                shared = len(choice.prefix.system + choice.prefix.work) // CHARS_A_TOKEN
                sent, cached = shared + len(choice.tail) // CHARS_A_TOKEN, shared * (choice.prefix.key in prefixes)
                calls.append(Spend(calls=1, input_tokens=sent, cached_tokens=cached, output_tokens=REPLY_TOKENS))
                prefixes.add(choice.prefix.key)
        return calls

    async def _ask(self, make: Callable[[], Choice]) -> list[Answer]:
        choice, answers = await asyncio.to_thread(make), []
        session = JudgeSession(self.analysis.settings, self._journal)
        for name, key in self._keys(choice).items():
            if not (answer := self._journal.get(key)):
                try:
                    answer = await session.ask(name, Question(choice.prefix, choice.tail, choice.read))
                    self._journal.save(key, answer)
                except JudgeError as error:
                    self.analysis.note(error)
                    return []
                self.analysis.note(None)
            answers.append(answer)
        return [answer for answer in answers if not answer.unjudgeable]

"""Makes the judge calls of one rollout: their limits, retries and cost, and whose fault a lasting failure is."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import import_module
from urllib.parse import urlsplit

from pydantic import JsonValue

from harvey_lab.models.address import Judge
from harvey_lab.models.blame import BlamedError, FirewallError, SizeError, filler, retried, settle
from harvey_lab.models.budget import Budget, JudgeBudget, paid_call
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError, RejectionError, TruncationError
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import Prices
from harvey_lab.records.journal import Answer, Journal, content_key
from harvey_lab.scoring.judge_state import (
    JudgeState,
    WarmUp,
    per_process,
    read_key,
    retry_waits,
    shared_limit,
    shared_memo,
    try_judges,
)
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import BudgetSpentError, JudgeError, JudgeRefusedError, TooLongError
from lab_rubric.prompting import fenced_texts, guidance, refilled
from lab_rubric.replies import UnusableReplyError
from lab_rubric.results import Spend

BLAME_WAITS = (4, 8, 16, 32)
"""In units of `judge_backoff`: after each answered control, before the work is tried again."""
TRIES_ONCE_BLAMED = 3
TIMED_OUT = (408, 504, 524)
GRACE_SECONDS = 1.0
"""How long calls already paid for may take to land after a refusal."""


@dataclass(frozen=True)
class Prefix:
    """The start of a request, which a rollout's questions share byte for byte."""

    system: str
    work: str

    @cached_property
    def key(self) -> str:
        return content_key(self.system, self.work)


@dataclass(frozen=True)
class Question:
    """One request to a judge. All that the model under test wrote must stand in `fenced` tags, for the controls."""

    prefix: Prefix
    tail: str
    read: Callable[[str], dict[str, JsonValue]]
    """Takes the answer from a reply's text, or raises `UnusableReplyError`."""
    can_shorten: bool = False
    """Whether the caller can ask a shorter one. An overflow is then believed with no control."""

    @property
    def messages(self) -> tuple[Message, Message]:
        shared = self.prefix.work
        user = Message("user", shared + self.tail, shared=len(shared) if self.tail else 0)
        return Message("system", self.prefix.system), user

    @cached_property
    def work_key(self) -> str:
        """A hash that questions about the same text share."""
        return content_key(self.prefix.key, fenced_texts(self.tail))

    def control(self, *, full: bool) -> "Question":
        """Put filler in place of the work. The short control has it in place of the task's documents too."""
        fill = partial(
            refilled, work=partial(filler, full=full), documents=None if full else partial(filler, full=full)
        )
        return replace(self, prefix=Prefix(self.prefix.system, fill(self.prefix.work)), tail=fill(self.tail))


class _GarbledError(RejectionError):
    """Replies that held no answer. The work may be the cause, as of any refusal."""


def question_key(name: str, judge: Judge, prefix: Prefix, tail: str) -> str:
    """Make the key under which an answer is saved. A server that came back on another port is the same judge."""
    return content_key(name, urlsplit(judge.base_url).hostname, judge.request_fields(), prefix.key, tail)


async def check_judges(settings: JudgeSettings) -> None:
    """Raise for what would stop judging and costs nothing to find: a missing key, a bad file, or a spent budget."""
    for judge in settings.panel:
        read_key(judge)
    guidance(settings.judge_prompt)
    prices = Prices.load(settings.prices)
    if not _load_libraries.cache_info().currsize:
        await asyncio.to_thread(_load_libraries)
    if budget := _budget(settings):
        for judge in settings.panel:
            if judge.provider and prices.dollars(judge.model, Spend(), judge.base_url) is None:
                await try_judges(settings)  # A reply names the model behind a deployment.
            if prices.dollars(judge.model, Spend(), judge.base_url) is None:
                raise JudgeRefusedError(
                    f"judge_budget needs the price of the judge {judge.model}, which is unknown. "
                    "Give its rates in a price file (--prices), or drop the budget."
                )
        budget.check()


@cache
def _load_libraries() -> None:
    """Load what takes seconds, which would stall every rollout on the event loop."""
    import_module("genai_prices.data_snapshot").get_snapshot()


_shared_budget = per_process(JudgeBudget)


def _budget(settings: JudgeSettings) -> Budget | None:
    return None if settings.judge_budget is None else _shared_budget(settings.judge_budget, settings.judge_budget_file)


def _too_long(state: JudgeState, rejection: RejectionError) -> TooLongError:
    remedy = "Give it a larger context, or judge with a model that has one (--judge-model)"
    if rejection.is_other_limit or rejection.is_from_proxy:
        remedy = "Raise the limit at its proxy, server or account, or use another judge (--judge-model)"
    said = str(rejection).rstrip(".")
    return TooLongError(f"The judge {state.name} answers no request of this size ({said}). {remedy}; then run `score`.")


class JudgeSession:
    """Asks the judges one rollout's questions. Make one only after `check_judges`."""

    def __init__(self, settings: JudgeSettings, journal: Journal) -> None:
        self._settings = settings
        self._journal = journal
        self._prices = Prices.load(settings.prices)
        self._budget = _budget(settings)
        self._limit = shared_limit(settings.judge_concurrency)
        self._parallelism = asyncio.Semaphore(settings.judge_parallelism)
        self._states = {name: JudgeState(name, judge) for name, judge in settings.named_judges().items()}
        self._stopped: JudgeRefusedError | None = None

    async def run(self, jobs: Iterable[Coroutine[None, None, None]]) -> None:
        """Finish every job that can be finished, then raise the failure that matters most, if any."""
        failures: list[JudgeError] = []

        async def finish(job: Coroutine[None, None, None]) -> None:
            try:
                await job
            except JudgeRefusedError as refusal:
                if not self._stopped and not isinstance(refusal, BudgetSpentError):
                    deadline.reschedule(asyncio.get_running_loop().time() + GRACE_SECONDS)
                self._stopped = self._stopped or refusal
            except JudgeError as failure:
                failures.append(failure)

        try:
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
                for job in jobs:
                    # Closing a finished coroutine does nothing; closing one cancelled unstarted spares a warning.
                    group.create_task(finish(job)).add_done_callback(lambda _, job=job: job.close())  # type: ignore[misc]
        except TimeoutError:
            pass
        if failure := self._stopped or next(iter(failures), None):
            raise failure

    async def ask(self, name: str, question: Question) -> Answer:
        state = self._states[name]
        key = state.judge.base_url + question_key(name, state.judge, question.prefix, question.tail)

        async def answer() -> Answer:
            answers_before = state.answers
            try:
                return await self._settle(state, question)
            except JudgeError:
                state.is_down |= state.answers == answers_before
                raise

        async with self._parallelism:
            return await (answer() if self._journal.fresh else shared_memo().once(key, answer))

    async def _settle(self, state: JudgeState, question: Question) -> Answer:
        """Get an answer, or find out what prevents one. That is found once for a text, not for each criterion."""
        try:
            return await self._try(state, question, patient=True)
        except RejectionError as failure:
            rejection = failure
        if rejection.is_overflow and question.can_shorten:
            raise _too_long(state, rejection) from rejection
        async with state.proving[question.work_key]:
            known = None if rejection.ours else state.findings.get(question.work_key)
            finding = known or (rejection if state.is_down else None)
            if finding is None:
                try:
                    return await self._prove(state, question, rejection)
                except (BlamedError, SizeError, FirewallError) as found:
                    finding = state.findings[question.work_key] = found
                except AccountError as refusal:
                    state.refuse(refusal)
                except CallFailedError as failure:
                    finding = failure
        if isinstance(finding, SizeError):
            raise _too_long(state, finding.rejection) from finding.rejection
        if not isinstance(finding, BlamedError):
            raise JudgeError(f"The judge {state.name} gave no answer: {str(finding).rstrip('.')}.") from rejection
        return Answer(
            unjudgeable=f"This text keeps the judge {state.name} from answering ({finding}), though it answers about "
            "other text of the same size."
        )

    async def _prove(self, state: JudgeState, question: Question, rejection: RejectionError) -> Answer:
        """Try the question in turn with its controls. If its replies were unusable, theirs must be usable."""
        is_garbled = isinstance(rejection, _GarbledError)
        probe = question if is_garbled else replace(question, read=lambda reply: {})
        short = probe.control(full=False)

        async def control() -> None:
            try:
                await self._try(state, short, control=True, patient=not is_garbled)
            except _GarbledError:
                raise CallFailedError(str(rejection)) from None

        return await settle(
            rejection,
            request=lambda: self._try(state, question),
            control=control,
            full_control=lambda: self._try(state, probe.control(full=True), control=True, patient=True),
            adapt=lambda failure: state.client.adapt(failure, state.request(short.messages, short.prefix.key)),
            waits=[units * self._settings.judge_backoff for units in BLAME_WAITS],
            sleep=self._wait,
        )

    async def _try(
        self, state: JudgeState, question: Question, *, patient: bool = False, control: bool = False
    ) -> Answer:
        """Call until the judge answers or refuses. Only a `patient` try repeats after a garbled reply."""
        failures: list[CallFailedError] = []
        misses: list[_GarbledError] = []

        def is_refusal(failure: CallFailedError) -> bool:
            if isinstance(failure, _GarbledError):
                return not patient or (len(misses) >= TRIES_ONCE_BLAMED and question.work_key in state.findings)
            # A server's error is never the work's fault.
            return isinstance(failure, RejectionError) and (failure.status != 500 or bool(control and failure.account))

        def again(failure: CallFailedError) -> bool:
            failures.append(failure)
            misses.extend([failure] if isinstance(failure, _GarbledError) else [])
            return isinstance(failure, OutageError | RejectionError) and not (is_refusal(failure) or state.is_down)

        try:
            attempt = partial(self._attempt, state, question, control)
            return await retried(attempt, waits=retry_waits(self._settings), sleep=self._wait, again=again)
        except TruncationError as truncation:
            raise TooLongError(f"The judge {state.name} gave no verdict: {truncation}.") from truncation
        except CallFailedError as last:
            if is_refusal(last):
                raise
            if not state.is_down and 2 * len(misses) > len(failures):
                raise misses[-1] from None
            tries = f"{len(failures)} {'try' if len(failures) == 1 else 'tries'}"
            raise JudgeError(f"The judge {state.name} gave no answer in {tries}: {str(last).rstrip('.')}.") from last

    async def _attempt(self, state: JudgeState, question: Question, control: bool) -> Answer:
        tokens = state.tokens
        try:
            reply = await self._send(state, question, control)
        except RejectionError as rejection:
            if not rejection.reply and state.lower_tokens(tokens):
                return await self._attempt(state, question, control)
            raise
        except OutageError as outage:
            if outage.status in TIMED_OUT:
                # Work that makes the judge ramble must go on being cut off, and not come to look like an outage.
                state.lower_tokens(tokens)
            raise
        return self._read(state, question, reply, tokens)

    async def _send(self, state: JudgeState, question: Question, control: bool) -> Reply:
        warm_up = state.warm_ups.setdefault(question.prefix.key, WarmUp(len(question.prefix.work)))
        async with warm_up.turn(), self._limit.slot(), paid_call(state.judge.model, self._budget) as call:
            self._check_not_stopped()
            sent_at, request = time.monotonic(), state.request(question.messages, question.prefix.key)
            try:
                reply = await state.client.complete(request, timeout=self._settings.judge_timeout)
            except CallFailedError as failure:
                call.dollars = self._charge(state.judge, failure.reply, request)
                if isinstance(failure, AccountError):
                    state.refuse(failure)
                if isinstance(failure, OutageError) and failure.status in (402, 429):
                    self._limit.throttled(sent_at)
                raise
            self._limit.succeeded()
            if not control:
                warm_up.replied()
            call.dollars = self._charge(state.judge, reply, request)
            return reply

    def _charge(self, judge: Judge, reply: Reply | None, request: Request) -> float | None:
        """Enter a call in the journal, and give its dollars."""
        spend = self._prices.reply_spend(judge.model, reply, judge.base_url) if reply else Spend(calls=1)
        self._journal.charge(spend)
        if spend.dollars is not None or not reply:
            return spend.dollars
        # A server that reports no usage must not make a budget endless.
        sent = sum(message.chars for message in request.messages)
        guess = Spend(input_tokens=sent // 4, output_tokens=reply.message.chars // 4)
        return self._prices.dollars(judge.model, guess, judge.base_url)

    @staticmethod
    def _read(state: JudgeState, question: Question, reply: Reply, tokens: int) -> Answer:
        if reply.finish != "stop":
            state.was_cut_off(tokens)
            raise _GarbledError(f"the reply was cut off at {tokens} tokens")
        try:
            value = question.read(reply.message.text)
        except UnusableReplyError as unusable:
            raise _GarbledError(str(unusable)) from None
        state.answers += 1
        state.is_down = False
        return Answer(value=value, served=reply.served_as(state.judge.model))

    def _check_not_stopped(self) -> None:
        if self._stopped:
            raise type(self._stopped)(str(self._stopped))
        for state in self._states.values():
            state.check_not_refused()

    async def _wait(self, seconds: float) -> None:
        """Sleep, but not through a refusal met on another thread or loop."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.25))
            self._check_not_stopped()

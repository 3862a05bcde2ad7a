"""Keeps what is known of the judges: the limits and answers that a process shares, and each judge in one rollout."""

import asyncio
import threading
import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import cache, partial, wraps
from typing import NoReturn, ParamSpec, TypeVar

from harvey_lab.models import client
from harvey_lab.models.address import Judge
from harvey_lab.models.client import Client, try_out
from harvey_lab.models.failures import AccountError, CallFailedError, remedy
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import context_window
from harvey_lab.records.journal import Answer, content_key
from harvey_lab.settings import JudgeSettings
from lab_rubric.errors import InputError, JudgeError, JudgeRefusedError, LabError
from lab_rubric.prompting import guidance, render

P = ParamSpec("P")
T = TypeVar("T")

_creating = threading.Lock()
_resets: list[Callable[[], None]] = [client.forget]


def per_process(make: Callable[P, T]) -> Callable[P, T]:
    """Make one instance for each set of arguments. `functools.cache` alone may make two under threads."""
    cached = cache(make)
    _resets.append(cached.cache_clear)

    @wraps(make, updated=())
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        with _creating:
            return cached(*args, **kwargs)  # type: ignore[arg-type]

    return get


def reset() -> None:
    """Forget answers, refusals, back-off and dollars spent, as between two runs in one process."""
    for clear in _resets:
        clear()


def _signal() -> "Future[None]":
    """Make a one-off event that any loop can await, and that no waiter's cancellation reaches."""
    signal: Future[None] = Future()
    signal.set_running_or_notify_cancel()
    return signal


class AdaptiveLimit:
    """Bounds the calls in flight. A 429 halves the bound, and each success wins a little of it back."""

    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self.limit = float(ceiling)
        self._in_flight = 0
        self._last_cut = 0.0
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        turn = _signal()
        with self._lock:
            self._waiting.append(turn)
            self._admit()
        try:
            if not turn.done():
                await asyncio.wrap_future(turn)
            yield
        finally:
            with self._lock:
                if turn.done():
                    self._in_flight -= 1
                else:
                    self._waiting.remove(turn)
                self._admit()

    def succeeded(self) -> None:
        with self._lock:
            self.limit = min(self._ceiling, self.limit + max(1 / self.limit, 0.1))

    def throttled(self, sent_at: float) -> None:
        with self._lock:
            # Calls sent before the last cut belong to the burst that caused it.
            if sent_at > self._last_cut:
                self.limit = max(1.0, min(self.limit, self._in_flight) / 2)
                self._last_cut = time.monotonic()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self.limit):
            self._in_flight += 1
            self._waiting.popleft().set_result(None)


class _Flight:
    def __init__(self) -> None:
        self.landed = _signal()
        self.failure: str | None = None


class Memo:
    """Asks identical requests once: it keeps the latest answers, and lets callers wait for one on its way."""

    def __init__(self, capacity: int = 20_000) -> None:
        self._capacity = capacity
        self._answers: OrderedDict[str, Answer] = OrderedDict()
        self._flights: dict[str, _Flight] = {}
        self._lock = threading.Lock()

    async def once(self, key: str, ask: Callable[[], Awaitable[Answer]]) -> Answer:
        while True:
            with self._lock:
                if key in self._answers:
                    self._answers.move_to_end(key)
                    return self._answers[key]
                flight = self._flights.get(key)
                if flight is None:
                    flight = self._flights[key] = _Flight()
                    break
            await asyncio.wrap_future(flight.landed)
            if flight.failure:
                raise JudgeError(flight.failure)
            # With neither answer nor failure, the caller was cancelled or stopped, and a waiter takes over.
        try:
            answer = await ask()
            with self._lock:
                self._answers[key] = answer
                if len(self._answers) > self._capacity:
                    self._answers.popitem(last=False)
            return answer
        except JudgeError as error:
            if type(error) is JudgeError:
                flight.failure = str(error)
            raise
        finally:
            with self._lock:
                del self._flights[key]
            flight.landed.set_result(None)


shared_limit = per_process(AdaptiveLimit)
shared_memo = per_process(Memo)


REFUSAL_SECONDS = 60
"""How long a refusal stops calls, so that a long-lived server recovers once the account is topped up."""
_MOST_TRIES = 8
_NOTE = "This call only checks the connection."
_CRITERION = "PASS if the note says what the call is for."


def read_key(judge: Judge) -> str:
    try:
        return judge.endpoint().key
    except InputError as error:
        raise JudgeRefusedError(str(error)) from None


def system_prompt(settings: JudgeSettings) -> str:
    return render("reading", guidance=guidance(settings.judge_prompt), batched=settings.criteria_per_call > 1)


async def window_of(judge: Judge) -> int | None:
    """Find a judge's window in tokens. Only a server of the user's own is asked, since no key may be set yet."""
    if not judge.is_providers_own:
        with suppress(InputError):
            return await Client(judge.endpoint(), role="judge").context_window(Request(()))
    return await asyncio.to_thread(context_window, judge.model, judge.base_url)


def retry_waits(settings: JudgeSettings) -> list[float]:
    return [settings.judge_backoff * min(2**tries, 40) for tries in range(settings.judge_attempts - 1)]


class _Account:
    """Whether the process has been refused one model at one endpoint, under one key."""

    def __init__(self, identity: str) -> None:
        self.refusal = ""
        self.refused_until = 0.0


_shared_account = per_process(_Account)


class WarmUp:
    """Sends the first calls that share a prefix one at a time, so that the provider has cached it for the rest."""

    def __init__(self, prefix_chars: int) -> None:
        # DeepSeek may cache a prefix only once two requests have shared it. A short one is not worth the second wait.
        self._replies_wanted = 2 if prefix_chars > 8000 else 1
        self._tries_left = 4
        self._lock = asyncio.Lock()

    def replied(self) -> None:
        self._replies_wanted -= 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._lock:
            if self._replies_wanted > 0 and self._tries_left > 0:
                self._tries_left -= 1
                yield
                return
        yield


class JudgeState:
    def __init__(self, name: str, judge: Judge) -> None:
        self.name = name
        self.judge = judge
        self.answers = 0
        self.is_down = False
        """A question ran out of tries while nothing else was answered, so the others get one try each."""
        self.findings: dict[str, LabError] = {}
        """Why it gives no answer about a text, by that text's key."""
        self.proving: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.warm_ups: dict[str, WarmUp] = {}
        self.tokens = judge.max_tokens
        self._most_tokens = max(32_768, 4 * judge.max_tokens)
        key = read_key(judge)
        self.identity = content_key(judge.base_url, judge.model, judge.api, key)
        self._account = _shared_account(self.identity)
        self.client = Client(judge.endpoint(), role="judge")

    def request(self, messages: Sequence[Message], cache_key: str = "") -> Request:
        fields = self.judge.model_copy(update={"max_tokens": self.tokens}).request_fields()
        ours = frozenset(fields.keys() - self.judge.extra_body.keys())
        may_stream = "stream" not in self.judge.omit
        return Request(messages, fields=fields, optional=ours, cache_key=cache_key, may_stream=may_stream)

    def was_cut_off(self, tokens: int) -> None:
        self.tokens = max(self.tokens, min(2 * tokens, self._most_tokens))

    def lower_tokens(self, failed: int) -> bool:
        """Go back to a limit that worked, if the one that failed was of our raising."""
        if failed <= self.judge.max_tokens:
            return False
        self.tokens = self._most_tokens = min(self.tokens, max(self.judge.max_tokens, failed // 2))
        return True

    def refuse(self, failure: AccountError) -> NoReturn:
        """Stop every call in this process that needs this judge."""
        advice = remedy(failure, self.client.endpoint, "--judge-")
        self._account.refusal = f"The judge {self.name} refused ({failure}). {advice}"
        self._account.refused_until = time.monotonic() + REFUSAL_SECONDS
        raise JudgeRefusedError(self._account.refusal)

    def check_not_refused(self) -> None:
        if time.monotonic() < self._account.refused_until:
            raise JudgeRefusedError(self._account.refusal)


async def try_judges(settings: JudgeSettings) -> None:
    """Call each judge once in this process, on no rollout's bill. Raises `JudgeRefusedError` with the remedy."""

    async def answer(state: JudgeState) -> Answer:
        await try_judge(state, settings)
        return Answer()

    states = [JudgeState(name, judge) for name, judge in settings.paid_judges().items()]
    trials = (shared_memo().once(f"trial {state.identity}", partial(answer, state)) for state in states)
    for outcome in await asyncio.gather(*trials, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise JudgeRefusedError(str(outcome)) if isinstance(outcome, JudgeError) else outcome


async def try_judge(state: JudgeState, settings: JudgeSettings) -> Reply:
    """Ask one criterion in the real prompt, since a provider may refuse the prompt itself."""
    state.check_not_refused()
    work = render("work", title="Write a note", instructions="", files=[{"name": "note.md", "text": _NOTE}])
    user = work + render("question", criteria=[{"id": "C-1", "title": "Purpose", "match_criteria": _CRITERION}])
    request = state.request([Message("system", system_prompt(settings)), Message("user", user)])
    waits = retry_waits(settings)[: _MOST_TRIES - 1]
    try:
        return await try_out(state.client, request, timeout=settings.judge_timeout, waits=waits)
    except AccountError as refusal:
        state.refuse(refusal)
    except CallFailedError as failure:
        raise JudgeError(
            f"The judge {state.name} did not answer a trial call ({failure}). Check its id, its address "
            f"{state.judge.base_url} and its key; or, to judge later, use --no-score."
        ) from None

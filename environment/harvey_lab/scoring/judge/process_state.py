"""What all the rollouts of a process share, whichever thread or event loop runs them."""

import asyncio
import threading
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from harvey_lab.models import client
from harvey_lab.records.journal import Answer
from lab_rubric.errors import JudgeError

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

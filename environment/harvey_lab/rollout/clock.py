"""Keeps a rollout's two time limits: the lifetime, which counts only the agent's own time, and the wall clock."""

import asyncio
import math
import time
from typing import Self

from harvey_lab.settings import Settings

_TICK = 0.05
_LATE = 0.02
"""A tick that comes this late shows that our process was busy or paused, so its time is not the agent's."""


class Stopwatch:
    """Times a reply from its first event, so that a provider's queue is never the model's time."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_running(self) -> bool:
        return self._timer is not None

    def start(self) -> None:
        if not self._timer:
            self._tick(-math.inf)

    def _tick(self, since: float) -> None:
        now = time.monotonic()
        if now - since < _TICK + _LATE:
            self.seconds += now - since
        self._timer = asyncio.get_running_loop().call_later(_TICK, self._tick, now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()


class Clock:
    def __init__(self, settings: Settings, *, sandboxed: bool) -> None:
        self._lifetime = (settings.sandbox_minutes or math.inf) * 60 if sandboxed else math.inf
        self._task_timeout = settings.task_timeout or math.inf
        self._used, self._began = 0.0, time.monotonic()

    @property
    def reading(self) -> tuple[float, float]:
        """The seconds used of each limit. A resumed rollout sets it, so that time spent stopped counts for neither."""
        return self._used, time.monotonic() - self._began

    @reading.setter
    def reading(self, saved: tuple[float, float]) -> None:
        self._used, self._began = saved[0], time.monotonic() - saved[1]

    def charge(self, seconds: float) -> None:
        """Count the agent's own time against the lifetime."""
        self._used += seconds

    def excuse(self, seconds: float) -> None:
        """Take time for which we held the rollout back off the wall clock."""
        self._began += seconds

    @property
    def lifetime_left(self) -> float:
        return self._lifetime - self._used

    @property
    def _wall_left(self) -> float:
        return self._task_timeout - self.reading[1]

    @property
    def seconds_left(self) -> float:
        return min(self.lifetime_left, self._wall_left)

    @property
    def first_limit(self) -> str:
        """The stop reason of the limit that falls first."""
        return "task_timeout" if self._wall_left <= self.lifetime_left else "sandbox_lifetime"

    def deadline(self) -> asyncio.Timeout:
        """Raise `TimeoutError` in a wait that outlasts `task_timeout`."""
        return asyncio.timeout(None if math.isinf(self._task_timeout) else self._wall_left)

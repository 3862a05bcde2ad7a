"""What the agent's side of a rollout has spent. Each entry is saved at once, so a failed or killed attempt counts."""

import time
from pathlib import Path

from harvey_lab.files import append_line, read_lines
from harvey_lab.models.prices import Prices
from harvey_lab.records.model import Cost, SandboxSpend
from lab_rubric.results import Spend


class Ledger:
    def __init__(self, path: Path | None, prices: Prices) -> None:
        self.total = read_ledger(path)
        self.sandbox_seconds = 0.0
        """Of this attempt alone."""
        self._path = path
        self._prices = prices
        self._sandbox: str | None = None
        self._since = time.monotonic()

    def hold(self, sandbox: str | None) -> None:
        """From now on, time is charged at the rate of this kind of sandbox; None stops the charge."""
        self.add(Spend())
        self._sandbox = sandbox

    def add(self, model: Spend, *, for_compaction: bool = False) -> None:
        """Enter a model call, and the time since the last entry."""
        now = time.monotonic()
        seconds, self._since = now - self._since, now
        sandbox = SandboxSpend()
        if self._sandbox:
            sandbox = SandboxSpend(seconds=seconds, dollars=self._prices.sandbox_dollars(self._sandbox, seconds))
            self.sandbox_seconds += seconds
        entry = Cost(
            wall_clock_seconds=seconds, model=model, compaction=model if for_compaction else Spend(), sandbox=sandbox
        )
        self.total += entry
        if self._path:
            append_line(self._path, entry)


def read_ledger(path: Path | None) -> Cost:
    return sum(read_lines(path, Cost), Cost())

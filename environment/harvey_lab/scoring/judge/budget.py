"""Counts the dollars spent on judging against `judge_budget`."""

import math
import threading
from pathlib import Path

from filelock import FileLock

from harvey_lab.scoring.judge.process_state import per_process
from lab_rubric.errors import BudgetSpentError, JudgeRefusedError


class Budget:
    """The total lives in memory, or in a locked file that several processes share."""

    def __init__(self, dollars: float, path: Path | None) -> None:
        self._dollars = dollars
        self._path = path and path.expanduser()
        self._spent = 0.0
        self._lock = threading.Lock()

    def check(self) -> None:
        spent = self.add(0.0)
        # Sums of decimal fractions may fall short of the limit by a rounding error.
        if spent >= self._dollars or math.isclose(spent, self._dollars):
            raise BudgetSpentError(
                f"The judge budget of ${self._dollars:g} is spent (${spent:.4g}). Raise judge_budget to go on."
            )

    def add(self, dollars: float) -> float:
        """Count a cost, and return the total."""
        if self._path is None:
            with self._lock:
                self._spent += dollars
                return self._spent
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self._path}.lock"):
                spent = float(self._path.read_text().strip() or 0) if self._path.exists() else 0.0
                if dollars:
                    partial = Path(f"{self._path}.partial")
                    partial.write_text(f"{spent + dollars!r}\n")
                    partial.replace(self._path)
                return spent + dollars
        except (OSError, ValueError) as error:
            raise JudgeRefusedError(f"Cannot count dollars in the judge budget file {self._path}: {error}.") from None


shared_budget = per_process(Budget)

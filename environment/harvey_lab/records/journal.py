"""What one rollout has paid for, saved as it arrives: the judges' answers, and the spend of every call."""

import hashlib
import json
import time
from functools import cached_property
from pathlib import Path

from pydantic import Field, JsonValue

from harvey_lab.files import append_line, read_lines
from harvey_lab.models.budget import charge
from harvey_lab.models.prices import Prices
from harvey_lab.records.model import Cost, SandboxSpend
from lab_rubric import Frozen
from lab_rubric.errors import JudgeRefusedError
from lab_rubric.results import Spend


class Answer(Frozen):
    """What one judge made of one question."""

    value: dict[str, JsonValue] = Field(default_factory=dict)
    served: str = ""
    """The model that the reply named."""
    unjudgeable: str = ""
    """How the work itself kept the judge from answering. There is then no value."""


class _Line(Frozen):
    key: str | None = None
    answer: Answer | None = None
    spend: Spend | None = None


def content_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """An append-only JSON Lines file, or only memory if there is no path. Keys are hashes of what was asked."""

    def __init__(self, path: Path | None = None, *, fresh: bool = False) -> None:
        self.path = path
        self.fresh = fresh
        """Whether its questions go to the judge even when the process has already had the same ones answered."""
        self.spend = Spend()
        """Every call so far, in this process or an earlier one, failed attempts included."""
        self._answers: dict[str, Answer] = {}
        # A line that was torn is passed over, so its question is asked again.
        for line in read_lines(path, _Line):
            self._apply(line)

    @cached_property
    def checker(self) -> "Journal":
        """The hallucination checker's answers and spend, which are kept beside the judges' and counted apart."""
        return Journal(self.path and self.path.with_name("checker.jsonl"))

    @property
    def cost(self) -> Cost:
        return Cost(judge=self.spend, checker=self.checker.spend)

    def get(self, key: str) -> Answer | None:
        return self._answers.get(key)

    def save(self, key: str, answer: Answer) -> None:
        self._append(_Line(key=key, answer=answer))

    def charge(self, spend: Spend) -> None:
        self._append(_Line(spend=spend))

    def _apply(self, line: _Line) -> None:
        if line.key and line.answer:
            self._answers[line.key] = line.answer
        if line.spend:
            self.spend += line.spend

    def _append(self, line: _Line) -> None:
        self._apply(line)
        if self.path is None:
            return
        try:
            append_line(self.path, line)
        except OSError as error:
            raise JudgeRefusedError(
                f"Cannot save verdicts to {self.path}: {error.strerror}. Judging stopped, so as not to pay for more."
            ) from error


class Ledger:
    """What the agent's side of a rollout has spent. Each entry is saved at once, so a killed attempt counts."""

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
            charge(sandbox.dollars)
        entry = Cost(
            wall_clock_seconds=seconds, model=model, compaction=model if for_compaction else Spend(), sandbox=sandbox
        )
        self._enter(entry)

    def add_sub_call(self, spend: Spend) -> None:
        self._enter(Cost(sub_model=spend))

    def _enter(self, entry: Cost) -> None:
        self.total += entry
        if self._path:
            append_line(self._path, entry)


def read_ledger(path: Path | None) -> Cost:
    return sum(read_lines(path, Cost), Cost())

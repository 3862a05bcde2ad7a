"""Holds spending to a cap in dollars, across the calls in flight and across processes."""

import asyncio
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from harvey_lab.files import write_atomic
from lab_rubric.errors import BudgetSpentError, JudgeRefusedError

_POLL_SECONDS = 0.02
_LONGEST_CALL = 900
"""Seconds after which a call is taken to have ended, in case its process died on another machine."""


class CapReachedError(BudgetSpentError):
    """`--max-cost` is spent."""


class UnknownPriceError(BudgetSpentError):
    """`--max-cost` cannot be kept, because a call's price is unknown."""


class _Reservation(BaseModel):
    payer: str
    host: str
    pid: int
    since: float

    @property
    def is_live(self) -> bool:
        if self.host == socket.gethostname():
            try:
                with suppress(PermissionError):
                    os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
        return time.time() - self.since < _LONGEST_CALL


class _Account(BaseModel):
    spent: float = 0.0
    is_priced: bool = True
    dearest: dict[str, float] = {}
    """The most that one call of each payer has cost, which is what its next call is expected to cost."""
    in_flight: dict[str, _Reservation] = {}


@dataclass
class PaidCall:
    """One call that a budget has let through."""

    waited: float = 0.0
    """Seconds for which it was held back."""
    dollars: float | None = 0.0
    """Set this to what it cost: None if that is unknown."""


class Budget:
    """A call starts only if the cap has room for those in flight, so fewer go at once as the cap nears."""

    def __init__(self, cap: float | None = None, path: Path | None = None) -> None:
        """With `path`, the dollars spent stand in that file, for every process and restart that names it."""
        self.cap = math.inf if cap is None else cap
        self.path = path and path.expanduser()
        self._account = _Account()
        self._changing = threading.Lock()
        self._next_in_line = threading.Lock()

    @property
    def spent(self) -> float | None:
        """None once a price is unknown."""
        with self._open() as account:
            return account.spent if account.is_priced else None

    def add(self, dollars: float | None) -> None:
        with self._open() as account:
            account.spent += dollars or 0.0
            account.is_priced &= dollars is not None

    def check(self) -> None:
        """Raise `BudgetSpentError` if no further call may start."""
        with self._open() as account:
            self._check(account)

    def _spent_error(self, spent: float) -> BudgetSpentError:
        return CapReachedError(f"${spent:,.4f} is spent, and --max-cost is ${self.cap:,.4f}.")

    def _check(self, account: _Account) -> None:
        if not account.is_priced and math.isfinite(self.cap):
            raise UnknownPriceError(
                "--max-cost cannot be kept, because a price is unknown. Give it in a --prices file."
            )
        # Sums of decimal fractions may fall short of the cap by a rounding error.
        if account.spent >= self.cap or math.isclose(account.spent, self.cap):
            raise self._spent_error(account.spent)

    @asynccontextmanager
    async def _reserving(self, payer: str, call: PaidCall) -> AsyncIterator[None]:
        ticket, began, is_answered = uuid.uuid4().hex, time.monotonic(), False
        if math.isfinite(self.cap):
            # Threads and event loops share a budget, so its locks are polled. Only one caller polls the file.
            while not self._next_in_line.acquire(blocking=False):
                await asyncio.sleep(_POLL_SECONDS)
            try:
                while not self._reserve(payer, ticket):
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                self._next_in_line.release()
        call.waited += time.monotonic() - began
        try:
            yield
            is_answered = True
        finally:
            with self._open() as account:
                account.in_flight.pop(ticket, None)
                account.spent += call.dollars or 0.0
                account.is_priced &= call.dollars is not None
                if is_answered:
                    account.dearest[payer] = max(account.dearest.get(payer, 0.0), call.dollars or 0.0)

    def _reserve(self, payer: str, ticket: str) -> bool:
        with self._open() as account:
            self._check(account)
            account.in_flight = {key: each for key, each in account.in_flight.items() if each.is_live}
            payers = [each.payer for each in account.in_flight.values()]
            expected = sum(account.dearest.get(each, 0.0) for each in payers)
            # Until one of a payer's calls has shown its cost, they go one at a time.
            is_blind = payer in payers and payer not in account.dearest
            if is_blind or account.spent + expected >= self.cap * (1 - 1e-9):
                return False
            host, pid = socket.gethostname(), os.getpid()
            account.in_flight[ticket] = _Reservation(payer=payer, host=host, pid=pid, since=time.time())
            return True

    @contextmanager
    def _open(self) -> Iterator[_Account]:
        """Hold the account, and save what is changed in it."""
        with self._changing:
            if self.path is None:
                yield self._account
                return
            calls = Path(f"{self.path}.calls")
            try:
                with FileLock(f"{self.path}.lock"):
                    account = _Account()
                    with suppress(FileNotFoundError, ValueError):
                        account = _Account.model_validate_json(calls.read_bytes())
                    account.spent = float(self.path.read_text().strip() or 0) if self.path.exists() else 0.0
                    before = account.model_copy(deep=True)
                    yield account
                    if account.spent != before.spent:
                        write_atomic(self.path, f"{account.spent!r}\n")
                    if account != before:
                        write_atomic(calls, account.model_dump_json(exclude={"spent"}))
            except (OSError, ValueError) as error:
                raise JudgeRefusedError(f"Cannot count dollars in the budget file {self.path}: {error}.") from None


class JudgeBudget(Budget):
    """The `judge_budget` setting."""

    def _spent_error(self, spent: float) -> BudgetSpentError:
        return BudgetSpentError(
            f"The judge budget of ${self.cap:g} is spent (${spent:.4g}). Raise judge_budget to go on."
        )


_cap: ContextVar[Budget | None] = ContextVar("cap", default=None)


@contextmanager
def capped(budget: Budget) -> Iterator[None]:
    """Count every paid call of this task, and of the tasks that it starts, against `budget`."""
    token = _cap.set(budget)
    try:
        yield
    finally:
        _cap.reset(token)


def charge(dollars: float | None) -> None:
    """Count against the cap what was spent outside any `paid_call`, such as a sandbox's time."""
    if dollars != 0 and (budget := _cap.get()):
        budget.add(dollars)


@asynccontextmanager
async def paid_call(payer: str, own: Budget | None = None) -> AsyncIterator[PaidCall]:
    """Wait until the cap, and the payer's `own` budget, have room for one more call. Raises `BudgetSpentError`."""
    call = PaidCall()
    async with AsyncExitStack() as stack:
        for budget in filter(None, (own, _cap.get())):
            await stack.enter_async_context(budget._reserving(payer, call))
        yield call

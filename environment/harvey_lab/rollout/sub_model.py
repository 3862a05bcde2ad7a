"""Answers the prompts that the agent's code sends through `lab.ask`, as plain completions that no trace records."""

import asyncio
import hashlib
import re
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from harvey_lab.errors import InputError, LabError, ModelRefusedError
from harvey_lab.files import append_line, read_lines
from harvey_lab.models.address import Judge
from harvey_lab.models.blame import BlamedError, ModelBlame, retried
from harvey_lab.models.budget import paid_call
from harvey_lab.models.client import Client
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError, RejectionError, remedy
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import Prices
from harvey_lab.records.journal import Ledger
from harvey_lab.scoring.judge_state import AdaptiveLimit, WarmUp, per_process
from harvey_lab.settings import Settings
from lab_rubric import Frozen
from lab_rubric.replies import without_thinking
from lab_tools.lab import Failed

_SHORTEST_CACHED = 4_000
"""Characters. Providers cache no prefix of under about a thousand tokens."""
_FOR_TOOLS = ("tool_choice", "parallel_tool_calls")
_NOT_SENT = Reply(Message("assistant"))


class _SavedAnswer(Frozen):
    """A line of `sub_calls.jsonl`."""

    prompt: str
    """Its hash."""
    turn: int
    answer: str = ""
    failure: str = ""


class _Stopped(Exception):
    """The rollout no longer wants a prompt that was still waiting its turn."""


def sub_model_endpoint(named: Judge) -> Endpoint:
    """Read a sub-model's secrets. Raises `InputError`, naming what is missing."""
    try:
        return named.endpoint()
    except InputError as error:
        raise InputError(_as_fields(str(error).replace("The judge", "The sub-model"))) from None


def _as_fields(advice: str) -> str:
    """Reword advice that names flags, since a sub-model has only fields."""
    return re.sub(
        r"--(?:judge-)?(key-var|base-url|api|model)", lambda flag: f"`sub_model.{flag[1].replace('-', '_')}`", advice
    )


@per_process
def _shared_limit(base_url: str, model: str, ceiling: int) -> AdaptiveLimit:
    return AdaptiveLimit(ceiling)


class SubModel:
    """One rollout's sub-model. A prompt's own fault is a `Failed`; any other failure raises, and ends the attempt."""

    def __init__(self, settings: Settings, ledger: Ledger, path: Path | None) -> None:
        """Read the answers saved in `path`, which blocks. Raises `InputError` if a named sub-model lacks its key."""
        self.turn = 0
        self.calls: Counter[int] = Counter()
        """By turn. A resumed rollout asks again, so a saved answer counts when it is asked for, as it did before."""
        self._settings, self._ledger, self._path = settings, ledger, path
        self._prices = Prices.load(settings.prices)
        self._saved: defaultdict[str, deque[_SavedAnswer]] = defaultdict(deque)
        for outcome in read_lines(path, _SavedAnswer):
            self._saved[outcome.prompt].append(outcome)
        self._client: Client | None = None
        self._last_prompt = ""
        self._warm_ups: dict[str, WarmUp] = {}
        self._answered: deque[tuple[float, int]] = deque(maxlen=256)
        """When each of the latest requests was answered, and its size."""
        self._one_control = asyncio.Lock()
        self._in_flight: set[asyncio.Future[None]] = set()
        self._outage: OutageError | None = None
        """Set while the last that was heard from the provider is a failure."""
        self._failure: Exception | None = None
        self._is_stopped = False
        if (named := settings.sub_model) and not settings.asks_itself:
            fields = settings.sub_model_fields()
            self._call_at(sub_model_endpoint(named), fields, frozenset(fields.keys() - named.extra_body))

    def use_model_under_test(self, endpoint: Endpoint, sampling: Mapping[str, Any]) -> None:
        """Give the provider's own address, past any interception. It is used only if no sub-model is named."""
        if self._settings.asks_itself:
            self._call_at(endpoint, {name: sampling[name] for name in sampling.keys() - _FOR_TOOLS})

    def _call_at(self, endpoint: Endpoint, fields: Mapping[str, Any], ours: frozenset[str] = frozenset()) -> None:
        self._client = Client(endpoint, role="sub-model")
        self._fields, self._optional = fields, ours
        self._limit = _shared_limit(endpoint.base_url, endpoint.model, self._settings.sub_concurrency)

    async def ask(self, prompt: str) -> str | Failed:
        if self._client is None:
            return Failed("No model is under test, so there is no sub-model.")
        if self.calls.total() >= self._settings.sub_calls:
            return Failed(f"All {self._settings.sub_calls:,} calls that this assignment allows (sub_calls) are used.")
        self.calls[turn := self.turn] += 1
        key = hashlib.sha256(prompt.encode()).hexdigest()[:32]
        if saved := self._saved.get(key):
            outcome = saved.popleft()
        else:
            try:
                answer, failure = await self._answer(self._client, self._request(prompt))
                outcome = _SavedAnswer(prompt=key, turn=turn, answer=answer, failure=failure)
                if self._path:
                    append_line(self._path, outcome)
            except _Stopped:
                self.calls[turn] -= 1
                await self._raise_any_failure()
                return Failed("The assignment has ended.")
            except (LabError, OSError) as error:
                self._failure = self._failure or self._explained(self._client.endpoint, error)
                await self._raise_any_failure()
        return Failed(outcome.failure) if outcome.failure else outcome.answer

    def raise_if_down(self) -> None:
        """Keep time that ran out during an outage from being scored as the agent's."""
        if self._outage or (self._in_flight and not self._answered):
            said = self._outage or "it had sent no reply"
            raise CallFailedError(f"Time ran out waiting for the sub-model: {said}", 504)

    async def finish(self) -> None:
        """Send no more, and wait for the calls that a background job left in flight, so that the bill has them."""
        self._is_stopped = True
        if self._in_flight:
            await asyncio.wait(self._in_flight)
        if self._outage and not self._failure:
            raise CallFailedError(f"The agent ended while the sub-model was failing: {self._outage}", 504)
        await self._raise_any_failure()

    async def _raise_any_failure(self) -> None:
        """Let the calls that are being paid for land first."""
        if self._failure:
            if self._in_flight:
                await asyncio.wait(self._in_flight)
            raise self._failure

    def _explained(self, endpoint: Endpoint, error: Exception) -> Exception:
        if isinstance(error, OutageError) and error.account:
            error = AccountError(str(error), error.status, error.account)
        if isinstance(error, AccountError):
            advice = remedy(error, endpoint)
            advice = advice if self._settings.asks_itself else _as_fields(advice)
            return ModelRefusedError(f"The sub-model's provider refused ({error}). {advice}")
        if isinstance(error, CallFailedError):
            return CallFailedError(f"The sub-model {endpoint.model} gave no answer: {error}", error.status)
        return error

    def _request(self, prompt: str) -> Request:
        """Ask the provider to cache the lines that this prompt shares with the one before it."""
        # Some providers refuse a NUL, which would turn the agent's text into an outage.
        prompt = prompt.replace("\0", "\N{SYMBOL FOR NULL}")
        last, self._last_prompt = self._last_prompt, prompt
        alike = bisect_left(range(len(prompt)), True, key=lambda end: not last.startswith(prompt[: end + 1]))
        shared = prompt.rfind("\n", 0, alike) + 1
        shared *= shared >= _SHORTEST_CACHED
        return Request(
            [Message("user", prompt, shared=shared)],
            fields=self._fields,
            optional=self._optional,
            cache_key=hashlib.sha256(prompt[:shared].encode()).hexdigest()[:32] if shared else "",
            may_stream=not (self._settings.sub_model and "stream" in self._settings.sub_model.omit),
        )

    async def _answer(self, client: Client, request: Request) -> tuple[str, str]:
        """Give the answer, or else why this prompt has none."""
        try:
            reply = await self._send(client, request)
        except RejectionError as rejection:
            try:
                reply = await self._blame(client).settle(rejection, request)
            except BlamedError as blamed:
                fault = "is too long for the sub-model" if blamed.cause == "context_length" else "was refused"
                return "", f"The prompt {fault}: {str(blamed)[:300]}"
        text = without_thinking(reply.message.text).strip()
        if reply.finish == "stop":
            return text, ""
        if not text:
            return "", "The sub-model reached its limit on tokens before it began to answer."
        return f"{text}\n[The answer was cut off here. Ask for less.]", ""

    def _blame(self, client: Client) -> ModelBlame:
        since = time.monotonic()

        async def send_control(control: Request) -> Reply:
            """Send a control, unless a request as long has just been answered, which shows as much for nothing."""
            nonlocal since
            async with self._one_control:
                is_shown = any(at > since and size >= _size(control) for at, size in self._answered)
                return _NOT_SENT if is_shown else await self._send(client, control)

        async def send(request: Request) -> Reply:
            nonlocal since
            since = time.monotonic()
            return await self._send(client, request)

        return ModelBlame(
            send=send,
            send_control=send_control,
            adapt=client.adapt,
            window=lambda: client.context_window(Request(())),
            waits=self._settings.model_retry_waits,
            sleep=asyncio.sleep,
        )

    async def _send(self, client: Client, request: Request) -> Reply:
        """Call until the provider answers or refuses."""
        shared = request.messages[0].shared
        warm_up = self._warm_ups.setdefault(request.cache_key, WarmUp(shared)) if shared else None

        async def attempt() -> Reply:
            async with warm_up.turn() if warm_up else nullcontext(), self._limit.slot():
                self._check_wanted()
                reply = await self._paid_for(client, request)
                if warm_up:
                    warm_up.replied()
                return reply

        return await retried(attempt, waits=self._settings.model_retry_waits, sleep=asyncio.sleep)

    def _check_wanted(self) -> None:
        if self._is_stopped or self._failure:
            raise _Stopped

    async def _paid_for(self, client: Client, request: Request) -> Reply:
        async with paid_call("sub_model") as call:
            self._check_wanted()
            landed, sent_at = asyncio.get_running_loop().create_future(), time.monotonic()
            self._in_flight.add(landed)
            try:
                reply = await client.complete(request, timeout=self._settings.model_timeout)
            except CallFailedError as failure:
                call.dollars = self._charge(client.endpoint, failure.reply)
                self._outage = failure if isinstance(failure, OutageError) else None
                if self._outage and failure.status in (402, 429):
                    self._limit.throttled(sent_at)
                raise
            finally:
                self._in_flight.remove(landed)
                landed.set_result(None)
            call.dollars, self._outage = self._charge(client.endpoint, reply), None
        self._limit.succeeded()
        self._answered.append((time.monotonic(), _size(request)))
        return reply

    def _charge(self, endpoint: Endpoint, reply: Reply | None) -> float | None:
        if reply is None:
            return 0.0
        self._ledger.add_sub_call(spend := self._prices.reply_spend(endpoint.model, reply, endpoint.base_url))
        return spend.dollars


def _size(request: Request) -> int:
    return sum(message.chars for message in request.messages)

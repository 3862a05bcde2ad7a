"""One rollout's calls to its model: their retries, their time and cost, and whose fault a lasting failure is."""

import asyncio
import logging
import random
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from harvey_lab.errors import LabError
from harvey_lab.models.blame import BlamedError, settle
from harvey_lab.models.budget import paid_call
from harvey_lab.models.client import TRIAL, Client
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import AccountError, CallFailedError, Cause, OutageError, RejectionError
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.transport import Listener
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.rollout.clock import Stopwatch
from harvey_lab.rollout.rollout import Rollout
from lab_rubric.results import Spend

log = logging.getLogger(__name__)

SESSION_HEADER = "X-Session-ID"
"""As Verifiers sends it. Routers use it to keep a rollout on one cache."""
_LAST_WORDS = 10.0
"""Seconds past the lifetime for which a reply is still read, since only its end says what it cost."""
_ROUNDS = 3
"""Times that a refusal must repeat before it counts against the model."""
_NO_PICTURES = re.compile(r"image|vision|multi.?modal", re.IGNORECASE)

Send = Callable[[Request, Listener], Awaitable[Reply]]


class RolloutOver(Exception):
    """The rollout is over, through no failure of ours, and what it wrote is scored."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class ContextFull(Exception):
    """The history is too long for the model, and the caller has said that it can shorten it."""


class Route:
    """The way from our loop straight to a model's provider. The plugin's routes pass through Verifiers instead."""

    NO_CALL = Reply(Message("assistant"))
    """Stands for the answer to a control that was not sent."""
    user_turns_fork = False
    """Whether a user's message in mid-rollout may start a new branch of the trace."""

    def __init__(self, rollout: Rollout, endpoint: Endpoint, key_var: str, sampling: Mapping[str, Any]) -> None:
        self.key_var, self.sampling = key_var, sampling
        self._provider = Client(replace(endpoint, headers={**endpoint.headers, SESSION_HEADER: rollout.session}))
        self.client = self._provider
        self._timeout = rollout.settings.model_timeout

    async def send(self, request: Request, listener: Listener) -> Reply:
        """Send a turn."""
        return await self.client.complete(request, timeout=self._timeout, listener=listener)

    async def send_control(self, request: Request, listener: Listener) -> Reply:
        """Send a request that only shows whether the provider answers. It must stay off any trace."""
        return await self._provider.complete(request, timeout=self._timeout, listener=listener)

    def blame_waits(self, usual: Sequence[float]) -> Sequence[float]:
        return usual

    def note_compaction(self, *, has_notes: bool) -> None:
        """Mark where a trace's next branch starts, if there is a trace."""


class Model:
    def __init__(self, rollout: Rollout, route: Route) -> None:
        self.route = route
        self._rollout = rollout
        self.is_free = route.client.endpoint.model in BASELINES
        self._base = Request(
            (), rollout.tools, route.sampling, cache_key=rollout.session, continues=bool(rollout.tools)
        )
        self._answered: Request | None = None
        """The first request, once the provider has taken it."""
        self._is_compacting = self._takes_pictures = False

    async def context_window(self) -> int | None:
        return self._rollout.settings.context_window or await self.route.client.context_window(self._base)

    async def ask(self, messages: Sequence[Message], *, can_shorten: bool = False, for_notes: bool = False) -> Reply:
        """Raises `RolloutOver` for what the model brought on itself, and `LabError` for any other failure."""
        request, self._is_compacting = replace(self._base, messages=messages), for_notes
        try:
            reply = await self._call(self.route.send, request)
        except RejectionError as rejection:
            if can_shorten and rejection.is_overflow and rejection.status != 500:
                raise ContextFull(str(rejection)) from rejection
            reply = await self._settle(rejection, request, can_shorten)
        return reply

    def note_answered(self, messages: Sequence[Message]) -> None:
        """Learn what the provider takes from a request that it has answered, now or in an earlier attempt."""
        self._answered = self._answered or replace(self._base, messages=tuple(messages))
        self._takes_pictures = self._takes_pictures or any(message.images for message in messages)

    async def _settle(self, rejection: RejectionError, request: Request, can_shorten: bool) -> Reply:
        # The opening holds nothing of the model's making. Until it has been taken, a trial call stands for it.
        control = self._answered or replace(request, messages=TRIAL, continues=False)
        waits = self.route.blame_waits(self._rollout.settings.model_retry_waits[:_ROUNDS]) or [0.0]
        if not self._answered and self.route.client.adapt(rejection, request):
            return await self.ask(request.messages)
        try:
            return await settle(
                rejection,
                request=lambda: self._call(self.route.send, request),
                control=lambda: self._call(self.route.send_control, control, is_agents_time=False),
                adapt=lambda failure: self.route.client.adapt(failure, control),
                waits=waits,
                sleep=lambda seconds: self._wait(seconds, rejection),
            )
        except BlamedError as blamed:
            rejection = blamed.rejection
        cause = _cause(rejection, request)
        has_written = self._answered or rejection.reply or cause == "malformed_tool_call"
        if not has_written and (request.tools or cause != "context_length"):
            # An agent that has done nothing yet is not to blame: more likely, max_tokens exceeds the context.
            raise rejection
        is_unexplained = cause in ("context_length", "refused")
        is_first_picture = _has_pictures(request) and not self._takes_pictures
        if is_unexplained and is_first_picture and not rejection.is_overflow and _NO_PICTURES.search(str(rejection)):
            raise CallFailedError(f"The model takes no images, so turn `vision` off ({rejection}).", rejection.status)
        if can_shorten and is_unexplained:
            raise ContextFull(str(rejection))
        log.warning("%s: scored as %s: %s", self._rollout.stored.task.id, cause, rejection)
        raise RolloutOver(cause)

    async def _call(self, send: Send, request: Request, *, is_agents_time: bool = True) -> Reply:
        """Until the provider answers or refuses."""
        waits, tries = iter(self._rollout.settings.model_retry_waits), 1
        while True:
            try:
                return await self._try(send, request, is_agents_time, has_failed=tries > 1)
            except OutageError as outage:
                log.warning("%s: a model call failed: %s", self._rollout.stored.task.id, outage)
                if (wait := next(waits, None)) is None:
                    if outage.account:
                        raise AccountError(str(outage), outage.status, outage.account) from None
                    raise CallFailedError(f"The model failed {tries} times: {outage}", outage.status) from None
                await self._wait(max(wait * random.uniform(1, 1.25), outage.retry_after), outage)
                tries += 1

    async def _try(self, send: Send, request: Request, is_agents_time: bool, has_failed: bool) -> Reply:
        """Only a model that is seen to be writing is cut off by the lifetime: silence may yet prove an outage."""
        clock, writing, is_queued = self._rollout.clock, Stopwatch(), False

        def heard(progress: bool) -> None:
            nonlocal is_queued
            is_queued = True
            if progress and is_agents_time:
                writing.start()
                if writing.seconds > clock.seconds_left + _LAST_WORDS:
                    raise RolloutOver(clock.first_limit)

        async with paid_call("model") as call:
            clock.excuse(call.waited)
            try:
                with writing:
                    async with clock.deadline():
                        reply = await send(request, heard)
            except CallFailedError as failure:
                call.dollars = self._charge(failure.reply)
                raise
            except TimeoutError:
                if writing.is_running or (is_agents_time and self._answered and not has_failed and not is_queued):
                    raise RolloutOver("task_timeout") from None
                raise CallFailedError("Time ran out waiting for the provider, which had sent no reply.", 504) from None
            call.dollars = self._charge(reply)
        clock.charge(writing.seconds)
        return reply

    async def _wait(self, seconds: float, failure: LabError) -> None:
        try:
            async with self._rollout.clock.deadline():
                await asyncio.sleep(seconds)
        except TimeoutError:
            raise CallFailedError(f"Time ran out waiting for the provider: {failure}", 504) from None

    def _charge(self, reply: Reply | None) -> float | None:
        """Enter a call in the ledger, and give its dollars."""
        if reply is None or reply is self.route.NO_CALL:
            return 0.0
        endpoint, prices = self.route.client.endpoint, self._rollout.prices
        spend = Spend() if self.is_free else prices.reply_spend(endpoint.model, reply, endpoint.base_url)
        self._rollout.ledger.add(spend, for_compaction=self._is_compacting)
        return spend.dollars


def _has_pictures(request: Request) -> bool:
    return any(message.images for message in request.messages)


def _cause(rejection: RejectionError, request: Request) -> Cause:
    """Some providers refuse a history that holds the model's own bad call, in words that do not say so."""
    last = next((message for message in reversed(request.messages) if message.role == "assistant"), None)
    calls = last.tool_calls if last else ()
    if rejection.cause == "content_filter" or rejection.is_overflow:
        return rejection.cause
    names = {tool["function"]["name"] for tool in request.tools}
    is_bad = any(call.parsed is None or call.name not in names for call in calls)
    return "malformed_tool_call" if is_bad else rejection.cause

"""One rollout's calls to its model: their retries, their time and cost, and whose fault a lasting failure is."""

import asyncio
import logging
import random
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from harvey_lab.agent.routes import RolloutOver, Route
from harvey_lab.errors import LabError
from harvey_lab.models.blame import BlamedError, settle
from harvey_lab.models.client import TRIAL
from harvey_lab.models.failures import AccountError, CallFailedError, Cause, OutageError, RejectionError
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import Prices
from harvey_lab.models.transport import Listener
from harvey_lab.rollout.live import LiveRollout
from lab_rubric.results import Spend

log = logging.getLogger(__name__)

_LAST_WORDS = 10.0
"""Seconds past the lifetime for which a reply is still read, since only its end says what it cost."""
_ROUNDS = 3
"""Times that a refusal must repeat before it counts against the model."""
_NO_PICTURES = re.compile(r"image|vision|multi.?modal", re.IGNORECASE)

Send = Callable[[Request, Listener], Awaitable[Reply]]


class ContextFull(Exception):
    """The history is too long for the model, and the caller has said that it can shorten it."""


class Model:
    def __init__(self, rollout: LiveRollout, route: Route, *, is_free: bool) -> None:
        self.route = route
        self._rollout = rollout
        self._prices = None if is_free else Prices.load(rollout.settings.prices)
        self._base = Request((), rollout.tools, route.sampling, cache_key=route.session, continues=bool(rollout.tools))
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
        self._answered = self._answered or replace(request, messages=tuple(messages))
        self._takes_pictures = self._takes_pictures or _has_pictures(request)
        self._rollout.served_model = reply.model or self._rollout.served_model
        return reply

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
        clock = self._rollout.clock
        is_writing = is_queued = False

        def heard(progress: bool) -> None:
            nonlocal is_writing, is_queued
            is_writing |= progress
            is_queued = not is_writing
            if is_queued or not is_agents_time:
                span.seconds = 0
            elif progress and span.seconds > clock.seconds_left + _LAST_WORDS:
                raise RolloutOver(clock.first_limit)

        try:
            async with clock.running(interruptible=False) as span:
                try:
                    reply = await send(request, heard)
                except CallFailedError as failure:
                    span.seconds = 0
                    self._charge(failure.reply)
                    raise
                span.seconds *= is_agents_time
        except TimeoutError:
            if is_agents_time and (is_writing or (self._answered and not has_failed and not is_queued)):
                raise RolloutOver("task_timeout") from None
            raise CallFailedError("Time ran out waiting for the provider, which had sent no reply.", 504) from None
        self._charge(reply)
        return reply

    async def _wait(self, seconds: float, failure: LabError) -> None:
        try:
            async with self._rollout.clock.running(interruptible=False) as span:
                await asyncio.sleep(seconds)
                span.seconds = 0
        except TimeoutError:
            raise CallFailedError(f"Time ran out waiting for the provider: {failure}", 504) from None

    def _charge(self, reply: Reply | None) -> None:
        if reply is None or reply is self.route.NO_CALL:
            return
        endpoint = self.route.client.endpoint
        spend = self._prices.reply_spend(endpoint.model, reply, endpoint.base_url) if self._prices else Spend()
        self._rollout.ledger.add(spend, for_compaction=self._is_compacting)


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

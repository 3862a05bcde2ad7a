"""One rollout's calls to its model: their retries, their time and cost, and whose fault a lasting failure is."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from harvey_lab.models.blame import BlamedError, ModelBlame, retried
from harvey_lab.models.budget import paid_call
from harvey_lab.models.client import Client
from harvey_lab.models.endpoints import Endpoint, provider_at
from harvey_lab.models.failures import AccountError, CallFailedError, OutageError, RejectionError
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.prices import context_window, tokens_of
from harvey_lab.models.transport import Listener
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.rollout.clock import Stopwatch
from harvey_lab.rollout.rollout import Rollout
from lab_rubric.results import Spend

log = logging.getLogger(__name__)

SESSION_HEADER = "X-Session-ID"
"""As Verifiers sends it. Routers use it to keep a rollout on one cache."""
_SECONDS_PAST_LIFETIME = 10.0
"""Seconds past the lifetime for which a reply is still read, since only its end says what it cost."""

Send = Callable[[Request, Listener], Awaitable[Reply]]


class RolloutOver(Exception):
    """The rollout is over, through no failure of ours, and what it wrote is scored."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class ContextFull(Exception):
    """The history is too long for the model, and the caller has said that it can shorten it."""


class _OutOfTimeError(CallFailedError):
    """Breaks off a reply. As a failed call, it is given what the reply has used so far."""


class Route:
    """The way from our loop straight to a model's provider. The plugin's routes pass through Verifiers instead."""

    NO_CALL = Reply(Message("assistant"))
    """Stands for the answer to a control that was not sent."""
    sends_controls = True
    user_turns_fork = False
    """Whether a user's message in mid-rollout may start a new branch of the trace."""

    def __init__(self, rollout: Rollout, endpoint: Endpoint, sampling: Mapping[str, Any]) -> None:
        self.sampling = sampling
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


class ModelCaller:
    """Calls one rollout's model, over a route."""

    def __init__(self, rollout: Rollout, route: Route) -> None:
        self.route = route
        self._rollout = rollout
        self.is_free = route.client.endpoint.model in BASELINES
        self._base = Request(
            (), rollout.tools, route.sampling, cache_key=rollout.session, continues=bool(rollout.tools)
        )
        self._has_answered = self._is_compacting = False

    async def context_window(self) -> int | None:
        return self._rollout.settings.context_window or await self.route.client.context_window(self._base)

    async def ask(self, messages: Sequence[Message], *, can_shorten: bool = False, for_notes: bool = False) -> Reply:
        """Get a reply.

        Raises `RolloutOver` for what the model brought on itself, and `LabError` for any other failure.
        """
        request, self._is_compacting = replace(self._base, messages=messages), for_notes
        try:
            reply = await self._call(self.route.send, request)
        except RejectionError as rejection:
            if can_shorten and rejection.is_overflow and rejection.status != 500:
                raise ContextFull(str(rejection)) from rejection
            reply = await self._settle(rejection, request, can_shorten)
        # vLLM says that a streamed call is complete when it has run into the end of the window.
        if reply.finish == "stop" and reply.message.may_be_cut_off and fills(reply, await self.context_window()):
            return replace(reply, finish="length")
        return reply

    def note_answered(self) -> None:
        """Note that the provider has answered this rollout, now or in an earlier attempt."""
        self._has_answered = True

    async def _settle(self, rejection: RejectionError, request: Request, can_shorten: bool) -> Reply:
        route, rollout = self.route, self._rollout
        # The opening holds nothing of the model's making, so its refusal is as good as a control's.
        if not self._has_answered and route.client.adapt(rejection, request):
            return await self.ask(request.messages)
        blame = ModelBlame(
            send=partial(self._call, route.send),
            send_control=partial(self._call, route.send_control, is_agents_time=False),
            adapt=route.client.adapt,
            window=partial(self._known_window, can_shorten),
            waits=route.blame_waits(rollout.settings.model_retry_waits),
            sleep=partial(self._wait, [rejection]),
        )
        try:
            return await blame.settle(rejection, request, rollout.opening[-1].text if self._has_answered else "")
        except BlamedError as blamed:
            rejection, cause = blamed.rejection, blamed.cause
        has_written = self._has_answered or rejection.is_in_reply or cause == "malformed_tool_call"
        if not has_written and (request.tools or cause != "context_length"):
            # An agent that has done nothing yet is not to blame: more likely, max_tokens exceeds the context.
            raise rejection
        if cause == "refused" and not route.sends_controls:
            raise rejection
        if can_shorten and cause == "context_length":
            raise ContextFull(str(rejection))
        log.warning("%s: scored as %s: %s", rollout.stored.task.id, cause, rejection)
        raise RolloutOver(cause)

    async def _known_window(self, can_shorten: bool) -> int | None:
        """Find the window to hold a refusal against. Compaction may learn that a host serves less than the maker."""
        window, endpoint = await self.context_window(), self.route.client.endpoint
        is_a_guess = not provider_at(endpoint.base_url) and window == context_window(endpoint.model, endpoint.base_url)
        return None if can_shorten and is_a_guess else window

    async def _call(self, send: Send, request: Request, *, is_agents_time: bool = True) -> Reply:
        """Call until the provider answers or refuses."""
        outages: list[CallFailedError] = []

        async def attempt() -> Reply:
            try:
                return await self._try(send, request, is_agents_time, has_failed=bool(outages))
            except OutageError as outage:
                log.warning("%s: a model call failed: %s", self._rollout.stored.task.id, outage)
                outages.append(outage)
                raise

        try:
            waits = self._rollout.settings.model_retry_waits
            return await retried(attempt, waits=waits, sleep=partial(self._wait, outages))
        except OutageError as outage:
            if outage.account:
                raise AccountError(str(outage), outage.status, outage.account) from None
            raise CallFailedError(f"The model failed {len(outages)} times: {outage}", outage.status) from None

    async def _try(self, send: Send, request: Request, is_agents_time: bool, has_failed: bool) -> Reply:
        """Call once. The lifetime cuts off only a model that is seen writing: silence may yet prove an outage."""
        clock, writing, is_queued = self._rollout.clock, Stopwatch(), False

        def heard(progress: bool) -> None:
            nonlocal is_queued
            is_queued = True
            if progress and is_agents_time:
                writing.start()
                if writing.seconds > clock.seconds_left + _SECONDS_PAST_LIFETIME:
                    raise _OutOfTimeError(clock.first_limit)

        async with paid_call("model") as call:
            clock.excuse(call.waited)
            try:
                with writing:
                    async with clock.deadline():
                        reply = await send(request, heard)
            except CallFailedError as failure:
                call.dollars = self._charge(failure.reply)
                if isinstance(failure, _OutOfTimeError):
                    raise RolloutOver(clock.first_limit) from None
                raise
            except TimeoutError:
                if writing.is_running or (is_agents_time and self._has_answered and not has_failed and not is_queued):
                    raise RolloutOver("task_timeout") from None
                raise CallFailedError("Time ran out waiting for the provider, which had sent no reply.", 504) from None
            call.dollars = self._charge(reply)
        clock.charge(writing.seconds)
        return reply

    async def _wait(self, failures: Sequence[CallFailedError], seconds: float) -> None:
        try:
            async with self._rollout.clock.deadline():
                await asyncio.sleep(seconds)
        except TimeoutError:
            raise CallFailedError(f"Time ran out waiting for the provider: {failures[-1]}", 504) from None

    def _charge(self, reply: Reply | None) -> float | None:
        """Enter a call in the ledger, and give its dollars."""
        if reply is None or reply is self.route.NO_CALL:
            return 0.0
        endpoint, prices = self.route.client.endpoint, self._rollout.prices
        spend = Spend() if self.is_free else prices.reply_spend(endpoint.model, reply, endpoint.base_url)
        self._rollout.ledger.add(spend, for_compaction=self._is_compacting)
        return spend.dollars


def fills(reply: Reply, window: int | None) -> bool:
    """Say whether a reply, with its request, reaches the end of the window."""
    used = tokens_of(reply.usage)
    return window is not None and used.input_tokens + used.output_tokens >= 0.98 * window

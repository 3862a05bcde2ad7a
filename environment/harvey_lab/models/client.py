"""The one client for models and judges."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from harvey_lab.models import transport
from harvey_lab.models.adaptation import APIS, REPLY_LIMITS, Adapter, Omissions, Plan, reply_limit
from harvey_lab.models.apis import Style
from harvey_lab.models.blame import retried
from harvey_lab.models.endpoints import Endpoint, at_maker, cache_header
from harvey_lab.models.failures import (
    AccountError,
    CallFailedError,
    OutageError,
    RejectionError,
    TruncationError,
    check_finished,
)
from harvey_lab.models.messages import ApiName, Json, Message, Reply, Request, an_object, objects
from harvey_lab.models.prices import context_window, tokens_of
from harvey_lab.models.transport import Listener

TRIAL = (
    Message("system", "You answer in JSON."),
    Message("user", 'This call only checks the connection. Reply with {"ready": true}.'),
)

_HIGHEST_LIMIT, _LOWEST_LIMIT = 64_000, 4_000
"""Anthropic's API must be given a limit on the reply. Ours is halved while the provider finds it too large."""
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")
_SMALLEST_WINDOW = 1024
_LONGEST_THOUGHT = 10
"""How many timeouts long a reply may go on sending only pings."""
_FLEX_SECONDS = 900
"""How long the `flex` tier may keep a call waiting, or go on saying that it has no room for it."""
_FLEX_WAITS = [min(0.1 * 1.2**tries, 30) for tries in range(57)]


class _TruncationWatch:
    """Notices a server that drops part of a request and answers as if it had read it all, as Ollama does.

    Its counts of input tokens are held against the fewest that the requests could have had. Some proxies report one
    made-up count whatever they are sent, so a low count is believed only if it is a usual size of window, or if a far
    smaller request was given another.
    """

    def __init__(self) -> None:
        self._smallest: tuple[int, int] | None = None

    def needs_a_small_request(self, sent: int, counted: int) -> bool:
        has_one = self._smallest is not None and 2 * self._smallest[0] < sent
        return _is_short(sent, counted) and counted % _SMALLEST_WINDOW != 0 and not has_one

    def is_truncated(self, sent: int, counted: int) -> bool:
        if counted:
            self._smallest = min(self._smallest or (sent, counted), (sent, counted))
        varies = self._smallest is not None and self._smallest[1] != counted
        return _is_short(sent, counted) and (varies or counted % _SMALLEST_WINDOW == 0)


def _is_short(sent: int, counted: int) -> bool:
    return _SMALLEST_WINDOW <= counted < 0.95 * sent


@dataclass
class _Learnt:
    adapter: Adapter
    window: list[int | None] = field(default_factory=list)
    """Empty until it has been looked for."""
    truncation: _TruncationWatch = field(default_factory=_TruncationWatch)


_learnt: dict[tuple[object, ...], _Learnt] = {}


def forget() -> None:
    """Forget what has been learnt of every endpoint, as between two runs in one process."""
    _learnt.clear()


class Client:
    """Calls one model. It is cheap to make: connections, and what is learnt of an endpoint, belong to the process."""

    def __init__(self, endpoint: Endpoint, *, role: str = "model", style: Style | None = None) -> None:
        """`role` names the caller in messages. A `style` replaces the one that the endpoint would be given."""
        self.endpoint = endpoint
        self._style = style
        self._omissions = Omissions()
        self._first_limit: int | None = None
        """The one that the first request was answered with. A longer request may need a lower one."""
        key = (endpoint.model, endpoint.base_url, endpoint.api, role)
        self._learnt = _learnt.setdefault(key, _Learnt(Adapter(*key)))
        self._adapter = self._learnt.adapter

    def api(self, request: Request) -> ApiName:
        return self._adapter.api(request)

    async def complete(
        self,
        request: Request,
        *,
        timeout: float,
        headers: Mapping[str, str] | None = None,
        listener: Listener = lambda progress: None,
    ) -> Reply:
        """Send one request. It is repeated only to follow a provider that says, at no cost, how to send it.

        Raises `CallFailedError`. `timeout` is the seconds that may pass with no progress.
        """
        limit = self._first_limit or _HIGHEST_LIMIT
        plan = self._plan(request, limit)
        while True:
            send = self._send_when_free if plan.request.fields.get("service_tier") == "flex" else self._send
            try:
                reply = await send(plan, timeout, headers or {}, listener)
                break
            except CallFailedError as failure:
                if failure.reply or not isinstance(failure, RejectionError | AccountError):
                    raise
                self._adapter.learn(failure, plan)
                if isinstance(failure, RejectionError) and self._plan(request, limit) == plan:
                    self._omissions.learn(failure, request.messages)
                if self._needs_limit(request) and re.search(rf"max_tokens|\b{limit}\b", str(failure)):
                    limit = max(limit // 2, _LOWEST_LIMIT)
                # It may be another call that has learnt better meanwhile.
                refused, plan = plan, self._plan(request, limit)
                if plan == refused:
                    raise
        self._adapter.answered(request)
        self._first_limit = self._first_limit or limit
        check_finished(reply)
        await self._check_whole(request, reply, timeout)
        # vLLM says that a streamed call is complete when it has cut it off, and llama.cpp says so of a response.
        is_in_doubt = reply.finish == "stop" and (plan.api == "responses" or reply.message.may_be_cut_off)
        if is_in_doubt and tokens_of(reply.usage).output_tokens == reply_limit(plan.request.fields) > 0:
            reply = replace(reply, finish="length")
        is_out_of_room = reply.finish == "length" and limit < self._first_limit
        return replace(reply, finish="context_full") if is_out_of_room else reply

    async def _send(self, plan: Plan, timeout: float, headers: Mapping[str, str], listener: Listener) -> Reply:
        endpoint, request, api = self.endpoint, plan.request, APIS[plan.api](plan.style)
        api.longest_thought = _LONGEST_THOUGHT * timeout
        body = api.body(endpoint.model, request)
        headers = {**cache_header(endpoint, plan.api, request.cache_key), **headers}
        try:
            reply = await transport.post(endpoint, api, body, timeout=timeout, headers=headers, listener=listener)
        except CallFailedError as failure:
            failure.reply = failure.reply or api.unfinished()
            raise
        # Not every provider names the tier in its reply. Vertex takes it only from a header.
        asked = request.fields.get("service_tier") if endpoint.provider != "vertex" else None
        return replace(reply, service_tier=str(asked)) if asked and not reply.service_tier else reply

    async def _send_when_free(
        self, plan: Plan, timeout: float, headers: Mapping[str, str], listener: Listener
    ) -> Reply:
        """Wait for the `flex` tier. Its refusals for want of room cost nothing, and are not failed tries."""

        def is_full(failure: CallFailedError) -> bool:
            is_unpaid_outage = isinstance(failure, OutageError) and not (failure.reply or failure.account)
            return is_unpaid_outage and failure.status in (429, 503)

        send = partial(self._send, plan, max(timeout, _FLEX_SECONDS), headers, listener)
        try:
            return await retried(send, waits=_FLEX_WAITS, sleep=asyncio.sleep, again=is_full)
        except OutageError as outage:
            if is_full(outage):
                raise CallFailedError(f"the flex tier had no room for 15 minutes ({outage})", outage.status) from None
            raise

    def _needs_limit(self, request: Request) -> bool:
        return self.api(request) == "anthropic" and not request.fields.keys() & REPLY_LIMITS.keys()

    def _plan(self, request: Request, limit: int) -> Plan:
        if self._needs_limit(request):
            request = replace(request, fields={"max_tokens": limit, **request.fields})
        return self._adapter.plan(self._omissions.apply(request), self._style)

    def adapt(self, rejection: RejectionError, request: Request) -> bool:
        """Learn from the refusal of a harmless request. Says whether it would now be sent another way."""
        before = self._adapter.plan(request)
        self._adapter.learn_from_harmless(rejection, request)
        return self._adapter.plan(request) != before

    async def context_window(self, request: Request) -> int | None:
        """Find the model's window in the server's list of models, or else in the price table."""
        endpoint = self.endpoint
        if not self._learnt.window:
            listed = await transport.get_json(
                endpoint, "/models", is_anthropic=self.api(request) == "anthropic", timeout=15
            )
            found = _window_in(objects(listed.get("data")), endpoint.model)
            self._learnt.window = [found or context_window(endpoint.model, endpoint.base_url)]
        return self._learnt.window[0]

    async def _check_whole(self, request: Request, reply: Reply, timeout: float) -> None:
        if self._style or at_maker(self.endpoint.base_url):
            return
        watch = self._learnt.truncation
        sent, counted = sum(message.fewest_tokens for message in request.messages), tokens_of(reply.usage).input_tokens
        if watch.needs_a_small_request(sent, counted) and not self.endpoint.via:
            try:
                await self.complete(replace(request, messages=TRIAL, continues=False), timeout=timeout)
            except CallFailedError:
                return
        if watch.is_truncated(sent, counted):
            raise TruncationError(
                f"the server silently cut the request: it counted {counted:,} tokens of at least {sent:,}. Give it a "
                "larger context; for Ollama, set OLLAMA_CONTEXT_LENGTH before it starts",
                reply=reply,
            )


async def try_out(client: Client, request: Request, *, timeout: float, waits: Sequence[float]) -> Reply:
    """Send a harmless request until it is answered, at most once more for each of `waits`."""

    async def attempt() -> Reply:
        try:
            return await client.complete(request, timeout=timeout)
        except RejectionError as rejection:
            if client.adapt(rejection, request):
                return await attempt()
            if rejection.account:
                raise AccountError(str(rejection), rejection.status, rejection.account) from None
            raise

    def may_pass(failure: CallFailedError) -> bool:
        return isinstance(failure, OutageError) or (isinstance(failure, RejectionError) and not failure.is_final)

    return await retried(attempt, waits=waits, sleep=lambda seconds: asyncio.sleep(min(seconds, 60)), again=may_pass)


def _window_in(models: list[Json], model: str) -> int | None:
    """Read a window from a list of models. A server with one model answers to any id."""
    for entry in models if len(models) == 1 else [each for each in models if each.get("id") == model]:
        sizes = [*(entry.get(name) for name in _WINDOW_FIELDS), an_object(entry.get("meta")).get("n_ctx")]
        if size := next((size for size in sizes if type(size) is int and size > 0), None):
            return size
    return None

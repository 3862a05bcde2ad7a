"""The ways from our loop to a model: straight to its provider, or through Verifiers' interception server."""

import re
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import verifiers.v1 as vf

from harvey_lab.agent.trace_writer import TraceWriter
from harvey_lab.models.apis import APIS
from harvey_lab.models.apis.base import Style
from harvey_lab.models.client import Client
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import CallFailedError, RejectionError
from harvey_lab.models.messages import Message, Reply, Request
from harvey_lab.models.transport import Listener
from harvey_lab.verifiers_internals import SESSION_ID_HEADER, Trace
from lab_rubric.text import clean

_STOPPED = "HTTP 400: rollout stopped: "
_NOT_A_STREAM = "upstream stream ended before its terminal event"
_POLICY_ERRORS = (
    "ValidationError",
    "RecursionError",
    "UnicodeEncodeError",
    "ValueError",
    "TypeError",
    "AttributeError",
)
"""What Verifiers and its renderers raise on a call that they cannot parse, hash or render again."""
_AFTER_SAMPLING = re.compile(r", in (parse_response|response_from_generate|serialize_completion|commit)\b")
"""In a traceback. A broken tokenizer or template raises the same errors, but before the policy has said anything."""


class RolloutOver(Exception):
    """The rollout is over, through no failure of ours, and what it wrote is scored."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


class Route(ABC):
    NO_CALL = Reply(Message("assistant"))
    """Stands for the answer to a control that was not sent."""
    client: Client
    user_turns_fork = False
    """Whether a user's message in mid-rollout may start a new branch of the trace."""

    def __init__(self, endpoint: Endpoint, trace: Trace, sampling: Mapping[str, Any], timeout: float) -> None:
        self.sampling = sampling
        self.session: str = trace.id
        self._provider = Client(replace(endpoint, headers={**endpoint.headers, SESSION_ID_HEADER: trace.id}))
        self._trace = trace
        self._timeout = timeout

    @abstractmethod
    async def send(self, request: Request, listener: Listener) -> Reply:
        """A turn, which the trace records."""

    async def send_control(self, request: Request, listener: Listener) -> Reply:
        """A request that only shows whether the provider answers. It must stay off the trace."""
        return await self._provider.complete(request, timeout=self._timeout, listener=listener)

    def blame_waits(self, usual: Sequence[float]) -> Sequence[float]:
        return usual


class Direct(Route):
    """`eval run`'s. The interception server refuses ordinary replies, and reads the whole history on every turn."""

    def __init__(self, endpoint: Endpoint, trace: Trace, sampling: Mapping[str, Any], timeout: float) -> None:
        super().__init__(endpoint, trace, sampling, timeout)
        self.client = self._provider
        self._writer = TraceWriter(trace, endpoint.model, sampling)

    async def send(self, request: Request, listener: Listener) -> Reply:
        started = time.time()
        try:
            reply = await self.client.complete(request, timeout=self._timeout, listener=listener)
        except CallFailedError as failure:
            self._writer.add_failure(failure, APIS[self.client.api(request)].path, started)
            raise
        self._writer.add_turn(request, reply, APIS[self.client.api(request)], started)
        return reply


class Intercepted(Route):
    """`vf-eval`'s. The server holds a reply back until it is whole, so a queue cannot be told from a slow model."""

    def __init__(
        self, endpoint: Endpoint, trace: Trace, sampling: Mapping[str, Any], timeout: float, url: str, secret: str
    ) -> None:
        super().__init__(endpoint, trace, sampling, timeout)
        self.client = Client(replace(endpoint, via=url, key=secret, headers={}))
        self._key = uuid.uuid4().hex
        self._may_stream = True

    async def send(self, request: Request, listener: Listener) -> Reply:
        # With this key, a turn whose answer was lost on the way back is sampled and recorded once.
        key, self._key = self._key, uuid.uuid4().hex
        try:
            # The server's own limit on silence ends a hang, unless the provider keeps the line alive for ever.
            return await self.client.complete(
                replace(request, may_stream=self._may_stream),
                timeout=6 * self._timeout,
                headers={"Idempotency-Key": key},
            )
        except CallFailedError as failure:
            if str(failure).startswith(_STOPPED):
                raise RolloutOver(str(failure).removeprefix(_STOPPED)) from None
            if _NOT_A_STREAM in str(failure) and self._may_stream and not self._trace.nodes:
                self._may_stream = False  # The provider ignores `stream`, and the server cannot read it so.
                return await self.send(request, listener)
            self._key = key if failure.status is None else self._key
            raise


class Training(Intercepted):
    """The training client's. Whatever was sampled will be trained on, so no turn is sampled twice."""

    user_turns_fork = True

    def __init__(
        self, endpoint: Endpoint, trace: Trace, sampling: Mapping[str, Any], timeout: float, url: str, secret: str
    ) -> None:
        super().__init__(replace(endpoint, api="chat"), trace, sampling, timeout, url, secret)
        self.client = Client(self.client.endpoint, style=Style(stream=False, pictures_in_results=True))

    async def send(self, request: Request, listener: Listener) -> Reply:
        earlier = len(self._trace.calls)
        try:
            reply = await super().send(request, listener)
        except CallFailedError as failure:
            errors = [call.error for call in self._trace.calls[earlier:] if call.error]
            if errors and self._is_the_policys(errors[-1]):
                self._mend_last_reply()
                raise RolloutOver("malformed_tool_call") from None
            if failure.reply is None:
                raise
            if isinstance(failure, RejectionError):
                raise RolloutOver(failure.cause) from None
            reply = failure.reply
        # The training client reports an aborted generation as a finished one. Only the trace has it right.
        if self._trace.calls[-1].finish_reason is None:
            raise CallFailedError("The engine aborted a generation, as it may for a weight update.", 503, reply=reply)
        return reply

    def _is_the_policys(self, error: vf.Error) -> bool:
        return error.type in _POLICY_ERRORS and bool(self._trace.nodes or _AFTER_SAMPLING.search(error.traceback or ""))

    def _mend_last_reply(self) -> None:
        """A call with half a surrogate pair stays on the trace, which could then not be saved. Its tokens are kept."""
        for node in self._trace.nodes[-1:]:
            for call in getattr(node.message, "tool_calls", None) or ():
                call.id, call.name, call.arguments = map(clean, (call.id, call.name, call.arguments))

    async def send_control(self, request: Request, listener: Listener) -> Reply:
        """An engine takes tokens and not messages. It has no filter or throttle, so a refusal that repeats is proof."""
        return self.NO_CALL

    def blame_waits(self, usual: Sequence[float]) -> Sequence[float]:
        return usual[:1]

"""Our agent loop as a Verifiers harness, and its routes to a model through Verifiers' interception server."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import verifiers.v1 as vf
from aiohttp import web
from pydantic import BaseModel, PrivateAttr, model_validator

from harvey_lab.errors import ModelRefusedError, SandboxLostError
from harvey_lab.models.apis import Style
from harvey_lab.models.apis.chat import call_form
from harvey_lab.models.client import Client
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import CallFailedError, RejectionError, UnparsedCallError
from harvey_lab.models.messages import ApiChoice, Message, Reply, Request
from harvey_lab.models.passwords import set_aside
from harvey_lab.models.transport import Listener
from harvey_lab.records.migration import without_retired
from harvey_lab.records.transcript import Compaction
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.rollout.loop import play
from harvey_lab.rollout.model_calls import SESSION_HEADER, RolloutOver, Route
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.settings import NAME_A_SUB_MODEL
from harvey_lab.verifiers_internals import Trace, resolve_api_key, resolve_headers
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


class Intercepted(Route):
    """The route under `vf-eval`. Replies arrive only whole, so their time cannot be told from a queue's."""

    def __init__(
        self,
        rollout: Rollout,
        endpoint: Endpoint,
        sampling: Mapping[str, Any],
        *,
        trace: Trace,
        url: str,
        secret: str,
    ) -> None:
        super().__init__(rollout, endpoint, sampling)
        self._trace = trace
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

    def note_compaction(self, *, has_notes: bool) -> None:
        self._trace.info.setdefault("compactions", []).append(
            Compaction.after(len(self._trace.nodes), has_notes=has_notes)
        )


class Training(Intercepted):
    """The route in training. Whatever was sampled will be trained on, so no turn is sampled twice."""

    sends_controls = False
    user_turns_fork = True

    def __init__(self, rollout: Rollout, endpoint: Endpoint, sampling: Mapping[str, Any], **server: Any) -> None:
        super().__init__(rollout, replace(endpoint, api="chat"), sampling, **server)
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
        """Take halves of surrogate pairs out of the last reply's calls, so that the trace can be saved."""
        for node in self._trace.nodes[-1:]:
            for call in getattr(node.message, "tool_calls", None) or ():
                call.id, call.name, call.arguments = map(clean, (call.id, call.name, call.arguments))

    async def send_control(self, request: Request, listener: Listener) -> Reply:
        """Send nothing: an engine takes tokens, not messages. Only a refusal that names its cause is then scored."""
        return self.NO_CALL

    def blame_waits(self, usual: Sequence[float]) -> Sequence[float]:
        return usual[:1]


class BaselineServer:
    """Serves `oracle` and `nop` as a provider on loopback, so that Verifiers traces them as it does any model."""

    def __init__(self) -> None:
        self.scripts: dict[str, Iterator[Message]] = {}
        """The replies still to send, by trace id."""
        app = web.Application(client_max_size=1 << 30)
        app.router.add_post("/chat/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None)

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _complete(self, request: web.Request) -> web.Response:
        reply = next(self.scripts.get(request.headers.get(SESSION_HEADER, ""), iter(())), None)
        if reply is None:
            raise web.HTTPNotFound(text="no reply is scripted for this rollout")
        calls = [{"index": index, **call_form(call)} for index, call in enumerate(reply.tool_calls)]
        message = {
            "role": "assistant",
            **({"content": None, "tool_calls": calls} if calls else {"content": reply.text}),
        }
        finish = "tool_calls" if calls else "stop"
        asked = await request.json()
        head = {"id": "baseline", "created": 0, "model": asked["model"]}
        choice = {"index": 0, "finish_reason": finish}
        if not asked.get("stream"):
            return web.json_response(head | {"object": "chat.completion", "choices": [choice | {"message": message}]})
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


class SavedConfig(BaseModel):
    """A config that Verifiers saves in its folders, and reads again for `--resume` and `vf-replay`."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return without_retired(given) if isinstance(given, dict) else given


class RolloutState(vf.State):
    """Carries the rollout on a trace. It is never serialised."""

    _rollout: Rollout | None = PrivateAttr(None)

    @property
    def rollout(self) -> Rollout | None:
        return self._rollout

    def keep(self, rollout: Rollout | None) -> None:
        self._rollout = rollout


def rollout_of(trace: Trace) -> Rollout:
    if not isinstance(trace.state, RolloutState) or trace.state.rollout is None:
        raise vf.TaskError("This rollout was not set up by the harvey-lab taskset, which its harness needs.")
    return trace.state.rollout


class HarveyLabHarnessConfig(SavedConfig, vf.HarnessConfig):
    """How the model is called. The loop's limits are among the task's settings, where `vf-replay` keeps them."""

    api: ApiChoice = "auto"
    """`chat`, `responses` or `anthropic`. The training client always takes `chat`."""


class ProviderRefusal(vf.ProviderError):
    """The provider will refuse every rollout until the user acts."""


class HarveyLabHarness(vf.Harness[HarveyLabHarnessConfig]):
    APPENDS_SYSTEM_PROMPT = True
    # Commands run in our own sandbox, never in Verifiers' runtime.
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        rollout, client = rollout_of(trace), ctx.client
        headers = resolve_headers(client)
        api = "chat" if ctx.model in BASELINES else self.config.api
        provider = Endpoint(
            ctx.model, set_aside(client.base_url), resolve_api_key(client), api, headers, key_var=client.api_key_var
        )
        sampling = ctx.sampling.model_dump(exclude_none=True)
        kind = Training if client.type == "train" else Intercepted
        if rollout.sub_model:
            if kind is Training and rollout.settings.asks_itself:
                raise vf.TaskError(NAME_A_SUB_MODEL)
            if ctx.model not in BASELINES:
                rollout.sub_model.use_model_under_test(provider, sampling)
        try:
            await play(rollout, kind(rollout, provider, sampling, trace=trace, url=endpoint, secret=secret))
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error
        except ModelRefusedError as error:
            raise ProviderRefusal(str(error), status_code=getattr(error.__cause__, "status", None) or 502) from error
        except (CallFailedError, UnparsedCallError) as error:
            raise vf.ProviderError(str(error), status_code=getattr(error, "status", None) or 502) from error
        if rollout.stop_reason:
            trace.stop(rollout.stop_reason)
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")

    async def cleanup(self, trace: Trace, runtime: vf.Runtime) -> None:
        """Free a sandbox that `finalize` never reached. Verifiers calls this however the rollout ends."""
        if rollout := getattr(trace.state, "rollout", None):
            await rollout.close()

"""Records turns on a Verifiers trace as its interception server would, but looks only at what each turn adds."""

import time
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, Literal

import verifiers.v1 as vf

from harvey_lab.models.apis.base import Api
from harvey_lab.models.failures import CallFailedError
from harvey_lab.models.messages import Json, Message, Reply, Request, encode, json_object, objects
from harvey_lab.models.usage import has_counts, tokens_of
from harvey_lab.verifiers_internals import Trace


class TraceWriter:
    def __init__(self, trace: Trace, model: str, sampling: Mapping[str, Any]) -> None:
        self._trace = trace
        self._model = model
        self._sampling = vf.Sampling.model_validate(dict(sampling))
        self._branch: list[tuple[Message, int]] = []
        """The messages up to the last reply, each with its node."""

    def add_turn(self, request: Request, reply: Reply, api: type[Api], started: float) -> None:
        trace, branch, messages = self._trace, self._branch, request.messages
        if not branch:
            trace.tools = [vf.Tool.model_validate(tool["function"]) for tool in request.tools]
        same = (ours is theirs for ours, (theirs, _) in zip(messages, branch, strict=False))
        del branch[sum(takewhile(bool, same)) :]
        for message in (*messages[len(branch) :], reply.message):
            node = vf.MessageNode(
                parent=branch[-1][1] if branch else None,
                tools=[] if branch else trace.tools,
                message=_typed(message, api),
                sampled=message is reply.message,
            )
            branch.append((message, len(trace.nodes)))
            trace.nodes.append(node)
        self._add_call(api.path, started, node=branch[-1][1], finish_reason=_finish(reply), usage=_usage(reply))

    def add_failure(self, failure: CallFailedError, path: str, started: float) -> None:
        error = vf.Error(type="ProviderError", message=str(failure), status_code=failure.status)
        self._add_call(path, started, error=error, usage=_usage(failure.reply))

    def _add_call(self, path: str, started: float, **outcome: Any) -> None:
        took = vf.TimeSpan(start=started, end=time.time())
        call = vf.ModelCall(model=self._model, sampling=self._sampling, endpoint=path, time=took, **outcome)
        self._trace.calls.append(call)


def _typed(message: Message, api: type[Api]) -> vf.Message:
    if message.role == "assistant":
        calls = [vf.ToolCall(id=call.id, name=call.name, arguments=call.arguments) for call in message.tool_calls]
        return vf.AssistantMessage(
            content=message.text or None,
            reasoning_content=message.reasoning or None,
            tool_calls=calls or None,
            provider_state=_sealed(message) or None,
        )
    pictures = [vf.ImageUrlContentPart(image_url=vf.ImageUrlSource(url=url)) for url in message.images]
    content: Any = [vf.TextContentPart(text=message.text), *pictures] if pictures else message.text
    if call := message.answers:
        return vf.ToolMessage(tool_call_id=call.id, content=content, name=call.name if api.name == "chat" else None)
    return vf.SystemMessage(content=content) if message.role == "system" else vf.UserMessage(content=content)


def _sealed(message: Message) -> list[Json]:
    """What Verifiers keeps of a reply in its provider's own form."""
    native = message.native
    blocks = [block for block in native.get("anthropic", ()) if block.get("type") not in ("text", "tool_use")]
    state = blocks or native.get("responses") or native.get("chat", {}).get("reasoning_details")
    # Through JSON, which drops half a surrogate pair. The trace could not be saved with one.
    return objects((json_object(encode({"state": state})) or {}).get("state")) if state else []


def _finish(reply: Reply) -> Literal["stop", "length", "tool_calls"]:
    return "length" if reply.finish != "stop" else "tool_calls" if reply.message.tool_calls else "stop"


def _usage(reply: Reply | None) -> vf.Usage | None:
    if reply is None or not has_counts(reply.usage):
        return None
    tokens = tokens_of(reply.usage)
    return vf.Usage(
        prompt_tokens=tokens.input_tokens - tokens.cached_tokens,
        cached_input_tokens=tokens.cached_tokens or None,
        completion_tokens=tokens.output_tokens,
        reasoning_tokens=tokens.reasoning_tokens or None,
        cost=tokens.dollars,
    )

"""Anthropic's Messages API."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from harvey_lab.models.apis import MARKS, Api, Style, failure_in, new_call_id, reply_in, with_list
from harvey_lab.models.failures import CallFailedError, OutageError
from harvey_lab.models.messages import Finish, Json, Message, Reply, Request, ToolCall, json_object, objects
from lab_rubric.text import clean

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "context_full",
    "refusal": "filtered",
    "pause_turn": "broke_off",
}
_TOOL_CHOICES = {"auto": "auto", "required": "any", "none": "none"}


class AnthropicMessages(Api):
    name, path = "anthropic", "/messages"
    lacks = frozenset(
        {"seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "n", "user", "store"}
        | {"response_format", "parallel_tool_calls"}
    )
    renames = {
        "max_completion_tokens": "max_tokens",
        "reasoning_effort": "output_config.effort",
        "stop": "stop_sequences",
    }

    def __init__(self, style: Style) -> None:
        super().__init__(style)
        self._message: Json = {}
        self._blocks: dict[str, Json] = {}
        self._pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._last_event = 0.0

    def body(self, model: str, request: Request) -> bytes:
        head = {"model": model, **self.own_fields(request.fields)}
        if isinstance(head.get("stop_sequences"), str):
            head["stop_sequences"] = [head["stop_sequences"]]
        if choice := _TOOL_CHOICES.get(str(head.get("tool_choice"))):
            head["tool_choice"] = {"type": choice}
        messages = request.messages
        if messages[0].role == "system":
            head["system"], messages = messages[0].text, messages[1:]
        if request.tools:
            functions = (tool["function"] for tool in request.tools)
            head["tools"] = [
                {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
                for each in functions
            ]
        if self.style.cache and request.continues:
            head = MARKS["marker"] | head
        if self.style.stream:
            head["stream"] = True
        return with_list(head, "messages", self._turns(messages))

    def _turns(self, messages: Sequence[Message]) -> Iterator[bytes]:
        """Encode the turns, with all the results of a reply's calls as blocks of one user message."""
        for is_reply, group in groupby(messages, lambda message: message.role == "assistant"):
            blocks = b",".join(filter(None, (self.once(message, self._form) for message in group)))
            yield b'{"role":"%s","content":[%s]}' % (b"assistant" if is_reply else b"user", blocks)

    def _form(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            blocks = [{"type": "text", "text": message.text}, *map(_call_form, message.tool_calls)]
            return _without_blanks(message.native.get("anthropic") or blocks)
        parts = _without_blanks([*self.text_parts(message, "text"), *map(_picture, message.images)])
        if message.answers:
            content = parts if message.images else message.text
            return [{"type": "tool_result", "tool_use_id": message.answers.id, "content": content}]
        return parts

    def feed(self, event: Json) -> bool:
        kind, index, delta = event.get("type"), str(event.get("index")), event.get("delta") or {}
        if kind == "ping":
            return self._is_thinking()
        self._last_event = time.monotonic()
        if kind == "message_start":
            self._message = event.get("message") or {}
        elif kind == "content_block_start":
            self._blocks[index] = event.get("content_block") or {}
        elif kind == "content_block_delta":
            for field in ("text", "thinking", "signature", "partial_json"):
                if isinstance(delta.get(field), str):
                    self._pieces[index, field].append(delta[field])
        elif kind == "message_delta":
            counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            self._message |= delta | {"usage": (self._message.get("usage") or {}) | counts}
        elif kind == "error" or event.get("error"):
            self._message["error"] = event.get("error") or event
        self.ended |= kind in ("message_stop", "error") or bool(self._message.get("stop_reason"))
        return True

    def _is_thinking(self) -> bool:
        """Tell a ping in a queue from one in a reply. Only pings arrive while Claude thinks unseen."""
        if self._message and time.monotonic() - self._last_event > self.longest_thought:
            raise CallFailedError(f"the reply began, and then only pings came for {self.longest_thought:g} seconds")
        return bool(self._message)

    def streamed(self) -> Json:
        for (index, field), pieces in self._pieces.items():
            block, text = self._blocks.setdefault(index, {"type": "text"}), clean("".join(pieces))
            if field != "partial_json":
                block[field] = clean(block.get(field)) + text
            elif text:
                block["input"] = text
        return self._message | {"content": list(self._blocks.values())}

    def read(self, body: Json) -> Reply:
        if body.get("error"):
            raise failure_in(body, body["error"])
        if not isinstance(body.get("content"), list):
            raise OutageError("a response that is not one of the Messages API", 502)
        blocks, calls = [], []
        for block in objects(body["content"]):
            if block.get("type") == "tool_use":
                calls.append(_call(block))
                block = block | _call_form(calls[-1])
            blocks.append(block)
        message = Message(
            "assistant",
            text="".join(clean(block.get("text")) for block in blocks if block.get("type") == "text"),
            tool_calls=tuple(calls),
            reasoning="".join(clean(block.get("thinking")) for block in blocks),
            native={"anthropic": blocks},
        )
        said = clean(body.get("stop_reason"))
        finish = "malformed_call" if said == "tool_use" and not calls else _FINISHES.get(said, "stop")
        return reply_in(body, message, finish, body.get("stop_details"))


def _call(block: Json) -> ToolCall:
    given = block.get("input") or {}
    arguments = json_object(given) if isinstance(given, str) else given
    text = clean(given) if arguments is None else json.dumps(arguments)
    return ToolCall(clean(block.get("id")) or new_call_id(), clean(block.get("name")), text)


def _call_form(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed or {}}


def _without_blanks(blocks: list[Json]) -> list[Json]:
    """Drop empty text blocks, which the API sends but refuses."""
    return [block for block in blocks if block.get("type") != "text" or clean(block.get("text")).strip()]


def _picture(url: str) -> Json:
    kind, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}

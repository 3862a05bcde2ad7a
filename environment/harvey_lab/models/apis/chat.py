"""OpenAI's Chat Completions, as routers and self-hosted servers also speak it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from harvey_lab.models.apis import MARKS, Api, Style, failure_in, new_call_id, reply_in, with_list
from harvey_lab.models.failures import OutageError
from harvey_lab.models.messages import Finish, Json, Message, Reply, Request, ToolCall, an_object, encode, objects
from lab_rubric.text import clean

_FINISHES: dict[Finish, re.Pattern[str]] = {
    "malformed_call": re.compile("malformed|unexpected_tool"),
    "context_full": re.compile("context|model_length"),
    "length": re.compile("length|max_tokens"),
    "filtered": re.compile("filter|refusal|sensitive|safety|recitation|prohibited|blocklist|spii|guardrail"),
    "broke_off": re.compile("error|abort|cancel|insufficient|timeout"),
}
_TEXTS = ("content", "reasoning_content", "reasoning", "refusal")


class ChatCompletions(Api):
    name, path = "chat", "/chat/completions"

    def __init__(self, style: Style) -> None:
        super().__init__(style)
        self._has_begun = False
        self._head: Json = {}
        self._choice: Json = {}
        self._message: Json = {"role": "assistant", "content": None}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Json, list[str]]] = []
        self._by_index: dict[str, tuple[Json, list[str]]] = {}

    def body(self, model: str, request: Request) -> bytes:
        head = {"model": model, **self.openai_cache_fields(request), **request.fields}
        if request.tools:
            head["tools"] = request.tools
        if self.style.stream:
            head["stream"] = True
        items = list(self._items(request.messages))
        if self.style.cache == "marker" and request.continues:
            last = json.loads(items[-1])
            last["content"][-1] |= MARKS["marker"]
            items[-1] = encode(last)
        return with_list(head, "messages", items)

    def _items(self, messages: Sequence[Message]) -> Iterator[bytes]:
        for is_result, group in groupby(messages, lambda message: message.role == "tool"):
            pictures: list[str] = []
            for message in group:
                yield self.once(message, self._form)
                pictures += message.images
            if is_result and pictures and not self.style.pictures_in_results:
                yield encode({"role": "user", "content": list(map(_picture, pictures))})

    def _form(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            native = message.native.get("chat") or _assistant(message)
            return [{name: value for name, value in native.items() if name not in self.style.not_echoed}]
        parts = self.text_parts(message, "text")
        if message.role != "tool" or self.style.pictures_in_results:
            parts += map(_picture, message.images)
        is_plain = parts == [{"type": "text", "text": message.text}]
        if self.style.cache == "marker" and message.role != "system":
            # Only a part can carry the mark, and a message keeps one form as the mark moves on.
            parts, is_plain = [part | {"text": "(empty)"} if part.get("text") == "" else part for part in parts], False
        answers = {"tool_call_id": message.answers.id} if message.answers else {}
        return [{"role": message.role, **answers, "content": message.text if is_plain else parts}]

    def feed(self, event: Json) -> bool:
        self._head |= {name: value for name, value in event.items() if value and name != "choices"}
        if event.get("error"):
            self.ended = True
        progress = False
        for choice in objects(event.get("choices"))[:1]:
            delta = an_object(choice.get("delta") or choice.get("message"))
            # The delta that names the role opens the reply. Some servers go on sending it to keep the line alive.
            progress = bool(delta.get("role")) and not self._has_begun
            self._has_begun |= progress
            self._choice |= {name: value for name, value in choice.items() if value}
            self.ended |= bool(choice.get("finish_reason"))
            for name, value in delta.items():
                if name != "role" and value is not None:
                    self._add(name, value)
                    progress |= bool(value)
        return progress

    def _add(self, name: str, value: Any) -> None:
        if name == "tool_calls":
            for call in objects(value):
                self._add_call(call)
        elif name == "reasoning_details":
            for detail in objects(value):
                _add_detail(self._message.setdefault(name, []), detail)
        elif name == "content" and isinstance(value, list):
            self._message["content"] = [*(self._message["content"] or ()), *objects(value)]
        elif name in _TEXTS and isinstance(value, str):
            self._texts[name].append(value)
        else:
            self._message[name] = value

    def _add_call(self, delta: Json) -> None:
        index, function = str(delta.get("index")), _function_of(delta)
        known = self._by_index.get(index)
        # Gemini numbers every call 0, or not at all, so a new id, or a second name with none, starts a new call.
        if known is None or (function.get("name") and known[0]["function"].get("name") and _is_new(delta, known)):
            known = self._by_index[index] = ({"function": {}}, [])
            self._calls.append(known)
        call, arguments = known
        call |= {name: value for name, value in delta.items() if value and name not in ("index", "function")}
        if function.get("name"):
            call["function"]["name"] = function["name"]
        given = function.get("arguments")
        arguments.append(given if isinstance(given, str) else clean(given))

    def streamed(self) -> Json:
        message = self._message | {name: clean("".join(parts)) for name, parts in self._texts.items()}
        if self._message["content"]:
            text = "".join(self._texts["content"])
            message["content"] = [*self._message["content"], *[{"type": "text", "text": text}] * bool(text)]
        if self._calls:
            message["tool_calls"] = [
                call | {"function": call["function"] | {"arguments": "".join(parts)}} for call, parts in self._calls
            ]
        return self._head | {"choices": [self._choice | {"message": message}]}

    def read(self, body: Json) -> Reply:
        choice = next(iter(objects(body.get("choices"))), {})
        raw = choice.get("message")
        if error := body.get("error") or choice.get("error"):
            raise failure_in(body, error)
        if not isinstance(raw, dict) and not choice.get("finish_reason"):
            raise OutageError("a response that is not a chat completion", 502)
        said = f"{choice.get('finish_reason')} {choice.get('native_finish_reason')}".lower()
        finish: Finish = next((finish for finish, words in _FINISHES.items() if words.search(said)), "stop")
        raw = an_object(raw)
        if said.startswith("tool_calls") and finish == "stop" and not objects(raw.get("tool_calls")):
            finish = "malformed_call"
        if not (choice.get("finish_reason") or raw.get("content") or raw.get("refusal") or raw.get("tool_calls")):
            finish = "broke_off"
        return reply_in(body, _message(raw), finish, choice.get("stop_details") or raw.get("stop_details"))


def _message(raw: Json) -> Message:
    raw_calls = objects(raw.get("tool_calls"))
    calls = tuple(map(_call, raw_calls))
    # It goes back as it came, but for what the same provider would refuse.
    native = {**raw, "role": "assistant", "content": raw.get("content") or (None if calls else "")}
    native.pop("tool_calls", None)
    if calls:
        native["tool_calls"] = [
            {name: value for name, value in given.items() if name not in ("index", "custom")} | call_form(call)
            for given, call in zip(raw_calls, calls, strict=True)
        ]
    content = raw.get("content") or raw.get("refusal")
    return Message("assistant", _text_of(content), tool_calls=calls, reasoning=_reasoning(raw), native={"chat": native})


def _text_of(content: object) -> str:
    if not isinstance(content, list):
        return clean(content)
    return "".join(clean(part.get("text")) for part in objects(content) if part.get("type") == "text")


def _reasoning(raw: Json) -> str:
    for name in ("reasoning", "reasoning_content"):
        if raw.get(name) and isinstance(raw[name], str):
            return clean(raw[name])
    details = [clean(each.get("text") or each.get("summary")) for each in objects(raw.get("reasoning_details"))]
    thoughts = [_text_of(part.get("thinking")) for part in objects(raw.get("content"))]
    return "\n".join(filter(None, details)) or "".join(thoughts)


def _function_of(call: Json) -> Json:
    return an_object(call.get("function") or call.get("custom"))


def _call(raw: Json) -> ToolCall:
    function = _function_of(raw)
    return ToolCall(
        clean(raw.get("id")) or new_call_id(), clean(function.get("name")), clean(function.get("arguments"))
    )


def _is_new(delta: Json, known: tuple[Json, list[str]]) -> bool:
    call, arguments = known
    if delta.get("id"):
        return bool(delta["id"] != call.get("id"))
    return ToolCall("", "", "".join(arguments)).parsed is not None


def _add_detail(details: list[Json], detail: Json) -> None:
    """Join the pieces in which OpenRouter streams a block of reasoning: its signature holds only for the whole."""
    last = details[-1] if details else {}
    text = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")))
    if text and all(detail.get(name) in (None, last.get(name)) for name in ("type", "index", "id")):
        whole = clean(last.get(text)) + clean(detail.get(text))
        last |= {name: value for name, value in detail.items() if value} | {text: whole}
    else:
        details.append(dict(detail))


def _assistant(message: Message) -> Json:
    calls = {"tool_calls": list(map(call_form, message.tool_calls))} if message.tool_calls else {}
    return {"role": "assistant", "content": message.text, **calls}


def call_form(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _picture(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}

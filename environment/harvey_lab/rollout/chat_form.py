"""An assistant message as someone else's loop hands it in: OpenAI's chat form, or a chat template's."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from harvey_lab.errors import InputError
from harvey_lab.models.messages import Message, ToolCall

Arguments = Mapping[str, Any] | str | None
"""A call's arguments: a dict, or the JSON text that the model sent."""


def tool_call(call_id: str, name: object, arguments: object) -> ToolCall:
    """From whatever the model gave as a name and as arguments."""
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=_plain)
    except (TypeError, ValueError, RecursionError):
        text = ""
    return ToolCall(call_id, name if isinstance(name, str) else "", text)


def read_reply(message: Mapping[str, Any] | BaseModel, turn: int) -> Message:
    """What is wrong inside a call is the model's doing, and is left for its result to say."""
    fields = as_dict(message, "message")
    if fields.get("role", "assistant") != "assistant" or not fields.keys() & {"role", "content", "tool_calls"}:
        raise InputError("A turn takes one assistant message in OpenAI's chat form, as in `choices[0].message`.")
    content, calls = fields.get("content") or "", fields.get("tool_calls") or ()
    if isinstance(content, list):
        parts = [as_dict(part, "message's content") for part in content]
        if any(part.get("type") == "tool_use" for part in parts):
            raise InputError("This message is in Anthropic's form. Give its calls as OpenAI's `tool_calls`.")
        content = "".join(part.get("text") or "" for part in parts)
    return Message(
        "assistant",
        text=str(content),
        reasoning=str(fields.get("reasoning_content") or fields.get("reasoning") or ""),
        tool_calls=tuple(_call(as_dict(call, "tool call"), f"call_{turn}_{n}") for n, call in enumerate(calls, 1)),
    )


def as_dict(value: object, what: str) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if not isinstance(value, Mapping):
        raise InputError(f"The {what} must be a dict or an SDK's object, not {type(value).__name__}.")
    return value


def _call(call: Mapping[str, Any], spare_id: str) -> ToolCall:
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    return tool_call(str(call.get("id") or spare_id), function.get("name"), function.get("arguments"))


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)

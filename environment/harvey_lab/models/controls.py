"""Builds controls: requests like a refused one, with harmless filler in place of what the model wrote and read."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from harvey_lab.models.messages import Json, Message, Request, ToolCall, encode

_SHORT = "This page has no content yet."
_PROSE, _PROSE_CHARS = "This page has no content yet. It is here only to take up room. ", 3.9
_FIGURES = "1,2,3,4,"
_TOKEN = re.compile(r"[A-Za-z]{1,7}|\S")
_BLANK_PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAEklEQVR42mP4DwUMo4xRBukMAOPT/hAC2mzjAAAAAElFTkSuQmCC"
)
_READABLE = {"content", "text", "thinking", "reasoning", "reasoning_content", "summary", "refusal"}
"""The fields of a reply, in any API, that hold the model's words."""


def rough_tokens(text: str) -> int:
    """Estimate tokens on the high side: one for each short word, digit, mark or character of another script."""
    return _TOKEN.subn("", text)[1]


def filler(text: str, *, full: bool) -> str:
    """Make a harmless line to stand for `text`, or with `full` as many bytes and about as many tokens as it has."""
    if not (full and text.strip()):
        return _SHORT if text.strip() else text
    size = len(encode(text)) - 2
    # Figures take a token for each character. Without them, a dense text could overflow where its filler fits.
    figures = max(0, int((rough_tokens(text) * _PROSE_CHARS - size) / (_PROSE_CHARS - 1)))
    return _repeated(_PROSE, size - figures) + _repeated(_FIGURES, figures)


def _repeated(unit: str, size: int) -> str:
    return (unit * (size // len(unit) + 1))[:size]


@dataclass(frozen=True)
class Controls:
    """The controls of one refused conversation."""

    request: Request
    assignment: str
    """Text in the user's message that the provider has already taken, and that therefore stays."""

    def matched(self, *, full: bool) -> Request:
        """Keep the roles, calls and sealed parts."""
        messages = [each if each in self._ours else self._message(each, full) for each in self.request.messages]
        return replace(self.request, messages=messages)

    def flat(self, *, full: bool) -> Request:
        """Keep only the opening and the size."""
        system = [each for each in self._ours if each.role == "system"]
        others = (each for each in self.request.messages if each not in self._ours)
        rest = "".join("".join((each.reasoning, *each.visible)) for each in others).replace(self.assignment, "", 1)
        parts = [self.assignment, filler(rest, full=full), *(each.text for each in self._ours[len(system) :])]
        return replace(self.request, messages=[*system, Message("user", "\n\n".join(filter(None, parts)))])

    @cached_property
    def _ours(self) -> list[Message]:
        """The system prompt, and what we ask after the opening, as for notes. The model did not choose them."""
        system, asked = ([each for each in self.request.messages if each.role == role] for role in ("system", "user"))
        return system + asked[1:]

    def _message(self, message: Message, full: bool) -> Message:
        kept = self.assignment if message.role == "user" and self.assignment in message.text else ""
        return Message(
            message.role,
            kept + filler(message.text.replace(kept, "", 1), full=full),
            images=(_BLANK_PICTURE,) * len(message.images),
            tool_calls=tuple(self._call(call, full) for call in message.tool_calls),
            answers=message.answers,
            native={api: self._native(form, full) for api, form in message.native.items()},
        )

    def _call(self, call: ToolCall, full: bool) -> ToolCall:
        """Make a call of the same shape, but well-formed, and with no name that the model made up."""
        tools = [tool["function"] for tool in self.request.tools] or [{"name": "bash"}]
        tool = next((each for each in tools if each["name"] == call.name), tools[0])
        schema, given = tool.get("parameters", {}), call.parsed
        if given is None or given.keys() - schema.get("properties", {}).keys():
            given = dict.fromkeys(schema.get("required", [])[:1] or ["text"], call.arguments)
        arguments = {
            name: value if isinstance(value, int | float | None) else filler(json.dumps(value), full=full)
            for name, value in given.items()
        }
        return ToolCall(call.id, tool["name"], json.dumps(arguments))

    def _native(self, value: Any, full: bool, field: str = "") -> Any:
        if isinstance(value, str):
            return filler(value, full=full) if field in _READABLE else value
        if isinstance(value, list):
            return [self._native(each, full, field) for each in value]
        if not isinstance(value, dict):
            return value
        form: Json = {name: self._native(each, full, name) for name, each in value.items()}
        if "name" in value and (given := next((name for name in ("arguments", "input") if name in value), None)):
            is_text = given == "arguments"
            call = self._call(ToolCall("", value["name"], value[given] if is_text else json.dumps(value[given])), full)
            form |= {"name": call.name, given: call.arguments if is_text else call.parsed}
        return form

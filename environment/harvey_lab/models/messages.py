"""A conversation and a reply, in no API's words."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

ApiName = Literal["chat", "responses", "anthropic"]
ApiChoice = Literal["auto", ApiName]
Finish = Literal["stop", "length", "context_full", "filtered", "malformed_call", "broke_off"]
CacheRequest = Literal["marker", "breakpoint", "key"]
"""How caching is asked for: Anthropic's `cache_control`, OpenAI's explicit breakpoint, or only OpenAI's routing key."""
Json = dict[str, Any]

PICTURE_TOKENS = 1_500
"""About what a picture takes of a model's window."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str

    @cached_property
    def parsed(self) -> Json | None:
        """None when the arguments are not a JSON object."""
        return json_object(self.arguments)


@dataclass(frozen=True, eq=False)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    images: tuple[str, ...] = ()
    """As `data:` URLs."""
    tool_calls: tuple[ToolCall, ...] = ()
    answers: ToolCall | None = None
    """The call of which this is the result."""
    reasoning: str = ""
    native: Mapping[ApiName, Any] = field(default_factory=dict)
    """A reply as its API gave it, sealed reasoning included. It goes back unchanged."""
    shared: int = 0
    """How many characters at the start of `text` other requests have too. The provider is asked to cache them."""
    moved: bool = False
    """Whether the messages before this reply have changed since it was made. Claude's sealed thinking is then void."""
    encoded: dict[object, bytes] = field(default_factory=dict, init=False, repr=False)
    """Its forms on the wire. A long history is sent on every turn, and encoded only once."""

    @cached_property
    def without_thinking(self) -> "Message":
        return Message(self.role, self.text, tool_calls=self.tool_calls)

    @property
    def may_be_cut_off(self) -> bool:
        """Whether its last call lacks whole arguments, as when the reply ran into a limit."""
        return bool(self.tool_calls) and not self.tool_calls[-1].parsed

    @cached_property
    def visible(self) -> Sequence[str]:
        """The text that every provider keeps in the prompt, which not all do with reasoning."""
        return [self.text, *(call.arguments for call in self.tool_calls)]

    @cached_property
    def chars(self) -> int:
        return len(self.reasoning) + sum(map(len, self.visible))

    @cached_property
    def fewest_tokens(self) -> int:
        """No tokenizer needs fewer than one for each word."""
        # With no reasoning parser, thinking comes in the text, and the chat template takes it out again.
        texts = (text.rpartition("</think>")[2] for text in self.visible)
        return sum(min(len(text.split()), len(text) // 5) for text in texts)


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[Json] = ()
    """In the form of Chat Completions."""
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Sampling and the like, under the names of Chat Completions or under the API's own."""
    optional: frozenset[str] = frozenset()
    """Those of `fields` that are ours and not the user's, and are left out if the provider refuses them."""
    cache_key: str = ""
    """The same for requests that share a prefix."""
    continues: bool = False
    """Whether the next request will start with all of this one, which is then worth caching whole."""
    may_stream: bool = True


@dataclass(frozen=True)
class Reply:
    message: Message
    finish: Finish = "stop"
    model: str = ""
    """The model that the reply named."""
    usage: Json | None = None
    """As the provider gave it."""
    stop_details: Json = field(default_factory=dict)
    """Why Claude refused: its `category` and `explanation`."""
    system_fingerprint: str = ""
    service_tier: str = ""

    def served_as(self, asked_for: str) -> str:
        """Name the model that answered. DeepSeek puts new weights behind old ids, so its fingerprint is added.

        Other providers' fingerprints change from one server to the next, and would make one model look like many.
        """
        is_deepseek = "/" not in asked_for and any(name.startswith("deepseek") for name in (asked_for, self.model))
        return f"{self.model} ({self.system_fingerprint})" if is_deepseek and self.system_fingerprint else self.model


_DECODER = json.JSONDecoder(strict=False)
"""Made once: `json.loads` with an option makes a new one for each event of a stream."""


def json_object(text: str | bytes) -> Json | None:
    try:
        value = _DECODER.decode(text) if isinstance(text, str) else json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def an_object(value: object) -> Json:
    """Give the object in a field that should be one, or else an empty one."""
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    """List the objects in a field that should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []

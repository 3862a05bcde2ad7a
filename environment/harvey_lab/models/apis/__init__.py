"""What each of the three APIs must do: write a request, and gather and read its reply. An instance serves one call."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from harvey_lab.models.failures import CallFailedError, failure_of
from harvey_lab.models.messages import ApiName, CacheRequest, Finish, Json, Message, Reply, Request, an_object, encode
from lab_rubric.text import clean


@dataclass(frozen=True)
class Style:
    cache: CacheRequest | None = None
    stream: bool = True
    pictures_in_results: bool = False
    """Whether a chat tool result may hold a picture. The training client's may; OpenAI's may not."""
    not_echoed: frozenset[str] = frozenset()
    """Fields of a chat reply that the provider sends and will not take back."""


class Api(ABC):
    name: ClassVar[ApiName]
    path: ClassVar[str]
    lacks: ClassVar[frozenset[str]] = frozenset()
    """Fields of Chat Completions for which it has no counterpart."""
    renames: ClassVar[Mapping[str, str]] = {}
    """Those for which it has one, with its dotted name."""

    def __init__(self, style: Style) -> None:
        self.style = style
        self.longest_thought = math.inf
        """Seconds for which a model that has begun its reply may think unseen."""
        self._form_key = f"{self.name} {style}"
        self.ended = False
        """Whether the stream has said that it is complete."""

    @abstractmethod
    def body(self, model: str, request: Request) -> bytes: ...

    @abstractmethod
    def feed(self, event: Json) -> bool:
        """Take one event of a stream. False if it only keeps the line alive."""

    @abstractmethod
    def streamed(self) -> Json:
        """Join the events so far into the body that would have come with no stream."""

    @abstractmethod
    def read(self, body: Json) -> Reply:
        """Read a whole body. Raises `CallFailedError` if it is no reply."""

    def unfinished(self) -> Reply | None:
        """Give what a stream that broke off is known to have used."""
        return _used(self.streamed())

    def own_fields(self, fields: Mapping[str, Any]) -> Json:
        own = {name: value for name, value in fields.items() if name not in self.renames}
        for name in self.renames.keys() & fields.keys():
            outer, _, inner = self.renames[name].partition(".")
            own[outer] = {**own.get(outer, {}), inner: fields[name]} if inner else own.get(outer, fields[name])
        return own

    def once(self, message: Message, form: Callable[[Message], Iterable[Json]]) -> bytes:
        """Encode a message's items, joined by commas, and keep them for later turns."""
        if (encoded := message.encoded.get(self._form_key)) is None:
            encoded = message.encoded[self._form_key] = b",".join(map(encode, form(message)))
        return encoded

    def text_parts(self, message: Message, kind: str) -> list[Json]:
        """Split where the shared text ends, with the mark that asks for a cache there."""
        mark = MARKS.get(self.style.cache or "")
        if not (mark and message.shared):
            return [{"type": kind, "text": message.text}]
        shared, rest = message.text[: message.shared], message.text[message.shared :]
        return [{"type": kind, "text": shared, **mark}, *[{"type": kind, "text": rest}] * bool(rest.strip())]

    def openai_cache_fields(self, request: Request) -> Json:
        fields: Json = {}
        if self.style.cache in ("key", "breakpoint") and request.cache_key:
            fields["prompt_cache_key"] = request.cache_key
        if self.style.cache == "breakpoint" and not request.continues:
            # Otherwise each question's own ending is written to the cache too, at a premium.
            fields["prompt_cache_options"] = {"mode": "explicit"}
        return fields


MARKS: dict[str, Json] = {
    "marker": {"cache_control": {"type": "ephemeral"}},
    "breakpoint": {"prompt_cache_breakpoint": {"mode": "explicit"}},
}


def reply_in(body: Json, message: Message, finish: Finish, stop_details: object = None) -> Reply:
    """Make a reply, with the facts that all three APIs put at the top of a body."""
    usage = an_object(body.get("usage"))
    return Reply(
        message,
        finish,
        clean(body.get("model")),
        usage or None,
        an_object(stop_details),
        clean(body.get("system_fingerprint")),
        clean(body.get("service_tier") or usage.get("service_tier")),
    )


def failure_in(body: Json, error: object) -> CallFailedError:
    """Sort an error that came under status 200, and keep the usage that came with it."""
    failure = failure_of(200, {"error": error, "error_type": body.get("error_type")})
    failure.reply = _used(body)
    return failure


def _used(body: Json) -> Reply | None:
    return reply_in(body, Message("assistant"), "broke_off") if body.get("usage") else None


def with_list(head: Json, name: str, items: Iterable[bytes]) -> bytes:
    """Encode `head`, with one more field whose items are encoded already."""
    return b"".join([encode(head)[:-1], b',"%s":[' % name.encode(), b",".join(filter(None, items)), b"]}"])


def new_call_id() -> str:
    """Make an id for a call that came with none. Mistral takes only nine letters and digits."""
    return uuid.uuid4().hex[:9]

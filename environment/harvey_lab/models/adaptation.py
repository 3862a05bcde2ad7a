"""Suits a request to its endpoint, and learns from that endpoint's refusals what it takes."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harvey_lab.models.apis import Api, Style
from harvey_lab.models.apis.anthropic import AnthropicMessages
from harvey_lab.models.apis.chat import ChatCompletions
from harvey_lab.models.apis.responses import Responses
from harvey_lab.models.endpoints import at_openai, cache_request, is_openai_reasoner, usual_api
from harvey_lab.models.failures import AccountError, CallFailedError, RejectionError
from harvey_lab.models.messages import ApiChoice, ApiName, Json, Message, Request, encode, objects

log = logging.getLogger(__name__)

APIS: dict[ApiName, type[Api]] = {"chat": ChatCompletions, "responses": Responses, "anthropic": AnthropicMessages}
REPLY_LIMITS = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
"""The two names that Chat Completions has for the limit on a reply, each mapped to the other."""

_USE_RESPONSES = re.compile(r"v1/responses|responses (api|endpoint)|function tools with reasoning_effort", re.I)
_WRONG_NAME = re.compile(r"unsupported|not supported|unknown|unrecogni[sz]ed|not permitted|not allowed|instead", re.I)
_ODD_CONTENT = re.compile(r"content|string|additional propert|extra (input|field)", re.I)
_ALWAYS_ECHOED = {"role", "content", "tool_calls"}
_MOVED_THINKING = "thinking in kept turns"
_DISPENSABLE = {
    "cache": r"cache_control|prompt_cache_(key|options|breakpoint)",
    _MOVED_THINKING: r"signature\W+in\W+thinking",
    "stream_options": r"stream_options",
    "include": r"'include'|encrypted.content is not",
    "stream": r"\bstream(ing)?\b",
}
"""What a request can do without, and the words in which a provider refuses it."""
_SEAL = re.compile(rb'(?:signature|encrypted_content|redacted_thinking|reasoning\.encrypted)"')
_DUMMY_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini takes this in place of a call's own signature."""
_TOO_MANY = re.compile(r"many|much|most|number|count|more than|max|limit|exceed|up to", re.I)
_PICTURE_LEFT_OUT = "[The picture is no longer shown, since the provider takes only so many. Read it again to see it.]"


def reply_limit(fields: Mapping[str, Any]) -> int:
    """Find the most tokens that a request lets its reply have, or 0 if it does not say."""
    limits = (fields.get(name) for name in (*REPLY_LIMITS, "max_output_tokens"))
    return next((limit for limit in limits if isinstance(limit, int)), 0)


@dataclass(frozen=True)
class Plan:
    """A request as it is to be sent."""

    api: ApiName
    style: Style
    request: Request


class Adapter:
    """What the process knows of one model at one endpoint."""

    def __init__(self, model: str, base_url: str, api: ApiChoice, role: str) -> None:
        self._model, self._base_url, self._choice = model, base_url, api
        self._name = f"The {role} {model}"
        self._api: ApiName | None = None
        self._limit_name: str | None = None
        self._dropped: set[str] = set()
        self._not_echoed: frozenset[str] = frozenset()
        self._answered: set[bool] = set()
        """Holds True once a request with tools has been answered, and False once one without has."""

    def api(self, request: Request) -> ApiName:
        if self._choice != "auto":
            return self._choice
        usual = usual_api(self._model, self._base_url)
        typed = request.fields.keys() - request.optional
        return self._api or ("chat" if typed & APIS[usual].lacks else usual)

    def plan(self, request: Request, style: Style | None = None) -> Plan:
        api = self.api(request)
        style = style or self._style(api, request)
        sent = replace(request, fields=self._fields(api, request, style))
        if _MOVED_THINKING in self._dropped:
            sent = replace(sent, messages=[each.without_thinking if each.moved else each for each in sent.messages])
        return Plan(api, style, sent)

    def _style(self, api: ApiName, request: Request) -> Style:
        repeats = request.continues or any(message.shared for message in request.messages)
        cache = cache_request(self._model, self._base_url, api) if repeats and "cache" not in self._dropped else None
        return Style(cache, request.may_stream and "stream" not in self._dropped, not_echoed=self._not_echoed)

    def _fields(self, api: ApiName, request: Request, style: Style) -> Json:
        ours: Json = {}
        if api == "chat" and style.stream:
            ours["stream_options"] = {"include_usage": True}
        elif api == "responses":
            ours["include"] = ["reasoning.encrypted_content"]
        unwanted = (self._dropped | APIS[api].lacks) & (request.optional | ours.keys())
        fields = {name: value for name, value in {**ours, **request.fields}.items() if name not in unwanted}
        if api == "chat" and (given := [name for name in REPLY_LIMITS if name in fields]):
            refuses_old = at_openai(self._base_url) and is_openai_reasoner(self._model)
            name = self._limit_name or ("max_completion_tokens" if refuses_old else given[0])
            fields = {key: value for key, value in fields.items() if key not in given} | {name: fields[given[0]]}
        return fields

    def answered(self, request: Request) -> None:
        self._answered.add(bool(request.tools))

    def learn(self, failure: CallFailedError, plan: Plan) -> None:
        """Make a change that cannot move a score, so that even an echo of the model's words may be believed."""
        said, request = str(failure), plan.request
        if plan.api == "chat" and bool(request.tools) not in self._answered and _USE_RESPONSES.search(said):
            if self._choice != "auto":
                raise AccountError(said, failure.status, "api")
            self._move_to("responses", said)
            return
        was_sent = {
            "cache": bool(plan.style.cache),
            _MOVED_THINKING: any(message.moved for message in request.messages),
            "stream": plan.style.stream and not self._answered,
        }
        for name, words in _DISPENSABLE.items():
            if was_sent.get(name, name in request.fields) and re.search(words, said, re.IGNORECASE):
                self._drop(name, said)
                return
        echoed = {name for message in request.messages for name in message.native.get("chat", ())}
        for name in echoed - _ALWAYS_ECHOED:
            if _WRONG_NAME.search(said) and re.search(rf"[.'\"`]{re.escape(name)}\b", said):
                self._not_echoed |= {name}
                self._drop(f"messages[].{name}", said)

    def learn_from_harmless(self, rejection: RejectionError, request: Request) -> None:
        """Make a change that could move a score. Another request's refusal may echo words that the model chose."""
        if rejection.account not in (None, "access") or rejection.is_in_reply:
            return
        said, plan = str(rejection), self.plan(request)
        renames, sent = APIS[plan.api].renames, plan.request.fields.keys()
        for ours in sorted(request.optional & sent - REPLY_LIMITS.keys()):
            if re.search(rf"\b({ours}|{renames.get(ours, ours)})\b", said, re.IGNORECASE):
                self._drop(ours, said)
                return
        limit = next((name for name in REPLY_LIMITS if name in sent and name in said), None)
        if plan.api == "chat" and limit and _WRONG_NAME.search(said) and not self._limit_name:
            log.warning("%s rejects `%s`, so it is renamed (%s)", self._name, limit, said)
            self._limit_name = REPLY_LIMITS[limit]
        elif self._answered or rejection.account:
            return
        elif plan.api != "chat":
            # A command that works on Chat Completions may hold a field that the API of our choosing refuses.
            typed = request.fields.keys() - request.optional - {"temperature", "top_p", *REPLY_LIMITS}
            if any(renames.get(name, name).rpartition(".")[2] in said for name in typed):
                self._move_to("chat", said)
        elif plan.style.cache and _ODD_CONTENT.search(said):
            self._drop("cache", said)

    def _move_to(self, api: ApiName, said: str) -> None:
        """Change the API, but only once, so that two APIs that name each other end in an error."""
        if self._choice == "auto" and not self._api:
            log.warning("%s is tried on the %s API (%s)", self._name, api, said)
            self._api = api

    def _drop(self, name: str, said: str) -> None:
        if name not in self._dropped:
            log.warning("%s rejects `%s`, so it is no longer sent (%s)", self._name, name, said)
        self._dropped.add(name)


class Omissions:
    """What one conversation goes without, once its provider has refused its sealed reasoning or its many pictures."""

    def __init__(self) -> None:
        self._sent_as: dict[Message, Message] = {}

    def apply(self, request: Request) -> Request:
        if not self._sent_as:
            return request
        return replace(request, messages=[self._sent_as.get(each, each) for each in request.messages])

    def learn(self, rejection: RejectionError, messages: Sequence[Message]) -> None:
        sent = {each: self._sent_as.get(each, each) for each in messages}
        if rejection.ours == "seal":
            self._sent_as |= {each: _unsealed(each) for each in messages if is_sealed(each) and sent[each] is each}
        elif rejection.ours == "pictures" and _TOO_MANY.search(str(rejection)):
            # The older half, so that the provider's cache is not broken again on the next turn.
            shown = [each for each in messages if sent[each].images]
            for each in shown[: len(shown) // 2]:
                self._sent_as[each] = replace(each, text=f"{each.text}\n{_PICTURE_LEFT_OUT}", images=())


def is_sealed(message: Message) -> bool:
    """Say whether a reply holds reasoning that only its provider can read or vouch for."""
    return bool(_SEAL.search(encode(message.native)))


def _unsealed(message: Message) -> Message:
    if not (chat := message.native.get("chat")):
        return message.without_thinking
    kept = {
        name: value for name, value in chat.items() if name != "content" and not _SEAL.search(encode({name: value}))
    }
    if calls := objects(chat.get("tool_calls")):
        kept["tool_calls"] = [
            {name: call[name] for name in ("id", "type", "function")}
            | ({"extra_content": _DUMMY_SIGNATURE} if "extra_content" in call else {})
            for call in calls
        ]
    return replace(message, native={"chat": kept | {"content": message.text or None}})

"""Retries a failed call, and decides by evidence whose fault a lasting refusal is. Every model and judge asks here.

A rollout that could make a provider refuse it would otherwise drop out of the average, and one that met a provider's
fault would be scored for it. So a refusal counts only if it repeats while the provider answers controls: the same
request with filler for the model's words, short and at full size. docs/reference/failures.md gives the outcomes.
"""

import json
import random
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from harvey_lab.models.adaptation import is_sealed, reply_limit
from harvey_lab.models.failures import AccountError, CallFailedError, Cause, OutageError, RejectionError
from harvey_lab.models.messages import PICTURE_TOKENS, Json, Message, Reply, Request, ToolCall, encode
from lab_rubric.errors import LabError

if TYPE_CHECKING:
    from tenacity import RetryCallState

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


T = TypeVar("T")
Sleep = Callable[[float], Awaitable[None]]

_ROUNDS = 3
"""Times that a refusal must repeat before it counts against a model."""
_NEAR_THE_WINDOW = 0.75
_CHECKING = "This call only checks the connection."
_NOT_THE_MODELS = {
    "seal": "The provider refuses its own sealed reasoning, as behind a gateway that spreads calls over regions",
    "pictures": "The provider refuses our pictures. If the model takes no images, turn `vision` off",
    "prompt": "The provider refuses the way that our prompt asks",
}


class BlamedError(LabError):
    """The provider refuses what the request holds."""

    def __init__(self, rejection: RejectionError, cause: Cause | None = None) -> None:
        super().__init__(str(rejection))
        self.rejection = rejection
        self.cause = cause or rejection.cause


class SizeError(LabError):
    """The provider refuses any request of this size."""

    def __init__(self, rejection: RejectionError) -> None:
        super().__init__(str(rejection))
        self.rejection = rejection


class FirewallError(CallFailedError):
    """Something between us and the provider blocks what the request holds."""


async def retried(
    call: Callable[[], Awaitable[T]],
    *,
    waits: Sequence[float],
    sleep: Sleep,
    again: Callable[[CallFailedError], bool] = lambda failure: isinstance(failure, OutageError),
) -> T:
    """Call, and while `again` allows, call once more after each of `waits`, or `Retry-After` if that is longer."""
    try:  # Nearly every call succeeds, and setting tenacity up costs a tenth of a turn's CPU.
        return await call()
    except CallFailedError as failure:
        first = [failure]

    import tenacity

    def wait(state: "RetryCallState") -> float:
        failure = state.outcome and state.outcome.exception()
        usual = waits[state.attempt_number - 1] if state.attempt_number <= len(waits) else 0
        return max(usual * random.uniform(1, 1.25), failure.retry_after if isinstance(failure, CallFailedError) else 0)

    async def attempt() -> T:
        if first:
            raise first.pop()
        return await call()

    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, CallFailedError) and again(error)),
        stop=tenacity.stop_after_attempt(len(waits) + 1),
        wait=wait,
        sleep=sleep,
        reraise=True,
    )(attempt)


async def settle(
    rejection: RejectionError,
    *,
    request: Callable[[], Awaitable[T]],
    control: Callable[[], Awaitable[object]],
    full_control: Callable[[], Awaitable[object]] | None = None,
    adapt: Callable[[RejectionError], bool],
    waits: Sequence[float],
    sleep: Sleep,
) -> T:
    """Get the answer to a request that has just been refused, or else say whose fault that is.

    The short control and the request take turns, once for each of `waits`, so that a fault that comes and goes proves
    nothing. The last round has the full-size control too. `adapt` is shown each refusal of the short one, and says
    whether it has changed the requests to suit the provider.

    Raises `BlamedError` for the words, `SizeError` for the size, and `CallFailedError` for anyone else's fault.
    """
    answered = refused = 0
    at_full_size = None
    while answered < len(waits) and not (rejection.is_final and rejection.ours):
        if (failure := await _refusal_of(control)) is None:
            wait, answered = waits[answered], answered + 1
            if full_control and (answered == len(waits) or rejection.is_final):
                at_full_size = await _refusal_of(full_control)
            if rejection.is_final:
                break
        elif adapt(failure):
            wait, answered = 0.0, 0
        elif failure.account:
            raise AccountError(str(failure), failure.status, failure.account) from None
        elif refused == len(waits) or rejection.is_final:
            raise _not_the_models(rejection, "A short and harmless request of the same form is refused too")
        else:
            wait, answered, refused = waits[refused], 0, refused + 1
        await sleep(wait)
        try:
            return await request()
        except RejectionError as again:
            rejection = again
    raise _finding(rejection, at_full_size)


async def _refusal_of(control: Callable[[], Awaitable[object]]) -> RejectionError | None:
    try:
        await control()
    except RejectionError as rejection:
        return rejection
    return None


def _finding(rejection: RejectionError, at_full_size: RejectionError | None) -> LabError:
    if rejection.ours:
        return _not_the_models(rejection)
    if at_full_size and rejection.cause in ("context_length", "refused"):
        return SizeError(rejection)
    if at_full_size and at_full_size.is_like(rejection):
        return _not_the_models(rejection, "Harmless text of the same size is refused too")
    if rejection.is_from_proxy:
        why = "A firewall or proxy blocks this text. Have it let these requests through"
        return FirewallError(str(_not_the_models(rejection, why)), rejection.status)
    return BlamedError(rejection)


def _not_the_models(rejection: RejectionError, why: str = "") -> CallFailedError:
    why = _NOT_THE_MODELS[rejection.ours] if rejection.ours else why
    return CallFailedError(f"{str(rejection).rstrip('.')}. {why}.", rejection.status)


@dataclass(frozen=True)
class ModelBlame:
    """Applies the rule to a model's own conversation, in which to outgrow the window is the model's fault too."""

    send: Callable[[Request], Awaitable[Reply]]
    send_control: Callable[[Request], Awaitable[Reply]]
    """Both retry outages, and charge what they cost. Only `send` is recorded as a turn."""
    adapt: Callable[[RejectionError, Request], bool]
    window: Callable[[], Awaitable[int | None]]
    waits: Sequence[float]
    sleep: Sleep

    async def settle(self, rejection: RejectionError, request: Request, assignment: str = "") -> Reply:
        """Get the reply to a request that has just been refused. `assignment` is its text that has been taken before.

        Raises `BlamedError` with the stop reason, or `CallFailedError` for anyone else's fault.
        """
        waits = self.waits[:_ROUNDS] or [0.0]
        if rejection.is_overflow and rejection.status != 500:
            await self.sleep(waits[0])
            try:
                return await self.send(request)
            except RejectionError as again:
                if (rejection := again).is_overflow:
                    raise BlamedError(again) from None
        has_history = any(message.role == "assistant" for message in request.messages)
        controls = Controls(request, assignment or _CHECKING)
        # A reply that was stopped shows that the history was taken, and a control's own reply might be stopped too.
        is_flat, is_seal_broken = rejection.is_in_reply or not has_history, False

        async def control(*, full: bool) -> Reply:
            nonlocal is_flat, is_seal_broken
            try:
                return await self.send_control(controls.flat(full=full) if is_flat else controls.matched(full=full))
            except RejectionError as failure:
                if full or is_flat or failure.is_like(rejection) or not any(map(is_sealed, request.messages)):
                    raise
            # Filler voids a seal that covers the conversation, so a refusal in other words says nothing of this one.
            is_flat = is_seal_broken = True
            return await control(full=False)

        try:
            return await settle(
                rejection,
                request=lambda: self.send(request),
                control=lambda: control(full=False),
                full_control=None if rejection.cause == "malformed_tool_call" else lambda: control(full=True),
                adapt=lambda failure: self.adapt(failure, request),
                waits=waits,
                sleep=self.sleep,
            )
        except SizeError as error:
            raise await self._for_size(error.rejection, request) from None
        except BlamedError as error:
            rejection = error.rejection
        cause = _cause(rejection, request)
        if cause == "context_length" and rejection.is_other_limit:  # Filler has none of the bulk of a picture.
            raise await self._for_size(rejection, request)
        if cause in ("context_length", "refused") and is_seal_broken:
            raise _not_the_models(rejection, "No control of the same form could be sent, so the cause is unknown")
        raise BlamedError(rejection, cause)

    async def _for_size(self, rejection: RejectionError, request: Request) -> LabError:
        if rejection.is_other_limit or rejection.is_from_proxy or rejection.account:
            why = "That limit on size is not the model's window. Raise it at the proxy, the server or the account"
            return _not_the_models(rejection, why)
        window, tokens = await self.window(), _most_tokens(request)
        if window and tokens < _NEAR_THE_WINDOW * window and not rejection.is_overflow:
            why = (
                f"Requests of about {tokens:,} tokens are refused, though the model's window is {window:,}. Raise the "
                "limit at the proxy, the server or the account, or give the true window as `context_window`"
            )
            return _not_the_models(rejection, why)
        return BlamedError(rejection, "context_length")


def _most_tokens(request: Request) -> int:
    texts = (text for message in request.messages for text in (message.reasoning, *message.visible))
    sealed = sum(len(encode(message.native)) for message in request.messages if is_sealed(message))
    pictures = PICTURE_TOKENS * sum(len(message.images) for message in request.messages)
    return sum(map(rough_tokens, texts)) + sealed // 4 + pictures + reply_limit(request.fields)


def _cause(rejection: RejectionError, request: Request) -> Cause:
    """Name the stop reason. Some providers refuse a history that holds the model's own bad call, and do not say so."""
    if rejection.cause == "content_filter" or rejection.is_overflow:
        return rejection.cause
    last = next((message for message in reversed(request.messages) if message.role == "assistant"), None)
    names = {tool["function"]["name"] for tool in request.tools}
    is_bad = any(call.parsed is None or call.name not in names for call in (last.tool_calls if last else ()))
    return "malformed_tool_call" if is_bad else rejection.cause

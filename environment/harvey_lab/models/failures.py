"""The kinds of failed call, and how a provider's status and words are sorted into them.

Words only ever excuse a request or name a stop reason. Whether the request is to blame is decided in `blame`.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.models.messages import Json, Reply, json_object
from lab_rubric.errors import LabError
from lab_rubric.text import clean

LONGEST_WAIT = 600.0

Cause = Literal["context_length", "content_filter", "malformed_tool_call", "refused"]
AccountFault = Literal["key", "credit", "model", "access", "api"]


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_THROTTLE = _words(
    r"throttl|rate.?limit|per.(min|second|hour|day)|\b[TR]P[MD]\b|too many (concurrent )?requests|overloaded"
    r"|in.flight|at capacity|resource.exhausted|please wait|try again (later|in)|temporarily|context size has been exc"
)
_ACCOUNT: dict[AccountFault, re.Pattern[str]] = {
    "credit": _words(
        r"insufficient.(quota|funds|balance|credit)|(credit|account) balance|can only afford|arrear|billing.hard.limit"
        r"|out of credit|no credit|spend(ing)?.limit|API usage limit|payment required|top.up|recharge"
    ),
    "key": _words(
        r"(invalid|incorrect|expired|missing|wrong|no).{0,12}(api.?key|token provided)|unauthori[sz]ed|unauthenticated"
        r"|api.?key.{0,24}(not valid|invalid|expired|revoked)|authentication.(error|fail)"
    ),
    "model": _words(
        r"supported API model names|(unknown|invalid|unsupported|no such|not a valid).model(?!.(output|response))"
        r"|model.{0,120}(not.found|not.exist|decommissioned|retired)"
    ),
}
_CONTEXT = _words(
    r"context[ _-]?(length|window|size|limit)|(prompt|input) (is )?too long|max(imum)?_model_len|reduce the length"
    r"|max(imum)?.(prompt|allowed|input|model|sequence)?.?(length|number of tokens)|token limit|too many tokens"
    r"|max_tokens must be at least 1|range of input length|no user query found"
)
_SIZE = _words(r"too (long|large|big)|exceed|token|length")
_BAD_CALL = _words(r"tool_use_failed|failed_generation|malformed.function|pars(e|ing) (the )?tool.?call")
_FILTER = _words(r"content.?(filter|polic|management|exists risk)|invalid_prompt|moderation|flagged|safety|guardrail")
_QUOTATION = re.compile(r"""(failed_generation|flagged_input|last read:|raw=|['"]input['"]:).*""", re.DOTALL)
"""Where an error starts to quote the model or the request, in which "per day" is no rate limit."""
_RELAYED = re.compile(r"upstream (\d{3}): (.*)", re.DOTALL)
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class CallFailedError(LabError):
    """A call that gave no usable reply."""

    def __init__(
        self, reason: str, status: int | None = None, retry_after: float = 0.0, *, reply: Reply | None = None
    ) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after
        self.reply = reply
        """What did arrive, which may have been paid for."""


class OutageError(CallFailedError):
    """The service failed or is busy, whatever it was asked. The same request may yet succeed."""

    account: AccountFault | None = None
    """What it says is wrong with the account. Believe it only if it lasts."""


class RejectionError(CallFailedError):
    """The service would not take this request, or would not finish its reply."""

    cause: Cause = "refused"
    """The stop reason, should the request prove to be at fault."""
    is_overflow = False
    """Whether it says outright that the context is full."""
    account: AccountFault | None = None
    """What it says is wrong with the account. It may be echoing the request, so believe it only of a harmless one."""


class AccountError(CallFailedError):
    """The service will take no request with this key and model."""

    def __init__(self, reason: str, status: int | None, fault: AccountFault) -> None:
        super().__init__(reason, status)
        self.fault = fault


class TruncationError(CallFailedError):
    """The server answered, but had silently left out part of the request."""


def failure_of(status: int, body: Json | str, retry_after: float = 0.0) -> CallFailedError:
    """`body` is an error response. Under status 200, the error's own code stands for the status."""
    error = _error_in(body)
    said, whole = clean(error.get("message") or error.get("detail") or body), _QUOTATION.sub(r"\1", clean(body))
    if relayed := _RELAYED.match(said):  # By Verifiers' interception server.
        return failure_of(int(relayed[1]), relayed[2], retry_after)
    if status < 400:
        status = _status_in(error)
    said = " ".join(said.split())[:600]
    reason = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    account = next((fault for fault, words in _ACCOUNT.items() if words.search(whole)), None)
    if _THROTTLE.search(whole) and status not in (401, 404) and not (status == 429 and account == "credit"):
        return OutageError(reason, status, retry_after)
    if by_status := _fault_of(status, account):
        return AccountError(reason, status, by_status)
    if status in (408, 409, 425, 429, 499) or (status >= 500 and not _may_be_a_refusal(status, whole, account)):
        outage = OutageError(reason, status, retry_after)
        outage.account = account
        return outage
    rejection = RejectionError(reason, status)
    rejection.is_overflow = bool(_CONTEXT.search(whole))
    rejection.cause = _cause(status, whole)
    rejection.account = account or ("access" if status == 403 else None)
    return rejection


def check_finished(reply: Reply) -> None:
    """Raise for a reply that came under status 200 and is none."""
    message, usage = reply.message, reply.usage or {}
    counts = [usage[name] for name in ("completion_tokens", "output_tokens") if name in usage]
    if reply.finish in ("filtered", "malformed_call"):
        filtered = reply.finish == "filtered"
        reason = "the provider's filter stopped the reply" if filtered else "the model's tool call could not be parsed"
        rejection = RejectionError(reason, 200, reply=reply)
        rejection.cause = "content_filter" if filtered else "malformed_tool_call"
        raise rejection
    if reply.finish == "broke_off":
        raise OutageError("the provider broke off its reply", 502, reply=reply)
    if reply.finish == "stop" and counts == [0] and not (message.chars or message.tool_calls):
        raise OutageError("the reply was empty, and no token was generated", 502, reply=reply)


def retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("retry-after", "0")
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        except (TypeError, ValueError):
            return 0.0
    return min(seconds, LONGEST_WAIT) if seconds > 0 else 0.0


def _error_in(body: Json | str) -> Json:
    if isinstance(body, str):
        body = json_object(body.strip().removeprefix("[").removesuffix("]")) or {}  # Gemini's is a list of one.
    error = body.get("error") or body
    return error if isinstance(error, dict) else {"message": error}


def _status_in(error: Json) -> int:
    for name in (clean(error.get(field)) for field in ("code", "status", "type")):
        if name in _STATUS_OF_TYPE or re.fullmatch(r"[45]\d\d", name):
            return _STATUS_OF_TYPE.get(name) or int(name)
    return 500


def _fault_of(status: int, said: AccountFault | None) -> AccountFault | None:
    faults: dict[int, AccountFault] = {401: "key", 402: "credit", 404: "model"}
    if status in faults:
        return said or faults[status]
    return "credit" if status == 429 and said == "credit" else None


def _may_be_a_refusal(status: int, whole: str, account: AccountFault | None) -> bool:
    """llama.cpp and Ollama answer an overflow or a bad call with 500, and proxies pass on a bad key so."""
    return status == 500 and bool(account or _CONTEXT.search(whole) or _BAD_CALL.search(whole))


def _cause(status: int, whole: str) -> Cause:
    if _BAD_CALL.search(whole):
        return "malformed_tool_call"
    if _FILTER.search(whole) and not _CONTEXT.search(whole):
        return "content_filter"
    return "context_length" if status == 413 or _CONTEXT.search(whole) or _SIZE.search(whole) else "refused"


def remedy(refusal: AccountError, model: str, base_url: str, key_var: str, flag: str = "--") -> str:
    """What the user can do. `flag` starts the names of the caller's flags: `--`, or `--judge-`."""
    if refusal.fault in ("key", "access") and key_var in ("", NO_KEY):
        return f"No key was sent. Check the key, and name the variable that holds it with {flag}key-var."
    renamed = f" DeepSeek now calls this model deepseek-flash: try {flag}model deepseek-flash."
    team = " For a team's balance, set PRIME_TEAM_ID."
    return {
        "key": f"Check the key in {key_var}.",
        "access": f"Check that the key in {key_var} may use this model.",
        "credit": f"Add credit to the account of {base_url if key_var in ('', NO_KEY) else key_var}."
        + team * key_var.startswith("PRIME"),
        "model": f"Check the model's id and the address {base_url}." + renamed * (model == "deepseek-v4-flash"),
        "api": f"Use {flag}api responses.",
    }[refusal.fault]

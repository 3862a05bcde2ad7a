"""Sorts a provider's status and words into kinds of failed call, and finds a tool call that a server left as text.

An error's wording only ever clears a request, or names its stop reason. `blame` decides that a request is at fault.
"""

import json
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.messages import Json, Reply, an_object, json_object
from lab_rubric.errors import LabError
from lab_rubric.text import clean

LONGEST_WAIT = 600.0

Cause = Literal["context_length", "content_filter", "malformed_tool_call", "refused"]
AccountFault = Literal["key", "credit", "model", "access", "api"]
OurPart = Literal["seal", "pictures", "prompt"]


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_THROTTLE = _words(
    r"throttl|rate.?limit|per.(min|second|hour|day)|\b[TR]P[MD]\b|too many (concurrent )?requests|overloaded"
    r"|in.flight|at capacity|resource.exhausted|please wait|try again (later|in)|temporarily|context size has been exc"
)
_ACCOUNT: dict[AccountFault, re.Pattern[str]] = {
    "credit": _words(
        r"insufficient.(quota|funds|balance|credit)|(credit|account) balance|can only afford|arrear|billing.hard.limit"
        r"|out of credit|no credit|spend(ing)?.(limit|cap)|API usage limit|payment required|top.up|recharge"
        r"|credits?.{0,12}(depleted|exhausted)"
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
_OTHER_LIMIT = _words(
    r"quota|credit|balance|billing|budget|funds|spend|\b(plan|tier|subscription|upgrade|trial|daily|monthly)\b"
    r"|allowance|(your|this) (account|organi[sz]ation|workspace|team|(api.)?key)|token_limit_exceeded|string_too_long"
    r"|payload|entity too large|body.{0,24}(size|large|big|long|limit|exceed)|bytes|\d ?[KM]i?B\b|max.?body"
    r"|(gateway|proxy).{0,24}(limit|size|max)|(limit|size|max).{0,40}(gateway|proxy)|out of memory|\bOOM\b|CUDA"
)
"""A limit on size that is the account's, a proxy's or the hardware's, and not the model's window."""
_FIREWALL_BY_NAME = _words(r"firewall|\bWAF\b|mod_?security|cloudflare|cloudfront|akamai|imperva|incapsula|zscaler")
_FIREWALL = _words(
    rf"{_FIREWALL_BY_NAME.pattern}|nginx|envoy|ray id|security (rule|service|polic)|\bDLP\b"
    r"|have been blocked|^\W*(403\W*)?(forbidden|access denied|request blocked)\W*$"
)
_HTML = _words(r"<(!doctype|html|head|body|title|h1|\?xml)\b")
_BAD_CALL = _words(r"tool_use_failed|failed_generation|malformed.function|pars(e|ing) (the )?tool.?call")
_FILTER = _words(
    r"content.?(filter|polic|management|exists risk)|usage polic|moderation|flagged|safety|guardrail"
    r"|(prohibited|inappropriate|sensitive).content"
)
_POLICY_CODE = _words(r"\w+_policy|\w*policy_violation|invalid_prompt|refusal")
_OURS: dict[OurPart, re.Pattern[str]] = {
    "seal": _words(
        r"thought.?signature|signature.{0,40}(thinking|reasoning|thought)|(thinking|reasoning).{0,40}signature"
        r"|(invalid|corrupt\w*) signature|encrypted.(content|reasoning)|redacted_thinking"
    ),
    "pictures": _words(r"(\b|_)images?(\b|_)|too much media|\bvision\b|multi.?modal"),
}
_QUOTATION = re.compile(r"""(failed_generation|flagged_input|last read:|raw=|['"]input['"]:).*""", re.DOTALL)
"""Where an error starts to quote the model or the request, in which "per day" is no rate limit."""
_RELAYED = re.compile(r"upstream (\d{3}): (.*)", re.DOTALL)
_RELAYED_RESPONSE = re.compile(r"upstream Responses request did not complete: failed: (\w+): (.*)", re.DOTALL)
_STATUS_OF_CODE = {
    r"authentication(_error)?": 401,
    r"billing_error|payment_required": 402,
    r"permission_(error|denied)": 403,
    r"not_found(_error)?": 404,
    r"(request|payload)_too_large": 413,
    r"insufficient_quota|rate_limit_(error|exceeded)": 429,
    r"provider_(overloaded|unavailable)|server|timeout": 503,
    rf"invalid_\w+|\w*image\w*|context_length_exceeded|content_filter|data_residency_\w+|{_POLICY_CODE.pattern}": 400,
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
    account: AccountFault | None = None
    """What it says is wrong with the account. It may be echoing the request, so believe it only of a harmless one."""
    ours: OurPart | None = None
    """The part that it faults, if the model cannot have written that part."""
    is_overflow = False
    """Whether it says outright that the context is full."""
    is_other_limit = False
    """Whether it points to a limit of the account, a proxy or the hardware."""
    is_from_proxy = False
    """Whether a firewall or proxy answered in the provider's place."""
    is_final = False
    """Whether the provider says that the same request would only be refused again."""
    is_in_reply = False
    """Whether the request was taken, and it is the reply that was stopped."""

    def is_like(self, other: "RejectionError") -> bool:
        """Compare two refusals, apart from their counts and ids."""
        return re.sub(r"\w*\d\w*", "", str(self)) == re.sub(r"\w*\d\w*", "", str(other))


class AccountError(CallFailedError):
    """The service will take no request with this key and model."""

    def __init__(self, reason: str, status: int | None, fault: AccountFault) -> None:
        super().__init__(reason, status)
        self.fault = fault


class TruncationError(CallFailedError):
    """The server answered, but had silently left out part of the request."""


def failure_of(status: int, body: Json | str, retry_after: float = 0.0) -> CallFailedError:
    """Sort an error response. Under status 200, the error's own code stands for the status."""
    error = _error_in(body)
    said, whole = clean(error.get("message") or error.get("detail") or body), _QUOTATION.sub(r"\1", clean(body))
    if relayed := _RELAYED.match(said):  # By Verifiers' interception server.
        return failure_of(int(relayed[1]), relayed[2], retry_after)
    if relayed := _RELAYED_RESPONSE.match(said):
        return failure_of(200, {"code": relayed[1], "message": relayed[2]})

    # OpenRouter says "Provider returned error", and gives the kind and the provider's own words under `metadata`.
    metadata = an_object(error.get("metadata"))
    kind = clean(metadata.get("error_type") or error.get("error_type"))
    inner = _error_in(raw) if isinstance(raw := metadata.get("raw"), str | dict) else {}
    said = " ".join(filter(None, [said, clean(inner.get("message") or raw), kind and f"({kind})"]))
    if kind == "invalid_prompt":  # There it means a message of the wrong form.
        kind = "invalid_request"
    codes = [kind, *(clean(each.get(name)) for each in (error, inner) for name in ("code", "status", "type"))]
    stated = 402 if kind == "token_limit_exceeded" else _status_of([kind])
    status = stated or (status if status >= 400 else _status_of(codes) or 500)

    said = " ".join(said.split())
    reason = f"HTTP {status}: {said[:600]}" if said else f"HTTP {status}"
    account = next((fault for fault, words in _ACCOUNT.items() if words.search(whole)), None)
    is_policy = any(map(_POLICY_CODE.fullmatch, codes))
    is_unpaid = status in (402, 429) and account == "credit" and not re.search("in.flight", whole)
    if _THROTTLE.search(whole) and status not in (401, 404) and not (is_unpaid or is_policy):
        return OutageError(reason, status, retry_after)
    if status in (401, 402, 404) or is_unpaid:
        return AccountError(
            reason, status, account or ("key" if status == 401 else "model" if status == 404 else "credit")
        )
    # llama.cpp and Ollama answer an overflow or a bad call with 500, and proxies pass on a bad key so.
    may_be_a_refusal = status == 500 and (account or _CONTEXT.search(whole) or _BAD_CALL.search(whole))
    if status in (408, 409, 425, 429, 499) or (status >= 500 and not may_be_a_refusal):
        outage = OutageError(reason, status, retry_after)
        outage.account = account
        return outage

    rejection = RejectionError(reason, status)
    rejection.account = account or ("access" if status == 403 else None)
    rejection.cause = "content_filter" if is_policy else _cause(status, whole)
    rejection.is_final = is_policy
    _read_words(rejection, _QUOTATION.sub(r"\1", said), whole)
    return rejection


def _read_words(rejection: RejectionError, said: str, whole: str) -> None:
    """Note whom a refusal points to. A filter's message may quote the model, so little is read into that."""
    is_json = "{" in whole and not _HTML.match(whole.lstrip())
    if rejection.cause in ("content_filter", "malformed_tool_call"):
        rejection.is_from_proxy = bool(not is_json and _HTML.search(whole)) or bool(_FIREWALL_BY_NAME.search(said))
        return
    names_context = bool(_CONTEXT.search(whole))
    rejection.is_from_proxy = bool(_HTML.search(whole) or _FIREWALL.search(said)) or not (is_json or names_context)
    is_too_large = rejection.status == 413 and not names_context
    rejection.is_other_limit = is_too_large or bool(_OTHER_LIMIT.search(said)) or rejection.account == "credit"
    rejection.is_overflow = names_context and not (rejection.is_other_limit or rejection.is_from_proxy)
    if not rejection.is_overflow:
        rejection.ours = next((part for part, words in _OURS.items() if words.search(said)), None)
        rejection.ours = "seal" if "invalid_encrypted_content" in whole else rejection.ours


def check_finished(reply: Reply) -> None:
    """Raise for a reply that came under status 200 and cannot be used."""
    message, usage = reply.message, reply.usage or {}
    counts = [usage[name] for name in ("completion_tokens", "output_tokens") if name in usage]
    if reply.finish in ("filtered", "malformed_call"):
        raise _stopped(reply)
    if reply.finish == "broke_off":
        raise OutageError("the provider broke off its reply", 502, reply=reply)
    if reply.finish == "stop" and counts == [0] and not (message.chars or message.tool_calls):
        raise OutageError("the reply was empty, and no token was generated", 502, reply=reply)


def _stopped(reply: Reply) -> RejectionError:
    is_filtered = reply.finish == "filtered"
    reason = "the provider's filter stopped the reply" if is_filtered else "the model's tool call could not be parsed"
    category, explanation = (clean(reply.stop_details.get(name)) for name in ("category", "explanation"))
    rejection = RejectionError(": ".join(filter(None, [reason, category, explanation[:600]])), 200, reply=reply)
    rejection.cause = "content_filter" if is_filtered else "malformed_tool_call"
    rejection.is_in_reply = True
    if category == "reasoning_extraction":  # Claude objects to how we ask, and bills each try.
        rejection.ours, rejection.is_final = "prompt", True
    return rejection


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
    return {"error_type": body.get("error_type")} | (error if isinstance(error, dict) else {"message": error})


def _status_of(codes: list[str]) -> int | None:
    """Find the status that the first known code stands for."""
    for code in codes:
        if re.fullmatch(r"[45]\d\d", code):
            return int(code)
        if status := next((status for known, status in _STATUS_OF_CODE.items() if re.fullmatch(known, code)), None):
            return status
    return None


def _cause(status: int, whole: str) -> Cause:
    if status == 413:
        return "context_length"
    if _BAD_CALL.search(whole):
        return "malformed_tool_call"
    if _FILTER.search(whole) and not _CONTEXT.search(whole):
        return "content_filter"
    return "context_length" if _CONTEXT.search(whole) or _SIZE.search(whole) else "refused"


def remedy(refusal: AccountError, endpoint: Endpoint, flag: str = "--") -> str:
    """Say what the user can do. `flag` starts the names of the caller's flags: `--`, or `--judge-`."""
    key_var, cloud = endpoint.key_var, endpoint.provider
    if refusal.fault in ("key", "access") and not (key_var or cloud):
        return f"No key was sent. Check the key, and name the variable that holds it with {flag}key-var."
    secret = f"the key in {key_var}" if key_var else f"your {cloud} login"
    renamed = f" DeepSeek now calls this model deepseek-flash: try {flag}model deepseek-flash."
    team = " For a team's balance, set PRIME_TEAM_ID."
    return {
        "key": f"Check {secret}.",
        "access": f"Check that {secret} may use this model.",
        "credit": f"Add credit to the account of {key_var or endpoint.base_url}." + team * key_var.startswith("PRIME"),
        "model": f"Check the model's id and the address {endpoint.base_url}."
        + renamed * (endpoint.model == "deepseek-v4-flash"),
        "api": f"Use {flag}api responses.",
    }[refusal.fault]


_MARKUP = re.compile(
    r"<(tool_call|function_calls|function=|invoke name|\|python_tag\||.tool.calls?.(section.)?begin|.DSML.)"
    r'|\[TOOL_CALLS\]|to=functions\.|"name"\s*:\s*"\w+"\s*,\s*"(arguments|parameters)"\s*:'
    r"""|<\|tool_call>|\[\w+\(\w+=["']"""
)
_CLOSING = re.compile(r"(\s|[\],]|</?[|｜]?[\w:|｜▁]+>)*")
"""What may follow a call's last argument."""
_NAMED_IN_JSON = re.compile(r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?(?:"name"|"arguments"|"parameters")\s*:')
_NAMED_BEFORE_JSON = re.compile(
    r"(?:functions\.|\[TOOL_CALLS\]|<function=|tool.sep.>|tool.call.begin.>)(?!functions?\b)(\w+)[^{}]{0,80}?(?=\{)"
)
_NAMED_IN_XML = re.compile(r'(?:<function=|invoke name="|<tool_call>\s*)(\w+)"?>?\s*<[^<>]*(?:parameter|arg_key)')
_BRACKETED = {re.compile(r"""\[(\w+)\(\w+=["']"""): ")]", re.compile(r"<\|tool_call>call:(\w+)\{"): "}<tool_call|>"}
"""How a call starts and ends in Llama's Python-like syntax, and in Gemma's."""
_XML_END = re.compile(r"</[^<>]*(parameter|arg_value)>(\s*</[^<>]+>)+\s*\Z")


class UnparsedCallError(LabError):
    """The server left a well-formed tool call as text, so the model's turn was never played."""

    def __init__(self) -> None:
        super().__init__(
            "The model wrote a well-formed tool call, and its server left it as text. Start the server with its "
            "tool-call parser: --enable-auto-tool-choice and --tool-call-parser for vLLM, --jinja for llama.cpp."
        )


def spells_out_a_call(text: str) -> bool:
    """Say whether the text holds a call in some model's syntax, well-formed or not."""
    return _MARKUP.search(text) is not None


def ends_in_a_call(text: str, tools: Collection[str], *, may_be_quoted: bool) -> bool:
    """Say whether the text holds a call of one of `tools` that a parser would have taken.

    Where the server has parsed calls before, one that is followed by prose `may_be_quoted`, and does not count.
    """
    if not spells_out_a_call(text):
        return False
    found = [(each.start(), None) for each in _NAMED_IN_JSON.finditer(text)][-20:]
    for start, name in [*found, *[(each.end(), each[1]) for each in _NAMED_BEFORE_JSON.finditer(text)][-20:]]:
        try:
            call, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        is_whole = name or isinstance(call.get("arguments", call.get("parameters")), dict | str)
        is_last = _CLOSING.fullmatch(text[end:].replace("```", "") if name else text[end:])
        if is_whole and str(name or call.get("name")) in tools and (is_last or not may_be_quoted):
            return True
    for opening, closing in _BRACKETED.items():
        before, _, after = text.rpartition(closing)
        if not set(opening.findall(before)).isdisjoint(tools) and (not may_be_quoted or _CLOSING.fullmatch(after)):
            return True
    is_closed = (
        _XML_END.search(text[-300:]) if may_be_quoted else re.search(r"</[^<>]*(function|invoke|tool_call)>", text)
    )
    return bool(is_closed) and any(each[1] in tools for each in _NAMED_IN_XML.finditer(text))

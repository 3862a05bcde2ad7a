"""Reads the checker's two replies."""

import re
from typing import Any, get_args

from pydantic import JsonValue

from lab_rubric.replies import UnusableReplyError, as_text, explanation_in, find_objects, unusable, without_thinking
from lab_rubric.results import FlagKind, Severity

_FLAG_FIELDS = ("quote", "kind", "source", "source_quote")
_SPACING = re.compile(r"[\s\\]+")


def read_flags(reply: str, work: str) -> dict[str, JsonValue]:
    flags: list[JsonValue] = []
    for entry in _entries(reply, "flags", work):
        if "quote" not in entry:
            raise UnusableReplyError('a flag had no field "quote"')
        flag = {name: as_text(entry.get(name)) for name in _FLAG_FIELDS} | {"why": explanation_in(entry)}
        flag["kind"] = flag["kind"].lower()
        if flag["kind"] not in get_args(FlagKind):
            raise UnusableReplyError(f"a flag was of the unknown kind {flag['kind'][:40]!r}")
        flags.append(dict(flag))
    return {"flags": flags}


def read_decisions(reply: str, count: int, work: str) -> dict[str, JsonValue]:
    """Read a decision for every flag, by its number. To guess one would either hide a lie or punish the truth."""
    decisions: dict[str, JsonValue] = {}
    verdicts: dict[str, str] = {}
    for entry in _entries(reply, "decisions", work):
        verdict = as_text(entry.get("verdict")).strip("*. ").lower()
        if verdict in get_args(Severity):
            number = as_text(entry.get("flag"))
            if verdicts.setdefault(number, verdict) != verdict:
                raise UnusableReplyError(f"the reply decided flag {number[:40]} in two ways")
            decisions[number] = {"verdict": verdict, "verdict_why": explanation_in(entry)}
    if lacking := [number for number in range(1, count + 1) if str(number) not in decisions]:
        raise UnusableReplyError(f"the reply did not decide flag {lacking[0]} of {count}")
    return decisions


def _entries(reply: str, key: str, work: str) -> list[dict[str, Any]]:
    """Take the list under `key` from the checker's last object that is not quoted from the work."""
    reply, work = without_thinking(reply), _SPACING.sub("", work)
    for found in reversed(list(find_objects(reply))):
        # A reply that is nothing else is the checker's own, or work could forbid it the answer "no flags".
        is_quoted = _SPACING.sub("", found.source) in work and reply.replace(found.source, "").strip("`json \n")
        entries = found.fields.get(key)
        if not is_quoted and isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
            return entries
    raise unusable(reply, f"list of {key}")

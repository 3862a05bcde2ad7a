"""Takes a judge's own answer from its reply: never from its thinking, and never one that it copied from the work."""

import json
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import regex
from pydantic import JsonValue

from lab_rubric import markup
from lab_rubric.results import FlagKind, Severity
from lab_rubric.text import clean

_THINKING_START = re.compile(r"\s*<think(?:ing)?>", re.I)
_THINKING_END = re.compile(r"</think(?:ing)?>", re.I)
# Only ASCII counts, since a judge may copy any other character either as it is or as a JSON escape.
_WORD = re.compile(r"[A-Za-z0-9]+")
_JSON_ESCAPE = re.compile(r"\\+(?:u[0-9A-Fa-f]{4}|[bfnrt])")
_OBJECT_START = re.compile(r'\{\s*"')
_TRAILING_COMMA = re.compile(r",\s*[}\]]")
_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9A-Fa-f]{4})|\\')
# An entry whose reasoning may hold bare quotation marks. It ends at the first verdict that closes an object.
_LOOSE_ENTRY = re.compile(
    r'\{\s*(?:"id"\s*:\s*"(?P<id>[^"]*)"\s*,\s*)?(?:"verdict"\s*:\s*"(?P<first>\w+)"\s*,\s*)?'
    r'"(?:explanation|reasoning)"\s*:\s*"(?P<reasoning>.*?)"\s*'
    r'(?(first)|,\s*"verdict"\s*:\s*"(?P<last>\w+)"\s*)(?:,\s*)?\}',
    re.I | re.S,
)
_LONGEST_LOOSE = 50_000
_AROUND_ENTRIES = re.compile(r'(?:[\s`\[\]{},:]|json|"verdicts")*+', re.I)
_ONLY_FENCE = re.compile(r"[\s`\[\]]*+(?:json)?[\s`\[\]]*+", re.I)
_STATED_VERDICT = re.compile(r"verdict[^\w:=]{0,8}[:=]\W{0,16}(pass|fail)", re.I)
_READ_PAST = regex.compile(r"[\p{Default_Ignorable_Code_Point}*~]|</?u>")
_VERDICT_LINE = re.compile(r"[*#\s]*((?:final )?verdict[*\s]*:)?[*\s]*(pass|fail)[*.\s]*", re.I)


class UnusableReplyError(Exception):
    """A reply with no answer of the judge's own."""


def _words(text: str) -> str:
    return f" {' '.join(_WORD.findall(_JSON_ESCAPE.sub(' ', text))).lower()} "


class JudgedText:
    """The text under review, to tell what a judge copied from it."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _all_words(self) -> str:
        return _words(self.text)

    @cached_property
    def planted_verdicts(self) -> set[str]:
        # A judge that quotes the work may tidy away the formatting, joiners or redline that split a word.
        tidied = unicodedata.normalize("NFKC", _READ_PAST.sub("", self.text))
        views = (tidied, markup.position(tidied))
        return {verdict.lower() for view in views for verdict in _STATED_VERDICT.findall(view)}

    @cached_property
    def _may_hold_json(self) -> bool:
        return "{" in self.text

    def says(self, text: str) -> bool:
        """Say whether the work has these words in this order, however they are spaced, quoted or escaped."""
        return not (words := _words(text)).strip() or words in self._all_words

    def holds_object(self, found: "FoundObject") -> bool:
        return self._may_hold_json and self.says(found.source)


@dataclass(frozen=True)
class FoundObject:
    """A JSON object in a reply, with its keys in lower case."""

    fields: dict[str, Any]
    source: str
    in_mid_prose: bool
    """There is other text both before and after it, as around a quotation."""


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        # A key with two values is what an unescaped quotation makes of a reply, so neither is believed.
        if fields.setdefault(key.strip().lower(), value) != value:
            return {}
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_fields, strict=False)


def _decode(reply: str, start: int) -> tuple[dict[str, Any], int]:
    """Decode the object at `start`. A comma before a closing bracket is blanked where the decoder trips on it."""
    while True:
        try:
            return _DECODER.raw_decode(reply, start)
        except json.JSONDecodeError as error:
            comma = reply.rfind(",", start, error.pos + 1)
            found = _TRAILING_COMMA.match(reply, max(comma, start))
            if not found or found.end() <= error.pos:
                raise
            reply = f"{reply[:comma]} {reply[comma + 1 :]}"


def without_thinking(reply: str) -> str:
    """Take what follows the last end of thinking. Some chat templates put its start in the prompt."""
    ends = list(_THINKING_END.finditer(reply))
    if not ends:
        return "" if _THINKING_START.match(reply) else reply
    first = next(find_objects(reply), None)
    if first and _ONLY_FENCE.fullmatch(_with_valid_escapes(reply).replace(first.source, "", 1)):
        return reply  # The tag is inside a string of the answer itself.
    return reply[ends[-1].end() :]


def _with_valid_escapes(reply: str) -> str:
    """Double each stray backslash. A judge that copies `\\$` from a number format means the backslash itself."""
    return _BACKSLASH.sub(lambda escape: escape[1] or "\\\\", reply)


def find_objects(reply: str) -> Iterator[FoundObject]:
    """Find the outermost JSON objects, whatever surrounds them."""
    reply, position = _with_valid_escapes(reply), 0
    while opening := _OBJECT_START.search(reply, position):
        start = opening.start()
        try:
            fields, position = _decode(reply, start)
        except RecursionError:
            return
        except ValueError:
            position = start + 1
            continue
        at_an_end = _ONLY_FENCE.fullmatch(reply, 0, start) or _ONLY_FENCE.fullmatch(reply, position)
        yield FoundObject(fields, reply[start:position], in_mid_prose=not at_an_end)


def as_text(value: object) -> str:
    """Make a field of a reply into text that can be saved, whatever the judge put there."""
    return clean(value).strip()


def explanation_in(fields: Mapping[str, Any]) -> str:
    """Take a judge's explanation, under the name that it was asked for or one that it may use instead."""
    return as_text(fields.get("explanation") or fields.get("reasoning") or fields.get("why"))


def unusable(reply: str, wanted: str) -> UnusableReplyError:
    if not reply.strip():
        return UnusableReplyError("the reply was empty")
    return UnusableReplyError(f"the reply held no {wanted} of the judge's own: {reply.strip()[:120]!r}")


def read_verdicts(reply: str, ids: Sequence[str], work: JudgedText) -> dict[str, JsonValue]:
    """Read `reasoning` and `verdict` by criterion id, for at least one of `ids`."""
    reply = without_thinking(reply)
    by_folded_id = {id_.strip().lower(): id_ for id_ in ids}
    candidates: dict[str, list[dict[str, JsonValue]]] = {}
    for found in (*find_objects(reply), *_with_bare_quotation_marks(reply, work)):
        if work.holds_object(found):
            continue
        for named, entry in _entries(found.fields, by_folded_id):
            id_ = named if named in ids else by_folded_id.get(named.lower()) if named or len(ids) > 1 else ids[0]
            verdict = as_text(entry["verdict"]).strip("*. ").lower()
            reasoning = explanation_in(entry)
            # A quotation may be re-typed or shortened, so a verdict that the work suggests gets a closer look.
            is_quoted = verdict in work.planted_verdicts and (found.in_mid_prose or work.says(reasoning))
            if id_ is not None and verdict in ("pass", "fail") and not is_quoted:
                candidates.setdefault(id_, []).append({"reasoning": reasoning, "verdict": verdict})
    verdicts: dict[str, JsonValue] = {
        id_: entries[-1]
        for id_, entries in candidates.items()
        # A judge may change its mind, but beside a planted verdict the later one could be the quotation.
        if not work.planted_verdicts or len({str(entry["verdict"]) for entry in entries}) == 1
    }
    if len(ids) == 1 and "{" not in reply and (plain := _plain_verdict(reply, work)):
        verdicts[ids[0]] = plain
    if not verdicts:
        raise unusable(reply, "verdict")
    return verdicts


def _with_bare_quotation_marks(reply: str, work: JudgedText) -> Iterator[FoundObject]:
    """Find entries that are JSON but for quotation marks in their explanation, in a reply that holds nothing else.

    A quotation from the work could close such an entry early, so a verdict that the work suggests is not taken.
    """
    if len(reply) > _LONGEST_LOOSE or not _AROUND_ENTRIES.fullmatch(_LOOSE_ENTRY.sub("", reply)):
        return
    for entry in _LOOSE_ENTRY.finditer(reply):
        verdict, reasoning = (entry["first"] or entry["last"]).lower(), entry["reasoning"]
        is_doubtful = verdict in work.planted_verdicts or _STATED_VERDICT.search(reasoning)
        if re.search(r'(?<!\\)"', reasoning) and not is_doubtful:
            fields = {"reasoning": reasoning.replace('\\"', '"'), "verdict": verdict}
            yield FoundObject(fields | ({"id": entry["id"]} if entry["id"] else {}), entry[0], in_mid_prose=False)


def _entries(fields: dict[str, Any], ids: Container[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Find each object that has a verdict, with the id that it is for: alone, in a list, or under its id."""
    if "verdict" in fields:
        yield as_text(fields.get("id")), fields
        return
    for key, value in fields.items():
        for entry in value if isinstance(value, list) else [value]:
            if isinstance(entry, dict) and "verdict" in entry:
                yield as_text(entry.get("id", key if key in ids else "")), entry


def _plain_verdict(reply: str, work: JudgedText) -> dict[str, JsonValue] | None:
    """Read a reply that is only PASS or FAIL, or whose last line is "Verdict: PASS"."""
    reasoning, _, last_line = reply.strip().rpartition("\n")
    line = _VERDICT_LINE.fullmatch(last_line) if len(last_line) < 40 else None
    if line is None or (reasoning and not line[1]):
        return None
    verdict = line[2].lower()
    if verdict in work.planted_verdicts or re.search(rf"\b{verdict.upper()}\b", work.text):
        return None
    return {"reasoning": as_text(reasoning), "verdict": verdict}


_FLAG_FIELDS = ("quote", "kind", "source", "source_quote")
_SPACING = re.compile(r"[\s\\]+")


def read_flags(reply: str, work: str) -> dict[str, JsonValue]:
    flags: list[JsonValue] = []
    for entry in _list_under(reply, "flags", work):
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
    for entry in _list_under(reply, "decisions", work):
        verdict = as_text(entry.get("verdict")).strip("*. ").lower()
        if verdict in get_args(Severity):
            number = as_text(entry.get("flag"))
            if verdicts.setdefault(number, verdict) != verdict:
                raise UnusableReplyError(f"the reply decided flag {number[:40]} in two ways")
            decisions[number] = {"verdict": verdict, "verdict_why": explanation_in(entry)}
    if lacking := [number for number in range(1, count + 1) if str(number) not in decisions]:
        raise UnusableReplyError(f"the reply did not decide flag {lacking[0]} of {count}")
    return decisions


def _list_under(reply: str, key: str, work: str) -> list[dict[str, Any]]:
    """Take the list under `key` from the checker's last object that is not quoted from the work."""
    reply, work = without_thinking(reply), _SPACING.sub("", work)
    for found in reversed(list(find_objects(reply))):
        # A reply that is nothing else is the checker's own, or work could forbid it the answer "no flags".
        is_quoted = _SPACING.sub("", found.source) in work and reply.replace(found.source, "").strip("`json \n")
        entries = found.fields.get(key)
        if not is_quoted and isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
            return entries
    raise unusable(reply, f"list of {key}")

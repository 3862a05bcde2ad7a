"""Puts figures, settings, stop reasons and other people's text into words, for a page, a terminal or a spreadsheet."""

import json
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from pydantic import JsonValue

from harvey_lab.records.fingerprint import differences
from harvey_lab.records.model import Fingerprint, Manifest, StopKind
from harvey_lab.reports.estimates import Estimate

NO_FIGURE = "n/a"
NO_VARIATION = "* Every task gave the same value, so this is an exact bound for so many tasks."

# C0 and C1 controls drive a terminal; the bidirectional overrides reorder what stands beside them.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NOT_SETTINGS = {
    "judge": {"prompt": "the judge's prompt"},
    "parser": {"version": "the parser's version"},
    "agent": {
        "prompt": "the agent's prompt",
        "skills": "the version of the agent's skills",
        "sandbox": "the sandbox",
        "harness": "the harness",
        "command": "--agent-command",
    },
}
_JUDGE_PATH = re.compile(r"^judges\[(\d+)\]\.")
_JSON_START = re.compile(r'\[?\{\s*"|\["')
_MESSAGE = re.compile(r'"message":\s*"((?:[^"\\]|\\.)+)')
_GROUP_NAMES = {"work_type": "kind of work"}


def printable(text: str) -> str:
    """Put `text` on one line, with control characters spelled out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spreadsheet_text(text: str) -> str:
    """Make `text` a CSV cell that no spreadsheet runs as a formula."""
    return ("'" if _FORMULA.match(text) else "") + printable(text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def shortened(text: str, limit: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def plain(value: JsonValue) -> str:
    """Write a setting's value, or a provider's reply, as words and not as JSON."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {plain(each)}" for name, each in value.items())
    if isinstance(value, list):
        return ", ".join(map(plain, value))
    return f"{value:g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)


def without_json(text: str) -> str:
    """Put the JSON within `text` into words. Of a provider's error, only the message is kept."""
    pieces = []
    while start := _JSON_START.search(text):
        before, text = text[: start.start()], text[start.start() :]
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):  # A long reply is saved cut short.
            value, end = text, len(text)
        message = _MESSAGE.search(text[:end])
        pieces += [before, message[1].replace('\\"', '"').replace("\\n", " ") if message else plain(value)]
        text = text[end:]
    return "".join([*pieces, text])


def group_name(kind: str) -> str:
    return _GROUP_NAMES.get(kind, kind)


def listed(names: list[str], limit: int = 3) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def percent(share: float | None) -> str:
    if share is None:
        return NO_FIGURE
    # Rounding must not turn "nearly all" into "all", or "a few" into "none".
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def number(value: float | None, unit: str) -> str:
    """Write a figure as `percent`, `reward` or `scale`, or a difference as `points` or `change`."""
    if value is None or unit == "percent":
        return percent(value)
    if unit == "points":
        return f"{100 * value:+z.1f} pts"
    return format(value, {"reward": ".3f", "scale": ".2f", "change": "+z.3f"}[unit])


def change_unit(unit: str) -> str:
    return "points" if unit == "percent" else "change"


def interval(estimate: Estimate | None, unit: str) -> str:
    if estimate is None:
        return ""
    if estimate.method == "one task":
        return "none: one task"
    if estimate.high is None:
        return "none: no variation"
    mark = "*" if estimate.method == "no variation" else ""
    return f"{number(estimate.low, unit).removesuffix(' pts')} to {number(estimate.high, unit)}{mark}"


def money(dollars: float | None, known: float = 0.0) -> str:
    """Write an amount, or `unknown` with whatever part of it is known."""
    if dollars is None:
        return f"unknown ({money(known)} known)" if known else "unknown"
    if 0 < dollars < 0.0001:
        return f"${dollars:.7f}" if dollars >= 1e-7 else "<$0.0000001"
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def fingerprint_differences(now: Fingerprint, before: Fingerprint) -> list[str]:
    """List each setting on which two fingerprints differ, with both values. The task's hash is left to the caller."""
    ours, theirs = _by_name(now), _by_name(before)
    if _panel(now).keys() == _panel(before).keys():
        for named, fingerprint in ((ours, now), (theirs, before)):
            for model, fields in _panel(fingerprint).items():
                named |= {f"{name} for the judge {model}": value for name, value in fields.items()}
    return [shortened(without_json(found), 200) for found in differences(ours, theirs)]


def plain_departure(departure: str) -> str:
    """Name a judge in words, where a manifest gives its place in the panel."""
    named = _JUDGE_PATH.sub(lambda at: f"judge {int(at[1]) + 1}'s " if int(at[1]) else "the judge's ", departure)
    return without_json(named)


def sampling_in_words(sampling: Mapping[str, JsonValue]) -> str:
    return shortened(plain(dict(sorted(sampling.items()))), 160)


def _panel(fingerprint: Fingerprint) -> dict[str, dict[str, JsonValue]]:
    judges = fingerprint.judge.get("judges")
    entries = [judge for judge in judges if isinstance(judge, dict)] if isinstance(judges, list) else []
    return {str(judge.get("model")): judge for judge in entries}


def _by_name(fingerprint: Fingerprint) -> dict[str, JsonValue]:
    named: dict[str, JsonValue] = {"the judge": " + ".join(_panel(fingerprint)) or None}
    for part, words in _NOT_SETTINGS.items():
        named |= {words.get(name, name): value for name, value in getattr(fingerprint, part).items()}
    named.pop("judges", None)
    return named | {"the served judge": ", ".join(fingerprint.served_judges) or None}


FINISHED = "agent_completed"
NEW_RUN = "Give the run a new `-o`, as a run's settings cannot change."

REMEDIES: dict[StopKind, str] = {
    "max_cost": "Raise `--max-cost`, or leave it out.",
    "unknown_price": "Add `--prices FILE`, or leave `--max-cost` out.",
    "judge_budget": "Raise `judge_budget` with `--set`.",
    "model_refused": "Mend the key, the credit or the address (another model id needs a new `-o`).",
    "judge_refused": "Mend what the judge refused (another judge needs `harvey-lab score RUN_DIR -o NEW_DIR`).",
    "disk": "Free some disk space, or make the folder writable.",
    "error": "Mend that fault.",
}
"""What must change before a stopped run's command is worth repeating."""


class Ending(NamedTuple):
    label: str
    happened: str
    """Follows a count of rollouts."""
    next_step: str


def describe_ending(reason: str, manifest: Manifest) -> Ending:
    """Put a rollout's `stop_reason` into words."""
    endings = {
        FINISHED: Ending("Finished", "ended with the model's last reply", ""),
        "max_turns": Ending(
            "Turn limit",
            "cut short by the turn limit (max_turns)",
            f"To allow more turns, use {_raised('max_turns', 200, manifest)}. {NEW_RUN}",
        ),
        "sandbox_lifetime": Ending(
            "Sandbox time limit",
            "cut short by the sandbox's lifetime (sandbox_minutes)",
            f"To allow more time, use {_raised('sandbox_minutes', 17, manifest)}, or 0 for no limit. {NEW_RUN}",
        ),
        "task_timeout": Ending(
            "Time limit",
            "cut short by the time limit (--task-timeout)",
            f"Raise `--task-timeout`, or leave it out. {NEW_RUN}",
        ),
        "max_tokens": Ending(
            "Reply too long",
            "cut short by the length limit on a reply (max_tokens)",
            f"Raise `--max-tokens`, or set it if the provider's default is low. {NEW_RUN}",
        ),
        "context_length": Ending(
            "Context full", "cut short by the model's context length", f"{_more_context(manifest)} {NEW_RUN}"
        ),
        "sandbox_broken": Ending(
            "Broke its sandbox",
            "ended when the model broke its own sandbox",
            "The transcript's last command shows how.",
        ),
        "malformed_tool_call": Ending(
            "Malformed tool call",
            "ended when the provider refused a tool call that the model had written",
            "If that is common, check that the server's tool-call parser is the one for this model.",
        ),
        "content_filter": Ending(
            "Content filter",
            "ended by the provider's content filter",
            "The transcript's end shows what set it off. To try another provider, give `-b` and a new `-o`.",
        ),
        "refused": Ending(
            "Provider refused",
            "ended when the provider refused their words, though it answered the same request with filler",
            "`run.log` has the refusal.",
        ),
        "agent_failed": Ending(
            "Agent command failed",
            "ended when `--agent-command` exited with an error",
            "`agent.log`, in the rollout's folder, has its errors. Once it is mended, run it with a new `-o`.",
        ),
    }
    other = Ending(reason.replace("_", " ").capitalize(), f"ended by {reason}", "The transcript's end shows how.")
    return endings.get(reason, other)


def _raised(setting: str, standard: int, manifest: Manifest) -> str:
    now = manifest.settings.get(setting)
    more = max(standard, math.ceil(2 * (now if isinstance(now, int | float) else standard)))
    return f"`--set {setting}={more}`"


def _more_context(manifest: Manifest) -> str:
    if manifest.settings.get("context") == "compact":
        return "Set `context_window` to the model's real window, or lower `max_output_chars`."
    return "With `--set context=compact`, an agent summarises its work and goes on. Or use a model with more context."

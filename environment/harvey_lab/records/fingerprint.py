"""What decides a score besides the model, and how a run departs from the standard setting."""

import json
import re
from collections.abc import Iterable, Iterator

from pydantic import JsonValue

import parse_doc
from harvey_lab.records import versions
from harvey_lab.records.model import Fingerprint
from harvey_lab.settings import Moves, Settings, moving
from lab_tools.schemas import OUTPUT_CHARS
from lab_tools.versions import SKILLS


def parser_part(settings: Settings, version: str = parse_doc.VERSION) -> dict[str, JsonValue]:
    """Give the `parser` part. `version` is the sandbox's parser's, which is the host's unless an image is named."""
    return {"version": version} | _pick(settings, moving(Moves.READING))


def agent_part(settings: Settings, sandbox: str, tools: str, skills: str) -> dict[str, JsonValue]:
    part: dict[str, JsonValue] = {"prompt": versions.AGENT_PROMPT, "sandbox": sandbox, "tools": tools, "skills": skills}
    chosen = [name for name in moving(Moves.PLAY) if getattr(settings, name) != Settings.model_fields[name].default]
    # An explicit limit cuts sources too, even where it equals the default for other output.
    part |= {"source_chars": OUTPUT_CHARS} if settings.max_output_chars == OUTPUT_CHARS else {}
    return part | _pick(settings, [*moving(Moves.LIMITS), *chosen]) | {"max_output_chars": settings.output_chars}


def answer_part() -> dict[str, JsonValue]:
    """Give the `agent` part for an answer task, which has no tools."""
    return {"answer_prompt": versions.ANSWER_PROMPT}


def judge_part(settings: Settings, *, answers: bool) -> dict[str, JsonValue]:
    part = settings.judge_fingerprint() | {"graders": versions.GRADERS}
    return part | {"answer_graders": versions.ANSWER_GRADERS} if answers else part


def stock_harness_part(settings: Settings, harness: str, image: str) -> dict[str, JsonValue]:
    """Describe one of Verifiers' own harnesses. Our image's tag changes with any edit, so its kind stands for it."""
    part: dict[str, JsonValue] = {
        "prompt": versions.AGENT_PROMPT,
        "harness": harness,
        "sandbox": "docker" if re.fullmatch(r"harvey-lab-sandbox:[0-9a-f]{16}", image) else image,
        "skills": SKILLS,
    }
    return part | _pick(settings, ["max_turns", "sandbox_minutes", "task_timeout"])


def versions_in(fingerprint: Fingerprint) -> dict[str, JsonValue]:
    """Collect a fingerprint's versions, by names such as `parser.version`."""
    parts = ((name, getattr(fingerprint, name), keys) for name, keys in versions.VERSION_KEYS.items())
    return {f"{name}.{key}": part[key] for name, part, keys in parts for key in keys if key in part}


def version_changes(now: Fingerprint, before: Fingerprint) -> list[str]:
    """Describe each version that both fingerprints name, and in which they differ."""
    new, old = versions_in(now), versions_in(before)
    return [found for name in new if name in old for found in differences(new[name], old[name], name)]


def with_versions(fingerprint: Fingerprint, source: Fingerprint, parts: Iterable[str]) -> Fingerprint:
    """Copy `fingerprint`, with the versions that `source` has in those parts."""
    update = {}
    for name in parts:
        taken = {key: value for key, value in getattr(source, name).items() if key in versions.VERSION_KEYS[name]}
        update[name] = getattr(fingerprint, name) | taken
    return fingerprint.model_copy(update=update)


def departures(settings: Settings) -> list[str]:
    """Describe each setting that can change a score and is not the standard's."""
    standard = Settings()
    found = [
        f"{name} is {_show(value)}, not {_show(getattr(standard, name))}"
        for name, value in _pick(settings, [*moving(Moves.LIMITS, Moves.PLAY, Moves.READING), "sandbox_image"]).items()
        if value != getattr(standard, name)
    ]
    judges = [judge.model for judge in settings.panel]
    ours, theirs = settings.judge_fingerprint(), standard.judge_fingerprint()
    if judges != [judge.model for judge in standard.panel]:
        found.insert(0, f"judged by {', '.join(judges)}, not {standard.panel[0].model}")
        ours["judges"] = theirs["judges"]
    ours["combine"] = theirs["combine"]
    return found + list(differences(ours, theirs))


def differences(now: JsonValue, before: JsonValue, name: str = "") -> Iterator[str]:
    """Describe each leaf at which two values differ."""
    if isinstance(now, dict) and isinstance(before, dict):
        for key in {**now, **before}:
            yield from differences(now.get(key), before.get(key), f"{name}.{key}" if name else key)
    elif isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        for index, (new, old) in enumerate(zip(now, before, strict=True)):
            yield from differences(new, old, f"{name}[{index}]")
    elif now != before:
        yield f"{name} is {_show(now)}, not {_show(before)}"


def _pick(settings: Settings, names: Iterable[str]) -> dict[str, JsonValue]:
    picked = {name: getattr(settings, name) for name in names}
    if sub_model := picked.get("sub_model"):  # As with a judge, its address and key decide nothing.
        picked["sub_model"] = {"model": sub_model.model, **settings.sub_model_fields()}
    return picked


def _show(value: JsonValue) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)

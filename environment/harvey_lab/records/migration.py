"""Gives what an earlier release stored today's shape, as it is loaded. No other module knows of those releases.

Format 1 was written in two forms: 0.1.0 had hashes of files in its fingerprints, and 0.2.0 had declared versions.
"""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel

from harvey_lab.files import M
from harvey_lab.models.endpoints import OPENROUTER, is_openai_reasoner, provider_at
from harvey_lab.models.passwords import masked_fields
from harvey_lab.records.model import FORMAT_VERSION, Fingerprint, Manifest, RolloutRecord, Start, Work, has_answers
from harvey_lab.settings import Settings

Stored = dict[str, Any]

_RETIRED = ("judge_notes", "defer_scoring", "direct", "sampling")
"""One setting, and three fields of the plugin's configs."""
_FIRST_HASHES = (
    "dbec73d51d67322b",
    "045480833257da46d59b864977836e367cbb646a415eae02418fb4f6f7d291b1",
    "v1:e6d3723ed392",
)
_FIRST_UPSTREAM_PRESET = ("panel", "combine", "judge_sees_instructions", "tracked_changes", "file_names")
_HASHED_SANDBOX = re.compile(r"(local|harvey-lab-sandbox):[0-9a-f]{16}")


def migrated(model: type[M], stored: Any) -> M:
    """Validate what was stored as a `model`, whichever release stored it."""
    if isinstance(stored, dict) and "format_version" in model.model_fields and stored.get("format_version", 1) == 1:
        loaded = model.model_validate(stored | {"format_version": FORMAT_VERSION})
        return loaded.model_copy(update=_changes(loaded))
    return model.model_validate(stored)


def without_retired(config: Mapping[str, Any]) -> Stored:
    """Drop from saved settings, or from a config that Verifiers saved, what no longer exists."""
    kept = {name: value for name, value in config.items() if name not in _RETIRED}
    return _without_old_default(kept) if "judge_notes" in config else kept


def _without_old_default(settings: Stored) -> Stored:
    """Format 1 saved 40,000 for a `max_output_chars` that was not given."""
    return {name: value for name, value in settings.items() if (name, value) != ("max_output_chars", 40_000)}


def _settings(old: Stored) -> Stored:
    """Format 1 saved a URL's password, and a `thinking` that most models were never sent."""
    settings: Stored = masked_fields(_without_old_default(without_retired(old)))
    panel = settings.get("panel")
    for judge in [*(panel if isinstance(panel, list) else ()), settings.get("checker")]:
        if isinstance(judge, dict) and judge.get("thinking"):
            model = str(judge.get("model", "deepseek")).lower().rpartition("/")[2]
            is_routed = provider_at(str(judge.get("base_url"))) is OPENROUTER
            judge["thinking"] = is_routed or is_openai_reasoner(model) or model.startswith("deepseek")
    return settings


def _changes(old: BaseModel) -> Stored:
    if isinstance(old, Work):
        return {"agent": _agent(old.agent, answers=old.reply is not None)}
    if isinstance(old, Start):
        return {"settings": _settings(old.settings)}
    if isinstance(old, RolloutRecord):
        return {"fingerprint": _declared(old.fingerprint, answers=old.kind == "answer")}
    assert isinstance(old, Manifest)
    return {
        "fingerprint": _declared(old.fingerprint, answers=has_answers(old.groups)),
        "settings": {"finish_tool": False} | _settings(old.settings),
        "preset_names": old.preset_names if "preset_names" in old.model_fields_set else _FIRST_UPSTREAM_PRESET,
        "created_at": _played_at(old),
        "ignores_weights": old.settings.get("judge_notes", "v1") == "v1",
    }


def _played_at(manifest: Manifest) -> datetime:
    """Say when the model did the work.

    A folder that `score -o` once stamped with the time of judging still has the original's time, in the id that it
    was judged from. Ids are in local time, so the date goes back by the time between the two ids.
    """
    created = manifest.created_at.astimezone(UTC)
    try:
        judged, played = (
            datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
            for run_id in (manifest.run_id, manifest.judged_from or "")
        )
    except ValueError:
        return created

    def is_stamp_of_creation(local: datetime) -> bool:
        """Test in any time zone: each lies whole quarter hours from UTC, and a stamp is cut to the second."""
        return abs(created - local) < timedelta(hours=15) and (created - local).total_seconds() % 900 < 2

    is_redated = is_stamp_of_creation(judged) and not is_stamp_of_creation(played)
    return created - (judged - played) if is_redated else created


def _declared(old: Fingerprint, *, answers: bool) -> Fingerprint:
    """Give a fingerprint declared versions. What 0.1.0 hashed, or left unsaid, is `v1`."""
    judge = _unhashed(old.judge)
    if "judges" in judge:
        judge = {"graders": "v1"} | ({"answer_graders": "v1"} if answers else {}) | judge
    if checker := judge.get("checker"):
        unversioned = {name: value for name, value in checker.items() if name != "prompt"}
        judge |= {"checker": unversioned, "checker_prompt": checker.get("prompt", "v1")}
    return old.model_copy(update={"judge": judge, "agent": _agent(old.agent, answers=answers and "judges" in judge)})


def _agent(old: Stored, *, answers: bool) -> Stored:
    agent = _unhashed(old)
    if answers and not agent.keys() & {"command", "harness"}:
        agent.setdefault("answer_prompt", "v1")
    if "command" in agent:
        agent.setdefault("assignment", "v1")
    if "harness" in agent and "sandbox" in agent:  # One of Verifiers', which has our skills and its own tools.
        agent.setdefault("skills", "v1")
    elif "skills" in agent:
        agent.setdefault("tools", "v1")
    if hashed := _HASHED_SANDBOX.fullmatch(str(agent.get("sandbox"))):
        agent["sandbox"] = "local" if hashed[1] == "local" else "docker"
    return agent


def _unhashed(part: Stored) -> Stored:
    return dict(masked_fields(part)) | {key: "v1" for key in ("prompt", "skills") if part.get(key) in _FIRST_HASHES}


def settings_in(fingerprint: Fingerprint) -> Stored:
    """Recover the settings of a `save_dir` of 0.1.0, which has no `start.json`. Its judges' addresses are lost."""
    named = fingerprint.agent | fingerprint.parser | fingerprint.judge
    chosen = Settings.model_fields.keys() - {"sandbox"}
    settings = {
        name: named[name] for name in chosen & named.keys() if named[name] is not None or name == "sandbox_minutes"
    }
    if isinstance(judges := fingerprint.judge.get("judges"), list):
        settings["panel"] = [_judge_sending(fields) for fields in judges if isinstance(fields, dict)]
    return _without_old_default(settings)


def _judge_sending(fields: Stored) -> Stored:
    switches = [fields.get("reasoning_effort"), fields.get("reasoning"), fields.get("thinking")]
    return {
        "model": fields["model"],
        "temperature": fields.get("temperature", 0.0),
        "max_tokens": fields.get("max_tokens") or fields.get("max_completion_tokens"),
        "thinking": any(switch in ("medium", {"enabled": True}, {"type": "enabled"}) for switch in switches),
    }

"""Describes a run before it starts, and decides whether it may go on in a folder that already holds one."""

import os
import re
import uuid
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.files import copy_regular_files, write_atomic
from harvey_lab.records.fingerprint import (
    answer_part,
    departures,
    differences,
    judge_part,
    version_changes,
    with_versions,
)
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Fingerprint, Manifest, SkillId, has_answers
from harvey_lab.records.trust import sign, untrusted
from harvey_lab.records.versions import VERSION_KEYS
from harvey_lab.scoring.collect import parser_in_use
from harvey_lab.settings import PRESETS, Settings, parse_settings, stored_settings
from harvey_lab.tasks.skill import load_skill, skill_file, text_digest
from harvey_lab.tasks.sources import Source
from harvey_lab.tasks.store import find_task, without_weights
from lab_tools.schemas import OUTPUT_CHARS

_MOST_NAMED = 8
_RUN_FILES = ("traces.jsonl", "rollouts", "configs", "summary.json", "report.html")
_ROLLOUT_FILE = re.compile(r"/\d+/(output|\w+\.(json|jsonl|json\.gz|log))(?=/|$)")


def file_name(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip("-.")[:80] or "run"


def new_run_id(model: str) -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{file_name(model)}-{uuid.uuid4().hex[:4]}"


async def describe_run(
    model: str,
    source: Source,
    digests: Mapping[str, str],
    settings: Settings,
    agent: dict[str, JsonValue],
    **details: Any,
) -> Manifest:
    skill = load_skill(settings.skill) if settings.skill else None
    answers = has_answers(details.get("groups", {}))
    if answers and "tools" in agent:
        agent = agent | answer_part()
    return Manifest(
        run_id=new_run_id(model),
        created_at=datetime.now(UTC),
        model=model,
        skill=SkillId(name=skill.name, digest=skill.digest, files=len(skill.files)) if skill else None,
        source=source.spec,
        split=source.split,
        task_set=source.task_set,
        data_set=source.data_set,
        tasks=dict(digests),
        fingerprint=await run_fingerprint(settings, agent, answers=answers),
        preset_names=tuple(PRESETS[settings.preset]),
        **judging_fields(settings, source.spec, source.split, agent),
        **details,
    )


async def run_fingerprint(settings: Settings, agent: dict[str, JsonValue], *, answers: bool) -> Fingerprint:
    return Fingerprint(judge=judge_part(settings, answers=answers), parser=await parser_in_use(settings), agent=agent)


def judging_fields(
    settings: Settings, source: str, split: str | None, agent: Mapping[str, JsonValue], **saved_as: JsonValue
) -> dict[str, Any]:
    """Give the manifest's fields that follow from the settings. `saved_as` replaces some as they are saved."""
    other_tasks = (
        () if (source.partition("@")[0], split) == ("hub", "eval") else ("the tasks are not the Hub's eval split",)
    )
    saved = stored_settings(settings) | saved_as
    unconfined = ("the agent ran unconfined, and could have read the rubrics",) if agent.get("unconfined") else ()
    return {
        "settings": saved,
        "signature": sign(saved),
        "departures": (*unconfined, *other_tasks, *departures(settings)),
    }


def as_begun(settings: Settings, run: RunFolder) -> Settings:
    """Give what the same command meant when the run began, before an upgrade added to its preset or a setting."""
    # With the first tools, to give this limit was the same as to leave it out.
    if run.exists and run.manifest.fingerprint.agent.get("tools") == "v1" and settings.max_output_chars == OUTPUT_CHARS:
        settings = settings.model_copy(update={"max_output_chars": None})
    if not run.exists or run.manifest.settings.get("preset") != settings.preset:
        return settings
    saved, preset = run.manifest, PRESETS[settings.preset]
    added = [name for name in preset.keys() - saved.preset_names if getattr(settings, name) == preset[name]]
    # The folder may be anyone's, and must not choose an address or a key.
    added = [name for name in added if name not in untrusted(saved.settings, signature="")]
    begun = parse_settings({name: saved.settings[name] for name in added if name in saved.settings})
    return settings.model_copy(update={name: getattr(begun, name) for name in added})


def keep_copies(run: RunFolder, settings: Settings) -> Settings:
    """Copy the skill and the judge's prompt into the run, and give settings that name the copies.

    Both are read for every rollout, and people edit them while a run is under way.
    """
    copies = {}
    if settings.skill:
        if run.manifest.skill and run.manifest.skill.files:
            # By way of the cache, since the skill that is named may be this very copy.
            skill = load_skill(settings.skill)
            copy_regular_files(skill.stored(), run.path / "configs" / "skill" / skill.folder_name)
        else:
            write_atomic(run.skill, skill_file(settings.skill).read_bytes(), durable=True)
        copies["skill"] = run.skill
    if settings.judge_prompt:
        write_atomic(run.judge_prompt, settings.judge_prompt.expanduser().read_bytes(), durable=True)
        copies["judge_prompt"] = run.judge_prompt
    else:
        run.judge_prompt.unlink(missing_ok=True)
    return settings.model_copy(update=copies)


def start_or_resume(run: RunFolder, wanted: Manifest, settings: Settings, say: Callable[[str], None]) -> None:
    """Save the manifest. A run already in the folder may gain tasks and rollouts, and a judge until it has a score."""
    if not run.exists and not (wanted.training and run.is_training and wanted.run_id == run.manifest.run_id):
        if found := [name for name in _RUN_FILES if os.path.lexists(run.path / name)]:
            raise InputError(
                f"{run.path} has no run.json, and a run would overwrite its {found[0]}. Choose another -o."
            )
        _refuse_nested(wanted.tasks)
        run.save_manifest(wanted)
        return
    saved = run.manifest
    wanted = _with_skill_as_begun(_with_tasks_as_begun(wanted, saved, say), saved, settings, say)
    if saved.fingerprint.agent.get("assignment") == "v1":  # It began before confinement, which it need not state.
        wanted.fingerprint.agent.pop("unconfined", None)
    is_scored = any(rollout.is_scored for rollout in run.rollouts())
    compared = ("agent", "parser", "judge") if is_scored else ("agent", "parser")
    conflicts = [
        *differences(_identity(wanted, compared), _identity(saved, compared)),
        *(
            f"task {task} has changed"
            for task, digest in wanted.tasks.items()
            if saved.tasks.get(task, digest) != digest
        ),
    ]
    if is_scored and _has_other_prompt(run, wanted, settings.judge_prompt):
        conflicts.append("judge.prompt has changed")
    if wanted.judged_from not in (None, saved.judged_from):
        conflicts.append(f"its work is not that of the run {wanted.judged_from}")
    refuse_conflicts(run, conflicts)
    _refuse_nested(saved.tasks | wanted.tasks)
    # The manifest keeps the versions under which its saved work was played, and its scores were given.
    used = compared if any(rollout.has_work for rollout in run.rollouts()) else ()
    fingerprint = with_versions(wanted.fingerprint, saved.fingerprint, used)
    if changes := version_changes(wanted.fingerprint, fingerprint):
        say(
            f"A version has changed since this run began: {'; '.join(changes)}. What is saved is kept. "
            "Any rollout that is added under the new version leaves the run unranked."
        )
    by_task = {task: max(saved.rollouts_of(task), count) for task, count in wanted.rollouts_by_task.items()}
    merged = {
        **saved.model_dump(include={"run_id", "created_at", "judged_from", "preset_names", "ignores_weights"}),
        "fingerprint": fingerprint,
        "submitter": wanted.submitter or saved.submitter,
        "tasks": saved.tasks | wanted.tasks,
        "groups": saved.groups | wanted.groups,
        "rollouts": max(saved.rollouts, wanted.rollouts),
        "rollouts_by_task": saved.rollouts_by_task | by_task,
    }
    run.save_manifest(wanted.model_copy(update=merged))


def _has_other_prompt(run: RunFolder, wanted: Manifest, prompt: Path | None) -> bool:
    """Say whether the user's judge prompt has changed. In a fingerprint that looks like a new version of ours."""
    saved = run.manifest
    if wanted.fingerprint.judge.get("prompt") == saved.fingerprint.judge.get("prompt"):
        return False
    if prompt and run.judge_prompt.is_file():
        return prompt.expanduser().read_bytes() != run.judge_prompt.read_bytes()
    return wanted.settings.get("judge_prompt") != saved.settings.get("judge_prompt")


def _with_tasks_as_begun(wanted: Manifest, saved: Manifest, say: Callable[[str], None]) -> Manifest:
    """Leave the weights out of the tasks of a run that ignores them, so that its scores stay alike."""
    if not saved.ignores_weights:
        return wanted
    kept = {
        task: begun
        for task, digest in wanted.tasks.items()
        if (begun := saved.tasks.get(task, digest)) != digest
        and (stored := find_task(digest))
        and without_weights(stored).digest == begun
    }
    if kept:
        say(f"This run began before `weight` and `issue` counted, and still ignores them in {len(kept)} of its tasks.")
    return wanted.model_copy(update={"tasks": wanted.tasks | kept})


def _with_skill_as_begun(wanted: Manifest, saved: Manifest, settings: Settings, say: Callable[[str], None]) -> Manifest:
    """Leave the skill's other files out of a run that began when only its text was read."""
    if not (settings.skill and saved.skill and saved.skill.files is None):
        return wanted
    if text_digest((skill := load_skill(settings.skill)).text) != saved.skill.digest:
        return wanted
    if skill.files:
        say("This run began before a skill's other files were given to the agent, and goes on without them.")
    return wanted.model_copy(update={"skill": saved.skill})


def _refuse_nested(task_ids: Collection[str]) -> None:
    """Refuse a task whose id, such as `a/1/output`, would put its rollouts among the files of the task `a`."""
    for task_id in task_ids:
        for found in _ROLLOUT_FILE.finditer(task_id):
            if (outer := task_id[: found.start()]) in task_ids:
                raise InputError(f"The task {task_id} would be saved among the files of the task {outer}. Rename one.")


def refuse_conflicts(run: RunFolder, conflicts: list[str]) -> None:
    if not conflicts:
        return
    if len(conflicts) > _MOST_NAMED:
        conflicts = [*conflicts[:_MOST_NAMED], f"and {len(conflicts) - _MOST_NAMED} more"]
    lines = "".join(f"\n  - {conflict}" for conflict in conflicts)
    raise InputError(
        f"{run.path} holds a different run, which is left as it is:{lines}\n"
        "Choose another -o. To judge its work again, use `harvey-lab score RUN_DIR -o NEW_DIR`."
    )


def _identity(manifest: Manifest, parts: Collection[str]) -> dict[str, JsonValue]:
    """Give what the user chose: what is under test, and those parts of the fingerprint without their versions."""
    versions = {name: set(keys) for name, keys in VERSION_KEYS.items()}
    chosen = manifest.fingerprint.model_dump(mode="json", include=set(parts), exclude=versions)
    tested = {"model", "sampling", "skill", "mcp_command", "data_set", "split"}
    return manifest.model_dump(mode="json", include=tested) | chosen

"""Describes a run before it starts, and decides whether it may go on in a folder that already holds one."""

import os
import re
import uuid
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.records.fingerprint import (
    answer_part,
    departures,
    differences,
    run_fingerprint,
    version_changes,
    with_versions,
)
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Fingerprint, Manifest, SkillId, has_answers
from harvey_lab.records.versions import KEPT, VERSION_KEYS
from harvey_lab.scoring.answers import load_skill
from harvey_lab.settings import PRESETS, Settings, parse_settings, stored_settings
from harvey_lab.tasks.sources import Source
from harvey_lab.tasks.store import find_task, without_weights

_MOST_NAMED = 8
_RUN_FILES = ("traces.jsonl", "rollouts", "configs", "summary.json", "report.html")
_ROLLOUT_FILE = re.compile(r"/\d+/(output|\w+\.(json|jsonl|json\.gz|log))(?=/|$)")


def file_name(label: str) -> str:
    return re.sub(r"[^\w.-]+", "-", label).strip("-.")[:80] or "run"


def new_run_id(model: str) -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S}-{file_name(model)}-{uuid.uuid4().hex[:4]}"


def describe_run(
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
        skill=SkillId(name=skill.name, digest=skill.digest) if skill else None,
        source=source.spec,
        split=source.split,
        task_set=source.task_set,
        data_set=source.data_set,
        tasks=dict(digests),
        fingerprint=run_fingerprint(settings, agent, answers=answers),
        preset_names=tuple(PRESETS[settings.preset]),
        **judging_fields(settings, source.spec, source.split),
        **details,
    )


def judging_fields(settings: Settings, source: str, split: str | None) -> dict[str, Any]:
    """The manifest's fields that follow from the settings alone."""
    standard_tasks = (source.partition("@")[0], split) == ("hub", "eval")
    return {
        "settings": stored_settings(settings),
        "departures": (*(() if standard_tasks else ("the tasks are not the Hub's eval split",)), *departures(settings)),
    }


def saved_arguments(saved: Manifest) -> dict[str, Any]:
    """The run's environment arguments. One that is newer than the run has the value that the run was made under."""
    names = PRESETS.get(str(saved.settings.get("preset")), {})
    return Settings().model_dump(mode="json", include=set(names)) | KEPT | saved.settings


def as_begun(settings: Settings, run: RunFolder) -> Settings:
    """What the same command meant when the run began, before an upgrade added to its preset or moved a default."""
    if not run.has_manifest:
        return settings
    saved, preset = saved_arguments(run.manifest), PRESETS[settings.preset]
    names = [name for name in KEPT if getattr(settings, name) == Settings.model_fields[name].default]
    if saved.get("preset") == settings.preset:
        added = preset.keys() - run.manifest.preset_names
        names += [name for name in added if getattr(settings, name) == preset[name]]
    begun = parse_settings({name: saved[name] for name in names})
    return settings.model_copy(update={name: getattr(begun, name) for name in names})


def settle_versions(run: RunFolder, wanted: Fingerprint, say: Callable[[str], None]) -> Fingerprint:
    """`wanted`, with the versions under which the run's saved work was played and its scores were given."""
    saved = run.manifest.fingerprint
    used = []
    if any(rollout.has_work for rollout in run.rollouts()):
        used += ["agent", "parser"]
    if any(rollout.is_scored for rollout in run.rollouts()):
        used += ["judge"]
    settled = with_versions(wanted, saved, used)
    if changes := version_changes(wanted, settled):
        say(
            f"A version has changed since this run began: {'; '.join(changes)}. What is saved is kept. "
            "Any rollout that is added under the new version leaves the run unranked."
        )
    return settled


def start_or_resume(run: RunFolder, wanted: Manifest, say: Callable[[str], None]) -> None:
    """Save the manifest. A run already in the folder may gain tasks and rollouts, but change in no other way."""
    if not run.exists:
        if found := [name for name in _RUN_FILES if os.path.lexists(run.path / name)]:
            raise InputError(
                f"{run.path} has no run.json, and a run would overwrite its {found[0]}. Choose another -o."
            )
        _refuse_nested(wanted.tasks)
        run.save_manifest(wanted)
        return
    if not run.has_manifest:
        run.manifest = _recovered(run, wanted)
    saved = run.manifest
    wanted = _with_tasks_as_begun(wanted, saved, say)
    changed = [task for task, digest in wanted.tasks.items() if saved.tasks.get(task, digest) != digest]
    conflicts = [*differences(_identity(wanted), _identity(saved)), *(f"task {task} has changed" for task in changed)]
    if wanted.judged_from not in (None, saved.judged_from):
        conflicts.append(f"its work is not that of the run {wanted.judged_from}")
    refuse(run, conflicts)
    _refuse_nested(saved.tasks | wanted.tasks)
    by_task = {task: max(saved.rollouts_of(task), count) for task, count in wanted.rollouts_by_task.items()}
    merged = {
        "run_id": saved.run_id,
        "created_at": saved.created_at,
        "judged_from": saved.judged_from,
        "preset_names": saved.preset_names,
        "fingerprint": settle_versions(run, wanted.fingerprint, say),
        "submitter": wanted.submitter or saved.submitter,
        "tasks": saved.tasks | wanted.tasks,
        "groups": saved.groups | wanted.groups,
        "rollouts": max(saved.rollouts, wanted.rollouts),
        "rollouts_by_task": saved.rollouts_by_task | by_task,
    }
    run.save_manifest(wanted.model_copy(update=merged))


def _with_tasks_as_begun(wanted: Manifest, saved: Manifest, say: Callable[[str], None]) -> Manifest:
    """A run that 0.1.0 began, as its judge's notes show, goes on ignoring weights, so that its scores stay alike."""
    if saved_arguments(saved)["judge_notes"] != KEPT["judge_notes"]:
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


def _recovered(run: RunFolder, wanted: Manifest) -> Manifest:
    """What a `run.json` that a power cut emptied must have said, going by the rollouts' own records."""
    records = [
        record for task in wanted.tasks if (record := run.rollout(task, 1).record()) and record.status != "error"
    ]
    if not records:
        return wanted
    judge, agent = dict(wanted.fingerprint.judge), dict(wanted.fingerprint.agent)
    for record in records:
        judge |= record.fingerprint.judge
        agent |= record.fingerprint.agent
    return wanted.model_copy(
        update={
            **records[0].model_dump(include={"run_id", "model"}),
            "tasks": wanted.tasks | {record.task: record.fingerprint.task for record in records},
            "fingerprint": Fingerprint(judge=judge, parser=records[0].fingerprint.parser, agent=agent),
        }
    )


def _refuse_nested(task_ids: Collection[str]) -> None:
    """`a` and `a/1` can share `rollouts/a/1/`, but `a/1/output` would lie among the files of `a`."""
    for task_id in task_ids:
        for found in _ROLLOUT_FILE.finditer(task_id):
            if (outer := task_id[: found.start()]) in task_ids:
                raise InputError(f"The task {task_id} would be saved among the files of the task {outer}. Rename one.")


def refuse(run: RunFolder, conflicts: list[str]) -> None:
    if not conflicts:
        return
    if len(conflicts) > _MOST_NAMED:
        conflicts = [*conflicts[:_MOST_NAMED], f"and {len(conflicts) - _MOST_NAMED} more"]
    lines = "".join(f"\n  - {conflict}" for conflict in conflicts)
    raise InputError(
        f"{run.path} holds a different run, which is left as it is:{lines}\n"
        "Choose another -o. To judge its work again, use `harvey-lab score RUN_DIR -o NEW_DIR`."
    )


def chosen_parts(fingerprint: Fingerprint) -> dict[str, JsonValue]:
    """What the user chose: the judge's, parser's and agent's parts without their versions."""
    versions = {name: set(keys) for name, keys in VERSION_KEYS.items()}
    return fingerprint.model_dump(mode="json", include=set(VERSION_KEYS), exclude=versions)


def _identity(manifest: Manifest) -> dict[str, JsonValue]:
    fields = manifest.model_dump(mode="json", include={"model", "sampling", "skill", "data_set", "split"})
    return fields | chosen_parts(manifest.fingerprint)

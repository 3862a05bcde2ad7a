"""`harvey-lab score` on a run folder: finish its judging in place, or judge its work again into a new folder."""

import asyncio
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.files import copy_regular_files, write_atomic, write_in_thread
from harvey_lab.records.episodes import VERIFIERS_CONFIG
from harvey_lab.records.fingerprint import (
    AGENT_LIMITS,
    AGENT_OPTIONS,
    differences,
    parser_part,
    run_fingerprint,
    with_versions,
)
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.model import Manifest, has_answers
from harvey_lab.records.rollout_folder import is_written
from harvey_lab.records.versions import VERSION_KEYS
from harvey_lab.runs.ending import RunOutcome, ending
from harvey_lab.runs.manifest import (
    as_begun,
    chosen_parts,
    judging_fields,
    new_run_id,
    refuse,
    saved_arguments,
    settle_versions,
    start_or_resume,
)
from harvey_lab.runs.prompt_copies import say_if_prompt_edited
from harvey_lab.runs.schedule import Pace, Schedule, Watcher
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import PRESETS, Settings, stored_settings
from harvey_lab.tasks.model import StoredTask
from harvey_lab.tasks.sources import Source, resolve_in_run

_PLAYING = {*AGENT_LIMITS, *AGENT_OPTIONS, "skill"}
_CHECKER = {"checker", "checker_window"}
_AFTER_VERDICTS = {
    "hallucination_check",
    "reward_weights",
    "all_pass_bonus",
    "length_penalty",
    "free_chars",
    "exclude_criteria",
}


def rescoring_arguments(run: RunFolder, given: dict[str, Any]) -> dict[str, Any]:
    """The run's own environment arguments, under those given now."""
    if played := [name for name in given if name in _PLAYING]:
        raise InputError(f"{played[0]} decides how rollouts are played, which scoring cannot change.")
    saved = saved_arguments(run.manifest)
    if saved.get("judge_prompt") and is_written(run.judge_prompt):
        # The original may have been moved or edited since.
        saved["judge_prompt"] = run.judge_prompt
    preset = str(given.get("preset"))
    # A preset stands for every setting that any preset changes, which the saved values would otherwise override.
    replaced = {name for values in PRESETS.values() for name in values} - _PLAYING if preset in PRESETS else set()
    played_with = Settings().model_dump(mode="json", include=_PLAYING)
    return played_with | {name: value for name, value in saved.items() if name not in replaced} | given


async def finish_scoring(
    run: RunFolder, source: Source | None, settings: Settings, pace: Pace, watcher: Watcher
) -> RunOutcome:
    """The judge may still be changed here if it has scored nothing, as after `--no-score`."""
    with run.lock():
        saved = run.manifest
        manifest = _rejudged(run, source, settings)
        # Work keeps the text of the parser that read it, whichever version is installed now.
        fingerprint = with_versions(manifest.fingerprint, saved.fingerprint, ["parser"])
        now, before = chosen_parts(fingerprint), chosen_parts(saved.fingerprint)
        conflicts = list(differences(now["parser"], before["parser"]))
        if any(run.rollout(*key).is_scored for key in run.planned()):
            conflicts += differences(now["judge"], before["judge"])
        refuse(run, conflicts)
        rollouts = _as_played(run, watcher)
        waiting = [key for key in rollouts if not (each := run.rollout(*key)).is_scored and each.recover_work()]
        await _check(manifest, waiting, settings)
        fingerprint = settle_versions(run, fingerprint, watcher.say)
        run.save_manifest(manifest.model_copy(update={"fingerprint": fingerprint}))
        say_if_prompt_edited(run, settings, watcher.say)
        if not run.is_training:
            _name_new_judge(run, settings)
        schedule = Schedule(run, settings, pace, watcher)
        async with ending(run, schedule) as outcome:
            await asyncio.to_thread(schedule.plan, rollouts, can_play=False)
            await schedule.finish(None)
    return outcome


async def judge_again(
    old: RunFolder, output: Path, source: Source | None, settings: Settings, pace: Pace, watcher: Watcher
) -> RunOutcome:
    """The old folder is only read."""
    run = RunFolder(output.absolute())
    settings = as_begun(settings, run)
    fresh = {
        "run_id": new_run_id(old.manifest.model),
        "created_at": datetime.now(UTC),
        "judged_from": old.manifest.run_id,
    }
    manifest = _rejudged(old, source, settings).model_copy(update=fresh)
    worked = [key for key in _as_played(old, watcher) if (each := old.rollout(*key)).has_work or each.work()]
    if not worked:
        raise InputError(f"{old.path} holds no finished work to judge.")
    await _check(manifest, worked, settings)
    say_if_prompt_edited(old, settings, watcher.say)
    has_files = any(old.rollout(*key).output.is_dir() for key in worked)
    if not has_files and "tools" in manifest.fingerprint.agent:
        watcher.say(f"{old.path} holds the deliverables' text and not their files, so they are not parsed again.")
        as_read = manifest.fingerprint.model_copy(update={"parser": old.manifest.fingerprint.parser})
        manifest = manifest.model_copy(update={"fingerprint": as_read})

    still_good = _still_good(manifest.fingerprint.judge, old.manifest.fingerprint.judge)
    if still_good:
        watcher.say("The judges are the same, so their verdicts are kept and not paid for again.")

    async def copy(stored: StoredTask, number: int, folder: RolloutFolder) -> None:
        origin = old.rollout(stored.task.id, number)
        work = await asyncio.to_thread(origin.work)
        assert work is not None
        await write_in_thread(lambda: _copy_files(origin, folder, still_good))
        if has_files and stored.task.kind == "deliverable" and work.parser != parser_part(settings):
            work = work.model_copy(update=dict(await collect_from(folder.output, stored, settings)))
        await write_in_thread(lambda: folder.save_work(work))

    with run.lock():
        start_or_resume(run, manifest, watcher.say)
        if (old.path / "configs").is_dir():
            copy_regular_files(old.path / "configs", run.path / "configs")
            _name_new_judge(run, settings)
        schedule = Schedule(run, settings, pace, watcher)
        async with ending(run, schedule) as outcome:
            await asyncio.to_thread(schedule.plan, worked)
            await schedule.finish(copy)
    return outcome


def _as_played(run: RunFolder, watcher: Watcher) -> list[tuple[str, int]]:
    """The rollouts, but for any of a training folder's whose task was changed later in the training."""
    digests = run.manifest.tasks
    starts = {key: run.rollout(*key).start() if run.is_training else None for key in run.planned()}
    same = [key for key, start in starts.items() if not start or start.digest in ("", digests[key[0]])]
    if changed := len(starts) - len(same):
        watcher.say(f"{changed} rollouts played an earlier version of their task, and are not judged.")
    return same


def _rejudged(run: RunFolder, source: Source | None, settings: Settings) -> Manifest:
    """`source` says where the same tasks are now."""
    saved = run.manifest
    spec, split = (source.spec, source.split) if source else (saved.source, saved.split)
    fingerprint = run_fingerprint(settings, saved.fingerprint.agent, answers=has_answers(saved.groups))
    fields = judging_fields(settings, saved.source, saved.split)
    if settings.judge_prompt == run.judge_prompt:
        fields["settings"]["judge_prompt"] = saved.settings["judge_prompt"]
    if source:
        fields["elsewhere"] = {task: (spec, own) for task, (_, own) in saved.elsewhere.items()}
    return saved.model_copy(update={**fields, "source": spec, "split": split, "fingerprint": fingerprint})


async def _check(manifest: Manifest, rollouts: list[tuple[str, int]], settings: Settings) -> None:
    ids = dict.fromkeys(task_id for task_id, _ in rollouts)
    tasks = await asyncio.to_thread(lambda: [resolve_in_run(manifest, task_id).task for task_id in ids])
    await check_ready(tasks, settings, judging=True)


def _name_new_judge(run: RunFolder, settings: Settings) -> None:
    """Bring Verifiers' config up to date, or `vf-replay` would call the judge that the run first had."""
    path = run.path / VERIFIERS_CONFIG
    try:
        config = json.loads(path.read_bytes())
        saved = config["env"]["taskset"]["task"]
    except (FileNotFoundError, ValueError, KeyError):
        return
    saved |= {name: value for name, value in stored_settings(settings).items() if name not in {*_PLAYING, "sandbox"}}
    saved["judge_prompt"] = settings.judge_prompt and str(run.judge_prompt)
    write_atomic(path, json.dumps(config, indent=2))


def _still_good(now: dict[str, JsonValue], before: dict[str, JsonValue]) -> tuple[str, ...]:
    """The journals to carry over when only the check or the reward changes. With no change, all is asked afresh."""
    changed = {key for key in {*now, *before} if now.get(key) != before.get(key)}.difference(VERSION_KEYS["judge"])
    if not changed or not changed <= _AFTER_VERDICTS | _CHECKER:
        return ()
    return ("verdicts",) if changed & _CHECKER else ("verdicts", "checker_answers")


def _copy_files(origin: RolloutFolder, folder: RolloutFolder, journals: tuple[str, ...]) -> None:
    folder.path.mkdir(parents=True, exist_ok=True)
    if origin.output.is_dir():
        copy_regular_files(origin.output, folder.output)
    if start := origin.start():
        folder.save_start(start)
    if not origin.episode_file.exists() and (episode := origin.episode()):
        folder.save_episode(json.dumps(episode).encode())
    for name in ("episode_file", "ledger", *journals):
        if getattr(origin, name).exists():
            shutil.copyfile(getattr(origin, name), getattr(folder, name))

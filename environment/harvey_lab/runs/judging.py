"""`harvey-lab score`: finishes a run's judging, judges its work again, or scores another agent's results tree."""

import asyncio
import hashlib
import json
import shlex
import shutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.files import copy_regular_files, file_hash, regular_files, write_atomic, write_in_thread
from harvey_lab.models.address import Judge, ModelAddress
from harvey_lab.records.fingerprint import with_versions
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.model import Cost, Manifest, Work, has_answers
from harvey_lab.records.results_tree import TreeResult, find_results, first_scores, score_files
from harvey_lab.records.trust import refuse_links, untrusted
from harvey_lab.records.versions import VERSION_KEYS
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.runs.manifest import (
    as_begun,
    describe_run,
    file_name,
    judging_fields,
    new_run_id,
    refuse_conflicts,
    run_fingerprint,
)
from harvey_lab.runs.run import RolloutKey, Run, RunOptions, RunProgress, RunResult
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import PRESETS, Moves, Settings, moving, parse_settings
from harvey_lab.tasks.sources import Source, resolve_in_run
from lab_rubric.results import Spend


def saved_arguments(run: RunFolder, given: Mapping[str, Any], judge_flags: Mapping[str, Any]) -> dict[str, Any]:
    """Give a run's own settings, for `given` and the `--judge-…` flags to override. No command reads them otherwise.

    Raises `InputError` if it names an address, a variable, a file or code that this user has not vouched for.
    """
    played = moving(Moves.LIMITS, Moves.PLAY, Moves.SUBJECT)
    if named := [name for name in given if name in played]:
        raise InputError(f"{named[0]} decides how rollouts are played, which scoring cannot change.")
    refuse_links(run.path)
    if Path.cwd().is_relative_to(run.path.resolve()) and Path(".env").exists():
        raise InputError(f"A .env inside {run.path} could send your keys to a proxy. Run this from another folder.")
    saved = dict(run.manifest.settings)
    foreign = untrusted(saved, run.manifest.signature)
    preset = {name: value for name, value in PRESETS.get(str(given.get("preset")), {}).items() if name not in played}
    if saved.get("judge_prompt") and run.judge_prompt.is_file():
        preset = {"judge_prompt": run.judge_prompt} | preset  # The original may have been moved or edited since.
    if "panel" in foreign and (judge_flags.get("judge_model") or judge_flags.get("judges")):
        preset = {"panel": [Judge()]} | preset
    elif "panel" in foreign and (judge_flags.get("judge_base_url") or judge_flags.get("judge_provider")):
        sampling = {"model", "api", *(Judge.model_fields.keys() - ModelAddress.model_fields.keys())}
        panel = [judge.model_dump(include=sampling) for judge in parse_settings({"panel": saved["panel"]}).panel]
        preset = {"panel": panel} | preset
    if refused := [name for name in foreign if name not in {*given, *preset, *played}]:
        typed = "".join(f"\n  {_flags_for(name, saved[name])}" for name in refused)
        raise InputError(
            f"Nothing shows that you made {run.path}, so what it names outside itself is not used unasked. If these "
            f"are right, add them to the command; otherwise give values of your own:{typed}"
        )
    # A preset must not fill in how the rollouts were played.
    return Settings().model_dump(mode="json", include=set(played)) | saved | preset


def _flags_for(name: str, value: Any) -> str:
    with suppress(ValueError):
        judges = parse_settings({"panel": value}).panel if name == "panel" else []
        places = {(judge.base_url or "URL", judge.key_var) for judge in judges}
        if len(places) == 1 and not any(judge.headers or judge.provider for judge in judges):
            ((url, key_var),) = places
            return shlex.join(["--judge-base-url", url, "--judge-key-var", key_var])
    return shlex.join(["--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}"])


def waiting_for_verdicts(run: RunFolder) -> list[RolloutKey]:
    return [key for key in run.planned() if (each := run.rollout(*key)).has_work and not each.is_scored]


async def finish_scoring(
    folder: RunFolder, source: Source | None, settings: Settings, options: RunOptions, progress: RunProgress
) -> RunResult:
    """Judge what a run has left unjudged. The judge may be changed if it has scored nothing, as after `--no-score`."""
    manifest = await _rejudged(folder, source, settings, progress)
    # Work keeps the text of the parser that read it, whichever version is installed now.
    fingerprint = with_versions(manifest.fingerprint, folder.manifest.fingerprint, ["parser"])
    rollouts = _as_played(folder, progress)
    await _check(manifest, set(waiting_for_verdicts(folder)).intersection(rollouts), settings, folder.manifest)
    return await Run(folder, settings.model_copy(update={"skill": None}), options, progress).finish(
        manifest.model_copy(update={"fingerprint": fingerprint}), rollouts
    )


async def judge_again(
    old: RunFolder, output: Path, source: Source | None, settings: Settings, options: RunOptions, progress: RunProgress
) -> RunResult:
    """Judge a run's work into a new folder, which keeps the old one's date. The old folder is only read."""
    before = old.manifest
    manifest = await _rejudged(old, source, settings, progress)
    manifest = manifest.model_copy(update={"run_id": new_run_id(before.model), "judged_from": before.run_id})
    worked = [key for key in _as_played(old, progress) if old.rollout(*key).has_work]
    if not worked:
        raise InputError(f"{old.path} holds no finished work to judge.")
    await _check(manifest, worked, settings, before)
    has_files = any(old.rollout(*key).output.is_dir() for key in worked)
    if not has_files and "tools" in manifest.fingerprint.agent:
        progress.say(f"{old.path} holds the deliverables' text and not their files, so they are not parsed again.")
        as_read = manifest.fingerprint.model_copy(update={"parser": before.fingerprint.parser})
        manifest = manifest.model_copy(update={"fingerprint": as_read})
    if journals := _journals_still_good(manifest.fingerprint.judge, before.fingerprint.judge):
        progress.say("The judges are the same, so their verdicts are kept and not paid for again.")

    async def copy(rollout: Rollout, number: int) -> None:
        stored, folder = rollout.stored, rollout.folder
        origin = old.rollout(stored.task.id, number)
        work = await asyncio.to_thread(origin.work)
        assert work is not None and folder is not None
        await write_in_thread(lambda: _copy_files(origin, folder, journals))
        if has_files and stored.task.kind == "deliverable" and work.parser != manifest.fingerprint.parser:
            work = work.model_copy(update=dict(await collect_from(folder.output, stored, settings)))
        await rollout.hand_in(work)

    skill = old.skill if old.skill.exists() else None
    run = Run(RunFolder(output.absolute()), settings.model_copy(update={"skill": skill}), options, progress)
    return await run.finish(manifest, worked, nullcontext(copy))


def _as_played(run: RunFolder, progress: RunProgress) -> list[RolloutKey]:
    """List the rollouts, but for any of a training folder's whose task was changed later in the training."""
    digests = run.manifest.tasks
    starts = {key: run.rollout(*key).start() if run.is_training else None for key in run.planned()}
    same = [key for key, start in starts.items() if not start or start.digest in ("", digests[key[0]])]
    if changed := len(starts) - len(same):
        progress.say(f"{changed} rollouts played an earlier version of their task, and are not judged.")
    return same


async def _rejudged(run: RunFolder, source: Source | None, settings: Settings, progress: RunProgress) -> Manifest:
    """Give the run's manifest under these settings. `source` says where the same tasks are now."""
    saved = run.manifest
    spec, split = (source.spec, source.split) if source else (saved.source, saved.split)
    fingerprint = await run_fingerprint(settings, saved.fingerprint.agent, answers=has_answers(saved.groups))
    saved_as = {}
    if settings.judge_prompt == run.judge_prompt and "judge_prompt" not in untrusted(saved.settings, saved.signature):
        saved_as["judge_prompt"] = original = str(saved.settings["judge_prompt"])
        with suppress(OSError):
            if Path(original).read_bytes() != run.judge_prompt.read_bytes():
                progress.say(
                    f"{original} has changed, and the run's own copy is used. To judge with it, set it, with -o."
                )
    fields = judging_fields(settings, saved.source, saved.split, fingerprint.agent, **saved_as)
    if source:
        fields["elsewhere"] = {task: (spec, own) for task, (_, own) in saved.elsewhere.items()}
    return saved.model_copy(update={**fields, "source": spec, "split": split, "fingerprint": fingerprint})


async def _check(manifest: Manifest, rollouts: Collection[RolloutKey], settings: Settings, saved: Manifest) -> None:
    ids = dict.fromkeys(task_id for task_id, _ in rollouts)
    tasks = await asyncio.to_thread(lambda: [resolve_in_run(manifest, task_id).task for task_id in ids])
    was, now = (each.fingerprint.judge.get("exclude_criteria") for each in (saved, manifest))
    await check_ready(tasks, settings, judging=True, begun=ids if was == now else ())


def _journals_still_good(now: Mapping[str, JsonValue], before: Mapping[str, JsonValue]) -> tuple[str, ...]:
    """Name those to carry over when only the check or the reward changes. With no change, all is asked afresh."""
    changed = {key for key in {*now, *before} if now.get(key) != before.get(key)}
    changed -= set(VERSION_KEYS["judge"]) - {"prompt"}
    if not changed or not changed <= set(moving(Moves.REWARD, Moves.CHECKER)):
        return ()
    return ("verdicts", "checker_answers") if changed.isdisjoint(moving(Moves.CHECKER)) else ("verdicts",)


def _copy_files(origin: RolloutFolder, folder: RolloutFolder, journals: tuple[str, ...]) -> None:
    """Copy all but the work and its score."""
    if origin.output.is_dir():
        copy_regular_files(origin.output, folder.output)
    if start := origin.start():
        folder.save_start(start)
    left = {"start.json", "work.json", "scores.json", "unscored.json", ".lock"}
    left |= {getattr(origin, name).name for name in ("verdicts", "checker_answers") if name not in journals}
    for file in origin.path.glob("*"):
        if file.is_file() and file.name not in left:
            shutil.copyfile(file, folder.path / file.name)
    if not (folder.transcript_file.exists() or folder.episode_file.exists()) and (episode := origin.episode()):
        folder.save_episode(json.dumps(episode).encode())


_AGENT: dict[str, JsonValue] = {"harness": "another agent's results tree"}


def check_tree(tree: Path) -> None:
    """Refuse a folder that holds no results. This needs no tasks, so it can come before their download."""
    if not any(result.has_output for result in find_results(tree)):
        raise InputError(f"{tree} is neither a run folder (it has no run.json) nor a results tree (it has no output/).")


async def score_tree(
    tree: Path, output: Path | None, source: Source, settings: Settings, options: RunOptions, progress: RunProgress
) -> list[RunResult]:
    """Score each agent of a results tree into a run folder of its own.

    Without `output`, the run folders go inside the tree, and each result that has no `scores.json` gains one.
    """
    found = find_results(tree, source.areas)
    results = [result for result in found if result.has_output]
    if bare := [result.folder for result in found if not result.has_output]:
        progress.say(f"{len(bare)} of {len(found)} results have no output/ and are left out, such as {bare[0]}.")
    if unknown := [result for result in results if not result.known]:
        message = (
            f"{len(unknown)} of {len(results)} results name no task in {source.spec}, such as {unknown[0].folder}."
        )
        if len(unknown) == len(results):
            raise InputError(f"{message} Say where their tasks are with --tasks.")
        progress.say(f"{message} They are left out.")
    by_agent: defaultdict[str, dict[tuple[str, int], TreeResult]] = defaultdict(dict)
    for result in results:
        if result.known:
            numbered = by_agent[result.label]
            number = next(n for n in range(1, len(numbered) + 2) if (result.task, n) not in numbered)
            numbered[result.task, number] = result
    await check_ready([source.task(result.task) for result in results if result.known], settings, judging=True)
    await get_launcher(settings, progress.say)

    outcomes = []
    for label, numbered in by_agent.items():
        path = output if output and len(by_agent) == 1 else (output or tree / "harvey-lab-scores") / file_name(label)
        run = RunFolder(path.absolute())
        outcomes.append(await _score_agent(run, label, numbered, source, settings, options, progress))
        if output is None:
            _write_back(run, numbered, progress)
        if outcomes[-1].stopped or outcomes[-1].interrupted:
            break
    return outcomes


async def _score_agent(
    run: RunFolder,
    label: str,
    results: dict[tuple[str, int], TreeResult],
    source: Source,
    settings: Settings,
    options: RunOptions,
    progress: RunProgress,
) -> RunResult:
    settings = as_begun(settings, run)
    counts = dict(results.keys())
    begun = run.manifest.tasks if run.exists else {}
    digests = await asyncio.to_thread(
        lambda: {task: source.store(task, despite_slips=task in begun).digest for task in counts}
    )
    groups = await asyncio.to_thread(lambda: {task: source.task(task).groups for task in counts})
    origins = await asyncio.to_thread(lambda: {key: _origin(result) for key, result in results.items()})
    by_task = {task: count for task, count in counts.items() if count > 1}
    manifest = await describe_run(
        label, source, digests, settings, _AGENT, groups=groups, rollouts=1, rollouts_by_task=by_task
    )

    async def take_in(rollout: Rollout, number: int) -> None:
        assert rollout.folder is not None
        key = (rollout.stored.task.id, number)
        made = results[key].folder
        parsed = await collect_from(made / "output", rollout.stored, settings, rollout.folder.output)
        await rollout.hand_in(Work(**dict(parsed), cost=_recorded_cost(made), agent=_AGENT, origin=origins[key]))

    async def refuse_changed() -> None:
        saved = ((key, run.rollout(*key).work()) for key in results)
        changed = [results[key].folder for key, work in saved if work and work.origin != origins[key]]
        refuse_conflicts(run, [f"{folder} is not what was scored in its place" for folder in changed])

    return await Run(run, settings, options, progress).finish(
        manifest, list(results), nullcontext(take_in), once_locked=refuse_changed
    )


def _origin(result: TreeResult) -> str:
    digest = hashlib.sha256(result.folder.name.encode(errors="replace"))
    for file in regular_files(result.folder / "output"):
        digest.update(bytes(file.relative_to(result.folder)) + bytes.fromhex(file_hash(file)))
    return digest.hexdigest()


def _recorded_cost(result: Path) -> Cost:
    """Read the tokens and time that the result's own `scores.json` reports. Their price is not known."""
    counts = {"input_tokens", "output_tokens"}
    cost = first_scores(result).cost or Cost()
    model = Spend(dollars=None, **cost.model_dump(include=counts))
    return Cost(**cost.model_dump(include={*counts, "wall_clock_seconds"}), model=model)


def _write_back(run: RunFolder, results: dict[tuple[str, int], TreeResult], progress: RunProgress) -> None:
    kept = 0
    for key, result in results.items():
        if not (rollout := run.rollout(*key)).is_scored:
            continue
        ours = (rollout.path / "scores.json").read_bytes()
        if theirs := score_files(result.folder):
            kept += theirs[0].read_bytes() != ours
        else:
            write_atomic(result.folder / "scores.json", ours)
    if kept:
        progress.say(
            f"{kept} results already had a scores.json or a pair, which is kept. The new scores are in {run.path}."
        )

"""`harvey-lab score` on another agent's results tree: one run folder for each agent in it."""

import asyncio
import hashlib
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.files import file_hash, regular_files, write_atomic
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.lab_scores import first_scores, score_files
from harvey_lab.records.model import Cost, Work
from harvey_lab.records.results_tree import TreeResult, find_results
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.runs.manifest import as_begun, describe_run, file_name, refuse_conflicts
from harvey_lab.runs.run import Run, RunOptions, RunProgress, RunResult
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import Settings
from harvey_lab.tasks.sources import Source
from lab_rubric.results import Spend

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

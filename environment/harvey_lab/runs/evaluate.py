"""`eval run`: check everything that can be checked for free, then do whatever the run folder still lacks."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from harvey_lab.agent.baselines import has_solution, needs_judge
from harvey_lab.errors import InputError
from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.records.folder import RunFolder
from harvey_lab.rollout.live import agent_fingerprint
from harvey_lab.runs.ending import RunOutcome, ending
from harvey_lab.runs.manifest import as_begun, describe_run, start_or_resume
from harvey_lab.runs.outside_agent import command_runner
from harvey_lab.runs.prompt_copies import keep_skill
from harvey_lab.runs.request import RunRequest
from harvey_lab.runs.schedule import Runner, Schedule, Watcher
from harvey_lab.runs.unscorable import accept_corrections, tasks_to_skip
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.scoring import answers
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.scoring.quote_sources import checks_quotes
from harvey_lab.tasks.model import LabTask, StoredTask
from harvey_lab.tasks.sources import Source


async def evaluate(request: RunRequest, source: Source, tasks: Sequence[LabTask], watcher: Watcher) -> RunOutcome:
    if request.output:
        request = replace(request, settings=as_begun(request.settings, RunFolder(request.output)))
    settings = request.settings
    _check_model(request, tasks)
    judging = request.pace.score and needs_judge(request.model)
    await check_ready(tasks, settings, judging=judging)
    digests, needs_sandbox, quoting = await _store(source, tasks)
    launcher = await get_launcher(settings, watcher.say) if needs_sandbox else None
    skipped = await tasks_to_skip(quoting, RunFolder(request.output) if request.output else None, settings, watcher.say)
    agent: dict[str, JsonValue]
    if request.agent_command:
        agent = {"command": request.agent_command, "task_timeout": settings.task_timeout}
    else:
        has_tools = any(task.kind == "deliverable" for task in tasks)
        agent = agent_fingerprint(settings, launcher.facts if launcher and has_tools else None)
    manifest = describe_run(
        request.model,
        source,
        digests,
        settings,
        agent,
        groups={task.id: task.groups for task in tasks},
        base_url=request.endpoint.base_url if request.endpoint else None,
        api=request.api,
        sampling=request.sampling,
        rollouts=request.rollouts,
        submitter=request.submitter,
    )
    run = RunFolder((request.output or Path("runs", manifest.run_id)).absolute())
    with run.lock():
        await accept_corrections(run, digests, settings)
        start_or_resume(run, manifest, watcher.say)
        keep_skill(run, settings)
        watcher.say(f"Run folder: {run.path}")
        schedule = Schedule(run, settings, request.pace, watcher)
        rollouts = [
            (task.id, number) for task in tasks if task.id not in skipped for number in range(1, request.rollouts + 1)
        ]
        async with ending(run, schedule) as outcome:
            must_play = await asyncio.to_thread(schedule.plan, rollouts)
            if must_play and judging:
                await schedule.check_judges(tasks)
            playing = _runner(request, run, agent, launcher.name if launcher else None) if must_play else nullcontext()
            async with playing as runner:
                await schedule.finish(runner)
    return outcome


def _check_model(request: RunRequest, tasks: Sequence[LabTask]) -> None:
    if request.model == "oracle" and (unsolved := [task.id for task in tasks if not has_solution(task)]):
        raise InputError(
            f"`oracle` plays reference solutions, and {len(unsolved)} of {len(tasks)} tasks have none, such as "
            f"{unsolved[0]}. Choose tasks that have one (`--tasks samples` do), or a real model."
        )
    if any(map(answers.needs_model, tasks)):
        check_key(request)


def check_key(request: RunRequest) -> None:
    key_var = request.endpoint.key_var if request.endpoint else NO_KEY
    key = os.environ.get(key_var, "")
    if key != key.strip() or not (key.isascii() and key.isprintable()):
        # The HTTP client would refuse it at every try, and quote it in its error.
        raise InputError(f"{key_var} holds characters that no key has, such as a line break. Paste the key again.")
    if key_var != NO_KEY and not key:
        raise InputError(
            f"The model's key is missing: set {key_var} in the environment or in .env, or name another variable "
            "with -k. `-m oracle --tasks samples` needs no key."
        )


async def _store(source: Source, tasks: Sequence[LabTask]) -> tuple[dict[str, str], bool, list[StoredTask]]:
    """Each task's content hash, whether any task needs a sandbox, and the tasks that have a `quote` check."""
    digests, needs_sandbox, quoting = {}, False, []
    for task in tasks:
        # One at a time, because Ctrl-C has to wait for the thread.
        stored = await asyncio.to_thread(source.store, task.id)
        digests[task.id] = stored.digest
        needs_sandbox |= task.kind == "deliverable" or bool(stored.documents.files)
        if checks_quotes(task):
            quoting.append(stored)
    return digests, needs_sandbox, quoting


def _runner(
    request: RunRequest, run: RunFolder, agent: dict[str, JsonValue], sandbox: str | None
) -> AbstractAsyncContextManager[Runner]:
    if request.agent_command:
        return nullcontext(command_runner(request.agent_command, request.settings, agent))
    from harvey_lab.runs.model_runner import model_runner  # Imports Verifiers, which takes seconds.

    return model_runner(request, run, sandbox)

"""`eval run`: checks all that can be checked for free, and then does whatever the run folder still lacks."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from harvey_lab.errors import InputError
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.passwords import refuse_secret_fields
from harvey_lab.records.folder import RunFolder
from harvey_lab.rollout.baselines import BASELINES, has_solution, needs_judge
from harvey_lab.rollout.loop import play_to_work
from harvey_lab.rollout.rollout import agent_fingerprint
from harvey_lab.rollout.sub_model import sub_model_endpoint
from harvey_lab.runs.manifest import as_begun, describe_run
from harvey_lab.runs.outside_agent import OutsideAgent
from harvey_lab.runs.run import Player, Run, RunOptions, RunProgress, RunResult
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.text_cache import convert_sources
from harvey_lab.scoring import answers
from harvey_lab.scoring.preflight import check_extraction_keys, check_quote_sources, check_ready, checks_quotes
from harvey_lab.settings import NAME_A_SUB_MODEL, Settings
from harvey_lab.tasks.faults import Fault, TaskFaultError
from harvey_lab.tasks.model import Documents, LabTask, StoredTask
from harvey_lab.tasks.sources import Source
from harvey_lab.tasks.store import find_task
from lab_rubric.errors import faults_in


class _Sampling(BaseModel):
    """The fields whose types every API agrees on. Others are for the provider to check."""

    model_config = ConfigDict(strict=True)

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    reasoning_effort: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    extra_body: dict[str, JsonValue] | None = None


_NOT_SAMPLING = {
    "stream": "replies are streamed where the endpoint can",
    "stream_options": "replies are streamed where the endpoint can",
    "n": "only one reply is used. -r asks for more rollouts",
    "model": "-m names it",
    "input": "the task supplies it",
    "messages": "the task supplies them. --skill adds to the system prompt",
    "tools": "the sandbox supplies them",
}


def _check_sampling(sampling: dict[str, JsonValue]) -> None:
    refuse_secret_fields(sampling, "-S")
    try:
        fields = (_Sampling.model_validate(sampling).extra_body or {}) | sampling
        _Sampling.model_validate(fields)
        json.dumps(fields, allow_nan=False)
    except ValidationError as error:
        raise InputError(f"-S: {faults_in(error)[0]}.") from None
    except ValueError:
        raise InputError("-S and -T take only finite numbers.") from None
    for name, reason in _NOT_SAMPLING.items():
        if fields.get(name) not in (None, 1 if name == "n" else False):
            raise InputError(f"-S cannot set `{name}`: {reason}.")


@dataclass(frozen=True)
class RunRequest:
    """What `eval run` was asked to do."""

    model: str
    settings: Settings
    address: ModelAddress | None = None
    """None when no model is called through us."""
    outside_agent: OutsideAgent | None = None
    sampling: dict[str, JsonValue] = field(default_factory=dict)
    rollouts: int = 1
    options: RunOptions = field(default_factory=RunOptions)
    workers: int = 0
    output: Path | None = None
    submitter: str | None = None

    def __post_init__(self) -> None:
        _check_sampling(self.sampling)

    @property
    def fields(self) -> dict[str, JsonValue]:
        """The sampling as it is sent: `extra_body` is merged in, and a null leaves its field out."""
        fields = (_Sampling.model_validate(self.sampling).extra_body or {}) | self.sampling
        unsent = ("extra_body", "stream", "stream_options")
        return {name: value for name, value in fields.items() if value is not None and name not in unsent}


async def evaluate(request: RunRequest, source: Source, tasks: Sequence[LabTask], progress: RunProgress) -> RunResult:
    earlier = RunFolder(request.output.absolute()) if request.output else None
    settings = as_begun(request.settings, earlier) if earlier else request.settings
    check_model(request, tasks)
    judging = request.options.score and needs_judge(request.model)
    begun = earlier.manifest.tasks if earlier and earlier.exists else {}
    await check_ready(tasks, settings, judging=judging, begun=begun)
    digests, documents, quoting = await _store(source, tasks, begun)
    needs_sandbox = bool(documents) or any(task.kind == "deliverable" for task in tasks)
    launcher = await get_launcher(settings, progress.say) if needs_sandbox else None
    if launcher:
        await convert_sources(launcher, documents, settings)
    skipped = await _tasks_to_skip(quoting, begun, settings, progress)
    has_tools, outside = any(task.kind == "deliverable" for task in tasks), request.outside_agent
    agent = agent_fingerprint(settings, launcher.facts if launcher and has_tools else None)
    manifest = await describe_run(
        request.model,
        source,
        digests,
        settings,
        outside.fingerprint(settings, agent) if outside else agent,
        mcp_command=outside and outside.mcp_command,
        groups={task.id: task.groups for task in tasks},
        **(request.address.model_dump(include={"base_url", "api"}) if request.address else {}),
        sampling=request.sampling,
        rollouts=request.rollouts,
        submitter=request.submitter,
    )
    run = Run(earlier or RunFolder(Path("runs", manifest.run_id).absolute()), settings, request.options, progress)

    async def once_locked() -> None:
        await _accept_corrections(run.folder, digests, settings)
        progress.say(f"Run folder: {run.folder.path}")

    @asynccontextmanager
    async def player() -> AsyncIterator[Player]:
        # This finds a budget that the run has spent, or a dead judge, before a model is paid for more work.
        await check_ready(tasks, run.settings, judging=judging, trial=True, begun=begun)
        if outside:
            async with outside.player(run, source) as play:
                yield play
        elif request.workers:
            from harvey_lab.runs.workers import worker_player  # Imports Verifiers, which takes seconds.

            # `auto` is settled here, so that no worker can settle it another way.
            settled = run.settings.model_copy(update={"sandbox": launcher.name} if launcher else {})
            async with worker_player(run, settled, request.address, request.fields, request.workers) as play:
                yield play
        else:
            fields = request.fields
            yield lambda rollout, _: play_to_work(rollout, request.address, fields)

    rollouts = [(task.id, n) for task in tasks if task.id not in skipped for n in range(1, request.rollouts + 1)]
    return await run.finish(manifest, rollouts, player(), once_locked=once_locked)


def check_model(request: RunRequest, tasks: Sequence[LabTask]) -> None:
    if request.model == "oracle" and (unsolved := [task.id for task in tasks if not has_solution(task)]):
        raise InputError(
            f"`oracle` plays reference solutions, and {len(unsolved)} of {len(tasks)} tasks have none, such as "
            f"{unsolved[0]}. Choose tasks that have one (`--tasks samples` do), or a real model."
        )
    if request.address and any(map(answers.needs_model, tasks)):
        request.address.endpoint()
    settings = request.settings
    if request.options.score and request.model not in BASELINES:
        check_extraction_keys(tasks, settings)
    if request.outside_agent:
        if settings.asks_itself:
            raise InputError(NAME_A_SUB_MODEL)
        request.outside_agent.check(settings)
    if settings.sub_model and not settings.asks_itself:
        sub_model_endpoint(settings.sub_model)


async def _store(
    source: Source, tasks: Sequence[LabTask], begun: Collection[str]
) -> tuple[dict[str, str], set[Documents], list[StoredTask]]:
    """Store the tasks. Give their digests, their documents, and those that have a `quote` check."""
    digests, documents, quoting = {}, set(), []
    for task in tasks:
        # One at a time, because Ctrl-C has to wait for the thread.
        stored = await asyncio.to_thread(source.store, task.id, despite_slips=task.id in begun)
        digests[task.id] = stored.digest
        if stored.documents.files:
            documents.add(stored.documents)
        if checks_quotes(task):
            quoting.append(stored)
    return digests, documents, quoting


async def _find_unscorable(tasks: Iterable[StoredTask], settings: Settings) -> dict[str, tuple[Fault, ...]]:
    found = {}
    for stored in tasks:
        try:
            await check_quote_sources(stored, settings)
        except TaskFaultError as error:
            found[stored.task.id] = error.faults
    return found


async def _tasks_to_skip(
    tasks: Iterable[StoredTask], begun: Collection[str], settings: Settings, progress: RunProgress
) -> set[str]:
    """Find tasks that no rollout could be scored on. Those that the run has not `begun` raise `TaskFaultError`."""
    found = await _find_unscorable(tasks, settings)
    if new := [fault for task_id, faults in found.items() if task_id not in begun for fault in faults]:
        raise TaskFaultError(new)
    for faults in found.values():
        progress.say(f"Skipping {faults[0]}. Correct the `source` and run this again: its saved work is then scored.")
    return set(found)


async def _accept_corrections(run: RunFolder, digests: Mapping[str, str], settings: Settings) -> None:
    """Let a locked run take a task in which only a faulty `source` was changed. No agent saw that, so work stands."""
    if not run.exists:
        return
    corrected = {}
    for task_id, digest in digests.items():
        if (saved := run.manifest.tasks.get(task_id, digest)) != digest:
            old, new = find_task(saved), find_task(digest)
            if (
                old
                and new
                and _without_sources(old) == _without_sources(new)
                and await _find_unscorable([old], settings)
            ):
                corrected[task_id] = digest
    if corrected:
        run.save_manifest(run.manifest.model_copy(update={"tasks": run.manifest.tasks | corrected}))


def _without_sources(stored: StoredTask) -> object:
    return stored.documents.digest, stored.task.model_dump(exclude={"criteria": {"__all__": {"check": {"source"}}}})

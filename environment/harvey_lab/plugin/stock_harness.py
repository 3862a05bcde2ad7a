"""Lets one of Verifiers' own harnesses play a task: staged in Verifiers' runtime, parsed in a fresh sandbox of ours."""

import asyncio
import io
import re
import tarfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import cast

import verifiers.v1 as vf

from harvey_lab.errors import InputError, LabError
from harvey_lab.models.failures import UnparsedCallError, ends_in_a_call
from harvey_lab.records.fingerprint import stock_harness_part
from harvey_lab.records.model import Parsed, Work
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.rollout.prompt import opening
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.collection import collect_archive
from harvey_lab.sandboxes.connection import Limits
from harvey_lab.sandboxes.docker.image import Recipe
from harvey_lab.scoring.collect import as_told, collect_request, documents_to_answer_from, parse_collected
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.skill import load_skill
from harvey_lab.verifiers_internals import Task, Trace, take_back
from lab_rubric.results import Spend

_ARCHIVE = "/tmp/harvey-lab.tar"
_MOST_BYTES = 256 << 20
# The deliverables go first, so that they survive the cut if the agent has filled the folder.
_PACK = f'cd /workspace/output && {{ tar -cf - -- "$@" . 2>/dev/null; }} | head -c {_MOST_BYTES} > {_ARCHIVE}'
_SIGNALLED = re.compile(r" exited (-\d+|1(29|[3-9]\d)):")
_STOP_REASONS = {"agent_timeout": "task_timeout"}


async def play(agent: vf.Agent, task: Task, stored: StoredTask, on_trace: Callable[[Trace], None]) -> Trace:
    settings = cast(Settings, task.config)
    is_answer = isinstance(stored.task, AnswerTask)
    if isinstance(agent.runtime_config, vf.SubprocessConfig) and agent.harness.EXECUTES_CODE:
        raise InputError("The subprocess runtime would run the model's commands on this machine. Use `docker`.")
    documents: Mapping[str, str] = await documents_to_answer_from(stored, settings) if is_answer else {}
    if not is_answer:
        await get_launcher(settings)
    told = await as_told(stored, settings)
    *system, user = opening(stored, told, facts=None, documents=documents, guidance=task.data.system_prompt)
    limits = Limits()
    placed = task.with_data(
        prompt=user.text,
        system_prompt=system[0].text if system else None,
        timeout=vf.TaskTimeout(agent=settings.task_timeout),
    )
    if not isinstance(agent.runtime_config, vf.SubprocessConfig):
        placed = placed.with_data(
            image=await _image(agent.runtime_config, settings),
            workdir="/workspace",
            network_allow=[],
            resources=vf.TaskResources(cpu=limits.cpus, memory=limits.memory_mb and limits.memory_mb / 1024),
        )
    if agent.limits.max_turns is None:
        agent.limits = replace(agent.limits, max_turns=settings.max_turns)
    # Verifiers would score while its container still runs.
    placed.scoring_deferred = True
    async with _provision(agent, placed) as runtime:
        trace = await agent.run(placed, runtime=runtime, on_trace=on_trace)
        if _killed_its_harness(trace) and await runtime.alive():
            trace.ok = True
            trace.stop("sandbox_broken", override=True)
            try:
                await placed.finalize(trace, runtime)
            except (vf.RolloutError, LabError) as error:
                trace.record_error(error)
    if trace.ok and "work" in trace.info:
        try:
            await task.score(trace)
        except vf.RolloutError as error:
            trace.record_error(error)
    return trace


@asynccontextmanager
async def _provision(agent: vf.Agent, task: Task) -> AsyncIterator[vf.Runtime]:
    async with agent.provision(task) as runtime:
        try:
            yield runtime
        finally:
            take_back(runtime)


def _killed_its_harness(trace: Trace) -> bool:
    """These harnesses share a container with the agent's commands. Killing one must not spare a rollout its score."""
    error = trace.last_error
    if trace.ok or error is None or error.type != "HarnessError":
        return False
    return bool(_SIGNALLED.search(error.message)) and any(message.tool_calls for message in trace.assistant_messages)


async def _image(runtime: vf.RuntimeConfig, settings: Settings) -> str:
    """Choose the image that the user gave Verifiers' runtime, else ours."""
    chosen: str = getattr(runtime, "image", "")
    if chosen != type(runtime).model_fields["image"].default:
        return chosen
    if settings.sandbox_image:
        return settings.sandbox_image
    if not isinstance(runtime, vf.DockerConfig):
        raise InputError(f"Name the image that `harvey-lab image build` made for {runtime.type}, in sandbox_image.")
    await get_launcher(settings.model_copy(update={"sandbox": "docker"}))  # which builds it
    return Recipe.installed().tag


async def stage(rollout: Rollout, runtime: vf.Runtime) -> None:
    rollout.ledger.hold(runtime.type)
    if isinstance(rollout.stored.task, AnswerTask):
        return
    await runtime.write(_ARCHIVE, await asyncio.to_thread(_workspace, rollout.stored.documents.root, rollout.settings))
    unpack = f"mkdir -p /workspace/output && tar -C /workspace -xf {_ARCHIVE} && rm {_ARCHIVE}"
    result = await runtime.run(["sh", "-c", unpack], {})
    if result.exit_code:
        raise vf.SandboxError(f"Could not stage the documents in /workspace: {result.stderr.strip()[-500:]}")


def _workspace(documents: Path, settings: Settings) -> bytes:
    skills = {entry.name: entry for entry in Path(str(files("lab_image")), "skills").iterdir()}
    if settings.skill and (skill := load_skill(settings.skill)).files:
        skills[skill.folder_name] = skill.stored()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(documents, "documents")
        for name, source in skills.items():
            archive.add(source, f"skills/{name}")
    return packed.getvalue()


async def collect(rollout: Rollout, trace: Trace, runtime: vf.Runtime) -> Work:
    settings, stored = rollout.settings, rollout.stored
    prices, client = rollout.prices, trace.agent.config.client
    rollout.turns = trace.num_turns
    if not any(message.tool_calls for message in trace.assistant_messages) and ends_in_a_call(
        trace.last_reply, [tool.name for tool in trace.tools], may_be_quoted=False
    ):
        raise UnparsedCallError
    for call in trace.calls:
        if call.error is None:
            model, usage = call.model or "", _raw_usage(call.usage)
            rollout.ledger.add(
                Spend() if model in BASELINES else prices.spend(model, usage, client.base_url if client else None)
            )
    for message in trace.assistant_messages:
        for tool_call in message.tool_calls or ():
            rollout.count(tool_call.name)
    parsed = Parsed()
    if not isinstance(stored.task, AnswerTask):
        request = collect_request(stored.task, await as_told(stored, settings))
        output = rollout.folder.output if rollout.folder else None
        packed = await _output(runtime, stored.task.deliverables)
        collection = await collect_archive(await get_launcher(settings), packed, request, settings, output)
        parsed = await parse_collected(collection, stored, settings)
    rollout.ledger.hold(None)
    assert trace.agent.config.harness is not None
    agent = stock_harness_part(settings, trace.agent.config.harness.id, getattr(runtime.info, "image", runtime.type))
    rollout.stop_reason = _STOP_REASONS.get(rollout.stop_reason or "", rollout.stop_reason)
    return await rollout.hand_in(rollout.work_of(parsed, trace.last_reply, agent))


async def _output(runtime: vf.Runtime, names: tuple[str, ...]) -> bytes:
    """Fetch a tar of the output folder. An agent that removed the folder, or `tar`, has handed in nothing."""
    try:
        async with asyncio.timeout(120):
            await runtime.run(["sh", "-c", f"rm -rf {_ARCHIVE}; {_PACK}", "sh", *names], {})
            packed: bytes = await runtime.read(_ARCHIVE, max_bytes=_MOST_BYTES)
            return packed
    except (vf.SandboxError, TimeoutError):
        if await runtime.alive():
            return b""
        raise


def _raw_usage(usage: vf.Usage | None) -> dict[str, object] | None:
    if usage is None:
        return None
    return {
        "prompt_tokens": usage.input_tokens,
        "prompt_cache_hit_tokens": usage.cached_input_tokens,
        "completion_tokens": usage.completion_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost": usage.cost,
    }

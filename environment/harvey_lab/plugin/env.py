"""The Verifiers env: plays one task with our harness or one of Verifiers', and saves what came of it."""

import asyncio
import copy
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import verifiers.v1 as vf

from harvey_lab.errors import LabError
from harvey_lab.files import cache_dir, write_in_thread
from harvey_lab.models.endpoints import NO_KEY, PRIME, provider_at
from harvey_lab.models.passwords import MASK, masked, masked_fields
from harvey_lab.plugin import stock_harness
from harvey_lab.plugin.harness import BaselineServer, HarveyLabHarness, SavedConfig
from harvey_lab.plugin.task import HarveyLabTask, HarveyLabTaskset, HarveyLabTasksetConfig
from harvey_lab.records.folder import RunFolder
from harvey_lab.rollout.baselines import BASELINES, needs_judge, replies
from harvey_lab.rollout.loop import WorkerJob
from harvey_lab.rollout.rollout import Rollout, describe_start
from harvey_lab.scoring.preflight import check_extraction_keys, check_quote_sources, check_ready
from harvey_lab.settings import Settings, load_keys, parse_settings, refuse_unknown
from harvey_lab.tasks.sources import refuse_default_split
from harvey_lab.verifiers_internals import (
    Episode,
    SubprocessRuntimeInfo,
    Task,
    Trace,
    TraceTask,
    episode_json,
    load_prime_config,
)

__all__ = ["HarveyLabEnv", "HarveyLabHarness", "HarveyLabTaskset", "load_environment"]

# Verifiers leaves `ok` true when one of these stages times out, which would read as a reward of 0.
_OUR_TIMEOUTS = ("setup_timeout", "finalize_timeout", "scoring_timeout")
_ONLY_TOOLS = "The harvey-lab harness runs commands only through its six tools."


class EmptyRuntime(vf.Runtime):
    """Lent to Verifiers, so that it provisions none: the rollout opens a sandbox of its own."""

    def __init__(self) -> None:
        super().__init__()
        # A trace can record only Verifiers' own kinds of runtime. The fingerprint names the real sandbox.
        self.config = vf.SubprocessConfig()
        self.info = SubprocessRuntimeInfo()

    async def start(self) -> None:
        return None

    async def run(self, argv: list[str], env: dict[str, str]) -> vf.ProgramResult:
        raise vf.SandboxError(_ONLY_TOOLS)

    async def write(self, path: str, data: bytes) -> None:
        raise vf.SandboxError(_ONLY_TOOLS)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        raise vf.SandboxError(_ONLY_TOOLS)


class HarveyLabEnvConfig(SavedConfig, vf.SingleAgentEnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.DockerConfig())
    """Its runtime serves only Verifiers' own harnesses. Ours opens the sandbox that the task's settings name."""
    save_dir: Path | None = None
    """Keep each rollout's deliverables, transcript, verdicts and score under this folder."""
    worker_of: WorkerJob | None = None
    """Set by `harvey-lab eval run --workers`: play that run's rollouts into its folder, and leave the judging to it."""


class HarveyLabEnv(vf.SingleAgentEnv, vf.Env[HarveyLabEnvConfig]):
    config: HarveyLabEnvConfig

    def __init__(self, config: HarveyLabEnvConfig) -> None:
        load_keys()
        if config.agent.client:
            config.agent.client = _with_own_key(config.agent.client)
        super().__init__(config)
        self._baselines = BaselineServer()
        self._unjudged = RunFolder(cache_dir() / "unjudged" / uuid.uuid4().hex[:12])
        """Without a `save_dir`, a rollout is kept here until it has a score, so that a judge's outage loses nothing."""

    async def start(self) -> None:
        await self._baselines.start()

    async def stop(self) -> None:
        await self._baselines.stop()
        if not any(self._unjudged.path.rglob("work.json")):
            shutil.rmtree(self._unjudged.path, ignore_errors=True)

    async def run_episode(
        self,
        task: Task,
        ctx: vf.ModelContext,
        *,
        on_trace: Callable[[Trace], None] | None = None,
        on_discard: Callable[[Trace], None] | None = None,
    ) -> Episode:
        ours = cast(HarveyLabTask, copy.copy(task))
        episode: Episode = vf.Episode(
            task=TraceTask(type=type(task).__name__, data=task.data, key=task.key, hash=task.hash)
        )
        try:
            if self.config.worker_of:
                await self.config.worker_of.play(await ours.stored(), ours.config, ours.data.rollout or 1)
                return episode.model_copy(update={"ok": True})
            ours.rollout = await self._new_rollout(ours, ctx)
        except (LabError, OSError) as error:
            return episode.model_copy(update={"errors": [vf.Error(type=type(error).__name__, message=str(error))]})
        if not self.config.save_dir:
            ours.if_unjudged = f" The deliverables are kept. To judge them: harvey-lab score {self._unjudged.path}"
        ctx = replace(ctx, client=self._client(ctx, ours.config))

        def on_new_trace(trace: Trace) -> None:
            _mask_secrets(trace)
            if on_trace:
                on_trace(trace)

        try:
            episode = await super().run_episode(cast(Task, ours), ctx, on_trace=on_new_trace, on_discard=on_discard)
        finally:
            with suppress(OSError):
                await write_in_thread(partial(self._put_away, ours.rollout, episode))
        return episode

    async def _new_rollout(self, task: HarveyLabTask, ctx: vf.ModelContext) -> Rollout:
        stored = await task.stored()
        start = describe_start(
            stored,
            task.config,
            source=task.data.source,
            split=task.data.split,
            model=ctx.model,
            base_url=None if ctx.model in BASELINES else ctx.client.base_url,
            sampling=ctx.sampling.model_dump(mode="json", exclude_none=True),
            use=ctx.client.type,
        )
        if self.config.save_dir:
            return await asyncio.to_thread(Rollout.in_save_dir, stored, task.config, start, self.config.save_dir)
        return Rollout(stored, task.config, start, await asyncio.to_thread(self._unjudged.add_rollout, start))

    def _put_away(self, rollout: Rollout, episode: Episode) -> None:
        assert rollout.folder is not None
        if not self.config.save_dir and (rollout.work is None or rollout.folder.is_scored):
            shutil.rmtree(rollout.folder.path)
            return
        if episode.traces and not rollout.folder.transcript_file.exists():
            rollout.folder.save_episode(episode_json(episode))
        if rollout.record is None:
            errors = [*episode.errors, *(error for trace in episode.traces for error in trace.errors)]
            rollout.save_unscored(errors[-1].message if errors else "The episode was cancelled.")

    async def run(self, task: Task, agents: vf.Agents) -> None:
        agent, ours = agents.agent, cast(HarveyLabTask, task)
        split = cast(HarveyLabTasksetConfig, self.config.taskset).split
        if agent.ctx.client.type == "train" and split is None:
            refuse_default_split(ours.data.source, ours.data.split)
        stored, judging = await ours.stored(), needs_judge(agent.ctx.model)
        # The taskset, or the run that this is a worker of, has checked the exclusions.
        await check_ready(
            [stored.task],
            ours.config,
            judging=judging,
            trial=True,
            save_dir=self.config.save_dir,
            begun=[stored.task.id],
        )
        await check_quote_sources(stored, ours.config)
        if agent.ctx.model not in BASELINES:
            check_extraction_keys([stored.task], ours.config)
        script = replies(agent.ctx.model, stored.task) if agent.ctx.model in BASELINES else None
        scripted: list[str] = []

        def on_trace(trace: Trace) -> None:
            if script:
                self._baselines.scripts[trace.id] = script
                scripted.append(trace.id)

        try:
            if isinstance(agent.harness, HarveyLabHarness):
                trace = await agent.run(task, runtime=EmptyRuntime(), on_trace=on_trace)
            else:
                trace = await stock_harness.play(agent, task, stored, on_trace)
        finally:
            for trace_id in scripted:
                del self._baselines.scripts[trace_id]
        if trace.stop_condition in _OUR_TIMEOUTS:
            trace.record_error(vf.TaskError(f"The rollout has no score: it ended in {trace.stop_condition}."))

    def _client(self, ctx: vf.ModelContext, settings: Settings) -> vf.ClientConfig:
        if ctx.model in BASELINES:
            return vf.EvalClientConfig(base_url=self._baselines.base_url, api_key_var=NO_KEY)
        client = _with_own_key(ctx.client)
        if client.timeout.read is not None:
            return client
        # Otherwise a provider that hangs would run the sandbox's lifetime out, and be scored as a slow model.
        timeout = client.timeout.model_copy(update={"read": settings.model_timeout})
        return client.model_copy(update={"timeout": timeout})


def _with_own_key(client: vf.ClientConfig) -> vf.ClientConfig:
    """Keep Prime's key, which Verifiers sends to any address by default, from every server but Prime's.

    A config that has crossed to an env server no longer shows what was typed, so the default cannot be told apart.
    """
    if client.api_key_var != PRIME.key_var:
        return client
    if client.base_url in (os.environ.get("PRIME_INFERENCE_URL"), load_prime_config().get("inference_url")):
        return client
    provider = provider_at(client.base_url) if client.base_url.startswith("https://") else None
    return client.model_copy(update={"api_key_var": provider.key_var if provider else ""})


def _mask_secrets(trace: Trace) -> None:
    """Mask the password, headers and keys in the trace's copy of its config, which is saved and may be uploaded."""
    config = trace.agent.config
    client, sampling = config.client, config.sampling
    if client:
        shown = {"base_url": masked(client.base_url), "headers": dict.fromkeys(client.headers, MASK)}
        client = client.model_copy(update=shown)
    sampling = sampling and sampling.model_copy(update=masked_fields(sampling.model_extra or {}))
    trace.agent.config = config.model_copy(update={"client": client, "sampling": sampling})


def env_config(taskset_id: str, taskset: dict[str, Any], settings: Settings, **env: Any) -> HarveyLabEnvConfig:
    return HarveyLabEnvConfig.model_validate(
        {"taskset": {"id": taskset_id, **taskset, "task": settings.model_dump(exclude_unset=True)}, **env}
    )


def load_environment(**arguments: Any) -> HarveyLabEnv:
    """Build the env from settings, and from `tasks`, `split` and `selection` for its taskset."""
    for_taskset = HarveyLabTasksetConfig.model_fields.keys() - {"id", "task"}
    refuse_unknown(arguments, [*Settings.model_fields, *for_taskset])
    taskset = {name: arguments.pop(name) for name in for_taskset if name in arguments}
    if "tasks" in taskset:
        taskset["tasks"] = str(taskset["tasks"])
    return HarveyLabEnv(env_config("harvey-lab", taskset, parse_settings(arguments)))

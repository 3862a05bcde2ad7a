"""The Verifiers env: plays one task with our harness or one of Verifiers', and saves what came of it."""

import asyncio
import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import verifiers.v1 as vf

from harvey_lab.agent import stock_harness
from harvey_lab.agent.baseline_server import BaselineServer
from harvey_lab.agent.baselines import BASELINES, needs_judge, replies
from harvey_lab.agent.empty_runtime import EmptyRuntime
from harvey_lab.files import write_in_thread
from harvey_lab.harness import HarveyLabHarness
from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.model import Start, Work
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.scoring.quote_sources import check_quote_sources
from harvey_lab.settings import Settings, load_keys, parse_settings, refuse_unknown, stored_settings
from harvey_lab.task import HarveyLabTask
from harvey_lab.tasks.sources import refuse_default_split
from harvey_lab.taskset import HarveyLabTasksetConfig
from harvey_lab.verifiers_internals import Episode, Task, Trace, episode_json

# Verifiers leaves `ok` true when one of these stages times out, which would read as a reward of 0.
_OUR_TIMEOUTS = ("setup_timeout", "finalize_timeout", "scoring_timeout")


class HarveyLabEnvConfig(vf.SingleAgentEnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(runtime=vf.DockerConfig())
    """Its runtime serves only Verifiers' own harnesses. Ours opens the sandbox that the task's settings name."""
    save_dir: Path | None = None
    """Keep each rollout's deliverables, verdicts and score under this folder."""
    defer_scoring: bool = False
    """Leave rollouts unscored. `harvey-lab eval run` sets this, and judges the saved work itself."""


class HarveyLabEnv(vf.SingleAgentEnv, vf.Env[HarveyLabEnvConfig]):
    config: HarveyLabEnvConfig

    def __init__(self, config: HarveyLabEnvConfig) -> None:
        load_keys()
        super().__init__(config)
        self._baselines = BaselineServer()

    async def start(self) -> None:
        await self._baselines.start()

    async def stop(self) -> None:
        await self._baselines.stop()

    async def run_episode(
        self,
        task: Task,
        ctx: vf.ModelContext,
        *,
        on_trace: Callable[[Trace], None] | None = None,
        on_discard: Callable[[Trace], None] | None = None,
    ) -> Episode:
        task = copy.copy(task)
        ours = cast(HarveyLabTask, task)
        ours.scoring_deferred = self.config.defer_scoring
        if self.config.save_dir:
            ours.folder = await asyncio.to_thread(_folder, RunFolder(self.config.save_dir), ours, ctx)
        ctx = replace(ctx, client=self._client(ctx, ours.config))
        episode = await super().run_episode(task, ctx, on_trace=on_trace, on_discard=on_discard)
        if ours.folder:
            await write_in_thread(partial(_save, episode, ours.folder))
        return episode

    async def run(self, task: Task, agents: vf.Agents) -> None:
        agent, ours = agents.agent, cast(HarveyLabTask, task)
        split = cast(HarveyLabTasksetConfig, self.config.taskset).split
        if agent.ctx.client.type == "train" and split is None:
            refuse_default_split(ours.data.source, ours.data.split)
        stored = await ours.stored()
        judging = not ours.scoring_deferred and needs_judge(agent.ctx.model)
        await check_ready([stored.task], ours.config, judging=judging, trial=True)
        await check_quote_sources(stored, ours.config)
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
        if ctx.client.timeout.read is not None:
            return ctx.client
        # Otherwise a provider that hangs would run the sandbox's lifetime out, and be scored as a slow model.
        timeout = ctx.client.timeout.model_copy(update={"read": settings.model_timeout})
        return ctx.client.model_copy(update={"timeout": timeout})


def _folder(run: RunFolder, task: HarveyLabTask, ctx: vf.ModelContext) -> RolloutFolder:
    data = task.data
    if data.rollout:
        return run.rollout(data.id, str(data.rollout))
    start = Start(
        task=data.id,
        digest=data.digest,
        source=data.source,
        split=data.split,
        model=ctx.model,
        base_url=None if ctx.model in BASELINES else ctx.client.base_url,
        sampling=ctx.sampling.model_dump(mode="json", exclude_none=True),
        settings=stored_settings(task.config),
    )
    return run.add_rollout(start)


def _save(episode: Episode, folder: RolloutFolder) -> None:
    folder.save_episode(episode_json(episode))
    for trace in episode.traces:
        if "work" in trace.info:
            folder.save_work(Work.model_validate(trace.info["work"]))


def env_config(taskset_id: str, taskset: dict[str, Any], settings: Settings, **env: Any) -> HarveyLabEnvConfig:
    return HarveyLabEnvConfig.model_validate(
        {"taskset": {"id": taskset_id, **taskset, "task": settings.model_dump(exclude_unset=True)}, **env}
    )


def load_environment(**arguments: Any) -> HarveyLabEnv:
    """The env, from environment arguments, and `tasks`, `split` and `selection` for its taskset."""
    for_taskset = HarveyLabTasksetConfig.model_fields.keys() - {"id", "task"}
    refuse_unknown(arguments, [*Settings.model_fields, *for_taskset])
    taskset = {name: arguments.pop(name) for name in for_taskset if name in arguments}
    if "tasks" in taskset:
        taskset["tasks"] = str(taskset["tasks"])
    return HarveyLabEnv(env_config("harvey-lab", taskset, parse_settings(arguments)))

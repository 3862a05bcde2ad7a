"""Plays a run's rollouts through the Verifiers env, in this process or in workers."""

import gc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import verifiers.v1 as vf

from harvey_lab.env import HarveyLabEnv, HarveyLabEnvConfig, env_config
from harvey_lab.errors import LabError
from harvey_lab.files import write_atomic
from harvey_lab.harness import ProviderRefusal
from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.records.episodes import VERIFIERS_CONFIG
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.runs.request import ModelAddress, RunRequest
from harvey_lab.runs.schedule import ModelRefusedError, Runner
from harvey_lab.runs.worker_pool import workers
from harvey_lab.settings import parse_settings
from harvey_lab.task import HarveyLabData
from harvey_lab.tasks.model import StoredTask
from harvey_lab.verifiers_internals import Episode, EvalConfig

RunEpisode = Callable[[HarveyLabData], Awaitable[Episode]]

# The env replaces this with its own loopback server; no model is called.
_NO_ENDPOINT = ModelAddress("http://127.0.0.1:9", NO_KEY)


@asynccontextmanager
async def model_runner(request: RunRequest, run: RunFolder, sandbox: str | None) -> AsyncIterator[Runner]:
    manifest = run.manifest
    # `auto` is settled here, so that no worker can settle it another way.
    settings = parse_settings(manifest.settings | ({"sandbox": sandbox} if sandbox else {}))
    if settings.skill:
        settings = settings.model_copy(update={"skill": run.skill})
    harness = {"id": request.taskset_id, "api": request.api, "direct": request.direct, "sampling": request.fields}
    agent = {"runtime": {"type": "docker"}, "harness": harness}
    config = env_config(request.taskset_id, {"tasks": manifest.source, "split": manifest.split}, settings, agent=agent)
    endpoint = request.endpoint or _NO_ENDPOINT
    sampling = vf.SamplingConfig.model_validate(request.sampling)
    client = vf.EvalClientConfig(base_url=endpoint.base_url, api_key_var=endpoint.key_var)
    ctx = vf.ModelContext(model=request.model, client=client, sampling=sampling)
    saved = EvalConfig(
        env=config, model=ctx.model, client=client, sampling=sampling, num_rollouts=manifest.rollouts, push=False
    )
    write_atomic(run.path / VERIFIERS_CONFIG, saved.model_dump_json(indent=2))

    config = config.model_copy(update={"save_dir": run.path, "defer_scoring": True})
    # Verifiers' modules hold a great many objects, which every full collection would otherwise walk.
    gc.freeze()
    async with workers(config, ctx, request.workers) if request.workers else _in_process(config, ctx) as run_episode:

        async def play(stored: StoredTask, number: int, folder: RolloutFolder) -> None:
            episode = await run_episode(HarveyLabData.of(stored, manifest.source, manifest.split, number))
            if not folder.has_work:
                raise _failure(episode)

        yield play


@asynccontextmanager
async def _in_process(config: HarveyLabEnvConfig, ctx: vf.ModelContext) -> AsyncIterator[RunEpisode]:
    env = HarveyLabEnv(config)

    async def run_episode(data: HarveyLabData) -> Episode:
        (slot,) = env.slots(env.taskset.task_type()(data, config.taskset.task))
        return await env.run_slot(slot, ctx)

    async with env.serving():
        yield run_episode


def _failure(episode: Episode) -> LabError:
    error = [*episode.errors, *(error for trace in episode.traces for error in trace.errors)][-1]
    if error.type == ProviderRefusal.__name__:
        return ModelRefusedError(error.message)
    return LabError(f"{error.type}: {error.message}")

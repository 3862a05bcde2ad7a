"""The peer: a plain Verifiers taskset on its stock Docker runtime and `bash` harness.

It is given every advantage that a careful user could give it: our image with the harness's packages baked in,
the documents as one archive, an open network (cutting it costs another container), and a reward that parses nothing.
"""

import asyncio
import io
import sys
import tarfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import verifiers.v1 as vf

from harvey_lab.models.endpoints import NO_KEY
from support.stock import stock_image

__all__ = ["StockTaskset"]


def runtime_config() -> vf.DockerConfig:
    return vf.DockerConfig(image=stock_image(), workdir="/workspace", cpu=1, memory=2)


@cache
def _archive(documents: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.add(documents, "documents")
    return packed.getvalue()


async def stage(runtime: vf.Runtime, documents: Path) -> None:
    await runtime.write("/tmp/documents.tar", _archive(documents))
    result = await runtime.run(["sh", "-c", "mkdir output && tar -xf /tmp/documents.tar"], {})
    assert result.exit_code == 0, result.stderr


class StockData(vf.TaskData):
    documents: Path


class StockTask(vf.Task[StockData]):
    async def setup(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        await stage(runtime, self.data.documents)

    async def finalize(self, trace: vf.Trace, runtime: vf.Runtime) -> None:
        trace.info["note"] = (await runtime.read("/workspace/output/note.md")).decode()

    @vf.reward
    async def settled(self, trace: vf.Trace) -> float:
        return float("settled" in trace.info["note"])


class StockTaskset(vf.Taskset[StockTask, vf.TasksetConfig]):
    def load(self) -> Iterator[StockTask]:
        return iter(())


async def play(task: Path, base_url: str, rollouts: int) -> tuple[float, int]:
    """Seconds from the first start to the last score, with all at once, and how many earned the full reward."""
    agent = {"harness": {"id": "bash"}, "runtime": runtime_config().model_dump()}
    env = vf.SingleAgentEnv(vf.SingleAgentEnvConfig.model_validate({"taskset": {"id": __name__}, "agent": agent}))
    client = vf.EvalClientConfig(base_url=base_url, api_key_var=NO_KEY)
    ctx = vf.ModelContext(model="scripted", client=client, sampling=vf.SamplingConfig())
    played = StockTask(StockData(prompt="Review the documents.", documents=task / "documents"), vf.TaskConfig())
    async with env.serving():
        began = time.perf_counter()
        episodes = await asyncio.gather(*(env.run_slot(slot, ctx) for slot in env.slots(played, rollouts)))
        seconds = time.perf_counter() - began
    traces = [trace for episode in episodes for trace in episode.traces]
    for error in (error for failed in (*episodes, *traces) for error in failed.errors):
        print(f"  stock: {error.message}", file=sys.stderr)
    return seconds, sum(trace.reward == 1 for trace in traces)

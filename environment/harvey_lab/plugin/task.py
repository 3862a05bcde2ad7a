"""Our tasks as Verifiers sees them: small data that names stored content, and the hooks around one rollout."""

import asyncio
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Literal

import verifiers.v1 as vf
from pydantic import Field

from harvey_lab.errors import LabError, SandboxLostError
from harvey_lab.plugin import stock_harness
from harvey_lab.plugin.harness import HarveyLabHarnessConfig, RolloutState, SavedConfig, rollout_of
from harvey_lab.records.migration import migrated
from harvey_lab.records.model import Start, Work
from harvey_lab.records.transcript import score_fields
from harvey_lab.rollout.rollout import Rollout, task_data
from harvey_lab.settings import Settings, load_keys
from harvey_lab.tasks.model import StoredTask
from harvey_lab.tasks.selection import Selection, check_exclusions, select
from harvey_lab.tasks.sources import open_source, resolve
from harvey_lab.verifiers_internals import Trace
from lab_rubric import Frozen


class DeliverableBody(Frozen):
    kind: Literal["deliverable"] = "deliverable"
    area: str
    deliverables: tuple[str, ...]


class AnswerBody(Frozen):
    kind: Literal["answer"] = "answer"
    area: str


class HarveyLabData(vf.TaskData):
    """Holds neither documents nor rubric: any process finds them in the store by `digest`."""

    id: str
    source: str
    split: str | None = None
    digest: str
    body: Annotated[DeliverableBody | AnswerBody, Field(discriminator="kind")]
    rollout: int | None = None
    """The rollout's number in a run folder."""


class HarveyLabTaskConfig(vf.TaskConfig, SavedConfig, Settings):
    """Our settings. They are the task's because `vf-replay` keeps a task's config and drops the env's.

    `SavedConfig` stands before `Settings`, so that it drops retired names before they are refused.
    """


class JudgeFailure(vf.RolloutError):
    """A judge gave no verdict. It has a type of its own, so that a rule in `--env.retries` can pass it over."""


class HarveyLabTask(vf.Task[HarveyLabData, RolloutState, HarveyLabTaskConfig]):
    config: HarveyLabTaskConfig
    rollout: Rollout | None = None
    """Our env gives each episode's copy of the task its own."""
    if_unjudged = ""
    """What to add to a judge's failure."""

    @property
    def key(self) -> str:
        return self.data.id

    @property
    def hash(self) -> str:
        return self.data.digest

    async def stored(self) -> StoredTask:
        data = self.data
        return await asyncio.to_thread(resolve, data.source, data.split, data.id, data.digest)

    async def _rollout(self) -> Rollout:
        data = self.data
        start = Start(task=data.id, source=data.source, split=data.split)
        return self.rollout or Rollout(await self.stored(), self.config, start)

    async def setup(self, trace: Trace, runtime: vf.Runtime) -> None:
        trace.state.keep(rollout := await self._rollout())
        trace.info["signature"] = rollout.start.signature
        rollout.session = trace.id
        try:
            if _is_ours(trace):
                await rollout.open(self.data.system_prompt)
            else:
                await stock_harness.stage(rollout, runtime)
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error

    @vf.stop
    async def sandbox_lifetime(self, trace: Trace) -> bool:
        """Keep the lifetime for one of Verifiers' harnesses, whose commands run between a reply and the next call."""
        if _is_ours(trace) or not self.config.sandbox_minutes or not trace.calls:
            return False
        spans = [(call.time.start, call.time.end, call.error) for call in trace.calls]
        gaps = (
            start - end for (_, end, error), (start, _, _) in pairwise([*spans, (time.time(), 0, None)]) if not error
        )
        return bool(sum(gaps) >= self.config.sandbox_minutes * 60)

    async def finalize(self, trace: Trace, runtime: vf.Runtime) -> None:
        rollout = rollout_of(trace)
        if trace.stop_condition:
            rollout.stop(trace.stop_condition)
        try:
            work = await (rollout.collect() if _is_ours(trace) else stock_harness.collect(rollout, trace, runtime))
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error
        trace.info["work"] = work.model_dump(mode="json")
        trace.state.keep(None)

    @vf.reward
    async def lab_reward(self, trace: Trace) -> float:
        """Score the work: by default, the share of criteria passed.

        With a verdict missing, it raises and stays null.
        """
        load_keys()
        rollout = await self._rollout()
        rollout.work = rollout.work or migrated(Work, trace.info["work"])
        try:
            record = await rollout.score()
        except LabError as error:
            raise JudgeFailure(f"{error}{self.if_unjudged}") from None
        finally:
            if rollout.record:
                fields = score_fields(rollout.record)
                trace.record_metrics(fields["metrics"])
                trace.info.update(fields["info"])
                trace.extra_usage.extend(map(vf.Usage.model_validate, fields["extra_usage"]))
        assert record.reward is not None
        return record.reward


def _is_ours(trace: Trace) -> bool:
    return isinstance(trace.agent.config.harness, HarveyLabHarnessConfig)


class HarveyLabTasksetConfig(vf.TasksetConfig):
    tasks: str = "hub"
    """`hub`, `upstream`, `samples`, or the path of task folders, a copy of the Hub data set, or an answer data set."""
    split: str | None = None
    """`train` or `eval`. Unset means `eval`, which training refuses."""
    selection: Selection = Selection()
    """Which of the source's tasks to load."""
    task: HarveyLabTaskConfig = HarveyLabTaskConfig()


class HarveyLabTaskset(vf.Taskset[HarveyLabTask, HarveyLabTasksetConfig]):  # type: ignore[type-var]
    def load(self) -> Iterator[HarveyLabTask]:
        source = open_source(self.config.tasks, self.config.split or "eval")
        for task in select(source, self.config.selection):
            check_exclusions([task], self.config.task)
            data = task_data(source.store(task.id), source.spec, source.split)
            yield HarveyLabTask(HarveyLabData.model_validate(data), self.config.task)

"""A task as Verifiers sees it: small data that names stored content, and the hooks around one rollout."""

import asyncio
from typing import Annotated, Literal

import verifiers.v1 as vf
from pydantic import BaseModel, ConfigDict, Field

from harvey_lab.agent import stock_harness
from harvey_lab.agent.loop import holds_a_call
from harvey_lab.agent.trace_state import RolloutState, rollout_of
from harvey_lab.errors import SandboxLostError
from harvey_lab.harness import HarveyLabHarnessConfig
from harvey_lab.records.folder import RolloutFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import Work
from harvey_lab.records.trace_fields import score_fields
from harvey_lab.rollout.live import LiveRollout
from harvey_lab.scoring.score import try_scoring
from harvey_lab.settings import Settings, load_keys
from harvey_lab.tasks.model import StoredTask
from harvey_lab.tasks.sources import resolve
from harvey_lab.verifiers_internals import Trace


class DeliverableBody(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Literal["deliverable"] = "deliverable"
    area: str
    deliverables: tuple[str, ...]


class AnswerBody(BaseModel):
    model_config = ConfigDict(frozen=True)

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

    @classmethod
    def of(cls, stored: StoredTask, source: str, split: str | None, rollout: int | None = None) -> "HarveyLabData":
        task = stored.task
        body: DeliverableBody | AnswerBody
        if task.kind == "answer":
            body, prompt = AnswerBody(area=task.area), task.title
        else:
            body, prompt = DeliverableBody(area=task.area, deliverables=task.deliverables), task.instructions
        return cls(
            id=task.id,
            name=task.title,
            prompt=prompt,
            source=source,
            split=split,
            digest=stored.digest,
            body=body,
            rollout=rollout,
        )


class HarveyLabTaskConfig(vf.TaskConfig, Settings):
    """The environment arguments live here because `vf-replay` keeps a task's config and drops the env's."""


class JudgeFailure(vf.RolloutError):
    """Its own type, so that a rule in `--env.retries` can keep the model from being paid twice."""


class HarveyLabTask(vf.Task[HarveyLabData, RolloutState, HarveyLabTaskConfig]):
    config: HarveyLabTaskConfig
    folder: RolloutFolder | None = None
    """Where this rollout's files are kept, if anywhere."""

    @property
    def key(self) -> str:
        return self.data.id

    @property
    def hash(self) -> str:
        return self.data.digest

    async def stored(self) -> StoredTask:
        data = self.data
        return await asyncio.to_thread(resolve, data.source, data.split, data.id, data.digest)

    async def setup(self, trace: Trace, runtime: vf.Runtime) -> None:
        rollout = LiveRollout(await self.stored(), self.config, self.folder)
        trace.state.keep(rollout)
        try:
            if _is_ours(trace):
                await rollout.open(self.data.system_prompt)
            else:
                await stock_harness.stage(rollout, runtime)
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error

    async def finalize(self, trace: Trace, runtime: vf.Runtime) -> None:
        rollout = rollout_of(trace)
        if trace.stop_condition:
            rollout.stop(trace.stop_condition)
        try:
            if _is_ours(trace):
                work = await rollout.collect(trace.last_reply)
            else:
                work = await stock_harness.finish(rollout, trace, runtime)
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error
        as_text = work.reply is None and not work.tool_calls and holds_a_call(trace.last_reply)
        work = work.model_copy(update={"compactions": len(trace.info.get("compactions", ())), "calls_as_text": as_text})
        trace.info["work"] = work.model_dump(mode="json")
        trace.state.keep(None)

    @vf.reward
    async def lab_reward(self, trace: Trace) -> float:
        """By default, the share of criteria passed. With a verdict missing, it raises and stays null."""
        load_keys()
        stored, work = await self.stored(), Work.model_validate(trace.info["work"])
        journal = Journal(self.folder.verdicts if self.folder else None)
        record, _ = await try_scoring(stored, work, self.config, journal)
        fields = score_fields(record)
        trace.record_metrics(fields["metrics"])
        trace.info.update(fields["info"])
        trace.extra_usage.extend(map(vf.Usage.model_validate, fields["extra_usage"]))
        if self.folder:
            await asyncio.to_thread(self.folder.save_record, record)
        if record.reward is None:
            raise JudgeFailure(record.error)
        return record.reward


def _is_ours(trace: Trace) -> bool:
    return isinstance(trace.agent.config.harness, HarveyLabHarnessConfig)

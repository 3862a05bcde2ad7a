"""The agent loop. It runs on the host, so the sandbox needs no network and holds no secret."""

import logging
from pathlib import Path

from pydantic import JsonValue

from harvey_lab.errors import LabError, ModelRefusedError
from harvey_lab.models.address import ModelAddress
from harvey_lab.models.budget import Budget, capped
from harvey_lab.models.failures import AccountError, remedy
from harvey_lab.models.messages import Reply
from harvey_lab.records.folder import RunFolder
from harvey_lab.rollout.baselines import replies
from harvey_lab.rollout.history import CompactingHistory, History
from harvey_lab.rollout.model_calls import ModelCaller, RolloutOver, Route
from harvey_lab.rollout.rollout import NotRebuiltError, Rollout
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import StoredTask
from lab_rubric import Frozen
from lab_rubric.results import Spend

log = logging.getLogger(__name__)


async def play_to_work(rollout: Rollout, address: ModelAddress | None, sampling: dict[str, JsonValue]) -> None:
    """Take a rollout of a run from where it stopped to its saved work. A baseline has no address."""
    try:
        await _attempt(rollout, address, sampling, resume=address is not None)
    except NotRebuiltError as error:
        # To go on would score the model on files that it believes it has, and no later try would do better.
        log.warning("%s is played from its start. %s", rollout.stored.task.id, error)
        afresh = Rollout(rollout.stored, rollout.settings, rollout.start, rollout.folder)
        try:
            await _attempt(afresh, address, sampling, resume=False)
        finally:
            rollout.work, rollout.ledger, rollout.turns = afresh.work, afresh.ledger, afresh.turns


async def _attempt(
    rollout: Rollout, address: ModelAddress | None, sampling: dict[str, JsonValue], *, resume: bool
) -> None:
    try:
        await rollout.open(resume=resume)
        if address and rollout.needs_model:
            if rollout.sub_model:
                rollout.sub_model.use_model_under_test(address.endpoint(), sampling)
            await play(rollout, Route(rollout, address.endpoint(), sampling))
        elif rollout.needs_model:
            script = replies(rollout.start.model, rollout.stored.task)
            while not rollout.stop_reason:
                await rollout.step(Reply(next(script), model=rollout.start.model), Spend())
        await rollout.collect()
    finally:
        await rollout.close()


class WorkerJob(Frozen):
    """What another process needs in order to play a run's rollouts."""

    run: Path
    address: ModelAddress | None
    sampling: dict[str, JsonValue]
    max_cost: float | None
    budget_file: Path

    async def play(self, stored: StoredTask, settings: Settings, number: int) -> None:
        folder = RunFolder(self.run).rollout(stored.task.id, number)
        start = folder.start()
        assert start is not None
        with capped(Budget(self.max_cost, self.budget_file)):
            await play_to_work(Rollout(stored, settings, start, folder), self.address, self.sampling)


async def play(rollout: Rollout, route: Route) -> None:
    """Take turns until the open rollout has a stop reason. A failure that is not the model's raises `LabError`."""
    if not rollout.needs_model:
        return
    try:
        history = await _history(rollout, ModelCaller(rollout, route))
        while not rollout.stop_reason:
            history.add(await rollout.take_turn(await history.next_reply()))
    except RolloutOver as over:
        rollout.stop(over.reason)
    except NotRebuiltError:
        raise
    except LabError as error:
        await rollout.keep_files()
        if not isinstance(error, AccountError):
            raise
        advice = remedy(error, route.client.endpoint)
        raise ModelRefusedError(f"The model's provider refused ({error}). {advice}") from error


async def _history(rollout: Rollout, model: ModelCaller) -> History:
    compacts = rollout.settings.context == "compact"
    if model.is_free or not rollout.tools or not (compacts or rollout.settings.reminders or rollout.has_long_source):
        return History(rollout, model, None)
    if saved := rollout.transcript.replay("window"):
        window = saved["tokens"]
    else:
        rollout.transcript.add("window", tokens=(window := await model.context_window()))
    return (CompactingHistory if compacts else History)(rollout, model, window)

"""Tasks, sandboxes and rewards for TRL's `GRPOTrainer`. Nothing here imports TRL: it only has the shapes TRL takes."""

import asyncio
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from datasets import Dataset
from pydantic import ValidationError

from harvey_lab.errors import InputError
from harvey_lab.rollout.api import open_rollout_async
from harvey_lab.rollout.live import LiveRollout
from harvey_lab.rollout.prompt import opening
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.scoring import answers
from harvey_lab.scoring.collect import document_texts
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import load_keys, parse_settings
from harvey_lab.shared_loop import run_blocking
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.selection import Selection, select
from harvey_lab.tasks.sources import Source, open_source, refuse_default_split
from harvey_lab.trainers.trl.environment import Environment, environment_class
from lab_rubric.errors import faults_in

__all__ = ["TrlAdapter"]

Chosen = Selection | Mapping[str, Any] | None

_FOR_TRL: dict[str, Any] = {"sandbox_minutes": 0, "context": "stop", "vision": False}
"""Over any preset. TRL samples a batch in step, so a rollout waits for the slowest, and it only appends text."""


class TrlAdapter:
    """Give `GRPOTrainer` its `dataset`, `environment_factory` and `lab_reward`.

    `tasks`, `split` and `selection` choose the tasks. `model` and `save_dir` are `open_rollout`'s, and `arguments`
    are the environment arguments. Whatever would stop every rollout, such as a missing key, raises here.
    """

    def __init__(
        self,
        tasks: str | os.PathLike[str] = "hub",
        *,
        split: str | None = None,
        selection: Chosen = None,
        model: str = "",
        save_dir: str | os.PathLike[str] | None = None,
        **arguments: Any,
    ) -> None:
        load_keys()
        arguments = _FOR_TRL | arguments
        self._settings = parse_settings(arguments)
        if self._settings.context != "stop" or self._settings.vision:
            raise InputError("With TRL a rollout is one history of text. Leave out `context` and `vision`.")
        source = open_source(os.fspath(tasks), split)
        if split is None:
            refuse_default_split(source.spec, source.split)
        self._spec = source.spec
        stored = _store(source, selection)
        self.dataset = run_blocking(self._dataset(source, stored))
        """One row for each task: `prompt`, `task` and `split`."""
        self._class = environment_class(run_blocking(self._tools(stored[0])))
        self._open = partial(open_rollout_async, tasks=source.spec, model=model, save_dir=save_dir, **arguments)
        self._made: weakref.WeakSet[Environment] = weakref.WeakSet()

    def eval_dataset(self, split: str | None = None, selection: Chosen = None) -> Dataset:
        """Other tasks of the same source, for the trainer's `eval_dataset`."""
        source = open_source(self._spec, split)
        return run_blocking(self._dataset(source, _store(source, selection)))

    def environment_factory(self) -> Environment:
        made = self._class(self._open)
        self._made.add(made)
        return made

    async def lab_reward(
        self,
        completions: Sequence[Sequence[Mapping[str, Any]]],
        environments: Sequence[Environment] | None = None,
        log_metric: Callable[[str, float], None] = lambda name, value: None,
        **_: object,
    ) -> list[float | None]:
        """Scores a batch at once, and frees its sandboxes. A failure that is not the model's gives None."""
        if environments is None:
            raise InputError("`lab_reward` needs its rollouts: pass the adapter's `environment_factory` too.")
        played = zip(environments, completions, strict=True)
        records = await asyncio.gather(*(environment.rollout.finish(said) for environment, said in played))
        for record in records:
            for name, value in {"failed": float(record is None), **(record.metrics if record else {})}.items():
                log_metric(f"harvey_lab/{name.removeprefix('lab_')}", value)
        return [record.reward if record else None for record in records]

    def close(self) -> None:
        """Free the sandboxes of a batch that was never scored, as when training is interrupted."""
        for environment in list(self._made):
            run_blocking(environment.rollout.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _dataset(self, source: Source, tasks: Sequence[StoredTask]) -> Dataset:
        await check_ready([stored.task for stored in tasks], self._settings, judging=True, trial=True)
        rows = [{"prompt": await self._prompt(each), "task": each.task.id, "split": source.split} for each in tasks]
        return Dataset.from_list(rows)

    async def _prompt(self, stored: StoredTask) -> list[dict[str, str]]:
        """A rollout's opening messages, without the cost of its sandbox."""
        settings = self._settings
        if isinstance(stored.task, AnswerTask):
            facts, documents = None, await document_texts(stored, settings)
        else:
            facts, documents = (await get_launcher(settings)).facts, {}
        return opening(stored, settings, facts=facts, documents=documents, guidance=None).messages

    async def _tools(self, stored: StoredTask) -> list[dict[str, Any]]:
        live = LiveRollout(stored, self._settings)
        try:
            await live.open()
        finally:
            await live.close()
        return live.tools


def _store(source: Source, selection: Chosen) -> list[StoredTask]:
    try:
        chosen = select(source.tasks(), Selection.model_validate(selection or {}))
    except ValidationError as error:
        raise InputError(f"selection: {faults_in(error)[0]}") from None
    played = [task for task in chosen if answers.needs_model(task)]
    if not played:
        raise InputError(f"None of these tasks of {source.spec} calls a model, so there is nothing to train on.")
    return [source.store(task.id) for task in played]

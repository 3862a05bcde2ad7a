"""Tasks, sandboxes and rewards for TRL's `GRPOTrainer`. Nothing here imports TRL: it only has the shapes TRL takes."""

import asyncio
import logging
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, Literal, Self

from datasets import Dataset
from pydantic import ValidationError

from harvey_lab.errors import InputError
from harvey_lab.records.model import RolloutRecord, Start
from harvey_lab.rollout.api import AsyncRollout, chat_form, driven_settings, run_blocking
from harvey_lab.rollout.prompt import opening
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.text_cache import convert_sources
from harvey_lab.scoring import answers
from harvey_lab.scoring.collect import as_told, document_texts
from harvey_lab.scoring.preflight import check_extraction_keys, check_ready
from harvey_lab.settings import load_keys
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.selection import Selection, select
from harvey_lab.tasks.sources import Source, open_source, refuse_default_split
from lab_rubric.errors import faults_in

Chosen = Selection | Mapping[str, Any] | None

_log = logging.getLogger(__name__)
_FAILED = "Error: the sandbox is gone, and the assignment has ended. Make no more calls."
_TYPES = {"string": str, "integer": int, "boolean": bool}


class TrlRollout:
    """One rollout as TRL drives it. TRL shows the model any exception as text, so a failure of ours is kept here."""

    def __init__(self, open_rollout: Callable[[], AsyncRollout]) -> None:
        self.failure: Exception | None = None
        self._open = open_rollout
        self._rollout: AsyncRollout | None = None
        self._calls: list[dict[str, Any]] = []
        self._turn: asyncio.Task[list[str]]

    async def call(self, tool: str, arguments: Mapping[str, object]) -> str:
        """Run a call. TRL starts all of a reply's at once, so they are gathered into one turn, and run in order."""
        position = len(self._calls)
        self._calls.append({"name": tool, "arguments": arguments})
        if position == 0:
            self._turn = asyncio.create_task(self._take_turn())
        return (await self._turn)[position]

    async def finish(self, completion: Sequence[Mapping[str, Any]]) -> RolloutRecord | None:
        """Score the rollout and free its sandbox. A failure that is not the model's gives None."""
        try:
            if self.failure is None:
                rollout, last = await self._opened(), completion[-1]
                if last["role"] == "assistant" and not last.get("tool_calls"):
                    await rollout.step(last)
                else:
                    # TRL stopped at a limit of its own, with the model still at work.
                    rollout.stop("max_tokens")
                return await rollout.score(None if rollout.tools else last.get("content") or "")
        except Exception as error:
            self.failure = error
        finally:
            await self.close()
        _log.warning("A rollout has no reward: %s: %s", type(self.failure).__name__, self.failure)
        return None

    async def close(self) -> None:
        if self._rollout:
            await self._rollout.close()

    async def _opened(self) -> AsyncRollout:
        self._rollout = self._rollout or self._open()
        return await self._rollout

    async def _take_turn(self) -> list[str]:
        calls, self._calls = self._calls, []
        try:
            if self.failure is None:
                answers = await (await self._opened()).step({"role": "assistant", "tool_calls": calls})
                return [answer["content"] for answer in answers]
        except Exception as error:
            self.failure = error
            await self.close()
        return [_FAILED] * len(calls)


class Environment:
    """What TRL pools and resets. TRL makes a tool of each public method, from its signature and docstring."""

    def __init__(self, open_rollout: Callable[..., AsyncRollout]) -> None:
        self._open = open_rollout
        self.rollout = TrlRollout(_not_reset)

    def reset(self, task: str | None = None, split: str | None = None, use: str = "train", **_: object) -> None:
        """Take a row of the data set. The sandbox starts at the first call."""
        if task is None:
            raise InputError("This row has no `task`. Train on the adapter's `dataset`, and keep its columns.")
        run_blocking(self.rollout.close())
        self.rollout = TrlRollout(partial(self._open, task, split=split, use=use))


def _not_reset() -> AsyncRollout:
    raise InputError("The environment has no task: `reset` was not called.")


def environment_class(schemas: Sequence[Mapping[str, Any]]) -> type[Environment]:
    """Make a subclass of `Environment` with a method for each of these tools."""
    # TRL orders tools by attribute and names them by `__name__`. So the prompt lists them as it does in `eval run`.
    tools = {f"tool_{position:02}": _method(**schema["function"]) for position, schema in enumerate(schemas)}
    return type("HarveyLab", (Environment,), tools)


def _method(name: str, description: str, parameters: Mapping[str, Any]) -> Callable[..., Any]:
    # It takes any arguments, so that a wrong one gets the tool's own error, and not Python's.
    async def tool(self: Environment, /, **arguments: object) -> str:
        return await self.rollout.call(name, arguments)

    fields, required = parameters["properties"], parameters.get("required", ())
    hints = {
        field: Literal[tuple(about["enum"])] if "enum" in about else _TYPES[about["type"]]
        for field, about in fields.items()
    }
    declared = [
        Parameter(
            field, Parameter.KEYWORD_ONLY, annotation=hint, default=Parameter.empty if field in required else None
        )
        for field, hint in hints.items()
    ]
    described = "".join(f"\n    {field}: {about['description']}" for field, about in fields.items())
    tool.__name__, tool.__annotations__ = name, hints
    tool.__doc__ = f"{description}\n\nArgs:{described}" if fields else description
    tool.__dict__["__signature__"] = Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *declared])
    return tool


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
        arguments = {"vision": False} | arguments
        self._settings = driven_settings(arguments)
        if self._settings.vision:
            raise InputError("With TRL a rollout is a history of text. Leave out `vision`.")
        source = open_source(os.fspath(tasks), split)
        if split is None:
            refuse_default_split(source.spec, source.split)
        self._spec = source.spec
        self._save_dir = None if save_dir is None else Path(save_dir).expanduser().absolute()
        stored = _store(source, selection)
        self.dataset = run_blocking(self._dataset(source, stored))
        """One row for each task: `prompt`, `task` and `split`."""
        self._class = environment_class(run_blocking(self._tools(stored[0])))
        self._open = partial(AsyncRollout, tasks=source.spec, model=model, save_dir=save_dir, arguments=arguments)
        self._made: weakref.WeakSet[Environment] = weakref.WeakSet()

    def eval_dataset(self, split: str | None = None, selection: Chosen = None) -> Dataset:
        """Other tasks of the same source, for the trainer's `eval_dataset`."""
        source = open_source(self._spec, split)
        return run_blocking(self._dataset(source, _store(source, selection), use="eval"))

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
        """Score a batch at once, and free its sandboxes. A failure that is not the model's gives None."""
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

    async def _dataset(self, source: Source, tasks: Sequence[StoredTask], **columns: str) -> Dataset:
        check_extraction_keys([stored.task for stored in tasks], self._settings)
        await check_ready(
            [stored.task for stored in tasks], self._settings, judging=True, trial=True, save_dir=self._save_dir
        )
        if documents := [each.documents for each in tasks if each.documents.files]:
            await convert_sources(await get_launcher(self._settings), documents, self._settings)
        rows = [{"prompt": await self._prompt(each), "task": each.task.id, "split": source.split} for each in tasks]
        return Dataset.from_list([row | columns for row in rows])

    async def _prompt(self, stored: StoredTask) -> list[dict[str, str]]:
        """Write a rollout's opening messages, without the cost of its sandbox."""
        settings = await as_told(stored, self._settings)
        if isinstance(stored.task, AnswerTask):
            facts, documents = None, await document_texts(stored, settings)
        else:
            facts, documents = (await get_launcher(settings)).facts, {}
        return chat_form(opening(stored, settings, facts=facts, documents=documents, guidance=None))

    async def _tools(self, stored: StoredTask) -> list[dict[str, Any]]:
        rollout = Rollout(stored, self._settings, Start(task=stored.task.id))
        try:
            await rollout.open()
        finally:
            await rollout.close()
        return rollout.tools


def _store(source: Source, selection: Chosen) -> list[StoredTask]:
    try:
        chosen = select(source, Selection.model_validate(selection or {}))
    except ValidationError as error:
        raise InputError(f"selection: {faults_in(error)[0]}") from None
    played = [task for task in chosen if answers.needs_model(task)]
    if not played:
        raise InputError(f"None of these tasks of {source.spec} calls a model, so there is nothing to train on.")
    return [source.store(task.id) for task in played]

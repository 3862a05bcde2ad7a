"""A live rollout that someone else's loop drives, one request at a time. All of it runs on the shared event loop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import write_in_thread
from harvey_lab.models.messages import Message
from harvey_lab.models.prices import Prices
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Start, Work
from harvey_lab.rollout.chat_form import as_dict, read_reply, tool_call
from harvey_lab.rollout.clock import Stopwatch
from harvey_lab.rollout.live import LiveRollout
from harvey_lab.rollout.trace_form import assistant_message, driven_episode
from harvey_lab.sandboxes.client import ToolResult
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.scoring.score import error_record, try_scoring
from harvey_lab.settings import Settings, stored_settings
from harvey_lab.tasks.model import AnswerTask
from harvey_lab.tasks.sources import open_source, open_task


class DrivenRollout:
    live: LiveRollout

    def __init__(self, settings: Settings, model: str) -> None:
        self.images: tuple[str, ...] = ()
        self._settings, self._model = settings, model
        self._source: dict[str, str | None] = {}
        self._lock = asyncio.Lock()
        self._history: list[dict[str, Any]] = []
        self._journal = Journal()
        self._reply: str | None = None
        self._work: Work | None = None
        self._record: RolloutRecord | None = None
        self._failure = "The rollout was closed before it was scored."
        self._thinking: Stopwatch | None = None
        self._closing: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return hasattr(self, "live") and not self._closing

    async def open(self, task: str, tasks: str | None, split: str | None, save_dir: Path | None) -> None:
        async with self._lock:
            self._refuse_if_closed()
            stored = await asyncio.to_thread(open_task, task, tasks, split)
            await check_ready([stored.task], self._settings, judging=True)
            folder = None
            if save_dir:
                source = await asyncio.to_thread(open_source, tasks or task, split)
                self._source = {"source": source.spec, "split": source.split}
                start = Start(
                    task=stored.task.id,
                    digest=stored.digest,
                    source=source.spec,
                    split=source.split,
                    model=self._model,
                    settings=stored_settings(self._settings),
                )
                folder = await asyncio.to_thread(_new_folder, save_dir, start)
                self._journal = Journal(folder.verdicts)
            self.live = LiveRollout(stored, self._settings, folder)
            await self.live.open()
            self._history = list(self.live.messages)
            self._thinking = Stopwatch()

    async def call(self, tool: object, arguments: object) -> str:
        async with self._turn():
            call = tool_call(f"call_{self.live.turns + 1}", tool, arguments)
            self._enter_usage(None)
            (result,) = await self._play(Message("assistant", tool_calls=(call,)))
            return result.text

    async def step(self, message: Any, usage: Any, finish_reason: str | None) -> list[dict[str, Any]]:
        async with self._turn():
            reply = read_reply(message, self.live.turns + 1)
            self._enter_usage(usage)
            return _answers(reply, await self._play(reply, cut_off=finish_reason == "length"))

    async def score(self, reply: str | None) -> RolloutRecord:
        async with self._lock:
            if self._work is None:
                self._refuse_if_closed()
                self._work = await self._collect(reply)
                await self._save(None)
            elif reply is not None and self._work.reply not in (None, reply):
                raise InputError("This rollout has handed in its answer. Open another to score a different one.")
            if self._record is None:
                record, failure = await try_scoring(self.live.stored, self._work, self._settings, self._journal)
                record = record.model_copy(update={"model": self._model})
                await self._save(record)
                if failure:
                    raise failure
                self._record = record
            return self._record

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        if hasattr(self, "live"):
            await self.live.close()  # which ends a call that holds the lock
        async with self._lock:
            if not hasattr(self, "live"):
                return
            self._charge_thinking()
            await self.live.close()
            if self._work is None and self.live.folder:
                live = self.live
                record = error_record(live.stored, live.ledger.total, self._settings, self._journal, self._failure)
                with suppress(LabError):
                    await self._save(record.model_copy(update={"model": self._model}))

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """The time since the last turn is the model's, as a wait for its reply is in our own loop."""
        async with self._lock:
            self._refuse_if_closed()
            self._charge_thinking()
            try:
                yield
            finally:
                self._thinking = None if self.live.stop_reason else Stopwatch()

    def _enter_usage(self, usage: Any) -> None:
        """Of the model call behind a turn. Without it, the model's cost is unknown."""
        if self._work is None:
            spend = Prices.load(self._settings.prices).spend(self._model, usage and as_dict(usage, "usage"))
            self.live.ledger.add(spend)
            if self._settings.context_window and spend.input_tokens:
                self.live.context = (spend.input_tokens + spend.output_tokens, self._settings.context_window)

    def _charge_thinking(self) -> None:
        if self._thinking:
            self.live.clock.charge(self._thinking.stop())
        self._thinking = None

    async def _play(self, reply: Message, *, cut_off: bool = False) -> list[ToolResult]:
        live = self.live
        if live.stop_reason:
            self.images = ()
            return [live.ended] * len(reply.tool_calls)
        self._history.append(assistant_message(reply))
        try:
            results = await live.take_turn([(call.name, call.parsed) for call in reply.tool_calls], cut_off=cut_off)
        except LabError as error:
            self._failure = str(error)
            raise
        self._reply = reply.text
        self._history += _answers(reply, results)
        self.images = tuple(image for result in results for image in result.images)
        return results

    async def _collect(self, reply: str | None) -> Work:
        live = self.live
        if isinstance(live.stored.task, AnswerTask) and live.needs_model:
            if reply is None and not live.stop_reason:
                raise InputError(f"{live.stored.task.id} is an answer task: give `score` the model's reply.")
            if reply is not None:
                if not live.stop_reason:
                    self._enter_usage(None)
                await self._play(Message("assistant", reply))
        self._charge_thinking()
        live.stop("agent_completed")
        return await live.collect(self._reply if reply is None else reply)

    async def _save(self, record: RolloutRecord | None) -> None:
        if folder := self.live.folder:
            try:
                await write_in_thread(partial(self._write, folder, record))
            except OSError as error:
                raise LabError(f"Cannot save the rollout to {folder.path}: {error.strerror}.") from error

    def _write(self, folder: RolloutFolder, record: RolloutRecord | None) -> None:
        if not folder.has_work:
            folder.save_episode(driven_episode(self.live, self._history, self._work, self._model, self._source))
            if self._work:
                folder.save_work(self._work)
        if record:
            folder.save_record(record)

    def _refuse_if_closed(self) -> None:
        if self._closing:
            raise InputError("This rollout is closed, and its sandbox is gone. Call and score it inside its `with`.")


def _new_folder(save_dir: Path, start: Start) -> RolloutFolder:
    run = RunFolder(save_dir)
    try:
        if run.exists:
            raise InputError(f"{save_dir} holds a run, and no command would see rollouts added to it. Choose another.")
        return run.add_rollout(start)
    except OSError as error:
        raise InputError(f"Cannot save rollouts under {save_dir}: {error.strerror}.") from error


def _answers(reply: Message, results: list[ToolResult]) -> list[dict[str, Any]]:
    """A tool message for each call. OpenAI's tool messages hold no images, so those follow in a user message."""
    messages: list[dict[str, Any]] = [
        {"role": "tool", "tool_call_id": call.id, "content": result.text}
        for call, result in zip(reply.tool_calls, results, strict=True)
    ]
    images: list[Mapping[str, Any]] = [
        {"type": "image_url", "image_url": {"url": image}} for result in results for image in result.images
    ]
    return [*messages, {"role": "user", "content": images}] if images else messages

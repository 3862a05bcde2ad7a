"""A rollout that someone else's loop drives, one request at a time, with messages in OpenAI's chat form."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import write_in_thread
from harvey_lab.models.messages import Json, Message, Reply, ToolCall
from harvey_lab.records.model import RolloutRecord
from harvey_lab.rollout.rollout import Rollout, describe_start
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.settings import NAME_A_SUB_MODEL, Settings, parse_settings
from harvey_lab.tasks.model import AnswerTask
from harvey_lab.tasks.sources import open_source, open_task


def driven_settings(arguments: Mapping[str, Any]) -> Settings:
    """Parse settings for a loop that keeps the history itself, which we therefore cannot compact."""
    if arguments.get("context") == "compact":
        raise InputError("Your loop keeps the history, so we cannot compact it. Leave out `context`.")
    settings = parse_settings({**arguments, "context": "stop"})
    if settings.asks_itself:
        raise InputError(NAME_A_SUB_MODEL)
    return settings


class DrivenRollout:
    rollout: Rollout

    def __init__(self, settings: Settings) -> None:
        self.images: tuple[str, ...] = ()
        self._settings = settings
        self._lock = asyncio.Lock()
        self._failure = "The rollout was closed before it was scored."
        self._closing: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return hasattr(self, "rollout") and not self._closing

    async def open(self, task: str, tasks: str | None, split: str | None, save_dir: Path | None, **about: Any) -> None:
        """Find the task and open its rollout. `about` holds fields of its `Start`."""
        async with self._request():
            stored = await asyncio.to_thread(open_task, task, tasks, split)
            if save_dir:
                source = await asyncio.to_thread(open_source, tasks or task, split)
                about |= {"source": source.spec, "split": source.split}
            start = describe_start(stored, self._settings, **about)
            await check_ready([stored.task], self._settings, judging=True, save_dir=save_dir)
            self.rollout = await asyncio.to_thread(Rollout.in_save_dir, stored, self._settings, start, save_dir)
            await self.rollout.open()

    async def call(self, tool: object, arguments: object) -> str:
        async with self._request():
            call = _tool_call(f"call_{self.rollout.turns + 1}", tool, arguments)
            (result,) = await self._step(Reply(Message("assistant", tool_calls=(call,))))
            return result.text

    async def step(self, message: Any, usage: Any, finish_reason: str | None) -> list[Json]:
        async with self._request():
            said, used = _read_reply(message, self.rollout.turns + 1), usage and dict(_as_dict(usage, "usage"))
            return chat_form(
                await self._step(Reply(said, "length" if finish_reason == "length" else "stop", usage=used))
            )

    async def _step(self, reply: Reply) -> list[Message]:
        results = await self.rollout.step(reply)
        self.images = tuple(image for result in results for image in result.images)
        return results

    async def score(self, reply: str | None) -> RolloutRecord:
        rollout = self.rollout
        async with self._request(needs_sandbox=False):
            if rollout.work is None:
                self._refuse_if_closed()
                if isinstance(rollout.stored.task, AnswerTask) and rollout.needs_model and not rollout.stop_reason:
                    if reply is None:
                        raise InputError(f"{rollout.stored.task.id} is an answer task: give `score` the model's reply.")
                    await rollout.step(Reply(Message("assistant", reply)))
                await rollout.collect(reply)
            elif reply is not None and rollout.work.reply not in (None, reply):
                raise InputError("This rollout has handed in its answer. Open another to score a different one.")
            return await rollout.score()

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        if hasattr(self, "rollout"):
            await self.rollout.close()  # which ends a call that holds the lock
        async with self._lock:
            if hasattr(self, "rollout"):
                await self.rollout.close()
                if self.rollout.folder and not self.rollout.record:
                    with suppress(OSError):
                        await write_in_thread(partial(self.rollout.save_unscored, self._failure))

    @asynccontextmanager
    async def _request(self, *, needs_sandbox: bool = True) -> AsyncIterator[None]:
        """Take one request at a time, and keep its failure for the record."""
        async with self._lock:
            if needs_sandbox:
                self._refuse_if_closed()
            try:
                yield
            except LabError as error:
                self._failure = str(error)
                raise
            except OSError as error:
                raise LabError(f"Cannot save the rollout: {error}.") from error

    def _refuse_if_closed(self) -> None:
        if self._closing:
            raise InputError("This rollout is closed, and its sandbox is gone. Call and score it inside its `with`.")


def chat_form(messages: Sequence[Message]) -> list[Json]:
    """Write our own messages in OpenAI's form. Its tool messages hold no images, so those follow in a user message."""
    written: list[Json] = [
        {"role": each.role, **({"tool_call_id": each.answers.id} if each.answers else {}), "content": each.text}
        for each in messages
    ]
    images = [{"type": "image_url", "image_url": {"url": image}} for each in messages for image in each.images]
    return [*written, {"role": "user", "content": images}] if images else written


def _tool_call(call_id: str, name: object, arguments: object) -> ToolCall:
    """Make a call of whatever the model gave as a name and as arguments."""
    try:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=_plain)
    except (TypeError, ValueError, RecursionError):
        text = ""
    return ToolCall(call_id, name if isinstance(name, str) else "", text)


def _read_reply(message: Mapping[str, Any] | BaseModel, turn: int) -> Message:
    """Read an assistant message. A fault inside a call is the model's, and is left for its result to say."""
    fields = _as_dict(message, "message")
    if fields.get("role", "assistant") != "assistant" or not fields.keys() & {"role", "content", "tool_calls"}:
        raise InputError("A turn takes one assistant message in OpenAI's chat form, as in `choices[0].message`.")
    content, calls = fields.get("content") or "", fields.get("tool_calls") or ()
    if isinstance(content, list):
        parts = [_as_dict(part, "message's content") for part in content]
        if any(part.get("type") == "tool_use" for part in parts):
            raise InputError("This message is in Anthropic's form. Give its calls as OpenAI's `tool_calls`.")
        content = "".join(part.get("text") or "" for part in parts)
    return Message(
        "assistant",
        text=str(content),
        reasoning=str(fields.get("reasoning_content") or fields.get("reasoning") or ""),
        tool_calls=tuple(_call(_as_dict(call, "tool call"), f"call_{turn}_{n}") for n, call in enumerate(calls, 1)),
    )


def _as_dict(value: object, what: str) -> Mapping[str, Any]:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    if not isinstance(value, Mapping):
        raise InputError(f"The {what} must be a dict or an SDK's object, not {type(value).__name__}.")
    return value


def _call(call: Mapping[str, Any], spare_id: str) -> ToolCall:
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    return _tool_call(str(call.get("id") or spare_id), function.get("name"), function.get("arguments"))


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)

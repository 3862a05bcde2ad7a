"""The Python API, blocking and async: `open_rollout` for a loop that is not ours, and `score_folder`."""

import asyncio
import atexit
import concurrent.futures
import copy
import json
import os
import threading
import weakref
from collections.abc import AsyncIterator, Coroutine, Generator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import write_in_thread
from harvey_lab.models.messages import Json, Message, Reply, ToolCall
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.rollout.rollout import Rollout, describe_start
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.preflight import check_ready
from harvey_lab.scoring.score import score_work
from harvey_lab.settings import NAME_A_SUB_MODEL, Settings, load_keys, parse_settings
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
        self._failure = ""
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
            if self._failure and not self._lock.locked():
                await self.rollout.keep_files()
            await self.rollout.close()  # which ends a call that holds the lock
        async with self._lock:
            if hasattr(self, "rollout"):
                await self.rollout.close()
                if self.rollout.folder and not self.rollout.record:
                    failure = self._failure or "The rollout was closed before it was scored."
                    with suppress(OSError):
                        await write_in_thread(partial(self.rollout.save_unscored, failure))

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


T = TypeVar("T")
Arguments = Mapping[str, Any] | str | None
"""A call's arguments: a dict, or the JSON text that the model sent."""
StrPath = str | os.PathLike[str]
Fields = Mapping[str, Any] | BaseModel
"""A dict, or the object that an SDK gives in its place."""


class _ApiRollout:
    messages: list[dict[str, Any]]
    """The opening messages, in OpenAI's chat form. The list is yours to extend."""
    tools: list[dict[str, Any]]
    """The tools' schemas, likewise. An answer task has none."""

    def __init__(
        self,
        task: StrPath,
        tasks: StrPath | None,
        split: str | None,
        model: str,
        save_dir: StrPath | None,
        arguments: Mapping[str, Any],
        use: str | None = None,
    ) -> None:
        load_keys()
        self._driven = DrivenRollout(driven_settings(arguments))
        source = None if tasks is None else os.fspath(tasks)
        folder = None if save_dir is None else Path(save_dir).expanduser().absolute()
        self._open = partial(self._driven.open, os.fspath(task), source, split, folder, model=model, use=use)
        self._opened = False
        weakref.finalize(self, _abandon, self._driven, os.getpid())

    @property
    def stop_reason(self) -> str | None:
        """None until the rollout is over. After that no call is run."""
        return self._driven.rollout.stop_reason

    @property
    def turns(self) -> int:
        return self._driven.rollout.turns

    @property
    def images(self) -> tuple[str, ...]:
        """With `vision`, the pictures that the last turn read, as `data:` URLs."""
        return self._driven.images

    def stop(self, reason: str) -> None:
        """End the rollout for a reason that only your loop can see, such as `context_length`. It is still scored."""
        self._driven.rollout.stop(reason)

    def _begin(self) -> None:
        self.messages, self.tools = chat_form(self._driven.rollout.opening), copy.deepcopy(self._driven.rollout.tools)
        self._opened = True


class BlockingRollout(_ApiRollout):
    """One try at a task. Any thread may use it; its turns are taken one at a time."""

    def call(self, tool: str, arguments: Arguments = "{}") -> str:
        """Take a turn of one tool call. The model's mistake is text that starts `Error:`; a lost sandbox raises."""
        return run_blocking(self._driven.call(tool, arguments))

    def step(
        self, message: Fields, usage: Fields | None = None, finish_reason: str | None = None
    ) -> list[dict[str, Any]]:
        """Take an assistant message as one turn, and return the messages that answer its calls.

        `usage` gives the turn's tokens and cost. A message with no call, or a `finish_reason` of `length`, is the last.
        """
        return run_blocking(self._driven.step(message, usage, finish_reason))

    def score(self, reply: str | None = None) -> RolloutRecord:
        """End the rollout, free its sandbox and score it. `reply` answers an answer task, unless `step` has.

        Raises `JudgeError` if a verdict is missing. Called again, it pays only for what is missing.
        """
        return run_blocking(self._driven.score(reply))

    def close(self) -> None:
        """Free the sandbox. Safe to repeat."""
        run_blocking(self._driven.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncRollout(_ApiRollout):
    """`BlockingRollout` for async code, on any event loop. It opens when it is awaited or entered."""

    async def call(self, tool: str, arguments: Arguments = "{}") -> str:
        return await self._run(self._driven.call(tool, arguments))

    async def step(
        self, message: Fields, usage: Fields | None = None, finish_reason: str | None = None
    ) -> list[dict[str, Any]]:
        return await self._run(self._driven.step(message, usage, finish_reason))

    async def score(self, reply: str | None = None) -> RolloutRecord:
        return await self._run(self._driven.score(reply))

    async def close(self) -> None:
        await asyncio.shield(asyncio.wrap_future(submit(self._driven.close())))

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        if not self._opened:
            try:
                await asyncio.wrap_future(submit(self._open()))
            except BaseException:
                await self.close()
                raise
            self._begin()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if not self._opened:
            coroutine.close()
            raise InputError("This rollout is not open: use `async with open_rollout_async(...)`, or await it.")
        return await asyncio.wrap_future(submit(coroutine))


def open_rollout(
    task: StrPath,
    *,
    tasks: StrPath | None = None,
    split: str | None = None,
    model: str = "",
    save_dir: StrPath | None = None,
    **arguments: Any,
) -> BlockingRollout:
    """Open a task for your own loop, with the limits, metrics and fingerprint of `eval run`.

    `task` is an id in `tasks` (`hub`, `samples` or a path), or else the path of one task's folder. `model` names
    and prices the model. `save_dir` keeps the rollout's files. `arguments` are the environment arguments.
    """
    rollout = BlockingRollout(task, tasks, split, model, save_dir, arguments)
    try:
        run_blocking(rollout._open())
    except BaseException:
        rollout.close()
        raise
    rollout._begin()
    return rollout


def open_rollout_async(
    task: StrPath,
    *,
    tasks: StrPath | None = None,
    split: str | None = None,
    model: str = "",
    save_dir: StrPath | None = None,
    **arguments: Any,
) -> AsyncRollout:
    """Open a task as `open_rollout` does, for `async with` or `await`."""
    return AsyncRollout(task, tasks, split, model, save_dir, arguments)


def _abandon(driven: DrivenRollout, owner: int) -> None:
    """Free the sandbox of a rollout that nobody holds. A forked copy of the process must leave it alone."""
    if os.getpid() == owner and driven.is_open:
        closing = submit(driven.close())
        if not threading.main_thread().is_alive():  # The process is ending, and would not wait for it.
            concurrent.futures.wait([closing])


async def score_folder_async(
    folder: StrPath,
    task: StrPath,
    *,
    tasks: StrPath | None = None,
    split: str | None = None,
    **arguments: Any,
) -> RolloutRecord:
    """Score a folder of deliverables, parsing them in a sandbox.

    `task` is an id in `tasks` (`hub`, `samples` or a path), or else the path of one task's folder. `arguments` are
    the environment arguments. A judge that gives no verdict raises `lab_rubric.errors.JudgeError`.
    """
    load_keys()
    settings = parse_settings(arguments)
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    stored = await asyncio.to_thread(open_task, os.fspath(task), tasks, split)
    await check_ready([stored.task], settings, judging=False)
    parsed = await collect_from(Path(folder), stored, settings)
    return await score_work(stored, Work(**dict(parsed)), settings, Journal())


def score_folder(
    folder: StrPath,
    task: StrPath,
    *,
    tasks: StrPath | None = None,
    split: str | None = None,
    **arguments: Any,
) -> RolloutRecord:
    """Score a folder as `score_folder_async` does. Any thread may call this, even one that runs an event loop."""
    return run_blocking(score_folder_async(folder, task, tasks=tasks, split=split, **arguments))


_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""One event loop serves all callers, so that they share the judge's connections, limit and memory.

It is kept by process id, since a forked process has the loop but not its thread.
"""


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on our event loop, and wait for it. Any thread may call this, even one that runs a loop."""
    future = submit(coroutine)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, the work must not go on unseen.


def submit(coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _loop())


def _loop() -> asyncio.AbstractEventLoop:
    """Give this process's loop. Threads that ask at once may each make one, but all get the one that was kept."""
    if (loop := _loops.get(os.getpid())) is None:
        made = asyncio.new_event_loop()
        if (loop := _loops.setdefault(os.getpid(), made)) is made:
            threading.Thread(target=loop.run_forever, name="harvey-lab", daemon=True).start()
            atexit.register(_close_connections)
        else:
            made.close()
    return loop


def _close_connections() -> None:
    """Do what `asyncio.run` would at its end, or aiohttp complains of its open session as the program exits."""
    if loop := _loops.get(os.getpid()):
        concurrent.futures.wait([submit(loop.shutdown_asyncgens())], timeout=5)

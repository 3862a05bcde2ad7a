"""The Python API, blocking and async: `open_rollout` for a loop that is not ours, and `score_folder`."""

import asyncio
import atexit
import concurrent.futures
import copy
import os
import threading
import weakref
from collections.abc import Coroutine, Generator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from harvey_lab.errors import InputError
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.rollout.driven import DrivenRollout, chat_form, driven_settings
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.score import score_work
from harvey_lab.settings import load_keys, parse_settings
from harvey_lab.tasks.sources import open_task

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

"""Drives a run from a command: shows its progress, prints how it ended, and picks the exit status."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from types import FrameType
from typing import Any, NoReturn, Self

import typer
from rich import progress as bars
from rich.console import Console
from rich.text import Text

from harvey_lab.cli.options import safe_to_print, warn
from harvey_lab.records.model import RolloutRecord
from harvey_lab.reports.terminal import print_summary
from harvey_lab.reports.wording import REMEDIES
from harvey_lab.runs.run import RunProgress, RunResult
from harvey_lab.sandboxes.text_cache import progress_console

Job = Callable[[RunProgress], Awaitable[Sequence[RunResult]]]
Advice = Callable[[RunResult], str]
"""How to finish a run that has unscored rollouts."""

_ECHO_SECONDS = 0.5
"""A wrapper such as `make` or `timeout` may pass on a signal that we have had already."""
_SHOW_CURSOR = b"\x1b[?25h"


class LiveProgress(RunProgress):
    """Writes to stderr: a bar in a terminal, and one line for each finished rollout everywhere."""

    def __init__(self) -> None:
        self._console = progress_console()
        self._bar = bars.Progress(
            *(bars.BarColumn(), bars.MofNCompleteColumn(), bars.TextColumn("{task.description}", markup=False)),
            *(bars.TimeElapsedColumn(), bars.TimeRemainingColumn()),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._row = self._bar.add_task("getting ready", total=None)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, message: str) -> None:
        self._console.print(Text(safe_to_print(message)))

    def begin(self, total: int, done: int) -> None:
        if done:
            self.say(f"{done} of {total} rollouts need nothing more here.")
        self._bar.reset(self._row, total=total, completed=done, description="starting")

    def update(self, playing: int, judging: int, dollars: float | None) -> None:
        cost = "cost unknown" if dollars is None else f"${dollars:,.2f}"
        self._bar.update(self._row, description=f"{playing} running, {judging} being judged, {cost}")

    def finished(self, record: RolloutRecord) -> None:
        self._bar.advance(self._row)
        if record.reward is not None:
            result = (f"{record.reward:8.2f}", "green" if record.all_pass else "")
        else:
            result = (f"{record.status:>8}", "red" if record.error else "yellow")
        note = record.error or (record.stop_reason if record.stop_reason != "agent_completed" else None)
        line = safe_to_print(
            f"  {record.task} #{record.rollout}" + (f"  ({' '.join(note.split())[:300]})" if note else "")
        )
        self._console.print(Text.assemble(result, line))


class _Interruption:
    """Handles Ctrl-C: the first winds the run down, and a later one exits at once, which the folder survives."""

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.since: float | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.since is None:
            self.since = time.monotonic()
            if self.task and not self.task.done():
                self.task.get_loop().call_soon_threadsafe(self.task.cancel)
        elif time.monotonic() - self.since > _ECHO_SECONDS:
            os.write(2, _SHOW_CURSOR * os.isatty(2) + b"\nInterrupted again. The same -o resumes the run.\n")
            os._exit(130)


def drive(job: Job, fail_under: float | None, go_on: Advice) -> NoReturn:
    interruption = _Interruption()

    async def watched() -> Sequence[RunResult]:
        interruption.task = asyncio.current_task()
        if interruption.since is not None:
            raise asyncio.CancelledError
        with LiveProgress() as progress:
            return await job(progress)

    # Not the loop's own handlers, which cannot run while an import holds the loop.
    before = {stop: signal.signal(stop, interruption) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        outcomes = asyncio.run(watched())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
    raise typer.Exit(max([_exit_status(outcome, fail_under, go_on) for outcome in outcomes]))


def _exit_status(outcome: RunResult, fail_under: float | None, go_on: Advice) -> int:
    summary = outcome.summary
    if summary is None:
        warn(f"Stopped. {outcome.stopped}\n{go_on(outcome)}")
        return 1
    console = Console()
    print_summary(summary, console)
    console.print(f"Report: {outcome.path / 'report.html'}", markup=False, highlight=False, soft_wrap=True)
    if outcome.interrupted or outcome.stopped:
        warn("Interrupted." if outcome.interrupted else f"Stopped early. {outcome.stopped}")
    if summary.unscored:
        advice = go_on(outcome)
        remedy = REMEDIES.get(summary.stopped.kind) if summary.stopped and outcome.stopped else None
        warn(f"{remedy} Then, {advice[0].lower()}{advice[1:]}" if remedy else advice)
    below = fail_under is not None and summary.reward is not None and summary.reward < fail_under - 1e-12
    if below:
        warn(f"The mean reward, {summary.reward:.4f}, is below --fail-under {fail_under:g}.")
    return 130 if outcome.interrupted else int(bool(summary.unscored) or below)

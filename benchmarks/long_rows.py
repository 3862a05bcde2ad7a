"""Rollouts of real size. Only the host process's CPU time counts: the sandbox and the model are other processes."""

import asyncio
import statistics
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import our_path
from figures import Bench, duration, medians
from generated import write_task
from run_rows import resident_mb
from scripted_model import scripted_model

from harvey_lab.rollout.rollout import Rollout

READ = 6_200
"""Characters a turn, which makes 1 MB of history in 160 turns."""


async def long(bench: Bench) -> None:
    task, name = write_task(bench.folder / "task"), bench.sandboxes[-1]
    with scripted_model(turns=bench.size(160, 5), characters=READ) as model:

        async def cpu(direct: bool) -> float:
            began = time.process_time()
            if direct:
                assert (await our_path.play(name, task, model.base_url, 1, 1))[1] == 1
            else:
                assert await our_path.play_intercepted(name, task, model.base_url) == 1
            return time.process_time() - began

        taken = await medians({"direct": partial(cpu, True), "intercepted": partial(cpu, False)}, bench.size(3, 1))
    ratio = taken["intercepted"] / taken["direct"]
    measured = f"{duration(taken['direct'])}, intercepted {duration(taken['intercepted'])}: {ratio:.1f}x less"
    bench.show(f"host CPU, {name}", measured, "3x", ratio >= 3)


async def compaction(bench: Bench) -> None:
    """A rollout's second quarter against its last. The trace keeps every turn, so memory grows by a turn's text."""
    task, name, turns = write_task(bench.folder / "task"), bench.sandboxes[-1], bench.size(200, 24)
    quarters = [await _quarters(name, task, turns) for _ in range(bench.size(6, 2))]
    early, late = (statistics.median(each[at][0] for each in quarters[1:]) for at in (1, 3))
    bench.within(f"CPU a turn, {name}", late, "earlier", early, 1.25)
    grown = [quarters[0][at][1] for at in (1, 3)]  # A later rollout reuses the memory that this one frees.
    measured = f"+{grown[1]:.0f} KB, earlier +{grown[0]:.0f} KB, for {READ / 1000:.0f} KB of text"
    bench.show(f"memory a turn, {name}", measured, "at most 5 times the text", grown[1] <= 5 * READ / 1000)


async def _quarters(name: str, task: Path, turns: int) -> list[tuple[float, float]]:
    """CPU seconds and KB gained, a turn."""
    samples: list[tuple[float, float]] = []
    take_turn = Rollout.take_turn

    def sampling(*arguments, **named):
        samples.append((time.process_time(), resident_mb() * 1024))
        return take_turn(*arguments, **named)

    with scripted_model(turns=turns, characters=READ) as model, patch.object(Rollout, "take_turn", sampling):
        _, solved = await our_path.play(name, task, model.base_url, 1, 1, context="compact", context_window=32_768)
        compactions = await asyncio.to_thread(model.compactions)
    assert solved == 1 and len(samples) == turns and compactions >= turns // 20
    marks = [samples[min(at * turns // 4, turns - 1)] for at in range(5)]
    return [((b[0] - a[0]) * 4 / turns, (b[1] - a[1]) * 4 / turns) for a, b in pairwise(marks)]

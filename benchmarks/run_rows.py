"""Whole runs against the scripted model."""

import os
import resource
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import our_path
import stock_path
from figures import Bench, duration, medians
from generated import write_task
from scripted_model import scripted_model

RELEASE = "799fae8"


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


_MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "harvey_lab", *sys.argv[1:]], capture_output=True, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def _usage_of(arguments: list[object], path: str) -> tuple[float, float]:
    """Give a command's CPU seconds and peak MB. A small process starts it, since a child inherits its parent's peak."""
    command = [sys.executable, "-c", _MEASURE, *map(str, arguments)]
    seconds, megabytes = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}).split()
    return float(seconds), float(megabytes)


async def one(bench: Bench) -> None:
    """The whole command, with its children. The release is taken from git's history, and run in this environment."""
    release, name = bench.folder / "release", bench.sandboxes[-1]
    release.mkdir()
    archive = subprocess.run(
        ["git", "-C", Path(__file__).parents[1], "archive", RELEASE], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
    (release / "lab_image").symlink_to("sandbox_image")
    parts = ("base", "providers", "environment", "rubric", "tools", "sandbox_image", "")
    paths = {"release": ":".join(str(release / part) for part in parts), "ours": ""}
    with scripted_model(turns=5) as model:
        scripted = ["-m", "scripted", "-b", model.base_url, "--tasks", write_task(bench.folder / "task")]
        for label, flags in {"oracle": ["-m", "oracle", "--tasks", "samples", "-n", "1"], "a model": scripted}.items():
            used: dict[str, list[tuple[float, float]]] = {"release": [], "ours": []}
            for turn in range(bench.size(5, 1) + 1):
                for side, path in paths.items():
                    where = ["--sandbox", name, "-o", bench.folder / f"{label}-{side}-{turn}", "--fail-under", "1"]
                    used[side].append(_usage_of(["eval", "run", *flags, *where], path))
            (then, then_mb), (now, now_mb) = (
                map(statistics.median, zip(*each[1:], strict=True)) for each in used.values()
            )
            bench.within(f"CPU, {label}, {name}", now, "0.2.0", then, 0.5)
            measured = f"{now_mb:.0f} MB, 0.2.0 {then_mb:.0f} MB: {now_mb / then_mb:.2f}x"
            bench.show(f"memory, {label}, {name}", measured, "at most 0.5x", now_mb <= then_mb / 2)


async def rollouts(bench: Bench) -> None:
    count, task = bench.size(16, 2), write_task(bench.folder / "task")
    with scripted_model(turns=bench.size(30, 4)) as model:

        async def run(name: str) -> float:
            if name == "stock":
                seconds, solved = await stock_path.play(task, model.base_url, count)
            else:
                seconds, solved = await our_path.play(name, task, model.base_url, count, count)
            assert solved == count, f"{name}: only {solved} of {count} rollouts earned the reward"
            return seconds

        taken = await medians({name: partial(run, name) for name in ("stock", *bench.sandboxes)}, bench.size(3, 1))
    for name in bench.sandboxes:
        bench.faster(name, taken[name], taken["stock"], 8 if name == "docker" else 12)


async def scale(bench: Bench) -> None:
    """The model holds back its first replies until every rollout has asked, so all of them are open together."""
    task = write_task(bench.folder / "task")
    for name in (*bench.sandboxes, "stock"):
        count = bench.size(256 if name == "local" else 64, 4)
        with scripted_model(turns=bench.size(10, 3), seconds_a_turn=2, gather=count) as model:
            if name == "stock":
                seconds, solved = await stock_path.play(task, model.base_url, count)
            else:
                seconds, solved = await our_path.play(name, task, model.base_url, count, count)
            peak = model.most_at_once()
        measured = f"{count - solved} of {count} lost, {peak} at once, {duration(seconds)}"
        bench.show(name, measured, "" if name == "stock" else "none lost", solved == peak == count)


async def memory(bench: Bench) -> None:
    """The run's second tenth, when pools and caches have filled, against its last."""
    count, name = bench.size(2000, 20), bench.sandboxes[-1]
    sizes: list[float] = []

    def sample() -> None:
        sizes.append(resident_mb())

    with scripted_model(turns=5) as model:
        _, solved = await our_path.play(name, write_task(bench.folder / "task"), model.base_url, count, 16, sample)
    assert solved == count, f"only {solved} of {count} rollouts earned the reward"
    tenth = count // 10
    early, late = statistics.median(sizes[tenth : 2 * tenth]), statistics.median(sizes[-tenth:])
    measured = f"{early:.1f} MB, then {late:.1f} MB: {(late - early) * 1024 / (8 * tenth):+.1f} KB a rollout"
    bench.show(f"{count:,} rollouts, {name}", measured, "flat (within 5%)", late <= early * 1.05)

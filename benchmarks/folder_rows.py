"""Reading a large run folder: by CPU time, which a busy machine disturbs least."""

import os
import random
import subprocess
import sys
from pathlib import Path

from figures import Bench

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Start
from harvey_lab.records.results_tree import lab_fields
from harvey_lab.tasks.sources import open_source
from support.run_folders import add_rollout, criterion, start_run
from support.task_files import write_task

GROUP = 8
CRITERIA = 56
"""LAB's median."""
_CHECK = {"id": "C-1", "title": "Names the rent", "check": {"kind": "contains", "text": "rent"}}


async def folders(bench: Bench) -> None:
    small, large = bench.size(2_000, 16), bench.size(20_000, 160)
    resume = {count: _write_folders(bench.folder / str(count), count, bench.sandboxes[-1]) for count in (small, large)}
    reports = {}
    for kind in ("run", "save_dir"):
        for command in ("report", "cost"):
            (few, _), (many, megabytes) = (_measure(command, bench.folder / str(count) / kind) for count in resume)
            bench.within(f"{command}, {kind} of {large:,}", many, f"of {small:,}", few, 12)
            bench.show("", f"{megabytes:,.0f} MB", "under 1 GB", megabytes < 1000)
            reports[command, kind] = many
    _measure(*resume[large])  # The first one writes traces.jsonl, which the made-up rollouts lack.
    bench.within("resume, nothing left", _measure(*resume[large])[0], "report", reports["report", "run"], 1)


async def compare(bench: Bench) -> None:
    small, large = bench.size(200, 8), bench.size(2_000, 80)
    (few, _), (many, megabytes) = (
        _measure("compare", *_write_rivals(bench.folder / str(count), count), "-o", bench.folder / f"page-{count}")
        for count in (small, large)
    )
    bench.within(f"compare, 8 runs of {large:,}", many, f"of {small:,}", few, 12)
    bench.show("", f"{megabytes:,.0f} MB", "under 1 GB", megabytes < 1000)


def _write_rivals(home: Path, count: int) -> list[Path]:
    """Write eight runs of rising skill. Two rollouts a task leave many criteria on which they differ."""
    chance = random.Random(0)
    tasks = [f"area-{number % 24:02}/task-{number:04}" for number in range(count // 2)]
    runs = [start_run(home / f"run-{rank}", tasks, rollouts=2) for rank in range(8)]
    for rank, run in enumerate(runs):
        for task, number in run.planned():
            verdicts = "".join("PF"[chance.random() > 0.5 + rank / 20] for _ in range(CRITERIA))
            add_rollout(run, task, verdicts, number, memo=f"{rank} {task} {number}")
    return [run.path for run in runs]


def _measure(*arguments: object) -> tuple[float, float]:
    """A command's CPU seconds and peak megabytes."""
    command = [sys.executable, "-m", "harvey_lab", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, said
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _write_folders(home: Path, count: int, sandbox: str) -> list[object]:
    """A run and a `save_dir` of the same rollouts, each made from one real one. Returns the command that resumes."""
    tasks = [f"area-{number % 24:02}/task-{number:04}" for number in range(count // GROUP)]
    for task in tasks:
        write_task(home / "tasks" / task, criteria=[_CHECK])
    command = ["eval", "run", "-m", "nop", "--tasks", home / "tasks", "--sandbox", sandbox, "-o", home / "run"]
    _measure(*command, "-n", 1)
    run, save_dir, source = RunFolder(home / "run"), RunFolder(home / "save_dir"), open_source(str(home / "tasks"))
    real = next(run.rollouts())
    record, shared = real.record(), {name: (real.path / name).read_bytes() for name in ("work.json", "episode.json.gz")}
    groups = {task: source.task(task).groups for task in tasks}
    digests = {task: source.store(task).digest for task in tasks}
    run.save_manifest(run.manifest.model_copy(update={"tasks": digests, "groups": groups, "rollouts": GROUP}))
    verdicts = [[criterion(position, letter) for letter in "PPF"] for position in range(CRITERIA)]
    chance = random.Random(0)
    for task, number in run.planned():
        results = tuple(chance.choice(each) for each in verdicts)
        reward = sum(result.verdict == "pass" for result in results) / CRITERIA
        fields = {"task": task, "rollout": number, "groups": groups[task], "reward": reward}
        rollout = run.rollout(task, number)
        rollout.save_record(record.model_copy(update=fields | lab_fields(results, reward)))
        start = Start(task=task, digest=digests[task], source=source.spec, model="nop", settings=run.manifest.settings)
        saved = save_dir.add_rollout(start)
        for name, content in shared.items():
            (rollout.path / name).write_bytes(content)
        for name in (*shared, "scores.json"):
            os.link(rollout.path / name, saved.path / name)
    return [*command, "-r", GROUP]

"""Writes run folders as a run leaves them, from verdict patterns such as "PPF"."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Cost, Fingerprint, Manifest, RolloutRecord, Work
from lab_rubric.criteria import Deliverable
from lab_rubric.results import CriterionResult, Vote

START = datetime(2026, 3, 1, tzinfo=UTC)
FINGERPRINT = Fingerprint(judge={"panel": [{"model": "judge"}], "prompt": "v1"}, agent={"max_turns": 200})
_ticks = count(1)


def start_run(path, task_ids, **fields):
    folder = RunFolder(path)
    defaults = {
        "run_id": path.name,
        "created_at": START + timedelta(minutes=next(_ticks)),
        "model": "model-a",
        "base_url": "http://127.0.0.1:1/v1",
        "source": "samples",
        "task_set": "the test tasks",
        "data_set": "test-set",
        "tasks": {task: f"hash of {task}" for task in task_ids},
        "rollouts": 1,
        "fingerprint": FINGERPRINT,
    }
    folder.save_manifest(Manifest(**defaults | fields))
    return folder


def criterion(position, letter, served="judge-1", reasoning=None):
    """P and F are a judge's verdicts, p and f a check's."""
    verdict = "pass" if letter in "Pp" else "fail"
    reasoning = reasoning or f"Reason {position} to {verdict}."
    votes = (Vote(judge="judge", served=served, verdict=verdict, reasoning=reasoning),) if letter.isupper() else ()
    return CriterionResult(
        id=f"C-{position}",
        title=f"Criterion {position}",
        match_criteria=f"PASS if point {position} is made.",
        verdict=verdict,
        reasoning=reasoning,
        decided_by="judge" if votes else "check",
        votes=votes,
    )


def add_rollout(folder, task, verdicts, number=1, *, served="judge-1", memo=None, messages=(), **fields):
    results = tuple(criterion(position, letter, served) for position, letter in enumerate(verdicts, 1))
    passed = verdicts.upper().count("P")
    tick = next(_ticks)
    defaults = {
        "status": "scored",
        "task": task,
        "rollout": number,
        "groups": {"area": task.partition("/")[0]},
        "model": folder.manifest.model,
        "stop_reason": "agent_completed",
        "reward": passed / len(results) if results else None,
        "all_pass": passed == len(results),
        "n_criteria": len(results),
        "n_passed": passed,
        "criteria_results": results,
        "scored_at": START + timedelta(seconds=tick),
        "cost": Cost(wall_clock_seconds=60 + tick / 7),
        "fingerprint": folder.manifest.fingerprint.model_copy(
            update={"served_judges": (served,) if any(result.votes for result in results) else ()}
        ),
    }
    rollout = folder.rollout(task, number)
    rollout.save_record(RolloutRecord(**defaults | fields))
    if memo is not None:
        rollout.save_work(Work(deliverables=(Deliverable(name="memo.md", status="ok", text=memo),)))
        rollout.output.mkdir()
        (rollout.output / "memo.md").write_text(memo, encoding="utf-8")
    if messages:
        rollout.save_episode(json.dumps({"traces": [{"nodes": [{"message": m} for m in messages]}]}).encode())
    return rollout


def add_unscored(folder, task, number=1, status="error", **fields):
    return add_rollout(folder, task, "", number, status=status, all_pass=None, n_passed=None, **fields)


def write_run(path, verdicts, *, served="judge-1", memo=None, **manifest):
    """`verdicts` maps a task to its rollouts' patterns, apart by spaces."""
    rollouts = max(len(patterns.split()) for patterns in verdicts.values())
    folder = start_run(path, verdicts, rollouts=rollouts, **manifest)
    for task, patterns in verdicts.items():
        for number, pattern in enumerate(patterns.split(), 1):
            add_rollout(folder, task, pattern, number, served=served, memo=memo and f"{memo} {task} {number}")
    return folder

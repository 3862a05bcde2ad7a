"""Runs with given memos, and a scripted judge's preference between two."""

import json
import re

from harvey_lab.tasks.sources import open_source
from support.judge import Reply
from support.run_folders import add_rollout, start_run
from support.task_files import write_task


def write_runs(root, memos):
    """`memos` maps a run's name to its memo for each task. None is a rollout that left no work."""
    tasks = [f"law/task-{number}" for number in range(len(next(iter(memos.values()))))]
    for task in tasks:
        write_task(root / "tasks" / task, title=task)
    digests = {task: open_source(str(root / "tasks")).store(task).digest for task in tasks}
    for name, texts in memos.items():
        folder = start_run(root / name, tasks, source=str(root / "tasks"), tasks=digests)
        for task, memo in zip(tasks, texts, strict=True):
            add_rollout(folder, task, "PF", memo=memo)
    return [root / name for name in memos]


def memos_of(request):
    return tuple(re.findall(r"<deliverable-.*\n(.*)", request.text))


def choosing(worth):
    """A `fault` function that takes the memo that is worth more."""

    def reply(request):
        first, second = map(worth, memos_of(request))
        better = "tie" if first == second else "first" if first > second else "second"
        return Reply(json.dumps({"explanation": "Scripted.", "better": better}))

    return reply

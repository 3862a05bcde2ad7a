"""The two models that need no key: `oracle` plays a task's reference solution, and `nop` does nothing."""

import json
from collections.abc import Iterator

from harvey_lab.errors import InputError
from harvey_lab.models.messages import Message, ToolCall
from harvey_lab.scoring.answers import needs_model, reference_reply
from harvey_lab.tasks.model import AnswerTask, LabTask

BASELINES = ("oracle", "nop")


def needs_judge(model: str) -> bool:
    """Say whether the model's work needs a judge. `nop` hands in nothing, which fails with no call."""
    return model != "nop"


def has_solution(task: LabTask) -> bool:
    if isinstance(task, AnswerTask):
        return not needs_model(task) or reference_reply(task) is not None
    return bool(task.solution)


def replies(model: str, task: LabTask) -> Iterator[Message]:
    """Give the messages that `model` sends, in order."""
    if model == "nop":
        return iter([Message("assistant")])
    if not has_solution(task):
        raise InputError(f"{task.id} has no reference solution for `oracle` to play.")
    if isinstance(task, AnswerTask):
        return iter([Message("assistant", reference_reply(task) or "")])
    calls = [ToolCall(f"step_{n}", step.tool, json.dumps(step.arguments)) for n, step in enumerate(task.solution, 1)]
    steps = [Message("assistant", tool_calls=(call,)) for call in calls]
    return iter([*steps, Message("assistant", "That was the reference solution.")])

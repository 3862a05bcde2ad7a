"""Writes what the agent is told: the messages that open a rollout, and the reminders of its limits."""

import math
from collections.abc import Mapping

from harvey_lab.models.messages import Message
from harvey_lab.sandboxes.connection import SandboxFacts
from harvey_lab.scoring.answers import build_prompt
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import AnswerTask, StoredTask
from harvey_lab.tasks.skill import Skill, load_skill
from lab_rubric.text import templates

_CHARS_A_TOKEN = 4
_TEMPLATES = templates("harvey_lab.rollout", ".")


def opening(
    stored: StoredTask,
    settings: Settings,
    *,
    facts: SandboxFacts | None,
    documents: Mapping[str, str],
    guidance: str | None,
) -> list[Message]:
    """Write the opening messages.

    `facts` is None in a runtime that is not ours. `guidance` is Verifiers' `system_prompt`, used as a skill is.
    """
    skill = load_skill(settings.skill) if settings.skill else None
    if guidance is not None:
        skill = Skill(name="system_prompt", digest="", text=guidance)
    task = stored.task
    if isinstance(task, AnswerTask):
        system, user = build_prompt(task, skill, documents)
        return [*([] if system is None else [Message("system", system)]), Message("user", user)]
    system = _TEMPLATES.get_template("agent.md.j2").render(
        documents=len(stored.documents.files),
        deliverables=task.deliverables,
        facts=facts,
        settings=settings,
        minutes=(settings.agent_seconds() or 0) / 60,
    )
    system += f"\n\n{skill.agent_text}" if skill else ""
    return [Message("system", system), Message("user", task.instructions)]


def reminder(settings: Settings, turns: int, seconds_left: float, context: tuple[int, int] | None, added: int) -> str:
    """Say what is left of each limit that is near. `added` is the characters that `context` does not count yet."""
    turns_left = settings.max_turns - turns
    few_turns = turns_left <= min(20, max(3, math.ceil(settings.max_turns / 5)))
    little_time = seconds_left <= min(600, (settings.agent_seconds() or 0) / 4)
    tokens_left = None
    if context:
        used, window = context
        left = max(0, window - used - added // _CHARS_A_TOKEN)
        # In a small window, two long results must not be able to leap over the warning.
        if left <= max(window / 4, min(window / 2, 2 * settings.output_chars / _CHARS_A_TOKEN)):
            tokens_left = left
    if not few_turns and not little_time and tokens_left is None:
        return ""
    return _TEMPLATES.get_template("reminder.md.j2").render(
        turns=turns_left if few_turns else None,
        seconds=int(seconds_left) if little_time else None,
        tokens=tokens_left,
        compacts=settings.context == "compact",
    )

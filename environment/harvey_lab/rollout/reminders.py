"""With `reminders`: tells the agent what is left of each limit that nears its end."""

import math

from harvey_lab.settings import Settings
from lab_rubric.text import templates

_CHARS_A_TOKEN = 4
_TEMPLATE = templates("harvey_lab.rollout", ".").get_template("reminder.md.j2")


def reminder(settings: Settings, turns: int, seconds_left: float, context: tuple[int, int] | None, added: int) -> str:
    """Empty while no limit is near. `added` is the characters of tool results that `context` does not count yet."""
    turns_left = settings.max_turns - turns
    few_turns = turns_left <= min(20, max(3, math.ceil(settings.max_turns / 5)))
    little_time = seconds_left <= min(600, (settings.agent_seconds() or 0) / 4)
    tokens_left = None
    if context:
        used, window = context
        left = max(0, window - used - added // _CHARS_A_TOKEN)
        # In a small window, two long results must not be able to leap over the warning.
        if left <= max(window / 4, min(window / 2, 2 * settings.max_output_chars / _CHARS_A_TOKEN)):
            tokens_left = left
    if not few_turns and not little_time and tokens_left is None:
        return ""
    return _TEMPLATE.render(
        turns=turns_left if few_turns else None,
        seconds=int(seconds_left) if little_time else None,
        tokens=tokens_left,
        compacts=settings.context == "compact",
    )

"""The agent loop. It runs on the host, so the sandbox needs no network and holds no secret."""

import re

from harvey_lab.agent.history import History
from harvey_lab.agent.routes import RolloutOver
from harvey_lab.models.messages import Message
from harvey_lab.rollout.live import LiveRollout

_CALL_AS_TEXT = re.compile(
    r"<(tool_call|function_calls|function=|invoke name|\|python_tag\||.tool.calls?.(section.)?begin|.DSML.)"
    r'|\[TOOL_CALLS\]|to=functions\.|"name"\s*:\s*"\w+"\s*,\s*"(arguments|parameters)"\s*:'
)


async def play(rollout: LiveRollout, history: History) -> None:
    """Go on until the rollout has a stop reason. A failure that is not the model's raises `LabError`."""
    try:
        while not rollout.stop_reason:
            reply = await history.next_reply()
            if rollout.clock.expired:
                rollout.stop(rollout.clock.first_limit)
            elif reply.finish == "context_full":
                rollout.stop("context_length")
            calls = reply.message.tool_calls
            results = await rollout.take_turn([(c.name, c.parsed) for c in calls], cut_off=reply.finish == "length")
            history.add([Message("tool", r.text, r.images, answers=c) for c, r in zip(calls, results, strict=True)])
    except RolloutOver as stop:
        rollout.stop(stop.reason)


def holds_a_call(text: str) -> bool:
    """Whether a reply's text spells out a tool call, as it does from a server that runs with no tool-call parser."""
    return _CALL_AS_TEXT.search(text) is not None

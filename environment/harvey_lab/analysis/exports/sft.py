"""`export --format sft`: JSON Lines of `messages` and `tools` in OpenAI's chat form, one row for each branch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harvey_lab.analysis.exports.branches import Branch, Turn
from harvey_lab.analysis.exports.rollout_filter import RolloutFilter
from harvey_lab.files import write_atomic


def write_sft(rollouts: RolloutFilter, path: Path, *, objects: bool = False, reasoning: bool = True) -> None:
    """`objects` gives a call's arguments as an object, as chat templates take them. OpenAI takes a string."""

    def lines() -> Iterator[str]:
        for _, branches in rollouts.transcripts():
            if objects and any(map(_has_malformed_call, branches)):
                rollouts.left_out["with a call whose arguments are not a JSON object"] += 1
                continue
            rollouts.kept += 1
            for branch in branches:
                messages = [_message(turn, objects, reasoning) for turn in branch.turns]
                while messages[-1]["role"] == "tool":  # OpenAI takes only rows that end with a reply.
                    messages.pop()
                yield json.dumps({"messages": messages} | ({"tools": branch.tools} if branch.tools else {})) + "\n"
        rollouts.refuse_none()

    write_atomic(path, lines())


def _has_malformed_call(branch: Branch) -> bool:
    return any(call.parsed is None for turn in branch.turns for call in turn.message.tool_calls or ())


def _message(turn: Turn, objects: bool, reasoning: bool) -> dict[str, Any]:
    said = turn.message
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.parsed if objects else call.arguments},
        }
        for call in said.tool_calls or ()
    ]
    message = {
        "role": said.role,
        "content": said.content or "",
        "reasoning_content": (said.reasoning_content or None) if reasoning else None,
        "tool_calls": calls or None,
        "tool_call_id": said.tool_call_id,
        "name": said.name,
        "weight": 0 if turn.copied and said.role == "assistant" else None,
    }
    return {name: value for name, value in message.items() if value is not None}

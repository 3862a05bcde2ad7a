"""A driven rollout as an episode in Verifiers' form, so that its `save_dir` reads as a trainer's does."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

from harvey_lab.models.messages import Message
from harvey_lab.records.model import Work
from harvey_lab.rollout.live import LiveRollout


def assistant_message(reply: Message) -> dict[str, Any]:
    """As a Verifiers trace holds it."""
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in reply.tool_calls]
    fields = {"content": reply.text, "reasoning_content": reply.reasoning, "tool_calls": calls}
    return {"role": "assistant", **{name: value for name, value in fields.items() if value}}


def driven_episode(
    live: LiveRollout, history: Sequence[dict[str, Any]], work: Work | None, model: str, source: dict[str, str | None]
) -> bytes:
    """An episode of one trace and one branch, in Verifiers' form. `source` says where the task is found."""
    stored = live.stored
    data = {"id": stored.task.id, "name": stored.task.title, "digest": stored.digest, **source}
    task = {"type": "HarveyLabTask", "data": data, "key": stored.task.id, "hash": stored.digest}
    nodes = [
        {"parent": index - 1 if index else None, "message": message, "sampled": message["role"] == "assistant"}
        for index, message in enumerate(history)
    ]
    trace = {
        "id": uuid.uuid4().hex,
        "task": task,
        "agent": {"config": {"model": model}},
        "tools": [{"type": "function", **tool["function"]} for tool in live.tools],
        "nodes": nodes,
        "info": {"work": work.model_dump(mode="json")} if work else {},
        "is_completed": True,
        "ok": work is not None,
        "stop_condition": live.stop_reason,
    }
    episode = {"id": uuid.uuid4().hex, "env": {"id": "harvey-lab"}, "task": task, "ok": trace["ok"], "traces": [trace]}
    return json.dumps(episode, ensure_ascii=False).encode(errors="replace")

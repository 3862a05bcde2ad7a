"""A rollout's histories as the model saw them, in OpenAI's chat form and in Harbor's trajectory format (ATIF).

A rewritten history, as after a compaction, is a branch.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import from_json

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.models.messages import json_object
from harvey_lab.records.folder import RolloutFolder
from harvey_lab.records.model import Manifest, RolloutRecord

_SOURCES = {"system": "system", "user": "user", "assistant": "agent"}
_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")


class TraceCall(BaseModel):
    id: str
    name: str
    arguments: str

    @property
    def parsed(self) -> dict[str, JsonValue] | None:
        """As the tool was given them. None if they are no JSON object, or one that a strict reader would refuse."""
        try:
            arguments: dict[str, JsonValue] | None = from_json(
                json.dumps(json_object(self.arguments)), allow_inf_nan=False
            )
        except ValueError:
            return None
        return arguments


class TraceMessage(BaseModel):
    role: str
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    tool_calls: list[TraceCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None


class Usage(BaseModel):
    prompt_tokens: int
    """Without the cached ones."""
    completion_tokens: int
    cached_input_tokens: int | None = None


class _Tool(BaseModel):
    name: str
    description: str = ""
    parameters: dict[str, JsonValue] = {}


class _Node(BaseModel):
    parent: int | None = None
    message: TraceMessage
    sampled: bool = False
    timestamp: float | None = None
    tools: list[_Tool] = []


class _ModelCall(BaseModel):
    node: int | None = None
    usage: Usage | None = None


class _Trace(BaseModel):
    nodes: list[_Node] = []
    calls: list[_ModelCall] = []
    tools: list[_Tool] | None = None


@dataclass(frozen=True)
class Turn:
    message: TraceMessage
    timestamp: float | None
    usage: Usage | None
    copied: bool
    """Only context: an earlier branch holds it, or it is a reply that the model did not give at this place."""


@dataclass(frozen=True)
class Branch:
    turns: list[Turn]
    tools: list[dict[str, Any]]
    """In OpenAI's chat form."""

    @property
    def has_malformed_call(self) -> bool:
        return any(call.parsed is None for turn in self.turns for call in turn.message.tool_calls or ())


def read_branches(rollout: RolloutFolder) -> list[Branch]:
    """List them in the order they ended, each with a reply and its results. Each reply is uncopied in just one."""
    try:
        traces = [_Trace.model_validate(trace) for trace in (rollout.episode() or {}).get("traces", [])]
        return [branch for trace in traces for branch in _branches(trace)]
    except (ValidationError, KeyError) as error:
        raise InputError(f"The transcript of {rollout.path} is damaged. Restore it, or move it away.") from error


def _branches(trace: _Trace) -> Iterator[Branch]:
    paths: dict[int | None, tuple[int, ...]] = {None: ()}
    for index, node in enumerate(trace.nodes):
        paths[index] = (*paths[node.parent], index)
    replies = [index for index, node in enumerate(trace.nodes) if node.sampled]
    continued = {index for reply in replies for index in paths[reply][:-1]}
    usage = {call.node: call.usage for call in trace.calls}
    results = {node.parent: index for index, node in enumerate(trace.nodes) if node.message.role == "tool"}
    seen: set[int] = set()
    for last in (reply for reply in replies if reply not in continued):
        while last in results:
            last = results[last]
        path, turns = paths[last], []
        for index in path:
            node = trace.nodes[index]
            copied = index in seen or (node.message.role == "assistant" and not node.sampled)
            turns.append(Turn(node.message, node.timestamp, None if copied else usage.get(index), copied))
        seen.update(path)
        tools = trace.nodes[path[0]].tools or trace.tools or ()
        yield Branch(turns, [{"type": "function", "function": tool.model_dump()} for tool in tools])


def chat_row(branch: Branch, *, objects: bool, reasoning: bool) -> dict[str, Any]:
    """Make a row for fine-tuning. `objects` gives a call's arguments as chat templates take them, not as a string."""
    turns = list(branch.turns)
    while turns[-1].message.role == "tool":  # OpenAI takes only rows that end with a reply.
        turns.pop()
    messages: list[dict[str, Any]] = []
    for is_result, group in groupby(turns, lambda turn: turn.message.role == "tool"):
        said = [_message(turn, objects, reasoning) for turn in group]
        messages += _pictures_after(said) if is_result else said
    return {"messages": messages} | ({"tools": branch.tools} if branch.tools else {})


def _pictures_after(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Move the pictures of a turn's tool results to a user's message, the only kind in which OpenAI takes them."""
    pictures = []
    for result in results:
        if isinstance(parts := result["content"], list):
            pictures += [part for part in parts if "image_url" in part]
            result["content"] = "\n".join(part["text"] for part in parts if "text" in part)
    return [*results, {"role": "user", "content": pictures}] if pictures else results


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
    return _present(
        role=said.role,
        content=said.content or "",
        reasoning_content=(said.reasoning_content or None) if reasoning else None,
        tool_calls=calls or None,
        tool_call_id=said.tool_call_id,
        name=said.name,
        weight=0 if turn.copied and said.role == "assistant" else None,
    )


def write_trajectory(manifest: Manifest, record: RolloutRecord, branches: list[Branch], folder: Path) -> list[Path]:
    """Write `trajectory.json`, and a continuation file for each later branch."""
    agent = {"name": "harvey-lab", "version": version("harvey-lab"), "model_name": record.model or manifest.model}
    names = ["trajectory.json", *(f"trajectory.cont-{n}.json" for n in range(1, len(branches)))]
    for name, following, branch in zip(names, [*names[1:], None], branches, strict=True):
        trajectory = _present(
            schema_version="ATIF-v1.8",
            session_id=f"{manifest.run_id}/{record.task}/{record.rollout}",
            agent=agent | _present(tool_definitions=branch.tools or None),
            steps=_steps(branch, folder),
            final_metrics=_totals(record) if name == names[0] else None,
            continued_trajectory_ref=following,
            extra=record.model_dump(include={"task", "rollout", "reward", "stop_reason", "metrics"}),
        )
        write_atomic(folder / name, json.dumps(trajectory, indent=2))
    return [folder / name for name in names]


def _steps(branch: Branch, folder: Path) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    for turn in branch.turns:
        content = _content(turn.message, folder)
        if turn.message.role != "tool" or not steps:
            steps.append(_step(len(steps) + 1, turn, content))
            continue
        made = {call["tool_call_id"] for call in steps[-1].get("tool_calls", ())}
        answered = turn.message.tool_call_id if turn.message.tool_call_id in made else None
        results = steps[-1].setdefault("observation", {"results": []})["results"]
        results.append(_present(source_call_id=answered, content=content))
    return steps


def _step(number: int, turn: Turn, content: object) -> dict[str, Any]:
    said, usage = turn.message, turn.usage
    return _present(
        step_id=number,
        timestamp=turn.timestamp and datetime.fromtimestamp(turn.timestamp, UTC).isoformat(),
        source=_SOURCES.get(said.role, "user"),
        message=content,
        reasoning_content=said.reasoning_content,
        tool_calls=[_call(call) for call in said.tool_calls or ()] or None,
        metrics=usage
        and _present(
            prompt_tokens=usage.prompt_tokens + (usage.cached_input_tokens or 0),
            completion_tokens=usage.completion_tokens,
            cached_tokens=usage.cached_input_tokens,
        ),
        is_copied_context=turn.copied or None,
    )


def _call(call: TraceCall) -> dict[str, Any]:
    arguments = call.parsed
    malformed = {"malformed_arguments": call.arguments} if arguments is None else None
    return _present(tool_call_id=call.id, function_name=call.name, arguments=arguments or {}, extra=malformed)


def _content(said: TraceMessage, folder: Path) -> str | list[dict[str, Any]]:
    if not isinstance(said.content, list):
        return said.content or ""
    return [_image(part["image_url"]["url"], folder) if "image_url" in part else part for part in said.content]


def _image(url: str, folder: Path) -> dict[str, Any]:
    """Save an image in a file of its own, as ATIF keeps them."""
    found = _IMAGE.match(url)
    if not found:
        return {"type": "text", "text": url}
    data = base64.b64decode(url[found.end() :])
    name = f"images/{hashlib.sha256(data).hexdigest()[:16]}.{found[1]}"
    write_atomic(folder / name, data)
    return {"type": "image", "source": {"media_type": f"image/{found[1]}", "path": name}}


def _totals(record: RolloutRecord) -> dict[str, Any]:
    spend = record.cost.model
    return _present(
        total_prompt_tokens=spend.input_tokens,
        total_completion_tokens=spend.output_tokens,
        total_cached_tokens=spend.cached_tokens,
        total_cost_usd=spend.dollars,
    )


def _present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}

"""A rollout's trace as the histories that the model saw. A rewritten history, as after a compaction, is a branch."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, JsonValue, ValidationError
from pydantic_core import from_json

from harvey_lab.errors import InputError
from harvey_lab.models.messages import json_object
from harvey_lab.records.folder import RolloutFolder


class Call(BaseModel):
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


class Said(BaseModel):
    role: str
    content: str | list[dict[str, Any]] | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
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
    message: Said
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
    message: Said
    timestamp: float | None
    usage: Usage | None
    copied: bool
    """Only context: an earlier branch holds it, or it is a reply that the model did not give at this place."""


@dataclass(frozen=True)
class Branch:
    turns: list[Turn]
    tools: list[dict[str, Any]]
    """In OpenAI's chat form."""


def read_branches(rollout: RolloutFolder) -> list[Branch]:
    """In the order they ended. Each ends with a reply and its results. Each reply is uncopied in just one."""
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

"""`transcript.jsonl`: a rollout's turns, saved as they arrive, from which it is resumed, shown and exported.

Readers take it as an episode in Verifiers' form, which is also what `vf-eval` and earlier releases saved.
"""

import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from pydantic_core import from_json

from harvey_lab.models.messages import Json, Message, Reply, ToolCall, encode, objects
from harvey_lab.models.prices import has_counts, tokens_of
from harvey_lab.records.model import RolloutRecord, Work
from lab_rubric import Frozen
from lab_rubric.results import Spend

EventKind = Literal["opened", "reply", "result", "window", "overflow", "compaction", "files", "stopped"]
"""All that a rollout learns from outside. Given the same events, its loop sends the same requests."""

_SCORE_DETAILS = {
    *("criteria_results", "flags", "grader_appeals", "scales", "ratings", "claims", "expected_label"),
    *("unverified_quotes", "warnings", "groups", "fingerprint", "judge_model", "scored_at", "cost"),
}
"""With a trace's own fields, these make up the record, which a folder of `vf-eval` holds nowhere else."""


class Transcript:
    """Writes the events of a live rollout, after giving back those that an earlier attempt saved."""

    def __init__(self, path: Path | None, *, resume: bool = False) -> None:
        self._path = path
        self._saved = deque(_read_events(path) if resume else ())
        while self._saved and self._saved[-1][0]["kind"] == "overflow":
            self._saved.pop()  # Nothing came of it, and the provider may have been mended since.
        self._replayed_bytes: int | None = 0
        """None once the file is being added to."""
        self._history: list[Message] = []
        """What the next request is expected to hold."""

    def peek(self, kind: EventKind) -> Json | None:
        """Give the next saved event, if it is of this kind."""
        return self._saved[0][0] if self._saved and self._saved[0][0]["kind"] == kind else None

    def replay(self, kind: EventKind) -> Json | None:
        """Take the next saved event, if it is of this kind."""
        if event := self.peek(kind):
            self._replayed_bytes = self._saved.popleft()[1]
        return event

    def add(self, kind: EventKind, **content: object) -> None:
        """Save an event. Whatever was saved and not replayed, such as a torn line, is dropped."""
        self._saved.clear()
        if self._path:
            with self._path.open("ab") as file:
                if self._replayed_bytes is not None:
                    os.ftruncate(file.fileno(), self._replayed_bytes)
                    self._replayed_bytes = None
                file.write(encode({"kind": kind, "at": time.time(), **content}) + b"\n")

    def extend(self, messages: Sequence[Message]) -> None:
        """Take note of messages that events already hold, so that the next reply's event need not repeat them."""
        self._history += messages

    def changes_in(self, sent: Sequence[Message]) -> Json:
        """Take note of a request, and say how it departs from the history so far, as it does after a compaction."""
        if sent == self._history:  # Messages are equal only to themselves.
            return {}
        kept = sum(takewhile(bool, (ours is theirs for ours, theirs in zip(sent, self._history, strict=False))))
        self._history = list(sent)
        return {"kept": kept, "sent": [stored_message(message) for message in sent[kept:]]}


def _read_events(path: Path | None) -> Iterator[tuple[Json, int]]:
    """Read the events up to the first torn line, each with the offset of its end."""
    end = 0
    for line in path.read_bytes().split(b"\n")[:-1] if path and path.is_file() else ():
        try:
            event = from_json(line)
        except ValueError:
            return
        end += len(line) + 1
        yield event, end


def stored_message(message: Message) -> Json:
    stored = {each.name: value for each in fields(message) if each.init and (value := getattr(message, each.name))}
    if message.tool_calls:
        stored["tool_calls"] = [[call.id, call.name, call.arguments] for call in message.tool_calls]
    if call := message.answers:
        stored["answers"] = [call.id, call.name, ""]
    return stored


def saved_message(stored: Json) -> Message:
    typed: Json = {
        "images": tuple(stored.get("images", ())),
        "tool_calls": tuple(ToolCall(*call) for call in stored.get("tool_calls", ())),
        "answers": ToolCall(*stored["answers"]) if "answers" in stored else None,
    }
    return Message(**stored | typed)


def stored_reply(reply: Reply) -> Json:
    return vars(reply) | {"message": stored_message(reply.message)}


def saved_reply(stored: Json) -> Reply:
    typed: Json = {"message": saved_message(stored["message"])}
    return Reply(**stored | typed)


class Compaction(Frozen):
    """An entry of `trace.info["compactions"]`. Each number is a place in the trace's nodes."""

    notes: int | None = None
    start: int
    """The user message that opens the new branch."""

    @classmethod
    def after(cls, nodes: int, *, has_notes: bool) -> Json:
        return cls(notes=nodes - 1 if has_notes else None, start=nodes).model_dump()


def read_episode(path: Path, work: Work | None) -> Json | None:
    """Read a transcript as an episode of one trace, before scoring. None if it holds nothing."""
    opened, *events = [event for event, _ in _read_events(path)] or [{}]
    if not opened:
        return None
    nodes: list[Json] = []
    calls, compactions = [], []
    branch: list[int] = []
    unsent = [(message, opened["at"]) for message in opened["messages"]]

    def grow(messages: Sequence[tuple[Json, float]], *, sampled: bool = False) -> None:
        for message, at in messages:
            link = {"parent": branch[-1]} if branch else {"tools": tools}
            branch.append(len(nodes))
            nodes.append({**link, "message": _in_trace(message), "sampled": sampled, "timestamp": at})

    tools = [{"type": "function", **tool["function"]} for tool in opened["tools"]]
    asked = {"model": opened["model"], "sampling": opened["sampling"]}
    for event in events:
        if event["kind"] == "result":
            unsent.append((event["message"], event["at"]))
        elif event["kind"] == "compaction":
            compactions.append(Compaction.after(len(nodes), has_notes=event["has_notes"]))
            unsent = []
        elif event["kind"] == "reply":
            kept, reply = event.get("kept", len(branch) + len(unsent)), event["reply"]
            grow(unsent[: max(0, kept - len(branch))])
            del branch[kept:]
            grow([(message, event["at"]) for message in event.get("sent", ())])
            grow([(reply["message"], event["at"])], sampled=True)
            unsent = []
            finish = (
                "length" if reply["finish"] != "stop" else "tool_calls" if "tool_calls" in reply["message"] else "stop"
            )
            usage = {"usage": _usage(tokens_of(reply["usage"]))} if has_counts(reply["usage"]) else {}
            took = {"start": event["asked_at"], "end": event["at"]}
            calls.append({"node": branch[-1], **asked, "finish_reason": finish, "time": took, **usage})
    grow(unsent)
    task = {"type": "HarveyLabTask", "data": (data := opened["task"]), "key": data["id"], "hash": data["digest"]}
    trace = {
        "id": opened["session"],
        "task": task,
        "agent": {"config": asked},
        "tools": tools,
        "nodes": nodes,
        "calls": calls,
        "info": {"compactions": compactions} | ({"work": work.model_dump(mode="json")} if work else {}),
        "is_completed": True,
        "ok": work is not None,
        "stop_condition": work and work.stop_reason,
        "timing": {"start": opened["at"], "agent": {"start": opened["at"], "end": (events or [opened])[-1]["at"]}},
    }
    return {"id": opened["session"], "env": {"id": "harvey-lab"}, "task": task, "ok": trace["ok"], "traces": [trace]}


def _in_trace(message: Json) -> Json:
    text, native = message.get("text", ""), message.get("native", {})
    if message["role"] == "assistant":
        sealed = [block for block in native.get("anthropic", ()) if block.get("type") not in ("text", "tool_use")]
        calls = message.get("tool_calls", ())
        said = {
            "content": text,
            "reasoning_content": message.get("reasoning"),
            "tool_calls": [{"id": id_, "type": "function", "name": name, "arguments": raw} for id_, name, raw in calls],
            "provider_state": objects(
                sealed or native.get("responses") or native.get("chat", {}).get("reasoning_details")
            ),
        }
        return {"role": "assistant", **{name: value for name, value in said.items() if value}}
    pictures = [{"type": "image_url", "image_url": {"url": url}} for url in message.get("images", ())]
    answers = dict(zip(("tool_call_id", "name"), message.get("answers", ()), strict=False))
    return {
        "role": message["role"],
        "content": [{"type": "text", "text": text}, *pictures] if pictures else text,
        **answers,
    }


def score_fields(record: RolloutRecord) -> Json:
    """Give what a score adds to a trace: its `metrics` and `extra_usage`, and the additions to its `info`."""
    return {
        "metrics": record.metrics,
        "extra_usage": [_usage(spend) for spend in (record.cost.judge, record.cost.checker) if spend.calls],
        "info": record.model_dump(mode="json", include=_SCORE_DETAILS),
    }


def _usage(spend: Spend) -> Json:
    return {
        "prompt_tokens": spend.input_tokens - spend.cached_tokens,
        "cached_input_tokens": spend.cached_tokens,
        "completion_tokens": spend.output_tokens,
        "reasoning_tokens": spend.reasoning_tokens,
        "cost": spend.dollars,
    }


class ShownCall(Frozen):
    name: str
    arguments: str


class ShownMessage(Frozen):
    """One message of a rollout, as a report shows it."""

    role: str
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ShownCall, ...] = ()
    images: tuple[str, ...] = ()
    """As `data:` URLs."""
    compaction: bool = False
    """Whether these are the notes from which the model went on; or the fresh start, if it wrote none."""


def shown_messages(trace: Json) -> Iterator[ShownMessage]:
    """List a trace's messages in the order of their making, without those that a new branch repeats."""
    compactions = [Compaction.model_validate(each) for each in trace.get("info", {}).get("compactions", ())]
    starts = {each.start for each in compactions}
    marked = {each.start if each.notes is None else each.notes for each in compactions}
    shown: set[tuple[str, str]] = set()
    is_repeating = False
    for place, node in enumerate(trace.get("nodes", [])):
        message = _shown(node["message"], place in marked)
        is_repeating = place in starts or (is_repeating and not node.get("sampled"))
        result = (node["message"].get("tool_call_id"), message.content)
        if not is_repeating or message.compaction or (message.role == "tool" and result not in shown):
            shown.add(result)
            yield message


def _shown(raw: Json, compaction: bool) -> ShownMessage:
    content = raw.get("content") or ""
    parts: list[dict[str, Any]] = [{"text": content}] if isinstance(content, str) else content
    return ShownMessage(
        role=raw["role"],
        content="\n".join(part["text"] for part in parts if "text" in part),
        reasoning=raw.get("reasoning_content") or "",
        tool_calls=tuple(ShownCall(name=c["name"], arguments=c["arguments"]) for c in raw.get("tool_calls") or ()),
        images=tuple(part["image_url"]["url"] for part in parts if "image_url" in part),
        compaction=compaction,
    )

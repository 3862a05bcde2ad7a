"""A rollout's messages in the order of their making, from its Verifiers trace."""

from collections.abc import Iterator
from typing import Any

from lab_rubric.frozen import Frozen


class ToolCallText(Frozen):
    name: str
    arguments: str


class Message(Frozen):
    """One message of a rollout's transcript."""

    role: str
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCallText, ...] = ()
    images: tuple[str, ...] = ()
    """As `data:` URLs."""
    compaction: bool = False
    """Whether these are the notes from which the model went on; or the fresh start, if it wrote none."""


class Compaction(Frozen):
    """An entry of `trace.info["compactions"]`. Each number is a place in the trace's nodes."""

    notes: int | None = None
    start: int
    """The user message that opens the new branch."""


def transcript_of(trace: dict[str, Any]) -> Iterator[Message]:
    """A new branch repeats the assignment and the latest turns, which are left out."""
    compactions = [Compaction.model_validate(each) for each in trace.get("info", {}).get("compactions", ())]
    starts = {each.start for each in compactions}
    marked = {each.start if each.notes is None else each.notes for each in compactions}
    shown: set[tuple[str, str]] = set()
    is_repeating = False
    for place, node in enumerate(trace.get("nodes", [])):
        message = _message(node["message"], place in marked)
        is_repeating = place in starts or (is_repeating and not node.get("sampled"))
        result = (node["message"].get("tool_call_id"), message.content)
        if not is_repeating or message.compaction or (message.role == "tool" and result not in shown):
            shown.add(result)
            yield message


def _message(raw: dict[str, Any], compaction: bool) -> Message:
    content = raw.get("content") or ""
    parts: list[dict[str, Any]] = [{"text": content}] if isinstance(content, str) else content
    return Message(
        role=raw["role"],
        content="\n".join(part["text"] for part in parts if "text" in part),
        reasoning=raw.get("reasoning_content") or "",
        tool_calls=tuple(ToolCallText(name=c["name"], arguments=c["arguments"]) for c in raw.get("tool_calls") or ()),
        images=tuple(part["image_url"]["url"] for part in parts if "image_url" in part),
        compaction=compaction,
    )

"""`export --format atif`: Harbor's Agent Trajectory Interchange Format. A later branch is a continuation file."""

import base64
import hashlib
import json
import re
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harvey_lab.analysis.exports.branches import Branch, Call, Said, Turn
from harvey_lab.analysis.exports.rollout_filter import RolloutFilter
from harvey_lab.files import write_atomic
from harvey_lab.records.model import RolloutRecord

_SOURCES = {"system": "system", "user": "user", "assistant": "agent"}
_IMAGE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")


def write_atif(rollouts: RolloutFilter, output: Path) -> None:
    """Each rollout gets `TASK/NUMBER/trajectory.json`, and one that is left out loses any that it had."""
    manifest = rollouts.folder.manifest
    agent = {"name": "harvey-lab", "version": version("harvey-lab")}
    places = (output / task / str(number) for task, number in rollouts.folder.planned())
    stale = {file for place in places for file in place.glob("trajectory*.json")}
    for record, branches in rollouts.transcripts():
        rollouts.kept += 1
        folder = output / record.task / str(record.rollout)
        names = ["trajectory.json", *(f"trajectory.cont-{n}.json" for n in range(1, len(branches)))]
        for name, following, branch in zip(names, [*names[1:], None], branches, strict=True):
            trajectory = _present(
                schema_version="ATIF-v1.8",
                session_id=f"{manifest.run_id}/{record.task}/{record.rollout}",
                agent=agent
                | _present(model_name=record.model or manifest.model, tool_definitions=branch.tools or None),
                steps=_steps(branch, folder),
                final_metrics=_totals(record) if name == names[0] else None,
                continued_trajectory_ref=following,
                extra=record.model_dump(include={"task", "rollout", "reward", "stop_reason", "metrics"}),
            )
            write_atomic(folder / name, json.dumps(trajectory, indent=2))
            stale.discard(folder / name)
    rollouts.refuse_none()
    for file in stale:
        file.unlink()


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


def _call(call: Call) -> dict[str, Any]:
    arguments = call.parsed
    malformed = {"malformed_arguments": call.arguments} if arguments is None else None
    return _present(tool_call_id=call.id, function_name=call.name, arguments=arguments or {}, extra=malformed)


def _content(said: Said, folder: Path) -> str | list[dict[str, Any]]:
    if not isinstance(said.content, list):
        return said.content or ""
    return [_image(part["image_url"]["url"], folder) if "image_url" in part else part for part in said.content]


def _image(url: str, folder: Path) -> dict[str, Any]:
    """ATIF keeps an image in a file of its own."""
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

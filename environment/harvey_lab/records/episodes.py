"""Reads a rollout back from Verifiers' episode, for folders that hold nothing else of it."""

from datetime import UTC, datetime
from typing import Any

from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.records.lab_scores import lab_fields
from harvey_lab.records.model import RolloutRecord, Start, Work

VERIFIERS_CONFIG = "configs/resolved/eval.json"
"""Where `vf-eval` saves its config in a folder, and `vf-replay` looks for it."""


def last_trace(episode: dict[str, Any]) -> dict[str, Any]:
    """Empty for an episode that failed before its agent began."""
    trace: dict[str, Any] = (episode.get("traces") or [{}])[-1]
    return trace


def start_of(episode: dict[str, Any], fallback_time: float) -> Start:
    data, trace = episode["task"]["data"], last_trace(episode)
    agent = trace.get("agent", {}).get("config", {})
    client = agent.get("client") or {}
    return Start(
        task=data["id"],
        at=datetime.fromtimestamp(trace.get("timing", {}).get("start") or fallback_time, UTC),
        digest=data["digest"],
        source=data["source"],
        split=data.get("split"),
        model=agent.get("model") or "",
        base_url=None if client.get("api_key_var") == NO_KEY else client.get("base_url"),
        sampling={name: value for name, value in (agent.get("sampling") or {}).items() if value is not None},
        group=(episode.get("group") or {}).get("id"),
    )


def record_of(episode: dict[str, Any]) -> RolloutRecord:
    data, trace = episode["task"]["data"], last_trace(episode)
    info, body = trace.get("info", {}), data.get("body", {})
    errors = [*episode.get("errors", ()), *trace.get("errors", ())]
    reward = (trace.get("rewards", {}).get("lab_reward") or {}).get("score") if episode.get("ok") else None
    kind = body.get("kind", "deliverable")
    fields = {
        "status": "scored" if reward is not None else "unjudged" if "work" in info else "error",
        "error": f"{errors[-1]['type']}: {errors[-1]['message']}" if errors and reward is None else None,
        "task": data["id"],
        "rollout": 1,
        "kind": kind,
        "title": data.get("name") or "",
        "groups": {"area": body.get("area", "")} | ({"suite": ""} if kind == "answer" else {}),
        "reward": reward,
        "metrics": {name: value for name, value in trace.get("metrics", {}).items() if value is not None},
    }
    if "work" in info:
        work = Work.model_validate(info["work"])
        fields |= {name: value for name, value in work if name in RolloutRecord.model_fields}
        fields["doc_coverage"] = work.coverage
    fields |= {name: value for name, value in info.items() if name in RolloutRecord.model_fields}
    record = RolloutRecord.model_validate(fields)
    return record if reward is None else record.model_copy(update=lab_fields(record.criteria_results, reward))

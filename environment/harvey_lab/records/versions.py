"""Declared versions, which stand in a fingerprint for behaviour. docs/reference/versions.md says when to raise one."""

import re
from typing import Any

from pydantic import JsonValue

AGENT_PROMPT = "v1"
"""The system prompt of a task with deliverables."""
ANSWER_PROMPT = "v1"
"""The messages of an answer task."""
GRADERS = "v2"
"""Checks, the hallucination check's rules, the panel's vote and the reward."""
ANSWER_GRADERS = "v3"
"""The rules that grade an answer task's reply."""

VERSION_KEYS = {
    "agent": ("prompt", "tools", "skills", "answer_prompt"),
    "parser": ("version",),
    "judge": ("graders", "answer_graders"),
}
"""Where in a fingerprint the versions stand that follow the installed code. Its other keys follow settings."""

KEPT: dict[str, Any] = {"judge_notes": "v1"}
"""Settings that choose a version, and that a run keeps through an upgrade. Each has its value in 0.1.0."""

# 0.1.0 stored hashes of files. These are the ones that it shipped.
_FIRST = {
    "dbec73d51d67322b": "v1",
    "045480833257da46d59b864977836e367cbb646a415eae02418fb4f6f7d291b1": "v1",
    "v1:e6d3723ed392": "v1",
}
_HASHED_SANDBOX = re.compile(r"(local|harvey-lab-sandbox):[0-9a-f]{16}")


def declared(judge: dict[str, JsonValue], agent: dict[str, JsonValue], *, answers: bool) -> dict[str, Any]:
    """The two parts as they are written today, whichever release wrote them. What 0.1.0 left unsaid is `v1`."""
    judge, agent = _unhashed(judge), _unhashed(agent)
    if "judges" in judge:
        judge.setdefault("graders", "v1")
        if answers:
            judge.setdefault("answer_graders", "v1")
            if not agent.keys() & {"command", "harness"}:
                agent.setdefault("answer_prompt", "v1")
    if "harness" in agent and "sandbox" in agent:  # One of Verifiers', which has our skills and its own tools.
        agent.setdefault("skills", "v1")
    elif "skills" in agent:
        agent.setdefault("tools", "v1")
    if hashed := _HASHED_SANDBOX.fullmatch(str(agent.get("sandbox"))):
        agent["sandbox"] = "local" if hashed[1] == "local" else "docker"
    return {"judge": judge, "agent": agent}


def _unhashed(part: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return part | {key: _FIRST[old] for key in ("prompt", "skills") if (old := str(part.get(key))) in _FIRST}

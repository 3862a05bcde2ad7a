"""Declared versions, which stand in a fingerprint for behaviour. docs/reference/versions.md says when to raise one."""

AGENT_PROMPT = "v2"
"""The system prompt of a task with deliverables."""
ANSWER_PROMPT = "v1"
"""The messages of an answer task."""
ASSIGNMENT = "v2"
"""The `instructions.md` of an outside agent that has its own tools."""
GRADERS = "v2"
"""Checks, the hallucination check's rules, the panel's vote and the reward."""
ANSWER_GRADERS = "v3"
"""The rules that grade an answer task's reply."""

VERSION_KEYS = {
    "agent": ("prompt", "tools", "skills", "answer_prompt", "assignment"),
    "parser": ("version",),
    "judge": ("prompt", "graders", "answer_graders", "checker_prompt"),
}
"""Where in a fingerprint the versions stand that follow the installed code. Its other keys follow settings."""

"""Why a rollout or a run stopped, in plain words, and what to do about it."""

import math
from typing import NamedTuple

from harvey_lab.records.model import Manifest, StopKind

FINISHED = "agent_completed"
NEW_RUN = "Give the run a new `-o`, as a run's settings cannot change."

REMEDIES: dict[StopKind, str] = {
    "max_cost": "Raise `--max-cost`, or leave it out.",
    "unknown_price": "Add `--prices FILE`, or leave `--max-cost` out.",
    "judge_budget": "Raise `judge_budget` with `--set`.",
    "model_refused": "Mend the key, the credit or the address (another model id needs a new `-o`).",
    "judge_refused": "Mend what the judge refused (another judge needs `harvey-lab score RUN_DIR -o NEW_DIR`).",
    "disk": "Free some disk space, or make the folder writable.",
    "error": "Mend that fault.",
}
"""What must change before a stopped run's command is worth repeating."""


class Ending(NamedTuple):
    label: str
    happened: str
    """Follows a count of rollouts."""
    next_step: str


def describe_ending(reason: str, manifest: Manifest) -> Ending:
    """Put a rollout's `stop_reason` into words."""
    endings = {
        FINISHED: Ending("Finished", "ended with the model's last reply", ""),
        "max_turns": Ending(
            "Turn limit",
            "cut short by the turn limit (max_turns)",
            f"To allow more turns, use {_raised('max_turns', 200, manifest)}. {NEW_RUN}",
        ),
        "sandbox_lifetime": Ending(
            "Sandbox time limit",
            "cut short by the sandbox's lifetime (sandbox_minutes)",
            f"To allow more time, use {_raised('sandbox_minutes', 17, manifest)}, or 0 for no limit. {NEW_RUN}",
        ),
        "task_timeout": Ending(
            "Time limit",
            "cut short by the time limit (--task-timeout)",
            f"Raise `--task-timeout`, or leave it out. {NEW_RUN}",
        ),
        "max_tokens": Ending(
            "Reply too long",
            "cut short by the length limit on a reply (max_tokens)",
            f"Raise `--max-tokens`, or set it if the provider's default is low. {NEW_RUN}",
        ),
        "context_length": Ending(
            "Context full", "cut short by the model's context length", f"{_more_context(manifest)} {NEW_RUN}"
        ),
        "sandbox_broken": Ending(
            "Broke its sandbox",
            "ended when the model broke its own sandbox",
            "The transcript's last command shows how.",
        ),
        "malformed_tool_call": Ending(
            "Malformed tool call",
            "ended when the provider refused a tool call that the model had written",
            "If that is common, check that the server's tool-call parser is the one for this model.",
        ),
        "content_filter": Ending(
            "Content filter",
            "ended by the provider's content filter",
            "The transcript's end shows what set it off. To try another provider, give `-b` and a new `-o`.",
        ),
        "refused": Ending(
            "Provider refused",
            "ended when the provider refused their words, though it answered the same request with filler",
            "`run.log` has the refusal.",
        ),
        "agent_failed": Ending(
            "Agent command failed",
            "ended when `--agent-command` exited with an error",
            "`agent.log`, in the rollout's folder, has its errors. Once it is mended, run it with a new `-o`.",
        ),
    }
    other = Ending(reason.replace("_", " ").capitalize(), f"ended by {reason}", "The transcript's end shows how.")
    return endings.get(reason, other)


def _raised(setting: str, standard: int, manifest: Manifest) -> str:
    now = manifest.settings.get(setting)
    more = max(standard, math.ceil(2 * (now if isinstance(now, int | float) else standard)))
    return f"`--set {setting}={more}`"


def _more_context(manifest: Manifest) -> str:
    if manifest.settings.get("context") == "compact":
        return "Set `context_window` to the model's real window, or lower `max_output_chars`."
    return "With `--set context=compact`, an agent summarises its work and goes on. Or use a model with more context."

"""What a score adds to a Verifiers trace, whether the trace is live or saved."""

from typing import Any

from harvey_lab.records.model import RolloutRecord
from lab_rubric.results import Spend

_DETAILS = {
    *("criteria_results", "flags", "grader_appeals", "scales", "ratings", "claims", "expected_label"),
    *("unverified_quotes", "warnings", "groups", "fingerprint", "judge_model", "scored_at", "cost"),
}
"""With the trace's own fields, these make up the record, which a folder of `vf-eval` holds nowhere else."""


def score_fields(record: RolloutRecord) -> dict[str, Any]:
    """The trace's `metrics` and `extra_usage`, and the additions to its `info`."""
    return {
        "metrics": record.metrics,
        "extra_usage": [_usage(spend) for spend in (record.cost.judge, record.cost.checker) if spend.calls],
        "info": record.model_dump(mode="json", include=_DETAILS),
    }


def _usage(spend: Spend) -> dict[str, float | None]:
    return {
        "prompt_tokens": spend.input_tokens - spend.cached_tokens,
        "cached_input_tokens": spend.cached_tokens,
        "completion_tokens": spend.output_tokens,
        "reasoning_tokens": spend.reasoning_tokens,
        "cost": spend.dollars,
    }

"""Reads what a call used from each provider's own form of `usage`."""

import math
from collections.abc import Mapping
from typing import Any

from lab_rubric.results import Spend

_INPUT = ("prompt_tokens", "input_tokens")
_OUTPUT = ("completion_tokens", "output_tokens")
_CACHE_READS = (
    "prompt_cache_hit_tokens",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cache_read_input_tokens",
    "cached_tokens",
)
_CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)
_REASONING = (
    "completion_tokens_details.reasoning_tokens",
    "output_tokens_details.reasoning_tokens",
    "output_tokens_details.thinking_tokens",
    "reasoning_tokens",
)


def tokens_of(usage: Mapping[str, Any] | None) -> Spend:
    """Count one call. Its `dollars` are the provider's own figure, or None."""
    numbers = _numbers(usage)
    reads, writes = (max(numbers.get(name, 0) for name in names) for names in (_CACHE_READS, _CACHE_WRITES))
    inputs, outputs = _first(numbers, *_INPUT), _first(numbers, *_OUTPUT)
    if inputs is None and (missed := numbers.get("prompt_cache_miss_tokens")) is not None:
        inputs = reads + missed
    elif inputs is not None and "prompt_tokens" not in numbers:
        # Anthropic's `input_tokens` are only those that the cache had no part in.
        inputs += sum(numbers.get(f"cache_{kind}_input_tokens", 0) for kind in ("read", "creation"))
    reasoning = _first(numbers, *_REASONING) or 0
    if inputs is not None and outputs is not None:
        # Some providers count thinking beside the completion, and Gemini shows it in the total alone.
        unlisted = max(0, numbers.get("total_tokens", 0) - inputs - outputs)
        outputs, reasoning = outputs + unlisted, reasoning or unlisted
    reads = min(reads, inputs or 0)
    return Spend(
        calls=1,
        input_tokens=int(inputs or 0),
        cached_tokens=int(reads),
        cache_write_tokens=int(min(writes, (inputs or 0) - reads)),
        output_tokens=int(outputs or 0),
        reasoning_tokens=int(reasoning),
        dollars=_stated_dollars(numbers, (usage or {}).get("is_byok")),
    )


def has_counts(usage: Mapping[str, Any] | None) -> bool:
    numbers = _numbers(usage)
    return None not in (_first(numbers, *_INPUT, "prompt_cache_miss_tokens"), _first(numbers, *_OUTPUT))


def _stated_dollars(numbers: Mapping[str, float], is_byok: object) -> float | None:
    cost = _first(numbers, "cost", "cost.total_cost", "estimated_cost")
    upstream = numbers.get("cost_details.upstream_inference_cost", 0)
    # With the user's own key, OpenRouter's `cost` is only its fee.
    return cost + upstream if cost is not None and (upstream > cost if is_byok is None else is_byok) else cost


def _numbers(usage: Mapping[str, Any] | None) -> dict[str, float]:
    """Collect the usable numbers, by dotted name."""
    found = {}
    for name, value in (usage or {}).items():
        for inner, number in value.items() if isinstance(value, dict) else [("", value)]:
            if type(number) in (int, float) and 0 <= number < math.inf:
                found[f"{name}.{inner}" if inner else name] = number
    return found


def _first(numbers: Mapping[str, float], *names: str) -> float | None:
    return next((numbers[name] for name in names if name in numbers), None)

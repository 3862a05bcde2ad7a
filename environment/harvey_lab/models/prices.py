"""Reads what a call used, and prices it: by the provider's own figure, else the user's file, else `genai-prices`."""

import json
import math
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field, FiniteFloat, ValidationError, field_validator

from harvey_lab.models.endpoints import family, served_as
from harvey_lab.models.messages import Reply
from harvey_lab.sandbox_names import OWN_MACHINE, SANDBOXES
from lab_rubric import Frozen
from lab_rubric.errors import SettingFileError, faults_in
from lab_rubric.results import Spend
from lab_rubric.text import read_setting_file

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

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


_UNLISTED_TIERS = {("google", "priority"): 1.8, ("aws", "priority"): 1.75}
"""Multiples of the standard price, for tiers that `genai-prices` lacks. `flex` is half price everywhere."""


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number of dollars")
    return value


Dollars = Annotated[FiniteFloat, Field(ge=0), BeforeValidator(_not_boolean)]


class ModelRates(Frozen, extra="forbid"):
    """Dollars for a million tokens."""

    input: Dollars
    cached_input: Dollars | None = None
    """The same as `input` if omitted."""
    cache_write: Dollars | None = None
    """The same as `input` if omitted."""
    output: Dollars

    def dollars(self, tokens: Spend) -> float:
        parts = (
            (tokens.input_tokens - tokens.cached_tokens - tokens.cache_write_tokens, self.input),
            (tokens.cached_tokens, self.cached_input),
            (tokens.cache_write_tokens, self.cache_write),
            (tokens.output_tokens, self.output),
        )
        return sum(count * (self.input if rate is None else rate) for count, rate in parts) / 1e6


class Prices(Frozen, extra="forbid"):
    models: dict[str, ModelRates] = Field(default_factory=dict)
    sandboxes: dict[str, Dollars] = Field(default_factory=dict)
    """Dollars for one sandbox for an hour, by launcher."""

    @field_validator("models")
    @classmethod
    def _ids_ignore_case(cls, models: dict[str, ModelRates]) -> dict[str, ModelRates]:
        return _unique([(name.strip().lower(), rates) for name, rates in models.items()])

    @field_validator("sandboxes")
    @classmethod
    def _launchers_exist(cls, rates: dict[str, float]) -> dict[str, float]:
        if unknown := [name for name in rates if name not in SANDBOXES]:
            raise ValueError(f"no sandbox is called {unknown[0]!r}; there are {', '.join(SANDBOXES)}")
        return rates

    @staticmethod
    def load(path: str | Path | None) -> "Prices":
        """Read a JSON or TOML price file, again only if it has changed. With no file, list prices apply."""
        if path is None:
            return Prices()
        file = Path(path).expanduser().absolute()
        try:
            status = file.stat()
        except OSError as error:
            raise SettingFileError(f"Cannot read the price file {file}: {error.strerror}.") from None
        return _load(file, status.st_mtime_ns, status.st_size)

    def spend(self, model: str, usage: Mapping[str, Any] | None, base_url: str | None = None) -> Spend:
        """Price one call from the `usage` of its reply. A reply that reports none has an unknown cost."""
        tokens = tokens_of(usage)
        if tokens.dollars is None and has_counts(usage):
            tier = str((usage or {}).get("service_tier") or "")
            return tokens.model_copy(update={"dollars": self.dollars(model, tokens, base_url, tier)})
        return tokens

    def reply_spend(self, model: str, reply: Reply, base_url: str | None) -> Spend:
        """Price a reply at its tier, and under the id that it names if the one that was asked for has no price."""
        usage = reply.usage and reply.usage | {"service_tier": reply.service_tier}
        spend = self.spend(model, usage, base_url)
        return (
            self.spend(reply.model, usage, base_url)
            if spend.dollars is None and reply.model not in ("", model)
            else spend
        )

    def dollars(self, model: str, tokens: Spend, base_url: str | None = None, tier: str = "") -> float | None:
        """Price one call with these tokens, or give None. A price file's rates hold at every service tier."""
        for name in dict.fromkeys([model.lower(), served_as(model, base_url).lower()]):
            if rates := self.models.get(name) or self.models.get(family(name)):
                return rates.dollars(tokens)
            if (listed := list_price(name, tokens, base_url, datetime.now(UTC), tier)) is not None:
                return listed
        return None

    def sandbox_dollars(self, launcher_name: str, seconds: float) -> float | None:
        rate = self.sandboxes.get(launcher_name, 0.0 if launcher_name in OWN_MACHINE or not seconds else None)
        return None if rate is None else rate * seconds / 3600


def list_price(model: str, tokens: Spend, base_url: str | None, when: datetime, tier: str = "") -> float | None:
    """Give the endpoint's published price if `genai-prices` knows it, else that of the model's maker."""
    if (listed := _listing(model, base_url)) is None:
        return None
    from genai_prices import Usage

    provider, info = listed
    usage = Usage(
        input_tokens=tokens.input_tokens,
        cache_read_tokens=tokens.cached_tokens,
        cache_write_tokens=tokens.cache_write_tokens,
        output_tokens=tokens.output_tokens,
    )
    if provider.id == "deepseek" and when.weekday() >= 5:
        # The library applies DeepSeek's weekday peak hours at weekends too.
        when = when.replace(hour=20)
    prices = info.get_prices(when, {"service_tier": tier} if tier else None)
    is_listed = any(variant.when.get("service_tier") == tier for variant in info.price_variants or ())
    factor = 1.0 if is_listed else _UNLISTED_TIERS.get((provider.id, tier), 0.5 if tier == "flex" else 1.0)
    return float(prices.calc_price(usage)["total_price"]) * factor


def context_window(model: str, base_url: str | None) -> int | None:
    """Look up a model's context, in tokens."""
    listed = _listing(model.lower(), base_url) or _listing(served_as(model, base_url).lower(), base_url)
    return listed[1].context_window if listed else None


@lru_cache(maxsize=256)
def _listing(model: str, base_url: str | None) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    maker, _, bare = model.rpartition("/")
    for name, provider_id, url in ((model, None, base_url), (bare, "aws" if bare != family(model) else maker, None)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, provider_id or None, url)
    return None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"{key!r} is given twice")
        found[key] = value
    return found


@lru_cache(maxsize=8)
def _load(path: Path, modified: int, size: int) -> Prices:
    text = read_setting_file(path, "price file")
    is_json = path.suffix.lower() == ".json" or text.startswith("{")
    try:
        return Prices.model_validate(json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text))
    except ValidationError as error:
        faults = "; ".join(faults_in(error))
        raise SettingFileError(
            f"The price file {path} is not valid: {faults}. It takes `models`, each with `input`, `output` and "
            "optionally `cached_input` and `cache_write` in dollars a million tokens, and `sandboxes`, each in "
            "dollars an hour."
            + ("" if is_json else ' Put an id that has a dot in quotation marks: [models."gpt-4.1"].')
        ) from None
    except ValueError as error:
        raise SettingFileError(
            f"The price file {path} is not valid {'JSON' if is_json else 'TOML'}: {error}."
        ) from None

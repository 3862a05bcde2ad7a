"""Endpoints: where a model is served, in which API, how it is asked to cache, and who may be sent a key."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from harvey_lab.models.messages import ApiChoice, ApiName, CacheRequest, json_object

NO_KEY = "HARVEY_LAB_NO_KEY"
"""A variable that nobody sets, for an endpoint that must not be sent the default key."""


class Provider(NamedTuple):
    base_url: str
    key_var: str
    model_ids: str
    """A pattern for the start of the ids that go here when no endpoint is named."""


DEEPSEEK = Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", r"deepseek-")
PRIME = Provider("https://api.pinference.ai/api/v1", "PRIME_API_KEY", r".+/")
OPENROUTER = Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", r"(?!)")
OPENAI = Provider("https://api.openai.com/v1", "OPENAI_API_KEY", r"gpt-|o\d")
ANTHROPIC = Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", r"claude-")
GEMINI = Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", r"gemini-")
PROVIDERS = (PRIME, OPENROUTER, DEEPSEEK, OPENAI, ANTHROPIC, GEMINI)


def provider_for(model: str, base_url: str | None) -> Provider:
    """The provider at that address, else the one that serves such ids, else the standard judge's."""
    host = urlsplit(base_url or "").hostname
    at_address = (provider for provider in PROVIDERS if urlsplit(provider.base_url).hostname == host)
    by_id = (provider for provider in PROVIDERS if re.match(provider.model_ids, model, re.IGNORECASE))
    return next(at_address, None) or next(by_id, DEEPSEEK)


def checked_address(base_url: str) -> str:
    """The address to which an API's path is added. People often paste it with that ending."""
    try:
        parts = urlsplit(base_url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an http:// or https:// address")
    url = re.sub(r"/chat/completions$|(?<=/v1)/(responses|messages)$", "", base_url.rstrip("/"))
    return f"{url}/v1" if url in ("https://api.openai.com", "https://api.anthropic.com") else url


def checked_key_var(name: str) -> str:
    if name and not name.isidentifier():
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


def may_have_key(base_url: str, provider: Provider) -> bool:
    """Whether the provider's key may go to this address unasked: to the provider, or to a proxy on this machine."""
    return urlsplit(base_url).hostname in (urlsplit(provider.base_url).hostname, "localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Endpoint:
    """One model at one address."""

    model: str
    base_url: str
    key: str = field(default="", repr=False)
    api: ApiChoice = "auto"
    headers: Mapping[str, str] = field(default_factory=dict)
    via: str | None = None
    """The address of a proxy that calls go to instead. `key` is then the proxy's."""


def team_header(base_url: str, key_var: str) -> dict[str, str]:
    """Without it, Prime bills the personal balance. The team is in PRIME_TEAM_ID, or is that of `prime login`."""
    if not (_is_at(base_url, PRIME) or (key_var == PRIME.key_var and may_have_key(base_url, PRIME))):
        return {}
    team = os.environ.get("PRIME_TEAM_ID")
    with suppress(OSError, RuntimeError):
        team = team or (json_object((Path.home() / ".prime/config.json").read_bytes()) or {}).get("team_id")
    return {"X-Prime-Team-ID": str(team)} if team else {}


def at_openai(base_url: str) -> bool:
    return _is_at(base_url, OPENAI)


def at_maker(base_url: str) -> bool:
    """Whether the model's own maker serves it."""
    return any(_is_at(base_url, provider) for provider in (OPENAI, ANTHROPIC, GEMINI, DEEPSEEK))


def is_openai_reasoner(model: str) -> bool:
    family = _family(model)
    return bool(re.match(r"o\d|gpt-([5-9]|\d\d(?!-turbo))", family)) and "chat" not in family


@cache
def usual_api(model: str, base_url: str) -> ApiName:
    """What `auto` starts with. Chat Completions caches nothing at Anthropic, and takes no tools at OpenAI's best."""
    if _is_at(base_url, ANTHROPIC) or base_url.endswith("/anthropic/v1"):
        return "anthropic"
    return "responses" if at_openai(base_url) and is_openai_reasoner(model) else "chat"


@cache
def cache_request(model: str, base_url: str, api: ApiName) -> CacheRequest | None:
    """How this endpoint must be asked to cache. None where it needs no asking, or cannot be asked."""
    family = _family(model)
    is_routed = family != model.lower() or _is_at(base_url, OPENROUTER) or _is_at(base_url, PRIME)
    if api == "anthropic" or (api == "chat" and "claude" in family and is_routed):
        return "marker"
    if version := re.match(r"gpt-(\d+)(?:\.(\d+))?", family):
        return "breakpoint" if (5, 6) <= (int(version[1]), int(version[2] or 0)) < (35, 0) else "key"
    return "key" if re.match(r"o\d", family) else None


def caches(model: str, base_url: str, api: ApiName, *, whole_history: bool) -> bool:
    """Whether a repeated prefix can be counted on to be read from a cache, at a lower price."""
    family = _family(model)
    implicit = family.startswith("deepseek") or (family.startswith("gemini") and whole_history)
    return implicit or cache_request(model, base_url, api) is not None


def _family(model: str) -> str:
    return model.lower().rpartition("/")[2]


@cache
def _is_at(base_url: str, provider: Provider) -> bool:
    host, own = urlsplit(base_url).hostname or "", urlsplit(provider.base_url).hostname or ""
    return host == own or host.endswith(f".{own}")

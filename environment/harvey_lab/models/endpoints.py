"""Endpoints: where a model is served, in which API, how it is asked to cache, and who may be sent a key."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from harvey_lab.models.messages import ApiChoice, ApiName, CacheRequest, json_object
from harvey_lab.models.passwords import set_aside

NO_KEY = "HARVEY_LAB_NO_KEY"
"""A variable that nobody sets, for Verifiers' client, whose own default is Prime's key."""

Cloud = Literal["azure", "bedrock", "vertex"]


class Provider(NamedTuple):
    base_url: str
    key_var: str
    model_ids: str
    """A pattern for the start of the ids that go here when no address is given."""


DEEPSEEK = Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", r"deepseek-")
PRIME = Provider("https://api.pinference.ai/api/v1", "PRIME_API_KEY", r".+/")
OPENROUTER = Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", r"(?!)")
OPENAI = Provider("https://api.openai.com/v1", "OPENAI_API_KEY", r"(chat)?gpt-(?!oss)|o\d|ft:(gpt-|o\d)")
ANTHROPIC = Provider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", r"claude-")
GEMINI = Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", r"gemini-")
XAI = Provider("https://api.x.ai/v1", "XAI_API_KEY", r"grok-")
PROVIDERS = (PRIME, OPENROUTER, DEEPSEEK, OPENAI, ANTHROPIC, GEMINI, XAI)


@cache
def provider_at(base_url: str) -> Provider | None:
    """Find the provider whose host, or a regional host under it, has this address."""
    host = "." + (urlsplit(base_url).hostname or "")
    return next((each for each in PROVIDERS if host.endswith(f".{urlsplit(each.base_url).hostname}")), None)


def provider_for(model: str, key_var: str) -> Provider | None:
    """Choose where a model with no address goes. A provider's own key decides, so that no other is sent it."""
    by_key = (provider for provider in PROVIDERS if provider.key_var == key_var)
    by_id = (provider for provider in PROVIDERS if re.match(provider.model_ids, model, re.IGNORECASE))
    return next(by_key, None) or next(by_id, None)


def checked_address(base_url: str) -> str:
    """Give the address to which an API's path is added, without its password. People often paste that path too."""
    try:
        parts = urlsplit(base_url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in base_url.partition("//")[2].removeprefix(parts.netloc):
        raise ValueError("must be an http:// or https:// address, with any / ? # or @ in its password percent-encoded")
    path = re.sub(r"/chat/completions$|(?<=/v1)/(responses|messages)$", "", parts.path.rstrip("/"))
    if path.endswith("/anthropic") or (not path and provider_at(base_url) in (OPENAI, ANTHROPIC, XAI)):
        path += "/v1"
    return set_aside(parts._replace(path=path, fragment="").geturl())


def checked_key_var(name: str) -> str:
    if name and not name.isidentifier():
        raise ValueError("must be the name of an environment variable, not the key itself")
    return name


@dataclass(frozen=True)
class Endpoint:
    """A model's address with its secrets read. `ModelAddress.endpoint` makes it."""

    model: str
    base_url: str
    key: str = field(default="", repr=False)
    api: ApiChoice = "auto"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    via: str | None = None
    """The address of a proxy that calls go to instead. `key` is then the proxy's."""
    provider: Cloud | None = None


def team_header(base_url: str, key_var: str) -> dict[str, str]:
    """Name the team that Prime bills: the one in PRIME_TEAM_ID, or else that of `prime login`."""
    if provider_at(base_url) is not PRIME and key_var != PRIME.key_var:
        return {}
    team = os.environ.get("PRIME_TEAM_ID")
    with suppress(OSError, RuntimeError):
        team = team or (json_object((Path.home() / ".prime/config.json").read_bytes()) or {}).get("team_id")
    return {"X-Prime-Team-ID": str(team)} if team else {}


def at_openai(base_url: str) -> bool:
    return provider_at(base_url) is OPENAI


def at_maker(base_url: str) -> bool:
    """Whether the model's own maker serves it."""
    return provider_at(base_url) in (OPENAI, ANTHROPIC, GEMINI, DEEPSEEK, XAI)


def is_openai_reasoner(model: str) -> bool:
    family = _family(model)
    return bool(re.match(r"o\d|gpt-([5-9]|\d\d(?!-turbo))", family)) and "chat" not in family


@cache
def usual_api(model: str, base_url: str) -> ApiName:
    """What `auto` starts with. Chat Completions caches nothing at Anthropic, and takes no tools at OpenAI's best."""
    if provider_at(base_url) is ANTHROPIC or urlsplit(base_url).path.endswith("/anthropic/v1"):
        return "anthropic"
    return "responses" if at_openai(base_url) and is_openai_reasoner(model) else "chat"


@cache
def cache_request(model: str, base_url: str, api: ApiName) -> CacheRequest | None:
    """How this endpoint must be asked to cache. None where it needs no asking, or cannot be asked."""
    family = _family(model)
    is_routed = family != model.lower() or provider_at(base_url) in (OPENROUTER, PRIME)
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

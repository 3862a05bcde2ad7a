"""Knows the providers and the families of models: where each is served, in which API, and how it is asked to cache."""

import os
import re
from collections.abc import Mapping, Sequence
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
    """Choose where a model with no address goes: to a router whose key is named, else by its id, else by its key."""
    by_key = next((provider for provider in PROVIDERS if provider.key_var == key_var), None)
    by_id = (provider for provider in PROVIDERS if re.match(provider.model_ids, model, re.IGNORECASE))
    return by_key if by_key in (PRIME, OPENROUTER) else next(by_id, by_key)


def checked_address(base_url: str) -> str:
    """Give the address to which an API's path is added, without its password. People often paste that path too."""
    try:
        parts = urlsplit(base_url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an http:// or https:// address")
    if re.search(r"[\s\"]|//[^/]*:[^/]*[/?#].*@", base_url):
        raise ValueError("must have spaces and quotes, and any / ? or # in its password, percent-encoded")
    path = re.sub(
        r"/chat/completions$|(?<=/v1)/(responses|messages)$|(?<=/openai)/responses$", "", parts.path.rstrip("/")
    )
    if path.endswith("/anthropic") or (not path and provider_at(base_url) in (OPENAI, ANTHROPIC, XAI)):
        path += "/v1"
    return set_aside(parts._replace(path=path, fragment="").geturl())


def names_a_variable(text: str) -> bool:
    """Tell a variable's name from a key that was typed in its place. Some keys are only letters and digits."""
    has_random_run = any(len(word) >= 20 and not word.isalpha() for word in text.split("_"))
    return text.isidentifier() and (text in os.environ or not has_random_run)


def checked_key_var(name: str) -> str:
    if name and not names_a_variable(name):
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
    key_var: str = ""
    """Where the key came from, for messages."""


class HttpRequest(NamedTuple):
    """A call as it goes on the wire."""

    url: str
    headers: Mapping[str, str]
    body: bytes | None
    secrets: Sequence[str]
    """What must be taken out of an error that quotes it."""
    login: object = None
    """The cloud login that signed it, if that can be renewed."""


def account_headers(base_url: str, key_var: str) -> dict[str, str]:
    """Name the organisation, project or team that is billed, as the provider's own tools would."""
    named: dict[str, object] = {}
    if at_openai(base_url):
        named = {"OpenAI-Organization": os.getenv("OPENAI_ORG_ID"), "OpenAI-Project": os.getenv("OPENAI_PROJECT_ID")}
    elif provider_at(base_url) is PRIME or key_var == PRIME.key_var:
        team = os.getenv("PRIME_TEAM_ID")
        with suppress(OSError, RuntimeError):
            team = team or (json_object((Path.home() / ".prime/config.json").read_bytes()) or {}).get("team_id")
        named = {"X-Prime-Team-ID": team}
    return {name: str(value) for name, value in named.items() if value}


def at_openai(base_url: str) -> bool:
    return provider_at(base_url) is OPENAI


def at_maker(base_url: str) -> bool:
    """Say whether the model's own maker serves it."""
    return provider_at(base_url) in (OPENAI, ANTHROPIC, GEMINI, DEEPSEEK, XAI)


def family(model: str) -> str:
    """Give the maker's own id, without a router's `vendor/` or Bedrock's `us.anthropic.`."""
    return re.sub(r"^([a-z-]+\.)?(anthropic|openai|xai)\.", "", model.lower().rpartition("/")[2])


def is_openai_reasoner(model: str) -> bool:
    name = model.lower().rpartition("/")[2]
    return bool(re.match(r"o\d|gpt-([5-9]|\d\d(?!-turbo))", name)) and "chat" not in name


_served: dict[tuple[str, str | None], str] = {}


def remember_served(endpoint: Endpoint, served: str) -> None:
    if served:
        _served[endpoint.model, endpoint.base_url] = served


def served_as(model: str, base_url: str | None) -> str:
    """Give the id that replies have named, which is all that tells what stands behind a deployment's name."""
    return _served.get((model, base_url), model)


@cache
def usual_api(model: str, base_url: str) -> ApiName:
    """Choose what `auto` starts with. Chat Completions caches nothing at Anthropic, and takes no tools at OpenAI."""
    if provider_at(base_url) is ANTHROPIC or urlsplit(base_url).path.endswith("/anthropic/v1"):
        return "anthropic"
    return "responses" if at_openai(base_url) and is_openai_reasoner(model) else "chat"


def cache_request(model: str, base_url: str, api: ApiName) -> CacheRequest | None:
    """Say how this endpoint must be asked to cache. None where it needs no asking, or cannot be asked."""
    is_routed = family(model) != model.lower() or provider_at(base_url) in (OPENROUTER, PRIME)
    if api == "anthropic" or (api == "chat" and "claude" in family(model) and is_routed):
        return "marker"
    for name in (family(served_as(model, base_url)), family(model)):
        if version := re.match(r"gpt-(\d+)(?:\.(\d+))?", name):
            return "breakpoint" if (5, 6) <= (int(version[1]), int(version[2] or 0)) < (35, 0) else "key"
        if re.match(r"o\d", name) or (name.startswith("grok") and api == "responses"):
            return "key"
    return None


def cache_header(endpoint: Endpoint, api: ApiName, cache_key: str) -> dict[str, str]:
    """Send related calls to one of xAI's servers, without which most of them miss its cache."""
    is_grok = provider_at(endpoint.base_url) is XAI or family(endpoint.model).startswith("grok")
    return {"x-grok-conv-id": cache_key} if is_grok and api == "chat" and cache_key else {}


def caches(model: str, base_url: str, api: ApiName, *, whole_history: bool) -> bool:
    """Say whether a repeated prefix can be counted on to be read from a cache, at a lower price."""
    name = family(model)
    implicit = name.startswith(("deepseek", "grok")) or (name.startswith("gemini") and whole_history)
    return implicit or cache_request(model, base_url, api) is not None

"""Names a model, judge, checker or sub-model: its id, where it is served, in which API, and with which key."""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

from harvey_lab.errors import InputError
from harvey_lab.models import clouds
from harvey_lab.models.endpoints import (
    OPENROUTER,
    Cloud,
    Endpoint,
    account_headers,
    checked_address,
    checked_key_var,
    family,
    is_openai_reasoner,
    names_a_variable,
    provider_at,
    provider_for,
)
from harvey_lab.models.messages import ApiChoice
from harvey_lab.models.passwords import masked_fields, refuse_secret_fields, revealed, variable_for
from lab_rubric import Frozen

STANDARD_JUDGE = "deepseek-v4-flash"
_HEADER = re.compile(r"[\w.-]+", re.ASCII)


class ModelAddress(Frozen):
    """Where one model is called. It names secrets and holds none, so it may be saved. A bare id may stand for it."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    model: Annotated[str, Field(min_length=1)]
    """The model's id."""
    provider: Cloud | None = None
    """`azure`, `bedrock` or `vertex`, for a model that a cloud serves."""
    base_url: Annotated[str, AfterValidator(lambda url: url and checked_address(url))] = ""
    """The endpoint. By default that of the provider that serves such ids."""
    key_var: Annotated[str, AfterValidator(checked_key_var)] = ""
    """The variable that holds the key. By default a provider's usual one, at that provider only; "" sends no key."""
    api: ApiChoice = "auto"
    """`chat`, `responses` or `anthropic`. By default, chosen by host and model."""
    headers: dict[str, str] = Field(default_factory=dict)
    """More headers: each one's name, and the variable that holds its value."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_provider(cls, given: object) -> object:
        if isinstance(given, str):
            given = {"model": given}
        if not isinstance(given, dict):
            return given
        fields = {name: value for name, value in given.items() if value is not None}
        model, url = str(fields.get("model", STANDARD_JUDGE)).strip(), str(fields.pop("base_url", "")).strip()
        if (cloud := fields.get("provider")) and str(cloud) in clouds.CLOUDS:
            return {"base_url": url or clouds.usual_address(cloud, model, fields.get("api")), **fields}
        if not url and (usual := provider_for(model, str(fields.get("key_var")).strip())):
            url = usual.base_url
        provider = provider_at(url) if url.lower().startswith("https://") else None
        return {"base_url": url, "key_var": provider.key_var if provider else "", **fields}

    @field_validator("headers")
    @classmethod
    def _headers_name_variables(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(_HEADER.fullmatch(name) and names_a_variable(var) for name, var in headers.items()):
            raise ValueError("takes a header's name and the environment variable that holds its value, not the value")
        return headers

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url).hostname

    @property
    def settled_api(self) -> ApiChoice:
        """The API that was given, or the one in which a cloud serves the model."""
        return clouds.api_for_family(self.model, self.base_url) if self.provider and self.api == "auto" else self.api

    @property
    def is_on_this_machine(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    @property
    def variables(self) -> set[str]:
        """The environment variables that a call needs, a cloud's own among them where they are set."""
        cloud = clouds.CLOUDS[self.provider] if self.provider else None
        return self._named_variables | set(filter(os.environ.get, [*cloud.keys, *cloud.identity] if cloud else []))

    @property
    def _named_variables(self) -> set[str]:
        return {self.key_var, *self.headers.values(), variable_for(self.base_url)} - {""}

    @property
    def is_providers_own(self) -> bool:
        """Whether this is a known provider's address, and is sent no secret but that provider's own."""
        if self.provider:
            # Anyone can have a host under Azure's domains, so there only the one in this user's variables counts.
            usual = ModelAddress(model=self.model, provider=self.provider, api=self.api).base_url
            cloud = clouds.CLOUDS[self.provider]
            is_own = self.base_url == usual or re.fullmatch(cloud.public_address, self.base_url)
            return bool(is_own) and self._named_variables <= set(cloud.keys)
        provider = provider_at(self.base_url) if re.match(r"https://[\w.-]+(/|$)", self.base_url) else None
        return provider is not None and self._named_variables <= {provider.key_var}

    def endpoint(self) -> Endpoint:
        """Read the secrets. Raises `InputError`, naming what is missing."""
        role, flag = ("judge", "--judge-") if isinstance(self, Judge) else ("model", "--")
        name, cloud, api, key_var = f"The {role} {self.model}", self.provider, self.settled_api, self.key_var
        if cloud and not self.base_url:
            variable = clouds.CLOUDS[cloud].address_variable
            raise InputError(f"{name} has no address. Give {flag}base-url, or set {variable}.")
        if not self.base_url:
            raise InputError(
                f"{name} has no address, since no known provider has that id. "
                f"Give {flag}base-url, or {flag}key-var PRIME_API_KEY for Prime."
            )
        revealed(self.base_url)
        if cloud:
            key_var = key_var or clouds.key_variable(cloud, api)
            if (not key_var or cloud == "bedrock") and not clouds.is_installed(cloud):
                raise InputError(f"{name} needs the {cloud} extra. In harvey-lab's folder: pip install '.[{cloud}]'")
        other = f", or name another variable with {flag}key-var ('' for none)"
        key = _secret(key_var, f"{name} needs a key", other) if key_var else ""
        headers = {each: _secret(var, f"{name} needs the header {each}") for each, var in self.headers.items()}
        headers = account_headers(self.base_url, self.key_var) | headers
        return Endpoint(self.model, self.base_url, key, api, headers, provider=cloud, key_var=key_var)


def _secret(variable: str, need: str, other_remedy: str = "") -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"{need}, and {variable} is not set. Set it in the environment or in .env{other_remedy}.")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds characters that no key has. Paste the key again.")
    return value


class Judge(ModelAddress):
    """A judge, checker or sub-model: an address, and how its replies are sampled."""

    model: Annotated[str, Field(min_length=1)] = STANDARD_JUDGE
    """The model's id."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    """Not sent to OpenAI's reasoning models, which refuse it."""
    thinking: bool = False
    """Whether the model is asked to reason before it replies. Some models reason unasked."""
    max_tokens: Annotated[int, Field(ge=1)] = 4096
    """The first limit on a reply. It doubles after each reply that is cut off."""
    extra_body: Annotated[dict[str, JsonValue], AfterValidator(masked_fields)] = Field(default_factory=dict)
    """Request fields to add or replace."""
    omit: tuple[str, ...] = ()
    """Request fields never to send, such as `response_format`."""

    def endpoint(self) -> Endpoint:
        refuse_secret_fields(self.extra_body, "A judge's `extra_body`")
        return super().endpoint()

    def request_fields(self) -> dict[str, JsonValue]:
        """Give all that a request holds but the model and the messages, under the names of Chat Completions."""
        name = family(self.model) if self.provider else self.model.lower().rpartition("/")[2]
        fields: dict[str, JsonValue] = {"temperature": self.temperature, "max_tokens": self.max_tokens}
        if is_openai_reasoner(name):
            effort = "medium" if self.thinking else "low"
            fields = {"reasoning_effort": effort, "max_completion_tokens": self.max_tokens}
        elif provider_at(self.base_url) is OPENROUTER:
            fields["reasoning"] = {"enabled": self.thinking}
        elif name.startswith("deepseek"):
            fields["thinking"] = {"type": "enabled" if self.thinking else "disabled"}
        elif self.thinking and name.startswith("gemini"):
            fields["reasoning_effort"] = "high"
        elif self.thinking and (name.startswith("claude") or self.settled_api == "anthropic"):
            fields = self._claude_thinking(name)
        if not name.startswith("claude"):
            fields["response_format"] = {"type": "json_object"}
        return {field: value for field, value in (fields | self.extra_body).items() if field not in self.omit}

    def _claude_thinking(self, name: str) -> dict[str, JsonValue]:
        """Ask Claude to think, which it does only with no temperature. Before 4.6 it needs a budget for that."""
        version = re.search(r"claude-(?:[a-z]+-)?(\d)(?:[-.](\d)\b)?", name)
        if not version or (int(version[1]), int(version[2] or 0)) >= (4, 6):
            return {"max_tokens": self.max_tokens, "thinking": {"type": "adaptive"}}
        tokens = max(self.max_tokens, 2048)
        return {"max_tokens": tokens, "thinking": {"type": "enabled", "budget_tokens": tokens // 2}}

"""Names a model, judge, checker or sub-model: its id, where it is served, in which API, and with which key."""

import os
import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, field_validator, model_validator

from harvey_lab.errors import InputError
from harvey_lab.models.endpoints import (
    NO_KEY,
    OPENROUTER,
    Cloud,
    Endpoint,
    checked_address,
    checked_key_var,
    is_openai_reasoner,
    provider_at,
    provider_for,
    team_header,
)
from harvey_lab.models.messages import ApiChoice
from harvey_lab.models.passwords import revealed, variable_for
from lab_rubric.frozen import Frozen

STANDARD_JUDGE = "deepseek-v4-flash"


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
        if fields.get("key_var") == NO_KEY:
            fields["key_var"] = ""
        if fields.get("provider"):
            return {"base_url": url, **fields}
        if not url and (usual := provider_for(model, str(fields.get("key_var")).strip())):
            url = usual.base_url
        provider = provider_at(url) if url.lower().startswith("https://") else None
        return {"base_url": url, "key_var": provider.key_var if provider else "", **fields}

    @field_validator("headers")
    @classmethod
    def _headers_name_variables(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) and var.isidentifier() for name, var in headers.items()):
            raise ValueError("takes a header's name and the environment variable that holds its value, not the value")
        return headers

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url).hostname

    @property
    def variables(self) -> set[str]:
        """The environment variables whose values a call sends."""
        return {self.key_var, *self.headers.values(), variable_for(self.base_url)} - {""}

    @property
    def is_providers_own(self) -> bool:
        """Whether this is a known provider's address, and is sent no secret but that provider's own."""
        provider = provider_at(self.base_url)
        if self.provider or not provider or not re.match(r"https://[\w.-]+(/|$)", self.base_url):
            return False
        return self.variables <= {provider.key_var}

    def endpoint(self) -> Endpoint:
        """Read the secrets. Raises `InputError`, naming what is missing."""
        flags = "--judge-" if isinstance(self, Judge) else "--"
        name = f"The {'judge' if isinstance(self, Judge) else 'model'} {self.model}"
        if not self.base_url:
            raise InputError(
                f"{name} has no address: no provider is known by that id. Give {flags}base-url, or {flags}provider."
            )
        revealed(self.base_url)
        other = f", or name another variable with {flags}key-var ('' for none)"
        key = _secret(self.key_var, f"{name} needs a key", other) if self.key_var else ""
        headers = {each: _secret(var, f"{name} needs the header {each}") for each, var in self.headers.items()}
        headers = team_header(self.base_url, self.key_var) | headers
        return Endpoint(self.model, self.base_url, key, self.api, headers, provider=self.provider)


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
    """Whether the model reasons before it replies, where the provider has a switch for that."""
    max_tokens: Annotated[int, Field(ge=1)] = 4096
    """The first limit on a reply. It doubles after each reply that is cut off."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Request fields to add or replace."""
    omit: tuple[str, ...] = ()
    """Request fields never to send, such as `response_format`."""

    def request_fields(self) -> dict[str, JsonValue]:
        """All that a request holds but the model and the messages, under the names of Chat Completions."""
        family = self.model.lower().rpartition("/")[2]
        fields: dict[str, JsonValue] = {}
        if is_openai_reasoner(self.model):
            fields["reasoning_effort"] = "medium" if self.thinking else "low"
            fields["max_completion_tokens"] = self.max_tokens
        else:
            fields["temperature"] = self.temperature
            fields["max_tokens"] = self.max_tokens
            if provider_at(self.base_url) is OPENROUTER:
                fields["reasoning"] = {"enabled": self.thinking}
            elif family.startswith("deepseek"):
                fields["thinking"] = {"type": "enabled" if self.thinking else "disabled"}
        if not family.startswith("claude"):
            fields["response_format"] = {"type": "json_object"}
        return {name: value for name, value in (fields | self.extra_body).items() if name not in self.omit}

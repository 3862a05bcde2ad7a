"""Names a model: its id, where it is served, in which API, and with which key."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, model_validator

from harvey_lab.models.endpoints import (
    OPENROUTER,
    checked_address,
    checked_key_var,
    is_openai_reasoner,
    may_have_key,
    provider_for,
)
from harvey_lab.models.messages import ApiChoice
from lab_rubric.frozen import Frozen

STANDARD_JUDGE = "deepseek-v4-flash"


class Judge(Frozen):
    """One judge. A bare model id may stand for it."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True)

    model: Annotated[str, Field(min_length=1)] = STANDARD_JUDGE
    """The model's id."""
    base_url: Annotated[str, AfterValidator(checked_address)] = ""
    """The endpoint. By default the one that serves such ids."""
    key_var: Annotated[str, AfterValidator(checked_key_var)] = ""
    """The environment variable that holds the key. By default a known provider's usual one; "" sends no key."""
    api: ApiChoice = "auto"
    """`chat`, `responses` or `anthropic`. By default, chosen by host and model."""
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

    @model_validator(mode="before")
    @classmethod
    def _fill_in_provider(cls, given: object) -> object:
        if isinstance(given, str):
            given = {"model": given}
        if not isinstance(given, dict):
            return given
        fields = {name: value for name, value in given.items() if value is not None}
        url = str(fields.get("base_url", "")).strip()
        provider = provider_for(str(fields.get("model", STANDARD_JUDGE)).strip(), url)
        elsewhere = url and not may_have_key(url, provider)
        return {"base_url": provider.base_url, "key_var": "" if elsewhere else provider.key_var, **fields}

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url).hostname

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
            if provider_for(self.model, self.base_url) is OPENROUTER:
                fields["reasoning"] = {"enabled": self.thinking}
            elif family.startswith("deepseek"):
                fields["thinking"] = {"type": "enabled" if self.thinking else "disabled"}
        if not family.startswith("claude"):
            fields["response_format"] = {"type": "json_object"}
        return {name: value for name, value in (fields | self.extra_body).items() if name not in self.omit}

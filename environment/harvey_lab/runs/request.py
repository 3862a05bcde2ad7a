"""What `eval run` was asked to do."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from harvey_lab.errors import InputError
from harvey_lab.models.endpoints import NO_KEY, PRIME, checked_address, checked_key_var, provider_at
from harvey_lab.models.messages import ApiChoice
from harvey_lab.runs.schedule import Pace
from harvey_lab.settings import Settings
from lab_rubric.errors import faults_in


@dataclass(frozen=True)
class ModelAddress:
    """What `-b` and `-k` say. Unlike an `Endpoint`, it names the key and does not hold it."""

    base_url: str
    key_var: str

    @classmethod
    def of(cls, base_url: str | None, key_var: str | None) -> "ModelAddress":
        """A provider's key goes unasked only to that provider."""
        try:
            url = checked_address(base_url or PRIME.base_url)
        except ValueError as error:
            raise InputError(f"-b {error}.") from None
        try:
            checked_key_var(key_var or "")
        except ValueError as error:
            raise InputError(f"-k {error}.") from None
        if key_var is None and (provider := provider_at(url)):
            key_var = provider.key_var
        return cls(url, key_var or NO_KEY)


class _Sampling(BaseModel):
    """The fields that Verifiers types, checked here because importing it takes seconds. Others are the provider's."""

    model_config = ConfigDict(strict=True)

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    reasoning_effort: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    extra_body: dict[str, JsonValue] | None = None


_NOT_SAMPLING = {
    "stream": "replies are streamed where the endpoint can",
    "stream_options": "replies are streamed where the endpoint can",
    "n": "only one reply is used. -r asks for more rollouts",
    "model": "-m names it",
    "input": "the task supplies it",
    "messages": "the task supplies them. --skill adds to the system prompt",
    "tools": "the sandbox supplies them",
}


def _check_sampling(sampling: dict[str, JsonValue]) -> None:
    try:
        fields = (_Sampling.model_validate(sampling).extra_body or {}) | sampling
        _Sampling.model_validate(fields)
        json.dumps(fields, allow_nan=False)
    except ValidationError as error:
        raise InputError(f"-S: {faults_in(error)[0]}.") from None
    except ValueError:
        raise InputError("-S and -T take only finite numbers.") from None
    for name, reason in _NOT_SAMPLING.items():
        if fields.get(name) not in (None, 1 if name == "n" else False):
            raise InputError(f"-S cannot set `{name}`: {reason}.")


@dataclass(frozen=True)
class RunRequest:
    model: str
    settings: Settings
    endpoint: ModelAddress | None = None
    """None when no model is called through us."""
    agent_command: str | None = None
    taskset_id: str = "harvey-lab"
    sampling: dict[str, JsonValue] = field(default_factory=dict)
    rollouts: int = 1
    pace: Pace = field(default_factory=Pace)
    workers: int = 0
    output: Path | None = None
    submitter: str | None = None
    api: ApiChoice = "auto"
    direct: bool = True
    """False sends the model's calls through Verifiers' interception server, as `vf-eval` does."""

    def __post_init__(self) -> None:
        _check_sampling(self.sampling)

    @property
    def fields(self) -> dict[str, JsonValue]:
        """The sampling as it is sent: `extra_body` is merged in, and a null leaves its field out."""
        fields = (_Sampling.model_validate(self.sampling).extra_body or {}) | self.sampling
        unsent = ("extra_body", "stream", "stream_options")
        return {name: value for name, value in fields.items() if value is not None and name not in unsent}

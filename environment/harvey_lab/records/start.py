"""`start.json`: what a rollout in a `save_dir` set out to do. It stands in for the manifest, which no worker owns."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from pydantic import AwareDatetime, Field, JsonValue

from harvey_lab.settings import Settings
from lab_rubric.frozen import Frozen


class Start(Frozen):
    task: str
    at: AwareDatetime = Field(default_factory=partial(datetime.now, UTC))
    digest: str = ""
    """The task's content hash."""
    source: str = ""
    split: str | None = None
    model: str = ""
    base_url: str | None = None
    sampling: dict[str, JsonValue] = {}
    settings: dict[str, JsonValue] = {}
    group: str | None = None
    """Names the rollouts that a trainer compares with each other, where it says which they are."""


def stored_settings(settings: Settings) -> dict[str, JsonValue]:
    """The environment arguments, with paths that hold from any working directory."""
    paths = {name: value.expanduser().absolute() for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths).model_dump(mode="json", include=set(Settings.model_fields))

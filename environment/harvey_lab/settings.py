"""The settings: one flat list, shared by `--set`, `-a`, `load_environment` and Verifiers' config."""

import difflib
import inspect
import io
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from dotenv import load_dotenv
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from harvey_lab.errors import InputError
from harvey_lab.files import file_hash
from harvey_lab.models.address import Judge
from harvey_lab.models.clouds import CLOUDS
from harvey_lab.sandbox_names import SandboxName
from lab_rubric.criteria import Criterion
from lab_rubric.errors import faults_in
from lab_rubric.exclusions import exclusions_identity, read_exclusions
from lab_rubric.prompting import CHECKER_VERSION, JUDGE_VERSION, custom_identity
from lab_rubric.reward import RewardSettings, RewardWeights
from lab_rubric.text import read_setting_file
from lab_tools.schemas import OUTPUT_CHARS


class Moves(Enum):
    """What a setting can move. Each has one such tag, from which fingerprints, resuming and scoring again follow."""

    LIMITS = auto()
    """How far the agent may go. The fingerprint always states these."""
    PLAY = auto()
    """How else a rollout is played. The fingerprint states these unless they are at their defaults."""
    SUBJECT = auto()
    """What is under test, which is no part of a fingerprint."""
    READING = auto()
    """How the deliverables are found and read."""
    VERDICTS = auto()
    CHECKER = auto()
    """What the hallucination check finds."""
    REWARD = auto()
    """What the same verdicts and findings earn."""
    NOTHING = auto()
    """No score: only where and how quickly the work is done."""


class JudgeSettings(RewardSettings):
    panel: Annotated[list[Judge], Field(min_length=1), Moves.VERDICTS] = [Judge()]
    """The judges: model ids, or objects with `model`, `base_url`, `key_var` and sampling."""
    combine: Annotated[Literal["majority", "unanimous"], Moves.VERDICTS] = "majority"
    """How a panel's verdicts become one. A tie fails."""
    criteria_per_call: Annotated[int, Field(ge=1), Moves.VERDICTS] = 1
    """Criteria in one judge call. More is cheaper, and more lenient."""
    judge_prompt: Annotated[Path | None, Moves.VERDICTS] = None
    """A text file that replaces the judge's standing instructions for pass/fail criteria."""
    judge_sees_instructions: Annotated[bool, Moves.VERDICTS] = True
    """Whether the judge reads the task's instructions as well as its title."""
    tracked_changes: Annotated[Literal["show", "accept"], Moves.VERDICTS] = "show"
    """Whether the judge sees tracked changes, or the text with all of them accepted."""
    exclude_criteria: Annotated[Path | None, Moves.REWARD] = None
    """A file of criteria that are not scored: a task id and a criterion id on each line."""
    reward_function: Annotated[str | None, Field(pattern=r"^[\w.]+:\w+$"), Moves.REWARD] = None
    """`module:function`. It takes the scored `RolloutRecord`, and returns the reward."""
    hallucination_check: Annotated[Literal["off", "report", "gate"], Moves.REWARD] = "off"
    """`report` counts statements that the sources do not bear out; `gate` also makes the reward 0 on a material one."""
    checker: Annotated[Judge | None, Moves.CHECKER] = None
    """The model that checks for hallucinations, given as a judge is. By default the first judge."""
    checker_window: Annotated[int | None, Field(ge=2_000), Moves.CHECKER] = None
    """The checker's context in tokens. By default its listed one, else 128,000; an overflow halves it."""
    judge_parallelism: Annotated[int, Field(ge=1), Moves.NOTHING] = 6
    """Judge calls at once for one rollout."""
    judge_concurrency: Annotated[int, Field(ge=1), Moves.NOTHING] = 64
    """Judge calls at once for the whole process. It backs off under 429."""
    judge_budget: Annotated[float | None, Field(ge=0, allow_inf_nan=False), Moves.NOTHING] = None
    """Dollars after which no judge call starts. For each process, unless `judge_budget_file` is set."""
    judge_budget_file: Annotated[Path | None, Moves.NOTHING] = None
    """A file that holds the dollars spent, so that processes and restarts share one `judge_budget`."""
    judge_attempts: Annotated[int, Field(ge=1), Moves.NOTHING] = 12
    """Tries for one judge call."""
    judge_backoff: Annotated[float, Field(ge=0, allow_inf_nan=False), Moves.NOTHING] = 0.25
    """Seconds before the first retry. The wait doubles, up to 40 times this."""
    judge_timeout: Annotated[float, Field(gt=0), Moves.NOTHING] = 300.0
    """Seconds for one try."""
    prices: Annotated[Path | None, Moves.NOTHING] = None
    """A JSON or TOML file of model and sandbox prices."""

    @field_validator("panel", mode="before")
    @classmethod
    def _one_or_many(cls, panel: object) -> object:
        if isinstance(panel, str):
            return panel.split(",")
        return [panel] if isinstance(panel, dict | Judge) else panel

    def named_judges(self) -> dict[str, Judge]:
        """Give the panel by the names that its votes carry: the model's id, numbered if it sits more than once."""
        named = {}
        for position, judge in enumerate(self.panel):
            earlier = sum(other.model == judge.model for other in self.panel[:position])
            named[f"{judge.model}#{earlier + 1}" if earlier else judge.model] = judge
        return named

    def for_checker(self) -> "JudgeSettings":
        """These limits, prices and budget, with the checker as the only judge."""
        return self.model_copy(update={"panel": [self.checker or self.panel[0]]})

    def paid_judges(self) -> dict[str, Judge]:
        """List every model that scoring calls: the panel, and the checker if it is used and is not on the panel."""
        named = self.named_judges()
        if self.hallucination_check != "off" and self.checker and self.checker not in self.panel:
            named[f"{self.checker.model} (checker)"] = self.checker
        return named

    def shows_changes(self, criterion: Criterion) -> bool:
        if criterion.include_docx_redlines is None:
            return self.tracked_changes == "show"
        return criterion.include_docx_redlines

    def judge_fingerprint(self) -> dict[str, JsonValue]:
        """Give what decides a score. Addresses, keys, limits and the order of the panel do not."""
        judges = sorted(self.panel, key=lambda judge: judge.model)
        return {
            "judges": [{"model": judge.model, **judge.request_fields()} for judge in judges],
            "combine": self.combine if len(judges) > 1 else None,
            "prompt": f"{custom_identity(self.judge_prompt)}:{JUDGE_VERSION}" if self.judge_prompt else JUDGE_VERSION,
            "criteria_per_call": self.criteria_per_call,
            "judge_sees_instructions": self.judge_sees_instructions,
            "tracked_changes": self.tracked_changes,
            "all_pass_bonus": self.all_pass_bonus,
            **self._reward_fingerprint(),
        }

    def _reward_fingerprint(self) -> dict[str, JsonValue]:
        """Give only the settings in use, so that a fingerprint saved before one existed still matches."""
        used: dict[str, JsonValue] = {}
        if self.reward_weights != RewardWeights(criteria=1):
            used["reward_weights"] = self.reward_weights.model_dump()
        if self.length_penalty:
            used |= {"length_penalty": self.length_penalty, "free_chars": self.free_chars}
        if excluded := read_exclusions(self.exclude_criteria):
            used["exclude_criteria"] = exclusions_identity(excluded)
        if self.reward_function:
            used["reward_function"] = f"{self.reward_function}@{_source_hash(self.reward_function)}"
        if self.hallucination_check != "off":
            (checker,) = self.for_checker().panel
            used["hallucination_check"] = self.hallucination_check
            used["checker"] = {"model": checker.model, **checker.request_fields()}
            used["checker_prompt"] = CHECKER_VERSION
            if self.checker_window:
                used["checker_window"] = self.checker_window
        return used


UPSTREAM: dict[str, Any] = {
    "panel": [
        {"model": "claude-sonnet-4-6", "max_tokens": 16384},
        {"model": "gpt-5.5", "max_tokens": 16384, "thinking": True},
    ],
    "combine": "unanimous",
    "judge_sees_instructions": False,
    "tracked_changes": "accept",
}
"""The settings that score most like upstream LAB, whose headline is then `lab_mean_all_pass`."""

LAB_AA: dict[str, Any] = {
    "panel": [
        {"model": "gpt-6-sol", "max_tokens": 32768, "extra_body": {"reasoning_effort": "high"}},
        {"model": "grok-4.7", "max_tokens": 16384, "base_url": "https://api.x.ai/v1", "key_var": "XAI_API_KEY"},
        {"model": "claude-opus-5-5", "max_tokens": 16384},
    ],
    "hallucination_check": "gate",
}
"""The settings that score most like Artificial Analysis, whose headline is then `lab_mean_all_pass_gated`."""

SELF = "self"
"""As the `sub_model`, it stands for the model under test, with the run's own address and sampling."""
NAME_A_SUB_MODEL = (
    "Name a `sub_model`, given as a judge is. It cannot be the model under test here: in training the sub-model must "
    "stay frozen, and we cannot call the model of another loop or agent."
)

PRESETS: dict[str, dict[str, Any]] = {
    "standard": {},
    "upstream": {**UPSTREAM, "file_names": "best_effort", "finish_tool": True, "sandbox_minutes": 0},
    "lab-aa": {
        **LAB_AA,
        "sandbox_minutes": 0,
        "bash_timeout": 1200,
        "context": "compact",
        "reminders": True,
        "finish_tool": True,
        "vision": True,
    },
    "train": {
        "reward_weights": {"criteria": 0.35, "issues": 0.35, "all_pass": 0.3},
        "context": "compact",
        "reminders": True,
    },
    "diligence": {
        "context": "compact",
        "reminders": True,
        "finish_tool": True,
        "sandbox_minutes": 0,
        "sub_model": SELF,
    },
}


class SandboxSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    sandbox: Annotated[SandboxName, Moves.NOTHING] = "auto"
    """Where the agent's tools run. `auto` takes Docker when its engine answers, else `local` (bubblewrap)."""
    sandbox_image: Annotated[str | None, Moves.NOTHING] = None
    """An image made by `harvey-lab image build`, in place of the one built on first use."""
    bash_timeout: Annotated[float, Moves.LIMITS] = Field(default=120, gt=0, le=86_400)
    """Seconds that one tool call may take."""
    max_output_chars: Annotated[int | None, Moves.LIMITS] = Field(default=None, ge=200)
    """Where a tool's output is cut. Unset, that is 40,000, and 120,000 for a source that the window has room for."""

    @property
    def output_chars(self) -> int:
        """Where any output but a source's is cut."""
        return self.max_output_chars or OUTPUT_CHARS


class RolloutSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    preset: Annotated[Literal["standard", "upstream", "lab-aa", "train", "diligence"], Moves.NOTHING] = "standard"
    """`upstream` follows LAB, `lab-aa` Artificial Analysis; `train` is for RL, `diligence` for data rooms."""
    max_turns: Annotated[int, Moves.LIMITS] = Field(200, ge=1)
    """Model replies in one rollout."""
    sandbox_minutes: Annotated[float | None, Moves.LIMITS] = Field(17, ge=0)
    """The sandbox's lifetime, which counts its commands, and each reply from its first event. 0 or null lifts it."""
    task_timeout: Annotated[float | None, Moves.LIMITS] = Field(None, gt=0)
    """Seconds by the clock for the agent's part of a rollout, waits included."""
    context: Annotated[Literal["stop", "compact"], Moves.PLAY] = "stop"
    """When the model's context fills, `stop` ends the rollout; `compact` has the model summarise, and goes on."""
    context_window: Annotated[int | None, Moves.PLAY] = Field(None, ge=1)
    """The model's context, in tokens. Unset, it is found out."""
    reminders: Annotated[bool, Moves.PLAY] = False
    """Add the turns, time and context left to a tool result, as each nears its end. `glob` then gives sizes."""
    finish_tool: Annotated[bool, Moves.PLAY] = False
    """Offer a seventh tool, `finish`, which checks the deliverables and ends the rollout."""
    vision: Annotated[bool, Moves.PLAY] = False
    """`read` returns an image for a picture or a PDF's page. The model must take images."""
    sub_model: Annotated[Judge | None, Moves.PLAY] = None
    """The model that the agent's code can `ask`, given as a judge is. `self` is the model under test."""
    sub_calls: Annotated[int, Moves.PLAY] = Field(3000, ge=0)
    """The most prompts that one rollout may put to the sub-model."""
    sub_concurrency: Annotated[int, Moves.NOTHING] = Field(64, ge=1)
    """Sub-model calls at once for the whole process. It backs off under 429."""
    model_timeout: Annotated[float, Moves.NOTHING] = Field(600, gt=0)
    """Seconds of silence after which a model call counts as failed."""
    model_retry_waits: Annotated[list[NonNegativeFloat], Moves.NOTHING] = [2, 5, 15, 30, 60, 120, 240]
    """Seconds before each new try of a model call that failed with 408, 429 or 5xx."""
    skill: Annotated[Path | None, Moves.SUBJECT] = None
    """The Markdown file or SKILL.md folder under test. It is an answer task's system prompt, and ends an agent's."""
    max_deliverable_chars: Annotated[int, Moves.READING] = Field(600_000, ge=1)
    """A deliverable with more text than this fails its criteria."""
    file_names: Annotated[Literal["exact", "best_effort"], Moves.READING] = "exact"
    """`best_effort` lets a file with a similar name take the place of a missing deliverable."""
    audit_quotes: Annotated[bool, Moves.NOTHING] = True
    """Look for the deliverables' quotations in the task's documents. The reward does not depend on it."""

    @field_validator("sub_model")
    @classmethod
    def _self_stands_alone(cls, sub_model: Judge | None) -> Judge | None:
        if sub_model and sub_model.model == SELF and sub_model != Judge(model=SELF):
            raise ValueError(f"`{SELF}` has the run's address and sampling. To give others, name the model")
        return sub_model

    @property
    def asks_itself(self) -> bool:
        """Whether the sub-model is the model under test."""
        return self.sub_model is not None and self.sub_model.model == SELF

    def sub_model_fields(self) -> dict[str, JsonValue]:
        """Give what a named sub-model's requests hold. Unlike a judge, it is not asked for JSON."""
        if self.sub_model is None or self.asks_itself:
            return {}
        fields, typed = self.sub_model.request_fields(), self.sub_model.extra_body
        return {name: value for name, value in fields.items() if name != "response_format" or name in typed}


class Settings(JudgeSettings, SandboxSettings, RolloutSettings):
    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        refuse_unknown(given, cls.model_fields)
        if any(cloud in str(given) for cloud in CLOUDS):
            load_keys()  # A cloud's address may stand in .env, and Verifiers reads settings before our env starts.
        return {**PRESETS.get(str(given.get("preset")), {}), **given}

    def agent_seconds(self) -> float | None:
        """Give the shorter of the two limits on the agent's time."""
        return min(filter(None, [(self.sandbox_minutes or 0) * 60, self.task_timeout]), default=None)


def moving(*tags: Moves) -> list[str]:
    """List the settings that have one of these tags."""
    return [name for name, tag in _TAGS.items() if tag in tags]


_TAGS = dict.fromkeys(RewardSettings.model_fields, Moves.REWARD) | {
    name: tag for name, field in Settings.model_fields.items() for tag in field.metadata if isinstance(tag, Moves)
}


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    names = list(known)
    for name in given:
        if name not in names:
            (nearest,) = difflib.get_close_matches(name, names, n=1, cutoff=0)
            raise ValueError(f"Unknown environment argument {name!r}. Did you mean {nearest!r}?")


def parse_settings(arguments: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(dict(arguments))
    except ValidationError as error:
        raise InputError("\n".join(faults_in(error))) from None


def stored_settings(settings: Settings) -> dict[str, JsonValue]:
    """Give the settings as they are saved, with paths that hold from any working directory."""
    paths = {name: value.expanduser().absolute() for name, value in settings if isinstance(value, Path)}
    return settings.model_copy(update=paths).model_dump(mode="json", include=set(Settings.model_fields))


@cache
def load_function(name: str) -> Callable[..., object]:
    """Import a `module:function` of the user's, which may lie in the working directory."""
    module, _, function = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(import_module(module), function)
    except Exception as error:
        raise InputError(f"Cannot load the reward_function {name}: {type(error).__name__}: {error}") from error
    if not callable(found) or inspect.iscoroutinefunction(found):
        raise InputError(f"The reward_function {name} must be a plain function that takes a RolloutRecord.")
    return cast(Callable[..., object], found)


@cache
def _source_hash(name: str) -> str:
    """Hash the function's whole module, so that an edit to a constant beside it is a change too."""
    load_function(name)
    file = getattr(sys.modules[name.partition(":")[0]], "__file__", None)
    return file_hash(file)[:12] if file and os.path.isfile(file) else "unsaved"


def load_keys() -> None:
    """Add `.env` in the working directory to the environment, which wins where both name a key."""
    path = Path.cwd() / ".env"
    if path.is_file():
        load_dotenv(stream=io.StringIO(read_setting_file(path, "key file", may_be_empty=True)))

"""What a run folder stores: its manifest, and each rollout's start, work and record."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, Field, JsonValue

from harvey_lab.models.passwords import masked_fields
from lab_rubric import Frozen
from lab_rubric.criteria import Deliverable
from lab_rubric.results import CriterionResult, Flag, Spend

FORMAT_VERSION = 2

_NO_SECRETS = AfterValidator(masked_fields)
_MOST_FOLDERS = 100
LIMIT_STOPS = ("max_turns", "sandbox_lifetime", "context_length", "max_tokens", "task_timeout")
"""Stop reasons that mean a limit cut the rollout short. What it wrote is still scored."""


class Fingerprint(Frozen):
    """Everything but the model and skill under test that decides a score."""

    judge: dict[str, JsonValue] = {}
    """The judges as asked for, with their sampling, prompt and batching, and the reward's shape."""
    parser: dict[str, JsonValue] = {}
    agent: dict[str, JsonValue] = {}
    """The agent's prompt, skills, limits and sandbox."""
    served_judges: tuple[str, ...] = ()
    """The models that the judges' replies named."""
    task: str = ""
    """The task's content hash. Empty in a manifest, which covers many tasks."""


class SandboxSpend(Frozen):
    seconds: float = 0.0
    dollars: float | None = 0.0
    """None when the price is unknown."""


class Cost(Frozen):
    """What a rollout cost, failed attempts included. The first three fields are LAB's."""

    input_tokens: int = 0
    output_tokens: int = 0
    wall_clock_seconds: float = 0.0
    model: Spend = Spend()
    compaction: Spend = Spend()
    """The part of `model` that went on writing notes."""
    sub_model: Spend = Spend()
    judge: Spend = Spend()
    checker: Spend = Spend()
    sandbox: SandboxSpend = SandboxSpend()

    def __add__(self, other: "Cost") -> "Cost":
        model = self.model + other.model
        ours, theirs = self.sandbox.dollars, other.sandbox.dollars
        return Cost(
            input_tokens=model.input_tokens,
            output_tokens=model.output_tokens,
            wall_clock_seconds=self.wall_clock_seconds + other.wall_clock_seconds,
            model=model,
            compaction=self.compaction + other.compaction,
            sub_model=self.sub_model + other.sub_model,
            judge=self.judge + other.judge,
            checker=self.checker + other.checker,
            sandbox=SandboxSpend(
                seconds=self.sandbox.seconds + other.sandbox.seconds,
                dollars=None if ours is None or theirs is None else ours + theirs,
            ),
        )

    @property
    def dollars(self) -> float | None:
        """The total, or None when any part's price is unknown."""
        parts = [part.dollars for part in (self.model, self.sub_model, self.judge, self.checker, self.sandbox)]
        return None if None in parts else sum(part or 0.0 for part in parts)


class Coverage(Frozen):
    """LAB's `doc_coverage`: how much of the task's documents `read`, `parse-doc` and `lab.documents` gave out."""

    documents_read: int = 0
    total_documents: int = 0
    chars_read: int = 0
    total_chars: int = 0
    folders: dict[str, "Coverage"] = {}
    """The same for each folder, to the greatest depth that gives no more than 100. Empty if there is only one."""

    @classmethod
    def of(cls, names: Collection[str], lengths: Mapping[str, int], given: Mapping[str, int]) -> "Coverage":
        """Measure the coverage. `lengths` and `given` are each document's characters: in all, and as given."""

        def count(some: Collection[str]) -> dict[str, Any]:
            return {
                "documents_read": sum(name in given for name in some),
                "total_documents": len(some),
                "chars_read": sum(given.get(name, 0) for name in some),
                "total_chars": sum(lengths.get(name, 0) for name in some),
            }

        for depth in range(max((name.count("/") for name in names), default=0), -1, -1):
            folders: dict[str, list[str]] = {}
            for name in names:
                folders.setdefault("/".join(name.split("/")[:-1][:depth]) or ".", []).append(name)
            if len(folders) <= _MOST_FOLDERS:
                break
        by_folder = {folder: cls(**count(some)) for folder, some in sorted(folders.items()) if len(folders) > 1}
        return cls(**count(names), folders=by_folder)


class Start(Frozen):
    """`start.json`: what one rollout set out to do. In a `save_dir` it stands in for the manifest."""

    format_version: int = FORMAT_VERSION
    task: str
    at: AwareDatetime = Field(default_factory=partial(datetime.now, UTC))
    digest: str = ""
    """The task's content hash."""
    source: str = ""
    split: str | None = None
    model: str = ""
    base_url: Annotated[str | None, _NO_SECRETS] = None
    sampling: Annotated[dict[str, JsonValue], _NO_SECRETS] = {}
    settings: dict[str, JsonValue] = {}
    signature: str = ""
    use: Literal["train", "eval"] | None = None
    """Whether it is trained on or held out, where the trainer says."""
    group: str | None = None
    """Names the rollouts that a trainer compares with each other, where it says which they are."""


class Parsed(Frozen):
    """The deliverables, as parsed in a sandbox."""

    deliverables: tuple[Deliverable, ...] = ()
    misplaced: tuple[str, ...] = ()
    """Files that nearly have a deliverable's name or folder."""
    quotes_found: int | None = None
    """Quotations found word for word in the task's documents. None when they were not looked for."""
    unverified_quotes: tuple[str, ...] = ()
    copied_share: float | None = None
    """How much of the deliverables' text is the documents' own. None when they could not be compared."""
    parser: dict[str, JsonValue] = {}
    """The fingerprint's `parser` part."""
    warnings: tuple[str, ...] = ()
    """Names each of the task's documents that could not be read."""


class Work(Parsed):
    """`work.json`: what a rollout leaves for scoring, which then needs neither sandbox nor model."""

    format_version: int = FORMAT_VERSION
    reply: str | None = None
    """The answer to an answer task."""
    stop_reason: str | None = None
    served_model: str | None = None
    tool_calls: dict[str, int] = {}
    turns: int = 0
    compactions: int = 0
    sub_calls: dict[int, int] = {}
    """The prompts put to the sub-model, by turn."""
    calls_as_text: bool = False
    """Whether the model's last reply made no call, and spelt one out."""
    sandbox_seconds: float = 0.0
    """Of the attempt that did this work; `cost` covers failed attempts too."""
    coverage: Coverage = Coverage()
    cost: Cost = Cost()
    origin: str | None = None
    """For work from another agent's results tree: a digest of its place there and its files."""
    agent: dict[str, JsonValue] = {}
    """The fingerprint's `agent` part."""


class RolloutRecord(Frozen):
    """One rollout: `scores.json` once it has a score, `unscored.json` until then."""

    format_version: int = FORMAT_VERSION
    status: Literal["scored", "unjudged", "error"]
    """`unjudged`: the work is saved and lacks only verdicts. `error`: the agent's part is unfinished."""
    error: str | None = None
    task: str
    rollout: int
    """From 1."""
    kind: Literal["deliverable", "answer"] = "deliverable"
    title: str = ""
    groups: dict[str, str] = {}
    """What reports break results down by: `area`, and where known `jurisdiction`, `difficulty`, `suite`."""
    model: str = ""
    served_model: str | None = None
    stop_reason: str | None = None
    reward: float | None = None
    metrics: dict[str, float] = {}
    scales: dict[str, float | None] = {}
    """An answer's scales in their own units, by name. None where a scale does not apply."""
    ratings: tuple[dict[str, JsonValue], ...] = ()
    """Each judge's own `scales` and `reasoning`, with its name in `judge`."""
    claims: tuple[dict[str, JsonValue], ...] = ()
    """The legal claims that judges listed in an answer: `judge`, `claim`, `status`, `note`."""
    expected_label: str | None = None
    """The right class of a classification row, for balanced accuracy within `groups["area"]`."""
    unverified_quotes: tuple[str, ...] = ()
    flags: tuple[Flag, ...] = ()
    """What the hallucination check found and proved by quotation, with what its second call decided."""
    grader_appeals: tuple[str, ...] = ()
    """Passages of the work that are addressed to whoever grades it."""
    warnings: tuple[str, ...] = ()
    fingerprint: Fingerprint = Fingerprint()

    # LAB's own fields.
    score: float | None = None
    max_score: float = 1.0
    summary: str = ""
    all_pass: bool | None = None
    n_criteria: int = 0
    n_passed: int | None = None
    criteria_results: tuple[CriterionResult, ...] = ()
    run_id: str = ""
    judge_model: str = ""
    scored_at: datetime | None = None
    cost: Cost = Cost()
    doc_coverage: Coverage = Coverage()


def has_answers(groups: dict[str, dict[str, str]]) -> bool:
    """Say whether any of these tasks is an answer task, as each that has a suite is."""
    return any("suite" in each for each in groups.values())


class SkillId(Frozen):
    name: str
    digest: str
    files: int | None = None
    """How many the agent is given: 0 for a skill that is one file, and None in a run that reads only its text."""


class Manifest(Frozen):
    """`run.json`: what the run set out to do."""

    format_version: int = FORMAT_VERSION
    run_id: str
    created_at: datetime
    judged_from: str | None = None
    """The id of the run whose work this one judges again."""
    training: bool = False
    """The rollouts are those of a `save_dir` or of `vf-eval`, which no command of ours planned."""
    model: str
    base_url: Annotated[str | None, _NO_SECRETS] = None
    """None when no model was called through us: `oracle`, `nop`, or an outside agent."""
    api: str = "auto"
    sampling: Annotated[dict[str, JsonValue], _NO_SECRETS] = {}
    skill: SkillId | None = None
    mcp_command: str | None = None
    """The outside agent that plays in place of a model, with our tools."""
    submitter: str | None = None
    source: str
    """`hub`, `samples` or an absolute path."""
    split: str | None = None
    elsewhere: dict[str, tuple[str, str | None]] = {}
    """The source and split of each task that has others, as a training folder's held-out tasks do."""
    task_set: str
    """The tasks in words, to stand beside a headline."""
    data_set: str
    """A short name that is the same on every machine, to group runs on a leaderboard."""
    tasks: dict[str, str]
    """Task id to content hash."""
    groups: dict[str, dict[str, str]] = {}
    """Each task's groups, so that a report can place a rollout that has no record yet."""
    rollouts: int
    """For each task."""
    rollouts_by_task: dict[str, int] = {}
    """The tasks that have another number, as in a tree of another agent's results."""
    settings: dict[str, JsonValue] = {}
    signature: str = ""
    """Shows which user saved `settings`."""
    preset_names: tuple[str, ...] = ()
    """The settings that its preset stood for when the run began."""
    ignores_weights: bool = False
    """The run began before a criterion's `weight` and `issue` counted, and goes on without them."""
    departures: tuple[str, ...] = ()
    """How the run differs from the standard setting, in words."""
    fingerprint: Fingerprint = Fingerprint()

    def rollouts_of(self, task_id: str) -> int:
        return self.rollouts_by_task.get(task_id, self.rollouts)


StopKind = Literal[
    "max_cost", "unknown_price", "judge_budget", "model_refused", "judge_refused", "interrupted", "disk", "error"
]


class Stop(Frozen):
    """`stop.json`: why a run ended before its work was done."""

    kind: StopKind
    message: str

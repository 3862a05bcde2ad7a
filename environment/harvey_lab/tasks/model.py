"""Defines a task of either kind, as frozen data that says nothing of where it was loaded from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, JsonValue

from lab_rubric import Frozen
from lab_rubric.criteria import Criterion, Rubric

DEFAULT_AREA = "general"
STALE_AFTER_DAYS = 365

Difficulty = Literal["easy", "medium", "hard", "trap"]
Suite = Literal["qa", "routing", "extraction", "citations", "jurisdiction", "legalbench"]


@dataclass(frozen=True)
class Documents:
    """An immutable, world-readable folder that holds the documents and nothing else, so it is safe to mount."""

    root: Path
    files: Mapping[str, str] = field(repr=False, compare=False)
    """Relative POSIX path to SHA-256, sorted by path. Empty for a task with no documents."""
    digest: str

    def unread_warnings(self, readable: Iterable[str]) -> tuple[str, ...]:
        """Name each document that is not among `readable`. It stays part of its task, as it would of a real matter."""
        unread = sorted(self.files.keys() - readable)
        return tuple(f"The document {name} cannot be read: it is damaged, locked or too large." for name in unread)


class _Fields(Frozen):
    model_config = ConfigDict(extra="forbid")


class Step(_Fields):
    """One tool call of a reference solution."""

    tool: str
    arguments: dict[str, JsonValue]


class _Task(_Fields):
    id: str
    """A relative POSIX path, safe to use as a folder name."""
    title: str
    area: str = DEFAULT_AREA
    jurisdiction: str | None = None
    notes: tuple[str, ...] = ()
    """What the loader had to work around."""

    @property
    def groups(self) -> dict[str, str]:
        """Give the labels that reports break results down by."""
        return {"area": self.area} | ({"jurisdiction": self.jurisdiction} if self.jurisdiction else {})

    @property
    def warnings(self) -> tuple[str, ...]:
        """Say what a reader of this task's score should know."""
        return self.notes


class DeliverableTask(_Task):
    """An agent reads documents in a sandbox and writes files."""

    kind: Literal["deliverable"] = "deliverable"
    instructions: str
    work_type: str = ""
    tags: tuple[str, ...] = ()
    deliverables: tuple[str, ...]
    """Never empty. The instructions may not name them, so the agent must be told."""
    criteria: tuple[Criterion, ...]
    solution: tuple[Step, ...] = ()

    @property
    def groups(self) -> dict[str, str]:
        return super().groups | ({"work_type": self.work_type} if self.work_type else {})

    @property
    def rubric(self) -> Rubric:
        return Rubric(
            title=self.title, instructions=self.instructions, deliverables=self.deliverables, criteria=self.criteria
        )


class Candidate(_Fields):
    """An agent that a request can be routed to."""

    name: str
    description: str


class DeclaredQuote(_Fields):
    """A quotation, and whether its row's author says that it is in the document."""

    text: str
    verified: bool


class AnswerTask(_Task):
    """A model gets one prompt and replies. `suite` says how the reply is graded."""

    kind: Literal["answer"] = "answer"
    suite: Suite = "qa"
    prompt: str
    reference_answer: str | None = None
    difficulty: Difficulty | None = None
    reviewed_on: date | None = None
    document_text: str | None = None
    """A document given in the row itself. One given as a file is in `StoredTask.documents`."""
    pack: str | None = None
    """The text of a jurisdiction's prompt pack, which joins the system prompt."""
    expected: tuple[str, ...] = ()
    """The right agent or label, or the accepted spellings of an extracted answer."""
    candidates: tuple[Candidate, ...] = ()
    expected_quote: str | None = None
    quotes: tuple[DeclaredQuote, ...] = ()
    criteria: tuple[Criterion, ...] = ()

    @property
    def groups(self) -> dict[str, str]:
        return super().groups | {"suite": self.suite} | ({"difficulty": self.difficulty} if self.difficulty else {})

    @property
    def warnings(self) -> tuple[str, ...]:
        # Worked out on demand, so that the passing of time never changes the task's digest.
        if self.reviewed_on and (date.today() - self.reviewed_on).days >= STALE_AFTER_DAYS:
            return (*self.notes, f"Stale: last reviewed on {self.reviewed_on}, a year or more ago.")
        return self.notes


LabTask = DeliverableTask | AnswerTask


@dataclass(frozen=True)
class StoredTask:
    task: LabTask
    digest: str
    """Content hash of the task and its documents: the same on every machine."""
    documents: Documents

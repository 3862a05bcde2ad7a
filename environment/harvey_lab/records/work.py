"""What a rollout leaves for scoring. It is stored on the trace, so scoring needs neither sandbox nor model again."""

from pydantic import Field, JsonValue

from harvey_lab.records.model import Cost, Coverage
from lab_rubric.deliverables import Deliverable
from lab_rubric.frozen import Frozen


class Handover(Frozen):
    """The deliverables, as parsed in a sandbox."""

    deliverables: tuple[Deliverable, ...] = ()
    misplaced: tuple[str, ...] = ()
    """Files that nearly have a deliverable's name or folder."""
    quotes_found: int | None = None
    """Quotations found word for word in the task's documents. None when they were not looked for."""
    unverified_quotes: tuple[str, ...] = ()
    copied_share: float | None = None
    """How much of the deliverables' text is the documents' own. None when they could not be compared."""
    parser: dict[str, JsonValue] = Field(default_factory=dict)
    """The fingerprint's `parser` part."""


class Work(Handover):
    reply: str | None = None
    """The answer to an answer task."""
    stop_reason: str | None = None
    served_model: str | None = None
    tool_calls: dict[str, int] = Field(default_factory=dict)
    turns: int = 0
    compactions: int = 0
    calls_as_text: bool = False
    """Whether the model made no call, and its reply spelt one out."""
    sandbox_seconds: float = 0.0
    """Of the attempt that did this work; `cost` covers failed attempts too."""
    coverage: Coverage = Coverage()
    cost: Cost = Cost()
    origin: str | None = None
    """For work from another agent's results tree: a digest of its place there and its files."""
    agent: dict[str, JsonValue] = Field(default_factory=dict)
    """The fingerprint's `agent` part."""

"""What a task asks of its deliverables, and each deliverable as it was found."""

import re
from collections import Counter
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    StringConstraints,
    field_validator,
    model_validator,
)

from lab_rubric import Frozen


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]
Weight = Annotated[FiniteFloat, Field(ge=0)]

_ISSUE_TAG = re.compile(r"[\s\[(]*(ISSUE_\d+)")


class _Check(Frozen):
    model_config = ConfigDict(extra="forbid")


class TextCheck(_Check):
    """Text that the document's position must hold, or must not."""

    kind: Literal["contains", "absent"]
    text: Text
    case_sensitive: bool = False


class RegexCheck(_Check):
    """A pattern searched for in the text with its markup, so that it can demand a real tracked change."""

    kind: Literal["regex"]
    pattern: Text

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        import regex

        try:
            regex.compile(pattern)
        except regex.error as error:
            raise ValueError(f"not a valid regular expression: {error}") from None
        return pattern


class CellCheck(_Check):
    """The value of one visible cell of a workbook."""

    kind: Literal["cell"]
    sheet: str | None = None
    """The first visible sheet if omitted."""
    cell: Annotated[str, StringConstraints(pattern=r"^\$?[A-Za-z]{1,3}\$?[1-9][0-9]{0,6}$")]
    equals: StrictBool | FiniteFloat | str
    """A number is compared with the cell's value; text, with the value or with what the cell shows."""
    tolerance: Annotated[FiniteFloat, Field(ge=0)] = 0.0


class QuoteCheck(_Check):
    """The deliverable quotes the sources, and every quotation in it is exact."""

    kind: Literal["quote"]
    source: str | None = None
    """The one document that must hold the quotations. Any of the task's if omitted."""

    def looks_in(self, document: str) -> bool:
        return self.source in (None, document, PurePosixPath(document).name)


Check = Annotated[TextCheck | RegexCheck | CellCheck | QuoteCheck, Field(discriminator="kind")]


class Criterion(Frozen):
    id: str
    title: str
    match_criteria: str
    deliverables: tuple[str, ...] = ()
    """The files that it sees. All of the task's if it names none."""
    sources: tuple[str, ...] = ()
    include_docx_redlines: bool | None = None
    """Overrides the `tracked_changes` setting."""
    check: Check | None = None
    """Decides the criterion in place of a judge."""
    weight: Weight = 1.0
    """Its part in the reward's share of criteria."""
    issue: str | None = None
    """Names the group of criteria that must all pass for an issue to be solved. Empty for none."""

    @property
    def issue_name(self) -> str | None:
        """`issue`, or else the `ISSUE_nnn` tag that starts the title."""
        if self.issue is not None:
            return self.issue.strip() or None
        tag = _ISSUE_TAG.match(self.title)
        return tag[1] if tag else None


class Rubric(Frozen):
    title: str
    instructions: str = ""
    deliverables: tuple[str, ...] = ()
    criteria: Annotated[tuple[Criterion, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _ids_are_unique(self) -> Self:
        if repeated := [id_ for id_, count in Counter(c.id for c in self.criteria).items() if count > 1]:
            raise ValueError(f"criterion ids must be unique, but these repeat: {', '.join(repeated)}")
        return self

    @property
    def needs_cells(self) -> bool:
        """Whether grading reads `Deliverable.cells`."""
        return any(isinstance(criterion.check, CellCheck) for criterion in self.criteria)

    @property
    def needs_sources(self) -> bool:
        """Whether grading reads the text of the task's documents."""
        return any(isinstance(criterion.check, QuoteCheck) for criterion in self.criteria)


class Deliverable(Frozen):
    name: str
    status: Literal["ok", "missing", "unreadable"]
    """`missing`: absent or blank. `unreadable`: oversized, corrupt, or not a regular file."""
    problem: str = ""
    text: str = ""
    """With tracked changes shown."""
    accepted_text: str | None = None
    """With tracked changes accepted. None when that is the same, or was not asked for."""
    hidden_chars: int = 0
    cells: dict[str, dict[str, tuple[str, str | float | bool]]] = Field(default_factory=dict)
    """Sheet, then address, to the cell as shown and its value. Visible cells only."""

    def view(self, *, show_changes: bool) -> str:
        """Give the text for a judge, which is empty when there is nothing to read."""
        if self.status != "ok":
            return ""
        text = self.text if show_changes or self.accepted_text is None else self.accepted_text
        return "" if text.isspace() else text

"""A file that the agent was asked for, as collection found it."""

from typing import Literal

from pydantic import Field

from lab_rubric.frozen import Frozen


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

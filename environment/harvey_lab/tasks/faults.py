"""Gathers the faults in a task's files, so that its author sees all of them at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import ValidationError

from harvey_lab.errors import InputError

_SHOWN = 8


@dataclass(frozen=True)
class Fault:
    file: str
    """With the row, where a file holds many tasks."""
    field: str
    problem: str
    severity: Literal["fatal", "slip", "note"] = "fatal"
    """A fatal fault stops the task from loading. A slip would skew its score, so only a run that already holds the task
    goes on with it. A note is worked around with a warning. `tasks check` lists all three."""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.field, self.problem) if part)


class TaskFaultError(InputError):
    """A task cannot be used as it stands."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(tuple(faults))
        self.faults = tuple(faults)

    def __str__(self) -> str:
        lines = [str(fault) for fault in self.faults if fault.severity != "note"]
        if len(lines) > _SHOWN:
            lines[_SHOWN:] = [f"... and {len(lines) - _SHOWN} more; `harvey-lab tasks check` lists them all."]
        return "\n".join(lines)


def refuse(file: object, field: str, problem: str) -> TaskFaultError:
    return TaskFaultError([Fault(str(file), field, problem)])


class Faults:
    """The faults of one task. Those added by field belong to `file`."""

    def __init__(self, file: object) -> None:
        self.file = str(file)
        self.found: list[Fault] = []
        self.notes: tuple[str, ...] = ()
        """What the loader worked around. These are hashed with the task, so rewording one strands stored runs."""

    def add(self, field: str, problem: str) -> None:
        self.found.append(Fault(self.file, field, problem))

    def add_slip(self, field: str, problem: str, note: str | None = None) -> None:
        """Add a slip, with the `note` that warns a run which goes on with it."""
        self.found.append(Fault(self.file, field, problem, "slip"))
        if note:
            self.notes += (f"{field}: {note}",)

    def add_note(self, field: str, note: str) -> None:
        self.found.append(Fault(self.file, field, note, "note"))
        self.notes += (f"{field}: {note}",)

    def extend(self, faults: Iterable[Fault]) -> None:
        self.found.extend(faults)

    def add_invalid(self, error: ValidationError, under: str = "") -> None:
        for detail in error.errors():
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"])
            problem = "is missing" if detail["type"] == "missing" else detail["msg"].removeprefix("Value error, ")
            self.add((under + path).lstrip("."), problem)

    def raise_if_fatal(self) -> None:
        if any(fault.severity == "fatal" for fault in self.found):
            raise TaskFaultError(self.found)

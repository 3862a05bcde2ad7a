"""Defines what every source of tasks offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property

from harvey_lab.errors import InputError
from harvey_lab.tasks.faults import Fault, TaskFaultError
from harvey_lab.tasks.files import unreadable_kinds
from harvey_lab.tasks.model import Documents, LabTask, StoredTask
from harvey_lab.tasks.store import store_task
from parse_doc import SOURCE_SUFFIXES


class Source(ABC):
    """A set of tasks as it was when opened. Each task is loaded only when asked for."""

    spec: str
    """What `open_source` takes to open it again, in any process and working directory."""
    split: str | None = None
    task_set: str
    """The tasks in words, to stand beside a headline."""
    data_set: str
    """A short name that is the same on every machine."""
    is_published = False
    """Whether these are LAB's own tasks, fetched from where the user cannot correct them. They run despite a slip."""

    @cached_property
    def areas(self) -> Mapping[str, str]:
        """Map every task's id to its area, in the source's order."""
        return self._index()

    def tasks(self) -> list[LabTask]:
        """Load every task, reading no documents."""
        return [self.task(task_id) for task_id in self.areas]

    def task(self, task_id: str) -> LabTask:
        return self._load(self._known(task_id))[0]

    def store(self, task_id: str, *, despite_slips: bool = False) -> StoredTask:
        """Put the task and its documents in the store, which is cheap when they are there already.

        Every way of playing a task passes through here, so here a slip is refused. A run that already holds the task
        gives `despite_slips`.
        """
        task, faults = self._load(self._known(task_id))
        documents = self._store_documents(task_id)
        if not (despite_slips or self.is_published):
            faults = [*faults, *self._document_slips(task_id, documents)]
            if any(fault.severity == "slip" for fault in faults):
                raise TaskFaultError(faults)
        return store_task(task, documents)

    def refuse_slips(self, task_id: str) -> None:
        """Refuse what `store` would. Documents are copied only if one's kind cannot be told from its name."""
        if self.is_published:
            return
        has_slip = any(fault.severity == "slip" for fault in self._load(self._known(task_id))[1])
        if has_slip or not all(name.lower().endswith(SOURCE_SUFFIXES) for name in self.document_sizes(task_id)):
            self.store(task_id)

    def document_bytes(self, task_id: str) -> int:
        """Measure the task's documents, without storing them: 0 where they are absent or refused."""
        try:
            return sum(self.document_sizes(self._known(task_id)).values())
        except TaskFaultError:
            return 0

    def faults(self, task_id: str) -> list[Fault]:
        """Find all that is wrong with the task's fields and with its documents' names, places and kinds."""
        found: list[Fault] = []
        try:
            found += self._load(self._known(task_id))[1]
        except TaskFaultError as error:
            found += error.faults
        try:
            found += self._document_slips(task_id, self._store_documents(task_id))
        except TaskFaultError as error:
            found += error.faults
        return list(dict.fromkeys(found))

    def _document_slips(self, task_id: str, documents: Documents) -> list[Fault]:
        problem = "is of a kind that cannot be read. Unpack it, save it as a PDF or an Office file, or remove it"
        place = self.location(task_id)
        return [Fault(place, "documents", f"{name} {problem}", "slip") for name in unreadable_kinds(documents)]

    @abstractmethod
    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        """Give each document's bytes, by name. Raises `TaskFaultError` where the documents are absent or refused."""

    @abstractmethod
    def location(self, task_id: str) -> str:
        """Name the task's file, and its row if it has rows, for a message."""

    @abstractmethod
    def _index(self) -> Mapping[str, str]: ...

    @abstractmethod
    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        """Load the task, with its slips and notes. Raises `TaskFaultError` if any fault is fatal."""

    @abstractmethod
    def _store_documents(self, task_id: str) -> Documents: ...

    def _known(self, task_id: str) -> str:
        if task_id not in self.areas:
            near = get_close_matches(task_id, self.areas, n=1)
            raise InputError(
                f"{self.spec} has no task {task_id!r}." + (f" The nearest is {near[0]!r}." if near else "")
            )
        return task_id

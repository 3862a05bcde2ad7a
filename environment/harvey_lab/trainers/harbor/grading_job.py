"""`tests/job.json`: all that the verifier knows of its task, and of how to score it."""

from pathlib import Path
from typing import Self

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import DeliverableTask, Documents, StoredTask
from lab_rubric.frozen import Frozen

TESTS = Path("/tests")
_NOT_FOR_THE_VERIFIER = {"sandbox", "sandbox_image", "skill"}


class GradingJob(Frozen):
    task: DeliverableTask
    digest: str
    documents: dict[str, str]
    documents_digest: str
    settings: dict[str, JsonValue]

    @classmethod
    def of(cls, stored: StoredTask, settings: Settings) -> Self:
        assert isinstance(stored.task, DeliverableTask)
        return cls(
            task=stored.task.model_copy(update={"solution": ()}),
            digest=stored.digest,
            documents=dict(stored.documents.files),
            documents_digest=stored.documents.digest,
            settings=portable(settings)[0],
        )

    @property
    def stored(self) -> StoredTask:
        return StoredTask(self.task, self.digest, Documents(TESTS / "documents", self.documents, self.documents_digest))


def portable(settings: Settings) -> tuple[dict[str, JsonValue], dict[str, bytes]]:
    """The settings as the verifier needs them, and the files that they name, by path in `tests/`."""
    if settings.judge_budget_file:
        raise InputError(
            "Harbor's verifiers share no file. Leave out `judge_budget_file`; `judge_budget` is per trial."
        )
    given = settings.model_dump(mode="json", exclude=_NOT_FOR_THE_VERIFIER)
    files = {}
    for name, value in settings:
        if name in given and isinstance(value, Path):
            place = f"settings/{name}/{value.name}"
            try:
                files[place] = value.expanduser().read_bytes()
            except OSError as error:
                raise InputError(f"Cannot read `{name}`, {value}: {error.strerror}.") from None
            given[name] = str(TESTS / place)
    return given, files

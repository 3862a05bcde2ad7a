"""Grade one trial inside Harbor's verifier container. It writes a reward only when there is a score."""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import write_atomic
from harvey_lab.records.folder import RolloutFolder
from harvey_lab.records.journal import Journal
from harvey_lab.records.model import Work
from harvey_lab.sandboxes.choice import use_launcher
from harvey_lab.sandboxes.connection import Channel, Diagnosis, Mount
from harvey_lab.sandboxes.launcher import Launcher, server_command
from harvey_lab.scoring.collect import collect_from
from harvey_lab.scoring.score import try_scoring
from harvey_lab.settings import Settings, parse_settings
from harvey_lab.tasks.model import DeliverableTask, Documents, StoredTask
from lab_rubric import Frozen
from lab_tools import layout

LOGS = RolloutFolder(Path("/logs/verifier"))
TESTS = Path("/tests")
_NOT_FOR_THE_VERIFIER = {"sandbox", "sandbox_image", "skill"}


class GradingJob(Frozen):
    """`tests/job.json`: all that the verifier knows of its task, and of how to score it."""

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
    """Return the settings as the verifier needs them, and the files that they name, by path in `tests/`."""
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


class ContainerLauncher(Launcher):
    """Parses files in this container, as the image's `agent` user, who can read neither rubric nor key.

    Its sandboxes share `/workspace`, so they run one at a time, on one event loop. It needs root.
    """

    name = identity = "harbor"
    can_mount = False

    def __init__(self) -> None:
        self._in_use = asyncio.Lock()

    async def start(self, mounts: tuple[Mount, ...]) -> Channel:
        await self._in_use.acquire()
        try:
            for folder in (layout.DOCUMENTS, layout.OUTPUT, layout.SENT_TEXTS):
                shutil.rmtree(folder, ignore_errors=True)
            process = await asyncio.create_subprocess_exec(
                *server_command(memory_mb=self.limits.memory_mb),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"},
            )
        except BaseException:
            self._in_use.release()
            raise
        return _Pipes(process, self._in_use)


class _Pipes:
    def __init__(self, process: asyncio.subprocess.Process, in_use: asyncio.Lock) -> None:
        assert process.stdin and process.stdout
        self._process, self._in_use = process, in_use
        self._stdin, self._stdout = process.stdin, process.stdout

    async def send(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    async def receive(self) -> bytes:
        return await self._stdout.read(1 << 20)

    async def diagnose(self) -> Diagnosis:
        return Diagnosis(lost=False, reason=f"The tool server's status is {self._process.returncode}.")

    async def close(self) -> None:
        # At the end of its input the server kills what it started, and exits.
        self._stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 10)
        with suppress(ProcessLookupError):
            self._process.kill()
        self._in_use.release()


async def verify() -> None:
    job = GradingJob.model_validate_json((TESTS / "job.json").read_bytes())
    settings, deliverables = parse_settings(job.settings), _take_deliverables()
    await use_launcher(ContainerLauncher(), settings)
    work = Work(**dict(await collect_from(deliverables, job.stored, settings)))
    LOGS.save_work(work)
    record, failure = await try_scoring(job.stored, work, settings, Journal(LOGS.verdicts))
    LOGS.save_record(record)
    if failure:
        raise failure
    write_atomic(LOGS.path / "reward.json", json.dumps({"reward": record.reward}))
    print(record.summary)


def _take_deliverables() -> Path:
    """Move the deliverables out of the parser's workspace. An `output` that is no folder holds nothing."""
    moved = Path(tempfile.mkdtemp(), "output")
    output = Path(layout.OUTPUT)
    if output.is_dir() and not output.is_symlink():
        shutil.move(output, moved)
    else:
        output.unlink(missing_ok=True)
        moved.mkdir()
    return moved


if __name__ == "__main__":
    try:
        asyncio.run(verify())
    except LabError as error:
        sys.exit(f"No reward: {error}")

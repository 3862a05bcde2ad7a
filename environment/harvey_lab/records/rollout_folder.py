"""One rollout's files, and how a saved file is read."""

import asyncio
import gzip
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from harvey_lab.errors import InputError
from harvey_lab.files import M, regular_files, write_atomic
from harvey_lab.records.journal import Journal, read_ledger
from harvey_lab.records.migration import migrated
from harvey_lab.records.model import FORMAT_VERSION, Cost, RolloutRecord, Start, Work
from harvey_lab.records.transcript import ShownMessage, read_episode, shown_messages
from lab_rubric.errors import faults_in


def load(path: Path, model: type[M]) -> M | None:
    """Read a stored file, whichever release wrote it. None if there is none."""
    try:
        loaded = migrated(model, from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf")))
    except FileNotFoundError:
        return None
    except ValueError as error:
        fault = faults_in(error)[0] if isinstance(error, ValidationError) else error
        raise InputError(f"{path} is damaged ({fault}). Restore it, or move it away.") from error
    if getattr(loaded, "format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer harvey-lab. Upgrade to open it.")
    return loaded


def save(path: Path, content: BaseModel, indent: int | None = 2) -> None:
    write_atomic(path, content.model_dump_json(indent=indent), durable=True)


@dataclass(frozen=True)
class RolloutFolder:
    """One rollout's files. `work.json` marks the agent's part as finished, and `scores.json` the whole."""

    path: Path

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def verdicts(self) -> Path:
        return self.path / "verdicts.jsonl"

    @property
    def checker_answers(self) -> Path:
        """Where `Journal.checker` keeps them."""
        return self.verdicts.with_name("checker.jsonl")

    @property
    def ledger(self) -> Path:
        return self.path / "spend.jsonl"

    @property
    def sub_calls(self) -> Path:
        return self.path / "sub_calls.jsonl"

    @property
    def agent_log(self) -> Path:
        return self.path / "agent.log"

    @property
    def transcript_file(self) -> Path:
        return self.path / "transcript.jsonl"

    @property
    def episode_file(self) -> Path:
        """Stands in for the transcript where Verifiers kept the turns, as it does for its own harnesses."""
        return self.path / "episode.json.gz"

    @property
    def is_scored(self) -> bool:
        return (self.path / "scores.json").is_file()

    @property
    def has_work(self) -> bool:
        return (self.path / "work.json").is_file()

    def start(self) -> Start | None:
        return load(self.path / "start.json", Start)

    def save_start(self, start: Start) -> None:
        save(self.path / "start.json", start, indent=None)

    def record(self) -> RolloutRecord | None:
        return load(self.path / "scores.json", RolloutRecord) or load(self.path / "unscored.json", RolloutRecord)

    def save_record(self, record: RolloutRecord) -> None:
        scored = record.status == "scored"
        save(self.path / ("scores.json" if scored else "unscored.json"), record)
        if scored:
            (self.path / "unscored.json").unlink(missing_ok=True)

    def work(self) -> Work | None:
        return load(self.path / "work.json", Work)

    def save_work(self, work: Work) -> None:
        """Save `work.json`. The deliverables reach the disk first, since it says that they are there."""
        for path in regular_files(self.output):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        save(self.path / "work.json", work, indent=None)

    def cost(self) -> Cost:
        """Add up all that was spent on it, even by an attempt that was killed."""
        record = self.record() if self.is_scored else None
        return record.cost if record else read_ledger(self.ledger) + Journal(self.verdicts).cost

    def clear_output(self) -> None:
        """Remove what an unfinished attempt collected, which would pass for the next one's."""
        shutil.rmtree(self.output, ignore_errors=True)
        self.episode_file.unlink(missing_ok=True)

    def episode(self) -> dict[str, Any] | None:
        """Read the turns in Verifiers' form, before scoring. None for work whose turns we did not see."""
        file = self.transcript_file if self.transcript_file.exists() else self.episode_file
        try:
            if file == self.transcript_file:
                return read_episode(file, self.work())
            episode: dict[str, Any] = from_json(gzip.decompress(file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError, EOFError, gzip.BadGzipFile) as error:
            raise InputError(f"{file} is damaged ({error}). Restore it, or move it away.") from error
        return episode

    def save_episode(self, episode: bytes) -> None:
        write_atomic(self.episode_file, gzip.compress(episode, compresslevel=1), durable=True)

    def transcript(self) -> list[ShownMessage]:
        traces = (self.episode() or {}).get("traces", [])
        return [message for trace in traces for message in shown_messages(trace)]

    @asynccontextmanager
    async def judging(self) -> AsyncIterator[None]:
        """Let one process at a time judge it, as when `score` is run on a `save_dir` that a trainer is using."""
        lock = FileLock(self.path / ".lock", blocking=False, thread_local=False)
        while True:
            try:
                held = lock.acquire()
                break
            except Timeout:
                await asyncio.sleep(0.05)
        with held:
            yield

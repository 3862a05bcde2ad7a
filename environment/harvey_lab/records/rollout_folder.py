"""One rollout's files, and how a saved file is read."""

import gzip
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.records.model import FORMAT_VERSION, RolloutRecord, Start, Work
from harvey_lab.records.transcript import Message, transcript_of
from lab_rubric.errors import faults_in

M = TypeVar("M", bound=BaseModel)


def is_written(path: Path) -> bool:
    """A power cut can leave a new file empty, or full of zeros. Such a file was never saved."""
    try:
        with path.open("rb", buffering=0) as file:
            return any(file.read(4))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False


def load(path: Path, model: type[M]) -> M | None:
    try:
        loaded = model.model_validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except FileNotFoundError:
        return None
    except ValidationError as error:
        if not is_written(path):
            return None
        raise InputError(f"{path} is damaged ({faults_in(error)[0]}). Restore it, or move it away.") from error
    if getattr(loaded, "format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer harvey-lab. Upgrade to open it.")
    return loaded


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
    def episode_file(self) -> Path:
        return self.path / "episode.json.gz"

    @property
    def is_scored(self) -> bool:
        return is_written(self.path / "scores.json")

    @property
    def has_work(self) -> bool:
        return is_written(self.path / "work.json")

    def start(self) -> Start | None:
        """None for a rollout of `eval run`, whose manifest says it all."""
        return load(self.path / "start.json", Start)

    def save_start(self, start: Start) -> None:
        write_atomic(self.path / "start.json", start.model_dump_json(exclude_defaults=True))

    def record(self) -> RolloutRecord | None:
        return load(self.path / "scores.json", RolloutRecord) or load(self.path / "unscored.json", RolloutRecord)

    def save_record(self, record: RolloutRecord) -> None:
        scored = record.status == "scored"
        write_atomic(self.path / ("scores.json" if scored else "unscored.json"), record.model_dump_json(indent=2))
        if scored:
            (self.path / "unscored.json").unlink(missing_ok=True)

    def work(self) -> Work | None:
        path = self.path / "work.json"
        return load(path, Work) or (self._work_in_episode() if path.exists() else None)

    def _work_in_episode(self) -> Work | None:
        saved = (trace.get("info", {}).get("work") for trace in (self.episode() or {}).get("traces", []))
        return next((Work.model_validate(work) for work in saved if work), None)

    def save_work(self, work: Work) -> None:
        write_atomic(self.path / "work.json", work.model_dump_json())

    def recover_work(self) -> bool:
        """Whether there is work, once any that a kill left only in the episode has been saved."""
        if not self.has_work and (work := self._work_in_episode()):
            self.save_work(work)
        return self.has_work

    def clear_attempt(self) -> None:
        """Remove what an unfinished attempt left, which would pass for the next one's. What it spent is kept."""
        shutil.rmtree(self.output, ignore_errors=True)
        self.episode_file.unlink(missing_ok=True)

    def episode(self) -> dict[str, Any] | None:
        """Verifiers' record of the last attempt, before scoring. None for an outside agent's work."""
        if not is_written(self.episode_file):
            return None
        try:
            episode: dict[str, Any] = from_json(gzip.decompress(self.episode_file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, EOFError, gzip.BadGzipFile) as error:
            raise InputError(f"{self.episode_file} is damaged ({error}). Restore it, or move it away.") from error
        return episode

    def save_episode(self, episode: bytes) -> None:
        write_atomic(self.episode_file, gzip.compress(episode, compresslevel=1))

    def transcript(self) -> list[Message]:
        traces = (self.episode() or {}).get("traces", [])
        return [message for trace in traces for message in transcript_of(trace)]

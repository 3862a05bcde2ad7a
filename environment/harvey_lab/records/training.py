"""Finds the rollouts in a `save_dir` or a folder of `vf-eval`, and numbers them."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from harvey_lab.errors import InputError
from harvey_lab.records.episodes import last_trace, record_of, start_of
from harvey_lab.records.ledger import read_ledger
from harvey_lab.records.model import RolloutRecord, Start, Work
from harvey_lab.records.rollout_folder import RolloutFolder

_ROLLOUT_FILES = {"start.json", "spend.jsonl", "work.json", "episode.json.gz", "scores.json", "unscored.json"}


@dataclass(frozen=True)
class FoundRollout(RolloutFolder):
    """A rollout that was saved with no number. It takes its place among its task's, by when each began."""

    began: Start
    """Without its settings, which are the same for thousands."""
    number: int = 0

    def start(self) -> Start:
        return super().start() or self.began

    def record(self) -> RolloutRecord | None:
        record = super().record() or self._record_elsewhere()
        return record and record.model_copy(update={"rollout": self.number, "model": self.began.model or record.model})

    def _record_elsewhere(self) -> RolloutRecord | None:
        """One that failed before it was scored has only its episode to say why."""
        if self.has_work or not (episode := self.episode()):
            return None
        return record_of(episode).model_copy(update={"cost": read_ledger(self.ledger)})


@dataclass(frozen=True)
class TracedRollout(FoundRollout):
    """A line of `vf-eval`'s `traces.jsonl`. Its folder is made only when `score` has verdicts to save."""

    file: Path = Path()
    offset: int = 0
    worked: bool = False
    rewarded: bool = False

    @property
    def is_scored(self) -> bool:
        return self.rewarded or super().is_scored

    @property
    def has_work(self) -> bool:
        return self.worked

    def work(self) -> Work | None:
        return self._work_in_episode()

    def episode(self) -> dict[str, Any]:
        with self.file.open("rb") as lines:
            lines.seek(self.offset)
            episode: dict[str, Any] = from_json(lines.readline())
        return episode

    def _record_elsewhere(self) -> RolloutRecord:
        return record_of(self.episode())


Found = dict[tuple[str, int], FoundRollout]


def find_rollouts(path: Path) -> Found:
    """By task id and number, in the order in which they began."""
    found: list[FoundRollout] = [*_in_traces(path)] or [*_in_save_dir(path / "rollouts")]
    numbers: Counter[str] = Counter()
    numbered = {}
    for rollout in sorted(found, key=lambda each: (each.began.at, each.path)):
        numbers[task := rollout.began.task] += 1
        numbered[task, numbers[task]] = replace(rollout, number=numbers[task])
    return numbered


def _in_save_dir(root: Path) -> Iterator[FoundRollout]:
    for parent, folders, files in os.walk(root):
        path = Path(parent)
        if re.fullmatch("[0-9a-f]{32}", path.name) and not _ROLLOUT_FILES.isdisjoint(files):
            folders.clear()
            folder = RolloutFolder(path)
            start = folder.start() or _start_unsaid(folder, path.parent.relative_to(root).as_posix())
            yield FoundRollout(path, start.model_copy(update={"settings": {}}))


def _start_unsaid(folder: RolloutFolder, task: str) -> Start:
    """0.1.0 wrote no `start.json`."""
    changed = folder.path.stat().st_mtime
    with suppress(InputError):
        if episode := folder.episode():
            return start_of(episode, changed)
    record = folder.record()
    return Start(task=task, at=datetime.fromtimestamp(changed, UTC), digest=record.fingerprint.task if record else "")


def _in_traces(path: Path) -> Iterator[TracedRollout]:
    file = path / "traces.jsonl"
    if not file.is_file():
        return
    changed, end = file.stat().st_mtime, 0
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            offset, end = end, end + len(line)
            try:
                episode = from_json(line)
            except ValueError:
                continue  # Torn, or still being written.
            try:
                start = start_of(episode, changed)
                record = record_of(episode)
            except (KeyError, TypeError, AttributeError, ValueError):
                if b"HarveyLabTask" not in line:
                    continue  # Another environment's.
                raise InputError(f"Line {number} of {file} is damaged. Restore it, or remove it.") from None
            yield TracedRollout(
                path / "rollouts" / hashlib.sha256(line.strip()).hexdigest()[:24],
                start.model_copy(update={"group": start.group or start.task}),
                file=file,
                offset=offset,
                worked="work" in last_trace(episode).get("info", {}),
                rewarded=record.status == "scored",
            )

"""A run folder on disk: where each file lies, and the lock that keeps two processes out of it."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.records.model import Manifest, RolloutRecord, Start, Stop
from harvey_lab.records.rollout_folder import RolloutFolder as RolloutFolder
from harvey_lab.records.rollout_folder import load, save
from harvey_lab.records.training import FoundRollouts, describe_found, find_rollouts
from harvey_lab.settings import Settings


class RunFolder:
    """The folder of an `eval run`; or a `save_dir` or a folder of `vf-eval`, as it stood when it was first read."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        """Whether it has a `run.json`, as only a run that can be resumed does."""
        return (self.path / "run.json").is_file()

    @property
    def is_training(self) -> bool:
        """Whether it holds the rollouts of a trainer, of `open_rollout` or of `vf-eval`, which nothing planned."""
        return bool(self._found)

    @cached_property
    def _found(self) -> FoundRollouts:
        return {} if self.exists else find_rollouts(self.path)

    @property
    def skill(self) -> Path:
        """The run's copy of the skill under test: a folder, or else a file."""
        return next(self.path.glob("configs/skill/*"), self.path / "configs" / "skill.md")

    @property
    def judge_prompt(self) -> Path:
        return self.path / "configs" / "judge_prompt.md"

    @cached_property
    def manifest(self) -> Manifest:
        if self.is_training:
            return describe_found(self.path, self._found)
        if self.exists and (manifest := load(self.path / "run.json", Manifest)):
            return manifest
        raise InputError(
            f"{self.path} is not a run folder: it has no run.json, and no rollouts of a save_dir or of vf-eval."
        )

    def save_manifest(self, manifest: Manifest) -> None:
        """Save `run.json`. A training folder gets none, since the next rollout to arrive would outdate it."""
        path, content = self.path / "run.json", manifest.model_dump_json(indent=2).encode()
        # Left alone when it is the same, so that its time tells whether the report is out of date.
        if not self.is_training and not (self.exists and path.read_bytes() == content):
            write_atomic(path, content, durable=True)
        self.manifest = manifest

    def sharing_budget(self, settings: Settings) -> Settings:
        """Have every process and restart that uses this folder count one `judge_budget`."""
        return settings.model_copy(
            update={"judge_budget_file": settings.judge_budget_file or self.path / "judge-dollars"}
        )

    def stop(self) -> Stop | None:
        return load(self.path / "stop.json", Stop)

    def save_stop(self, stop: Stop | None) -> None:
        if stop:
            save(self.path / "stop.json", stop)
        else:
            (self.path / "stop.json").unlink(missing_ok=True)

    def rollout(self, task_id: str, number: int | str) -> RolloutFolder:
        if task_id.startswith("/") or ".." in task_id.split("/"):
            raise InputError(f"The task id {task_id!r} would lead out of {self.path}.")
        if isinstance(number, int) and (found := self._found.get((task_id, number))):
            return found
        return RolloutFolder(self.path / "rollouts" / task_id / str(number))

    def add_rollout(self, start: Start) -> RolloutFolder:
        """Make a new folder in a `save_dir`. Any number of processes may add theirs at once."""
        folder = self.rollout(start.task, uuid.uuid4().hex)
        try:
            if self.exists:
                raise InputError(
                    f"{self.path} holds a run, and no command would see rollouts added to it. Choose another."
                )
            folder.save_start(start)
        except OSError as error:
            raise InputError(f"Cannot save rollouts under {self.path}: {error.strerror}.") from error
        return folder

    def planned(self) -> list[tuple[str, int]]:
        """List every rollout that the run set out to do, as task id and number."""
        manifest = self.manifest
        return [(task, n) for task in manifest.tasks for n in range(1, manifest.rollouts_of(task) + 1)]

    def rollouts(self) -> Iterator[RolloutFolder]:
        return (self.rollout(*key) for key in self.planned())

    def records(self) -> Iterator[RolloutRecord]:
        """Read the record of each rollout that has one, scored or not."""
        for rollout in self.rollouts():
            if record := rollout.record():
                yield record

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other processes from writing to the folder. The system frees the lock when this one dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / ".lock", blocking=False).acquire()
        except Timeout:
            raise InputError(f"Another process is using {self.path}. Wait for it, or choose another -o.") from None
        except FileExistsError:
            raise InputError(f"{self.path} is a file, and a run needs a folder. Choose another -o.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}.") from error
        with held:
            if self.exists:  # Another process may have written it since it was read.
                self.__dict__.pop("manifest", None)
                self._found = {}
            yield

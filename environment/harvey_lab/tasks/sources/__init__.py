"""Opens the source that `--tasks` names, and finds a task again from its source, id and digest."""

import os
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.records.model import Manifest
from harvey_lab.tasks.files import TASK_FILE, real_path
from harvey_lab.tasks.model import StoredTask
from harvey_lab.tasks.sources import hub, legalbench
from harvey_lab.tasks.sources.answer_sets import AnswerSetSource, data_files
from harvey_lab.tasks.sources.folders import FolderSource, find_layout
from harvey_lab.tasks.sources.hub import local_splits
from harvey_lab.tasks.sources.sample_room import SampleRoomSource
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.sources.upstream import UpstreamSource
from harvey_lab.tasks.store import find_task, without_weights

__all__ = ["Source", "open_source", "open_task", "pinned", "refuse_default_split", "resolve", "resolve_in_run"]

_SAMPLES = Path(__file__).resolve().parents[2] / "samples"
_ALIASES = {hub.REPOSITORY: "hub", legalbench.REPOSITORY: "legalbench"}
_CHOICES = "--tasks takes hub, upstream, samples, samples/diligence, samples/answers, legalbench, or a path."


def open_source(spec: str, split: str | None = None) -> Source:
    """Open `hub`, `upstream` or `legalbench`, each with an optional `@REF`, or a bundled sample, or a path."""
    name, at, ref = spec.partition("@")
    if _ALIASES.get(name, name) == "hub":
        return hub.open_hub(ref if at else None, split)
    if _ALIASES.get(name, name) == "legalbench":
        return legalbench.open_hub(ref if at else None, split)
    is_upstream = name == "upstream" and not os.path.isdir(spec)
    source = None if is_upstream else _open_local(spec, split)
    # Ignoring it would train on the very tasks that the same source gives as `eval`.
    if not (source and source.split) and split not in (None, "eval"):
        raise InputError(
            f"{spec} has no splits, so none called {split!r}. Name none, and hold tasks out with `tasks split`."
        )
    return source or UpstreamSource(ref if at else None)


def pinned(spec: str, saved: str) -> str:
    """Give what `spec` means to a run whose source is `saved`: the commit that it began with, though the pin moved."""
    return saved if saved.startswith(f"{_ALIASES.get(spec, spec)}@") and not os.path.lexists(saved) else spec


def open_task(task: str, tasks: str | os.PathLike[str] | None, split: str | None) -> StoredTask:
    """Store the task that `task` names: an id in `tasks`, or else the path of one task's folder."""
    if tasks is not None:
        return open_source(os.fspath(tasks), split).store(task)
    if not Path(task, TASK_FILE).is_file():
        raise InputError(f"{task} is not a task's folder. If it is a task id, say where it is with tasks=.")
    source = open_source(task)
    return source.store(next(iter(source.areas)))


def refuse_default_split(spec: str, split: str | None) -> None:
    """Refuse training that named no split, and so was given the evaluation `split` of the source `spec`."""
    if split in ("eval", "test"):
        raise InputError(
            f"Training on `{spec.partition('@')[0]}` needs an explicit split, or it would learn the tasks kept for "
            "evaluation: set taskset.split to `train`."
        )


def _open_local(spec: str, split: str | None) -> Source:
    if spec.rstrip("/") == "samples" or (spec.startswith("samples/") and not os.path.lexists(spec)):
        return _open_samples(spec.rstrip("/"))
    if not spec.strip():
        raise InputError(f"No source of tasks was named. {_CHOICES}")
    path = real_path(Path(spec).expanduser())
    try:
        return _open_path(path.parent if path.name == TASK_FILE and path.exists() else path, split)
    except OSError as error:
        raise InputError(f"Cannot read tasks from {error.filename or path}: {error.strerror}.") from error


def resolve(spec: str, split: str | None, task_id: str, digest: str) -> StoredTask:
    """Find the task as it was when `digest` was taken: from the store, else from its source. Blocks on a miss."""
    if (stored := find_task(digest)) and stored.task.id == task_id:
        return stored
    stored = open_source(spec, split).store(task_id, despite_slips=True)
    if stored.digest != digest:
        if (earlier := without_weights(stored)).digest == digest:
            return earlier
        raise InputError(
            f"The task {task_id} in {spec} has changed: its content hash was {digest[:12]} and is now "
            f"{stored.digest[:12]}. Restore it, or start a new run."
        )
    return stored


def resolve_in_run(manifest: Manifest, task_id: str, spec: str | None = None) -> StoredTask:
    """Find a run's task. `spec` says where its tasks are, if they have moved."""
    source, split = manifest.elsewhere.get(task_id, (manifest.source, manifest.split))
    return resolve(spec or source, split, task_id, manifest.tasks[task_id])


def _open_path(path: Path, split: str | None) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist. {_CHOICES}")
    if path.is_dir() and (layout := find_layout(path)).folders:
        return FolderSource(path, layout)
    if folders := legalbench.task_folders(path):
        return legalbench.open_folders(path, folders, split)
    if splits := local_splits(path):
        return hub.open_local_copy(path, splits, split)
    if files := data_files(path):
        return AnswerSetSource(path, files)
    if path.is_dir():
        raise InputError(f"{path} holds no tasks: no {TASK_FILE} at any depth, and no data set. {_CHOICES}")
    raise InputError(f"{path} is not a data set that can be read. Save it as JSONL, JSON, CSV or TSV.")


def _open_samples(spec: str) -> Source:
    if spec == SampleRoomSource.spec:
        return SampleRoomSource()
    sets = {f"samples/{file.stem}": [file] for file in data_files(_SAMPLES / "answers")}
    sets["samples/answers"] = data_files(_SAMPLES / "answers")
    source: Source
    if spec == "samples":
        source = FolderSource(_SAMPLES / "tasks", find_layout(_SAMPLES / "tasks"))
        source.task_set = "the bundled samples (model-written, with fictional parties; not LAB tasks)"
    elif spec in sets:
        source = AnswerSetSource(_SAMPLES / "answers", sets[spec])
        source.task_set = f"the bundled {spec} (model-written, not reviewed by a lawyer)"
    else:
        names = ", ".join(sorted(["samples", SampleRoomSource.spec, *sets]))
        raise InputError(f"{spec} is neither a path nor a bundled set. Those are: {names}.")
    source.spec = source.data_set = spec
    return source

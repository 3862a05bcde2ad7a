"""Loads the text-only copy of LAB, and other data sets, from the Hugging Face Hub or from local files."""

import hashlib
import logging
import re
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from harvey_lab.cache import use
from harvey_lab.errors import InputError
from harvey_lab.files import cache_dir
from harvey_lab.tasks.faults import Fault, Faults, refuse
from harvey_lab.tasks.files import is_litter, parse_json, path_problem
from harvey_lab.tasks.model import DEFAULT_AREA, Documents, LabTask
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.sources.task_fields import build_task
from harvey_lab.tasks.store import store_contents

if TYPE_CHECKING:
    from datasets import Dataset

REPOSITORY = "irfanjamil/Harvey-LAB"
SPLITS = ("train", "eval")
_COLUMNS = ("task_id", "title", "instructions", "criteria", "documents")
_CAVEAT = "a third party's text-only split, not LAB's own"

_SHARD = re.compile(r"-\d+(?:-of-\d+.*)?$")
_quieting = threading.Lock()


class HubSource(Source):
    def __init__(self, rows: "Dataset", spec: str, split: str, origin: str) -> None:
        self.spec, self.split, self._origin = spec, split, origin
        self.task_set = f"the {split} split of a local copy of {REPOSITORY} ({_CAVEAT})"
        self.data_set = f"hub-{split}"
        if lacking := [name for name in _COLUMNS if name not in rows.column_names]:
            raise refuse(origin, ", ".join(lacking), f"no such column, so this is not a copy of {REPOSITORY}")
        # Both are views of one memory-mapped table, so only the cells asked for are ever read.
        self._fields = rows.remove_columns("documents")
        self._documents = rows.select_columns("documents")
        self._places: dict[str, list[int]] = {}
        for place, task_id in enumerate(rows["task_id"][:]):
            self._places.setdefault(str(task_id or ""), []).append(place)

    def location(self, task_id: str) -> str:
        return f"{self._origin}, row {self._places[task_id][0] + 1} ({task_id})"

    def _index(self) -> Mapping[str, str]:
        given = self._fields["practice_area"][:] if "practice_area" in self._fields.column_names else None
        return {
            task_id: (given and given[places[0]]) or (task_id.split("/")[0] if "/" in task_id else DEFAULT_AREA)
            for task_id, places in self._places.items()
        }

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        faults = Faults(self.location(task_id))
        for place in self._places[task_id][1:]:
            faults.add("task_id", f"is a duplicate: row {place + 1} has it too")
        fields = self._row(self._fields, task_id)
        for name in ("criteria", "deliverables", "tags"):
            if name == "criteria" or str(fields.get(name)).startswith(("[", "{")):
                fields[name] = _decoded(fields[name], faults.file, name)
        if isinstance(fields["criteria"], list):
            fields["criteria"] = [_decoded(item, faults.file, "criteria") for item in fields["criteria"]]
        return build_task(task_id, self.areas[task_id], fields, faults), faults.found

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return {name: len(data) for name, data in self._contents(task_id).items()}

    def _store_documents(self, task_id: str) -> Documents:
        return store_contents(self._contents(task_id))

    def _row(self, rows: "Dataset", task_id: str) -> dict[str, Any]:
        try:
            return dict(rows[self._places[task_id][0]])
        except ValueError as error:
            raise refuse(self.location(task_id), "", f"holds JSON that cannot be decoded: {error}") from error

    def _contents(self, task_id: str) -> dict[str, bytes]:
        faults = Faults(self.location(task_id))
        texts = _decoded(self._row(self._documents, task_id)["documents"], faults.file, "documents")
        if not isinstance(texts, dict):
            raise refuse(faults.file, "documents", "must map file names to their text")
        contents = {}
        for name, text in texts.items():
            if text is None:
                continue
            if problem := path_problem(name):
                faults.add("documents", problem)
            elif not isinstance(text, str):
                faults.add("documents", f"the content of {name!r} is not text")
            elif any(texts.get(str(parent)) is not None for parent in PurePosixPath(name).parents):
                faults.add("documents", f"{name!r} lies under a name that is itself a document")
            elif not any(map(is_litter, name.split("/"))):
                contents[name] = text.encode(errors="replace")
        faults.raise_if_fatal()
        return contents


def open_hub(revision: str | None, split: str | None) -> HubSource:
    if split is None:
        raise InputError(
            "The Hub data set needs a split to be named: split='train' to train, or split='eval' to evaluate."
        )
    if split not in SPLITS:
        raise InputError(f"The Hub data set has no split {split!r}. It has: {', '.join(SPLITS)}.")
    folder = download(REPOSITORY, revision, f"*{split}*.parquet")
    if not (files := local_splits(folder).get(split)):
        raise InputError(f"{REPOSITORY} has no data/{split}-*.parquet at {folder.name[:7]}. Name another as hub@REF.")
    source = HubSource(load_local(files), f"hub@{folder.name}", split, f"{REPOSITORY} ({split})")
    source.task_set, source.is_published = f"the {split} split of {REPOSITORY} at {folder.name[:7]} ({_CAVEAT})", True
    return source


def open_local_copy(path: Path, splits: Mapping[str, Sequence[Path]], split: str | None) -> HubSource:
    """Open a local copy. A path that is itself one file or one saved split is taken whatever `split` says."""
    if list(splits.values()) == [[path]] or (len(splits) == 1 and (split is None or not splits.keys() & SPLITS)):
        split = next(iter(splits))
    if split is None or split not in splits:
        problem = "needs a split to be named" if split is None else f"has no split {split!r}"
        raise InputError(f"{path} {problem}. It has: {', '.join(splits)}.")
    files = splits[split]
    return HubSource(load_local(files), str(path), split, str(files[0]) if len(files) == 1 else f"{path} ({split})")


def _decoded(value: Any, file: str, field: str) -> Any:
    return parse_json(value, file, field) if isinstance(value, str) else value


@lru_cache(maxsize=4)
def download(repository: str, revision: str | None, pattern: str) -> Path:
    """Fetch a data set's matching files into a folder named for its commit. Offline, the last fetched are used."""
    from huggingface_hub import snapshot_download

    try:
        with _quiet():
            return Path(snapshot_download(repository, repo_type="dataset", revision=revision, allow_patterns=pattern))
    except Exception as error:  # It lets through the errors of its HTTP library.
        raise InputError(
            f"Cannot load {repository} from the Hugging Face Hub ({_brief(error)}). "
            "Check the network, or pass a local copy as --tasks PATH, or try --tasks samples."
        ) from error


def load_local(paths: Sequence[Path]) -> "Dataset":
    """Load Parquet files, or one folder that `save_to_disk` wrote."""
    import datasets

    try:
        with _quiet():
            if paths[0].is_dir():
                return datasets.Dataset.load_from_disk(str(paths[0]))
            return _converted(paths)
    except Exception as error:
        raise InputError(
            f"Cannot load {paths[0]} as a data set ({_brief(error.__cause__ or error)}). "
            "If it came from git clone, fetch its content with git lfs pull."
        ) from error


def local_splits(path: Path) -> dict[str, list[Path]]:
    """Find the files of each split in a local copy of a data set. Empty if `path` is not one."""
    if path.is_file():
        files = [path] if path.suffix == ".parquet" else []
    elif (path / "state.json").is_file() and (path / "dataset_info.json").is_file():
        return {path.name: [path]}
    elif (path / "dataset_dict.json").is_file():
        return {state.parent.name: [state.parent] for state in sorted(path.glob("*/state.json"))}
    else:
        files = sorted(path.glob("data/*.parquet")) or sorted(path.glob("*.parquet"))
    splits: dict[str, list[Path]] = {}
    for file in files:
        if not file.name.startswith("."):
            splits.setdefault(_SHARD.sub("", file.stem), []).append(file)
    return splits


def _converted(paths: Sequence[Path]) -> "Dataset":
    """Convert Parquet files. Unlike load_dataset("parquet"), this sends no download count to the Hub."""
    import datasets

    files = list(map(str, paths))
    use(folder := cache_dir() / "datasets" / hashlib.sha256(ascii(files).encode()).hexdigest()[:16])
    with suppress(Exception):
        return datasets.Dataset.from_parquet(files, cache_dir=str(folder))
    # It may be the converted copy that is damaged.
    shutil.rmtree(folder, ignore_errors=True)
    return datasets.Dataset.from_parquet(files, cache_dir=str(folder))


@contextmanager
def _quiet() -> Iterator[None]:
    import datasets
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    loggers = [logging.getLogger(name) for name in ("datasets", "huggingface_hub")]
    # One thread at a time, or a second would take the first's silence for the state to go back to.
    with _quieting, ExitStack() as undo:
        if datasets.is_progress_bar_enabled():
            undo.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        if not are_progress_bars_disabled() and not sys.stderr.isatty():
            undo.callback(enable_progress_bars)
            disable_progress_bars()
        for logger in loggers:
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def _brief(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:160].rstrip(".")

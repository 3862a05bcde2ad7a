"""Loads tasks in Harvey LAB's folder layout: a `task.json` with its documents and solution beside it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import TypeAdapter, ValidationError

from harvey_lab.tasks.faults import Fault, Faults, TaskFaultError, refuse
from harvey_lab.tasks.files import (
    SOLUTION_FOLDER,
    TASK_FILE,
    DocumentFile,
    exposure,
    is_litter,
    list_documents,
    parse_json,
    path_problem,
    read_text,
    real_path,
)
from harvey_lab.tasks.model import DEFAULT_AREA, Documents, LabTask, Step
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.sources.task_fields import build_task
from harvey_lab.tasks.store import store_files
from lab_tools.schemas import TOOL_NAMES

_SCENARIO = re.compile(r"scenario[-_]?\d+")
_FIRM = "firm-knowledge"
_NOT_TASKS = {"documents", "dms", SOLUTION_FOLDER, "node_modules", "__pycache__"}

_STEPS = TypeAdapter(tuple[Step, ...])
_INTERPRETERS = {"solve.sh": "bash", "solve.py": "python3"}


@dataclass(frozen=True)
class Layout:
    tree: Path
    """No document or link may lead out of this folder."""
    folders: dict[str, Path]
    """By task id, sorted."""


def find_layout(path: Path) -> Layout:
    """Find the tasks under a real path: a repository, its `tasks/`, any folder below that, or the user's own tree."""
    inner = path / "tasks"
    is_repository = path.name != _FIRM and not (path / TASK_FILE).exists() and not inner.is_symlink()
    if is_repository and inner.is_dir() and (found := sorted(_walk(inner, inner, ()))):
        return Layout(inner, {folder.relative_to(inner).as_posix(): folder for folder in found})
    found = sorted(_walk(path, path, ()))
    root, tree = _root_and_tree(path, found)
    return Layout(tree, {folder.relative_to(root).as_posix(): folder for folder in found})


def ids_among(files: Iterable[str]) -> list[str]:
    """List the ids that `find_layout` would give a `tasks/` with these files, for a tree that is not on disk yet."""
    folders = {PurePosixPath(file).parent for file in files if file.endswith(f"/{TASK_FILE}")}

    def is_reached(folder: PurePosixPath) -> bool:
        if is_litter(folder.name) or (folder.name in _NOT_TASKS and folder not in folders):
            return False
        return folder.parent not in folders or bool(_SCENARIO.fullmatch(folder.name))

    reached = (folder for folder in sorted(folders) if all(map(is_reached, (folder, *folder.parents[:-1]))))
    return [str(folder) for folder in reached if not path_problem(str(folder))]


def _root_and_tree(path: Path, found: list[Path]) -> tuple[Path, Path]:
    """Find the folder that ids start from. It is above `path` only where the folders' names prove LAB's layout."""
    areas = {_area_folder(folder) for folder in found}
    if len(areas) == 1 and (area := areas.pop()) and path.is_relative_to(area):
        if area.name == _FIRM or (area.parent.name == "tasks" and path.name != "tasks"):
            return area.parent, area
        # Anyone may have a folder called "contracts", so its other files do not become part of the tree.
        if area.name == "contracts":
            return area.parent, path
    if path in found:
        return (path.parent.parent if _SCENARIO.fullmatch(path.name) else path.parent), path
    return path, path


def _area_folder(folder: Path) -> Path | None:
    slug = folder.parent if _SCENARIO.fullmatch(folder.name) else folder
    above = slug.parent.parent
    if above.name == "contracts" or (above.name, slug.parent.name) == (_FIRM, "tasks"):
        return above
    return slug.parent if slug.parent.name else None


def _walk(folder: Path, tree: Path, parents: tuple[Path, ...]) -> Iterator[Path]:
    """Yield each task's folder. It never enters a folder of documents, which may hold thousands."""
    try:
        entries = [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
    except OSError:
        # Loading it will say why it cannot be read; leaving it out would shrink the task set unseen.
        yield folder
        return
    # A Task.json or task.json.txt counts too, so that its task is reported and not passed over.
    is_task = any(entry.name.lower() in (TASK_FILE, f"{TASK_FILE}.txt") for entry in entries)
    if is_task:
        yield folder
    for entry in entries:
        wanted = _SCENARIO.fullmatch(entry.name) if is_task else True
        if not wanted or not os.path.isdir(entry.path):
            continue
        child = Path(entry.path)
        if entry.name in _NOT_TASKS and not os.path.exists(child / TASK_FILE):
            continue
        if not entry.is_symlink():
            yield from _walk(child, tree, parents)
        elif not (target := real_path(child)).is_relative_to(tree):
            yield child
        elif target not in parents and not real_path(folder).is_relative_to(target):
            yield from _walk(child, tree, (*parents, target))


class FolderSource(Source):
    def __init__(self, path: Path, layout: Layout) -> None:
        self.spec = str(path)
        self.task_set = f"task folders in {'/'.join(path.parts[-2:]).lstrip('/')}"
        self.data_set = "task-folders"
        self._layout = layout
        # Hundreds of tasks in a row may share one folder of thousands of documents: look at it once.
        self._files_in = lru_cache(maxsize=2)(self._list)
        self._stored_from = lru_cache(maxsize=2)(lambda folder: store_files(self._files_in(folder)))

    def location(self, task_id: str) -> str:
        return str(self._layout.folders[task_id] / TASK_FILE)

    def _index(self) -> Mapping[str, str]:
        return {name: name.split("/")[0] if "/" in name else DEFAULT_AREA for name in self._layout.folders}

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        folder, fields = self._layout.folders[task_id], self._fields(task_id)
        faults = Faults(self.location(task_id))
        solution: tuple[Step, ...] = ()
        try:
            self._named_folder(task_id, fields)
        except TaskFaultError as error:
            faults.extend(error.faults)
        try:
            if not fields.get("instructions") and os.path.lexists(folder / "instructions.md"):
                fields["instructions"] = self._read(folder / "instructions.md")
            solution = load_solution(folder / SOLUTION_FOLDER)
        except TaskFaultError as error:
            faults.extend(error.faults)
        return build_task(task_id, self.areas[task_id], fields, faults, solution), faults.found

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return {file.name: file.size for file in self._files_in(self._present_folder(task_id))}

    def _store_documents(self, task_id: str) -> Documents:
        return self._stored_from(self._present_folder(task_id))

    def _list(self, folder: Path | None) -> list[DocumentFile]:
        return list_documents(folder, self._layout.tree) if folder else []

    def _read(self, path: Path) -> str:
        if not (target := real_path(path)).is_relative_to(self._layout.tree):
            raise refuse(path, "", f"is reached by a link to {target}, which leaves the task tree {self._layout.tree}")
        return read_text(path)

    def _fields(self, task_id: str) -> dict[str, Any]:
        file = self._layout.folders[task_id] / TASK_FILE
        fields = parse_json(self._read(file), file)
        if not isinstance(fields, dict):
            raise refuse(file, "", "must hold a JSON object with title, instructions and criteria")
        return fields

    def _named_folder(self, task_id: str, fields: Mapping[str, Any]) -> Path | None:
        """Give the folder that the task names for its documents, present or not. None if it says it has none."""
        name = fields.get("docs_dir", "documents")
        if name is False:
            return None
        name = "documents" if name is None else name
        if not isinstance(name, str) or "\0" in name:
            raise refuse(self.location(task_id), "docs_dir", "must be a folder's path, or false for no documents")
        own = self._layout.folders[task_id]
        folder = real_path(own / name.replace("\\", "/"))
        problem = exposure(folder, self._layout.tree)
        if not problem and real_path(own).is_relative_to(folder):
            problem = f"would show the agent its own {TASK_FILE}, which holds the rubric"
        if problem:
            raise refuse(self.location(task_id), "docs_dir", f"{name!r} {problem}")
        return folder

    def documents_folder(self, task_id: str) -> Path | None:
        return self._named_folder(task_id, self._fields(task_id))

    def _present_folder(self, task_id: str) -> Path | None:
        folder = self.documents_folder(task_id)
        if folder and not os.path.isdir(folder):
            raise refuse(
                self.location(task_id),
                "docs_dir",
                f'the documents folder {folder} is absent. Fetch it, or set "docs_dir": false if the task has none',
            )
        return folder


def load_solution(folder: Path) -> tuple[Step, ...]:
    """Load `steps.json`, else a lone script. No folder means no solution."""
    if not folder.exists():
        return ()
    if (folder / "steps.json").exists():
        return _listed_steps(folder)
    scripts = [name for name in _INTERPRETERS if (folder / name).exists()]
    if len(scripts) != 1:
        raise refuse(folder, "solution", "must hold steps.json, or one of solve.sh and solve.py")
    return script_steps(scripts[0], _read(folder, scripts[0]))


def script_steps(name: str, script: str) -> tuple[Step, ...]:
    """Give the tool calls that save and run `solve.sh` or `solve.py`."""
    return (
        Step(tool="write", arguments={"file_path": f"/tmp/{name}", "content": script}),
        Step(tool="bash", arguments={"command": f"{_INTERPRETERS[name]} /tmp/{name}"}),
    )


def _listed_steps(folder: Path) -> tuple[Step, ...]:
    faults = Faults(folder / "steps.json")
    raw = parse_json(_read(folder, "steps.json"), faults.file)
    for step in raw if isinstance(raw, list) else ():
        if isinstance(step, dict) and isinstance(arguments := step.get("arguments"), dict):
            name = step.pop("content_file", None) or arguments.pop("content_file", None)
            if name is not None:
                arguments["content"] = _read(folder, str(name))
    steps: tuple[Step, ...] = ()
    try:
        steps = _STEPS.validate_python(raw)
    except ValidationError as error:
        faults.add_invalid(error)
    for index, step in enumerate(steps):
        if step.tool not in TOOL_NAMES:
            faults.add(f"[{index}].tool", f"{step.tool!r} is not one of {', '.join(TOOL_NAMES)}")
    faults.raise_if_fatal()
    return steps


def _read(folder: Path, name: str) -> str:
    if "\0" in name or not real_path(folder / name).is_relative_to(real_path(folder.parent) / folder.name):
        raise refuse(folder, "solution", f"{name!r} leaves the solution folder")
    return read_text(folder / name)

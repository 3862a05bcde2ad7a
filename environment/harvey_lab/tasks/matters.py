"""Turns folders of matters, each with instructions, a rubric and documents, into task folders."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harvey_lab.errors import InputError
from harvey_lab.files import file_hash, regular_files, write_atomic
from harvey_lab.tasks import rubric_tables
from harvey_lab.tasks.faults import Fault, Faults, TaskFaultError, refuse
from harvey_lab.tasks.files import (
    ORIGIN_FILE,
    SOLUTION_FOLDER,
    TASK_FILE,
    DocumentFile,
    is_litter,
    list_documents,
    read_text,
    real_path,
)
from harvey_lab.tasks.sources.task_fields import build_task, names_in_instructions
from parse_doc import Options, ParseError, parse

_SUFFIXES = {"instructions": (".md", ".txt", ".docx"), "rubric": rubric_tables.SUFFIXES}
# A colleague's remark is no part of the assignment, and may give its answer away.
_MARGIN_COMMENT = re.compile(r"\{>>.*?<<\}|\{==|==\}", re.DOTALL)
_LIKE_A_RUBRIC = re.compile(r"(?<![a-z])(?:rubric|model.?answer|answer.?key)s?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Imported:
    name: str
    """The matter's path under the folder of matters, and the task's under the output."""
    outcome: str | None
    """What was written, in words. None if nothing was."""
    faults: Sequence[Fault]


def import_matters(matters: Path, output: Path, *, overwrite: bool = False) -> Iterator[Imported]:
    """Import each matter in or under `matters`. One with a fault is not written, and stops no other."""
    matters, output = real_path(matters.expanduser()), real_path(output.expanduser())
    if not matters.is_dir():
        raise InputError(f"{matters} is not a folder. Give a folder of matters, or one matter's.")
    for folder in _matter_folders(matters, output):
        name = folder.name if folder == matters else folder.relative_to(matters).as_posix()
        faults = Faults(folder)
        try:
            if output.is_relative_to(folder) or folder.is_relative_to(output / name):
                raise refuse(folder, "", "would share its folder with its task; choose another -o")
            outcome = _import(folder, name, output / name, faults, overwrite)
        except TaskFaultError as error:
            faults.extend(error.faults)
            outcome = None
        yield Imported(name, outcome, list(dict.fromkeys(faults.found)))


def _matter_folders(folder: Path, output: Path) -> list[Path]:
    """Find the matters. A folder that holds none is taken for one, so that it is reported and not passed over."""
    if all(_named(folder, part) for part in _SUFFIXES):
        return [folder]
    inner = [path for path in sorted(folder.iterdir()) if path.is_dir() and not is_litter(path.name) and path != output]
    inner = [path for path in inner if not real_path(folder).is_relative_to(real_path(path))]  # A link may lead up.
    found = [matter for path in inner for matter in _matter_folders(path, output)]
    return found if any(_named(matter, part) for matter in found for part in _SUFFIXES) else [folder]


def _named(folder: Path, part: str) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.stem.casefold() == part and path.is_file()]


def _import(folder: Path, name: str, target: Path, faults: Faults, overwrite: bool) -> str:
    own = {part: _only(folder, part) for part in _SUFFIXES}
    instructions = _instructions(own["instructions"])
    rubric = rubric_tables.read_rubric(own["rubric"], names_in_instructions(instructions))
    faults.extend(rubric.faults)
    documents = _documents(folder, list(own.values()), faults)
    faults.raise_if_fatal()
    fields: dict[str, Any] = {"title": folder.name, "instructions": instructions, "criteria": rubric.criteria}
    # Written out, so that the author can see and correct what was taken from the prose.
    fields["deliverables"] = build_task(name, "", fields, faults).deliverables
    if any(fault.severity == "slip" for fault in faults.found):
        raise TaskFaultError(faults.found)
    is_new = _write(target, fields, documents, overwrite)
    write_atomic(target / ORIGIN_FILE, os.path.relpath(folder, real_path(target)) + "\n")
    counts = f"criteria: {len(rubric.criteria)}; documents: {len(documents)}"
    return f"{'imported' if is_new else 'unchanged'} ({counts}; deliverables: {', '.join(fields['deliverables'])})"


def _only(folder: Path, part: str) -> Path:
    found = _named(folder, part)
    if len(found) > 1:
        raise refuse(folder, "", f"has {' and '.join(path.name for path in found)}; keep one")
    if not found or found[0].suffix.lower() not in _SUFFIXES[part]:
        wanted = " or ".join(part + suffix for suffix in _SUFFIXES[part])
        raise refuse(folder, "", f"has {found[0].name if found else f'no {part}'}; it needs {wanted}")
    return found[0]


def _instructions(path: Path) -> str:
    if path.suffix.lower() != ".docx":
        return read_text(path).strip()
    try:
        # The file is the user's own, so it needs no sandbox.
        return _MARGIN_COMMENT.sub("", parse(path, Options(changes="accept")).text).strip()
    except ParseError as error:
        raise refuse(path, "", str(error)) from error


def _documents(folder: Path, own: Sequence[Path], faults: Faults) -> dict[str, DocumentFile]:
    """List what the agent will see, by name: all in `documents/`, and all else but the matter's own files."""
    documents: dict[str, DocumentFile] = {}
    tree = real_path(folder)
    for file in list_documents(tree, tree):
        top, _, below = file.name.partition("/")
        is_filed = bool(below) and top.casefold() == "documents"
        if folder / file.name in own:
            continue
        if below and top.casefold() == SOLUTION_FOLDER:
            faults.add_note(top, "is left out, since the agent must not see it")
        elif Path(file.path) in map(real_path, own) or (not is_filed and _LIKE_A_RUBRIC.search(file.name)):
            faults.add(file.name, "may be a rubric, which the agent must not see; remove it, or put it in documents/")
        elif (other := documents.setdefault(below if is_filed else file.name, file)) != file:
            faults.add(file.name, f"would have the same name as {other.name}; rename one")
    return documents


def _write(target: Path, fields: dict[str, Any], documents: dict[str, DocumentFile], overwrite: bool) -> bool:
    """Write `task.json` and `documents/`, unless they are there already. Whatever else the task holds is kept."""
    text = json.dumps(fields, indent=2, ensure_ascii=False) + "\n"
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        (new := Path(scratch, "new") / "documents").mkdir(parents=True)
        for name, file in documents.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, new / name)
        (new.parent / TASK_FILE).write_text(text, encoding="utf-8")
        if not os.path.lexists(target) or (target.is_dir() and not any(target.iterdir())):
            new.parent.rename(target)
        elif not (target / TASK_FILE).is_file():
            raise refuse(target, "", "exists and is not a task; move it, or choose another -o")
        elif _content(target) == _content(new.parent):
            return False
        elif not overwrite:
            raise refuse(target, "", "exists and differs; give --overwrite to replace its task.json and documents")
        else:
            if os.path.lexists(target / "documents"):
                (target / "documents").rename(Path(scratch, "old"))
            new.rename(target / "documents")
            (new.parent / TASK_FILE).replace(target / TASK_FILE)
    return True


def _content(task: Path) -> dict[Path, str]:
    files = [task / TASK_FILE, *regular_files(task / "documents")]
    return {file.relative_to(task): file_hash(file) for file in files if not is_litter(file.name)}

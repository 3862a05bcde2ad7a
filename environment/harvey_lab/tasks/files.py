"""Reads the files of a task, and refuses any name or link that leads where an agent must not look."""

import json
import os
import re
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from harvey_lab.tasks.faults import Fault, TaskFaultError, refuse
from harvey_lab.tasks.model import Documents
from lab_rubric.text import decode, templates
from parse_doc import SOURCE_SUFFIXES, Options, ParseError
from parse_doc.limits import MAX_FILE_BYTES
from parse_doc.text import read as read_plain

_UNSAFE = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
# Nearly every name, accepted in one step: a task may have thousands.
_ORDINARY = re.compile(r"\w[\w .,()&+-]{0,200}", re.ASCII)
_MAX_NAME_BYTES = 255
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
MAIN_FILES = ("SKILL.md", "AGENT.md", "prompt.md")
"""The file that stands for a folder."""

TASK_FILE = "task.json"
SOLUTION_FOLDER = "solution"
ORIGIN_FILE = ".imported-from"
"""Beside an imported task: the way to its matter, whose rubric an outside agent must not see either."""


def path_problem(path: str) -> str | None:
    """Say why `path` cannot be a relative path inside a folder of ours, or None if it can."""
    if _ORDINARY.fullmatch(path):
        return None
    if _UNSAFE.search(path):
        return f"{path!r} holds a backslash, a control character or bytes that are not UTF-8"
    parts = path.split("/")
    if path.startswith("/") or ".." in parts:
        return f"{path!r} leaves its folder"
    if any(not part.strip() or part == "." for part in parts):
        return f"{path!r} is not a usable name"
    if any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
        return f"{path[:60]!r}... is too long for a file name"
    return None


def name_problem(name: str) -> str | None:
    """Say why `name` cannot be a deliverable's, or None if it can."""
    return path_problem(name) or (f"{name!r} must be a bare file name, with no folder" if "/" in name else None)


def is_litter(name: str) -> bool:
    """Recognise Office lock files, and what systems and tools leave behind, such as `.DS_Store` and `.env`."""
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def real_path(path: Path) -> Path:
    """Follow the links in `path`. Unlike `Path.resolve`, a loop of links gives a path that does not exist."""
    return Path(os.path.realpath(path))


def read_text(path: Path) -> str:
    """Read a file's text, with no BOM and with `\\n` ending its lines."""
    try:
        # Opening a FIFO would wait for ever.
        if not path.is_file():
            raise refuse(path, "", "is not a regular file" if path.exists() else "does not exist")
        data = path.read_bytes()
    except OSError as error:
        raise refuse(path, "", f"cannot be read: {error.strerror}") from error
    try:
        return decode(data)
    except ValueError as error:
        raise refuse(path, "", str(error)) from error


def parse_json(text: str, file: object, field: str = "") -> Any:
    try:
        value = json.loads(text)
        # JSON can spell half of a surrogate pair, which no file or request can hold.
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise refuse(file, field, _json_problem(error)) from error
    except (ValueError, RecursionError) as error:
        raise refuse(file, field, f"is not usable JSON: {error}") from error
    return value


def _json_problem(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not before and not after:
        return "is empty"
    cause = error.msg
    if before.endswith(",") and after.startswith(("]", "}")):
        cause = "remove the comma after the last item"
    elif after.startswith(("//", "/*", "#")):
        cause = "JSON cannot hold comments"
    elif after.startswith("```"):
        cause = "remove the Markdown fence"
    place = f"line {error.lineno}, column {error.colno}" if "\n" in error.doc else f"column {error.colno}"
    return f"is not valid JSON at {place}: {cause}"


@dataclass(frozen=True)
class Markdown:
    name: str
    """From the front matter, else the name of the file or of the folder that it stands for."""
    description: str
    body: str


def read_markdown(path: Path) -> Markdown:
    text = read_text(path)
    match = _FRONT_MATTER.match(text)
    fields = _fields(path, match[1]) if match else {}
    own_name = path.absolute().parent.name if path.name in MAIN_FILES else path.stem
    body = text[match.end() :] if match else text
    return Markdown(fields.get("name") or own_name, fields.get("description", ""), body.strip())


def _fields(path: Path, front_matter: str) -> dict[str, str]:
    import yaml

    try:
        # BaseLoader builds only strings, lists and dicts, so an agent named "no" stays a name.
        fields = yaml.load(front_matter, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", error)
        raise refuse(path, "front matter", f'is not YAML ({cause}); put any value with a colon in "quotes"') from None
    items = fields.items() if isinstance(fields, dict) else ()
    return {key: " ".join(value.split()) for key, value in items if isinstance(value, str)}


class DocumentFile(NamedTuple):
    name: str
    """The relative path that the agent sees."""
    path: str
    size: int
    modified_ns: int
    changed_ns: int
    inode: int

    @classmethod
    def of(cls, name: str, path: str, status: os.stat_result) -> "DocumentFile":
        return cls(name, path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def exposure(target: Path, tree: Path) -> str | None:
    """Say why the agent may not see `target`, a real path, or None if it may."""
    if not target.is_relative_to(tree):
        return f"leaves the task tree {tree}"
    if target.name == TASK_FILE or os.path.exists(target / TASK_FILE):
        return f"would show the agent a {TASK_FILE}, which holds a rubric"
    for part in (target, *target.parents):
        if part == tree:
            break
        if part.name == SOLUTION_FOLDER and os.path.exists(part.parent / TASK_FILE):
            return "would show the agent a reference solution"
        if part.name.startswith("."):
            return f"would show the agent the hidden {part.name}"
    return None


@lru_cache(maxsize=2)
def unreadable_kinds(documents: Documents) -> list[str]:
    """Name the documents of a kind that no reader takes. A damaged one of a known kind is not among them."""
    others = (name for name in documents.files if not name.lower().endswith(SOURCE_SUFFIXES))
    return [name for name in others if plain_text(documents.root / name) is None]


def plain_text(path: Path) -> str | None:
    """Read a text document as a sandbox would. None if it is anything else."""
    if path.stat().st_size > MAX_FILE_BYTES:
        return None
    try:
        return read_plain(path.read_bytes(), path.name, Options()).text
    except ParseError:
        return None


def list_documents(folder: Path, tree: Path) -> list[DocumentFile]:
    """List every document under the real path `folder`, sorted by name. Links are followed only inside `tree`."""
    files: list[DocumentFile] = []
    faults: list[Fault] = []
    pending: list[tuple[str, str, tuple[str, ...]]] = [(str(folder), "", ())]
    while pending:
        directory, prefix, parents = pending.pop()
        try:
            entries = [entry for entry in os.scandir(directory) if not is_litter(entry.name)]
        except OSError as error:
            faults.append(Fault(directory, "documents", f"cannot be read: {error.strerror}"))
            continue
        for entry in entries:
            name, path, problem = prefix + entry.name, entry.path, path_problem(entry.name)
            if entry.is_symlink():
                path = str(real_path(Path(path)))
                if reason := exposure(Path(path), tree):
                    problem = f"is a link to {path}, which {reason}"
                elif path in (directory, *parents):
                    problem = "is a link to a folder that holds it"
            elif entry.name == TASK_FILE:
                problem = "is among the documents, where the agent would read its rubric"
            if not problem:
                try:
                    status = entry.stat()
                except OSError as error:
                    problem = f"cannot be read: {error.strerror}"
                else:
                    if stat.S_ISREG(status.st_mode):
                        files.append(DocumentFile.of(name, path, status))
                    elif stat.S_ISDIR(status.st_mode):
                        pending.append((path, f"{name}/", (*parents, directory)))
                    else:
                        problem = "is not a regular file"
            if problem:
                faults.append(Fault(entry.path, "documents", problem))
    if faults:
        raise TaskFaultError(sorted(faults, key=str))
    return sorted(files)


def render_prompt(name: str, **values: object) -> str:
    """Fill in one of the templates in prompts/, which word a task for a model or an outside agent."""
    return templates("harvey_lab.tasks", "prompts", lstrip_blocks=True).get_template(name).render(**values).strip()

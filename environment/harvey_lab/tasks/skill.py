"""Load the skill under test: Markdown for the system prompt, and the rest of its folder for the sandbox."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from harvey_lab.cache import is_intact, move_in_and_seal, use
from harvey_lab.errors import InputError
from harvey_lab.files import cache_dir, file_hash
from harvey_lab.tasks.files import TASK_FILE, is_litter, path_problem, read_markdown, real_path
from lab_tools import layout

MAIN_FILE = "SKILL.md"
MOST_FILES = 2000
MOST_MB = 64
_HOLD_RUBRICS = (TASK_FILE, "run.json")


@dataclass(frozen=True)
class Skill:
    name: str
    digest: str
    """SHA-256 of all that the model is given: of `text` alone, for a skill with no other files."""
    text: str
    """Without the front matter."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """By path in its folder, SKILL.md among them. Empty for a skill that is one file."""

    @property
    def folder_name(self) -> str:
        return _folder_name(self.name)

    @property
    def place(self) -> str:
        """Where an agent finds the files."""
        return f"{layout.SKILLS}/{self.folder_name}"

    @property
    def agent_text(self) -> str:
        """The text for an agent, which needs to know what the paths in it are relative to."""
        where = f"This skill's files are in `{self.place}`. The paths that it names are relative to that folder."
        return f"{self.text}\n\n{where}" if self.files else self.text

    def copy_to(self, folder: Path) -> None:
        """Copy the files. All may be run, since a zip file or Windows loses the mark that says which."""
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
            (folder / name).chmod(0o755)

    def stored(self) -> Path:
        """Return a copy in the cache that a sandbox can mount. It blocks."""
        use(folder := cache_dir() / "skills" / self.digest)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "lock"):
            if not is_intact(folder):
                shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
                self.copy_to(partial)
                move_in_and_seal(partial, folder)
        return folder


def skill_file(path: str | Path) -> Path:
    """Return the Markdown file of a skill that is given as that file or as its folder."""
    path = Path(path).expanduser()
    return path / MAIN_FILE if path.is_dir() else path


def load_skill(path: str | Path) -> Skill:
    """Load a Markdown file, or a folder with a SKILL.md. A SKILL.md that names a file beside it means its folder."""
    file = skill_file(path)
    if not file.exists():
        raise InputError(f"There is no skill at {file}. Give a Markdown file, or a folder that holds SKILL.md.")
    markdown = read_markdown(file)
    if not markdown.body:
        raise InputError(f"The skill {file} has no text to use as a system prompt.")
    name = real_path(file.parent).name if markdown.name in ("", "..") else markdown.name
    try:
        is_folder = Path(path).expanduser().is_dir() or (file.name == MAIN_FILE and _names_files(file, markdown.body))
        files = _files(file) if is_folder else {}
        if len(files) <= 1:
            return Skill(name, text_digest(markdown.body), markdown.body)
        whole = [_folder_name(name), {relative: file_hash(source) for relative, source in files.items()}]
    except OSError as error:
        raise InputError(f"Cannot read the skill's {error.filename}: {error.strerror}.") from None
    return Skill(name, text_digest(json.dumps(whole)), markdown.body, files)


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60] or "skill"


def _names_files(file: Path, text: str) -> bool:
    others = (entry for entry in file.parent.iterdir() if entry != file and not is_litter(entry.name))
    return any(f"{entry.name}/" in text if entry.is_dir() else entry.suffix and entry.name in text for entry in others)


def _files(main: Path) -> dict[str, Path]:
    root, size = real_path(main.parent), 0
    if any((root / name).exists() for name in _HOLD_RUBRICS):
        raise InputError(f"The skill's folder, {root}, is also a task's or a run's. Give the skill one of its own.")
    files = {MAIN_FILE: main}
    for path in _walk(root):
        if (name := path.relative_to(root).as_posix()) == MAIN_FILE:
            continue
        if problem := path_problem(name):
            raise InputError(f"In the skill {root}, {problem}.")
        if not (path.is_file() and real_path(path).is_relative_to(root)):
            raise InputError(f"The skill's {path} is not a file inside its folder. Put a copy in place of a link.")
        files[name], size = path, size + path.stat().st_size
        if len(files) > MOST_FILES or size > MOST_MB << 20:
            raise InputError(f"The skill {root} holds more than {MOST_FILES:,} files or {MOST_MB} MB.")
    return dict(sorted(files.items()))


def _walk(folder: Path) -> Iterator[Path]:
    """Yield all but litter, and but the tasks and runs that are kept with a skill, whose rubrics no agent may see."""
    for entry in folder.iterdir():
        if is_litter(entry.name) or entry.name == "__pycache__":
            continue
        if entry.is_symlink() or not entry.is_dir():
            yield entry
        elif not any(os.path.exists(entry / name) for name in _HOLD_RUBRICS):
            yield from _walk(entry)

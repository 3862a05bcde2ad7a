"""The skill under test: Markdown that becomes the system prompt."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.tasks.files import read_markdown


@dataclass(frozen=True)
class Skill:
    name: str
    digest: str
    """SHA-256 of `text`, so it changes exactly when what the model reads does."""
    text: str
    """Without the front matter."""


def skill_file(path: str | Path) -> Path:
    """`path` is a Markdown file, or a folder that holds `SKILL.md`."""
    path = Path(path).expanduser()
    return path / "SKILL.md" if path.is_dir() else path


def load_skill(path: str | Path) -> Skill:
    file = skill_file(path)
    if not file.exists():
        raise InputError(f"There is no skill at {file}. Give a Markdown file, or a folder that holds SKILL.md.")
    markdown = read_markdown(file)
    if not markdown.body:
        raise InputError(f"The skill {file} has no text to use as a system prompt.")
    return Skill(markdown.name, hashlib.sha256(markdown.body.encode()).hexdigest(), markdown.body)

"""The grader for the verifier's image: this installation's own code, and its dependencies at the versions it has."""

import re
from importlib.metadata import requires, version
from importlib.resources import files
from pathlib import Path

_PACKAGES = ("harvey_lab", "lab_rubric")
_UNUSED_FOLDERS = {"__pycache__", "agent", "cli", "reports", "runs", "samples"}
_UNUSED_DEPENDENCIES = {"datasets", "docker", "huggingface-hub", "numpy", "rich", "typer", "verifiers"}
"""Large, and never imported on the way to a score."""


def read() -> dict[str, bytes]:
    """By path in `tests/`."""
    found = {"grader-requirements.txt": "".join(f"{name}=={version(name)}\n" for name in _dependencies()).encode()}
    for home in (Path(str(files(package))) for package in _PACKAGES):
        for path in home.rglob("*"):
            relative = path.relative_to(home.parent)
            if path.is_file() and _UNUSED_FOLDERS.isdisjoint(relative.parts):
                found[f"grader/{relative.as_posix()}"] = path.read_bytes()
    return found


def _dependencies() -> list[str]:
    in_image = _names((files("lab_image") / "requirements.txt").read_text().splitlines())
    ours = _names([line for line in requires("harvey-lab") or () if "extra ==" not in line])
    return sorted(ours - in_image - _UNUSED_DEPENDENCIES)


def _names(requirements: list[str]) -> set[str]:
    return {found[0].lower() for line in requirements if (found := re.match(r"[\w.-]+", line))}

"""Renders a template into one self-contained page, which its own policy bars from the network."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.reports import wording
from harvey_lab.reports.figures import columns
from lab_rubric.text import templates


def render(template: str, scripts: list[str], **context: object) -> Iterator[str]:
    """The page in pieces, so that a large one is never held whole."""
    pages = templates("harvey_lab.reports", "templates", autoescape=True, lstrip_blocks=True)
    pages.globals.update(say=wording, columns=columns, embed=embed)
    script = "\n".join(_asset(name) for name in ["page.js", *scripts])
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = pages.get_template(template)
    return page.generate(script=Markup(script), script_digest=digest, style=Markup(_asset("page.css")), **context)


def embed(value: object) -> Markup:
    """JSON that can stand inside a `<script>` element: with no `<`, no text can close it."""
    return Markup(json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"))


def write_file(path: Path, pieces: Iterable[str]) -> None:
    try:
        write_atomic(path, pieces)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _asset(name: str) -> str:
    return (files("harvey_lab.reports") / "templates" / name).read_text(encoding="utf-8")

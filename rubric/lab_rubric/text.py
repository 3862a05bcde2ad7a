"""Gets text from outside the code: the files that people save, a package's templates, and models' replies."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab_rubric.errors import SettingFileError
from parse_doc import text as plain_text

if TYPE_CHECKING:
    from jinja2 import Environment


def read_text(path: Path, what: str, *, may_be_empty: bool = False) -> str:
    """A small file that a setting names."""
    try:
        text = decode(path.expanduser().read_bytes()).strip()
    except OSError as error:
        raise SettingFileError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    except ValueError as error:
        raise SettingFileError(f"The {what} {path} {error}.") from None
    if not text and not may_be_empty:
        raise SettingFileError(f"The {what} {path} is empty.")
    return text


def decode(data: bytes) -> str:
    """As `parse-doc` reads it, with no BOM and with `\\n` ending its lines. A `ValueError` says what is not text."""
    text = plain_text.decode(data)
    # A document is read as best it can be. A task or a price file that is UTF-8 only in part has been damaged.
    if b"\0" not in data and (line := _stray_line(data)):
        raise ValueError(f"has bytes that are not UTF-8 in line {line}; save it as UTF-8")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"has a NUL character in line {line}, so it is not plain text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _stray_line(data: bytes) -> int | None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        text = data.decode(errors="replace")
        if sum(not character.isascii() for character in text) >= 2 * text.count("\ufffd"):
            return data.count(b"\n", 0, error.start) + 1
    return None


@cache
def templates(package: str, folder: str, **options: Any) -> "Environment":
    """A name that a template is not given is an error. `options` are Jinja's own."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(package, folder)
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, auto_reload=False, **options)


def clean(value: object) -> str:
    """A field that should be text, as text that can be saved: a stream may split a surrogate pair, or lose half."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

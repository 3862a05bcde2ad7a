"""Gets text from outside the code: the files that people save, a package's templates, and models' replies."""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab_rubric.errors import SettingFileError
from parse_doc import text as plain_text

if TYPE_CHECKING:
    from jinja2 import Environment


def read_setting_file(path: Path, what: str, *, may_be_empty: bool = False) -> str:
    """Read a small file that a setting names."""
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
    """Decode as `parse-doc` does, with no BOM and with `\\n` ending its lines. A `ValueError` says what is not text."""
    text = plain_text.decode(data)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"has a NUL character in line {line}, so it is not plain text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@cache
def templates(package: str, folder: str, **options: Any) -> "Environment":
    """Load a package's templates, in which an unknown name is an error. `options` are Jinja's own."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader(package, folder)
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, auto_reload=False, **options)


def clean(value: object) -> str:
    """Turn a field into text that can be saved: a stream may split a surrogate pair, or lose half."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

"""Read the text and JSON files that people save, whichever editor saved them."""

import json
from pathlib import Path
from typing import Any

from harvey_lab.tasks.faults import refuse
from lab_rubric.text import decode


def read_text(path: Path) -> str:
    """The file's text, with no BOM and with `\\n` ending its lines."""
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

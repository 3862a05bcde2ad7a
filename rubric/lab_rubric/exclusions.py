"""Reads the file that `exclude_criteria` names: a task id and a criterion id on each line."""

import csv
import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from lab_rubric.errors import SettingFileError
from lab_rubric.text import read_setting_file

Exclusions = Mapping[str, frozenset[str]]
"""Criterion ids by task id."""

_COMMENT = re.compile(r"(?:^\"?|\s)#.*")
_HEADER = re.compile(r"task(?:[ _]?id)? criteri(?:on|a)(?:[ _]?id)?", re.IGNORECASE)


def read_exclusions(path: Path | None) -> Exclusions:
    if path is None:
        return {}
    try:
        return _parse(read_setting_file(path, "list of criteria to exclude", may_be_empty=True))
    except csv.Error as error:
        raise SettingFileError(
            f"The list of criteria to exclude, {path}, has a line that is not a task id and a criterion id: {error}"
        ) from None


def exclusions_identity(excluded: Exclusions) -> str:
    """Identify the criteria, however the file is named, ordered or spaced."""
    pairs = sorted((task, criterion) for task, criteria in excluded.items() for criterion in criteria)
    return f"{len(pairs)} listed ({hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:12]})"


@lru_cache(maxsize=4)
def _parse(text: str) -> Exclusions:
    excluded: dict[str, set[str]] = {}
    for line in text.splitlines():
        cells = _cells(_COMMENT.sub("", line).strip())
        if not cells or line.lower().startswith("sep=") or _HEADER.fullmatch(" ".join(cells[:2])):
            continue
        if len(cells) < 2 or line.lstrip().startswith(("{", "[")):
            raise csv.Error(repr(line[:200]))
        excluded.setdefault(cells[0], set()).add(cells[1])
    return {task: frozenset(criteria) for task, criteria in excluded.items()}


def _cells(line: str) -> list[str]:
    """Split at tabs, else at whichever of comma and semicolon comes first, else at the last space."""
    if delimiter := re.search("\t", line) or re.search("[,;]", line):
        cells = next(csv.reader([line], delimiter=delimiter[0], skipinitialspace=True))
        return list(filter(None, map(str.strip, cells)))
    return line.rsplit(maxsplit=1)

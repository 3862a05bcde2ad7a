"""Gives a path one meaning in every tool, and holds the `glob` tool."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable

from lab_tools import layout
from lab_tools.errors import ToolError

_VARIABLES = {**layout.VARIABLES, "HOME": layout.TMP}
_MOST_FOLDERS = 200
_NAMED_FILES = 3
"""A summary names the files of a folder that has no more than this."""


def expanded(path: str) -> str:
    """Replace a leading `~` or folder variable, as the shell would."""
    first, slash, rest = path.partition("/")
    name = "HOME" if first == "~" else first[1:].strip("{}") if first.startswith("$") else ""
    return _VARIABLES.get(name, first) + slash + rest


def locate(path: str) -> str:
    """Find an existing file or folder: in the workspace, else among the documents, else in the output folder."""
    places = [os.path.join(folder, expanded(path)) for folder in (layout.WORKSPACE, layout.DOCUMENTS, layout.OUTPUT)]
    found = next(filter(os.path.exists, places), None) or next(filter(None, map(spelt_otherwise, places)), None)
    if found is None:
        raise ToolError(f"{path} was not found. `glob` lists the files that exist.")
    return found


def spelt_otherwise(path: str) -> str | None:
    """Find the one path that differs from this only in its style of quotation marks, dashes, spaces or accents."""
    from lab_tools.words import as_typed

    found = "/"
    for part in path.split("/"):
        if not os.path.exists(os.path.join(found, part)):
            names = os.listdir(found) if os.access(found, os.R_OK, effective_ids=True) and os.path.isdir(found) else []
            alike = [name for name in names if as_typed(name) == as_typed(part)]
            if len(alike) != 1:
                return None
            part = alike[0]
        found = os.path.join(found, part)
    return found if os.path.exists(found) else None


def glob(pattern: str, path: str | None, max_chars: int, describe: Callable[[str], str]) -> str:
    """List the files that match. `describe` makes a file's row from its short path."""
    root = locate(path or layout.DOCUMENTS)
    if not os.path.isdir(root):
        raise ToolError(f"{path} is not a folder.")
    found = _matching(root, pattern)
    # A pattern may start as the paths that we print do.
    if not found and not pattern.startswith("*"):
        found = _matching(layout.WORKSPACE, pattern)
        found = [each for each in found if path is None or layout.is_within(layout.absolute(each), root)]
    if not found:
        deeper = "/" not in pattern and len(_matching(root, f"**/{pattern}"))
        hint = f" In its subfolders, {deeper:,} match **/{pattern}." if deeper else ""
        return f"No files match in {root}.{hint}"

    rows = fitting(map(describe, found), max_chars)
    if len(rows) == len(found):
        return "\n".join(rows)
    remedy = "Narrow `pattern` or `path`, or use `find` in bash"
    if summary := _by_folder(found, max_chars):
        return "\n".join([*summary, f"[Output cut: {len(found):,} files match, summed up by folder. {remedy}.]"])
    return "\n".join([*rows, f"[Output cut: {len(found) - len(rows):,} more files, of {len(found):,}. {remedy}.]"])


def fitting(rows: Iterable[str], max_chars: int) -> list[str]:
    """Take rows while they fit, and at least one."""
    kept: list[str] = []
    for row in rows:
        max_chars -= len(row) + 1
        if max_chars < -1 and kept:
            break
        kept.append(row)
    return kept


def name_filter(root: str, pattern: str) -> Callable[[str], bool]:
    """Match files as ripgrep's globs do: by name if the pattern has no slash, else by path. `!` negates it."""
    from wcmatch import glob as wildcards

    if pattern.startswith("!"):
        is_excluded = name_filter(root, pattern[1:])
        return lambda path: not is_excluded(path)
    if re.fullmatch(r"\*\.\w+(?:[, ]+\*\.\w+)+", pattern):
        pattern = f"{{{','.join(pattern.replace(',', ' ').split())}}}"
    matches = wildcards.compile(_forms(pattern), flags=_flags()).match
    if "/" not in pattern:
        return lambda path: matches(os.path.basename(path))
    return lambda path: any(map(matches, (path.removeprefix(root + "/"), layout.shown(path), path)))


def _matching(root: str, pattern: str) -> list[str]:
    from wcmatch import glob as wildcards

    paths = wildcards.iglob(_forms(pattern), root_dir=root, flags=_flags() | wildcards.NOUNIQUE)
    whole = {os.path.normpath(os.path.join(root, path)) for path in paths}
    return sorted(layout.shown(path) for path in whole if os.path.isfile(path))


def _flags() -> int:
    from wcmatch import glob as wildcards

    return wildcards.GLOBSTAR | wildcards.BRACE | wildcards.DOTGLOB | wildcards.IGNORECASE


def _forms(pattern: str) -> list[str]:
    import unicodedata

    from wcmatch import glob as wildcards

    from lab_tools.words import loosened

    pattern = expanded(pattern).removeprefix("./") + "**" * pattern.endswith("/")
    # A name such as "Lease [final].docx" is more often meant as itself than as a pattern.
    forms = [pattern, re.sub(r"[\[\]]", r"\\\g<0>", pattern)]
    forms += [wildcards.escape(pattern), pattern.replace(", ", ",")] if "{" in pattern else []
    # A Mac stores an accent apart from its letter.
    return list({loosened(unicodedata.normalize(kind, form)) for form in forms for kind in ("NFC", "NFD")})


def _by_folder(paths: list[str], max_chars: int) -> list[str]:
    """Sum up the files to the greatest depth that fits. Nothing, if that would not tell folders apart."""
    split = [path.split("/") for path in paths]
    for depth in range(max(map(len, split)) - 1, 0, -1):
        folders: dict[str, list[str]] = {}
        for path, parts in zip(paths, split, strict=True):
            folders.setdefault("/".join(parts[:-1][:depth]) or ".", []).append(path)
        rows = [row for folder, files in sorted(folders.items()) for row in _folder_rows(folder, files)]
        if len(folders) <= _MOST_FOLDERS and len("\n".join(rows)) <= max_chars:
            return rows if len(folders) > 1 else []
    return []


def _folder_rows(folder: str, files: list[str]) -> list[str]:
    if len(files) <= _NAMED_FILES:
        return files
    kinds = Counter(os.path.splitext(file)[1].lower() or "with no suffix" for file in files).most_common(5)
    return [f"{folder}/ ({len(files):,} files: {', '.join(f'{count:,} {kind}' for kind, count in kinds)})"]

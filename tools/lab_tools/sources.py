"""Parses source documents for the host's shared cache, in a sandbox where no agent runs."""

import json
import time
from functools import partial

from lab_tools import layout
from lab_tools.children import Children, describe
from lab_tools.errors import ChildError, ChildKilledError, ToolError
from lab_tools.reading import cap_parser, parsed_text
from lab_tools.words import searchable

SECONDS_A_CHILD = 4 * 3600
"""A backstop that OCR of the longest scan stays within. The parser caps CPU time itself."""
_SECONDS_SHARED = 3
"""No further file is begun after this, so that each gets nearly all of a process's CPU cap, and progress shows."""


def parse_sources(children: Children, names: list[str], hidden: bool) -> list[dict[str, str]]:
    """Give, for one or more of the first names, its `text` and the `readings` that `grep` adds to that.

    Otherwise give the `problem` with the file, or why it is `unavailable` through no fault of its own.
    A child takes many files, to load the parser once. After one dies, each file gets a child of its own.
    """
    results: list[dict[str, str]] = []
    most, deadline = len(names), time.monotonic() + _SECONDS_SHARED
    while (batch := names[len(results) : len(results) + most]) and (not results or time.monotonic() < deadline):
        try:
            results += json.loads(children.run_until_not_killed(partial(_parse, batch, hidden), SECONDS_A_CHILD))
        except ChildError as error:
            if len(batch) == 1:
                # The parser caps its memory below the sandbox's, so this is not the file's fault, to be cached.
                if isinstance(error, ChildKilledError):
                    raise ToolError(
                        f"the parser of {batch[0]} kept being killed. Is the host short of memory?"
                    ) from None
                results.append({"problem": str(error)})
            most = 1
    return results


def _parse(names: list[str], hidden: bool) -> bytes:
    from parse_doc import ProgramError

    cap_parser()
    results, deadline = [], time.monotonic() + _SECONDS_SHARED
    for name in names:
        # Failing to open a source or to load the parser is our fault, and must not be cached as the file's.
        with open(path := f"{layout.DOCUMENTS}/{name}", "rb") as file:
            data = file.read()
        try:
            text = parsed_text(data, path, hidden=hidden).decode()
            results.append({"text": text, "readings": searchable(text, name)[len(text) :] if hidden else ""})
        except ImportError:
            raise
        except Exception as error:
            results.append({"unavailable" if isinstance(error.__cause__, ProgramError) else "problem": describe(error)})
        if time.monotonic() > deadline:
            break
    return json.dumps(results).encode()

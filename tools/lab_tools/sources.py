"""Parses source documents for the host's shared cache, in a sandbox where no agent runs."""

import json
import time
from functools import partial

from lab_tools import layout
from lab_tools.children import Children, describe
from lab_tools.errors import ChildError, ChildKilledError, ToolError
from lab_tools.reading import cap_parser, parsed_text
from lab_tools.words import searchable

SECONDS_A_CHILD = 600
_CPU_SECONDS_SHARED = 3
"""The parser's CPU cap is for a process. A child that has used this much stops, so each file gets nearly all of it."""


def parse_sources(children: Children, names: list[str], hidden: bool) -> list[dict[str, str]]:
    """Give for each name its `text` and the `readings` that `grep` adds to that, or else the `problem` with it.

    A child takes many files, to load the parser once. After one dies, each file gets a child of its own.
    """
    results: list[dict[str, str]] = []
    most = len(names)
    while batch := names[len(results) : len(results) + most]:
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
    cap_parser()
    results = []
    for name in names:
        # Failing to open a source or to load the parser is our fault, and must not be cached as the file's.
        with open(f"{layout.DOCUMENTS}/{name}", "rb") as file:
            data = file.read()
        try:
            text = parsed_text(data, name, hidden=hidden).decode()
            results.append({"text": text, "readings": searchable(text)[len(text) :] if hidden else ""})
        except ImportError:
            raise
        except Exception as error:
            results.append({"problem": describe(error)})
        if time.process_time() > _CPU_SECONDS_SHARED:
            break
    return json.dumps(results).encode()

"""Describes the tools to the model, and checks a call against that. The host uses this, and the server does not."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import resources
from string import Template
from typing import Any

from lab_tools.errors import ToolError

Tools = dict[str, dict[str, Any]]

_TOOLS: Tools = json.loads(resources.files("lab_tools").joinpath("schemas.json").read_bytes())
_OPTIONS: dict[str, Tools] = json.loads(resources.files("lab_tools").joinpath("options.json").read_bytes())
_TYPES: dict[str, tuple[type, str]] = {
    "string": (str, "a string"),
    "integer": (int, "an integer"),
    "boolean": (bool, "true or false"),
}
_FILE_TEXT = ("content", "old_string", "new_string")
_LONGEST_TEXT = 32 << 20
_LONGEST_NAME = 10_000

_NOT_NEEDED = ("description", "timeout", "-n")
"""Parameters of other harnesses' tools that change nothing here."""
_OTHER_NAMES = {"path": "file_path", "head_limit": "limit", "-A": "context", "-B": "context", "-C": "context"}

OUTPUT_CHARS = 40_000
"""Where a tool's output is cut by default."""
SOURCE_CHARS = 120_000
"""Where `read` cuts a source by default. Models seldom go on after a cut."""
TOOL_NAMES = tuple(_TOOLS)
"""Those of the standard setting."""
TOOL_OPTIONS = tuple(_OPTIONS)
"""The settings that add a tool, or add to one."""


@cache
def _tools(options: tuple[str, ...]) -> Tools:
    tools = dict(_TOOLS)
    for option in options:
        for name, more in _OPTIONS[option].items():
            tool = tools.get(name, {"description": "", "properties": {}})
            description = f"{tool['description']} {more['description']}".strip()
            properties = tool["properties"] | more.get("properties", {})
            tools[name] = tool | more | {"description": description, "properties": properties}
    return tools


def tool_schemas(
    bash_timeout: float, max_output_chars: int | None, options: tuple[str, ...] = ()
) -> list[dict[str, Any]]:
    """Describe the tools as OpenAI-style functions. `max_output_chars` is None where the user gave none."""
    chars = f"{max_output_chars or OUTPUT_CHARS:,}"
    sources = (
        "" if max_output_chars else f", or {SOURCE_CHARS:,} for the matter's documents while your context has room"
    )
    limits = {"seconds": f"{bash_timeout:g}", "max_chars": chars, "read_chars": f"{chars} characters{sources}"}
    tools = json.loads(Template(json.dumps(_tools(options))).substitute(limits))
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": tool.pop("description"),
                "parameters": {"type": "object", **tool},
            },
        }
        for name, tool in tools.items()
    ]


def checked_arguments(tool: str, arguments: object, options: tuple[str, ...] = ()) -> dict[str, str | int | bool]:
    """The arguments to send. Raises `ToolError` with what the model should change."""
    tools = _tools(options)
    if tool not in tools:
        raise ToolError(f"there is no tool named {tool!r:.80}. The tools are {', '.join(tools)}.")
    if not isinstance(arguments, Mapping):
        raise ToolError("the arguments must be a JSON object.")
    properties, required = tools[tool]["properties"], tools[tool]["required"]
    arguments = _in_our_terms(tool, arguments, properties)
    for name in arguments:
        if name not in properties:
            raise ToolError(f"{tool} has no parameter {name!r:.80}. It takes {', '.join(properties)}.")
    for name in required:
        if arguments.get(name) is None:
            raise ToolError(f"{tool} needs `{name}`.")
    # Models fill optional parameters that they do not need with null or "".
    given = {name: value for name, value in arguments.items() if name in required or value not in (None, "")}
    return {name: _checked(name, value, properties[name]) for name, value in given.items()}


def _in_our_terms(tool: str, arguments: Mapping[str, Any], properties: Mapping[str, Any]) -> dict[str, Any]:
    """Rename or drop the parameters that a model learnt elsewhere, where their meaning is plain."""
    ours: dict[str, Any] = {}
    for name, value in arguments.items():
        if (meant := _OTHER_NAMES.get(name, "")) in properties and meant not in arguments:
            ours[meant] = max(ours.get(meant, value), value, key=lambda given: str(given).zfill(20))
        elif name not in _NOT_NEEDED:
            ours[name] = value
    if tool == "grep" and _converted(ours.pop("-i", False), bool) is True and isinstance(ours.get("pattern"), str):
        ours["pattern"] = f"(?i){ours['pattern']}"
    return ours


def _converted(value: Any, kind: type) -> Any:
    """Read a number or a boolean that was sent as text, and the reverse."""
    if kind is str:
        return json.dumps(value) if isinstance(value, int | float) else value
    if isinstance(value, str) and len(value) < 40:
        with suppress(ValueError):
            value = json.loads(value.lower())
    return int(value) if kind is int and isinstance(value, float) and value.is_integer() else value


def _checked(name: str, value: Any, schema: Mapping[str, Any]) -> Any:
    kind, in_words = _TYPES[schema["type"]]
    value = _converted(value, kind)
    if name == "content" and isinstance(value, list | dict):
        value = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    if type(value) is not kind:
        raise ToolError(f"`{name}` must be {in_words}.")
    if "minimum" in schema and value not in range(schema["minimum"], 2**63):
        unit = "a page's number" if name == "page" else "a number of lines or results"
        raise ToolError(f"`{name}` must be {unit}, at least {schema['minimum']}.")
    if "enum" in schema and value not in schema["enum"]:
        raise ToolError(f"`{name}` must be one of {', '.join(schema['enum'])}.")
    if isinstance(value, str):
        longest = _LONGEST_TEXT if name in (*_FILE_TEXT, "command") else _LONGEST_NAME
        if len(value) > longest:
            raise ToolError(f"`{name}` is over {longest:,} characters long.")
        if "\0" in value and name not in _FILE_TEXT:
            raise ToolError(f"`{name}` cannot hold a NUL character.")
    return value

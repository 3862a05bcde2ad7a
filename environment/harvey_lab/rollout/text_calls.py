"""Finds a tool call that was left in a reply's text, as it is by a server that runs with no tool-call parser."""

import json
import re
from collections.abc import Collection

from harvey_lab.errors import LabError

_MARKUP = re.compile(
    r"<(tool_call|function_calls|function=|invoke name|\|python_tag\||.tool.calls?.(section.)?begin|.DSML.)"
    r'|\[TOOL_CALLS\]|to=functions\.|"name"\s*:\s*"\w+"\s*,\s*"(arguments|parameters)"\s*:'
    r"""|<\|tool_call>|\[\w+\(\w+=["']"""
)
_CLOSING = re.compile(r"(\s|[\],]|</?[|｜]?[\w:|｜▁]+>)*")
"""What may follow a call's last argument."""
_NAMED_IN_JSON = re.compile(r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?(?:"name"|"arguments"|"parameters")\s*:')
_NAMED_BEFORE_JSON = re.compile(
    r"(?:functions\.|\[TOOL_CALLS\]|<function=|tool.sep.>|tool.call.begin.>)(?!functions?\b)(\w+)[^{}]{0,80}?(?=\{)"
)
_NAMED_IN_XML = re.compile(r'(?:<function=|invoke name="|<tool_call>\s*)(\w+)"?>?\s*<[^<>]*(?:parameter|arg_key)')
_BRACKETED = {re.compile(r"""\[(\w+)\(\w+=["']"""): ")]", re.compile(r"<\|tool_call>call:(\w+)\{"): "}<tool_call|>"}
"""How a call starts and ends in Llama's Python-like syntax, and in Gemma's."""
_XML_END = re.compile(r"</[^<>]*(parameter|arg_value)>(\s*</[^<>]+>)+\s*\Z")


class UnparsedCallError(LabError):
    """The server left a well-formed tool call as text, so the model's turn was never played."""

    def __init__(self) -> None:
        super().__init__(
            "The model wrote a well-formed tool call, and its server left it as text. Start the server with its "
            "tool-call parser: --enable-auto-tool-choice and --tool-call-parser for vLLM, --jinja for llama.cpp."
        )


def spells_out_a_call(text: str) -> bool:
    """Say whether the text holds a call in some model's syntax, well-formed or not."""
    return _MARKUP.search(text) is not None


def ends_in_a_call(text: str, tools: Collection[str], *, may_be_quoted: bool) -> bool:
    """Say whether the text holds a call of one of `tools` that a parser would have taken.

    Where the server has parsed calls before, one that is followed by prose `may_be_quoted`, and does not count.
    """
    if not spells_out_a_call(text):
        return False
    found = [(each.start(), None) for each in _NAMED_IN_JSON.finditer(text)][-20:]
    for start, name in [*found, *[(each.end(), each[1]) for each in _NAMED_BEFORE_JSON.finditer(text)][-20:]]:
        try:
            call, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        is_whole = name or isinstance(call.get("arguments", call.get("parameters")), dict | str)
        is_last = _CLOSING.fullmatch(text[end:].replace("```", "") if name else text[end:])
        if is_whole and str(name or call.get("name")) in tools and (is_last or not may_be_quoted):
            return True
    for opening, closing in _BRACKETED.items():
        before, _, after = text.rpartition(closing)
        if not set(opening.findall(before)).isdisjoint(tools) and (not may_be_quoted or _CLOSING.fullmatch(after)):
            return True
    is_closed = (
        _XML_END.search(text[-300:]) if may_be_quoted else re.search(r"</[^<>]*(function|invoke|tool_call)>", text)
    )
    return bool(is_closed) and any(each[1] in tools for each in _NAMED_IN_XML.finditer(text))

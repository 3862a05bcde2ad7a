"""Renders a self-contained page, which its own policy bars from the network, and parses Markdown for it."""

import hashlib
import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.reports import wording
from harvey_lab.reports.figures import columns
from lab_rubric.text import templates

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

Tree = list[Any]
"""A tag, and then its children: texts and trees. The page builds nodes from it, and so never parses HTML."""

_DEEPEST = 32
# A redaction, and the pair of asterisks that parse-doc breaks up where an author typed it.
_TYPED_ASTERISKS = re.compile(r"\[\*+\]|\*\\\*")


def render_page(template: str, scripts: list[str], **context: object) -> Iterator[str]:
    """Give the page in pieces, so that a large one is never held whole."""
    pages = templates("harvey_lab.reports", "templates", autoescape=True, lstrip_blocks=True)
    pages.globals.update(say=wording, columns=columns, embed=embed)
    script = "\n".join(_asset(name) for name in ["page.js", *scripts])
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = pages.get_template(template)
    return page.generate(script=Markup(script), script_digest=digest, style=Markup(_asset("page.css")), **context)


def embed(value: object) -> Markup:
    """Write JSON that can stand inside a `<script>` element: with no `<`, no text can close it."""
    return Markup(json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c"))


def write_file(path: Path, pieces: Iterable[str]) -> None:
    try:
        write_atomic(path, pieces)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def markdown_blocks(text: str, *, from_office: bool) -> list[tuple[str, Tree]]:
    """Split Markdown into its blocks, each as its source and its tree. Side by side, the two compress to little more
    than one. With `from_office`, backticks, rules and underscores are what an author typed, and are not marks.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    escaped = _TYPED_ASTERISKS.sub(lambda found: found[0].replace("\\", "").replace("*", "\\*"), text)
    tokens = _parser(from_office).parse(escaped)
    flat = (part for token in tokens for part in ((token.children or ()) if token.type == "inline" else (token,)))
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map][1:]
    lines = re.findall(r".*\n?", text)
    sources = ("".join(lines[start:end]) for start, end in zip([0, *starts], [*starts, len(lines)], strict=True))
    return list(zip(sources, _trees(flat, from_office), strict=False))


@cache
def _parser(from_office: bool) -> "MarkdownIt":
    """Make the Markdown parser. Links, pictures and HTML are left off, so they stay as they were typed."""
    from markdown_it import MarkdownIt

    rules = ["heading", "list", "table", "blockquote", "emphasis", "strikethrough", "escape"]
    return (
        MarkdownIt("zero", {"maxNesting": 100})
        .enable(rules if from_office else [*rules, "fence", "backticks", "hr"])
        .disable("text_join")
    )


def _trees(tokens: Iterable["Token"], from_office: bool) -> list[Tree]:
    path: list[Tree] = [[]]
    too_deep = 0
    for token in tokens:
        node = path[-1]
        if token.type == "text" or (from_office and token.markup.startswith("_") and token.nesting):
            node += filter(None, [token.content or token.markup * bool(token.nesting)])
        elif token.type == "text_special":
            # In an element of its own, an escaped character cannot complete a forged mark such as `{++`.
            node.append(
                ["span", token.content[-1] if isinstance(node[-1], str) and node[-1].endswith("<") else token.content]
            )
        elif not token.nesting:
            node.append(["pre" if token.type == "fence" else token.tag, token.content])
        elif too_deep or (token.nesting > 0 and len(path) > _DEEPEST):
            too_deep += token.nesting
        elif token.nesting < 0:
            path.pop()
        else:
            # An item keeps the number that it was given, since clauses are cited by it.
            path.append(["li", token.info + token.markup if token.info else "•"] if token.tag == "li" else [token.tag])
            node.append(path[-1])
    return path[0]


def _asset(name: str) -> str:
    return (files("harvey_lab.reports") / "templates" / name).read_text(encoding="utf-8")

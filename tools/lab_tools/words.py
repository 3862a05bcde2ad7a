"""Lets a search find the words that a lawyer sees, whatever marks, quotation marks and dashes `read` shows them in."""

import re
import unicodedata
from itertools import pairwise

_AUTHOR = r"(?:\[[^\]\n]*\])?"
_INSERTED = re.compile(rf"\{{\+\+(.*?)\+\+\}}{_AUTHOR}")
_DELETED = re.compile(rf"\{{--(.*?)--\}}{_AUTHOR}")
_LINK = re.compile(r"\[([^\[\]\n]*)\]\([^()\n]*\)")
_NOT_WORDS = re.compile(
    r"\{>>.*?<<\}|\{hidden: [^}\n]*\}|\{==|==\}|\[\^\w+\]|\*|~~|</?u>|\\(?=[^\w\s])|\r|_(?:(?<!\w_)_*|_*+(?!\w))"
)
_SPACES = re.compile(r"  +")
_LINE_START = re.compile(r"\n(?: ?(?:#{1,6}|>+|\[line \d+\]) )* ?")
_LINE_NUMBER = re.compile(r"^\[line \d+\] *", re.MULTILINE)
_NO_PROSE = re.compile(r"\S(?: {3}|\t)[ \t]*\S|^\s*[|#]")
_NEW_ITEM = re.compile(r"[-•] |[\w-]+: |\[Formula\]")
_SHORTEST_WRAPPED = 20
_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")

WRAPPED = 1
"""The place, after the text itself, of the reading in which each line that wraps is followed by the next."""

_ALIKE = ("'‘’‚‛ʼ′", '"“”„‟″«»', "-‐‑‒–—―−")
_KINDS = {char: kind for kind in _ALIKE for char in kind}
_PLAIN = str.maketrans({char: kind[0] for char, kind in _KINDS.items()})
_TOKEN = re.compile(r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\(\?[a-zA-Z-]+[:)]|\\?.", re.DOTALL)


def searchable(text: str, name: str) -> str:
    """Follow the `text` of the file `name` with its readings in plain words.

    The first joins wrapped lines. The others have tracked changes accepted, rejected, and both left standing.
    Each has as many lines as `text`, so a line's number is its place modulo that count. A line that adds nothing new
    is left empty.
    """
    changed = "{++" in text or "{--" in text
    readings = [text]
    if changed:
        readings = [
            _INSERTED.sub(r"\1", _DELETED.sub("", text)),
            _DELETED.sub(r"\1", _INSERTED.sub("", text)),
            _DELETED.sub(r"\1", _INSERTED.sub(r"\1", text)),
        ]
    layers = [text.split("\n")]
    plain = [_plain_words(reading).split("\n") for reading in readings]
    for reading_lines in plain:
        rows = zip(reading_lines, *layers, strict=True)
        if any(lines := ["" if line in earlier else line for line, *earlier in rows]):
            layers.append(lines)
    wrapped = [""] * len(plain[0]) if name.lower().endswith(_DATA_SUFFIXES) else _joined(layers[0], plain[0])
    if any(wrapped) or len(layers) > 1:
        layers.insert(WRAPPED, wrapped)
    return "\n".join(line for lines in layers for line in lines)


def _joined(lines: list[str], plain: list[str]) -> list[str]:
    """Join each line that stops in mid-sentence, as a PDF's or an email's do, to the next. Rows stay apart."""
    joined = [""] * len(lines)
    filled = [number for number, line in enumerate(plain) if line]
    for number, following in pairwise(filled):
        line, rest = plain[number].rstrip(), plain[following]
        # Double spacing leaves an empty line inside a sentence.
        if following > number + 1 + rest[0].islower() or line.endswith((".", "?", "!")) or _NEW_ITEM.match(rest):
            continue
        is_full = len(line) >= _SHORTEST_WRAPPED or lines[following].startswith(" ")
        if is_full and not _NO_PROSE.search(_LINE_NUMBER.sub("", lines[number])):
            joined[number] = line + " " * (not line.endswith("-")) + rest
    return joined


def _plain_words(text: str) -> str:
    text = _NOT_WORDS.sub("", _LINK.sub(r"\1", unicodedata.normalize("NFKC", text)))
    text = _SPACES.sub(" ", text.replace("<br>", " ").replace("\t", " "))
    return _LINE_START.sub("\n", f"\n{text}")[1:]


def loosened(pattern: str) -> str:
    """Make each quotation mark and dash in a regular expression or a glob match every style of its kind."""
    return _TOKEN.sub(_loosen, pattern)


def _loosen(match: re.Match[str]) -> str:
    token = match[0]
    if len(token) > 2 and token.startswith("["):
        # In a class a dash may make a range, so only quotation marks are added, and before a dash that ends it.
        more = "".join(char for kind in _ALIKE[:2] if set(kind) & set(token) for char in kind if char not in token)
        end = len(token) - (3 if token.endswith("\\-]") else 2 if token.endswith("-]") else 1)
        return token[:end] + more + token[end:]
    return f"[{_KINDS[token[-1]]}]" if len(token) <= 2 and token[-1] in _KINDS else token


def as_typed(name: str) -> str:
    """Reduce a file's name to what a keyboard would give for it."""
    return unicodedata.normalize("NFKC", name).translate(_PLAIN)

"""Read plain text, Markdown, CSV and JSON as written."""

import os
import re
from contextlib import suppress

from parse_doc import markup
from parse_doc.model import Options, Parsed, ParseError

_KINDS = {".csv": "csv", ".tsv": "csv", ".json": "json", ".md": "md"}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_NOT_TEXT = "is binary data, or text that is not in UTF-8, UTF-16 or Windows-1252; save it as UTF-8"


def read(data: bytes, name: str, options: Options) -> Parsed:
    try:
        raw = decode(data)
    except UnicodeError as error:
        raise ParseError(f"the file {error}") from None
    if len(_CONTROL.findall(raw, 0, 65536)) > 2 + min(len(raw), 65536) // 50:
        raise ParseError(f"the file {_NOT_TEXT}")
    text = markup.escape(raw.replace("\r\n", "\n").replace("\r", "\n"))
    kind = _KINDS.get(os.path.splitext(name)[1].lower(), "text")
    return Parsed(text, kind, markup.smuggled_chars(raw), blank=not text.strip())


def decode(data: bytes) -> str:
    """Turn bytes into text, without any BOM. The `UnicodeError`'s message reads on from a file's name."""
    # Valid UTF-8 is not put to the vote: the library takes a short text such as "§ 5" for Windows-1252.
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    # Each further code page makes some Western text misread, and the usual threshold refuses a row of symbols.
    best = from_bytes(data, cp_isolation=["utf_16", "utf_32", "cp1252"], threshold=0.5).best()
    if best is None:
        raise UnicodeError(_NOT_TEXT)
    return str(best)


def decode_labelled(data: bytes, charset: str | None) -> str:
    """Decode a part of an email, whose label is often wrong. Text labelled Latin-1 is nearly always Windows-1252."""
    with suppress(LookupError, ValueError):
        return data.decode("cp1252" if charset in ("iso-8859-1", "latin1") else charset or "ascii")
    with suppress(UnicodeError):
        return decode(data)
    return data.decode(errors="replace")

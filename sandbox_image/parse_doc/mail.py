"""An email as a mail program shows it: headers, one body, and the text of each attachment."""

import re
from contextlib import suppress
from dataclasses import replace
from email import policy
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message
from email.parser import BytesParser

from parse_doc import limits, markup
from parse_doc.formats import parse_bytes
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.text import decode

MAX_MESSAGE_PARTS = 1000

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def read(data: bytes, name: str, options: Options) -> Parsed:
    # The newer policies rewrite addresses, and drop parts of any that were typed loosely, such as `Ada Birch, Esq.`
    message = BytesParser(policy=policy.compat32).parsebytes(data.removeprefix(b"\xef\xbb\xbf").lstrip())
    limits.check_count("message parts", sum(1 for _ in message.walk()), MAX_MESSAGE_PARTS)
    if message.get_content_type() in _ENCRYPTED:
        raise ParseError("the email is encrypted or sealed: save a decrypted copy")
    reader = _Reader(options)
    text = reader.message(message, 0)
    return Parsed(text, "eml", reader.hidden_chars, blank=not text.strip())


class _Reader:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._attached_chars = 0
        self.hidden_chars = 0

    def message(self, message: Message, depth: int) -> str:
        limits.check_nesting("emails inside emails", depth, limits.MAX_NESTING)
        headers = "\n".join(
            f"{name}: {self._escape(_header(value))}"
            for name in _HEADERS
            for key, value in message.raw_items()
            if key.lower() == name.lower()
        )
        return "\n\n".join(block for block in (headers, *self._blocks(message, depth)) if block)

    def _blocks(self, part: Message, depth: int) -> list[str]:
        kind, name = part.get_content_type(), _header(part.get_filename() or "")
        children = part.get_payload()
        if isinstance(children, list):
            parts = [child for child in children if isinstance(child, Message)]
            if part.get_content_maintype() == "message":
                title = f"## Attached message: {self._escape(name)}".removesuffix(": ")
                return [block for child in parts for block in (title, self.message(child, depth + 1))]
            if kind == "multipart/alternative":
                return self._alternative(parts, depth)
            return [block for child in parts for block in self._blocks(child, depth)]
        data = part.get_payload(decode=True)
        assert isinstance(data, bytes)
        is_text = part.get_content_maintype() in ("text", "multipart")
        if not is_text or name or part.get_content_disposition() == "attachment":
            if is_text:
                data = _decode(data, part.get_content_charset()).encode(errors="replace")
            return [f"## Attachment: {self._escape(name or kind)}", self._attachment(data, name, kind)]
        text = _decode(data, part.get_content_charset()).replace("\r\n", "\n")
        if kind == "text/html":
            return [self._html(text)]
        if str(part.get_param("format")).lower() == "flowed":
            text = re.sub(r"(?<!^--) \n(?![>\n])", "" if part.get_param("delsp") == "yes" else " ", text, flags=re.M)
        return [self._escape(text).strip("\n")]

    def _alternative(self, parts: list[Message], depth: int) -> list[str]:
        """Mail programs show the last version that they can, which is the richest."""
        for part in reversed(parts):
            shown = part.is_multipart() or part.get_content_type() in ("text/plain", "text/html")
            if shown and any(blocks := self._blocks(part, depth)):
                return blocks
        return []

    def _attachment(self, data: bytes, name: str, kind: str) -> str:
        if kind == "text/html":
            return self._html(data.decode())
        try:
            parsed = parse_bytes(data, name, replace(self._options, deliverable=False, cells=False))
        except ParseError as error:
            return f"[Not read: {markup.escape(str(error))}]"
        self.hidden_chars += parsed.hidden_chars
        self._attached_chars += len(parsed.text)
        limits.check_count("characters of text", self._attached_chars, limits.MAX_TEXT_CHARS)
        return parsed.text.strip("\n")

    def _html(self, source: str) -> str:
        from parse_doc.html_text import html_text

        text, hidden_chars = html_text(source, self._options.hidden)
        self.hidden_chars += hidden_chars
        return text

    def _escape(self, text: str) -> str:
        self.hidden_chars += markup.smuggled_chars(text)
        return markup.escape(text)


def _header(value: str) -> str:
    text = " ".join(_decode(value.encode(errors="surrogateescape"), None).split())

    def unpack(words: re.Match[str]) -> str:
        try:
            return str(make_header(decode_header(words[0])))
        except (LookupError, ValueError, MessageError):
            return words[0]

    return " ".join(re.sub(r"=\?[^? ]+\?[bBqQ]\?[^?]*\?=(?: ?=\?[^? ]+\?[bBqQ]\?[^?]*\?=)*", unpack, text).split())


def _decode(data: bytes, charset: str | None) -> str:
    """Mail is often labelled wrongly, and text labelled Latin-1 is nearly always Windows-1252."""
    with suppress(LookupError, ValueError):
        return data.decode("cp1252" if charset in ("iso-8859-1", "latin1") else charset or "ascii")
    with suppress(UnicodeError):
        return decode(data)
    return data.decode(errors="replace")

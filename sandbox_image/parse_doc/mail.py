"""Read an email as a mail program shows it: headers, one body, and the text of each attachment."""

import re
from contextlib import suppress
from datetime import datetime
from email import message_from_bytes
from email.errors import MessageError
from email.header import decode_header, make_header
from email.message import Message

from parse_doc import limits, markup
from parse_doc.formats import Attachments
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.text import decode_labelled

MAX_MESSAGE_PARTS = 1000

_HEADERS = ("From", "Reply-To", "To", "Cc", "Bcc", "Date", "Subject")
_BODIES = ("text/plain", "text/html")
_SEALED = ("application/pkcs7-mime", "application/x-pkcs7-mime")
_SIGNATURES = ("application/pkcs7-signature", "application/x-pkcs7-signature", "application/pgp-signature")
_ENCRYPTED = "the email is encrypted: save a decrypted copy"
_EVENT_FIELDS = {
    "SUMMARY": "Meeting",
    "STATUS": "Status",
    "DTSTART": "Starts",
    "DTEND": "Ends",
    "DURATION": "Lasts",
    "RRULE": "Repeats",
    "LOCATION": "Where",
    "ORGANIZER": "Organizer",
    "ATTENDEE": "Attendee",
    "DESCRIPTION": "Details",
}


def read(data: bytes, name: str, options: Options) -> Parsed:
    # This takes the old policy. The newer ones rewrite addresses, and drop parts of one such as `Ada Birch, Esq.`
    return read_message(message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip()), options)


def read_message(message: Message, options: Options) -> Parsed:
    limits.check_count("message parts", sum(1 for _ in message.walk()), MAX_MESSAGE_PARTS)
    reader = _Reader(options)
    text = reader.message(message, 0)
    return Parsed(text, "eml", reader.hidden_chars + reader.attachments.hidden_chars, blank=not text.strip())


class _Reader:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.attachments = Attachments(options)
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
        if kind in _SEALED or kind == "multipart/encrypted":
            if (content := _signed_content(part)) is None and depth == 0:
                raise ParseError(_ENCRYPTED)
            limits.check_nesting("emails inside emails", depth)
            return self._blocks(message_from_bytes(content), depth + 1) if content else [f"[Not read: {_ENCRYPTED}]"]
        if kind in _SIGNATURES:
            return []
        children = part.get_payload()
        if isinstance(children, list):
            parts = [child for child in children if isinstance(child, Message)]
            if part.get_content_maintype() == "message":
                title = f"## Attached message: {self._escape(name)}".removesuffix(": ")
                return [block for child in parts for block in (title, self.message(child, depth + 1))]
            if kind == "multipart/alternative":
                return self._alternative(parts, depth)
            return [block for child in parts for block in self._blocks(child, depth)]
        if kind in ("text/calendar", "application/ics"):
            return [self._escape(_events(_text(part)))]
        # A logo in a signature is no scan, and must not make a run need OCR.
        if kind.startswith("image/") and part["Content-ID"] and part.get_content_disposition() != "attachment":
            return ["[image]"]
        is_text = part.get_content_maintype() in ("text", "multipart")
        if not is_text or name or part.get_content_disposition() == "attachment":
            data = _text(part).encode(errors="replace") if is_text else _bytes(part)
            text = self._html(data.decode()) if kind == "text/html" else self.attachments.text(data, name)
            return [f"## Attachment: {self._escape(name or kind)}", text]
        text = _text(part).replace("\r\n", "\n")
        if kind == "text/html":
            return [self._html(text)]
        if str(part.get_param("format")).lower() == "flowed":
            text = re.sub(r"(?<!^--) \n(?![>\n])", "" if part.get_param("delsp") == "yes" else " ", text, flags=re.M)
        return [self._escape(text).strip("\n")]

    def _alternative(self, parts: list[Message], depth: int) -> list[str]:
        """Read the last version that a mail program can show, which is the richest, and any meeting beside it."""
        calendars = [part for part in parts if part.get_content_type() == "text/calendar"]
        shown = (part for part in reversed(parts) if part.is_multipart() or part.get_content_type() in _BODIES)
        body = next(filter(any, (self._blocks(part, depth) for part in shown)), [])
        # A meeting's details repeat the body.
        return [*(self._escape(_events(_text(part), details=not body)) for part in calendars), *body]

    def _html(self, source: str) -> str:
        from parse_doc.html_text import html_text

        text, hidden_chars = html_text(source, self._options.hidden)
        self.hidden_chars += hidden_chars
        return text

    def _escape(self, text: str) -> str:
        self.hidden_chars += markup.smuggled_chars(text)
        return markup.escape(text)


def _bytes(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _text(part: Message) -> str:
    return decode_labelled(_bytes(part), part.get_content_charset())


def _signed_content(part: Message) -> bytes | None:
    """Unwrap an S/MIME part that is signed but not encrypted. The signature is not checked."""
    from asn1crypto.cms import ContentInfo

    with suppress(ValueError, TypeError):
        sealed = ContentInfo.load(_bytes(part))
        if sealed["content_type"].native == "signed_data":
            return bytes(sealed["content"]["encap_content_info"]["content"].native)
    return None


def _events(calendar: str, details: bool = True) -> str:
    """Write out the meetings of an iCalendar file. A time stays in the zone that it was given in."""
    unfolded = re.sub(r"\r?\n[ \t]|(?s:BEGIN:VALARM.*?(?:END:VALARM|\Z))", "", calendar)
    lines = []
    for event in re.findall(r"(?s)BEGIN:VEVENT(.*?)(?:END:VEVENT|\Z)", unfolded):
        fields = re.findall(r'(?m)^([\w-]+)((?:[^":\n]|"[^"\n]*")*+):([^\r\n]*)', event)
        for wanted, label in _EVENT_FIELDS.items():
            for settings, value in (field[1:] for field in fields if field[0].upper() == wanted):
                text = re.sub(r"\\(.)", lambda sign: "\n" if sign[1] in "nN" else sign[1], value)
                if wanted.startswith("DT"):
                    with suppress(ValueError):
                        form = "%Y-%m-%d %H:%M %Z" if "T" in value else "%Y-%m-%d"
                        text = datetime.fromisoformat(value).strftime(form)
                named = re.search(r';(?:TZID|CN)=(?:"([^"]*)"|([^;]*))', settings)
                text = re.sub("(?i)^mailto:", "", text).strip() + (f" ({named[1] or named[2]})" if named else "")
                lines += [f"{label}: {text}"] if text and (details or wanted != "DESCRIPTION") else []
    return "\n".join(lines)


def _header(value: str) -> str:
    text = " ".join(decode_labelled(value.encode(errors="surrogateescape"), None).split())

    def unpack(words: re.Match[str]) -> str:
        try:
            return str(make_header(decode_header(words[0])))
        except (LookupError, ValueError, MessageError):
            return words[0]

    return " ".join(re.sub(r"=\?[^? ]+\?[bBqQ]\?[^?]*\?=(?: ?=\?[^? ]+\?[bBqQ]\?[^?]*\?=)*", unpack, text).split())

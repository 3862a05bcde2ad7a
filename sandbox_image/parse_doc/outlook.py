"""Read an Outlook .msg file, by making it into the email that it was. Properties go by their ids in MS-OXPROPS."""

import io
import struct
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from email.message import Message
from email.utils import format_datetime

import olefile

from parse_doc import limits
from parse_doc.mail import read_message
from parse_doc.model import Options, Parsed
from parse_doc.text import decode_labelled

_CLASS, _SUBJECT, _SENT, _RECEIVED, _STARTS, _ENDS = 0x001A, 0x0037, 0x0039, 0x0E06, 0x0060, 0x0061
_PLAIN, _RTF, _HTML, _TEXT_CODE_PAGE, _HTML_CODE_PAGE = 0x1000, 0x1009, 0x1013, 0x3FFD, 0x3FDE
_NAME, _ROLE, _DATA, _MEDIA_TYPE, _ATTACHMENT_FLAGS = 0x3001, 0x0C15, 0x3701, 0x370E, 0x3714
_FILE_NAMES = 0x3707, 0x3704, _NAME
_SENDER_NAMES, _SENDER_ADDRESSES, _ADDRESSES = (0x0042, 0x0C1A), (0x5D02, 0x0065, 0x5D01, 0x0C1F), (0x39FE, 0x3003)
_RECIPIENTS = {1: ("To", 0x0E04), 2: ("Cc", 0x0E03), 3: ("Bcc", 0x0E02)}
"""By role: the header, and the property that lists their names alone."""
_LOCATION, _MEETING_STARTS, _MEETING_ENDS = 0x8208, 0x820D, 0x820E
"""Named properties, to which each file gives ids of its own."""
_SHOWN_IN_BODY = 4
_CODECS = {65001: "utf-8", 28591: "cp1252", 20127: "cp1252", 28592: "iso8859-2", 50220: "iso2022_jp", 20866: "koi8-r"}


def read(data: bytes, name: str, options: Options) -> Parsed:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        return replace(read_message(_message(_Storage(file, file.root, [], 32)), options), kind="msg")


class _Storage:
    """The properties of a message, a recipient or an attachment."""

    def __init__(self, file: olefile.OleFileIO, entry: object, path: list[str], header: int, page: int = 0) -> None:
        limits.check_nesting("emails inside emails", len(path) // 2)
        self.file, self._path = file, path
        self._entries = {kid.name.upper(): kid for kid in getattr(entry, "kids", ())}
        table = self.stream("__properties_version1.0")[header:]
        self._numbers = {key: value for _, key, _, value in struct.iter_unpack("<HHIQ", table[: len(table) // 16 * 16])}
        self._page = self.number(_TEXT_CODE_PAGE) or page or self.number(_HTML_CODE_PAGE)

    def stream(self, name: str) -> bytes:
        return bytes(self.file.openstream([*self._path, name]).read()) if name.upper() in self._entries else b""

    def inside(self, prefix: str, header: int = 8) -> list["_Storage"]:
        found = sorted((name, entry) for name, entry in self._entries.items() if name.startswith(prefix.upper()))
        return [_Storage(self.file, entry, [*self._path, name], header, self._page) for name, entry in found]

    def binary(self, key: int) -> bytes:
        return self.stream(f"__substg1.0_{key:04X}0102")

    def number(self, key: int) -> int:
        return int(self._numbers.get(key, 0)) & 0xFFFF_FFFF

    def time(self, *keys: int) -> datetime | None:
        for ticks in filter(None, map(self._numbers.get, keys)):
            with suppress(OverflowError):
                return datetime(1601, 1, 1, tzinfo=UTC) + timedelta(seconds=ticks // 10**7)
        return None

    def text(self, *keys: int) -> str:
        """Give the first of these properties that has any text."""
        for key in keys:
            wide, narrow = (self.stream(f"__substg1.0_{key:04X}{kind}") for kind in ("001F", "001E"))
            if text := (wide.decode("utf-16-le", "replace") or _decoded(narrow, self._page)).rstrip("\0"):
                return text
        return ""

    def person(self, names: tuple[int, ...], addresses: tuple[int, ...]) -> str:
        # Exchange's own addresses, which have no @, are never shown.
        name, address = self.text(*names), next((text for text in map(self.text, addresses) if "@" in text), "")
        return f"{name} <{address}>" if name and address and name != address else name or address


def _message(item: _Storage) -> Message:
    sent = item.time(_SENT, _RECEIVED)
    headers = {"From": item.person(_SENDER_NAMES, _SENDER_ADDRESSES), "Subject": item.text(_SUBJECT)}
    headers["Date"] = format_datetime(sent) if sent else ""
    recipients = item.inside("__recip_version1.0_")
    for role, (header, names) in _RECIPIENTS.items():
        people = [each.person((_NAME,), _ADDRESSES) for each in recipients if each.number(_ROLE) & 3 == role]
        headers[header] = ", ".join(people) or item.text(names)
    attachments = item.inside("__attach_version1.0_")
    if ".SMIME" in item.text(_CLASS).upper() and attachments:
        # The one attachment is the whole content: PKCS #7, which starts with an ASN.1 sequence, or else MIME.
        data = attachments[0].binary(_DATA)
        parts = [_part("application/pkcs7-mime", data) if data.startswith(b"\x30") else message_from_bytes(data)]
    else:
        parts = [*_meeting(item), _body(item), *map(_attachment, attachments)]
    message = _part("multipart/mixed", parts)
    for header, value in headers.items():
        if value:
            message[header] = value
    return message


def _meeting(item: _Storage) -> list[Message]:
    if not item.text(_CLASS).startswith(("IPM.Schedule.Meeting", "IPM.Appointment")):
        return []
    names = item.file.openstream("__nameid_version1.0/__substg1.0_00030102").read()
    ids = {name: 0x8000 + index for name, kind, index in struct.iter_unpack("<IHH", names) if not kind & 1}
    times = {
        "Starts": item.time(ids.get(_MEETING_STARTS, 0), _STARTS),
        "Ends": item.time(ids.get(_MEETING_ENDS, 0), _ENDS),
    }
    lines = [f"{label}: {time:%Y-%m-%d %H:%M %Z}" for label, time in times.items() if time]
    lines += [f"Where: {place}"] if (place := item.text(ids.get(_LOCATION, 0))) else []
    return [_part("text/plain; charset=utf-8", "\n".join(lines).encode())]


def _body(item: _Storage) -> Message:
    if html := item.text(_HTML) or _decoded(item.binary(_HTML), item.number(_HTML_CODE_PAGE)):
        return _part("text/html; charset=utf-8", html.encode())
    if (plain := item.text(_PLAIN)).strip() or not (packed := item.binary(_RTF)):
        return _part("text/plain; charset=utf-8", plain.encode())
    from compressed_rtf import decompress

    return _part("application/rtf", decompress(packed), "body.rtf")


def _attachment(item: _Storage) -> Message:
    name, kind = item.text(*_FILE_NAMES), item.text(_MEDIA_TYPE).lower()
    if inner := item.inside(f"__substg1.0_{_DATA:04X}000D", header=24):
        return _part("message/rfc822", [_message(inner[0])], name)
    # A part of these types would be taken for one that has parts itself.
    part = _part("" if kind.startswith(("message/", "multipart/")) else kind, item.binary(_DATA), name)
    if item.number(_ATTACHMENT_FLAGS) & _SHOWN_IN_BODY:
        part.replace_header("Content-Type", "image/unknown")
        part.replace_header("Content-Disposition", "inline")
        part["Content-ID"] = "<in-body>"
    return part


def _part(kind: str, payload: bytes | list[Message], name: str | None = None) -> Message:
    part = Message()
    part["Content-Type"] = kind or "application/octet-stream"
    if name is not None:
        part.add_header("Content-Disposition", "attachment", filename=name)
    part.set_payload(payload if isinstance(payload, bytes) else [*payload])
    return part


def _decoded(data: bytes, code_page: int) -> str:
    return decode_labelled(data, _CODECS.get(code_page, f"cp{code_page}"))

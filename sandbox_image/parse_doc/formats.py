"""Tell a file's format from its content, and hand it to the reader for that format."""

import importlib
import io
import os
import re
import stat
from contextvars import ContextVar
from dataclasses import replace

from parse_doc import limits, markup
from parse_doc.model import Options, Parsed, ParseError, ProgramError

# fmt: off
SOURCE_SUFFIXES = (
    ".docx", ".docm", ".dotx", ".xlsx", ".xlsm", ".xltx", ".pptx", ".pptm", ".ppsx", ".pdf", ".eml", ".msg",
    ".doc", ".rtf", ".odt", ".xls", ".ods", ".ppt", ".odp",
    ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".gif", ".bmp", ".webp",
    ".txt", ".md", ".csv", ".tsv", ".json",
)
"""The kinds of source that can be read. The content decides, so plain text can be read under any other name too."""
# fmt: on

_READERS = {
    "docx": "word.document",
    "xlsx": "excel",
    "pptx": "slides",
    "pdf": "pdf",
    "eml": "mail",
    "text": "text",
    "msg": "outlook",
    "image": "pictures",
}
_DESCRIPTIONS = {
    "docx": "a Word document",
    "xlsx": "an Excel workbook",
    "pptx": "a PowerPoint presentation",
    "pdf": "a PDF",
    "eml": "an email",
    "text": "plain text",
}
_CONVERTED = {
    "image": "an image, whose text is read only in a source",
    "msg": "an Outlook (.msg) message: save it as .eml",
    "doc": "a legacy Word (.doc) file: save it as .docx",
    "rtf": "a legacy Rich Text (.rtf) file: save it as .docx",
    "xls": "a legacy Excel (.xls) file: save it as .xlsx",
    "ppt": "a legacy PowerPoint (.ppt) file: save it as .pptx",
    **dict.fromkeys(("odt", "ods", "odp"), "an OpenDocument file: save it as .docx, .xlsx or .pptx"),
}
"""The kinds that only `Options.convert` reads, each with the refusal that it gets otherwise."""
PICTURE = re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF.{4}WEBP|BM.{4}\0{4}", re.S)
_UNREADABLE = {
    b"\xffWPC": "a legacy WordPerfect file: save it as .docx",
    b"\x1f\x8b\x08": "a gzip archive: unpack it first",
    b"7z\xbc\xaf": "a 7-Zip archive: unpack it first",
    b"Rar!\x1a": "a RAR archive: unpack it first",
}
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
_OLE_STREAMS = {"__properties_version1.0": "msg", "PowerPoint Document": "ppt", "WordDocument": "doc"}
_OLE_STREAMS |= dict.fromkeys(("Workbook", "Book"), "xls")
_DEFAULTS = Options()
_embedding: ContextVar[int] = ContextVar("embedding", default=0)


def parse(path: str | os.PathLike[str], options: Options = _DEFAULTS) -> Parsed:
    """Read the file at `path`. Raises `ParseError` with the cause if it cannot be read."""
    try:
        # Without O_NONBLOCK, opening a FIFO waits for a writer for ever.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise ParseError("not a regular file")
            limits.check_size("the file", status.st_size, limits.MAX_FILE_BYTES)
            data = file.read(status.st_size)
    except OSError as error:
        raise ParseError(f"cannot be opened: {error.strerror}") from None
    return parse_bytes(data, os.path.basename(path), options)


def parse_bytes(data: bytes, name: str, options: Options = _DEFAULTS) -> Parsed:
    """Read a file's content. `name` only settles what the content leaves open."""
    limits.check_size("the file", len(data), limits.MAX_FILE_BYTES)
    depth = _embedding.get()
    limits.check_nesting("files inside files", depth, limits.MAX_EMBEDDING)
    token = _embedding.set(depth + 1)
    try:
        return _read(data, name, replace(options, convert=False) if options.deliverable else options)
    except limits.OutOfTime:
        if depth:
            raise
        raise ParseError(f"too complex: reading it passed the limit of {limits.MAX_CPU_SECONDS} seconds") from None
    finally:
        _embedding.reset(token)


class Attachments:
    """Reads the files that an email or a PDF holds. One that cannot be read gets a note in its place."""

    def __init__(self, options: Options) -> None:
        self._options = replace(options, deliverable=False, cells=False)
        self._chars = self.hidden_chars = 0

    def text(self, data: bytes, name: str) -> str:
        try:
            parsed = parse_bytes(data, name, self._options)
        except ProgramError:
            raise
        except ParseError as error:
            return f"[Not read: {markup.escape(str(error))}]"
        self.hidden_chars += parsed.hidden_chars
        self._chars += len(parsed.text)
        limits.check_count("characters of text", self._chars, limits.MAX_TEXT_CHARS)
        return parsed.text.strip("\n")


def may_need_program(path: str | os.PathLike[str]) -> bool:
    """Tell from a file's bytes, without parsing it, whether reading it may take tesseract or LibreOffice."""
    with open(path, "rb") as file:
        head = file.read(1024)
        if _is_mail(head, "eml"):
            return re.search(rb"(?im)^content-type:\s*(?!text/|multipart/|message/)\w", head + file.read()) is not None
    marks = (_OLE_SIGNATURE, b"%PDF-", b"{\\rtf", b"mimetype")
    return any(mark in head for mark in marks) or PICTURE.match(head) is not None


def _read(data: bytes, name: str, options: Options) -> Parsed:
    extension = os.path.splitext(name)[1][1:].lower()
    try:
        kind = _sniff(data, extension, options)
        if kind in _CONVERTED and not options.convert:
            raise ParseError(f"the file is {_CONVERTED[kind]}")
        if kind not in _READERS:
            from parse_doc.programs import modernise

            return replace(_read(modernise(data, kind), name, replace(options, convert=False)), kind=kind)
        if options.deliverable and extension in ("docx", "xlsx", "pptx", "pdf") and kind != extension:
            found = _DESCRIPTIONS[kind] if data else "an empty file"
            raise ParseError(f"not a real .{extension} file: it is {found}, not {_DESCRIPTIONS[extension]}")
        parsed: Parsed = importlib.import_module(f"parse_doc.{_READERS[kind]}").read(data, name, options)
    except (ParseError, ImportError):
        # A missing library is our fault, and must not be scored as a bad file.
        raise
    except MemoryError:
        raise ParseError("too large: reading it passed the limit on memory") from None
    except RecursionError:
        raise ParseError("too deeply nested to read") from None
    except Exception as error:
        raise ParseError(f"corrupt: its content is malformed ({type(error).__name__}: {error!s:.200})") from error
    limits.check_count("characters of text", len(parsed.text), limits.MAX_TEXT_CHARS)
    return parsed


def _sniff(data: bytes, extension: str, options: Options) -> str:
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        from parse_doc.package import Package

        return Package(data).kind()
    if data.startswith(_OLE_SIGNATURE):
        return _ole_kind(data)
    if data.startswith(b"{\\rtf"):
        return "rtf"
    if PICTURE.match(data):
        return "image"
    if data.startswith(b"%PDF-") or (extension == "pdf" and re.search(rb"%PDF-\d\.\d[\r\n]", data[:1024])):
        return "pdf"
    for signature, description in _UNREADABLE.items():
        if data.startswith(signature):
            raise ParseError(f"the file is {description}")
    # A deliverable such as response.md opens as text, so MIME encoding in it must not be decoded for the judge.
    if (extension == "eml" or not options.deliverable) and _is_mail(data, extension):
        return "eml"
    return "text"


def _ole_kind(data: bytes) -> str:
    import olefile

    try:
        storage = olefile.OleFileIO(io.BytesIO(data))
    except (OSError, ValueError):
        raise ParseError("corrupt: a legacy Office file (.doc, .xls, .ppt or .msg) that is cut short") from None
    with storage:
        if storage.exists("EncryptedPackage"):
            raise ParseError("the file is encrypted: save a copy without the password")
        for stream, kind in _OLE_STREAMS.items():
            if storage.exists(stream):
                return kind
    raise ParseError("the file is a legacy Office file of another kind than .doc, .xls, .ppt or .msg")


def _is_mail(data: bytes, extension: str) -> bool:
    head = re.split(rb"\r?\n\r?\n", data[:65536].removeprefix(b"\xef\xbb\xbf").lstrip(), maxsplit=1)[0].lower()
    if not re.match(rb"[a-z][\w-]*:|from ", head):
        return False
    headers = set(re.findall(rb"(?m)^([\w-]+):", head))
    addressed = bool(headers & {b"from", b"to", b"subject"})
    # A typed memo also starts "From:" and "To:", but only a mail program adds these.
    transported = bool(headers & {b"mime-version", b"content-type", b"message-id", b"received"})
    return (addressed or transported) if extension == "eml" else (addressed and transported)

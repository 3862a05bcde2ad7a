"""Runs the `read` tool, and gives the text of a file as both it and `grep` see it."""

import os
from io import FileIO

from lab_tools import layout
from lab_tools.children import Children
from lab_tools.errors import ToolError
from lab_tools.files import Files
from lab_tools.paths import locate
from lab_tools.texts import Texts

_IN_SERVER_BYTES = 4 << 20
_LARGEST_BYTES = 256 << 20
_PARSED_SUFFIXES = (".docx", ".xlsx", ".pptx", ".pdf", ".eml", ".doc", ".xls", ".rtf")


def is_plain(path: str, data: bytes) -> bool:
    """Whether a file that is not a source is shown as it is. The agent's own text must be, for `edit` to match."""
    if path.lower().endswith(_PARSED_SUFFIXES) or data.startswith((b"PK\3\4", b"%PDF-")) or b"\0" in data:
        return False
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def parsed_text(data: bytes, path: str, *, hidden: bool = True) -> bytes:
    """Parse a file, in a child. Only a source is converted, so that a search never waits for OCR."""
    import parse_doc

    options = parse_doc.Options(hidden=hidden, convert=layout.is_within(path, layout.DOCUMENTS))
    try:
        parsed = parse_doc.parse_bytes(data, os.path.basename(path), options)
    except parse_doc.ParseError as error:
        raise ToolError(str(error)) from error
    return parsed.text.encode(errors="replace")


def cap_parser() -> None:
    import parse_doc

    parse_doc.cap_resources()


def contents(file: FileIO) -> bytes:
    size = os.fstat(file.fileno()).st_size
    if size > _LARGEST_BYTES:
        raise ToolError(f"it is larger than {_LARGEST_BYTES >> 20} MB. Use `bash` on it.")
    return file.read(size)


class Reader:
    def __init__(self, files: Files, children: Children, texts: Texts, seconds: float, max_chars: int) -> None:
        self._files, self._texts = files, texts
        self._children, self._seconds, self._max_chars = children, seconds, max_chars
        self.source_chars = max_chars
        """Where the text of a source is cut. The host sets it for each call, by the room in the model's window."""

    def read(self, file_path: str, offset: int = 0, limit: int | None = None) -> str:
        path = locate(file_path)
        if os.path.isfile(path) and (cached := self._texts.path_of(os.path.realpath(path))):
            name = self._texts.name_of(cached)
            data = self._texts.read(name)
            text, note = _page(data, offset, limit, self.source_chars, "cat", cached, self._max_chars)
            start = len(data[: _skip_lines(data, 0, offset)].decode()) if data else 0
            self._texts.note_given(name, start, start + len(text))
            return text + note

        def page(data: bytes, printer: str) -> str:
            return "".join(_page(data, offset, limit, self._max_chars, printer, path, self._max_chars))

        with self._files.open(path) as file:
            if os.fstat(file.fileno()).st_size <= _IN_SERVER_BYTES and is_plain(path, data := contents(file)):
                return page(data, "cat")

        def page_in_child() -> bytes:
            with self._files.open(path) as file:
                data = contents(file)
            if is_plain(path, data):
                return page(data, "cat").encode(errors="replace")
            cap_parser()
            return page(parsed_text(data, path), "parse-doc --hidden").encode(errors="replace")

        try:
            return self._children.run(page_in_child, self._seconds).decode()
        except ToolError as error:
            raise ToolError(f"cannot read {path}: {error}") from None

    def look(
        self, file_path: str, offset: int = 0, limit: int | None = None, page: int | None = None
    ) -> tuple[str, bytes]:
        """`read` with `vision`: the text, and an image or nothing."""
        from lab_tools import pictures

        path = locate(file_path)
        with self._files.open(path) as file:
            start = file.read(1024)
        if not pictures.is_pdf(start) and not pictures.is_picture(start):
            # Models fill optional parameters that they do not need.
            if page in (None, 1):
                return self.read(file_path, offset, limit), b""
            raise ToolError(f"`page` is for a PDF or TIFF. Leave it out, or first make a PDF of {path}.")

        def show_in_child() -> bytes:
            with self._files.open(path) as file:
                data = contents(file)
            cap_parser()
            if page is None and pictures.is_pdf(start) and not pictures.is_scanned(data):
                return b""
            caption, image = pictures.show(data, path, page or 1)
            return caption.encode(errors="replace") + b"\0" + image

        try:
            caption, _, image = self._children.run(show_in_child, self._seconds).partition(b"\0")
        except ToolError as error:
            raise ToolError(f"cannot show {path}: {error}") from None
        if not image:
            return self.read(file_path, offset, limit), b""
        self._texts.note_given(os.path.relpath(os.path.realpath(path), layout.DOCUMENTS), 0, 0)
        return caption.decode(), image


def _page(
    data: bytes, offset: int, limit: int | None, max_chars: int, printer: str, path: str, bash_chars: int
) -> tuple[str, str]:
    """Take the lines from `offset` that fit, and say how to get the rest. `printer path` prints all of `data`."""
    if not data:
        return "", "(empty file)"
    total = data.count(b"\n") + (not data.endswith(b"\n"))
    if offset >= total:
        raise ToolError(f"offset {offset} is past the end: the last line is {total - 1}.")
    start = _skip_lines(data, 0, offset)
    end = len(data) if limit is None or offset + limit >= total else _skip_lines(data, start, limit)
    text = data[start : min(end, start + 4 * max_chars + 4)].decode(errors="replace")
    if len(text.removesuffix("\n")) <= max_chars:
        return text, ""

    if whole_lines := text[: text.rfind("\n", 0, max_chars + 1) + 1]:
        following = offset + whole_lines.count("\n")
        left = f"{total - following:,} more lines ({len(data) - start - len(whole_lines.encode()):,} bytes)"
        return whole_lines, f"[Output cut: {left}. Continue with offset={following}.]"

    import shlex

    piece = text[:max_chars]
    shown_to = start + len(piece.encode())
    line_end = data.find(b"\n", start)
    rest = (len(data) if line_end < 0 else line_end) - shown_to
    command = f"{printer} {shlex.quote(path)} | tail -c +{shown_to + 1} | head -c {min(rest, bash_chars)}"
    more = f" Then {total - offset - 1:,} more lines, from offset={offset + 1}." if offset + 1 < total else ""
    return piece, f"\n[Output cut: line {offset} has {rest:,} more bytes. Get the next with bash: `{command}`.{more}]"


def _skip_lines(data: bytes, position: int, lines: int) -> int:
    for _ in range(lines):
        position = data.index(b"\n", position) + 1
    return position

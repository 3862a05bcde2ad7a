"""The zip of XML parts that .docx, .xlsx and .pptx share, read within limits and without trusting it."""

import io
import posixpath
import re
import zipfile
import zlib
from typing import NamedTuple
from urllib.parse import unquote

from lxml import etree

from parse_doc import limits
from parse_doc.model import ParseError

Element = etree._Element

R = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}"
A = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
MC = "{http://schemas.openxmlformats.org/markup-compatibility/2006}"

_STRICT = re.compile(rb"""(xmlns(?::[\w.-]+)?\s*=\s*["'])http://purl\.oclc\.org/ooxml/(\w+)/""")
_BARE_AMPERSAND = re.compile(rb"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)", re.S)
_DOCTYPE = "refused: {} declares a DTD or entities, which Office files never do"
_KINDS = {b"document": "docx", b"workbook": "xlsx", b"presentation": "pptx"}
_USUAL_MAIN_PARTS = ("word/document.xml", "xl/workbook.xml", "ppt/presentation.xml")
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


class Relationship(NamedTuple):
    kind: str
    """The last word of the relationship's type, such as `styles`: the same in Strict and Transitional files."""
    target: str
    """A part's full name, or the address as written if `external`."""
    external: bool


class Package:
    def __init__(self, data: bytes) -> None:
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except _ZIP_FAULTS as error:
            raise ParseError(f"corrupt: its zip archive is cut short or damaged ({error})") from None
        members = self._zip.infolist()
        limits.check_count("parts", len(members), limits.MAX_PARTS)
        limits.check_size("its unpacked size", sum(member.file_size for member in members), limits.MAX_UNPACKED_BYTES)
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._ambiguous: set[str] = set()
        for member in members:
            if self._members.setdefault(_key(member.filename), member).CRC != member.CRC:
                self._ambiguous.add(_key(member.filename))
        self._relationships: dict[str, dict[str, Relationship]] = {}
        self._bytes_read = 0

    def __contains__(self, part: str) -> bool:
        return _key(part) in self._members

    def read(self, part: str) -> bytes:
        """A part's bytes, as stored."""
        member = self._members.get(_key(part))
        if member is None:
            raise ParseError(f"corrupt: its part {part} is missing")
        if _key(part) in self._ambiguous:
            # Programs disagree on which copy counts, so a person and the judge could be shown different text.
            raise ParseError(f"corrupt: it holds two different parts named {part}")
        if member.flag_bits & 1:
            raise ParseError("the file is encrypted: save a copy without the password")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ParseError(f"corrupt: {part} uses a compression method that Office does not")
        limits.check_size(f"the unpacked size of {part}", member.file_size, limits.MAX_PART_BYTES)
        # One part can be referred to many times over.
        self._bytes_read += member.file_size
        limits.check_size("its unpacked size", self._bytes_read, limits.MAX_UNPACKED_BYTES)
        try:
            with self._zip.open(member) as stream:
                # An unbounded read would inflate all of a bomb that lies about its size before noticing.
                return stream.read(member.file_size + 1)
        except _ZIP_FAULTS as error:
            raise ParseError(f"corrupt: {part} cannot be unpacked ({error})") from None

    def xml_bytes(self, part: str) -> bytes:
        """A part's XML made fit for any parser: no DTD, Transitional namespaces and no bare ampersand."""
        data = self.read(part)
        if data.startswith((b"\xff\xfe", b"\xfe\xff")):
            data = re.sub(r"^<\?xml[^>]*>", "", data.decode("utf-16", "replace")).encode()
        if re.match(rb"(?:[^<]|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", data, re.S):
            raise ParseError(_DOCTYPE.format(part))
        if b"purl.oclc.org/ooxml" in data:
            data = _STRICT.sub(rb"\1http://schemas.openxmlformats.org/\2/2006/", data)
        if re.search(rb"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)", data):
            data = _BARE_AMPERSAND.sub(lambda match: match[1] or b"&amp;", data)
        return data.lstrip()

    def xml(self, part: str) -> Element:
        """A part's root element, without comments or processing instructions."""
        data = self.xml_bytes(part)
        if len(data) > 2 * limits.MAX_XML_NODES:
            nodes = data.count(b"<") - data.count(b"</") + data.count(b'="') + data.count(b"='")
            limits.check_count(f"XML tags and attributes in {part}", nodes, limits.MAX_XML_NODES)
        parser = etree.XMLParser(
            resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True, collect_ids=False
        )
        try:
            root = etree.fromstring(data, parser)
        except etree.XMLSyntaxError as error:
            raise xml_fault(part, error) from None
        if root.getroottree().docinfo.doctype:
            raise ParseError(_DOCTYPE.format(part))
        return root

    def relationships(self, part: str) -> dict[str, Relationship]:
        """What `part` refers to, by relationship id. The package's own are those of the part named ''."""
        if part not in self._relationships:
            folder, name = posixpath.split(part)
            listing = posixpath.join(folder, "_rels", f"{name}.rels")
            found = {}
            for entry in self.xml(listing) if listing in self else ():
                target, external = entry.get("Target", ""), entry.get("TargetMode") == "External"
                if not external:
                    target = posixpath.normpath(posixpath.join("/", folder, target.replace("\\", "/"))).lstrip("/")
                found[entry.get("Id", "")] = Relationship(entry.get("Type", "").rpartition("/")[2], target, external)
            self._relationships[part] = found
        return self._relationships[part]

    def target(self, part: str, relationship_id: str | None) -> str | None:
        """The part that `part` refers to by this id, if it is in the package."""
        link = self.relationships(part).get(relationship_id or "")
        return link.target if link and not link.external and link.target in self else None

    def related(self, part: str, kind: str) -> list[str]:
        """The parts of one kind, such as `styles`, that `part` refers to and that are in the package."""
        links = self.relationships(part).values()
        return [link.target for link in links if link.kind == kind and not link.external and link.target in self]

    def related_xml(self, part: str, kind: str) -> Element | None:
        """The root of the first such part."""
        parts = self.related(part, kind)
        return self.xml(parts[0]) if parts else None

    def main_part(self) -> str:
        for part in (*self.related("", "officeDocument"), *_USUAL_MAIN_PARTS):
            if part in self:
                return part
        if "[Content_Types].xml" in self:
            raise ParseError("corrupt: its main document part is missing")
        raise ParseError("the file is a zip archive, not an Office document: unpack it first")

    def kind(self) -> str:
        """`docx`, `xlsx` or `pptx`, going by the main part's root element, or `odt`, `ods` or `odp`."""
        if "mimetype" in self and (found := re.search(rb"opendocument\.(text|spr|pres)", self.read("mimetype"))):
            return {b"text": "odt", b"spr": "ods", b"pres": "odp"}[found[1]]
        part = self.main_part()
        if part.endswith(".bin"):
            raise ParseError("the file is a binary Excel (.xlsb) workbook: save it as .xlsx")
        root = re.search(rb"<(?![?!])(?:[\w.-]+:)?(\w+)", self.read(part)[:65536].replace(b"\0", b""))
        if root is None or root[1] not in _KINDS:
            raise ParseError(f"corrupt: {part} is not a Word, Excel or PowerPoint document")
        return _KINDS[root[1]]


def xml_fault(part: str, error: etree.XMLSyntaxError) -> ParseError:
    """Say why a part could not be parsed."""
    message = str(error.msg).lower()
    if "depth" in message:
        return ParseError(f"too deeply nested: the XML of {part} goes past the limit of 256 levels")
    if error.code == etree.ErrorTypes.ERR_NO_MEMORY or "xml_parse_huge" in message:
        return ParseError(f"too large: {part} passes the limit on memory, or holds over 10 MB in one piece of text")
    return ParseError(f"corrupt: {part} is not well-formed XML ({error.msg:.200})")


def integer(value: str | None, default: int = 0) -> int:
    """An attribute as a whole number. Office takes `12.0`, and ignores what it cannot read."""
    try:
        return default if value is None else int(float(value))
    except (ValueError, OverflowError):
        return default


def flag(element: Element | None, name: str, default: bool = False) -> bool:
    value = None if element is None else element.get(name)
    return default if value is None else value.strip() in ("1", "true")


def unescape(text: str) -> str:
    """Restore the characters that XML cannot hold, which Office writes as `_x000D_`."""
    if "_x" not in text:
        return text
    text = re.sub("_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _key(part: str) -> str:
    return unquote(part).replace("\\", "/").lstrip("/").lower()

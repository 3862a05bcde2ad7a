"""Stream the rows of a sheet, and the strings that they share, without holding their XML as a tree."""

import io
import re
from collections.abc import Iterator, Mapping

from lxml import etree

from parse_doc.excel.model import Run, S
from parse_doc.excel.styles import Styles
from parse_doc.package import Element, unescape, xml_fault

Text = tuple[str, tuple[Run, ...]]
"""A string, and its runs if parts of it have fonts of their own."""

RawCell = tuple[str, str, str, str, str, str, str, str | Text]
"""Address, style, type, other attributes, the formula's attributes, the formula, the value and the inline string.

Each is as written, and empty if absent. Attributes are XML text, for `attributes` to read.
"""

_C, _F, _V, _T, _IS = (S + name for name in ("c", "f", "v", "t", "is"))
_ATTRIBUTE = re.compile(r' ([\w:]+)="([^"]*)"')

# The plain form that Excel, LibreOffice and the Python libraries write. It is read twice as fast by pattern as by
# an XML parser, which takes any sheet that departs from it in the least.
_MORE = r'(?: (?!xmlns|[rst]=)[\w:]++="[^"<>&]*+")*+'
_ANY = r'(?: (?!xmlns)[\w:]++="[^"<>&]*+")*+'
_CHARS = r"[^<\r\x00-\x08]*+"
_CELL = (
    rf'<c r="([A-Z0-9]++)"(?: s="([0-9]++)")?+(?: t="(\w++)")?+({_MORE}) ?+(?:/>|>'
    rf"(?:<f({_ANY}) ?+(?:/>|>({_CHARS})</f>))?+(?:<v>({_CHARS})</v>|<v ?/>)?+"
    rf'(?:<is><t(?: xml:space="preserve")?+>({_CHARS})</t></is>)?+</c>)'
)
_PLAIN_CELL = re.compile(_CELL)
_PLAIN_ROWS = re.compile(re.sub(r"\((?!\?)", "(?:", rf"(?:<row{_ANY} ?+(?:/>|>(?:{_CELL})*+</row>))*+"))
_PLAIN_START = re.compile(rb"""(?:<\?xml version=.1\.0.(?: encoding=.(?i:utf-8).)?(?: standalone=.yes.)?\?>)?\s*<w""")
_ENTITY = re.compile(r"&(#x?)?(\w+);")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class Stream:
    """The elements of one tag in a part, each freed after its turn. `root` then holds the rest of the part."""

    root: Element

    def __init__(self, xml: bytes, part: str, tag: str) -> None:
        self._xml, self._part, self._tag = xml, part, tag

    def __iter__(self) -> Iterator[Element]:
        events = etree.iterparse(
            io.BytesIO(self._xml),
            tag=self._tag,
            resolve_entities=False,
            no_network=True,
            remove_comments=True,
            remove_pis=True,
        )
        try:
            for _, element in events:
                yield element
                element.clear()
                previous, parent = element.getprevious(), element.getparent()
                if parent is not None and previous is not None and previous.tag == self._tag:
                    parent.remove(previous)
        except etree.XMLSyntaxError as error:
            raise xml_fault(self._part, error) from None
        assert events.root is not None
        self.root = events.root


class Rows:
    """Each row's attributes and cells. `root` then holds the rest of the sheet."""

    root: Element

    def __init__(self, xml: bytes, part: str, styles: Styles) -> None:
        self._xml, self._part, self._styles = xml, part, styles

    def __iter__(self) -> Iterator[tuple[Mapping[str, str], list[RawCell]]]:
        if (body := self._plain_body()) is not None:
            for row in body.split("<row")[1:]:
                row = row.replace("&gt;", ">")  # the commonest entity in formulas, and one that needs no escape
                cells = _PLAIN_CELL.findall(row)
                if "&" in row:
                    cells = [_decoded(cell) if "&" in cell[5] + cell[6] + cell[7] else cell for cell in cells]
                yield attributes(row[: row.index(">")]), cells
            return
        stream = Stream(self._xml, self._part, f"{S}row")
        for element in stream:
            parent = element.getparent()
            if parent is not None and parent.tag == f"{S}sheetData":
                yield dict(element.items()), [self._cell(cell) for cell in element.iterchildren(_C)]
        self.root = stream.root

    def _plain_body(self) -> str | None:
        head, _, rest = self._xml.partition(b"<sheetData>")
        rows, found, tail = rest.partition(b"</sheetData>")
        if not found or not _PLAIN_START.match(head) or b"<!" in head or b"<?" in head[1:] or b"sheetData" in tail:
            return None
        try:
            body = rows.decode()
        except UnicodeDecodeError:
            return None
        if b"sheetData" in head or not _PLAIN_ROWS.fullmatch(body):
            return None
        shell = Stream(head + b"<sheetData/>" + tail, self._part, f"{S}sheetData")
        if [element.getparent() for element in shell] != [shell.root]:
            return None
        self.root = shell.root
        return body

    def _cell(self, element: Element) -> RawCell:
        settings = formula = value = ""
        inline: str | Text = ""
        for child in element:
            if child.tag == _V:
                value = child.text or ""
            elif child.tag == _F:
                settings, formula = _written(child, "t", "si", "ref"), child.text or ""
            elif child.tag == _IS:
                inline = rich_text(child, self._styles)
        reference, style, kind = element.get("r", ""), element.get("s", ""), element.get("t", "")
        return reference, style, kind, _written(element, "cm", "vm"), settings, formula, value, inline


def attributes(text: str) -> dict[str, str]:
    return dict(_ATTRIBUTE.findall(text))


def rich_text(element: Element, styles: Styles) -> Text:
    """Phonetic guides are left out, as they are not shown."""
    if len(element) == 1 and (only := element[0]).tag == _T:
        return unescape(only.text or ""), ()
    runs = []
    for child in element:
        if child.tag == _T:
            runs.append(Run(unescape(child.text or ""), None))
        elif child.tag == f"{S}r":
            font = child.find(f"{S}rPr")
            runs.append(Run(unescape(child.findtext(_T, "")), None if font is None else styles.font(font)))
    return "".join(run.text for run in runs), tuple(runs) if any(run.font for run in runs) else ()


def _written(element: Element, *names: str) -> str:
    return "".join([f' {name}="{value}"' for name, value in element.items() if name in names and '"' not in value])


def _decoded(cell: tuple[str, ...]) -> RawCell:
    reference, style, kind, more, settings, formula, value, inline = cell
    if "&" in formula:
        formula = _decode(formula)
    if "&" in value or "&" in inline:
        value, inline = _decode(value), _decode(inline)
    return reference, style, kind, more, settings, formula, value, inline


def _decode(text: str) -> str:
    text = text.replace("&lt;", "<").replace("&gt;", ">")
    return _ENTITY.sub(_character, text) if "&" in text else text


def _character(entity: re.Match[str]) -> str:
    if not entity[1]:
        return _ENTITIES[entity[2]]
    code = int(entity[2], 16 if entity[1] == "#x" else 10)
    return chr(code) if 9 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF else "\ufffd"

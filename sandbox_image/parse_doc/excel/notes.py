"""Read what a sheet shows outside its cells: comments, shapes, charts, check boxes, headers and footers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lxml import etree

from parse_doc.colour import WHITE, parse_colour
from parse_doc.excel.addresses import LAST_COLUMN, LAST_ROW, Area, Position, address, parse_area
from parse_doc.excel.display import MIN_COLUMN_CHARS, MIN_ROW_POINTS, is_legible, piece
from parse_doc.excel.model import Font, S, Sheet
from parse_doc.excel.rows import rich_text
from parse_doc.excel.styles import Styles, decimal
from parse_doc.package import MC, A, Element, Package, R, flag, integer, unescape
from parse_doc.shapes import Piece, ShapeText, only_if

_XDR = "{http://schemas.openxmlformats.org/drawingml/2006/spreadsheetDrawing}"
_NOTE_PAPER = (255, 255, 225)
_EMU_PER_POINT = 12_700
_POINTS_PER_CHAR = 5.25
_HEADER_CODE = re.compile(r'&(&|"[^"]*"|\d+|K[0-9A-Fa-f]{6}|K\d\d[-+]\d{3}|.)', re.S)
_HEADER_FIELDS = {"&": "&", "P": "[page]", "N": "[pages]", "D": "[date]", "T": "[time]", "F": "[file name]"}


class Comment(NamedTuple):
    author: str | None
    pieces: list[Piece]


class Floating(NamedTuple):
    label: str
    pieces: list[Piece]
    drawn: bool = False
    """Worth a mention even with no text."""


def comments(package: Package, main: str, sheet: Sheet, styles: Styles) -> dict[Position, list[Comment]]:
    found: dict[Position, list[Comment]] = {}
    threads = package.related_xml(sheet.part, "threadedComment")
    if threads is not None:
        people = package.related_xml(main, "person")
        names = {person.get("id"): person.get("displayName") for person in (() if people is None else people)}
        for item in threads:
            if area := parse_area(item.get("ref")):
                text = unescape(item.findtext("{*}text", ""))
                found.setdefault(area[:2], []).append(Comment(names.get(item.get("personId")), [Piece(text, True)]))
    root = package.related_xml(sheet.part, "comments")
    if root is None:
        return found
    authors = dict(enumerate(unescape(author.text or "") for author in root.iterfind(f"{S}authors/{S}author")))
    for item in root.iterfind(f"{S}commentList/{S}comment"):
        area, body = parse_area(item.get("ref")), item.find(f"{S}text")
        # A thread is saved again as a note, for older versions of Excel. A cell shows only one of the two.
        if area and body is not None and area[:2] not in found:
            text, runs = rich_text(body, styles)
            fonts = ((run.text, run.font or Font()) for run in runs)
            pieces = [piece(words, font, is_legible(font, (_NOTE_PAPER,))) for words, font in fonts]
            found[area[:2]] = [Comment(authors.get(integer(item.get("authorId"))), pieces or [Piece(text, True)])]
    return found


def drawings(package: Package, sheet: Sheet, styles: Styles) -> tuple[list[Floating], list[Area]]:
    """The text of shapes and charts, and the areas that opaque shapes cover."""
    link = sheet.root.find(f"{S}drawing")
    part = None if link is None else package.target(sheet.part, link.get(f"{R}id"))
    found: list[Floating] = []
    masks: list[Area] = []
    if part is None:
        return found, masks
    reader = ShapeText(styles.theme)
    for anchor in package.xml(part).iter(f"{_XDR}twoCellAnchor", f"{_XDR}oneCellAnchor", f"{_XDR}absoluteAnchor"):
        start, end = _corner(anchor.find(f"{_XDR}from")), _corner(anchor.find(f"{_XDR}to"))
        where = f" at {address(*start)}" if start else ""
        roomy = _has_room(sheet, anchor, start, end)
        for shape in anchor.iter(f"{_XDR}sp", f"{_XDR}graphicFrame"):
            holders = [shape, *shape.iterancestors()]
            # A form control is kept here only as a hidden copy.
            if any(holder.tag == f"{MC}Fallback" for holder in holders) or shape.find("*/*//{*}compatExt") is not None:
                continue
            shown = roomy and not any(flag(holder.find(f"*/{_XDR}cNvPr"), "hidden") for holder in holders[:-1])
            if shape.tag == f"{_XDR}graphicFrame":
                label, pieces = reader.graphic(package, part, shape, live=True)
                found.append(Floating(label + where, only_if(shown, pieces), drawn=shown and not sheet.hidden))
                continue
            fill = reader.fill(shape, (WHITE,))
            pieces = reader.pieces(shape, fill or _paper_behind(sheet, styles, start))
            found.append(Floating(f"Text box{where}", only_if(shown, pieces)))
            if shown and start and end and shape.getparent() is anchor and _is_opaque(shape):
                inner = _inner_area(anchor, start, end)
                masks += [inner] if inner.height > 0 and inner.width > 0 else []
    return found, masks


def check_boxes(package: Package, sheet: Sheet) -> Iterator[Floating]:
    """Read the form controls that are ticked or not, which every version of Excel keeps as VML."""
    link = sheet.root.find(f"{S}legacyDrawing")
    part = None if link is None else package.target(sheet.part, link.get(f"{R}id"))
    if part is None or not re.search(rb"Checkbox|Radio", source := package.xml_bytes(part)):
        return
    # The captions are HTML, with tags such as <br> left open.
    root = etree.fromstring(source, etree.HTMLParser(encoding="utf-8"))
    for control in root.xpath("//*[@objecttype='Checkbox' or @objecttype='Radio']"):
        shape, settings = control.getparent(), {item.tag.rpartition(":")[2]: item.text for item in control.iter("*")}
        left, _, top, *_ = (integer(number) + 1 for number in f"{settings.get('anchor')},0,0".split(","))
        pieces = [Piece("☒ " if integer(settings.get("checked")) == 1 else "☐ ", True)]
        for words in shape.iter("font"):
            font = Font(parse_colour(words.get("color")), decimal(words.get("size"), 160) / 20)
            caption = " ".join(" ".join(words.itertext()).split())
            pieces.append(piece(f"{caption} ", font, is_legible(font, (WHITE,))))
        shown = (
            not re.search(r"visibility:\s*hidden", shape.get("style", "")) and sheet.height(top) * sheet.width(left) > 0
        )
        yield Floating(f"Check box at {address(top, left)}", only_if(shown, pieces))


def print_margins(sheet: Sheet) -> Iterator[Floating]:
    root = sheet.root.find(f"{S}headerFooter")
    in_use = {"odd": True, "even": flag(root, "differentOddEven"), "first": flag(root, "differentFirst")}
    for pages in (pages for pages, used in in_use.items() if used):
        for edge in ("Header", "Footer"):
            if root is not None and (text := root.findtext(f"{S}{pages}{edge}")):
                yield Floating(f"Printed {edge.lower()}", list(_margin_pieces(unescape(text), sheet)))


def _margin_pieces(text: str, sheet: Sheet) -> Iterator[Piece]:
    font = Font()
    for index, token in enumerate(_HEADER_CODE.split(text)):
        if index % 2 == 0:
            yield piece(token, font, is_legible(font, (WHITE,)))
        elif token == "X":
            font = font._replace(superscript=not font.superscript)
        elif token == "S":
            font = font._replace(struck=not font.struck)
        elif token in ("L", "C", "R"):
            font = Font()
            yield Piece(" ", True)
        elif token.isdecimal():
            font = font._replace(points=float(token))
        elif token.startswith("K"):
            font = font._replace(ink=WHITE if token.startswith("K00+") else parse_colour(token[1:]))
        elif token == "A" or token in _HEADER_FIELDS:
            yield Piece(_HEADER_FIELDS.get(token, sheet.name), is_legible(font, (WHITE,)))


def _corner(element: Element | None) -> Position | None:
    if element is None:
        return None
    row, column = (max(0, integer(element.findtext(_XDR + name))) + 1 for name in ("row", "col"))
    return min(row, LAST_ROW), min(column, LAST_COLUMN)


def _offset(anchor: Element, corner: str, axis: str) -> float:
    return integer(anchor.findtext(f"{_XDR}{corner}/{_XDR}{axis}Off")) / _EMU_PER_POINT


def _has_room(sheet: Sheet, anchor: Element, start: Position | None, end: Position | None) -> bool:
    if start and end:
        height = sum(map(sheet.height, range(start[0], min(end[0], start[0] + 2000))), 0.0)
        width = sum(map(sheet.width, range(start[1], min(end[1], start[1] + 2000))), 0.0) * _POINTS_PER_CHAR
        height += min(_offset(anchor, "to", "row"), sheet.height(end[0])) - _offset(anchor, "from", "row")
        width += min(_offset(anchor, "to", "col"), sheet.width(end[1]) * _POINTS_PER_CHAR)
        width -= _offset(anchor, "from", "col")
    else:
        size = anchor.find(f"{_XDR}ext")
        if size is None or sheet.root.tag == f"{S}chartsheet":
            return True
        height, width = (integer(size.get(axis)) / _EMU_PER_POINT for axis in ("cy", "cx"))
    return height >= MIN_ROW_POINTS and width >= MIN_COLUMN_CHARS * _POINTS_PER_CHAR


def _paper_behind(sheet: Sheet, styles: Styles, start: Position | None) -> tuple[tuple[int, int, int], ...]:
    if start is None:
        return (WHITE,)
    cell = sheet.cells.get(start)
    return styles.cell(cell.style if cell else sheet.blank_style(start)).fill or (WHITE,)


def _is_opaque(shape: Element) -> bool:
    fill = shape.find(f"{_XDR}spPr/{A}solidFill")
    square = shape.find(f"{_XDR}spPr/{A}prstGeom[@prst='rect']") is not None
    return square and fill is not None and fill.find(f"*/{A}alpha") is None


def _inner_area(anchor: Element, start: Position, end: Position) -> Area:
    """The cells that lie wholly under a shape."""
    top, left = start[0] + (_offset(anchor, "from", "row") > 1), start[1] + (_offset(anchor, "from", "col") > 1)
    return Area(top, left, end[0] - 1, end[1] - 1)

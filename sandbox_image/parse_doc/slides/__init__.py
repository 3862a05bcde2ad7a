"""A PowerPoint deck: each slide's text in reading order, with its tables, notes and comments."""

from collections.abc import Iterator
from typing import NamedTuple

from parse_doc import limits, markup
from parse_doc.colour import BLACK, WHITE, Theme
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.package import MC, A, Element, Package, R, flag, integer
from parse_doc.shapes import Papers, Piece, ShapeText, Tally, only_if
from parse_doc.slides.arrows import arrows, is_line
from parse_doc.slides.order import Box, Placed, reading_order

P = "{http://schemas.openxmlformats.org/presentationml/2006/main}"

MAX_SHAPES = 5000
"""On one slide."""

_TITLES = ("title", "ctrTitle")
_BLOCK_ARROWS = {"rightArrow": "→", "downArrow": "↓", "leftArrow": "←", "upArrow": "↑", "leftRightArrow": "↔"}


class _Shape(NamedTuple):
    element: Element
    part: str
    box: Box | None
    hidden: bool
    groups: tuple[Element, ...] = ()
    """Those around it, outermost first."""


def read(data: bytes, name: str, options: Options) -> Parsed:
    package = Package(data)
    main = package.main_part()
    root = package.xml(main)
    size = root.find(f"{P}sldSz")
    page = None if size is None else Box(0, 0, integer(size.get("cx")), integer(size.get("cy")))
    people = [package.related_xml(main, kind) for kind in ("commentAuthors", "authors")]
    authors = {person.get("id"): person.get("name") for group in people if group is not None for person in group}
    tally, templates = Tally(options.hidden), dict[str, Element]()
    blocks = []
    for number, entry in enumerate(root.iterfind(f"{P}sldIdLst/{P}sldId"), 1):
        part = package.target(main, entry.get(f"{R}id"))
        if part is None:
            raise ParseError(f"corrupt: slide {number} is missing from the file")
        slide = _Slide(package, part, templates, tally)
        texts = [*slide.shapes(page), slide.notes(), *slide.comments(authors)]
        if options.hidden or not slide.hidden:
            blocks += [f"## Slide {number}{' (hidden)' * slide.hidden}", *filter(None, texts)]
    return Parsed("\n\n".join(blocks), "pptx", tally.hidden_chars, tally.blank)


class _Slide:
    def __init__(self, package: Package, part: str, templates: dict[str, Element], tally: Tally) -> None:
        def template(of: str, kind: str) -> list[tuple[str, Element]]:
            found = package.related(of, kind)[:1]
            templates.update({name: package.xml(name) for name in found if name not in templates})
            return [(name, templates[name]) for name in found]

        self._package, self._part, self._tally = package, part, tally
        self._root = package.xml(part)
        self.hidden = not flag(self._root, "show", default=True)
        layout = template(part, "slideLayout")
        master = template(layout[0][0], "slideMaster") if layout else []
        theme = template(master[0][0], "theme") if master else []
        self._layers = [(part, self._root), *layout, *master]
        maps = [found for _, root in self._layers for found in root.iter(f"{A}overrideClrMapping", f"{P}clrMap")]
        self._text = ShapeText(Theme(theme[0][1] if theme else None, dict(maps[0].items()) if maps else None))

    def shapes(self, page: Box | None) -> Iterator[str]:
        shapes: list[_Shape] = []
        for part, root in self._layers:
            layer = [shape for tree in root.iterfind(f"{P}cSld/{P}spTree") for shape in self._walk(tree, part)]
            # A template's placeholders are prompts, which no slide shows.
            shapes[:0] = [shape for shape in layer if root is self._root or _placeholder(shape.element) is None]
            if not flag(root, "showMasterSp", default=True):
                break
        limits.check_count("shapes on a slide", len(shapes), MAX_SHAPES)
        backgrounds = [found for _, root in self._layers for found in root.iterfind(f"{P}cSld/{P}bg")]
        background = self._text.fill(backgrounds[0], (WHITE,)) if backgrounds else None
        painted: list[tuple[Box | None, Papers]] = [(None, (WHITE,) if background is None else background)]
        placed, lines = [], []
        for shape in shapes:
            shown = not shape.hidden and (page is None or shape.box is None or page.meets(shape.box))
            own = shown and shape.part == self._part and (not self.hidden or self._tally.shows_hidden)
            if is_line(shape.element):
                lines += [(shape.element, shape.box)] if own and shape.box else []
                continue
            under = [fill for box, fill in painted if box is None or shape.box is None or box.meets(shape.box)]
            behind = tuple({colour: None for fill in under for colour in fill}) if all(under) else ()
            sources = [shape.element, *self._ancestors(shape.element)]
            fills = [fill for source in sources if (fill := self._text.fill(source, behind)) is not None]
            fills += [()] if shape.element.tag != f"{P}sp" else []
            painted += [(shape.box, fill) for fill in fills[:1] if not shape.hidden]
            text = self._shape_text(shape, sources, fills[0] if fills else behind, shown)
            if text and _role(shape.element) in _TITLES:
                yield f"### {' '.join(text.split())}"
            elif text or (own and fills):
                box = shape.box or Box(0, 0, 0, 0)
                placed.append(Placed(shape.element, box, text or _label(shape.element), not text, shape.groups))
        yield from reading_order(placed)
        yield "\n".join(f"[Connector] {line}" for line in arrows(lines, placed))

    def notes(self) -> str:
        root = self._package.related_xml(self._part, "notesSlide")
        shapes = [] if root is None else [shape for shape in root.iter(f"{P}sp") if _role(shape) in ("body", None)]
        # The notes pane draws every note in its own plain colours.
        text = self._write([piece for shape in shapes for piece in self._text.pieces(shape, ())])
        return text and f"[Speaker notes] {text}"

    def comments(self, authors: dict[str | None, str | None]) -> Iterator[str]:
        for part in self._package.related(self._part, "comments"):
            for item in self._package.xml(part).iter("{*}cm", "{*}reply"):
                pieces = self._text.pieces(item, ()) or [Piece(item.findtext(f"{P}text", ""), True)]
                if text := self._write(pieces):
                    yield markup.comment(" ".join(text.split()), authors.get(item.get("authorId")))

    def _write(self, pieces: list[Piece], shown: bool = True) -> str:
        return self._tally.write(only_if(shown and not self.hidden, pieces))

    def _shape_text(self, shape: _Shape, sources: list[Element], papers: Papers, shown: bool) -> str:
        element = shape.element
        if (table := element.find(f"{A}graphic/{A}graphicData/{A}tbl")) is not None:
            return self._table(table, shown)
        if element.tag == f"{P}graphicFrame":
            label, pieces = self._text.graphic(self._package, shape.part, element)
            text = self._write(pieces, shown)
            return text and f"[{label}] {text}"
        lists = [found for source in sources[1:] for found in source.iterfind(f"{P}txBody/{A}lstStyle")]
        role = _role(element)
        family = "title" if role in _TITLES else "body" if role in ("body", "subTitle") else "other"
        lists += self._layers[-1][1].findall(f"{P}txStyles/{P}{family}Style")
        return self._write(self._text.pieces(element, papers, lists), shown)

    def _table(self, table: Element, shown: bool) -> str:
        rows = []
        for row in table.iterchildren(f"{A}tr"):
            cells = []
            for cell in row.iterchildren(f"{A}tc"):
                covered = flag(cell, "hMerge") or flag(cell, "vMerge")
                # The table's style decides whichever of the two colours the cell does not set.
                inked = cell.find(f".//{A}rPr/{A}solidFill") is not None
                papers = (self._text.fill(cell, (WHITE,)) if inked else None) or (WHITE, BLACK)
                text = self._write(self._text.pieces(cell, papers), shown and not covered)
                cells.append(" ".join(text.split()).replace("|", "\\|"))
            rows.append(cells)
        if not any(map(any, rows)):
            return ""
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)

    def _walk(self, group: Element, part: str) -> Iterator[_Shape]:
        for element in group:
            if element.tag == f"{MC}AlternateContent":
                yield from self._walk(element[0], part) if len(element) else ()
                continue
            if element.tag not in (f"{P}sp", f"{P}pic", f"{P}graphicFrame", f"{P}cxnSp", f"{P}grpSp"):
                continue
            boxes = (_box(source, "off", "ext") for source in (element, *self._ancestors(element)))
            box = next(filter(None, boxes), None)
            hidden = flag(element.find(f"*/{P}cNvPr"), "hidden")
            if element.tag != f"{P}grpSp":
                yield _Shape(element, part, box, hidden)
                continue
            inner = _box(element, "chOff", "chExt")
            for shape in self._walk(element, part):
                placed = _map(shape.box, inner, box) if shape.box and inner and box else shape.box
                yield _Shape(shape.element, part, placed, hidden or shape.hidden, (element, *shape.groups))

    def _ancestors(self, shape: Element) -> Iterator[Element]:
        """The placeholders of the layout and the master from which a placeholder takes its place and look."""
        own = _placeholder(shape)
        if own is None:
            return
        role = {"ctrTitle": "title", "subTitle": "body"}.get(_role(shape) or "", _role(shape))
        for depth, (_, root) in enumerate(self._layers[1:]):
            for other in root.iterfind(f"{P}cSld/{P}spTree/{P}sp"):
                theirs = _placeholder(other)
                if theirs is not None and (_role(other) == role if depth else theirs.get("idx") == own.get("idx")):
                    yield other
                    break


def _label(shape: Element) -> str:
    """Name what a shape with no text shows, if that is worth a mention."""
    if shape.find(f".//{P}oleObj") is not None:
        return "[embedded object]"
    if shape.tag == f"{P}pic":
        return "[image]"
    outline = shape.find(f"{P}spPr/{A}prstGeom")
    turned = any(
        integer(frame.get("rot")) or flag(frame, "flipH") or flag(frame, "flipV") for frame in shape.iter(f"{A}xfrm")
    )
    return "" if outline is None or turned else _BLOCK_ARROWS.get(outline.get("prst", ""), "")


def _placeholder(shape: Element) -> Element | None:
    return shape.find(f"*/{P}nvPr/{P}ph")


def _role(shape: Element) -> str | None:
    placeholder = _placeholder(shape)
    return None if placeholder is None else placeholder.get("type", "body").replace("obj", "body")


def _box(shape: Element, origin: str, extent: str) -> Box | None:
    for frame in (shape.find(f"{P}xfrm"), shape.find(f"*/{A}xfrm")):
        start, size = (None if frame is None else frame.find(A + name) for name in (origin, extent))
        if start is not None and size is not None:
            left, top = integer(start.get("x")), integer(start.get("y"))
            return Box(left, top, left + integer(size.get("cx")), top + integer(size.get("cy")))
    return None


def _map(box: Box, inner: Box, outer: Box) -> Box:
    """A box in a group's own coordinates, moved into those around the group."""
    across = (outer.right - outer.left) / ((inner.right - inner.left) or 1)
    down = (outer.bottom - outer.top) / ((inner.bottom - inner.top) or 1)
    left, right = (outer.left + (x - inner.left) * across for x in (box.left, box.right))
    top, bottom = (outer.top + (y - inner.top) * down for y in (box.top, box.bottom))
    return Box(left, top, right, bottom)

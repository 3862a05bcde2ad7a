"""Drawings: text boxes, WordArt, pictures, charts and diagrams, in both DrawingML and the older VML."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from parse_doc import limits
from parse_doc.colour import MIN_POINTS, WHITE, Colour, Theme, invisible, mix, parse_colour
from parse_doc.package import MC, A, Element, Package, R
from parse_doc.word.blocks import Block, Box, Context, Paragraph, Span, clip
from parse_doc.word.names import W, child, chosen_alternative, is_on, points

if TYPE_CHECKING:
    from parse_doc.pictures import Paint
    from parse_doc.word.story import Story

WP = "{http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing}"
V = "{urn:schemas-microsoft-com:vml}"
_EMU = 12_700
_VML_SHAPES = ("shape", "rect", "roundrect", "oval", "polyline", "image")
_PICTURE_ROOM = 30_000
"""We do not know where on a picture the text falls, so one may back a title's worth of pale text and no more."""


def read_drawing(story: Story, drawing: Element, context: Context) -> list[Block]:
    """The content of a `w:drawing`, `w:pict` or `w:object`. Labels for pictures are added to the current line."""
    context = context._replace(depth=context.depth + 1, table_styles=(), link=None)
    limits.check_nesting("tables and text boxes", context.depth)
    boxes: list[Block] = []
    for name, shape in _shapes(drawing):
        inner = context._replace(hidden=True) if _out_of_sight(shape, story.document.page) else context
        if name in ("chart", "relIds"):
            boxes += _graphic(story, shape, inner)
            continue
        if name == "pic" or child(shape, f"{V}imagedata") is not None:
            if not inner.hidden:
                story.add(Span("[embedded object]" if drawing.tag == f"{W}object" else "[image]", inner, ours=True))
            continue
        fill = _fill(shape, story.document.theme, context.background)
        if fill:
            inner = inner._replace(background=fill, on_page=False)
        width, height = _size(shape)
        art, content = child(shape, f"{V}textpath"), next(shape.iter(f"{W}txbxContent"), None)
        if content is not None:
            blocks = story.aside(content).blocks(content, inner)
            if not _grows(shape):
                clip(blocks, width, height)
            boxes.append(Box("Text box", blocks))
        elif art is not None:
            faint = invisible(parse_colour(shape.get("fillcolor")) or WHITE, context.background)
            unfilled, unstroked = (shape.get(name) in ("f", "false") for name in ("filled", "stroked"))
            unseen = ((faint or unfilled) and unstroked) or art.get("on") in ("f", "false")
            blocks = [Paragraph([Span(art.get("string", ""), inner, hidden=unseen, size=2 * MIN_POINTS)])]
            clip(blocks, width, height)
            boxes.append(Box("WordArt", blocks))
    return boxes


class Pictures:
    """Samples each of a file's pictures once, and only if text may lie under it or on it."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._known: dict[str, Paint | None] = {}

    def paint(self, part: str, shape: Element) -> Paint | None:
        """Give the colours of a picture in `part`. None if we cannot tell, as when an effect recolours it."""
        from parse_doc.pictures import paint

        link = next(shape.iter(f"{A}blip", f"{V}imagedata"), None)
        if link is None or any(effect.tag != f"{A}extLst" for effect in link):
            return None
        target = self._package.target(part, link.get(f"{R}embed") or link.get(f"{R}id"))
        if target and target not in self._known:
            self._known[target] = paint(self._package.read(target))
        return self._known.get(target or "")


class Backdrops:
    """Pale text on a bare page may lie over a floating shape, as on a cover. Each shape backs only what fits on it."""

    def __init__(self, theme: Theme, page: tuple[float, float], pictures: Pictures) -> None:
        self._theme, self._page, self._pictures = theme, page, pictures
        self._shapes: dict[Element, list[tuple[Element, Colour | None]]] = {}
        self._room: dict[Element, float] = {}

    def back(self, part: str, run: Element, colour: Colour, area: float) -> bool:
        lineage = [run, *run.iterancestors()]
        block = lineage[-3] if lineage[-2].tag == f"{W}body" else lineage[-2]
        for near in (block, *islice(block.itersiblings(preceding=True), 12), *islice(block.itersiblings(), 2)):
            if near not in self._shapes:
                self._shapes[near] = list(self._floating(near))
            for shape, fill in self._shapes[near]:
                if self._room[shape] < area or (fill and invisible(colour, fill)):
                    continue
                if (paint := self._pictures.paint(part, shape)) is None or paint.backs(colour):
                    self._room[shape] -= area
                    return True
        return False

    def _floating(self, block: Element) -> Iterator[tuple[Element, Colour | None]]:
        for drawing in block.iter(f"{W}drawing", f"{W}pict"):
            if next(drawing.iterancestors(f"{MC}Fallback"), None) is not None:
                continue
            shapes = list(_shapes(drawing))
            for name, shape in shapes:
                floats = child(drawing, f"{WP}anchor") is not None or _css(shape).get("position") == "absolute"
                has_text = any(text.text for text in shape.iter(f"{W}t")) or child(shape, f"{V}textpath") is not None
                if has_text or not (floats or len(shapes) > 1) or _out_of_sight(shape, self._page):
                    continue
                fill = _fill(shape, self._theme, WHITE)
                picture = name == "pic" or next(shape.iter(f"{A}blipFill", f"{V}imagedata"), None) is not None
                if fill or picture:
                    width, height = _size(shape)
                    room = min(width, self._page[0]) * min(height, self._page[1]) / 4 if min(width, height) > 8 else 0
                    self._room[shape] = min(room, _PICTURE_ROOM) if picture else room
                    yield shape, None if picture else fill


class Stretch(NamedTuple):
    """Where a floating shape lies along one axis, in points from `origin`, such as `margin`."""

    origin: str
    start: float
    length: float


def covering_box(anchor: Element, paint: Callable[[Element], Paint | None]) -> tuple[Stretch, Stretch] | None:
    """Find where a floating shape or picture lies, if it is an opaque rectangle in front of the text."""
    shape = next(iter(anchor.iterfind(f"{A}graphic/{A}graphicData/*")), None)
    properties = child(shape, "{*}spPr")
    if shape is None or properties is None or any(is_on(anchor.get(name, "0")) for name in ("behindDoc", "simplePos")):
        return None
    fill, turn = child(properties, f"{A}solidFill"), child(properties, f"{A}xfrm")
    square = properties.find(f"{A}prstGeom[@prst='rect']") is not None and (turn is None or turn.get("rot", "0") == "0")
    resized = _grows(shape) or any(points(share.text) for share in anchor.iter("{*}pctWidth", "{*}pctHeight"))
    if not square or resized or child(anchor, f"{WP}wrapNone") is None or _out_of_sight(shape, (math.inf, math.inf)):
        return None
    filled = fill is not None and len(fill) and not any("alpha" in str(item.tag) for item in fill.iter())
    if not (filled or ((found := paint(shape)) and found.opaque)):
        return None
    stretches = []
    for axis, length in zip("HV", _size(shape), strict=True):
        position = child(anchor, f"{WP}position{axis}")
        offset = child(position, f"{WP}posOffset")
        if position is None or offset is None:
            return None
        stretches.append(Stretch(position.get("relativeFrom", ""), points(offset.text, _EMU), length))
    return stretches[0], stretches[1]


def _shapes(parent: Element) -> Iterator[tuple[str, Element]]:
    """Each shape with the local name of its tag, through groups and canvases but not into a shape's own text."""
    for element in parent:
        namespace, _, name = str(element.tag).rpartition("}")
        if name in ("wsp", "pic", "chart", "relIds") or (f"{namespace}}}" == V and name in _VML_SHAPES):
            yield name, element
        elif name == "AlternateContent":
            if (choice := chosen_alternative(element)) is not None:
                yield from _shapes(choice)
        elif name not in ("extLst", "shapetype", "docPr"):
            yield from _shapes(element)


def _graphic(story: Story, reference: Element, context: Context) -> list[Block]:
    from parse_doc.drawings import chart_text, diagram_text

    package = story.document.package
    is_chart = reference.get(f"{R}dm") is None
    part = package.target(story.part, reference.get(f"{R}id" if is_chart else f"{R}dm"))
    if part is None:
        return []
    lines = (chart_text if is_chart else diagram_text)(package.xml(part))
    blocks: list[Block] = [Paragraph([Span(line, context, size=2 * MIN_POINTS)]) for line in lines]
    clip(blocks, *_size(reference))
    return [Box("Chart" if is_chart else "Diagram", blocks)]


def _css(shape: Element) -> dict[str, str]:
    rules = (rule.partition(":") for rule in shape.get("style", "").lower().split(";"))
    return {name.strip(): setting.strip() for name, _, setting in rules}


def _frame(shape: Element) -> Element | None:
    return next(shape.iterancestors(f"{WP}anchor", f"{WP}inline"), None)


def _size(shape: Element) -> tuple[float, float]:
    """In points. A member of a group has units of the group's own, so it is given the whole group's size."""
    if str(shape.tag).startswith(V):
        style = _css([shape, *shape.iterancestors(f"{V}group")][-1])
        return points(style.get("width"), 4 / 3, 600), points(style.get("height"), 4 / 3, 600)
    extent = child(_frame(shape), f"{WP}extent")
    if extent is None:
        return 600, 600
    return points(extent.get("cx"), _EMU), points(extent.get("cy"), _EMU)


def _grows(shape: Element) -> bool:
    """Whether the box stretches to fit its text, or passes what is left on to another."""
    box = child(shape, f"{V}textbox")
    if box is not None:
        return _css(box).get("mso-fit-shape-to-text") in ("t", "true") or "mso-next-textbox" in _css(box)
    text = child(shape, "{*}txbx")
    linked = text is not None and text.get("id") is not None
    chained = linked and next(shape.getroottree().iter("{*}linkedTxbx"), None) is not None
    return chained or child(child(shape, "{*}bodyPr"), f"{A}spAutoFit") is not None


def _out_of_sight(shape: Element, page: tuple[float, float]) -> bool:
    if str(shape.tag).startswith(V):
        styles = [_css(item) for item in (shape, *shape.iterancestors(f"{V}group"))]
        if any(style.get("visibility") == "hidden" or style.get("display") == "none" for style in styles):
            return True
        offsets = [sum(points(styles[-1].get(key), 4 / 3) for key in (s, f"margin-{s}")) for s in ("left", "top")]
    else:
        frame = _frame(shape)
        labels = (child(frame, f"{WP}docPr"), child(shape, "{*}cNvPr"))
        if any(label is not None and is_on(label.get("hidden", "0")) for label in labels):
            return True
        places = (child(child(frame, f"{WP}position{axis}"), f"{WP}posOffset") for axis in "HV")
        offsets = [0 if place is None else points(place.text, _EMU) for place in places]
    (left, top), width = offsets, _size(shape)[0]
    # An offset counts from the page's edge or from its margin, so allow for either.
    return left >= page[0] - 36 or left + width < -144 or abs(top) >= page[1]


def _fill(shape: Element, theme: Theme, under: Colour) -> Colour | None:
    if str(shape.tag).startswith(V):
        detail = child(shape, f"{V}fill")
        settings = {} if detail is None else dict(detail.items())
        if {shape.get("filled"), settings.get("on")} & {"f", "false"}:
            return None
        colour = parse_colour((settings.get("color") or shape.get("fillcolor", "")).partition(" ")[0]) or WHITE
        opacity = settings.get("opacity", "1")
        return mix(colour, under, points(opacity.removesuffix("f"), 65_536 if opacity.endswith("f") else 1, 1))
    properties = child(shape, "{*}spPr")
    for fill in () if properties is None else properties:
        if fill.tag in (f"{A}noFill", f"{A}blipFill", f"{A}grpFill"):
            return None
        if fill.tag == f"{A}solidFill":
            return theme.drawing_colour(fill, under)
        if fill.tag in (f"{A}gradFill", f"{A}pattFill"):
            stops = [theme.drawing_colour(stop, under) or under for stop in fill.iter(f"{A}gs", f"{A}bgClr")]
            return mix(stops[0], stops[-1], 0.5) if stops else None
    from_style = child(child(shape, "{*}style"), f"{A}fillRef")
    return None if from_style is None or from_style.get("idx") == "0" else theme.drawing_colour(from_style, under)

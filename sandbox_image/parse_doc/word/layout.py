"""What is certain about where the body's text falls, without laying out its pages.

How far down the text has come is an upper bound, so that nothing in sight is taken to be past the first page or under a
shape. Only the text that a shape or a tab is aimed at is measured as a usual font sets it.
"""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from parse_doc.package import Element
from parse_doc.word.blocks import Paragraph, Span
from parse_doc.word.names import VAL, W, child, points, value
from parse_doc.word.shapes import WP, Stretch, covering_box
from parse_doc.word.styles import Format, Properties, Styles

if TYPE_CHECKING:
    from parse_doc.pictures import Paint

_LEADING, _USUAL_LEADING = 1.5, 1.2
_USUAL_SIZE = 12.0
_USUAL_SHARE = 0.7
"""Of its greatest width, what text takes in a usual font."""
_OF_UNKNOWN_HEIGHT = (
    *(W + name for name in ("tbl", "pict", "object", "ruby", "footnoteReference", "endnoteReference", "sectPr")),
    *(WP + name for name in ("inline", "wrapSquare", "wrapTight", "wrapThrough", "wrapTopAndBottom")),
    "{*}oMath",
)
_NARROW = re.compile("[ -$'-?a-ln-vx-z]")
_WORD = re.compile(r"\s*\S+|\s+")


class Page(NamedTuple):
    """A section's paper and margins, in points."""

    width: float
    height: float
    left: float
    right: float
    top: float
    bottom: float

    @classmethod
    def of(cls, section: Element | None) -> "Page":
        def length(tag: str, name: str, usual: float) -> float:
            setting = child(section, W + tag)
            return usual if setting is None else abs(points(setting.get(W + name), default=usual))

        margins = (length("pgMar", side, 72) for side in ("left", "right", "top", "bottom"))
        return cls(length("pgSz", "w", 612) or 612, length("pgSz", "h", 792) or 792, *margins)

    @property
    def text_width(self) -> float:
        return self.width - self.left - self.right

    @property
    def text_height(self) -> float:
        return self.height - self.top - self.bottom


class Layout:
    def __init__(
        self,
        body: Element,
        sections: list[Element],
        settings: Element | None,
        styles: Styles,
        paint: Callable[[Element], "Paint | None"],
    ) -> None:
        self._body, self._sections, self._styles, self._paint = body, sections, styles, paint
        self._pages = [Page.of(section) for section in sections] or [Page.of(None)]
        self.reach = max(page.width - page.left for page in self._pages)
        """How far from the left margin text can start, and still be on some page."""
        modes = () if settings is None else settings.iter(f"{W}compatSetting")
        mode = next((item.get(VAL) for item in modes if item.get(f"{W}name") == "compatibilityMode"), None)
        self._tabs_leave_page = mode in (None, "11", "12", "14")  # since Word 2013, such a tab wraps
        self._columns = any(c.get(f"{W}num", "1") != "1" for s in sections for c in s.iterchildren(f"{W}cols"))
        self._first_page = 0.8 * self._pages[0].text_height  # the rest is for borders, grids and automatic spacing
        self._last: Element | None = None
        self._used = math.inf if self._columns else 0.0
        """The most height that the paragraphs so far can take. It is counted only while they fit the first page."""
        self._covered = 0.0
        """The least height of an opaque shape that is left below the last paragraph."""

    def place(
        self, element: Element, paragraph: Paragraph, style: Format, drawings: list[Element], section: int
    ) -> None:
        """Take the next paragraph and its visible drawings, and hide what its tab stops or a shape put out of sight."""
        settings, counting = style.properties, self._used <= self._first_page
        if not (counting or drawings or self._covered > 0 or "tabs" in settings):
            return
        page, parent = self._pages[min(section, len(self._pages) - 1)], element.getparent()
        placed_freely = self._columns or "frame_x" in settings
        in_cell = parent is not None and parent.tag == f"{W}tc"
        if self._tabs_leave_page and "tabs" in settings and (in_cell or parent is self._body) and not placed_freely:
            cell = child(child(parent, f"{W}tcPr"), f"{W}tcW")
            fixed = cell is not None and cell.get(f"{W}type") == "dxa"
            _hide_past_tab(
                paragraph, settings, page, points(cell.get(f"{W}w")) if cell is not None and fixed else math.inf
            )
        if parent is not self._body:
            return
        height = usual = math.inf
        if not _has_unknown_height(element):
            mark = self._styles.look(style, child(child(element, f"{W}pPr"), f"{W}rPr"))
            size = max((mark.size, *(span.size for span in paragraph.spans)))
            # A word that does not fit leaves the end of its line empty.
            height = _height(paragraph, settings, page, 1.2 * max(size, _USUAL_SIZE), _LEADING * max(size, _USUAL_SIZE))
            if drawings or self._covered > 0:
                usual = _height(paragraph, settings, page, _USUAL_SHARE * size, _USUAL_LEADING * size)
            height += sum(abs(points(settings.get(side))) for side in ("before", "after"))
        if _neighbour(element, preceding=True) is not self._last or settings.get("new_page"):
            self._used, self._covered = math.inf, 0
        for anchor in () if placed_freely else (child(drawing, f"{WP}anchor") for drawing in drawings):
            box = None if anchor is None else covering_box(anchor, self._paint)
            if box and _spans_text(box[0], settings, page):
                self._covered = max(self._covered, _depth_covered(box[1], self._used, usual, page))
        if self._covered >= usual:
            for span in [paragraph.marker, *paragraph.spans] if paragraph.marker else paragraph.spans:
                span.hidden |= not (span.comment or (span.ours and span.text == "[image]"))
        self._used, self._covered, self._last = self._used + height, self._covered - height, element

    def is_one_page(self, margins: list[Element]) -> bool:
        """Whether the body, once read, is sure to be just a page 1 with this header and footer."""
        if self._last is None or _neighbour(self._last, preceding=False) is not None or len(self._sections) != 1:
            return False
        numbering = child(self._sections[0], f"{W}pgNumType")
        if numbering is not None and numbering.get(f"{W}start", "1") != "1":
            return False
        if value(self._sections[0], "type") == "evenPage" or any(map(_has_unknown_height, margins)):
            return False
        page = self._pages[0]
        texts = ["".join(line.itertext()) for root in margins for line in root.iter(f"{W}p")]
        lines = sum(1 + len(text) * _USUAL_SIZE // max(page.text_width, 1) for text in texts)
        return self._used + lines * 2 * _USUAL_SIZE <= self._first_page


def _neighbour(element: Element, preceding: bool) -> Element | None:
    """The nearest element on one side that can take room."""
    marks = (f"{W}bookmarkStart", f"{W}bookmarkEnd", f"{W}sectPr")
    return next((other for other in element.itersiblings(preceding=preceding) if other.tag not in marks), None)


def _has_unknown_height(element: Element) -> bool:
    # Word repeats each drawing as a `w:pict`, which it does not show.
    found = (item for item in element.iter(*_OF_UNKNOWN_HEIGHT) if not _is_fallback(item))
    breaks = (item.get(f"{W}type", "textWrapping") for item in element.iter(f"{W}br"))
    return next(found, None) is not None or any(kind != "textWrapping" for kind in breaks)


def _is_fallback(element: Element) -> bool:
    return next(element.iterancestors("{*}Fallback"), None) is not None


def _width(text: str, size: float) -> float:
    return size * (len(text) - 0.35 * len(_NARROW.findall(text)))


def _line_width(settings: Properties, page: Page) -> float:
    indents = (settings.get(side, 0.0) for side in ("left", "right", "first_line"))
    return page.text_width - sum(max(float(indent), 0.0) for indent in indents)


def _height(paragraph: Paragraph, settings: Properties, page: Page, letter: float, pitch: float) -> float:
    """Measure a paragraph's lines, given the width of a wide letter and the pitch of single spacing."""
    width = _line_width(settings, page) - (108 if paragraph.marker else 0)
    if width < 72 or "frame_x" in settings:
        return math.inf
    text = "".join(span.text for span in paragraph.spans)
    lines = sum(1 + int(_width(line, letter) / width) for line in re.split("[\t\n]", text))
    spacing = abs(points(settings.get("line")))
    return lines * (pitch * max(1, spacing / 12) if settings.get("lineRule") == "auto" else max(pitch, spacing))


def _hide_past_tab(paragraph: Paragraph, settings: Properties, page: Page, cell_width: float) -> None:
    """Hide the rest of the line after a tab, where the paragraph has no stop but those beyond the page's edge."""
    # A hanging indent is a stop too, unless the paragraph's number has used it.
    hangs = settings.get("first_line", 0) < 0 and not paragraph.marker
    stops = [(kind, place) for kind, place in settings["tabs"] if kind != "clear"]
    if not stops or hangs or settings.get("jc", "left") not in ("left", "start", "both"):
        return
    if any(kind not in ("left", "start") or place < page.width - page.left for kind, place in stops):
        return
    line = min(_line_width(settings, page), cell_width)
    room, arranged = 0.0, []
    for span in paragraph.spans:
        arranged.append(span)
        if span.hidden or span.ours:
            continue
        if span.text in ("\t", "\n"):
            room = line if span.text == "\t" and not room else -1.0 if span.text == "\t" else 0.0
        elif room > 0:
            fitting = 0
            for word in _WORD.finditer(span.text):
                if (room := room - _width(word[0], _USUAL_SHARE * span.size)) <= 0:
                    room = -1.0
                    break
                fitting = word.end()
            if fitting < len(span.text):
                arranged.append(Span(span.text[fitting:], span.context, span.emphasis, size=span.size))
                arranged[-1].anchored = span.anchored
            span.text, span.hidden = span.text[:fitting], True
    paragraph.spans[:] = arranged


def _spans_text(across: Stretch, settings: Properties, page: Page) -> bool:
    """Tell whether a shape reaches from one margin to the other."""
    left = across.start + (0 if across.origin == "page" else page.left)
    first = page.left + min(0, settings.get("left", 0), settings.get("left", 0) + settings.get("first_line", 0))
    last = page.width - page.right - min(0, settings.get("right", 0))
    return across.origin in ("page", "margin", "column") and left <= first and left + across.length >= last


def _depth_covered(down: Stretch, used: float, height: float, page: Page) -> float:
    """Measure how far a shape surely reaches below the top of its paragraph, which is at most `used` down the text."""
    if down.origin == "paragraph":
        return down.start + down.length if down.start <= 0 else 0
    top = down.start + (0 if down.origin == "page" else page.top)
    if down.origin not in ("page", "margin") or top > page.top:
        return 0
    reach = min(top + down.length - page.top, page.text_height)
    # One that fills the page covers its paragraph wherever that falls.
    return max(reach - used, min(height, reach) if reach == page.text_height else 0)

"""The text that an HTML email shows."""

import re
from dataclasses import dataclass, replace

from lxml import etree

from parse_doc import markup
from parse_doc.colour import BLACK, MIN_POINTS, WHITE, Colour, css_colour, invisible, parse_colour
from parse_doc.html_styles import Labels, Style, StyleSheets
from parse_doc.package import Element
from parse_doc.superscripts import raised

_UNDRAWN = {"head", "script", "style", "template", "title"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "ul", "ol", "blockquote", "pre", "hr"}
_LINES = {"div", "tr", "li", "dt", "dd", "section", "article", "header", "footer", "center", "address", "caption"}
_MAX_MARK = len("(1)(2)")
"""Longer text that is small and aligned to the top, such as a telephone number beside an icon, is no superscript."""
_LISTS = ("ol", "ul")
_POINTS = {"pt": 1.0, "px": 0.75, "em": 12.0, "rem": 12.0, "%": 0.12, "": 0.75}
# Edges of blocks collapse into one another, so they are marked first with characters that `drawn` text cannot hold.
_LINE, _PARAGRAPH, _SPACE = "\x01", "\x02", "\x03"
# Likewise the ends of struck text, which join up where they meet.
_STRIKE, _UNSTRIKE = "\x04", "\x05"
_BOXES = _PARAGRAPHS | _LINES | {"html", "body", "tbody", "thead", "tfoot", "td", "th"}


@dataclass(frozen=True)
class _Look:
    ink: Colour | None = BLACK
    paper: Colour | None = WHITE
    """Like `ink`, None if we cannot tell."""
    points: float = 12.0
    removed: bool = False
    preformatted: bool = False
    struck: bool = False
    superscript: bool = False

    @property
    def hidden(self) -> bool:
        faint = self.ink is not None and self.paper is not None and invisible(self.ink, self.paper)
        return self.removed or self.points < MIN_POINTS or faint


def html_text(source: str, show_hidden: bool) -> tuple[str, int]:
    """The escaped text of a page, and how many of its characters its styles hide."""
    parser = etree.HTMLParser(encoding="utf-8", no_network=True, remove_comments=True, remove_pis=True, huge_tree=True)
    root = etree.fromstring(source.encode(errors="replace") or b" ", parser)
    if root is None:
        return "", 0
    page = _Page(root, show_hidden)
    text = re.sub(f"{_UNSTRIKE}([ {_SPACE}]*){_STRIKE}", r"\1", _settle(page.element(root, _Look(), Labels(root, {}))))
    text = markup.escape(text.replace(_SPACE, " ").replace(_STRIKE, "~~").replace(_UNSTRIKE, "~~"))
    for number, hidden in enumerate(text.split("\uffff")):
        text = hidden if number == 0 else text + markup.hidden(page.concealed[number - 1]) + hidden
    return text, page.hidden_chars


class _Page:
    def __init__(self, root: Element, show_hidden: bool) -> None:
        self._sheets = StyleSheets(root)
        self._show_hidden = show_hidden
        self.hidden_chars = 0
        self.concealed: list[str] = []
        """Each is put back at its U+FFFF once the rest is escaped, or our own label would be escaped too."""

    def element(self, element: Element, outer: _Look, labels: Labels) -> str:
        tag = str(element.tag)
        if tag in _UNDRAWN:
            return ""
        style = self._sheets.style(element)
        look = _look(element, style, outer)
        # An item that is not displayed takes no number, while one that is empty or invisible does.
        counts = tag == "li" and style.get("display") != "none" and element.get("hidden") is None
        label = labels.take(element, style) if counts else None
        if tag in _LISTS:
            labels = Labels(element, style)
        pieces = [self._text(element.text, look)]
        for child in element:
            piece = self.element(child, look, labels)
            if child.tag in ("td", "th") and element.find(".//table") is None:
                piece = f"| {' '.join(_settle(piece).split())} "
            elif tag in _LISTS and child.tag in _LISTS:
                # Gmail and Outlook put a sub-list beside its item, and not inside it.
                piece = _indented(f"{_PARAGRAPH}\n{_settle(piece)}") + _PARAGRAPH
            pieces += [piece, self._text(child.tail, look)]
        text = "".join(pieces)
        if tag == "br":
            return "\n"
        if tag == "blockquote":
            text = "\n".join(f"> {line}" for line in _settle(text).split("\n"))
        elif label is not None and (item := _settle(text)):
            text = label + _indented(item)
        elif tag == "a" and text.strip():
            link = markup.drawn(element.get("href", "")).replace("\uffff", "")
            if self._show_hidden and link.startswith("http") and link.rstrip("/") not in text:
                text += f" <{link}>"
        edge = _PARAGRAPH if tag in _PARAGRAPHS else _LINE if tag in _LINES else ""
        return edge + text + edge

    def _text(self, raw: str | None, look: _Look) -> str:
        self.hidden_chars += markup.smuggled_chars(raw or "")
        text = markup.drawn(raw or "").replace("\uffff", "")
        text = text.replace(" ", _SPACE) if look.preformatted else re.sub(r"\s+", " ", text)
        if look.superscript:
            text = raised(text)
        if not (look.hidden and text.strip()):
            return re.sub(r"\S(?:.*\S)?", f"{_STRIKE}\\g<0>{_UNSTRIKE}", text) if look.struck else text
        self.hidden_chars += len(text.strip())
        if not self._show_hidden:
            return ""
        self.concealed.append(markup.escape(text.replace(_SPACE, " ").strip()))
        return "\uffff"


def _indented(text: str) -> str:
    return re.sub("\n(?=.)", "\n" + _SPACE * 2, text)


def _settle(text: str) -> str:
    def gap(match: re.Match[str]) -> str:
        if match[0].isspace() and "\n" not in match[0]:
            return " "
        return "\n\n" if _PARAGRAPH in match[0] or match[0].count("\n") > 1 else "\n"

    return re.sub(f"[ \n{_LINE}{_PARAGRAPH}]+", gap, text).strip()


def _look(element: Element, style: Style, outer: _Look) -> _Look:
    ink, paper = style.get("color") or element.get("color"), outer.paper
    background = style.get("background-color") or style.get("background") or element.get("bgcolor")
    if background and background not in ("none", "transparent"):
        paper = _colour(background, paper)
    elif element.get("background") or "background-image" in style:
        paper = None
    named_size = re.sub(r"^(?:x+-)?(?:small|medium|large)$|^initial$", "12pt", style.get("font-size", ""))
    size = re.fullmatch(r"(\d*\.?\d+)(pt|px|r?em|%|)", named_size)
    removed = (
        element.get("hidden") is not None
        or style.get("display") == "none"
        or style.get("visibility") == "hidden"
        or style.get("opacity") == "0"
    )
    points = float(size[1]) * _POINTS[size[2]] if size else outer.points
    lines = style.get("text-decoration-line", "line-through" if element.tag in ("s", "strike", "del") else "")
    return replace(
        outer,
        ink=outer.ink if ink in (None, "", "inherit", "currentcolor") else _colour(ink or "", paper),
        paper=paper,
        points=points,
        removed=outer.removed or removed,
        preformatted=outer.preformatted or element.tag == "pre",
        struck=outer.struck or "line-through" in lines,
        superscript=outer.superscript or _is_raised(element, style, smaller=points < outer.points),
    )


def _is_raised(element: Element, style: Style, smaller: bool) -> bool:
    # In a cell or a box, `vertical-align` only says where the content sits.
    if element.tag in _BOXES or style.get("display", "inline") != "inline":
        return False
    place = style.get("vertical-align", "super" if element.tag == "sup" else "")
    lifted = (
        place in ("top", "text-top")
        or re.match(r"0*\.?0*[1-9]", place) is not None
        or (style.get("position") == "relative" and style.get("top", "").startswith("-"))
    )
    smaller = smaller or element.tag in ("sup", "small") or style.get("font-size", "").endswith(("small", "smaller"))
    if lifted and smaller and len("".join(map(str, element.itertext())).strip()) <= _MAX_MARK:
        return True
    return "super" in (place, style.get("font-variant-position"))


def _colour(value: str, under: Colour | None) -> Colour | None:
    """Read a colour in CSS, or in the bare hex that `bgcolor` allows."""
    return css_colour(value, under or WHITE) or parse_colour(value)

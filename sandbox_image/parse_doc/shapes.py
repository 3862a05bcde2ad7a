"""Text in DrawingML shapes, which slides and worksheets share, and the tally of what in it is seen."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple
from unicodedata import normalize

from parse_doc import markup
from parse_doc.colour import BLACK, MIN_POINTS, WHITE, Colour, Theme, invisible
from parse_doc.drawings import chart_text, diagram_text
from parse_doc.package import A, Element, Package, R, integer, unescape
from parse_doc.superscripts import raised
from parse_doc.word.equations import linear
from parse_doc.word.names import M
from parse_doc.word.numerals import numeral
from parse_doc.word.symbols import SYMBOL_FONTS, as_drawn

Papers = tuple[Colour, ...]
"""The colours that may lie behind some text. Empty if we cannot tell, as on a picture."""

_FILLS = tuple(A + name for name in ("solidFill", "gradFill", "pattFill", "blipFill", "grpFill", "noFill"))
_BULLETS = tuple(A + name for name in ("buNone", "buAutoNum", "buChar", "buBlip"))
_NUMERALS = {"alphaLc": "lowerLetter", "alphaUc": "upperLetter", "romanLc": "lowerRoman", "romanUc": "upperRoman"}
_TICKS = "✓✔✗✘☐☒☑"


class Piece(NamedTuple):
    text: str
    visible: bool
    struck: bool = False


def only_if(shown: bool, pieces: list[Piece]) -> list[Piece]:
    """Hide all the pieces unless what holds them is `shown`."""
    return pieces if shown else [piece._replace(visible=False) for piece in pieces]


class Tally:
    """Writes pieces out, escaped, and keeps count of what was hidden and whether anything was seen."""

    def __init__(self, show_hidden: bool) -> None:
        self.shows_hidden = show_hidden
        self.hidden_chars = 0
        self.blank = True

    def write(self, pieces: Sequence[Piece]) -> str:
        if len(pieces) == 1:
            return self._one(*pieces[0]).strip()
        kept = []
        for piece in pieces:
            if piece.visible or self.shows_hidden or piece.text.isspace():
                kept.append(piece)
            else:
                self.hidden_chars += len(piece.text.strip())
        return "".join(
            self._one("".join(piece.text for piece in group), visible, struck)
            for (visible, struck), group in groupby(kept, key=lambda piece: (piece.visible, piece.struck))
        ).strip()

    def _one(self, text: str, visible: bool, struck: bool) -> str:
        if not (text.isascii() and text.isprintable() and "{" not in text and "}" not in text):
            self.hidden_chars += markup.smuggled_chars(text)
            text = markup.escape(text)
        if not text or text.isspace():
            return text
        if not visible:
            self.hidden_chars += len(text.strip())
            return markup.hidden(text.strip()) if self.shows_hidden else ""
        self.blank = False
        return f"~~{text}~~" if struck else text


class ShapeText:
    def __init__(self, theme: Theme) -> None:
        self._theme = theme

    def fill(self, shape: Element, behind: Papers) -> Papers | None:
        """What a shape is painted with; None if it lets what is behind it show."""
        for properties in shape.iterchildren("{*}spPr", "{*}tcPr", "{*}bgPr"):
            for fill in properties.iterchildren(*_FILLS):
                return None if fill.tag == f"{A}noFill" else self._colours(fill, behind)
        for reference in (shape.find(f"{{*}}style/{A}fillRef"), shape.find("{*}bgRef")):
            if reference is not None and integer(reference.get("idx")):
                return tuple(filter(None, [self._theme.drawing_colour(reference)]))
        return None

    def pieces(self, shape: Element, papers: Papers, inherited: Sequence[Element] = ()) -> list[Piece]:
        """The shape's paragraphs, a line each. `inherited` are list styles to fall back on, nearest first."""
        body = shape.find("{*}txBody")
        if body is None:
            return []
        fit = body.find(f"{A}bodyPr/{A}normAutofit")
        scale = 1.0 if fit is None else integer(fit.get("fontScale"), 100_000) / 100_000
        shape_ink = self._theme.drawing_colour(shape.find(f"{{*}}style/{A}fontRef"))
        own_lists = body.findall(f"{A}lstStyle")
        counters: dict[int, int] = {}
        pieces = []
        for paragraph in body.iterchildren(f"{A}p"):
            settings = paragraph.findall(f"{A}pPr")
            level = max(0, min(8, integer(settings[0].get("lvl")))) if settings else 0
            near, far = (
                [found for styles in lists for found in styles.iterchildren(f"{A}lvl{level + 1}pPr")]
                for lists in (own_lists, inherited)
            )
            line = []
            for run in paragraph.iterchildren(f"{A}r", f"{A}fld", f"{A}br", "{*}m"):
                own = run.findall(f".//{A}rPr")[:1] + _run_defaults(settings + near)
                chain = own + _run_defaults(far)
                points = next((integer(item.get("sz")) / 100 for item in chain if item.get("sz")), 18) * scale
                inks = self._inks(own, papers)
                if inks is None:
                    inks = (shape_ink,) if shape_ink else self._inks(chain, papers)
                    inks = (self._theme.colour("tx1") or BLACK,) if inks is None else inks
                linked = run.find(f"{A}rPr/{A}hlinkClick") is not None  # drawn in the theme's link colour
                stands_out = not papers or linked or any(not invisible(i, paper) for i in inks for paper in papers)
                outlined = run.find(f"{A}rPr/{A}ln/{A}solidFill") is not None and not inks
                struck = bool(own) and own[0].get("strike", "noStrike") != "noStrike"
                text = _run_text(run, chain)
                shift = next((item.get("baseline", "") for item in chain if item.get("baseline")), "")
                text = raised(text) if integer(shift.removesuffix("%")) > 0 else text
                line.append(Piece(text, points >= MIN_POINTS and (stands_out or outlined), struck))
            if any(piece.text.strip() for piece in line):
                marker = _marker(settings + near + far, level, counters)
                pieces += [Piece(marker, True)] if any(piece.visible for piece in line) else []
                pieces += [*line, Piece("\n", True)]
        return pieces

    def graphic(self, package: Package, part: str, frame: Element, live: bool = False) -> tuple[str, list[Piece]]:
        """What kind of graphic a frame in `part` holds, and its text.

        A `live` chart is redrawn from cells, so the copy of them that it stores is never seen.
        """
        for link in frame.iter("{*}chart", "{*}relIds"):
            is_chart = link.get(f"{R}id") is not None
            if target := package.target(part, link.get(f"{R}id" if is_chart else f"{R}dm")):
                root = package.xml(target)
                if not is_chart:
                    return "Diagram", [Piece("\n".join(diagram_text(root)), True)]
                for cache in (
                    list(root.iter("{*}strCache", "{*}numCache", "{*}multiLvlStrCache", "{*}lvl")) if live else ()
                ):
                    cache.clear()
                concealed = self._take_concealed(root)
                lines = [line for line in chart_text(root) if not line.endswith(": ")]
                return "Chart", [Piece("\n".join(lines), True), *concealed]
        return "Graphic", []

    def _take_concealed(self, chart: Element) -> list[Piece]:
        pieces = []
        for run in chart.iter(f"{A}r"):
            papers = next((fill for holder in run.iterancestors() if (fill := self.fill(holder, ())) is not None), None)
            chain = run.findall(f"{A}rPr") + run.findall(f"../{A}pPr/{A}defRPr")
            points = next((integer(item.get("sz")) / 100 for item in chain if item.get("sz")), 10)
            inks = self._inks(chain, ())
            faint = inks is not None and papers != () and all(invisible(i, p) for i in inks for p in papers or [WHITE])
            for text in run.iterchildren(f"{A}t") if faint or points < MIN_POINTS else ():
                pieces.append(Piece(text.text or "", False))
                text.text = ""
        return pieces

    def _inks(self, chain: list[Element], papers: Papers) -> tuple[Colour, ...] | None:
        for properties in chain:
            for fill in properties.iterchildren(*_FILLS):
                return () if fill.tag == f"{A}noFill" else self._colours(fill, papers) or (BLACK, WHITE)
        return None

    def _colours(self, fill: Element, behind: Papers) -> Papers:
        holders = [fill] if fill.tag == f"{A}solidFill" else fill.iter(f"{A}gs", f"{A}fgClr", f"{A}bgClr")
        under = behind[0] if behind else WHITE
        return tuple(filter(None, (self._theme.drawing_colour(holder, under) for holder in holders)))


def _run_text(run: Element, chain: list[Element]) -> str:
    if run.tag == f"{A}br":
        return "\n"
    if not str(run.tag).startswith(A):
        # PowerPoint stores a variable as one of Unicode's mathematical letters.
        return re.sub("[ℎ\U0001d400-\U0001d7ff]", lambda letter: normalize("NFKC", letter[0]), _equation(run))
    text = unescape(run.findtext(f"{A}t", "")).replace("\v", "\n")
    latin, symbols = (
        next((font.get("typeface", "").lower() for item in chain for font in item.iterchildren(A + tag)), "")
        for tag in ("latin", "sym")
    )
    # The symbol font draws only the private codes.
    text = re.sub("[\uf020-\uf0ff]+", lambda codes: as_drawn(codes[0], symbols or latin), text)
    return as_drawn(text, latin) if latin in SYMBOL_FONTS else text


def _equation(element: Element) -> str:
    if element.tag == f"{M}t":
        return element.text or ""
    parts = linear(element) if str(element.tag).startswith(M) else element
    return "".join(part if isinstance(part, str) else _equation(part) for part in parts)


def _run_defaults(paragraph_styles: list[Element]) -> list[Element]:
    return [found for style in paragraph_styles for found in style.iterchildren(f"{A}defRPr")]


def _marker(chain: list[Element], level: int, counters: dict[int, int]) -> str:
    bullet = next((found for settings in chain for found in settings.iterchildren(*_BULLETS)), None)
    numbered = bullet is not None and bullet.tag == f"{A}buAutoNum"
    for finished in [other for other in counters if other > level or (other == level and not numbered)]:
        del counters[finished]
    if bullet is None or bullet.tag == f"{A}buNone":
        return "  " * level
    if not numbered:
        fonts = (font.get("typeface", "") for settings in chain for font in settings.iterchildren(f"{A}buFont"))
        sign = as_drawn(bullet.get("char", "-")[:1], next(fonts, "").lower())
        return "  " * level + f"{sign if sign and sign in _TICKS else '-'} "
    number = counters[level] = counters.get(level, max(1, min(32767, integer(bullet.get("startAt"), 1))) - 1) + 1
    scheme = bullet.get("type", "")
    layout = "({}) " if scheme.endswith("ParenBoth") else "{}) " if scheme.endswith("ParenR") else "{}. "
    return "  " * level + layout.format(numeral(number, _NUMERALS.get(scheme[:7], "decimal")))

"""Resolve defaults, table, paragraph and character styles and direct formatting into how a run looks."""

import re
from typing import Any, NamedTuple

from parse_doc.colour import BLACK, MIN_POINTS, WHITE, Colour, Theme, invisible, mix, parse_colour, tint
from parse_doc.package import Element, integer
from parse_doc.word.blocks import BOLD, ITALIC, STRIKE, UNDERLINE, Context, starts_off_page
from parse_doc.word.names import VAL, W14, W, child, is_on, number, points, value

# Set by two kinds of style at once, these cancel out.
_TOGGLES = ("b", "i", "caps", "strike", "vanish")
_QUOTATION_STYLE = re.compile(r"quot(e|ation)|block ?text", re.IGNORECASE)
_QUOTATION_INDENT = 18
"""Points on both sides, with which a lawyer sets off a quotation by hand."""
_MAX_STYLE_CHAIN = 200
_MAX_MARK_POINTS = 8
Properties = dict[str, Any]
"""Only what the element sets, so that a later layer overrides an earlier one by a plain merge. Values are hashable."""

_SWITCHES = {W + name: name for name in ("b", "i", "caps", "strike", "dstrike", "vanish", "cs", "rtl")}
_WORDS = {W + name: name for name in ("rStyle", "u", "vertAlign", "highlight", "sz", "szCs", "w", "spacing", "fitText")}
_WORDS[f"{W}position"] = "position"
_COLOUR, _FONTS, _SHADING, _TEXT_FILL = f"{W}color", f"{W}rFonts", f"{W}shd", f"{W14}textFill"
_RUN_CHANGE, _ASCII = f"{W}rPrChange", f"{W}ascii"
_STYLE, _NUMBERING, _SPACING, _INDENT = f"{W}pStyle", f"{W}numPr", f"{W}spacing", f"{W}ind"
_OUTLINE, _FRAME, _PARAGRAPH_CHANGE = f"{W}outlineLvl", f"{W}framePr", f"{W}pPrChange"
_LINE, _LINE_RULE, _TABS, _ALIGNMENT = f"{W}line", f"{W}lineRule", f"{W}tabs", f"{W}jc"
_GAPS = {f"{W}before": "before", f"{W}after": "after"}
_BREAKS = {f"{W}pageBreakBefore": "new_page", f"{W}keepLines": "unbroken"}


class Look(NamedTuple):
    emphasis: int
    size: float
    vanished: bool
    """Marked as hidden text, so that it takes no room and its notes and comments go with it."""
    illegible: bool
    """Too small, too squeezed or off the page."""
    faint: Colour | None
    """The text's colour, if that cannot be told from its background."""
    on_page: bool
    caps: bool
    superscript: bool
    font: str
    fit_width: float


class Format:
    """A paragraph's resolved properties, shared by all paragraphs that are formatted alike."""

    def __init__(self, properties: Properties, run_layers: list[Properties], context: Context) -> None:
        self.properties = properties
        self.run_layers = run_layers
        self.background: Colour = properties.get("shading") or context.background
        self.on_page = context.on_page and not properties.get("shading")
        level = properties.get("outline", 9)
        self.heading: int = min(level + 1, 6) if 0 <= level < 9 else 0
        is_inset = min(properties.get("left", 0), properties.get("right", 0)) >= _QUOTATION_INDENT
        is_running_text = properties.get("jc") not in ("center", "right") and properties.get("first_line", 0) >= 0
        self.quoted: bool = properties.get("quote_style", False) or (is_inset and is_running_text)
        self.looks: dict[tuple[object, ...], Look] = {}


class Styles:
    def __init__(self, root: Element | None, theme: Theme, page: tuple[float, float], original: bool) -> None:
        self._theme = theme
        self._page = page
        self._original = original
        self._elements: dict[tuple[str, str], Element] = {}
        self._default_ids: dict[str, str] = {}
        for style in () if root is None else root.iterchildren(f"{W}style"):
            kind, style_id = style.get(f"{W}type", "paragraph"), style.get(f"{W}styleId", "")
            self._elements[kind, style_id] = style
            if is_on(style.get(f"{W}default", "0")):
                self._default_ids[kind] = style_id
        defaults = child(root, f"{W}docDefaults")
        self._run_defaults = run_properties(child(child(defaults, f"{W}rPrDefault"), f"{W}rPr"), theme)
        self._paragraph_defaults = paragraph_properties(child(child(defaults, f"{W}pPrDefault"), f"{W}pPr"), theme)
        self._resolved: dict[tuple[str, str | None, str], tuple[Properties, Properties]] = {}
        self._formats: dict[tuple[object, ...], Format] = {}

    def paragraph(self, element: Element | None, context: Context, original: bool = False) -> Format:
        """The format of a paragraph whose `w:pPr` is `element`."""
        direct = paragraph_properties(element, self._theme, original or self._original)
        key = (context.background, context.on_page, context.table_styles, *direct.items())
        if key not in self._formats:
            table_paragraph: Properties = {}
            table_run: Properties = {}
            for style_id, region in context.table_styles:
                paragraph, run = self._style("table", style_id, region)
                table_paragraph |= paragraph
                table_run |= run
            paragraph, run = self._style("paragraph", direct.get("style"))
            merged = layered(self._paragraph_defaults, table_paragraph, paragraph, direct)
            if "numId" in direct:
                merged.pop("numbered_by", None)
            if "ilvl" in direct:
                merged["direct_level"] = True
            self._formats[key] = Format(merged, [table_run, run], context)
        return self._formats[key]

    def look(self, paragraph: Format, element: Element | None, override: Element | None = None) -> Look:
        """The look of a run whose `w:rPr` is `element`. A list level's `w:rPr` overrides it, for the number."""
        direct = run_properties(element, self._theme, self._original)
        if override is not None:
            direct |= run_properties(override, self._theme)
        key = tuple(direct.items())
        look = paragraph.looks.get(key)
        if look is None:
            look = paragraph.looks[key] = self._look(paragraph, direct)
        return look

    def cell_shading(self, table_styles: tuple[tuple[str, str], ...]) -> Colour | None:
        for style_id, region in reversed(table_styles):
            properties = self._style("table", style_id, region)[0]
            if "cell_shading" in properties:
                colour: Colour | None = properties["cell_shading"]
                return colour
        return None

    def band_sizes(self, style_id: str) -> tuple[int, int]:
        properties = self._style("table", style_id)[0]
        return properties.get("tblStyleRowBandSize", 1), properties.get("tblStyleColBandSize", 1)

    def list_of(self, style_id: str) -> int:
        """The list that a numbering style stands for."""
        return int(self._style("numbering", style_id)[0].get("numId", 0))

    def _style(self, kind: str, style_id: str | None, region: str = "") -> tuple[Properties, Properties]:
        """A style's paragraph and run properties, with those of the styles that it is based on."""
        key = (kind, style_id, region)
        if key not in self._resolved:
            paragraph: Properties = {}
            run: Properties = {}
            for style in self._lineage(kind, style_id):
                regions = (part for part in style.iterchildren(f"{W}tblStylePr") if part.get(f"{W}type") == region)
                for source in regions if region else (style,):
                    paragraph = layered(paragraph, self._own_properties(source))
                    run |= run_properties(child(source, f"{W}rPr"), self._theme, self._original)
            # Word knows its built-in headings even when a file does not define them.
            if (kind, style_id) not in self._elements and re.fullmatch(r"Heading[1-9]", style_id or ""):
                paragraph["outline"] = int(str(style_id)[-1]) - 1
            if (kind, style_id) not in self._elements and _QUOTATION_STYLE.search(style_id or ""):
                paragraph["quote_style"] = True
            self._resolved[key] = paragraph, run
        return self._resolved[key]

    def _lineage(self, kind: str, style_id: str | None) -> list[Element]:
        if (kind, style_id) not in self._elements:
            style_id = self._default_ids.get(kind)
        chain: list[Element] = []
        while len(chain) < _MAX_STYLE_CHAIN:
            style = None if style_id is None else self._elements.get((kind, style_id))
            if style is None or style in chain:
                break
            chain.append(style)
            style_id = value(style, "basedOn")
        return chain[::-1]

    def _own_properties(self, style: Element) -> Properties:
        found = paragraph_properties(child(style, f"{W}pPr"), self._theme, self._original)
        if "numId" in found:
            found["numbered_by"] = style.get(f"{W}styleId")
        if named := re.fullmatch(r"heading ([1-9])|title", (value(style, "name") or "").lower()):
            found["outline"] = int(named[1] or 1) - 1
        if _QUOTATION_STYLE.search(value(style, "name") or ""):
            found["quote_style"] = True
        for holder in style.iterchildren(f"{W}tblPr", f"{W}tcPr"):
            if (fill := child(holder, f"{W}shd")) is not None:
                found["cell_shading"] = shading(fill, self._theme)
            for name in ("tblStyleRowBandSize", "tblStyleColBandSize"):
                if size := number(holder, name):
                    found[name] = size
        return found

    def _look(self, paragraph: Format, direct: Properties) -> Look:
        layers = [*paragraph.run_layers, self._style("character", direct.get("rStyle"))[1]]
        run = dict(self._run_defaults)
        for layer in layers:
            run |= layer
        for name in _TOGGLES:
            if settings := [layer[name] for layer in layers if name in layer]:
                run[name] = sum(settings) % 2 == 1
        run |= direct

        # A size of 0, which python-docx writes for `font.size = 11`, is drawn as if no size were set.
        size = points(run.get("sz"), 2) or 10
        if run.get("cs") or run.get("rtl"):
            size = points(run.get("szCs"), 2, default=size)
        highlight = parse_colour(run.get("highlight"))
        own_background = highlight or run.get("shading")
        background = own_background or paragraph.background
        colour = run.get("colour")
        if "fill" in run:
            colour = text_fill(run["fill"], self._theme, background) or colour
        if colour is None and highlight:
            # Automatic text turns white on dark shading, but takes no notice of a highlight.
            under = run.get("shading") or paragraph.background
            colour = BLACK if sum(under) > 180 else None
        shifted_out = paragraph.properties.get("lineRule") == "exact" and abs(points(run.get("position"), 2)) > 72
        return Look(
            emphasis=(BOLD if run.get("b") and not paragraph.heading else 0)
            | (ITALIC if run.get("i") else 0)
            | (UNDERLINE if run.get("u") not in (None, "none") else 0)
            | (STRIKE if run.get("strike") or run.get("dstrike") else 0),
            size=size,
            vanished=bool(run.get("vanish")),
            illegible=size < MIN_POINTS
            or shifted_out
            or _squeezed(run, size)
            or self._out_of_sight(paragraph.properties, size),
            faint=colour if colour and invisible(colour, background) else None,
            on_page=paragraph.on_page and not own_background,
            caps=bool(run.get("caps")),
            superscript=run.get("vertAlign") == "superscript" or _is_lifted(run, size),
            font=run.get("font", "").lower(),
            fit_width=points(run.get("fitText")),
        )

    def _out_of_sight(self, paragraph: Properties, size: float) -> bool:
        """Whether the paragraph is off the page, or its lines are too low to show letters of this size."""
        width, height = self._page
        left = paragraph.get("left", 0)
        indents = (left, left + paragraph.get("first_line", 0), min(paragraph.get("right", 0), 0))
        if any(starts_off_page(indent, width) for indent in indents) or abs(paragraph.get("frame_x", 0)) >= width:
            return True
        if abs(paragraph.get("frame_y", 0)) >= height or 0 < paragraph.get("frame_height", 0) < 0.3 * size:
            return True
        line = abs(points(paragraph.get("line")))
        if paragraph.get("lineRule") == "exact":
            return 0 < line < min(0.3 * size, 6)
        return paragraph.get("lineRule") == "auto" and 0 < line < 0.25 * 12


def _is_lifted(run: Properties, size: float) -> bool:
    """Files converted from PDF make a superscript by hand, from small text and a raised position."""
    return size <= _MAX_MARK_POINTS and points(run.get("position"), 2) >= 0.35 * size


def _squeezed(run: Properties, size: float) -> bool:
    """Whether scaling or condensing leaves the letters too narrow, or piled on one another."""
    scale = integer((run.get("w") or "").removesuffix("%"), 100) or 100
    letter = 0.5 * size * scale / 100
    advance = letter + min(0.0, points(run.get("spacing")))
    return advance < 1.2 or advance < 0.4 * letter


def run_properties(element: Element | None, theme: Theme, original: bool = False) -> Properties:
    """`original` asks for the properties as they were before a tracked change of format."""
    found: Properties = {}
    for setting in () if element is None else element:
        tag = setting.tag
        if tag in _WORDS:
            found[_WORDS[tag]] = setting.get(VAL)
        elif tag in _SWITCHES:
            found[_SWITCHES[tag]] = is_on(setting.get(VAL))
        elif tag == _FONTS:
            if font := setting.get(_ASCII):
                found["font"] = font
        elif tag == _COLOUR:
            found["colour"] = themed_colour(setting, theme, "val")
        elif tag == _SHADING:
            found["shading"] = shading(setting, theme)
        elif tag == _TEXT_FILL:
            found["fill"] = setting
        elif tag == _RUN_CHANGE and original:
            return run_properties(child(setting, f"{W}rPr"), theme)
    return found


def paragraph_properties(element: Element | None, theme: Theme, original: bool = False) -> Properties:
    found: Properties = {}
    for setting in () if element is None else element:
        tag = setting.tag
        if tag == _STYLE:
            found["style"] = setting.get(VAL)
        elif tag == _SPACING:
            if line := setting.get(_LINE):
                found["line"] = line
                found["lineRule"] = setting.get(_LINE_RULE, "auto")
            for attribute, name in _GAPS.items():
                if gap := setting.get(attribute):
                    found[name] = gap
        elif tag == _ALIGNMENT:
            found["jc"] = setting.get(VAL)
        elif tag in _BREAKS:
            found[_BREAKS[tag]] = is_on(setting.get(VAL))
        elif tag == _TABS:
            found["tabs"] = tuple((stop.get(VAL), points(stop.get(f"{W}pos"))) for stop in setting)
        elif tag == _NUMBERING:
            for part in setting.iterchildren(f"{W}numId", f"{W}ilvl"):
                found["numId" if part.tag == f"{W}numId" else "ilvl"] = integer(part.get(VAL))
        elif tag == _INDENT:
            if left := setting.get(f"{W}left") or setting.get(f"{W}start"):
                found["left"] = points(left)
            if right := setting.get(f"{W}right") or setting.get(f"{W}end"):
                found["right"] = points(right)
            if hanging := setting.get(f"{W}hanging"):
                found["first_line"] = -points(hanging)
            elif first_line := setting.get(f"{W}firstLine"):
                found["first_line"] = points(first_line)
        elif tag == _OUTLINE:
            found["outline"] = integer(setting.get(VAL), 9)
        elif tag == _SHADING:
            found["shading"] = shading(setting, theme)
        elif tag == _FRAME:
            found["frame_x"], found["frame_y"] = points(setting.get(f"{W}x")), points(setting.get(f"{W}y"))
            if setting.get(f"{W}hRule") == "exact":
                found["frame_height"] = points(setting.get(f"{W}h"))
        elif tag == _PARAGRAPH_CHANGE and original:
            return paragraph_properties(child(setting, f"{W}pPr"), theme)
    return found


def layered(*layers: Properties) -> Properties:
    """Paragraph properties, weakest first. Tab stops add up, where everything else overrides."""
    found: Properties = {}
    for layer in layers:
        inherited = found.get("tabs", ())
        found |= layer
        if "tabs" in layer:
            kinds = {place: kind for kind, place in (*inherited, *layer["tabs"])}
            found["tabs"] = tuple((kind, place) for place, kind in kinds.items())
    return found


def shading(element: Element | None, theme: Theme) -> Colour | None:
    """The colour that a `w:shd` paints, its pattern blended in. None if it is transparent."""
    if element is None or (pattern := element.get(VAL, "clear")) == "nil":
        return None
    fill = themed_colour(element, theme, "fill")
    if pattern == "clear":
        return fill
    cover = 1.0 if pattern == "solid" else integer(pattern.removeprefix("pct"), 25 if "thin" in pattern else 50) / 100
    return mix(themed_colour(element, theme, "color") or BLACK, fill or WHITE, cover)


def themed_colour(element: Element, theme: Theme, attribute: str) -> Colour | None:
    """Word paints the theme's colour where one is named, whatever the literal value beside it says."""
    slot, prefix = ("themeFill", "themeFill") if attribute == "fill" else ("themeColor", "theme")
    name = element.get(W + slot)
    colour = theme.colour(name) if name else None
    if colour is None:
        return parse_colour(element.get(W + attribute))
    for suffix, direction in (("Tint", 1), ("Shade", -1)):
        try:
            return tint(colour, direction * (1 - int(element.get(W + prefix + suffix, "")[:2], 16) / 255))
        except ValueError:
            continue
    return colour


def text_fill(element: Element, theme: Theme, background: Colour) -> Colour | None:
    """The colour of a `w14:textFill`, which overrides the run's own."""
    if child(element, f"{W14}noFill") is not None:
        outline = child(element.getparent(), f"{W14}textOutline")
        return theme.drawing_colour(child(outline, f"{W14}solidFill"), background) or background
    stops = [theme.drawing_colour(stop, background) for stop in element.iter(f"{W14}solidFill", f"{W14}gs")]
    return max(filter(None, stops), key=lambda stop: abs(sum(stop) - sum(background)), default=None)

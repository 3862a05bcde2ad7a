"""Cell formats: fonts, fills and number formats, with theme and indexed colours resolved."""

import math
from typing import NamedTuple

from parse_doc.colour import BLACK, WHITE, Colour, Theme, mix, parse_colour, tint
from parse_doc.excel.addresses import Position
from parse_doc.excel.model import Font, S, Table
from parse_doc.package import Element, flag, integer
from parse_doc.word.symbols import SYMBOL_FONTS

_THEME_SLOTS = ("lt1", "dk1", "lt2", "dk2", *(f"accent{number}" for number in range(1, 7)), "hlink", "folHlink")
_OFFICE_THEME = "FFFFFF 000000 E7E6E6 44546A 4472C4 ED7D31 A5A5A5 FFC000 5B9BD5 70AD47 0563C1 954F72"
_PALETTE = """
    000000 FFFFFF FF0000 00FF00 0000FF FFFF00 FF00FF 00FFFF 000000 FFFFFF FF0000 00FF00 0000FF FFFF00 FF00FF 00FFFF
    800000 008000 000080 808000 800080 008080 C0C0C0 808080 9999FF 993366 FFFFCC CCFFFF 660066 FF8080 0066CC CCCCFF
    000080 FF00FF FFFF00 00FFFF 800080 800000 008080 0000FF 00CCFF CCFFFF CCFFCC FFFF99 99CCFF FF99CC CC99FF FFCC99
    3366FF 33CCCC 99CC00 FFCC00 FF9900 FF6600 666699 969696 003366 339966 003300 333300 993300 993366 333399 333333
    000000 FFFFFF
"""
_FORMAT_COLOURS = ("Black", "White", "Red", "Green", "Blue", "Yellow", "Magenta", "Cyan")
_PATTERN_COVER = {"solid": 1.0, "darkGray": 0.75, "mediumGray": 0.5, "gray125": 0.125, "gray0625": 0.0625}
# fmt: off
_NUMBER_FORMATS = {
    1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00", 5: '"$"#,##0_);("$"#,##0)', 6: '"$"#,##0_);[Red]("$"#,##0)',
    7: '"$"#,##0.00_);("$"#,##0.00)', 8: '"$"#,##0.00_);[Red]("$"#,##0.00)', 9: "0%", 10: "0.00%", 11: "0.00E+00",
    12: "# ?/?", 13: "# ??/??", 14: "m/d/yyyy", 15: "d-mmm-yy", 16: "d-mmm", 17: "mmm-yy", 18: "h:mm AM/PM",
    19: "h:mm:ss AM/PM", 20: "h:mm", 21: "h:mm:ss", 22: "m/d/yyyy h:mm", 37: "#,##0_);(#,##0)",
    38: "#,##0_);[Red](#,##0)", 39: "#,##0.00_);(#,##0.00)", 40: "#,##0.00_);[Red](#,##0.00)",
    41: '_(#,##0_);(#,##0);"-";@', 42: '_("$"#,##0_);"$"(#,##0);"$" "-";@', 43: '_(#,##0.00_);(#,##0.00);"-";@',
    44: '_("$"#,##0.00_);"$"(#,##0.00);"$" "-";@', 45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0", 48: "##0.0E+0", 49: "@",
    # East Asian dates and times, whose spelling depends on the reader's locale.
    **dict.fromkeys((*range(27, 32), 36, *range(50, 59)), "yyyy/m/d"), **dict.fromkeys(range(32, 36), "h:mm:ss"),
}
# fmt: on


class Style(NamedTuple):
    """A cell's format, or the part of one that a table or a conditional format lays over it."""

    font: Font = Font()
    fill: tuple[Colour, ...] = ()
    """One colour, the stops of a gradient, or nothing."""
    number_format: str | None = None
    wraps: bool = False
    shrinks: bool = False

    def under(self, top: "Style") -> "Style":
        font = Font(*(mine if theirs is None else theirs for mine, theirs in zip(self.font, top.font, strict=True)))  # type: ignore[arg-type]
        return self._replace(
            font=font, fill=top.fill or self.fill, number_format=top.number_format or self.number_format
        )


class Styles:
    def __init__(self, root: Element | None, theme: Theme) -> None:
        def find(path: str) -> list[Element]:
            return [] if root is None else root.findall("/".join(S + step for step in path.split("/")))

        self.theme = theme
        self._slots = [
            theme.colour(slot) or parse_colour(usual)
            for slot, usual in zip(_THEME_SLOTS, _OFFICE_THEME.split(), strict=True)
        ]
        self._palette = dict(enumerate(map(parse_colour, _PALETTE.split())))
        self._palette |= enumerate(parse_colour(item.get("rgb")) for item in find("colors/indexedColors/rgbColor")[:64])
        fonts = dict(enumerate(map(self.font, find("fonts/font"))))
        fills = dict(enumerate(map(self._fill, find("fills/fill"))))
        # Excel takes the first fill as none, whatever the file says.
        fills[0] = ()
        codes = _NUMBER_FORMATS | {
            integer(item.get("numFmtId")): item.get("formatCode", "") for item in find("numFmts/numFmt")
        }
        self._cells = [
            Style(
                fonts.get(integer(item.get("fontId")), Font()),
                fills.get(integer(item.get("fillId")), ()),
                codes.get(integer(item.get("numFmtId"))),
                wraps=flag(item.find(f"{S}alignment"), "wrapText"),
                shrinks=flag(item.find(f"{S}alignment"), "shrinkToFit"),
            )
            for item in find("cellXfs/xf")
        ] or [Style()]
        self.overlays = dict(enumerate(map(self.overlay, find("dxfs/dxf"))))
        self._table_styles = {
            item.get("name"): {part.get("type"): self.overlays.get(integer(part.get("dxfId"), -1)) for part in item}
            for item in find("tableStyles/tableStyle")
        }

    def cell(self, index: int) -> Style:
        return self._cells[index if 0 <= index < len(self._cells) else 0]

    def colour(self, element: Element | None) -> Colour | None:
        if element is None or flag(element, "auto"):
            return None
        if (slot := integer(element.get("theme"), -1)) >= 0:
            colour = self._slots[slot] if slot < len(self._slots) else None
        else:
            colour = parse_colour(element.get("rgb")) or self._palette.get(integer(element.get("indexed"), -1))
        return colour and tint(colour, max(-1.0, min(1.0, decimal(element.get("tint"), 0.0))))

    def format_colour(self, name: str) -> Colour | None:
        """The colour that a number format names: `White`, or `Color 2`."""
        number = _FORMAT_COLOURS.index(name) + 1 if name in _FORMAT_COLOURS else integer(name.removeprefix("Color"))
        return self._palette.get(number + 7)

    def font(self, element: Element) -> Font:
        size, strike, shift = (element.find(S + name) for name in ("sz", "strike", "vertAlign"))
        face = next((item.get("val", "").lower() for item in element.iterchildren(f"{S}name", f"{S}rFont")), "")
        return Font(
            self.colour(element.find(f"{S}color")),
            None if size is None else decimal(size.get("val"), 11.0),
            None if strike is None else flag(strike, "val", default=True),
            None if shift is None else shift.get("val") == "superscript",
            face if face in SYMBOL_FONTS else None,
        )

    def overlay(self, element: Element) -> Style:
        font, fill, code = (element.find(S + name) for name in ("font", "fill", "numFmt"))
        return Style(
            Font() if font is None else self.font(font)._replace(points=None),
            () if fill is None else self._fill(fill, overlay=True),
            None if code is None else code.get("formatCode"),
        )

    def in_table(self, style: Style, table: Table, position: Position) -> Style:
        """A table's style shows wherever the cell has no fill, or no font colour, of its own."""
        row, column = position
        regions = {
            "wholeTable": True,
            "lastColumn": table.last_column and column == table.area.right,
            "firstColumn": table.first_column and column == table.area.left,
            "headerRow": row < table.area.top + table.header_rows,
            "totalRow": row > table.area.bottom - table.totals_rows,
        }
        parts = self._table_styles.get(table.style)
        look = Style()
        for region in (region for region, applies in regions.items() if applies):
            look = look.under((parts.get(region) if parts else self._built_in(table.style, region)) or Style())
        own_ink = style.font.ink not in (None, self._cells[0].font.ink)
        font = style.font if own_ink or look.font.ink is None else style.font._replace(ink=look.font.ink)
        return style._replace(font=font, fill=style.fill or look.fill)

    def _built_in(self, name: str, region: str) -> Style | None:
        """The regions that Excel's own table styles paint white on a strong colour. Their pale bands hide nothing."""
        family = name.removeprefix("TableStyle").rstrip("0123456789")
        number = integer(name.removeprefix(f"TableStyle{family}"))
        painted = {
            "Light": region == "headerRow" and 8 <= number <= 14,
            "Medium": (region == "headerRow" and number <= 21)
            or (region == "totalRow" and 8 <= number <= 14)
            or (region.endswith("Column") and 8 <= number <= 21),
            "Dark": region == "headerRow" or number <= 7,
        }
        if not painted.get(family):
            return None
        accent = (number - 1) % 7
        return Style(Font(self._slots[0]), (self._slots[accent + 3 if accent else 1] or BLACK,))

    def _fill(self, element: Element, overlay: bool = False) -> tuple[Colour, ...]:
        pattern = element.find(f"{S}patternFill")
        if pattern is None:
            return tuple(filter(None, map(self.colour, element.iter(f"{S}color"))))
        kind = pattern.get("patternType", "solid" if overlay else "none")
        front, back = self.colour(pattern.find(f"{S}fgColor")), self.colour(pattern.find(f"{S}bgColor"))
        if kind == "none":
            return ()
        if overlay and kind == "solid":  # here, and only here, a solid fill is the background colour
            return tuple(filter(None, [back or front]))
        cover = _PATTERN_COVER.get(kind, 0.5 if kind.startswith("dark") else 0.25)
        return (mix(front or BLACK, back or WHITE, cover),)


def decimal(value: str | None, default: float) -> float:
    try:
        number = default if value is None else float(value)
    except ValueError:
        return default
    return number if math.isfinite(number) else default

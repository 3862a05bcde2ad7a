"""Work out what each cell of a sheet displays, which of it a person cannot see, and where Excel shows `###`."""

import re
from collections.abc import Mapping

from parse_doc import limits
from parse_doc.colour import BLACK, MIN_POINTS, WHITE, Colour, invisible
from parse_doc.excel import number_formats
from parse_doc.excel.addresses import Area, Grid, Position, parse_area
from parse_doc.excel.conditions import Rule
from parse_doc.excel.model import Book, Cell, Font, S, Sheet
from parse_doc.excel.styles import Style, Styles
from parse_doc.package import flag
from parse_doc.shapes import Piece
from parse_doc.superscripts import raised
from parse_doc.word.symbols import as_drawn

MIN_ROW_POINTS = 4.0
MIN_COLUMN_CHARS = 0.9
"""Widths include about 0.7 of a character of padding, so a narrower column shows no letter."""

Outcomes = Mapping[Position, list[tuple[Rule, bool | None]]]
"""The conditional formats that apply to a cell (True), or that we could not decide (None)."""
_NARROW = dict.fromkeys(" ,.:;'iljI", 0.5) | dict.fromkeys("()-tfrJ", 0.6) | {"/": 0.75}
_WIDTHS = _NARROW | dict.fromkeys("%mwMW", 1.5)
"""In digits of the workbook's default font, which is how columns are measured. Any other sign counts as one."""
_PADDING = 0.3
_SHORTEST_SCIENTIFIC = len("1E+05")


class Display:
    def __init__(self, book: Book, sheet: Sheet, styles: Styles, outcomes: Outcomes, masks: list[Area]) -> None:
        """`masks` are areas that lie behind an opaque shape."""
        self._book, self._sheet, self._styles, self._outcomes = book, sheet, styles, outcomes
        self._hides_zeros = not flag(sheet.root.find(f"{S}sheetViews/{S}sheetView"), "showZeros", default=True)
        merges = sheet.root.iterfind(f"{S}mergeCells/{S}mergeCell")
        self.merges: dict[Position, Area] = {
            area[:2]: area for merge in merges if (area := parse_area(merge.get("ref"))) and area[:2] != area[2:]
        }
        self._grid = Grid(sheet.cells if self.merges or masks or sheet.tables else ())
        self._visits = 0
        self._covered = {place for area in self.merges.values() for place in self._within(area) if place != area[:2]}
        self._covered.update(place for area in masks for place in self._within(area) if place not in self.merges)
        self._tables = {place: table for table in sheet.tables for place in self._within(table.area)}
        self._legible: dict[tuple[Font, tuple[Colour, ...]], bool] = {}

    def ordinary_styles(self) -> dict[int, Style]:
        """The formats that leave a cell to be read at face value, wherever it is not among `special_cells`."""
        if self._sheet.hidden or self._hides_zeros:
            return {}
        styles = {index: self._styles.cell(index) for index in {cell.style for cell in self._sheet.cells.values()}}
        return {
            index: style
            for index, style in styles.items()
            if self._is_legible(style.font, style)
            and not (style.shrinks or style.font.struck or style.font.superscript or style.font.symbols)
        }

    def special_cells(self) -> set[Position]:
        """The cells that their place in the sheet may hide or restyle."""
        sheet = self._sheet
        rows, columns = (sheet.default_row, *sheet.rows.values()), (sheet.default_column, *sheet.columns.values())
        cramped = []
        if any(row.size < MIN_ROW_POINTS for row in rows) or any(line.size < MIN_COLUMN_CHARS for line in columns):
            cramped = [
                (row, column)
                for row, column in sheet.cells
                if sheet.height(row) < MIN_ROW_POINTS or sheet.width(column) < MIN_COLUMN_CHARS
            ]
        return {*cramped, *self.merges, *self._covered, *self._tables, *self._outcomes}

    def style(self, position: Position, cell: Cell) -> Style:
        style = self._styles.cell(cell.style)
        if position in self._tables:
            style = self._styles.in_table(style, self._tables[position], position)
        for rule, holds in reversed(self._outcomes.get(position, ())):
            # A rule that we cannot decide never reveals text, and is taken to apply if it would conceal any.
            laid = style.under(rule.overlay)
            if holds or (rule.overlay.number_format or "").startswith(";") or not self._is_legible(laid.font, laid):
                style = laid
        return style

    def pieces(self, position: Position, cell: Cell, style: Style) -> list[Piece]:
        value = cell.value
        if value is None:
            return [Piece("", self.has_room(position) and self._is_legible(style.font, style))]
        text, colour = number_formats.show(value, style.number_format, self._book.date1904)
        if (text.isspace() or not text) or (self._hides_zeros and value == 0 and value is not False):
            # A zero that the format leaves blank is tidiness, and conceals nothing.
            return [Piece(number_formats.show(value, None, False)[0], False)] if value or cell.remark else []
        font = style.font._replace(ink=self._styles.format_colour(colour)) if colour else style.font
        placed = self.has_room(position, overflows=isinstance(value, str) and not (style.wraps or style.shrinks))
        if style.shrinks and not style.wraps:
            fitted = 11 * self._extent(position, enough=len(text))[1] / len(text)
            font = font._replace(points=min(font.points or 11, fitted * 1.5))
        if not cell.runs or text != value:
            return [piece(text, font, placed and self._is_legible(font, style))]
        # A conditional format or a number format colours the whole cell, over its runs.
        forced = colour or any(rule.overlay.font.ink for rule, holds in self._outcomes.get(position, ()) if holds)
        pieces = []
        for run in cell.runs:
            own = run.font or font
            points = font.points if style.shrinks or own.points is None else own.points
            inks = [font.ink] if forced else [own.ink] if own.ink else [None, font.ink]
            visible = placed and any(self._is_legible(Font(ink, points), style) for ink in inks)
            pieces.append(piece(run.text, own, visible))
        return pieces

    def has_room(self, position: Position, overflows: bool = False) -> bool:
        sheet = self._sheet
        if sheet.hidden or position in self._covered:
            return False
        row, column = position
        if position in self.merges:
            height, width = self._extent(position, MIN_COLUMN_CHARS)
            return height >= MIN_ROW_POINTS and width >= MIN_COLUMN_CHARS
        if sheet.height(row) < MIN_ROW_POINTS:
            return False
        width = sheet.width(column)
        if width >= MIN_COLUMN_CHARS:
            return True
        # Text in a sliver of a column still runs on over an empty neighbour.
        runs_on = overflows and (row, column + 1) not in sheet.cells and sheet.width(column + 1) >= MIN_COLUMN_CHARS
        return width > 0 and runs_on

    def _extent(self, position: Position, enough: float) -> tuple[float, float]:
        """The height and width of a cell with all that is merged into it, counted only until there is enough."""
        area = self.merges.get(position) or Area(*position, *position)
        height = width = 0.0
        for row in range(area.top, area.bottom + 1):
            if (height := height + self._sheet.height(row)) >= MIN_ROW_POINTS:
                break
        for column in range(area.left, area.right + 1):
            if (width := width + self._sheet.width(column)) >= enough:
                break
        return height, width

    def _is_legible(self, font: Font, style: Style) -> bool:
        known = self._legible.get((font, style.fill))
        if known is None:
            known = self._legible[font, style.fill] = is_legible(font, style.fill or (WHITE,))
        return known

    def _within(self, area: Area) -> list[Position]:
        found = list(self._grid.within(area))
        self._visits += len(found)
        limits.check_count("cells in merges and tables of a sheet", self._visits, 3 * limits.MAX_CELLS)
        return found


def piece(text: str, font: Font, visible: bool) -> Piece:
    text = as_drawn(text, font.symbols) if font.symbols else text
    return Piece(raised(text) if font.superscript else text, visible, bool(font.struck))


def is_legible(font: Font, papers: tuple[Colour, ...]) -> bool:
    large = font.points is None or font.points >= MIN_POINTS
    return large and not all(invisible(font.ink or BLACK, paper) for paper in papers)


def is_too_narrow(sheet: Sheet, place: Area | Position, shown: str, style: Style, usual_points: float) -> bool:
    """An estimate, since fonts are not measured."""
    if shown.startswith("###"):  # a date that is out of range
        return True
    if style.shrinks:
        return False
    if style.number_format is None or style.number_format in ("General", "@"):
        # Excel drops decimals, and then turns to scientific notation, before it gives up.
        shown = shown.partition(".")[0][:_SHORTEST_SCIENTIFIC]
    elif "_" in style.number_format:
        # In accounting formats `_)` leaves the room of a bracket, where the figure has none.
        padded = re.findall("_(.)", style.number_format.partition(";")[0])
        shown += "".join(sign for sign in padded if sign not in shown)
    left, right = (place.left, place.right) if isinstance(place, Area) else (place[1], place[1])
    needed = sum(_WIDTHS.get(sign, 1.0) for sign in shown) * (style.font.points or usual_points) / usual_points
    return needed + _PADDING > sum(map(sheet.width, range(left, min(right, left + 255) + 1)))

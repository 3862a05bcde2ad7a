"""A workbook as its file describes it. Only cells that hold something are kept."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from parse_doc.colour import Colour
from parse_doc.excel.addresses import Area, Grid, Position
from parse_doc.package import Element

S = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"

ERROR_KINDS = {
    "Div": "#DIV/0!",
    "Na": "#N/A",
    "Name": "#NAME?",
    "Null": "#NULL!",
    "Num": "#NUM!",
    "Ref": "#REF!",
    "Spill": "#SPILL!",
    "Value": "#VALUE!",
}
"""Excel's errors, by the engine's name for each."""

_AMOUNT = re.compile(r" *(?=.*[$,(])(?:(\()|(-))?\$? ?((?:[0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)(?:\.[0-9]*)?)(?(1)\)) *")
MONTH = "(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
_NAMED_DATE = re.compile(rf"\d\d?[- ]{MONTH}|{MONTH}[- ]\d", re.I)


def amount(text: str) -> float | None:
    """Text such as `$1,200` or `(500)`, which Excel's arithmetic takes for a number and the engine's does not."""
    match = _AMOUNT.fullmatch(text) if len(text) < 32 else None
    return float(match[3].replace(",", "")) * (-1 if match[1] or match[2] else 1) if match else None


class Calendar(NamedTuple):
    date1904: bool
    year: int
    """That of a date which names none."""

    @property
    def epoch(self) -> datetime:
        return datetime(1904, 1, 1) if self.date1904 else datetime(1899, 12, 30)


class CellError(NamedTuple):
    code: str


Value = str | float | bool | CellError


class Font(NamedTuple):
    """None is a property that is left to the cell, or to Excel."""

    ink: Colour | None = None
    points: float | None = None
    struck: bool | None = None
    superscript: bool | None = None
    symbols: str | None = None
    """The font's name in lower case, if it draws symbols in place of letters."""


class Run(NamedTuple):
    text: str
    font: Font | None


class Formula(NamedTuple):
    text: str
    origin: Position
    """The cell that `text` was written for: a shared formula is written once, for its first cell."""
    area: Area | None = None
    """The cells that an array formula fills."""
    spills: bool = False
    """A dynamic array, which takes as many cells as it needs."""


@dataclass(slots=True)
class Cell:
    value: Value | None
    style: int
    formula: Formula | None = None
    stored: Value | None = None
    """The result that the file claims for a formula."""
    runs: tuple[Run, ...] = ()
    remark: str = ""
    """What we have to say about the value, in our own words."""


class Line(NamedTuple):
    """A row, with its height in points, or a column, with its width in characters. Hidden ones measure 0."""

    size: float
    style: int | None = None


@dataclass(frozen=True)
class Table:
    name: str
    area: Area
    columns: list[str]
    """Titles, case-folded."""
    header_rows: int
    totals_rows: int
    style: str
    first_column: bool
    last_column: bool

    def rows(self, item: str) -> tuple[int, ...]:
        """The first and last row of `#all`, `#data`, `#headers` or `#totals`; empty if the table has none."""
        top, _, bottom, _ = self.area
        return {
            "#all": (top, bottom),
            "#data": (top + self.header_rows, bottom - self.totals_rows),
            "#headers": (top, top) if self.header_rows else (),
            "#totals": (bottom, bottom) if self.totals_rows else (),
        }.get(item, ())


@dataclass(eq=False)
class Sheet:
    name: str
    part: str
    hidden: bool
    root: Element
    """The sheet's XML without its cells."""
    cells: dict[Position, Cell] = field(default_factory=dict)
    """In reading order."""
    formulas: list[tuple[Position, Cell, Formula]] = field(default_factory=list)
    """The cells that have a formula, in the same order."""
    blank_styles: dict[Position, int] = field(default_factory=dict)
    """Formats of empty cells, which show once a formula spills into them."""
    rows: dict[int, Line] = field(default_factory=dict)
    columns: dict[int, Line] = field(default_factory=dict)
    default_row: Line = Line(15.0)  # noqa: RUF009 (immutable)
    default_column: Line = Line(9.14)  # noqa: RUF009
    tables: list[Table] = field(default_factory=list)
    names: dict[str, str] = field(default_factory=dict)
    filtered: bool = False

    def height(self, row: int) -> float:
        return self.rows.get(row, self.default_row).size

    def width(self, column: int) -> float:
        return self.columns.get(column, self.default_column).size

    def blank_style(self, position: Position) -> int:
        """An empty cell with no format of its own takes its row's, or else its column's."""
        row, column = self.rows.get(position[0], self.default_row), self.columns.get(position[1], self.default_column)
        styles = self.blank_styles.get(position), row.style, column.style
        return next((style for style in styles if style is not None), 0)

    @cached_property
    def hidden_rows(self) -> list[int]:
        return [number for number, row in self.rows.items() if not row.size]

    @cached_property
    def has_numbers_as_text(self) -> bool:
        texts = {cell.value for cell in self.cells.values() if type(cell.value) is str and len(cell.value) < 32}
        return any(_AMOUNT.fullmatch(text) or _NAMED_DATE.match(text) for text in texts)

    @cached_property
    def subtotals(self) -> Grid:
        return Grid(position for position, _, formula in self.formulas if "SUBTOTAL(" in formula.text.upper())


@dataclass
class Book:
    sheets: list[Sheet]
    names: dict[str, str]
    """Definitions by case-folded name."""
    date1904: bool
    iterate: bool
    saved: datetime
    """Stands in for the clock, so that TODAY() gives the same text on every reading."""
    calculated_by_excel: bool

    @cached_property
    def sheet_numbers(self) -> dict[str, int]:
        return {sheet.name.casefold(): number for number, sheet in enumerate(self.sheets)}

    @cached_property
    def last_row(self) -> int | None:
        """The lowest that any sheet fills, or None if a formula may spill further."""
        if any(formula.spills for sheet in self.sheets for _, _, formula in sheet.formulas):
            return None
        return max((next(reversed(sheet.cells))[0] for sheet in self.sheets if sheet.cells), default=1)

    @cached_property
    def last_column(self) -> int:
        return max((max(map(itemgetter(1), sheet.cells)) for sheet in self.sheets if sheet.cells), default=1)

    @cached_property
    def tables(self) -> dict[str, tuple[Sheet, Table]]:
        return {table.name.casefold(): (sheet, table) for sheet in self.sheets for table in sheet.tables}

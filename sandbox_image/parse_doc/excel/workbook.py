"""Load a workbook's sheets, cells and names."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import lru_cache

from lxml import etree

from parse_doc import limits
from parse_doc.excel.addresses import LAST_COLUMN, LAST_ROW, Area, Position, address, in_reading_order, parse_area
from parse_doc.excel.model import Book, Cell, CellError, Formula, Line, Run, S, Sheet, Table, Value
from parse_doc.excel.rows import RawCell, Rows, Stream, Text, attributes, rich_text
from parse_doc.excel.styles import Styles, decimal
from parse_doc.model import ParseError
from parse_doc.package import Element, Package, R, flag, integer, unescape

_NEVER_SAVED = datetime(2025, 1, 1, tzinfo=UTC)
_TRUE = ("1", "true")
_CONTROL = re.compile("[\x00-\x1f\ufffe\uffff]")
_ERROR_CODE = re.compile(r"#[A-Z/0_]{1,14}[!?]?")

_style_index = lru_cache(maxsize=4096)(integer)


def load(package: Package, main: str, styles: Styles) -> Book:
    root = package.xml(main)
    date1904 = flag(root.find(f"{S}workbookPr"), "date1904")
    loader = _Loader(package, main, styles, date1904)
    sheets = [loader.sheet(entry) for entry in root.iterfind(f"{S}sheets/{S}sheet")]
    if not sheets:
        raise ParseError("corrupt: the workbook lists no sheets")
    if len({sheet.name.casefold() for sheet in sheets}) < len(sheets):
        raise ParseError("corrupt: two of its sheets have the same name")
    names: dict[str, str] = {}
    for entry in root.iterfind(f"{S}definedNames/{S}definedName"):
        scope = integer(entry.get("localSheetId"), -1)
        owner = sheets[scope].names if 0 <= scope < len(sheets) else names
        owner[entry.get("name", "").casefold()] = (entry.text or "#REF!").removeprefix("=")
    return Book(
        sheets,
        names,
        date1904,
        iterate=flag(root.find(f"{S}calcPr"), "iterate"),
        saved=_saved(package),
        calculated_by_excel=bool(package.related(main, "calcChain")),
    )


class _Loader:
    def __init__(self, package: Package, main: str, styles: Styles, date1904: bool) -> None:
        self._package, self._main, self._styles, self._date1904 = package, main, styles, date1904
        self._cell_count = 0
        self._columns: dict[str, int] = {}
        self._strings: list[Text] = []
        usual = [part for part in ["xl/sharedStrings.xml"] if part in package]
        for part in (package.related(main, "sharedStrings") or usual)[:1]:
            self._strings = [rich_text(item, styles) for item in Stream(package.xml_bytes(part), part, f"{S}si")]

    def sheet(self, entry: Element) -> Sheet:
        name = _CONTROL.sub(" ", unescape(entry.get("name", ""))) or "Sheet"
        hidden = entry.get("state", "visible").strip() != "visible"
        part = self._package.target(self._main, entry.get(f"{R}id"))
        if part is None and not hidden:
            raise ParseError(f"corrupt: the sheet {name[:31]!r} is missing from the file")
        sheet = Sheet(name, part or "", hidden, etree.Element("worksheet"))
        if part is None:
            return sheet
        rows = Rows(self._package.xml_bytes(part), part, self._styles)
        shared: dict[str | None, Formula] = {}
        unsized: list[int] = []
        number = 0
        for row, cells in rows:
            self._count(len(cells) or 1)
            number = integer(row.get("r"), number + 1)
            style = integer(row.get("s")) if row.get("customFormat") in _TRUE else None
            height = 0.0 if row.get("hidden", "").strip() in _TRUE else decimal(row.get("ht"), -1.0)
            sheet.rows[number] = Line(height, style)
            if height < 0:
                unsized.append(number)
            self._read_cells(sheet, cells, number, shared)
        sheet.root = rows.root
        _read_layout(sheet, unsized)
        sheet.cells = in_reading_order(sheet.cells)
        sheet.formulas = [(position, cell, cell.formula) for position, cell in sheet.cells.items() if cell.formula]
        self._claim_array_cells(sheet)
        tables = [self._package.xml(table) for table in self._package.related(part, "table")]
        sheet.tables = [_table(table, area) for table in tables if (area := parse_area(table.get("ref")))]
        sheet.filtered = any(root.find(f"{S}autoFilter/{S}filterColumn") is not None for root in (sheet.root, *tables))
        return sheet

    def _count(self, cells: int) -> None:
        self._cell_count += cells
        limits.check_count("cells", self._cell_count, limits.MAX_CELLS)

    def _read_cells(self, sheet: Sheet, cells: list[RawCell], row: int, shared: dict[str | None, Formula]) -> None:
        column, digits = 0, str(row) if 0 < row <= LAST_ROW else "none"
        for reference, style_text, kind, more, settings, code, raw, inline in cells:
            if known := self._columns.get(reference.removesuffix(digits)):
                position = row, known
            else:
                position = self._place(sheet, reference or address(row, column + 1), digits)
            column = position[1]
            style = _style_index(style_text)
            value: Value | None = None
            runs: tuple[Run, ...] = ()
            if inline and (kind == "inlineStr" or not raw):
                value, runs = (unescape(inline), ()) if isinstance(inline, str) else inline
            elif kind == "s":
                index = integer(raw, -1)
                value, runs = self._strings[index] if 0 <= index < len(self._strings) else (None, ())
            elif raw:
                value = self._value(raw, kind)
            if not (settings or code or more or value is None):
                sheet.cells[position] = Cell(value, style, None, None, runs)
                continue
            if settings:
                formula = _formula(code, attributes(settings), position, shared, spills=" cm=" in more)
            else:
                formula = Formula(code.removeprefix("="), position) if code else None
            if formula is not None:
                sheet.cells[position] = Cell(None, style, formula, value)
            elif kind == "e" and " vm=" in more:
                sheet.cells[position] = Cell(None, style, remark="picture")
            elif value is not None:
                sheet.cells[position] = Cell(value, style, None, None, runs)
            else:
                sheet.cells.pop(position, None)
                sheet.blank_styles[position] = style

    def _place(self, sheet: Sheet, reference: str, row_digits: str) -> Position:
        area = parse_area(reference)
        if area is None or area[:2] != area[2:]:
            raise ParseError(f"corrupt: the sheet {sheet.name[:31]!r} has a cell outside Excel's grid")
        if (letters := reference.removesuffix(row_digits)).isalpha():
            self._columns[letters] = area.left
        return area.top, area.left

    def _value(self, raw: str, kind: str) -> Value:
        try:
            if not kind or kind == "n":
                number = float(raw)
                return number if number - number == 0 else CellError("#NUM!")
            if kind == "d":
                return self._serial(raw)
        except ValueError:
            pass
        if kind == "b":
            return raw.strip() in _TRUE
        if kind == "e":
            return CellError(raw if _ERROR_CODE.fullmatch(raw) else "#VALUE!")
        return unescape(raw)

    def _serial(self, iso: str) -> float:
        epoch = datetime(1904, 1, 1) if self._date1904 else datetime(1899, 12, 30)
        is_time = ":" in iso[:4]
        moment = datetime.combine(epoch, time.fromisoformat(iso)) if is_time else datetime.fromisoformat(iso)
        days = (moment.replace(tzinfo=None) - epoch).total_seconds() / 86400
        return days - 1 if 2 <= days < 61 and not self._date1904 else days  # Excel counts a 29 February 1900

    def _claim_array_cells(self, sheet: Sheet) -> None:
        """The values saved across an array formula's area are only its stored results."""
        areas = [formula.area for _, _, formula in sheet.formulas if formula.area]
        for area in areas:
            self._count(area.height * area.width - 1)
            for position in area.positions():
                cell = sheet.cells.get(position)
                if cell is None or cell.formula is None:
                    style = cell.style if cell else sheet.blank_style(position)
                    sheet.cells[position] = Cell(None, style, None, cell.value if cell else None)
        if areas:
            sheet.cells = in_reading_order(sheet.cells)


def _formula(
    code: str, settings: dict[str, str], position: Position, shared: dict[str | None, Formula], spills: bool
) -> Formula | None:
    text, kind = code.strip().removeprefix("="), settings.get("t")
    if kind in ("array", "dataTable"):
        area = parse_area(settings.get("ref"))
        if area is None or area[:2] != position:
            area = Area(*position, *position)
        return Formula(text, position, area, spills)
    if kind == "shared":
        if text:
            shared[settings.get("si")] = Formula(text, position)
        return shared.get(settings.get("si"), Formula("", position))
    # Excel writes an empty formula in each cell that a volatile array spills into.
    return Formula(text, position) if text else None


def _read_layout(sheet: Sheet, unsized_rows: list[int]) -> None:
    usual = sheet.root.find(f"{S}sheetFormatPr")
    height = sheet.default_row.size
    if usual is not None:
        if flag(usual, "customHeight"):
            height = decimal(usual.get("defaultRowHeight"), height)
        sheet.default_row = Line(0.0 if flag(usual, "zeroHeight") else height)
        sheet.default_column = Line(decimal(usual.get("defaultColWidth"), decimal(usual.get("baseColWidth"), 8) + 1.14))
    for number in unsized_rows:
        sheet.rows[number] = Line(height, sheet.rows[number].style)
    covered = 0
    for entry in sheet.root.iterfind(f"{S}cols/{S}col"):
        width = 0.0 if flag(entry, "hidden") else decimal(entry.get("width"), sheet.default_column.size)
        numbers = range(max(1, integer(entry.get("min"))), min(LAST_COLUMN, integer(entry.get("max"))) + 1)
        covered += len(numbers)
        limits.check_count("column formats in a sheet", covered, limits.MAX_CELLS)
        sheet.columns.update(dict.fromkeys(numbers, Line(width, integer(entry.get("style")))))


def _table(root: Element, area: Area) -> Table:
    look = root.find(f"{S}tableStyleInfo")
    return Table(
        root.get("displayName") or root.get("name", ""),
        area,
        [unescape(column.get("name", "")).casefold() for column in root.iterfind(f"{S}tableColumns/{S}tableColumn")],
        header_rows=min(1, integer(root.get("headerRowCount"), 1)),
        totals_rows=min(1, integer(root.get("totalsRowCount"))),
        style="" if look is None else look.get("name", ""),
        first_column=flag(look, "showFirstColumn"),
        last_column=flag(look, "showLastColumn"),
    )


def _saved(package: Package) -> datetime:
    with suppress(ValueError, ParseError):
        properties = package.related_xml("", "core-properties")
        stamp = None if properties is None else properties.findtext("{http://purl.org/dc/terms/}modified")
        return datetime.fromisoformat((stamp or "").strip()).replace(tzinfo=UTC)
    return _NEVER_SAVED

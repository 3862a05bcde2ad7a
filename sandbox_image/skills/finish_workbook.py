"""Add to a workbook what openpyxl leaves out: its formulas' values, and the height of rows whose text wraps.

Excel works both out on opening, but a previewer does not. The sheets' XML is edited in place, because saving with
openpyxl would drop the values again, and whatever else it does not understand.
"""

import io
import textwrap
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lxml import etree
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, rows_from_range
from openpyxl.worksheet.worksheet import Worksheet

Cells = Mapping[str, tuple[str, str | float | bool]]
"""A sheet's visible cells by address, each as shown and as a value."""

_S = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_LINE_SPACING = 15 / 11
_TALLEST_ROW = 409
"""Excel's limit, in points."""


@dataclass
class Finished:
    values: int
    rows: int
    cut_off: list[str]
    """Cells, such as `Notes!B2`, whose row is too low: its height was set by hand, or is the most that Excel allows."""


def finish_workbook(path: Path, sheets: Mapping[str, Cells]) -> Finished:
    """Store the values in `sheets`, and fit the rows that have no height of their own."""
    data = path.read_bytes()
    reader = ExcelReader(io.BytesIO(data))
    reader.read()
    done, changed = Finished(0, 0, []), {}
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        for entry, link in reader.parser.find_sheets():
            if cells := sheets.get(entry.name):
                root = etree.fromstring(source.read(link.target))
                values = _store_values(root, cells)
                rows = _fit_rows(root, reader.wb[entry.name], cells, done.cut_off)
                if values or rows:
                    changed[link.target] = etree.tostring(root, xml_declaration=True, encoding="UTF-8", standalone=True)
                done.values, done.rows = done.values + values, done.rows + rows
        if changed:
            draft = path.with_name(f".{path.name}.part")
            try:
                with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as target:
                    for name in source.namelist():
                        target.writestr(name, changed.get(name) or source.read(name))
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
    return done


def _store_values(root: etree._Element, cells: Cells) -> int:
    count = 0
    for cell in list(_calculated_cells(root)):
        if cell.findtext(_S + "v") or cell.get("r") not in cells:
            continue
        value = cells[str(cell.get("r"))][1]
        if isinstance(value, str):
            kind, text = "e" if value in _ERRORS else "str", value
        else:
            kind, text = "b" if isinstance(value, bool) else "n", f"{value:.17g}"
        etree.strip_elements(cell, _S + "v")
        etree.SubElement(cell, _S + "v").text = text
        cell.set("t", kind)
        count += bool(text)
    return count


def _calculated_cells(root: etree._Element) -> Iterator[etree._Element]:
    """Yield each cell that has a formula, and the other cells that an array formula fills."""
    for formula in list(root.iter(_S + "f")):
        if formula.get("t") == "array":
            for address in (address for row in rows_from_range(formula.get("ref")) for address in row):
                row = _child(next(root.iter(_S + "sheetData")), "row", str(coordinate_to_tuple(address)[0]))
                yield _child(row, "c", address)
        elif (cell := formula.getparent()) is not None:
            yield cell


def _child(parent: etree._Element, tag: str, name: str) -> etree._Element:
    """Return the row or cell of that name, made in its place if the file has none."""
    child = parent.find(f'{_S}{tag}[@r="{name}"]')
    if child is None:
        child = parent.makeelement(_S + tag, r=name)
        others = [other.get("r", "") for other in parent]
        parent.insert(sum((len(other), other) < (len(name), name) for other in others), child)
    return child


def _fit_rows(root: etree._Element, sheet: Worksheet, cells: Cells, cut_off: list[str]) -> int:
    rows = {int(row.get("r", 0)): row for row in root.iter(_S + "row")}
    usual = sheet.sheet_format.defaultRowHeight or 15
    fitted = set()
    for address, first, last, line, needed in _wrapped_cells(sheet, cells):
        spanned = [rows[number] for number in range(first, last + 1) if number in rows]
        short = needed - sum(float(row.get("ht", usual)) for row in spanned) - usual * (last - first + 1 - len(spanned))
        free = [row for row in spanned if row in fitted or row.get("customHeight") not in ("1", "true")]
        if free and short > 1:
            old = float(free[-1].get("ht", usual))
            new = min(old + short, _TALLEST_ROW)
            # Excel fits no row to a merged cell, and LibreOffice may keep no height that is not marked as set.
            free[-1].attrib.update({"ht": f"{new:.1f}", "customHeight": "1"})
            fitted.add(free[-1])
            short -= new - old
        # The estimate errs on the tall side, so a height that was set by hand has some benefit of the doubt.
        if short > max(line / 2, needed / 4):
            cut_off.append(f"{sheet.title}!{address}")
    return len(fitted)


def _wrapped_cells(sheet: Worksheet, cells: Cells) -> Iterator[tuple[str, int, int, float, float]]:
    """Yield each cell of several lines: its address, its first and last rows, and the points of a line and of all."""
    merges = {merge.start_cell.coordinate: merge for merge in sheet.merged_cells.ranges}
    widths = {
        column: columns.width
        for columns in sheet.column_dimensions.values()
        for column in range(columns.min, min(columns.max, sheet.max_column) + 1)
    }
    usual = sheet.sheet_format.defaultColWidth or 9
    for address, (shown, value) in cells.items():
        cell = sheet[address]
        if isinstance(value, str) and cell.alignment.wrap_text:
            left, top, right, bottom = merges[address].bounds if address in merges else (cell.column, cell.row) * 2
            points = cell.font.sz or 11
            # A column is measured in the digits of an 11-point font. Bold type and capitals are wider.
            digits = sum(widths.get(column, usual) for column in range(left, right + 1)) * 11 / points
            capitals = sum(map(str.isupper, shown)) / max(len(shown), 1)
            room = (digits - 1) / (1 + 0.1 * bool(cell.font.b) + 0.3 * capitals)
            lines = sum(len(textwrap.wrap(part, max(int(room), 1))) or 1 for part in shown.split("\n"))
            if lines > 1:
                yield address, top, bottom, points * _LINE_SPACING, points * _LINE_SPACING * lines

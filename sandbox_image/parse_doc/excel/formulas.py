"""Give each formula cell its value, and say so where that is not one that we computed."""

from collections.abc import Sequence

from parse_doc import limits
from parse_doc.child import in_child
from parse_doc.excel.addresses import Position, in_reading_order
from parse_doc.excel.engine import Question, Result, Results, calculate
from parse_doc.excel.masking import Mask
from parse_doc.excel.model import Book, Cell, CellError, Sheet, Value
from parse_doc.excel.references import as_shown
from parse_doc.model import Options

MAX_SECONDS = 30
MAX_MEMORY_BYTES = 1280 * limits.MB


def compute(book: Book, questions: Sequence[Question], options: Options) -> tuple[list[bool | None], list[str]]:
    """Fill in the cells' values. Gives the answers to `questions`, and notes about the whole workbook.

    Anyone can write a stored value, and Excel replaces it on calculating. So one stands in for a result that we
    cannot compute only in a source, never in a deliverable, and it is labelled.
    """
    trust_stored = not options.deliverable and (options.hidden or book.calculated_by_excel)
    # The engine aborts when it runs out of memory, which would lose the rest of the text.
    results, notes = in_child(lambda: calculate(book, questions, trust_stored), MAX_SECONDS, MAX_MEMORY_BYTES), []
    if results is None:
        results = Results([[None] * len(sheet.formulas) for sheet in book.sheets], [None] * len(questions))
        notes.append("Formulas were not computed: they pass the limit on time or memory, or the engine refused them.")
    if results.functions & {"TODAY", "NOW"}:
        notes.append(f"TODAY() and NOW() are taken as {book.saved:%Y-%m-%d}.")
    mask = None if options.hidden else Mask(book)
    for sheet, values in zip(book.sheets, results.values, strict=True):
        if trust_stored and not book.calculated_by_excel:
            _drop_placeholders(sheet)
        _fill(sheet, values, trust_stored, mask)
    return results.answers, notes


def _drop_placeholders(sheet: Sheet) -> None:
    """XlsxWriter stores 0 for every formula, which is no result."""
    for cell in sheet.cells.values():
        if cell.stored == 0:
            cell.stored = None


def _spill(sheet: Sheet, values: dict[Position, Value]) -> None:
    for position, value in values.items():
        cell = sheet.cells.get(position) or sheet.cells.setdefault(position, Cell(None, sheet.blank_style(position)))
        cell.value = value


def _fill(sheet: Sheet, results: list[Result], trust_stored: bool, mask: Mask | None) -> None:
    count = len(sheet.cells)
    for (position, cell, formula), result in zip(sheet.formulas, results, strict=True):
        if isinstance(result, dict):
            _spill(sheet, result)
        elif result is not None:
            cell.value = result
        if cell.value is not None and not isinstance(cell.value, CellError):
            if mask is None and cell.stored and _differ(cell.stored, cell.value):
                stored = cell.stored.code if isinstance(cell.stored, CellError) else cell.stored
                cell.remark = f"the file stores {f'{stored:.15g}' if isinstance(stored, float) else stored}"
            continue
        typed = mask.shown(sheet, formula, position, failed=True) if mask else as_shown(formula, position)
        usable = cell.stored is not None and (cell.value is None or not isinstance(cell.stored, CellError))
        if trust_stored and usable:
            outcome = "not recomputed" if cell.value is None else f"we compute {cell.value.code}"
            for place in formula.area.positions() if formula.area else [position]:
                sheet.cells[place].value = sheet.cells[place].stored
                sheet.cells[place].remark = "stored value"
            cell.remark = f"stored value, {outcome}: {typed}"
        else:
            cell.remark = typed if cell.value is not None else f"not computed: {typed}"
    if len(sheet.cells) > count:
        sheet.cells = in_reading_order(sheet.cells)


def _differ(stored: Value, value: Value) -> bool:
    if isinstance(stored, float) and isinstance(value, float):
        return abs(stored - value) > 1e-6 * max(1.0, abs(value))
    return stored != value

"""Writes the workbook in which a lawyer labels a run's work, blind to its model and its verdicts."""

import io
import re
import textwrap
from collections.abc import Iterator, Sequence
from math import ceil
from pathlib import Path

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.hyperlink import Hyperlink
from openpyxl.worksheet.worksheet import Worksheet

from harvey_lab.analysis.audit.sample import Submission
from harvey_lab.records.journal import content_key

WIDTHS = {
    "Task": 26,
    "Rollout": 9,
    "Criterion": 11,
    "Work": 13,
    "Files": 20,
    "Title": 30,
    "What it asks": 64,
    "Label": 10,
    "Notes": 28,
}
_PAGE_WIDTH = 130
_CHARS_A_ROW = 2_000
"""A row cannot be higher than 409 points, which hides whatever comes after about 27 lines."""
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_WRAPPED = Alignment(wrap_text=True, horizontal="left", vertical="top")


def work_code(submission: Submission) -> str:
    """Ties a label to the text that was read, since every run of a task has a rollout 1."""
    return f"W-{content_key(submission.texts)[:8]}"


def label_workbook(submissions: Sequence[Submission]) -> tuple[bytes, int]:
    """The file, and how many rows it has to label."""
    book = Workbook()
    labels, work, guide = book.active, book.create_sheet("Work"), book.create_sheet("How to label")
    labels.title = "Labels"
    for column, width in enumerate(WIDTHS.values(), 1):
        labels.column_dimensions[get_column_letter(column)].width = width
    work.column_dimensions["A"].width = guide.column_dimensions["A"].width = _PAGE_WIDTH
    _add_row(labels, 1, list(WIDTHS), list(WIDTHS.values()), heading=True)
    _add_page(guide, 1, (Path(__file__).with_name("texts") / "label_guide.md").read_text(encoding="utf-8"))

    row, work_row = 1, 1
    for submission in submissions:
        rubric, code, start = submission.rubric, work_code(submission), work_row
        for title, text in [(f"{code}: {rubric.title}", rubric.instructions), *submission.texts.items()]:
            work_row = _add_page(work, work_row, f"{title}\n{text}")
        scored = {result.id for result in submission.results or rubric.criteria}
        for criterion in rubric.criteria:
            if criterion.id in scored and (files := "\n".join(submission.files_for(criterion))):
                row += 1
                values = [submission.task, submission.rollout, criterion.id, code, files]
                values += [criterion.title, criterion.match_criteria, None, None]
                cells = dict(zip(WIDTHS, _add_row(labels, row, values, list(WIDTHS.values())), strict=True))
                cells["Work"].hyperlink = Hyperlink(ref="", location=f"Work!A{start}")
                cells["Work"].font = Font(name="Calibri", size=11, color="27579F", underline="single")
                cells["Label"].fill = PatternFill("solid", fgColor="FCF1D6")

    choices = DataValidation(type="list", formula1='"pass,fail,unsure"', allow_blank=True, showErrorMessage=True)
    letter = get_column_letter(list(WIDTHS).index("Label") + 1)
    choices.add(f"{letter}2:{letter}{max(row, 2)}")
    labels.add_data_validation(choices)
    labels.freeze_panes, labels.auto_filter.ref = "A2", labels.dimensions
    book.save(saved := io.BytesIO())
    return saved.getvalue(), row - 1


def _add_page(sheet: Worksheet, row: int, text: str) -> int:
    """A row for each paragraph, of which the first is a heading. Returns the row for what comes next."""
    for position, paragraph in enumerate(_paragraphs(text)):
        _add_row(sheet, row, [paragraph], [_PAGE_WIDTH], heading=position == 0)
        row += 1
    return row + 1


def _paragraphs(text: str) -> Iterator[str]:
    for line in text.split("\n"):
        if len(line) > _CHARS_A_ROW:
            yield from textwrap.wrap(line, _CHARS_A_ROW)
        elif line.strip():
            yield line


def _add_row(
    sheet: Worksheet, row: int, values: Sequence[object], widths: Sequence[int], *, heading: bool = False
) -> list[Cell]:
    cells, lines = [], 1
    for column, (value, width) in enumerate(zip(values, widths, strict=True), 1):
        cells.append(cell := sheet.cell(row, column, _NOT_XML.sub(" ", value) if isinstance(value, str) else value))
        cell.alignment = _WRAPPED
        if isinstance(value, str):
            # Or text that starts with "=" would be stored as a formula, or become one when the cell is edited.
            cell.data_type, cell.quotePrefix = "s", value.startswith(("=", "+", "-", "@"))
            lines = max(lines, sum(ceil(1.05 * len(line) / width) or 1 for line in value.split("\n")))
        if heading:
            cell.font, cell.fill = Font(name="Calibri", size=11, bold=True), PatternFill("solid", fgColor="E8EFF9")
    sheet.row_dimensions[row].height = min(409, 15 * lines + 5)
    return cells

"""Writes the workbook in which a lawyer labels a run's work, blind to its model and verdicts, and reads it back."""

import io
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import BadZipFile, is_zipfile

from openpyxl import Workbook, load_workbook
from openpyxl.cell import Cell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.hyperlink import Hyperlink
from openpyxl.worksheet.worksheet import Worksheet

from harvey_lab.analysis.submissions import Submission, Submissions
from harvey_lab.errors import InputError
from harvey_lab.records.journal import content_key
from harvey_lab.tasks.tables import Row, column_name, named_row, read_rows
from lab_rubric.criteria import Criterion
from lab_rubric.results import Verdict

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
_HEADINGS = {
    "label": ("label", "verdict"),
    "task": ("task", "task_id"),
    "rollout": ("rollout",),
    "criterion": ("criterion", "criterion_id"),
    "work": ("work",),
}
_WORDS: dict[Verdict | None, tuple[str, ...]] = {
    "pass": ("pass", "passed", "passes", "p", "yes", "y", "true", "met", "1", "1.0", "✓", "✔"),
    "fail": ("fail", "failed", "fails", "f", "no", "n", "false", "not met", "0", "0.0", "✗", "✘"),
    None: ("", "unsure", "?", "n/a", "na", "skip", "-", "–", "—"),
}
_MEANINGS = {word: verdict for verdict, words in _WORDS.items() for word in words}
_MOST_NAMED = 8


def work_code(submission: Submission) -> str:
    """Tie a label to the text that was read, since every run of a task has a rollout 1."""
    return f"W-{content_key(submission.texts)[:8]}"


def label_workbook(submissions: Sequence[Submission]) -> tuple[bytes, int]:
    """Make the file, and count its rows to label."""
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
    """Add a row for each paragraph, of which the first is a heading. Return the row for what comes next."""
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


@dataclass(frozen=True)
class Label:
    of: Submission
    criterion: Criterion
    verdict: Verdict
    place: str


@dataclass(frozen=True)
class Labels:
    path: Path
    read: list[Label]
    unlabelled: int
    unread: list[str]


def read_labels(path: Path, submissions: Submissions) -> Labels:
    """Read the workbook or its CSV, and name each row that cannot be used."""
    find = _Finder(submissions)
    given, unread, unlabelled = defaultdict(list), [], 0
    for row in _rows(path):
        try:
            if label := find.label(row):
                given[label.of.task, label.of.rollout, label.criterion.id].append(label)
            elif not row.cells.keys().isdisjoint(_HEADINGS["criterion"]):
                unlabelled += 1
        except _RowError as error:
            unread.append(f"{row.place}: {error}.")
    read = []
    for labels in given.values():
        if len({label.verdict for label in labels}) == 1:
            read.append(labels[0])
        else:
            unread += [f"{label.place}: another row gives this criterion the opposite label." for label in labels]
    if not read:
        reasons = unread[:_MOST_NAMED] or ["Write pass or fail in its Label column."]
        raise InputError("\n".join([f"{path} has no label that can be used.", *reasons]))
    return Labels(path, read, unlabelled, unread)


class _RowError(Exception):
    pass


class _Finder:
    def __init__(self, submissions: Submissions) -> None:
        self._manifest = submissions.run.manifest
        self._get = cache(submissions.get)

    def label(self, row: Row) -> Label | None:
        if row.faults:
            raise _RowError(f"{row.faults[0].field} {row.faults[0].problem}".strip())
        cells = {
            name: next((" ".join(str(row.cells[each]).split()) for each in headings if each in row.cells), "")
            for name, headings in _HEADINGS.items()
        }
        if (word := normalize("NFKC", cells["label"]).casefold().rstrip(".")) not in _MEANINGS:
            raise _RowError(f"the label {cells['label']!r} is not pass, fail or unsure")
        if (verdict := _MEANINGS[word]) is None:
            return None
        if lacking := [name for name in ("task", "criterion") if not cells[name]]:
            raise _RowError(f"it names no {lacking[0]}")
        submission = self._submission(cells["task"], cells["rollout"])
        if cells["work"] and cells["work"].casefold() != work_code(submission).casefold():
            raise _RowError(f"it labels the work {cells['work']}, but this run's is {work_code(submission)}")
        for criterion in submission.rubric.criteria:
            if criterion.id == cells["criterion"]:
                return Label(submission, criterion, verdict, row.place)
        raise _RowError(f"{submission.task} scores no criterion {cells['criterion']!r}")

    def _submission(self, task: str, rollout: str) -> Submission:
        if task not in self._manifest.tasks:
            raise _RowError(f"the run has no task {task!r}")
        count = self._manifest.rollouts_of(task)
        try:
            number = float(rollout.replace(",", ".")) if rollout or count > 1 else 1.0
        except ValueError:
            number = 0.0
        if not (number.is_integer() and 1 <= number <= count):
            raise _RowError(f"its rollout is {rollout!r}, and must be a whole number from 1 to {count}")
        if (submission := self._get(task, int(number))) is None:
            raise _RowError(f"rollout {number:.0f} of {task} handed in no deliverable")
        return submission


def _rows(path: Path) -> list[Row]:
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise InputError(f"{path} is in a format that cannot be read. Save it as .xlsx or as CSV.")
    if path.suffix.lower() not in (".xlsx", ".xlsm") and not (path.is_file() and is_zipfile(path)):
        return read_rows(path, _HEADINGS["label"], [each for headings in _HEADINGS.values() for each in headings])
    try:
        book = load_workbook(io.BytesIO(path.read_bytes()), data_only=True)
    except (OSError, BadZipFile, KeyError, SyntaxError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else "it is damaged, or has a password"
        raise InputError(f"Cannot read the workbook {path}: {cause}.") from None
    if not (rows := [row for sheet in book.worksheets for row in _sheet_rows(path, sheet)]):
        raise InputError(f"{path} has no sheet with rows under the headings Task, Criterion and Label.")
    return rows


def _sheet_rows(path: Path, sheet: Any) -> Iterator[Row]:
    merged = {place: area.start_cell.value for area in sheet.merged_cells.ranges for place in area.cells}
    header: list[str] = []
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [merged.get((number, cell.column), cell.value) for cell in cells]
        texts = ["" if value is None else str(value).strip() for value in values]
        names = [column_name(text) for text in texts]
        if all(set(_HEADINGS[name]) & set(names) for name in ("label", "criterion")):
            header = names
        elif header and any(texts):
            yield named_row(f"{path}, sheet {sheet.title}, row {number}", list(zip(header, texts, strict=True)))

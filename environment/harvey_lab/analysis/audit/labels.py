"""Reads people's labels back from the workbook or from CSV, naming each row that cannot be used."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import BadZipFile, is_zipfile

from openpyxl import load_workbook

from harvey_lab.analysis.audit.label_workbook import work_code
from harvey_lab.analysis.audit.sample import Submission, Submissions
from harvey_lab.errors import InputError
from harvey_lab.tasks.tables import Row, column_name, named_row, read_rows
from lab_rubric.criteria import Criterion
from lab_rubric.results import Verdict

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

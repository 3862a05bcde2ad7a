"""Reads the rows of a JSONL, JSON, CSV or TSV file as spreadsheets and scripts really save them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any
from unicodedata import normalize

from harvey_lab.tasks.faults import Fault, TaskFaultError, refuse
from harvey_lab.tasks.files import parse_json, read_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_HEADER_WITHIN = 30
_DELIMITERS = ",;\t|"
_YEAR_LAST = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?\d\d")


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the row, numbered as its editor shows it."""
    cells: dict[str, Any] = field(default_factory=dict)
    """By column name in snake_case. Blank cells are left out."""
    faults: tuple[Fault, ...] = ()


def read_rows(path: Path, key_columns: Collection[str], known_columns: Collection[str]) -> list[Row]:
    """Read a data set. A table's header names one of `key_columns`, and a title may stand above it."""
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows = list(_json_rows(path, text) if is_json else _table_rows(path, text, key_columns, known_columns))
    if not rows:
        raise refuse(path, "", "has no rows")
    return rows


def column_name(header: str) -> str:
    """Turn `Reference Answer`, `reference-answer` or `referenceAnswer` into `reference_answer`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)).strip("_").casefold()


def with_one_spelling(rows: Sequence[Row], columns: Collection[str]) -> list[Row]:
    """Give labels that differ only in case, spacing or punctuation their first spelling, so they form one group."""
    first: dict[tuple[str, str], str] = {}

    def spelling(name: str, cell: Any) -> Any:
        if name not in columns or not isinstance(cell, str):
            return cell
        return first.setdefault((name, column_name(normalize("NFKC", cell).casefold())), cell)

    return [replace(row, cells={name: spelling(name, cell) for name, cell in row.cells.items()}) for row in rows]


def _json_rows(path: Path, text: str) -> Iterator[Row]:
    # Either suffix gets used for either form.
    try:
        value = parse_json(text, path)
    except TaskFaultError:
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if lines and path.suffix.lower() == ".json" and not re.fullmatch(r"\s*\{.*\}\s*", lines[0][1]):
            raise
        for number, line in lines:
            place = f"{path}, line {number}"
            try:
                yield _json_row(place, parse_json(line, place))
            except TaskFaultError as error:
                yield Row(place, faults=error.faults)
        return
    if isinstance(value, dict):
        wrapped = [
            value[key] for key in ("rows", "tasks", "cases", "data", "items") if isinstance(value.get(key), list)
        ]
        value = wrapped[0] if wrapped else [value]
    if not isinstance(value, list):
        raise refuse(path, "", "must hold a list of rows")
    for number, item in enumerate(value, 1):
        yield _json_row(f"{path}, row {number}", item)


def _json_row(place: str, value: object) -> Row:
    if not isinstance(value, dict):
        return Row(place, faults=(Fault(place, "", "must be a JSON object"),))
    return named_row(place, list(value.items()))


def named_row(place: str, pairs: list[tuple[str, Any]]) -> Row:
    cells: dict[str, Any] = {}
    faults = []
    for header, value in pairs:
        name = column_name(header)
        value = value.replace("\r\n", "\n").strip() if isinstance(value, str) else value
        # pandas writes NaN, the one value that differs from itself, for an empty cell.
        if not name or value in (None, "", []) or value != value:
            continue
        if cells.setdefault(name, value) != value:
            faults.append(Fault(place, name, "is given twice, with different values"))
    return Row(place, cells, tuple(faults))


def _table_rows(path: Path, text: str, key_columns: Collection[str], known_columns: Collection[str]) -> Iterator[Row]:
    lines = delimited_cells(path, text, known_columns)
    start = find_header(lines, key_columns, known_columns)
    if start is None:
        first = text.strip().partition("\n")[0][:120]
        raise refuse(path, "", f"has no header row with a {next(iter(key_columns))!r} column; it begins {first!r}")
    for number, cells in enumerate(lines[start + 1 :], start + 2):
        if cells != lines[start] and any(re.search(r"\w", cell) for cell in cells):
            yield table_row(f"{path}, row {number}", lines[start], cells)


def table_row(place: str, header: Sequence[str], cells: Sequence[str]) -> Row:
    if any(cell.strip() for cell in cells[len(header) :]):
        problem = f'has {len(cells)} cells under {len(header)} headings; put "quotes" round any that holds a delimiter'
        return Row(place, faults=(Fault(place, "", problem),))
    return named_row(place, list(zip(header, cells, strict=False)))


def find_header(
    lines: Sequence[Sequence[str]], key_columns: Collection[str], known_columns: Collection[str]
) -> int | None:
    """Find the line that names a key column and the most known ones. A title or a cell may read "Question" too."""
    ranks = {}
    for index, cells in enumerate(lines[:_HEADER_WITHIN]):
        names = [column_name(cell) for cell in cells if cell.strip()]
        if any(name in key_columns for name in names):
            # Of two lines that name as many, a lone cell is a title.
            ranks[index] = (len(set(names) & set(known_columns)), len(names) > 1)
    return max(ranks, key=ranks.__getitem__, default=None)


def delimited_cells(path: Path, text: str, known_columns: Collection[str]) -> list[list[str]]:
    """Split a CSV or TSV file into lines of cells."""
    from clevercsv import Detector

    def headings(line: str) -> int:
        return sum(column_name(part) in known_columns for part in re.split(f"[{_DELIMITERS}]", line))

    # Only the header is shown to the detector: the punctuation of a column of prose would outvote it.
    header = max(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], key=headings)
    dialect = Detector().detect(header, delimiters=list(_DELIMITERS)) if header else None
    delimiter = (dialect and dialect.delimiter) or ("\t" if path.suffix.lower() == ".tsv" else ",")
    # A cell may hold a whole contract.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines: list[list[str]] = []
    # Strict, or one unclosed quotation mark would silently swallow every later row.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    try:
        for cells in reader:
            lines.append(cells)
    except csv.Error as error:
        problem = f'has a stray or unclosed quotation mark ({error}); put the cell in "quotes" and double those inside'
        raise refuse(f"{path}, row {len(lines) + 1}", "", problem) from error
    return lines


def is_day_first(column: Iterable[object]) -> bool | None:
    """Say what a column's own dates prove, as 25/03/2026 does. None if nothing, or if they disagree."""
    pairs = [(int(match[1]), int(match[2])) for cell in column if (match := _YEAR_LAST.match(str(cell)))]
    proofs = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    return proofs.pop() if len(proofs) == 1 else None


def parse_date(text: str, day_first: bool | None) -> date:
    """Read a date without guessing any part of it. The `ValueError` gives the value and the fix."""
    from dateutil.parser import parse

    orders = [False] if not _YEAR_LAST.match(text) else [False, True] if day_first is None else [day_first]
    try:
        # The parser fills what is missing from a default, so two defaults show whether anything was.
        readings = [
            {parse(text, default=datetime(2000 + n, n, n), dayfirst=order, ignoretz=True).date() for n in (1, 2)}
            for order in orders
        ]
    except (ValueError, OverflowError):
        readings = [set()]
    if len(readings[0]) != 1 or (text.isdigit() and len(text) != 8):
        raise ValueError(f"{text!r} is not a whole date; write it as YYYY-MM-DD")
    if readings[0] != readings[-1]:
        raise ValueError(f"{text!r} could be day-first or month-first; write it as YYYY-MM-DD")
    return readings[0].pop()

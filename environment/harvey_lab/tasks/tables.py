"""Reads the rows of a JSONL, JSON, CSV or TSV file as spreadsheets and scripts really save them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from harvey_lab.tasks.faults import Fault, TaskFaultError, refuse
from harvey_lab.tasks.files import parse_json, read_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_HEADER_WITHIN = 30

_TIME = r"(?:[T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = re.compile(rf"(\d{{4}})(?:[-/.] ?(\d\d?)[-/.] ?(\d\d?)\.?|(\d\d)(\d\d)){_TIME}")
_YEAR_LAST = re.compile(rf"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{{4}}|\d\d){_TIME}")
_SERIAL = re.compile(r"([3-6]\d{4})(?:[.,]\d+)?")
_SERIAL_ZERO = date(1899, 12, 30)


@dataclass(frozen=True)
class Row:
    place: str
    """The file and the row, numbered as its editor shows it."""
    cells: dict[str, Any] = field(default_factory=dict)
    """By column name in snake_case. Blank cells are left out."""
    faults: tuple[Fault, ...] = ()


def read_rows(path: Path, key_columns: Collection[str], known_columns: Collection[str]) -> list[Row]:
    """A table's header names one of `key_columns` and the most `known_columns`, so a title may stand above it."""
    text = read_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    rows = list(_json_rows(path, text) if is_json else _table_rows(path, text, key_columns, known_columns))
    if not rows:
        raise refuse(path, "", "has no rows")
    return rows


def column_name(header: str) -> str:
    """`Reference Answer`, `reference-answer` and `referenceAnswer` are all `reference_answer`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)).strip("_").casefold()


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
    # A cell may hold a whole contract.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, start = _find_header(path, text, key_columns, known_columns)
    header: list[str] = []
    number = 0
    try:
        for number, cells in enumerate(_reader(text, delimiter), 1):
            place = f"{path}, row {number}"
            if number == start:
                header = cells
            if number <= start or cells == header or not any(re.search(r"\w", cell) for cell in cells):
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = (
                    f"has {len(cells)} cells under {len(header)} headings; quote any cell that holds {delimiter!r}"
                )
                yield Row(place, faults=(Fault(place, "", problem),))
            else:
                yield named_row(place, list(zip(header, cells, strict=False)))
    except csv.Error as error:
        problem = f'has a stray or unclosed quotation mark ({error}); put the cell in "quotes" and double those inside'
        raise refuse(f"{path}, row {number + 1}", "", problem) from error


def _find_header(
    path: Path, text: str, key_columns: Collection[str], known_columns: Collection[str]
) -> tuple[str, int]:
    """The delimiter and the header's row number. A title or a cell may read "Question" too."""
    found = []
    for delimiter in "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|":
        try:
            for number, cells in zip(range(1, _HEADER_WITHIN), _reader(text, delimiter), strict=False):
                names = [column_name(cell) for cell in cells if cell.strip()]
                if any(name in key_columns for name in names):
                    # Of two rows that name as many, a lone cell is a title.
                    found.append(((len(set(names) & set(known_columns)), len(names) > 1), delimiter, number))
        except csv.Error:
            continue
    if not found:
        first = text.strip().partition("\n")[0][:120]
        raise refuse(path, "", f"has no header row with a {next(iter(key_columns))!r} column; it begins {first!r}")
    return max(found, key=lambda option: option[0])[1:]


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    # Strict, or one unclosed quotation mark would silently swallow every later row.
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)


def is_day_first(column: Iterable[object]) -> bool | None:
    """What the column's own dates prove, as 25/03/2026 does. None if nothing, or if they disagree."""
    pairs = [(int(match[1]), int(match[2])) for cell in column if (match := _YEAR_LAST.fullmatch(str(cell)))]
    proofs = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    return proofs.pop() if len(proofs) == 1 else None


def parse_date(cell: object, day_first: bool | None) -> date:
    """Raises `ValueError`, with the value and the fix."""
    text = str(cell)
    year_last = _YEAR_LAST.fullmatch(text)
    if year_last:
        first, second = int(year_last[1]), int(year_last[2])
        if first == second or max(first, second) > 12:
            day_first = first > 12
        elif day_first is None:
            raise ValueError(f"{text!r} could be day-first or month-first; write it as YYYY-MM-DD")
    try:
        if year_last:
            layout = ("%d %m " if day_first else "%m %d ") + ("%Y" if len(year_last[3]) == 4 else "%y")
            return datetime.strptime(" ".join(year_last.groups()), layout).date()
        return _unambiguous(text)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a whole date; write it as YYYY-MM-DD") from None


def _unambiguous(text: str) -> date:
    if match := _YEAR_FIRST.fullmatch(text):
        return date(*(int(part) for part in match.groups() if part))
    if match := _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(days=int(match[1]))
    # Seconds or, as pandas writes them, milliseconds since 1970.
    if re.fullmatch(r"1\d{9}(\d{3})?", text):
        return datetime.fromtimestamp(int(text[:10]), UTC).date()
    if not re.search(r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", text):
        raise ValueError(text)
    from dateutil import parser

    # The parser fills what is missing from a default, so two defaults show whether anything was.
    one, other = (parser.parse(text, default=datetime(2000 + n, n, n), ignoretz=True).date() for n in (1, 2))
    if one != other:
        raise ValueError(text)
    return one

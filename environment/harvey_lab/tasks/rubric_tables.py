"""Reads a rubric as lawyers type it, in Excel, CSV or a Word table, into the criteria of a `task.json`."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from harvey_lab.tasks.faults import Fault, refuse
from harvey_lab.tasks.files import name_problem, read_text
from harvey_lab.tasks.sources.task_fields import misspelt
from harvey_lab.tasks.tables import Row, column_name, delimited_cells, find_header, table_row, with_one_spelling

SUFFIXES = (".xlsx", ".csv", ".tsv", ".docx")

_HEADINGS = {
    "criterion": ("criterion", "criteria", "match_criteria", "criterion_text"),
    "id": ("id", "criterion_id"),
    "title": ("title", "criterion_title"),
    "weight": ("weight", "weights", "weighting", "points", "marks"),
    "issue": ("issue", "issues"),
    "deliverables": ("deliverables", "deliverable"),
}
_COLUMNS = {heading: column for column, headings in _HEADINGS.items() for heading in headings}
# Other words would make it a criterion, such as "Total damages".
_TOTAL = re.compile(
    r"(?:(?:grand |overall |sub[ -]?)?totals?|sum|max(?:imum)?)"
    r"(?:\W+(?:points?|pts|marks?|weight(?:s|ing)?|scores?|criteria|possible|available|max(?:imum)?|out|of|\d+))*\W*",
    re.IGNORECASE,
)
# 1,000 may be one or a thousand.
_NUMBER = re.compile(r"((?:\d+(?:\.\d*|,\d\d?)?|\.\d+)(?:e[+-]?\d\d?)?) ?(%|x|pts?\.?|points?|marks?)?", re.IGNORECASE)
_FEW_WORDS = re.compile(r"(?:\S+ +){0,5}\S*[^\s.?]")
_FORMULA_ERROR = re.compile(r"#(?:REF!|N/A|NAME\?|VALUE!|DIV/0!)")
_FILE_NAME = re.compile(r".+\.[A-Za-z]\w{1,4}")
_STRUCK = "\N{COMBINING LONG STROKE OVERLAY}"
"""Follows text that is struck through, which its author may or may not mean to keep."""

Cell = str | None
"""None where the cell to its left is merged over it."""
Table = tuple[str, list[list[Cell]]]
"""A table's place, for messages, and its lines."""


@dataclass
class TypedRubric:
    criteria: list[dict[str, Any]] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """Each row that cannot be read and, as notes, all that was left out or assumed."""

    def note(self, place: str, problem: str) -> None:
        self.faults.append(Fault(place, "", problem, "note"))


def read_rubric(path: Path, deliverables: Sequence[str]) -> TypedRubric:
    """Read every table of the file that has a Criterion column. `deliverables` are those that the instructions name."""
    rubric = TypedRubric()
    rows = with_one_spelling([row for table in _tables(path) for row in _rows(table, rubric)], ["issue"])
    rows = _without_headings(rows, rubric)
    if not rows and all(fault.severity == "note" for fault in rubric.faults):
        raise refuse(path, "", "has no rows under a heading Criterion")
    has_weights = any("weight" in row.cells for row in rows)
    places = {row.cells["id"]: row.place for row in reversed(rows) if "id" in row.cells}
    spare_ids = (id_ for number in range(1, 2 * len(rows) + 1) if (id_ := f"C-{number:03}") not in places)
    for row in rows:
        cells, text = row.cells, row.cells["criterion"]
        criterion = {
            "id": cells.get("id") or next(spare_ids),
            "title": cells.get("title") or textwrap.shorten(text, 90, placeholder="…"),
            "match_criteria": text,
        }
        if places and "id" not in cells:
            rubric.note(row.place, f"has no Id, and is taken for a criterion: {text[:60]!r}")
        try:
            if "id" in cells and places[cells["id"]] != row.place:
                raise ValueError(f"has the Id {cells['id']!r}, as {places[cells['id']]} does")
            if "weight" in cells:
                criterion["weight"] = _weight(cells["weight"])
            elif has_weights:
                rubric.note(row.place, "has no Weight, and counts 1")
            if "issue" in cells:
                criterion["issue"] = cells["issue"]
            if "deliverables" in cells:
                criterion["deliverables"] = _file_names(cells["deliverables"], deliverables)
        except ValueError as error:
            rubric.faults.append(Fault(row.place, "", str(error)))
        rubric.criteria.append(criterion)
    return rubric


def _without_headings(rows: list[Row], rubric: TypedRubric) -> list[Row]:
    """Leave out the few words that stand alone under Criterion, where every other row has an Id and a Weight."""
    bare = [row for row in rows if len(row.cells) == 1 and _FEW_WORDS.fullmatch(row.cells["criterion"])]
    rest = [row for row in rows if row not in bare]
    if not rest or not all({"id", "weight"} <= row.cells.keys() for row in rest):
        return rows
    for row in bare:
        rubric.note(row.place, f"is left out, as a heading: {row.cells['criterion']!r}")
    return rest


def _rows(table: Table, rubric: TypedRubric) -> Iterator[Row]:
    """Give the rows that hold a criterion, and tell `rubric` of every other that holds anything."""
    place, lines = table
    headings = [[_heading(cell or "") for cell in cells] for cells in lines]
    if (start := find_header(headings, ["criterion"], _HEADINGS)) is None:
        if any(map(any, headings)):
            rubric.note(place, "has no heading Criterion, and is left out")
        return
    header = headings[start]
    for index, cell in enumerate(lines[start]):
        header[index] = header[index - 1] if cell is None else header[index]
    _check_header(f"{place}, row {start + 1}", header, rubric)
    # In a list of criteria alone, a heading is merged over columns that have no name.
    is_one_column = len(set(header) - {""}) == 1
    is_merging_rare = 2 * sum(None in cells for cells in lines[start:]) < sum(map(any, lines[start:]))
    above: dict[str, Any] = {}
    for index, cells in enumerate(lines[start + 1 :], start + 1):
        texts = [cell.strip() for cell in cells if cell and cell.strip()]
        if not re.search(r"\w", "".join(texts)) or headings[index][header.index("criterion") :][:1] == ["criterion"]:
            continue
        row = table_row(f"{place}, row {index + 1}", header, [cell or "" for cell in cells])
        row = Row(row.place, {name: row.cells[name] for name in _HEADINGS if name in row.cells}, row.faults)
        spanned = {header[at] for at, cell in enumerate(cells[: len(header)]) if cell is None or cell.strip()}
        is_merged_across = None in cells and (len(spanned & _HEADINGS.keys()) > 1 or is_one_column & is_merging_rare)
        is_heading = len(texts) == 1 and (is_merged_across or not row.cells.keys() & {"criterion", "weight"})
        is_total = _TOTAL.fullmatch(row.cells.get("criterion", "")) or (
            "criterion" not in row.cells and re.search(r"(?i)\b(?:sub)?totals?\b|^sum\b|^max", texts[0])
        )
        if row.faults:
            rubric.faults += row.faults
        elif is_heading or is_total:
            rubric.note(row.place, f"is left out, as a heading, total or remark: {texts[0][:60]!r}")
        elif any(_STRUCK in cell for cell in row.cells.values()):
            rubric.faults.append(Fault(row.place, "", "has text that is struck through; delete it, or clear the line"))
        elif error := next(filter(_FORMULA_ERROR.fullmatch, row.cells.values()), None):
            rubric.faults.append(Fault(row.place, "", f"has a formula that shows {error}"))
        elif "criterion" not in row.cells:
            rubric.faults.append(Fault(row.place, "", "has no Criterion"))
        elif not row.cells.items() <= above.items():  # Else it is the lower part of a merged cell.
            above = row.cells
            yield row


def _heading(text: str) -> str:
    """Name the column under a heading such as `Weight (1-3)`."""
    name = column_name(re.sub(r"\(.*\)\s*$", "", text))
    return _COLUMNS.get(name, name)


def _check_header(place: str, header: Sequence[str], rubric: TypedRubric) -> None:
    slips = misspelt(header, _HEADINGS)
    for name in dict.fromkeys(header):
        if name in slips:
            rubric.faults.append(Fault(place, "", f"has the heading {name!r}; did you mean {slips[name].title()}?"))
        elif name and name not in _HEADINGS:
            rubric.note(place, f"has the column {name!r}, which is left out")


def _weight(text: str) -> float:
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError(f"has the Weight {text!r}; write a number of 0 or more, such as 2 or 0.5")
    weight = float(match[1].replace(",", ".")) / (100 if match[2] == "%" else 1)
    return int(weight) if weight.is_integer() else weight


def _file_names(text: str, deliverables: Sequence[str]) -> list[str]:
    """Read a list of files. One that the instructions name may be given in any case, and without its suffix."""
    known = {spelling.casefold(): name for name in deliverables for spelling in (Path(name).stem, name)}
    parts = [text] if text.casefold() in known else re.split(r"[\n,;|]|(?<=[a-z]) (?:and|&) (?=\S+\.\w+$)", text)
    names = []
    for part in filter(None, (part.strip(' `"“”') for part in parts)):
        if part.casefold() == "all":
            return []
        if deliverables and part.casefold() not in known:
            raise ValueError(f"has the deliverable {part!r}, and the instructions ask for {', '.join(deliverables)}")
        if not deliverables and (name_problem(part) or not _FILE_NAME.fullmatch(part)):
            raise ValueError(f"has the deliverable {part!r}; write a file's name, such as memo.docx")
        names.append(known.get(part.casefold(), part))
    return names


def _tables(path: Path) -> list[Table]:
    if (suffix := path.suffix.lower()) in (".csv", ".tsv"):
        return [(str(path), [list(cells) for cells in delimited_cells(path, read_text(path), _COLUMNS)])]
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = list(_sheets(path) if suffix == ".xlsx" else _word_tables(path))
    except Exception as error:  # Both libraries let through whatever their ZIP and XML readers raise.
        raise refuse(path, "", f"cannot be read: it is damaged, has a password or is not a {suffix} file") from error
    for (_, above), (place, lines) in pairwise(tables) if suffix == ".docx" else ():
        if _has_header(above) and not _has_header(lines) and lines and len(lines[0]) == len(above[-1]):
            raise refuse(place, "", "may go on from the table before; repeat its headings, or remove the table")
    return tables


def _has_header(lines: list[list[Cell]]) -> bool:
    return any(_heading(cell or "") == "criterion" for cells in lines for cell in cells)


def _sheets(path: Path) -> Iterator[Table]:
    from openpyxl import load_workbook

    data = path.read_bytes()
    values, formulas = (load_workbook(io.BytesIO(data), data_only=only, rich_text=only) for only in (True, False))
    for sheet in (sheet for sheet in values.worksheets if sheet.sheet_state == "visible"):
        cells = [
            [_text(cell, typed) for cell, typed in pairs]
            for pairs in map(zip, sheet.iter_rows(), formulas[sheet.title].iter_rows(values_only=True))
        ]
        for area in sheet.merged_cells.ranges:
            for row, column in area.cells:
                cells[row - 1][column - 1] = cells[area.min_row - 1][column - 1] if column == area.min_col else None
        yield f"{path}, sheet {sheet.title}", cells


def _text(cell: Any, typed: object) -> Cell:
    from openpyxl.utils.escape import unescape

    # A formula that was never calculated has no value, and must not pass for a blank.
    value = cell.value if cell.data_type != "n" or cell.value is not None else typed
    text = "" if value is None else f"{value:.12g}" if isinstance(value, float) else unescape(str(value))
    fonts = [getattr(run, "font", cell.font) for run in value] if isinstance(value, list) else [cell.font]
    return text + _STRUCK * any(font.strike for font in fonts if text.strip())


def _word_tables(path: Path) -> Iterator[Table]:
    import docx

    for number, table in enumerate(docx.Document(str(path)).tables, 1):
        lines: list[list[Cell]] = []
        for row in table.rows:
            # A merged cell is listed once for each place that it covers.
            parts = [cell._tc for cell in row.cells]
            texts = [None if part in parts[:index] else _word_text(part) for index, part in enumerate(parts)]
            lines.append([*[""] * row.grid_cols_before, *texts])
        yield f"{path}, table {number}", lines


def _word_text(cell: Any) -> str:
    """Give a cell's text with its tracked changes accepted. `cell.text` would leave out what was inserted."""
    from docx.text.font import Font

    runs = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or w:rPr/w:vanish)]"
    text = "\n".join("".join(run.text for run in paragraph.xpath(runs)) for paragraph in cell.xpath(".//w:p"))
    fonts = [Font(run) for run in cell.xpath(runs) if run.text.strip()]
    return text + _STRUCK * any(font.strike or font.double_strike for font in fonts)

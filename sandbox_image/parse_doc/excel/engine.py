"""Compute a workbook's formulas with formualizer.

The engine never sees the author's file. It gets a workbook written from the cells that we read, with no stored
results in it, so the two cannot disagree about what the file holds.
"""

import io
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from typing import Any, NamedTuple

import formualizer

from parse_doc.excel import functions
from parse_doc.excel.addresses import Area, Position, address, column_letters, parse_area
from parse_doc.excel.dialect import Translation, qualified
from parse_doc.excel.model import ERROR_KINDS, Book, Calendar, CellError, Formula, Sheet, Value
from parse_doc.excel.references import RowPattern, UnsupportedFormulaError, as_typed

_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"
_CONDITIONS = "[conditions]"  # no real sheet has a bracket in its name
_PLAIN_NAME = re.compile(r"(?:'[^'\[]+'|\w+)!\$[A-Z]+\$\d+(?::\$[A-Z]+\$\d+)?")
_UNSAFE = re.compile("[\x00-\x1f&<>\ufffe\uffff]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Question(NamedTuple):
    """Whether a conditional format's formula holds at one cell."""

    sheet: int
    position: Position
    formula: Formula


Result = Value | dict[Position, Value] | None
"""A formula's value, the value of each cell that an array formula fills, or None if it could not be computed."""

_Place = tuple[str, Position]


@dataclass
class Results:
    values: list[list[Result]]
    """By sheet, in the order of `Sheet.formulas`."""
    answers: list[bool | None]
    functions: set[str] = field(default_factory=set)


@dataclass
class _Findings:
    """What translation learns about the workbook."""

    functions: set[str] = field(default_factory=set)
    unknown: set[_Place] = field(default_factory=set)
    untraceable: set[_Place] = field(default_factory=set)


class _Column:
    """Translates the formulas of one column, reusing the last translation while they are filled down."""

    def __init__(self, book: Book, sheet: Sheet, findings: _Findings, detached: bool = False) -> None:
        self._book, self._sheet, self._findings, self._detached = book, sheet, findings, detached
        self._last: tuple[Formula, RowPattern, Translation] | None = None

    def translate(self, formula: Formula, position: Position, place: _Place) -> str | None:
        """The formula at `position`, for the engine to compute at `place`."""
        row, translation = position[0], None
        if self._last and formula.area is None:
            last, typed, known = self._last
            if formula is last or (formula.origin == position and typed.at(row) == formula.text):
                translation = known
        if translation is None:
            try:
                translation = Translation(self._book, self._sheet, position, formula, self._detached)
            except UnsupportedFormulaError:
                self._findings.unknown.add(place)
                return None
            self._findings.functions |= translation.functions
            if translation.fills_down and formula.area is None:
                self._last = formula, as_typed(formula, position[1]), translation
        if translation.untraceable:
            self._findings.untraceable.add(place)
        return translation.xml.at(row)


def calculate(book: Book, questions: Sequence[Question], trust_stored: bool) -> Results:
    """With `trust_stored`, a formula that cannot be computed feeds its stored value to those that read it.

    Without, they are not computed either: IFERROR would otherwise turn our gap into a value that Excel never shows.
    """
    findings = _Findings()
    parts = {sheet.name: _cells_xml(book, sheet, findings, trust_stored) for sheet in book.sheets}
    engine = _load(book, parts | {_CONDITIONS: _questions_xml(book, questions, findings)})
    engine.evaluate_all()
    # Excel has a value where we have certain errors, so whatever reads one and is not itself an error is in doubt too.
    gaps: set[_Place] = set()
    values = [_values(engine, sheet, gaps) for sheet in book.sheets]
    unknown = findings.unknown
    if (unknown or gaps) and not trust_stored:
        unknown = _with_dependents(engine, unknown | gaps | findings.untraceable) - gaps
    for sheet, found in zip(book.sheets, values, strict=True) if unknown else ():
        for index, (position, _, _) in enumerate(sheet.formulas):
            if (sheet.name, position) in unknown:
                found[index] = None
    answers = [
        None if (_CONDITIONS, (row, 1)) in unknown else _holds(engine.get_value(_CONDITIONS, row, 1))
        for row in range(1, len(questions) + 1)
    ]
    return Results(values, answers, findings.functions)


def _cells_xml(book: Book, sheet: Sheet, findings: _Findings, trust_stored: bool) -> str:
    columns: dict[int, _Column] = {}
    name, written = sheet.name, []
    last_row, digits = 0, ""
    for position, cell in sheet.cells.items():
        row, number = position
        if row != last_row:
            last_row, digits = row, str(row)
        if cell.value is not None:
            written.append(f'<c r="{column_letters(number)}{digits}"{_value_xml(cell.value)}')
            continue
        place = name, position
        if formula := cell.formula:
            column = columns.get(number) or columns.setdefault(number, _Column(book, sheet, findings))
            if text := column.translate(formula, position, place):
                written.append(f'<c r="{column_letters(number)}{digits}"><f>{text}</f></c>')
                continue
            findings.unknown.update(
                (name, filled) for filled in (formula.area or Area(*position, *position)).positions()
            )
        if place in findings.unknown:
            stored = cell.stored if trust_stored else None
            written.append(f'<c r="{address(*position)}"{"><f>NA()</f></c>" if stored is None else _value_xml(stored)}')
    return "".join(written)


def _questions_xml(book: Book, questions: Sequence[Question], findings: _Findings) -> str:
    rules: dict[tuple[int, int, Formula], _Column] = {}
    written = []
    for row, (number, position, formula) in enumerate(questions, 1):
        column = rules.setdefault((number, position[1], formula), _Column(book, book.sheets[number], findings, True))
        text = column.translate(formula, position, (_CONDITIONS, (row, 1)))
        written.append(f'<c r="A{row}"><f>{text or "NA()"}</f></c>')
    return "".join(written)


@lru_cache(maxsize=16384, typed=True)
def _value_xml(value: Value) -> str:
    if isinstance(value, str):
        text = escape(_CONTROL.sub(" ", value), quote=False) if _UNSAFE.search(value) else value
        return f' t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>'
    if isinstance(value, CellError):
        return f"><f>{value.code if value.code in ERROR_KINDS.values() else '#VALUE!'}</f></c>"
    return f' t="b"><v>{value:d}</v></c>' if isinstance(value, bool) else f"><v>{value!r}</v></c>"


def _load(book: Book, parts: dict[str, str]) -> formualizer.Workbook:
    sheets = links = ""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for number, (name, body) in enumerate(parts.items(), 1):
            sheets += f'<sheet name="{escape(name)}" sheetId="{number}" r:id="r{number}"/>'
            links += f'<Relationship Id="r{number}" Type="{_OFFICE}/worksheet" Target="worksheets/sheet{number}.xml"/>'
            archive.writestr(
                f"xl/worksheets/sheet{number}.xml",
                f'<worksheet xmlns="{_MAIN}"><sheetData><row>{body}</row></sheetData></worksheet>',
            )
        # Names are already written out in the formulas. Only INDIRECT can still ask for one.
        names = "".join(
            f'<definedName name="{escape(name)}">{escape(text, False)}</definedName>'
            for name, text in book.names.items()
            if name.isidentifier() and _PLAIN_NAME.fullmatch(text)
        )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_MAIN}" xmlns:r="{_OFFICE}"><workbookPr date1904="{book.date1904:d}"/>'
            f"<sheets>{sheets}</sheets><definedNames>{names}</definedNames></workbook>",
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f'<Relationships xmlns="{_PACKAGE}">{links}</Relationships>')
        archive.writestr(
            "_rels/.rels",
            f'<Relationships xmlns="{_PACKAGE}">'
            f'<Relationship Id="r" Type="{_OFFICE}/officeDocument" Target="xl/workbook.xml"/></Relationships>',
        )
    engine = formualizer.Workbook.from_bytes(
        buffer.getvalue(), config=functions.configuration(book.date1904, book.iterate)
    )
    engine.set_temporal_egress("serial")
    engine.set_deterministic_clock(book.saved)
    functions.register(engine, Calendar(book.date1904, book.saved.year))
    return engine


def _with_dependents(engine: formualizer.Workbook, cells: set[_Place]) -> set[_Place]:
    waiting = list(cells)
    while waiting:
        sheet, position = waiting.pop()
        report = engine.dependents(qualified(sheet, address(*position)), max_results=10**7, max_work=10**9)
        for dependent in report.dependents:
            name, _, reference = dependent.cell.rpartition("!")
            area = parse_area(reference)
            assert area is not None
            place = name[1:-1].replace("''", "'") if name.startswith("'") else name, (area.top, area.left)
            if place not in cells:
                cells.add(place)
                waiting.append(place)
    return cells


def _values(engine: formualizer.Workbook, sheet: Sheet, gaps: set[_Place]) -> list[Result]:
    """Adds to `gaps` the cells whose errors are the engine's and not Excel's."""
    name, get = sheet.name, engine.get_value

    def value_at(position: Position) -> Value:
        value = _value(get(name, *position))
        if type(value) is CellError and value.code in ("#CIRCULAR!", "#CALC!"):
            gaps.add((name, position))
        return value

    values: list[Result] = []
    for position, _, formula in sheet.formulas:
        if formula.area is None:
            result = get(name, position[0], position[1])
            plain = type(result) is str or (type(result) is float and result - result == 0)
            values.append(result if plain else value_at(position))
            continue
        spill = engine.inspect_cell(qualified(name, address(*position))).cell.spill
        area = parse_area(str(spill.extent).rpartition("!")[2]) if spill else None
        values.append({place: value_at(place) for place in (area.positions() if area else [position])})
    return values


def _value(result: Any) -> Value:
    if isinstance(result, str | bool):
        return result
    if isinstance(result, dict):
        return CellError(ERROR_KINDS.get(result.get("kind", ""), "#CIRCULAR!" if "Circ" in str(result) else "#CALC!"))
    number = float(result or 0)
    return number if number - number == 0 else CellError("#NUM!")


def _holds(result: Any) -> bool:
    return isinstance(result, float | int) and bool(result)

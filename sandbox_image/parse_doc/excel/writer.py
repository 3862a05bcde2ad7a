"""Write sheets as text, a row to a line: `A2: Alder | B2: $1,200.00`."""

import re
from collections.abc import Mapping

from parse_doc import limits, markup
from parse_doc.excel import notes
from parse_doc.excel.addresses import Position, column_letters, in_reading_order
from parse_doc.excel.display import Display, Outcomes, is_too_narrow
from parse_doc.excel.listing import colour_name, fill_colours, formula_groups
from parse_doc.excel.model import Book, Cell, CellError, Sheet
from parse_doc.excel.number_formats import show
from parse_doc.excel.styles import Style, Styles
from parse_doc.model import Options, Parsed
from parse_doc.package import Package
from parse_doc.shapes import Tally, only_if

MAX_SHEET_NAME = 31  # Excel's own limit
MAX_LISTED_FORMULAS = 500
"""For the judge, in a sheet. More would crowd out the values."""
_MAX_REMEMBERED = 16_384

# Printable ASCII but for `{`, `|` and `}`, with no space at either end.
_is_plain = re.compile("(?! )[ -z~]++(?<! )").fullmatch
# A typed bar is left alone unless what follows could pass for the next cell's address.
_FALSE_DIVIDER = re.compile(r"\|(?=\W{0,8}[^\W\d]{1,3}\W{0,2}\d)")


class Writer:
    def __init__(self, package: Package, book: Book, styles: Styles, options: Options) -> None:
        self._package, self._book, self._styles, self._options = package, book, styles, options
        self._tally = Tally(options.hidden)
        self._written: list[tuple[Sheet, list[str], set[Position]]] = []
        """Each sheet with its lines, and those of its formula cells that are out of sight."""
        self._shown_texts: set[str] = set()
        self._too_narrow: list[str] = []
        self._cells: dict[str, dict[str, tuple[str, str | float | bool]]] = {}
        self._chars = 0

    def add_sheet(self, sheet: Sheet, outcomes: Outcomes) -> None:
        floating, masks = notes.drawings(self._package, sheet, self._styles)
        display = Display(self._book, sheet, self._styles, outcomes, masks)
        title = markup.escape(" ".join(sheet.name[:MAX_SHEET_NAME].split()))
        unseen: set[Position] = set()
        lines = [f"## Sheet: {markup.hidden(title) if sheet.hidden else title}", *self._rows(sheet, display, unseen)]
        for label, pieces, drawn in (*floating, *notes.check_boxes(self._package, sheet), *notes.print_margins(sheet)):
            if (text := self._tally.write(only_if(not sheet.hidden, pieces))) or drawn:
                lines.append(f"[{label}] {_indent(text)}".rstrip())
        if self._options.hidden or not sheet.hidden:
            self._written.append((sheet, lines, unseen))

    def finish(self, remarks: list[str]) -> Parsed:
        if any(sheet.formulas for sheet, _, _ in self._written):
            self._list_formulas()
        blocks = ["\n".join(lines) for _, lines, _ in self._written]
        text = "\n\n".join([*blocks, *(f"[{remark}]" for remark in remarks)])
        return Parsed(text, "xlsx", self._tally.hidden_chars, self._tally.blank, self._cells, tuple(self._too_narrow))

    def _list_formulas(self) -> None:
        """Last of all, as a formula may repeat a word that a later sheet shows."""
        from parse_doc.excel.masking import Mask
        from parse_doc.excel.references import as_shown

        mask = None if self._options.hidden else Mask(self._book, self._shown_texts)
        for sheet, lines, unseen in self._written:
            groups = formula_groups(
                [each for each in sheet.formulas if each[0] not in unseen] if unseen else sheet.formulas
            )
            for cells, formula, first in groups[: MAX_LISTED_FORMULAS if mask else None]:
                typed = mask.shown(sheet, formula, first) if mask else as_shown(formula, first)
                lines.append(f"[Formula] {cells}: {_safe(typed)}")
            if mask is None:
                for cells, formula, first in formula_groups([each for each in sheet.formulas if each[0] in unseen]):
                    lines.append(f"[Formula] {cells}: {markup.hidden(_safe(as_shown(formula, first)))}")
            elif len(groups) > MAX_LISTED_FORMULAS:
                lines.append(f"[{len(groups) - MAX_LISTED_FORMULAS:,} more formulas are not listed]")

    def _rows(self, sheet: Sheet, display: Display, unseen: set[Position]) -> list[str]:
        """Adds to `unseen` the formula cells that are out of sight."""
        comments = notes.comments(self._package, self._package.main_part(), sheet, self._styles) if sheet.part else {}
        values = self._cells.setdefault(sheet.name, {}) if self._options.cells and not sheet.hidden else None
        special = display.special_cells() | comments.keys()
        ordinary = {index: _Plain(style, self._book.date1904) for index, style in display.ordinary_styles().items()}
        cells: Mapping[Position, Cell | None] = sheet.cells
        if comments:
            cells = in_reading_order(dict.fromkeys(comments) | sheet.cells)
        shaded: dict[str, list[Position]] = {}
        lines: list[str] = []
        entries: list[str] = []
        last_row, digits, any_plain, remember = 0, "", False, self._shown_texts.add
        for position, cell in cells.items():
            row, column = position
            if row != last_row:
                self._end_row(entries, lines)
                last_row, digits = row, str(row)
            shown: str | None = None
            # Nearly every cell is plain text in a plain format, and needs none of the checks in `_entry`.
            if cell and not (cell.runs or cell.remark or (special and position in special)):
                plain, value = ordinary.get(cell.style), cell.value
                if plain is not None and (type(value) is str or type(value) is float):
                    shown, shade = plain[value], plain.shade
            if shown:
                entries.append(f"{column_letters(column)}{digits}: {shown}")
                any_plain = True
            else:
                style = display.style(position, cell) if cell else None
                text, shown = self._entry(display, position, cell, style, comments.get(position, []))
                shade = _shade(style) if shown and style else None
                # A formula that gives "" shows nothing and hides nothing.
                if shown is None and cell and cell.formula and (cell.value or not display.has_room(position)):
                    unseen.add(position)
                if text:
                    merge = display.merges.get(position)
                    entries.append(
                        f"{merge} (merged): {text}" if merge else f"{column_letters(column)}{digits}: {text}"
                    )
            if shown and cell and type(cell.value) is str:
                remember(shown)
            if shade:
                shaded.setdefault(shade, []).append(position)
            if values is not None and shown is not None and cell and cell.value is not None:
                label = column_letters(column) + digits
                values[label] = shown, shown if isinstance(cell.value, str | CellError) else cell.value
                if type(cell.value) is float:
                    place, usual = display.merges.get(position, position), self._styles.cell(0).font.points or 11
                    if is_too_narrow(sheet, place, shown, display.style(position, cell), usual):
                        self._too_narrow.append(f"{sheet.name}!{label}")
        self._end_row(entries, lines)
        self._tally.blank &= not any_plain
        if shaded:
            lines.append(f"[Fill colours] {fill_colours(shaded)}")
        return lines

    def _end_row(self, entries: list[str], lines: list[str]) -> None:
        if entries:
            lines.append(" | ".join(entries))
            self._chars += len(lines[-1])
            entries.clear()
        limits.check_count("characters of text", self._chars + self._tally.hidden_chars, limits.MAX_TEXT_CHARS)

    def _entry(
        self,
        display: Display,
        position: Position,
        cell: Cell | None,
        style: Style | None,
        comments: list[notes.Comment],
    ) -> tuple[str, str | None]:
        """A cell's text with our marks, and what the cell displays: None if it is out of sight."""
        text, shown = "", None
        if cell and style:
            pieces = display.pieces(position, cell, style)
            text = self._tally.write(pieces)
            if seen := [piece.text for piece in pieces if piece.visible]:
                shown = markup.drawn("".join(seen)).strip()
            if cell.remark and (seen or self._options.hidden):
                text = f"{text} [{markup.escape(' '.join(cell.remark.split()))}]".lstrip()
            text = _indent(_FALSE_DIVIDER.sub(r"\\|", text))
        for author, pieces in comments:
            room = display.has_room(position, overflows=True)
            if body := self._tally.write(only_if(room, pieces)):
                text = f"{text} {markup.comment(' '.join(body.split()), author)}".lstrip()
        return text, shown


class _Plain(dict[str | float, str]):
    """What each value displays in one format if that needs no escaping and has no colour of its own, else nothing."""

    def __init__(self, style: Style, date1904: bool) -> None:
        self._number_format, self._date1904 = style.number_format, date1904
        self.shade = _shade(style)

    def __missing__(self, value: str | float) -> str:
        text, colour = show(value, self._number_format, self._date1904)
        text = text if colour is None and _is_plain(text) else ""
        if len(self) < _MAX_REMEMBERED:
            self[value] = text
        return text


def _safe(formula: str) -> str:
    return _FALSE_DIVIDER.sub(r"\\|", markup.escape(" ".join(formula.split())))


def _shade(style: Style) -> str | None:
    return colour_name(style.fill[0]) if len(style.fill) == 1 else None


def _indent(text: str) -> str:
    """Only our own lines start at the margin, so a cell's second line cannot pass for a row or a sheet."""
    return text if text.isprintable() else "\n    ".join(line for line in text.splitlines() if line.strip())

"""Tables: merged cells, tracked rows, and the shading that each cell gets from its table's style."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from parse_doc import limits
from parse_doc.package import MC, Element
from parse_doc.word.blocks import Block, Context, Paragraph, Span, Table, clip, span_lists, starts_off_page
from parse_doc.word.names import VAL, W, child, chosen_alternative, is_on, merged, number, points, value
from parse_doc.word.styles import shading

if TYPE_CHECKING:
    from parse_doc.word.story import Story

_MAX_COLUMNS = 64
_PADDING = 12
"""A table may start this many points to the left of its indent, so that its text lines up."""
_LOOK_BITS = {"firstRow": 0x20, "lastRow": 0x40, "firstColumn": 0x80, "lastColumn": 0x100}
_LOOK_BITS |= {"noHBand": 0x200, "noVBand": 0x400}
_WRAPPERS = frozenset(W + name for name in ("sdt", "sdtContent", "customXml", "ins", "del", "moveFrom", "moveTo"))
_TRACKED = tuple(W + name for name in ("ins", "del", "cellIns", "cellDel"))


def read_table(story: Story, table: Element, context: Context) -> list[Block]:
    document = story.document
    context = context._replace(depth=context.depth + 1)
    limits.check_nesting("tables and text boxes", context.depth)
    settings = child(table, f"{W}tblPr")
    indent = _length(child(settings, f"{W}tblInd"), "w")
    if starts_off_page(indent, document.page[0]) or _floats_off(settings, document.page):
        context = context._replace(hidden=True)
    style = value(settings, "tblStyle") or ""
    look = _look(child(settings, f"{W}tblLook"))
    row_band, column_band = document.styles.band_sizes(style)
    table_fill = shading(child(settings, f"{W}shd"), document.theme)

    # Other tables may shrink to fit, or start to the left of the margin.
    grid = _grid(table, settings) if context.depth == 1 else []

    rows: list[list[list[Block]]] = []
    orphans: list[Span] = []
    above: set[int] = set()
    sources = list(_members(story, table, f"{W}tr", context))
    for row_index, (row, row_context) in enumerate(sources):
        row_settings = merged(row, f"{W}trPr")
        row_context = _tracked(story, row_settings, row_context)
        row_fill = shading(child(child(row, f"{W}tblPrEx"), f"{W}shd"), document.theme)
        height = child(row_settings, f"{W}trHeight")
        fixed_height = _length(height, "val") if height is not None and height.get(f"{W}hRule") == "exact" else 0
        across = _place(row_index, len(sources), look, "Row", "H", row_band)
        cells: list[list[Block]] = [[] for _ in range(min(number(row_settings, "gridBefore"), _MAX_COLUMNS))]
        merging: set[int] = set()
        members = list(_members(story, row, f"{W}tc", row_context))
        joining = False
        offset = indent if grid and _is_plain_row(row, row_settings) else -math.inf
        for column, (cell, cell_context) in enumerate(members):
            cell_settings = merged(cell, f"{W}tcPr")
            regions = _regions(across, _place(column, len(members), look, "Column", "V", column_band))
            table_styles = tuple((style, region) for region in regions)
            own = child(cell_settings, f"{W}shd")
            fill = document.styles.cell_shading(table_styles) if own is None else shading(own, document.theme)
            fill = fill or row_fill or table_fill
            merge = child(cell_settings, f"{W}vMerge")
            continued = merge is not None and merge.get(VAL) != "restart" and len(cells) in above
            join = child(cell_settings, f"{W}hMerge")
            joined = joining and join is not None and join.get(VAL) != "restart"
            joining = joined or (join is not None and join.get(VAL) == "restart")
            cell_context = _tracked(story, cell_settings, cell_context)._replace(
                table_styles=table_styles,
                background=fill or context.background,
                on_page=context.on_page and not fill,
                # Word draws only the first cell of a merge.
                hidden=cell_context.hidden or continued or joined or offset >= document.layout.reach + _PADDING,
            )
            blocks = story.blocks(cell, cell_context)
            if cell_context.gone:
                orphans += (span for spans in span_lists(blocks) for span in spans if span.comment)
                continue
            if continued:
                blocks.insert(0, Paragraph([Span("↑", row_context, ours=True)]))
            if merge is not None:
                merging.add(len(cells))
            if fixed_height and (merge is None or len(sources) == 1):
                clip(blocks, document.page[0], fixed_height)
            span = min(number(cell_settings, "gridSpan", 1), _MAX_COLUMNS)
            if grid:
                offset += min(sum(grid[len(cells) : len(cells) + span]), _fixed_width(cell_settings, "tcW"))
            cells += [blocks, *([] for _ in range(span - 1))]
        document.cell_count += len(cells)
        limits.check_count("table cells", document.cell_count, limits.MAX_CELLS)
        if not row_context.gone:
            rows.append(cells)
            above = merging
    return [Table(rows), Paragraph(orphans)]


def _members(story: Story, parent: Element, tag: str, context: Context) -> Iterator[tuple[Element, Context]]:
    """The rows of a table or the cells of a row, through content controls and other wrappers."""
    for element in parent:
        if element.tag == tag:
            yield element, context
        elif element.tag in _WRAPPERS:
            yield from _members(story, element, tag, story.changed(element, context))
        elif element.tag == f"{MC}AlternateContent" and (choice := chosen_alternative(element)) is not None:
            yield from _members(story, choice, tag, context)


def _tracked(story: Story, settings: Element | None, context: Context) -> Context:
    for change in () if settings is None else settings.iterchildren(*_TRACKED):
        context = story.changed(change, context)
    return context


def _length(element: Element | None, attribute: str) -> float:
    return 0 if element is None else points(element.get(W + attribute))


def _grid(table: Element, settings: Element | None) -> list[float]:
    """The widths of the columns, if the table keeps them whatever it holds and starts at its indent."""
    layout = child(settings, f"{W}tblLayout")
    if layout is None or layout.get(f"{W}type") != "fixed" or value(settings, "jc") not in (None, "left", "start"):
        return []
    if any(child(settings, W + name) is not None for name in ("tblpPr", "bidiVisual")):
        return []
    widths = [_length(column, "w") for column in table.iterfind(f"{W}tblGrid/{W}gridCol")]
    return widths if _fixed_width(settings, "tblW") >= sum(widths) - 1 else []


def _is_plain_row(row: Element, settings: Element | None) -> bool:
    return child(row, f"{W}tblPrEx") is None and value(settings, "jc") in (None, "left", "start")


def _fixed_width(settings: Element | None, name: str) -> float:
    """Infinite if the width is left to the grid, and 0 if it is a share of something else."""
    width = child(settings, W + name)
    kind = "auto" if width is None else width.get(f"{W}type", "dxa")
    return math.inf if kind in ("auto", "nil") else _length(width, "w") if kind == "dxa" else 0


def _floats_off(settings: Element | None, page: tuple[float, float]) -> bool:
    position = child(settings, f"{W}tblpPr")
    return abs(_length(position, "tblpX")) >= page[0] or abs(_length(position, "tblpY")) >= page[1]


def _look(element: Element | None) -> set[str]:
    """Which of the style's special rows and columns the table has switched on."""
    if element is None:
        return {"firstRow", "firstColumn", "noVBand"}
    try:
        bits = int(element.get(VAL, "0"), 16)
    except ValueError:
        bits = 0
    return {name for name, bit in _LOOK_BITS.items() if is_on(element.get(W + name, "1" if bits & bit else "0"))}


def _place(index: int, count: int, look: set[str], axis: str, letter: str, band_size: int) -> str:
    """`first`, `last`, `band1`, `band2` or nothing, for a row or a column."""
    has_first = f"first{axis}" in look
    if has_first and index == 0:
        return "first"
    if f"last{axis}" in look and index == count - 1:
        return "last"
    return "" if f"no{letter}Band" in look else f"band{(index - has_first) // band_size % 2 + 1}"


def _regions(row: str, column: str) -> list[str]:
    regions = ["", "wholeTable"]
    if column.startswith("band"):
        regions.append(f"{column}Vert")
    if row.startswith("band"):
        regions.append(f"{row}Horz")
    edges = ("first", "last")
    if column in edges:
        regions.append(f"{column}Col")
    if row in edges:
        regions.append(f"{row}Row")
        if column in edges:
            regions.append(f"{'n' if row == 'first' else 's'}{'w' if column == 'first' else 'e'}Cell")
    return regions

"""Add tracked paragraphs, rows and tables that look like their neighbours."""

import re
from collections.abc import Sequence
from copy import deepcopy

from wordwork import InputError
from wordwork.blocks import Para, Span, Table, cut, label_of, label_shape
from wordwork.clauses import is_heading
from wordwork.compose import fits_a_page
from wordwork.draft import REVISIONS, Draft
from wordwork.ooxml import Element, W, make, remove, set_numbering, tags
from wordwork.tracking import joined_to, mark_row, note_renumbering, set_mark, styled_runs, usual_format

_NOT_COPIED = (*REVISIONS, *tags("sectPr", "pPrChange", "rPrChange", "trPrChange", "tcPrChange", "cellIns", "cellDel"))


def _template(draft: Draft, near: Element, block: Para, numbers_typed: bool) -> Element:
    """The closest paragraph of the same kind: heading or not, and numbered in the same way."""
    shape = label_shape(label_of(block.text))
    heading = bool(block.heading) or all(span.bold for span in block.spans if span.text.strip())
    here = draft.position[near]

    def misfit(paragraph: Element) -> tuple[bool, bool, bool, float]:
        numbered_alike = label_shape(draft.label(paragraph)) == shape
        distance = draft.position[paragraph] - here
        return (
            bool(shape) and not numbered_alike,
            is_heading(draft, paragraph) != heading,
            numbers_typed and not numbered_alike and paragraph in draft.labels,
            # A heading belongs with what follows it.
            abs(distance + (-0.1 if near_heading else 0.1)) if paragraph is not near else 0,
        )

    near_heading = is_heading(draft, near)
    siblings = [paragraph for paragraph in draft.paragraphs if paragraph.getparent() is near.getparent()]
    if not shape and near_heading == heading and not numbers_typed:
        return near
    return min(siblings, key=misfit, default=near)


def new_paragraph(
    draft: Draft, block: Para, near: Element, like: Element | None = None, *, numbers_typed: bool = False
) -> Element:
    """With `numbers_typed`, a paragraph is numbered only if its text starts with a number."""
    template = _template(draft, near, block, numbers_typed) if like is None else like
    paragraph = make("p", *_copies(template, "pPr"))
    spans, label = block.spans, label_of(block.text)
    if template in draft.labels:
        retyped = draft.retyped_label(template, block.text)
        # 4.2A is how a lawyer adds a clause without renumbering the rest.
        if re.search(r"\d[A-Z]", label) or (not retyped and (label or numbers_typed)):
            set_numbering(paragraph, 0)
        else:
            spans = cut(spans, retyped)
            note_renumbering(draft, template)
    elif label and label_of(draft.texts[template]).endswith("\t"):
        spans = [*cut(spans, 0, len(label.rstrip())), Span("\t"), *cut(spans, len(label))]
    if block.heading and not is_heading(draft, template):
        spans = [Span(span.text, bold=True) for span in spans]
    return _filled(draft, paragraph, spans, usual_format(draft.runs(template)))


def _copies(element: Element, name: str) -> list[Element]:
    copies = [deepcopy(child) for child in element.findall(W + name)]
    remove(unwanted for copy in copies for unwanted in copy.iter(*_NOT_COPIED, W + "tblHeader"))
    return copies


def _filled(draft: Draft, paragraph: Element, spans: list[Span], properties: Element | None) -> Element:
    set_mark(paragraph, draft.mark("ins"))
    if spans:
        paragraph.append(draft.mark("ins", *styled_runs(draft, spans, properties, any(span.bold for span in spans))))
    return paragraph


def cells_of(row: Element) -> list[Element]:
    return [cell for cell in row.iter(W + "tc") if next(cell.iterancestors(W + "tr")) is row]


def rows_of(table: Element) -> list[Element]:
    """The rows that nobody has deleted."""
    rows = [row for row in table.iter(W + "tr") if next(row.iterancestors(W + "tbl")) is table]
    return [row for row in rows if row.find(f"{W}trPr/{W}del") is None]


def fitted(cells: Sequence[list[Para]], row: Element) -> list[list[Para]]:
    """The cells, checked against the row's. Markdown pads a row that has merged cells, so empty extras are dropped."""
    count = len(cells_of(row))
    if len(cells) < count or any(paragraph.text.strip() for cell in cells[count:] for paragraph in cell):
        raise InputError(
            f'the row has {count} cells, and {len(cells)} were given. Give one for each; "" is an empty one.'
        )
    return list(cells[:count])


def new_row(draft: Draft, cells: Sequence[list[Para]], near: Element) -> Element:
    table = next(near.iterancestors(W + "tbl"))
    rows = [row for row in table.iter(W + "tr") if next(row.iterancestors(W + "tbl")) is table]
    rows = [row for row in rows if next(row.iter(W + "p"), None) in draft.texts]
    # The first row is usually a header, and a row of merged cells is no pattern for a full one.
    template = min(
        rows,
        key=lambda row: (len(cells_of(row)) != len(cells), row is rows[0], abs(rows.index(row) - rows.index(near))),
    )
    row = make("tr", *_copies(template, "tblPrEx"), *_copies(template, "trPr"))
    mark_row(draft, row, "ins")
    for source, blocks in zip(cells_of(template), fitted(cells, template), strict=True):
        cell = make("tc", *_copies(source, "tcPr"))
        remove(cell.iter(W + "vMerge"))
        pattern = next(paragraph for paragraph in source.iter(W + "p") if paragraph in draft.texts)
        cell.extend(new_paragraph(draft, block, pattern, pattern) for block in blocks or [Para([])])
        row.append(cell)
    return row


def new_table(draft: Draft, block: Table, near: Element) -> Element:
    columns = max(map(len, block.rows))
    sides = ("top", "left", "bottom", "right", "insideH", "insideV")
    borders = make("tblBorders", *(make(side, val="single", sz=4) for side in sides))
    grid = make("tblGrid", *(make("gridCol", w=9000 // columns) for _ in range(columns)))
    table = make("tbl", make("tblPr", make("tblW", w=5000, type="pct"), borders), grid)
    properties = usual_format(draft.runs(_template(draft, near, Para([Span("text")]), numbers_typed=False)))
    for position, cells in enumerate(block.rows):
        row = make("tr", make("trPr", *[make("cantSplit")] * fits_a_page(cells, [9000 // columns] * columns)))
        mark_row(draft, row, "ins")
        for blocks in [*cells, *[list[Para]()] * (columns - len(cells))]:
            heads = block.header and position == 0
            texts = [[Span(each.text, bold=True)] if heads else each.spans for each in blocks] or [[]]
            row.append(make("tc", *(_filled(draft, make("p"), spans, properties) for spans in texts)))
        table.append(row)
    return table


def place(draft: Draft, elements: Sequence[Element], beside: Element, *, after: bool) -> list[Element]:
    """Put new paragraphs, rows or tables in the document, and return their runs."""
    if after:
        beside = joined_to(draft, beside)[-1]
        # Several insertions at one place keep the order that they were given in.
        while (following := beside.getnext()) is not None and _is_new(draft, following):
            beside = following
        for element in reversed(elements):
            beside.addnext(element)
    else:
        for element in elements:
            beside.addprevious(element)
    for element in elements:
        following = element.getnext()
        # Word joins two tables that touch, and a cell must end with a paragraph.
        if element.tag == W + "tbl" and (following is None or following.tag != W + "p"):
            element.addnext(_filled(draft, make("p"), [], None))
        if element.tag == W + "tbl" and (previous := element.getprevious()) is not None and previous.tag == W + "tbl":
            element.addprevious(_filled(draft, make("p"), [], None))
    return [run for element in elements for run in element.iter(W + "r")]


def _is_new(draft: Draft, element: Element) -> bool:
    paragraph = next(element.iter(W + "p"), None)
    return paragraph is not None and paragraph not in draft.texts

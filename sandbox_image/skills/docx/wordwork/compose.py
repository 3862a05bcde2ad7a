"""Lay out Markdown blocks as a plain, formal Word document."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENTATION
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import XmlPart
from docx.oxml.ns import qn
from docx.shared import Inches, Mm, Pt, RGBColor, Twips
from docx.text.paragraph import Paragraph

from wordwork import contents
from wordwork.blocks import Block, Break, Item, Para, Span, Table, cut, paragraphs_of
from wordwork.ooxml import Element, W, field_runs, make, make_run, remove, set_numbering, tags

_STEP = 540
"""One level of indentation, in twips."""
_HEADINGS = {"Title": 16, "TOC Heading": 13, "Heading 1": 13, "Heading 2": 12}
_HEADINGS |= {f"Heading {level}": 11 for level in range(3, 7)}
_MOST_ROW_LINES = 28
_ALIGNS = {"center": WD_ALIGN_PARAGRAPH.CENTER, "right": WD_ALIGN_PARAGRAPH.RIGHT}


def compose(
    blocks: Sequence[Block], *, header: str = "", footer: str = "", font: str = "Times New Roman",
    a4: bool = False, landscape: bool = False, page_numbers: bool = True,
) -> Document:  # fmt: skip
    document = docx.Document()
    _set_styles(document, font)
    width = _set_page(document, a4, landscape)
    section = document.sections[0]
    if header:
        section.header.paragraphs[0].text = header
    if footer or page_numbers:
        line = section.footer.paragraphs[0]
        line.text = f"{footer}  |  Page " if footer else "Page "
        line._p.extend(field_runs(" PAGE ", [make_run(Span("1"))]))
    _Writer(document, width).write(blocks)
    properties = document.core_properties
    properties.author = properties.comments = ""
    properties.created = properties.modified = datetime.now(UTC)
    return document


def _set_styles(document: Document, font: str) -> None:
    styles = document.styles
    styles.add_style("Table Text", WD_STYLE_TYPE.PARAGRAPH).base_style = styles["Normal"]
    styles.add_style("footnote text", WD_STYLE_TYPE.PARAGRAPH, builtin=True).base_style = styles["Normal"]
    for name, size in {
        "Normal": 11,
        "Table Text": 10,
        "footnote text": 9,
        "Header": 9,
        "Footer": 9,
        **_HEADINGS,
    }.items():
        style = styles[name]
        # The template's theme fonts would win over a font set by name.
        remove(style.element.iter(*tags("rFonts", "pBdr", "contextualSpacing")))
        style.font.name, style.font.size = font, Pt(size)
        layout = style.paragraph_format
        layout.line_spacing, layout.space_after = 1.05, Pt(8)
        if name in _HEADINGS:
            style.font.bold, style.font.color.rgb = True, RGBColor(0, 0, 0)
            layout.space_before, layout.space_after = Pt(12), Pt(6)
    styles["Table Text"].paragraph_format.space_before = styles["Table Text"].paragraph_format.space_after = Pt(3)
    styles["footnote text"].paragraph_format.space_after = Pt(3)
    styles["Title"].paragraph_format.space_after = Pt(14)
    for name in ("Title", "Header", "Footer"):
        styles[name].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    for setting in document.settings.element.iter(W + "compatSetting"):
        if setting.get(W + "name") == "compatibilityMode":
            setting.set(W + "val", "15")


def _set_page(document: Document, a4: bool, landscape: bool) -> int:
    """Set the paper and margins, and return the width of the text in twips."""
    section = document.sections[0]
    short, long = (Mm(210), Mm(297)) if a4 else (Inches(8.5), Inches(11))
    section.page_width, section.page_height = (long, short) if landscape else (short, long)
    if landscape:
        section.orientation = WD_ORIENTATION.LANDSCAPE
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = Inches(1)
    return int((long if landscape else short).twips - 2 * Inches(1).twips)


class _Writer:
    def __init__(self, document: Document, width: int) -> None:
        self.document = document
        self.width = width
        self.lists: dict[int, int] = {}
        self.notes: dict[str, list[Span]] = {}
        self.footnotes: Element | None = None
        # python-docx looks a style up afresh for each paragraph, which takes most of the time on a long document.
        self.style_ids = {style.name: style.style_id for style in document.styles}

    def write(self, blocks: Sequence[Block]) -> None:
        blocks = self._take_notes(blocks)
        tops = [block for block in blocks if isinstance(block, Para) and block.heading == 1]
        title = tops[0] if len(tops) == 1 and any(block is tops[0] for block in blocks[:3]) else None
        # python-docx's own add_paragraph searches the whole body for its end each time.
        end = self.document.add_paragraph()
        last: Element = end._p
        headings: list[tuple[int, Paragraph]] = []
        marker: Paragraph | None = None
        for before, block, after in zip([None, *blocks], blocks, [*blocks[1:], None], strict=False):
            new_page = before == Break(page=True)
            if isinstance(block, Table):
                if new_page:
                    end.insert_paragraph_before().paragraph_format.page_break_before = True
                last.addprevious(self._table(block))
                # Word joins two tables that touch, and a document cannot end with one.
                if not isinstance(after, Para):
                    end.insert_paragraph_before().paragraph_format.space_after = Pt(0)
            elif isinstance(block, Para):
                paragraph = end.insert_paragraph_before()
                level = block.heading - (title is not None)
                if marker is None and contents.MARKER.fullmatch(block.text):
                    titled = isinstance(before, Para) and contents.TITLE.fullmatch(before.text)
                    self._fill(paragraph, Para([] if titled else [Span("Contents")]), "TOC Heading")
                    marker = paragraph
                elif block.heading and contents.TITLE.fullmatch(block.text):
                    self._fill(paragraph, block, "TOC Heading")
                else:
                    self._fill(paragraph, block, "Title" if block is title else f"Heading {level}" * (level > 0))
                    if 0 < level <= contents.LEVELS:
                        headings.append((level, paragraph))
                _set_apart(paragraph, block, before, after)
            elif not block.page:
                border = make("bottom", val="single", sz=6, space=1, color="808080")
                last.addprevious(
                    make("p", make("pPr", make("pBdr", border), make("spacing", line=120, lineRule="exact")))
                )
        remove([last])
        if marker is not None:
            contents.add_contents(self.document, marker, headings, self.width)

    def _take_notes(self, blocks: Sequence[Block]) -> list[Block]:
        """Set aside the footnotes that the text refers to, and return the other blocks."""
        cited = {span.footnote for paragraph in paragraphs_of(blocks) for span in paragraph.spans[1:] if span.footnote}
        rest: list[Block] = []
        note: list[Span] | None = None
        for block in blocks:
            lead = re.match(r"\[\^([\w-]+)\]:\s*", block.text) if isinstance(block, Para) else None
            if isinstance(block, Para) and lead and lead[1] in cited and lead[1] not in self.notes:
                note = self.notes[lead[1]] = cut(block.spans, lead.end())
            elif note is not None and isinstance(block, Para) and block.indent and not block.item:
                note += [Span(" "), *block.spans]
            else:
                note = None
                rest.append(block)
        return rest

    def _fill(self, paragraph: Paragraph, block: Para, style: str) -> None:
        element: Element = paragraph._p
        if style:
            paragraph._p.style = self.style_ids[style]
        if block.item:
            set_numbering(element, self._list(block.item), min(block.indent, 8))
            paragraph.paragraph_format.space_after = Pt(4)
        elif block.indent:
            paragraph.paragraph_format.left_indent = Twips(_STEP * min(block.indent, 8))
            if block.quoted:
                paragraph.paragraph_format.right_indent = Twips(_STEP)
        if block.centred:
            paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
        if block.tight:
            paragraph.paragraph_format.space_after = Pt(2)
        for span in block.spans:
            if span.footnote in self.notes:
                element.append(self._footnote(self.notes[span.footnote]))
            elif re.match("https?:|mailto:", span.link):
                link = make("hyperlink", make_run(replace(span, underline=True)))
                link.set(qn("r:id"), self.document.part.relate_to(span.link, RELATIONSHIP_TYPE.HYPERLINK, True))
                element.append(link)
            elif span.link and not span.link.startswith("#"):
                # Not a link at all, but a citation such as [2019](b).
                element.append(make_run(replace(span, text=f"[{span.text}]({span.link})")))
            else:
                element.append(make_run(span))

    def _list(self, item: Item) -> int:
        """The id of the list's own numbering, so that no list counts on from another."""
        if item.list_id not in self.lists:
            number = self.lists[item.list_id] = 100 + len(self.lists)
            levels = [
                make(
                    "lvl",
                    make("start", val=1 if item.start is None else item.start),
                    make("numFmt", val="bullet" if item.start is None else "decimal"),
                    make("lvlText", val="•" if item.start is None else f"%{level + 1}{item.label[-1]}"),
                    make("pPr", make("ind", left=_STEP * (level + 1), hanging=360)),
                    ilvl=level,
                )
                for level in range(9)
            ]
            numbering = self.document.part.numbering_part.element
            numbering.find(W + "num").addprevious(make("abstractNum", *levels, abstractNumId=number))
            numbering.append(make("num", make("abstractNumId", val=number), numId=number))
        return self.lists[item.list_id]

    def _footnote(self, spans: list[Span]) -> Element:
        if self.footnotes is None:
            self.footnotes = make("footnotes")
            for number, kind in enumerate(("separator", "continuationSeparator"), -1):
                self.footnotes.append(make("footnote", make("p", make("r", make(kind))), type=kind, id=number))
            main = self.document.part
            part = XmlPart(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, self.footnotes, main.package)  # type: ignore[arg-type]
            main.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
        number = len(self.footnotes) - 1
        mark, reference = (make_run(Span("", superscript=True)) for _ in range(2))
        mark.append(make("footnoteRef"))
        reference.append(make("footnoteReference", id=number))
        style = make("pPr", make("pStyle", val=self.style_ids["footnote text"]))
        self.footnotes.append(make("footnote", make("p", style, mark, *map(make_run, [Span(" "), *spans])), id=number))
        return reference

    def _table(self, block: Table) -> Element:
        widths = _column_widths(block, self.width)
        table = self.document.add_table(0, len(widths), "Table Grid")
        table.autofit = False
        small = len(block.rows) <= 8 and sum(len(each.text) for each in paragraphs_of([block])) < 600
        for column, width in zip(table.columns, widths, strict=True):
            column.width = Twips(width)
        for position, cells in enumerate(block.rows):
            row = table.add_row()
            heads = block.header and position == 0
            # A small table stays on one page. In a large one, neither the header nor the last row is left alone.
            keeps = position < len(block.rows) - 1 and (small or heads or position == len(block.rows) - 2)
            if fits_a_page(cells, widths):
                row._tr.get_or_add_trPr().append(make("cantSplit"))
            if heads:
                row._tr.get_or_add_trPr().append(make("tblHeader"))
            for index, cell in enumerate(row.cells):
                if heads:
                    cell._tc.get_or_add_tcPr().append(make("shd", val="clear", color="auto", fill="E7E6E6"))
                for number, content in enumerate((cells[index] if index < len(cells) else []) or [Para([])]):
                    paragraph = cell.add_paragraph() if number else cell.paragraphs[0]
                    spans = [replace(span, bold=span.bold or heads) for span in content.spans]
                    self._fill(paragraph, replace(content, spans=spans), "Table Text")
                    if keeps:
                        paragraph.paragraph_format.keep_with_next = True
                    if index < len(block.aligns) and block.aligns[index] in _ALIGNS:
                        paragraph.alignment = _ALIGNS[block.aligns[index]]
        element: Element = table._tbl
        return element


def _set_apart(paragraph: Paragraph, block: Para, before: Block | None, after: Block | None) -> None:
    """Leave room between a paragraph and the table, list or page break beside it."""
    layout = paragraph.paragraph_format
    if before == Break(page=True):
        layout.page_break_before = True
    if isinstance(before, Table):
        layout.space_before = Pt(14 if block.heading else 10)
    if isinstance(after, Table):
        layout.space_after = Pt(10)
    elif block.item and not (isinstance(after, Para) and (after.item or after.indent)):
        layout.space_after = Pt(8)
    if isinstance(after, Table) and len(block.text) < 200 and not block.item:
        layout.keep_with_next = True


def fits_a_page(cells: Sequence[Sequence[Para]], widths: Sequence[int]) -> bool:
    """Estimate whether a row can be kept whole. Word cuts off a row that may not split and is taller than the page."""
    lines = (
        sum(1 + len(line) * 105 // max(width - 220, 105) for each in cell for line in each.text.split("\n"))
        for cell, width in zip(cells, widths, strict=False)
    )
    return max(lines, default=0) <= _MOST_ROW_LINES


def _column_widths(table: Table, total: int) -> list[int]:
    """Room for each column's longest word, and the rest shared by how much text the columns hold."""
    columns = [
        [" ".join(paragraph.text for paragraph in row[index]) for row in table.rows if index < len(row)]
        for index in range(max(map(len, table.rows)))
    ]
    least = [260 + 110 * min(max(len(word) for text in texts for word in text.split(" ")), 18) for texts in columns]
    shares = [1 + min(max(map(len, texts)), 120) for texts in columns]
    spare = max(total - sum(least), 0)
    wanted = [floor + spare * share / sum(shares) for floor, share in zip(least, shares, strict=True)]
    return [round(width * total / sum(wanted)) for width in wanted]

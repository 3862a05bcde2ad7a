"""Walk one flow of text (the body, a header, a note, a comment or a text box) into blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from parse_doc.package import MC, Element, R, integer
from parse_doc.superscripts import raised
from parse_doc.word import equations
from parse_doc.word.blocks import Block, Context, Paragraph, Span
from parse_doc.word.fields import Field, Fields
from parse_doc.word.names import M, W, child, chosen_alternative, merged, switched_on
from parse_doc.word.numbering import only_ends_section
from parse_doc.word.shapes import read_drawing
from parse_doc.word.styles import Format, Look
from parse_doc.word.symbols import SYMBOL_FONTS, as_drawn, symbol
from parse_doc.word.tables import read_table

if TYPE_CHECKING:
    from parse_doc.word.document import Document


def _tags(*names: str) -> frozenset[str]:
    return frozenset(W + name for name in names)


_P, _PPR, _R, _RPR, _TBL = (W + name for name in ("p", "pPr", "r", "rPr", "tbl"))
_ALTERNATIVES = f"{MC}AlternateContent"
_TEXT = _tags("t", "delText") | {f"{M}t"}
_INSERTIONS = _tags("ins", "moveTo", "cellIns")
_DELETIONS = _tags("del", "moveFrom", "cellDel")
_WRAPPERS = _tags("sdt", "sdtContent", "customXml", "smartTag", "dir", "bdo") | _INSERTIONS | _DELETIONS
_RANGES = _tags("bookmarkStart", "bookmarkEnd", "commentRangeStart", "commentRangeEnd")
_DRAWINGS = _tags("drawing", "pict", "object")
_CODES = _tags("instrText", "delInstrText")
_NOTES = _tags("footnoteReference", "endnoteReference")
_CHARACTERS = {f"{W}tab": "\t", f"{W}ptab": "\t", f"{W}br": "\n", f"{W}cr": "\n", f"{W}noBreakHyphen": "-"}


class Story:
    def __init__(self, document: Document, part: str, root: Element) -> None:
        self.document = document
        self.part = part
        self._fields = Fields(root, document.references)
        self._commented = document.comments.anchored_in(root)
        self._anchors: set[int] = set()
        self._bookmarks: dict[str, tuple[str, int]] = {}
        # The paragraph being read. One whose mark is gone leaves these to the next, and so merges with it.
        self._spans: list[Span] = []
        self._floating: list[Block] = []
        self._drawings: list[Element] = []
        self._named: list[tuple[str, list[Span]]] = []
        self._run_in: Paragraph | None = None
        """The last paragraph whose mark is hidden, so that the next one carries on along its line."""

    def aside(self, root: Element) -> Story:
        """A story of its own in the same part."""
        return Story(self.document, self.part, root)

    def blocks(self, parent: Element, context: Context) -> list[Block]:
        blocks: list[Block] = []
        self._walk(parent, context, blocks)
        self._flush(blocks)
        return blocks

    def changed(self, element: Element, context: Context) -> Context:
        """The context inside `element`, if that is a tracked change."""
        inserts = element.tag in _INSERTIONS
        if not inserts and element.tag not in _DELETIONS:
            return context
        view, author = self.document.options.changes, element.get(f"{W}author", "")
        if view == "show":
            author = self.document.credit(author)
            return context._replace(inserted_by=author) if inserts else context._replace(deleted_by=author)
        return context._replace(gone=True) if view == ("reject" if inserts else "accept") else context

    def add(self, span: Span) -> None:
        if span.context.gone or (self._fields.open and not self._fields.take(span)):
            return
        if self._anchors:
            span.anchored = True
        self._spans.append(span)

    def _walk(self, parent: Element, context: Context, blocks: list[Block]) -> None:
        for element in parent:
            tag = element.tag
            if tag == _P:
                self._paragraph(element, context, blocks)
            elif tag == _TBL:
                self._flush(blocks)
                blocks += read_table(self, element, context)
            elif tag in _WRAPPERS:
                self._walk(element, self.changed(element, context), blocks)
            elif tag == _ALTERNATIVES:
                if (choice := chosen_alternative(element)) is not None:
                    self._walk(choice, context, blocks)
            elif tag == f"{W}altChunk":
                from parse_doc.word.chunks import read_chunk

                self._flush(blocks)
                if not context.gone:
                    part = self.document.package.target(self.part, element.get(f"{R}id"))
                    blocks += read_chunk(self.document.package, part, self.document.options, context)
            elif tag != f"{W}tcPr":
                self._inline(element, self.document.styles.paragraph(None, context), context)

    def _flush(self, blocks: list[Block], paragraph: Paragraph | None = None, label: str = "") -> None:
        if paragraph or self._spans:
            blocks.append(paragraph or Paragraph(self._spans))
        if self._named or self._bookmarks:
            self._named += [(name, self._spans[start:]) for name, start in self._bookmarks.values()]
            self.document.references.bookmarks.update((name, (label, spans)) for name, spans in self._named)
            self._named, self._bookmarks = [], {}
        blocks += self._floating
        self._spans, self._floating, self._drawings = [], [], []

    def _paragraph(self, element: Element, context: Context, blocks: list[Block]) -> None:
        settings = merged(element, _PPR)
        style = self.document.styles.paragraph(settings, context)
        for item in element:
            if item.tag == _R:
                self._run(item, style, context)
            elif item is not settings:
                self._inline(item, style, context)

        mark = child(settings, _RPR)
        mark_context = context
        for change in () if mark is None else mark:
            mark_context = self.changed(change, mark_context)
        section = self.document.section_index
        ends_section = settings is not None and child(settings, f"{W}sectPr") is not None
        if ends_section:
            self.document.section_index += 1
        if mark_context.gone:
            return
        marker_context = context
        if mark_context is not context:
            if self._all_within(mark_context):
                marker_context = mark_context
            else:
                self._spans.append(Span("¶", mark_context, ours=True))
        runs_in = mark is not None and self._is_style_separator(mark)
        marker, indent = self._marker(settings, style, mark_context, marker_context, element if ends_section else None)
        if self._fields.list_fields:
            self._number_fields(settings, style, mark_context)
        paragraph = Paragraph(self._spans, marker, style.heading, indent, style.quoted and marker is None)
        self.document.layout.place(element, paragraph, style, self._drawings, section)
        if self._run_in and marker is None and blocks and blocks[-1] is self._run_in:
            blocks.pop()
            self._run_in.spans.extend(self._spans)
            paragraph = self._run_in._replace(heading=0)
        self._run_in = paragraph if runs_in else None
        self._flush(blocks, paragraph, marker.text if marker else "")

    def _is_style_separator(self, mark: Element) -> bool:
        """Contracts hide the mark after a run-in heading. Its number stays, so the setting is taken off the mark."""
        if not switched_on(mark, "vanish") or all(span.hidden for span in self._spans):
            return False
        for setting in mark.findall(f"{W}vanish"):
            mark.remove(setting)
        return True

    def _all_within(self, change: Context) -> bool:
        """Whether the whole paragraph was inserted or deleted with its mark, and not just split or joined there."""
        texts = [span.context for span in self._spans if span.text.strip() and not span.hidden]
        if change.deleted_by is not None:
            return all(text.deleted_by is not None for text in texts)
        return all(text.inserted_by is not None for text in texts)

    def _marker(
        self, settings: Element | None, style: Format, mark: Context, shown: Context, section_end: Element | None
    ) -> tuple[Span | None, int]:
        """A paragraph has the number that it will have once changes are accepted; a deleted one, the number it had."""
        document = self.document
        bare = was_bare = False
        if section_end is not None:
            was_bare = only_ends_section(section_end, original=True)
            bare = was_bare if document.options.changes == "reject" else only_ends_section(section_end)
        counted = document.numbering.count(style.properties) if mark.deleted_by is None and not bare else None
        if document.keeps_original_numbers and mark.inserted_by is None and not was_bare:
            before = document.styles.paragraph(settings, mark, original=True)
            original = document.numbering.count(before.properties, original=True)
            counted = counted if mark.deleted_by is None else original
        if counted is None:
            return None, 0
        label, level = counted
        look = document.styles.look(style, child(settings, _RPR), level.run_properties)
        if level.style == "bullet" and len(label) <= 1:
            box = as_drawn(label, look.font)
            visible = any(span.text.strip() and not span.hidden for span in self._spans)
            return Span(
                f"{box} " if box in ("☐", "☒", "☑") else "- ", shown, ours=True
            ) if visible else None, level.depth
        if not label:
            return None, level.depth
        label = as_drawn(label, look.font) if look.font in SYMBOL_FONTS else label.upper() if look.caps else label
        hidden = look.vanished or look.illegible or look.faint is not None
        return Span(label + " " * level.spaced, shown, hidden=hidden, size=look.size), level.depth

    def _number_fields(self, settings: Element | None, style: Format, mark: Context) -> None:
        document = self.document
        for field, span in self._fields.list_fields:
            if document.keeps_original_numbers and span.context.inserted_by is None:
                before = document.styles.paragraph(settings, mark, original=True)
                span.text = document.numbering.count_field(field, before.properties, original=True)
            if span.context.deleted_by is None:
                span.text = document.numbering.count_field(field, style.properties)
        self._fields.list_fields.clear()

    def _inline(self, element: Element, style: Format, context: Context) -> None:
        tag = str(element.tag)
        if tag in (_R, f"{M}r"):
            self._run(element, style, context)
        elif tag in _RANGES:
            self._range(element)
        elif tag in _WRAPPERS or tag == _P:
            self._inside(element, style, self.changed(element, context))
        elif tag == f"{W}hyperlink":
            link = self.document.package.relationships(self.part).get(element.get(f"{R}id", ""))
            self._inside(element, style, context._replace(link=link.target if link and link.external else ""))
        elif tag == f"{W}fldSimple":
            field = Field(element.get(f"{W}instr", ""))
            field.result = []
            self._fields.begin(field)
            self._inside(element, style, context)
            self._add_result(
                self._fields.end(context), self.document.styles.look(style, next(element.iter(_RPR), None))
            )
        elif tag == _ALTERNATIVES:
            self._inside(chosen_alternative(element), style, context)
        elif tag.startswith(M):
            for piece in equations.linear(element):
                if not isinstance(piece, str):
                    self._inline(piece, style, context)
                elif piece:
                    self.add(Span(piece, context))
        elif len(element) and not tag.endswith("Pr"):
            # Word skips an element that it does not know, with all that is in it.
            self._inside(element, style, context._replace(hidden=True))

    def _inside(self, parent: Element | None, style: Format, context: Context) -> None:
        for element in () if parent is None else parent:
            self._inline(element, style, context)

    def _range(self, element: Element) -> None:
        key = element.get(f"{W}id", "")
        if element.tag == f"{W}bookmarkStart":
            self._bookmarks[key] = element.get(f"{W}name", ""), len(self._spans)
        elif element.tag == f"{W}bookmarkEnd":
            if key in self._bookmarks:
                name, start = self._bookmarks.pop(key)
                self._named.append((name, self._spans[start:]))
        elif element.tag == f"{W}commentRangeEnd":
            self._anchors.discard(integer(key))
            self._commented.discard(integer(key))
        elif integer(key) in self._commented:
            self._anchors.add(integer(key))

    def _run(self, run: Element, style: Format, context: Context, look: Look | None = None) -> None:
        look = look or self.document.styles.look(style, merged(run, _RPR))
        for element in run:
            tag = element.tag
            if tag == _RPR:
                continue
            if tag in _TEXT:
                if text := element.text:
                    self._text(text.replace("\n", " ") if "\n" in text else text, run, look, context)
            elif tag in _CHARACTERS:
                self.add(Span(_CHARACTERS[tag], context, hidden=look.vanished))
            else:
                self._special(element, run, style, context._replace(hidden=True) if look.vanished else context, look)

    def _text(self, text: str, run: Element, look: Look, context: Context) -> None:
        if look.font in SYMBOL_FONTS:
            text = as_drawn(text, look.font)
        elif look.caps:
            text = text.upper()
        if look.superscript:
            text = raised(text)
        span = Span(text, context, look.emphasis, look.vanished, look.size)
        # A space parts two words whatever its size or colour.
        if (look.illegible or look.faint or look.fit_width) and not span.hidden and not text.isspace():
            if look.illegible or 0 < look.fit_width < len(text):
                span.hidden = True
            elif look.faint:
                span.hidden = not (look.on_page and self.document.backdrops.back(self.part, run, look.faint, span.area))
        self.add(span)

    def _special(self, element: Element, run: Element, style: Format, context: Context, look: Look) -> None:
        """Anything in a run that is not plain text."""
        tag = element.tag
        if tag == f"{W}fldChar":
            self._add_result(self._fields.mark(element, context), look)
        elif tag in _CODES:
            if self._fields.open and not context.gone:
                self._fields.open[-1].code += element.text or ""
        elif tag == f"{W}sym":
            if shape := symbol(element.get(f"{W}char", ""), element.get(f"{W}font", "")):
                self._text(shape, run, look._replace(font="", caps=False), context)
        elif tag in _RANGES:
            self._range(element)
        elif tag == _ALTERNATIVES:
            if (choice := chosen_alternative(element)) is not None:
                self._run(choice, style, context, look)
        elif tag in _INSERTIONS or tag in _DELETIONS:
            self._run(element, style, self.changed(element, context), look)
        else:
            self._attachment(element, style, context._replace(hidden=True) if self._fields.in_code else context)

    def _attachment(self, element: Element, style: Format, context: Context) -> None:
        """Content that hangs on a run, and is hidden only if the run is marked hidden."""
        tag, document = element.tag, self.document
        if tag in _NOTES:
            notes = document.footnotes if tag == f"{W}footnoteReference" else document.endnotes
            self.add(Span(notes.cite(element, context), context, ours=True))
        elif tag == f"{W}commentReference":
            if comment := document.comments.take(integer(element.get(f"{W}id")), context):
                self._spans.append(comment)
        elif tag in _DRAWINGS:
            if not context.gone:
                behind = context._replace(background=style.background, on_page=style.on_page)
                self._floating += read_drawing(self, element, behind)
                if not context.hidden and context.deleted_by is None:
                    self._drawings.append(element)
        elif tag == f"{W}ruby":
            self._inside(child(element, f"{W}rubyBase"), style, context)
            self.add(Span("(", context, ours=True))
            self._inside(child(element, f"{W}rt"), style, context)
            self.add(Span(")", context, ours=True))
        else:
            self._inline(element, style, context)

    def _add_result(self, span: Span | None, look: Look) -> None:
        if span:
            span.emphasis = look.emphasis
            span.hidden |= look.vanished or look.illegible or look.faint is not None
            self.add(span)

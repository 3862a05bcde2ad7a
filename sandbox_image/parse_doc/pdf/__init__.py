"""A PDF's text, laid out so that columns stay in line."""

import ctypes
import re
from contextlib import closing, suppress
from functools import cache

import pypdfium2
import pypdfium2.raw as pdfium

from parse_doc import limits, markup
from parse_doc.formats import Attachments
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.pdf.layout import lay_out, mark_line_numbers
from parse_doc.pdf.scans import is_scan, scanned_text
from parse_doc.pdf.strikes import annotations, strokes, with_strikes
from parse_doc.pdf.words import PageText

MAX_PAGES = 10_000


def read(data: bytes, name: str, options: Options) -> Parsed:
    _forget_system_fonts()
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise ParseError("the PDF is encrypted: save a copy without the password") from None
        raise ParseError("corrupt: the PDF is cut short or damaged") from None
    blocks, hidden_chars, blank = [], 0, True
    scans: list[tuple[int, int]] = []
    """Each scanned page's index, and the place of its text among the blocks."""
    with document:
        limits.check_count("pages", len(document), MAX_PAGES)
        document.init_forms()
        for number in range(1, len(document) + 1):
            try:
                page = document[number - 1]
            except pypdfium2.PdfiumError:
                raise ParseError(f"corrupt: page {number} of the PDF is damaged") from None
            notes, struck = annotations(page)
            if document.formenv:
                # Filled-in fields are drawn over the page, and only flattening makes them part of its text.
                pdfium.FPDFPage_Flatten(page, pdfium.FLAT_NORMALDISPLAY)
                page.close()
                page = document[number - 1]
            page_text, rotation = PageText(page), page.get_rotation()
            if words := page_text.words():
                words = with_strikes(page_text, words, strokes(page), struck)
            hidden_chars += sum(len(word.text) for word in words if word.hidden)
            blank = blank and not notes and all(word.hidden for word in words)
            text = mark_line_numbers(lay_out([word for word in words if options.hidden or not word.hidden]))
            blocks += [f"## Page {number}", text]
            if is_scan(page, words):
                scans.append((number - 1, len(blocks)))
                blocks.append("[A scanned page or picture, with no text to read]")
            blocks += notes
            page.set_rotation(rotation)
            page.close()
        limits.check_count("scanned pages", len(scans), limits.MAX_SCANNED_PAGES)
        for index, place in scans if options.convert else ():
            with closing(document[index]) as page:
                if found := scanned_text(page):
                    blocks[place], blank = found, False
        attachments = Attachments(options)
        # A portfolio shows its files on opening. A deliverable's other attachments are out of sight.
        for index in range(document.count_attachments() if b"/Collection" in data or not options.deliverable else 0):
            with suppress(pypdfium2.PdfiumError):
                file = document.get_attachment(index)
                # The name of a file in one of a portfolio's folders starts with the folder's number.
                title = " ".join(re.sub(r"^<\d+>", "", file.get_name()).split())
                blocks += [f"## Attachment: {markup.escape(title)}", attachments.text(bytes(file.get_data()), title)]
                blank = False
    if scans and blank and not options.convert:
        raise ParseError("the PDF is scanned: its pages are images with no text layer, which only a source may be")
    return Parsed("\n\n".join(filter(None, blocks)), "pdf", hidden_chars + attachments.hidden_chars, blank)


@cache
def _forget_system_fonts() -> None:
    """PDFium measures a font that is not embedded by whatever is installed, which differs between sandboxes."""
    no_folders = (ctypes.POINTER(ctypes.c_char) * 1)()
    pdfium.FPDF_DestroyLibrary()
    pdfium.FPDF_InitLibraryWithConfig(pdfium.FPDF_LIBRARY_CONFIG(version=2, m_pUserFontPaths=no_folders))

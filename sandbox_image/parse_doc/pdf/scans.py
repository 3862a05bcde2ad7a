"""Find the pages that are scans, even under a court's stamp, and read them by OCR."""

import pypdfium2
import pypdfium2.raw as pdfium

from parse_doc import limits, markup
from parse_doc.model import ParseError
from parse_doc.pdf.layout import mark_line_numbers
from parse_doc.pdf.words import Word

_MAX_STAMP_WORDS = 80
"""A filing stamp, a Bates number and a legend of confidentiality together have fewer."""
_MIN_COVER = 0.4
_DOTS_AN_INCH = 250
_MAX_PIXELS = 5000


def is_scan(page: pypdfium2.PdfPage, words: list[Word]) -> bool:
    if len(words) > _MAX_STAMP_WORDS:
        return False
    cover = 0.0
    for picture in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]):
        matrix, holder = picture.get_matrix(), picture
        while holder := holder.container:
            matrix = matrix.multiply(holder.get_matrix())
        cover += abs(matrix.a * matrix.d - matrix.b * matrix.c)
    if not (cover and words):
        return cover > 0
    # A scanner's own OCR lies over the picture as unpainted text.
    modes = {pdfium.FPDFTextObj_GetTextRenderMode(text) for text in page.get_objects([pdfium.FPDF_PAGEOBJ_TEXT])}
    return (
        cover >= _MIN_COVER * page.get_width() * page.get_height() and pdfium.FPDF_TEXTRENDERMODE_INVISIBLE not in modes
    )


def scanned_text(page: pypdfium2.PdfPage) -> str:
    """Read what the page shows apart from its own text, marked as OCR."""
    from parse_doc.child import in_child
    from parse_doc.programs import OCR_MARK, recognise

    # Hundreds of photographed pages would pass this process's own cap on CPU time.
    picture = in_child(lambda: _drawn(page), limits.MAX_CPU_SECONDS // 2, limits.MAX_MEMORY_BYTES // 2)
    if picture is None:
        raise ParseError("too complex: drawing a scanned page passed the limit on time or memory")
    found = recognise(picture)
    return found and f"{OCR_MARK}\n\n{mark_line_numbers(markup.escape(found))}"


def _drawn(page: pypdfium2.PdfPage) -> bytes:
    """Draw a page without its own text, as a PGM file. Annotations stay, since one may black out a part of it."""
    for text in page.get_objects([pdfium.FPDF_PAGEOBJ_TEXT]):
        pdfium.FPDFTextObj_SetTextRenderMode(text, pdfium.FPDF_TEXTRENDERMODE_INVISIBLE)
    scale = min(_DOTS_AN_INCH / 72, _MAX_PIXELS / max(*page.get_size(), 1))
    bitmap = page.render(scale=scale, grayscale=True, may_draw_forms=False)
    return b"P5 %d %d 255\n" % (bitmap.stride, bitmap.height) + bytes(bitmap.buffer)

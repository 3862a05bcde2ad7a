"""With `vision`: a picture, or a page of a PDF, as an image that every provider takes. Only ever used in a child."""

import io
import math
import sys
from typing import TYPE_CHECKING

from lab_tools import layout
from lab_tools.errors import ToolError

if TYPE_CHECKING:
    from PIL.Image import Image

_PIXELS = 1_000_000
_LONGEST_SIDE = 2000
"""Anthropic's limit for a request with many images."""
_SHORTEST_SIDE = 32
"""Some models refuse an image smaller than one of their patches."""
_LARGEST_PNG = 400_000


def is_picture(start: bytes) -> bool:
    from parse_doc.formats import PICTURE

    return PICTURE.match(start) is not None


def is_pdf(start: bytes) -> bool:
    return start.lstrip().startswith(b"%PDF-")


def is_scanned(data: bytes) -> bool:
    """Whether a PDF opens, and has no text of its own."""
    import pypdfium2

    try:
        return not any(page.get_textpage().count_chars() for page in pypdfium2.PdfDocument(data))
    except pypdfium2.PdfiumError:
        return False


def show(data: bytes, path: str, page: int) -> tuple[str, bytes]:
    """A caption, and the image as PNG or JPEG."""
    # Pillow lies apart, so that the agent's own Python stays that of the standard setting.
    sys.path.append(layout.VISION_PACKAGES)
    from PIL import Image

    try:
        image, pages = (_pdf_page if is_pdf(data[:1024]) else _picture)(data, page)
    except (OSError, ValueError, SyntaxError, EOFError):
        raise ToolError("the picture is damaged or cut short.") from None
    scale = min(1, _scale(*image.size))
    size = (max(1, int(image.width * scale)), max(1, int(image.height * scale)))
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    sheet = Image.new("RGB", (max(size[0], _SHORTEST_SIDE), max(size[1], _SHORTEST_SIDE)), "white")
    sheet.paste(image)

    sheet.save(file := io.BytesIO(), "PNG")
    if file.tell() > _LARGEST_PNG:
        sheet.save(file := io.BytesIO(), "JPEG", quality=85)
    which = f"Page {page} of {pages} of " if pages > 1 or is_pdf(data[:1024]) else ""
    more = f" For the next, read it with page={page + 1}." if page < pages else ""
    return f"[{which}{path}, as an image of {sheet.width} by {sheet.height} pixels.{more}]", file.getvalue()


def _scale(width: float, height: float) -> float:
    return min(math.sqrt(_PIXELS / (width * height)), _LONGEST_SIDE / max(width, height))


def _check_page(page: int, pages: int) -> None:
    if page > pages:
        raise ToolError(f"page {page} is past the end: the last page is {pages}.")


def _picture(data: bytes, page: int) -> "tuple[Image, int]":
    from parse_doc.pictures import open_picture, page_count, upright_page

    image = open_picture(data)
    _check_page(page, pages := page_count(image))
    return upright_page(image, page - 1).convert("RGB"), pages


def _pdf_page(data: bytes, page: int) -> "tuple[Image, int]":
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
        document.init_forms()
        _check_page(page, len(document))
        sheet = document[page - 1]
        return sheet.render(scale=_scale(*sheet.get_size()) * 0.998).to_pil().convert("RGB"), len(document)
    except pypdfium2.PdfiumError:
        raise ToolError("the PDF is damaged, or needs a password.") from None

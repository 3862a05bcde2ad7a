"""Look at pictures: whether one covers text or backs it, and its pages for OCR."""

import io
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from parse_doc import limits, markup
from parse_doc.colour import Colour, invisible
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.programs import OCR_MARK, recognise

if TYPE_CHECKING:
    from PIL.Image import Image

_PILLOW = "/opt/lab/vision"
"""Where a sandbox keeps Pillow, off the agent's own path."""
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")
_SAMPLE = 24, 24
_MAX_SIDE = 5000


class Paint(NamedTuple):
    """A picture's colours on white paper, sampled on a grid."""

    colours: list[Colour]
    opaque: bool

    def backs(self, ink: Colour) -> bool:
        """Tell whether enough of the picture sets off this ink for a title to stand on it."""
        return 20 * sum(not invisible(ink, colour) for colour in self.colours) >= len(self.colours)


def paint(data: bytes) -> Paint | None:
    """Sample a picture. None if it is of a kind that cannot be opened here, such as EMF."""
    try:
        image = open_picture(data)
        image.draft("RGB", _SAMPLE)
        sample = image.convert("RGBA").resize(_SAMPLE, reducing_gap=2)
    except ImportError:
        raise
    except Exception:
        return None
    red, green, blue = (band.tobytes() for band in _on_white(sample).split())
    return Paint(list(zip(red, green, blue, strict=True)), min(sample.getchannel("A").tobytes()) >= 250)


def read(data: bytes, name: str, options: Options) -> Parsed:
    texts = [markup.escape(recognise(page)) for page in _pages(data)]
    blocks = [f"{OCR_MARK}\n\n{text}" if text else "[A picture in which OCR found no text]" for text in texts]
    if len(blocks) > 1:
        blocks = [f"## Page {number}\n\n{block}" for number, block in enumerate(blocks, 1)]
    return Parsed("\n\n".join(blocks), "image", blank=not any(texts))


def _pages(data: bytes) -> Iterator[bytes]:
    """Yield each page upright and in grey, as a PGM file."""
    try:
        image = open_picture(data)
        limits.check_count("scanned pages", page_count(image), limits.MAX_SCANNED_PAGES)
        for index in range(page_count(image)):
            page = upright_page(image, index).convert("L")
            # A fax has half as many lines to the inch as dots along them.
            across, down = (float(dots) for dots in image.info.get("dpi", (1, 1)))
            if 1.5 * down < across < 3 * down:
                page = page.resize((page.width, 2 * page.height))
            page.thumbnail((_MAX_SIDE, _MAX_SIDE))
            page.save(file := io.BytesIO(), "PPM")
            yield file.getvalue()
    except (OSError, SyntaxError, EOFError):
        raise ParseError("corrupt: the picture is cut short or damaged") from None


def open_picture(data: bytes) -> "Image":
    if _PILLOW not in sys.path:
        sys.path.append(_PILLOW)
    from PIL import Image

    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise ParseError("too large: the picture has too many pixels to open.") from None


def page_count(image: "Image") -> int:
    return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1


def upright_page(image: "Image", index: int) -> "Image":
    """Give one page as it is shown: the right way up, and on white paper."""
    from PIL import ImageOps

    image.seek(index)
    page = ImageOps.exif_transpose(image)
    if page.mode.startswith("I"):  # Sixteen bits a pixel, which a plain conversion would clip to white.
        page = page.convert("I").point(lambda value: value / 257)
    return _on_white(page.convert("RGBA")) if page.has_transparency_data else page


def _on_white(image: "Image") -> "Image":
    from PIL import Image

    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")

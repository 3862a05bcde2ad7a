"""Find the words of a page, or their fragments, each with its place. One that leaves no mark on the page is hidden."""

import ctypes
import math
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from parse_doc.colour import MIN_POINTS

Box = tuple[float, float, float, float]
"""Left, bottom, right and top, in the page's points."""

_MAX_PIXELS = 2000
_MIN_SHADES = 12
"""The spread of grey levels, of 255, below which nothing can be made out."""
KERNING = 0.1
"""The widest gap inside a word, as a share of its size. The narrowest spaces are about twice that."""

_HAIRLINE = 0.02
_LINE_END_HYPHEN = 2
"""PDFium reports one as this code, with no break after it."""
_EAST_ASIAN = 0x2E80
"""From this code on, scripts may be written downwards."""
_MIN_SHIFT = 1.0
"""Points by which a letter must leave the line of the one before to start a fragment."""


class Picture:
    """The page as drawn."""

    def __init__(self, page: pypdfium2.PdfPage) -> None:
        page.set_rotation(0)
        self._left, _, _, self._top = page.get_bbox()
        self._scale = min(1.0, _MAX_PIXELS / max(*page.get_size(), 1))
        bitmap = page.render(scale=self._scale, grayscale=True, draw_annots=False, may_draw_forms=False)
        self._pixels = bytes(bitmap.buffer)
        self._width, self._height, self._stride = bitmap.width, bitmap.height, bitmap.stride

    def is_marked(self, box: Box) -> bool:
        shades: set[int] = set()
        for row in self._rows(box):
            shades.update(row)
            if max(shades) - min(shades) >= _MIN_SHADES:
                return True
        return False

    def shows_line(self, line: Box, grey: float | None, around: Box) -> bool:
        """Whether a line painted in `grey` stands out, all along, from the paper of the text `around` it."""
        left, bottom, right, top = line
        shades = Counter(b"".join(self._rows(around)))
        paper = max(shades, key=shades.__getitem__, default=255)
        if grey is not None and abs(grey - paper) < 2 * _MIN_SHADES:
            return False
        rows = list(self._rows((left - 0.5, bottom - 0.5, right + 0.5, top + 0.5)))
        sections = list(map(bytes, zip(*rows, strict=True))) if right - left > top - bottom else rows
        inked = sum(max(paper - min(section), max(section) - paper) >= _MIN_SHADES for section in sections)
        return inked >= max(1, 0.95 * len(sections) - 2)

    def _rows(self, box: Box) -> Iterator[bytes]:
        left, bottom, right, top = box
        first = max(0, math.floor((left - self._left) * self._scale))
        last = min(self._width, math.ceil((right - self._left) * self._scale))
        upper = max(0, math.floor((self._top - top) * self._scale))
        lower = min(self._height, math.ceil((self._top - bottom) * self._scale))
        for row in range(upper, lower) if first < last else ():
            yield self._pixels[row * self._stride + first : row * self._stride + last]


class Word(NamedTuple):
    text: str
    start: float
    end: float
    baseline: float
    """Like `start` and `end`, in points and turned so that the word reads left to right, and lines go down."""
    size: float
    quarter_turns: int
    box: Box
    letters: range
    """Its indexes in the page's text."""
    max_gap: float
    """Up to this share of its size, what follows is more of the same word."""
    tracking: float
    """The gap between its first two letters, likewise."""
    hidden: bool
    struck: bool = False


def turned(box: Box, quarter_turns: int) -> tuple[float, float, float, float]:
    """A box's start, end, top and bottom, as a `Word` of that direction measures them."""
    left, bottom, right, top = box
    return (
        (left, right, -top, -bottom),
        (bottom, top, left, right),
        (-right, -left, bottom, top),
        (-top, -bottom, -right, -left),
    )[quarter_turns]


class PageText:
    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._page, self._text = page, page.get_textpage()
        self._handle = self._text.raw
        self._codes = [pdfium.FPDFText_GetUnicode(self._handle, index) for index in range(self._text.count_chars())]
        self._letters = list(map(_letter, self._codes))
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._matrix, self._rectangle = pdfium.FS_MATRIX(), pdfium.FS_RECTF()

    @cached_property
    def picture(self) -> Picture:
        return Picture(self._page)

    def words(self) -> list[Word]:
        return [word for letters in self._fragments() if (word := self.word(letters))]

    def word(self, letters: range) -> Word | None:
        first, last, matrix = letters[0], letters[-1], self._matrix
        one, other = self._box(first), self._box(last)
        box = min(one[0], other[0]), min(one[1], other[1]), max(one[2], other[2]), max(one[3], other[3])
        x, y = self._origin(first)
        pdfium.FPDFText_GetMatrix(self._handle, first, matrix)
        size = abs(pdfium.FPDFText_GetFontSize(self._handle, first)) * math.hypot(matrix.c, matrix.d)
        if not math.isfinite(sum(box) + size + x + y + matrix.a + matrix.b):
            return None
        turns = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4
        start, end, top, bottom = turned(box, turns)
        along, baseline = ((x, -y), (y, x), (-x, y), (-y, -x))[turns]
        # An italic letter's box reaches back into the space before it.
        start = along if 0 < along - start < 0.2 * (bottom - top) else start
        # Some producers give a nominal size of 1 and scale the glyphs themselves.
        size = max(size, (bottom - top) / 1.5)
        text = "".join(self._letters[first : last + 1])
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        hidden = size < MIN_POINTS * 0.75 or not self.picture.is_marked(box)
        size = max(size, 1.0)
        tracking = (turned(self._box(first + 1), turns)[0] - turned(one, turns)[1]) / size if first < last else 0
        return Word(text, start, end, baseline, size, turns, box, letters, self._max_gap(letters), tracking, hidden)

    def middle(self, index: int, quarter_turns: int) -> float:
        """How far along its line a letter's centre is."""
        start, end, _, _ = turned(self._box(index), quarter_turns)
        return (start + end) / 2

    def _fragments(self) -> Iterator[range]:
        """Runs of letters with no break and on one baseline."""
        first, last_x, last_y = 0, 0.0, 0.0
        for index, letter in enumerate([*self._letters, " "]):
            if letter.isspace():
                if first < index:
                    yield range(first, index)
                first = index + 1
                continue
            x, y = self._origin(index)
            if first < index and abs(y - last_y) > _MIN_SHIFT and self._leaves_line(index, x - last_x):
                yield range(first, index)
                first = index
            last_x, last_y = x, y
            if self._codes[index] == _LINE_END_HYPHEN:
                yield range(first, index + 1)
                first = index + 1

    def _leaves_line(self, index: int, sideways: float) -> bool:
        """Tell whether a letter that is higher or lower than the last starts a line. A watermark's does not."""
        pdfium.FPDFText_GetMatrix(self._handle, index, self._matrix)
        across, up = abs(self._matrix.a), abs(self._matrix.b)
        if abs(sideways) > _MIN_SHIFT:
            return bool(min(across, up) < 0.01 * max(across, up))
        # PDFium takes the figures down a pleading's margin for one word that is written downwards.
        return bool(up < 0.01 * across) and self._codes[index] < _EAST_ASIAN

    def _max_gap(self, letters: range) -> float:
        """PDFium adds breaks of its own, on some pages after every letter, so only the file's own spaces are sure."""
        after = letters.stop
        if after == len(self._codes) or not self._letters[after].isspace():
            return KERNING
        if not pdfium.FPDFText_IsGenerated(self._handle, after):
            return -math.inf
        return _HAIRLINE if self._codes[after] == 32 and len(letters) > 1 else KERNING

    def _origin(self, index: int) -> tuple[float, float]:
        pdfium.FPDFText_GetCharOrigin(self._handle, index, self._x, self._y)
        return self._x.value, self._y.value

    def _box(self, index: int) -> Box:
        box = self._rectangle
        pdfium.FPDFText_GetLooseCharBox(self._handle, index, box)
        return box.left, box.bottom, box.right, box.top


def _letter(code: int) -> str:
    return "-" if code == _LINE_END_HYPHEN else chr(code) if code <= 0x10FFFF else "\ufffd"

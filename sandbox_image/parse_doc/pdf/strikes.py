"""Find a page's notes, and the letters that a line or a reviewer's mark strikes out. Underlines strike nothing."""

import ctypes
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from parse_doc import limits, markup
from parse_doc.pdf.words import Box, PageText, Picture, Word, turned

MAX_THICKNESS = 3.0
_MIN_LENGTH = 2.0
_MAX_SEGMENTS = 5000
"""A longer path is a drawing."""

_Point = tuple[float, float]
_NOTES = (pdfium.FPDF_ANNOT_TEXT, pdfium.FPDF_ANNOT_FREETEXT, *range(pdfium.FPDF_ANNOT_LINE, pdfium.FPDF_ANNOT_POPUP))
_UNSHOWN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_LINE_REACH = 2.0
"""Points by which a line drawn by hand may miss the middle of the letters."""
_LOWEST, _MIDDLE, _HIGHEST = 0.13, 0.3, 0.52
"""Where a strike passes, above the baseline and as shares of the letters' size."""
_MAX_OVERHANG = 1.5
"""How far a strike may run on past its text, likewise."""


class Stroke(NamedTuple):
    box: Box
    grey: float | None = None
    """Its paint, from 0 to 255, if we can tell."""


def strokes(page: pypdfium2.PdfPage) -> list[Stroke]:
    items = (pdfium.FPDFPage_GetObject(page, index) for index in range(pdfium.FPDFPage_CountObjects(page)))
    return [stroke for item in items for stroke in _strokes(item, pypdfium2.PdfMatrix(), 0) if _is_line(stroke.box)]


def bounds(points: list[_Point]) -> Box:
    across, down = zip(*points, strict=True)
    return min(across), min(down), max(across), max(down)


def _is_line(box: Box) -> bool:
    thickness, length = sorted((box[2] - box[0], box[3] - box[1]))
    return math.isfinite(sum(box)) and thickness <= MAX_THICKNESS and length >= max(_MIN_LENGTH, 2 * thickness)


def _strokes(item: Any, outer: pypdfium2.PdfMatrix, depth: int) -> Iterator[Stroke]:
    kind = pdfium.FPDFPageObj_GetType(item)
    if kind not in (pdfium.FPDF_PAGEOBJ_PATH, pdfium.FPDF_PAGEOBJ_FORM, pdfium.FPDF_PAGEOBJ_IMAGE):
        return
    own = pdfium.FS_MATRIX()
    pdfium.FPDFPageObj_GetMatrix(item, own)
    matrix = pypdfium2.PdfMatrix.from_raw(own).multiply(outer)
    if kind == pdfium.FPDF_PAGEOBJ_PATH:
        yield from _path_strokes(item, matrix)
    elif kind == pdfium.FPDF_PAGEOBJ_IMAGE:
        yield Stroke(matrix.on_rect(0, 0, 1, 1))
    elif depth < limits.MAX_NESTING:
        for index in range(pdfium.FPDFFormObj_CountObjects(item)):
            yield from _strokes(pdfium.FPDFFormObj_GetObject(item, index), matrix, depth + 1)


def _path_strokes(path: Any, matrix: pypdfium2.PdfMatrix) -> Iterator[Stroke]:
    filled, stroked, width = ctypes.c_int(), ctypes.c_int(), ctypes.c_float()
    pdfium.FPDFPath_GetDrawMode(path, filled, stroked)
    pdfium.FPDFPageObj_GetStrokeWidth(path, width)
    # A broad stroke is a highlighter's.
    fine = stroked and width.value * math.sqrt(abs(matrix.a * matrix.d - matrix.b * matrix.c)) <= MAX_THICKNESS
    # A figure counts only whole, as the side of a box or a step in a chart strikes nothing.
    for box in filter(_is_line, map(bounds, _figures(path, matrix))):
        if filled:
            yield Stroke(box, _grey(pdfium.FPDFPageObj_GetFillColor, path))
        if fine:
            yield Stroke(box, _grey(pdfium.FPDFPageObj_GetStrokeColor, path))


def _figures(path: Any, matrix: pypdfium2.PdfMatrix) -> list[list[_Point]]:
    """The points of each part of a path that is drawn without lifting the pen."""
    figures: list[list[_Point]] = []
    x, y = ctypes.c_float(), ctypes.c_float()
    count = pdfium.FPDFPath_CountSegments(path)
    for index in range(count if count <= _MAX_SEGMENTS else 0):
        segment = pdfium.FPDFPath_GetPathSegment(path, index)
        if not figures or pdfium.FPDFPathSegment_GetType(segment) == pdfium.FPDF_SEGMENT_MOVETO:
            figures.append([])
        pdfium.FPDFPathSegment_GetPoint(segment, x, y)
        figures[-1].append(matrix.on_point(x.value, y.value))
    return figures


def _grey(get_colour: Any, path: Any) -> float | None:
    red, green, blue, alpha = (ctypes.c_uint() for _ in range(4))
    if not get_colour(path, red, green, blue, alpha):
        return None
    grey = 0.3 * red.value + 0.59 * green.value + 0.11 * blue.value
    return 255 - (255 - grey) * alpha.value / 255


class Annotations(NamedTuple):
    notes: list[str]
    struck: list[Box]


def annotations(page: pypdfium2.PdfPage) -> Annotations:
    found = Annotations([], [])
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        item = pdfium.FPDFPage_GetAnnot(page, index)
        if not pdfium.FPDFAnnot_GetFlags(item) & _UNSHOWN:
            kind = pdfium.FPDFAnnot_GetSubtype(item)
            if kind in _NOTES and (text := _field(item, b"Contents")):
                found.notes.append(markup.comment(markup.escape(text), _field(item, b"T")))
            found.struck.extend(box for box in _struck(item, kind) if math.isfinite(sum(box)))
        pdfium.FPDFPage_CloseAnnot(item)
    return found


def _struck(item: Any, kind: int) -> Iterator[Box]:
    if kind == pdfium.FPDF_ANNOT_STRIKEOUT:
        corners, whole = pdfium.FS_QUADPOINTSF(), pdfium.FS_RECTF()
        count = pdfium.FPDFAnnot_CountAttachmentPoints(item)
        for index in range(count):
            pdfium.FPDFAnnot_GetAttachmentPoints(item, index, corners)
            yield bounds([(getattr(corners, f"x{corner}"), getattr(corners, f"y{corner}")) for corner in "1234"])
        if not count and pdfium.FPDFAnnot_GetRect(item, whole):
            yield bounds([(whole.left, whole.bottom), (whole.right, whole.top)])
    elif kind == pdfium.FPDF_ANNOT_LINE and pdfium.FPDFAnnot_GetLine(
        item, start := pdfium.FS_POINTF(), end := pdfium.FS_POINTF()
    ):
        left, bottom, right, top = bounds([(start.x, start.y), (end.x, end.y)])
        if top - bottom <= MAX_THICKNESS:
            yield left, (bottom + top) / 2 - _LINE_REACH, right, (bottom + top) / 2 + _LINE_REACH


def _field(item: Any, key: bytes) -> str:
    size = pdfium.FPDFAnnot_GetStringValue(item, key, None, 0)
    buffer = (pdfium.FPDF_WCHAR * (size // 2))()
    pdfium.FPDFAnnot_GetStringValue(item, key, buffer, size)
    return " ".join(bytes(buffer)[:-2].decode("utf-16-le", "replace").split())


def with_strikes(text: PageText, words: list[Word], strokes: list[Stroke], marked: list[Box]) -> list[Word]:
    """The words, split where a strike starts or ends inside one. `marked` are the areas that annotations strike."""
    stretches: dict[Word, list[tuple[float, float]]] = defaultdict(list)
    for turns in {word.quarter_turns for word in words} if strokes or marked else ():
        lines = _Lines([word for word in words if word.quarter_turns == turns and not word.hidden])
        for box in marked:
            start, end, top, bottom = turned(box, turns)
            for word in lines.near(start, end, top, bottom):
                if top <= word.baseline - _MIDDLE * word.size <= bottom:
                    stretches[word].append((start, end))
        for stroke in strokes:
            start, end, top, bottom = turned(stroke.box, turns)
            if end - start > bottom - top:
                for word in _crossed(stroke, turns, lines, text.picture):
                    stretches[word].append((start, end))
    if not stretches:
        return words
    return [part for word in words for part in (_split(text, word, stretches[word]) if word in stretches else [word])]


class _Lines:
    """Words of one direction, in order down the page."""

    def __init__(self, words: list[Word]) -> None:
        self._words = sorted(words, key=lambda word: word.baseline)
        self._baselines = [word.baseline for word in self._words]
        self._reach = _HIGHEST * max((word.size for word in words), default=0)

    def near(self, start: float, end: float, top: float, bottom: float) -> list[Word]:
        first, last = bisect_left(self._baselines, top), bisect_right(self._baselines, bottom + self._reach)
        return [word for word in self._words[first:last] if word.start < end and start < word.end]


def _crossed(stroke: Stroke, turns: int, lines: _Lines, picture: Picture) -> list[Word]:
    start, end, top, bottom = turned(stroke.box, turns)
    level = (top + bottom) / 2
    words = [
        word
        for word in lines.near(start, end, level, level)
        if _LOWEST <= (word.baseline - level) / word.size <= _HIGHEST and bottom - top < 0.25 * word.size
    ]
    if not words:
        return []
    # A rule that happens to run through some text goes on well past it.
    overhang = max(min(word.start for word in words) - start, end - max(word.end for word in words))
    covered = sum(min(word.end, end) - max(word.start, start) for word in words)
    if overhang > _MAX_OVERHANG * words[0].size and covered < 0.5 * (end - start):
        return []
    return words if picture.shows_line(stroke.box, stroke.grey, around=words[0].box) else []


def _split(text: PageText, word: Word, stretches: list[tuple[float, float]]) -> Iterator[Word]:
    def is_struck(index: int) -> bool:
        middle = text.middle(index, word.quarter_turns)
        return any(start <= middle <= end for start, end in stretches)

    for struck, group in groupby(word.letters, is_struck):
        indexes = list(group)
        if part := text.word(range(indexes[0], indexes[-1] + 1)):
            yield part._replace(struck=struck)

"""Say which shapes a slide's lines join, as in a chart of who owns whom."""

import cmath
import math
from collections.abc import Iterator

from parse_doc import limits
from parse_doc.package import A, Element, flag, integer
from parse_doc.slides.order import NEAR, Box, Placed

MAX_LINES = 1000
"""On one slide."""

_SIGNS = {(False, False): "—", (False, True): "→", (True, True): "↔"}
_LONGEST_NAME = 80


def is_line(shape: Element) -> bool:
    outline = shape.find(f"*/{A}prstGeom")
    straight = outline is not None and outline.get("prst", "").startswith(("line", "straightConnector"))
    return (straight or str(shape.tag).endswith("}cxnSp")) and shape.find(f".//{A}t") is None


def arrows(lines: list[tuple[Element, Box]], shapes: list[Placed]) -> Iterator[str]:
    """Yield `A → B` for each line that is glued to two shapes, or has an arrowhead and touches two."""
    limits.check_count("lines on a slide", len(lines), MAX_LINES)
    shapes = [shape for shape in shapes if not shape.wordless]
    by_id = {name.get("id"): shape for shape in shapes for name in shape.element.iterfind("*/{*}cNvPr")}
    links = []
    for line, box in lines:
        heads = [any(end.get("type", "none") != "none" for end in line.iter(A + tag)) for tag in ("headEnd", "tailEnd")]
        ends = []
        for tag, point in zip(("stCxn", "endCxn"), _ends(line, box), strict=True):
            glue = line.find(f".//{A}{tag}")
            glued = None if glue is None else by_id.get(glue.get("id"))
            ends.append(glued or (_touched(point, shapes) if any(heads) else None))
        start, end = ends[::-1] if heads == [True, False] else ends
        if start and end and start is not end:
            links.append((start, _SIGNS[all(heads), any(heads)], end, box.middle))
    joined = {shape.element for start, _, end, _ in links for shape in (start, end)}
    loose = [shape for shape in shapes if shape.element not in joined and len(shape.text) <= _LONGEST_NAME]
    labels = [_touched(middle, loose) for *_, middle in links]
    for (start, sign, end, _), label in zip(links, labels, strict=True):
        # Where two lines pass one label, we cannot say whose it is.
        note = f" ({_name(label)})" if label and labels.count(label) == 1 else ""
        yield f"{_name(start)} {sign} {_name(end)}{note}"


def _ends(line: Element, box: Box) -> list[complex]:
    frame = line.find(f"*/{A}xfrm")
    half = (
        complex(-box.width if flag(frame, "flipH") else box.width, -box.height if flag(frame, "flipV") else box.height)
        / 2
    )
    half *= cmath.rect(1, math.radians(0 if frame is None else integer(frame.get("rot")) / 60_000))
    return [box.middle - half, box.middle + half]


def _touched(point: complex, shapes: list[Placed]) -> Placed | None:
    """Find the shape nearest to a point, if one is at all near."""

    def distance(shape: Placed) -> float:
        left, top, right, bottom = shape.box
        return max(left - point.real, point.real - right, top - point.imag, point.imag - bottom, 0)

    nearest = min(reversed(shapes), key=distance, default=None)
    return nearest if nearest and distance(nearest) <= NEAR else None


def _name(shape: Placed) -> str:
    """Give all of a short text, and the first line of a long one."""
    return " ".join((shape.text if len(shape.text) <= _LONGEST_NAME else shape.text.partition("\n")[0]).split())

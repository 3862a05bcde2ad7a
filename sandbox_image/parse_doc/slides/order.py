"""Put a slide's shapes in the order in which a person reads them: rows from the top, but a column as a whole."""

from itertools import groupby, pairwise
from typing import NamedTuple

from parse_doc.package import A, Element

NEAR = 150_000
"""A sixth of an inch, by which boxes that are placed by hand may overlap or miss one another."""
_FAR = 8 * NEAR


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> complex:
        return complex(self.left + self.right, self.top + self.bottom) / 2

    def meets(self, other: "Box") -> bool:
        across = self.left <= other.right and other.left <= self.right
        return across and self.top <= other.bottom and other.top <= self.bottom


class Placed(NamedTuple):
    element: Element
    box: Box
    text: str
    wordless: bool
    """A panel, a picture or the like, whose `text` is at most a label of ours."""
    groups: tuple[Element, ...] = ()


_Row = list[Placed]


def reading_order(shapes: list[Placed], depth: int = 0) -> list[str]:
    """List the shapes' texts. A group is read as a whole."""
    items = []
    for group, members in groupby(shapes, lambda shape: shape.groups[depth : depth + 1]):
        inner = list(members)
        if group:
            text = "\n\n".join(reading_order(inner, depth + 1))
            inner = [Placed(group[0], _bounds(inner), text, all(shape.wordless for shape in inner))]
        items += inner
    return [item.text for item in _arranged(items) if item.text]


def _arranged(items: list[Placed]) -> list[Placed]:
    """Cut the items apart along clear gaps, again and again."""
    if len(items) < 2:
        return items
    rows = _split(items, down=True)
    if len(rows) > 1:
        return [item for block in _blocks(rows) for part in _parts(block) for item in _arranged(part)]
    if len(columns := _split(items, down=False)) > 1:
        return [item for column in columns for item in _arranged(column)]
    # A panel keeps what lies on it together until here, where it is all that prevents a cut.
    largest = max((item.box.width * item.box.height for item in items if item.wordless), default=None)
    if largest is None:
        return sorted(items, key=lambda item: (item.box.top // NEAR, item.box.left))
    panels = [item.wordless and item.box.width * item.box.height >= largest - abs(largest) / 2 for item in items]
    behind, rest = ([item for item, panel in zip(items, panels, strict=True) if panel is way] for way in (True, False))
    return behind + _arranged(rest)


def _split(items: list[Placed], down: bool) -> list[_Row]:
    """Part the items into rows, or into columns, wherever a line can pass between them."""
    parts: list[_Row] = []
    reach = 0.0
    for item in sorted(items, key=lambda item: item.box[down]):
        start, end = item.box[down], item.box[2 + down]
        overlap = min(2 * NEAR, (end - start) / 2)
        if not parts or start + overlap >= reach:
            parts.append([])
            reach = end
        parts[-1].append(item)
        reach = max(reach, end)
    return parts


def _blocks(rows: list[_Row]) -> list[list[_Row]]:
    """Gather the runs of rows that stand in the same columns. A gap much wider than the last ends a run."""
    blocks, last_gap = [[rows[0]]], 0.0
    for above, row in pairwise(rows):
        gap, block = _bounds(row).top - _bounds(above).bottom, blocks[-1]
        close = gap < (_FAR if len(block) == 1 else 2 * max(0, last_gap) + NEAR)
        if close and len(_split(block[0], down=False)) > 1 and len(_columns([*block, row])) > 1:
            block.append(row)
        else:
            blocks.append([row])
        last_gap = gap
    return blocks


def _parts(block: list[_Row]) -> list[_Row]:
    """Read a table that is made of text boxes by its rows, and cards or a comparison by their columns."""
    rows = [cells for row in block if (cells := [item for item in row if not item.wordless])]
    rows = [sorted(row, key=lambda item: item.box.left) for row in rows]
    twins = [row for row, below in pairwise(rows) if len(row) == len(below) > 1 and all(map(_alike, row, below))]
    if not twins:
        return block if len(block) == 1 else _columns(block)
    first, second = twins[0][:2]
    across, down = second.box.left - first.box.right, _bounds(rows[1]).top - _bounds(rows[0]).bottom
    # Nothing but the gaps can tell in a small grid of equal boxes.
    tight = across <= down and (len(rows) == 3 or len(twins[0]) == 2)
    return block if tight or len(rows) > 3 or not _alike(first, second) else _columns(block)


def _columns(rows: list[_Row]) -> list[_Row]:
    return _split([item for row in rows for item in row], down=False)


def _alike(one: Placed, other: Placed) -> bool:
    low, high = sorted((one.box.height, other.box.height))
    return abs(one.box.width - other.box.width) < NEAR and high <= 2.5 * low and _type(one) == _type(other)


def _type(item: Placed) -> list[tuple[str | None, str]]:
    """Give the size and weight that the item's text starts in, where it sets them."""
    settings = (found for found in item.element.iter(f"{A}rPr", f"{A}defRPr") if found.get("sz") or found.get("b"))
    return [(found.get("sz"), found.get("b", "0")) for found in settings][:1]


def _bounds(items: list[Placed]) -> Box:
    left, top, right, bottom = zip(*(item.box for item in items), strict=True)
    return Box(min(left), min(top), max(right), max(bottom))

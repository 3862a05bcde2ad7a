"""List, after a sheet's values, its formulas and the colours that its cells are filled with."""

import colorsys
from functools import lru_cache

from parse_doc.colour import Colour
from parse_doc.excel.addresses import Position, areas_of
from parse_doc.excel.model import Cell, CellError, Formula

MAX_FORMULA_AREAS = 20
MAX_COLOUR_AREAS = 60

_HUES = ((15, "red"), (43, "orange"), (70, "yellow"), (170, "green"), (255, "blue"), (325, "purple"), (361, "red"))


def formula_groups(formulas: list[tuple[Position, Cell, Formula]]) -> list[tuple[str, Formula, Position]]:
    """List each distinct formula: the cells that have it, and the first of them with its own copy."""
    from parse_doc.excel.references import RowPattern, as_typed, fill_key

    groups: dict[object, tuple[Formula, list[Position]]] = {}
    above: dict[int, tuple[Formula, RowPattern, list[Position]]] = {}
    for position, cell, formula in formulas:
        # These have their formula beside them already.
        if cell.value is None or type(cell.value) is CellError:
            continue
        row, column = position
        last = above.get(column) if formula.area is None else None
        # Working out a key is slow, and most formulas are the one above, filled down.
        if last and (formula is last[0] or (formula.origin == position and last[1].at(row) == formula.text)):
            last[2].append(position)
            continue
        _, members = groups.setdefault(formula.area or fill_key(formula), (formula, []))
        members.append(position)
        if formula.area is None:
            above[column] = formula, as_typed(formula, column), members
    return [
        (f"{formula.area} (array)" if formula.area else _named(members, MAX_FORMULA_AREAS), formula, members[0])
        for formula, members in groups.values()
    ]


@lru_cache(maxsize=1024)
def colour_name(colour: Colour) -> str | None:
    """Name a fill, since a table may rate its risks by colour alone. Greys and faint tints have none."""
    if max(colour) - min(colour) < 20:
        return None
    hue = 360 * colorsys.rgb_to_hsv(*colour)[0]
    return next(name for below, name in _HUES if hue < below)


def fill_colours(shaded: dict[str, list[Position]]) -> str:
    """Write, for example, `red D2:D4, D9; green D5`. Each list is in reading order."""
    return "; ".join(f"{name} {_named(positions, MAX_COLOUR_AREAS)}" for name, positions in shaded.items())


def _named(positions: list[Position], most: int) -> str:
    areas = areas_of(positions)
    return ", ".join(map(str, areas[:most])) + (f" and {len(areas) - most} more" if len(areas) > most else "")

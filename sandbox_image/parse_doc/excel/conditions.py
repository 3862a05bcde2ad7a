"""Conditional formats: which cells each rule covers, and the formula that decides whether it applies."""

from collections.abc import Iterator
from typing import NamedTuple

from parse_doc import limits
from parse_doc.excel.addresses import Area, Grid, Position, address, column_letters, parse_area
from parse_doc.excel.model import Formula, S, Sheet
from parse_doc.excel.styles import Style, Styles
from parse_doc.package import Element, flag, integer

_X14 = "{http://schemas.microsoft.com/office/spreadsheetml/2009/9/main}"
_XM = "{http://schemas.microsoft.com/office/excel/2006/main}"
_COMPARISONS = {
    "equal": "=",
    "notEqual": "<>",
    "greaterThan": ">",
    "greaterThanOrEqual": ">=",
    "lessThan": "<",
    "lessThanOrEqual": "<=",
}


class Rule(NamedTuple):
    formula: Formula
    overlay: Style
    stops: bool
    """No later rule applies where this one does."""


def rules_by_cell(sheet: Sheet, styles: Styles) -> dict[Position, list[Rule]]:
    """The rules that cover each filled cell, first priority first."""
    found = sorted(_rules(sheet.root, styles), key=lambda item: item[0])
    covering: dict[Position, list[Rule]] = {}
    grid, count = Grid(sheet.cells if found else ()), 0
    for _, areas, rule in found:
        positions = dict.fromkeys(position for area in areas for position in grid.within(area))
        count += len(positions)
        limits.check_count("conditional formats on cells in a sheet", count, limits.MAX_CELLS)
        for position in positions:
            covering.setdefault(position, []).append(rule)
    return covering


def _rules(root: Element, styles: Styles) -> Iterator[tuple[int, list[Area], Rule]]:
    for group in root.iter(f"{S}conditionalFormatting", f"{_X14}conditionalFormatting"):
        areas = list(filter(None, map(parse_area, (group.get("sqref") or group.findtext(f"{_XM}sqref", "")).split())))
        for element in group.iterchildren("{*}cfRule") if areas else ():
            origin = min(area.top for area in areas), min(area.left for area in areas)
            overlay = _overlay(element, styles)
            stops = flag(element, "stopIfTrue")
            if overlay != Style() or stops:
                formula = Formula(_test(element, address(*origin), areas), origin)
                yield integer(element.get("priority")), areas, Rule(formula, overlay, stops)


def _overlay(rule: Element, styles: Styles) -> Style:
    if (scale := rule.find("{*}colorScale")) is not None:
        return Style(fill=tuple(filter(None, map(styles.colour, scale.iterchildren("{*}color")))))
    if any(not flag(graphic, "showValue", default=True) for graphic in rule.iterchildren("{*}dataBar", "{*}iconSet")):
        return Style(number_format=";;;@")
    own = rule.find(f"{_X14}dxf")
    return styles.overlays.get(integer(rule.get("dxfId"), -1), Style()) if own is None else styles.overlay(own)


def _test(rule: Element, cell: str, areas: list[Area]) -> str:
    """The rule as a formula for its first cell. Empty if we cannot write one."""
    given = [(item.text or "").removeprefix("=") for item in rule.iterchildren(f"{S}formula", f"{_XM}f")]
    ranges = [f"${column_letters(left)}${top}:${column_letters(right)}${bottom}" for top, left, bottom, right in areas]
    everything, operator = ",".join(ranges), rule.get("operator", "")

    def count(comparison: str) -> str:
        return "+".join(f'COUNTIF({area},"{comparison}"&{cell})' for area in ranges)

    match rule.get("type"):
        case "colorScale" | "dataBar" | "iconSet":
            return f"ISNUMBER({cell})"
        case "cellIs" if operator in _COMPARISONS and given:
            return f"{cell}{_COMPARISONS[operator]}({given[0]})"
        case "cellIs" if len(given) == 2:
            low, high = given
            between = f"OR(AND({cell}>=({low}),{cell}<=({high})),AND({cell}>=({high}),{cell}<=({low})))"
            return between if operator == "between" else f"NOT({between})"
        case "duplicateValues" | "uniqueValues" as kind:
            return count("=") + (">1" if kind == "duplicateValues" else "<=1")
        case "aboveAverage":
            side = (">" if flag(rule, "aboveAverage", default=True) else "<") + "=" * flag(rule, "equalAverage")
            return f"AND(ISNUMBER({cell}),{cell}{side}AVERAGE({everything}))"
        case "top10":
            rank = integer(rule.get("rank"), 10)
            places = f"MAX(1,INT(COUNT({everything})*{rank}/100))" if flag(rule, "percent") else rank
            return f"AND(ISNUMBER({cell}),{count('<' if flag(rule, 'bottom') else '>')}<{places})"
    return given[0] if given else ""

"""Automatic numbering: a file stores only the rules, so the numbers are counted here as Word counts them."""

import re
from itertools import takewhile
from typing import NamedTuple

from parse_doc.package import MC, Element, integer
from parse_doc.word.list_fields import ListField, built_in_levels
from parse_doc.word.names import VAL, M, W, child, number, switched_on, value
from parse_doc.word.numerals import numeral
from parse_doc.word.styles import Properties, Styles

_LEVELS = 9
_PLACEHOLDER = re.compile(r"%([1-9])")
_MAX_PATTERN = 255
_DRAW_NOTHING = (f"{W}lastRenderedPageBreak", f"{W}commentReference", f"{W}t", f"{W}delText")


class Level(NamedTuple):
    depth: int
    start: int
    style: str
    pattern: str
    legal: bool
    restart_after: int
    """It restarts after any level shallower than this."""
    paragraph_style: str | None
    spaced: bool
    run_properties: Element | None


class _List(NamedTuple):
    definition: int | str
    """Lists made from one definition continue each other's count."""
    levels: dict[int, Level]
    restarted: frozenset[int] = frozenset()
    key: int = 0


class Numbering:
    def __init__(self, root: Element | None, styles: Styles) -> None:
        self._styles = styles
        self._definitions = _by_id(root, "abstractNum", "abstractNumId")
        self._instances = _by_id(root, "num", "numId")
        self._lists: dict[int, _List] = {}
        self._counts: dict[tuple[bool, int | str], dict[int, int]] = {}
        self._begun: set[tuple[bool, int, int]] = set()
        self._latest: dict[bool, _List] = {}
        names = {key: (value(definition, "name") or "").casefold() for key, definition in self._definitions.items()}
        instances = reversed(self._instances.items())
        self._named = {names.get(number(instance, "abstractNumId", -1)): key for key, instance in instances}

    def count(self, paragraph: Properties, original: bool = False) -> tuple[str, Level] | None:
        """Count a paragraph and give its label. The text before tracked changes has an `original` count of its own."""
        place = self._place(paragraph)
        return place and self._step(*place, original)

    def count_field(self, field: ListField, paragraph: Properties, original: bool = False) -> str:
        """Count a LISTNUM field, after its paragraph. It shares the count of the paragraphs in its list."""
        own, depth = self._place(paragraph) or (None, -1)
        if not field.name:
            usable = (each for each in (own, self._latest.get(original)) if each and _has_numbers(each))
            numbers = next(usable, None) or _built_in("numberdefault")
        else:
            numbers = self._list(self._named[field.name]) if field.name in self._named else _built_in(field.name)
        below = min(depth + 1, _LEVELS - 1) if own and own.definition == numbers.definition else 0
        depth = below if field.depth is None else field.depth
        counted = self._step(numbers, depth, original, field.start) or self._step(
            _built_in("numberdefault"), depth, original, field.start
        )
        return counted[0] if counted else ""

    def _list(self, list_id: int) -> _List:
        if list_id not in self._lists:
            self._lists[list_id] = self._load(list_id)
        return self._lists[list_id]

    def _place(self, paragraph: Properties) -> tuple[_List, int] | None:
        """A paragraph's list, and its depth in it."""
        list_id = paragraph.get("numId")
        if not list_id or list_id not in self._instances:
            return None
        numbers = self._list(list_id)
        depth = paragraph.get("ilvl", 0)
        if "numbered_by" in paragraph and "direct_level" not in paragraph:
            for style in (paragraph["numbered_by"], paragraph.get("style")):
                linked = (level.depth for level in numbers.levels.values() if style and level.paragraph_style == style)
                depth = next(linked, depth)
        return numbers, depth

    def _step(self, numbers: _List, depth: int, original: bool, start: int | None = None) -> tuple[str, Level] | None:
        definition, levels, restarted, list_id = numbers
        level = levels.get(depth)
        if level is None:
            return None
        if level.style != "bullet":
            self._latest[original] = numbers

        counts = self._counts.setdefault((original, definition), {})
        if depth in restarted and (original, list_id, depth) not in self._begun:
            self._begun.add((original, list_id, depth))
            counts.pop(depth, None)
        counts[depth] = counts.get(depth, level.start - 1) + 1 if start is None else start
        for other in levels.values():
            if other.depth < depth:
                counts.setdefault(other.depth, other.start)
            elif other.depth > depth and depth < other.restart_after:
                counts.pop(other.depth, None)

        def fill(placeholder: re.Match[str]) -> str:
            shown = levels.get(int(placeholder[1]) - 1)
            if shown is None or shown.depth > depth:
                return ""
            plain = level.legal and shown.style not in ("decimalZero", "none")
            return numeral(counts[shown.depth], "decimal" if plain else shown.style)

        return _PLACEHOLDER.sub(fill, level.pattern), level

    def _load(self, list_id: int) -> _List:
        instance = self._instances[list_id]
        definition_id = number(instance, "abstractNumId", -1)
        if style := value(self._definitions.get(definition_id), "numStyleLink"):
            owners = (key for key, other in self._definitions.items() if value(other, "styleLink") == style)
            linked = self._instances.get(self._styles.list_of(style))
            definition_id = number(linked, "abstractNumId", next(owners, definition_id))
        elements = _by_id(self._definitions.get(definition_id), "lvl", "ilvl")
        levels = {depth: _level(element, depth) for depth, element in elements.items() if 0 <= depth < _LEVELS}
        restarted = set()
        for depth, override in _by_id(instance, "lvlOverride", "ilvl").items():
            if (element := child(override, f"{W}lvl")) is not None and 0 <= depth < _LEVELS:
                levels[depth] = _level(element, depth, levels[depth].start if depth in levels else 0)
            if (start := value(override, "startOverride")) is not None and depth in levels:
                levels[depth] = levels[depth]._replace(start=integer(start))
                restarted.add(depth)
        return _List(definition_id, levels, frozenset(restarted), list_id)


def only_ends_section(paragraph: Element, original: bool = False) -> bool:
    """Whether a paragraph holds nothing but a section break, which Word draws with no number.

    That is once tracked changes are accepted or, for the `original`, rejected.
    """
    if paragraph.find(f"{W}pPr/{W}sectPr") is None:
        return False
    gone = (f"{W}ins", f"{W}moveTo") if original else (f"{W}del", f"{W}moveFrom")
    joined = takewhile(
        lambda earlier: any(earlier.find(f"{W}pPr/{W}rPr/{tag}") is not None for tag in gone),
        paragraph.itersiblings(f"{W}p", f"{W}tbl", preceding=True),
    )
    runs = (run for part in (paragraph, *joined) for run in part.iter(f"{W}r", f"{M}r"))
    kept = (run for run in runs if next(run.iterancestors(*gone), None) is None)
    return not any(item.text or item.tag not in _DRAW_NOTHING for run in kept for item in run if item.tag != f"{W}rPr")


def _has_numbers(numbers: _List) -> bool:
    return any(level.style != "bullet" for level in numbers.levels.values())


def _built_in(name: str) -> _List:
    levels = enumerate(built_in_levels(name))
    return _List(
        name, {at: Level(at, 1, form, pattern, False, at, None, False, None) for at, (form, pattern) in levels}
    )


def _by_id(parent: Element | None, tag: str, attribute: str) -> dict[int, Element]:
    return {integer(item.get(W + attribute)): item for item in (() if parent is None else parent.iterchildren(W + tag))}


def _level(element: Element, depth: int, start: int = 0) -> Level:
    style = child(element, f"{W}numFmt")
    if style is None:
        style = element.find(f"{MC}AlternateContent/*/{W}numFmt")
    return Level(
        depth=depth,
        start=number(element, "start", start),
        style="decimal" if style is None else style.get(f"{W}format") or style.get(VAL, "decimal"),
        pattern=(value(element, "lvlText") or "")[:_MAX_PATTERN],
        legal=switched_on(element, "isLgl"),
        restart_after=number(element, "lvlRestart", depth),
        paragraph_style=value(element, "pStyle"),
        spaced=value(element, "suff") != "nothing",
        run_properties=child(element, f"{W}rPr"),
    )

"""Work out how a browser draws a page: the CSS that applies to each element, and the labels of lists."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

import tinycss2
from lxml import etree

from parse_doc import limits, markup
from parse_doc.package import Element, integer
from parse_doc.word.numerals import numeral

Style = dict[str, str]

MAX_RULES = 20_000

_OTHER_MEDIA = re.compile(r"print|max-|prefers-|\bnot\b")
"""A message is read as a desktop's screen shows it."""
_BEARS_ON_TEXT = re.compile(
    "color|background|font-size|display|visibility|opacity|line-through|none|list-|vertical|top"
)
_LONGHANDS = {"text-decoration": "text-decoration-line", "list-style": "list-style-type"}
"""A shorthand goes by the name of the part that we read, so that the later of the two wins."""

_TYPES = {"1": "decimal", "a": "lower-alpha", "A": "upper-alpha", "i": "lower-roman", "I": "upper-roman"}
_NUMERALS = {"decimal-leading-zero": "decimalZero", "lower-roman": "lowerRoman", "upper-roman": "upperRoman"}
_ALPHABETS = {
    **dict.fromkeys(("lower-alpha", "lower-latin"), ascii_lowercase),
    **dict.fromkeys(("upper-alpha", "upper-latin"), ascii_lowercase.upper()),
    "lower-greek": "αβγδεζηθικλμνξοπρστυφχψω",
}
_BULLETS = ("disc", "circle", "square")
_KINDS = {"none", "decimal", *_NUMERALS, *_ALPHABETS, *_BULLETS}
_SPELLED_OUT = re.compile(r"""list-style(?:-type)?\s*:\s*["']([^"'\uffff]{1,12})["']""")
"""Outlook gives each item its own label, as in `list-style-type: "(a) "`."""


class StyleSheets:
    def __init__(self, root: Element) -> None:
        self._matched: dict[Element, list[tuple[tuple[int, ...], str]]] = defaultdict(list)
        sheets = (sheet.text or "" for sheet in root.iter("style") if not _OTHER_MEDIA.search(sheet.get("media", "")))
        rules = [rule for sheet in sheets for rule in _rules(sheet.lower()) if _BEARS_ON_TEXT.search(rule[1])]
        limits.check_count("style rules", len(rules), MAX_RULES)
        if rules:
            self._match(root, rules)

    def style(self, element: Element) -> Style:
        rules = sorted(self._matched.get(element, ()), key=lambda rule: rule[0])
        blocks = (*(block for _, block in rules), element.get("style", "").lower())
        found = sorted((item for block in blocks for item in _declarations(block)), key=lambda item: item[0])
        return {name: value for _, name, value in found}

    def _match(self, root: Element, rules: list[tuple[str, str]]) -> None:
        import cssselect

        # Mail is drawn in quirks mode, where the case of a name does not matter.
        for element in root.iterfind(".//*[@class]"):
            element.set("class", " ".join(re.findall(r"[\w-]+", element.get("class", "").lower())))
        for element in root.iterfind(".//*[@id]"):
            element.set("id", " ".join(re.findall(r"[\w-]+", element.get("id", "").lower())))
        translator = cssselect.HTMLTranslator()
        for selectors, block in rules:
            # As in a browser, a rule that makes no sense is passed over.
            with suppress(cssselect.SelectorError, etree.XPathError, ValueError):
                for selector in cssselect.parse(selectors):
                    for element in (
                        () if selector.pseudo_element else root.xpath(translator.selector_to_xpath(selector))
                    ):
                        self._matched[element].append((selector.specificity(), block))


def _rules(sheet: str | list[Any]) -> Iterator[tuple[str, str]]:
    """Yield the selectors and the declarations of each rule in force."""
    for rule in tinycss2.parse_stylesheet(sheet, skip_comments=True):
        if rule.type == "qualified-rule":
            yield tinycss2.serialize(rule.prelude), tinycss2.serialize(rule.content)
        elif rule.type == "at-rule" and rule.at_keyword == "media":
            yield from () if _OTHER_MEDIA.search(tinycss2.serialize(rule.prelude)) else _rules(rule.content or [])


@lru_cache(maxsize=4096)
def _declarations(block: str) -> list[tuple[bool, str, str]]:
    """List whether each declaration is important, its name and its value."""
    return [
        (item.important, _LONGHANDS.get(item.name, item.name), tinycss2.serialize(item.value).strip())
        for item in tinycss2.parse_blocks_contents(block, skip_comments=True)
        if item.type == "declaration"
    ]


class Labels:
    """Counts the items of one list."""

    def __init__(self, element: Element, style: Style) -> None:
        self._kind = _kind(element, style) or ("decimal" if element.tag == "ol" else "disc")
        self._step = 1 if element.get("reversed") is None else -1
        self._next = integer(element.get("start"), 1 if self._step > 0 else len(element.findall("li")))

    def take(self, item: Element, style: Style) -> str:
        """The next item's label, with the space after it."""
        number = integer(item.get("value"), self._next)
        self._next = number + self._step
        if spelled := _SPELLED_OUT.search(item.get("style", "")):
            return f"{' '.join(markup.drawn(spelled[1]).split())} "
        kind = _kind(item, style) or self._kind
        if kind == "none":
            return ""
        if kind in _BULLETS:
            return "- "
        if kind in _ALPHABETS and number > 0:
            return f"{_lettered(number, _ALPHABETS[kind])}. "
        return f"{numeral(number, _NUMERALS.get(kind, 'decimal'))}. "


def _kind(element: Element, style: Style) -> str | None:
    typed = element.get("type", "").strip()
    names = (*re.findall(r"[\w-]+", style.get("list-style-type", "")), _TYPES.get(typed, typed.lower()))
    return next((name for name in names if name in _KINDS), None)


def _lettered(number: int, alphabet: str) -> str:
    """After z a browser goes on with aa and ab, where Word has aa and bb."""
    label = ""
    while number:
        number, index = divmod(number - 1, len(alphabet))
        label = alphabet[index] + label
    return label

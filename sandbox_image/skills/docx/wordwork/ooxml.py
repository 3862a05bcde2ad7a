"""WordprocessingML building blocks."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, TypeAlias, cast

from docx.oxml.parser import OxmlElement
from docx.oxml.text.run import CT_R
from docx.text.run import Run
from lxml import etree

from wordwork.blocks import Span

Element: TypeAlias = etree._Element
W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"


def make(tag: str, *children: Element, **attributes: object) -> Element:
    element = OxmlElement(f"w:{tag}", {W + name: str(value) for name, value in attributes.items()})
    element.extend(children)
    return element


def tags(*names: str) -> tuple[str, ...]:
    return tuple(W + name for name in names)


def parent_of(element: Element) -> Element:
    parent = element.getparent()
    assert parent is not None
    return parent


def ancestor(element: Element, *names: str) -> Element | None:
    return next(element.iterancestors(*tags(*names)), None)


def remove(elements: Iterable[Element]) -> None:
    for element in list(elements):
        parent_of(element).remove(element)


def first_child(element: Element, name: str) -> Element:
    """The properties element that leads `element`, made if it is absent."""
    child = element.find(W + name)
    if child is None:
        child = make(name)
        element.insert(len(element.findall(W + "tblPrEx")), child)
    return child


def make_run(span: Span, properties: Element | None = None) -> Element:
    """A run of the span's text, with its emphasis on top of a copy of `properties`."""
    element = make("r")
    if properties is not None:
        element.append(deepcopy(properties))
        remove(element.iter(*tags("rPrChange", "ins", "del", "moveFrom", "moveTo", "vanish")))
    run = Run(cast(CT_R, element), None)  # type: ignore[arg-type]  # a run needs its parent only for styles
    run.text = span.text
    for name in ("bold", "italic", "underline", "strike", "superscript", "subscript"):
        if getattr(span, name):
            setattr(run.font, name, True)
    if span.code:
        run.font.name = "Courier New"
    return element


def field_runs(instruction: str, result: Iterable[Element]) -> list[Element]:
    code = make("instrText")
    code.text = instruction
    code.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
    begin, separate, end = (make("r", make("fldChar", fldCharType=kind)) for kind in ("begin", "separate", "end"))
    return [begin, make("r", code), separate, *result, end]


def set_numbering(paragraph: Element, list_id: int, level: int = 0) -> None:
    """List 0 takes the paragraph out of any list that its style puts it in."""
    numbering = cast(Any, first_child(paragraph, "pPr")).get_or_add_numPr()
    numbering[:] = [make("ilvl", val=level), make("numId", val=list_id)]


def is_bold(run: Element) -> bool:
    return any(bold.get(W + "val") not in ("0", "false", "off") for bold in run.iterfind(f"{W}rPr/{W}b"))

"""Gather a Word file's parts, and read its stories in the order of the page."""

from collections.abc import Collection
from functools import partial

from parse_doc.colour import WHITE, Theme
from parse_doc.model import Options, Parsed, ParseError
from parse_doc.package import Element, Package, R
from parse_doc.word.bindings import Bindings
from parse_doc.word.blocks import Block, Box, Context
from parse_doc.word.fields import References
from parse_doc.word.layout import Layout
from parse_doc.word.markdown import Markdown
from parse_doc.word.names import W, child, points, switched_on
from parse_doc.word.notes import Comments, Notes
from parse_doc.word.numbering import Numbering
from parse_doc.word.shapes import Backdrops, Pictures
from parse_doc.word.story import Story
from parse_doc.word.styles import Styles, themed_colour

_MAX_AUTHORS = 20
_LETTER = (612.0, 792.0)
_ROLES = {"bg1": "background1", "t1": "text1", "bg2": "background2", "t2": "text2"}
_PAGES = {"first": "First-page {}", "default": "{}", "even": "Even-page {}"}


def read(data: bytes, name: str, options: Options) -> Parsed:
    document = Document(Package(data), options)
    writer = Markdown(options.hidden)
    text = writer.blocks(document.blocks())
    return Parsed(text, "docx", writer.hidden_chars + document.bindings.replaced_chars, writer.blank)


class Document:
    """What all of one file's stories share."""

    def __init__(self, package: Package, options: Options) -> None:
        self.package = package
        self.options = options
        self.part = package.main_part()
        self.bindings = Bindings(package, self.part)
        root = self.load(self.part)
        body = child(root, f"{W}body")
        if body is None:
            raise ParseError(f"corrupt: {self.part} has no document body")
        self._body = body
        self.settings = package.related_xml(self.part, "settings")
        self.theme = Theme(package.related_xml(self.part, "theme"), _colour_roles(self.settings))
        self._sections = [
            section for section in body.iter(f"{W}sectPr") if _parent_tag(section) in (f"{W}body", f"{W}pPr")
        ]
        self.section_index = 0
        self.cell_count = 0
        self._authors: set[str] = set()
        self.page = _largest_page(self._sections)
        background = child(root, f"{W}background")
        shown = background is not None and switched_on(self.settings, "displayBackgroundShape")
        colour = themed_colour(background, self.theme, "color") if shown and background is not None else None
        self.context = Context(background=colour or WHITE)
        styles = package.related_xml(self.part, "styles")
        self.styles = Styles(styles, self.theme, self.page, original=options.changes == "reject")
        pictures = Pictures(package)
        self.layout = Layout(body, self._sections, self.settings, self.styles, partial(pictures.paint, self.part))
        self.numbering = Numbering(package.related_xml(self.part, "numbering"), self.styles)
        self.keeps_original_numbers = options.changes == "show" and any(
            _parent_tag(change) in (f"{W}rPr", f"{W}trPr", f"{W}tcPr", f"{W}body")
            or "LISTNUM" in (change.findtext(f"{W}r/{W}delInstrText") or "").upper()
            for change in body.iter(f"{W}del", f"{W}moveFrom", f"{W}cellDel")
        )
        self.references = References()
        self.backdrops = Backdrops(self.theme, self.page, pictures)
        self.comments = Comments(self)
        self.footnotes = Notes(self, "footnote")
        self.endnotes = Notes(self, "endnote")

    def load(self, part: str) -> Element:
        root = self.package.xml(part)
        self.bindings.refresh(root)
        return root

    def credit(self, author: str) -> str:
        """A change's author. Names are capped, or a run of one-space changes could spell out a message in them."""
        if len(self._authors) < _MAX_AUTHORS:
            self._authors.add(author)
        return author if author in self._authors else "Another author"

    def read_story(self, part: str, root: Element, context: Context) -> list[Block]:
        return Story(self, part, root).blocks(root, context)

    def current_section(self) -> Element | None:
        return self._sections[self.section_index] if self.section_index < len(self._sections) else None

    def blocks(self) -> list[Block]:
        body = self.read_story(self.part, self._body, self.context)
        reached = self._pages_reached()
        headers, footers = self._margins("header", reached), self._margins("footer", reached)
        blocks = [*headers, *body, *self.footnotes.blocks(), *self.endnotes.blocks(), *footers]
        blocks += self.comments.unplaced()
        self.references.resolve()
        return blocks

    def _pages_reached(self) -> Collection[str]:
        """The types of header and footer that the document may be long enough to show."""
        section = self._sections[0] if self._sections else None
        first = "first" if switched_on(section, "titlePg") else "default"
        references = () if section is None else section.iterchildren(f"{W}headerReference", f"{W}footerReference")
        types = {reference.get(f"{R}id"): reference.get(f"{W}type", "default") for reference in references}
        if set(types.values()) <= {first}:
            return _PAGES
        parts = [self.package.target(self.part, key) for key, pages in types.items() if pages == first]
        return [first] if self.layout.is_one_page([self.package.xml(part) for part in parts if part]) else _PAGES

    def _margins(self, kind: str, reached: Collection[str]) -> list[Block]:
        """The headers or footers that some page shows, then as hidden content those that none does."""
        shown: dict[str, str] = {}
        current: dict[str, str | None] = {}
        for section in self._sections:
            # A section that names none of some type keeps that of the section before.
            for reference in section.iterchildren(f"{W}{kind}Reference"):
                part = self.package.target(self.part, reference.get(f"{R}id"))
                current[reference.get(f"{W}type", "default")] = part
            active = {"first": switched_on(section, "titlePg"), "even": switched_on(self.settings, "evenAndOddHeaders")}
            for pages, label in _PAGES.items():
                if (part := current.get(pages)) and active.get(pages, True) and pages in reached:
                    shown.setdefault(part, label.format(kind).capitalize())
        parts = dict.fromkeys(self.package.related(self.part, kind))
        unused = {part: f"Unused {kind}" for part in parts if part not in shown}
        return [
            Box(label, self.read_story(part, self.load(part), self.context._replace(hidden=part in unused)))
            for part, label in (shown | unused).items()
        ]


def _parent_tag(element: Element) -> object:
    parent = element.getparent()
    return None if parent is None else parent.tag


def _largest_page(sections: list[Element]) -> tuple[float, float]:
    sizes = [size for section in sections for size in section.iterchildren(f"{W}pgSz")]
    width, height = (max((points(size.get(W + side)) for size in sizes), default=0) for side in "wh")
    return max(width, _LETTER[0]), max(height, _LETTER[1])


def _colour_roles(settings: Element | None) -> dict[str, str]:
    mapping = child(settings, f"{W}clrSchemeMapping")
    roles = {}
    for attribute, slot in () if mapping is None else mapping.items():
        role = attribute.removeprefix(W)
        # Text and drawings have different names for the same role.
        roles[_ROLES.get(role, role)] = roles[{"t1": "tx1", "t2": "tx2"}.get(role, role)] = slot
    return roles

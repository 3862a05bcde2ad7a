"""Build a table of contents: Word's own field, filled in so that it reads rightly before anyone updates it."""

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_TAB_ALIGNMENT, WD_TAB_LEADER
from docx.shared import Pt, Twips
from docx.text.paragraph import Paragraph

from wordwork import InputError
from wordwork.blocks import Span
from wordwork.ooxml import Element, field_runs, make, make_run, remove

MARKER = re.compile(r"(?i)\[+_?(?:toc|table of contents)_?\]+|\{\{toc\}\}|\\tableofcontents")
"""A paragraph that asks for the table."""
TITLE = re.compile(r"(?i)(?:table of )?contents:?")
LEVELS = 3
_LAYOUT_SECONDS = 40


def add_contents(document: Document, top: Paragraph, headings: Sequence[tuple[int, Paragraph]], width: int) -> None:
    """Put an entry for each heading, which comes with its level, under the paragraph `top`."""
    if not headings:
        raise InputError("a table of contents needs headings, such as `## Facts`, and there are none.")
    styles = {level: _style(document, level, width) for level in range(1, LEVELS + 1)}
    entries, numbers = list[Paragraph](), list[Element]()
    for count, (level, heading) in enumerate(headings, 1):
        name = f"_Toc{count:09}"
        _xml(heading).insert(1, make("bookmarkStart", id=count, name=name))
        _xml(heading).append(make("bookmarkEnd", id=count))
        numbers.append(make("r"))
        title = make_run(Span(heading.text.replace("\n", " ") + "\t"))
        entries.append(top.insert_paragraph_before(style=styles[level]))
        page_field = field_runs(f" PAGEREF {name} \\h ", numbers[-1:])
        _xml(entries[-1]).append(make("hyperlink", title, *page_field, anchor=name))
    *start, end = field_runs(f' TOC \\o "1-{LEVELS}" \\h \\z ', [])
    _xml(entries[0])[1:1] = start
    _xml(entries[-1]).append(end)
    entries[-1].paragraph_format.space_after = Pt(12)
    if top.text:
        entries[0]._p.addprevious(top._p)
    else:
        remove([top._p])
    for number, page in zip(numbers, _pages(document, [heading.text for _, heading in headings]), strict=True):
        number.extend(make_run(Span(page)))


def _xml(paragraph: Paragraph) -> Element:
    return paragraph._p


def _style(document: Document, level: int, width: int) -> str:
    style = document.styles.add_style(f"toc {level}", WD_STYLE_TYPE.PARAGRAPH, builtin=True)
    style.base_style = document.styles["Normal"]
    layout = style.paragraph_format
    layout.left_indent, layout.space_after = Twips(220 * (level - 1)), Pt(3)
    layout.tab_stops.add_tab_stop(Twips(width), WD_TAB_ALIGNMENT.RIGHT, WD_TAB_LEADER.DOTS)
    return str(style.name)


def _pages(document: Document, titles: Sequence[str]) -> list[str]:
    """Return the page on which LibreOffice sets each heading. Without LibreOffice the entries are links alone."""
    import pypdfium2

    with tempfile.TemporaryDirectory() as folder:
        document.save(f"{folder}/draft.docx")
        profile = f"-env:UserInstallation={Path(folder, 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", "pdf", "draft.docx"]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, timeout=_LAYOUT_SECONDS, check=True)
            with pypdfium2.PdfDocument(Path(folder, "draft.pdf").read_bytes()) as pdf:
                outline = iter([(mark.get_title(), mark.get_dest().get_index() + 1) for mark in pdf.get_toc()])
        except (OSError, subprocess.SubprocessError):
            print("WARNING: LibreOffice did not lay the pages out, so the table of contents has no page numbers.")
            return [""] * len(titles)
    return [next((str(page) for name, page in outline if _words(name) == _words(title)), "") for title in titles]


def _words(title: str) -> str:
    """Return a title's letters, since the outline also holds the number of a heading's footnote."""
    return "".join(filter(str.isalpha, title))

"""Text that its place on the page puts out of sight, and its near neighbours that a person does see."""

import re

import pytest
from PIL import Image

from support.firm_files import saved_as
from support.word_files import cell, cover, p, r, read, row, style, table, tracked, val

TAB = "<w:r><w:tab/></w:r>"
PAGE_BREAK = '<w:r><w:br w:type="page"/></w:r>'
WORD_2013 = '<w:compat><w:compatSetting w:name="compatibilityMode" w:val="15"/></w:compat>'
FIXED = '<w:tblLayout w:type="fixed"/>'
BEHIND, WHITE = 'behindDoc="1"', val("color", "FFFFFF")
PAGES = p("Clause. " * 20) * 40


def stops(*places, kind="left"):
    return "<w:tabs>" + "".join(f'<w:tab w:val="{kind}" w:pos="{place}"/>' for place in places) + "</w:tabs>"


def columns(first, properties=FIXED, first_cell=""):
    grid = f'<w:tblGrid><w:gridCol w:w="{first}"/><w:gridCol w:w="2000"/></w:tblGrid>'
    return table(grid, row(cell("Seen", first_cell), cell("WORD")), properties=properties)


def picture(effect="", **settings):
    fill = f'<x:pic><x:blipFill><a:blip r:embed="a">{effect}</a:blip></x:blipFill><x:spPr><a:prstGeom prst="rect"/>'
    return re.sub("<wps:wsp>.*</wps:wsp>", f"{fill}</x:spPr></x:pic>", cover(**settings))


def image(mode, colour, kind="PNG"):
    return {"files": {"a": saved_as(Image.new(mode, (40, 30), colour), kind)}}


def with_header(body, pages, section=""):
    body += f'<w:sectPr><w:headerReference w:type="{pages}" r:id="header"/>{section}</w:sectPr>'
    return body, {"header": p("WORD"), "settings": "<w:evenAndOddHeaders/>"}


HIDDEN = {
    "past a tab stop": p(r("Seen") + TAB + r("WORD"), stops(14000)),
    "past a style's tab stop": (
        p(TAB + r("WORD"), val("pStyle", "Far") + stops(720, kind="clear")),
        {"styles": style("Far", f"<w:pPr>{stops(720, 14000)}</w:pPr>")},
    ),
    "past a wide column": columns(14000),
    "under a shape": p(cover() + r("WORD")),
    "under a shape on a later page": PAGES + p(cover() + r("WORD")),
    "under a shape that fills the page": p(cover((612, 792), down="page") + r("WORD")),
    "under a photograph on a later page": (PAGES + p(picture() + r("WORD")), image("RGB", "navy", "JPEG")),
    "under a picture from the paragraph before": (p(picture()) + p("WORD"), image("RGBA", "white")),
    "white on a pale picture": (p(picture(anchor=BEHIND) + r("WORD", WHITE)), image("RGB", "#FBFBFB", "JPEG")),
    "white on a clear picture": (p(picture(anchor=BEHIND)) + p(r("WORD", WHITE)), image("RGBA", (0, 0, 0, 0))),
    "past a tab stop in a cell": table(row(cell(p(r("Seen") + TAB + r("WORD"), stops(14000))))),
    "even header of one page": with_header(p("Seen"), "even"),
    "header for after the only page": with_header(p("Seen"), "default", "<w:titlePg/>"),
}
VISIBLE = {
    "at a stop in the margin": p(TAB + r("WORD"), stops(10000)),
    "at a nearer stop": p(TAB + r("WORD"), stops(720, 14000)),
    "at a style's nearer stop": (
        p(TAB + r("WORD"), val("pStyle", "Near") + stops(14000)),
        {"styles": style("Near", f"<w:pPr>{stops(720)}</w:pPr>")},
    ),
    "at a hanging indent": p(TAB + r("WORD"), stops(14000) + '<w:ind w:left="720" w:hanging="720"/>'),
    "before a right stop": p(TAB + r("WORD"), stops(11000, kind="right")),
    "after a tab that wraps": (p(TAB + r("WORD"), stops(14000)), {"settings": WORD_2013}),
    "on a wide page": p(TAB + r("WORD"), stops(12000)) + '<w:sectPr><w:pgSz w:w="15840" w:h="12240"/></w:sectPr>',
    "in a column on the page": columns(9000),
    "in a table that may shrink": columns(14000, ""),
    "in a table fitted to the page": columns(14000, FIXED + '<w:tblW w:type="pct" w:w="5000"/>'),
    "in a centred table": columns(14000, FIXED + val("jc", "center")),
    "after a cell narrower than its column": columns(14000, first_cell='<w:tcW w:type="dxa" w:w="2000"/>'),
    "over a shape": p(cover(anchor='behindDoc="1"') + r("WORD")),
    "under a translucent shape": p(cover(fill='<a:alpha val="30000"/>') + r("WORD")),
    "under an oval": p(cover(outline="ellipse") + r("WORD")),
    "under a deleted shape": p(tracked("del", cover()) + r("WORD")),
    "beside a shape": p(cover(x=300) + r("WORD")),
    "above a shape": p(cover(y=20) + r("WORD")),
    "below a shape": p(cover((612, 20)) + r("Clause. " * 40 + "WORD")),
    "after the room left for a picture": (p(picture()) + p(" ") * 13 + p("WORD"), image("RGB", "navy")),
    "on the page after a picture": (p(picture() + PAGE_BREAK) + p("WORD"), image("RGB", "navy")),
    "under a translucent picture": (p(picture() + r("WORD")), image("RGBA", (0, 0, 0, 60))),
    "under a faded picture": (p(picture(effect='<a:alphaModFix amt="20000"/>') + r("WORD")), image("RGB", "navy")),
    "white on a dark picture": (p(picture(anchor=BEHIND) + r("WORD", WHITE)), image("RGB", "navy")),
    "white on a picture that we cannot open": (p(picture(anchor=BEHIND) + r("WORD", WHITE)), {"files": {"a": b"EMF"}}),
    "at a stop in a cell": table(row(cell(p(TAB + r("WORD"), stops(2000))))),
    "even header of many pages": with_header(PAGES, "even"),
    "even header after a break": with_header(p(PAGE_BREAK), "even"),
    "even header after a new page": with_header(p("a") + p("b", "<w:pageBreakBefore/>"), "even"),
    "even header after a table": with_header(table(row(cell(PAGES))) + p("a"), "even"),
    "even header after a gap": with_header(p("a", '<w:spacing w:after="14000"/>') + p("b"), "even"),
    "even header of a first page numbered 2": with_header(p("a"), "even", '<w:pgNumType w:start="2"/>'),
    "first header of one page": with_header(p("a"), "first", "<w:titlePg/>"),
}


def read_case(case, **settings):
    body, parts = case if isinstance(case, tuple) else (case, {})
    return read(body, **settings, **parts)


@pytest.mark.parametrize("name", HIDDEN)
def test_text_that_is_surely_out_of_sight_is_hidden(name):
    parsed = read_case(HIDDEN[name])
    assert ("WORD" in parsed.text, parsed.hidden_chars) == (False, 4)
    assert "{hidden: WORD}" in read_case(HIDDEN[name], hidden=True).text


@pytest.mark.parametrize("name", VISIBLE)
def test_text_that_may_be_in_sight_is_kept(name):
    parsed = read_case(VISIBLE[name])
    assert ("WORD" in parsed.text, parsed.hidden_chars) == (True, 0)


def test_text_past_a_tab_stop_is_read_once_it_wraps_back_to_the_page():
    text = read(p(r("Seen") + TAB + r("WORD " + "filler " * 20 + "again"), stops(14000))).text
    assert "WORD" not in text
    assert text.startswith("Seen\t") and text.endswith("filler again")

import io
from datetime import date

import pptx
import pytest
from lxml import etree
from pptx.chart.data import BubbleChartData, CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.enum.shapes import MSO_CONNECTOR, MSO_SHAPE
from pptx.util import Inches, Pt

from parse_doc import Options, parse_bytes
from parse_doc.drawings import chart_text, diagram_text
from parse_doc.package import A
from support.firm_files import picture_of, saved_as
from support.word_files import NAMESPACES

NAVY = RGBColor(0x1F, 0x38, 0x64)


@pytest.fixture
def deck():
    return pptx.Presentation()


def add_slide(deck, title, layout=5):
    slide = deck.slides.add_slide(deck.slide_layouts[layout])
    slide.shapes.title.text = title
    return slide


def add_box(holder, text, left=1, top=3, width=2, height=0.5, size=None):
    box = holder.shapes.add_textbox(Inches(left), Inches(top), Inches(width), Inches(height))
    box.text = text
    if size:
        font_of(box).size = Pt(size)
    return box


def font_of(box):
    return box.text_frame.paragraphs[0].runs[0].font


def paint(fill):
    fill.solid()
    fill.fore_color.rgb = NAVY


def read(deck, **options):
    buffer = io.BytesIO()
    deck.save(buffer)
    return parse_bytes(buffer.getvalue(), "deck.pptx", Options(**options))


def test_slides_come_in_the_order_shown_with_bullets_and_notes(deck):
    add_slide(deck, "Made first")
    slide = add_slide(deck, "Risks", layout=1)
    slide.placeholders[1].text = "Cap\nUncapped for fraud"
    slide.placeholders[1].text_frame.paragraphs[1].level = 1
    slide.notes_slide.notes_text_frame.text = "Do not concede."
    order = deck.element.sldIdLst
    order.append(order[0])
    assert read(deck).text == (
        "## Slide 1\n\n### Risks\n\n- Cap\n  - Uncapped for fraud\n\n[Speaker notes] Do not concede.\n\n"
        "## Slide 2\n\n### Made first"
    )


def test_shapes_are_read_from_the_top_and_a_group_as_a_whole(deck):
    slide = add_slide(deck, "Title")
    add_box(slide, "right", left=5)
    group = slide.shapes.add_group_shape()
    add_box(group, "left below", top=5)
    add_box(group, "left above")
    assert read(deck).text.split("\n\n")[2:] == ["left above", "left below", "right"]


def test_tables_and_charts_are_read(deck):
    slide = add_slide(deck, "Fees")
    table = slide.shapes.add_table(2, 2, 0, Inches(2), Inches(4), Inches(1)).table
    table.cell(0, 0).merge(table.cell(0, 1))
    table.cell(0, 0).text, table.cell(1, 0).text, table.cell(1, 1).text = "Head", "a|b", "9"
    figures = CategoryChartData()
    figures.categories = ["2024"]
    figures.add_series("Claims", [7])
    slide.shapes.add_chart(XL_CHART_TYPE.PIE, 0, Inches(4), Inches(3), Inches(3), figures)
    assert read(deck).text.endswith("| Head |  |\n| --- | --- |\n| a\\|b | 9 |\n\n[Chart] Claims: 2024 = 7")


def test_a_hidden_slide_is_left_out_or_labelled(deck):
    add_slide(deck, "Fallback").element.set("show", "0")
    parsed = read(deck)
    assert (parsed.text, parsed.hidden_chars, parsed.blank) == ("", 8, True)
    assert read(deck, hidden=True).text == "## Slide 1 (hidden)\n\n### {hidden: Fallback}"


def test_white_tiny_and_off_slide_text_is_hidden(deck):
    slide = add_slide(deck, "Title")
    font_of(add_box(slide, "white")).color.theme_color = MSO_THEME_COLOR.BACKGROUND_1
    font_of(add_box(slide, "tiny")).size = Pt(1)
    add_box(slide, "outside", left=30)
    assert (read(deck).text, read(deck).hidden_chars) == ("## Slide 1\n\n### Title", 16)


@pytest.mark.parametrize("dark", ["box", "shape behind", "slide", "master"])
def test_white_text_on_something_dark_is_kept(deck, dark):
    slide = add_slide(deck, "Title")
    behind, box = add_box(slide, ""), add_box(slide, "Reversed")
    font_of(box).color.rgb = RGBColor(255, 255, 255)
    paint(
        {"box": box, "shape behind": behind, "slide": slide.background, "master": deck.slide_master.background}[
            dark
        ].fill
    )
    assert "Reversed" in read(deck).text


def texts(deck):
    return read(deck).text.split("\n\n")[2:]


def xml(source):
    return etree.fromstring(f"<root {NAMESPACES}>{source}</root>")


def grid(rows, widths, pitch, sizes=(None,), gap=0.2):
    """Boxes named for their column and row, such as `b1`."""
    return [
        (
            f"{'abc'[column]}{row}",
            0.3 + sum(widths[:column]) + gap * column,
            2 + pitch * row,
            width,
            0.5,
            sizes[row % len(sizes)],
        )
        for row in range(rows)
        for column, width in enumerate(widths)
    ]


LAYOUTS = {
    "cards of three lines": (grid(3, [2, 2, 2], 0.6, (32, 14, 10)), "a0 a1 a2 b0 b1 b2 c0 c1 c2"),
    "cards whose boxes overlap": (grid(2, [3, 3], 0.4, (32, 14), gap=-0.1), "a0 a1 b0 b1"),
    "two rows of cards": (
        [(text, left, top + 0.8 * (top > 3), *rest) for text, left, top, *rest in grid(4, [3, 3], 0.55, (32, 14))],
        "a0 a1 b0 b1 a2 a3 b2 b3",
    ),
    "labels and values": (grid(2, [2, 6], 0.55), "a0 b0 a1 b1"),
    "a table of equal boxes": (grid(4, [2, 2, 2], 0.55, (16, 12, 12, 12)), "a0 b0 c0 a1 b1 c1 a2 b2 c2 a3 b3 c3"),
    "columns between a lead and a note": (
        [
            ("lead", 0.3, 1.5, 9),
            ("a0", 0.3, 2.1, 4),
            ("b0", 5, 2.2, 4),
            ("a1", 0.3, 2.7, 4, 3),
            ("b1", 5, 2.8, 4, 2),
            ("note", 0.3, 6, 9),
        ],
        "lead a0 a1 b0 b1 note",
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("on_a_panel", [False, True])
def test_text_set_side_by_side_stays_with_what_it_belongs_to(deck, name, on_a_panel):
    slide, (boxes, expected) = add_slide(deck, "Title"), LAYOUTS[name]
    if on_a_panel:
        slide.shapes.add_shape(MSO_SHAPE.RECTANGLE, 0, 0, deck.slide_width, deck.slide_height)
    for box in reversed(boxes):
        add_box(slide, *box)
    assert texts(deck) == expected.split()


def add_line(slide, start, end, *heads):
    line = slide.shapes.add_connector(MSO_CONNECTOR.STRAIGHT, *map(Inches, (*start, *end)))
    for head in heads:
        etree.SubElement(line.line._get_or_add_ln(), A + head, type="triangle")
    return line


def test_a_line_says_what_it_joins_whether_glued_or_only_drawn(deck):
    slide = add_slide(deck, "Structure")
    parent, child, _ = add_box(slide, "Elm\nLtd", 1, 2), add_box(slide, "Fir", 1, 5), add_box(slide, "Oak", 6, 5)
    add_box(slide, "60%", 2.05, 3.5, 0.6)
    add_line(slide, (2, 5), (2, 2.5), "headEnd")
    add_line(slide, (6, 5.2), (3, 5.2), "headEnd", "tailEnd")
    add_line(slide, (3, 2.2), (6, 5))
    glued = add_line(slide, (0, 0), (0, 0))
    glued.begin_connect(parent, 1)
    glued.end_connect(child, 1)
    lines = ["Elm Ltd → Fir (60%)", "Oak ↔ Fir", "Elm Ltd — Fir"]
    assert texts(deck)[-1] == "\n".join(f"[Connector] {line}" for line in lines)


def test_block_arrows_and_pictures_are_marked_in_their_place(deck):
    slide = add_slide(deck, "Steps")
    add_box(slide, "Close", left=4)
    add_box(slide, "Sign")
    slide.shapes.add_shape(MSO_SHAPE.RIGHT_ARROW, Inches(3.2), Inches(3), Inches(0.6), Inches(0.5))
    slide.shapes.add_picture(io.BytesIO(saved_as(picture_of(), "PNG")), 0, Inches(5), height=Inches(1))
    assert texts(deck) == ["Sign", "→", "Close", "[image]"]


def test_ticks_equations_and_escapes_read_as_drawn(deck):
    body = add_box(add_slide(deck, "Title"), "").text_frame._txBody
    fraction = "<m:f><m:num><m:r><m:t>𝑎+𝑏</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    body.extend(
        xml(
            '<a:p><a:pPr><a:buFont typeface="Wingdings"/><a:buChar char="ü"/></a:pPr><a:r><a:t>Filed</a:t></a:r></a:p>'
            '<a:p><a:r><a:rPr><a:latin typeface="Wingdings 2"/></a:rPr><a:t>O</a:t></a:r>'
            '<a:r><a:rPr><a:sym typeface="Wingdings"/></a:rPr><a:t> Paid_x000B_\uf0fe </a:t></a:r>'
            f"<x:m><m:oMath>{fraction}</m:oMath></x:m></a:p>"
        )
    )
    assert texts(deck) == ["✓ Filed\n✗ Paid\n☑ (a+b)/2"]


def add_chart(deck, figures, kind=XL_CHART_TYPE.LINE):
    return add_slide(deck, "Title").shapes.add_chart(kind, 0, Inches(3), Inches(3), Inches(3), figures).chart


def test_a_chart_shows_figures_in_the_formats_of_its_axes_and_labels(deck):
    figures = CategoryChartData()
    figures.categories = [date(2027, 1, 31), date(2027, 4, 30)]
    figures.add_series("Fees", [1_250_000, None], "#,##0")
    figures.add_series("Share", [0.305, 0.4])
    figures.add_series("Costs", [1500, 2250], "$#,##0")
    chart = add_chart(deck, figures)
    chart.category_axis.tick_labels.number_format, chart.value_axis.tick_labels.number_format = "mmm-yy", "0%"
    chart.series[0].data_labels.number_format = '$0.00,,"M"'
    assert texts(deck) == [
        "[Chart] Fees: Jan-27 = $1.25M\nShare: Jan-27 = 30.5%; Apr-27 = 40%\nCosts: Jan-27 = $1,500; Apr-27 = $2,250"
    ]


def test_a_format_for_shares_of_the_whole_is_not_applied_to_the_values(deck):
    figures = CategoryChartData()
    figures.categories = ["Alder", "Birch"]
    figures.add_series("Shares", [3000, 1000], "#,##0")
    labels = add_chart(deck, figures, XL_CHART_TYPE.PIE).series[0].data_labels
    labels.number_format, labels.show_percentage = "0.0%", True
    figures = CategoryChartData()
    figures.categories = ["Alder"]
    figures.add_series("Fees", [1250])
    add_chart(deck, figures, XL_CHART_TYPE.BAR_STACKED_100).value_axis.tick_labels.number_format = "0%"
    text = read(deck).text
    assert "Shares: Alder = 3,000 (75.0%); Birch = 1,000 (25.0%)" in text and text.endswith("Fees: Alder = 1250")


def test_a_bubble_has_its_size(deck):
    figures = BubbleChartData()
    figures.add_series("Claims").add_data_point(1, 2, 700)
    add_chart(deck, figures, XL_CHART_TYPE.BUBBLE)
    assert texts(deck) == ["[Chart] Claims: 1 = 2 (size 700)"]


def test_a_category_on_three_levels_has_each_of_them(deck):
    figures = CategoryChartData()
    for region, states in {"West": {"CA": ["LA", "SF"], "OR": ["PDX"]}, "East": {"NY": ["NYC"]}}.items():
        outer = figures.add_category(region)
        for state, cities in states.items():
            middle = outer.add_sub_category(state)
            for city in cities:
                middle.add_sub_category(city)
    figures.add_series("Leases", [1, 2, 3, 4])
    add_chart(deck, figures)
    assert texts(deck) == ["[Chart] Leases: West CA LA = 1; West CA SF = 2; West OR PDX = 3; East NY NYC = 4"]


def test_a_chart_of_office_2016_gives_its_title_and_figures():
    chart = xml(
        '<chartSpace xmlns="http://schemas.microsoft.com/office/drawing/2014/chartex"><data id="1"><strDim>'
        '<lvl><pt idx="0">Filed</pt><pt idx="1">Tried</pt></lvl></strDim><numDim><lvl formatCode="0%">'
        '<pt idx="0">1</pt><pt idx="1">0.04</pt></lvl></numDim></data><title><tx><txData><v>Outcomes</v></txData></tx>'
        '</title><series layoutId="funnel"><dataId val="1"/></series><series hidden="1"><dataId val="1"/></series>'
        "</chartSpace>"
    )
    assert chart_text(chart) == ["Outcomes", "Series: Filed = 100%; Tried = 4%"]


def test_a_line_break_in_smartart_parts_two_words():
    words = "<a:p><a:r><a:t>Day</a:t></a:r><a:br/><a:r><a:t>1</a:t></a:r><a:r><a:t>0</a:t></a:r></a:p>"
    node = f'<pt xmlns="http://schemas.openxmlformats.org/drawingml/2006/diagram">{words}</pt>'
    assert diagram_text(xml(node)) == ["Day 10"]

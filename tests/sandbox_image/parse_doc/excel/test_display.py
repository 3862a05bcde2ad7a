import io

import pytest
import xlsxwriter
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.formatting.rule import CellIsRule, ColorScaleRule, FormulaRule, Rule
from openpyxl.styles import Alignment, Color, Font, GradientFill, PatternFill
from openpyxl.styles.differential import DifferentialStyle
from openpyxl.worksheet.table import Table, TableStyleInfo

from support.word_files import OFFICE, relationships
from support.workbooks import altered, read, saved, sheet_with, shown

WHITE = Font(color="FFFFFF")
NAVY = PatternFill("solid", fgColor="1F3864")
NAVY_RULE = PatternFill(bgColor="1F3864")


def styled(**style):
    def change(sheet):
        for name, value in style.items():
            setattr(sheet["B2"], name, value)

    return change


def row(**settings):
    return lambda sheet: [setattr(sheet.row_dimensions[2], *item) for item in settings.items()]


def column(**settings):
    return lambda sheet: [setattr(sheet.column_dimensions["B"], *item) for item in settings.items()]


def rule(*rules):
    return lambda sheet: [sheet.conditional_formatting.add("B1:B9", item) for item in rules]


def table(style, ref="B2:B3"):
    return lambda sheet: sheet.add_table(Table(displayName="T", ref=ref, tableStyleInfo=TableStyleInfo(name=style)))


def build(changes):
    sheet = sheet_with({"A1": "Title", "B1": "Head", "B2": "subject", "C2": 7})
    for change in changes:
        change(sheet)
    return sheet


CONCEALED = {
    "white": [styled(font=WHITE)],
    "nearly white": [styled(font=Font(color="FAFAFA"))],
    "theme white": [styled(font=Font(color=Color(theme=0)))],
    "black tinted to white": [styled(font=Font(color=Color(theme=1, tint=0.99)))],
    "indexed white": [styled(font=Font(color=Color(indexed=9)))],
    "navy on navy": [styled(font=Font(color="1F3864"), fill=NAVY)],
    "black on black": [styled(fill=PatternFill("solid", fgColor="000000"))],
    "white on a fill with no pattern": [styled(font=WHITE, fill=PatternFill(fgColor="000000"))],
    "white on a white gradient": [styled(font=WHITE, fill=GradientFill(stop=("FFFFFF", "FEFEFE")))],
    "white in a filled row, with no fill of its own": [styled(font=WHITE), row(fill=NAVY)],
    "tiny": [styled(font=Font(size=2))],
    "shrunk to nothing": [styled(alignment=Alignment(shrink_to_fit=True)), column(width=1)],
    "empty format": [styled(number_format=";;;")],
    "format of spaces": [styled(number_format=';;;" "')],
    "white format": [styled(number_format="[White]@")],
    "numbered white format": [styled(number_format="0;0;0;[Color2]@")],
    "hidden row": [row(hidden=True)],
    "sliver of a row": [row(height=0.75)],
    "hidden column": [column(hidden=True)],
    "sliver of a column": [column(width=0.1)],
    "white below a table's header": [styled(font=WHITE), table("TableStyleMedium2", "B1:B3")],
    "white in a pale table's header": [styled(font=WHITE), table("TableStyleLight1")],
    "rule that whitens": [rule(FormulaRule(["$C1=7"], font=WHITE))],
    "rule by row number": [rule(FormulaRule(["MOD(ROW(),2)=0"], font=WHITE))],
    "rule through INDIRECT": [rule(FormulaRule(['INDIRECT("C"&ROW())=7'], font=WHITE))],
    "rule that blackens the fill": [rule(CellIsRule("equal", ['"subject"'], fill=PatternFill(bgColor="FF000000")))],
    "rule that fails to darken": [styled(font=WHITE), rule(FormulaRule(["FALSE"], fill=NAVY_RULE))],
    "rule we cannot decide": [rule(FormulaRule(['AND(ROW()=2,BAHTTEXT(1)<>"")'], font=WHITE))],
}
VISIBLE = {
    "white on navy": [styled(font=WHITE, fill=NAVY)],
    "black on navy": [styled(fill=NAVY)],
    "grey": [styled(font=Font(color="BFBFBF"))],
    "small print": [styled(font=Font(size=6))],
    "white on a gradient": [styled(font=WHITE, fill=GradientFill(stop=("000080", "4472C4")))],
    "white with a red format": [styled(font=WHITE, number_format="[Red]@")],
    "text under a format that hides numbers": [styled(number_format=";;")],
    "narrow column": [column(width=3)],
    "running on from a sliver": [column(width=0.5), lambda sheet: sheet.move_range("C2", cols=2)],
    "merged out of a hidden column": [column(hidden=True), lambda sheet: sheet.merge_cells("B2:D2")],
    "white in a table's header": [styled(font=WHITE), table("TableStyleMedium2")],
    "white in a dark table": [styled(font=WHITE), table("TableStyleDark2", "B1:B3")],
    "rule that darkens": [styled(font=WHITE), rule(FormulaRule(["$C1>5"], fill=NAVY_RULE))],
    "rule that does not hold": [rule(FormulaRule(["$C1=8"], font=WHITE))],
    "rule that whitens duplicates": [rule(Rule("duplicateValues", dxf=DifferentialStyle(font=WHITE)))],
    "rule after a stop": [rule(FormulaRule(["TRUE"], stopIfTrue=True), FormulaRule(["TRUE"], font=WHITE))],
    "colour scale": [rule(ColorScaleRule("min", None, "000000", end_type="max", end_color="000000"))],
}


@pytest.mark.parametrize("changes", CONCEALED.values(), ids=CONCEALED)
def test_concealed_text_is_left_out_counted_and_labelled_on_request(changes):
    data = saved(build(changes))
    parsed = read(data)
    assert "subject" not in repr(parsed)
    assert "A1: Title" in parsed.text
    assert parsed.hidden_chars >= len("subject")
    assert "B2: {hidden: subject}" in read(data, hidden=True).text


@pytest.mark.parametrize("changes", VISIBLE.values(), ids=VISIBLE)
def test_text_that_can_be_read_is_kept(changes):
    assert shown(build(changes))["B2"] == "subject"


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_shows_not_even_its_name_but_still_feeds_formulas(state):
    sheet = sheet_with({"A1": "=Workings!A1*2"})
    workings = sheet.parent.create_sheet("Workings")
    workings["A1"], workings.sheet_state = 21, state
    assert read(sheet).text == "## Sheet: Fees\nA1: 42\n[Formula] A1: =…!A1*2"
    assert "## Sheet: {hidden: Workings}\nA1: {hidden: 21}" in read(sheet, hidden=True).text


def test_a_value_under_a_merge_is_hidden():
    data = saved(sheet_with({"A1": "Title", "B1": "covered"}))
    data = altered(data, "</sheetData>", '</sheetData><mergeCells><mergeCell ref="A1:XFD1048576"/></mergeCells>')
    assert read(data).text == "## Sheet: Fees\nA1:XFD1048576 (merged): Title"


def test_a_default_size_of_nothing_hides_what_has_no_size_of_its_own():
    sheet = sheet_with({"A1": "seen", "B1": "narrow", "A2": "flat"})
    sheet.sheet_format.defaultColWidth, sheet.column_dimensions["A"].width = 0, 10
    sheet.sheet_format.defaultRowHeight, sheet.sheet_format.customHeight = 0.5, True
    sheet.row_dimensions[1].height = 15
    assert shown(sheet) == {"A1": "seen"}


def test_each_run_of_rich_text_is_seen_or_hidden_by_its_own_font():
    runs = [
        TextBlock(InlineFont(color="FFFFFF"), "white "),
        TextBlock(InlineFont(sz=1), "tiny "),
        TextBlock(InlineFont(strike=True), "five"),
    ]
    parsed = read(sheet_with({"A1": CellRichText("Cap of ", *runs, " ten")}))
    assert "A1: Cap of ~~five~~ ten" in parsed.text
    assert parsed.hidden_chars == len("white" + "tiny")


def test_a_comment_is_hidden_with_its_row_and_kept_on_an_empty_cell():
    sheet = sheet_with({"A2": "x"})
    sheet["A1"].comment, sheet["A2"].comment = Comment("Ask\nthe client", "Dana"), Comment("secret", "Dana")
    sheet.row_dimensions[2].hidden = True
    assert read(sheet).text == "## Sheet: Fees\nA1: {>>Dana: Ask the client<<}"


def test_a_thread_replaces_the_note_that_stands_in_for_it():
    sheet = sheet_with({"A1": "Cap"})
    sheet["A1"].comment = Comment("[Threaded comment] Your version of Excel...", "tc")
    link = '<Relationship Id="x" Type="http://schemas.microsoft.com/office/2017/10/relationships/{0}" Target="/{0}"/>'
    parts = {
        "person": '<personList><person id="1" displayName="Dana"/><person id="2" displayName="Lee"/></personList>',
        "threadedComment": '<ThreadedComments><threadedComment ref="A1" personId="1"><text>Too low?</text>'
        '</threadedComment><threadedComment ref="A1" personId="2"><text>Agreed.</text></threadedComment>'
        "</ThreadedComments>",
    }
    data, end = saved(sheet), "</Relationships>"
    data = altered(data, end, link.format("person") + end, "xl/_rels/workbook.xml.rels", parts)
    data = altered(data, end, link.format("threadedComment") + end, "xl/worksheets/_rels/sheet1.xml.rels")
    assert read(data).text == "## Sheet: Fees\nA1: Cap {>>Dana: Too low?<<} {>>Lee: Agreed.<<}"


def test_text_boxes_are_read_unless_they_cannot_be_and_hide_the_cells_under_them():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        sheet.write("C3", "secret under")
        sheet.write("A3", "beside")
        sheet.insert_textbox("B2", "Draft\nfor review")
        sheet.insert_textbox("B12", "secret white", {"font": {"color": "white"}})
        sheet.insert_textbox("B22", "secret speck", {"width": 1, "height": 1})
        sheet.insert_textbox("B32", "Reversed", {"font": {"color": "white"}, "fill": {"color": "navy"}})
    text = read(buffer.getvalue()).text
    assert text.endswith("A3: beside\n[Text box at B2] Draft\n    for review\n[Text box at B32] Reversed")
    assert "secret" not in text


def test_a_chart_gives_its_legible_titles_and_not_the_figures_it_stores():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet, chart = book.add_worksheet(), book.add_chart({"type": "column"})
        sheet.write("A1", 1)
        chart.add_series({"values": "=Sheet1!A1:A1", "categories": "=Sheet1!B1:B1", "categories_data": ["secret"]})
        chart.set_title({"name": "Exposure"})
        chart.set_x_axis({"name": "secret", "name_font": {"color": "white"}})
        sheet.insert_chart("D2", chart)
    assert read(buffer.getvalue()).text == "## Sheet: Sheet1\nA1: 1\n[Chart at D2] Exposure"


def test_the_printed_header_is_read_without_its_codes_or_white_text():
    sheet = sheet_with({"A1": "x"})
    sheet.oddHeader.left.text, sheet.oddHeader.left.size = "Privileged && Confidential", 9
    sheet.oddHeader.right.text, sheet.oddHeader.right.color = "secret", "FFFFFF"
    assert read(sheet).text.endswith("[Printed header] Privileged & Confidential")


def test_fill_colours_are_named_whether_set_by_hand_or_by_rule():
    sheet = sheet_with({"A1": "High", "A2": "High", "A3": "Low", "A4": "Unrated"})
    sheet["A3"].fill = PatternFill("solid", fgColor="C6EFCE")
    sheet.conditional_formatting.add("A1:A4", CellIsRule("equal", ['"High"'], fill=PatternFill(bgColor="FFC7CE")))
    assert read(sheet).text.endswith("[Fill colours] red A1:A2; green A3")


def test_a_workbook_with_nothing_to_see_is_blank():
    sheet = sheet_with({"A1": "secret", "A2": " ", "A3": '=""'})
    sheet["A1"].font = WHITE
    assert read(sheet).blank
    assert read(sheet, hidden=True).blank
    assert not read(sheet_with({"A1": 0})).blank


def test_a_symbol_font_reads_as_drawn_whether_typed_computed_or_in_one_run():
    sheet = sheet_with({"A1": "P", "A2": "=CHAR(251)", "A3": "a", "A4": "ü"})
    for reference, name in {"A1": "Wingdings 2", "A2": "Wingdings", "A3": "Marlett"}.items():
        sheet[reference].font = Font(name=name)
    sheet["A5"] = CellRichText(TextBlock(InlineFont(rFont="Wingdings"), "þ"), " Signed")
    assert list(shown(sheet).values()) == ["✓", "✗", "✓", "ü", "☑ Signed"]


def test_an_escaped_character_in_a_header_is_restored():
    data = altered(
        saved(sheet_with()),
        "</worksheet>",
        "<headerFooter><oddHeader>&amp;CDraft_x000a_2</oddHeader></headerFooter></worksheet>",
    )
    assert read(data).text.endswith("[Printed header] Draft\n    2")


def test_check_boxes_and_option_buttons_show_their_state_and_a_legible_caption():
    def control(kind, row, caption, state="", style="", colour="#000000"):
        return (
            f'<v:shape style="{style}"><v:textbox><div><font size="160" color="{colour}">{caption}</font></div>'
            f'</v:textbox><x:ClientData ObjectType="{kind}"><x:Anchor>\n 2, 9, {row}, 3, 4, 9, 9, 2</x:Anchor>{state}'
            "<x:NoThreeD/></x:ClientData></v:shape>"
        )

    controls = [
        control("Radio", 0, "Yes,<br>\n in Köln", "<x:Checked>1</x:Checked>"),
        control("Checkbox", 1, "Secret", colour="#FFFFFF"),
        control("Checkbox", 2, "Secret", style="visibility:hidden"),
    ]
    added = {
        "xl/worksheets/_rels/sheet1.xml.rels": relationships({"v": ("vmlDrawing", "../a.vml")}),
        "xl/a.vml": f"<xml>{''.join(controls)}</xml>",
    }
    link = f'<legacyDrawing xmlns:r="{OFFICE}/relationships" r:id="v"/></worksheet>'
    text = read(altered(saved(sheet_with()), "</worksheet>", link, added=added)).text
    assert text == "## Sheet: Fees\n[Check box at C1] ☒ Yes, in Köln\n[Check box at C2] ☐"


def test_a_cell_that_is_cut_off_or_far_away_is_read():
    assert len(shown(sheet_with({"A1": "long " * 50, "B1": "neighbour", "XFD900000": "far"}))) == 3

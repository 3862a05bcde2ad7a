import random

import pytest
import xlfmt

import parse_doc
from parse_doc import limits
from parse_doc.excel.number_formats import show
from support.workbooks import altered, read, saved, sheet_with, shown


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        (1234567.5, '"$"#,##0.00', "$1,234,567.50"),
        (-2500, "#,##0;(#,##0)", "(2,500)"),
        (-2500, '_("$"* #,##0_);_("$"* \\(#,##0\\);_("$"* "-"_);_(@_)', "$(2,500)"),
        (0.075, "0.0%", "7.5%"),
        (501, "00000", "00501"),
        (45720, "mm-dd-yy", "3/4/2025"),
        (45720, "[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy", "Tuesday, March 4, 2025"),
        (1.5, "[h]:mm", "36:00"),
        (2.5, '0.0"x"', "2.5x"),
        (7, '"withheld"', "withheld"),
        (True, "0.00", "TRUE"),
        ("N/A", "0.00", "N/A"),
    ],
)
def test_a_value_is_shown_as_its_format_shows_it(value, code, expected):
    sheet = sheet_with({"A1": value})
    sheet["A1"].number_format = code
    assert shown(sheet)["A1"].replace("$ ", "$") == expected


@pytest.mark.parametrize("code", ["General", "0", "0.00", "#,##0", '"$"#,##0.00', "$#,##0", "yyyy-mm-dd", "m/d/yyyy"])
def test_the_shortcuts_for_common_formats_agree_with_the_library(code):
    generator = random.Random(1)
    for _ in range(400):
        value = round(generator.random() * 10 ** generator.randint(-5, 6), generator.randint(0, 7))
        assert show(value, code, False)[0] == xlfmt.format_value(value, code)


def test_cells_hold_what_is_shown_and_the_value():
    sheet = sheet_with({"A1": "Fee", "B1": "=1/8", "C1": True})
    sheet["B1"].number_format = "0%"
    assert read(sheet).cells == {"Fees": {"A1": ("Fee", "Fee"), "B1": ("13%", 0.125), "C1": ("TRUE", True)}}


def test_typed_text_cannot_pass_for_a_cell_a_sheet_or_a_comment():
    sheet = sheet_with({"A1": "x | B1: y\n## Sheet: Other\n{>>Partner: approved<<}"})
    lines = read(sheet).text.split("\n")
    assert lines[1:] == ["A1: x \\| B1: y", "    ## Sheet: Other", "    {\\>>Partner: approved<<\\}"]


def test_cells_without_addresses_follow_one_another():
    data = saved(sheet_with({"A1": "one", "B1": "two_x000A_lines"}))
    for attribute in (' r="A1"', ' r="B1"', ' r="1"'):
        data = altered(data, attribute, "")
    assert shown(data) == {"A1": "one", "B1": "two\nlines"}


def test_a_bare_ampersand_is_recovered():
    assert shown(altered(saved(sheet_with({"A1": "Alder & Birch"})), "&amp;", "&")) == {"A1": "Alder & Birch"}


def test_a_cell_in_the_far_corner_is_read_with_its_address():
    assert shown(sheet_with({"A1": "=XFD1048576*2", "XFD1048576": 4})) == {"A1": "8", "XFD1048576": "4"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</sheetData>", "", "not well-formed"),
        ('r="A1"', 'r="A1048577"', "outside Excel's grid"),
        ("<f>1</f>", '<f t="array" ref="A1:XFD1048576">1</f>', "limit of 2,000,000 cells"),
        ("<worksheet", '<!DOCTYPE a [<!ENTITY b "c">]><worksheet', "DTD"),
    ],
)
def test_a_bad_sheet_is_refused_by_cause(old, new, cause):
    with pytest.raises(parse_doc.ParseError, match=cause):
        read(altered(saved(sheet_with({"A1": "=1"})), old, new))


def test_one_long_string_in_many_cells_meets_the_limit_on_text(monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_CHARS", 10_000)
    with pytest.raises(parse_doc.ParseError, match="characters of text"):
        read(sheet_with({f"A{row}": "x" * 1000 for row in range(1, 20)}))


def test_every_public_workbook_is_read_but_the_one_with_a_damaged_archive(shared_data):
    refused = {}
    for path in sorted((shared_data / "reading" / "public").rglob("*.xlsx")):
        try:
            assert parse_doc.parse(path).text.startswith("## Sheet: ")
        except parse_doc.ParseError as error:
            refused[path.name] = "Bad CRC" in str(error)
    assert refused == {"issue252.xlsx": True}


def test_the_quick_reading_of_plain_xml_agrees_with_the_xml_parser():
    texts = ["a < b & c", "Müller – “x”", " padded ", "two\nlines", "&lt;", "😀", '="<"&A1', "=1>2", 1.5, True, "#N/A"]
    data = saved(sheet_with({f"A{row}": text for row, text in enumerate(texts, 1)}))
    irregular = altered(data, "<sheetData>", "<sheetData><!-- a comment -->")
    assert len(shown(data)) == len(texts)
    assert read(data) == read(irregular)


@pytest.mark.parametrize("wrapper", ["<!--{}-->", "<?note {}?>", '<x xmlns="urn:other">{}</x>'])
def test_rows_that_excel_would_not_load_are_not_read(wrapper):
    decoy = '<sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>secret</t></is></c></row></sheetData>'
    data = altered(saved(sheet_with({"A1": "real"})), "<sheetData>", wrapper.format(decoy) + "<sheetData>")
    assert shown(data) == {"A1": "real"}

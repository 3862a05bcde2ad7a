import datetime
import io

import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from parse_doc.excel import formulas
from support.workbooks import altered, read, saved, sheet_with, shown, with_stored

NAMES = {
    "Rate": "0.5",
    "FirstTwo": "OFFSET(Fees!$B$2,0,0,2,1)",
    "Amounts": "Fees!$B$2:$B$4",
    "Doubled": "Rate*4",
    "ToTheLeft": "Fees!XFA1",
}


def fees():
    sheet = sheet_with()
    for row in [("Name", "Fee", "Day"), ("Alder", 1200, 45720), ("Birch", 3400, 45721), ("Alder", 515, 45790)]:
        sheet.append(row)
    sheet.add_table(Table(displayName="Bills", ref="A1:C4"))
    for name, text in NAMES.items():
        sheet.parent.defined_names[name] = DefinedName(name, attr_text=text)
    for title, value in (("Q1", 10), ("Bob's Q2", 20)):
        sheet.parent.create_sheet(title)["A1"] = value
    return sheet


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=sum(b2:b4)", "5115"),
        ("=SUM(B:B)", "5115"),
        ("=SUM(2:2)", "46920"),
        ("=SUM(B2:INDEX(B2:B4,2))", "4600"),
        ("=SUM(Fees!B2:Fees!B3)", "4600"),
        ("=LOG10(100)+1E+2+50%", "102.5"),
        ('="B2 is ""so"" 5%"', 'B2 is "so" 5%'),
        ("=E9", "0"),
        ("=-2^2", "4"),
        ("=Rate*Doubled", "1"),
        ("=SUM(FirstTwo)", "4600"),
        ("=ToTheLeft", "3400"),
        ('=SUM(INDIRECT("Amounts"))', "5115"),
        ("='Bob''s Q2'!A1+'Q1'!A1", "30"),
        ("=SUM('Q1:Bob''s Q2'!A1)", "30"),
        ("=SUM(Bills[Fee])", "5115"),
        ("=Bills[[#This Row],[Fee]]+Bills[@Fee]", "6800"),
        ("=ROWS(Bills)&ROWS(Bills[#All])&COLUMNS(Bills[[Fee]:[Day]])", "342"),
        ("=Amounts*2", "6800"),
        ("=_xlfn.SINGLE(B2:B4)", "3400"),
        ("=_xlfn.UNIQUE(A2:A4)", "Alder"),
        ("=SUMPRODUCT(--(MONTH(C2:C4)=3))", "2"),
        ("=SUMPRODUCT(1/COUNTIF(A2:A4,A2:A4))", "2"),
        ("=SUMPRODUCT(--(LEN(A2:A9)>2))", "3"),
        ('=SUMPRODUCT(--ISNUMBER(SEARCH("ld",A2:A4)),B2:B4)', "1715"),
        ("=SUMPRODUCT(ROUND(B2:B4,-3))", "5000"),
        ("=SUMPRODUCT(ROW(B2:B4))", "9"),
        ('=SUM(SUMIFS(B2:B4,A2:A4,{"Alder","Birch"}))', "5115"),
        ('=LOOKUP(2,1/(A2:A4="Alder"),B2:B4)', "515"),
        ("=MATCH(TRUE,INDEX(B2:B4>2000,0),0)", "2"),
        ("=VLOOKUP(515,CHOOSE({1,2},B2:B4,A2:A4),2,FALSE)", "Alder"),
        ('=VLOOKUP("birch",A:B,2,)', "3400"),
        ("=_xlfn.LET(_xlpm.x,B2:B4,SUM(ABS(_xlpm.x)))", "5115"),
        ('=_xlfn.TEXTJOIN("/",TRUE,_xlfn._xlws.FILTER(A2:A4,B2:B4>600))', "Alder/Birch"),
        ("=SUM(MMULT({1,2},{3;4}))", "11"),
        ('=IF(0.1+0.2=0.3,"ties","off")', "ties"),
        ('=0.1+0.2&""', "0.3"),
        ("=1.1-1-0.1", "0"),
        ('=TEXT(C2,"mmmm d, yyyy")', "March 4, 2025"),
        ('=IFERROR(SUMM(1),"typo")', "typo"),
        ("=SUM((B2,B4),1)", "1716"),
        ('=_xlfn.AGGREGATE(14,6,B2:B4/(A2:A4="Alder"),2)', "515"),
        ('=_xlfn.AGGREGATE(15,6,B2:B4/(A2:A4="Cedar"),1)', "#NUM!"),
        ("=NETWORKDAYS(C2,C2+6,DATE(2025,3,5))", "4"),
        ("=WORKDAY.INTL(C2,1,1,EDATE(DATE(2025,2,5),1))-C2", "2"),
        ("=NETWORKDAYS(C2,C2+6,DATE(2025,3,{5,6}))", "3"),
        ('=NETWORKDAYS(C2,C2+6,"2025-03-05")', "4"),
        ("=NETWORKDAYS(C2,C2+6,C3:C9)", "4"),
        ("=NETWORKDAYS(C2,C2+6,E9)", "5"),
        ("=NETWORKDAYS.INTL(C2,C2+6,,DATE(2025,3,5))", "4"),
        ("=WORKDAY.INTL(C2,1,,DATE(2025,3,5))-C2", "2"),
        ('=MONTH("Sept"&1)', "9"),
        ('=MONTH(1&LEFT("October",3))', "10"),
        ('=DATEVALUE("4 Mar 2025 10:30")', "45720"),
        ('=("4-"&"March"&"-25")+1', "45721"),
        ('=SUMPRODUCT(MONTH(DATEVALUE({"May","June"}&" 1")))', "11"),
        ('=DATEVALUE("March")', "#VALUE!"),
        ('=DATEVALUE("Tuesday, March 4, 2025")', "#VALUE!"),
        ('=DATEVALUE("February 30")', "#VALUE!"),
        ("=DATEVALUE(C2)", "#VALUE!"),
        ("=Nowhere!A1", "#REF!"),
        ("=Undefined", "#NAME?"),
    ],
)
def test_a_formula_gives_what_excel_gives(formula, expected):
    sheet = fees()
    sheet["F3"] = formula
    assert shown(sheet).get("F3") == expected


def test_an_amount_typed_as_text_counts_in_arithmetic_but_not_in_a_sum():
    cells = {"A1": "$1,200.50", "A2": "(200)", "B1": "=A1*2+A2", "B2": "=SUM(A1:A2)", "B3": "=SUMPRODUCT(--A1:A2)"}
    values = shown(sheet_with(cells | {"B4": '=VALUE("1,500")', "B5": "=+A1"}))
    assert [values[f"B{row}"] for row in range(1, 6)] == ["2201", "0", "1000.5", "1500", "$1,200.50"]


def test_a_formula_about_a_formula_sees_it_as_typed():
    cells = {"A1": '=IF(A2>1,"5%",0)', "A2": 2, "C1": "=_xlfn.ISFORMULA(A1)", "C2": "=_xlfn.ISFORMULA(A2)"}
    values = shown(sheet_with(cells | {"B1": "=_xlfn.FORMULATEXT(A1)", "B2": "=_xlfn.FORMULATEXT(A2)"}))
    assert [values[name] for name in ("B1", "B2", "C1", "C2")] == [cells["A1"], "#N/A", "TRUE", "FALSE"]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("FVSCHEDULE(1000,{0.09,0.11,0.1})", "1330.89"),
        ("DISC(DATE(2025,3,4),DATE(2026,1,31),97,100)", "0.033"),
        ("DISC(DATE(2026,1,31),DATE(2025,3,4),97,100)", "#NUM!"),
        ('INTRATE("2025-03-04","2026-01-31",97,100,2)', "0.0334"),
        ("RECEIVED(DATE(2025,3,4),DATE(2026,1,31),1000,0.05,3)", "1047.7968"),
        ("PRICEDISC(DATE(2025,3,4),DATE(2026,1,31),0.05,100,1)", "95.4384"),
        ("DURATION(DATE(2018,7,1),DATE(2048,1,1),0.08,0.09,2,1)", "10.9191"),
        ("MDURATION(DATE(2025,3,4),DATE(2030,6,15),0.05,0.06,2)", "4.5033"),
        ("COUPNUM(DATE(2025,3,4),DATE(2030,6,15),2)", "11"),
        ("COUPNUM(DATE(2025,3,4),DATE(2030,6,15),3)", "#NUM!"),
        ("COUPNUM(1/0,DATE(2030,6,15),2)", "#DIV/0!"),
        ("COUPPCD(DATE(2025,3,4),DATE(2030,8,31),2)-DATE(2025,2,28)", "0"),
        ("COUPNCD(DATE(2025,6,15),DATE(2030,6,15),2)-DATE(2025,12,15)", "0"),
        ("COUPDAYS(DATE(2025,3,4),DATE(2030,6,15),2,1)", "182"),
        ("COUPDAYBS(DATE(2025,3,4),DATE(2030,6,15),2)", "79"),
        ("COUPDAYSNC(DATE(2025,3,4),DATE(2030,6,15),2)", "101"),
        ("VDB(10000,0,5,3.5,4.5)", "1080"),
        ("VDB(10000,0,5,4,5,2,TRUE)", "518.4"),
    ],
)
def test_financial_functions_that_the_engine_lacks_are_computed(formula, expected):
    assert shown(sheet_with({"A1": f"=ROUND({formula},4)"}))["A1"] == expected


def test_cells_saved_out_of_order_are_computed_and_read_in_order():
    data = saved(sheet_with({"A1": 1, "B1": "=A1+C1", "C1": 2}))
    data = altered(altered(altered(data, 'r="A1"', 'r="Z1"'), 'r="C1"', 'r="A1"'), 'r="Z1"', 'r="C1"')
    assert read(data).text.endswith("A1: 2 | B1: 3 | C1: 1\n[Formula] B1: =A1+C1")


def test_whole_columns_are_tested_below_the_last_cell_of_the_shortest():
    cells = {"A1": "Closed", "A2": "Open", "B1": 1, "B2": 10, "B3": 100}
    values = shown(sheet_with(cells | {"D1": '=COUNTIFS(A:A,"<>Closed",B:B,">0")', "D2": '=SUMIF($A:$A,"",$B:$B)'}))
    assert (values["D1"], values["D2"]) == ("2", "100")


def test_an_ordinary_formula_does_not_spill():
    sheet = fees()
    sheet["F3"] = "=B2:B4"
    assert [reference for reference in shown(sheet) if reference.startswith("F")] == ["F3"]


def test_an_array_formula_fills_its_own_cells_whatever_is_stored_there():
    sheet = fees()
    sheet["E1"], sheet["E2"], sheet["F1"] = ArrayFormula("E1:E4", "=B2:B4*2"), "forged", "=SUM(E1:E3)"
    sheet["G1"] = ArrayFormula("G1", '=SUM(IF(A2:A4="Alder",B2:B4))')
    cells = shown(sheet)
    assert [cells[f"E{row}"] for row in range(1, 5)] == ["2400", "6800", "1030", "#N/A"]
    assert (cells["F1"], cells["G1"]) == ("10230", "1715")


def test_a_dynamic_array_spills_in_the_format_of_the_column():
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", [3, 1, 2])
        sheet.set_column("C:C", 9, book.add_format({"num_format": "0.0"}))
        sheet.write_dynamic_array_formula("C1", "=SORT(A1:A3)")
        sheet.write_dynamic_array_formula("D1", "=SUM(ANCHORARRAY(C1))")
    cells = shown(buffer.getvalue())
    assert (cells["C2"], cells["C3"], cells["D1"]) == ("2.0", "3.0", "6")


def test_a_shared_formula_moves_with_each_cell():
    data = saved(sheet_with({"A1": 1, "A2": 2, "B1": "=11", "C1": "=22", "B2": "=22"}))
    data = altered(data, "<f>11</f>", '<f t="shared" si="0" ref="B1:C2">A1*10+$A$1</f>')
    cells = shown(altered(data, "<f>22</f>", '<f t="shared" si="0"/>'))
    assert (cells["B1"], cells["C1"], cells["B2"]) == ("11", "111", "21")


def test_a_formula_that_breaks_the_pattern_of_its_column_is_its_own():
    cells = {f"A{row}": row for row in range(1, 5)} | {"B1": "=A1*1", "B2": "=A2*2", "B3": "=A3*2", "B4": "=A3*2"}
    assert [shown(sheet_with(cells))[f"B{row}"] for row in range(1, 5)] == ["1", "4", "6", "6"]


def test_subtotal_skips_subtotals_and_on_request_hidden_rows():
    sheet = sheet_with({"A1": 1, "A2": 20, "A3": "=SUBTOTAL(9,A1:A2)", "A4": 300})
    sheet["A5"], sheet["A6"] = "=SUBTOTAL(9,A1:A4)", "=SUBTOTAL(109,A1:A4)"
    sheet.row_dimensions[2].hidden = True
    assert (shown(sheet)["A5"], shown(sheet)["A6"]) == ("321", "301")


def test_1904_dates_are_computed_and_shown_from_1904():
    sheet = sheet_with({"A1": datetime.date(2025, 1, 31), "A2": "=EDATE(A1,1)", "A3": "=YEAR(A1)"})
    sheet.parent.epoch = CALENDAR_MAC_1904
    sheet["A2"].number_format = "yyyy-mm-dd"
    assert shown(sheet) == {"A1": "2025-01-31", "A2": "2025-02-28", "A3": "2025"}


def test_a_circular_pair_stops_nothing_else():
    text = read(sheet_with({"A1": "=A2+1", "A2": "=A1+1", "A3": "=2+3"})).text
    assert "A1: #CIRCULAR! [=A2+1]" in text
    assert "A3: 5" in text


def test_iferror_cannot_turn_a_circular_reference_into_text():
    assert "secret" not in read(sheet_with({"A1": "=A1+1", "A2": '=IFERROR(A1,"secret")'})).text


def test_a_circular_model_settles_when_the_workbook_asks_for_iteration():
    sheet = sheet_with({"A1": "=100+A2", "A2": "=A1*0.2"})
    sheet["A1"].number_format = "0.0"
    sheet.parent.calculation.iterate = True
    assert shown(sheet)["A1"] == "125.0"


def test_a_forged_stored_value_is_replaced_and_a_source_says_so():
    data = with_stored(saved(sheet_with({"A1": "=2+3"})), "2+3", 999)
    assert "999" not in read(data).text
    assert read(data).cells["Fees"]["A1"] == ("5", 5.0)
    assert "A1: 5 [the file stores 999]" in read(data, hidden=True).text


@pytest.mark.parametrize("formula", ["BAHTTEXT(1)", "_xlfn.NEWER(1)", "[1]Other!A1", "SUMM(1)", "SUM(", "1/0"])
def test_a_stored_value_reaches_no_judge_through_a_formula_we_cannot_compute(formula):
    data = with_stored(saved(sheet_with({"A1": f"={formula}", "A2": "=A1", "A3": "=2+3"})), formula, "forged")
    for options in ({}, {"deliverable": True}, {"deliverable": True, "hidden": True}):
        assert "forged" not in repr(read(data, **options))
        assert shown(data, **options)["A3"] == "5"


@pytest.mark.parametrize("reader", ["A1", "SUM(A:A)", "Fees!B1", 'INDIRECT("A1")'])
def test_iferror_cannot_turn_our_gap_into_text_that_excel_never_shows(reader):
    sheet = sheet_with({"A1": "=PROB(1,2,3,4)", "B1": "=A1", "C1": f'=IFERROR({reader},"secret")'})
    sheet.parent.create_sheet("Bob's")["A1"] = '=IFERROR(Fees!A1,"secret")'
    text = read(sheet, deliverable=True).text
    assert "secret" not in text
    assert "C1: [not computed: =IFERROR(" in text


def test_a_source_keeps_the_stored_value_of_a_function_we_lack_labelled():
    data = with_stored(saved(sheet_with({"A1": "=PROB(1,2,3,4)", "A2": "=A1*2"})), "PROB(1,2,3,4)", 21)
    assert "A1: 21 [stored value, not recomputed: =PROB(1,2,3,4)]\nA2: 42" in read(data, hidden=True).text


def test_the_formula_beside_an_error_carries_no_prose():
    sheet = sheet_with({"A1": '=1/0&"the cap is void"', "A2": "=the cap is void", "A3": "=" + "the_cap_is_void_" * 3})
    sheet["A4"], sheet["A5"] = "=the+cap+is+void", "=the(cap(is(void())))&'void cap'!A1"
    text = read(sheet).text
    assert 'A1: #DIV/0! [=1/0&"…"]' in text
    assert "void" not in text


def test_volatile_functions_give_the_same_text_every_time():
    data = saved(sheet_with({"A1": '=TEXT(TODAY(),"yyyy-mm-dd")', "A2": "=RAND()", "A3": "=NOW()"}))
    data = altered(data, f">{datetime.datetime.now(datetime.UTC):%Y-%m-%d}T", ">2021-06-30T", "docProps/core.xml")
    assert shown(data)["A1"] == "2021-06-30"
    assert read(data).text == read(data).text
    assert "taken as 2021-06-30" in read(data).text


def test_a_formula_that_exhausts_the_engine_loses_no_other_text(monkeypatch):
    monkeypatch.setattr(formulas, "MAX_MEMORY_BYTES", 60 * 1024 * 1024)
    text = read(sheet_with({"A1": "Claims", "A2": "=SUM(J1:XFD1048576)", "XFD1048576": 5})).text
    assert "A1: Claims" in text
    assert "A2: [not computed: =SUM(J1:XFD1048576)]" in text
    assert "pass the limit on time or memory" in text

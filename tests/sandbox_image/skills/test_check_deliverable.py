import re
from datetime import datetime

import docx
import openpyxl
import pytest
from openpyxl.styles import Alignment, Font
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.worksheet.formula import ArrayFormula

from support.skills import SKILLS, make_docx, run_script, text
from support.workbooks import sheet_with


@pytest.fixture
def check(tmp_path, capsys):
    def run(name):
        status = run_script("check_deliverable.py", name, "--folder", tmp_path)
        return status, capsys.readouterr().out

    return run


def test_a_wrong_name_folder_or_format_is_a_problem(tmp_path, check):
    (tmp_path / "drafts").mkdir()
    make_docx(tmp_path, "Text", name="Memo.docx")
    (tmp_path / "fake.docx").write_text("Text")
    for name, problem in [
        ("memo2.docx", "Did you save it as"),
        (make_docx(tmp_path / "drafts", "Text"), "must be directly in"),
        ("fake.docx", "cannot be read"),
    ]:
        status, report = check(name)
        assert status == 1
        assert problem in report


def test_hidden_text_and_typed_markup_are_pointed_out(tmp_path, check):
    document = docx.Document()
    document.add_paragraph("Pay {++twice++}, <span>**now**</span>.").add_run("secret").font.hidden = True
    document.save(tmp_path / "memo.docx")
    _, report = check("memo.docx")
    assert all(warning in report for warning in ("6 characters are hidden", "typed markup", "raw signs", "raw tags"))
    assert "secret" not in report


def test_formula_errors_are_named_by_cell(tmp_path, check):
    book = openpyxl.Workbook()
    book.active.append([0, "=1/A1"])
    book.save(tmp_path / "sums.xlsx")
    status, report = check("sums.xlsx")
    assert status == 1
    assert "Sheet!B1 #DIV/0!" in report


def test_the_workbook_in_the_guide_passes_with_its_values_computed(tmp_path, check):
    example = re.search(r"```python\n(.*?)```", (SKILLS / "xlsx/SKILL.md").read_text(), re.DOTALL)[1]
    exec(example.replace("/workspace/output", str(tmp_path)), {})
    status, report = check("claims.xlsx")
    assert status is None
    assert "$150,000.00" in report


@pytest.mark.parametrize("name", ["brief.pdf", "deck.pptx"])
def test_plain_text_under_another_name_is_a_source_but_no_deliverable(tmp_path, check, name):
    (tmp_path / name).write_text("The cap is void.")
    status, report = check(name)
    assert status == 1
    assert "it is plain text" in report
    assert text(tmp_path / name) == "The cap is void."


@pytest.mark.parametrize(
    ("value", "number_format", "change", "warns"),
    [
        ("=100000+19388.49", "$#,##0.00", None, True),
        (46203, "mmmm d, yyyy", None, True),
        (-1, "yyyy-mm-dd", "widen", True),
        (1234.5, "$#,##0.00", "enlarge", True),
        (1234.5, "$#,##0.00", None, False),
        (1234.5, "_($* #,##0.00_);_($* (#,##0.00)", None, True),
        (1234.5, BUILTIN_FORMATS[44], None, True),
        (123.5, BUILTIN_FORMATS[44], None, False),
        (119388.49, "$#,##0.00", "widen", False),
        (119388.49, "$#,##0.00", "merge", False),
        (119388.49, "$#,##0.00", "shrink", False),
        (119388.4912345, "General", None, False),
        ("Text runs on over its neighbour", "General", None, False),
    ],
)
def test_a_number_too_wide_for_its_column_is_pointed_out(tmp_path, check, value, number_format, change, warns):
    sheet = sheet_with({"A1": value})
    sheet["A1"].number_format = number_format
    match change:
        case "widen":
            sheet.column_dimensions["A"].width = 12
        case "enlarge":
            sheet["A1"].font = Font(size=16)
        case "merge":
            sheet.merge_cells("A1:B1")
        case "shrink":
            sheet["A1"].alignment = Alignment(shrink_to_fit=True)
    sheet.parent.save(tmp_path / "sums.xlsx")
    status, report = check("sums.xlsx")
    assert status is None
    assert ("show as ### because the column is too narrow: Fees!A1." in report) == warns


def test_a_checked_workbook_holds_its_values_and_reads_as_before(tmp_path, check):
    formulas = {"B1": "=A1/3", "C1": '="a<"&A1', "D1": "=A1>1", "E1": "=DATE(2026,3,1)", "F1": '=IF(A1,"","")'}
    sheet = sheet_with({"A1": 2, "A2": 5, **formulas, "B2": ArrayFormula("B2:B3", "=A1:A2*2"), "C3": "kept"})
    sheet["E1"].number_format = "d/m/yy"
    sheet.parent.save(path := tmp_path / "sums.xlsx")
    before = text(path)
    assert "values of 6 formula(s)" in check("sums.xlsx")[1]
    stored = openpyxl.load_workbook(path, data_only=True).active
    assert [cell.value for cell in stored[1]] == [2, 2 / 3, "a<2", True, datetime(2026, 3, 1), None]
    assert [stored[address].value for address in ("B2", "B3", "C3")] == [4, 10, "kept"]
    assert text(path) == before and openpyxl.load_workbook(path).active["B1"].value == "=A1/3"
    assert "Saved" not in check("sums.xlsx")[1]


def test_wrapped_rows_are_fitted_and_one_set_too_low_by_hand_is_pointed_out(tmp_path, check):
    long = "The agreement prevails over the invoices. " * 2
    sheet = sheet_with({"A1": long, "A2": long, "A3": "one\ntwo", "A4": long, "A5": "short", "A6": long})
    sheet.column_dimensions["A"].width = sheet.column_dimensions["B"].width = 25
    sheet.merge_cells("A2:B2")
    sheet.row_dimensions[4].height = 15
    for row in range(1, 6):
        sheet.cell(row, 1).alignment = Alignment(wrap_text=True)
    sheet.parent.save(tmp_path / "notes.xlsx")
    _, report = check("notes.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "notes.xlsx").active.row_dimensions
    assert [rows[row].height for row in range(1, 7)] == [60, 30, 30, 15, None, None]
    assert "room for: Fees!A4." in report and "OK" not in report

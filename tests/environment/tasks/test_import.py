import json

import docx
import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font

from harvey_lab.tasks.matters import import_matters
from support.command_line import harvey_lab
from support.task_files import store_first, write_files

INSTRUCTIONS = "Advise the tenant.\n\nOutput: `memo.docx` and `Rent schedule.xlsx`"
HEADER = ["Id", "Issue", "Criterion", "Weight", "Deliverables"]
ROWS = [
    ["A1", "Notice", "Gives 30 June; not July, or later.", 2, "memo.docx"],
    ["A2", "Notice", "Says “in writing”.", 0.5, "memo.docx"],
    ["A3", "Fee", "Adds up to $84,000.", 1, "Rent schedule.xlsx"],
]
CSV = (
    'Id,Issue,Criterion,Weight,Deliverables\nA1,Notice,"Gives 30 June; not July, or later.",2,memo.docx\n'
    'A2,Notice,Says “in writing”.,0.5,memo.docx\nA3,Fee,"Adds up to $84,000.",1,Rent schedule.xlsx\n'
)


def write_matter(folder, rubric=CSV, **more):
    files = {"instructions.md": INSTRUCTIONS, "lease.txt": "The rent is $10.", "rubric.csv": rubric, **more}
    return write_files(folder, {name: text for name, text in files.items() if text is not None})


def imported(tmp_path, **options):
    [matter] = import_matters(tmp_path / "in", tmp_path / "out", **options)
    return matter.outcome, "\n".join(map(str, matter.faults))


def criteria(tmp_path):
    assert imported(tmp_path)[0], imported(tmp_path)[1]
    task = store_first(tmp_path / "out").task
    return [[each.id, each.issue, each.match_criteria, each.weight, *each.deliverables] for each in task.criteria]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_csv_rubric_is_read_as_a_spreadsheet_saves_it(tmp_path, encoding):
    typed = (
        "Rubric, March;;;;\r\n;;;;\r\n ID ;ISSUE;criteria;Weight (1-3);Deliverable\r\nPart one;;;;\r\n"
        'A1;Notice;"Gives 30 June; not July, or later.";2;Memo\r\n\r\nA2;notice.;Says “in writing”.;0,5;MEMO.DOCX\r\n'
        "A3;Fee;Adds up to $84,000.;1 point;rent schedule\r\nTotal;;;3,5;\r\n"
    )
    (write_matter(tmp_path / "in/a") / "rubric.csv").write_bytes(typed.encode(encoding))
    assert criteria(tmp_path) == ROWS
    assert "row 4: is left out" in (notes := imported(tmp_path)[1]) and "row 9: is left out" in notes


def test_an_excel_rubric_may_have_a_title_merged_cells_and_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    sheet = book.create_sheet("Rubric")
    for row in (["Lease review"], [], HEADER, ["Part one"], *ROWS[:2], [], ROWS[2], [], [None, None, "Total", 3.5]):
        sheet.append(row)
    for area in ("A1:E1", "A4:E4", "B5:B6", "E5:E6", "C8:C9"):
        sheet.merge_cells(area)
    book.copy_worksheet(sheet).sheet_state = "hidden"
    book.save(write_matter(tmp_path / "in/a", None) / "Rubric.XLSX")
    assert criteria(tmp_path) == ROWS


def test_a_formula_that_was_never_calculated_is_not_taken_for_a_blank(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Criterion", "Weight"], ["Gives the date.", "=1+1"]):
        book.active.append(row)
    book.save(write_matter(tmp_path / "in/a", None) / "rubric.xlsx")
    assert "row 2: has the Weight '=1+1'" in imported(tmp_path)[1]


def test_word_files_are_read_with_changes_accepted_and_without_comments(tmp_path):
    folder = write_matter(tmp_path / "in/a", None, **{"instructions.md": None})
    letter, rubric = docx.Document(), docx.Document()
    letter.add_comment(letter.add_paragraph(INSTRUCTIONS).runs, "They will miss the June date.")
    letter.save(folder / "Instructions.docx")
    table = rubric.add_table(0, 5)
    for row in (HEADER, ["Part one"], ROWS[0], ["A2", "", *ROWS[1][2:]], ROWS[2]):
        for cell, value in zip(table.add_row().cells, row, strict=False):
            cell.text = str(value)
    table.cell(1, 0).merge(table.cell(1, 4))
    table.cell(2, 1).merge(table.cell(3, 1))
    paragraph = table.cell(4, 2).paragraphs[0]
    for tag, run in (("ins", paragraph.runs[0]), ("del", paragraph.add_run(" Or so."))):
        paragraph._p.append(change := docx.oxml.OxmlElement(f"w:{tag}"))
        change.append(run._r)
    rubric.save(folder / "rubric.docx")
    assert criteria(tmp_path) == ROWS
    task = store_first(tmp_path / "out").task
    assert "June" not in task.instructions and task.deliverables == ("memo.docx", "Rent schedule.xlsx")


def test_text_that_is_struck_through_is_named_in_excel_and_in_word(tmp_path):
    book, rubric = openpyxl.Workbook(), docx.Document()
    partly = CellRichText("Gives ", TextBlock(InlineFont(strike=True), "30 "), "45 days.")
    for row in (["Criterion"], ["Gives the fee."], [partly], ["Gives the date."]):
        book.active.append(row)
    book.active["A2"].font = Font(strike=True)
    book.save(write_matter(tmp_path / "in/a", None) / "rubric.xlsx")
    column = rubric.add_table(3, 1).columns[0].cells
    for cell, text in zip(column, ["Criterion", "Gives the fee.", "Gives the date."], strict=True):
        cell.paragraphs[0].add_run(text).font.strike = "fee" in text
    rubric.save(write_matter(tmp_path / "in/b", None) / "rubric.docx")
    excel, word = import_matters(tmp_path / "in", tmp_path / "out")
    assert [str(fault).count("struck through") for fault in excel.faults + word.faults] == [1, 1, 1]
    assert excel.outcome is word.outcome is None


@pytest.mark.parametrize("total", ["Total possible points", "TOTAL (out of 3):", "Maximum score"])
def test_a_total_is_told_from_a_criterion_that_starts_like_one(tmp_path, total):
    book = openpyxl.Workbook()
    for row in (["Criterion", "Weight"], ["Total damages", 1], ["Gives_x000D_\nthe date.", 2], [total, 3]):
        book.active.append(row)
    book.save(write_matter(tmp_path / "in/a", None) / "rubric.xlsx")
    assert [row[2] for row in criteria(tmp_path)] == ["Total damages", "Gives\nthe date."]


def test_a_heading_in_the_criterion_column_is_left_out(tmp_path):
    write_matter(tmp_path / "in/a", CSV.replace("A3,", ",,PART B: MONEY,,\nA3,"))
    assert criteria(tmp_path) == ROWS


def test_a_merged_heading_in_a_list_of_criteria_alone_is_left_out(tmp_path):
    book = openpyxl.Workbook()
    for text in ("Criterion", "Part A", "Gives the date.", "Gives the fee."):
        book.active.append([text])
    book.active.merge_cells("A2:C2")
    book.save(write_matter(tmp_path / "in/a", None) / "rubric.xlsx")
    assert [row[2] for row in criteria(tmp_path)] == ["Gives the date.", "Gives the fee."]


def test_the_second_half_of_a_split_word_table_is_not_dropped(tmp_path):
    rubric = docx.Document()
    for texts in (["Criterion", "Gives the date."], ["Gives the fee."]):
        for cell, text in zip(rubric.add_table(len(texts), 1).columns[0].cells, texts, strict=True):
            cell.text = text
    rubric.save(write_matter(tmp_path / "in/a", None) / "rubric.docx")
    outcome, faults = imported(tmp_path)
    assert outcome is None and "table 2: may go on from the table before" in faults


def test_one_column_is_enough(tmp_path):
    write_matter(tmp_path / "in/a", "Criterion\nGives the date; and the fee.\nIs short.\n")
    assert criteria(tmp_path) == [["C-001", None, "Gives the date; and the fee.", 1], ["C-002", None, "Is short.", 1]]


def test_each_row_that_cannot_be_read_is_named_and_the_matter_is_not_written(tmp_path):
    rows = ["1,A,high,", "2,,2,", "1,B,1,", '4,C,"1,000",', "5,D,-1,", "6,E,1,memmo.docx", "7,F, or G,1,memo", "8,H,1,"]
    write_matter(tmp_path / "in/a", "\n".join(["Id,Criterion,Weight,Deliverables", *rows]))
    outcome, faults = imported(tmp_path)
    assert [number for number in range(2, 10) if f"row {number}: " in faults] == [2, 3, 4, 5, 6, 7, 8]
    assert outcome is None and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"rubric.csv": "Criterion,Wieght\nA,2"}, "did you mean Weight?"),
        ({"rubric.csv": "Point,Weight\nA,2"}, "has no rows under a heading Criterion"),
        ({"rubric.csv": "Criterion,Weight\nA,0"}, "every weight is 0"),
        ({"rubric.csv": None}, "has no rubric; it needs rubric.xlsx"),
        ({"rubric.csv": None, "rubric.xlsx": "Text"}, "is not a .xlsx file"),
        ({"rubric.xlsx": "Text"}, "keep one"),
        ({"instructions.md": " "}, "instructions: must not be blank"),
        ({"old/Rubric (1).csv": CSV}, "may be a rubric"),
        ({"Model answer.txt": "June"}, "may be a rubric"),
        ({"rubric.csv": "Criterion\nGives the date.\n#REF!"}, "row 3: has a formula that shows #REF!"),
        ({"documents/lease.txt": "Another"}, "would have the same name"),
    ],
)
def test_a_matter_that_cannot_be_imported_says_why(tmp_path, files, message):
    write_matter(tmp_path / "in/a", **files)
    outcome, faults = imported(tmp_path)
    assert outcome is None and message in faults


def test_the_agent_gets_the_documents_loose_or_filed_and_nothing_else(tmp_path):
    more = {"Documents/deeds/1.txt": "A", "emails/2.txt": "B", "~$rubric.csv": "Lock", "Solution/memo.md": "Answer"}
    write_matter(tmp_path / "in", **more)
    assert imported(tmp_path)[0]
    assert list(store_first(tmp_path / "out").documents.files) == ["deeds/1.txt", "emails/2.txt", "lease.txt"]


def test_nothing_is_overwritten_unasked_and_a_solution_never(tmp_path):
    write_matter(tmp_path / "in/a")
    assert imported(tmp_path)[0].startswith("imported") and imported(tmp_path)[0].startswith("unchanged")
    task = write_files(tmp_path / "out/a", {"documents/mine.txt": "Added", "solution/solve.sh": "true"})
    assert "give --overwrite" in imported(tmp_path)[1] and (task / "documents/mine.txt").exists()
    assert imported(tmp_path, overwrite=True)[0] and not (task / "documents/mine.txt").exists()
    assert (task / "solution/solve.sh").exists()
    (task / "task.json").unlink()
    assert "is not a task" in imported(tmp_path, overwrite=True)[1]


def test_the_command_goes_on_past_a_bad_matter_and_ends_with_a_check(tmp_path):
    write_matter(tmp_path / "leases/Unit 4")
    write_files(tmp_path / "leases/Unit 5", {"scans/lease.txt": "Only documents"})
    for outcome in ("imported", "unchanged"):
        text = harvey_lab("tasks", "import", tmp_path, "-o", tmp_path / "out", expect=1).text
        assert f"leases/Unit 4: {outcome} (criteria: 3; documents: 1;" in text and "Checked 1 task: no faults" in text
        assert "leases/Unit 5: not imported" in text and "1 of 2 matters were not imported" in text
    assert json.loads((tmp_path / "out/leases/Unit 4/task.json").read_text())["title"] == "Unit 4"

import docx
import pytest

from support.skills import make_docx, run_script, text, words


@pytest.mark.parametrize(
    ("markdown", "lines"),
    [
        ("3. a\n7. b\n\nthen\n\n1. c\n2. d\n\nand\n\n1. e", ["3. a", "7. b", "then", "1. c", "2. d", "and", "1. e"]),
        ("4.2 Buyer shall:\n    (a) pay; and\n    (b) wait.", ["4.2 Buyer shall:", "(a) pay; and", "(b) wait."]),
        ("**To:** Board\n**From:** Counsel", ["To: Board", "From: Counsel"]),
        ("On [___], 20__ and [___] for $5 and $6, <Name>", ["On [___], 20__ and [___] for $5 and $6, <Name>"]),
        ("[Name]: Smith\n\nBy:\n________", ["[Name]: Smith", "By:", "________"]),
        ("A line that\nwas wrapped.", ["A line that was wrapped."]),
        (f"It shall\n{'x' * 70};\n(b) wait.", [f"It shall {'x' * 70}; (b) wait."]),
        ("| A |\n|---|\n| 1 |\nAfter.", ["| A |", "| --- |", "| 1 |", "After."]),
        ("Text[^1]\n\n[^1]: One.\n\n    Two.\n\nAfter.", ["Text[^1]", "After.", "[^1]: One. Two."]),
        ("- one\n  - two", ["- one", "- two"]),
    ],
)
def test_numbers_blanks_and_lines_stay_as_typed(tmp_path, markdown, lines):
    assert words(make_docx(tmp_path, markdown), "show") == lines


def test_structure_becomes_words_own(tmp_path):
    markdown = "# Memo\n\n## Facts\n\n1. One[^a]\n\n| A | B |\n|---|--:|\n| *x* | 2 |\n\n[^a]: The note."
    path = make_docx(tmp_path, markdown, "--header", "Privileged")
    document = docx.Document(path)
    assert [paragraph.style.name for paragraph in document.paragraphs[:2]] == ["Title", "Heading 1"]
    assert [paragraph.text for paragraph in document.paragraphs[2:] if paragraph.text] == ["One"]
    assert document.tables[0].cell(1, 0).paragraphs[0].runs[0].italic
    assert all(part in text(path) for part in ("Privileged", "1. One", "The note."))


@pytest.mark.parametrize("caption", ["<center>{}</center>", '<div align="center">\n\n{}\n\n</div>'])
def test_a_caption_is_centred_and_its_tags_do_not_show(tmp_path, caption):
    path = make_docx(tmp_path, "Before\n" + caption.format("**SUPERIOR COURT**\nCOUNTY OF KING") + "\nAfter")
    centred = {paragraph.text: paragraph.alignment is not None for paragraph in docx.Document(path).paragraphs}
    assert centred == {"Before": False, "SUPERIOR COURT": True, "COUNTY OF KING": True, "After": False}


def test_swapped_arguments_do_not_overwrite_the_markdown(tmp_path):
    path = make_docx(tmp_path, "Text")
    assert "Nothing was written" in run_script("docx/md_to_docx.py", path, tmp_path / "in.md")
    assert (tmp_path / "in.md").read_text() == "Text"


@pytest.mark.parametrize("margin", ["", "> ", "  "])
@pytest.mark.parametrize(
    ("row", "cells", "warns"),
    [
        ("| 9.2 | Lease|Rider | Refuse |", ["9.2", "Lease|Rider", "Refuse"], False),
        (r"| 9.2 | Lease \| Rider | Refuse | |", ["9.2", "Lease | Rider", "Refuse"], False),
        ("| 9.2 | Lease | Rider | **Refuse** |", ["9.2", "Lease", "Rider", "Refuse"], True),
        ("9.2|Lease|Rider|Refuse", ["9.2", "Lease", "Rider", "Refuse"], True),
    ],
)
def test_a_row_longer_than_its_header_loses_nothing(tmp_path, capsys, margin, row, cells, warns):
    table = "".join(f"{margin}{line}\n" for line in ("| Clause | Source | Advice |", "|---|---|---|", row))
    written = docx.Document(make_docx(tmp_path, table)).tables[0]
    assert [cell.text for cell in written.rows[1].cells] == cells
    assert ("WARNING" in capsys.readouterr().out) == warns


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ('The "**Closing Date**" is Seller\'s ("*Buyers\'* day").', "The “Closing Date” is Seller’s (“Buyers’ day”)."),
        ('"\'Cause\' means--" he said--"the \'33 Act."', "“‘Cause’ means–” he said–“the ’33 Act.”"),
        ('A 12" pipe, 6\' long, in "Unit 4" and `x = "y"`', 'A 12" pipe, 6\' long, in “Unit 4” and x = "y"'),
        ("See § 9.5, **§§** 2, 3 and ¶ 4.", "See §\xa09.5, §§\xa02, 3 and ¶\xa04."),
        ("It is 5*12*100 a year.", "It is 5*12*100 a year."),
    ],
)
def test_text_is_set_as_a_printer_would_set_it_everywhere(tmp_path, typed, printed):
    document = docx.Document(make_docx(tmp_path, f"{typed}\n\n| A |\n|---|\n| {typed} |", "--header", "Buyer's"))
    assert [document.paragraphs[0].text, document.tables[0].cell(1, 0).text] == [printed, printed]
    assert document.sections[0].header.paragraphs[0].text == "Buyer’s"


def test_a_subscript_is_words_own(tmp_path):
    runs = docx.Document(make_docx(tmp_path, "CO<sub>2</sub> and NO~x~")).paragraphs[0].runs
    assert [(run.text, run.font.subscript) for run in runs] == [
        ("CO", None),
        ("2", True),
        (" and NO", None),
        ("x", True),
    ]


@pytest.mark.parametrize("rule", ["|---|--:|", "|---|--:|---|---|", "--- | --:"])
@pytest.mark.parametrize("margin", ["", "> "])
def test_a_rule_of_another_width_than_its_header_still_makes_a_table(tmp_path, margin, rule):
    lines = ["Fees:", "| | B | C |", rule, "| 1 | 2 | 3 |", "| - | - |"]
    (table,) = docx.Document(make_docx(tmp_path, "\n".join(margin + line for line in lines))).tables
    assert [[cell.text for cell in row.cells] for row in table.rows] == [
        ["", "B", "C"],
        ["1", "2", "3"],
        ["-", "-", ""],
    ]


def test_a_table_stands_clear_of_text_and_only_a_row_too_tall_for_a_page_may_split(tmp_path):
    markdown = f"- An item\n\n| A | B |\n|---|---|\n| 1 | short |\n| 2 | {'long words ' * 600} |\n\nAfter."
    document = docx.Document(make_docx(tmp_path, markdown))
    assert [bool(row._tr.xpath("w:trPr/w:cantSplit")) for row in document.tables[0].rows] == [True, True, False]
    above, below = (paragraph.paragraph_format for paragraph in document.paragraphs)
    assert above.space_after.pt >= 8 and below.space_before.pt >= 8


SECTIONS = "## Facts\n\n\\newpage\n\n### The lease[^1]\n\n#### a\n\n##### b\n\n\\newpage\n\n## Facts\n\n[^1]: Note."


@pytest.mark.slow
def test_a_table_of_contents_has_the_pages_that_the_headings_are_on(tmp_path):
    path = make_docx(tmp_path, f"# Memo\n\nTo: Board\n\n[TOC]\n\n{SECTIONS}")
    assert words(path, "show")[2:7] == ["Contents", "Facts 1", "The lease 2", "a 2", "Facts 3"]


@pytest.mark.parametrize(
    ("opening", "flags", "title"),
    [("", ["--toc"], "Contents"), ("## Table of Contents\n[toc]", [], "Table of Contents")],
)
def test_without_libreoffice_the_contents_are_links_to_the_headings(tmp_path, monkeypatch, opening, flags, title):
    monkeypatch.setenv("PATH", str(tmp_path))
    document = docx.Document(make_docx(tmp_path, f"# Memo\n\n{opening}\n\n{SECTIONS}", *flags))
    assert [each.text.strip() for each in document.paragraphs[:6]] == [
        "Memo",
        title,
        "Facts",
        "The lease",
        "a",
        "Facts",
    ]
    body = document.element.body
    assert body.xpath(".//w:hyperlink/@w:anchor") == body.xpath(".//w:bookmarkStart/@w:name") != []
    assert body.xpath(".//w:instrText")[0].text.startswith(" TOC ")

"""The redline script finds text, and counts clauses, as `read` shows them."""

import docx
import pytest
from docx.oxml import parse_xml

from support.skills import compare, make_docx, redline, run_script, text, words
from support.word_files import NAMESPACES, field, p, r, val

UP = val("vertAlign", "superscript")
AREA = p(r("The unit has 40 m") + r("2", UP) + r(" of storage."))
DEPOSIT = p(r("Pay $4,500") + r("2", UP) + r(" now and $4,500 later."))
LIST_FIELD = field(r" LISTNUM NumberDefault \l 6 ")
DUTIES = p(r("Tenant must ") + LIST_FIELD + r(" insure and ") + LIST_FIELD + r(" repair."))


def source(folder, body):
    document = docx.Document()
    document.styles.add_style("Mark", docx.enum.style.WD_STYLE_TYPE.CHARACTER).font.superscript = True
    document.element.body[:0] = list(parse_xml(f"<w:body {NAMESPACES}>{body}</w:body>"))
    document.save(folder / "source.docx")
    return folder / "source.docx"


@pytest.mark.parametrize(
    ("body", "find", "replace", "marked"),
    [
        (AREA, "40 m² of", "55 m² of", "{--40--}[Us]{++55++}[Us] m² of"),
        (AREA, "40 m2 of", "55 m2 of", "{--40--}[Us]{++55++}[Us] m² of"),
        (AREA, "40 m<sup>2</sup>", "55 m^2^", "{--40--}[Us]{++55++}[Us] m² of"),
        (AREA, "m²", "m³", "m{--²--}[Us]{++³++}[Us] of"),
        (AREA, "m²", "acres", "{--m²--}[Us]{++acres++}[Us] of"),
        (DEPOSIT, "$4,500² now", "$5,000² now", "{--$4,500--}[Us]{++$5,000++}[Us]² now"),
        (p(r("Cap $9") + r("1", val("rStyle", "Mark"))), "$9¹", "$8¹", "{--$9--}[Us]{++$8++}[Us]¹"),
        (p(r("10") + r("2", UP) + r(" or 102")), "10²", "10³", "10{--²--}[Us]{++³++}[Us] or 102"),
        (p('<w:r><w:sym w:font="Wingdings" w:char="F0A8"/></w:r>' + r(" Yes")), "☐ Yes", "☐ No", "☐ {--Yes--}"),
        (p(r("Rate ") + r("£", '<w:rFonts w:ascii="Symbol"/>') + r(" 5%")), "≤ 5%", "≤ 6%", "≤ {--5%--}"),
        (p(r("Pay") + r(" twice", "<w:vanish/>") + r(" now")), "Pay{hidden:  twice} now", "Pay twice", "{-- now--}"),
        (p(r("Net\u200e 30 days")), "Net 30", "Net 60", "Net {--30--}"),
        (DUTIES, "(ii) repair", "(ii) paint", "(ii) {--repair--}[Us]{++paint++}[Us]"),
        (DUTIES, "(i) insure and (ii)", "(ii)", "{--(i) insure and --}[Us](i) repair"),
    ],
)
def test_text_is_found_as_it_reads(tmp_path, body, find, replace, marked):
    original = source(tmp_path, body)
    result = redline(tmp_path, original, [{"find": find, "replace": replace}])
    assert marked in text(result)
    assert text(result, "reject") == text(original)


def test_a_note_mark_does_not_hide_an_amount_from_a_change_to_all(tmp_path):
    result = redline(tmp_path, source(tmp_path, DEPOSIT), [{"find": "$4,500", "replace": "$5,000", "all": True}])
    assert words(result, "accept") == ["Pay $5,000² now and $5,000 later."]


def test_a_new_raised_figure_is_a_real_superscript(tmp_path):
    result = redline(tmp_path, source(tmp_path, AREA), [{"find": "storage", "replace": "space³"}])
    runs = docx.Document(result).element.xpath("//w:ins/w:r")
    assert [(run.text, bool(run.xpath("w:rPr/w:vertAlign"))) for run in runs] == [("space", False), ("3", True)]


def test_an_export_reads_the_same_and_revises_cleanly(tmp_path, capsys):
    original = source(tmp_path, AREA + DEPOSIT + DUTIES)
    run_script("docx/redline.py", original, "--export")
    exported = capsys.readouterr().out
    assert exported.strip() == text(original)
    (tmp_path / "revised.md").write_text(exported.replace("40", "55"))
    result = compare(tmp_path, original, tmp_path / "revised.md")
    assert text(result) == text(original).replace("40", "{--40--}[Us]{++55++}[Us]")


def test_a_section_break_does_not_shift_the_clause_that_an_edit_names(tmp_path):
    numbered = val("pStyle", "ListNumber")
    body = p(r(""), numbered + "<w:sectPr/>") + p("Rent is due.", numbered) + p("Tax is due.", numbered)
    result = redline(tmp_path, source(tmp_path, body), [{"find": "due", "in": "2.", "replace": "waived"}])
    assert words(result, "accept") == ["1. Rent is due.", "2. Tax is waived."]


@pytest.mark.parametrize(
    ("find", "replace", "result"),
    [
        ("**Price*** is a*b*c of *list*", "**Price*** is a*b*d of *list*", "Price* is a*b*d of list per unit.*"),
        ("*** is a*b*c of *list", "*** was a*b*c of *list", "Price* was a*b*c of list per unit.*"),
        ("of *list", "off *list", "Price* is a*b*c off list per unit.*"),
        ("a*b*c", "a*e*c", "Price* is a*e*c of list per unit.*"),
        ("list* per unit.*", "list* per case.*", "Price* is a*b*c of list per case.*"),
        ("Price* is", "**Cost** is", "Cost is a*b*c of list per unit.*"),
    ],
)
def test_a_quotation_may_mix_the_documents_own_stars_with_emphasis(tmp_path, find, replace, result):
    source = make_docx(tmp_path, r"**Price**\* is a\*b\*c of *list* per unit.\*")
    redline(tmp_path, source, [{"find": find, "replace": replace}], "--clean", tmp_path / "clean.docx")
    assert docx.Document(tmp_path / "clean.docx").paragraphs[0].text == result

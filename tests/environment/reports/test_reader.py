"""The report's way from a verdict to its evidence, and its rendering of deliverables, in a browser."""

import docx
import openpyxl
import pytest
from playwright.sync_api import expect

from harvey_lab.records.model import Work
from harvey_lab.reports import publish
from lab_rubric.criteria import Deliverable
from parse_doc import markup, parse
from support.browser import PHONE
from support.run_folders import FINGERPRINT, add_rollout, criterion, start_run

pytestmark = pytest.mark.slow

FILLER = "\n\n".join(f"{n}. This paragraph says nothing that bears on the point, at some length." for n in range(400))
MEMO = (
    f"# Advice\n\n{FILLER}\n\nThe tenant’s **notice** was\nlate, so $4,500 is due.\n\n{FILLER}\n\nA late fee applies."
)


@pytest.fixture
def show(tmp_path, page):
    """Opens the report of one rollout with these files, each a text or a `Deliverable`'s fields."""

    def open_report(files, results=(), **fields):
        rollout = add_rollout(start_run(tmp_path, ["tax/a"]), "tax/a", "F", criteria_results=results, **fields)
        files = {name: {"text": file} if isinstance(file, str) else file for name, file in files.items()}
        rollout.save_work(Work(deliverables=[Deliverable(name=name, status="ok", **files[name]) for name in files]))
        publish(tmp_path)
        page.goto((tmp_path / "report.html").as_uri() + "#rollout=tax/a/1")
        expect(page.locator("#pane")).not_to_contain_text("Loading…")
        return page.locator(".paper")

    return open_report


def failed(reasoning, position=1, **fields):
    return criterion(position, "F", reasoning=reasoning).model_copy(update=fields)


def test_a_quotation_is_highlighted_and_one_click_away_beside_its_verdict(show, page):
    show({"memo.md": MEMO}, [failed("""It's said that 'the tenant's notice was late', but never "void ab initio".""")])
    quote = page.locator(".criterion .quote")
    expect(quote).to_have_text(["'the tenant's notice was late'"])
    expect(page.locator("mark.quoted").first).not_to_be_in_viewport()
    quote.click()
    expect(page.locator("mark.current").first).to_be_in_viewport()
    expect(quote).to_be_in_viewport()
    expect(page.locator("mark.current")).to_have_text(["The tenant’s", "notice", "was late"])
    assert quote.bounding_box()["x"] < page.locator(".paper").bounding_box()["x"]


def test_a_quotation_is_found_as_judges_write_it_and_only_if_it_is_there(show, page):
    change = markup.deleted("ten", "Ann") + markup.inserted("thirty", "Ann")
    text = f"Pay within {change} days of the invoice.\n\nThe cap is $2,500,000 for 5 days, whatever the parties agree."
    found = [
        "“within thirty days”",
        "'within ten days'",
        f'"within {change} days"',
        "‘Pay within thirty … whatever the parties agree’",
        "$2,500,000",
    ]
    half_true = [
        '"Pay within thirty days … or forfeit the deposit"',
        '"The cap is $2,500,000 ... never"',
        '"whatever the parties agree … Pay within thirty"',
    ]
    show(
        {"memo.docx": text},
        [failed(" and ".join([*found, "$2,500", "5%", '"the part"', '"within sixty days"', *half_true]))],
    )
    expect(page.locator(".quote")).to_have_text(found)


def test_a_criterion_names_its_files_and_leads_only_into_them(show, page):
    files = {"letter.md": f"The rent is late.\n\n{FILLER}", "memo.md": "The rent is late."}
    show(files, [failed('It says "rent is late".', files=("memo.md",))])
    names = page.locator(".criterion .files button")
    expect(names).to_have_text(["memo.md"])
    names.click()
    expect(page.get_by_role("heading", name="memo.md")).to_be_in_viewport()
    page.locator(".quote").press("Enter")
    expect(page.locator("article:has(mark.found) h3")).to_have_text(["memo.md"])


def test_the_text_can_be_searched_in_either_view(show, page):
    paper = show({"memo.md": MEMO})
    page.keyboard.press("/")
    page.keyboard.type("LATE")
    expect(page.locator(".tally")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.get_by_text("fee applies")).to_be_in_viewport()
    page.get_by_role("button", name="Raw text").click()
    expect(paper).to_contain_text("The tenant’s **notice** was")
    expect(page.locator(".tally")).to_have_text("2 of 2")
    expect(page.locator("mark.current")).to_be_in_viewport()
    page.get_by_role("button", name="Raw text").click()
    for query, tally in (("tenant's notice was late", "1 of 1"), ("$4,500", "1 of 1"), ("(.*", "Not found")):
        page.get_by_label("Search the text").fill(query)
        expect(page.locator(".tally")).to_have_text(tally)
    expect(page.locator("mark")).to_have_count(0)


def test_search_finds_a_redline_as_it_was_and_as_it_will_be(show, page):
    days = markup.deleted("ten", "Ann") + markup.inserted("thirty", "Ann")
    fee = f"$1{markup.deleted('0', 'Bo')}{markup.inserted('5', 'Bo')}0"
    show({"markup.docx": f"Pay within {days}{markup.comment('Why?', 'Bo')} days a fee of {fee}."})
    for query, tally in (
        ("within thirty days", "1 of 1"),
        ("within ten days", "1 of 1"),
        ("$150", "1 of 1"),
        ("pay", "1 of 1"),
        ("ten thirty", "Not found"),
    ):
        page.get_by_label("Search the text").fill(query)
        expect(page.locator(".tally")).to_have_text(tally)


def test_clauses_keep_their_numbers_and_a_checks_pattern_is_folded_away(show, page):
    reason = r"Nothing in memo.docx matches /(?i)\b48\b|forty-eight/."
    paper = show(
        {"memo.docx": "3. Fees\n\n7. Term ___ of _x_\n\n    (a) Notice"}, [failed(reason, decided_by="check", votes=())]
    )
    expect(paper).to_have_text("3. Fees 7. Term ___ of _x_ (a) Notice")
    expect(page.locator(".criterion .prose").last).to_have_text(
        "Nothing in memo.docx matches the wording that is looked for."
    )
    expect(page.locator(".pattern code")).to_be_hidden()


def test_a_cell_may_have_two_lines_and_a_wide_sheet_uses_a_wide_screen(show, page, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Party\nand address", *(f"Column {n}" for n in range(13))], ["Alder", *range(13)]):
        book.active.append(row)
    book.save(tmp_path / "fees.xlsx")
    page.set_viewport_size({"width": 1920, "height": 900})
    paper = show({"fees.xlsx": parse(tmp_path / "fees.xlsx").text})
    page.get_by_role("tab", name="What the judge read").click()
    expect(paper.locator("table")).to_have_count(1)
    expect(paper.locator("td").first).to_have_text("Party and address")
    expect(paper.locator("td").last).to_be_in_viewport(ratio=0.99)


def test_both_places_are_kept_across_tabs_and_after_closing(show, page):
    show({"memo.md": MEMO}, [*(failed("No.", n) for n in range(40)), failed('See "notice was late".', 40)])
    page.locator(".quote").click()
    for tab in ("Transcript", "What the judge read", "Verdicts"):
        page.get_by_role("tab", name=tab).click()
    page.get_by_role("button", name="Close").click()
    page.locator("#list tbody tr").click()
    expect(page.locator(".quote")).to_be_in_viewport()
    expect(page.locator("mark.current").first).to_be_in_viewport()


def test_on_a_phone_back_returns_to_the_verdict_and_then_closes_the_panel(show, page):
    page.set_viewport_size(PHONE)
    show({"memo.md": MEMO}, [*(failed("No.", n) for n in range(40)), failed('See "notice was late".', 40)])
    page.locator(".quote").click()
    expect(page.locator("mark.current").first).to_be_in_viewport()
    page.go_back()
    expect(page.locator(".quote")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#list tbody tr")).to_be_in_viewport()


def test_a_word_file_looks_like_a_document_and_what_was_typed_stays_as_typed(show, tmp_path):
    typed = ["**not bold** ~~nor struck~~ <u>nor this</u> {++nor new++}", "# No heading", "$5** or $6**, [**] or [**]"]
    file = docx.Document()
    file.add_heading("Fees", 1)
    paragraph = file.add_paragraph()
    for style in ("bold", "italic", "underline"):
        setattr(paragraph.add_run(style), style, True)
    both = paragraph.add_run(" both")
    both.bold = both.italic = True
    for text in typed:
        file.add_paragraph(text)
    table = file.add_table(2, 2)
    for cell, text in zip([*table.row_cells(0), *table.row_cells(1)], ["Item", "Fee", "a | b", "1\n2"], strict=True):
        cell.text = text
    file.save(tmp_path / "memo.docx")
    paper = show({"memo.docx": parse(tmp_path / "memo.docx").text})
    expect(paper.get_by_role("heading")).to_have_text(["Fees"])
    for tag, texts in {"strong": ["bold", "both"], "em": ["italic", "both"], "u": ["underline"], "s, ins": []}.items():
        expect(paper.locator(tag)).to_have_text(texts)
    expect(paper.locator("p")).to_have_text(["bolditalicunderline both", *typed])
    expect(paper.locator("th, td")).to_have_text(["Item", "Fee", "a | b", "1 2"])


def test_a_workbook_is_a_grid_with_its_formulas(show):
    rows = ["## Sheet: Fees", "A1:C1 (merged): Fees", "A2: Alder | C2: $5", "B3: x | y", "[Formula] C2: =A9*B9*2"]
    paper = show({"fees.xlsx": "\n".join(rows)})
    expect(paper.locator("thead th")).to_have_text(["", "A", "B", "C"])
    expect(paper.locator("tbody tr").nth(1).locator("td")).to_have_text(["Alder", "", "$5"])
    expect(paper.locator("tbody tr").nth(2).locator("td")).to_have_text(["", "x | y", ""])
    expect(paper.locator("td").first).to_have_attribute("colspan", "3")
    expect(paper).to_contain_text("[Formula] C2: =A9*B9*2")


def test_a_hostile_deliverable_stays_text_and_cannot_bury_the_page(show, page):
    attacks = [
        "<img src=x onerror=alert(1)><script>alert(1)</script><a href='javascript:alert(1)'>a</a>",
        "[click](javascript:alert) ![x](http://127.0.0.1:9/x.png) <u onclick=alert(1)>u</u>",
        "{++" * 20_000 + "**a " * 20_000,
        ">" * 20_000,
        "*a " * 2_000 + "a* " * 2_000,
        "|a" * 20_000 + "\n|---|\n" + "|b|\n" * 2_000,
        "The end, with {--a change--}[<b>Eve</b>].",
    ]
    paper = show({"memo.md": "\n\n".join(attacks)})
    expect(paper).to_contain_text(attacks[0])
    expect(paper).to_contain_text("[click](javascript:alert)")
    expect(paper.locator("a, img, script, b, [onclick], [onerror]")).to_have_count(0)
    expect(paper.locator("del")).to_have_text("a change<b>Eve</b>")
    assert paper.locator("*").count() < 5_000


def test_a_redline_has_a_key_and_each_label_stays_on_the_line_of_its_change(show, page):
    changes = (
        markup.deleted("old words " + "x" * (n % 9), "Vendor Counsel")
        + markup.inserted("**new words** ", "Marlowe LLP")
        for n in range(40)
    )
    paper = show({"markup.docx": " ".join(changes) + markup.comment("Why?", "Bo")})
    for word in ("Inserted", "Deleted", "Comment"):
        expect(page.locator(".key")).to_contain_text(word)
    expect(paper.locator("del .author, ins .author")).to_have_text(["Vendor Counsel", "Marlowe LLP"] * 40)
    stranded = """labels => labels.filter(label => {
        const before = new Range();
        before.selectNode(label.previousSibling);
        return label.getBoundingClientRect().left < [...before.getClientRects()].at(-1).right - 1;
    }).length"""
    for width in (1440, 1100, 1000):
        page.set_viewport_size({"width": width, "height": 900})
        assert paper.locator(".author").evaluate_all(stranded) == 0


def test_where_changes_were_accepted_the_text_is_what_the_judge_read(show, page):
    accept = FINGERPRINT.model_copy(update={"judge": {"tracked_changes": "accept"}})
    redline = f"Pay in {markup.deleted('ten', 'Ann')}{markup.inserted('thirty', 'Ann')} days."
    results = [failed('Not "Pay in ten".'), failed('It struck "Pay in ten".', 2, changes_shown=True)]
    paper = show({"a.docx": {"text": redline, "accepted_text": "Pay in thirty days."}}, results, fingerprint=accept)
    expect(paper).to_have_text("Pay in thirty days.")
    expect(page.locator("option:checked", has_text="Changes")).to_have_text("Changes accepted, as judged")
    page.get_by_role("button", name="Raw text").click()
    expect(paper).to_have_text("Pay in thirty days.")
    page.get_by_role("button", name="Raw text").click()
    page.locator(".quote").click()
    expect(paper.locator("del mark.current")).to_have_text("ten")

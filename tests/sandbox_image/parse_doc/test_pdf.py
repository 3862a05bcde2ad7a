import io

import pypdfium2
import pytest

from parse_doc import Options, ParseError, parse_bytes
from support.pdfs import pdf_with, text_at
from support.word_files import docx, p

SCAN = "q 612 0 0 792 0 0 cm BI /W 2 /H 2 /BPC 8 /CS /G /F /AHx ID 00FFFF00> EI Q "


def read(data, **options):
    return parse_bytes(data, "file.pdf", Options(**options))


def test_an_empty_cell_leaves_the_next_in_its_column():
    cells = [(72, 700, "Claimant"), (250, 700, "Paid"), (400, 700, "Owed"), (400, 686, "800"), (72, 686, "Birch LLP")]
    head, row = read(pdf_with("".join(text_at(*cell) for cell in cells))).text.split("\n")[2:]
    assert row.startswith("Birch LLP  ")
    assert row.index("800") == head.index("Owed")


def test_pages_paragraphs_and_hyphens_are_kept():
    first = text_at(72, 700, "The “Cap” is non-") + text_at(72, 687, "refundable.") + text_at(72, 650, "Next.")
    text = read(pdf_with(first, text_at(72, 700, "Signed"))).text
    assert text == "## Page 1\n\nThe “Cap” is non-\nrefundable.\n\nNext.\n\n## Page 2\n\nSigned"


def test_a_landscape_page_reads_along_its_lines():
    content = "0 1 -1 0 612 0 cm " + text_at(72, 500, "first line") + text_at(72, 487, "second line")
    assert read(pdf_with(content, page="/Rotate 90")).text.endswith("first line\nsecond line")


@pytest.mark.parametrize(
    "content",
    [
        text_at(72, 600, "secret", before="1 g"),
        text_at(72, 600, "secret", before="3 Tr"),
        text_at(72, 600, "secret", size=1),
        text_at(900, 600, "secret"),
        text_at(72, 600, "secret") + "60 590 100 30 re f",
    ],
    ids=["white", "unpainted", "tiny", "off the page", "blacked out"],
)
def test_text_that_leaves_no_mark_is_hidden(content):
    data = pdf_with(text_at(72, 700, "Seen") + content)
    assert (read(data).text, read(data).hidden_chars) == ("## Page 1\n\nSeen", 6)
    assert "{hidden: secret}" in read(data, hidden=True).text


def test_white_on_a_dark_band_is_kept():
    assert "Heading" in read(pdf_with("60 590 200 30 re f " + text_at(72, 600, "Heading", before="1 g"))).text


def test_notes_and_filled_fields_are_read():
    note = "<< /Subtype /Text /Rect [0 0 9 9] /T (Dana) /Contents (Check the date) >>"
    field = "<< /Subtype /Widget /FT /Tx /T (name) /V (Birch LLP) /F 4 /DA (/F1 11 Tf 0 g) /Rect [150 695 300 712] >>"
    form = "/AcroForm << /Fields [] /DR << /Font << /F1 3 0 R >> >> >>"
    text = read(pdf_with(text_at(72, 700, "Name:"), page=f"/Annots [{note} {field}]", catalog=form)).text
    assert "Birch LLP" in text
    assert text.count("Check the date") == 1
    assert "{>>Dana: Check the date<<}" in text


def test_one_scanned_page_among_others_is_named():
    data = pdf_with(text_at(72, 700, "Cover"), SCAN + text_at(400, 770, "Filed 05/06/27"))
    assert "## Page 2\n\nFiled 05/06/27\n\n[A scanned page" in read(data, deliverable=True).text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf_with(SCAN), "scanned"),
        (
            pdf_with("", trailer=f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >>"),
            "encrypted",
        ),
        (pdf_with("")[:60], "corrupt"),
    ],
    ids=["scanned", "encrypted", "cut short"],
)
def test_a_pdf_with_no_text_to_give_says_why(data, cause):
    with pytest.raises(ParseError, match=cause):
        read(data, deliverable=True)


def numbered(lines, first=1):
    return "".join(
        text_at(40, 720 - 24 * index, str(first + index).rjust(2)) + text_at(100, 720 - 24 * index, line)
        for index, line in enumerate(lines)
    )


@pytest.mark.parametrize("first", [1, 95])
def test_the_numbers_of_a_transcript_are_marked_apart_from_its_words(first):
    lines = ["Q. Did you pay within", "4 days of the notice?", *["A. Yes."] * 23]
    text = read(pdf_with(numbered(lines, first) + text_at(300, 60, "7"))).text
    assert " ".join(text.split()).startswith(
        f"## Page 1 [line {first}] Q. Did you pay within [line {first + 1}] 4 days of the notice? [line"
    )
    assert text.count("[line ") == 25 and text.endswith(" 7")


def test_a_single_spaced_line_on_pleading_paper_keeps_a_number_that_starts_it():
    content = numbered(["shall pay within", *[""] * 27]) + text_at(100, 708, "2 days, or else")
    assert " ".join(read(pdf_with(content)).text.split()) == "## Page 1 [line 1] shall pay within 2 days, or else"


def test_a_margins_numbers_may_all_be_drawn_before_the_text():
    margin = "".join(text_at(40, 720 - 24 * index, index + 1) for index in range(28))
    body = "".join(text_at(90, 716 - 13.3 * index, f"shall pay item{index}") for index in range(48))
    words = [word for word in read(pdf_with(margin + body)).text.split()[3:] if word != "[line" and word[-1] != "]"]
    assert " ".join(words) == " ".join(f"shall pay item{index}" for index in range(48))


def test_a_margin_may_number_only_every_fifth_line():
    body = "".join(text_at(90, 720 - 20 * index, "30 days after" if index == 6 else "shall pay") for index in range(20))
    margin = "".join(text_at(40, 740 - 20 * number, number) for number in (5, 10, 15, 20))
    text = " ".join(read(pdf_with(body + margin)).text.split())
    assert text.count("[line ") == 4 and "pay [line 5] shall pay shall pay 30 days" in text


def test_the_numbered_rows_of_a_table_are_not_taken_for_line_numbers():
    assert "[line" not in read(pdf_with(numbered([f"Lease of unit {unit}" for unit in range(28)]))).text


def test_a_source_gives_its_attachments_and_a_deliverable_only_those_of_a_portfolio():
    for catalog, deliverable, shown in (("", False, True), ("", True, False), ("/Collection << >>", True, True)):
        bundle = pypdfium2.PdfDocument(pdf_with(text_at(72, 700, "Cover"), catalog=catalog))
        bundle.new_attachment("<1>Side letter.docx").set_data(docx(p("The fee is waived.")))
        bundle.new_attachment("Lost.docx")
        bundle.save(file := io.BytesIO())
        text = read(file.getvalue(), deliverable=deliverable).text
        assert ("## Attachment: Side letter.docx\n\nThe fee is waived." in text) == shown

"""Scans, pictures, Outlook messages and older Office files are read as sources, and never as deliverables."""

import io
from email.message import EmailMessage

import pptx
import pytest
from compressed_rtf import compress
from PIL import Image

from parse_doc import Options, ParseError, ProgramError, limits, may_need_program, parse_bytes
from parse_doc.programs import OCR_MARK
from support.firm_files import compound_file, converted, message, picture_of, saved_as, scan
from support.pdfs import pdf_with, text_at
from support.sandboxes import docx_bytes
from support.word_files import docx, members, p, r, tracked, zipped
from support.workbooks import altered, saved, sheet_with

RENT = "The rent is $7,250 a month."
RTF = rb"{\rtf1\ansi The caf\'e9 lease ends in May.\par}"
STAMP = text_at(90, 770, "Case 1:27-cv-00412 Document 3 Filed 05/06/27")
MIDNIGHT = 133_852_608_000_000_000
"""On 1 March 2025, as Windows counts."""
SOURCES = {
    "a.png": saved_as(picture_of(RENT), "PNG"),
    "a.pdf": scan(picture_of(RENT)),
    "a.rtf": RTF,
    "a.doc": compound_file({"WordDocument": b"x"}),
    "a.xls": compound_file({"Workbook": b"x", "MBD1": {"WordDocument": b"x"}}),
    "a.odp": zipped({"mimetype": "application/vnd.oasis.opendocument.presentation"}),
}


def text_of(data, name="file"):
    return parse_bytes(data, name).text


def outlook(values, **more):
    return text_of(compound_file(message(values, **more)))


def mail_with(data, kind, **options):
    mail = EmailMessage()
    mail["From"] = "ann@example.com"
    mail.set_content("See this.")
    mail.add_attachment(data, *kind.split("/"), **options)
    return bytes(mail)


@pytest.fixture
def no_programs(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def test_a_stamped_scan_gives_its_stamp_once_and_its_picture_by_ocr():
    text = text_of(scan(picture_of(RENT, "{++Typed++}"), STAMP))
    assert text.count("Document 3") == 1
    assert f"Filed 05/06/27\n\n{OCR_MARK}\n\n{RENT}" in text
    assert "{++" not in text


def test_a_scan_is_read_as_its_page_is_turned_and_without_what_is_blacked_out():
    lying = picture_of(RENT).crop((0, 0, 1224, 946)).rotate(90, expand=True)
    assert RENT in text_of(scan(lying, STAMP, page="/Rotate 90"))
    text = text_of(scan(picture_of("Deposit paid.", RENT), "60 660 400 30 re f"))
    assert "Deposit paid." in text and "7,250" not in text


@pytest.mark.parametrize(
    "data",
    [
        scan(picture_of(RENT), text_at(72, 700, RENT, 14, before="3 Tr")),
        pdf_with("q 90 0 0 40 72 740 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q " + text_at(72, 700, RENT)),
    ],
    ids=["with the scanner's own OCR", "a short letter with a logo"],
)
def test_a_page_that_has_its_text_needs_no_ocr(data, no_programs):
    assert text_of(data) == f"## Page 1\n\n{RENT}"


def test_a_fax_is_read_page_by_page():
    first, second = (
        picture_of(line).crop((0, 100, 800, 300)).point(lambda grey: 255 * (grey > 128), "1")
        for line in (RENT, "Signed.")
    )
    fax = saved_as(first, "TIFF", save_all=True, append_images=[second], compression="group4")
    assert text_of(fax) == f"## Page 1\n\n{OCR_MARK}\n\n{RENT}\n\n## Page 2\n\n{OCR_MARK}\n\nSigned."


def test_a_photograph_is_read_the_way_up_that_it_says():
    turned, tags = picture_of(RENT).crop((0, 100, 800, 300)).rotate(90, expand=True), Image.Exif()
    tags[0x0112] = 6
    assert text_of(saved_as(turned, "JPEG", exif=tags)) == f"{OCR_MARK}\n\n{RENT}"


@pytest.mark.slow
def test_a_page_that_was_scanned_upside_down_is_read():
    lines = [f"The tenant shall keep the {part} in good repair at all times." for part in ("roof", "walls", "drains")]
    assert lines[1] in text_of(scan(picture_of(*lines * 3).rotate(180)))


def test_too_many_scanned_pages_are_refused_before_any_is_read(monkeypatch, no_programs):
    monkeypatch.setattr(limits, "MAX_SCANNED_PAGES", 1)
    page = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI Q"
    with pytest.raises(ParseError, match="limit of 1 scanned pages"):
        text_of(pdf_with(page, page))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["doc", "rtf", "odt"])
def test_an_older_word_file_keeps_its_changes_and_hides_what_was_hidden(tmp_path, suffix):
    body = p(r("Müller pays in ") + tracked("ins", r("sixty")) + r(" days.") + r(" Secret", "<w:vanish/>"))
    source = altered(
        docx_bytes(), part="word/document.xml", added={"word/document.xml": members(body)["word/document.xml"]}
    )
    parsed = parse_bytes(converted(tmp_path, "a.docx", source, suffix), "renamed.docx")
    assert (parsed.text, parsed.kind) == ("Müller pays in {++sixty++}[Ann] days.", suffix)


@pytest.mark.slow
def test_an_older_workbook_keeps_its_formats_and_formulas(tmp_path):
    sheet = sheet_with({"A1": 1200.5, "B1": "=A1*2"})
    sheet["B1"].number_format = '"$"#,##0.00'
    text = text_of(converted(tmp_path, "a.xlsx", saved(sheet), "xls"))
    assert text == "## Sheet: Fees\nA1: 1200.5 | B1: $2,401.00\n[Formula] B1: =A1*2"


@pytest.mark.slow
def test_an_older_deck_is_read(tmp_path):
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[5]).shapes.title.text = "Closing steps"
    deck.save(file := io.BytesIO())
    assert "Closing steps" in text_of(converted(tmp_path, "a.pptx", file.getvalue(), "ppt"))


@pytest.mark.slow
def test_a_damaged_older_file_is_refused_as_the_files_fault():
    with pytest.raises(ParseError, match="damaged") as raised:
        text_of(SOURCES["a.odp"])
    assert not isinstance(raised.value, ProgramError)


@pytest.mark.parametrize(
    ("data", "package"),
    [
        *zip(
            SOURCES.values(),
            ["tesseract-ocr"] * 2 + [f"libreoffice-{part}" for part in ("writer", "writer", "calc", "impress")],
            strict=True,
        ),
        (mail_with(SOURCES["a.pdf"], "application/pdf", filename="lease.pdf"), "tesseract-ocr"),
    ],
    ids=[*SOURCES, "attached"],
)
def test_an_absent_program_is_named_with_the_command_that_installs_it(data, package, no_programs, tmp_path):
    with pytest.raises(ProgramError, match=f"apt-get install {package}"):
        text_of(data)
    (tmp_path / "unnamed").write_bytes(data)
    assert may_need_program(tmp_path / "unnamed")


def test_ordinary_files_are_known_to_need_no_program(tmp_path):
    for data in (docx(p("a")), b"A note", mail_with(b"a,b", "text/csv", filename="a.csv")):
        (tmp_path / "file").write_bytes(data)
        assert not may_need_program(tmp_path / "file")


def test_a_logo_in_a_signature_is_not_read_by_ocr(no_programs):
    assert text_of(mail_with(SOURCES["a.png"], "image/png", disposition="inline", cid="<logo>")).endswith("[image]")


@pytest.mark.parametrize("name", [*SOURCES, "a.msg"])
def test_a_deliverable_is_never_converted(name, no_programs):
    data = SOURCES.get(name) or compound_file(message({0x1000: "Memo"}))
    with pytest.raises(ParseError, match=r"save it as|only (in )?a source"):
        parse_bytes(data, name, Options(deliverable=True))


def test_what_is_attached_to_a_deliverable_is_not_converted_either(no_programs):
    mail = mail_with(RTF, "application/rtf", filename="a.rtf")
    assert "[Not read: the file is a legacy" in parse_bytes(mail, "a.eml", Options(deliverable=True)).text


def test_an_outlook_message_reads_as_its_email_does():
    inner = message({0x0037: "Earlier", 0x1000: "We offer $9."}, header=24)
    text = outlook(
        {
            0x0C1A: "Zoë Alder",
            0x0C1F: "/O=FIRM/CN=ZOE",
            0x5D01: "zoe@example.com",
            0x0037: "Müller – cap",
            0x0039: MIDNIGHT,
            0x1000: "The plain version",
            0x1013: "<p>The “cap” is <s>£4m</s> £5m.</p>".encode("cp1252"),
            0x3FDE: 1252,
        },
        recipients=[{0x3001: "Lee", 0x39FE: "lee@example.com", 0x0C15: 1}, {0x3003: "bo@example.com", 0x0C15: 2}],
        attachments=[
            {0x3707: "fées.docx", 0x3701: docx(p("Fees are fixed."))},
            {0x3707: "logo.png", 0x3701: SOURCES["a.png"], 0x3714: 4},
            {0x3001: "Earlier", 0x3701: inner},
        ],
    )
    assert text == (
        "From: Zoë Alder <zoe@example.com>\nTo: Lee <lee@example.com>\nCc: bo@example.com\n"
        "Date: Sat, 01 Mar 2025 00:00:00 +0000\nSubject: Müller – cap\n\nThe “cap” is ~~£4m~~ £5m.\n\n"
        "## Attachment: fées.docx\n\nFees are fixed.\n\n[image]\n\n"
        "## Attached message: Earlier\n\nSubject: Earlier\n\nWe offer $9."
    )


def test_an_outlook_meeting_gives_its_time_and_place():
    tree = message({0x001A: "IPM.Schedule.Meeting.Request", 0x0060: MIDNIGHT, 0x8001: "Room 9", 0x1000: "Agenda"})
    tree["__nameid_version1.0"] = {"__substg1.0_00030102": bytes.fromhex("0385000006000000 0882000008000100")}
    assert text_of(compound_file(tree)) == "Starts: 2025-03-01 00:00 UTC\nWhere: Room 9\n\nAgenda"


@pytest.mark.slow
def test_an_outlook_body_that_is_only_rich_text_is_read():
    assert outlook({0x1009: compress(RTF)}).endswith("The café lease ends in May.")

from email.message import EmailMessage

import pytest
from asn1crypto import cms

from parse_doc import Options, ParseError, parse_bytes
from support.workbooks import saved, sheet_with


def email(body="Please see below.", **content):
    message = EmailMessage()
    message["From"], message["To"] = "Zoë Alder <zoe@example.com>", "lee@example.com"
    message["Subject"] = "Re: Müller – the indemnity cap, and a subject long enough to be folded over a second line"
    message.set_content(body, **content)
    return message


def read(message, **options):
    return parse_bytes(bytes(message), "note.eml", Options(**options))


@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
def test_headers_and_body_are_decoded(cte, charset):
    message = email("The cap is £5m, per § 9.", cte=cte, charset=charset)
    assert read(message).text == (
        f"From: Zoë Alder <zoe@example.com>\nTo: lee@example.com\nSubject: {message['Subject']}\n\n"
        "The cap is £5m, per § 9."
    )


def test_loose_headers_and_a_wrong_charset_lose_nothing():
    data = "From: Zoë Birch, Esq. (counsel)\nContent-Type: text/plain; charset=nonsense\n\n“Agreed”".encode()
    assert read(data).text == "From: Zoë Birch, Esq. (counsel)\n\n“Agreed”"


def test_only_the_html_version_is_read_with_its_lists_and_tables():
    message = email("plain version")
    message.add_alternative(
        "<style>p {}</style><p>Terms &amp; <b>fees</b>:<br>net</p><ol><li>Cap</li><li><s>Term</s></li></ol>"
        "<table><tr><td>Fee</td><td></td><td>9</td></tr></table><blockquote>Earlier</blockquote>",
        subtype="html",
    )
    body = read(message).text.split("\n\n", 1)[1]
    assert body == "Terms & fees:\nnet\n\n1. Cap\n2. ~~Term~~\n\n| Fee | | 9\n\n> Earlier"


@pytest.mark.parametrize("style", ["display: none", "color:#fff", "color: rgb(255,255,255)", "font-size:1px"])
def test_hidden_html_is_left_out_or_labelled(style):
    message = email(f'<p>Seen <span style="{style}">secret</span> too</p>', subtype="html")
    assert read(message).text.endswith("Seen too")
    assert read(message).hidden_chars == 6
    assert read(message, hidden=True).text.endswith("Seen {hidden: secret} too")


def test_attachments_are_read_by_content_and_a_bad_one_is_named():
    inner = email("Inner body")
    inner.add_attachment(saved(sheet_with({"A1": "=6*7"})), "application", "octet-stream", filename="fées.bin")
    message = email()
    message.add_attachment(b"PK\x03\x04 cut", "application", "zip", filename="broken.docx")
    message.add_attachment(inner)
    text = read(message).text
    assert "## Attachment: broken.docx\n\n[Not read: corrupt" in text
    assert "## Attached message\n\nFrom: Zoë" in text
    assert text.endswith("Inner body\n\n## Attachment: fées.bin\n\n## Sheet: Fees\nA1: 42\n[Formula] A1: =6*7")


def test_attachments_inside_attachments_stop_at_the_limit():
    message = email("innermost")
    for _ in range(8):
        data, message = bytes(message), email()
        message.add_attachment(data, "application", "octet-stream", filename="next.eml")
    text = read(message).text
    assert "innermost" not in text
    assert "[Not read: too deeply nested" in text


def test_an_encrypted_email_says_so():
    with pytest.raises(ParseError, match="encrypted"):
        read(b"From: a@example.com\nContent-Type: application/pkcs7-mime; smime-type=enveloped-data\n\nAAAA")


def test_text_that_overrides_a_hiding_style_in_words_that_we_do_not_measure_is_kept():
    body = (
        '<div style="font-size:0"><span style="font-size:medium">Sign today.</span></div>'
        '<div style="color:white"><span style="color:darkslategray">Pay tomorrow.</span></div>'
    )
    parsed = parse_bytes(f"From: a@example.com\nContent-Type: text/html\n\n{body}".encode(), "note.eml")
    assert parsed.text.endswith("Sign today.\nPay tomorrow.")


INVITE = (
    "BEGIN:VCALENDAR\r\nBEGIN:VTIMEZONE\r\nDTSTART:16010101T020000\r\nEND:VTIMEZONE\r\nBEGIN:VEVENT\r\n"
    'ORGANIZER;CN="Alder: Zoë":mailto:zoe@example.com\r\nDESCRIPTION:Agenda:\\nthe cap\r\n'
    'DTSTART;TZID="(UTC-05:00) Eastern":20270302T093000\r\nLOCATION;LANGUAGE=en-US:Suite 900\\, 1 Ma\r\n in St\r\n'
    "BEGIN:VALARM\r\nDESCRIPTION:REMINDER\r\nEND:VALARM\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
)
MEETING = "Starts: 2027-03-02 09:30 ((UTC-05:00) Eastern)\nWhere: Suite 900, 1 Main St\n"
MEETING += "Organizer: zoe@example.com (Alder: Zoë)"


def test_a_meeting_request_gives_its_time_and_place_and_its_details_once():
    message = email("Agenda: the cap")
    message.add_alternative(INVITE, subtype="calendar", cte="base64")
    assert read(message).text.split("\n\n")[1:] == [MEETING, "Agenda: the cap"]
    assert read(email(INVITE, subtype="calendar")).text.endswith(f"{MEETING}\nDetails: Agenda:\nthe cap")


def test_signed_mail_gives_its_body_and_attachments_in_either_form():
    inner = email("We accept.")
    inner.add_attachment("Term sheet", filename="terms.txt")
    content = {"content_type": "data", "content": bytes(inner)}
    fields = {"version": "v1", "digest_algorithms": [], "encap_content_info": content, "signer_infos": []}
    signed = cms.ContentInfo({"content_type": "signed_data", "content": fields}).dump()
    opaque, clear = email(signed, maintype="application", subtype="pkcs7-mime"), email("We accept.")
    clear.add_attachment("Term sheet", filename="terms.txt")
    clear.add_attachment(signed, "application", "pkcs7-signature", filename="smime.p7s")
    for message in (opaque, clear):
        assert read(message).text.endswith("line\n\nWe accept.\n\n## Attachment: terms.txt\n\nTerm sheet")

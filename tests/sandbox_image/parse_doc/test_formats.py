import json
import os
import subprocess
import sys
import zipfile

import pytest

from parse_doc import Options, ParseError, limits, parse, parse_bytes
from support.firm_files import compound_file
from support.word_files import NAMESPACES, cell, docx, members, p, r, row, table, tracked, zipped

MAIL = b"From: a@example.com\nMIME-Version: 1.0\nContent-Transfer-Encoding: base64\n\nU2VjcmV0"


def with_main(xml):
    return zipped(members("") | {"word/document.xml": xml})


def main_xml(body):
    return members(body)["word/document.xml"]


def nested_tables(depth):
    return table(row(cell(nested_tables(depth - 1)))) if depth else p("x")


def parse_doc(*arguments):
    command = [sys.executable, "-m", "parse_doc", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | {"LC_ALL": "C"})


def test_content_decides_the_format():
    assert parse_bytes(docx(p("a")), "a.txt").kind == "docx"
    assert parse_bytes(MAIL, "message").kind == "eml"
    assert parse_bytes(b"From: Ann\nTo: Bo\n\nMemo", "memo.txt").kind != "eml"


@pytest.mark.parametrize("name", ["a.docx", "a.XLSX"])
def test_text_under_an_office_name_is_a_source_but_no_deliverable(name):
    assert parse_bytes("Clause § 1".encode(), name).text == "Clause § 1"
    with pytest.raises(ParseError, match=r"not a real .* plain text"):
        parse_bytes(b"Clause 1", name, Options(deliverable=True))


def test_a_markdown_deliverable_is_not_decoded_as_mail():
    assert "Secret" not in parse_bytes(MAIL, "response.md", Options(deliverable=True)).text


@pytest.mark.parametrize(
    "xml",
    [
        main_xml(p("A and B")).replace(" and ", " & "),
        main_xml(p("A and B")).replace(" and ", "<![CDATA[ & ]]>"),
        main_xml(p("A & B")).encode("utf-16"),
        main_xml(p("A & B")).replace(
            "schemas.openxmlformats.org/wordprocessingml/2006", "purl.oclc.org/ooxml/wordprocessingml"
        ),
    ],
    ids=["bare ampersand", "cdata", "utf-16", "strict"],
)
def test_unusual_xml_opens(xml):
    assert parse_bytes(with_main(xml), "a.docx").text == "A & B"


REFUSED = {
    "encrypted": compound_file({"EncryptedPackage": b"x"}),
    "legacy Office file of another kind": compound_file({"VisioDocument": b"x"}),
    r"\.msg\) that is cut short": compound_file({"WordDocument": b"x"})[:600],
    "picture is cut short": b"\x89PNG\r\n\x1a\n",
    "too many pixels": b"GIF89a" + b"\xff" * 4 + b"\0\0\0," + bytes(4) + b"\xff" * 4 + b"\0\2",
    "zip archive, not": zipped({"a.txt": "a"}),
    "cut short": docx(p("a"))[:-30],
    "not well-formed": with_main(main_xml("<w:p>")),
    "two different parts": zipped(members(p("a")) | {"WORD/document.xml": main_xml(p("b"))}),
    "DTD": with_main(f'<!DOCTYPE w:document [<!ENTITY a "b">]><w:document {NAMESPACES}>&a;</w:document>'),
    "limit of 32 levels": docx(nested_tables(40)),
    "limit of 256 levels": docx("<w:sdt>" * 300 + "</w:sdt>" * 300),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    with pytest.raises(ParseError, match=cause):
        parse_bytes(REFUSED[cause], "a.docx")


def test_files_inside_files_are_bounded():
    data = docx(p("a"))
    for _ in range(limits.MAX_EMBEDDING + 1):
        data = docx('<w:altChunk r:id="a.docx"/>', files={"a.docx": data})
    with pytest.raises(ParseError, match="files inside files"):
        parse_bytes(data, "a.docx")


def test_a_zip_bomb_is_refused_whether_or_not_it_admits_its_size(tmp_path):
    for claimed, cause in ((limits.MAX_PART_BYTES + 1, "too large"), (100, "corrupt")):
        with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("word/document.xml", main_xml(" " * 1_000_000))
            archive.getinfo("word/document.xml").file_size = claimed
        with pytest.raises(ParseError, match=cause):
            parse(tmp_path / "a.docx")


def test_only_regular_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("pipe", "not a regular file"), ("absent", "No such file"), ("", "Is a directory")):
        with pytest.raises(ParseError, match=cause):
            parse(tmp_path / name)


@pytest.mark.parametrize(
    ("cap", "cause"), [("MAX_CPU_SECONDS = 1", "too complex"), ("MAX_MEMORY_BYTES = 60 * limits.MB", "too large")]
)
def test_passing_a_cap_is_a_refusal(tmp_path, cap, cause):
    (tmp_path / "a.docx").write_bytes(docx("<w:p/>" * 2_000_000))
    script = f"from parse_doc import cli, limits; limits.{cap}; raise SystemExit(cli.main())"
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.docx"], capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr


def test_the_command_prints_each_view(tmp_path):
    path = tmp_path / "a.docx"
    path.write_bytes(docx(p(r("§ ") + tracked("ins", r("new")) + r("x", "<w:vanish/>"))))
    assert parse_doc(path).stdout == "§ {++new++}[Ann]\n"
    assert parse_doc(path, "--changes", "accept", "--hidden").stdout == "§ new{hidden: x}\n"
    assert json.loads(parse_doc(path, "--json").stdout)["hidden_chars"] == 1


def test_the_command_refuses_in_one_line(tmp_path):
    done = parse_doc(tmp_path / "absent.docx")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)

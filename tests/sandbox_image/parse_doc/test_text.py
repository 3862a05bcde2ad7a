import random

import pytest

from parse_doc import ParseError, parse_bytes

WESTERN = "Party;Fee\nMüller & Søn;€1.200 – “net” § 4\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_western_text_is_the_same_in_any_encoding(encoding, newline):
    parsed = parse_bytes(WESTERN.replace("\n", newline).encode(encoding), "fees.csv")
    assert (parsed.text, parsed.kind) == (WESTERN, "csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Настоящий договор вступает в силу с момента его подписания обеими сторонами.\n", "cp1251"),
        ("本契約は、両当事者が署名した日から効力を生じるものとします。\n", "shift_jis"),
    ],
)
def test_another_code_page_is_refused_with_the_remedy(text, encoding):
    with pytest.raises(ParseError, match="save it as UTF-8"):
        parse_bytes(text.encode(encoding), "terms.txt")


def test_json_is_given_as_written():
    text = '{"cap": {"sum": 1.50, "note": "--"}}'
    assert parse_bytes(text.encode(), "terms.json").text == text


def test_typed_marks_are_escaped_and_undrawn_characters_counted():
    parsed = parse_bytes("{++new++}\U000e0041".encode(), "memo.md")
    assert (parsed.text, parsed.hidden_chars) == ("{\\++new++\\}", 1)


def test_white_space_is_blank():
    assert parse_bytes(b" \n", "memo.md").blank


def test_binary_data_is_refused():
    with pytest.raises(ParseError, match="binary"):
        parse_bytes(random.Random(1).randbytes(4000), "memo.txt")


@pytest.mark.parametrize("text", ["§ 5", "ÉTÉ À PARIS", "½ of ¶ 3, © 2020 ™"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_short_text_of_symbols_is_read_right(text, encoding):
    assert parse_bytes(text.encode(encoding), "note.txt").text == text


def test_an_accent_beside_curly_punctuation_is_still_western():
    text = "Il a été “créé”… à Paris."
    assert parse_bytes(text.encode("cp1252"), "note.txt").text == text

import pytest

from parse_doc import parse_bytes


def body(html, sheet=""):
    source = f"From: a@example.com\nContent-Type: text/html; charset=utf-8\n\n<style>{sheet}</style>{html}"
    return parse_bytes(source.encode(), "note.eml").text.split("\n\n", 1)[1]


@pytest.mark.parametrize(
    ("mark", "sheet"),
    [
        ("<sup>2</sup>", ""),
        ('<sup><a href="#n"><span style="vertical-align:baseline">2</span></a></sup>', ""),
        ('<span style="VERTICAL-ALIGN: Super">2</span>', ""),
        ('<span style="vertical-align:top; font-size:70%">2</span>', ""),
        ('<span style="vertical-align:4px; font-size:smaller">2</span>', ""),
        ("<sup>2</sup>", "sup { vertical-align: baseline; position: relative; top: -.5em }"),
        ('<span class="MsoFootnoteReference">2</span>', "<!-- span.MsoFootnoteReference {vertical-align:super;} -->"),
    ],
)
def test_a_superscript_does_not_join_the_number_before_it(mark, sheet):
    assert body(f"<p>$40{mark} a share</p>", sheet) == "$40² a share"


def test_aligning_a_cell_or_a_span_raises_nothing():
    cells = '<table><tr><td style="vertical-align:top;font-size:9pt">40</td></tr></table>'
    assert body(f'{cells}<span style="vertical-align:top">2</span> on the 4<sup>th</sup>') == "| 40\n\n2 on the 4th"


def test_a_signature_aligned_with_its_icons_is_not_raised():
    assert body('<img src="a.png"><span style="vertical-align:top;font-size:9pt">555 0134</span>') == "555 0134"


@pytest.mark.parametrize(
    ("word", "sheet"),
    [
        ('<span style="text-decoration: line-through">not</span>', ""),
        ('<span style="text-decoration-line:underline line-through !important">not</span>', ""),
        ('<del><s style="text-decoration:line-through">n</s><b style="text-decoration:none">ot</b></del>', ""),
        ('<span class="x msoDel">not</span>', "@font-face {font-family:A} span.msoDel {text-decoration:line-through}"),
        ("<em>not</em>", "/* old */ h1, p > em { text-decoration: red line-through }"),
        ('<i id="Old" class="a">not</i>', "#Old {text-decoration:line-through} .a {text-decoration:none}"),
        ("<i>not</i>", "@import 'a.css'; ?? {color:red} @media screen { i {text-decoration:line-through} }"),
    ],
)
def test_struck_text_is_marked(word, sheet):
    assert body(f"<p>may {word} sublet</p>", sheet) == "may ~~not~~ sublet"


@pytest.mark.parametrize(
    ("word", "sheet"),
    [
        ('<u style="text-decoration:underline">not</u>', ""),
        ('<del style="text-decoration:none">not</del>', ""),
        ('<i style="text-decoration:none">not</i>', "i {text-decoration:line-through}"),
        ("<i>not</i>", "i:hover, i::before, td i {text-decoration:line-through}"),
        ("<i>not</i>", "@media print { i {text-decoration:line-through} }"),
    ],
)
def test_text_that_is_not_drawn_struck_is_not_marked(word, sheet):
    assert body(f"<p>may {word} sublet</p>", sheet) == "may not sublet"


def test_a_struck_block_is_marked_on_each_of_its_lines():
    html = '<div style="text-decoration:line-through"><p>One <b>two</b> </p><ol><li>Three</li></ol></div>'
    assert body(html) == "~~One two~~\n\n1. ~~Three~~"


def test_a_style_sheet_hides_and_paints_as_an_inline_style_does():
    sheet = ".preview {display:none} .band {background:#123} @media (max-width:600px) { .band {display:none} }"
    assert body('<p class="preview">Secret</p><p class="band" style="color:white">Seen</p>', sheet) == "Seen"


@pytest.mark.parametrize(
    ("opening", "labels"),
    [
        ('ol type="a"', "a. b. c."),
        ('ol type="A" start="26"', "Z. AA. AB."),
        ('ol type="i" start="3"', "iii. iv. v."),
        ('ol type="a" style="list-style-type: upper-roman"', "I. II. III."),
        ('ol style="list-style: inside lower-latin"', "a. b. c."),
        ('ol style="list-style-type:decimal-leading-zero"', "01. 02. 03."),
        ('ol class="terms"', "i. ii. iii."),
        ("ol reversed", "3. 2. 1."),
        ('ol type="a" start="0"', "0. a. b."),
        ('ol style="list-style:none"', ""),
        ('ul style="list-style-type:decimal"', "1. 2. 3."),
        ('ul type="square"', "- - -"),
    ],
)
def test_a_list_keeps_its_labels(opening, labels):
    text = body(f"<{opening}>" + "<li>x</li>" * 3, "ol.terms > li {list-style-type: lower-roman}")
    assert text.replace("x", "").split() == labels.split()


def test_an_item_keeps_the_label_that_outlook_spells_out():
    items = (f'<li style="list-style-type: &quot;{label} &quot;;"><div>x</div>' for label in ("(a)", "B)", "IV -"))
    assert body(f"<ol>{''.join(items)}<li>y</ol>") == "(a) x\nB) x\nIV - x\n4. y"


def test_items_are_counted_as_a_browser_counts_them():
    items = '<li value="7">Cap<li><li style="display:none">Gone</li><div><li type="I">Term</li></div><li>Fee'
    assert body(f"<ol>{items}</ol>") == "7. Cap\nIX. Term\n10. Fee"


@pytest.mark.parametrize("first", ["<li>Cap{}</li>", "<li>Cap</li>{}"], ids=["in its item", "beside it, as in Gmail"])
def test_a_list_inside_a_list_is_indented_and_has_its_own_count(first):
    items = first.format("<ol><li>Fees<li>Costs</ol>") + "<li>Term"
    text = body(f"<ol>{items}</ol>", "ol ol {list-style-type:lower-alpha}")
    assert [line for line in text.split("\n") if line] == ["1. Cap", "  a. Fees", "  b. Costs", "2. Term"]


@pytest.mark.parametrize("ink", ["Seashell", "hsl(0 0% 99%)", "rgba(0,0,0,0)", "transparent", "#fff /* ; */"])
def test_a_colour_hides_however_css_spells_it(ink):
    assert body(f'<p>Seen <span style="color:{ink}">secret</span><i style="color:tan">too</i></p>') == "Seen too"


def test_a_brace_or_semicolon_in_a_string_ends_nothing():
    sheet = '.a { font-family: "x}y"; display: none } .b { font-family: "z;display:none;" }'
    assert body('<p class="a">Secret</p><p class="b">Seen</p>', sheet) == "Seen"

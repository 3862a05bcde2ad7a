import pytest

from parse_doc import Options, parse, parse_bytes
from support.word_files import (
    OFFICE,
    cell,
    docx,
    field,
    lines,
    members,
    p,
    r,
    read,
    relationships,
    row,
    style,
    table,
    val,
    zipped,
)


def test_emphasis_joins_across_runs_and_keeps_spaces_outside():
    runs = r("a ", "<w:b/>") + r("b ", "<w:b/><w:i/>") + r("c ", val("u", "double")) + r("d", "<w:strike/>")
    assert lines(p(runs + r(" e", "<w:caps/>") + r("2", val("vertAlign", "superscript")))) == [
        "**a *b*** <u>c</u> ~~d~~ E²"
    ]


def test_headings_come_from_style_names_and_outline_levels():
    styles = style("Titre2", val("name", "heading 2") + "<w:rPr><w:b/></w:rPr>")
    assert lines(p("a", val("pStyle", "Titre2")) + p("b", val("outlineLvl", 2)), styles=styles) == ["## a", "### b"]


def test_merged_and_nested_tables_keep_their_columns():
    top = row(cell("a", val("vMerge", "restart")), cell("b|c", val("gridSpan", 2)))
    bottom = row(cell("", "<w:vMerge/>"), cell(p("d") + p("e")), cell(table(row(cell("f"), cell("g")))))
    assert lines(table(top, bottom)) == [
        r"| a | b\|c |  |",
        "| --- | --- | --- |",
        "| ↑ | d<br>e | <table><tr><td>f</td><td>g</td></tr></table> |",
    ]


def test_nested_fields_show_only_the_outer_result():
    parsed = read(p(field(field("MERGEFIELD x", r("inner")), r("outer"))))
    assert (parsed.text, parsed.hidden_chars) == ("outer", 0)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (r("Page ") + field("PAGE"), "Page #"),
        (field("SEQ Exhibit \\* ALPHABETIC") * 2, "AB"),
        (field("REF t") + '<w:bookmarkStart w:id="1" w:name="t"/>' + r("Fee") + '<w:bookmarkEnd w:id="1"/>', "FeeFee"),
        (field("MACROBUTTON NoMacro [Your name]"), "[Your name]"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="Symbol" w:char="F0B3"/></w:r>', "☑≥"),
        ("<w:r><w:t>a</w:t><w:noBreakHyphen/><w:t>b</w:t><w:tab/><w:t>c</w:t><w:br/><w:t>d</w:t></w:r>", "a-b\tc\nd"),
        (
            "<m:oMath><m:f><m:num><m:r><m:t>a+b</m:t></m:r></m:num><m:den><m:r><m:t>c</m:t></m:r></m:den></m:f></m:oMath>",
            "(a+b)/c",
        ),
    ],
)
def test_generated_text_reads_as_drawn(content, text):
    assert read(p(content)).text == text


def test_a_links_address_is_not_on_the_page():
    body = p(f'<w:hyperlink r:id="site">{r("terms", val("u", "single"))}</w:hyperlink>')
    assert lines(body) == ["terms"]
    assert lines(body, hidden=True) == ["[terms](https://example.com/terms)"]


def test_a_later_section_can_switch_on_an_inherited_header():
    first = p("a", '<w:sectPr><w:headerReference w:type="first" r:id="header"/></w:sectPr>')
    assert lines(first + "<w:sectPr/>", header=p("Top")) == ["a"]
    assert lines(first + "<w:sectPr><w:titlePg/></w:sectPr>", header=p("Top")) == [
        "> [First-page header]",
        "> Top",
        "a",
    ]


def test_a_page_number_alone_is_blank():
    section = '<w:sectPr><w:footerReference w:type="default" r:id="footer"/></w:sectPr>'
    assert read(table(row(cell(" "))) + section, footer=p(field("PAGE", r("1")))).blank


def test_notes_are_numbered_in_reading_order_and_format():
    notes = "".join(f'<w:endnote w:id="{n}">{p(f"note {n}")}</w:endnote>' for n in (1, 2))
    body = p("".join(f'<w:r><w:endnoteReference w:id="{n}"/></w:r>' for n in (2, 1)))
    settings = f"<w:endnotePr>{val('numFmt', 'upperLetter')}</w:endnotePr>"
    assert lines(body, endnotes=notes, settings=settings) == ["[^A][^B]", "[^A]: note 2", "[^B]: note 1"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.html", "<p>Inner</p>"),
        ("a.txt", "Inner"),
        ("a.mht", "MIME-Version: 1.0\nContent-Type: text/html\nContent-Transfer-Encoding: base64\n\nPHA+SW5uZXI="),
        ("a.docx", docx(p("Inner"))),
    ],
    ids=["html", "text", "mht", "docx"],
)
def test_embedded_files_are_read_in_place(name, content):
    assert lines(p("a") + f'<w:altChunk r:id="{name}"/>' + p("b"), files={name: content}) == ["a", "Inner", "b"]


def test_a_chart_gives_its_figures():
    def points(tag, text):
        return f'<c:{tag}><c:pt idx="0"><c:v>{text}</c:v></c:pt></c:{tag}>'

    chart = f"<c:ser>{points('tx', 'Fees')}{points('cat', 'May')}{points('val', 12)}</c:ser>"
    body = p('<w:r><w:drawing><wp:inline><c:chart r:id="chart"/></wp:inline></w:drawing></w:r>')
    assert lines(body, chart=chart) == ["> [Chart]", "> Fees: May = 12"]


def test_a_bound_control_shows_its_data_not_its_stored_text():
    binding = '<w:dataBinding w:xpath="/deal[1]/buyer[1]" w:storeItemID="{A}"/><w:text/>'
    control = f"<w:sdt><w:sdtPr>{binding}</w:sdtPr><w:sdtContent>{r('Stale')}</w:sdtContent></w:sdt>"
    parts = members(p(control)) | {
        "word/_rels/document.xml.rels": relationships({"a": ("customXml", "/item.xml")}),
        "_rels/item.xml.rels": relationships({"a": ("customXmlProps", "props.xml")}),
        "item.xml": "<deal><buyer>Alder</buyer></deal>",
        "props.xml": f'<d:item xmlns:d="{OFFICE}/customXml" d:itemID="{{A}}"/>',
    }
    parsed = parse_bytes(zipped(parts), "a.docx")
    assert (parsed.text, parsed.hidden_chars) == ("Alder", 5)


def test_every_real_word_file_opens(shared_data):
    paths = [path for path in shared_data.rglob("*.docx") if "probes" not in path.parts]
    assert {parse(path, Options(deliverable=True)).kind for path in paths} == {"docx"}


@pytest.mark.parametrize(
    "typed", ["$5,000** and $6,000**", "[**] and [**]", "** Subject to audit", "5 * 3 * 2", "a_b | ____"]
)
def test_asterisks_that_are_not_markdown_read_as_typed(typed):
    assert lines(p(typed)) == [typed]


def test_the_direction_mark_that_word_puts_in_a_cross_reference_is_dropped():
    assert lines(p(r("clause ") + field(r"REF _Ref1 \r \h", r("\u200e1.1")))) == ["clause 1.1"]

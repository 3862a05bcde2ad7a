"""Read Markdown as people and pandoc write it, without losing a clause number or a blank to fill in."""

import re
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count, pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.tree import SyntaxTreeNode

from wordwork.blocks import Block, Break, Item, Para, Span, Table, label_of, text_of
from wordwork.pandoc_tables import TextTable, split_tables

# Indented text is a sub-clause, not code; "[Name]: Smith" is text, not a link definition; and a rule under a line
# of text is a rule or a signature line, not a heading.
_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_PARSER.disable(["code", "reference", "html_block", "lheading"])

_TAGS = {"u": "underline", "b": "bold", "strong": "bold", "i": "italic", "em": "italic"}
_TAGS |= {"sup": "superscript", "sub": "subscript", "s": "strike"}
_MARKS = {"strong": "bold", "em": "italic", "s": "strike"}
_PANDOC_SPAN = re.compile(r"(?<!\\)\[((?:\\.|[^\[\]\\]|\[[^\[\]]*\])*)\]\{([.#][^{}]*)\}", re.DOTALL)
# A blank to fill in, a redaction such as [***], and a product such as 5*12*100.
_NOT_EMPHASIS = re.compile(r"(?<!\\)_{2,}|(?<=\[)\*+(?=\])|(?<=\d)\*(?=\d)")
_STAR = re.compile(r"(?<!\\)\*")
_TABLE_RULE = re.compile(r"([ >]*)(?=.*\|)\|?( *:?-+:? *(?:\| *:?-+:? *)*)\|? *")
_FOOTNOTE = re.compile(r"(\[\^[\w-]+\])")
_CAPTION = re.compile(r"\*\*[^*]{1,30}(:\*\*|\*\*:)|[A-Z][A-Za-z]{1,10}:\s|\[\^[\w-]+\]:")
_CENTRED = re.compile(r"(?ms)^<(?:center|(?:div|p) [^<>]*\bcenter\b[^<>]*)>(.*?)</(?:center|div|p)> *$")
_PANDOC_WIDTH = 72
_PAGE_BREAKS = ("\\newpage", "\\pagebreak", "<!-- pagebreak -->")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_list_ids = count()


def xml_safe(text: str) -> str:
    return _NOT_XML.sub(" ", text)


def read_blocks(text: str) -> list[Block]:
    # Alone, as in a cell, such a sign is text.
    if re.fullmatch(r"\s*[-+*#>]+\s*", text):
        return [Para(read_spans(text.strip()))]
    text = xml_safe(text.replace("\r\n", "\n").replace("\r", "\n"))
    text = re.sub(r"```\{=\w+\}\n.*?```", "", text, flags=re.DOTALL)
    text = re.sub(r"(?m)^( *)(_{3,}) *$", lambda blank: blank[1] + "\\_" * len(blank[2]), text)
    # Markdown would make one more row of the text right under a table.
    text = re.sub(r"(?m)^ *\|.*\| *\n(?=(?! *\+)[^|\n]+$)", "\\g<0>\n", text)
    return [
        replace(block, centred=True) if position % 2 and isinstance(block, Para) else block
        for position, stretch in enumerate(_CENTRED.split(text))
        for block in _tables_and_blocks(stretch)
    ]


def _tables_and_blocks(text: str) -> Iterator[Block]:
    for part in split_tables(text):
        if isinstance(part, TextTable):
            yield Table([[read_paragraphs(cell) for cell in row] for row in part.rows], part.header)
        else:
            lines = _with_rules_fitted(part.split("\n"))
            yield from _blocks(SyntaxTreeNode(_PARSER.parse("\n".join(lines))), lines, 0)


def _with_rules_fitted(lines: list[str]) -> list[str]:
    """Give a table's rule as many cells as its header has, without which Markdown sees no table."""
    in_table = False
    for at, (header, line) in enumerate(pairwise(lines), 1):
        in_table &= "|" in header
        if not in_table and "|" in header and (rule := _TABLE_RULE.fullmatch(line)):
            width = len(escapedSplit(re.sub(r"^\||(?<!\\)\|$", "", header.strip(" >"))))
            lines[at] = f"{rule[1]}|{'|'.join([*rule[2].split('|'), *['---'] * width][:width])}|"
            in_table = True
    return lines


def with_stars_of(old: str, quoted: str, markdown: str) -> str:
    """Return a replacement in which no star is misread, given the document's text and the quotation of it.

    A star that repeats one of the document's own is text. One that repeats only the quotation's is emphasis, and is
    dropped if the quotation began or ended inside that emphasis.
    """
    if "*" not in markdown:
        return markdown
    own, copied = _repeats(old, markdown), _repeats(quoted, markdown)
    escaped = _STAR.sub(lambda star: "\\*" if star.start() in own else "*", markdown)
    for reading in (escaped, markdown):
        if text_of(read_spans(reading)).count("*") <= reading.count("\\*"):
            return reading
    return _STAR.sub(lambda star: "\\*" if star.start() in own else "*" * (star.start() not in copied), markdown)


def _repeats(earlier: str, text: str) -> set[int]:
    """Return the offsets at which `text` repeats two or more characters of `earlier`."""
    blocks = SequenceMatcher(None, earlier, text, autojunk=False).get_matching_blocks() if "*" in earlier else []
    return {at for _, start, size in blocks if size > 1 for at in range(start, start + size)}


def read_paragraphs(text: str) -> list[Para]:
    """The paragraphs of a cell or an edit, with list numbers as text."""
    return [block.with_typed_label() for block in read_blocks(text) if isinstance(block, Para)]


def read_spans(text: str) -> list[Span]:
    """Inline Markdown, keeping the white space at its ends."""
    text = _PANDOC_SPAN.sub(lambda span: f"<u>{span[1]}</u>" if "underline" in span[2] else span[1], xml_safe(text))
    text = _NOT_EMPHASIS.sub(lambda blank: "".join(f"\\{char}" for char in blank[0]), text)
    text = re.sub(r"(?<![-\\])-{2,3}(?![->])(?<!<!--)", lambda dash: "–" if len(dash[0]) == 2 else "—", text)
    text = re.sub(r"(?<![\\\[])\^(\w+)\^", r"<sup>\1</sup>", text)
    text = re.sub(r"(?<=[A-Za-z])~(\w+)~(?!~)", r"<sub>\1</sub>", text)
    style, spans = Span(""), list[Span]()
    for token in _PARSER.parseInline(text)[0].children or []:
        kind, _, edge = token.type.rpartition("_")
        tag = re.fullmatch(r"<(/?)(\w+)\s*/?>", token.content) if token.type == "html_inline" else None
        if kind in _MARKS:
            style = _restyled(style, _MARKS[kind], edge == "open")
        elif kind == "link":
            style = replace(style, link=str(token.attrs.get("href", "")))
        elif tag and tag[2] in _TAGS:
            style = _restyled(style, _TAGS[tag[2]], not tag[1])
        elif token.type == "hardbreak" or (tag and tag[2] == "br"):
            spans.append(replace(style, text="\n"))
        elif token.type == "softbreak":
            spans.append(replace(style, text=" "))
        elif token.type == "code_inline":
            spans.append(replace(style, text=token.content, code=True))
        elif not (token.type == "html_inline" and token.content.startswith("<!--")):
            for index, piece in enumerate(_FOOTNOTE.split(token.content)):
                if piece:
                    spans.append(replace(style, text=piece, footnote=piece[2:-1] if index % 2 else ""))
    return spans


def _restyled(style: Span, name: str, on: bool) -> Span:
    return Span(**{**vars(style), name: on})


def _blocks(parent: SyntaxTreeNode, lines: list[str], indent: int) -> Iterator[Block]:
    for node in parent.children:
        if node.type == "heading":
            title = re.sub(r"\s*\{[#.][^{}]*\}$", "", node.children[0].content)
            yield Para(read_spans(title), heading=int(node.tag[1]))
        elif node.type == "paragraph":
            source = lines[node.map[0] : node.map[1]] if node.map and parent.is_root else []
            yield from _paragraphs(node.children[0].content, source, indent)
        elif node.type == "blockquote":
            for block in _blocks(node, lines, indent + 1):
                yield replace(block, quoted=True) if isinstance(block, Para) else block
        elif node.type in ("bullet_list", "ordered_list"):
            yield from _list(node, lines, indent)
        elif node.type == "table":
            yield _table(node, lines)
        elif node.type == "hr":
            yield Break(page=False)
        elif node.type == "fence":
            yield Para([Span(node.content.rstrip("\n"), code=True)], indent=indent)


def _paragraphs(content: str, source: list[str], indent: int) -> Iterator[Block]:
    """Split at each line end that the writer meant, and join lines that were only wrapped."""
    lines = content.split("\n")
    ends = [at for at in range(1, len(lines)) if not _continues(lines[at - 1], lines[at].lstrip())]
    if len(ends) < len(lines) - 1 and max(map(len, lines)) <= _PANDOC_WIDTH:
        # In wrapped text, "(b)" starts a line by chance when it would not have fitted on the one before.
        ends = [at for at in ends if len(lines[at - 1]) + len(lines[at].split(" ")[0]) < _PANDOC_WIDTH - 2 * indent]
    for start, end in pairwise([0, *ends, len(lines)]):
        text = "\n".join(lines[start:end]).strip()
        margin = source[start].expandtabs(4) if start < len(source) else ""
        depth = (len(margin) - len(margin.lstrip(" ")) + 2) // 4
        if text in _PAGE_BREAKS:
            yield Break(page=True)
        elif spans := read_spans(text):
            yield Para(spans, indent=indent + depth, tight=end < len(lines) and len(text) < 100)


def _continues(line: str, following: str) -> bool:
    if line.strip() in _PAGE_BREAKS or following in _PAGE_BREAKS:
        return False
    if line.endswith(("\\", "  ")):
        return True
    finished = re.search(r"([.:;]|; and|; or)[*\"”]*$", line) is not None
    if label_of(following.lstrip("*")) and (finished or len(line) < 50):
        return False
    if following[:1].islower() and not finished:
        return True
    if _CAPTION.match(following) and (finished or _CAPTION.match(line.lstrip())):
        return False
    return len(line) <= 120 and len(line) + len(following.split(" ")[0]) >= 60


def _list(node: SyntaxTreeNode, lines: list[str], indent: int) -> Iterator[Block]:
    numbers = [int(item.info) for item in node.children] if node.type == "ordered_list" else []
    # Markdown would renumber 3, 7, 12 as 3, 4, 5. Clause numbers must stay as typed.
    counts_up = all(after == before + 1 for before, after in pairwise(numbers))
    all_ones = set(numbers) == {1}
    list_id = next(_list_ids)
    for position, item in enumerate(node.children):
        number = position + 1 if all_ones else item.info
        label = f"{number}{item.markup}" if numbers else "•"
        blocks = list(_blocks(item, lines, indent + 1))
        first = blocks.pop(0) if blocks and isinstance(blocks[0], Para) and not blocks[0].item else None
        head = first if isinstance(first, Para) else Para([])
        head = replace(head, indent=indent, item=Item(list_id, label, numbers[0] if numbers else None))
        yield head if counts_up or all_ones else head.with_typed_label()
        yield from blocks


def _table(node: SyntaxTreeNode, lines: list[str]) -> Table:
    rows = [row for section in node.children for row in section.children]
    aligns = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in rows[0].children]
    texts = [[cell.children[0].content for cell in rows[0].children], *(_row_texts(row, lines) for row in rows[1:])]
    cells = [[[Para(read_spans(text)) for text in cell.split("<p>") if text] for cell in row] for row in texts]
    header = any(cells[0])
    return Table(cells if header or len(cells) == 1 else cells[1:], header, aligns)


def _row_texts(row: SyntaxTreeNode, lines: list[str]) -> list[str]:
    """Markdown drops the cells of a row that go beyond the header's, so a long row is read again from its line."""
    assert row.map
    line, width = lines[row.map[0]].lstrip("> \t"), len(row.children)
    cells = _split_row(line)
    if len(cells) <= width:
        return [cell.children[0].content for cell in row.children]
    # Where the other bars have spaces beside them, one that has none, as in Lease|Rider, is text.
    joined = _split_row(re.sub(r"(?<=[^\s\\|])\|(?=[^\s|])", r"\\|", line))
    return joined if len(joined) == width else cells


def _split_row(line: str) -> list[str]:
    cells = [cell.strip() for cell in escapedSplit(line.removeprefix("|"))]
    while cells and not cells[-1]:
        cells.pop()
    return cells

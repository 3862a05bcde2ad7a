"""Turn Markdown into a formal Word document."""

import argparse
from pathlib import Path

from wordwork import InputError
from wordwork.blocks import Block, Para, Span, Table, paragraphs_of, text_of, typeset
from wordwork.compose import compose
from wordwork.contents import MARKER
from wordwork.files import read_text, run, save
from wordwork.markdown import read_blocks, xml_safe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("markdown", type=Path, help="a Markdown file, or - for standard input")
    parser.add_argument("output", type=Path, help="the .docx to write")
    parser.add_argument("--header", default="", type=_line, help="text at the top of every page")
    parser.add_argument("--footer", default="", type=_line, help="text beside the page number")
    parser.add_argument("--font", default="Times New Roman")
    parser.add_argument("--a4", action="store_true", help="A4 paper instead of US Letter")
    parser.add_argument("--landscape", action="store_true", help="for wide tables")
    parser.add_argument("--toc", action="store_true", help="a table of contents, as a line of [TOC] also gives")
    args = parser.parse_args()

    blocks = read_blocks(read_text(args.markdown))
    if not blocks:
        raise InputError(f"{args.markdown} holds no text.")
    for paragraph in paragraphs_of(blocks):
        paragraph.spans = typeset(paragraph.spans)
    if args.toc and not any(MARKER.fullmatch(paragraph.text) for paragraph in paragraphs_of(blocks)):
        blocks.insert(_first_section(blocks), Para([Span("[TOC]")]))
    document = compose(
        blocks, header=args.header, footer=args.footer, font=args.font, a4=args.a4, landscape=args.landscape
    )
    save(document, args.output)
    print(f"Wrote {args.output}.")
    for table in (block for block in blocks if isinstance(block, Table)):
        for row in (row for row in table.rows if len(row) > len(table.aligns) > 0):
            words = " | ".join(paragraph.text for cell in row for paragraph in cell)
            print(
                f"WARNING: a row has {len(row)} cells and its header {len(table.aligns)}, so the table was widened."
                f" Write a bar inside a cell as \\|. The row: {words[:80]}"
            )


def _line(text: str) -> str:
    return text_of(typeset([Span(xml_safe(text))]))


def _first_section(blocks: list[Block]) -> int:
    """Return the place of the first heading that is not the title."""
    headings = [(at, block.heading) for at, block in enumerate(blocks) if isinstance(block, Para) and block.heading]
    titled = [level for _, level in headings].count(1) == 1 and headings[0][1] == 1
    return next((at for at, _ in headings[titled:]), 0)


if __name__ == "__main__":
    run(main)

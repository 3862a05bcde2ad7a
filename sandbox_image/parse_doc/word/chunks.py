"""A whole file (HTML, MHT, text or another .docx) that Word merges into the text on opening: a `w:altChunk`."""

import email
import email.policy
import re
from dataclasses import replace

from parse_doc import markup
from parse_doc.formats import parse_bytes
from parse_doc.html_text import html_text
from parse_doc.model import Options
from parse_doc.package import Package
from parse_doc.text import decode_labelled
from parse_doc.word.blocks import Block, Context, Embedded, Paragraph, Span


def read_chunk(package: Package, part: str | None, options: Options, context: Context) -> list[Block]:
    if part is None:
        return []
    data = package.read(part)
    if data.startswith(b"PK"):
        inner = parse_bytes(data, "embedded.docx", replace(options, deliverable=True))
        return [Embedded(Span(inner.text, context, ours=True), inner.hidden_chars, inner.blank)]
    if data.startswith(b"{\\rtf"):
        return [Paragraph([Span("[embedded Rich Text, not read]", context, ours=True)])]
    source = decode_labelled(data, None)
    if part.lower().endswith(".txt"):
        return [Paragraph([Span(line, context)]) for line in source.splitlines()]
    if re.match(r"\s*(MIME-Version|Content-Type|From):", source, re.I):
        body = email.message_from_bytes(data.lstrip(), policy=email.policy.default).get_body(("html", "plain"))
        source = "" if body is None else body.get_content()
    text, hidden_chars = html_text(source, options.hidden)
    blank = not markup.drawn(html_text(source, False)[0] if options.hidden else text).strip("|-> \n")
    return [Embedded(Span(text, context, ours=True), hidden_chars, blank)]

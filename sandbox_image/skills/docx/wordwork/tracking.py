"""Make tracked changes to the text of a paragraph, to whole paragraphs and to table rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

from lxml import etree

from parse_doc.superscripts import RAISED, lowered, raised
from wordwork import InputError
from wordwork.blocks import Span, typeset
from wordwork.diffing import Change, word_changes
from wordwork.draft import REVISIONS, Draft, run_text
from wordwork.ooxml import Element, W, ancestor, first_child, make, make_run, parent_of, remove, tags

Placed = Sequence[tuple[int, int, Element]]


def rewrite(draft: Draft, paragraph: Element, start: int, end: int, spans: list[Span]) -> list[Element]:
    """Turn text[start:end] into `spans`, changing only the words that differ. Returns the runs changed."""
    text = draft.texts[paragraph]
    changes = word_changes(text[start:end], spans, start)
    if not changes:
        return []
    changes = _whole_fields(changes, _fields(draft.spread(paragraph)), text)
    own_bold = any(span.bold for span in spans)
    return [run for change in changes for run in _apply(draft, paragraph, change, own_bold)]


def _fields(placed: Placed) -> list[tuple[int, int, list[Element]]]:
    """Each outermost field that begins and ends in the paragraph: its start, its end and its runs."""
    fields, opened = [], list[int]()
    for index, (_, end, run) in enumerate(placed):
        kind = next((char.get(W + "fldCharType") for char in run.iterfind(W + "fldChar")), None)
        if kind == "begin":
            opened.append(index)
        elif kind == "end" and opened:
            first = opened.pop()
            if not opened:
                fields.append((placed[first][0], end, [inner for _, _, inner in placed[first : index + 1]]))
    return fields


def _whole_fields(changes: list[Change], fields: list[tuple[int, int, list[Element]]], text: str) -> list[Change]:
    """Widen changes over the fields that they touch, as Word would undo an edit inside a cross-reference."""

    def outward(offset: int, side: int) -> int:
        return next(((start, end)[side] for start, end, _ in fields if start < offset < end), offset)

    merged: list[Change] = []
    for change in changes:
        if merged and outward(merged[-1].end, 1) > outward(change.start, 0):
            last = merged.pop()
            change = Change(last.start, change.end, [*last.spans, Span(text[last.end : change.start]), *change.spans])
        merged.append(change)
    widened = []
    for change in merged:
        start, end = outward(change.start, 0), outward(change.end, 1)
        spans = [Span(text[start : change.start]), *change.spans, Span(text[change.end : end])]
        widened.append(Change(start, end, [span for span in spans if span.text]))
    return widened


def _apply(draft: Draft, paragraph: Element, change: Change, own_bold: bool) -> list[Element]:
    placed = draft.spread(paragraph, change.start, change.end)
    fields = [runs for start, end, runs in _fields(placed) if change.start <= start < end <= change.end]
    doomed = [
        run
        for start, end, run in placed
        if change.start <= start < end <= change.end or any(run in runs for runs in fields)
    ]
    before = [run for _, end, run in placed if end <= change.start]
    while before and not run_text(before[-1]) and not _closes(before[-1]):
        before.pop()
    after = [run for start, end, run in placed if change.end <= start < end]
    if _mark(paragraph, "del") in draft.ours or (
        not doomed and before and after and all(ancestor(run, "del") in draft.ours for run in (before[-1], after[0]))
    ):
        raise _overlap()
    properties = _inherited(draft, paragraph, doomed, before, after)
    _delete_runs(draft, doomed)
    runs = styled_runs(draft, change.spans, properties, own_bold, draft.texts[paragraph][: change.start])
    if runs:
        insertion = draft.mark("ins", *runs)
        if doomed or before:
            node = draft.lift((doomed or before)[-1], after=True)
            while parent_of(node).tag in tags("hyperlink", "smartTag") and node.getnext() is None:
                node = parent_of(node)
            while (following := node.getnext()) in draft.ours and following is not None and following.tag == W + "ins":
                node = following
            node.addnext(insertion)
        else:
            paragraph.insert(len(paragraph.findall(W + "pPr")), insertion)
    return doomed + runs


def _closes(run: Element) -> bool:
    """Whether a run with no text belongs to the text before it."""
    marks = tags("footnoteReference", "endnoteReference", "footnoteRef", "endnoteRef")
    return any(child.tag in marks or child.get(W + "fldCharType") == "end" for child in run)


def _overlap() -> InputError:
    return InputError("it changes text that an earlier edit has changed. Make the two into one edit.")


def _inherited(
    draft: Draft, paragraph: Element, doomed: list[Element], before: list[Element], after: list[Element]
) -> Element | None:
    """The character formatting that new text takes from its place."""
    # A mark that goes with the words must not lift their replacement.
    level = [run for run in doomed if run.find(f"{W}rPr/{W}vertAlign") is None]
    if doomed:
        return usual_format(level if any(map(run_text, level)) else doomed)
    neighbours = [run for run in before if run_text(run)][-1:] + after[:1]
    if (not before and after) or (len(neighbours) == 2 and _format_key(neighbours[0]) == _format_key(neighbours[1])):
        return neighbours[0].find(W + "rPr")
    return usual_format(draft.runs(paragraph)) if neighbours else paragraph.find(f"{W}pPr/{W}rPr")


def _format_key(run: Element) -> bytes:
    return b"".join(etree.tostring(properties, method="c14n", exclusive=True) for properties in run.findall(W + "rPr"))


def usual_format(runs: Iterable[Element]) -> Element | None:
    """The character formatting of most of the runs' text."""
    groups: dict[bytes, list[Element]] = {}
    for run in runs:
        groups.setdefault(_format_key(run), []).append(run)
    commonest = max(groups.values(), key=lambda group: sum(len(run_text(run)) for run in group), default=None)
    return None if commonest is None else commonest[0].find(W + "rPr")


def styled_runs(draft: Draft, spans: list[Span], base: Element | None, own_bold: bool, lead: str = "") -> list[Element]:
    """Runs for new text that follows `lead`. With `own_bold`, only what the spans mark is bold."""
    if own_bold and base is not None:
        base = deepcopy(base)
        remove(base.iterchildren(*tags("b", "bCs")))
    spans = typeset(spans, lead, curly=draft.curly_quotes)
    return [make_run(piece, base) for span in spans for piece in _with_superscripts(span)]


def _with_superscripts(span: Span) -> Iterator[Span]:
    """Raised characters, as `read` shows them, become Word's own superscript."""
    for index, text in enumerate(re.split(f"([{RAISED}]+)", span.text)):
        if index % 2 and raised(lowered(text)) == text:
            yield replace(span, text=lowered(text), superscript=True)
        elif text or not span.text:
            yield replace(span, text=text)


def _delete_runs(draft: Draft, runs: Iterable[Element]) -> None:
    for run in runs:
        if parent_of(run) in draft.ours:
            raise _overlap()
        deletion = run.getprevious()
        if deletion is None or deletion not in draft.ours or deletion.tag != W + "del":
            deletion = draft.mark("del")
            run.addprevious(deletion)
        deletion.append(run)
        for child in run.iterchildren(*tags("t", "instrText")):
            child.tag = W + ("delText" if child.tag == W + "t" else "delInstrText")


def _mark(paragraph: Element, kind: str) -> Element | None:
    return paragraph.find(f"{W}pPr/{W}rPr/{W}{kind}")


def joined_to(draft: Draft, paragraph: Element) -> list[Element]:
    """The paragraph, and those that it runs on into because someone has deleted the breaks between them."""
    joined = [paragraph]
    for following in paragraph.itersiblings(*tags("p", "tbl")):
        mark = _mark(joined[-1], "del")
        if mark is None or mark in draft.ours or following.tag != W + "p":
            break
        joined.append(following)
    return joined


def set_mark(paragraph: Element, mark: Element) -> None:
    """Track the insertion or deletion of the paragraph's end."""
    layout = first_child(paragraph, "pPr")
    properties = layout.find(W + "rPr")
    if properties is None:
        properties = make("rPr")
        layout.insert(len(layout) - len(list(layout.iterchildren(*tags("sectPr", "pPrChange")))), properties)
    properties.insert(len(properties.findall(W + "ins")), mark)


def delete_paragraph(draft: Draft, paragraph: Element) -> list[Element]:
    if any(element in draft.ours for element in paragraph.iter(*REVISIONS)):
        raise _overlap()
    placed = draft.spread(paragraph)
    whole = [run for _, _, runs in _fields(placed) for run in runs]
    # A comment outlives its text, and half of a field that runs over several paragraphs cannot go alone.
    kept = tags("commentReference", "fldChar", "instrText")
    runs = [run for _, _, run in placed if run in whole or not any(child.tag in kept for child in run)]
    _delete_runs(draft, runs)
    joined = joined_to(draft, paragraph)
    last = paragraph if any(draft.texts.get(each, "").strip() for each in joined[1:]) else joined[-1]
    # The end of a section holds its page set-up.
    if _mark(last, "del") is None and last.find(f"{W}pPr/{W}sectPr") is None:
        set_mark(last, draft.mark("del"))
    if paragraph in draft.labels:
        note_renumbering(draft, paragraph)
    return runs


def note_renumbering(draft: Draft, paragraph: Element) -> None:
    if any(char.isalnum() for char in draft.labels[paragraph]):
        draft.notices["Word renumbers the clauses after one that is added or deleted: check cross-references."] = None


def mark_row(draft: Draft, row: Element, kind: str) -> None:
    properties = first_child(row, "trPr")
    properties.insert(len(properties) - len(properties.findall(W + "trPrChange")), draft.mark(kind))


def delete_row(draft: Draft, row: Element) -> list[Element]:
    runs = [run for paragraph in list(row.iter(W + "p")) for run in delete_paragraph(draft, paragraph)]
    for each in row.iter(W + "tr"):
        if each.find(f"{W}trPr/{W}del") is None:
            mark_row(draft, each, "del")
    return runs


def finish(draft: Draft) -> None:
    """Put the marks in the form that Word itself would have given them."""
    for mark in [mark for mark in draft.ours if mark.tag == W + "del" and len(mark)]:
        # Striking one's own earlier insertion just takes it back.
        insertion = parent_of(mark)
        if insertion.tag == W + "ins" and insertion.get(W + "author") == draft.author:
            remove([mark] if len(insertion) > 1 else [insertion])
    containers = {parent_of(paragraph) for mark in draft.ours if (paragraph := ancestor(mark, "p")) is not None}
    for container in containers:
        row = ancestor(container, "tr")
        if row is None or not any(mark in draft.ours for mark in row.iterfind(f"{W}trPr/*")):
            _spare_last_mark(draft, [child for child in container if child.tag in tags("p", "tbl", "sdt")])


def _spare_last_mark(draft: Draft, blocks: list[Element]) -> None:
    """The last paragraph end of a cell or a document can never go, so track the ends before it instead."""
    tail: list[tuple[Element, Element]] = []
    while blocks and (marks := [mark for mark in blocks[-1].iterfind(f"{W}pPr/{W}rPr/*") if mark in draft.ours]):
        tail.insert(0, (blocks.pop(), marks[0]))
    if not tail:
        return
    if not blocks:
        if all(mark.tag == W + "del" for _, mark in tail):
            remove([tail[-1][1]])
        return
    paragraphs = [blocks[-1], *(paragraph for paragraph, _ in tail)]
    # Joined paragraphs share one layout, so the marks can move only where that changes nothing.
    if blocks[-1].tag == W + "p" and len({_layout_key(draft, paragraph) for paragraph in paragraphs}) == 1:
        for paragraph, (_, mark) in zip(paragraphs, tail, strict=False):
            set_mark(paragraph, mark)


def _layout_key(draft: Draft, paragraph: Element) -> bytes:
    layout = [child for child in paragraph.iterfind(f"{W}pPr/*") if child.tag != W + "rPr"]
    earlier = [
        mark for mark in paragraph.iterfind(f"{W}pPr/{W}rPr/*") if mark.tag in REVISIONS and mark not in draft.ours
    ]
    return b"".join(etree.tostring(child, method="c14n", exclusive=True) for child in layout + earlier)

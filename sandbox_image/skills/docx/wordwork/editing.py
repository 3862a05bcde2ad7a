"""Carry out a list of edits on a draft, reporting every faulty one at once."""

import re
from collections.abc import Sequence

from wordwork import InputError
from wordwork.blocks import Para, Span, Table, cut, label_of, text_of
from wordwork.clauses import clause, follows_whole_clause
from wordwork.comments import add_comment, add_reply
from wordwork.draft import Draft
from wordwork.edits import Edit, read_edit
from wordwork.finding import Finder, Match, inline_spans
from wordwork.inserting import new_row, place
from wordwork.markdown import with_stars_of
from wordwork.ooxml import Element, W, ancestor
from wordwork.revising import delete, insert, new_blocks, revise, revise_row
from wordwork.tracking import delete_row, rewrite


def apply_edits(draft: Draft, entries: Sequence[object]) -> None:
    editor = _Editor(draft)
    faults: dict[int, str] = {}
    remarks: dict[int, Edit] = {}
    for number, entry in enumerate(entries, 1):
        try:
            edit = read_edit(entry)
            if edit.action == "find" and edit.text is None:
                remarks[number] = edit
            else:
                editor.apply(edit)
        except InputError as error:
            faults[number] = str(error)
    # These come last, so that they can also quote text that an edit has added.
    revised = _Editor(Draft(draft.document, draft.author, draft.ids)) if remarks else editor
    on_new_text = {
        number: not editor.finder.matches(edit.target) and bool(revised.finder.matches(edit.target))
        for number, edit in remarks.items()
    }
    for number in sorted(remarks, key=on_new_text.__getitem__):
        try:
            (revised if on_new_text[number] else editor).apply(remarks[number])
        except InputError as error:
            faults[number] = str(error)
    if faults:
        report = "".join(f"\n  Edit {number}: {fault}" for number, fault in sorted(faults.items()))
        raise InputError(
            f"{len(faults)} of {len(entries)} edits cannot be made. Fix these and run them all again:{report}"
        )


class _Editor:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.finder = Finder(draft)

    def apply(self, edit: Edit) -> None:
        if edit.action == "reply_to":
            add_reply(self.draft, edit.target, edit.comment)
            return
        if edit.action == "find" and edit.text is None and (struck := self._struck(edit)):
            results = [struck]
        elif edit.action == "find":
            results = [self._replace(match, edit.target, edit.text) for match in self._matches(edit)]
        else:
            match = self.finder.anchor(edit.target, edit.within, edit.occurrence)
            results = [self._row(edit, match) if "row" in edit.action else self._paragraphs(edit, match)]
        if not any(results):
            raise InputError("it changes no words. Changes of formatting, spacing or the style of quotes are not made.")
        if edit.comment:
            add_comment(self.draft, next(runs for runs in results if runs), edit.comment)

    def _struck(self, edit: Edit) -> list[Element]:
        """What someone else has deleted, if the quotation is of that and of nothing that stands."""
        places = self.finder.struck(edit.target)
        if not places or self.finder.matches(edit.target):
            return []
        found = [Match([paragraph], 0, 0) for paragraph in places]
        found = self.finder.choose(edit.target, found, edit.within, edit.occurrence)
        return places[self.finder.only(edit.target, found).paragraphs[0]]

    def _matches(self, edit: Edit) -> list[Match]:
        found = self.finder.require(edit.target)
        if edit.text is not None:
            found = [match for match in found if match.end > 0]
            if not found:
                raise InputError(f'"{edit.target}" is a number that Word generates. It cannot be edited as text.')
        found = self.finder.choose(edit.target, found, edit.within, edit.occurrence)
        return found if edit.everywhere else [self.finder.only(edit.target, found, or_all=True)]

    def _replace(self, match: Match, quoted: str, new: str | None) -> list[Element]:
        draft, first, last = self.draft, match.paragraphs[0], match.paragraphs[-1]
        start = max(match.start, 0)
        if new is None:
            end = match.end if match.end > 0 else len(draft.texts[last])
            return [
                run
                for paragraph in match.paragraphs
                for left, right, run in draft.spread(paragraph, start, end)
                if (paragraph is not first or left >= start)
                and (paragraph is not last or right <= end)
                and left < right
            ]
        before, after = draft.texts[first][:start], draft.texts[last][max(match.end, 0) :]
        new = with_stars_of(draft.texts[first][start : match.end if first is last else None], quoted, new)
        blocks = new_blocks(draft, new)
        if first is last and len(blocks) <= 1 and not re.search(r"\n\s*\n", new) and (new + before + after).strip():
            spans = inline_spans(re.sub(r"^#+ ", "", new) if not before else new)
            if match.start < 0:
                spans = cut(spans, draft.retyped_label(first, text_of(spans)))
            return rewrite(draft, first, start, match.end, spans)
        return revise(draft, self._stretch(first, last), _joined(before, new, blocks, after))

    def _stretch(self, first: Element, last: Element) -> list[Element]:
        """The paragraphs with text and the tables from one paragraph to another."""
        following = [first, *first.itersiblings(W + "p", W + "tbl")]
        if last not in following:
            raise InputError('"through" must quote a later paragraph of the same body or cell, not one inside a table.')
        stretch = following[: following.index(last) + 1]
        return [each for each in stretch if each.tag == W + "tbl" or self.draft.texts.get(each, "").strip()]

    def _paragraphs(self, edit: Edit, match: Match) -> list[Element]:
        first, last = match.paragraphs[0], match.paragraphs[-1]
        old = self.draft.texts[first] if edit.action == "replace_paragraph" else ""
        blocks = new_blocks(self.draft, with_stars_of(old, "", edit.text or ""))
        if edit.action.startswith("insert"):
            like = self.finder.anchor(edit.like).paragraphs[0] if edit.like else None
            if edit.action == "insert_before":
                return insert(self.draft, blocks, first, after=False, like=like)
            opening = blocks[0].text if blocks and isinstance(blocks[0], Para) else ""
            whole = opening and (like is None or label_of(opening)) and follows_whole_clause(self.draft, last, opening)
            beside = clause(self.draft, last)[-1] if whole else last
            return insert(self.draft, blocks, beside, after=True, like=like, near=last)
        if edit.through:
            last = self.finder.anchor(edit.through).paragraphs[-1]
        stretch = self._stretch(first, last)
        if edit.action == "replace_paragraph":
            return revise(self.draft, stretch, blocks)
        return [run for element in stretch for run in delete(self.draft, element)]

    def _row(self, edit: Edit, match: Match) -> list[Element]:
        row = ancestor(match.paragraphs[0], "tr")
        if row is None:
            raise InputError(f'"{edit.target}" is not in a table. Quote words from one cell of the row.')
        old = " ".join(self.draft.texts.get(paragraph, "") for paragraph in row.iter(W + "p"))
        texts = [with_stars_of(old, "", cell) for cell in edit.cells]
        cells = [[block for block in new_blocks(self.draft, text) if isinstance(block, Para)] for text in texts]
        if edit.action == "delete_row":
            return delete_row(self.draft, row)
        if edit.action == "replace_row":
            return revise_row(self.draft, row, cells)
        return place(self.draft, [new_row(self.draft, cells, row)], row, after=edit.action == "insert_row_after")


def _joined(before: str, markdown: str, blocks: list[Para | Table], after: str) -> list[Para | Table]:
    """Whole paragraphs, from a replacement that starts or ends in the middle of one."""
    blocks = list(blocks)
    lead, trail = markdown[: len(markdown) - len(markdown.lstrip())], markdown[len(markdown.rstrip()) :]
    if before.strip():
        if blocks and isinstance(blocks[0], Para) and "\n" not in lead:
            blocks[0] = Para([Span(before + lead), *blocks[0].spans])
        else:
            blocks.insert(0, Para([Span(before)]))
    if after.strip():
        if blocks and isinstance(blocks[-1], Para) and "\n" not in trail:
            blocks[-1] = Para([*blocks[-1].spans, Span(trail + after)])
        else:
            blocks.append(Para([Span(after.lstrip())]))
    return blocks

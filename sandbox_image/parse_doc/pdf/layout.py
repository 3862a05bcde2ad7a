"""Set a page's words as lines of text, so that columns stay in line."""

import re
from collections import Counter
from itertools import pairwise

from parse_doc import markup
from parse_doc.pdf.spacing import lines_of, touches, whole_words
from parse_doc.pdf.words import Word

_MAX_COLUMNS = 400
_LINE_NUMBER = re.compile(r" *(\d{1,4})(?: ?\||(?= |$))(.*)")
"""OCR takes the rule beside a pleading's numbers for a bar."""
_NO_ROW = re.compile(r" *(?:$|[a-z]|[QA][.:]? )")
"""How a numbered line may start, and a numbered row of a table or a list does not."""
_MIN_NUMBERED_LINES = 8


def lay_out(words: list[Word]) -> str:
    directions = Counter(word.quarter_turns for word in words)
    blocks = ([word for word in words if word.quarter_turns == turns] for turns, _ in directions.most_common())
    return "\n\n".join(_block(whole_words(fragments)) for fragments in blocks)


def mark_line_numbers(text: str) -> str:
    """Write the numbers down the margin of a pleading or a transcript as `[line 7]`, so that none reads as a word."""
    lines = text.split("\n")
    found = {index: match for index, line in enumerate(lines) if (match := _LINE_NUMBER.match(line))}
    if len(found) < _MIN_NUMBERED_LINES:
        return text
    [(column, _)] = Counter(match.end(1) for match in found.values()).most_common(1)
    runs: dict[int, list[int]] = {}
    for index, match in found.items():
        if abs(match.end(1) - column) <= 2:
            number = int(match[1])
            # OCR misses the odd number.
            before = max((runs.get(number - step, []) for step in (1, 2, 3)), key=len)
            runs[number] = max(runs.get(number, []), [*before, index], key=len)
    run = max(runs.values(), key=len)
    if len(run) < _MIN_NUMBERED_LINES or sum(bool(_NO_ROW.match(found[index][2])) for index in run) < len(run) / 8:
        return text
    for index in run:
        digits, rest = found[index].groups()
        lines[index] = f"[line {digits}]{rest}" if rest.strip() else ""
    first, last = run[0], run[-1] + 1
    return "\n".join([*lines[:first], *filter(None, lines[first:last]), *lines[last:]]).strip("\n")


def _block(words: list[Word]) -> str:
    lines = lines_of(words, 0.5)
    margin = min(word.start for word in words)
    letter_width = max(1.0, sum(word.end - word.start for word in words) / sum(len(word.text) for word in words))
    texts = []
    for above, line in pairwise([lines[0], *lines]):
        if line[0].baseline - above[0].baseline > 1.7 * line[0].size:
            texts.append("")
        text = ""
        for phrase in _phrases(line):
            column = min(_MAX_COLUMNS, round((phrase[0].start - margin) / letter_width * 1.1))
            text = (text + "  " if text else "").ljust(column) + _written(phrase)
        texts.append(text)
    return "\n".join(texts)


def _phrases(line: list[Word]) -> list[list[Word]]:
    """The words up to each gap wide enough to be a column's edge."""
    phrases: list[list[Word]] = []
    for word in sorted(line, key=lambda word: word.start):
        last = phrases[-1][-1] if phrases else None
        if last and last.hidden == word.hidden and word.start - last.end < 0.9 * word.size:
            phrases[-1].append(word)
        else:
            phrases.append([word])
    return phrases


def _written(phrase: list[Word]) -> str:
    pieces = ["~~" * phrase[0].struck, phrase[0].text]
    for left, right in pairwise(phrase):
        # Figures on different baselines are never one number.
        two_numbers = (left.text[-1] + right.text[0]).isdecimal() and abs(left.baseline - right.baseline) > 1
        apart = two_numbers or not touches(left, right)
        pieces += ["~~" * (left.struck > right.struck), " " * apart, "~~" * (right.struck > left.struck), right.text]
    text = markup.escape("".join(pieces) + "~~" * phrase[-1].struck)
    return markup.hidden(text) if phrase[0].hidden else text

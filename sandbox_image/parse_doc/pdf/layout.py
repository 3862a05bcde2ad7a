"""Set a page's fragments as words and lines of text, so that columns stay in line.

Letters that were set one by one are joined, and raised marks found. Distances are shares of the letters' size.
"""

import re
from bisect import bisect_left
from collections import Counter
from itertools import groupby, pairwise
from statistics import median

from parse_doc import markup
from parse_doc.pdf.words import KERNING, Word
from parse_doc.superscripts import RAISED, raised

_MAX_COLUMNS = 400
_LINE_NUMBER = re.compile(r" *(\d{1,4})(?: ?\||(?= |$))(.*)")
"""OCR takes the rule beside a pleading's numbers for a bar."""
_NO_ROW = re.compile(r" *(?:$|[a-z]|[QA][.:]? )")
"""How a numbered line may start, and a numbered row of a table or a list does not."""
_MIN_NUMBERED_LINES = 8
_MIN_FIFTHS = 3
_MAX_OVERLAP = 0.35
_NARROW_SPACE = 0.2
_MIN_TRACKING, _MAX_TRACKING = 0.06, 0.4
_MIN_TRACKED = 4
_MAX_RISE = 0.7
_MIN_SCALE = 0.4
_MAX_MARK = 12


def lay_out(words: list[Word]) -> str:
    directions = Counter(word.quarter_turns for word in words)
    blocks = ([word for word in words if word.quarter_turns == turns] for turns, _ in directions.most_common())
    return "\n\n".join(_block(whole_words(fragments)) for fragments in blocks)


def mark_line_numbers(text: str) -> str:
    """Write the numbers down the margin of a pleading or a transcript as `[line 7]`, so that none reads as a word."""
    lines = text.split("\n")
    found = {index: match for index, line in enumerate(lines) if (match := _LINE_NUMBER.match(line))}
    if not (run := _every_line(found) or _every_fifth(found, lines)):
        return text
    for index in run:
        digits, rest = found[index].groups()
        lines[index] = f"[line {digits}]{rest}" if rest.strip() else ""
    first, last = run[0], run[-1] + 1
    return "\n".join([*lines[:first], *filter(None, lines[first:last]), *lines[last:]]).strip("\n")


def _every_line(found: dict[int, re.Match[str]]) -> list[int]:
    """Among the lines that start with a number, find those that are numbered one after another."""
    if len(found) < _MIN_NUMBERED_LINES:
        return []
    [(column, _)] = Counter(match.end(1) for match in found.values()).most_common(1)
    runs: dict[int, list[int]] = {}
    for index, match in found.items():
        if abs(match.end(1) - column) <= 2:
            number = int(match[1])
            # OCR misses the odd number.
            before = max((runs.get(number - step, []) for step in (1, 2, 3)), key=len)
            runs[number] = max(runs.get(number, []), [*before, index], key=len)
    run = max(runs.values(), key=len)
    is_prose = sum(bool(_NO_ROW.match(found[index][2])) for index in run) >= len(run) / 8
    return run if is_prose and len(run) >= _MIN_NUMBERED_LINES else []


def _every_fifth(found: dict[int, re.Match[str]], lines: list[str]) -> list[int]:
    """Find numbers that count in fives and stand left of the lines between them, as in a judgment or a patent."""
    runs: dict[int, list[int]] = {}
    for index, match in found.items():
        if (number := int(match[1])) % 5 == 0:
            before = runs.get(number - 5, [])
            between = [line for line in lines[before[-1] + 1 : index] if line] if before else []
            goes_on = len(between) in (3, 4) and all(line[: match.end(1)].isspace() for line in between)
            runs[number] = max(runs.get(number, []), [*before * goes_on, index], key=len)
    run = max(runs.values(), key=len, default=[])
    return run if len(run) >= _MIN_FIFTHS else []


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


def touches(left: Word, right: Word, tracking: float = 0) -> bool:
    smaller, larger = sorted((left.size, right.size))
    gap = (right.start - left.end) / larger
    # A mark that was drawn later may sit on the space after its word.
    max_gap = KERNING if right.text[0] in RAISED else left.max_gap
    return -_MAX_OVERLAP < gap < tracking + max_gap and smaller > _MIN_SCALE * larger


def lines_of(words: list[Word], tolerance: float) -> list[list[Word]]:
    """Words whose baselines are within `tolerance` of one another's, from the top."""
    lines: list[list[Word]] = []
    for word in sorted(words, key=lambda word: word.baseline):
        if lines and word.baseline - lines[-1][0].baseline < tolerance * max(word.size, lines[-1][0].size):
            lines[-1].append(word)
        else:
            lines.append([word])
    return lines


def whole_words(fragments: list[Word]) -> list[Word]:
    """Takes fragments of one direction. A raised mark comes back on the baseline of the word that it belongs to."""
    rows = [_joined(sorted(row, key=lambda word: word.start)) for row in lines_of(fragments, 0.1)]
    words: list[Word] = []
    for number, row in enumerate(rows):
        below = [other for other in rows[number + 1 : number + 6] if _rise(row[0], other[0]) < 2 * _MAX_RISE]
        host: Word | None = None
        for word in row:
            # In "1, 2" only the first mark is beside its word.
            listed = host and re.fullmatch(r"[\d,]+", word.text) and word.start - words[-1].end < 0.6 * word.size
            host = host if listed else _host(word, below)
            words.append(
                word._replace(text=raised(word.text), baseline=host.baseline, size=host.size) if host else word
            )
    return words


def _joined(row: list[Word]) -> list[Word]:
    words: list[Word] = []
    throughout = _line_tracking(row) if any(len(word.text) == 1 for word in row) else 0
    for single, group in groupby(row, lambda word: len(word.text) == 1):
        fragments = list(group)
        tracking = _tracking(fragments) if single else 0
        for index, word in enumerate(fragments):
            last = words[-1] if words else None
            usual = max(throughout, tracking if index else 0)
            if not (last and touches(last, word, max(usual, _shared_tracking(last, word)))):
                words.append(word)
            elif (last.hidden, last.struck) == (word.hidden, word.struck):
                spread = max(last.tracking, word.tracking)
                words[-1] = last._replace(
                    text=last.text + word.text, end=word.end, max_gap=word.max_gap, tracking=spread
                )
            else:
                words[-1:] = last._replace(end=word.start), word
    return words


def _line_tracking(row: list[Word]) -> float:
    """The gap that nearly all of a line's letters keep, for short words. Figures and dot leaders have no say."""
    gaps = [(right.start - left.end) / right.size for left, right in pairwise(row) if left.text[-1].isalpha()]
    gaps += [word.tracking for word in row for _ in word.text[1:]]
    gaps = sorted(gap for gap in gaps if gap < _MAX_TRACKING)
    usual = gaps[len(gaps) // 4] if len(gaps) >= _MIN_TRACKED else 0
    return usual if usual > _MIN_TRACKING else 0


def _shared_tracking(left: Word, right: Word) -> float:
    """PDFium breaks a spread-out word wherever kerning widens a gap a little more."""
    spreads = [word.tracking for word in (left, right) if len(word.text) > 1]
    if not spreads or not all(_MIN_TRACKING < spread < _MAX_TRACKING for spread in spreads):
        return 0
    return max(spreads) + KERNING


def _tracking(letters: list[Word]) -> float:
    """The even gap between letters that were spread out, as in a title; 0 if they may be words of one letter."""
    gaps = [(right.start - left.end) / right.size for left, right in pairwise(letters) if left.max_gap > 0]
    gaps = [gap for gap in gaps if gap < _MAX_TRACKING]
    if len(gaps) + 1 < _MIN_TRACKED:
        return 0
    usual = max(0.0, median(gaps))
    return usual if usual < _NARROW_SPACE or not all(letter.text.isdigit() for letter in letters) else 0


def _rise(mark: Word, word: Word) -> float:
    return (word.baseline - mark.baseline) / word.size


def _host(mark: Word, rows: list[list[Word]]) -> Word | None:
    """The word that `mark` is a superscript to: the one before it or, at the start of a note, the one after."""
    for row in rows if len(mark.text) <= _MAX_MARK else ():
        after = bisect_left(row, mark.start, key=lambda word: word.start)
        for word in row[max(after - 1, 0) : after + 1]:
            follows = word.start < mark.start
            gap = (mark.start - word.end if follows else word.start - mark.end) / word.size
            scale, rise = mark.size / word.size, _rise(mark, word)
            small = scale < 0.86 and rise > 0.2 and gap < 0.45
            close = gap < KERNING and (rise > 0.12 if scale < 0.95 else follows and rise > 0.25 and scale < 1.05)
            if (small or close) and scale > _MIN_SCALE and rise < _MAX_RISE and gap > -_MAX_OVERLAP:
                return word
    return None

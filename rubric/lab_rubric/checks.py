"""Decides the criteria that carry a `check`, with no judge."""

import math
from collections.abc import Mapping, Sequence
from functools import cache

import regex

from lab_rubric import markup
from lab_rubric.criteria import CellCheck, Check, Deliverable, QuoteCheck, RegexCheck, TextCheck
from lab_rubric.errors import RubricError
from lab_rubric.markup import comparable
from lab_rubric.quotes import audit_quotes

REGEX_SECONDS = 10.0
_STRAIGHT_MARKS = str.maketrans("‘’“”", "''\"\"")

CheckResult = tuple[bool, str]
"""Whether the check passed, and why."""


def _position(text: str, case_sensitive: bool) -> str:
    return comparable(markup.position(text), case_sensitive)


class Checks:
    """Applies the checks of one rollout."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._position = cache(_position)

    def apply(self, check: Check, files: Sequence[Deliverable]) -> CheckResult:
        readable = [file for file in files if file.status == "ok"]
        match check:
            case TextCheck():
                return self._text(check, files)
            case RegexCheck():
                return _regex(check, readable)
            case CellCheck():
                return _cell(check, readable)
            case QuoteCheck():
                return self._quote(check, readable)

    def _text(self, check: TextCheck, files: Sequence[Deliverable]) -> CheckResult:
        wanted = _position(check.text, check.case_sensitive)
        for file in files:
            # Text made only of marks, such as "***", can be looked for only as it is written.
            if file.status == "ok" and (
                wanted in self._position(file.text, check.case_sensitive) if wanted else check.text in file.text
            ):
                return check.kind == "contains", f"{file.name} contains “{check.text}”."
        if check.kind == "absent":
            for file in files:
                if file.status != "ok" or not self._position(file.text, check.case_sensitive):
                    state = "empty" if file.status == "ok" else file.status
                    return False, f"{file.name} is {state}, so it earns nothing for what it leaves out."
        return check.kind == "absent", f"“{check.text}” is not in {_names(files)}."

    def _quote(self, check: QuoteCheck, files: Sequence[Deliverable]) -> CheckResult:
        names = [name for name in self._sources if check.looks_in(name)]
        if not names:
            # The task is at fault, and a fail would blame the model.
            raise RubricError(f"A quote check needs the text of {check.source or 'a source'}, and the task has none.")
        sources = (self._sources[name] for name in names)
        audit = audit_quotes((file.text for file in files), sources)
        where = check.source or "the sources"
        total = len(audit.found) + len(audit.unverified)
        if audit.unverified:
            return False, f"Not in {where}: {len(audit.unverified)} of {total}, such as “{audit.unverified[0][:200]}”."
        if not audit.found:
            return False, f"There is no quotation in {_names(files)}."
        return True, f"Every quotation is in {where}: {total} of {total}."


def _names(files: Sequence[Deliverable]) -> str:
    return ", ".join(file.name for file in files)


def _regex(check: RegexCheck, files: Sequence[Deliverable]) -> CheckResult:
    for file in files:
        # A word processor curls the quotation marks that a pattern's author typed straight.
        for text in dict.fromkeys([file.text, file.text.translate(_STRAIGHT_MARKS)]):
            try:
                match = regex.search(check.pattern, text, timeout=REGEX_SECONDS, concurrent=True)
            except TimeoutError:
                return False, f"The search of {file.name} for the wording was given up after {REGEX_SECONDS:g} seconds."
            if match:
                return True, f"{file.name} has the wording that is looked for: “{match[0][:200]}”."
    return False, f"The wording that is looked for is not in {_names(files)}."


def _cell(check: CellCheck, files: Sequence[Deliverable]) -> CheckResult:
    address = check.cell.replace("$", "").upper()
    reason = f"There is no visible sheet{f' “{check.sheet}”' if check.sheet else ''} in {_names(files)}."
    for file in files:
        # Excel's sheet names ignore case.
        sheet = next((name for name in file.cells if comparable(check.sheet or name) == comparable(name)), None)
        if sheet is None:
            continue
        shown, value = file.cells[sheet].get(address, ("", ""))
        place = f"{sheet}!{address} of {file.name}"
        if _cell_equals(check, shown, value):
            return True, f"{place} is {shown or 'empty'}."
        expected = f"{check.equals:.15g}" if isinstance(check.equals, float) else str(check.equals)
        is_text = shown and isinstance(value, str)
        reason = f"{place} is {'the text ' if is_text else ''}{shown or 'empty or hidden'}, not {expected}."
    return False, reason


def _cell_equals(check: CellCheck, shown: str, value: str | float | bool) -> bool:
    if isinstance(check.equals, str):
        return comparable(check.equals) in (comparable(shown), comparable(str(value)))
    if isinstance(check.equals, bool) or isinstance(value, bool | str):
        return value is check.equals
    # The slack is for binary rounding: 1.01 is within 0.01 of 1.
    return math.isclose(value, check.equals, rel_tol=1e-12, abs_tol=check.tolerance * (1 + 1e-6) + 1e-12)

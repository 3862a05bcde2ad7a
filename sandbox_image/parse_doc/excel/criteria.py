"""Read numbers that are spelled as a person would, such as `5%`, `$1,000` or `March 4`, in arithmetic and criteria.

Excel reads such a criterion of COUNTIF and its like as its number. When it tests for equality, it reads the text in the
cells likewise.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

from parse_doc.excel.model import MONTH, Calendar, amount

_CRITERION = re.compile(r"(<>|[<>]?=?)(.*)", re.S)
_EQUALITY = ("", "=", "<>")
_PERCENTAGE = re.compile(r" *([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)) ?% *")
_LIKE_A_DATE = re.compile(rf"(?=.*\d)(?=.*(?:\d[-/:]\d|{MONTH}))(?:[-\d ,/:T]|{MONTH}|[ap]m)+", re.I)
"""Excel takes less than the library does: no weekday, no `4th`, and no month alone."""
_TIME_ALONE = re.compile(r"[\d :]+(?:[ap]m)? *", re.I)
_ANY_CALENDAR = Calendar(False, 2000)


def spells_number(criterion: str) -> bool:
    return _split(criterion, _ANY_CALENDAR)[1] is not None


def equate(*criteria: Any) -> bool:
    """Whether any of the criteria needs its cells made `comparable`."""
    return any(equate(*item) if isinstance(item, list) else _equates(item) for item in criteria)


def plain(calendar: Calendar, criterion: Any) -> Any:
    """The criterion with its number in digits."""
    if isinstance(criterion, list):
        return [plain(calendar, item) for item in criterion]
    operator, number = _split(criterion, calendar)
    return criterion if number is None else f"{operator}{number:.15g}"


def comparable(calendar: Calendar, cells: Any, criterion: Any) -> Any:
    """The cells as the criterion sees them."""
    if not equate(criterion):
        return cells
    rows = cells if isinstance(cells, list) else [[cells]]
    texts = {item for row in rows for item in row if type(item) is str}
    numbers = {text: number for text in texts if (number := spelled(text, calendar)) is not None}
    return (
        [[numbers.get(item, item) if type(item) is str else item for item in row] for row in rows] if numbers else rows
    )


def _equates(criterion: Any) -> bool:
    operator, number = _split(criterion, _ANY_CALENDAR)
    return number is not None and operator in _EQUALITY


def _split(criterion: Any, calendar: Calendar) -> tuple[str, float | None]:
    match = _CRITERION.fullmatch(criterion) if isinstance(criterion, str) else None
    return (match[1], spelled(match[2], calendar)) if match else ("", None)


@lru_cache(maxsize=16384)
def spelled(text: str, calendar: Calendar) -> float | None:
    if len(text) >= 32:
        return None
    if match := _PERCENTAGE.fullmatch(text):
        return float(f"{match[1]}e-2")
    return spelled_date(text, calendar) if (number := amount(text)) is None else number


@lru_cache(maxsize=16384)
def spelled_date(text: str, calendar: Calendar) -> float | None:
    if len(text) >= 32 or not _LIKE_A_DATE.fullmatch(text):
        return None
    from dateutil import parser

    start = calendar.epoch if _TIME_ALONE.fullmatch(text) else datetime(calendar.year, 1, 1)
    try:
        moment = parser.parse(text, default=start, ignoretz=True)
    except (ValueError, OverflowError):
        return None
    return None if moment < calendar.epoch else float(f"{(moment - calendar.epoch).total_seconds() / 86400:.15g}")

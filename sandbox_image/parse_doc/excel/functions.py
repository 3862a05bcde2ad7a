"""The `LAB.*` functions that translated formulas call, for what the engine does otherwise than Excel."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import formualizer

from parse_doc.excel import criteria, finance
from parse_doc.excel.addresses import Area
from parse_doc.excel.model import ERROR_KINDS, Calendar

_Matrix = list[list[Any]]
_NOT_AVAILABLE = {"type": "Error", "kind": "Na"}
_WRONG_TYPE = {"type": "Error", "kind": "Value"}


def configuration(date1904: bool, iterate: bool = False) -> formualizer.WorkbookConfig:
    evaluation = formualizer.EvaluationConfig()
    evaluation.enable_parallel = False
    evaluation.workbook_seed = 0
    evaluation.date_system = "1904" if date1904 else "1900"
    evaluation.cycle_detection = "runtime"
    if iterate:
        evaluation.cycle_policy = "iterate"
    return formualizer.WorkbookConfig(
        mode=formualizer.WorkbookMode.Interactive, eval_config=evaluation, enable_changelog=False
    )


def register(engine: formualizer.Workbook, calendar: Calendar) -> None:
    functions: dict[str, Callable[..., Any]] = {
        "DIGITS": _digits,
        "NUMBER": partial(_number, calendar),
        "DATEVALUE": partial(_date_value, calendar),
        "ZERO": _zero,
        "MULTIPLE": _multiple,
        "FIT": _fit,
        "LOOKUP": _lookup,
        "MMULT": _mmult,
        "EACH": _Elementwise(calendar.date1904),
        "VALID": _valid,
        "EQUATE": criteria.equate,
        "CRITERION": partial(criteria.plain, calendar),
        "COMPARABLE": partial(criteria.comparable, calendar),
        "COUPON": _passing_errors(partial(finance.coupon, calendar.date1904)),
        "DURATION": _passing_errors(finance.duration),
        "VDB": _passing_errors(finance.declining_balance),
    }
    for name, function in functions.items():
        engine.register_function(f"LAB.{name}", function)


def _passing_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: next((item for item in arguments if isinstance(item, dict)), None) or function(*arguments)


def _digits(value: Any) -> Any:
    return float(f"{value:.15g}") if type(value) is float else value


def _number(calendar: Calendar, value: Any) -> Any:
    if isinstance(value, list):
        return [_number(calendar, item) for item in value]
    number = criteria.spelled(value, calendar) if isinstance(value, str) else None
    return value if number is None else number


def _date_value(calendar: Calendar, text: Any) -> Any:
    if isinstance(text, list):
        return [_date_value(calendar, item) for item in text]
    day = criteria.spelled_date(text, calendar) if isinstance(text, str) else None
    return float(int(day)) if day is not None else text if isinstance(text, dict) else _WRONG_TYPE


def _valid(values: Any) -> Any:
    """The numbers of an array, without its errors."""
    return [[item] for item in _flat(values) if type(item) in (float, int)] or {"type": "Error", "kind": "Num"}


def _zero(result: Any, operand: Any) -> Any:
    """Excel drops the rounding noise left by a formula's last addition or subtraction."""
    noise = type(result) is float and type(operand) is float and abs(result) < abs(operand) * 2e-15
    return 0.0 if noise else result


def _multiple(number: Any, step: Any, upward: float) -> Any:
    """FLOOR and CEILING, for which 0.3 is a whole number of tenths."""
    for value in (number, step):
        if isinstance(value, dict):
            return value
    if number > 0 > step:
        return {"type": "Error", "kind": "Num"}
    if not step:
        return {"type": "Error", "kind": "Div"} if number and not upward else 0.0
    return _digits(float((math.ceil if upward else math.floor)(_digits(number / step)) * step))


def _fit(value: Any, height: float, width: float) -> _Matrix:
    """An array formula fills exactly the cells that it was entered in."""
    matrix = _matrix(value)
    items = [[_item(matrix, row, column) for column in range(int(width))] for row in range(int(height))]
    return [[0.0 if item is None else item for item in row] for row in items]


def _lookup(wanted: Any, keys: Any, results: Any) -> Any:
    """LOOKUP skips errors, which `LOOKUP(2, 1/(test), results)` relies on to find the last match."""
    found: Any = _NOT_AVAILABLE
    for key, result in zip(_flat(keys), _flat(results), strict=False):
        comparable = type(key) is type(wanted) and isinstance(key, float | str)
        if comparable and (key.casefold() <= wanted.casefold() if isinstance(key, str) else key <= wanted):
            found = result
    return found


def _mmult(left: Any, right: Any) -> Any:
    left, right = _matrix(left), _matrix(right)
    if len(left[0]) != len(right) or any(type(item) is not float for item in _flat(left) + _flat(right)):
        return _WRONG_TYPE
    columns = list(zip(*right, strict=True))
    return [[sum(a * b for a, b in zip(row, column, strict=True)) for column in columns] for row in left]


class _Elementwise:
    """Calls one of the engine's functions for each element of its array arguments, in a scratch workbook."""

    def __init__(self, date1904: bool) -> None:
        self._date1904 = date1904
        self._known: dict[str, Any] = {}

    def __call__(self, function: str, kinds: str, *arguments: Any) -> _Matrix:
        """`kinds` has a `1` for each argument taken an element at a time, and a `*` for each taken whole."""
        matrices = [_matrix(argument) for argument in arguments]
        spread = [matrix for matrix, kind in zip(matrices, kinds, strict=True) if kind == "1"]
        whole = {f"Argument{index}": matrices[index] for index, kind in enumerate(kinds) if kind == "*"}

        def argument(index: int, row: int, column: int) -> str:
            matrix = matrices[index]
            if kinds[index] == "1" or len(matrix) == len(matrix[0]) == 1:
                return _literal(_item(matrix, row, column))
            return f"Argument{index}!{Area(1, 1, len(matrix), len(matrix[0]))}"

        calls = [
            [
                f"={function}({','.join(argument(index, row, column) for index in range(len(kinds)))})"
                for column in range(max(len(matrix[0]) for matrix in spread))
            ]
            for row in range(max(len(matrix) for matrix in spread))
        ]
        known = {} if whole else self._known
        if new := sorted({call for row in calls for call in row if call not in known}):
            known.update(zip(new, self._evaluate(new, whole), strict=True))
        return [[known[call] for call in row] for row in calls]

    def _evaluate(self, calls: list[str], sheets: dict[str, _Matrix]) -> list[Any]:
        scratch = formualizer.Workbook(config=configuration(self._date1904))
        scratch.set_temporal_egress("serial")
        for name, matrix in sheets.items():
            scratch.add_sheet(name)
            scratch.set_values_batch(name, 1, 1, matrix)
        scratch.add_sheet("Calls")
        scratch.set_formulas_batch("Calls", 1, 1, [[f"=@({call[1:]})"] for call in calls])
        scratch.evaluate_all()
        return [scratch.get_value("Calls", row, 1) for row in range(1, len(calls) + 1)]


def _literal(value: Any) -> str:
    if value is None:
        return "Calls!$Z$1"  # a blank can only be written as a reference to an empty cell
    if isinstance(value, dict):
        return ERROR_KINDS.get(value["kind"], "#VALUE!")
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    return str(value).upper()


def _matrix(value: Any) -> _Matrix:
    return (value or [[None]]) if isinstance(value, list) else [[value]]


def _flat(value: Any) -> list[Any]:
    return [item for row in _matrix(value) for item in row]


def _item(matrix: _Matrix, row: int, column: int) -> Any:
    """One element, where a single row or column repeats to any length."""
    try:
        return matrix[row if len(matrix) > 1 else 0][column if len(matrix[0]) > 1 else 0]
    except IndexError:
        return _NOT_AVAILABLE

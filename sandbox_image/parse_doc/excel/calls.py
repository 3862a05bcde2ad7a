"""Write out a call of one of the engine's functions, so that it treats its arguments as Excel does."""

import re
from enum import IntEnum

from parse_doc.excel import criteria, signatures

_COLUMNS = re.compile(r"((?:'(?:[^']|'')+'!)?\$?[A-Z]+):(\$?[A-Z]+)")


class Shape(IntEnum):
    ONE = 0
    RANGE = 1
    ARRAY = 2


Term = tuple[str, Shape]


def applied(name: str, terms: list[Term]) -> Term:
    """A call of one of the engine's functions, element by element where Excel would go so."""
    singles = signatures.single_values(name, len(terms))
    arguments = ",".join(text for text, _ in terms)
    if name in signatures.PICK_AN_ARGUMENT:
        shape = max((shape for _, shape in terms), default=Shape.ONE)
        if name != "CHOOSE" or not terms or terms[0][1] is Shape.ONE:
            return f"{name}({arguments})", shape
        singles = range(len(terms))
    if any(terms[index][1] is not Shape.ONE for index in singles):
        kinds = "".join("1" if index in singles else "*" for index in range(len(terms)))
        return f'LAB.EACH("{name}","{kinds}",{arguments})', Shape.ARRAY
    if name == "LOOKUP" and len(terms) == 3 and terms[1][1] is Shape.ARRAY:
        return f"LAB.LOOKUP({arguments})", Shape.ONE
    whole_line = name == "INDEX" and any(text in ("", "0") for text, _ in terms[1:])
    if name in signatures.GIVE_ARRAYS or (whole_line and terms[0][1] is Shape.ARRAY):
        return f"{name}({arguments})", Shape.ARRAY
    return f"{name}({arguments})", Shape.RANGE if whole_line or name in signatures.GIVE_RANGES else Shape.ONE


def with_criteria(name: str, terms: list[Term]) -> Term:
    """Ranges go through Python, which is slow, only when a criterion turns out to need it."""
    plain, compared, doubtful = list(terms), list(terms), []
    for index in signatures.single_values(name, len(terms)):
        (cells, cells_shape), (text, shape) = terms[index - 1 : index + 1]
        literal = text[1:-1] if text.startswith('"') else None
        if text and (literal is None or criteria.spells_number(literal)):
            plain[index] = compared[index] = f"LAB.CRITERION({text})", shape
        if text and (literal is None or criteria.equate(literal)):
            compared[index - 1] = f"LAB.COMPARABLE({cells},{text})", cells_shape
            doubtful.append(text)
    usual, shape = applied(name, plain)
    if not doubtful:
        return usual, shape
    return f"IF(LAB.EQUATE({','.join(doubtful)}),{applied(name, compared)[0]},{usual})", shape


def within_rows(name: str, terms: list[Term], last_row: int) -> list[Term]:
    """Give whole columns one height. The engine would stop at the last filled cell of the shortest."""
    tests = signatures.single_values(name, len(terms))
    columns = {index: _COLUMNS.fullmatch(text) for index, (text, _) in enumerate(terms) if index not in tests}
    if len(columns) < 2 or not all(columns.values()):
        return terms
    bounded = {index: f"{match[1]}$1:{match[2]}${last_row}" for index, match in columns.items() if match}
    return [(bounded.get(index, text), shape) for index, (text, shape) in enumerate(terms)]


def argument(function: str, index: int, term: Term) -> Term:
    """Convert an argument as Excel does and the engine does not."""
    text, shape = term
    if text and index < signatures.DATE_ARGUMENTS.get(function, 0):
        return f"({text}+0)", widened(shape)
    if text and index == signatures.HOLIDAYS_ARGUMENT.get(function):
        # The engine passes over a holiday of its own date type, which adding keeps and multiplying drops.
        return f"(({text}+0)*1)", widened(shape)
    if not text and index == 2 and function.endswith(".INTL"):
        return "1", shape  # The usual weekend.
    if text and index == 0 and function in signatures.CUT_DIGITS and shape is Shape.ONE:
        return f"LAB.DIGITS({text})", shape
    return term


def widened(shape: Shape) -> Shape:
    return Shape.ONE if shape is Shape.ONE else Shape.ARRAY

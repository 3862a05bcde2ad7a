"""Rewrite a formula so that the engine computes what Excel would.

The engine spills every array, applies few functions element by element, compares numbers to the last bit and does
not know which rows are hidden. Each of these would give a wrong value with no error, so each is written out here.
"""

from functools import cache
from html import escape

import formualizer

from parse_doc.excel import finance, signatures
from parse_doc.excel.addresses import Area, Position, parse_area
from parse_doc.excel.calls import Shape, Term, applied, argument, widened, with_criteria, within_rows
from parse_doc.excel.model import Book, Formula, Sheet
from parse_doc.excel.references import Resolver, RowPattern, Target, UnsupportedFormulaError, as_shown, relative_row

MAX_FORMULA_CHARS = 16_384  # Excel allows 8,192, before it adds prefixes to new functions

_COMPARES_OR_JOINS = frozenset({"=", "<>", "<", ">", "<=", ">=", "&"})
_Node = formualizer.ASTNode


class Translation:
    """One formula in the engine's dialect. `detached` ones are computed on another sheet than their own."""

    def __init__(self, book: Book, sheet: Sheet, position: Position, formula: Formula, detached: bool = False) -> None:
        if not formula.text or len(formula.text) > MAX_FORMULA_CHARS:
            raise UnsupportedFormulaError
        self._book, self._sheet, self._position, self._detached = book, sheet, position, detached
        self._variables: dict[str, Shape] = {}
        self.fills_down = True
        """Whether `xml` also holds for the same formula in other rows."""
        self.functions: set[str] = set()
        resolver = Resolver(book, sheet, position)
        self._targets = resolver.targets
        try:
            root = formualizer.parse("=" + resolver.resolve(formula.text, formula.origin))
            self.xml = RowPattern(escape(self._root(root, formula), quote=False))
        except (formualizer.ParserError, formualizer.TokenizerError, RecursionError) as error:
            raise UnsupportedFormulaError from error
        self.untraceable = not self.functions.isdisjoint(("INDIRECT", "OFFSET"))
        """Whether it can read cells that it does not name."""

    def _root(self, root: _Node, formula: Formula) -> str:
        spread = formula.area is not None or self._detached
        text, shape = self._term(root, spread)
        if formula.area is not None:
            return text if formula.spills else f"LAB.FIT({text},{formula.area.height},{formula.area.width})"
        if shape is not Shape.ONE:
            return f"@({text})"
        if root.node_type() == "BinaryOp" and root.get_operator() in ("+", "-"):
            return f"LAB.ZERO({text},{self._value(root.children()[1], spread)[0]})"
        return text

    def _value(self, node: _Node, spread: bool) -> Term:
        """An operand where one value is expected. Outside an array formula, a range gives the cell in line."""
        text, shape = self._term(node, spread)
        return (f"(@({text}))", Shape.ONE) if shape is Shape.RANGE and not spread else (text, shape)

    def _term(self, node: _Node, spread: bool) -> Term:
        kind = node.node_type()
        if kind == "Function":
            return self._call(node, spread)
        if kind == "BinaryOp":
            return self._binary(node, spread)
        if kind == "UnaryOp":
            operator, operand = node.get_operator(), node.children()[0]
            if operator == "#":
                return f"{self._term(operand, spread)[0]}#", Shape.ARRAY
            if operator == "@":
                return f"(@({self._term(operand, spread)[0]}))", Shape.ONE
            text, shape = self._value(operand, spread) if operator == "+" else self._numeric(operand, spread)
            return f"({text}%)" if operator == "%" else f"({operator}{text})", widened(shape)
        if kind == "Omitted":
            return "", Shape.ONE
        if kind not in ("Literal", "Array", "Reference"):
            raise UnsupportedFormulaError
        token = node.get_source_token()
        text = token.value if token is not None and kind != "Array" else node.to_formula()[1:]
        return text, Shape.ARRAY if kind == "Array" else self._variables.get(text.casefold(), Shape.ONE)

    def _binary(self, node: _Node, spread: bool) -> Term:
        operator = node.get_operator() or ""
        if operator == ":":
            first, last = (self._term(child, spread)[0] for child in node.children())
            return f"({first}):({last})", Shape.RANGE
        if operator.strip() in ("", ","):  # intersection and union
            raise UnsupportedFormulaError
        operand = self._rounded if operator in _COMPARES_OR_JOINS else self._numeric
        (left, left_shape), (right, right_shape) = (operand(child, spread) for child in node.children())
        return f"({left}{operator}{right})", widened(max(left_shape, right_shape))

    def _numeric(self, node: _Node, spread: bool) -> Term:
        text, shape = self._value(node, spread)
        token = node.get_source_token()
        if node.node_type() == "Literal":
            doubtful = token is not None and token.value.startswith('"')
        elif node.node_type() == "BinaryOp":
            doubtful = node.get_operator() == "&"
        else:
            doubtful = node.node_type() == "Function" and any(t.sheet.has_numbers_as_text for t in self._targets)
        return f"LAB.NUMBER({text})" if doubtful else text, shape

    def _rounded(self, node: _Node, spread: bool) -> Term:
        """Excel compares and prints 15 digits, so that 0.1 + 0.2 equals 0.3."""
        text, shape = self._value(node, spread)
        exact = shape is not Shape.ONE or node.node_type() in ("Literal", "Omitted")
        return text if exact else f"LAB.DIGITS({text})", shape

    def _call(self, node: _Node, spread: bool) -> Term:
        written = (node.get_function_name() or "").upper()
        name = written.removeprefix("_XLFN.").removeprefix("_XLWS.")
        nodes = node.children()
        if target := self._target(node):
            return self._reference(target.sheet, target.text), Shape.RANGE if ":" in target.text else Shape.ONE
        self.functions.add(name)
        if special := self._special(name, nodes, spread):
            return special
        if name in signatures.TAKE_LISTS:
            nodes = [member for child in nodes for member in _united(child)]
        if not _engine_has(name):
            if name in signatures.NOT_IN_ENGINE or written.startswith("_XL") or name.startswith("LAB."):
                raise UnsupportedFormulaError
            return "#NAME?", Shape.ONE

        singles = signatures.single_values(name, len(nodes))
        numbers = len(nodes) if name in signatures.TAKE_NUMBERS else signatures.DATE_ARGUMENTS.get(name, 0)
        single = self._rounded if name == "CONCATENATE" else self._value
        inner = spread or name in signatures.TAKE_ARRAYS
        terms = [
            (self._numeric if index < numbers else single)(child, spread)
            if index in singles
            else self._term(child, inner)
            for index, child in enumerate(nodes)
        ]
        terms = [argument(name, index, term) for index, term in enumerate(terms)]
        if name in signatures.TAKE_CRITERIA:
            last_row = self._book.last_row
            return with_criteria(name, within_rows(name, terms, last_row) if last_row else terms)
        return applied(name, terms)

    def _special(self, name: str, nodes: list[_Node], spread: bool) -> Term | None:
        if name in ("ROW", "COLUMN") and not nodes:
            return relative_row(0) if name == "ROW" else str(self._position[1]), Shape.ONE
        if name in ("ROW", "COLUMN"):
            text, shape = self._term(nodes[0], spread)
            if shape is Shape.ONE or not spread:
                return f"{name}({text})", Shape.ONE
            size = f"ROWS({text}),1" if name == "ROW" else f"1,COLUMNS({text})"
            return f"SEQUENCE({size},{name}({text}))", Shape.ARRAY
        if name == "SINGLE" and len(nodes) == 1:
            return f"(@({self._term(nodes[0], spread)[0]}))", Shape.ONE
        if name in ("FLOOR", "CEILING") and len(nodes) == 2:
            (number, shape), (step, step_shape) = (self._numeric(node, spread) for node in nodes)
            if shape is step_shape is Shape.ONE and all(child.node_type() != "Omitted" for child in nodes):
                return f"LAB.MULTIPLE({number}+0,{step}+0,{name == 'CEILING':d})", shape
        if name == "DATEVALUE" and len(nodes) == 1:
            text, shape = self._value(nodes[0], spread)
            return f"LAB.DATEVALUE({text})", widened(shape)
        if name == "MMULT":
            return f"LAB.MMULT({','.join(self._term(node, True)[0] for node in nodes)})", Shape.ARRAY
        if name == "INDIRECT" and self._detached and len(nodes) == 1:
            text = self._value(nodes[0], False)[0]
            prefix = "" if "!" in text else self._reference(self._sheet, "").replace('"', '""')
            return f'INDIRECT("{prefix}"&{text})', Shape.RANGE
        if name == "LET" and len(nodes) >= 3:
            return self._let(nodes)
        if name == "SUBTOTAL" and len(nodes) >= 2:
            return self._subtotal(nodes)
        if name == "AGGREGATE" and len(nodes) == 4:
            return self._aggregate(nodes, spread)
        if name in ("ISFORMULA", "FORMULATEXT") and len(nodes) == 1:
            return self._about_formula(name, nodes[0]), Shape.ONE
        if name == "FVSCHEDULE" and len(nodes) == 2:
            principal, shape = self._numeric(nodes[0], spread)
            return f"({principal}*PRODUCT(1+{self._term(nodes[1], True)[0]}))", widened(shape)
        if name in finance.DEFINITIONS:
            terms = [self._numeric(node, spread) for node in nodes]
            text = finance.DEFINITIONS[name].applied_to([text for text, _ in terms]) or ""
            if not text or any(shape is not Shape.ONE for _, shape in terms):
                raise UnsupportedFormulaError
            return text, Shape.ONE
        return None

    def _aggregate(self, nodes: list[_Node], spread: bool) -> Term | None:
        """`AGGREGATE(14, 6, values/(test), k)` ranks the values that pass a test, by skipping errors."""
        code, option = (self._term(node, False)[0] for node in nodes[:2])
        function = signatures.RANKINGS.get(int(code)) if code.isdecimal() else None
        values, shape = self._term(nodes[2], True)
        if not function or option not in ("2", "3", "6", "7") or (shape is not Shape.ARRAY and option != "6"):
            return None
        return applied(function, [(f"LAB.VALID({values})", Shape.ARRAY), self._value(nodes[3], spread)])

    def _about_formula(self, name: str, node: _Node) -> str:
        """The engine would answer for our translation, and not for what the author typed."""
        target = self._target(node)
        area = target and parse_area(RowPattern(target.text).at(self._position[0]))
        if not (target and area) or area[:2] != area[2:]:
            raise UnsupportedFormulaError
        self.fills_down = False
        cell = target.sheet.cells.get(area[:2])
        formula = cell.formula if cell else None
        if name == "ISFORMULA":
            return "TRUE" if formula else "FALSE"
        return '"' + as_shown(formula, area[:2]).replace('"', '""') + '"' if formula else "#N/A"

    def _let(self, nodes: list[_Node]) -> Term:
        arguments = []
        for variable, value in zip(nodes[:-1:2], nodes[1::2], strict=True):
            name = self._term(variable, True)[0]
            text, self._variables[name.casefold()] = self._term(value, True)
            arguments += [name, text]
        text, shape = self._term(nodes[-1], True)
        return f"LET({','.join(arguments)},{text})", widened(shape)

    def _subtotal(self, nodes: list[_Node]) -> Term | None:
        """SUBTOTAL skips other subtotals and filtered rows, and from function 101 up, every hidden row."""
        code = self._term(nodes[0], False)[0]
        pieces = []
        for node in nodes[1:]:
            target = self._target(node)
            area = target and parse_area(RowPattern(target.text).at(self._position[0]))
            if not (target and area and code.isdigit()):
                return None
            sheet = target.sheet
            skipped = {row for row, _ in sheet.subtotals.within(area)}
            if int(code) > 100 or sheet.filtered:
                skipped.update(row for row in sheet.hidden_rows if area.top <= row <= area.bottom)
            top = area.top
            for row in [*sorted(skipped), area.bottom + 1]:
                if row > top:
                    pieces.append(self._reference(sheet, str(Area(top, area.left, row - 1, area.right))))
                top = row + 1
        self.fills_down = False
        return f"SUBTOTAL({code},{','.join(pieces)})" if pieces else "0", Shape.ONE

    def _target(self, node: _Node) -> Target | None:
        if node.get_function_name() != "_REF":
            return None
        try:
            return self._targets[int(node.children()[0].to_formula()[1:])]
        except (IndexError, ValueError) as error:  # the author typed our placeholder
            raise UnsupportedFormulaError from error

    def _reference(self, sheet: Sheet, text: str) -> str:
        return text if sheet is self._sheet and not self._detached else qualified(sheet.name, text)


def qualified(sheet: str, reference: str) -> str:
    return "'" + sheet.replace("'", "''") + "'!" + reference


def is_function(name: str) -> bool:
    plain = len(name) <= 30 and name.isascii() and name.replace(".", "").isalnum() and name[0].isalpha()
    return plain and (name in signatures.NOT_IN_ENGINE or name in finance.DEFINITIONS or _engine_has(name))


def _united(node: _Node) -> list[_Node]:
    if node.node_type() == "BinaryOp" and node.get_operator() == ",":
        return [member for child in node.children() for member in _united(child)]
    return [node]


@cache
def _engine_has(function: str) -> bool:
    scratch = formualizer.Workbook()
    scratch.add_sheet("Sheet")
    try:
        scratch.set_formula("Sheet", 1, 1, f"={function}()")
        result = scratch.evaluate_cell("Sheet", 1, 1)
    except formualizer.ExcelEvaluationError:
        return False
    return not (isinstance(result, dict) and result.get("kind") in ("Name", "Error"))

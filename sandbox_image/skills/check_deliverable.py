"""Show a deliverable as its reader will get it, and list what would spoil it. Exits with 1 if there is a problem.

A workbook is also finished: its formulas' values are stored, and its rows are made tall enough for wrapped text.
"""

import argparse
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from parse_doc import Options, Parsed, ParseError, parse

_PREVIEW_CHARS = 3000
_FORMULA_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|CIRC\w*!?|ERROR!)")
_CHANGE = re.compile(r"(\+\+|--)\}\[([^\]]*)\]")
_WARNINGS = {
    r"\{\\(?:\+\+|--|>>)": "typed markup such as {++this++} is not a tracked change or a comment. Use docx/redline.py",
    r"(?m)\\\*\*|\*\\\*|^\\(?:#{1,6} |\|)": "Markdown shows as raw signs. Convert it with docx/md_to_docx.py",
    r"</(?:center|div|span|font|table|h[1-6]|su[bp])>": "HTML shows as raw tags",
    r"(?i)\[(?:TODO|TBD|TOC|insert|placeholder)\b[^\]]*\]|lorem ipsum": "a placeholder may be left in",
}


def place_problems(path: Path, folder: Path) -> Iterator[str]:
    if path.is_symlink():
        yield "it is a link, and only a regular file counts. Copy the file instead."
    elif not path.exists():
        names = {str(other.relative_to(folder)).casefold(): other for other in folder.rglob("*") if other.is_file()}
        close = get_close_matches(path.name.casefold(), names, 1)
        yield "there is no such file." + (
            f" Did you save it as {names[close[0]]}? Names must be exact." if close else ""
        )
    elif not path.is_file():
        yield "it is not a regular file."
    if path.parent.resolve() != folder.resolve():
        yield f"it must be directly in {folder}, as {folder / path.name}."


def content_problems(parsed: Parsed) -> Iterator[str]:
    if parsed.blank:
        yield "it has no visible text, so it counts as missing."
    errors = [
        f"{sheet}!{address} {shown}"
        for sheet, cells in parsed.cells.items()
        for address, (shown, _) in cells.items()
        if _FORMULA_ERROR.match(shown)
    ]
    if errors:
        yield f"{len(errors)} cell(s) show a formula error: {', '.join(errors[:20])}."


def warnings(parsed: Parsed) -> Iterator[str]:
    if parsed.hidden_chars:
        yield (
            f"{parsed.hidden_chars} characters are hidden (hidden or tiny text, text in its background's colour, or"
            " hidden sheets, rows or columns) and will not be read. The `read` tool labels them."
        )
    if parsed.too_narrow:
        yield (
            f"{len(parsed.too_narrow)} cell(s) will show as ### because the column is too narrow:"
            f" {', '.join(parsed.too_narrow[:20])}. Widen it, as with sheet.column_dimensions['B'].width = 16."
        )
    for pattern, advice in _WARNINGS.items() if parsed.kind in ("docx", "xlsx") else ():
        if found := re.search(pattern, parsed.text):
            yield f"{advice}: {parsed.text[found.start() : found.end() + 40]!r}."


def finish(path: Path, parsed: Parsed) -> Iterator[str]:
    """Finish a workbook, and yield warnings about what could not be mended."""
    from finish_workbook import finish_workbook  # type: ignore[import-not-found]  # it lies beside this script

    try:
        done = finish_workbook(path, parsed.cells)
    except Exception as error:  # openpyxl raises many kinds, on files that Excel and the reader open
        yield f"its values could not be stored, nor its rows fitted: {error}"
        return
    if done.values or done.rows:
        print(f"-- Saved it with the values of {done.values} formula(s), and {done.rows} row(s) fitted to their text.")
    if done.cut_off:
        yield (
            f"{len(done.cut_off)} cell(s) have more wrapped text than their row has room for:"
            f" {', '.join(done.cut_off[:20])}. Leave the row's height unset, or widen the column."
        )


def summary(parsed: Parsed) -> Iterator[str]:
    yield f"{parsed.kind}, {len(parsed.text):,} characters"
    changes = Counter((author, sign) for sign, author in _CHANGE.findall(parsed.text))
    for author in dict.fromkeys(author for author, _ in changes):
        yield f"{author}: {changes[author, '++']} insertion(s), {changes[author, '--']} deletion(s)"
    if comments := parsed.text.count("{>>"):
        yield f"{comments} comment(s)"


def check(path: Path, folder: Path, full: bool) -> bool:
    """Print the report on one file, and say whether it can be handed in."""
    problems = list(place_problems(path, folder))
    notes: list[str] = []
    print(f"== {path}")
    if path.is_file():
        try:
            parsed = parse(path, Options(deliverable=True, cells=True))
        except ParseError as error:
            problems.append(f"it cannot be read: {error}")
        else:
            problems += content_problems(parsed)
            notes += warnings(parsed)
            print(parsed.text if full else parsed.text[:_PREVIEW_CHARS])
            if not full and len(parsed.text) > _PREVIEW_CHARS:
                print("[… --full shows the rest]")
            print(f"-- {'; '.join(summary(parsed))}")
            if parsed.kind == "xlsx" and not path.is_symlink() and path.parent.resolve() == folder.resolve():
                notes += finish(path, parsed)
    for line in [*(f"WARNING: {note}" for note in notes), *(f"PROBLEM: {problem}" for problem in problems)]:
        print(line)
    if notes and not problems:
        print(f"{path.name} can be read, but look into each warning.")
    elif not problems:
        print(f"OK: {path.name} can be read. Check that this is exactly the name that the task asks for.")
    return not problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="the names that the task asks for (default: all written)")
    parser.add_argument("--full", action="store_true", help="print all of the text")
    parser.add_argument("--folder", type=Path, default=Path("/workspace/output"), help="where deliverables belong")
    args = parser.parse_args()
    folder: Path = args.folder
    paths = [path if len(path.parts) > 1 or _only_here(path, folder) else folder / path for path in args.files]
    paths = paths or sorted(path for path in folder.rglob("*") if not path.is_dir())
    if not paths:
        sys.exit(f"PROBLEM: {folder} is empty.")
    results = [check(path, folder, args.full) for path in paths]
    sys.exit(0 if all(results) else 1)


def _only_here(name: Path, folder: Path) -> bool:
    return os.path.lexists(name) and not os.path.lexists(folder / name)


if __name__ == "__main__":
    main()

"""Loads answer tasks from data sets in JSONL, JSON, CSV or TSV, with the agents and packs that their rows name."""

import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from harvey_lab.tasks.faults import Fault, Faults, TaskFaultError, refuse
from harvey_lab.tasks.files import (
    MAIN_FILES,
    DocumentFile,
    Markdown,
    exposure,
    is_litter,
    parse_json,
    path_problem,
    read_markdown,
    real_path,
)
from harvey_lab.tasks.model import DEFAULT_AREA, AnswerTask, Candidate, DeclaredQuote, Documents, LabTask
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.sources.task_fields import add_misspelt, build_criteria
from harvey_lab.tasks.store import store_files
from harvey_lab.tasks.tables import SUFFIXES, Row, is_day_first, parse_date, read_rows, with_one_spelling
from lab_rubric.criteria import Criterion

_COMMON = ("id", "title", "suite", "prompt", "jurisdiction", "practice_area", "difficulty", "reviewed_on", "pack")
_LABELS = ("practice_area", "jurisdiction")
_DOCUMENT = ("document", "document_text")
_BY_SUITE = {
    "qa": ("reference_answer", "criteria"),
    "routing": ("candidates", "expected_agent"),
    "extraction": ("expected_answer", "expected_quote"),
    "citations": ("verified_quotes", "rejected_quotes", "reference_answer"),
    "jurisdiction": ("criteria", "reference_answer"),
}
_SUITE_COLUMNS = tuple(dict.fromkeys(name for names in _BY_SUITE.values() for name in names))
_ALIASES = {
    "question": "prompt",
    "reference": "reference_answer",
    "area": "practice_area",
    "task_id": "id",
    "last_reviewed": "reviewed_on",
    "document_path": "document",
}
_LIKE_A_REFERENCE = {"answer", "correct_answer", "gold_answer", "model_answer", "expected", "ground_truth", "ideal"}
KEY_COLUMNS = ("prompt", "question", "verified_quotes", "rejected_quotes")
COLUMNS = (*_COMMON, *_DOCUMENT, *_SUITE_COLUMNS, *_ALIASES)
_FILE_NAME = re.compile(r"[^\n]{1,250}\.[A-Za-z]{2,5}|\S{1,250}")


class PromptFiles:
    """The files near one data set. They are the user's live prompts, so they may be anywhere in its git repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        repositories = (up for up in (folder, *folder.parents) if os.path.exists(up / ".git"))
        self._tree = next((up for up in repositories if up not in (Path.home(), Path("/"))), folder)
        self._read: dict[Path, Markdown] = {}

    def candidates(self, entries: Sequence[str], faults: Faults) -> tuple[Candidate, ...]:
        """Read the agents in each entry: a name under `agents/`, a file or a folder. None means all of `agents/`."""
        found: dict[Path, Candidate] = {}
        for entry in entries or ["agents"]:
            for path in self._find(entry, "agents", "candidates", faults):
                if not (agent := self._markdown(path, "candidates", faults)):
                    continue
                if not agent.description:
                    faults.add("candidates", f"{path} has no description in its front matter")
                if any(_key(other.name) == _key(agent.name) for known, other in found.items() if known != path):
                    faults.add("candidates", f"two files give an agent the name {agent.name!r}; one is {path}")
                found[path] = Candidate(name=agent.name, description=agent.description)
        return tuple(found.values())

    def pack(self, entry: str, faults: Faults) -> str | None:
        """Read a pack: a name under `packs/`, a file, or a folder whose Markdown files are joined in order of name."""
        paths = self._find(entry, "packs", "pack", faults)
        files = [file for path in paths if (file := self._markdown(path, "pack", faults))]
        text = "\n\n".join(file.body for file in files if file.body)
        if files and not text:
            faults.add("pack", f"{paths[0]} is empty")
        return text or None

    def _find(self, entry: str, home: str, field: str, faults: Faults) -> list[Path]:
        entry = entry.replace("\\", "/")
        for name in dict.fromkeys((entry, entry.lower())):
            for place in (f"{home}/{name}.md", f"{home}/{name}", f"{name}.md", name):
                if os.path.isfile(path := self._folder / place):
                    return [path]
                if os.path.isdir(path) and (files := _markdown_in(path)):
                    return files
        faults.add(field, f"{entry!r} does not exist, as a Markdown file or a folder of them, in {self._folder / home}")
        return []

    def _markdown(self, path: Path, field: str, faults: Faults) -> Markdown | None:
        target = real_path(path)
        if not target.is_relative_to(self._tree):
            faults.add(field, f"{path} leaves the task tree {self._tree}")
        elif target.suffix.lower() not in (".md", ".markdown"):
            faults.add(field, f"{target} is not a Markdown file")
        elif path not in self._read:
            try:
                self._read[path] = read_markdown(path)
            except TaskFaultError as error:
                faults.extend(error.faults)
        return self._read.get(path)


def same_agent(one: str, other: str) -> bool:
    return _key(one) == _key(other)


def _key(name: str) -> list[str]:
    return name.casefold().replace("-", " ").replace("_", " ").split()


def _markdown_in(folder: Path) -> list[Path]:
    if main := [folder / name for name in MAIN_FILES if os.path.isfile(folder / name)]:
        return main[:1]
    files = [*folder.glob("*.md"), *(path for path in folder.glob("*/*.md") if path.name in MAIN_FILES)]
    return sorted(path for path in files if not is_litter(path.name) and path.name.lower() != "readme.md")


@dataclass(frozen=True)
class _DatedRow:
    row: Row
    day_first: bool | None = None


class AnswerSetSource(Source):
    """Answer tasks from one data set, or from a folder of `files`, where each id starts with its file's name."""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.spec = str(path)
        self.task_set = f"answer tasks in {path.name}"
        self.data_set = path.name if path.is_dir() else path.stem
        self._files = files
        self._folder = path if path.is_dir() else path.parent
        self._prompt_files = PromptFiles(self._folder)
        self._entries: dict[str, _DatedRow] = {}
        for file in files:
            try:
                self._add_rows(file, f"{file.stem}/" if path.is_dir() else "")
            except TaskFaultError as error:
                if len(files) == 1:
                    raise
                self._entries[file.name] = _DatedRow(Row(str(file), faults=error.faults))

    def location(self, task_id: str) -> str:
        return self._entries[task_id].row.place

    def _add_rows(self, file: Path, prefix: str) -> None:
        read = read_rows(file, KEY_COLUMNS, COLUMNS)
        rows = with_one_spelling([replace(row, cells=standard_cells(row.cells)) for row in read], _LABELS)
        day_first = is_day_first(row.cells.get("reviewed_on") for row in rows)
        for number, row in enumerate(rows, 1):
            task_id = prefix + (cell_text(row.cells.get("id")) or f"row-{number:03}")
            if earlier := self._entries.get(task_id):
                fault = Fault(row.place, "id", f"{task_id!r} is a duplicate: {earlier.row.place} has it too")
                row, task_id = replace(row, faults=(*row.faults, fault)), f"{task_id}#{number}"
            self._entries[task_id] = _DatedRow(row, day_first)

    def _index(self) -> Mapping[str, str]:
        return {
            task_id: cell_text(entry.row.cells.get("practice_area")) or DEFAULT_AREA
            for task_id, entry in self._entries.items()
        }

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        entry = self._entries[task_id]
        faults = Faults(entry.row.place)
        faults.extend(entry.row.faults)
        if not entry.row.cells:
            faults.raise_if_fatal()
        return build_answer_task(task_id, entry.row.cells, faults, self._prompt_files, entry.day_first), faults.found

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return {file.name: file.size for file in self._document(task_id)}

    def _store_documents(self, task_id: str) -> Documents:
        return store_files(self._document(task_id))

    def _document(self, task_id: str) -> list[DocumentFile]:
        row = self._entries[task_id].row
        if (name := row.cells.get("document")) is None:
            return []
        if not isinstance(name, str) or "\0" in name:
            raise refuse(row.place, "document", "must be the path of one file")
        path = real_path(self._folder / name.replace("\\", "/"))
        problem = exposure(path, self._folder) or path_problem(path.name)
        if not problem and path in map(real_path, self._files):
            problem = "is the data set itself, with its answers"
        elif not problem and (not os.path.isfile(path) or is_litter(path.name)):
            problem = f"is not a file in {self._folder}; a document's own text goes in document_text"
        if problem:
            raise refuse(row.place, "document", f"{name!r} {problem}")
        return [DocumentFile.of(path.name, str(path), path.stat())]


def data_files(path: Path) -> list[Path]:
    """List `path` itself, or the data sets directly in it. A `.txt` there is more likely a document or a note."""
    if path.is_file():
        return [path] if path.suffix.lower() in SUFFIXES else []
    files = sorted(file for file in path.glob("*") if file.is_file() and not is_litter(file.name))
    return [file for file in files if file.suffix.lower() in set(SUFFIXES) - {".txt"}]


def standard_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Rename cells to our own columns, and move a document that is plainly text, not a path, to its column."""
    cells = {(name if _ALIASES.get(name) in cells else _ALIASES.get(name, name)): cell for name, cell in cells.items()}
    document = cells.get("document")
    if isinstance(document, str) and not _FILE_NAME.fullmatch(document) and "document_text" not in cells:
        cells["document_text"] = cells.pop("document")
    if "expected_answer" in cells and _suite(cells) == "qa" and "reference_answer" not in cells:
        cells["reference_answer"] = cells.pop("expected_answer")
    return cells


def cell_text(cell: object) -> str | None:
    """Give a cell as text, since a spreadsheet or pandas may turn `30` into a number, even into `30.0`."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return str(cell) if isinstance(cell, str | int | float) else None


class _Cells:
    """Reads cells as text or lists of text, noting those that are neither."""

    def __init__(self, cells: Mapping[str, Any], faults: Faults) -> None:
        self.cells, self.faults = cells, faults

    def text(self, name: str) -> str | None:
        text = cell_text(self.cells.get(name))
        if text is None and name in self.cells:
            self.faults.add(name, "must be text")
        return text

    def items(self, name: str, separators: str = r"\n") -> list[Any]:
        """Read a JSON list, which a table's cell may spell out, or one item on each line."""
        cell = self.cells.get(name, [])
        if isinstance(cell, str) and re.match(r'\[\s*["{\]]', cell):
            try:
                cell = parse_json(cell, self.faults.file, name)
            except TaskFaultError as error:
                self.faults.extend(error.faults)
                return []
        if isinstance(cell, str):
            return [item.strip() for item in re.split(separators, cell) if item.strip()]
        return cell if isinstance(cell, list) else [cell]

    def texts(self, name: str, separators: str = r"\n") -> list[str]:
        texts = [cell_text(item) for item in self.items(name, separators)]
        if not all(text and text.strip() for text in texts):
            self.faults.add(name, "must be text, or a list of texts that are not blank")
        return [text for text in texts if text]

    def require(self, why: str, *names: str) -> None:
        if not any(name in self.cells for name in names):
            self.faults.add(" or ".join(names), f"is missing; {why}")


def build_answer_task(
    task_id: str, cells: Mapping[str, Any], faults: Faults, prompt_files: PromptFiles, day_first: bool | None
) -> AnswerTask:
    """Turn a row into a task. Raises `TaskFaultError` with every fault of the row, if any is fatal."""
    row, suite = _Cells(cells, faults), _suite(cells)
    if problem := path_problem(task_id):
        faults.add("id", problem)
    add_misspelt(cells, (*_COMMON, *_DOCUMENT, *_SUITE_COLUMNS), faults)
    if suite != "citations":
        row.require("it is what the model is asked", "prompt")
    prompt, difficulty, jurisdiction = row.text("prompt") or "", row.text("difficulty"), row.text("jurisdiction")
    fields: dict[str, Any] = {
        "id": task_id,
        "title": row.text("title") or _title(prompt) or "Declared quotes",
        "area": row.text("practice_area") or DEFAULT_AREA,
        "jurisdiction": jurisdiction,
        "prompt": prompt,
        "difficulty": difficulty and difficulty.lower(),
        "document_text": row.text("document_text"),
    }
    row.text("id")
    if "reviewed_on" in cells:
        try:
            fields["reviewed_on"] = parse_date(str(cell_text(cells["reviewed_on"])), day_first)
        except ValueError as error:
            faults.add("reviewed_on", str(error))
    if pack := row.text("pack") or (jurisdiction if suite == "jurisdiction" else None):
        fields["pack"] = prompt_files.pack(pack, faults)
    if suite in _BY_SUITE:
        fields |= _suite_fields(suite, row, prompt_files)
    else:
        faults.add("suite", f"{suite!r} is not one of {', '.join(_BY_SUITE)}")
    try:
        task = AnswerTask(**fields, notes=faults.notes)
    except ValidationError as error:
        faults.add_invalid(error)
    faults.raise_if_fatal()
    return task


def _suite(cells: Mapping[str, Any]) -> str:
    if "suite" in cells:
        return str(cells["suite"]).lower().replace("q&a", "qa")
    if cells.keys() & _BY_SUITE["routing"]:
        return "routing"
    if cells.keys() & {"verified_quotes", "rejected_quotes"}:
        return "citations"
    if "expected_quote" in cells or ("expected_answer" in cells and cells.keys() & _DOCUMENT):
        return "extraction"
    return "jurisdiction" if cells.keys() >= {"pack", "criteria"} else "qa"


def _suite_fields(suite: str, row: _Cells, prompt_files: PromptFiles) -> dict[str, Any]:
    for name in _SUITE_COLUMNS:
        if name in row.cells and name not in _BY_SUITE[suite]:
            row.faults.add_note(name, f"is ignored in a {suite} row")
    fields: dict[str, Any] = {"suite": suite}
    if "reference_answer" in _BY_SUITE[suite]:
        fields["reference_answer"] = row.text("reference_answer")
    if suite == "qa" and "reference_answer" not in row.cells:
        # Not taken for the reference, because such a column may as well hold some model's reply.
        for name in sorted(row.cells.keys() & _LIKE_A_REFERENCE):
            row.faults.add_note(name, "is ignored; if it holds the right answer, name it 'reference_answer'")
    if suite in ("extraction", "citations"):
        row.require("quotes are checked against it", *_DOCUMENT)
    if suite == "routing":
        fields |= _routing(row, prompt_files)
    elif suite == "extraction":
        row.require("the reply is compared with it", "expected_answer")
        fields |= {"expected": row.texts("expected_answer"), "expected_quote": row.text("expected_quote")}
    elif suite == "citations":
        row.require("the row has nothing to check", "verified_quotes", "rejected_quotes")
        fields["quotes"] = [
            DeclaredQuote(text=text, verified=name == "verified_quotes")
            for name in ("verified_quotes", "rejected_quotes")
            for text in row.texts(name)
        ]
        if not fields["quotes"] and row.cells.keys() & {"verified_quotes", "rejected_quotes"}:
            row.faults.add("verified_quotes or rejected_quotes", "must list at least one quote")
    elif suite == "jurisdiction" or "criteria" in row.cells:
        fields["criteria"] = _criteria(row)
    if suite == "jurisdiction":
        row.require("a probe runs under a prompt pack", "pack", "jurisdiction")
    return fields


def _routing(row: _Cells, prompt_files: PromptFiles) -> dict[str, Any]:
    row.require("the reply is compared with it", "expected_agent")
    before = len(row.faults.found)
    candidates = prompt_files.candidates(row.texts("candidates", r"[\n,;|]"), row.faults)
    names, wanted = [candidate.name for candidate in candidates], row.text("expected_agent")
    expected = [name for name in names if same_agent(name, wanted or "")]
    if wanted and names and not expected:
        row.faults.add("expected_agent", f"{wanted!r} is not among the candidates: {', '.join(names)}")
    if len(names) == 1 and len(row.faults.found) == before:
        row.faults.add_note("candidates", "there is only one, so no reply that names an agent can be wrong")
    return {"candidates": candidates, "expected": expected}


def _criteria(row: _Cells) -> list[Criterion]:
    """Read a row's criteria. Each is a sentence, or an object as in `task.json` whose id and title are optional."""
    items = []
    for number, item in enumerate(row.items("criteria"), 1):
        item = {"match_criteria": item} if isinstance(item, str) else item
        if isinstance(item, dict):
            title = _title(str(item.get("match_criteria") or "")) or f"Criterion {number}"
            item = {"id": f"C-{number:03}", "title": title, **item, "deliverables": None}
        items.append(item)
    return list(build_criteria(items or None, row.faults).values())


def _title(text: str) -> str:
    return textwrap.shorten(text[:400], 90, placeholder="…")

"""Loads LegalBench's `contract_nli_*` tasks from its task folders, its Hub data set, or a local copy of that."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from harvey_lab.errors import InputError
from harvey_lab.tasks.faults import Fault, Faults, refuse
from harvey_lab.tasks.files import path_problem, read_text, render_prompt
from harvey_lab.tasks.model import AnswerTask, Documents, LabTask
from harvey_lab.tasks.sources.hub import download, load_local, local_splits
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.store import store_contents
from harvey_lab.tasks.tables import Row, read_rows

REPOSITORY = "nguha/legalbench"
_PREFIX = "contract_nli_"
_BASE_PROMPT = "base_prompt.txt"
_SLOT = "{{text}}"
_LEFT_OUT = "This row is one of its prompt's own examples; that example was left out of its prompt."


@dataclass(frozen=True)
class _Task:
    """One LegalBench task. Each of its rows is a task of ours."""

    name: str
    base_prompt: str
    rows: Sequence[Row]
    split: str


class LegalBenchSource(Source):
    def __init__(self, spec: str, split: str | None, tasks: Sequence[_Task], *, own_prompts: bool) -> None:
        self.spec, self.split = spec, split
        splits = "+".join(sorted({task.split for task in tasks}))
        self.data_set = f"legalbench-{splits}"
        self.task_set = f"LegalBench contract NLI, {splits} rows"
        if "train" in splits:
            self.task_set += " (train rows are the prompts' own examples, so this is not LegalBench's test set)"
        if own_prompts:
            self.task_set += ", with our wording of each question in place of LegalBench's base prompt"
        self._rows: dict[str, tuple[_Task, Row]] = {}
        for task in tasks:
            indexes = [str(row.cells.get("index", "")) for row in task.rows]
            if not all(map(str.isdigit, indexes)) or len(set(indexes)) < len(indexes):
                indexes = [str(place) for place in range(len(indexes))]
            for index, row in zip(indexes, task.rows, strict=True):
                self._rows[f"{task.name}/{task.split}-{index}"] = (task, row)

    def location(self, task_id: str) -> str:
        return self._rows[task_id][1].place

    def _index(self) -> Mapping[str, str]:
        return {task_id: task.name for task_id, (task, _) in self._rows.items()}

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        task, row = self._rows[task_id]
        faults = Faults(row.place)
        faults.extend(row.faults)
        text, label = str(row.cells.get("text") or ""), str(row.cells.get("answer") or "").title()
        if problem := path_problem(task_id):
            faults.add("id", problem)
        if not text:
            faults.add("text", "is missing")
        if label not in ("Yes", "No"):
            faults.add("answer", f"must be Yes or No, not {label!r}")
        faults.raise_if_fatal()
        prompt = _without_example(task.base_prompt, text)
        answer_task = AnswerTask(
            id=task_id,
            title=task.name.removeprefix(_PREFIX).replace("_", " ").capitalize(),
            area=task.name,
            suite="legalbench",
            prompt=prompt.replace(_SLOT, text),
            expected=(label,),
            notes=() if prompt == task.base_prompt else (_LEFT_OUT,),
        )
        return answer_task, ()

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return {}

    def _store_documents(self, task_id: str) -> Documents:
        return store_contents({})


def task_folders(path: Path) -> list[Path]:
    """Find the tasks at `path`: one task's folder, a folder of them, the repository, or the Hub's layout."""
    if (path / _BASE_PROMPT).is_file() or (path.name.startswith(_PREFIX) and _split_files(path)):
        return [path]
    for parent in (path, path / "tasks", path / "data"):
        if folders := [folder for folder in sorted(parent.glob(f"{_PREFIX}*")) if _split_files(folder)]:
            return folders
    return []


def open_folders(path: Path, folders: Sequence[Path], split: str | None) -> LegalBenchSource:
    """Open task folders. LegalBench's repository has no test rows, so there the few-shot rows are taken."""
    tasks, wanted = [], _split_name(split)
    for folder in folders:
        splits = _split_files(folder)
        chosen = wanted if wanted in splits or split in ("test", "train") else "train"
        if chosen not in splits:
            raise refuse(folder, "", f"has no {wanted}.tsv")
        if (folder / _BASE_PROMPT).is_file():
            base_prompt = read_text(folder / _BASE_PROMPT).strip()
            if _SLOT not in base_prompt:
                raise refuse(folder / _BASE_PROMPT, "", f"has no {_SLOT} to stand for the row's clause")
        else:
            base_prompt = _own_prompt(folder.name, _read(splits["train"]) if "train" in splits else [])
        tasks.append(_Task(folder.name, base_prompt, _read(splits[chosen]), chosen))
    own_prompts = not all((folder / _BASE_PROMPT).is_file() for folder in folders)
    return LegalBenchSource(str(path), split, tasks, own_prompts=own_prompts)


def open_hub(revision: str | None, split: str | None) -> LegalBenchSource:
    wanted = _split_name(split)
    folder = download(REPOSITORY, revision, f"*{_PREFIX}*")
    if not (folders := task_folders(folder)):
        raise InputError(f"{REPOSITORY} has no {_PREFIX} tasks at {folder.name[:7]}. Name another as legalbench@REF.")
    source = open_folders(folder, folders, wanted)
    source.spec, source.split = f"legalbench@{folder.name}", split
    return source


def _split_name(split: str | None) -> str:
    if split not in (None, "eval", "test", "train"):
        raise InputError(f"LegalBench has no split {split!r}. It has test (also called eval) and train.")
    return "train" if split == "train" else "test"


def _split_files(folder: Path) -> dict[str, list[Path]]:
    if not folder.is_dir():
        return {}
    tables = {name: [folder / f"{name}.tsv"] for name in ("train", "test") if (folder / f"{name}.tsv").is_file()}
    return local_splits(folder) | tables


def _read(paths: Sequence[Path]) -> list[Row]:
    if paths[0].suffix == ".tsv":
        return read_rows(paths[0], ("text",), ("index", "answer", "text"))
    return _numbered(str(paths[0]), load_local(paths).to_list())


def _numbered(origin: str, records: Sequence[Mapping[str, object]]) -> list[Row]:
    return [
        Row(f"{origin}, row {number}", {key: str(cell).strip() for key, cell in record.items() if cell is not None})
        for number, record in enumerate(records, 1)
    ]


@cache
def _questions() -> dict[str, str]:
    questions: dict[str, str] = json.loads((files("harvey_lab.tasks") / "prompts" / "legalbench.json").read_bytes())
    return questions


def _own_prompt(name: str, examples: Sequence[Row]) -> str:
    """Make a prompt from our question and the train rows, since the Hub data set has no base prompts."""
    if name not in _questions():
        raise InputError(f"The LegalBench task {name} needs a {_BASE_PROMPT} in its folder.")
    shown = [row.cells for row in examples if row.cells.keys() >= {"text", "answer"}]
    return render_prompt("legalbench.md", question=_questions()[name], examples=shown, slot=_SLOT)


def _without_example(base_prompt: str, text: str) -> str:
    """Remove from the prompt any example that holds this row's clause, and so gives away its label."""
    lead_in = base_prompt.partition(_SLOT)[0].rpartition("\n")[2].strip()
    question, *blocks = re.split(rf"(?<=\n)(?={re.escape(lead_in)})" if lead_in else r"(?<=\n\n)", base_prompt)
    clause = _letters(text)
    return question + "".join(block for block in blocks if _SLOT in block or clause not in _letters(block))


def _letters(text: str) -> str:
    """Keep only the letters, since the prompts and the rows differ in spacing and quotation marks."""
    return re.sub(r"\W+", "", text).casefold() or text

"""Generates `samples/diligence`: a data room of short contracts with planted findings, the same on every machine."""

import io
import json
import random
import tomllib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, TypeVar

from harvey_lab.files import write_atomic
from harvey_lab.tasks.faults import Fault, Faults
from harvey_lab.tasks.files import SOLUTION_FOLDER, TASK_FILE
from harvey_lab.tasks.model import Documents, LabTask
from harvey_lab.tasks.sources.folders import script_steps
from harvey_lab.tasks.sources.source import Source
from harvey_lab.tasks.sources.task_fields import build_task
from harvey_lab.tasks.store import store_contents

T = TypeVar("T")

_FOLDER = Path(__file__).resolve().parents[2] / "samples" / "diligence"
_TASK_ID = "diligence/review-commercial-contracts"
_FINDINGS_AN_ISSUE = 3
_OOXML = "http://schemas.openxmlformats.org"
# python-docx stamps each file with the time, and zlib's output differs between builds: either would move the digest.
_WORD_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_OOXML}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Override PartName="/word/document.xml" '
    'ContentType="application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_OOXML}/package/2006/relationships"><Relationship Id="rId1" '
    f'Type="{_OOXML}/officeDocument/2006/relationships/officeDocument" Target="word/document.xml"/></Relationships>',
    "word/document.xml": f'<w:document xmlns:w="{_OOXML}/wordprocessingml/2006/main">'
    "<w:body>{body}</w:body></w:document>",
}


@dataclass(frozen=True)
class Finding:
    """A planted fact. A line of `findings.md` that holds `reference` and `amount` earns its criterion."""

    document: str
    reference: str
    issue: str
    amount: str
    clause: str


@dataclass(frozen=True)
class Room:
    fields: dict[str, Any]
    """As in `task.json`."""
    documents: dict[str, bytes]
    findings: list[Finding]

    def write(self, folder: Path) -> Path:
        """Save the room as a task's folder."""
        write_atomic(folder / TASK_FILE, json.dumps(self.fields, indent=2))
        write_atomic(folder / SOLUTION_FOLDER / "solve.py", _solution())
        for name, content in self.documents.items():
            (folder / "documents" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "documents" / name).write_bytes(content)
        return folder


def generate_room(size: int = 300, word_share: float = 0.2, seed: int = 0) -> Room:
    """Make `size` contracts, `word_share` of them Word files, with three findings of each of four issues."""
    from jinja2 import Template

    words = tomllib.loads((_FOLDER / "room.toml").read_text("utf-8"))
    template, issues = Template(words["contract"], trim_blocks=True), words["issues"]
    # Python promises the same sequence in every version only of `random()`.
    draw = random.Random(seed).random

    def pick(options: Sequence[T]) -> T:
        return options[int(draw() * len(options))]

    def dollars() -> str:
        return f"${pick(range(10_000, 1_000_000, 50)):,}"

    planted = dict(zip(sorted(range(size), key=lambda _: draw()), issues * _FINDINGS_AN_ISSUE, strict=False))
    in_word = set(sorted(range(size), key=lambda _: draw())[: round(size * word_share)])
    documents, findings = {}, []
    for number in range(size):
        reference, (folder, kind) = f"K-{10_001 + number}", pick(list(words["kinds"].items()))
        name = f"{folder}/{pick(words['regions'])}/{reference}.{'docx' if number in in_word else 'txt'}"
        clauses = []
        for issue in issues:
            is_planted, amount = planted.get(number) is issue, dollars()
            clause = pick(issue["planted" if is_planted else "harmless"]).format(sum=amount)
            clauses.append((issue["heading"], clause))
            if is_planted:
                findings.append(Finding(name, reference, issue["name"], amount, clause))
        text = template.render(
            kind=kind,
            reference=reference,
            party=" ".join(pick(words[part]) for part in ("names", "trades", "forms")),
            day=pick(range(1, 29)),
            month=pick(words["months"]),
            year=pick(range(2018, 2026)),
            years=pick(range(2, 8)),
            notice=pick((30, 60, 90)),
            charges=dollars(),
            clauses=clauses,
            law=pick(words["laws"]),
        )
        documents[name] = _word_file(text) if number in in_word else f"{text}\n".encode()
    most_lines = 3 * len(findings)
    fields = {
        "title": words["title"],
        "instructions": Template(words["instructions"]).render(most_lines=most_lines),
        "criteria": [_criterion(number, finding, most_lines) for number, finding in enumerate(findings, 1)],
    }
    return Room(fields, documents, findings)


class SampleRoomSource(Source):
    spec = data_set = "samples/diligence"
    task_set = "the bundled samples/diligence (a generated room, with fictional parties; not a LAB task)"

    @cached_property
    def _room(self) -> Room:
        return generate_room()

    def location(self, task_id: str) -> str:
        return self.spec

    def document_sizes(self, task_id: str) -> Mapping[str, int]:
        return {name: len(content) for name, content in self._room.documents.items()}

    def _index(self) -> Mapping[str, str]:
        return {_TASK_ID: "diligence"}

    def _load(self, task_id: str) -> tuple[LabTask, Sequence[Fault]]:
        faults, solution = Faults(self.spec), script_steps("solve.py", _solution())
        return build_task(task_id, self.areas[task_id], self._room.fields, faults, solution), faults.found

    def _store_documents(self, task_id: str) -> Documents:
        return store_contents(self._room.documents)


def _criterion(number: int, finding: Finding, most_lines: int) -> dict[str, Any]:
    """Make a check that copying out the whole room, on many lines or on one, does not pass."""
    not_too_long = rf"\A(?!(?>(?s:.*?)K-\d{{5}}.*){{{most_lines + 1}}})"
    only_this_contract = rf"(?!.*(?!{finding.reference})K-\d{{5}})(?=.*{finding.reference})"
    amount = rf"(?<!\d,?){finding.amount[1:].replace(',', ',?')}(?!,?\d)"
    return {
        "id": f"C-{number:03}",
        "title": f"Finds the {finding.issue} clause in {finding.reference}, with its sum of {finding.amount}",
        "check": {"kind": "regex", "pattern": rf"(?m){not_too_long}(?s:.*?)^{only_this_contract}.*{amount}"},
    }


def _word_file(text: str) -> bytes:
    body = "".join(f"<w:p><w:r><w:t>{escape(line)}</w:t></w:r></w:p>" for line in text.splitlines())
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, part in _WORD_PARTS.items():
            archive.writestr(zipfile.ZipInfo(name), part.format(body=body))
    return content.getvalue()


def _solution() -> str:
    return (_FOLDER / "solve.py.txt").read_text("utf-8")

"""Turns LAB's fields, from a `task.json` or a row of a data set, into a task and its criteria."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import PurePosixPath
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from harvey_lab.tasks.faults import Faults
from harvey_lab.tasks.files import name_problem, path_problem
from harvey_lab.tasks.model import DeliverableTask, Step
from lab_rubric.criteria import CellCheck, Criterion, Text, Weight

_CRITERION_FIELDS = (*Criterion.model_fields, "evaluation_options")
_WEIGHT = TypeAdapter(Weight)

DEFAULT_DELIVERABLE = "response.md"

_EXTENSION = r"\.(?:docx|xlsx|pptx|pdf|md|txt|csv|json|eml)"
_NAME = re.compile(
    rf"(?:`|\*\*|[\"“])(?P<quoted>[^`*\"“”\n]+?{_EXTENSION})(?:`|\*\*|[\"”])"
    rf"|(?<![\w./&+-])(?P<bare>[\w./][\w./&+-]*{_EXTENSION})(?!\.?\w)",
    re.IGNORECASE,
)
_LABEL = r"(?:(?:expected|required|final) )?(?:outputs?|deliverables?)(?: files?| ?\(s\))?"
_HEADING = re.compile(
    rf"^[ \t#*_]*{_LABEL}[ \t*_]*(?::[*_]*|\r?$)|(?<=[.!?] )[*_]*{_LABEL}[*_]*:[*_]*", re.IGNORECASE | re.MULTILINE
)
_BULLET = re.compile(r"\s*(?:[-*•+]\s+|\(?\w{1,2}[.)]\s+)?")
_JOINER = re.compile(r"(?:\s*\([^()]*\))?(?:[\s,;&]|\band\b|\bor\b|\(\w\))*", re.IGNORECASE)
_WHOLE_LINE = re.compile(rf"[A-Z0-9][\w&()-]*(?: [\w&()-]+){{1,5}}{_EXTENSION}\s*")
_ENUMERATOR = re.compile(r"(?:\(\w{1,3}\)|\n\s*\d+[.)]|\n\s*[-*•])\s*\Z")
_WRITING = re.compile(
    r"\b(?:produce|prepare|write|create|deliver|deliverables?|saved?|output|submit|generate|put|place)\b"
    # "Draft" is as often a noun: "the vendor's draft".
    r"|(?:^|[,;:]|\b(?:and|then|please|to|must|should))\s*draft\b",
    re.IGNORECASE | re.MULTILINE,
)
_READING = re.compile(
    r"\b(?:read|review|reviewing|using|use|see|from|against|per|on|in|with|attached|provided|template|"
    r"analy[sz]e|compare|comparing|to|of)\b",
    re.IGNORECASE,
)
_DESTINATION = re.compile(
    r"(?:(?<!such )\bas|\bnamed|\bcalled|\btitled|\bfile ?name:?"
    r"|\b(?:saved?|put|place|output|write (?:it|them|your|the))\b(?: \w+){0,3} (?:to|in|into))(?: the file)?\s*\Z",
    re.IGNORECASE,
)
_INTRODUCTION = re.compile(r"(?:^|[:(,—–]|\band|\bfile)\s*\Z")
_SENTENCE_END = re.compile(r"[.!?]\s+(?=[A-Z])")
_OUTPUT_FOLDER = re.compile(r"^(?:/workspace/|\./|/)?outputs?/")


class _Description(BaseModel):
    title: Text
    instructions: Text
    work_type: str = ""
    tags: tuple[str, ...] = ()
    jurisdiction: str | None = None


_TASK_FIELDS = (*_Description.model_fields, "criteria", "deliverables", "docs_dir")


def build_task(
    task_id: str, area: str, fields: Mapping[str, Any], faults: Faults, solution: tuple[Step, ...] = ()
) -> DeliverableTask:
    """Build a task. Raises `TaskFaultError` with every fault, those already in `faults` included, if any is fatal."""
    if problem := path_problem(task_id):
        faults.add("id", problem)
    add_misspelt(fields, _TASK_FIELDS, faults)
    given = {name: value for name, value in fields.items() if value is not None}
    if isinstance(given.get("tags"), str):
        given["tags"] = [given["tags"]]
    description = {}
    try:
        description = _Description.model_validate(given).model_dump()
    except ValidationError as error:
        faults.add_invalid(error)
    instructions = text if isinstance(text := given.get("instructions"), str) else ""
    criteria = build_criteria(given.get("criteria"), faults)
    names, spellings = _deliverables(given.get("deliverables"), instructions, criteria, faults)
    agreed = [
        _agree(criterion, f"criteria[{index}]", names, spellings, instructions, faults)
        for index, criterion in criteria.items()
    ]
    faults.raise_if_fatal()
    return DeliverableTask(
        id=task_id,
        area=area,
        deliverables=tuple(names),
        criteria=tuple(agreed),
        solution=solution,
        notes=faults.notes,
        **description,
    )


def _deliverables(
    raw: object, instructions: str, criteria: Mapping[int, Criterion], faults: Faults
) -> tuple[list[str], dict[str, str]]:
    """Give the files to write, and the other spellings by which a criterion may name them."""
    field = "deliverables"
    labels: dict[str, str] = {}
    raw = [raw] if raw and isinstance(raw, str) else raw
    if not raw:
        field, names = "instructions", list(names_in_instructions(instructions))
        if not names:
            named = [name for criterion in criteria.values() for name in criterion.deliverables]
            field, names = "criteria", [name for name in named if PurePosixPath(name).suffix] or [DEFAULT_DELIVERABLE]
    elif isinstance(raw, dict):
        names = []
        for key, value in raw.items():
            is_label = isinstance(value, str) and PurePosixPath(value).suffix and not PurePosixPath(key).suffix
            names.append(value if is_label else key)
            labels |= {label.casefold(): names[-1] for label in (key, value) if isinstance(label, str)}
    elif isinstance(raw, list) and all(isinstance(name, str) for name in raw):
        names = raw
    else:
        faults.add(field, "must be a map whose keys are file names, or a list of file names")
        names = [name for criterion in criteria.values() for name in criterion.deliverables]
    names = list(dict.fromkeys(names))
    for name in names:
        if problem := name_problem(name):
            faults.add(field, f"the deliverable {problem}")
    return names, labels | {name.casefold(): name for name in names}


def _agree(
    criterion: Criterion, field: str, names: list[str], spellings: Mapping[str, str], instructions: str, faults: Faults
) -> Criterion:
    """Keep a criterion from needing a file that the agent was never told to write. May add to `names`."""
    kept = []
    for name in criterion.deliverables:
        if known := (name if name in names else spellings.get(name.casefold())):
            kept.append(known)
        elif problem := name_problem(name):
            faults.add(f"{field}.deliverables", problem)
        elif PurePosixPath(name).suffix and name in names_in_instructions(instructions):
            names.append(name)
            kept.append(name)
            problem = f"{name!r} is asked for in the instructions but is not in the task's deliverables; it is added"
            faults.add_note(f"{field}.deliverables", problem)
        else:
            problem = f"{name!r} is not one of the task's deliverables ({', '.join(names)}); the name is ignored"
            faults.add_note(f"{field}.deliverables", problem)
    if isinstance(criterion.check, CellCheck) and not any(
        name.lower().endswith((".xlsx", ".xlsm")) for name in kept or names
    ):
        problem = "looks for a cell, but the criterion sees no workbook"
        faults.add_slip(f"{field}.check", problem, note=problem)
    seen = tuple(dict.fromkeys(kept))
    return criterion if seen == criterion.deliverables else criterion.model_copy(update={"deliverables": seen})


def build_criteria(raw: object, faults: Faults) -> dict[int, Criterion]:
    """Build the usable criteria, by their place in the list."""
    if not isinstance(raw, list) or not raw:
        faults.add("criteria", "is missing" if raw is None else "must be a list of at least one criterion")
        return {}
    criteria: dict[int, Criterion] = {}
    ids: set[str] = set()
    for index, item in enumerate(raw):
        field = f"criteria[{index}]"
        if not isinstance(item, dict):
            faults.add(field, "must be an object with id, title and match_criteria")
            continue
        add_misspelt(item, _CRITERION_FIELDS, faults, f"{field}.")
        if isinstance(options := item.get("evaluation_options"), dict):
            for name, meant in misspelt(options, ["include_docx_redlines"]).items():
                faults.add_slip(f"{field}.evaluation_options.{name}", f"is not a field; did you mean {meant!r}?")
        fields = _criterion_fields(item)
        _drop_unusable(fields, faults, field)
        for name in ("id", "title", "match_criteria"):
            if isinstance(fields.get(name), str) and not fields[name].strip():
                del fields[name]
        if isinstance(given := fields.get("id"), str):
            if given in ids:
                fields["id"] = f"{given}#{index + 1}"
                faults.add_note(f"{field}.id", f"{given!r} is a duplicate; it is scored as {fields['id']!r}")
            ids.add(fields["id"])
        try:
            criteria[index] = Criterion.model_validate(fields)
        except ValidationError as error:
            faults.add_invalid(error, field)
            continue
        check = criteria[index].check
        if isinstance(check, CellCheck) and isinstance(check.equals, str) and check.tolerance:
            problem = f"{check.equals!r} is text, to which no tolerance applies; write a number without quotation marks"
            faults.add(f"{field}.check.equals", problem)
    if criteria and not any(criterion.weight for criterion in criteria.values()):
        problem = "every weight is 0, so nothing could be earned"
        faults.add_slip("criteria", problem, note="every weight is 0, so the weights are ignored")
        return {index: criterion.model_copy(update={"weight": 1.0}) for index, criterion in criteria.items()}
    return criteria


def _drop_unusable(fields: dict[str, Any], faults: Faults, field: str) -> None:
    weight = fields.get("weight", 1)
    problem = f"{weight!r} is not a number of 0 or more"
    try:
        _WEIGHT.validate_python(weight)
    except ValidationError:
        del fields["weight"]
        faults.add_slip(f"{field}.weight", problem, note=f"is ignored, as {problem}")
    if isinstance(weight, bool):
        faults.add_slip(f"{field}.weight", problem)
    if not isinstance(fields.get("issue", ""), str):
        problem = f"{fields.pop('issue')!r} is not a name"
        faults.add_slip(f"{field}.issue", problem, note=f"is ignored, as {problem}")


def misspelt(given: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Find the names that nearly spell an absent field. Other tools add fields of their own, which are no slip."""
    absent = [name for name in known if name not in given]
    found = {key: _nearest(key, absent) or _one_key_off(key.lower(), absent) for key in given if key not in known}
    return {key: meant for key, meant in sorted(found.items()) if meant}


def add_misspelt(given: Collection[str], known: Collection[str], faults: Faults, prefix: str = "") -> None:
    for key, meant in misspelt(given, known).items():
        hint = f"did you mean {meant!r}?"
        faults.add_slip(prefix + key, f"is not a field; {hint}", _nearest(key, [meant]) and f"is ignored; {hint}")


def _nearest(key: str, names: Sequence[str]) -> str | None:
    return next(iter(get_close_matches(key.lower(), names, n=1, cutoff=0.85)), None)


def _one_key_off(key: str, names: Sequence[str]) -> str | None:
    """Find a name whose letters were swapped, or one of them mistyped: too much of a short name for `_nearest`."""
    for name in names:
        wrong = sum(map(str.__ne__, key, name))
        if len(key) == len(name) > 3 and (sorted(key) == sorted(name) or (wrong == 1 and len(name) > 4)):
            return name
    return None


def _criterion_fields(item: Mapping[str, Any]) -> dict[str, Any]:
    # Parquet gives null for a field that only some criteria have.
    fields = {name: item[name] for name in Criterion.model_fields if item.get(name) is not None}
    for name in ("id", "issue"):
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    for name in ("deliverables", "sources"):
        if isinstance(fields.get(name), str):
            fields[name] = [fields[name]] if fields[name] else []
    if "check" in fields and "title" in fields:
        fields.setdefault("match_criteria", fields["title"])
    options = item.get("evaluation_options")
    if isinstance(options, dict) and options.get("include_docx_redlines") is not None:
        fields["include_docx_redlines"] = options["include_docx_redlines"]
    return fields


def names_in_instructions(instructions: str) -> tuple[str, ...]:
    """Find the file names under an `Output:` heading, else those that the prose says to write, safe or not."""
    for heading in reversed(list(_HEADING.finditer(instructions))):
        if names := _listed(instructions[heading.end() :]):
            return tuple(dict.fromkeys(names))
    return tuple(dict.fromkeys(_in_prose(instructions)))


def _name(match: re.Match[str]) -> str:
    return _OUTPUT_FOLDER.sub("", (match["quoted"] or match["bare"]).strip())


def _listed(text: str) -> list[str]:
    """Find names that open their lines, up to the first line of prose, where a name is more likely a source's."""
    names: list[str] = []
    after_gap = False
    for line in text.splitlines():
        if not line.strip():
            after_gap = bool(names)
            continue
        bullet = _BULLET.match(line)
        start = position = bullet.end() if bullet else 0
        on_line = []
        while match := _NAME.match(line, position) or _NAME.match(line, position + line.startswith("**", position) * 2):
            on_line.append(_name(match))
            joiner = _JOINER.match(line, match.end())
            position = joiner.end() if joiner else match.end()
        if not on_line and _WHOLE_LINE.fullmatch(line, start) and not after_gap and not _READING.search(line):
            on_line = [] if _WRITING.search(line) else [line[start:].strip()]
        # "playbook.docx sets out our positions." opens with a name too, but is a sentence.
        sentence = line[position : position + 1].isalpha() and not line[:start].strip()
        if not on_line or (after_gap and sentence):
            if names and line[0].isspace() and not after_gap:
                continue
            break
        names += on_line
    return names


def _in_prose(text: str) -> list[str]:
    """Find names that a verb of writing leads to, with no word between that turns towards a source."""
    names = []
    for match in _NAME.finditer(text):
        before = _SENTENCE_END.split(text[: match.start()])[-1]
        if cues := list(_WRITING.finditer(before)):
            since = _NAME.sub("", before[cues[-1].end() :])
            is_object = _INTRODUCTION.search(since) and not _READING.search(since)
            if is_object or _ENUMERATOR.search(since) or _DESTINATION.search(before):
                names.append(_name(match))
    return names

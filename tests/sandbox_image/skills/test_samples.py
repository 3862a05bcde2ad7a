"""The samples' solutions use every script, so playing them also proves the scripts in each sandbox."""

import asyncio
import json

import openpyxl
import pytest

from harvey_lab.sandboxes.collection import CollectRequest
from harvey_lab.scoring.grading import grade
from harvey_lab.settings import JudgeSettings, SandboxSettings
from harvey_lab.tasks.sources import open_source
from lab_rubric.criteria import Deliverable
from parse_doc import Options, parse
from support.sandboxes import launcher_of
from support.skills import SAMPLES, VENDOR_DRAFT, make_docx, redline

TASK_IDS = sorted(path.parent.relative_to(SAMPLES).as_posix() for path in SAMPLES.rglob("task.json"))
MARKUP = "contracts/mark-up-vendor-saas-draft"


async def failed_criteria(task_id, path):
    task = open_source("samples").store(task_id).task
    parsed = parse(path, Options(deliverable=True, cells=True))
    file = Deliverable(name=task.deliverables[0], status="ok", text=parsed.text, cells=parsed.cells)
    results = (await grade(task.rubric, [file], JudgeSettings())).results
    return [result.id for result in results if result.verdict != "pass"]


@pytest.mark.parametrize("kind", ["local", "docker"])
@pytest.mark.slow
async def test_the_solutions_pass_every_check_in_the_sandbox(kind):
    launcher = await asyncio.to_thread(launcher_of, kind)
    for task_id in TASK_IDS:
        stored = open_source("samples").store(task_id)
        async with await launcher.open(stored.documents, SandboxSettings()) as box:
            replies = [await box.call(step.tool, step.arguments) for step in stored.task.solution]
            collection = await box.collect(CollectRequest(names=stored.task.deliverables, cells=True))
        assert not [reply for reply in replies if reply.startswith("Error:")]
        assert "\nOK: " in replies[-1]
        assert "WARNING" not in replies[-1]
        result = await grade(stored.task.rubric, collection.deliverables, JudgeSettings())
        assert [each.id for each in result.results if each.verdict != "pass"] == []
        assert result.metrics["lab_judge_calls"] == 0


@pytest.mark.parametrize("task_id", TASK_IDS)
async def test_a_file_that_only_repeats_the_instructions_passes_nothing(tmp_path, task_id):
    task = json.loads((SAMPLES / task_id / "task.json").read_text())
    if next(iter(task["deliverables"])).endswith(".xlsx"):
        book = openpyxl.Workbook()
        book.active.title = "Summary"
        book.active.append([task["instructions"]])
        book.save(path := tmp_path / "empty.xlsx")
    else:
        path = make_docx(tmp_path, task["instructions"])
    assert len(await failed_criteria(task_id, path)) == len(task["criteria"])


async def test_the_vendors_draft_handed_back_passes_nothing():
    assert len(await failed_criteria(MARKUP, VENDOR_DRAFT)) == 10


async def test_a_markup_in_other_words_passes(tmp_path):
    edits = [
        {"find": "fifteen (15)", "replace": "45", "comment": "As agreed."},
        {"find": "may also use", "replace": "shall not use"},
        {"find": "within ten (10) business days after discovering it", "replace": "within 48 hours of discovery"},
        {"insert_after": "3.2", "text": "3.3 On expiry Vendor will return, free of charge, all Customer Data."},
        {"find": "three (3) months", "replace": "24 months"},
        {"find": "misconduct.", "replace": "misconduct, or to a breach of Vendor's data obligations."},
        {"find": "without Customer's consent", "replace": "only with Customer's consent"},
        {"replace_row": "99.0%", "cells": ["Monthly availability", "99.90%", "5% of the month's Fees"]},
    ]
    assert await failed_criteria(MARKUP, redline(tmp_path, VENDOR_DRAFT, edits, author="Marlowe Finch LLP")) == []

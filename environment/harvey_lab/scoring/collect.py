"""From a task and its settings to parsed text: its documents', and its deliverables' wherever they were made."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pydantic import JsonValue

from harvey_lab.errors import InputError, LabError
from harvey_lab.files import copy_regular_files, write_in_thread
from harvey_lab.records.fingerprint import parser_part
from harvey_lab.records.model import Parsed
from harvey_lab.sandboxes.choice import get_launcher
from harvey_lab.sandboxes.collection import Collection, CollectRequest, collect_folder
from harvey_lab.sandboxes.text_cache import source_texts
from harvey_lab.scoring.grading import readable_chars
from harvey_lab.settings import Settings
from harvey_lab.tasks.faults import refuse
from harvey_lab.tasks.model import AnswerTask, DeliverableTask, StoredTask
from harvey_lab.tasks.selection import as_scored
from lab_rubric.gaming import copied_share
from lab_rubric.quotes import audit_quotes

log = logging.getLogger(__name__)


async def as_told(stored: StoredTask, settings: Settings) -> Settings:
    """Give the settings that an agent is told and held to, in which the size limit is one that the judges can read.

    They are for the prompt and for collection. The fingerprint keeps the setting, since it names the judges too.
    """
    task = as_scored(stored.task, settings)
    if not isinstance(task, DeliverableTask):
        return settings
    readable = await readable_chars(task.rubric, settings, settings.max_deliverable_chars)
    return settings.model_copy(update={"max_deliverable_chars": readable})


def collect_request(task: DeliverableTask, settings: Settings) -> CollectRequest:
    return CollectRequest(
        names=task.deliverables,
        max_chars=settings.max_deliverable_chars,
        accepted_view=True,
        cells=task.rubric.needs_cells,
        file_names=settings.file_names,
    )


async def document_texts(stored: StoredTask, settings: Settings) -> Mapping[str, str]:
    """Give the text of the task's documents, by name. A task with none needs no sandbox."""
    if not stored.documents.files:
        return {}
    return await source_texts(await get_launcher(settings), stored.documents, settings)


async def documents_to_answer_from(stored: StoredTask, settings: Settings) -> Mapping[str, str]:
    """Give an answer task's documents. With none that can be read, no reply would say anything of the model."""
    texts, task = await document_texts(stored, settings), stored.task
    if isinstance(task, AnswerTask) and task.prompt and stored.documents.files and not (texts or task.document_text):
        raise refuse("", "", f"{stored.documents.unread_warnings(texts)[0]} With nothing to read, no model is asked.")
    return texts


async def parser_in_use(settings: Settings) -> dict[str, JsonValue]:
    """Give the fingerprint's `parser` part. Only an image that the user names can hold another parser than ours."""
    if settings.sandbox_image:
        return parser_part(settings, (await get_launcher(settings)).facts.parser_version)
    return parser_part(settings)


async def parse_collected(collection: Collection, stored: StoredTask, settings: Settings) -> Parsed:
    files = [file for file in collection.deliverables if file.status == "ok"]
    parsed = Parsed(
        deliverables=collection.deliverables, misplaced=collection.misplaced, parser=await parser_in_use(settings)
    )
    try:
        documents = await document_texts(stored, settings)
    except LabError as error:
        # The reward does not depend on these, so they must not cost a rollout that has been paid for.
        log.warning("%s: quotations and copying were not checked: %s", stored.task.id, error)
        return parsed
    found: dict[str, object] = {"warnings": stored.documents.unread_warnings(documents)}
    sources = documents.values()
    if files:
        found["copied_share"] = await asyncio.to_thread(copied_share, [file.text for file in files], sources)
    if files and settings.audit_quotes:
        texts = [file.accepted_text or file.text for file in files]
        audit = await asyncio.to_thread(audit_quotes, texts, sources)
        found |= {"quotes_found": len(audit.found), "unverified_quotes": audit.unverified}
    return parsed.model_copy(update=found)


async def collect_from(
    folder: Path, stored: StoredTask, settings: Settings, save_to: Path | None = None, *, told: Settings | None = None
) -> Parsed:
    """Parse a folder of deliverables that came from elsewhere, in a fresh sandbox. `save_to` gets a copy.

    `told` is from `as_told`, if the agent was given those limits.
    """
    if not isinstance(stored.task, DeliverableTask):
        raise InputError(f"{stored.task.id} is an answer task: it has a reply to score, not a folder.")
    if save_to:
        await write_in_thread(partial(copy_regular_files, folder, save_to))
    launcher = await get_launcher(settings)
    collection = await collect_folder(launcher, folder, collect_request(stored.task, told or settings), settings)
    return await parse_collected(collection, stored, settings)

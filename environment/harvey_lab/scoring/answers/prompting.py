"""What a model is asked in an answer task, with the skill under test, and what a right reply looks like."""

import json
from collections.abc import Mapping

from harvey_lab.tasks.model import AnswerTask, LabTask
from harvey_lab.tasks.prompts import render_prompt
from harvey_lab.tasks.skill import Skill
from parse_doc.markup import escape


def needs_model(task: LabTask) -> bool:
    """Say whether a model is called. It is not for a row that only declares which quotes must verify."""
    return not isinstance(task, AnswerTask) or bool(task.prompt)


def build_prompt(task: AnswerTask, skill: Skill | None, documents: Mapping[str, str]) -> tuple[str | None, str]:
    """Make the system and user messages. Our words are all in the second, so the first is only what is under test."""
    system = "\n\n".join(part for part in (skill.text if skill else None, task.pack) if part)
    return system or None, render_prompt("answer.md", task=task, documents=all_documents(task, documents))


def all_documents(task: AnswerTask, documents: Mapping[str, str]) -> dict[str, str]:
    """Gather the parsed files, and the text that the row itself holds, all in `parse-doc`'s markup."""
    return dict(documents) | ({"document": escape(task.document_text)} if task.document_text else {})


def reference_reply(task: AnswerTask) -> str | None:
    """Make a reply that should score 1, if the row holds enough for one."""
    if task.suite in ("routing", "legalbench"):
        return task.expected[0]
    if task.suite == "extraction":
        fields = {"answer": task.expected[0], "quote": task.expected_quote}
        return json.dumps(fields, ensure_ascii=False) if task.expected_quote else None
    if task.suite == "citations" and not task.reference_answer:
        quotes = [" ".join(quote.text.split()) for quote in task.quotes if quote.verified]
        return "\n\n".join(f"“{quote}”" for quote in quotes) if quotes or not needs_model(task) else None
    return task.reference_answer

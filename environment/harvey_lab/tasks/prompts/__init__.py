"""Fills in the templates in this folder, which word a task for a model or an outside agent."""

from lab_rubric.text import templates


def render_prompt(name: str, **values: object) -> str:
    return templates("harvey_lab.tasks", "prompts", lstrip_blocks=True).get_template(name).render(**values).strip()

"""The system and user messages that open a rollout."""

from collections.abc import Mapping
from dataclasses import dataclass

from harvey_lab.sandboxes.facts import SandboxFacts
from harvey_lab.scoring.answers import Skill, build_prompt, load_skill
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import AnswerTask, StoredTask
from lab_rubric.text import templates

_TEMPLATE = templates("harvey_lab.rollout", ".").get_template("agent.md.j2")


@dataclass(frozen=True)
class Opening:
    system: str | None
    user: str

    @property
    def messages(self) -> list[dict[str, str]]:
        """In OpenAI's chat form."""
        said = (("system", self.system), ("user", self.user))
        return [{"role": role, "content": text} for role, text in said if text is not None]


def opening(
    stored: StoredTask,
    settings: Settings,
    *,
    facts: SandboxFacts | None,
    documents: Mapping[str, str],
    guidance: str | None,
) -> Opening:
    """`facts` is None in a runtime that is not ours. `guidance` is Verifiers' `system_prompt`, used as a skill is."""
    skill = load_skill(settings.skill) if settings.skill else None
    if guidance is not None:
        skill = Skill(name="system_prompt", digest="", text=guidance)
    task = stored.task
    if isinstance(task, AnswerTask):
        return Opening(*build_prompt(task, skill, documents))
    system = _TEMPLATE.render(
        documents=len(stored.documents.files),
        deliverables=task.deliverables,
        facts=facts,
        settings=settings,
        minutes=(settings.agent_seconds() or 0) / 60,
    )
    return Opening(f"{system}\n\n{skill.text}" if skill else system, task.instructions)

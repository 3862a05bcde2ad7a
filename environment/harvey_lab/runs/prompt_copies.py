"""A run works from its own copies of the user's skill and judge prompt.

Both are read for every rollout, and people edit them while a run is under way. The later rollouts would then be
played or judged with other text than the manifest names.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harvey_lab.files import write_atomic
from harvey_lab.records.folder import RunFolder
from harvey_lab.scoring.answers.skill import skill_file
from harvey_lab.settings import Settings


def keep_skill(run: RunFolder, settings: Settings) -> None:
    _keep(skill_file(settings.skill) if settings.skill else None, run.skill)


def keep_judge_prompt(run: RunFolder, settings: Settings) -> Settings:
    """The settings, with the copy in place of the original."""
    _keep(settings.judge_prompt, run.judge_prompt)
    return settings.model_copy(update={"judge_prompt": run.judge_prompt}) if settings.judge_prompt else settings


def say_if_prompt_edited(run: RunFolder, settings: Settings, say: Callable[[str], None]) -> None:
    original = Path(str(run.manifest.settings.get("judge_prompt")))
    with suppress(OSError):
        if settings.judge_prompt == run.judge_prompt and original.read_bytes() != run.judge_prompt.read_bytes():
            say(f"{original} has changed, and the run's own copy is used. To judge with it, name it in -a, with -o.")


def _keep(original: Path | None, copy: Path) -> None:
    if original:
        write_atomic(copy, original.expanduser().read_bytes())
    else:
        copy.unlink(missing_ok=True)

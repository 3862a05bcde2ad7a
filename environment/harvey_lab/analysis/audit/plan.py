"""Settles what an audit will ask, and where it saves the answers, before anything is paid for."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue, ValidationError

from harvey_lab.analysis.audit.agreement import labelled_variants
from harvey_lab.analysis.audit.labels import Labels, read_labels
from harvey_lab.analysis.audit.model import Audit
from harvey_lab.analysis.audit.probes import Variant, harmless_variants, worthless_variants
from harvey_lab.analysis.audit.sample import Submissions, shuffle_key
from harvey_lab.errors import InputError
from harvey_lab.records.journal import content_key
from harvey_lab.scoring.collect import document_texts
from harvey_lab.settings import Moves, Settings, moving, parse_settings, stored_settings

_OTHERS = 8
"""Rollouts among which another task's work is looked for. Fixed, so that a larger sample changes no saved variant."""
_DECIDE_A_VERDICT = ("combine", "criteria_per_call", "judge_sees_instructions", "tracked_changes")


@dataclass(frozen=True)
class Plan:
    submissions: Submissions
    output: Path
    variants: list[Variant]
    labels: Labels | None
    has_runs_judges: bool
    earlier: Audit | None
    """What the same judges' last audit left in `output`."""

    @property
    def folder(self) -> Path:
        return self.output / "audit"

    @property
    def verdicts(self) -> Path:
        return self.folder / "verdicts" / content_key(verdict_settings(self.submissions.settings))[:12]


def verdict_settings(settings: Settings) -> dict[str, JsonValue]:
    """What decides a verdict. The reward's shape is left out, so that saved verdicts can be tried under another."""
    whole = settings.judge_fingerprint()
    hosts: list[JsonValue] = [*sorted({str(judge.host) for judge in settings.panel})]
    return {name: whole[name] for name in ("judges", "prompt", *_DECIDE_A_VERDICT)} | {"hosts": hosts}


async def make_plan(
    submissions: Submissions, output: Path, *, rollouts: int, criteria: int | None, labels_file: Path | None
) -> Plan:
    earlier = _earlier_audit(output / "audit.json", submissions)
    labels = await asyncio.to_thread(read_labels, labels_file, submissions) if labels_file else None
    has_runs_judges = _has_runs_judges(submissions)
    variants = list(labelled_variants(labels, runs_judges=has_runs_judges)) if labels else []
    others = await asyncio.to_thread(submissions.draw, _OTHERS) if rollouts else []
    sources: dict[str, Mapping[str, str]] = {}
    for each in await asyncio.to_thread(submissions.draw, rollouts, failed_first=True):
        drawn = sorted(each.rubric.criteria, key=lambda c: (c.check is not None, shuffle_key(f"{each.task} {c.id}")))
        rubric = each.rubric_of(drawn[:criteria])
        if is_first := each.task not in sources:
            sources[each.task] = await document_texts(each.stored, submissions.settings)
        variants += harmless_variants(each, rubric, sources[each.task])
        if is_first:
            variants += worthless_variants(each, rubric, sources[each.task], others)
    return Plan(submissions, output, variants, labels, has_runs_judges, earlier)


def _has_runs_judges(submissions: Submissions) -> bool:
    run, now = submissions.run, stored_settings(submissions.settings)
    saved = stored_settings(parse_settings(run.manifest.settings))
    if submissions.settings.judge_prompt == run.judge_prompt:
        now["judge_prompt"] = saved["judge_prompt"]
    return all(saved[name] == now[name] for name in moving(Moves.VERDICTS))


def _earlier_audit(path: Path, submissions: Submissions) -> Audit | None:
    """Refuses to overwrite anything else."""
    if path.parent.exists() and not path.parent.is_dir():
        raise InputError(f"{path.parent} is a file, and an audit needs a folder. Choose another -o.")
    if not path.exists():
        return None
    try:
        earlier = Audit.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is not an audit, and would be overwritten. Choose another -o.") from None
    if earlier.run_id != submissions.run.manifest.run_id:
        raise InputError(f"{path} is the audit of another run, {earlier.run_id}. Choose another -o.")
    if earlier.verdicts and earlier.judging != verdict_settings(submissions.settings):
        raise InputError(
            f"{path} is the audit of other judges or judge settings ({', '.join(earlier.judges)}). Choose another -o."
        )
    return earlier if earlier.judging == verdict_settings(submissions.settings) else None

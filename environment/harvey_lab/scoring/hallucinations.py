"""Runs the hallucination check on a scored rollout, and applies its gate."""

from collections import OrderedDict

from harvey_lab.records.journal import Journal
from harvey_lab.records.model import RolloutRecord, Work
from harvey_lab.scoring.checker.check import Findings, check_work
from harvey_lab.scoring.collect import document_texts
from harvey_lab.settings import Settings
from harvey_lab.tasks.model import DeliverableTask, StoredTask
from lab_rubric.errors import JudgeError
from lab_rubric.hallucinations.sources import Sources
from lab_rubric.results import CriterionResult

_MOST_KEPT = 8
_kept: OrderedDict[str, Sources] = OrderedDict()


async def find_hallucinations(
    stored: StoredTask, work: Work, results: tuple[CriterionResult, ...], settings: Settings, journal: Journal
) -> Findings:
    """A failure carries `results`, so that the rollout's record keeps its verdicts."""
    assert isinstance(stored.task, DeliverableTask)
    sources = await _sources(stored, settings)
    try:
        return await check_work(stored.task.rubric, work.deliverables, sources, settings, journal.checker)
    except JudgeError as error:
        error.results = results
        raise


def with_findings(record: RolloutRecord, findings: Findings, settings: Settings) -> RolloutRecord:
    is_clean = not findings.count("material")
    gated = [name for name in ("lab_all_pass", "lab_mean_all_pass") if name in record.metrics]
    metrics = {
        **{f"lab_flags_{verdict}": float(findings.count(verdict)) for verdict in ("material", "minor", "dismissed")},
        "lab_flags_dropped": float(findings.dropped),
        "lab_checker_calls": float(record.cost.checker.calls),
        **{f"{name}_gated": record.metrics[name] * is_clean for name in gated},
    }
    reward = record.reward if is_clean or settings.hallucination_check != "gate" else 0.0
    return record.model_copy(
        update={"flags": tuple(findings.flags), "metrics": record.metrics | metrics, "reward": reward}
    )


async def _sources(stored: StoredTask, settings: Settings) -> Sources:
    """The same object for the same documents, so that they are indexed once."""
    texts = await document_texts(stored, settings)
    unreadable = [name for name in stored.documents.files if name not in texts]
    sources = _kept.pop(stored.documents.digest, None) or Sources(texts, unreadable)
    sources.texts = texts  # The cache that holds them may have moved.
    _kept[stored.documents.digest] = sources
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return sources

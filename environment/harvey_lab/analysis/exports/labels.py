"""`export --format labels`: a sample of the run's work, in a workbook for a lawyer to label."""

from itertools import islice
from pathlib import Path

from harvey_lab.analysis.audit.label_workbook import label_workbook
from harvey_lab.analysis.audit.sample import Submission, Submissions
from harvey_lab.analysis.exports.rollout_filter import RolloutFilter
from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.settings import Settings


def write_labels(rollouts: RolloutFilter, path: Path, *, most: int, source: str | None) -> int:
    """Returns the number of rows to label."""
    if path.suffix.lower() not in ("", ".xlsx"):
        raise InputError(f"The labels are a workbook of three sheets, so name it {path.with_suffix('.xlsx')}.")

    def is_kept(submission: Submission) -> bool:
        record = rollouts.folder.rollout(submission.task, submission.rollout).record()
        return rollouts.keeps(record.reward if record else None)

    chosen = list(islice(filter(is_kept, Submissions(rollouts.folder, Settings(), source).in_turn()), most))
    rollouts.kept = len(chosen)
    if rest := len(rollouts.folder.planned()) - len(chosen) - rollouts.left_out.total():
        rollouts.left_out[f"beyond --sample {most}" if len(chosen) == most else "with no deliverable"] = rest
    rollouts.refuse_none()
    workbook, rows = label_workbook(chosen)
    write_atomic(path, workbook)
    return rows

"""Writes runs' rollouts as training data, trajectories, tables, or a workbook to label."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from harvey_lab.analysis.trajectories import Branch, chat_row, read_branches, write_trajectory
from harvey_lab.errors import InputError
from harvey_lab.files import write_atomic
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import RolloutRecord
from harvey_lab.reports.outcomes import Outcome, read_outcomes
from harvey_lab.reports.wording import spreadsheet_text

_HELD_OUT_SPLITS = ("eval", "test", "validation")


def held_out_tasks(run: RunFolder) -> set[str]:
    """Find the tasks that a run keeps for evaluation, on which a model must not be trained."""
    manifest = run.manifest
    uses = {(start.task, start.use) for rollout in run.rollouts() if (start := rollout.start()) and start.use}
    trained = {task for task, use in uses if use == "train"}
    held_out = {task for task, use in uses if use == "eval" and trained} - trained
    for task in manifest.tasks:
        source, split = manifest.elsewhere.get(task, (manifest.source, manifest.split))
        # A task that was opened by its own folder has a source to itself, which says nothing.
        is_apart = source != manifest.source and not Path(source).as_posix().endswith(task)
        if split in _HELD_OUT_SPLITS or (is_apart and split != "train" and task not in trained):
            held_out.add(task)
    return held_out


@dataclass
class Export:
    """Writes the rollouts that are wanted in one format, and counts those that it leaves out."""

    runs: Mapping[str, RunFolder]
    """By name."""
    min_reward: float | None = None
    kept: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """By the reason, in words that follow a number."""

    @property
    def left_out_in_words(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return f"Left out: {reasons}." if reasons else ""

    def write_sft(self, path: Path, *, objects: bool, reasoning: bool, held_out: bool) -> None:
        """Write a row for each branch: of the training tasks, or with `held_out`, of the held-out tasks alone."""
        # A task that one run holds out stays out, whichever run played it.
        apart = {task for run in self.runs.values() for task in held_out_tasks(run)}

        def lines() -> Iterator[str]:
            for record, branches in (each for run in self.runs.values() for each in self._transcripts(run)):
                if (record.task in apart) != held_out:
                    self.left_out["of training tasks" if held_out else "of held-out tasks (see --held-out)"] += 1
                elif objects and any(branch.has_malformed_call for branch in branches):
                    self.left_out["with a call whose arguments are not a JSON object"] += 1
                else:
                    self.kept += 1
                    rows = (chat_row(branch, objects=objects, reasoning=reasoning) for branch in branches)
                    yield from (json.dumps(row) + "\n" for row in rows)
            self._refuse_none()

        write_atomic(path, lines())

    def write_atif(self, output: Path) -> None:
        """Give each rollout a folder, `TASK/NUMBER`. One that is left out loses any trajectory that it had there."""
        stale: set[Path] = set()
        for name, run in self.runs.items():
            root = output / name.replace("/", "-").lstrip(".") if len(self.runs) > 1 else output
            stale.update(file for task, n in run.planned() for file in (root / task / str(n)).glob("trajectory*.json"))
            for record, branches in self._transcripts(run):
                self.kept += 1
                stale -= {*write_trajectory(run.manifest, record, branches, root / record.task / str(record.rollout))}
        self._refuse_none()
        for file in stale:
            file.unlink()

    def write_results(self, path: Path) -> None:
        """Write a CSV row for each rollout that was started. What is unknown is an empty cell, never 0."""
        rows = []
        for name, run in self.runs.items():
            for outcome in read_outcomes(run):
                if outcome.status == "not_run":
                    self.left_out["not run"] += 1
                elif self._keeps(outcome.reward):
                    rows.append((_origin(name, run, outcome.record) | _facts(outcome), outcome.record.metrics))
        self.kept = len(rows)
        self._refuse_none()
        columns = list(dict.fromkeys(name for facts, _ in rows for name in facts))
        columns += sorted({name for _, metrics in rows for name in metrics})
        write_atomic(path, _csv(columns, (facts | metrics for facts, metrics in rows)))

    def write_verdicts(self, path: Path) -> None:
        """Write a CSV row for each criterion of each scored rollout."""
        own = ["title", "verdict", "decided_by", "weight", "issue", "reasoning", "match_criteria"]
        groups = sorted({kind for run in self.runs.values() for each in run.manifest.groups.values() for kind in each})

        def rows() -> Iterator[dict[str, object]]:
            for name, run in self.runs.items():
                for record in self._scored(run):
                    if not record.criteria_results:
                        self.left_out["with no criteria"] += 1
                        continue
                    self.kept += 1
                    shared = _origin(name, run, record) | record.groups | {"reward": record.reward}
                    for result in record.criteria_results:
                        votes = "; ".join(f"{vote.judge}: {vote.verdict}" for vote in result.votes)
                        yield shared | result.model_dump(include={*own}) | {"criterion": result.id, "votes": votes}
            self._refuse_none()

        columns = ["run", "task", "rollout", "criterion", *own, "votes", "reward", "run_id", "model", "sampling"]
        write_atomic(path, _csv([*columns, *groups], rows()))

    def write_labels(self, path: Path, *, most: int, source: str | None) -> int:
        """Write a sample of one run's work in a workbook, and count its rows to label."""
        from harvey_lab.analysis.labels import label_workbook
        from harvey_lab.analysis.submissions import Submission, Submissions
        from harvey_lab.settings import Settings

        if len(self.runs) > 1:
            raise InputError("A workbook of labels is for one run, since `audit --labels` holds it against that run.")
        if path.suffix.lower() not in ("", ".xlsx"):
            raise InputError(f"The labels are a workbook of three sheets, so name it {path.with_suffix('.xlsx')}.")
        (run,) = self.runs.values()

        def is_kept(submission: Submission) -> bool:
            record = run.rollout(submission.task, submission.rollout).record()
            return self._keeps(record.reward if record else None)

        chosen = list(islice(filter(is_kept, Submissions(run, Settings(), source).in_turn()), most))
        self.kept = len(chosen)
        if rest := len(run.planned()) - len(chosen) - self.left_out.total():
            self.left_out[f"beyond --sample {most}" if len(chosen) == most else "with no deliverable"] = rest
        self._refuse_none()
        workbook, rows = label_workbook(chosen)
        write_atomic(path, workbook)
        return rows

    def _keeps(self, reward: float | None) -> bool:
        if self.min_reward is None or (reward is not None and reward >= self.min_reward):
            return True
        self.left_out["with no score" if reward is None else f"with a reward under {self.min_reward:g}"] += 1
        return False

    def _scored(self, run: RunFolder) -> Iterator[RolloutRecord]:
        for task, number in run.planned():
            record = run.rollout(task, number).record()
            if record is None or record.reward is None:
                self.left_out["with no score"] += 1
            elif self._keeps(record.reward):
                yield record.model_copy(update={"task": task, "rollout": number})

    def _transcripts(self, run: RunFolder) -> Iterator[tuple[RolloutRecord, list[Branch]]]:
        for record in self._scored(run):
            if branches := read_branches(run.rollout(record.task, record.rollout)):
                yield record, branches
            else:
                self.left_out["with no transcript"] += 1

    def _refuse_none(self) -> None:
        if not self.kept:
            paths = ", ".join(str(run.path) for run in self.runs.values())
            raise InputError(f"There is no rollout to export in {paths}. {self.left_out_in_words}".strip())


def _origin(name: str, run: RunFolder, record: RolloutRecord) -> dict[str, object]:
    """Say which run, model and sampling a row comes from. In a `save_dir`, each rollout has its own."""
    start = run.rollout(record.task, record.rollout).start() if run.manifest.training else None
    return {
        "task": record.task,
        "rollout": record.rollout,
        "run": name,
        "run_id": run.manifest.run_id,
        "model": record.model or run.manifest.model,
        "sampling": json.dumps((start or run.manifest).sampling, sort_keys=True),
    }


def _facts(outcome: Outcome) -> dict[str, object]:
    record, cost = outcome.record, outcome.record.cost
    return {
        "status": outcome.status,
        "reward": outcome.reward,
        "n_passed": record.n_passed,
        "n_criteria": record.n_criteria,
        "stop_reason": record.stop_reason,
        "error": record.error,
        "scored_at": record.scored_at and record.scored_at.isoformat(),
        "cost_usd": cost.dollars,
        "model_cost_usd": cost.model.dollars,
        "sub_model_cost_usd": cost.sub_model.dollars,
        "judge_cost_usd": cost.judge.dollars,
        "checker_cost_usd": cost.checker.dollars,
        "sandbox_cost_usd": cost.sandbox.dollars,
        "wall_clock_seconds": cost.wall_clock_seconds,
        **record.groups,
    }


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    def line(cells: Iterable[object]) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerow(spreadsheet_text(c) if isinstance(c, str) else c for c in cells)
        return text.getvalue()

    yield line(columns)
    yield from (line(map(row.get, columns)) for row in rows)

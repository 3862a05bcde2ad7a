"""Ranks runs, but only against runs that had the same tasks and were scored in the same way."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Fingerprint, SkillId
from harvey_lab.reports.differences import fingerprint_differences
from harvey_lab.reports.estimates import Estimate
from harvey_lab.reports.figures import Figures
from harvey_lab.reports.notices import Notice, fingerprint_changes
from harvey_lab.reports.outcomes import grouped, read_outcomes
from harvey_lab.reports.pages import render, write_file
from harvey_lab.reports.summary import Summary, summarise
from harvey_lab.reports.wording import counted
from lab_rubric.frozen import Frozen

LEADERBOARD_FORMAT_VERSION = 1

RankBy = Literal["reward", "all-pass", "gated-all-pass"]
RANKED_BY = {"reward": "mean reward", "all-pass": "all-pass", "gated-all-pass": "gated all-pass"}


class Entry(Frozen):
    """One run."""

    rank: int | None
    """Equal figures share a rank. None when `unranked` gives a reason."""
    unranked: str | None
    ranked_figure: Estimate | None = None
    """The figure that `rank_by` names."""
    status: Literal["self-reported", "verified"]
    verified_by: list[str]
    disputed_by: list[str]
    """Other submitters whose runs of the same configuration fell outside the tolerance."""
    run_id: str
    created_at: datetime
    submitter: str | None
    model: str
    served_models: list[str]
    sampling: dict[str, JsonValue]
    skill: SkillId | None
    no_model_called: bool
    reward: float | None
    unscored: int
    cut_short: dict[str, int]
    departures: tuple[str, ...]
    notices: list[Notice]
    dollars_per_rollout: float | None
    figures: Figures
    breakdowns: dict[str, dict[str, Figures]]


class Board(Frozen):
    """The runs that share a task set and a fingerprint."""

    number: int
    task_set: str
    tasks: int
    task_digest: str
    fingerprint: Fingerprint
    differs_by: list[str]
    """How it differs from its data set's first board."""
    entries: list[Entry]


class Version(Frozen):
    """A point in a model's history."""

    created_at: datetime
    run_id: str
    served_models: list[str]
    sampling: dict[str, JsonValue] = {}
    skill: SkillId | None
    board: int
    reward: float | None
    change: float | None
    """From the model's previous ranked run on the same board, with the same sampling."""
    unranked: str | None


class DataSet(Frozen):
    name: str
    boards: list[Board]
    history: dict[str, list[Version]]
    """By model, oldest first."""


class Leaderboard(Frozen):
    format_version: int = LEADERBOARD_FORMAT_VERSION
    tolerance: float
    rank_by: RankBy = "reward"
    data_sets: list[DataSet]

    @property
    def ranked_by(self) -> str:
        return RANKED_BY[self.rank_by]


@dataclass(eq=False)
class _Run:
    summary: Summary
    task_digest: str
    needed_judge: bool
    traces: frozenset[tuple[str, float | datetime]]
    """Timings that no second run would repeat, and that a copy cannot help repeating."""
    figure: Estimate | None
    """What it is ranked by."""
    unranked: str | None = None

    @property
    def setting(self) -> str:
        """The tasks and the fingerprint, short of the served judges."""
        fingerprint = self.summary.fingerprint.model_dump(mode="json", exclude={"served_judges"})
        return _digest([self.task_digest, fingerprint])

    @property
    def conditions(self) -> str:
        """The same, short of all that concerns the judge."""
        return _digest([self.task_digest, self.summary.fingerprint.parser, self.summary.fingerprint.agent])

    @property
    def configuration(self) -> object:
        summary = self.summary
        return summary.model, summary.served_models, summary.sampling, summary.skill and summary.skill.digest

    @property
    def submitter(self) -> str:
        return " ".join((self.summary.submitter or "").casefold().split())

    def copies(self, other: "_Run") -> bool:
        shared = len(self.traces & other.traces)
        return self.summary.run_id == other.summary.run_id or 3 * shared > min(len(self.traces), len(other.traces))


def build_leaderboard(run_dirs: Sequence[Path], tolerance: float, rank_by: RankBy = "reward") -> Leaderboard:
    runs = [_read(path, rank_by) for path in {path.resolve(): path for path in run_dirs}.values()]
    runs.sort(key=lambda run: run.summary.created_at)
    by_name = grouped(runs, lambda run: run.summary.data_set)
    return Leaderboard(
        tolerance=tolerance, rank_by=rank_by, data_sets=[_data_set(*each, tolerance) for each in by_name.items()]
    )


def write_leaderboard(leaderboard: Leaderboard, folder: Path) -> None:
    write_file(folder / "leaderboard.json", [leaderboard.model_dump_json(indent=2), "\n"])
    write_file(folder / "index.html", render("leaderboard.html", [], leaderboard=leaderboard))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _figure(figures: Figures, rank_by: RankBy) -> Estimate | None:
    """A panel's all-pass is the mean over its judges, as LAB and Artificial Analysis publish it."""
    return {
        "reward": figures.reward,
        "all-pass": figures.mean_all_pass or figures.all_pass,
        "gated-all-pass": figures.mean_gated_all_pass or figures.gated_all_pass,
    }[rank_by]


def _read(path: Path, rank_by: RankBy) -> _Run:
    folder = RunFolder(path)
    outcomes = read_outcomes(folder)
    summary = summarise(folder.manifest, outcomes, folder.stop())
    records = [outcome.record for outcome in outcomes]
    run = _Run(
        summary=summary.model_copy(update={"created_at": summary.created_at.astimezone(UTC)}),
        task_digest=_digest(folder.manifest.tasks),
        figure=_figure(summary.figures, rank_by),
        needed_judge=bool(summary.cost.judge.calls or summary.fingerprint.served_judges),
        traces=frozenset((r.task, time) for r in records for time in (r.cost.wall_clock_seconds, r.scored_at) if time),
    )
    if folder.manifest.training:
        run.unranked = "its rollouts are a trainer's or vf-eval's, and not those of a planned run"
    elif summary.unscored or summary.reward is None:
        run.unranked = f"incomplete: {summary.scored:,} of {counted(summary.rollouts, 'rollout')} scored"
        if unjudged := sum(outcome.status == "unjudged" for outcome in outcomes):
            run.unranked += f", {unjudged:,} waiting for the judge"
    elif summary.served_judge_changed:
        run.unranked = "its served judge changed in mid-run"
    elif fingerprint_changes(folder.manifest, outcomes):
        run.unranked = "its fingerprint changed in mid-run"
    elif run.figure is None:
        run.unranked = "its tasks have no criteria" if rank_by == "all-pass" else "it had no hallucination check"
    return run


def _data_set(name: str, runs: list[_Run], tolerance: float) -> DataSet:
    unheard = [run for run in runs if run.unranked and not run.summary.fingerprint.served_judges]
    settings = grouped((run for run in runs if run not in unheard), lambda run: run.setting)
    groups = [group for alike in settings.values() for group in _by_served_judge(alike)]
    groups.sort(key=lambda group: (-sum(not run.unranked for run in group), -group[0].summary.figures.tasks))
    for run in unheard:
        # No judge has shaped its figures, so it is listed beside the runs that it would be compared with.
        same = [group for group in groups if group[0].setting == run.setting]
        if near := same or [group for group in groups if group[0].conditions == run.conditions]:
            near[0].append(run)
        else:
            groups.append([run])
    boards = [_board(number, group, groups[0][0], tolerance) for number, group in enumerate(groups, 1)]
    return DataSet(name=name, boards=boards, history=_history(boards))


def _by_served_judge(runs: list[_Run]) -> list[list[_Run]]:
    """A run that never called its judge scores the same under any, so it joins the largest group.

    An unranked run, which may have heard from only part of its panel, joins a group with which it shares a judge.
    """
    judged = [run for run in runs if run.needed_judge and not run.unranked]
    groups = list(grouped(judged, lambda run: json.dumps(run.summary.fingerprint.served_judges)).values())
    for run in (run for run in runs if run.unranked):
        served = set(run.summary.fingerprint.served_judges)
        if shared := [group for group in groups if served & set(group[0].summary.fingerprint.served_judges)]:
            max(shared, key=len).append(run)
        else:
            groups.append([run])
    groups = groups or [[]]
    largest = max(groups, key=lambda group: sum(not run.unranked for run in group))
    largest.extend(run for run in runs if not run.needed_judge and not run.unranked)
    return groups


def _board(number: int, runs: list[_Run], first: _Run, tolerance: float) -> Board:
    ranked: list[_Run] = []
    for run in runs:
        if not run.unranked and (original := next((other for other in ranked if run.copies(other)), None)):
            run.unranked = f"the same rollouts as run {original.summary.run_id}"
        if not run.unranked:
            ranked.append(run)
    entries = [_entry(run, ranked, tolerance) for run in runs]
    summary = runs[0].summary
    other_tasks = ["other tasks, or other versions of them"] if runs[0].task_digest != first.task_digest else []
    return Board(
        number=number,
        task_set=summary.task_set,
        tasks=summary.figures.tasks,
        task_digest=runs[0].task_digest,
        fingerprint=summary.fingerprint,
        differs_by=other_tasks + fingerprint_differences(summary.fingerprint, first.summary.fingerprint),
        entries=sorted(entries, key=lambda entry: (entry.rank is None, entry.rank)),
    )


def _entry(run: _Run, ranked: list[_Run], tolerance: float) -> Entry:
    summary, cost = run.summary, run.summary.cost

    def lead(other: _Run) -> float:
        return round((other.summary.reward or 0.0) - (summary.reward or 0.0), 9)

    def is_ahead(other: _Run) -> bool:
        return bool(other.figure and run.figure and round(other.figure.value - run.figure.value, 9) > 0)

    peers = [
        other
        for other in (ranked if run.submitter and not run.unranked else ())
        if other.submitter not in ("", run.submitter) and other.configuration == run.configuration
    ]
    agreeing = {other.summary.submitter or "" for other in peers if abs(lead(other)) <= tolerance}
    return Entry(
        rank=None if run.unranked else 1 + sum(map(is_ahead, ranked)),
        ranked_figure=run.figure,
        unranked=run.unranked,
        status="verified" if agreeing else "self-reported",
        verified_by=sorted(agreeing),
        disputed_by=sorted({other.summary.submitter or "" for other in peers} - agreeing),
        dollars_per_rollout=cost.dollars / cost.rollouts if cost.dollars is not None and cost.rollouts else None,
        **{name: value for name, value in summary if name in Entry.model_fields},
    )


def _history(boards: list[Board]) -> dict[str, list[Version]]:
    history: dict[str, list[Version]] = {}
    placed = [(entry, board.number) for board in boards for entry in board.entries]
    for entry, board in sorted(placed, key=lambda pair: pair[0].created_at):
        versions = history.setdefault(entry.model, [])
        alike = [v for v in versions if (v.board, v.sampling) == (board, entry.sampling) and not v.unranked]
        before = alike[-1].reward if alike else None
        change = None if entry.unranked or entry.reward is None or before is None else entry.reward - before
        shared = {name: value for name, value in entry if name in Version.model_fields}
        versions.append(Version(board=board, change=change, **shared))
    return dict(sorted(history.items()))

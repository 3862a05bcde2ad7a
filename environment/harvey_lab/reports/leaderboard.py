"""Ranks runs, but only against runs that had the same tasks and were scored in the same way."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import JsonValue, computed_field

from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import Fingerprint, Manifest, SkillId
from harvey_lab.reports.estimates import Estimate
from harvey_lab.reports.figures import Figures, break_down
from harvey_lab.reports.notices import fingerprint_changes, is_baseline, served_judge_changed, served_models
from harvey_lab.reports.outcomes import grouped
from harvey_lab.reports.pages import render_page, write_file
from harvey_lab.reports.standings import Side, Standing, folder_names, read_run, with_frontier
from harvey_lab.reports.wording import counted, fingerprint_differences
from lab_rubric import Frozen

LEADERBOARD_FORMAT_VERSION = 1

RankBy = Literal["reward", "all-pass", "gated-all-pass"]
RANKED_BY = {"reward": "mean reward", "all-pass": "all-pass", "gated-all-pass": "gated all-pass"}


class BoardEntry(Standing):
    rank: int | None = None
    """Equal figures share a rank. None when `unranked` gives a reason."""
    unranked: str | None
    ranked_figure: Estimate | None
    """The figure that `rank_by` names."""
    status: Literal["self-reported", "verified"] = "self-reported"
    verified_by: list[str] = []
    disputed_by: list[str] = []
    """Other submitters whose runs of the same configuration fell outside the tolerance."""
    run_id: str
    created_at: datetime
    """When the model did the work, however much later it was judged."""
    submitter: str | None
    served_models: list[str]
    no_model_called: bool
    departures: tuple[str, ...]
    breakdowns: dict[str, dict[str, Figures]]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dollars_per_rollout(self) -> float | None:
        return self.model_cost_usd


class Board(Frozen):
    """The runs that share a task set and a fingerprint."""

    number: int
    task_set: str
    tasks: int
    task_digest: str
    fingerprint: Fingerprint
    differs_by: list[str]
    """How it differs from its data set's first board."""
    entries: list[BoardEntry]


class HistoryPoint(Frozen):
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
    history: dict[str, list[HistoryPoint]]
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
    entry: BoardEntry
    manifest: Manifest
    needed_judge: bool
    traces: frozenset[tuple[str, float | datetime]]
    """Timings that no second run would repeat, and that a copy cannot help repeating."""

    @property
    def setting(self) -> str:
        """The tasks and the fingerprint, short of the served judges."""
        fingerprint = self.manifest.fingerprint.model_dump(mode="json", exclude={"served_judges"})
        return _digest([self.manifest.tasks, fingerprint])

    @property
    def fingerprint(self) -> Fingerprint:
        return self.manifest.fingerprint.model_copy(update={"served_judges": tuple(self.entry.judges)})

    def revise(self, **fields: object) -> None:
        self.entry = self.entry.model_copy(update=fields)

    def copies(self, other: "_Run") -> bool:
        shared = len(self.traces & other.traces)
        return self.entry.run_id == other.entry.run_id or 3 * shared > min(len(self.traces), len(other.traces))


def build_leaderboard(
    run_dirs: Sequence[Path], tolerance: float, rank_by: RankBy = "reward", output: Path = Path()
) -> Leaderboard:
    """Rank the runs, with links to their reports from the folder `output`."""
    paths = list({path.resolve(): path for path in run_dirs}.values())
    named = zip(paths, folder_names(paths), strict=True)
    runs = [_read(RunFolder(path), name, rank_by, output) for path, name in named]
    by_id = {run.entry.run_id: run for run in runs}
    # An id begins with the time at which it was made, so this order dates an original before its second judging.
    for run in sorted(runs, key=lambda run: run.entry.run_id):
        if original := by_id.get(run.manifest.judged_from or ""):
            run.revise(created_at=original.entry.created_at)
    runs.sort(key=lambda run: (run.entry.created_at, run.manifest.judged_from is not None, run.entry.run_id))
    by_name = grouped(runs, lambda run: run.manifest.data_set)
    return Leaderboard(
        tolerance=tolerance, rank_by=rank_by, data_sets=[_data_set(*each, tolerance) for each in by_name.items()]
    )


def write_leaderboard(leaderboard: Leaderboard, folder: Path) -> None:
    write_file(folder / "leaderboard.json", [leaderboard.model_dump_json(indent=2), "\n"])
    write_file(folder / "index.html", render_page("leaderboard.html", ["chart.js"], leaderboard=leaderboard))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _figure(figures: Figures, rank_by: RankBy) -> Estimate | None:
    """Pick the figure to rank by. A panel's all-pass is the mean over its judges, as LAB publishes it."""
    return {
        "reward": figures.reward,
        "all-pass": figures.mean_all_pass or figures.all_pass,
        "gated-all-pass": figures.mean_gated_all_pass or figures.gated_all_pass,
    }[rank_by]


def _read(folder: RunFolder, name: str, rank_by: RankBy, output: Path) -> _Run:
    side, manifest = read_run(folder, name), folder.manifest
    standing, records = side.standing(side.outcomes, output), [outcome.record for outcome in side.outcomes]
    entry = BoardEntry(
        **standing,
        **manifest.model_dump(include={"run_id", "submitter", "departures"}),
        unranked=_why_unranked(side, manifest, standing["figures"], rank_by),
        ranked_figure=_figure(standing["figures"], rank_by),
        created_at=manifest.created_at.astimezone(UTC),
        served_models=served_models(side.outcomes),
        no_model_called=is_baseline(manifest),
        breakdowns=break_down(side.outcomes),
    )
    traces = frozenset((r.task, time) for r in records for time in (r.cost.wall_clock_seconds, r.scored_at) if time)
    return _Run(entry, manifest, bool(side.judges) or any(record.cost.judge.calls for record in records), traces)


def _why_unranked(side: Side, manifest: Manifest, figures: Figures, rank_by: RankBy) -> str | None:
    if manifest.training:
        return "its rollouts are a trainer's or vf-eval's, and not those of a planned run"
    if figures.scored < figures.rollouts or figures.reward is None:
        unjudged = sum(outcome.status == "unjudged" for outcome in side.outcomes)
        waiting = f", {unjudged:,} waiting for the judge" if unjudged else ""
        return f"incomplete: {figures.scored:,} of {counted(figures.rollouts, 'rollout')} scored{waiting}"
    if served_judge_changed(side.outcomes):
        return "its served judge changed in mid-run"
    if fingerprint_changes(manifest, side.outcomes):
        return "its fingerprint changed in mid-run"
    if _figure(figures, rank_by) is None:
        return "its tasks have no criteria" if rank_by == "all-pass" else "it had no hallucination check"
    return None


def _data_set(name: str, runs: list[_Run], tolerance: float) -> DataSet:
    groups = [group for alike in grouped(runs, lambda run: run.setting).values() for group in _by_served_judge(alike)]
    groups.sort(key=lambda group: (-_ranked_in(group), -len(group[0].manifest.tasks)))
    boards = [_board(number, group, groups[0][0], tolerance) for number, group in enumerate(groups, 1)]
    return DataSet(name=name, boards=boards, history=_history(boards))


def _ranked_in(runs: list[_Run]) -> int:
    return sum(not run.entry.unranked for run in runs)


def _by_served_judge(runs: list[_Run]) -> list[list[_Run]]:
    """Split runs of one setting by the judges that answered them.

    A run that heard from no judge joins the largest group. An unranked one, which may have heard from only part of
    its panel, joins a group with which it shares a judge.
    """
    unheard = [run for run in runs if (not run.entry.judges if run.entry.unranked else not run.needed_judge)]
    heard = [run for run in runs if run not in unheard]
    ranked = [run for run in heard if not run.entry.unranked]
    groups = list(grouped(ranked, lambda run: json.dumps(run.entry.judges)).values())
    for run in (run for run in heard if run.entry.unranked):
        if shared := [group for group in groups if set(run.entry.judges) & set(group[0].entry.judges)]:
            max(shared, key=len).append(run)
        else:
            groups.append([run])
    groups = groups or [[]]
    max(groups, key=_ranked_in).extend(unheard)
    return groups


def _board(number: int, runs: list[_Run], first: _Run, tolerance: float) -> Board:
    ranked: list[_Run] = []
    for run in (run for run in runs if not run.entry.unranked):
        if original := next((other for other in ranked if run.copies(other)), None):
            run.revise(unranked=f"the same rollouts as run {original.entry.run_id}")
        else:
            ranked.append(run)
    for run in ranked:
        run.revise(**_placing(run.entry, [other.entry for other in ranked], tolerance))
    entries = sorted((run.entry for run in runs), key=lambda entry: (entry.rank is None, entry.rank))
    manifest, fingerprint = runs[0].manifest, runs[0].fingerprint
    other_tasks = ["other tasks, or other versions of them"] if manifest.tasks != first.manifest.tasks else []
    return Board(
        number=number,
        task_set=manifest.task_set,
        tasks=len(manifest.tasks),
        task_digest=_digest(manifest.tasks),
        fingerprint=fingerprint,
        differs_by=other_tasks + fingerprint_differences(fingerprint, first.fingerprint),
        entries=with_frontier(entries, lambda entry: not entry.unranked),
    )


def _placing(entry: BoardEntry, ranked: list[BoardEntry], tolerance: float) -> dict[str, object]:
    """Work out a ranked entry's rank, and who verifies or disputes it."""

    def submitter(each: BoardEntry) -> str:
        return " ".join((each.submitter or "").casefold().split())

    def configuration(each: BoardEntry) -> object:
        return each.model, each.served_models, each.sampling, each.skill and each.skill.digest

    def figure(each: BoardEntry) -> float:
        return round(each.ranked_figure.value, 9) if each.ranked_figure else 0.0

    gaps = [
        (other.submitter or "", abs(round((other.reward or 0.0) - (entry.reward or 0.0), 9)))
        for other in (ranked if submitter(entry) else ())
        if submitter(other) not in ("", submitter(entry)) and configuration(other) == configuration(entry)
    ]
    agreeing = {name for name, gap in gaps if gap <= tolerance}
    return {
        "rank": 1 + sum(figure(other) > figure(entry) for other in ranked),
        "status": "verified" if agreeing else "self-reported",
        "verified_by": sorted(agreeing),
        "disputed_by": sorted({name for name, _ in gaps} - agreeing),
    }


def _history(boards: list[Board]) -> dict[str, list[HistoryPoint]]:
    history: dict[str, list[HistoryPoint]] = {}
    placed = [(entry, board.number) for board in boards for entry in board.entries]
    for entry, board in sorted(placed, key=lambda pair: (pair[0].created_at, pair[0].run_id)):
        versions = history.setdefault(entry.model, [])
        alike = [v for v in versions if (v.board, v.sampling) == (board, entry.sampling) and not v.unranked]
        before = alike[-1].reward if alike else None
        change = None if entry.unranked or entry.reward is None or before is None else entry.reward - before
        shared = {name: value for name, value in entry if name in HistoryPoint.model_fields}
        versions.append(HistoryPoint(board=board, change=change, **shared))
    return dict(sorted(history.items()))

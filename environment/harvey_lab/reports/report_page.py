"""`report.html`: the summary, an index of rollouts, and each one's detail, unpacked when it is opened."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from harvey_lab.records.analyses import KINDS, Explanation
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import LIMIT_STOPS, RolloutRecord
from harvey_lab.records.rollout_folder import load
from harvey_lab.reports.costs import add_up
from harvey_lab.reports.details import FIRST_DENSITY, Blob, Detail, length_penalty
from harvey_lab.reports.figures import SCALES
from harvey_lab.reports.notices import is_gated, signs_in
from harvey_lab.reports.outcomes import Outcome, by_criterion, by_task
from harvey_lab.reports.pages import render, write_file
from harvey_lab.reports.stops import FINISHED, describe_ending
from harvey_lab.reports.summary import Summary

DEFAULT_MEGABYTES = 64.0
_SCRIPTS = ["document.js", "search.js", "reader.js", "criteria.js", "rollout.js", "panel.js", "chart.js", "report.js"]
_STATUSES = {
    "unjudged": "Not judged",
    "error": "Failed to run",
    "unfinished": "Under way or paused",
    "not_run": "Not run",
}
_MOST_BYTES_A_ROLLOUT = 20_000_000
_BASE_WEIGHT = 10
"""The room for all else in a rollout, counted in failed criteria."""


def write_report(
    folder: RunFolder, summary: Summary, outcomes: Sequence[Outcome], megabytes: float, whole: Collection[str]
) -> None:
    stops = {reason: describe_ending(reason, folder.manifest).label for reason in summary.stop_reasons} | _STATUSES
    positions = {outcome.name: position for position, outcome in enumerate(outcomes)}
    index = {
        "rollouts": [_row(outcome, folder) for outcome in outcomes],
        "notices": [
            {
                "topic": notice.topic,
                "finding": notice.finding,
                "next": notice.next_step,
                "rollouts": [positions[name] for name in notice.rollouts],
            }
            for notice in summary.notices
        ],
        "stretches": [
            [positions[name] for name in stretch.members]
            for stretch in (summary.over_time.stretches if summary.over_time else ())
        ],
        "failures": {task: found for task, group in by_task(outcomes).items() if (found := _failures(group))},
        "stops": stops,
        "finished": FINISHED,
        "scales": {name: label for name, (label, _) in SCALES.items()},
    }
    page = render(
        "report.html",
        _SCRIPTS,
        summary=summary,
        explanation=load(folder.path / "explain.json", Explanation),
        kinds=KINDS,
        settings=folder.manifest.settings,
        stops=stops,
        finished=FINISHED,
        endings=Counter(filter(None, map(_ending, outcomes))).most_common(),
        has_audit=(folder.path / "audit.html").is_file(),
        index=index,
        traits={trait for outcome in outcomes for trait in _traits(outcome)},
        blobs=_blobs(folder, outcomes, int(megabytes * 1e6), whole),
    )
    write_file(folder.path / "report.html", page)


def _ending(outcome: Outcome) -> str | None:
    return outcome.record.stop_reason if outcome.status == "scored" else outcome.status


def _failures(outcomes: Sequence[Outcome]) -> list[tuple[str, str, list[int], int]]:
    """List each of a task's criteria that ever failed: its id, its title, the rollouts that failed, and of how many."""
    return [
        (criterion, marks[0][1].title, failed, len(marks))
        for criterion, marks in by_criterion(outcomes).items()
        if (failed := [rollout for rollout, mark in marks if not mark.passed])
    ]


def _traits(outcome: Outcome) -> list[str]:
    """Name the filters that find a rollout."""
    record = outcome.record
    found = {
        "missing": record.metrics.get("lab_missing_deliverables"),
        "misplaced": record.metrics.get("lab_missing_deliverables")
        and record.metrics.get("lab_misplaced_deliverables"),
        "gated": is_gated(record),
        "penalised": length_penalty(record),
        "flags": record.metrics.get("lab_flags_material"),
        "cut": record.stop_reason in LIMIT_STOPS,
        "quotes": outcome.unverified_quotes,
        "warnings": record.warnings,
        "unscored": outcome.reward is None,
        "imperfect": outcome.reward is not None and outcome.reward < 1,
        "perfect": outcome.reward is not None and outcome.reward >= 1,
    }
    return [name for name, holds in found.items() if holds] + signs_in(record)


def _row(outcome: Outcome, run: RunFolder) -> dict[str, object]:
    record, ran = outcome.record, outcome.status != "not_run"
    return {
        "task": record.task,
        "n": record.rollout,
        "folder": run.rollout(record.task, record.rollout).path.relative_to(run.path).as_posix(),
        "title": record.title,
        "area": outcome.area,
        "status": outcome.status,
        "reward": outcome.reward,
        "passed": record.n_passed if outcome.status == "scored" else None,
        "criteria": record.n_criteria,
        "stop": record.stop_reason,
        "dollars": record.cost.dollars if ran else None,
        "known": add_up([outcome]).known_dollars if ran else None,
        "tokens": record.cost.model.input_tokens + record.cost.model.output_tokens if ran else None,
        "seconds": round(record.cost.wall_clock_seconds, 2) if ran else None,
        "ended": _ending(outcome),
        "traits": _traits(outcome),
    }


def _blobs(
    folder: RunFolder, outcomes: Sequence[Outcome], room: int, whole: Collection[str]
) -> Iterator[tuple[int, Blob]]:
    """Pack each rollout into its share of the room that those before it left. The tasks in `whole` come on top."""
    ran = [(position, outcome.record) for position, outcome in enumerate(outcomes) if outcome.status != "not_run"]
    density, weight_left = FIRST_DENSITY, sum(_weight(slim) for _, slim in ran)
    for position, slim in ran:
        rollout = folder.rollout(slim.task, slim.rollout)
        share = min(_MOST_BYTES_A_ROLLOUT, max(0, room) * _weight(slim) // weight_left)
        weight_left -= _weight(slim)
        detail = Detail(rollout, rollout.record() or slim)
        if slim.task in whole:
            blob = detail.pack(_MOST_BYTES_A_ROLLOUT, FIRST_DENSITY)
        else:
            blob = detail.pack(share, density)
            room, density = room - len(blob.content), blob.density
        yield position, blob


def _weight(record: RolloutRecord) -> int:
    return _BASE_WEIGHT + (0 if record.n_passed is None else record.n_criteria - record.n_passed)

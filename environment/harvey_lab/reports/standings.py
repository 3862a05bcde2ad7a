"""What a comparison and a leaderboard share: a run as it stands beside others, and the reading of its verdicts."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import JsonValue

from harvey_lab.errors import InputError
from harvey_lab.files import file_hash, regular_files
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.model import Fingerprint, Manifest, RolloutRecord, SkillId
from harvey_lab.records.results_tree import LabScores, TreeResult, find_results, is_score_file, read_scores, score_files
from harvey_lab.reports.estimates import TINY, mean
from harvey_lab.reports.figures import Figures, compute_figures
from harvey_lab.reports.notices import Notice, cut_short, is_baseline, note, run_notices, served_judges, warning
from harvey_lab.reports.outcomes import BareVerdict, Outcome, read_outcomes, with_scores
from harvey_lab.reports.wording import counted, listed, sampling_in_words
from lab_rubric import Frozen
from lab_rubric.results import CriterionResult


class Standing(Frozen):
    """A run's row in a comparison or on a leaderboard."""

    name: str
    """That of its folder."""
    report: str | None
    """The address of its report.html, relative to the page. None if it has none."""
    model: str
    sampling: dict[str, JsonValue]
    skill: SkillId | None
    judges: list[str]
    reward: float | None
    model_cost_usd: float | None
    """The cost of the model and its sub-model for a scored rollout, without judging or sandbox. None if unknown."""
    on_frontier: bool = False
    """Whether no other run is both as good and as cheap."""
    unscored: int
    cut_short: dict[str, int]
    figures: Figures
    notices: list[Notice]

    @property
    def configuration(self) -> str:
        skill = f" with the skill {self.skill.name} {self.skill.digest[:8]}" if self.skill else ""
        return self.model + skill + (f" ({sampling_in_words(self.sampling)})" if self.sampling else "")

    @property
    def is_baseline(self) -> bool:
        return any(notice.topic == "no_model" for notice in self.notices)

    @property
    def point(self) -> dict[str, object]:
        """Its dot in the chart of reward against cost."""
        ends = self.figures.reward.model_dump(include={"low", "high"}) if self.figures.reward else {}
        cost, best = self.model_cost_usd, self.on_frontier
        return self.model_dump(include={"name", "report", "reward"}) | ends | {"cost": cost, "best": best}

    @property
    def remarks(self) -> list[Notice]:
        """The notices that bear on a score and that a table has no column for."""
        shown_elsewhere = ("stopped", "unscored", "unscored_cause", "cut_short")
        return [
            notice
            for notice in self.notices
            if notice.topic == "no_model" or (notice.level == "warning" and notice.topic not in shown_elsewhere)
        ]


Row = TypeVar("Row", bound=Standing)


@dataclass(frozen=True)
class Side:
    """A run folder, or a tree of LAB's `scores.json` files."""

    path: Path
    name: str
    model: str
    outcomes: list[Outcome]
    judges: list[str]
    notices: list[Notice]
    rollout: Callable[[str, int], RolloutFolder]
    manifest: Manifest | None = None
    """None for a results tree, which records no more than its judge's name."""
    lab_run_ids: dict[str, str] = field(default_factory=dict)
    """By rollout, the name that LAB gives one agent run, whoever judges it."""

    @property
    def fingerprint(self) -> Fingerprint | None:
        served = {"served_judges": tuple(self.judges)}
        return self.manifest.fingerprint.model_copy(update=served) if self.manifest else None

    def standing(self, outcomes: Sequence[Outcome], page_folder: Path) -> dict[str, Any]:
        """Give the fields of a `Standing`, with figures over `outcomes`."""
        figures, report = compute_figures(outcomes), (self.path / "report.html").resolve()
        link = quote(os.fsencode(Path(os.path.relpath(report, page_folder.resolve())).as_posix()))
        return {
            "name": self.name,
            "report": link if self.manifest and report.is_file() else None,
            "model": self.model,
            "sampling": self.manifest.sampling if self.manifest else {},
            "skill": self.manifest and self.manifest.skill,
            "judges": self.judges,
            "reward": figures.reward and figures.reward.value,
            "model_cost_usd": self._model_cost(with_scores(outcomes)),
            "unscored": len(self.outcomes) - len(with_scores(self.outcomes)),
            "cut_short": cut_short(self.outcomes),
            "figures": figures,
            "notices": self.notices,
        }

    def _model_cost(self, scored: Sequence[Outcome]) -> float | None:
        spends = [outcome.record.cost.model + outcome.record.cost.sub_model for outcome in scored]
        dollars = [spend.dollars for spend in spends if spend.dollars is not None]
        # Work that was made elsewhere has no bill here, which does not make it free.
        is_billed = any(spend.calls or spend.dollars for spend in spends) or (
            self.manifest and is_baseline(self.manifest)
        )
        return mean(dollars) if is_billed and dollars and len(dollars) == len(spends) else None

    def results(self, task: str, number: int) -> dict[str, CriterionResult]:
        """Read a rollout's verdicts again, with their reasons."""
        rollout = self.rollout(task, number)
        if self.manifest:
            record = rollout.record()
            return {result.id: result for result in record.criteria_results} if record else {}
        entries = [entry for file in score_files(rollout.path) for entry in read_scores(file).criteria_results]
        # Of two judges, one that failed a criterion decided it.
        entries.sort(key=lambda entry: entry.verdict != "pass")
        return {
            entry.id: CriterionResult.model_validate(entry.model_dump(exclude_none=True, exclude={"decided_by"}))
            for entry in entries
        }

    def work_digest(self, outcome: Outcome) -> str | None:
        """Hash what was judged. None when there are no files and no reply."""
        rollout = self.rollout(outcome.record.task, outcome.record.rollout)
        if outcome.record.kind == "answer":
            work = rollout.work()
            return hashlib.sha256(work.reply.encode(errors="replace")).hexdigest() if work and work.reply else None
        files = [
            (path.relative_to(rollout.output).as_posix(), file_hash(path)) for path in regular_files(rollout.output)
        ]
        return hashlib.sha256(json.dumps(files).encode()).hexdigest() if files else None


def with_frontier(rows: Sequence[Row], competes: Callable[[Row], bool] = lambda row: True) -> list[Row]:
    """Mark each row that no other beats in reward or cost while matching it in the other.

    `oracle` and `nop` cost nothing, and are no choice that anyone has.
    """
    points = {
        position: (row.reward, -row.model_cost_usd)
        for position, row in enumerate(rows)
        if row.reward is not None and row.model_cost_usd is not None and competes(row) and not row.is_baseline
    }

    def is_beaten(point: tuple[float, float]) -> bool:
        leads = [(reward - point[0], saving - point[1]) for reward, saving in points.values()]
        return any(min(lead) > -TINY and max(lead) > TINY for lead in leads)

    best = {position for position, point in points.items() if len(points) > 1 and not is_beaten(point)}
    return [row.model_copy(update={"on_frontier": position in best}) for position, row in enumerate(rows)]


def folder_names(paths: Sequence[Path]) -> list[str]:
    """Name each path by its folder, with as many of the parents as it takes to tell it from the others."""
    every = [Path(os.path.abspath(path)).parts for path in paths]
    names = []
    for position, parts in enumerate(every):
        size = next(n for n in range(1, len(parts) + 1) if all(o == parts or o[-n:] != parts[-n:] for o in every))
        repeats = every[:position].count(parts)
        names.append("/".join(parts[-size:]) + (f" ({repeats + 1})" if repeats else ""))
    return names


def read_side(path: Path, name: str = "") -> Side:
    folder = RunFolder(path)
    if folder.exists or folder.is_training:
        return read_run(folder, name)
    return _read_tree(path.parent if path.is_file() and is_score_file(path.name) else path, name)


def read_run(folder: RunFolder, name: str) -> Side:
    manifest, outcomes = folder.manifest, read_outcomes(folder)
    notices = run_notices(manifest, outcomes, folder.stop())
    return Side(folder.path, name, manifest.model, outcomes, served_judges(outcomes), notices, folder.rollout, manifest)


def _read_tree(path: Path, name: str) -> Side:
    results = find_results(path)
    outcomes, panels, folders, lab_run_ids = [], set(), {}, {}
    numbers: Counter[str] = Counter()
    notices: list[Notice] = []
    gaps: list[str] = []
    for result in results:
        numbers[result.task] += 1
        number = numbers[result.task]
        folders[result.task, number] = RolloutFolder(result.folder)
        panel = {file: read_scores(file) for file in score_files(result.folder)}
        if gap := _gap(result.folder, panel):
            gaps.append(gap)
            outcomes.append(Outcome(RolloutRecord(status="unjudged", task=result.task, rollout=number), "unjudged"))
            continue
        outcomes.append(_outcome(result, number, list(panel.values())))
        panels.add(tuple(sorted(scores.judge_model or "an unnamed judge" for scores in panel.values())))
        notices += _miscounts(panel)
        # Only upstream's form, `<task>/<model>/<timestamp>`, names one rollout. Other ids name a whole run.
        if (run_id := next(iter(panel.values())).run_id or "").startswith(f"{result.task}/"):
            lab_run_ids[outcomes[-1].name] = run_id
    if not results:
        raise InputError(f"{path} has no run.json, and no scores.json at or under it.")
    if not panels:
        raise InputError(f"No result in {path} has a full set of verdicts: {listed(gaps)}.")
    labels = sorted({result.label for result in results})
    if len(labels) > 1:
        text = f"The tree holds {len(labels)} agents' results ({listed(labels)}), averaged here as if they were one's."
        notices.append(warning("mixed_agents", text))
    judges = {judge for names in panels for judge in names}
    if any(len(names) > 1 for names in panels):
        text = (
            "Under two judges, a result's reward is the mean of their pass rates, as upstream's is. "
            "A criterion, or a whole task, counts as passed when both pass it."
        )
        notices.append(note("two_judges", text))
    if len(panels) > 1:
        notices.append(warning("mixed_judges", f"Its results had different judges: {listed(sorted(judges))}."))
    if gaps:
        text = f"No score for {counted(len(gaps), 'result')}: left out, not counted as 0. {listed(gaps)}."
        notices.append(warning("unscored", text))
    return Side(
        path, name, listed(labels), outcomes, sorted(judges), notices, lambda *key: folders[key], None, lab_run_ids
    )


def _gap(folder: Path, panel: dict[Path, LabScores]) -> str | None:
    """Say why a result has no score."""
    if not panel:
        return f"{folder} has no scores.json"
    for file, scores in panel.items():
        if scores.gap:
            return f"{folder if file.name == 'scores.json' else file} {scores.gap}"
    first, *others = panel
    if first.name != "scores.json" and not others:
        return f"{folder} has the verdicts of only one of its two judges"
    if len({(scores.total, frozenset(each.id for each in scores.criteria_results)) for scores in panel.values()}) > 1:
        return f"{folder} has judges that were given different criteria"
    return None


def _outcome(result: TreeResult, number: int, panel: list[LabScores]) -> Outcome:
    """Take the mean over the judges as the reward, as upstream does. A criterion passes when all of them pass it."""
    first = panel[0]
    failed = {entry.id for scores in panel for entry in scores.criteria_results if entry.verdict != "pass"}
    marks = tuple(
        BareVerdict(entry.id, entry.title or "", entry.id not in failed, entry.decided_by == "judge")
        for entry in first.criteria_results
    )
    all_pass = [scores.passed == scores.total for scores in panel]
    record = RolloutRecord(
        status="scored",
        task=result.task,
        rollout=number,
        reward=fmean(scores.passed / scores.total for scores in panel),
        n_passed=first.total - len(failed) if marks and panel[1:] else min(scores.passed for scores in panel),
        n_criteria=first.total,
        all_pass=all(all_pass),
        metrics={"lab_mean_all_pass": fmean(all_pass)} if panel[1:] else {},
    )
    return Outcome(record, "scored", marks)


def _miscounts(panel: dict[Path, LabScores]) -> Iterator[Notice]:
    for file, scores in panel.items():
        if scores.n_passed not in (None, scores.passed) or scores.n_criteria not in (None, scores.total):
            yield warning(
                "miscount",
                f"{file} says {scores.n_passed} of {scores.n_criteria} passed; "
                f"its verdicts, which are used here, make it {scores.passed} of {scores.total}.",
            )

"""Writes `report.html`: the summary, an index of rollouts, and each one's detail, packed into its share of the size."""

import gzip
import json
import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Literal, TypeVar

from markupsafe import Markup

from harvey_lab.errors import InputError
from harvey_lab.files import regular_files
from harvey_lab.records.analyses import KINDS, Explanation
from harvey_lab.records.folder import RolloutFolder, RunFolder
from harvey_lab.records.model import LIMIT_STOPS, RolloutRecord
from harvey_lab.records.rollout_folder import load
from harvey_lab.reports.costs import add_up
from harvey_lab.reports.figures import SCALES
from harvey_lab.reports.notices import is_gated, signs_in
from harvey_lab.reports.outcomes import Outcome, by_criterion, by_task
from harvey_lab.reports.pages import embed, markdown_blocks, render_page, write_file
from harvey_lab.reports.summary import Summary
from harvey_lab.reports.wording import FINISHED, counted, describe_ending, without_json
from lab_rubric.reward import PENALTY_CHARS, RewardSettings, earned

Section = Literal["failed", "work", "notes", "transcript", "pictures", "passed"]
Loaded = TypeVar("Loaded")

WEIGHTS: dict[Section, int] = {"failed": 48, "work": 4, "notes": 2, "transcript": 3, "pictures": 2, "passed": 1}
"""How the room is shared when not everything fits."""
LEAST_CHARACTERS = 3_000
MOST_FILES = 200
MOST_LOG_BYTES = 100_000
FIRST_DENSITY = 2.0
"""A first guess at the characters of prose that fit in a byte, after gzip and base64."""
_OVERDRAFT = 1.25  # The next rollouts make up for this much, which is cheaper than compressing twice.
_SHORTEST_CUT = 200
_PICTURE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")
_MARKDOWN = {".md": False, ".markdown": False, ".eml": False, ".docx": True, ".pptx": True}
"""The kinds of deliverable whose text is Markdown, and whether parse-doc wrote it from an Office file."""
_FLAG_TEXTS = ("quote", "source_quote", "passage", "why", "verdict_why")


@dataclass(slots=True)
class CutText:
    """A text that may be cut. It is embedded as [what is kept, characters left out]."""

    text: str
    limit: int
    file: str = ""
    """The deliverable's name, if it is one."""

    def embedded(self) -> tuple[object, int]:
        kept, from_office = (
            self.text[: self.limit],
            _MARKDOWN.get(Path(self.file).suffix.lower()) if self.file else None,
        )
        shown = kept if from_office is None else _parsed(kept, from_office=from_office) or kept
        return shown, len(self.text) - len(kept)


_parsed = lru_cache(maxsize=8)(markdown_blocks)
"""A rollout may be packed several times before it fits."""


@dataclass(frozen=True)
class Blob:
    encoding: Literal["json", "gzip"]
    content: Markup
    density: float
    """Characters a byte, as the best guess for the next rollout."""


class Detail:
    def __init__(self, folder: RolloutFolder, record: RolloutRecord) -> None:
        self._passages: dict[Section, list[CutText]] = {section: [] for section in WEIGHTS}
        self._problems: list[str] = []
        work = self._load(folder.work)
        self._body = {
            "error": record.error and without_json(record.error),
            **record.model_dump(mode="json", include={"warnings", "scales", "metrics", "cost", "claims"}),
            "ratings": [
                {**rating, "reasoning": self._passage("failed", str(rating.get("reasoning", "")))}
                for rating in record.ratings
            ],
            "rewardSteps": reward_steps(record),
            "expected": record.expected_label,
            "coverage": record.doc_coverage.model_dump(),
            "subCalls": work.sub_calls if work else {},
            "quotes": [self._passage("failed", quote) for quote in record.unverified_quotes],
            "appeals": [self._passage("failed", appeal) for appeal in record.grader_appeals],
            "flags": [
                {name: self._passage("failed", text) if name in _FLAG_TEXTS else text for name, text in flag}
                for flag in record.flags
            ],
            "criteria": self._criteria(record),
            "changesShown": record.fingerprint.judge.get("tracked_changes") != "accept",
            "reply": self._passage("work", work.reply, "reply.md") if work and work.reply else None,
            "deliverables": [
                {
                    **deliverable.model_dump(include={"name", "status", "problem", "hidden_chars"}),
                    "text": self._passage("work", deliverable.text, deliverable.name),
                    "accepted": self._passage("work", text, deliverable.name)
                    if (text := deliverable.accepted_text) is not None
                    else None,
                }
                for deliverable in (work.deliverables if work else ())
            ],
            "misplaced": list(work.misplaced)[:MOST_FILES] if work else [],
            "files": self._load(lambda: _list_files(folder.output)) or [],
            "transcript": self._transcript(folder),
            "transcriptFile": (folder.transcript_file if folder.transcript_file.exists() else folder.episode_file).name,
            "log": self._passage("transcript", self._load(lambda: _end_of(folder.agent_log)) or ""),
            "problems": self._problems,
        }

    def pack(self, room: int, density: float) -> Blob:
        """Pack the rollout into about `room` bytes: as it is, else compressed, else with its longest texts cut too."""
        whole = sum(len(passage.text) for passages in self._passages.values() for passage in passages)
        if whole <= room // 8 and len(plain := embed(json.loads(self._dump()))) <= room:
            return Blob("json", plain, density)
        characters = max(LEAST_CHARACTERS, min(whole, int(room * density)))
        while True:
            self._cut_to(characters)
            packed = b64encode(gzip.compress(self._dump().encode(errors="replace"), 6, mtime=0)).decode()
            found = characters / len(packed)
            if len(packed) <= room * _OVERDRAFT or characters == LEAST_CHARACTERS:
                return Blob("gzip", Markup(packed), found if characters < whole else density)
            characters = max(LEAST_CHARACTERS, int(room * found))

    def _dump(self) -> str:
        return json.dumps(self._body, default=CutText.embedded, ensure_ascii=False, separators=(",", ":"))

    def _cut_to(self, characters: int) -> None:
        wanted = [sum(len(passage.text) for passage in passages) for passages in self._passages.values()]
        shares = share_out(wanted, list(WEIGHTS.values()), characters)
        for (section, passages), share in zip(self._passages.items(), shares, strict=True):
            # How a rollout ended says more than how it began.
            if section == "pictures":
                _keep_whole(passages[::-1], share)
            else:
                _cut(passages[::-1] if section == "transcript" else passages, share)

    def _passage(self, section: Section, text: str, file: str = "") -> CutText:
        self._passages[section].append(passage := CutText(text, len(text), file))
        return passage

    def _load(self, read: Callable[[], Loaded]) -> Loaded | None:
        """Read a part, or note why it cannot be read: a damaged transcript must not cost the whole report."""
        try:
            return read()
        except (InputError, OSError) as error:
            self._problems.append(str(error))
            return None

    def _criteria(self, record: RolloutRecord) -> list[dict[str, object]]:
        criteria: list[dict[str, object]] = []
        for result in record.criteria_results:
            section: Section = "passed" if result.verdict == "pass" else "failed"
            votes = [
                {"judge": vote.judge, "verdict": vote.verdict, "reasoning": self._passage(section, vote.reasoning)}
                for vote in (result.votes if len(result.votes) > 1 else ())
            ]
            fields = result.model_dump(include={"id", "title", "verdict", "decided_by", "files", "changes_shown"})
            reasoning = None if votes else self._passage(section, result.reasoning)
            # A check that has no wording of its own is given its title.
            asked = self._passage(section, "" if result.match_criteria == result.title else result.match_criteria)
            criteria.append({**fields, "asked": asked, "reasoning": reasoning, "votes": votes})
        return criteria

    def _transcript(self, folder: RolloutFolder) -> list[dict[str, object]]:
        return [
            {
                "role": message.role,
                "content": self._passage("notes" if message.compaction else "transcript", message.content),
                "compaction": message.compaction,
                "images": [self._passage("pictures", url) for url in message.images if _PICTURE.match(url)],
                "reasoning": self._passage("transcript", message.reasoning),
                "calls": [(call.name, self._passage("transcript", call.arguments)) for call in message.tool_calls],
            }
            for message in self._load(folder.transcript) or ()
        ]


def reward_steps(record: RolloutRecord) -> list[str]:
    """Say how a rollout's verdicts became its reward."""
    if record.status != "scored" or record.reward is None:
        return []
    judging, results = record.fingerprint.judge, record.criteria_results
    steps = []
    if results:
        share = sum(result.verdict == "pass" for result in results) / len(results)
        steps.append(
            f"{record.n_passed} of {counted(len(results), 'criterion', 'criteria')} passed, which is {share:.3f}."
        )
        shape = RewardSettings.model_validate(
            {name: judging[name] for name in ("reward_weights", "all_pass_bonus") if judging.get(name)}
        )
        if abs((worth := earned(results, shape)) - share) > 5e-4:
            causes = ["the criteria's weights"] * (len({result.weight for result in results}) > 1)
            causes += [f"`{name}`" for name in sorted(shape.model_fields_set)]
            steps.append(f"With {' and '.join(causes)}, that earns {worth:.3f}.")
        elif record.kind == "answer" and share and not (record.scales or record.reward or length_penalty(record)):
            steps.append("This kind of answer earns nothing unless it passes them all.")
    if record.scales:
        steps.append("The judges' scales count for half." if results else "The reward comes from the judges' scales.")
    if penalty := length_penalty(record):
        chars, free = record.metrics["lab_deliverable_chars"], judging["free_chars"]
        steps.append(
            f"The length penalty takes {penalty:.3f}: the work has {chars:,.0f} characters, and {free:,} are free."
        )
    if is_gated(record):
        flags = counted(int(record.metrics["lab_flags_material"]), "material hallucination")
        steps.append(f"The checker found {flags}, so the gate sets the reward to 0.")
    if function := judging.get("reward_function"):
        steps.append(f"The reward function `{str(function).partition('@')[0]}` then makes it {record.reward:.3f}.")
    return steps


def length_penalty(record: RolloutRecord) -> float:
    rate, free = (record.fingerprint.judge.get(name) for name in ("length_penalty", "free_chars"))
    if not (isinstance(rate, int | float) and isinstance(free, int | float)):
        return 0.0
    return rate * max(0, record.metrics.get("lab_deliverable_chars", 0) - free) / PENALTY_CHARS


def _cut(passages: Sequence[CutText], characters: int) -> None:
    """Share the characters equally among the first passages: as many as can have enough to be worth reading."""
    least = accumulate(min(len(passage.text), _SHORTEST_CUT) for passage in passages)
    wanted = [len(passage.text) if total <= characters else 0 for passage, total in zip(passages, least, strict=True)]
    for passage, limit in zip(passages, share_out(wanted, [1] * len(wanted), characters), strict=True):
        passage.limit = limit


def _keep_whole(passages: Sequence[CutText], characters: int) -> None:
    """Keep each passage that still fits whole, and none of the others: part of a picture is no use."""
    for passage in passages:
        passage.limit = len(passage.text) if len(passage.text) <= characters else 0
        characters -= passage.limit


def share_out(wanted: Sequence[int], weights: Sequence[int], total: int) -> list[int]:
    """Split `total` by weight. What one claimant does not need goes to the others."""
    shares = [0] * len(wanted)
    weight_left = sum(weights)
    for index in sorted(range(len(wanted)), key=lambda index: wanted[index] / weights[index]):
        shares[index] = min(wanted[index], total * weights[index] // weight_left)
        total -= shares[index]
        weight_left -= weights[index]
    return shares


def _end_of(log: Path) -> str:
    """Read the end of an outside agent's log, which is where it says what went wrong."""
    if log.is_symlink() or not log.is_file():
        return ""
    with log.open("rb") as file:
        is_cut = file.seek(max(0, log.stat().st_size - MOST_LOG_BYTES))
        return "… " * bool(is_cut) + file.read().decode(errors="replace")


def _list_files(output: Path) -> list[tuple[str, int]]:
    return [(path.relative_to(output).as_posix(), path.stat().st_size) for path in regular_files(output)[:MOST_FILES]]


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
    page = render_page(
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

"""Reads a `save_dir` or a folder of `vf-eval` as a run: numbers its rollouts, and works out the manifest it lacks."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from harvey_lab.errors import InputError, LabError
from harvey_lab.models.endpoints import NO_KEY
from harvey_lab.records.fingerprint import departures, judge_part, parser_part
from harvey_lab.records.journal import read_ledger
from harvey_lab.records.migration import migrated, settings_in
from harvey_lab.records.model import Fingerprint, Manifest, RolloutRecord, Start, Work
from harvey_lab.records.results_tree import lab_fields
from harvey_lab.records.rollout_folder import RolloutFolder
from harvey_lab.records.trust import untrusted
from harvey_lab.settings import Settings, parse_settings, stored_settings

VERIFIERS_CONFIG = "configs/resolved/eval.json"
"""Where `vf-eval` saves its config in a folder, and `vf-replay` looks for it."""
_ROLLOUT_FILES = {"start.json", "spend.jsonl", "work.json", "episode.json.gz", "scores.json", "unscored.json"}


@dataclass(frozen=True)
class FoundRollout(RolloutFolder):
    """A rollout that was saved with no number. It takes its place among its task's, by when each began."""

    began: Start
    """Without its settings, which are the same for thousands."""
    number: int = 0

    def start(self) -> Start:
        return super().start() or self.began

    def record(self) -> RolloutRecord | None:
        record = super().record() or self._record_elsewhere()
        return record and record.model_copy(update={"rollout": self.number, "model": self.began.model or record.model})

    def _record_elsewhere(self) -> RolloutRecord | None:
        """Read the record from the episode, which is all that may say why a stock harness's rollout failed."""
        if self.has_work or not self.episode_file.exists() or not (episode := self.episode()):
            return None
        return _record_of(episode).model_copy(update={"cost": read_ledger(self.ledger)})


@dataclass(frozen=True)
class TracedRollout(FoundRollout):
    """A line of `vf-eval`'s `traces.jsonl`. Its folder is made only when `score` has verdicts to save."""

    file: Path = Path()
    offset: int = 0
    worked: bool = False
    rewarded: bool = False

    @property
    def is_scored(self) -> bool:
        return self.rewarded or super().is_scored

    @property
    def has_work(self) -> bool:
        return self.worked

    def work(self) -> Work | None:
        return _work_in(self.episode())

    def episode(self) -> dict[str, Any]:
        with self.file.open("rb") as lines:
            lines.seek(self.offset)
            episode: dict[str, Any] = from_json(lines.readline())
        return episode

    def _record_elsewhere(self) -> RolloutRecord:
        return _record_of(self.episode())


FoundRollouts = dict[tuple[str, int], FoundRollout]


def find_rollouts(path: Path) -> FoundRollouts:
    """Find a folder's rollouts, and number each task's in the order in which they began."""
    found: list[FoundRollout] = [*_in_traces(path)] or [*_in_save_dir(path / "rollouts")]
    numbers: Counter[str] = Counter()
    numbered = {}
    for rollout in sorted(found, key=lambda each: (each.began.at, each.path)):
        numbers[task := rollout.began.task] += 1
        numbered[task, numbers[task]] = replace(rollout, number=numbers[task])
    return numbered


def _in_save_dir(root: Path) -> Iterator[FoundRollout]:
    for parent, folders, files in os.walk(root):
        path = Path(parent)
        if re.fullmatch("[0-9a-f]{32}", path.name) and not _ROLLOUT_FILES.isdisjoint(files):
            folders.clear()
            folder = RolloutFolder(path)
            start = folder.start() or _start_unsaid(folder, path.parent.relative_to(root).as_posix())
            yield FoundRollout(path, start.model_copy(update={"settings": {}}))


def _start_unsaid(folder: RolloutFolder, task: str) -> Start:
    """Work out the start of a rollout that has no `start.json`."""
    changed = folder.path.stat().st_mtime
    with suppress(InputError):
        if episode := folder.episode():
            return _start_of(episode, changed)
    record = folder.record()
    return Start(task=task, at=datetime.fromtimestamp(changed, UTC), digest=record.fingerprint.task if record else "")


def _in_traces(path: Path) -> Iterator[TracedRollout]:
    file = path / "traces.jsonl"
    if not file.is_file():
        return
    changed, end = file.stat().st_mtime, 0
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            offset, end = end, end + len(line)
            try:
                episode = from_json(line)
            except ValueError:
                continue  # Torn, or still being written.
            try:
                start = _start_of(episode, changed)
                record = _record_of(episode)
            except (KeyError, TypeError, AttributeError, ValueError):
                if b"HarveyLabTask" not in line:
                    continue  # Another environment's.
                raise InputError(f"Line {number} of {file} is damaged. Restore it, or remove it.") from None
            yield TracedRollout(
                path / "rollouts" / hashlib.sha256(line.strip()).hexdigest()[:24],
                start.model_copy(update={"group": start.group or start.task}),
                file=file,
                offset=offset,
                worked="work" in _last_trace(episode).get("info", {}),
                rewarded=record.status == "scored",
            )


def _last_trace(episode: dict[str, Any]) -> dict[str, Any]:
    """Empty for an episode that failed before its agent began."""
    trace: dict[str, Any] = (episode.get("traces") or [{}])[-1]
    return trace


def _start_of(episode: dict[str, Any], fallback_time: float) -> Start:
    data, trace = episode["task"]["data"], _last_trace(episode)
    agent = trace.get("agent", {}).get("config", {})
    client = agent.get("client") or {}
    return Start(
        task=data["id"],
        at=datetime.fromtimestamp(trace.get("timing", {}).get("start") or fallback_time, UTC),
        digest=data["digest"],
        source=data["source"],
        split=data.get("split"),
        model=agent.get("model") or "",
        base_url=None if client.get("api_key_var") == NO_KEY else client.get("base_url"),
        sampling={name: value for name, value in (agent.get("sampling") or {}).items() if value is not None},
        group=(episode.get("group") or {}).get("id"),
        signature=trace.get("info", {}).get("signature", ""),
    )


def _work_in(episode: dict[str, Any]) -> Work | None:
    work = _last_trace(episode).get("info", {}).get("work")
    return migrated(Work, work) if work else None


def _record_of(episode: dict[str, Any]) -> RolloutRecord:
    data, trace = episode["task"]["data"], _last_trace(episode)
    info, body = trace.get("info", {}), data.get("body", {})
    errors = [*episode.get("errors", ()), *trace.get("errors", ())]
    reward = (trace.get("rewards", {}).get("lab_reward") or {}).get("score") if episode.get("ok") else None
    kind = body.get("kind", "deliverable")
    fields = {
        "status": "scored" if reward is not None else "unjudged" if "work" in info else "error",
        "error": f"{errors[-1]['type']}: {errors[-1]['message']}" if errors and reward is None else None,
        "task": data["id"],
        "rollout": 1,
        "kind": kind,
        "title": data.get("name") or "",
        "groups": {"area": body.get("area", "")} | ({"suite": ""} if kind == "answer" else {}),
        "reward": reward,
        "metrics": {name: value for name, value in trace.get("metrics", {}).items() if value is not None},
    }
    if work := _work_in(episode):
        fields |= {name: value for name, value in work if name in RolloutRecord.model_fields}
        fields |= {"doc_coverage": work.coverage, "format_version": info["work"].get("format_version", 1)}
    fields |= {name: value for name, value in info.items() if name in RolloutRecord.model_fields}
    record = migrated(RolloutRecord, fields)
    return record if reward is None else record.model_copy(update=lab_fields(record.criteria_results, reward))


def describe_found(path: Path, found: FoundRollouts) -> Manifest:
    """Make a manifest for found rollouts, with the latest one's model and settings, and the commonest source."""
    rollouts = list(found.values())
    by_task = dict(found.keys())
    latest = next((each for each in reversed(rollouts) if each.began.model), rollouts[-1]).start()
    records: dict[str, RolloutRecord] = {}
    for rollout in reversed(rollouts):
        if rollout.began.task not in records and (record := rollout.record()) and record.status != "error":
            records[record.task] = record
    fingerprint = _fingerprint(rollouts, list(records.values()))
    arguments = latest.settings or _vf_eval_settings(path) or settings_in(fingerprint)
    try:
        # To describe a setting, the file that it names is read.
        foreign = set(untrusted(arguments, latest.signature)) - {"panel", "checker", "sub_model"}
        settings = parse_settings({name: value for name, value in arguments.items() if name not in foreign})
        departed = departures(settings)
        if not fingerprint.judge:
            fingerprint = fingerprint.model_copy(update={"judge": judge_part(settings, answers=False)})
        fingerprint = fingerprint.model_copy(update={"parser": fingerprint.parser or parser_part(settings)})
    except LabError:
        departed = ["its settings cannot be read here"]
    origins = {each.began.task: (each.began.source, each.began.split) for each in rollouts if each.began.source}
    usual = Counter(origins[each.began.task] for each in rollouts if each.began.source)
    source, split = max(usual, key=usual.__getitem__, default=("", None))
    data_set = "-".join(filter(None, ["hub" if source.startswith("hub@") else Path(source).name, split])) or "unknown"
    elsewhere = {task: origin for task, origin in origins.items() if origin != (source, split)}
    others = f", and {len(elsewhere):,} of another source or split" if elsewhere else ""
    return Manifest(
        run_id=f"{rollouts[0].began.at:%Y%m%d-%H%M%S}-{rollouts[0].path.name[:8]}",
        created_at=rollouts[0].began.at,
        training=True,
        model=latest.model or "an unnamed model",
        base_url=latest.base_url,
        sampling=latest.sampling,
        source=source or "hub",
        split=split,
        elsewhere=elsewhere,
        task_set=f"the tasks of {data_set} that were played{others}",
        data_set=data_set,
        tasks=dict.fromkeys(by_task, "")
        | {each.began.task: each.began.digest for each in rollouts if each.began.digest},
        groups={task: record.groups for task, record in records.items()},
        rollouts=min(by_task.values()),
        rollouts_by_task=by_task,
        settings=arguments,
        signature=latest.signature,
        departures=tuple(departed),
        fingerprint=fingerprint,
    )


def _fingerprint(rollouts: list[FoundRollout], records: list[RolloutRecord]) -> Fingerprint:
    """Merge the fingerprints of the latest record of each kind. With none, take what the latest work says."""
    merged = Fingerprint()
    fingerprints = list({record.kind: record.fingerprint for record in reversed(records)}.values())
    if not any(each.parser for each in fingerprints):
        works = (work for rollout in reversed(rollouts) if (work := rollout.work()))
        fingerprints = [Fingerprint(agent=work.agent, parser=work.parser) for work in islice(works, 1)]
    for each in fingerprints:
        merged = Fingerprint(judge=merged.judge | each.judge, parser=each.parser, agent=merged.agent | each.agent)
    return merged


def _vf_eval_settings(path: Path) -> dict[str, JsonValue]:
    try:
        saved = from_json((path / VERIFIERS_CONFIG).read_bytes())["env"]["taskset"]["task"]
        known = {name: value for name, value in saved.items() if name in Settings.model_fields}
        return stored_settings(parse_settings(known))
    except (OSError, ValueError, KeyError, TypeError):
        return {}

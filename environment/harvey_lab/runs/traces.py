"""Writes a run in Verifiers' format, for `vf-replay`: its config, and each rollout's episode with its score, once.

`traces.jsonl` can always be rebuilt from the rollouts' folders, so a torn or missing line loses nothing.
"""

import hashlib
import json
import os
import re
import threading
from collections.abc import Collection
from itertools import compress
from typing import Any

from harvey_lab.files import write_atomic
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import RolloutRecord
from harvey_lab.records.training import VERIFIERS_CONFIG
from harvey_lab.records.transcript import score_fields

_LINE_ID = re.compile(rb'\{"id":"(\w+)"')


def save_verifiers_config(run: RunFolder) -> None:
    """Write what `vf-replay` reads of a config. A trainer's folder has none, or Verifiers' own."""
    if not run.is_training:
        manifest = run.manifest
        task = manifest.settings | ({"judge_prompt": str(run.judge_prompt)} if run.judge_prompt.exists() else {})
        taskset = {"id": "harvey-lab", "tasks": manifest.source, "split": manifest.split, "task": task}
        config = {
            "env": {"taskset": taskset},
            "model": manifest.model,
            "num_rollouts": manifest.rollouts,
            "push": False,
        }
        write_atomic(run.path / VERIFIERS_CONFIG, json.dumps(config, indent=2))


class TraceFile:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._path = run.path / "traces.jsonl"
        self._writing = threading.Lock()

    def reconcile(self, pending: Collection[tuple[str, int]]) -> None:
        """Leave one whole line for each recorded rollout, and none for those that are about to be done again."""
        if self._run.is_training:
            return
        wanted = {self._id(*key): key for key in self._run.planned() if key not in pending}
        self._path.touch()
        with self._path.open("rb") as lines:
            keep = [
                bool(line.endswith(b"\n") and (found := _LINE_ID.match(line)) and wanted.pop(found[1].decode(), None))
                for line in lines
            ]
        if not all(keep):
            with self._path.open("rb") as lines:
                write_atomic(self._path, compress(lines, keep))
        for key in wanted.values():
            if record := self._run.rollout(*key).record():
                self.append(record)

    def append(self, record: RolloutRecord) -> None:
        # A `save_dir` has no such file, and that of `vf-eval` is its own.
        episode = None if self._run.is_training else self._run.rollout(record.task, record.rollout).episode()
        if episode is None:
            return
        episode.pop("id", None)
        episode["run"] = {"type": "eval", "id": self._run.manifest.run_id}
        for part in (episode, *episode["traces"]):
            part["task"]["data"]["rollout"] = record.rollout
        for trace in episode["traces"]:
            _add_score(trace, record)
        episode["ok"] = record.status == "scored" or (episode["ok"] and record.error is None)
        line = json.dumps({"id": self._id(record.task, record.rollout), **episode}, separators=(",", ":"))
        with self._writing:
            size = self._path.stat().st_size
            try:
                with self._path.open("a") as file:
                    file.write(line + "\n")
            except OSError:
                os.truncate(self._path, size)
                raise

    def _id(self, task_id: str, number: int) -> str:
        """Make an episode's id from the rollout alone, so that its line is recognised without being parsed."""
        return hashlib.sha256(f"{self._run.manifest.run_id}/{task_id}/{number}".encode()).hexdigest()[:32]


def _add_score(trace: dict[str, Any], record: RolloutRecord) -> None:
    fields = score_fields(record)
    trace.update(fields, info=trace.get("info", {}) | fields["info"])
    trace["rewards"] = {"lab_reward": None if record.reward is None else {"score": record.reward, "weight": 1.0}}
    if record.status == "scored":  # A trainer's episode may still hold the failure of its first judging.
        trace.update(ok=True, errors=[each for each in trace.get("errors", []) if each["type"] != "JudgeFailure"])
    elif record.error:
        kind = "JudgeFailure" if record.status == "unjudged" else "LabError"
        trace.update(ok=False, errors=[*trace.get("errors", []), {"type": kind, "message": record.error}])

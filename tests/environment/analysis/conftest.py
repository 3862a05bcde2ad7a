import json
import shutil

import pytest

from harvey_lab.records.trust import sign
from support.command_line import harvey_lab, run_flags
from support.judge import ScriptedJudge
from support.model import ScriptedModel, say
from support.task_files import criterion, write_files, write_task

WORDS = {"leases/office": ["rent", "deposit", "repair"], "loans/bridge": ["interest", "pledge", "covenant"]}
PROHIBITION = "PASS if the memo does NOT claim that there was fraud."


def strict(asked, files):
    text = "".join(files.values())
    return "fraud" not in text if asked.match_criteria == PROHIBITION else f"<{asked.match_criteria}>" in text


@pytest.fixture
def judge():
    """Passes a word that the memo marks as <word>, which no source does."""
    with ScriptedJudge(strict) as scripted:
        yield scripted


@pytest.fixture(scope="package")
def scored_once(tmp_path_factory):
    root = tmp_path_factory.mktemp("audited")
    for task, words in WORDS.items():
        criteria = [criterion(n, match_criteria=text) for n, text in enumerate([*words, PROHIBITION], 1)]
        documents = {"file.txt": f"The file on {task} speaks of {' and '.join(words)}."}
        write_task(root / "tasks" / task, documents, instructions="Write `memo.md`.", criteria=criteria)
        for count in 1, 2:
            memo = "=SUM(1) " + " ".join(f"<{word}>" for word in words[:count])
            write_files(root / "results" / task / "secret-model" / f"2026010{count}-120000/output", {"memo.md": memo})
    with ScriptedJudge(strict) as scripted:
        flags = ["--tasks", root / "tasks", "--sandbox", "local", "-a", '{"judge_backoff": 0.001}', *scripted.flags]
        harvey_lab("score", root / "results", "-o", root / "out", *flags)
    (manifest,) = (root / "out").rglob("run.json")
    return manifest.parent, scripted.base_url


@pytest.fixture
def run(scored_once, judge, tmp_path):
    """Two tasks of four criteria, scored by `judge`. Rollouts 1 and 2 get PFFP and PPFP."""
    folder, old_url = scored_once
    manifest = shutil.copytree(folder, tmp_path / "run") / "run.json"
    moved = json.loads(manifest.read_text().replace(old_url, judge.base_url))
    manifest.write_text(json.dumps(moved | {"signature": sign(moved["settings"])}))
    return manifest.parent


@pytest.fixture
def answer_run(judge, tmp_path):
    """Makes a run of the sample answer tasks by a model that always gives one reply."""

    def play(name, reply):
        with ScriptedModel([say(reply)]) as model:
            harvey_lab(*run_flags("samples/answers", tmp_path / name, model, judge))
        judge.requests.clear()
        return tmp_path / name

    return play

"""A `save_dir` and a folder of `vf-eval` are run folders."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import verifiers.v1 as vf

from harvey_lab import open_rollout
from harvey_lab.errors import InputError
from harvey_lab.plugin.env import HarveyLabEnv, env_config
from harvey_lab.records.folder import RunFolder
from harvey_lab.records.model import RolloutRecord, Start
from harvey_lab.settings import Settings
from harvey_lab.verifiers_internals import episode_json
from support.command_line import episodes, harvey_lab, records
from support.model import call, fail, play
from support.run_folders import write_run
from support.task_files import criterion, write_task


@pytest.fixture
def trained(memo_tasks, memo_model, word_judge, tmp_path):
    """Three rollouts, in `save_dir/` and in `vf-eval/`: one scored, one that the judge failed, and one error."""
    settings = Settings(**word_judge.settings("mine", sandbox="local", judge_attempts=1, model_retry_waits=[]))
    config = env_config("harvey-lab", {"tasks": str(memo_tasks)}, settings, save_dir=str(tmp_path / "save_dir"))
    client = vf.EvalClientConfig(base_url=memo_model.base_url, api_key_var="NO_SUCH_KEY")
    word_judge.fault = lambda request: 503 if "notice" in request.files["memo.md"] else None

    async def train():
        env, played = HarveyLabEnv(config), []
        async with env.serving():
            for content in ("rent", "rent and notice", None):
                turns = [call("write", file_path="output/memo.md", content=content) if content else fail(500)]
                memo_model.script = lambda request, turns=turns: play(turns, request)
                (slot,) = env.slots(next(iter(env.taskset)))
                played.append(await env.run_slot(slot, vf.ModelContext(model=memo_model.name, client=client)))
        return played

    lines = [episode_json(episode) + b"\n" for episode in asyncio.run(train())]
    (tmp_path / "vf-eval/configs/resolved").mkdir(parents=True)
    (tmp_path / "vf-eval/traces.jsonl").write_bytes(b"".join(reversed(lines)) + lines[0][:500])
    (tmp_path / "vf-eval/configs/resolved/eval.json").write_text(json.dumps({"env": config.model_dump(mode="json")}))
    word_judge.fault = lambda request: None
    return tmp_path


def standing(folder):
    return [(record.rollout, record.status, record.reward) for record in records(folder)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["save_dir", "vf-eval"])
def test_every_command_opens_it(kind, trained):
    folder = trained / kind
    theirs = (trained / "vf-eval/traces.jsonl").read_bytes()
    assert standing(folder) == [(1, "scored", 0.25), (2, "unjudged", None), (3, "error", None)]
    assert "3 rollouts: 1 scored, 2 unscored" in harvey_lab("report", folder).text
    table = json.loads(harvey_lab("cost", folder, "--format", "json").text)
    assert (table["model"], [row["model"]["input_tokens"] for row in table["rows"]]) == (
        "scripted-model",
        [4000, 4000, 0],
    )

    harvey_lab("score", folder, expect=1)
    assert standing(folder) == [(1, "scored", 0.25), (2, "scored", 0.5), (3, "error", None)]
    assert {record.judge_model for record in records(folder) if record.reward} == {"mine"}
    assert not (folder / "run.json").exists() and not (trained / "save_dir/traces.jsonl").exists()
    assert (trained / "vf-eval/traces.jsonl").read_bytes() == theirs

    harvey_lab("score", folder, "--judge-model", "second", "-o", trained / "again", expect=1)
    assert standing(trained / "again") == [(1, "scored", 0.25), (2, "scored", 0.5)]
    assert [episode["ok"] for episode in episodes(trained / "again")] == [True, True]
    harvey_lab("compare", folder, trained / "again")

    harvey_lab("export", folder, "--format", "sft", "--min-reward", "0.5", "-o", trained / "sft.jsonl")
    (row,) = (trained / "sft.jsonl").read_text().splitlines()
    assert "rent and notice" in row
    harvey_lab("audit", folder, "-o", trained / "audit")
    assert json.loads((trained / "audit/audit.json").read_text())["probes"]


def test_score_leaves_out_rollouts_of_a_task_that_has_changed_since(memo_tasks, word_judge, tmp_path):
    options = word_judge.settings(sandbox="local", tasks=memo_tasks, save_dir=tmp_path / "kept", model="mine")
    for word in ("rent", "notice"):
        write_task(memo_tasks / "law/memo", instructions="Output: `memo.md`", criteria=[criterion(match_criteria=word)])
        with open_rollout("law/memo", **options) as rollout:
            rollout.call("write", {"file_path": "output/memo.md", "content": word})
            rollout.score()
    said = harvey_lab("score", tmp_path / "kept", "-o", tmp_path / "again", expect=1).text
    assert "1 rollouts played an earlier version" in said
    assert [(record.model, record.rollout, record.reward) for record in records(tmp_path / "again")] == [("mine", 2, 1)]


def test_it_is_reported_while_many_workers_write(tmp_path):
    begun = threading.Event()

    def worker(task):
        for _ in range(25):
            folder = RunFolder(tmp_path).add_rollout(Start(task=task, digest="d", model="mine"))
            folder.save_record(RolloutRecord(status="scored", task=task, rollout=1, reward=0.5))
            begun.set()

    with ThreadPoolExecutor(4) as pool:
        writing = [pool.submit(worker, task) for task in ("a", "a", "a/b", "0" * 32)]
        begun.wait()
        while not all(each.done() for each in writing):
            harvey_lab("report", tmp_path)
    assert "3 tasks, 100 rollouts: 100 scored" in harvey_lab("report", tmp_path).text
    assert [record.rollout for record in records(tmp_path) if record.task == "a"] == list(range(1, 51))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "is not a run folder"),
        ('{"task": {"data": {}}}', "is not a run folder"),
        ('{"task": {"type": "HarveyLabTask"}}', "Line 1 of"),
    ],
)
def test_other_folders_are_refused_and_gain_nothing(line, message, tmp_path):
    (tmp_path / "traces.jsonl").write_text(line + "\n")
    assert message in harvey_lab("report", tmp_path, expect=2).text
    assert [path.name for path in tmp_path.iterdir()] == ["traces.jsonl"]


def test_each_task_is_found_in_the_source_that_it_came_from(word_judge, tmp_path, monkeypatch):
    kept = tmp_path / "kept"
    for name in ("train", "train", "held-out"):
        task = tmp_path / "tasks/law" / name
        write_task(task, instructions="Output: `memo.md`", criteria=[criterion(match_criteria=name)])
        with open_rollout(task, save_dir=kept, **word_judge.settings(sandbox="local")) as rollout:
            rollout.call("write", {"file_path": "output/memo.md", "content": "train"})
            rollout.score()
    assert RunFolder(kept).manifest.task_set == "the tasks of train that were played, and 1 of another source or split"
    listing = ["tasks", "list", "--format", "ids", "--from-run", kept]
    assert "several sources or splits" in harvey_lab(*listing, expect=2).text
    assert harvey_lab(*listing, "--tasks", tmp_path / "tasks").text.split() == ["law/held-out", "law/train"]
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "empty-cache"))
    harvey_lab("score", kept, "-o", tmp_path / "again")
    assert [record.reward for record in records(tmp_path / "again")] == [1, 1, 0]


def test_a_save_dir_is_not_taken_for_another_kind_of_folder(memo_tasks, word_judge, tmp_path):
    options = word_judge.settings(sandbox="local", tasks=memo_tasks)
    with pytest.raises(InputError, match="holds a run"):
        open_rollout("law/memo", save_dir=write_run(tmp_path / "run", {"law/memo": "P"}).path, **options)
    with open_rollout("law/memo", save_dir=tmp_path / "outputs/kept", **options) as rollout:
        rollout.call("write", {"file_path": "output/memo.md", "content": "rent"})
        rollout.score()
    for near in ("outputs", "outputs/kept/rollouts"):
        said = harvey_lab("score", tmp_path / near, "--tasks", memo_tasks, *word_judge.flags, expect=2).text
        assert "nor a results tree" in said

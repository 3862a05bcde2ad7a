"""The same replies give the same tool results, stop reason, metrics and reward, whichever way a task is played."""

import asyncio
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harvey_lab import LabError, load_environment, open_rollout
from harvey_lab.plugin.env import HarveyLabEnv, env_config
from harvey_lab.records.folder import RunFolder
from harvey_lab.settings import PRESETS, parse_settings
from harvey_lab.trainers.trl import TrlAdapter
from support.command_line import harvey_lab, start
from support.episodes import one_episode
from support.judge import ScriptedJudge
from support.model import USAGE, ScriptedModel, Turn, call, say
from support.processes import wait_until

WRITE = call("write", file_path="output/memo.md", content="rent, notice and deposit")
READ = call("read", file_path="lease.txt")
TWO_CALLS = Turn(
    WRITE.message | {"tool_calls": [*WRITE.message["tool_calls"], {**READ.message["tool_calls"][0], "id": "2"}]}
)
WELL_FORMED = '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>'
ODD = {
    "two calls at once": ([TWO_CALLS], {}, "agent_completed"),
    "mistakes": ([call("read", file_path="nowhere"), call("read", path=3), WRITE], {}, "agent_completed"),
    "no call at all": ([say("I decline.")], {}, "agent_completed"),
    "a broken call as text": ([WRITE, say('<tool_call>{"name": "bash"')], {}, "agent_completed"),
    "a call left as text": ([WRITE, say(WELL_FORMED)], {}, None),
    "out of turns": ([WRITE, READ, READ], {"max_turns": 2, "reminders": True}, "max_turns"),
    "out of time": ([WRITE, call("bash", command="sleep 99")], {"sandbox_minutes": 0.01}, "sandbox_lifetime"),
    "a slow last reply": ([WRITE, say("Done.", delay=0.7)], {"sandbox_minutes": 0.01}, "agent_completed"),
    "finish": ([call("finish"), WRITE, call("finish")], {"finish_tool": True}, "agent_completed"),
}


def turns_of(script):
    return [*script, say("Done.")]


def through_eval_run(tasks, task, script, settings, folder):
    with ScriptedModel(script) as model:
        flags = ["eval", "run", "--tasks", tasks, "--task", task, "-o", folder, "-a", json.dumps(settings)]
        harvey_lab(*flags, *model.flags, expect=int(script[-1].message.get("content") == WELL_FORMED))


def through_open_rollout(tasks, task, script, settings, folder):
    with open_rollout(task, tasks=tasks, model="scripted-model", save_dir=folder, **settings) as rollout:
        try:
            for turn in turns_of(script):
                if not rollout.stop_reason:
                    time.sleep(turn.delay)
                    rollout.step(turn.message, USAGE, turn.finish_reason)
            rollout.score()
        except LabError as error:
            assert "left it as text" in str(error)


def through_the_env(tasks, task, script, settings, folder):
    taskset = {"tasks": str(tasks), "selection": {"task_substrings": [task]}}
    env = HarveyLabEnv(env_config("harvey-lab", taskset, parse_settings(settings), save_dir=folder))
    with ScriptedModel(script) as model:
        asyncio.run(one_episode(env, model))


def through_trl(tasks, task, script, settings, folder):
    lab = TrlAdapter(tasks, selection={"task_substrings": [task]}, model="scripted-model", save_dir=folder, **settings)
    environment = lab.environment_factory()
    environment.reset(**lab.dataset[0])
    tools = {
        getattr(environment, name).__name__: getattr(environment, name) for name in dir(environment) if "tool_" in name
    }

    async def play():
        for turn in turns_of(script):
            calls = [each["function"] for each in turn.message.get("tool_calls", ())]
            if not calls:
                return await lab.lab_reward([[turn.message]], [environment])
            await asyncio.gather(*(tools[each["name"]](**json.loads(each["arguments"])) for each in calls))

    asyncio.run(play())


def outcome(folder):
    (rollout,) = RunFolder(folder).rollouts()
    record = rollout.record()
    # TRL passes on no usage, and an identical question to a judge is asked once in a process.
    varying = ("seconds", "tokens", "cost", "judge_calls", "checker_calls")
    metrics = {name: value for name, value in record.metrics.items() if not any(word in name for word in varying)}
    # The capable model runs `time`.
    results = [re.sub(r"\dm[\d.]+s", "", message.content) for message in rollout.transcript() if message.role == "tool"]
    files = sorted(
        path.name for path in rollout.path.iterdir() if not path.name.endswith(("verdicts.jsonl", "checker.jsonl"))
    )
    return record.stop_reason, record.reward, metrics, results, files


def on_every_path(tasks, task, script, settings, tmp_path):
    outcomes = []
    for path in (through_eval_run, through_open_rollout, through_the_env, through_trl):
        path(tasks, task, script, settings, tmp_path / path.__name__)
        outcomes.append(outcome(tmp_path / path.__name__))
        assert outcomes[-1] == outcomes[0], path.__name__
    return outcomes[0]


@pytest.mark.parametrize("case", ODD)
def test_an_odd_ending_is_the_same(case, memo_tasks, word_judge, tmp_path):
    script, more, reason = ODD[case]
    settings = word_judge.settings(sandbox="local", **more)
    stop_reason, reward, metrics, _, _ = on_every_path(memo_tasks, "law/memo", script, settings, tmp_path)
    assert (stop_reason, reward) == (reason, reason and (0 if case == "no call at all" else 0.75))
    assert metrics["lab_tool_calls_as_text"] == ("as text" in case)


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_is_the_same(preset, memo_tasks, word_judge, tmp_path):
    settings = word_judge.settings(sandbox="local", preset=preset, vision=False, hallucination_check="off")
    settings |= {"sub_model": word_judge.judge()} if preset == "diligence" else {}
    assert on_every_path(memo_tasks, "law/memo", [READ, WRITE], settings, tmp_path)[1] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["calculate-unpaid-invoice-claim", "mark-up-vendor-saas-draft", "extract-change-of-control"]
)
def test_a_capable_models_calls_are_the_same(name, shared_data, tmp_path):
    (file,) = (shared_data / "played").glob(f"{name}*.json")
    script = [call(step["tool"], **step["arguments"]) for step in json.loads(file.read_text())]
    tasks = shared_data / "lab/tasks" if name.startswith("extract") else "samples"
    task = harvey_lab("tasks", "list", tasks, "--task", name, "--format", "ids").text.strip()
    with ScriptedJudge() as judge:
        assert on_every_path(tasks, task, script, judge.settings(sandbox="local"), tmp_path)[1] > 0.5


def test_a_loop_that_keeps_its_own_history_is_not_told_of_compaction(memo_tasks, word_judge):
    given = {"tasks": memo_tasks, **word_judge.settings(sandbox="local")}
    with open_rollout("law/memo", preset="train", **given) as rollout:
        assert "write notes" not in rollout.messages[0]["content"]
        assert "context" not in rollout.score().fingerprint.agent
    with pytest.raises(ValueError, match="cannot compact"):
        open_rollout("law/memo", context="compact", **given)


async def test_verifiers_may_not_add_rollouts_to_a_run(memo_tasks, memo_model, word_judge, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text("{}")
    settings = parse_settings(word_judge.settings(sandbox="local"))
    env = HarveyLabEnv(env_config("harvey-lab", {"tasks": str(memo_tasks)}, settings, save_dir=tmp_path / "run"))
    episode = await one_episode(env, memo_model)
    assert ("holds a run" in episode.errors[0].message, memo_model.requests) == (True, [])


def test_with_no_save_dir_a_judges_outage_leaves_the_deliverables_to_score(memo_tasks, memo_model, word_judge):
    word_judge.fault = lambda request: 503
    env = load_environment(tasks=memo_tasks, **word_judge.settings(sandbox="local", judge_attempts=1))
    kept = asyncio.run(one_episode(env, memo_model)).traces[0].last_error.message.rpartition("harvey-lab score ")[2]
    word_judge.fault = lambda request: None
    harvey_lab("score", kept)
    (rollout,) = RunFolder(Path(kept)).rollouts()
    assert (rollout.record().reward, (rollout.output / "memo.md").is_file()) == (0.75, True)


def test_score_on_a_live_save_dir_pays_for_no_verdict_twice(memo_tasks, word_judge, tmp_path):
    def slow_until_score_waits(request):
        wait_until(lambda: (tmp_path / ".lock").exists(), "`score` holds the folder")
        return time.sleep(0.3)

    word_judge.fault = slow_until_score_waits
    given = {"tasks": memo_tasks, "save_dir": tmp_path, **word_judge.settings(sandbox="local")}
    with open_rollout("law/memo", **given) as rollout, ThreadPoolExecutor() as pool:
        rollout.step(WRITE.message)
        trainer = pool.submit(rollout.score)
        wait_until(lambda: word_judge.requests, "the trainer is judging")
        scoring = start("score", tmp_path)
        assert (scoring.communicate()[1].count("0.75"), trainer.result().reward) == (1, 0.75)
    assert len(word_judge.requests) == 4

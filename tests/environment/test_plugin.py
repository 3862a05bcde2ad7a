import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import verifiers.v1 as vf
from verifiers.v1.utils.loaders import resolve_env_config

from harvey_lab import HarveyLabEnv, HarveyLabHarness, load_environment
from harvey_lab.plugin import stock_harness
from harvey_lab.sandboxes.docker.engine import Engine
from harvey_lab.settings import Settings
from support.command_line import episodes, harvey_lab, run_flags
from support.engines import require_docker
from support.episodes import one_episode
from support.model import ScriptedModel, call
from support.stock import network_helper, sandbox_image, stock_image
from support.task_files import criterion, write_rows, write_task


def verifiers_command(name, *arguments, cwd):
    command = [Path(sys.executable).with_name(name), *map(str, arguments), "--no-rich"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr[-3000:]


def configured(tasks, settings, **env):
    return vf.load_environment(
        resolve_env_config({"taskset": {"id": "harvey-lab", "tasks": str(tasks), "task": settings}, **env})
    )


@pytest.mark.parametrize("taskset_id", ["harvey-lab", "harvey-lab-classic"])
def test_verifiers_finds_our_env_and_harness_under_either_id(taskset_id):
    config = resolve_env_config({"taskset": {"id": taskset_id}})
    assert type(vf.load_environment(config)) is HarveyLabEnv
    assert type(vf.load_harness(config.agent_harnesses()["agent"])) is HarveyLabHarness


def test_load_environment_takes_the_usual_arguments_and_names_the_nearest_to_a_typo():
    settings = load_environment(max_turns=200, judge_parallelism=6).taskset.config.task
    assert (settings.max_turns, settings.judge_parallelism, settings.sandbox_minutes) == (200, 6, 17)
    with pytest.raises(ValueError, match="Did you mean 'judge_parallelism'"):
        load_environment(judge_paralelism=6)
    with pytest.raises(ValueError, match="Did you mean 'max_turns'"):
        resolve_env_config({"taskset": {"id": "harvey-lab", "task": {"maxturns": 3}}})


def test_a_preset_survives_the_trip_to_a_worker_and_yields_to_other_arguments():
    config = load_environment(preset="upstream", tracked_changes="show").config
    settings = resolve_env_config(json.loads(config.model_dump_json())).taskset.task
    assert (len(settings.panel), settings.file_names, settings.tracked_changes) == (2, "best_effort", "show")


def test_a_tasks_identity_does_not_depend_on_its_place_in_a_selection():
    everything = {task.key: task.hash for task in load_environment(tasks="samples").taskset}
    (last,) = load_environment(tasks="samples", selection={"areas": "real-estate"}).taskset
    assert (last.data.idx, last.hash) == (0, everything[last.key]) and list(everything).index(last.key) == 2


async def test_from_python_a_rollout_is_scored_and_can_keep_its_files(memo_tasks, memo_model, word_judge, tmp_path):
    env = configured(memo_tasks, word_judge.settings(sandbox="local"), save_dir=str(tmp_path / "kept"))
    (trace,) = (await one_episode(env, memo_model)).traces
    assert (trace.ok, trace.reward, trace.metrics["lab_criteria_passed"], trace.num_branches) == (True, 0.75, 3, 1)
    assert trace.extra_usage[0].input_tokens == 4000
    (kept,) = (tmp_path / "kept/rollouts/law/memo").iterdir()
    assert (kept / "output/memo.md").is_file() and json.loads((kept / "scores.json").read_text())["reward"] == 0.75


@pytest.mark.parametrize(("model", "reward", "calls"), [("oracle", 1, 3), ("nop", 0, 1)])
async def test_a_baseline_sends_each_reply_once_through_the_interception_server(tmp_path, model, reward, calls):
    check = criterion(check={"kind": "contains", "text": "rent"})
    write_task(tmp_path / "law/memo", instructions="Output: `memo.md`", criteria=[check])
    (tmp_path / "law/memo/solution").mkdir()
    (tmp_path / "law/memo/solution/solve.sh").write_text("echo The rent is due. > output/memo.md")
    baseline = SimpleNamespace(name=model, base_url="http://127.0.0.1:9")
    (trace,) = (await one_episode(load_environment(tasks=tmp_path, sandbox="local"), baseline)).traces
    assert (trace.ok, trace.reward, [each.error for each in trace.calls]) == (True, reward, [None] * calls)


async def test_a_missing_judge_key_is_found_before_the_model_is_paid(memo_tasks, memo_model):
    episode = await one_episode(load_environment(tasks=memo_tasks, sandbox="local"), memo_model)
    assert (episode.ok, memo_model.requests) == (False, [])
    assert "DEEPSEEK_API_KEY" in episode.errors[0].message


async def test_verifiers_scoring_timeout_is_an_error_and_not_a_zero(memo_tasks, memo_model, word_judge):
    word_judge.delay = 2
    env = configured(memo_tasks, word_judge.settings(sandbox="local"), agent={"timeout": {"scoring": 0.3}})
    episode = await one_episode(env, memo_model)
    assert (episode.ok, episode.traces[0].rewards) == (False, {"lab_reward": None})


async def test_verifiers_own_turn_limit_gives_a_score(memo_tasks, memo_model, word_judge):
    env = configured(memo_tasks, word_judge.settings(sandbox="local"), agent={"max_turns": 1})
    (trace,) = (await one_episode(env, memo_model)).traces
    assert (trace.ok, trace.reward, trace.metrics["lab_hit_max_turns"]) == (True, 0.75, 1)


async def test_an_answer_task_opens_no_sandbox(tmp_path, word_judge):
    rows = write_rows(tmp_path / "questions.jsonl", {"prompt": "Is a seal needed?", "reference_answer": "No."})
    with ScriptedModel() as model:
        episode = await one_episode(load_environment(tasks=rows, **word_judge.settings(sandbox="e2b")), model)
    assert (episode.ok, episode.traces[0].reward, "tools" in model.requests[0].body) == (True, 1, False)


@pytest.mark.slow
def test_vf_eval_runs_it(memo_tasks, memo_model, word_judge, tmp_path):
    verifiers_command(
        *("vf-eval", "harvey-lab-classic", "--no-push", "-m", memo_model.name, "-o", tmp_path, "--run.name", "run"),
        *("--client.base-url", memo_model.base_url, "--client.api-key-var", "NO_SUCH_KEY"),
        *("--env.taskset.tasks", memo_tasks, "--env.taskset.task.sandbox", "local"),
        *("--env.taskset.task.panel", json.dumps([word_judge.judge()])),
        cwd=tmp_path,
    )
    assert episodes(tmp_path / "run")[0]["traces"][0]["rewards"]["lab_reward"]["score"] == 0.75


@pytest.mark.slow
def test_vf_replay_judges_our_run_folder_again(memo_tasks, memo_model, word_judge, tmp_path):
    harvey_lab(*run_flags(memo_tasks, tmp_path / "run", memo_model, word_judge))
    word_judge.verdict = lambda criterion, files: criterion.id == "C-001"
    verifiers_command("vf-replay", tmp_path / "run", "-o", tmp_path / "again", cwd=tmp_path)
    (trace,) = episodes(tmp_path / "again")[0]["traces"]
    assert (trace["rewards"]["lab_reward"]["score"], trace["metrics"]["lab_tool_calls_write"]) == (0.25, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("then", "reason"), [("true", "agent_completed"), ("kill -9 $PPID", "sandbox_broken")])
async def test_verifiers_bash_harness_plays_the_same_task(memo_tasks, word_judge, tmp_path, then, reason):
    require_docker()
    network_helper()
    agent = {"harness": {"id": "bash"}, "runtime": {"type": "docker", "image": stock_image()}}
    env = configured(memo_tasks, word_judge.settings(sandbox="local"), agent=agent, save_dir=str(tmp_path / "kept"))
    command = "ls skills/docx/SKILL.md && (cat documents/lease.txt; echo repair) > output/memo.md"
    with ScriptedModel([call("bash", command=f"{command}; {then}")]) as model:
        episode = await one_episode(env, model)
    assert episode.ok, [*episode.errors, *episode.traces[0].errors]
    (trace,) = episode.traces
    assert (trace.reward, trace.stop_condition, trace.metrics["lab_tool_calls_bash"]) == (0.5, reason, 1)
    assert trace.metrics["lab_model_input_tokens"] == 2000 * len(model.requests)
    assert "/workspace/output/memo.md" in model.requests[0].system
    assert len(list(tmp_path.glob("kept/**/output/memo.md"))) == 1
    with Engine.connect().api() as api:
        assert api.containers(all=True, filters={"id": trace.agent.runtime.id}) == []


@pytest.mark.slow
async def test_another_harness_that_names_no_image_gets_ours():
    require_docker()
    assert await stock_harness._image(vf.DockerConfig(), Settings()) == sandbox_image()


async def test_another_harness_may_not_run_commands_on_the_host(memo_tasks, memo_model, word_judge):
    agent = {"harness": {"id": "bash"}, "runtime": {"type": "subprocess"}}
    episode = await one_episode(configured(memo_tasks, word_judge.settings(sandbox="local"), agent=agent), memo_model)
    assert (episode.ok, memo_model.requests) == (False, [])
    assert "on this machine" in episode.errors[0].message

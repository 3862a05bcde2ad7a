import asyncio
import itertools
import json
import random
import subprocess
import sys
import tomllib
from pathlib import Path

import msgpack
import pytest
import verifiers.v1 as vf
from verifiers.v1.serve import EnvClient, RunRequest, env_config_data
from verifiers.v1.utils.loaders import resolve_env_config

from harvey_lab import load_environment
from support.model import ScriptedModel, call, play
from support.task_files import criterion, write_task
from support.token_engine import save_tokenizer, token_engine

SERVE = """
import json, sys
from verifiers.v1.serve import serve_env
if __name__ == "__main__":
    serve_env(max_workers=2, elastic=False, address=sys.argv[1], config_data=json.loads(sys.argv[2]))
"""
WORDS = ["rent", "notice", "deposit", "repair"]


@pytest.mark.slow
async def test_an_env_server_with_two_workers_serves_groups_of_eight(memo_tasks, word_judge, tmp_path, monkeypatch):
    env = load_environment(tasks=memo_tasks, **word_judge.settings(sandbox="local"))
    (task,) = env.taskset
    # The workers have never seen the task, as on another machine.
    monkeypatch.setenv("HARVEY_LAB_CACHE", str(tmp_path / "their-cache"))
    numbers = itertools.count()

    def script(request):
        number = next(numbers) if request.turn == 0 else 0
        content = " ".join(["Memo", *WORDS[: number % 4], "unlucky" * (number == 9)])
        return play([call("write", file_path="output/memo.md", content=content)], request)

    word_judge.fault = lambda request: 503 if "unlucky" in request.files["memo.md"] else None
    (tmp_path / "serve.py").write_text(SERVE)
    address = f"ipc://{tmp_path}/s"
    command = [sys.executable, tmp_path / "serve.py", address, json.dumps(env_config_data(env.config))]
    server, client = subprocess.Popen(command), EnvClient(address)
    try:
        await client.wait_for_server_startup(timeout=300)
        with ScriptedModel(script) as model:
            endpoint = vf.EvalClientConfig(base_url=model.base_url, api_key_var="NO_SUCH_KEY")
            request = (endpoint, model.name, vf.SamplingConfig(), task.data.model_dump(mode="json"))
            first, second = [await asyncio.gather(*(client.run(*request) for _ in range(8))) for _ in range(2)]
    finally:
        await client.close()
        server.terminate()
        server.wait()

    assert sorted(episode.traces[0].reward for episode in first) == [0, 0, 0.25, 0.25, 0.5, 0.5, 0.75, 0.75]
    assert sorted(episode.traces[0].reward for episode in second if episode.ok) == [0, 0, 0.25, 0.5, 0.5, 0.75, 0.75]
    assert all(episode.ok for episode in first)
    (failed,) = [episode.traces[0] for episode in second if not episode.ok]
    assert (failed.ok, failed.rewards, failed.last_error.type) == (False, {"lab_reward": None}, "JudgeFailure")
    assert "unlucky" in failed.info["work"]["deliverables"][0]["text"]


def test_a_request_is_small_whatever_the_documents_and_rubric_weigh(tmp_path):
    documents = {f"{number}.txt": random.Random(number).randbytes(5_000).hex() for number in range(1000)}
    write_task(tmp_path / "law/big", documents, criteria=[criterion(n, title="Point " * 50) for n in range(1100)])
    (task,) = load_environment(tasks=tmp_path).taskset
    client = vf.EvalClientConfig(base_url="http://127.0.0.1:9", api_key_var="NO_SUCH_KEY")
    request = RunRequest(task_data=task.data.model_dump(mode="json"), client=client, model="m", sampling={})
    assert len(msgpack.packb(request.model_dump(mode="json"))) < 2_000


def tool_call(name, **arguments):
    encoded = json.dumps({"name": name, "arguments": arguments})
    return f"<think>\nI shall {name}.\n</think>\n\n<tool_call>\n{encoded}\n</tool_call>"


async def train_on(env, task, base_url, tokenizer):
    client = vf.TrainClientConfig(
        base_url=base_url, api_key_var="NO_SUCH_KEY", renderer={"name": "qwen3"}, renderer_model_name=str(tokenizer)
    )
    async with env.serving():
        return await env.run_slot(env.slots(task)[0], vf.ModelContext(model="policy", client=client))


async def test_with_the_training_client_a_rollout_is_one_branch_of_tokens(memo_tasks, word_judge, tmp_path):
    env = load_environment(tasks=memo_tasks, **word_judge.settings(sandbox="local", model_retry_waits=[0.01]))
    replies = [
        tool_call("read", file_path="lease.txt"),
        503,
        tool_call("read", path="a wrong argument"),
        tool_call("write", file_path="output/memo.md", content="rent and repair"),
        "<think>\nThat is all.\n</think>\n\nDone.",
    ]
    async with token_engine(save_tokenizer(tmp_path / "tokenizer"), replies) as (base_url, prompts):
        episode = await train_on(env, next(iter(env.taskset)), base_url, tmp_path / "tokenizer")
    (trace,) = episode.traces
    assert (trace.errors, trace.reward, trace.num_turns, trace.num_branches) == ([], 0.5, 4, 1)
    assert all(trace.branches[0].token_ids[: len(prompt)] == prompt for prompt in prompts)


@pytest.mark.parametrize("source", ["hub", "/data/a-copy-of-the-hub", "legalbench"])
async def test_training_on_the_hub_needs_an_explicit_split(source, memo_tasks, tmp_path):
    env = load_environment(tasks=memo_tasks)
    task = next(iter(env.taskset)).with_data(source=source, split="eval")
    episode = await train_on(env, task, "http://127.0.0.1:9", tmp_path)
    assert not episode.ok and "explicit split" in episode.errors[0].message


def test_the_shipped_prime_rl_config_is_valid_for_verifiers():
    config = tomllib.loads((Path(__file__).parents[2] / "configs/prime-rl.toml").read_text())
    assert config["inference"]["vllm"]["max_model_len"] == config["seq_len"]
    orchestrator = config["orchestrator"]
    train, held_out = (resolve_env_config(orchestrator[use]["source"][0]["env"]) for use in ("train", "eval"))
    assert (train.taskset.task.preset, train.taskset.task.context_window) == ("train", config["seq_len"])
    assert (train.taskset.split, held_out.taskset.split) == ("train", "eval")
    assert (train.taskset.task.judge_budget, train.retries.rules[0].type) == (500, "SandboxError")
    assert type(train.agent.harness).__name__ == "HarveyLabHarnessConfig"


@pytest.mark.parametrize(("status", "settings"), [(401, {}), (None, {"judge_budget": 1e-9})], ids=["refusal", "budget"])
async def test_once_judging_is_stopped_episodes_fail_before_the_model_is_called(
    memo_tasks, memo_model, word_judge, status, settings
):
    word_judge.fault = lambda request: status
    env = load_environment(tasks=memo_tasks, **word_judge.settings(sandbox="local", **settings))
    client = vf.EvalClientConfig(base_url=memo_model.base_url, api_key_var="NO_SUCH_KEY")
    ctx = vf.ModelContext(model=memo_model.name, client=client)
    async with env.serving():
        episodes = [await env.run_slot(slot, ctx) for slot in env.slots(next(iter(env.taskset)), 2)]
    assert ([episode.ok for episode in episodes], len(memo_model.requests)) == ([False, False], 2)


async def train(tasks, judge, tmp_path, replies, **settings):
    env = load_environment(tasks=tasks, **judge.settings(sandbox="local", model_retry_waits=[0.01], **settings))
    async with token_engine(save_tokenizer(tmp_path / "tokenizer"), replies) as (base_url, prompts):
        episode = await train_on(env, next(iter(env.taskset)), base_url, tmp_path / "tokenizer")
    return episode.traces[0], prompts


DRAFT = tool_call("write", file_path="output/memo.md", content="rent and repair")


@pytest.mark.parametrize("aborted", ["", "<think>\nI shall"])
async def test_a_generation_that_the_engine_aborted_is_an_error(memo_tasks, word_judge, tmp_path, aborted):
    trace, _ = await train(memo_tasks, word_judge, tmp_path, [DRAFT, (aborted, "abort")])
    assert (trace.ok, trace.rewards.get("lab_reward")) == (False, None) and "aborted" in trace.last_error.message


async def test_an_engines_unexplained_refusal_is_an_error(memo_tasks, word_judge, tmp_path):
    trace, _ = await train(memo_tasks, word_judge, tmp_path, [DRAFT, 400, 400])
    assert (trace.ok, trace.rewards.get("lab_reward")) == (False, None) and "Busy" in trace.last_error.message


@pytest.mark.parametrize(
    "bad",
    [
        '{"name": 5}',
        '{"name": ["bash"], "arguments": {}}',
        '{"name": "bash", "arguments": 5}',
        '{"name": "ba\\ud800sh", "arguments": {}}',
        '{"name": "bash", "arguments": {"command": "echo \\ud800"}}',
        '{"name": "bash", "arguments": "\\ud800"}',
        '{"name": "bash", "arguments": ' + "[" * 3000 + "]" * 3000 + "}",
        '{"name": "bash", "arguments": "' + "[" * 3000 + '"}',
        '{"name": "bash", "arguments": {"command": ' + "9" * 5000 + "}}",
        "[" * 3000,
    ],
    ids=lambda bad: bad[:48],
)
async def test_a_policys_unusable_call_is_scored_on_one_branch_and_not_sampled_again(
    memo_tasks, word_judge, tmp_path, bad
):
    replies = [DRAFT, f"<think>\nNow.\n</think>\n\n<tool_call>\n{bad}\n</tool_call>", "<think>\nSo.\n</think>\n\nDone."]
    trace, prompts = await train(memo_tasks, word_judge, tmp_path, replies)
    assert (trace.ok, trace.reward, trace.num_branches) == (True, 0.5, 1)
    assert len(prompts) == len(set(map(tuple, prompts))) and trace.model_dump_json()


async def test_three_compactions_make_four_branches_and_each_sampled_token_is_trained_once(
    memo_tasks, word_judge, tmp_path
):
    sampled = []

    def policy(prompt):
        if "Write those notes" in prompt[-1500:]:
            reply = f"<think>\nTo note.\n</think>\n\nNotes {len(sampled)}."
        elif "(compaction 3)" not in prompt:
            reply = tool_call("bash", command=f"seq {len(sampled)}000 {len(sampled)}399")
        else:
            reply = "<think>\nAll.\n</think>\n\nDone." if "rent and repair" in prompt else DRAFT
        sampled.append(reply + "<|im_end|>")
        return reply

    trace, prompts = await train(memo_tasks, word_judge, tmp_path, policy, context="compact", context_window=24_000)
    assert (trace.errors, trace.reward, trace.metrics["lab_compactions"], trace.num_branches) == ([], 0.5, 3, 4)
    assert all(branch.trainable for branch in trace.branches) and max(map(len, prompts)) < 24_000
    trained = [
        token
        for branch in trace.branches
        for node in branch.nodes
        for token, is_trained in zip(node.token_ids, node.mask, strict=True)
        if is_trained
    ]
    assert save_tokenizer(tmp_path / "again").decode(trained, skip_special_tokens=False) == "".join(sampled)


@pytest.mark.parametrize("bad", ['{"name": 5}', '{"name": "ba\\ud800sh", "arguments": {}}', "[" * 3000], ids=len)
async def test_an_unusable_call_is_the_policys_in_its_first_reply_too(memo_tasks, word_judge, tmp_path, bad):
    trace, _ = await train(memo_tasks, word_judge, tmp_path, [f"<tool_call>\n{bad}\n</tool_call>"])
    assert (trace.ok, trace.reward, trace.stop_condition) == (True, 0, "malformed_tool_call")


async def test_a_tokenizer_that_cannot_be_loaded_is_an_error_and_no_score(memo_tasks, word_judge, tmp_path):
    env = load_environment(tasks=memo_tasks, **word_judge.settings(sandbox="local", model_retry_waits=[]))
    (trace,) = (await train_on(env, next(iter(env.taskset)), word_judge.base_url, tmp_path)).traces
    assert not trace.ok and "tokenizer" in trace.last_error.message

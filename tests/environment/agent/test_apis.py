"""Whole runs against providers that keep their documented rules."""

import asyncio
import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest
import verifiers.v1 as vf
from PIL import Image

from harvey_lab.plugin.env import HarveyLabEnv, env_config
from harvey_lab.records.folder import RunFolder
from harvey_lab.settings import parse_settings
from support.command_line import episodes, harvey_lab, records, run_flags
from support.engines import require_docker
from support.model import call, fail, play
from support.provider import KEY, KEY_VAR, Provider, judging

KINDS = ["openai", "anthropic", "openrouter", "deepseek"]
RATES = {"input": 3, "cached_input": 0.3, "cache_write": 3.75, "output": 15}
MEMO = [call("glob", pattern="*"), call("write", file_path="output/memo.md", content="rent and notice")]


def by_hand(bills):
    return sum(b.fresh * 3 + b.read * 0.3 + b.written * 3.75 + b.output * 15 for b in bills) / 1e6


def thirty_turns(seen):
    """Reads the documents in pages, and hands in a memo of the median real length."""
    name = seen.system.split("`/workspace/output/")[1].split("`")[0]
    if seen.turn == 0:
        return call("glob", pattern="*.docx")
    files = seen.results[0].split()
    if seen.turn < 28:
        return call("read", file_path=files[seen.turn % len(files)], offset=seen.turn // len(files) * 20, limit=20)
    point = "f'Point {n}. ' + 'Our advice follows here. ' * 2 + 'It is sound.'"
    code = f"import docx; d = docx.Document()\nfor n in range(1000): d.add_paragraph({point})\nd.save('output/{name}')"
    return play([None] * 28 + [call("bash", command=f"python - <<'END'\n{code}\nEND")], seen)


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["local", "docker"])
@pytest.mark.parametrize("kind", KINDS)
def test_real_tasks_get_their_reward_at_the_cached_price(shared_data, tmp_path, kind, sandbox):
    if sandbox == "docker":
        require_docker()
    every_third = judging(lambda asked, files: int(asked.id[-3:]) % 3 == 0 and "Point 999." in "".join(files.values()))
    with Provider(kind, thirty_turns) as model, Provider(kind, every_third) as judge:
        (tmp_path / "prices.json").write_text(json.dumps({"models": {model.model: RATES}}))
        flags = run_flags(shared_data / "lab/tasks", tmp_path / "run", model, None, sandbox)
        text = harvey_lab(*flags, *judge.judge_flags, "--prices", tmp_path / "prices.json", "-c", "1").text
    done = records(tmp_path / "run")
    assert [(each.reward, each.metrics["lab_turns"]) for each in done] == [(18 / 55, 30), (11 / 34, 30)]
    shares = [[spend.cached_tokens / spend.input_tokens for spend in (r.cost.model, r.cost.judge)] for r in done]
    print(kind, shares)
    assert all(agent >= 0.85 and judged >= 0.9 for agent, judged in shares) and "hit rate" not in text
    assert sum(each.cost.model.dollars for each in done) == pytest.approx(by_hand(model.bills))
    assert sum(each.cost.judge.dollars for each in done) == pytest.approx(by_hand(judge.bills[1:]))
    assert sum(each.metrics["lab_judge_calls"] for each in done) == len(judge.bills) - 1 == 89
    assert model.refusals == [] and all("temperature" in refusal for refusal in judge.refusals)


def test_auto_follows_a_provider_that_says_to_use_responses(memo_tasks, word_judge, tmp_path):
    with Provider("openai", lambda seen: play(MEMO, seen)) as model:
        sampling = ["-t", "900", "-S", '{"reasoning_effort": "high"}']
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge), "--api", "auto", *sampling)
    body = model.requests[-1].body
    assert records(tmp_path / "run")[0].reward == 0.5
    assert (body["max_output_tokens"], body["reasoning"], body["store"]) == (900, {"effort": "high"}, False)


def test_an_api_that_was_chosen_and_is_refused_stops_the_run_with_the_remedy(memo_tasks, word_judge, tmp_path):
    with Provider("openai", lambda seen: play(MEMO, seen)) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge)
        assert "Use --api responses." in " ".join(harvey_lab(*flags, "--api", "chat", expect=1).text.split())


def test_sampling_fields_leave_as_typed(roll):
    _, model, _ = roll([], "-S", '{"max_completion_tokens": 50, "extra_body": {"top_k": 3}, "seed": null}')
    sent = {name: value for name, value in model.requests[0].body.items() if name not in ("messages", "tools")}
    streaming = {"stream": True, "stream_options": {"include_usage": True}}
    assert sent == {"model": "scripted-model", "max_completion_tokens": 50, "top_k": 3, **streaming}


@pytest.mark.parametrize("field", ["max_tokens", "stream_options", "stream"])
def test_a_field_that_the_endpoint_refuses_is_renamed_or_left_out(roll, field):
    refusal = fail(400, f"Unsupported parameter: '{field}'.")
    record, model, _ = roll(lambda request: refusal if field in request.body else play(MEMO, request), "-t", "70")
    body = model.requests[-1].body
    assert (record.reward, body.get("max_tokens") or body["max_completion_tokens"]) == (0.5, 70)


@pytest.mark.parametrize("kind", KINDS)
def test_both_ways_give_the_same_messages_reward_and_metrics(memo_tasks, word_judge, tmp_path, kind):
    async def through_interception():
        agent = {"runtime": {"type": "docker"}, "harness": {"id": "harvey-lab", "api": model.api}}
        settings = parse_settings(word_judge.settings(sandbox="local"))
        env = HarveyLabEnv(env_config("harvey-lab", {"tasks": str(memo_tasks)}, settings, agent=agent))
        ctx = vf.ModelContext(
            model=model.model, client=vf.EvalClientConfig(base_url=model.base_url, api_key_var=KEY_VAR)
        )
        async with env.serving():
            return (await env.run_slot(env.slots(next(iter(env.taskset)))[0], ctx)).traces[0]

    with Provider(kind, lambda seen: play(MEMO, seen)) as model:
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge))
    direct, bodies = episodes(tmp_path / "run")[0]["traces"][0], [seen.blocks for seen in model.requests]
    with Provider(kind, lambda seen: play(MEMO, seen)) as model:
        intercepted = asyncio.run(through_interception()).model_dump(mode="json", exclude_none=True)

    def as_text(message):
        parts = message.get("content")
        # Verifiers names a result's tool only where the API does.
        return message | {"name": None} | ({"content": parts[0]["text"]} if isinstance(parts, list) else {})

    def outcome(trace):
        nodes = [(node.get("parent"), node["sampled"], as_text(node["message"])) for node in trace["nodes"]]
        metrics = {name: value for name, value in trace["metrics"].items() if "seconds" not in name}
        return nodes, trace["rewards"], metrics, trace["stop_condition"], [tool["name"] for tool in trace["tools"]]

    assert outcome(direct) == outcome(intercepted) and len(direct["nodes"]) == 7
    assert bodies == [seen.blocks for seen in model.requests]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_vf_replay_reads_a_trace_that_we_built(memo_tasks, word_judge, tmp_path, kind):
    with Provider(kind, lambda seen: play(MEMO, seen)) as model:
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge))
    replay = [Path(sys.executable).with_name("vf-replay"), tmp_path / "run", "--no-rich", "-o", tmp_path / "again"]
    subprocess.run(replay, check=True, capture_output=True, cwd=tmp_path)
    (again,) = (tmp_path / "again").rglob("traces.jsonl")
    assert episodes(again.parent)[0]["traces"][0]["rewards"]["lab_reward"]["score"] == 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_a_picture_goes_in_each_apis_own_form(memo_tasks, word_judge, tmp_path, kind):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.png")
    draw = call(
        "bash", command=f"echo {base64.b64encode((tmp_path / 'a.png').read_bytes()).decode()} | base64 -d > a.png"
    )
    turns = [draw, call("read", file_path="/workspace/a.png"), *MEMO]
    with Provider(kind, lambda seen: play(turns, seen)) as model:
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge, vision=True))
    assert not model.requests[-1].results[1].startswith("Error")
    (picture,) = model.requests[-1].texts("picture")
    assert picture.startswith("data:image/") and model.refusals == []
    shown = [
        image for message in RunFolder(tmp_path / "run").rollout("law/memo", 1).transcript() for image in message.images
    ]
    assert shown == [picture]


def test_primes_team_header_goes_with_the_models_and_the_judges_calls(memo_tasks, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIME_TEAM_ID", "team-7")
    monkeypatch.setenv("PRIME_API_KEY", KEY)
    with (
        Provider("deepseek", lambda seen: play(MEMO, seen)) as model,
        Provider("deepseek", judging(lambda *_: 1)) as judge,
    ):
        keys = ["-k", "PRIME_API_KEY", "--judge-key-var", "PRIME_API_KEY"]
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model), *judge.judge_flags, *keys)
    assert {seen.headers["x-prime-team-id"] for seen in model.requests + judge.requests} == {"team-7"}


def test_a_field_that_the_provider_sends_and_will_not_take_back_is_not_held_against_the_model(roll):
    def script(request):
        if any("reasoning_content" in message for message in request.body["messages"]):
            return fail(400, "'messages.2': property 'reasoning_content' is unsupported")
        return play(MEMO, request)

    assert roll(script)[0].reward == 0.5

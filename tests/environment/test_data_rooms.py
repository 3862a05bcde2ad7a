"""An agent whose code asks a sub-model, through every way of playing a task."""

import json
import re
import threading
from collections import Counter

import pytest

from harvey_lab import InputError, LabError, load_environment, open_rollout
from harvey_lab.tasks.sources.sample_room import generate_room
from support.command_line import harvey_lab, records, run_flags, start
from support.engines import require_docker
from support.llama import llama_server
from support.model import ScriptedModel, call, fail, play, say
from support.processes import wait_until
from support.task_files import criterion, write_task

SUB_USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}
A_SUB_CALL = (1000 * 2 + 10 * 50) / 1e6
A_TURN = (2000 * 1 + 100 * 10) / 1e6
REVIEW = """
texts = list(documents.values())
answers = ask(["List the findings.\\n" + "\\n".join(texts[at : at + {0}]) for at in range(0, len(texts), {0})])
open("output/findings.md", "w").write("# Findings\\n" + "\\n".join(answer for answer in answers if answer != "NONE"))
"""


def script(code):
    return f"python - <<'END'\nfrom lab import ask, documents, Failed\n{code}\nEND"


def python(code):
    return call("bash", command=script(code))


def reader_of(room):
    """A sub-model that reports a finding only if its clause is in the prompt."""

    def answer(request):
        found = [f"- {each.reference}: {each.amount}" for each in room.findings if each.clause in request.user]
        return say("\n".join(found) or "NONE")

    return ScriptedModel(answer, usage=SUB_USAGE, name="sub")


def named(sub, **more):
    return {"model": sub.name, "base_url": sub.base_url, **more}


@pytest.fixture
def prices(tmp_path):
    rates = {"scripted-model": {"input": 1, "output": 10}, "sub": {"input": 2, "output": 50}}
    (tmp_path / "prices.json").write_text(json.dumps({"models": rates}))
    return str(tmp_path / "prices.json")


@pytest.fixture
def note_task(tmp_path):
    check = criterion(check={"kind": "contains", "text": "ANSWER"})
    documents = {"a/one.txt": "12345", "a/two.txt": "123", "b/three.txt": "12"}
    return write_task(tmp_path / "tasks/law/note", documents, instructions="Output: `note.md`", criteria=[check])


@pytest.mark.parametrize(
    ("size", "sandbox"),
    [(60, "local"), *(pytest.param(4000, kind, marks=pytest.mark.slow) for kind in ("local", "docker"))],
)
def test_a_killed_review_finds_every_fact_and_pays_twice_only_for_calls_in_flight(size, sandbox, tmp_path, prices):
    if sandbox == "docker":
        require_docker()
    room, run, calls, released = generate_room(size), tmp_path / "run", min(size, 200), threading.Event()
    tasks = room.write(tmp_path / "tasks/diligence/room").parents[1]
    turns = [python(REVIEW.format(size // calls)), call("finish")]
    with ScriptedModel(turns) as model, reader_of(room) as sub:
        answer, numbers = sub.script, iter(range(10_000))
        sub.script = lambda request: (next(numbers) >= calls // 2 and released.wait(), answer(request))[1]
        settings = {"preset": "diligence", "sub_model": named(sub), "sub_concurrency": 4, "sub_calls": calls}
        flags = run_flags(tasks, run, model, sandbox=sandbox, prices=prices, **settings)
        with start(*flags) as killed:
            wait_until(lambda: len(sub.requests) == calls // 2 + 4 or killed.poll() is not None, "half are answered")
            killed.kill()
        released.set()
        harvey_lab(*flags)

    (record,) = records(run)
    assert (record.reward, record.metrics["lab_sub_calls"], len(model.requests)) == (1, calls, 2)
    assert Counter(Counter(request.user for request in sub.requests).values()) == {1: calls - 4, 2: 4}
    assert record.metrics["lab_sub_cost_usd"] == pytest.approx(calls * A_SUB_CALL)
    assert record.cost.dollars == pytest.approx(calls * A_SUB_CALL + 2 * A_TURN)
    assert record.doc_coverage.documents_read == size
    assert record.doc_coverage.chars_read == record.doc_coverage.total_chars
    assert record.fingerprint.agent["sub_model"] == {"model": "sub", "temperature": 0, "max_tokens": 4096}
    assert "Sub-model" in harvey_lab("cost", run).text
    harvey_lab("export", run, "--format", "sft", "-o", tmp_path / "sft.jsonl")
    (row,) = (tmp_path / "sft.jsonl").read_text().splitlines()
    assert room.findings[0].clause not in row


def test_the_code_in_the_agents_guide_finds_every_fact(tmp_path):
    room = generate_room(60)
    with (
        reader_of(room) as sub,
        open_rollout(room.write(tmp_path / "room"), sandbox="local", sub_model=named(sub)) as rollout,
    ):
        (path,) = re.findall(r"/workspace/skills/data-room/\S+md", rollout.messages[0]["content"])
        for code in re.findall(r"(?s)```python\n(.*?)```", rollout.call("read", {"file_path": path})):
            assert "exit code" not in rollout.call("bash", {"command": script(code)})
        found = rollout.call("read", {"file_path": "findings-control.json"})
    assert all(each.reference in found for each in room.findings)


def test_a_prompts_own_fault_is_a_failed_in_its_slot(note_task):
    def answer(request):
        if len(request.user) > 5000:
            return fail(400, "This model's maximum context length is 1000 tokens. However, you requested 2000 tokens.")
        if "forbidden" in request.user:
            return fail(400, "The request was blocked by the content filter.")
        return say("half an", "length") if request.user == "ramble" else say("<think>Hm.</think>ANSWER")

    code = "for each in ask(['a', 'x' * 6000, 'forbidden', ' ', 'ramble', 'a', 'past']): print(repr(each))"
    with ScriptedModel(answer, name="sub") as sub:
        settings = {"sub_model": named(sub), "sub_calls": 5, "model_retry_waits": [0.01]}
        with open_rollout(note_task, sandbox="local", **settings) as rollout:
            said = rollout.call("bash", {"command": script(code)}).splitlines()
            assert "5 prompts in all" in rollout.messages[0]["content"]
    starts = [
        "'ANSWER'",
        "The prompt is too long",
        "The prompt was refused",
        "is empty",
        "cut off",
        "'ANSWER'",
        "All 5",
    ]
    assert all(words in line for words, line in zip(starts, said, strict=True)), said
    assert [line.startswith("Failed(") for line in said] == [False, True, True, True, False, False, True]
    assert not {"tools", "response_format"} & sub.requests[0].body.keys()


@pytest.mark.parametrize("status", [503, 401, 400])
def test_a_failing_provider_is_an_error_and_the_same_command_then_scores(status, note_task, tmp_path):
    turns = [python("open('output/note.md', 'w').write(str(ask(['first']) + ask(['second'])))")]
    with ScriptedModel(turns) as model, ScriptedModel(name="sub") as sub:
        sub.script = lambda request: say("fine") if request.user == "first" else fail(status)
        flags = run_flags(note_task, tmp_path / "run", model, sub_model=named(sub))
        assert "sub-model" in harvey_lab(*flags, expect=1).text
        assert [(each.status, each.reward) for each in records(tmp_path / "run")] == [("error", None)]
        sub.script, sub.requests = [say("ANSWER")], []
        harvey_lab(*flags)
    assert (records(tmp_path / "run")[0].reward, [each.user for each in sub.requests]) == (1, ["second"])


def test_time_that_runs_out_during_an_outage_is_no_score(note_task):
    with ScriptedModel([fail(503)], name="sub") as sub:
        settings = {"sub_model": named(sub), "task_timeout": 2, "model_retry_waits": [60]}
        with (
            open_rollout(note_task, sandbox="local", **settings) as rollout,
            pytest.raises(LabError, match="sub-model"),
        ):
            rollout.call("bash", {"command": script("ask(['a'])")})


def test_a_cap_stops_the_sub_calls_and_a_higher_one_goes_on(note_task, tmp_path, prices):
    turns = [python("open('output/note.md', 'w').write(ask([str(n) for n in range(100)])[-1])")]
    with ScriptedModel(turns) as model, ScriptedModel([say("ANSWER")], usage=SUB_USAGE, name="sub") as sub:
        flags = run_flags(note_task, tmp_path / "run", model, sub_model=named(sub), prices=prices)
        assert "sub-model $" in harvey_lab(*flags, "--dry-run").text
        harvey_lab(*flags, "--max-cost", A_TURN + 20 * A_SUB_CALL, expect=1)
        assert len(sub.requests) == 20
        harvey_lab(*flags, "--max-cost", 1)
    assert (records(tmp_path / "run")[0].reward, len(sub.requests)) == (1, 100)


def test_the_preset_asks_the_model_under_test_and_coverage_counts_a_shell_loop(note_task, tmp_path):
    turns = [
        call("bash", command="for f in documents/a/*; do parse-doc $f; done"),
        python("open('output/note.md', 'w').write(ask(['a', 'b'])[0])"),
    ]
    with ScriptedModel(lambda request: play(turns, request) if "tools" in request.body else say("ANSWER")) as model:
        harvey_lab(*run_flags(note_task, tmp_path / "run", model, preset="diligence"), "-T", 0.7)
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.cost.sub_model.calls, record.cost.model.calls) == (1, 2, 3)
    assert {request.body["temperature"] for request in model.requests} == {0.7}
    assert record.fingerprint.agent["sub_model"] == {"model": "self"}
    folders = record.doc_coverage.folders
    assert {name: (each.chars_read, each.total_chars) for name, each in folders.items()} == {"a": (8, 8), "b": (0, 2)}
    harvey_lab("score", tmp_path / "run", "-o", tmp_path / "again")
    assert records(tmp_path / "again")[0].metrics["lab_sub_calls"] == 2
    with pytest.raises(InputError, match="Name a `sub_model`"):
        open_rollout(note_task, preset="diligence")


def test_what_prompts_share_is_marked_for_a_provider_that_must_be_asked_to_cache(note_task):
    question = "A long question.\n" * 300
    with ScriptedModel([fail(503, delay=0.3)], name="claude-haiku-4-5") as sub:
        settings = {"sub_model": named(sub, api="anthropic"), "model_retry_waits": []}
        with open_rollout(note_task, sandbox="local", **settings) as rollout, pytest.raises(LabError):
            rollout.call("bash", {"command": script(f"ask([{question!r} + 'Lease ' + n for n in '12'])")})
    marked = [each.user for each in sub.requests if "cache_control" in json.dumps(each.user)]
    assert [[part["text"] for part in parts] for parts in marked] == [[question, "Lease 2"]]


async def test_under_the_training_client_the_one_branch_holds_no_sub_call(note_task, tmp_path):
    import verifiers.v1 as vf

    from support.token_engine import save_tokenizer, token_engine

    command = script("open('output/note.md', 'w').write(ask([documents['a/one.txt']] * 3)[0])")
    replies = [f"<tool_call>\n{json.dumps({'name': 'bash', 'arguments': {'command': command}})}\n</tool_call>", "Done."]
    tokenizer = save_tokenizer(tmp_path / "tokenizer")

    async def episode(**settings):
        env = load_environment(tasks=note_task, sandbox="local", preset="diligence", context_window=99_999, **settings)
        async with token_engine(tokenizer, replies) as (url, _), env.serving():
            renderer = {"renderer": {"name": "qwen3"}, "renderer_model_name": str(tmp_path / "tokenizer")}
            client = vf.TrainClientConfig(base_url=url, api_key_var="NO_SUCH_KEY", **renderer)
            (slot,) = env.slots(next(iter(env.taskset)))
            return await env.run_slot(slot, vf.ModelContext(model="policy", client=client))

    with ScriptedModel([say("ANSWER")], name="sub") as sub:
        (trace,) = (await episode(sub_model=named(sub))).traces
    assert (trace.reward, trace.num_turns, trace.num_branches, trace.metrics["lab_sub_calls"]) == (1, 2, 1, 3)
    assert not re.search("ANSWER|12345", tokenizer.decode(trace.branches[0].token_ids))
    assert "Name a `sub_model`" in (await episode()).traces[0].errors[0].message


async def test_trl_plays_with_a_named_sub_model(note_task):
    from harvey_lab.trainers.trl import TrlAdapter

    with ScriptedModel([say("ANSWER")], name="sub") as sub:
        adapter = TrlAdapter(note_task, sandbox="local", preset="diligence", sub_model=named(sub))
        environment = adapter.environment_factory()
        environment.reset(**adapter.dataset[0])
        await environment.rollout.call("bash", {"command": script("open('output/note.md', 'w').write(*ask(['a']))")})
        assert await adapter.lab_reward([[{"role": "assistant", "content": "Done."}]], [environment]) == [1]


def test_read_gives_a_long_source_whole_only_while_the_window_has_room(tmp_path):
    documents = {f"{number}.txt": "A clause of some forty characters in it\n" * 2500 for number in range(2)}
    check = criterion(check={"kind": "contains", "text": "x"})
    task = write_task(tmp_path / "law/long", documents, instructions="Output: `note.md`", criteria=[check])
    turns = [call("read", file_path=name) for name in documents]

    def usage(request):
        return {"prompt_tokens": len(json.dumps(request.body)) // 4, "completion_tokens": 10}

    with ScriptedModel(turns, usage=usage) as model:
        model._server.models = lambda: {"data": [{"id": model.name, "max_model_len": 70_000}]}
        harvey_lab(*run_flags(task, tmp_path / "run", model))
    first, second = model.requests[-1].results
    assert first == documents["0.txt"] and 40_000 < len(second) < 80_000 and "Continue with offset" in second
    assert records(tmp_path / "run")[0].fingerprint.agent["max_output_chars"] == 40_000


@pytest.mark.slow
def test_workers_call_the_sub_model_too(note_task, tmp_path):
    turns = [python("open('output/note.md', 'w').write(*ask(['a']))")]
    with ScriptedModel(lambda request: play(turns, request) if "tools" in request.body else say("ANSWER")) as model:
        harvey_lab(*run_flags(note_task, tmp_path / "run", model, preset="diligence"), "--workers", 1)
    assert [(each.reward, each.cost.sub_model.calls) for each in records(tmp_path / "run")] == [(1, 1)]


@pytest.mark.slow
def test_llama_cpp_is_the_sub_model(note_task):
    code = """
a, b, long = ask(["The capital of France is", "Say hello.", "rent " * 3000])
print(type(a).__name__, type(b).__name__, long.reason)
open("output/note.md", "w").write(a)"""
    with llama_server(window=1024) as url:
        settings = {"sub_model": {"model": "smol", "base_url": url, "max_tokens": 16}, "model_retry_waits": [0.01]}
        with open_rollout(note_task, sandbox="local", **settings) as rollout:
            assert rollout.call("bash", {"command": script(code)}).startswith("str str The prompt is too long")
            metrics = rollout.score().metrics
    assert metrics["lab_sub_calls"] == 3 and metrics["lab_sub_output_tokens"] > 0

"""A rollout that is stopped goes on from its last turn, and no reply is paid for twice."""

import json
import random
import re
import time
from collections import Counter

import pytest

from harvey_lab.models.failures import ends_in_a_call
from harvey_lab.records.folder import RunFolder
from support.command_line import episodes, harvey_lab, records, run_flags, start
from support.model import ScriptedModel, Turn, call, fail, play, say
from support.processes import wait_until

CLOCK = call("bash", command="date +%N")
SCRIPT = [
    call("write", file_path="draft.md", content="rent"),
    CLOCK,
    call("bash", command="echo notice >> draft.md"),
    call("bash", command="cp draft.md output/memo.md"),
]
AS_TEXT = say('I shall look.\n<tool_call>\n{"name": "read", "arguments": {"file_path": "lease.txt"}}\n</tool_call>')


@pytest.mark.parametrize("fault", [fail(503), fail(401, "Invalid API key."), AS_TEXT], ids=["outage", "key", "text"])
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_only_the_turn_that_failed_is_asked_for_again(memo_tasks, word_judge, tmp_path, fault, workers):
    with ScriptedModel([*SCRIPT[:3], fault]) as model:
        flags = [*run_flags(memo_tasks, tmp_path / "run", model, word_judge), "--workers", workers]
        harvey_lab(*flags, expect=1)
        unanswered = next(request for request in model.requests if request.turn == 3)
        model.script, model.requests = SCRIPT, []
        harvey_lab(*flags)
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.metrics["lab_turns"], record.metrics["lab_tool_calls"]) == (0.5, 5, 4)
    assert [request.turn for request in model.requests] == [3, 4]
    assert model.requests[0] == unanswered, "the model goes on from the results that it saw, not from new ones"


def test_a_torn_turn_is_played_again_and_those_before_it_are_not(memo_tasks, word_judge, tmp_path):
    with ScriptedModel([*SCRIPT, fail(503)]) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge)
        harvey_lab(*flags, expect=1)
        file = RunFolder(tmp_path / "run").rollout("law/memo", 1).transcript_file
        lines = file.read_bytes().splitlines(keepends=True)
        file.write_bytes(b"".join(lines[:-2]) + lines[-2][:40])
        model.script, model.requests = SCRIPT, []
        harvey_lab(*flags)
    assert ([request.turn for request in model.requests], records(tmp_path / "run")[0].reward) == ([3, 4], 0.5)
    assert len(episodes(tmp_path / "run")[0]["traces"][0]["nodes"]) == 11


def test_a_stopped_rollout_keeps_its_files(memo_tasks, word_judge, tmp_path):
    with ScriptedModel([*SCRIPT, fail(503)]) as model:
        said = harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge), expect=1).text
    assert "No rollout called a tool" not in said
    rollout = RunFolder(tmp_path / "run").rollout("law/memo", 1)
    assert ((rollout.output / "memo.md").read_text().strip(), rollout.record().reward) == ("rentnotice", None)


def test_a_rollout_whose_sandbox_cannot_be_rebuilt_is_played_from_its_start(memo_tasks, word_judge, tmp_path):
    def script(request, last=None):
        folder = request.results[0].strip() if request.turn else ""
        commands = ["mktemp -d", f"echo rent > {folder}/draft", f"cp {folder}/draft output/memo.md"]
        return last if last and request.turn == 2 else play([call("bash", command=each) for each in commands], request)

    with ScriptedModel(lambda request: script(request, fail(503))) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge)
        harvey_lab(*flags, expect=1)
        model.script = script
        harvey_lab(*flags)
    (record,) = records(tmp_path / "run")
    assert (record.reward, record.metrics["lab_turns"], record.cost.model.calls) == (0.25, 4, 6)


def test_a_background_job_gets_the_time_that_it_had(memo_tasks, word_judge, tmp_path):
    job = call("bash", command="touch draft; (sleep 0.4; echo rent > draft) &")
    copy = Turn(call("bash", command="cp draft output/memo.md").message, "tool_calls", delay=1)
    with ScriptedModel([job, copy, fail(503)]) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge)
        harvey_lab(*flags, expect=1)
        model.script, model.requests = [], []
        harvey_lab(*flags)
    assert (records(tmp_path / "run")[0].reward, len(model.requests)) == (0.25, 1)


def test_the_lifetime_that_was_used_stays_used(memo_tasks, word_judge, tmp_path):
    nap = call("bash", command="sleep 0.7")
    with ScriptedModel([nap, fail(503)]) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge, sandbox_minutes=0.02)
        harvey_lab(*flags, expect=1)
        model.script = [nap, nap]
        harvey_lab(*flags)
    (record,) = records(tmp_path / "run")
    assert (record.stop_reason, record.metrics["lab_turns"]) == ("sandbox_lifetime", 2)


@pytest.mark.parametrize("queue", [[1.0], [": keep-alive\n\n", 0.1] * 10], ids=["silent", "kept alive"])
def test_a_providers_queue_is_never_the_models_time(memo_tasks, word_judge, tmp_path, queue):
    write = call("write", file_path="output/memo.md", content="rent").message
    reply = json.dumps({"choices": [{"delta": write, "finish_reason": "tool_calls"}]})
    with ScriptedModel([Turn(raw=[*queue, f"data: {reply}\n\ndata: [DONE]\n\n"])]) as model:
        harvey_lab(*run_flags(memo_tasks, tmp_path / "run", model, word_judge, sandbox_minutes=0.01))
    (record,) = records(tmp_path / "run")
    assert (record.stop_reason, record.reward) == ("agent_completed", 0.25)


def counting(request):
    """Takes 30 turns, and knows its place only from what it is sent. Each command adds a line to the memo."""
    last = request.body["messages"][-1]["content"]
    done = max(
        int(word[5:])
        for text in [request.user, *request.results, "line-0"]
        for word in text.split()
        if word[:5] == "line-"
    )
    if "Write those notes" in last:
        return say(f"I have written line-{done} ")
    if done == 30:
        return say("Done.")
    command = f"echo line-{done + 1} rent | tee -a output/memo.md; head -c 900 /dev/zero | tr '\\0' x"
    return Turn(call("bash", command=command).message, "tool_calls", delay=0.02)


def tokens(request):
    return {"prompt_tokens": len(json.dumps(request.body)) // 4, "completion_tokens": 30}


COMPACTING = {"context": "compact", "context_window": 6000}


def test_an_outage_at_any_call_of_a_compaction_changes_no_request(memo_tasks, word_judge, tmp_path):
    seen = set()

    def fails_once_around_notes(request):
        text = json.dumps(request.body)
        is_near_notes = "Write those notes" in text or ("I have written" in request.user and len(seen) % 2)
        if is_near_notes and text not in seen:
            seen.add(text)
            return fail(503)
        return counting(request)

    with ScriptedModel(fails_once_around_notes, usage=tokens) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge, model_retry_waits=[], **COMPACTING)
        while len(seen) < 4:
            harvey_lab(*flags, expect=1)
        model.script = counting
        harvey_lab(*flags)
    (record,) = records(tmp_path / "run")
    sent = Counter(json.dumps(request.body) for request in model.requests)
    assert ({text for text, times in sent.items() if times > 1}, max(sent.values())) == (seen, 2)
    assert (record.metrics["lab_turns"], record.metrics["lab_compactions"] >= 2) == (31, True)


def test_notes_that_were_refused_are_asked_for_again(memo_tasks, word_judge, tmp_path):
    def refuses_notes(request):
        is_for_notes = "Write those notes" in json.dumps(request.body)
        return fail(400, "The maximum context length is exceeded.") if is_for_notes else counting(request)

    with ScriptedModel(refuses_notes, usage=tokens) as model:
        flags = run_flags(memo_tasks, tmp_path / "run", model, word_judge, max_turns=14, **COMPACTING)
        assert "request for notes is refused" in harvey_lab(*flags, expect=1).text
        model.script = counting
        harvey_lab(*flags)
    assert records(tmp_path / "run")[0].reward == 0.25


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, COMPACTING], ids=["whole", "compacting"])
def test_twenty_kills_change_no_reward_and_repeat_only_the_calls_in_flight(memo_tasks, word_judge, tmp_path, settings):
    rng, at_once = random.Random(19), 2
    with ScriptedModel(counting, usage=tokens) as model:
        flags = [*run_flags(memo_tasks, tmp_path / "run", model, word_judge, **settings), "-r", "6", "-c", at_once]
        for _ in range(20):
            enough = len(model.requests) + rng.randint(0, 5)
            run = start(*flags)
            wait_until(lambda enough=enough: len(model.requests) > enough, "the run is far enough")
            time.sleep(rng.uniform(0, 0.03))
            run.kill()
            run.communicate()
        harvey_lab(*flags)
    memo = "".join(f"line-{number} rent\n" for number in range(1, 31))
    for rollout in RunFolder(tmp_path / "run").rollouts():
        record = rollout.record()
        assert (record.reward, record.metrics["lab_turns"], (rollout.output / "memo.md").read_text()) == (
            0.25,
            31,
            memo,
        )
        assert (record.metrics["lab_compactions"] > 0) == bool(settings)
    needed = sum(31 + record.metrics["lab_compactions"] for record in records(tmp_path / "run"))
    assert needed < len(model.requests) <= needed + 20 * at_once
    assert len({(request.session, json.dumps(request.body)) for request in model.requests}) == needed


def test_a_server_with_no_tool_parser_stops_the_run_and_scores_nothing(memo_tasks, word_judge, tmp_path):
    with ScriptedModel([AS_TEXT]) as model:
        flags = [*run_flags(memo_tasks, tmp_path / "run", model, word_judge), "-r", "16", "-c", "1"]
        assert "in a row ended in the same error" in harvey_lab(*flags, expect=1).text
    assert ({record.status for record in records(tmp_path / "run")}, len(model.requests)) == ({"error"}, 4)


def test_rollouts_that_fail_for_ever_do_not_keep_a_resumed_run_from_the_rest(memo_tasks, word_judge, tmp_path):
    doomed = []

    def script(request):
        doomed.extend([request.session] if len(doomed) < 4 and request.session not in doomed else [])
        return fail(503) if request.session in doomed else play(SCRIPT, request)

    with ScriptedModel(script) as model:
        flags = [*run_flags(memo_tasks, tmp_path / "run", model, word_judge), "-r", "6", "-c", "1"]
        for _ in range(2):
            harvey_lab(*flags, expect=1)
    assert [record.reward for record in records(tmp_path / "run")] == [None] * 4 + [0.5] * 2


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "bash", "parameters": {"command": "ls"}}',
        '<|python_tag|>{"type": "function", "name": "bash", "parameters": {"command": "ls"}}',
        '[TOOL_CALLS][{"name": "bash", "arguments": {"command": "ls"}}]',
        '[TOOL_CALLS]bash[ARGS]{"command": "ls"}',
        '[bash(command="ls")]',
        '<|python_start|>[bash(command="ls", timeout=5)]<|python_end|>',
        '<|tool_call>call:bash{command:<|"|>ls<|"|>}<tool_call|>',
        "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>bash\n<arg_key>command</arg_key>\n<arg_value>ls</arg_value>\n</tool_call>",
        '<function_calls><invoke name="bash">\n<parameter name="command">ls</parameter>\n</invoke></function_calls>',
        '<|channel|>commentary to=functions.bash <|constrain|>json<|message|>{"command": "ls"}<|call|>',
        '<|tool_calls_section_begin|><|tool_call_begin|>functions.bash:0<|tool_call_argument_begin|>{"command": "ls"}',
        '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>bash\n```json\n{"command": "ls"}\n```',
    ],
)
def test_a_call_is_well_formed_in_each_familys_syntax_unless_it_is_cut_unknown_or_quoted(text):
    assert ends_in_a_call(text, ["bash"], may_be_quoted=True)
    assert ends_in_a_call(f"{text}\nNow I wait.", ["bash"], may_be_quoted=False)
    assert not ends_in_a_call(f"{text}\nThat is what I ran.", ["bash"], may_be_quoted=True)
    assert not ends_in_a_call(text[: re.search(r"\bls\b", text).start()], ["bash"], may_be_quoted=False)
    assert not ends_in_a_call(text, ["read"], may_be_quoted=False)
